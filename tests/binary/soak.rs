//! A long session: after 10,000 random events, the server gives the same answers as a fresh one,
//! and its memory has not grown.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::{Value, json};

use crate::support::client::{Client, apply, range};
use crate::support::trace::trace;
use crate::support::{EXAMPLE_MODEL, Project};

const N_ROUNDS: usize = 10;
const EVENTS_PER_ROUND: usize = 1000;
const PIECES: [&str; 12] = [
    "",
    "x",
    " ",
    "\n",
    "(",
    ")",
    "\"",
    "# 模😀",
    " * 2",
    ":",
    "    ",
    "\ny = x * torch.sigmoid(x)\n",
];
const PROFILES: [&str; 3] = ["other.json", "missing.json", "profile"];

struct Session {
    client: Client,
    random: TestRng,
    text: String,
    version: i32,
    /// Requests whose answers have not been looked at.
    pending: Vec<u64>,
}

impl Session {
    fn start(project: &Project, text: &str) -> Self {
        let mut client = Client::start(
            project,
            json!({ "initializationOptions": { "profile": "profile" } }),
        );
        client.open("model.py", text);
        let random = TestRng::from_seed(RngAlgorithm::ChaCha, &[9; 32]);
        Self {
            client,
            random,
            text: text.to_owned(),
            version: 1,
            pending: Vec::new(),
        }
    }

    fn below(&mut self, limit: usize) -> usize {
        self.random.next_u32() as usize % limit
    }

    /// A random range of a few characters within one line.
    fn somewhere(&mut self) -> Value {
        let line = self.below(self.text.lines().count());
        let characters: Vec<_> = self.text.lines().nth(line).unwrap().chars().collect();
        let start = self.below(characters.len() + 1);
        let end = characters.len().min(start + self.below(4));
        let [start, end] =
            [start, end].map(|count| characters[..count].iter().map(|c| c.len_utf16()).sum());
        range((line, start), (line, end))
    }

    fn edit(&mut self, range: Value, piece: &str) {
        self.text = apply(&self.text, &json!([{ "range": range, "newText": piece }]));
        self.version += 1;
        self.client.change(
            "model.py",
            self.version,
            json!([{ "range": range, "text": piece }]),
        );
    }

    /// Edits the document into `wanted` by sending only the lines that differ. The server therefore
    /// ends up with `wanted` only if its text has stayed the same as ours.
    fn edit_into(&mut self, wanted: &str) {
        let [old, new] =
            [&self.text, wanted].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
        let n_above = old.iter().zip(&new).take_while(|(a, b)| a == b).count();
        let below = old[n_above..].iter().rev().zip(new[n_above..].iter().rev());
        let n_below = below.take_while(|(a, b)| a == b).count();
        self.edit(
            range((n_above, 0), (old.len() - n_below, 0)),
            &new[n_above..new.len() - n_below].concat(),
        );
    }

    fn random_event(&mut self) {
        let range = self.somewhere();
        let document = self.client.document("model.py");
        match self.below(100) {
            0..50 => {
                let piece = PIECES[self.below(PIECES.len())];
                self.edit(range, piece);
            }
            50..60 => self.edit_into(EXAMPLE_MODEL),
            60..85 => {
                let method = ["hover", "codeAction", "inlayHint", "codeLens"][self.below(4)];
                let params = json!({ "textDocument": document, "range": range, "position": range["start"], "context": { "diagnostics": [] } });
                self.pending
                    .push(self.client.ask(&format!("textDocument/{method}"), params));
            }
            85..95 => self.client.notify(
                "$/cancelRequest",
                json!({ "id": self.pending.last().unwrap_or(&0) }),
            ),
            95..97 => drop(self.command("cancel", json!({}))),
            _ => {
                let profile = PROFILES[self.below(PROFILES.len())];
                self.command("selectProfile", json!({ "profile": profile }));
            }
        }
    }

    fn command(&mut self, name: &str, argument: Value) -> Value {
        let params = json!({ "command": format!("hotfuse.{name}"), "arguments": [argument] });
        self.client.request("workspace/executeCommand", params)
    }

    /// Asserts that each request has a result, was cancelled, or was overtaken by an edit.
    fn take_answers(&mut self) {
        const CANCELLED: i32 = -32800;
        const CONTENT_MODIFIED: i32 = -32801;
        for id in std::mem::take(&mut self.pending) {
            let error = self.client.answer(id)["error"].take();
            assert!(
                error.is_null() || error["code"] == CANCELLED || error["code"] == CONTENT_MODIFIED,
                "{error}"
            );
        }
        assert!(
            !self
                .client
                .inbox
                .iter()
                .any(|message| message.to_string().contains("a bug in hotfuse"))
        );
        self.client.inbox.clear();
    }

    /// The diagnostics, the hints and the fixes that the server gives with the example's profile.
    fn answers(&mut self) -> (Value, Vec<(usize, String)>, Vec<Value>) {
        self.command("selectProfile", json!({ "profile": "profile" }));
        self.command("reloadProfile", json!({}));
        loop {
            self.edit(range((0, 0), (0, 0)), "");
            let version = self.version;
            let diagnostics =
                self.client.published(|params| params["version"] == version)["diagnostics"].take();
            if diagnostics.to_string().contains("per step") {
                let actions =
                    self.client
                        .actions("model.py", &range((0, 0), (999, 0)), json!(["quickfix"]));
                let titles = actions
                    .iter()
                    .map(|action| action["title"].clone())
                    .collect();
                return (diagnostics, self.client.hints("model.py"), titles);
            }
            self.client.message_saying("using the profile");
        }
    }

    /// The memory that the server holds, or `None` on a system without `/proc`.
    fn resident_kilobytes(&self) -> Option<u64> {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.client.process.id())).ok()?;
        status
            .split_once("VmRSS:")?
            .1
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    }
}

#[test]
fn ten_thousand_random_events() {
    let project = Project::example().with("other.json", trace("op aten::mm; kernel 5"));
    let edited = format!("# moved\n{EXAMPLE_MODEL}");
    let expected = Session::start(&project, &edited).answers();
    assert!(!expected.1.is_empty() && !expected.2.is_empty());
    let mut session = Session::start(&project, EXAMPLE_MODEL);
    let mut memory = Vec::new();
    for _ in 0..N_ROUNDS {
        for count in 1..=EVENTS_PER_ROUND {
            session.random_event();
            if count % 20 == 0 {
                session.take_answers();
            }
        }
        session.edit_into(&edited);
        assert_eq!(session.answers(), expected);
        memory.extend(session.resident_kilobytes());
    }
    eprintln!("resident kilobytes after each round: {memory:?}");
    let (early, late) = memory.split_at(memory.len() / 2);
    assert!(
        late.iter().min() <= early.iter().max().map(|most| most + most / 4).as_ref(),
        "{memory:?}"
    );
}

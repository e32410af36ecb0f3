//! A small LSP client on the server's standard input and output.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};
use url::Url;

use super::{Project, hotfuse, list, number, text};

/// How long a broken test may hang. No passing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Client {
    pub(crate) process: Child,
    pub(crate) root: Url,
    pub(crate) capabilities: Value,
    /// The settings with which this client answers `workspace/configuration`.
    pub(crate) configuration: Value,
    /// The messages that have arrived, but that no test has waited for yet.
    pub(crate) inbox: Vec<Value>,
    incoming: Receiver<Value>,
    n_requests: u64,
}

impl Client {
    /// Starts a server as a client that declares no capabilities. `params` override those defaults.
    pub(crate) fn start(project: &Project, params: Value) -> Self {
        let mut command = hotfuse(project.root.parent().unwrap());
        let mut process = command
            .arg("server")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (sender, incoming) = channel();
        let mut stdout = BufReader::new(process.stdout.take().unwrap());
        std::thread::spawn(move || {
            while read(&mut stdout).is_some_and(|message| sender.send(message).is_ok()) {}
        });
        let root = Url::from_directory_path(&project.root).unwrap();
        let mut all = json!({ "rootUri": root.as_str(), "capabilities": {} });
        all.as_object_mut()
            .unwrap()
            .extend(params.as_object().unwrap().clone());
        let mut client = Self {
            process,
            root,
            capabilities: Value::Null,
            configuration: Value::Null,
            inbox: Vec::new(),
            incoming,
            n_requests: 0,
        };
        client.capabilities = client.request("initialize", all)["capabilities"].take();
        client.notify("initialized", json!({}));
        client
    }

    pub(crate) fn notify(&mut self, method: &str, params: Value) {
        self.send(json!({ "method": method, "params": params }));
    }

    pub(crate) fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.ask(method, params);
        let mut response = self.answer(id);
        assert_eq!(response["error"], Value::Null);
        response["result"].take()
    }

    /// Sends a request and returns its id, without waiting for the answer.
    pub(crate) fn ask(&mut self, method: &str, params: Value) -> u64 {
        self.n_requests += 1;
        self.send(json!({ "id": self.n_requests, "method": method, "params": params }));
        self.n_requests
    }

    pub(crate) fn answer(&mut self, id: u64) -> Value {
        self.wait(|message| message["id"] == id && message.get("method").is_none())
    }

    pub(crate) fn wait(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(position) = self.inbox.iter().position(&is_wanted) {
                return self.inbox.remove(position);
            }
            let message = self
                .incoming
                .recv_timeout(PATIENCE)
                .unwrap_or_else(|_| panic!("gave up waiting; received {:#?}", self.inbox));
            if message.get("method").is_some() && message.get("id").is_some() {
                let result = if message["method"] == "workspace/configuration" {
                    json!([self.configuration])
                } else {
                    Value::Null
                };
                self.send(json!({ "id": message["id"], "result": result }));
            }
            self.inbox.push(message);
        }
    }

    pub(crate) fn document(&self, path: &str) -> Value {
        json!({ "uri": self.root.join(path).unwrap().as_str() })
    }

    pub(crate) fn open(&mut self, path: &str, text: &str) {
        let uri = &self.document(path)["uri"];
        self.notify(
            "textDocument/didOpen",
            json!({ "textDocument": { "uri": uri, "languageId": "python", "version": 1, "text": text } }),
        );
    }

    pub(crate) fn change(&mut self, path: &str, version: i32, changes: Value) {
        let uri = &self.document(path)["uri"];
        self.notify(
            "textDocument/didChange",
            json!({ "textDocument": { "uri": uri, "version": version }, "contentChanges": changes }),
        );
    }

    /// Waits for the first published diagnostics whose parameters satisfy `is_wanted`.
    pub(crate) fn published(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        self.wait(|message| {
            message["method"] == "textDocument/publishDiagnostics" && is_wanted(&message["params"])
        })["params"]
            .take()
    }

    pub(crate) fn diagnostic_saying(&mut self, words: &str) -> Value {
        self.published(|params| {
            params["diagnostics"][0]["message"]
                .as_str()
                .is_some_and(|message| message.contains(words))
        })["diagnostics"][0]
            .take()
    }

    pub(crate) fn message_saying(&mut self, words: &str) -> Value {
        self.wait(|message| {
            message["method"] == "window/showMessage"
                && text(&message["params"]["message"]).contains(words)
        })["params"]
            .take()
    }

    pub(crate) fn actions(&mut self, path: &str, range: &Value, only: Value) -> Vec<Value> {
        let params = json!({ "textDocument": self.document(path), "range": range, "context": { "diagnostics": [], "only": only } });
        list(&self.request("textDocument/codeAction", params)).to_vec()
    }

    /// The line number, counted from 1, and the label of each inlay hint.
    pub(crate) fn hints(&mut self, path: &str) -> Vec<(usize, String)> {
        let params =
            json!({ "textDocument": self.document(path), "range": range((0, 0), (9999, 0)) });
        let hints = self.request("textDocument/inlayHint", params);
        list(&hints)
            .iter()
            .map(|hint| {
                (
                    number(&hint["position"]["line"]) as usize + 1,
                    text(&hint["label"]).to_owned(),
                )
            })
            .collect()
    }

    /// The position of the first `needle` in `source`, which must be ASCII.
    pub(crate) fn hover(&mut self, path: &str, source: &str, needle: &str) -> Option<String> {
        let (line, character) = source
            .lines()
            .enumerate()
            .find_map(|(line, text)| Some((line, text.find(needle)?)))
            .unwrap();
        let params = json!({ "textDocument": self.document(path), "position": { "line": line, "character": character } });
        self.request("textDocument/hover", params)["contents"]["value"]
            .as_str()
            .map(str::to_owned)
    }

    pub(crate) fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = json!("2.0");
        let body = message.to_string();
        let framed = format!("Content-Length: {}\r\n\r\n{body}", body.len());
        self.process
            .stdin
            .as_mut()
            .unwrap()
            .write_all(framed.as_bytes())
            .unwrap();
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn read(stdout: &mut impl BufRead) -> Option<Value> {
    let headers: Vec<_> = stdout
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let length = headers
        .iter()
        .find_map(|header| header.strip_prefix("Content-Length: ")?.parse().ok())?;
    serde_json::from_reader(stdout.take(length)).ok()
}

pub(crate) fn range(start: (usize, usize), end: (usize, usize)) -> Value {
    json!({ "start": { "line": start.0, "character": start.1 }, "end": { "line": end.0, "character": end.1 } })
}

/// Applies edits whose positions count UTF-16 units.
pub(crate) fn apply(source: &str, edits: &Value) -> String {
    let mut units: Vec<_> = source.encode_utf16().collect();
    let offset = |position: &Value| {
        let lines = source
            .split_inclusive('\n')
            .take(number(&position["line"]) as usize);
        lines.flat_map(str::encode_utf16).count() + number(&position["character"]) as usize
    };
    for edit in list(edits).iter().rev() {
        units.splice(
            offset(&edit["range"]["start"])..offset(&edit["range"]["end"]),
            text(&edit["newText"]).encode_utf16(),
        );
    }
    String::from_utf16(&units).unwrap()
}

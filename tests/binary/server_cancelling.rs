//! Typing quickly, with a code action asked for and cancelled at every key, as editors do.

use serde_json::json;

use crate::support::client::{Client, range};
use crate::support::{Project, list};

const REQUEST_CANCELLED: i32 = -32800;
const CONTENT_MODIFIED: i32 = -32801;
const N_KEYS: i32 = 30;
const N_CHAINS: usize = 40;

#[test]
fn requests_for_old_versions_end_and_the_last_version_gets_all_its_findings() {
    let chains = "    x = x * torch.sigmoid(x)\n    x = x @ w\n".repeat(N_CHAINS);
    let source = format!("# \nimport torch\ndef f(x, w):\n{chains}    return x\n");
    let project = Project::new().with("m.py", &source);
    let mut client = Client::start(&project, json!({}));
    client.open("m.py", &source);

    let cursor = range((3, 8), (3, 8));
    let mut requests = Vec::new();
    let last_version = N_KEYS + 1;
    for version in 2..=last_version {
        client.change(
            "m.py",
            version,
            json!([{ "range": range((0, 2), (0, 2)), "text": "a" }]),
        );
        let params = json!({
            "textDocument": client.document("m.py"),
            "range": cursor,
            "context": { "diagnostics": [] },
        });
        let id = client.ask("textDocument/codeAction", params);
        // Some editors leave their old requests running.
        if version % 2 == 0 {
            client.notify("$/cancelRequest", json!({ "id": id }));
        }
        requests.push(id);
    }

    // An analysis that was stopped half way must never be published, or be used for an answer.
    loop {
        let published = client.published(|_| true);
        assert_eq!(list(&published["diagnostics"]).len(), N_CHAINS);
        if published["version"] == last_version {
            break;
        }
    }
    for id in requests {
        let answer = client.answer(id);
        let code = &answer["error"]["code"];
        let was_stopped = *code == REQUEST_CANCELLED || *code == CONTENT_MODIFIED;
        assert!(
            was_stopped || !list(&answer["result"]).is_empty(),
            "{answer}"
        );
    }
    assert!(
        !client
            .actions("m.py", &cursor, json!(["quickfix"]))
            .is_empty()
    );
}

//! How the server finds, watches and loads profiles.

use serde_json::{Value, json};

use crate::support::client::Client;
use crate::support::trace::trace;
use crate::support::{EXAMPLE_MODEL, EXAMPLE_TRACE, Project};

fn run_command(client: &mut Client, command: &str, arguments: Value) {
    client.request(
        "workspace/executeCommand",
        json!({ "command": command, "arguments": arguments }),
    );
}

fn progress(client: &mut Client, kind: &str) -> Value {
    client.wait(|message| {
        message["method"] == "$/progress" && message["params"]["value"]["kind"] == kind
    })["params"]
        .take()
}

#[test]
fn a_new_profile_in_an_ignored_folder_is_found_and_announced() {
    let project = Project::new()
        .with("model.py", EXAMPLE_MODEL)
        .with(".gitignore", "runs/");
    let capabilities = json!({ "workspace": { "inlayHint": { "refreshSupport": true } }, "window": { "workDoneProgress": true } });
    let mut client = Client::start(&project, json!({ "capabilities": capabilities }));
    client.open("model.py", EXAMPLE_MODEL);
    client.diagnostic_saying("not measured");
    assert_eq!(client.hints("model.py"), []);
    assert!(
        client
            .inbox
            .iter()
            .all(|message| message["method"] != "window/showMessage")
    );

    project.write("runs/7/trace.json.gz", EXAMPLE_TRACE);
    client.message_saying("runs/7/trace.json.gz (CPU, 3 steps)");
    client.diagnostic_saying("% of compute time");
    client.wait(|message| message["method"] == "workspace/inlayHint/refresh");
    assert_eq!(
        progress(&mut client, "begin")["token"],
        progress(&mut client, "end")["token"]
    );

    run_command(&mut client, "hotfuse.selectProfile", json!([{ "step": 4 }]));
    client.message_saying("step 4");
}

#[test]
fn without_a_root_the_files_own_folder_is_searched() {
    let project = Project::example();
    let mut client = Client::start(&project, json!({ "rootUri": null }));
    client.open("model.py", EXAMPLE_MODEL);
    client.diagnostic_saying("% of compute time");
}

#[test]
fn a_library_outside_the_workspace_shows_cost_without_taking_it_from_its_caller() {
    let caller = "def f(x):\n    return scale(x)\n";
    let library = "def scale(x):\n    return x * 2\n";
    let tree = "frame m.py(1): f\n  frame zoo/ops.py(1): scale\n    op aten::mul; kernel 5";
    let project = Project::new()
        .with("m.py", caller)
        .with("t.json", trace(tree));
    let mut client = Client::start(&project, json!({}));
    client.open("m.py", caller);
    client.open("../zoo/ops.py", library);
    while client.hints("../zoo/ops.py").is_empty() {
        client.published(|_| true);
    }
    assert!(
        client
            .hover("../zoo/ops.py", library, "* 2")
            .unwrap()
            .contains("aten::mul")
    );
    assert!(
        client
            .hover("m.py", caller, "scale")
            .unwrap()
            .contains("aten::mul")
    );
}

#[test]
fn a_stale_function_says_so_until_its_recorded_text_is_back() {
    let changed = EXAMPLE_MODEL.replace("torch.sigmoid(gate)", "torch.tanh(gate)");
    let project = Project::example().with("model.py", &changed);
    let mut client = Client::start(&project, json!({}));
    client.open("model.py", &changed);
    client.diagnostic_saying("% of compute time");
    assert!(
        client
            .hover("model.py", &changed, "up(x)")
            .unwrap()
            .contains("stale")
    );
    assert_eq!(
        client
            .hints("model.py")
            .iter()
            .filter(|(_, label)| label.contains("stale"))
            .count(),
        1
    );

    client.change("model.py", 2, json!([{ "text": EXAMPLE_MODEL }]));
    while !client
        .hover("model.py", EXAMPLE_MODEL, "up(x)")
        .unwrap()
        .contains("aten::linear")
    {
        client.published(|_| true);
    }
}

#[test]
fn a_bad_profile_gets_one_message_and_the_server_lives_on() {
    let project = Project::new()
        .with("model.py", EXAMPLE_MODEL)
        .with("t.json", "");
    let mut client = Client::start(
        &project,
        json!({ "initializationOptions": { "profile": "t.json" } }),
    );
    client.open("model.py", EXAMPLE_MODEL);
    assert_eq!(
        client.message_saying("t.json: the file is empty; wait")["type"],
        1
    );
    client.diagnostic_saying("not measured");

    project.write("t.json", EXAMPLE_TRACE);
    client.message_saying("using the profile");
    assert!(
        client
            .inbox
            .iter()
            .all(|message| message["method"] != "window/showMessage"),
        "{:?}",
        client.inbox
    );
}

#[test]
fn requests_are_answered_during_a_load_which_can_be_cancelled() {
    // These events take time to read but no memory to keep. They make the load last longer than the
    // exchange below.
    let filler = r#"{"ph":"i","name":"marker","pid":1,"tid":1,"ts":1},"#.repeat(3_000_000);
    let big = trace("op aten::mm; kernel 5").replacen('[', &format!("[{filler}"), 1);
    let project = Project::new().with("big.pt.trace.json", big);
    let mut client = Client::start(
        &project,
        json!({ "capabilities": { "window": { "workDoneProgress": true } } }),
    );
    let begun = progress(&mut client, "begin");
    assert_eq!(begun["value"]["cancellable"], true);
    client.open("m.py", "x = 1\n");
    assert_eq!(client.hints("m.py"), []);
    client.notify(
        "window/workDoneProgress/cancel",
        json!({ "token": begun["token"] }),
    );
    assert_eq!(
        progress(&mut client, "end")["value"]["message"],
        "cancelled"
    );

    run_command(&mut client, "hotfuse.reloadProfile", json!([]));
    assert_ne!(progress(&mut client, "begin")["token"], begun["token"]);
}

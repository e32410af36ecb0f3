//! The protocol: sync, diagnostics, fixes, hints and hover.

use insta::assert_snapshot;
use serde_json::{Value, json};
use url::Url;

use crate::support::client::{Client, apply, range};
use crate::support::trace::trace;
use crate::support::{EXAMPLE_MODEL, Project, list, text};

/// A server that has loaded the example's profile, with `model.py` open.
fn on_example(project: &Project, params: Value) -> (Client, Value) {
    let mut client = Client::start(project, params);
    client.open("model.py", EXAMPLE_MODEL);
    let diagnostic = client.diagnostic_saying("% of compute time");
    (client, diagnostic)
}

fn line_of(needle: &str) -> usize {
    EXAMPLE_MODEL
        .lines()
        .position(|line| line.contains(needle))
        .unwrap()
        + 1
}

#[test]
fn a_quick_fix_applies_and_its_diagnostic_goes() {
    let project = Project::example();
    let (mut client, diagnostic) = on_example(
        &project,
        json!({ "initializationOptions": { "target": "ascend" } }),
    );
    assert_eq!(
        (&diagnostic["code"], &diagnostic["severity"]),
        (&json!("unfused-rms-norm"), &json!(2))
    );
    let [action, unguarded, guarded, verify] =
        &client.actions("model.py", &diagnostic["range"], json!(["quickfix"]))[..]
    else {
        panic!("not four actions")
    };
    assert!(text(&unguarded["title"]).contains("without a guard"));
    assert_eq!(verify["command"]["command"], "hotfuse.verify");
    assert!(
        text(&guarded["title"]).contains("keep this code for other devices")
            && guarded["isPreferred"].is_null()
    );
    let page = Url::parse(text(&diagnostic["codeDescription"]["href"]))
        .unwrap()
        .to_file_path()
        .unwrap();
    assert_eq!(
        std::fs::read_to_string(page).unwrap(),
        project.run("rules unfused-rms-norm").stdout
    );
    assert_eq!(
        (&action["title"], &action["isPreferred"]),
        (&json!("Replace with torch_npu.npu_rms_norm"), &json!(true))
    );

    let fixed = apply(
        EXAMPLE_MODEL,
        action["edit"]["changes"]
            .as_object()
            .unwrap()
            .values()
            .next()
            .unwrap(),
    );
    project.run("check --profile profile --target ascend --select unfused-rms-norm --fix");
    assert_eq!(fixed, project.read("model.py"));
    client.change("model.py", 2, json!([{ "text": fixed }]));
    let left = client.published(|params| params["version"] == 2)["diagnostics"].take();
    assert!(
        list(&left)
            .iter()
            .all(|other| other["code"] != diagnostic["code"])
    );
    assert_eq!(
        client.actions("model.py", &range((1, 0), (1, 0)), Value::Null),
        [Value::Null; 0]
    );
}

#[test]
fn fix_all_makes_only_safe_fixes_and_names_the_version() {
    let project = Project::example();
    let capabilities = json!({ "workspace": { "workspaceEdit": { "documentChanges": true } } });
    let (mut client, _) = on_example(&project, json!({ "capabilities": capabilities }));
    let unproved =
        "def other(x, w):\n    return w * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True))\n";
    let source = format!("{EXAMPLE_MODEL}{unproved}");
    client.change("model.py", 7, json!([{ "text": source }]));
    let actions = client.actions("model.py", &range((0, 0), (0, 0)), json!(["source.fixAll"]));
    let edit = &actions[0]["edit"]["documentChanges"][0];
    assert_eq!(
        (actions.len(), &edit["textDocument"]["version"]),
        (1, &json!(7))
    );
    let fixed = apply(&source, &edit["edits"]);
    assert!(
        fixed.contains("F.rms_norm(x, (x.shape[-1],), self.weight, self.eps)")
            && fixed.ends_with(unproved),
        "{fixed}"
    );
}

#[test]
fn positions_count_utf_16_unless_the_client_offers_utf_8() {
    let source = "import torch\ndef f(x, w):\n    return '模型😀', w * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True))\n";
    for (offered, chosen, column) in [
        (json!(["utf-32"]), "utf-16", 19),
        (json!(["utf-16", "utf-8"]), "utf-8", 25),
    ] {
        let mut client = Client::start(
            &Project::new(),
            json!({ "capabilities": { "general": { "positionEncodings": offered } } }),
        );
        assert_eq!(client.capabilities["positionEncoding"], chosen);
        client.open("m.py", source);
        let diagnostic = client.diagnostic_saying("not measured");
        assert_eq!(
            (
                &diagnostic["range"]["start"]["character"],
                &diagnostic["severity"]
            ),
            (&json!(column), &json!(3))
        );
        client.change(
            "m.py",
            2,
            json!([{ "range": range((2, column + 4), (2, column + 5)), "text": "y" }]),
        );
        assert_eq!(
            client.published(|params| params["version"] == 2)["diagnostics"],
            json!([])
        );
    }
}

#[test]
fn a_burst_of_keystrokes_ends_on_the_last_version_and_never_goes_back() {
    let project = Project::example();
    let (mut client, before) = on_example(&project, json!({}));
    let typed = "def half(x):\n    return (x[0] * {'a': 1}\n)\n";
    let mut line = 0;
    let mut column = 0;
    for (character, version) in typed.chars().zip(2..) {
        client.change(
            "model.py",
            version,
            json!([{ "range": range((line, column), (line, column)), "text": character }]),
        );
        (line, column) = if character == '\n' {
            (line + 1, 0)
        } else {
            (line, column + 1)
        };
    }
    let after =
        client.published(|params| params["version"] == typed.len() + 1)["diagnostics"][0].take();
    assert_eq!(after["message"], before["message"]);
    assert_eq!(
        after["range"]["start"]["line"],
        before["range"]["start"]["line"].as_u64().unwrap() + 3
    );
    assert!(
        client
            .inbox
            .iter()
            .filter_map(|message| message["params"]["version"].as_u64())
            .is_sorted()
    );

    client.notify(
        "textDocument/didClose",
        json!({ "textDocument": client.document("model.py") }),
    );
    assert_eq!(
        client.published(|params| params["version"].is_null())["diagnostics"],
        json!([])
    );
}

#[test]
fn hints_show_hot_lines_and_obey_the_threshold() {
    let project = Project::example();
    let (mut client, _) = on_example(
        &project,
        json!({ "initializationOptions": { "hintThreshold": 10 } }),
    );
    let lines: Vec<_> = EXAMPLE_MODEL.lines().collect();
    let hinted = client
        .hints("model.py")
        .into_iter()
        .map(|(line, label)| format!("{}    {label}\n", lines[line - 1].trim()));
    assert_snapshot!(hinted.collect::<String>());
}

#[test]
fn costs_follow_edits_and_an_edited_expression_loses_its_figure() {
    let project = Project::example();
    let (mut client, _) = on_example(&project, json!({}));
    let gate = line_of("gate = self.gate(x)");
    let label = |client: &mut Client, line| {
        client
            .hints("model.py")
            .into_iter()
            .find(|hint| hint.0 == line)
            .map(|hint| hint.1)
    };
    let before = label(&mut client, gate).unwrap();
    let neighbour = client.hover("model.py", EXAMPLE_MODEL, "up(x)").unwrap();

    client.change(
        "model.py",
        2,
        json!([{ "range": range((0, 0), (0, 0)), "text": "\n\n" }]),
    );
    assert_eq!(label(&mut client, gate + 2), Some(before));
    for (edited, version) in ["self.gate(2 * x)", "self.gated(x)", "0  # self.gate(x)"]
        .into_iter()
        .zip(3..)
    {
        let source = EXAMPLE_MODEL
            .replace("self.gate(x)", edited)
            .replace("torch.sigmoid", "torch.tanh");
        client.change("model.py", version, json!([{ "text": source }]));
        assert_eq!(label(&mut client, gate), None, "{edited}");
        assert_eq!(client.hover("model.py", &source, "tanh"), None);
        assert_eq!(
            client.hover("model.py", &source, "up(x)").as_ref(),
            Some(&neighbour)
        );
    }
}

#[test]
fn an_edit_takes_away_the_profiles_figure() {
    let project = Project::example();
    let (mut client, _) = on_example(&project, json!({}));
    let edited = EXAMPLE_MODEL.replace("dtype = x.dtype", "x = x.relu()\n        dtype = x.dtype");
    client.change("model.py", 2, json!([{ "text": edited }]));
    client.diagnostic_saying("cost not measured");
}

#[test]
fn hover_shows_operators_shapes_and_what_lies_beneath() {
    let project = Project::example();
    let (mut client, _) = on_example(&project, json!({}));
    let root = client.root.to_string();
    let hovers = ["pow(2)", "attention(self", "def rotate"]
        .map(|needle| client.hover("model.py", EXAMPLE_MODEL, needle).unwrap());
    assert_snapshot!(hovers.join("\n\n=====\n\n").replace(&root, "ROOT/"));
    assert_eq!(
        client.hover("model.py", EXAMPLE_MODEL, "n_tokens: int"),
        None
    );
}

#[test]
fn names_stay_text_in_a_hover() {
    let source = "def f(x):\n    return run(x)\n";
    let tree = "frame m.py(1): f\n  op my::`[a](http://b)<img>```; kernel 5";
    let project = Project::new().with("m.py", source).with(
        "t.json",
        trace(tree).replace("some_kernel", "k ``` # [c](d)"),
    );
    let mut client = Client::start(&project, json!({}));
    client.message_saying("using the profile");
    client.open("m.py", source);
    let hover = std::iter::repeat_with(|| client.hover("m.py", source, "run"))
        .flatten()
        .next()
        .unwrap();
    assert!(
        hover.contains("```` my::`[a](http://b)<img>``` ````:"),
        "{hover}"
    );
    assert!(
        hover.contains("````text\n") && hover.ends_with("k ``` # [c](d)\n````"),
        "{hover}"
    );
}

#[test]
fn settings_arrive_by_pull_by_push_and_from_a_file() {
    let project = Project::example();
    let mut client = Client::start(
        &project,
        json!({ "capabilities": { "workspace": { "configuration": true } } }),
    );
    client.configuration = json!({ "target": "ascend" });
    client.open("model.py", EXAMPLE_MODEL);
    client.diagnostic_saying("npu_rms_norm");

    client.notify(
        "workspace/didChangeConfiguration",
        json!({ "settings": { "hotfuse": { "target": "tpu" } } }),
    );
    client.message_saying("unknown target `tpu`");
    project.write(
        "hotfuse.toml",
        "ignore = ['unfused-rms-norm', 'fusible-chain']",
    );
    client.published(|params| {
        params["diagnostics"][0]["code"] == "unfused-rotary"
            || params["diagnostics"][0]["code"] == "unfused-attention"
    });
}

#[test]
fn exit_ends_the_process_while_its_input_is_open() {
    for (shuts_down, code) in [(true, 0), (false, 1)] {
        let mut client = Client::start(&Project::new(), json!({}));
        if shuts_down {
            client.request("shutdown", Value::Null);
        }
        client.notify("exit", Value::Null);
        let _held_open = client.process.stdin.take();
        assert_eq!(client.process.wait().unwrap().code(), Some(code));
    }
}

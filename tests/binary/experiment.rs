//! `compare` on synthetic profiles, and what `record` and `verify` do before any Python runs.

use serde_json::{Value, json};

use crate::support::ascend::Ascend;
use crate::support::client::Client;
use crate::support::trace::trace;
use crate::support::{Project, assert_nothing_is_lost, list, text};

const OLD: &str = "import torch\ndef f(x):\n    y = x.exp()\n    return y * y.sigmoid()\n";
const NEW: &str =
    "import torch\n\ndef f(x):\n    y = x.exp()\n    return torch.nn.functional.silu(y)\n";
const OLD_STEP: &str = "frame m.py(2): f|  op aten::exp; kernel 10|  op aten::sigmoid; kernel 4|  op aten::mul; kernel 3";
const NEW_STEP: &str = "frame m.py(3): f|  op aten::exp; kernel 20|  op aten::silu; kernel 2";

fn steps(n_steps: usize, step: &str) -> String {
    let indented = step.replace('|', "\n  ");
    trace(
        &(0..n_steps)
            .map(|number| format!("range ProfilerStep#{number}\n  {indented}\n"))
            .collect::<String>(),
    )
}

/// The recording `before` holds a copy of the old source, in version 1 of the recordings' format.
fn project() -> Project {
    Project::new()
        .with("m.py", NEW)
        .with("before/trace.json", steps(2, OLD_STEP))
        .with(
            "before/hotfuse-recording.json",
            r#"{"version": 1, "sources": ["m.py"], "added_later": 1}"#,
        )
        .with("before/sources/m.py.txt", OLD)
        .with("after/trace.json", steps(4, NEW_STEP))
}

#[test]
fn compare_gives_changes_per_step_with_regressions_first() {
    let report = project().json("compare before after");
    let row = |row: &Value| {
        let figures = [
            "before_line",
            "after_line",
            "before_calls",
            "after_calls",
            "change_us_per_step",
        ]
        .map(|key| row[key].to_string());
        format!("{} {}", text(&row["code"]), figures.join(" "))
    };
    assert_eq!(
        list(&report["sites"]).iter().map(row).collect::<Vec<_>>(),
        [
            "x.exp() 3 4 2 4 10.0",
            "torch.nn.functional.silu(y) null 5 0 4 2.0",
            "y * y.sigmoid() 4 null 2 0 -3.0",
            "y.sigmoid() 4 null 2 0 -4.0"
        ]
    );
    let exp = &report["operators"][0];
    assert_eq!(
        (&exp["op"], &exp["before_us"], &exp["after_us"]),
        (&json!("aten::exp"), &json!(20.0), &json!(80.0))
    );
    let summary = report["summary"].to_string();
    assert!(
        summary.contains("Compute time: 17.0 µs → 22.0 µs (+29.4%)")
            && summary.contains("Kernel launches: 3 → 2"),
        "{summary}"
    );
}

#[test]
fn the_gate_fails_only_above_its_percentage() {
    let project = project();
    let failed = project.run("compare before after --fail-above 29");
    assert!(
        failed.code == 1 && failed.stderr.contains("+29.4%") && failed.stdout.contains("x.exp()"),
        "{failed:?}"
    );
    assert_eq!(project.run("compare before after --fail-above 200").code, 0);
    assert_eq!(project.run("compare before before --fail-above 0").code, 0);
    assert_eq!(project.run("compare before after --fail-above nan").code, 2);
    assert!(
        project
            .run("compare before missing")
            .stderr
            .contains("missing")
    );
}

#[test]
fn any_two_formats_compare_with_their_memory() {
    let memory = json!({ "ph": "i", "name": "[memory]", "args": { "Device Type": 1, "Total Allocated": 3 << 20 } });
    let project = Ascend::default().filler(5.0).project();
    project.write(
        "profile/rank0_ascend_pt/ASCEND_PROFILER_OUTPUT/memory_record.csv",
        "Component,Total Allocated(MB)\nPTA,1.5\nAPP,\nPTA,1\n",
    );
    project.write(
        "gpu.json",
        steps(1, NEW_STEP).replacen('[', &format!("[{memory},"), 1),
    );
    let output = project.run("compare gpu.json profile");
    assert!(
        output
            .stdout
            .contains("Peak memory: 3.00 MiB → 1.50 MiB (-50.0%)"),
        "{output:?}"
    );
    assert!(
        output.stderr.contains("the devices differ")
            && output.stderr.contains("only one of the profiles marks")
    );
}

#[test]
fn the_page_keeps_text_as_text() {
    let project = project().with(
        "after/trace.json",
        steps(1, "op aten::<img/src=\"x\">; kernel 1"),
    );
    let page = project.run("compare before after --format html").stdout;
    assert!(page.contains("aten::&#60;img/src=&#34;x&#34;&#62;") && !page.contains("<img"));
}

#[test]
fn saved_sources_keep_the_figures_that_an_edit_left_alone() {
    let project = project();
    let expected =
        "function f | aten::mul | 6\nfunction f | aten::sigmoid | 8\nx.exp() | aten::exp | 20\n";
    assert_eq!(project.sites("--profile before"), expected);
    assert_nothing_is_lost(&project.json("hotspots --profile before"));

    project.write("m.py", "import torch\n");
    assert_nothing_is_lost(&project.json("hotspots --profile before"));
    assert_eq!(
        project.run("hotspots --profile before --format html").code,
        0
    );

    project.write("before/hotfuse-recording.json", r#"{"version": 2}"#);
    let output = project.run("hotspots --profile before");
    assert!(
        output.code == 0 && output.stderr.contains("written by a later hotfuse"),
        "{output:?}"
    );
}

#[test]
fn verify_says_why_it_cannot_check_and_needs_python_only_if_it_can() {
    let project = project().with("m.py", OLD);
    let result = project.json("verify --profile before")["results"][0].take();
    assert!(
        result["equal"].is_null()
            && text(&result["verdict"]).contains("because the profile has no shapes"),
        "{result}"
    );
    let output = Project::example().run("verify --python ./absent");
    assert!(
        output.code == 2 && output.stderr.contains("`./absent` was not found"),
        "{output:?}"
    );
}

#[cfg(unix)]
#[test]
fn an_editor_is_told_why_a_recording_failed_and_can_cancel_one() {
    let project = Project::new();
    let mut client = Client::start(&project, json!({}));
    let start = |client: &mut Client, id: &str, command: &str| {
        let params = json!({ "command": "hotfuse.record", "arguments": [{ "command": command }] });
        client.send(json!({ "id": id, "method": "workspace/executeCommand", "params": params }));
    };
    let error =
        |client: &mut Client, id: &str| client.wait(|message| message["id"] == id)["error"].take();
    start(&mut client, "none", "");
    assert_eq!(
        error(&mut client, "none")["data"],
        json!({ "needsCommand": true })
    );
    start(
        &mut client,
        "crash",
        "/bin/sh -c 'echo \"$0\"; exit 7' '$HOME; its words'",
    );
    let crashed = error(&mut client, "crash");
    assert!(
        text(&crashed["message"]).contains("crashed")
            && text(&crashed["message"]).ends_with("$HOME; its words"),
        "{crashed}"
    );

    start(
        &mut client,
        "slow",
        "/bin/sh -c 'trap \": >ended; exit\" TERM; : >began; /bin/sleep 600 & wait'",
    );
    while !project.root.join("began").exists() {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    client.request(
        "workspace/executeCommand",
        json!({ "command": "hotfuse.cancel" }),
    );
    assert_eq!(error(&mut client, "slow")["code"], -32800);
    assert!(project.root.join("ended").exists());
}

#[test]
fn concurrent_runs_of_verify_keep_each_others_verdicts() {
    const N_FILES: usize = 12;
    let project = project();
    for number in 0..N_FILES {
        project.write(&format!("m{number}.py"), OLD);
    }
    std::thread::scope(|scope| {
        for number in 0..N_FILES {
            let project = &project;
            scope.spawn(move || project.run(&format!("verify m{number}.py --profile before")));
        }
    });
    let stored: Value = serde_json::from_str(&project.read(".hotfuse/verdicts.json")).unwrap();
    assert_eq!(list(&stored["verdicts"]).len(), N_FILES);
}

#[cfg(unix)]
#[test]
fn an_editor_is_asked_again_for_a_command_that_held_a_secret() {
    let script = "echo \"$1\" > given";
    let manifest = json!({
        "version": 1,
        "command": ["/bin/sh", "-c", script, "--token", "<redacted>"],
        "is_command_redacted": true,
        "working_folder": "src",
    });
    let project = Project::new()
        .with("src/m.py", OLD)
        .with("run/trace.json", steps(2, OLD_STEP))
        .with("run/hotfuse-recording.json", manifest.to_string());
    let mut client = Client::start(&project, json!({}));
    client.open("src/m.py", OLD);
    client.diagnostic_saying("per step");
    let mut execute = |name: &str, argument: Value| {
        let id = client.ask(
            "workspace/executeCommand",
            json!({ "command": name, "arguments": [argument] }),
        );
        client.answer(id)
    };

    let status = execute("hotfuse.status", json!({}))["result"].take();
    let request = execute("hotfuse.record", json!({}))["error"]["data"].take();
    assert_eq!(status["command"], Value::Null);
    assert_eq!(
        request,
        json!({ "needsCommand": true, "redactedCommand": status["redactedCommand"] })
    );

    let redacted = text(&request["redactedCommand"]);
    let refused = execute("hotfuse.record", json!({ "command": redacted }));
    assert!(
        text(&refused["error"]["message"]).contains("put the secret back"),
        "{refused}"
    );
    assert!(!project.root.join("src/given").exists() && !project.root.join("given").exists());

    execute(
        "hotfuse.record",
        json!({ "command": redacted.replace("<redacted>", "hunter2") }),
    );
    assert_eq!(project.read("src/given"), "hunter2\n");
}

//! What the editors' panels ask of the server: applying and undoing ticked items, recording, and
//! choosing profiles. The traces are synthetic.

use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::ascend::Ascend;
use crate::support::client::Client;
use crate::support::trace::trace;
use crate::support::{EXAMPLE_MODEL, Project, list, number, text};

const LIBRARY: &str = "../env/lib/python3.11/site-packages/zoo/layers.py";
const LAYERS: &str = "import torch\ndef swish(x):\n    return x * torch.sigmoid(x)\n";
const SCRIPT: &str = "\
import torch
import zoo.layers
def own(x):
    return x * torch.sigmoid(x)
zoo.layers.swish(own(torch.ones(1)))
";

fn step(kernel_us: u32) -> String {
    format!(
        "frame train.py(5): <module>
  frame train.py(3): own
    op aten::sigmoid; kernel 1
    op aten::mul; kernel 1
  frame zoo/layers.py(2): swish
    op aten::sigmoid; kernel {kernel_us}
    op aten::mul; kernel {kernel_us}"
    )
}

/// A script that calls a library, which is installed outside the project.
fn library_project() -> Project {
    Project::new()
        .with("../env/pyvenv.cfg", "")
        .with(LIBRARY, LAYERS)
        .with(
            "../env/lib/python3.11/site-packages/zoo-1.0.dist-info/RECORD",
            "",
        )
        .with("hotfuse.toml", "environment = '../env'")
        .with("train.py", SCRIPT)
        .with("t.json", trace(&step(9)))
}

/// The whole response, which has either a `result` or an `error`.
fn respond(client: &mut Client, name: &str, argument: Value) -> Value {
    let params = json!({ "command": format!("hotfuse.{name}"), "arguments": [argument] });
    let id = client.ask("workspace/executeCommand", params);
    client.answer(id)
}

fn run(client: &mut Client, name: &str, argument: Value) -> Value {
    let mut response = respond(client, name, argument);
    assert_eq!(response["error"], Value::Null);
    response["result"].take()
}

fn refusal(client: &mut Client, name: &str, argument: Value) -> String {
    text(&respond(client, name, argument)["error"]["message"]).to_owned()
}

/// Waits until the folder around `path` has a profile that satisfies `is_wanted`, and gives its status.
fn status_with(client: &mut Client, path: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
    for _ in 0..3000 {
        let file = client.document(path);
        let status = run(client, "status", file);
        if status["profile"].is_object() && is_wanted(&status["profile"]) {
            return status;
        }
        sleep(Duration::from_millis(20));
    }
    panic!("the profile never came");
}

fn with_profile(project: &Project, params: Value) -> Client {
    let mut client = Client::start(project, params);
    status_with(&mut client, ".", |_| true);
    client
}

fn silu_fixes(client: &mut Client) -> Vec<Value> {
    let items = run(client, "tune", json!({}))["items"].take();
    let silu = list(&items)
        .iter()
        .filter(|item| item["rule"] == "unfused-silu");
    silu.map(|item| item["fix"].clone()).collect()
}

fn ids(fixes: &[Value]) -> Value {
    json!({ "ids": fixes.iter().map(|fix| &fix["id"]).collect::<Vec<_>>() })
}

fn files_with_fixes(applied: &Value) -> Vec<&str> {
    let files = list(&applied["files"]).iter();
    let fixed = files.filter(|file| file["hasFixes"] == true);
    fixed.map(|file| text(&file["name"])).collect()
}

#[test]
fn a_librarys_fix_is_written_with_the_projects_own_and_undone_with_it() {
    let project = library_project();
    let mut client = with_profile(&project, json!({}));
    let fixes = silu_fixes(&mut client);
    assert!(fixes.len() == 2 && fixes.iter().all(|fix| fix["canApply"] == true));

    let applied = run(&mut client, "applyTicked", ids(&fixes));
    assert_eq!(
        files_with_fixes(&applied),
        ["train.py", "hotfuse_patches.py"]
    );
    let script = project.read("train.py");
    assert!(script.contains("F.silu(x)") && script.contains("import hotfuse_patches"));
    assert!(project.read("hotfuse_patches.py").contains("F.silu(x)"));
    assert_eq!(project.read(LIBRARY), LAYERS);
    assert_eq!(silu_fixes(&mut client)[0]["canApply"], false);

    // The editor's own Undo takes back one file, and does not save it.
    client.open("train.py", SCRIPT);
    let shown = run(&mut client, "tickedStatus", json!({}));
    assert_eq!(files_with_fixes(&shown), ["hotfuse_patches.py"]);

    client.change("train.py", 2, json!([{ "text": script + "mine = 1\n" }]));
    assert!(refusal(&mut client, "undoTicked", json!({})).contains("unsaved changes"));
    client.change("train.py", 3, json!([{ "text": SCRIPT }]));
    let undone = run(&mut client, "undoTicked", json!({}));
    assert!(files_with_fixes(&undone).is_empty());
    assert_eq!(project.read("train.py"), SCRIPT);
    assert!(!project.root.join("hotfuse_patches.py").exists());
}

#[test]
fn a_hover_and_the_hotspots_lead_into_a_library() {
    let project = library_project();
    let mut client = with_profile(&project, json!({}));
    client.open("train.py", SCRIPT);
    let hover = client.hover("train.py", SCRIPT, "swish(").unwrap();
    assert!(hover.contains("zoo/layers.py#L2>"), "{hover}");
    let ranked = run(&mut client, "hotspots", json!({}))["expressions"].take();
    assert_eq!(ranked[1]["place"], "zoo/layers.py:3");
    let next = run(&mut client, "goToHotspot", ranked[0]["location"].clone());
    assert_eq!(next, ranked[1]["location"]);
}

#[test]
fn nothing_is_applied_over_unsaved_changes() {
    let project = library_project();
    let mut client = with_profile(&project, json!({}));
    client.open("train.py", &format!("{SCRIPT}mine = 1\n"));
    for fix in silu_fixes(&mut client) {
        let message = refusal(&mut client, "applyTicked", ids(&[fix]));
        assert!(
            message.contains("train.py: has unsaved changes"),
            "{message}"
        );
    }
    assert_eq!(project.read("train.py"), SCRIPT);
    assert!(!project.root.join("hotfuse_patches.py").exists());
}

#[test]
fn an_applied_file_keeps_its_byte_order_mark_and_its_line_endings() {
    let windows = SCRIPT.replace('\n', "\r\n");
    let project = library_project().with("train.py", format!("\u{feff}{windows}"));
    let mut client = with_profile(&project, json!({}));
    client.open("train.py", &windows);
    let fixes = silu_fixes(&mut client);
    run(&mut client, "applyTicked", ids(&fixes));
    let script = project.read("train.py");
    assert!(script.starts_with('\u{feff}') && script.contains("import hotfuse_patches"));
    assert!(!script.replace("\r\n", "").contains('\n'), "{script:?}");
}

#[test]
fn without_a_known_script_the_import_is_left_to_the_user() {
    let inner =
        "frame zoo/layers.py(2): swish\n  op aten::sigmoid; kernel 1\n  op aten::mul; kernel 1";
    let project = library_project()
        .with("train.py", "")
        .with("t.json", trace(inner));
    let mut client = with_profile(&project, json!({}));
    let fixes = silu_fixes(&mut client);
    let applied = run(&mut client, "applyTicked", ids(&fixes));
    assert_eq!(files_with_fixes(&applied), ["hotfuse_patches.py"]);
    assert!(text(&applied["warnings"][0]).starts_with("add `import hotfuse_patches`"));
}

#[test]
fn a_patched_function_is_among_the_largest_changes_however_small() {
    let project = library_project();
    let mut client = with_profile(&project, json!({}));
    let fixes = silu_fixes(&mut client);
    run(&mut client, "applyTicked", ids(&fixes[..1]));
    let patches = project.read("hotfuse_patches.py");
    let line = 1 + patches
        .lines()
        .position(|line| line.contains("\"swish\""))
        .unwrap();
    let mut after =
        format!("frame hotfuse_patches.py({line}): swish\n  op aten::silu; kernel 17\n");
    let mut others = String::new();
    for number in 0..20 {
        others += &format!("def f{number}(x): return x.exp()\n");
        after += &format!("frame others.py({}): f{number}\n", number + 1);
        after += "  op aten::exp; kernel 50\n";
    }
    project.write("others.py", others);
    project.write("after/t.json", trace(&after));
    let pair = json!({ "before": "t.json", "after": "after" });
    let largest = run(&mut client, "compare", pair)["largest"]["functions"].take();
    let mut rows = list(&largest).iter();
    let row = rows.find(|row| row["function"] == "swish").unwrap();
    assert_eq!([&row["before_us"], &row["after_us"]], [18.0, 17.0]);
}

#[test]
fn each_folder_has_its_own_choice_and_a_library_belongs_to_the_one_it_was_opened_from() {
    let project = library_project()
        .with("../other/hotfuse.toml", "environment = '../env'")
        .with("../other/train.py", SCRIPT)
        .with("../other/t.json", trace(&step(400)));
    let folders = [project.root.clone(), project.root.with_file_name("other")]
        .map(|root| json!({ "uri": url::Url::from_file_path(root).unwrap().as_str(), "name": "" }));
    let mut client = with_profile(&project, json!({ "workspaceFolders": folders }));
    status_with(&mut client, "../other/train.py", |_| true);
    client.open(LIBRARY, LAYERS);
    let hover = client.hover(LIBRARY, LAYERS, "sigmoid").unwrap();
    assert!(hover.contains("400 µs"), "{hover}");

    let mut choice = client.document("../other/train.py");
    choice["profile"] = json!("t.json");
    run(&mut client, "selectProfile", choice);
    status_with(&mut client, "../other/", |it| it["isPinned"] == true);
    assert_eq!(status_with(&mut client, ".", |_| true)["choice"], json!({}));
}

#[test]
fn a_chosen_step_gives_way_to_a_newer_profile() {
    let steps = |numbers: [u32; 2]| {
        let ranges =
            numbers.map(|it| format!("range ProfilerStep#{it}\n  op aten::mm; kernel 5\n"));
        trace(&ranges.concat())
    };
    let project = Project::new().with("a/t.json", steps([1, 2]));
    let old = std::fs::File::open(project.root.join("a/t.json")).unwrap();
    old.set_modified(std::time::UNIX_EPOCH).unwrap();
    let mut client = with_profile(&project, json!({}));
    run(&mut client, "selectProfile", json!({ "step": 2 }));
    let status = status_with(&mut client, ".", |profile| profile["step"] == 2);
    assert_eq!(status["profile"]["isPinned"], false);

    project.write("b/t.json", steps([7, 8]));
    let status = status_with(&mut client, ".", |profile| profile["name"] == "b/t.json");
    assert_eq!(status["choice"], json!({}));
}

#[test]
fn an_operator_shows_the_figure_that_ranks_it_and_leads_to_its_advice() {
    let shapes = "Input Shapes=4,8|Input Data Types=FLOAT";
    let project = Ascend::default()
        .operator("aten::mm", "")
        .filler(5.0)
        .operator("aten::index_put_", "")
        .kernel("IndexPut", "AI_CPU", 900.0, shapes)
        .project();
    let capabilities = json!({ "window": { "showDocument": { "support": true } } });
    let mut client = with_profile(&project, json!({ "capabilities": capabilities }));
    let hottest = run(&mut client, "hotspots", json!({}))["operators"][0].take();
    let advice = list(&hottest["advice"]);
    assert!(advice.iter().any(|it| it["rule"] == "aicpu-operator"));

    let items = run(&mut client, "tune", json!({}))["items"].take();
    let mut items = list(&items).iter();
    let item = items.find(|item| item["rule"] == "aicpu-operator").unwrap();
    let written = run(&mut client, "writeShapes", item["shapes"].clone());
    assert_eq!(written["operators"], 1);
    run(&mut client, "showRule", json!({ "rule": item["rule"] }));
    let shown = client.wait(|message| message["method"] == "window/showDocument");
    assert!(text(&shown["params"]["uri"]).ends_with("/aicpu-operator.md"));
}

#[test]
#[ignore = "needs HOTFUSE_PROFILES; scripts/test runs it when that is set"]
fn the_rows_of_a_run_that_waits_for_its_host_are_in_the_order_of_their_figures() {
    let profile = std::env::var("HOTFUSE_PROFILES").unwrap() + "/ascend-text-level1";
    let options = json!({ "initializationOptions": { "profile": profile } });
    let project = Project::new();
    let mut client = with_profile(&project, options);
    let rows = run(&mut client, "hotspots", json!({}))["operators"].take();
    let shares = list(&rows)
        .iter()
        .map(|row| -number(&row["ranking"]["heat"]));
    assert!(shares.is_sorted());
    assert_eq!(rows[0]["cost"]["percent"], "<0.1%");
    assert_eq!(rows[0]["ranking"]["percent"], "18.3%");
    assert!(text(&rows[0]["explanation"]).contains("with the device idle"));
}

#[test]
fn a_chain_of_several_lines_is_underlined_only_at_its_start() {
    let project = Project::new().with("model.py", EXAMPLE_MODEL);
    let mut client = Client::start(&project, json!({}));
    client.open("model.py", EXAMPLE_MODEL);
    let range = client.diagnostic_saying("RMSNorm")["range"].take();
    assert_eq!(range["start"]["line"], range["end"]["line"]);
}

/// Writes a stand-in for an interpreter, which runs the shell `code`, and gives its path.
#[cfg(unix)]
fn python_that_runs(project: &Project, code: &str) -> std::path::PathBuf {
    use std::os::unix::fs::{PermissionsExt, symlink};

    project.write("../chosen/python", format!("#!/bin/sh\n{code}\n"));
    let python = project.root.with_file_name("chosen").join("python");
    std::fs::set_permissions(&python, PermissionsExt::from_mode(0o755)).unwrap();
    // The tests' own search path is empty.
    symlink("/usr/bin/env", python.with_file_name("env")).unwrap();
    python
}

#[cfg(unix)]
#[test]
fn a_recording_runs_a_shell_line_in_the_chosen_python_and_shows_its_output() {
    let project = Project::new().with("sub/fit.py", "");
    let code = "echo \"$1 in ${PWD##*/} with $N\"
        while [ ! -e go ]; do /bin/sleep 0.1; done
        echo 'ValueError: no data'
        echo 'STAGE:2026-01-02 03:04:05 6:6 Profiler.cpp:7] Completed Stage: Collection'
        exit 1";
    let python = python_that_runs(&project, code);
    let capabilities = json!({ "experimental": { "hotfuse": { "recordingProgress": true } } });
    let mut client = Client::start(&project, json!({ "capabilities": capabilities }));
    let absent = json!({ "command": "cd absent && python fit.py" });
    assert!(refusal(&mut client, "record", absent).contains("no such folder"));

    let line = "cd sub && N=1 python fit.py";
    let arguments = json!([{ "command": line, "python": python }]);
    let params = json!({ "command": "hotfuse.record", "arguments": arguments });
    let id = client.ask("workspace/executeCommand", params);
    let progress = client.wait(|message| message["params"]["output"] == "fit.py in sub with 1\n");
    assert_eq!(progress["params"]["command"], line);
    assert_eq!(progress["params"]["activity"], "warming up");

    project.write("sub/go", "");
    let error = client.answer(id)["error"].take();
    assert!(
        text(&error["message"]).ends_with("ValueError: no data"),
        "{error}"
    );
}

#[cfg(unix)]
#[test]
fn verifying_with_a_python_that_lacks_torch_names_no_flag() {
    let project = Project::example();
    let python = python_that_runs(&project, "echo \"No module named 'torch'\"; exit 1");
    let mut client = with_profile(&project, json!({}));
    let message = refusal(
        &mut client,
        "verify",
        json!({ "all": true, "python": python }),
    );
    assert!(message.contains("chosen/python has no torch"), "{message}");
    assert!(!message.contains("--"), "{message}");
}

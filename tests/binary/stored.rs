//! Files that an earlier version of hotfuse stored still open, with all their contents.
//! `tests/stored/README.md` says how they were made.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::client::Client;
use crate::support::{Project, assert_nothing_is_lost, list, text};

const RECORDING: &str = "recordings/2026-12-29T15-10-55Z";
const LIBRARY: &str = "env/lib/python3.11/site-packages/layers";

fn stored_project() -> Project {
    let project = Project::new();
    copy_folder(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/0.1.0"),
        &project.root,
    );
    project
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap() {
        let entry = entry.unwrap();
        let copy = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &copy);
        } else {
            fs::copy(entry.path(), copy).unwrap();
        }
    }
}

fn finding<'a>(report: &'a Value, rule: &str) -> &'a Value {
    let found = list(&report["findings"])
        .iter()
        .find(|finding| finding["rule"] == rule);
    found.unwrap_or_else(|| panic!("no {rule} in {report}"))
}

#[test]
fn every_setting_is_still_known_and_obeyed() {
    let gelu = "import torch\ndef f(x):\n    return 0.5 * x * (1 + torch.erf(x / 2**0.5))\n";
    let relu = "import torch\ndef f(x):\n    return torch.relu(x)\n";
    let project = stored_project()
        .with("ignored.py", gelu)
        .with("generated/excluded.py", relu);
    let output = project.run("check --format json");
    assert_eq!(output.stderr, "");

    let report = output.json();
    let rules: Vec<_> = list(&report["findings"])
        .iter()
        .map(|finding| text(&finding["rule"]))
        .collect();
    assert_eq!(rules, ["unfused-rms-norm", "unfused-silu", "wrong-relu"]);
    assert_eq!(report["target"], "cpu");
    assert_eq!(report["summary"]["step"], 1);

    let mut client = Client::start(&project, json!({}));
    let status = client.request(
        "workspace/executeCommand",
        json!({ "command": "hotfuse.status", "arguments": [{}] }),
    );
    assert_eq!(status["command"], "python run.py");
}

#[test]
fn the_recording_loads_with_its_saved_sources() {
    let project = stored_project();
    let report = project.json("hotspots");
    assert_eq!(report["summary"]["steps"], json!([0, 1]));
    assert_eq!(report["summary"]["total_us"], 92.133);
    assert_nothing_is_lost(&report);
    let sites = project.sites("model.py");
    assert!(
        sites.contains("torch.sigmoid(x) | aten::sigmoid | 7.164\n"),
        "{sites}"
    );

    // Only the saved text can tell what the norm cost, once its function has been edited.
    let edited = project.read("model.py").replace(
        "return x * torch.rsqrt",
        "x = x.exp()\n        return x * torch.rsqrt",
    );
    project.write("model.py", edited);
    assert_eq!(project.sites("model.py"), sites);
}

#[test]
fn the_recording_compares() {
    let report = stored_project().json(&format!("compare {RECORDING} {RECORDING}"));
    assert_eq!(report["warnings"], json!([]));
    let sigmoid = list(&report["sites"])
        .iter()
        .find(|site| site["code"] == "torch.sigmoid(x)")
        .unwrap();
    assert_eq!(sigmoid["before_us"], 7.164);
    assert_eq!(sigmoid["change_us_per_step"], 0.0);
}

#[test]
fn each_verdict_applies_to_its_finding() {
    let project = stored_project();
    let report = project.json("check");
    let verdicts = [
        ("unfused-rms-norm", "time within noise (31.2 µs → 30.8 µs"),
        ("unfused-silu", "1.21× faster (9.98 µs → 8.28 µs"),
        ("wrong-relu", "failed verification on CPU"),
    ];
    for (rule, verdict) in verdicts {
        let message = text(&finding(&report, rule)["message"]);
        assert!(message.contains(verdict), "{message}");
    }

    project.run("check --fix");
    let fixed = project.read("model.py");
    assert!(
        fixed.contains("silu") && fixed.contains("return torch.relu(x)"),
        "{fixed}"
    );
}

#[test]
fn a_fix_that_was_found_slower_is_left_out() {
    let project = stored_project();
    let verdicts = project.read(".hotfuse/verdicts.json");
    project.write(
        ".hotfuse/verdicts.json",
        verdicts.replace("1.21× faster", "1.21× slower"),
    );
    let output = project.run("check --fix");
    assert!(
        output.stdout.contains("`verify` found it slower"),
        "{output:?}"
    );
    assert!(!project.read("model.py").contains("silu"));
}

#[test]
fn the_patch_module_is_extended_without_loss() {
    let project = stored_project();
    let stored = project.read("hotfuse_patches.py");
    project.run(&format!("check {LIBRARY}/gates.py --patch"));
    assert_eq!(project.read("hotfuse_patches.py"), stored);

    // The stored recording shows that this file never ran.
    project.write("hotfuse.toml", "environment = 'env'");
    project.run(&format!("check {LIBRARY}/swish.py --patch"));
    let extended = project.read("hotfuse_patches.py");
    let added = extended
        .strip_prefix(&stored)
        .unwrap_or_else(|| panic!("{extended}"));
    assert!(
        added.contains(r#"@_replaces("layers.swish", "Swish.forward""#),
        "{added}"
    );
}

//! With a profile and no paths, commands follow the run into its libraries. The traces are synthetic.

use serde_json::{Value, json};

use crate::support::client::Client;
use crate::support::trace::trace;
use crate::support::{Project, list, text};

const LIBRARY: &str = "env/lib/python3.11/site-packages/zoo/layers.py";
const LAYERS: &str = "\
import torch
def cheap(x):
    return x * torch.sigmoid(x)
def costly(x):
    return x * torch.sigmoid(x)
def unused(x):
    return x * torch.sigmoid(x)
";
const SCRIPT: &str = "import os\nos.environ['A'] = '1'\nimport zoo.layers\nimport torch\n\nzoo.layers.costly(zoo.layers.cheap(torch.ones(1)))\n";
const STEP: &str = "\
frame train.py(6): <module>
  frame zoo/layers.py(2): cheap
    op aten::sigmoid; kernel 1
    op aten::mul; kernel 1
  frame zoo/layers.py(4): costly
    op aten::sigmoid; kernel 9
    op aten::mul; kernel 9
  frame torch/nn/functional.py(2): inner
    op aten::exp; kernel 1";

fn project_with(script: &str) -> Project {
    let manifest = json!({ "version": 1, "command": ["python", script] });
    Project::new()
        .with("env/pyvenv.cfg", "")
        .with(LIBRARY, LAYERS)
        .with(
            "env/lib/python3.11/site-packages/zoo-1.0.dist-info/RECORD",
            "",
        )
        .with(
            "env/lib/python3.11/site-packages/torch/nn/functional.py",
            "import torch\ndef inner(x):\n    return x.exp()\n",
        )
        .with(script, SCRIPT)
        .with(".hotfuse/profiles/first/t.json", trace(STEP))
        .with(
            ".hotfuse/profiles/first/hotfuse-recording.json",
            manifest.to_string(),
        )
}

fn silu_lines(report: &Value) -> Vec<&Value> {
    list(&report["findings"])
        .iter()
        .filter(|found| found["rule"] == "unfused-silu")
        .map(|found| &found["line"])
        .collect()
}

#[test]
fn only_what_ran_is_reported_and_the_most_expensive_first() {
    let project = project_with("train.py");
    let report = project.json("check");
    assert_eq!(silu_lines(&report), [5, 3]);
    let first = list(&report["summary"]["first"])
        .iter()
        .find(|action| action["rule"] == "unfused-silu")
        .unwrap();
    assert!(
        text(&first["path"]).ends_with(LIBRARY) && first["line"] == 5,
        "{first}"
    );
    assert!(
        !project.json("hotspots")["sites"]
            .to_string()
            .contains("functional.py")
    );

    assert!(project.json("check .")["summary"].is_null());
    assert!(silu_lines(&project.json("check . --profile .")).is_empty());
}

#[test]
fn a_library_that_nobody_named_is_never_edited() {
    let project = project_with("train.py");
    assert!(
        project
            .run("check --fix --unsafe-fixes")
            .stdout
            .contains("can be fixed with --patch")
    );
    assert_eq!(
        [project.read(LIBRARY), project.read("train.py")],
        [LAYERS, SCRIPT]
    );
}

#[test]
fn a_patch_brings_its_import_once_and_after_the_librarys() {
    let project = project_with("train.py");
    for _ in 0..2 {
        project.run("check --patch");
        assert_eq!(
            project.read("train.py"),
            SCRIPT.replace("torch\n", "torch\nimport hotfuse_patches  # noqa: F401\n")
        );
    }
    let patches = project.read("hotfuse_patches.py");
    assert!(
        patches.matches("@_replaces").count() == 2 && !patches.contains("unused"),
        "{patches}"
    );
    assert!(
        project
            .run("check")
            .stdout
            .contains("the profile was recorded without that patch")
    );
    assert_eq!(project.read(LIBRARY), LAYERS);
}

#[test]
fn a_script_in_a_folder_loads_the_patches_by_their_path() {
    let project = project_with("scripts/train.py");
    for _ in 0..2 {
        project.run("check --patch");
        assert_eq!(
            project
                .read("scripts/train.py")
                .matches("parents[1] / \"hotfuse_patches.py\"")
                .count(),
            1
        );
    }
}

#[test]
fn after_an_upgrade_a_function_can_be_patched_again() {
    let project = project_with("train.py");
    project.run("check --patch");
    let packages = project.root.join("env/lib/python3.11/site-packages");
    std::fs::rename(
        packages.join("zoo-1.0.dist-info"),
        packages.join("zoo-2.0.dist-info"),
    )
    .unwrap();
    project.run("check --patch");
    assert_eq!(
        project
            .read("hotfuse_patches.py")
            .matches("if _is_installed(\"zoo\", \"2.0\")")
            .count(),
        2
    );
}

#[test]
fn a_patched_function_is_compared_with_its_original() {
    let project = project_with("train.py");
    project.run("check --patch");
    let line = project
        .read("hotfuse_patches.py")
        .lines()
        .position(|line| line.contains("\"costly\""))
        .unwrap()
        + 1;
    let patched = format!("frame hotfuse_patches.py({line}): costly\n  op aten::silu; kernel 5");
    project.write("after/t.json", trace(&patched));
    let report = project.json("compare .hotfuse/profiles after");
    let rows: Vec<_> = list(&report["functions"])
        .iter()
        .filter(|row| row["function"] == "costly")
        .collect();
    let [row] = rows[..] else { panic!("{report}") };
    assert_eq!([&row["before_us"], &row["after_us"]], [18.0, 5.0]);
    assert!(
        row["path"] == "hotfuse_patches.py" && text(&row["before_path"]).ends_with("layers.py")
    );
}

#[test]
fn a_click_adds_the_import_too() {
    let project = project_with("train.py");
    let mut client = Client::start(&project, json!({}));
    client.open(LIBRARY, LAYERS);
    let range = client.diagnostic_saying("in the profile")["range"].take();
    let patch = client.actions(LIBRARY, &range, Value::Null)[0]["command"].take();
    client.request("workspace/executeCommand", patch);
    client.message_saying("train.py now loads hotfuse_patches");
    assert!(project.read("train.py").contains("import hotfuse_patches"));

    let tune = client.request(
        "workspace/executeCommand",
        json!({ "command": "hotfuse.tune", "arguments": [{}] }),
    );
    assert!(
        tune["overview"]["first"]
            .to_string()
            .contains("zoo/layers.py:5"),
        "{tune}"
    );
}

//! Fixes that also write a module of Triton kernels. `tests/python/test_kernels.py` runs such kernels.

use serde_json::{Value, json};

use crate::support::ascend::Ascend;
use crate::support::client::{Client, apply, range};
use crate::support::{Project, list, text};

const SNAKE: &str =
    "import torch\n\n\ndef snake(x, a):\n    return x + torch.sin(a * x) ** 2 / a\n";
const GATE: &str = "\n\ndef gate(x, y):\n    return torch.tanh(x) * torch.cos(y)\n";
const SETTINGS: &str = "select = ['fusible-chain']\nkernels = 'triton'\n";
const FIX: &str = "check --fix --unsafe-fixes";

fn project() -> Project {
    Project::new()
        .with("hotfuse.toml", SETTINGS)
        .with("model.py", SNAKE)
}

fn titles(project: &Project, flags: &str) -> Vec<String> {
    let report = project.json(&format!("check --select fusible-chain {flags}"));
    let finding = &report["findings"][0];
    let fixes = std::iter::once(&finding["fix"]).chain(list(&finding["other_fixes"]));
    let titles = fixes.filter_map(|fix| fix["title"].as_str());
    titles.map(str::to_owned).collect()
}

#[test]
fn a_kernel_is_the_default_for_ascend_and_the_flag_overrides_that() {
    let [kernel, compiled] = ["Fuse into a Triton kernel", "Fuse with `torch.compile`"];
    let project = Project::new().with("model.py", SNAKE);
    assert_eq!(titles(&project, "--target ascend"), [kernel, compiled]);
    assert_eq!(
        titles(&project, "--target ascend --kernels compile"),
        [compiled]
    );
    assert_eq!(titles(&project, "--target cuda"), [compiled]);
    assert_eq!(
        titles(&project, "--target cpu --kernels triton"),
        [kernel, compiled]
    );
    assert!(
        project
            .run("check --kernels cuda")
            .stderr
            .contains("use compile or triton")
    );

    project.write(
        "export.py",
        "import torch\ndef f(m, x):\n    torch.onnx.export(m, x)\n",
    );
    assert_eq!(titles(&project, "--target cuda"), [kernel]);
    project.write(
        "export.py",
        "import torch, model\ntorch.jit.script(model.snake)\n",
    );
    assert_eq!(titles(&project, "--target ascend"), [""; 0]);
}

#[test]
fn json_sarif_and_the_diff_hold_the_module_that_the_fix_writes() {
    let project = project();
    let report = project.json("check");
    let of_module = list(&report["findings"][0]["fix"]["edits"]).last().unwrap();
    let sarif = project.run("check --format sarif").json();
    let diff = project.run("check --diff --unsafe-fixes").stdout;
    assert!(!project.root.join("model_kernels.py").exists());

    project.run(FIX);
    let module = project.read("model_kernels.py");
    assert_eq!(of_module["path"], "model_kernels.py");
    assert_eq!(text(&of_module["text"]), module);
    let change = &sarif["runs"][0]["results"][0]["fixes"][0]["artifactChanges"][1];
    assert_eq!(change["artifactLocation"]["uri"], "model_kernels.py");
    assert_eq!(change["replacements"][0]["insertedContent"]["text"], module);
    assert!(
        diff.contains("--- /dev/null\n+++ model_kernels.py\n"),
        "{diff}"
    );
    assert!(!module.contains("hotfuse"));
    assert!(
        project
            .read("model.py")
            .contains("return model_kernels.fused_snake(x, a)\n")
    );
    assert_eq!(project.run("check").code, 0);
}

#[test]
fn the_users_edits_of_the_module_are_kept() {
    let project = project();
    project.run(FIX);
    let edited = project
        .read("model_kernels.py")
        .replace("tl.sin(", "my_sine(");
    project.write("model_kernels.py", &edited);
    // The first function is back as it was, and must not get the edited kernel.
    project.write("model.py", format!("{SNAKE}{GATE}"));
    project.run(FIX);

    let added = project.read("model_kernels.py");
    let added = added.strip_prefix(&edited).unwrap();
    assert!(added.contains("def fused_snake_2(") && added.contains("def fused_gate("));
    assert!(added.contains("def _tanh(") && !added.contains("def _run("));
    assert!(
        project
            .read("model.py")
            .contains("model_kernels.fused_snake_2(x, a)")
    );
}

#[test]
fn a_file_of_the_users_with_that_name_is_left_alone() {
    let project = project().with("model_kernels.py", "MINE = 1\n");
    project.run(FIX);
    assert_eq!(project.read("model_kernels.py"), "MINE = 1\n");
    assert!(
        project
            .read("model_kernels_2.py")
            .contains("def fused_snake(")
    );
    assert!(
        project
            .read("model.py")
            .contains("model_kernels_2.fused_snake(")
    );
}

#[cfg(unix)]
#[test]
fn no_kernel_is_written_through_a_link() {
    let project = project();
    let outside = project.root.with_file_name("outside.py");
    std::os::unix::fs::symlink(&outside, project.root.join("model_kernels.py")).unwrap();
    project.run(FIX);
    assert!(!outside.exists());
    assert!(
        project
            .read("model.py")
            .contains("model_kernels_2.fused_snake(")
    );
}

#[test]
fn regions_with_one_name_get_a_kernel_each() {
    let layer = "\n\nclass Snake:\n    def forward(self, x):\n        return torch.cos(x) * x\n";
    let project = project().with("model.py", format!("{SNAKE}{layer}"));
    project.run(FIX);
    let (model, module) = (project.read("model.py"), project.read("model_kernels.py"));
    for call in ["fused_snake(x, a)", "fused_snake_2(x)"] {
        assert!(
            model.contains(call) && module.contains(&format!("def {call}:")),
            "{model}"
        );
    }
    assert_eq!(model.matches("from . import model_kernels").count(), 1);
}

#[test]
fn the_module_does_not_count_as_a_use_of_second_derivatives() {
    let project = project();
    project.run(FIX);
    project.write("other.py", SNAKE);
    assert_eq!(
        titles(&project, "--kernels compile"),
        ["Fuse with `torch.compile`"]
    );
}

#[test]
fn a_quick_fix_creates_the_module_and_the_next_one_extends_it() {
    let source = format!("{SNAKE}{GATE}");
    let project = project().with("model.py", &source);
    let edits = json!({ "documentChanges": true, "resourceOperations": ["create"] });
    let capabilities = json!({ "workspace": { "workspaceEdit": edits } });
    let mut client = Client::start(&project, json!({ "capabilities": capabilities }));
    client.open("model.py", &source);
    let changes = |client: &mut Client, line| -> Vec<Value> {
        let actions = client.actions(
            "model.py",
            &range((line, 0), (line, 0)),
            json!(["quickfix"]),
        );
        list(&actions[0]["edit"]["documentChanges"]).to_vec()
    };

    let first = changes(&mut client, 4);
    assert_eq!(first[0]["kind"], "create");
    assert!(text(&first[0]["uri"]).ends_with("/model_kernels.py"));
    let module = apply("", &first[1]["edits"]);
    assert!(apply(&source, &first[2]["edits"]).contains("model_kernels.fused_snake("));

    // The editor has created the file, and has not saved its text.
    project.write("model_kernels.py", "");
    client.open("model_kernels.py", &module);
    let second = changes(&mut client, 8);
    assert_eq!(second.len(), 2);
    let extended = apply(&module, &second[0]["edits"]);
    assert!(extended.starts_with(&module) && extended.contains("def fused_gate("));
    assert_eq!(extended.matches("def _run(").count(), 1);
}

#[test]
fn a_host_bound_sequence_offers_the_kernel_for_its_source() {
    let operators = ["mul", "sin", "pow", "div", "add"];
    let step = |run: Ascend| {
        let launched = |run: Ascend, name: &str| {
            run.operator(&format!("aten::{name}"), "model.py(5): snake")
                .kernel(name, "AI_VECTOR_CORE", 2.0, "")
                .pause(20.0)
        };
        let run = operators.into_iter().fold(run, launched);
        run.kernel("hcom_allReduce_", "HCCL", 1.0, "")
    };
    let project = Ascend::default()
        .times(6, step)
        .project()
        .with("model.py", SNAKE);
    let found = project.found("fusible-sequence-host");
    assert_eq!(found[0]["fix"]["title"], "Fuse into a Triton kernel");
}

//! Fixes to what a script sets up: compilation, threads, and argument dumps. The profiles are synthetic.

use crate::support::ascend::Ascend;
use crate::support::{Project, list, text};

const SCRIPT: &str = "\
import torch
import torch_npu

from net import Net

model = Net().npu()
";

fn compiling() -> Ascend {
    Ascend::default()
        .filler(1.0)
        .times(20, |it| it.host("", "AscendCL@aclopCompileAndExecute", 0.5))
}

/// The lines that `--fix` adds to and removes from `train.py`. Asserts that a second run changes
/// nothing.
fn fixed(project: Project, script: &str, flags: &str) -> String {
    let project = project.with("train.py", script);
    let command = format!("check --fix {flags}");
    project.run(&command);
    let once = project.read("train.py");
    project.run(&command);
    assert_eq!(project.read("train.py"), once);
    once
}

#[test]
fn compilation_is_turned_off_before_the_model_is_built() {
    let scripts = [
        SCRIPT,
        "import torch\nif __name__ == '__main__':\n    main()",
        "import torch\ntry:\n    import torch_npu\nexcept ImportError:\n    pass\nmain()\n",
        "import torch, torch_npu\ntorch.npu.config.allow_internal_format = True\ndef setup():\n    torch.npu.set_compile_mode(jit_compile=True)\n",
        "import torch, torch_npu\ntorch.npu.set_compile_mode(jit_compile=args.jit)\nmain()\n",
        "import torch\nclass Net(torch.nn.Module):\n    pass\n",
    ];
    insta::assert_snapshot!(
        scripts
            .map(|script| fixed(compiling().project(), script, "--profile profile"))
            .join("\n---\n")
    );
}

#[test]
fn the_compile_fix_needs_evidence_and_a_chip_that_is_known_to_take_it() {
    assert_eq!(
        fixed(
            Ascend::default().filler(1.0).project(),
            SCRIPT,
            "--profile profile"
        ),
        SCRIPT
    );
    let old_chip = compiling()
        .project()
        .with("hotfuse.toml", "chip = '910A'")
        .with("train.py", SCRIPT);
    assert_eq!(
        old_chip.found("jit-compile-off")[0]["fix"]["applicability"],
        "unsafe"
    );
    let without_formats = fixed(
        compiling().project(),
        SCRIPT,
        "--profile profile --ignore internal-format-off",
    );
    assert!(
        without_formats.contains("jit_compile=False")
            && !without_formats.contains("allow_internal_format")
    );
}

#[test]
fn only_the_script_that_the_profile_ran_is_edited() {
    let project = compiling()
        .operator("aten::to", "/job/train.py(6): <module>")
        .filler(1.0)
        .project()
        .with("train.py", SCRIPT)
        .with("other.py", SCRIPT);
    let found = project.found("jit-compile-off");
    assert!(
        matches!(&found[..], [only] if only["path"] == "train.py"),
        "{found:?}"
    );
}

#[test]
fn the_number_of_threads_is_set_or_corrected() {
    let fix = |script| {
        fixed(
            Project::new(),
            script,
            "--select set-num-threads --unsafe-fixes",
        )
    };
    assert_eq!(
        fix("import torch\nmain()\n"),
        "import torch\n\ntorch.set_num_threads(1)\nmain()\n"
    );
    assert_eq!(
        fix("import torch\ntorch.set_num_threads(8)\n"),
        "import torch\ntorch.set_num_threads(1)\n"
    );
}

fn findings(project: &Project, rules: &str) -> String {
    let report = project.json(&format!("check --select {rules}"));
    list(&report["findings"])
        .iter()
        .map(|found| {
            format!(
                "{} {}: {}\n",
                found["line"],
                text(&found["severity"]),
                text(&found["message"])
            )
        })
        .collect()
}

#[test]
fn variables_that_cannot_take_effect() {
    let script = "\
import os
os.environ['OMP_PLACES'] = 'cores'
import torch
os.environ['OMP_NUM_THREADS'] = '4'
os.environ['ASCEND_LAUNCH_BLOCKING'] = '1'
os.environ['TASK_QUEUE_ENABLE'] = '2'
";
    insta::assert_snapshot!(findings(
        &Project::new().with("train.py", script),
        "core-binding"
    ));
}

const DUMPS: &str = include_str!("../fixtures/scripts/dump_args.py");
const DUMP_RULES: &str =
    "dump-args-unstopped,dump-args-type,dump-args-unchecked,dump-args-no-effect";

#[test]
fn argument_dumps() {
    insta::assert_snapshot!(findings(
        &Project::new().with("train.py", DUMPS),
        DUMP_RULES
    ));
    let (faulty, sound) = DUMPS.split_once("# Sound from here on.").unwrap();
    let fixed = fixed(
        Project::new(),
        DUMPS,
        &format!("--select {DUMP_RULES} --unsafe-fixes"),
    );
    assert!(fixed.ends_with(sound) && !fixed.starts_with(faulty));
    insta::assert_snapshot!(fixed.trim_end_matches(sound));
}

#[test]
fn an_inference_chip_dumps_nothing() {
    let script = "import acl\nassert acl.op.start_dump_args(1, 'out') == 0\nrun()\n";
    let on = |chip| {
        findings(
            &Project::new()
                .with("train.py", script)
                .with("hotfuse.toml", format!("chip = '{chip}'")),
            "dump-args-no-effect",
        )
    };
    assert!(on("310P").contains("do not support it") && on("910A").is_empty());
}

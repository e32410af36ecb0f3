//! `hotfuse check`, with settings and suppression.

use std::fs;

use insta::assert_snapshot;
use serde_json::Value;

use crate::support::trace::trace;
use crate::support::{EXAMPLE_MODEL, Project, list, text};

const NORM: &str = "\
import torch
def norm(x, weight):
    h = x.float()
    h = h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)
    return weight * h.to(x.dtype)
";

/// The finding in [`NORM`], which took 6 µs beside `other` µs of other work, with inputs of these types.
fn profiled(x: &str, weight: &str, other: u32, arguments: &str) -> Value {
    let shape = &x[x.find('[').unwrap()..];
    let tree = format!(
        "
        op aten::mm; kernel {other}
        frame m.py(2): norm
          builtin float
            op aten::to; kernel 1; inputs {x}
          builtin pow
            op aten::pow; kernel 1; inputs float{shape}
          builtin mean
            op aten::mean; kernel 1; inputs float{shape}
          op aten::add; inputs float[2,1] double[]
          builtin rsqrt
            op aten::rsqrt; inputs float[2,1]
          op aten::mul; kernel 1; inputs float{shape} float[2,1]
          builtin to
            op aten::to; kernel 1; inputs float{shape}
          op aten::mul; kernel 1; inputs {weight} {x}"
    );
    let project = Project::new()
        .with("m.py", NORM)
        .with("t.json", trace(&tree));
    project.json(&format!("check --profile t.json {arguments}"))["findings"][0].take()
}

#[test]
fn a_finding_is_drawn_with_its_cost() {
    let output = Project::example()
        .run("check --profile profile --target ascend --select rms-norm,unfused-swiglu");
    assert_eq!(output.code, 1);
    assert_snapshot!(output.stdout);
}

#[test]
fn the_profile_refutes_a_fix_and_proves_no_mode() {
    let fix =
        |x, weight, target| profiled(x, weight, 1, &format!("--target {target}"))["fix"].take();
    for target in ["ascend", "cuda"] {
        assert_eq!(
            fix("c10::BFloat16[2,8]", "c10::BFloat16[8]", target)["applicability"],
            "safe"
        );
        assert_eq!(
            fix("c10::BFloat16[2,8]", "float[8]", target),
            Value::Null,
            "the chain returns float32"
        );
        assert_eq!(fix("float[2,8]", "c10::Half[8]", target), Value::Null);
    }
    for (x, weight) in [
        ("float[2,8]", "float[2,8]"),
        ("float[2,8]", "float[1]"),
        ("float[8]", "float[8]"),
        ("double[2,8]", "double[8]"),
    ] {
        assert_eq!(fix(x, weight, "ascend"), Value::Null, "{x} {weight}");
    }
    // The next run may be in another dtype, or under autocast, which leaves no mark on this chain.
    let in_float32 = fix("float[2,8]", "float[8]", "cuda").to_string();
    assert!(
        in_float32.contains("weight.dtype == x.dtype") && in_float32.contains(".type_as(x)"),
        "{in_float32}"
    );
}

#[test]
fn severity_follows_cost() {
    let severity = |other, target| {
        profiled(
            "float[2,8]",
            "float[8]",
            other,
            &format!("--target {target}"),
        )["severity"]
            .take()
    };
    assert_eq!(
        [94, 2000, 900_000].map(|other| severity(other, "cuda")),
        ["warning", "info", "hint"]
    );
    assert_eq!(severity(94, "cpu"), "info");
    let finding = profiled("float[2,8]", "float[8]", 94, "--target cuda");
    assert!(
        finding["cost_us"] == 6.0 && text(&finding["message"]).contains("6.0% of compute time"),
        "{finding}"
    );
}

#[test]
fn without_a_profile_nothing_is_measured_and_the_fix_is_guarded() {
    let project = Project::new().with("m.py", NORM);
    let report = project.json("check");
    let finding = &report["findings"][0];
    assert_eq!(
        (
            &report["summary"],
            &finding["cost_us"],
            &finding["severity"]
        ),
        (&Value::Null, &Value::Null, &"info".into())
    );
    assert!(text(&finding["message"]).contains("`weight` has the dtype of `x`"));

    assert_eq!(project.run("check --fix").code, 0);
    assert_snapshot!(project.read("m.py"), @r#"
    import torch
    import torch.nn.functional as F
    def norm(x, weight):
        if (
            isinstance(weight, torch.Tensor)
            and torch.__version__ >= "2.6"
            and weight.dtype == x.dtype
            and x.is_floating_point()
            and weight.shape == x.shape[-1:]
        ):
            return F.rms_norm(x, (x.shape[-1],), weight, 1e-6).type_as(x)
        else:
            h = x.float()
            h = h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)
            return weight * h.to(x.dtype)
    "#);
    assert_eq!(project.run("check").code, 0);
}

#[test]
fn diff_shows_the_fix_and_writes_nothing() {
    let project = Project::example();
    let output = project.run("check --profile profile --diff --fix");
    assert_eq!(
        (output.code, project.read("model.py").as_str()),
        (1, EXAMPLE_MODEL)
    );
    assert_snapshot!(output.stdout);
}

#[test]
fn a_fix_keeps_the_files_encoding() {
    let gbk = [
        b"# coding: gbk\r\n# \xC4\xA3\xD0\xCD\r\n",
        NORM.replace('\n', "\r\n").as_bytes(),
    ]
    .concat();
    let project = Project::new()
        .with("gbk.py", gbk)
        .with("marked.py", format!("\u{FEFF}{NORM}"));
    assert_eq!(project.run("check --fix --unsafe-fixes").code, 0);
    let fixed = fs::read(project.root.join("gbk.py")).unwrap();
    assert!(
        fixed.starts_with(b"# coding: gbk\r\n# \xC4\xA3\xD0\xCD\r\n")
            && fixed.ends_with(b"        return weight * h.to(x.dtype)\r\n")
    );
    assert!(
        project
            .read("marked.py")
            .starts_with("\u{FEFF}import torch\nimport torch.nn")
    );
}

#[cfg(unix)]
#[test]
fn a_fix_keeps_links_and_modes_and_leaves_a_read_only_file_alone() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let project = Project::new()
        .with("real/m.py", NORM)
        .with("locked.py", NORM);
    let [real, link, locked] =
        ["real/m.py", "link.py", "locked.py"].map(|name| project.root.join(name));
    symlink(&real, &link).unwrap();
    fs::set_permissions(&real, PermissionsExt::from_mode(0o750)).unwrap();
    fs::set_permissions(&locked, PermissionsExt::from_mode(0o444)).unwrap();

    let output = project.run("check link.py locked.py --fix --unsafe-fixes");
    assert!(
        output.code == 2 && output.stderr.contains("locked.py: cannot be written"),
        "{output:?}"
    );
    assert_eq!(project.read("locked.py"), NORM);
    assert!(link.is_symlink() && project.read("real/m.py").contains("rms_norm"));
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o750);
    assert_eq!(fs::read_dir(project.root.join("real")).unwrap().count(), 1);
}

#[test]
fn the_target_comes_from_the_flag_the_settings_the_profile_and_the_imports_in_turn() {
    let project = Project::example();
    let target =
        |arguments: &str| project.json(&format!("check model.py{arguments}"))["target"].take();
    assert_eq!(target(""), "cuda");
    project.write("train.py", "import torch_npu\n");
    assert_eq!(target(""), "ascend");
    assert_eq!(target(" --profile profile"), "cpu");
    project.write(
        "pyproject.toml",
        "[tool.hotfuse]\ntarget = 'cuda'\nprofile = 'profile'\n",
    );
    assert_eq!(target(""), "cuda");
    assert_eq!(project.json("check")["summary"]["steps"][0], 3);
    project.write("hotfuse.toml", "target = 'ascend'\n");
    assert_eq!(target(""), "ascend");
    assert_eq!(target(" --target cpu"), "cpu");
}

#[test]
fn the_environments_torch_gates_the_fix_unless_a_setting_says_otherwise() {
    let project = Project::new()
        .with("m.py", NORM)
        .with("env/pyvenv.cfg", "")
        .with(
            "env/lib/python3.9/site-packages/torch-2.1.0+cpu.dist-info/METADATA",
            "",
        );
    let finding = project.json("check")["findings"][0].take();
    assert!(
        finding["fix"].is_null()
            && text(&finding["message"]).contains("needs torch 2.4, and this is 2.1"),
        "{finding}"
    );
    project.write("hotfuse.toml", "torch-version = '2.9'\n");
    assert!(project.json("check")["findings"][0]["fix"].is_object());
}

#[test]
fn a_walk_skips_what_is_ignored_but_a_named_path_is_checked() {
    let project = Project::new()
        .with(".gitignore", "built/\n")
        .with("hotfuse.toml", "exclude = ['vendor']")
        .with("env/pyvenv.cfg", "");
    ["m.py", "built/m.py", "vendor/m.py", "env/m.py"]
        .iter()
        .for_each(|path| project.write(path, NORM));
    let paths = |arguments| {
        list(&project.json(arguments)["findings"])
            .iter()
            .map(|finding| finding["path"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(paths("check"), ["m.py"]);
    assert_eq!(
        paths("check built vendor/m.py env/m.py"),
        ["built/m.py", "vendor/m.py", "env/m.py"]
    );
}

#[test]
fn a_rule_can_be_silenced() {
    let code = |source: String, arguments| Project::new().with("m.py", source).run(arguments).code;
    let commented =
        |line_end: &str, comment: &str| NORM.replace(line_end, &format!("{line_end}  # {comment}"));
    assert_eq!(code(NORM.into(), "check --ignore unfused-rms-norm"), 0);
    assert_eq!(code(NORM.into(), "check --select unfused-rms-norm"), 1);
    assert_eq!(
        code(
            commented(
                "h.to(x.dtype)",
                "hotfuse: ignore[other, unfused-rms-norm] for a reason"
            ),
            "check"
        ),
        0
    );
    assert_eq!(
        code(commented("weight):", "noqa  # hotfuse: ignore"), "check"),
        0
    );
    assert_eq!(
        code(
            commented("h.to(x.dtype)", "hotfuse: ignore[other]"),
            "check"
        ),
        1
    );
    assert_eq!(
        code(commented("import torch", "hotfuse: ignore"), "check"),
        1
    );
}

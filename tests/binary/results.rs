//! The cache of each file's results changes nothing but the time that `check` takes.

use std::fs;

use regex::Regex;

use crate::support::{Output, Project, hotfuse, output};

/// More files than the smallest project that is cached.
const N_OTHER_FILES: usize = 60;

const MODEL: &str = "\
import torch
from helpers import gate

class Block(torch.nn.Module):
    def forward(self, x: torch.Tensor):
        return x * gate(x)

def swish(x: torch.Tensor):
    return x * torch.sigmoid(x)
";
const HELPERS: &str = "import torch\n\ndef gate(x):\n    return torch.sigmoid(x)\n";

fn project() -> Project {
    let project = Project::new()
        .with("app/model.py", MODEL)
        .with("app/helpers.py", HELPERS);
    for number in 0..N_OTHER_FILES {
        project.write(&format!("app/other_{number}.py"), "import torch\n");
    }
    project
}

fn run(project: &Project, cap_mb: u32, arguments: &str) -> Output {
    let mut command = hotfuse(&project.root);
    command
        .env("XDG_CACHE_HOME", project.root.join(".cache"))
        .env("HOTFUSE_INDEX_MB", cap_mb.to_string())
        .env("HOTFUSE_LOG", "info");
    output(command.args(arguments.split(' ')))
}

struct Checked {
    report: String,
    /// How many files were not taken from the cache.
    n_checked: usize,
}

/// Runs `check` with the cache, and asserts that its report is the same without.
fn check(project: &Project, flags: &str) -> Checked {
    let arguments = format!("check app --format json{flags}");
    let cached = run(project, 99, &arguments);
    assert_eq!(cached.stdout, run(project, 0, &arguments).stdout);
    let count = Regex::new(r"n_checked=(\d+)").unwrap();
    Checked {
        n_checked: count.captures(&cached.stderr).unwrap()[1].parse().unwrap(),
        report: cached.stdout,
    }
}

#[test]
fn only_an_edited_file_is_checked_again() {
    let project = project();
    let first = check(&project, "");
    assert_eq!(first.n_checked, N_OTHER_FILES + 2);
    assert!(first.report.contains("unfused-silu"));
    assert_eq!(check(&project, "").n_checked, 0);

    project.write("app/model.py", format!("\n{MODEL}"));
    let edited = check(&project, "");
    assert_eq!(edited.n_checked, 1);
    assert_ne!(edited.report, first.report);
}

#[test]
fn a_change_in_any_other_file_reaches_the_findings() {
    let changes = [
        ("app/helpers.py", HELPERS.replace("sigmoid", "tanh")),
        // This file makes the import of the helper ambiguous.
        ("helpers.py", HELPERS.replace("sigmoid", "tanh")),
        (
            "app/other_0.py",
            "import torch\ntorch.sigmoid = torch.tanh\n".to_owned(),
        ),
        (
            "unchecked.py",
            "import torch\ntorch.sigmoid = torch.tanh\n".to_owned(),
        ),
        ("hotfuse.toml", "ignore = ['unfused-silu']\n".to_owned()),
    ];
    for (path, text) in changes {
        let project = project();
        let before = check(&project, "").report;
        let old_text = fs::read(project.root.join(path));
        project.write(path, text);
        assert_ne!(check(&project, "").report, before, "{path}");

        match old_text {
            Ok(text) => project.write(path, text),
            Err(_) => fs::remove_file(project.root.join(path)).unwrap(),
        }
        assert_eq!(check(&project, "").report, before, "{path}");
    }
}

#[test]
fn other_flags_do_not_get_the_results_of_earlier_ones() {
    let project = project();
    let plain = check(&project, "").report;
    assert_ne!(check(&project, " --ignore unfused-silu").report, plain);
    assert_eq!(
        check(&project, " --target ascend").n_checked,
        N_OTHER_FILES + 2
    );
}

#[test]
fn a_damaged_cache_only_costs_time() {
    let project = project();
    check(&project, "");
    for entry in fs::read_dir(project.root.join(".cache/hotfuse/index")).unwrap() {
        let path = entry.unwrap().path();
        let mut bytes = fs::read(&path).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(&path, bytes).unwrap();
    }
    assert_eq!(check(&project, "").n_checked, N_OTHER_FILES + 2);
}

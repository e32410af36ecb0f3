//! The script that `verify` runs: our modules in one file, with the cases at its end.

use std::path::Path;

use hotfuse_workspace::rules::{Target, Trial};
use hotfuse_workspace::{Project, absolute};
use itertools::Itertools;

use super::Candidate;

/// Each uses only those before it.
const MODULES: [(&str, &str); 10] = embedded![
    "verify/__init__.py",
    "verify/case.py",
    "verify/tensors.py",
    "verify/inputs.py",
    "verify/optimizers.py",
    "verify/trial.py",
    "verify/judge.py",
    "verify/modes.py",
    "verify/timing.py",
    "verify/main.py",
];

/// On another machine it runs in the root of the project's copy.
pub(super) fn text(
    project: &Project,
    target: Target,
    candidates: &[Candidate],
    is_remote: bool,
) -> String {
    let runnable = candidates
        .iter()
        .filter_map(|candidate| Some((candidate, candidate.trial.as_ref().ok()?)));
    let cases: String = runnable
        .map(|(candidate, trial)| case(project, candidate, trial, is_remote))
        .collect();
    format!(
        "{}\n\n\nCASES = [\n{cases}]\n\nif __name__ == \"__main__\":\n    main({}, CASES)\n",
        runtime(),
        string(target.as_str())
    )
}

/// The modules as one file, with their imports at its top.
fn runtime() -> String {
    let [(_, introduction), modules @ ..] = MODULES;
    let is_import = |line: &&str| line.starts_with("import ") || line.starts_with("from ");
    let imports = modules
        .iter()
        .flat_map(|(_, text)| text.lines().filter(is_import));
    let imports = imports
        .filter(|line| !line.starts_with("from ."))
        .sorted_by_key(|line| {
            (
                !line.contains("__future__"),
                line.starts_with("from"),
                *line,
            )
        })
        .dedup();
    let sections = modules.iter().map(|(_, text)| {
        let (title, code) = text.split_once('\n').unwrap_or_default();
        let code = code.lines().filter(|line| !is_import(line)).join("\n");
        format!("# ---- {}\n\n{}", title.trim_matches('"'), code.trim())
    });
    format!(
        "{introduction}\n{}\n\n{}",
        imports.format("\n"),
        sections.format("\n\n\n")
    )
}

fn case(project: &Project, candidate: &Candidate, trial: &Trial, is_remote: bool) -> String {
    let path = absolute(&candidate.path);
    let packages = path
        .ancestors()
        .skip(1)
        .take_while(|folder| folder.join("__init__.py").is_file())
        .collect_vec();
    let package = packages
        .iter()
        .rev()
        .filter_map(|folder| folder.file_name()?.to_str())
        .join(".");
    let top = packages
        .last()
        .copied()
        .unwrap_or(&path)
        .parent()
        .unwrap_or(&project.root);
    let folders = [top, &project.root]
        .into_iter()
        .unique()
        .filter_map(|folder| match is_remote {
            true => Some(Path::new(".").join(folder.strip_prefix(&project.root).ok()?)),
            false => Some(folder.to_owned()),
        });
    let truth = |truth: bool| if truth { "True" } else { "False" };
    let fields = [
        (
            "title",
            string(&format!(
                "{}:{} {}",
                candidate.path.display(),
                candidate.line,
                candidate.rule
            )),
        ),
        (
            "context",
            format!(
                "[{}]",
                trial
                    .context
                    .iter()
                    .map(|statement| block(statement))
                    .join(", ")
            ),
        ),
        ("code", block(&trial.code)),
        (
            "import_from",
            format!(
                "[{}]",
                folders
                    .map(|folder| string(&folder.to_string_lossy()))
                    .join(", ")
            ),
        ),
        ("package", string(&package)),
        ("checks_gradients", truth(trial.checks_gradients).to_owned()),
        ("modes", serde_json::json!(trial.modes).to_string()),
        ("may_broadcast", truth(trial.may_broadcast).to_owned()),
        ("times_backward", truth(trial.times_backward).to_owned()),
    ];
    format!(
        "    Case(\n{}    ),\n",
        fields
            .iter()
            .map(|(name, value)| format!("        {name}={value},\n"))
            .join("")
    )
}

/// Python reads a JSON string as JSON does, while it has no escaped surrogates, and serde writes none.
fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Code stays readable: its lines are lines of the script.
fn block(code: &str) -> String {
    match code.contains('\n') {
        true => format!(
            "'''\\\n{}\n'''",
            code.trim_end()
                .replace('\\', "\\\\")
                .replace("'''", "\\'\\'\\'")
        ),
        false => string(code),
    }
}

//! Writes the script that `verify` runs: the modules of `python/verify`, followed by the cases.
//!
//! The script is a single file, so that a user can save it, read it and run it alone.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hotfuse_rules::Target;
use hotfuse_trial::Trial;
use hotfuse_workspace::{Project, absolute};
use itertools::Itertools;
use serde::Serialize;

use super::{FixToVerify, VerifyOptions};
use crate::python::{PythonFile, embedded};

/// The Python files that make up the script. The first file becomes the script's docstring. Each
/// other module uses only the modules before it, and all modules share one namespace in the script.
const MODULES: [PythonFile<'_>; 12] = embedded![
    "verify/__init__.py",
    "verify/case.py",
    "verify/tensors.py",
    "verify/inputs.py",
    "verify/optimizers.py",
    "verify/compilation.py",
    "verify/kernels.py",
    "verify/trial.py",
    "verify/judge.py",
    "verify/modes.py",
    "verify/timing.py",
    "verify/main.py",
];

pub(super) fn text(
    project: &Project,
    target: Target,
    fixes: &[FixToVerify],
    options: &VerifyOptions,
) -> String {
    let mut cases = String::new();
    for fix in fixes {
        if let Ok(trial) = &fix.trial {
            cases += &case(fix, trial, &ImportContext::of(&fix.path, project, options));
        }
    }
    let modules = merged_modules();
    let target = literal(target.as_str());
    format!(
        "{modules}\n\n\nCASES = [\n{cases}]\n\nif __name__ == \"__main__\":\n    main({target}, CASES)\n"
    )
}

/// Joins the modules. Their imports of each other are dropped, and their other imports move to the
/// top. Each import must therefore stand on one line, and so must each module's docstring.
fn merged_modules() -> String {
    let [introduction, modules @ ..] = MODULES;
    let mut imports = BTreeSet::new();
    let mut sections = Vec::new();
    for module in modules {
        let (docstring, body) = module.text.split_once('\n').unwrap_or_default();
        let (own_imports, code): (Vec<_>, Vec<_>) = body
            .lines()
            .partition(|line| line.starts_with("import ") || line.starts_with("from "));
        imports.extend(own_imports);
        let title = docstring.trim_matches('"');
        sections.push(format!("# ---- {title}\n\n{}", code.join("\n").trim()));
    }
    // Python requires a `__future__` import to come first.
    let imports = imports
        .into_iter()
        .filter(|line| !line.starts_with("from ."))
        .sorted_by_key(|line| (!line.contains("__future__"), line.starts_with("from")))
        .join("\n");
    format!(
        "{}\n{imports}\n\n{}",
        introduction.text,
        sections.join("\n\n\n")
    )
}

/// What Python needs to resolve the imports of the file that a fix is in.
struct ImportContext {
    /// The folders to put on `sys.path`.
    folders: Vec<PathBuf>,
    /// The dotted name of the file's package, for its relative imports.
    package: String,
}

impl ImportContext {
    fn of(file: &Path, project: &Project, options: &VerifyOptions) -> Self {
        let file = absolute(file);
        let packages: Vec<&Path> = file
            .ancestors()
            .skip(1)
            .take_while(|folder| folder.join("__init__.py").is_file())
            .collect();
        let package = packages
            .iter()
            .rev()
            .filter_map(|folder| folder.file_name()?.to_str())
            .join(".");

        let outermost = packages.last().copied().unwrap_or(&file);
        let import_root = outermost.parent().unwrap_or(&project.root);
        let mut folders = Vec::new();
        for folder in [import_root, &project.root].into_iter().unique() {
            if options.remote.is_none() {
                folders.push(folder.to_owned());
            } else if let Ok(relative) = folder.strip_prefix(&project.root) {
                // On another machine, the script runs in the root of the project's copy.
                folders.push(Path::new(".").join(relative));
            }
        }
        Self { folders, package }
    }
}

/// A call of `Case`, which `python/verify/case.py` defines.
fn case(fix: &FixToVerify, trial: &Trial, imports: &ImportContext) -> String {
    let title = format!("{}:{} {}", fix.path.display(), fix.line, fix.rule);
    let context = trial
        .context
        .iter()
        .map(|code| code_literal(code))
        .join(", ");
    let kernels = trial
        .kernels
        .iter()
        .map(|(name, source)| format!("{}: {}", literal(name), code_literal(source)))
        .join(", ");
    let folders = imports
        .folders
        .iter()
        .map(|folder| folder.to_string_lossy());
    let fields = [
        ("title", literal(title)),
        ("context", format!("[{context}]")),
        ("code", code_literal(&trial.code)),
        ("kernels", format!("{{{kernels}}}")),
        ("import_from", literal(folders.collect_vec())),
        ("package", literal(&imports.package)),
        ("checks_gradients", bool_literal(trial.checks_gradients)),
        ("modes", literal(&trial.modes)),
        ("may_broadcast", bool_literal(trial.may_broadcast)),
        ("times_backward", bool_literal(trial.times_backward)),
    ];
    let lines = fields.map(|(name, value)| format!("        {name}={value},\n"));
    format!("    Case(\n{}    ),\n", lines.concat())
}

/// A Python literal of a string, or of lists and maps of strings. The literal is written as JSON.
/// For such values, JSON and Python differ only in escaped surrogate pairs, which serde never
/// writes.
fn literal(value: impl Serialize) -> String {
    serde_json::to_string(&value).expect("strings, and lists and maps of them, always serialise")
}

fn bool_literal(value: bool) -> String {
    String::from(if value { "True" } else { "False" })
}

/// A string literal in which several lines of `code` stay readable as lines of the script.
fn code_literal(code: &str) -> String {
    if !code.contains('\n') {
        return literal(code);
    }
    let escaped = code
        .trim_end()
        .replace('\\', "\\\\")
        .replace("'''", "\\'\\'\\'");
    format!("'''\\\n{escaped}\n'''")
}

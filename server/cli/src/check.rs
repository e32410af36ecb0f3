//! `hotfuse check`.

use std::path::Path;

use hotfuse_workspace::python::Module;
use hotfuse_workspace::rules::{Applicability, Finding, Measurements};
use hotfuse_workspace::{Checker, Error, Source, absolute};
use rayon::prelude::*;
use similar::TextDiff;

use crate::args::{CheckArgs, Format};
use crate::load::{Profiled, Workspace};
use crate::output::{self, Failure, counted, tell};
use crate::{Outcome, json, snippet};

pub(crate) struct CheckedFile {
    pub(crate) path: String,
    /// With the fixes that were written.
    pub(crate) module: Module,
    pub(crate) findings: Vec<Finding>,
    /// Written, or with `--diff` only shown.
    n_fixes: usize,
    diff: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Report,
    Diff,
    Fix,
}

pub(crate) fn run(args: CheckArgs) -> Result<Outcome, Failure> {
    let workspace = Workspace::open(&args.inputs.paths, args.settings())?;
    let profiled =
        workspace.project.settings.profile.is_some().then(|| workspace.load_profile()).transpose()?;
    let checker = workspace.project.checker(profiled.as_ref().map(|profiled| &profiled.run));
    let mode = match (args.diff, args.fix) {
        (true, _) => Mode::Diff,
        (false, true) => Mode::Fix,
        (false, false) => Mode::Report,
    };
    let results: Vec<_> =
        workspace.files.par_iter().map(|path| check_file(path, &checker, profiled.as_ref(), mode)).collect();

    let (mut files, mut outcome) = (Vec::new(), Outcome::Done);
    for result in results {
        match result {
            Ok(file) => files.extend(file),
            Err(error) => {
                output::report(&error.into());
                outcome = Outcome::Failed;
            }
        }
    }
    let summary = summary(&files, &checker, workspace.files.len(), mode);
    match (args.format, mode) {
        (Format::Json, _) => output::print_exact(&json::check(&files, profiled.as_ref(), &checker))?,
        (Format::Text, Mode::Diff) => {
            output::print_exact(&files.iter().map(|file| file.diff.as_str()).collect::<String>())?;
            tell("note", summary);
        }
        (Format::Text, _) => {
            let snippets = files
                .iter()
                .flat_map(|file| file.findings.iter().map(|finding| snippet::render(file, finding)));
            output::print_styled(&format!("{}{summary}\n", snippets.collect::<String>()))?;
        }
    }
    let has_findings = files.iter().any(|file| !file.findings.is_empty());
    Ok(outcome.max(if has_findings { Outcome::FindingsRemain } else { Outcome::Done }))
}

/// `None` for a file with nothing to tell, so that its syntax tree can go.
fn check_file(
    path: &Path,
    checker: &Checker,
    profiled: Option<&Profiled>,
    mode: Mode,
) -> Result<Option<CheckedFile>, Error> {
    let source = Source::read(path)?;
    let module = Module::parse(source.text.clone());
    if let Some(offset) = module.syntax_error() {
        tell(
            "warning",
            format!("{}:{}: syntax error, so this file gets no fixes", path.display(), module.line(offset)),
        );
    }
    let measured = profiled.and_then(|profiled| profiled.placed.measured(&profiled.run, &absolute(path)));
    let costs = measured.as_ref().map(|measured| (measured.costs_in(&module), measured.scale));
    let findings =
        checker.check(&module, costs.as_ref().map(|(costs, scale)| Measurements { costs, scale: *scale }));
    if findings.is_empty() {
        return Ok(None);
    }
    let fixed =
        (mode != Mode::Report).then(|| checker.fix_all(&module, &findings, measured.as_ref())).flatten();
    let mut file =
        CheckedFile { path: path.display().to_string(), module, findings, n_fixes: 0, diff: String::new() };
    if let Some(fixed) = fixed {
        file.n_fixes = fixed.n_fixes;
        if mode == Mode::Fix {
            source.replace(fixed.module.text())?;
            (file.module, file.findings) = (fixed.module, fixed.findings);
        } else {
            let diff = TextDiff::from_lines(file.module.text(), fixed.module.text());
            file.diff = diff.unified_diff().header(&file.path, &file.path).to_string();
        }
    }
    Ok(Some(file))
}

fn summary(files: &[CheckedFile], checker: &Checker, n_files: usize, mode: Mode) -> String {
    let findings: Vec<_> = files.iter().flat_map(|file| &file.findings).collect();
    let n_fixed = counted(files.iter().map(|file| file.n_fixes).sum(), "finding", "findings");
    let n_fixable = findings.iter().filter(|finding| checker.would_fix(finding)).count();
    let is_withheld = |finding: &&&Finding| {
        !checker.would_fix(finding)
            && finding.fix.as_ref().is_some_and(|fix| fix.applicability == Applicability::Unsafe)
    };
    let mut summary = format!(
        "{}{} in {} (target: {}).",
        if mode == Mode::Fix { format!("Fixed {n_fixed}. Left: ") } else { String::new() },
        counted(findings.len(), "finding", "findings"),
        counted(n_files, "file", "files"),
        checker.platform.target.as_str(),
    );
    if n_fixable > 0 {
        summary += &format!(" {n_fixable} can be fixed with --fix.");
    }
    match findings.iter().filter(is_withheld).count() {
        0 => summary,
        n_withheld => format!(
            "{summary} {} --unsafe-fixes.",
            counted(n_withheld, "unsafe fix needs", "unsafe fixes need")
        ),
    }
}

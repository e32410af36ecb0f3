//! `hotfuse check`.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use hotfuse_workspace::python::{MAX_DEPTH, MAX_FUNCTION_SIZE, Module, Text};
use hotfuse_workspace::rules::{Applicability, Finding, Missing, PATCH_MODULE, RunFinding, Withheld};
use hotfuse_workspace::{Checker, Error, FileChecker, Source, absolute, unchecked_target};
use rayon::prelude::*;
use similar::TextDiff;

use crate::args::{CheckArgs, CheckFormat};
use crate::load::{Profiled, Workspace};
use crate::output::{self, Failure, counted, tell};
use crate::{Outcome, github, json, sarif, snippet};

pub(crate) struct CheckedFile {
    pub(crate) path: String,
    /// With the fixes that were written.
    pub(crate) text: Text,
    pub(crate) findings: Vec<Finding>,
    /// Written, or with `--diff` only shown.
    n_fixes: usize,
    diff: String,
    /// Whether it is a link that no fix is written through.
    is_linked_out: bool,
}

/// What all formats report.
pub(crate) struct Checked<'a> {
    pub(crate) checker: &'a Checker,
    pub(crate) profiled: Option<&'a Profiled>,
    pub(crate) files: Vec<CheckedFile>,
    /// Those without a place in the files.
    pub(crate) run_findings: Vec<&'a RunFinding>,
}

impl Checked<'_> {
    /// The rules that could not be checked, by the reason.
    pub(crate) fn skipped(&self) -> Vec<(Missing, Vec<&'static str>)> {
        self.profiled.map(|profiled| profiled.run.diagnoses.skipped(&self.checker.rules)).unwrap_or_default()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Report,
    Diff,
    Fix,
    /// Fix, but leave installed packages as they are.
    Patch,
}

pub(crate) fn run(args: CheckArgs) -> Result<Outcome, Failure> {
    let workspace = Workspace::open(&args.inputs.paths, args.settings())?;
    let profiled =
        workspace.project.settings.profile.is_some().then(|| workspace.load_profile()).transpose()?;
    let checker = workspace.project.checker(profiled.as_ref().map(|profiled| &profiled.run));
    let mode = match (args.diff, args.fix) {
        _ if args.patch => Mode::Patch,
        (true, _) => Mode::Diff,
        (false, true) => Mode::Fix,
        (false, false) => Mode::Report,
    };
    let check = |path: &PathBuf| {
        let source = Source::read(path)?;
        let is_profiled = profiled.as_ref().is_some_and(|profiled| profiled.run.mentions(path));
        // Parsing takes most of the time. A file that was asked for by name still gets told of its syntax.
        if !checker.may_find_in(&source.text) && !is_profiled && !args.inputs.paths.contains(path) {
            return Ok(None);
        }
        check_file(&source, &args.inputs.paths, &checker, profiled.as_ref(), mode)
    };
    // Files differ a thousandfold in size, so each is a job of its own.
    let results: Vec<_> = workspace.files.par_iter().with_max_len(1).map(check).collect();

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
    let run_findings =
        profiled.as_ref().map(|profiled| profiled.placed.run_findings(&checker)).unwrap_or_default();
    let checked = Checked { checker: &checker, profiled: profiled.as_ref(), files, run_findings };
    let (files, summary) = (&checked.files, summary(&checked, workspace.files.len(), mode));
    match (args.format, mode) {
        (CheckFormat::Json, _) => output::print_exact(&json::check(&checked))?,
        (CheckFormat::Sarif, _) => output::print_exact(&sarif::log(&checked))?,
        (CheckFormat::Github, _) => output::print_exact(&github::annotations(&checked))?,
        (CheckFormat::Text, Mode::Diff) => {
            output::print_exact(&files.iter().map(|file| file.diff.as_str()).collect::<String>())?;
            tell("note", summary);
        }
        (CheckFormat::Text, _) => output::print_styled(&format!("{}{summary}\n", snippet::report(&checked)))?,
    }
    let has_findings = !checked.run_findings.is_empty() || files.iter().any(|file| !file.findings.is_empty());
    Ok(outcome.max(if has_findings { Outcome::FindingsRemain } else { Outcome::Done }))
}

/// `None` for a file with nothing to tell.
fn check_file(
    source: &Source,
    named: &[PathBuf],
    checker: &Checker,
    profiled: Option<&Profiled>,
    mode: Mode,
) -> Result<Option<CheckedFile>, Error> {
    let (path, module) = (&source.path, Module::parse(source.text.clone()));
    let location = absolute(path);
    let measured = profiled.map(|profiled| profiled.placed.measured(&profiled.run, &location));
    let checker = checker.file(Some(&location), measured.as_ref());
    let findings = checker.check(&module);
    if let Some((offset, obstacle)) = obstacle(&module, &findings) {
        tell("warning", format!("{}:{}: {obstacle}", path.display(), module.line(offset)));
    }
    if findings.is_empty() {
        return Ok(None);
    }
    let link_target = unchecked_target(path, named);
    let mut file = CheckedFile {
        path: path.display().to_string(),
        text: Text::clone(&module),
        findings,
        n_fixes: 0,
        diff: String::new(),
        is_linked_out: link_target.is_some(),
    };
    if mode == Mode::Patch && checker.is_installed() {
        write_patches(&checker, &module, &mut file)?;
    } else if let Some(fixed) =
        (mode != Mode::Report).then(|| checker.fix_all(&module, &file.findings)).flatten()
    {
        if let Some(target) = link_target {
            let reason =
                format!("it is a link to {}, which is not among the checked files", target.display());
            tell("warning", format!("{}: not fixed: {reason}", file.path));
            return Ok(Some(file));
        }
        file.n_fixes = fixed.n_fixes;
        if mode == Mode::Diff {
            let diff = TextDiff::from_lines(module.text(), fixed.module.text());
            file.diff = diff.unified_diff().header(&file.path, &file.path).to_string();
        } else {
            if let Some(warning) = source.replace(fixed.module.text())?.warning(path) {
                tell("warning", warning);
            }
            (file.text, file.findings) = (Text::clone(&fixed.module), fixed.findings);
            if checker.is_installed() {
                tell(
                    "warning",
                    format!(
                        "{}: an upgrade will undo these fixes; --patch keeps them in your project",
                        file.path
                    ),
                );
            }
        }
    }
    Ok(Some(file))
}

/// The first thing that kept a file from being checked or fixed, and where it is.
fn obstacle(module: &Module, findings: &[Finding]) -> Option<(usize, String)> {
    let error = (!findings.is_empty() || module.is_broken()).then(|| module.syntax_error()).flatten();
    error.map(|offset| (offset, "syntax error, so this file gets no fixes".to_owned())).or_else(|| {
        let (_, function) = module.functions().find(|(_, function)| function.is_oversized)?;
        let limits =
            format!("nests more than {MAX_DEPTH} deep or has more than {MAX_FUNCTION_SIZE} expressions");
        Some((function.header.start, format!("`{}` {limits}, so it is not checked", function.name)))
    })
}

fn write_patches(checker: &FileChecker<'_>, module: &Module, file: &mut CheckedFile) -> Result<(), Error> {
    // Files are checked in parallel, and all their patches go into one module.
    static WRITING: Mutex<()> = Mutex::new(());
    let _guard = WRITING.lock().unwrap_or_else(PoisonError::into_inner);
    let mut patched = Vec::new();
    for finding in file.findings.iter().filter(|finding| checker.checker.would_fix(finding)) {
        if let Some(patch) = checker.patch(module, &file.findings, finding) {
            let replaced = checker.write_patch(module, &patch)?;
            if let Some(warning) = replaced.and_then(|it| it.warning(&checker.checker.patch_module())) {
                tell("warning", warning);
            }
            file.n_fixes += patch.n_fixes;
            patched.push(finding.function);
        }
    }
    if !patched.is_empty() {
        let module = checker.checker.patch_module();
        tell(
            "note",
            format!(
                "{}: wrote its fixes to {}; `import {PATCH_MODULE}` applies them",
                file.path,
                module.display()
            ),
        );
    }
    file.findings
        .retain(|finding| !patched.contains(&finding.function) || !checker.checker.would_fix(finding));
    Ok(())
}

fn summary(Checked { files, checker, run_findings, .. }: &Checked<'_>, n_files: usize, mode: Mode) -> String {
    let findings: Vec<_> = files.iter().flat_map(|file| &file.findings).collect();
    let n_fixed = counted(files.iter().map(|file| file.n_fixes).sum(), "finding", "findings");
    let n_fixable = files
        .iter()
        .filter(|file| !file.is_linked_out)
        .flat_map(|file| &file.findings)
        .filter(|finding| finding.diagnosis_idx.is_none() && checker.would_fix(finding))
        .count();
    let count = |applicability, is_outdated| {
        let has_it = |finding: &&&Finding| {
            finding.fix().is_some_and(|fix| fix.applicability == applicability)
                && finding.is_outdated == is_outdated
                && finding.withheld.is_none()
        };
        findings.iter().filter(has_it).filter(|finding| !checker.would_fix(finding)).count()
    };
    let mut summary = format!(
        "{}{} in {} (target: {}).",
        if matches!(mode, Mode::Fix | Mode::Patch) {
            format!("Fixed {n_fixed}. Left: ")
        } else {
            String::new()
        },
        counted(findings.len(), "finding", "findings"),
        counted(n_files, "file", "files"),
        checker.platform.target.as_str(),
    );
    if !run_findings.is_empty() {
        summary += &format!(" {} more in the profile alone.", run_findings.len());
    }
    if n_fixable > 0 {
        summary += &format!(" {n_fixable} can be fixed with --fix.");
    }
    let withheld = [
        (count(Applicability::Unsafe, false), "unsafe fix needs", "unsafe fixes need", "--unsafe-fixes"),
        (
            count(Applicability::Unsafe, true),
            "unsafe fix needs",
            "unsafe fixes need",
            "a profile of the code as it is now, or none",
        ),
        (
            count(Applicability::ChangesResults, false),
            "fix that changes results needs",
            "fixes that change results need",
            "--select with the rule's name",
        ),
    ];
    for (n_fixes, one, many, remedy) in withheld.into_iter().filter(|(n_fixes, ..)| *n_fixes > 0) {
        summary += &format!(" {} {remedy}.", counted(n_fixes, one, many));
    }
    let reasons = [
        (Withheld::NeverRan, "the profile shows that the code never ran"),
        (Withheld::Slower, "`verify` found it slower"),
    ];
    for (withheld, reason) in reasons {
        let n_fixes = findings
            .iter()
            .filter(|finding| {
                finding.withheld == Some(withheld)
                    && finding.fix().is_some()
                    && finding.diagnosis_idx.is_none()
            })
            .count();
        if n_fixes > 0 {
            summary += &format!(" --fix leaves out {}: {reason}.", counted(n_fixes, "fix", "fixes"));
        }
    }
    summary
}

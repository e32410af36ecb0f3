//! Checks one file, and fixes or patches it.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use hotfuse_workspace::rules::{Finding, PATCH_MODULE};
use hotfuse_workspace::syntax::{MAX_DEPTH, MAX_FUNCTION_SIZE, Module, Text};
use hotfuse_workspace::{CheckSettings, Error, FileChecker, Source, absolute, unchecked_target};
use similar::TextDiff;

use super::{CheckedFile, Mode};
use crate::load::Profiled;
use crate::output::tell;
use crate::table::short_path;

/// `None` for a file with nothing to tell.
pub(super) fn check_file(
    source: &Source,
    named: &[PathBuf],
    checker: &CheckSettings,
    profiled: Option<&Profiled>,
    mode: Mode,
) -> Result<Option<CheckedFile>, Error> {
    let path = &source.path;
    let module = Module::parse(source.text.clone());
    let location = absolute(path);
    let measured = profiled.map(|profiled| profiled.placed.measured(&profiled.run, &location));
    let checker = checker.file(Some(&location), measured.as_ref());
    let mut findings = checker.check(&module);
    let is_followed = profiled.is_some_and(|profiled| profiled.followed.contains(path));
    if is_followed {
        // A library's file holds much that did not run.
        findings.retain(|finding| finding.cost.is_some());
    }
    if let Some((offset, obstacle)) = obstacle(&module, &findings) {
        tell(
            "warning",
            format!("{}:{}: {obstacle}", path.display(), module.line(offset)),
        );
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
        is_followed,
        patched_package: None,
    };
    if mode == Mode::Patch && checker.is_installed() {
        write_patches(&checker, &module, &mut file)?;
    } else if let Some(fixed) = (mode != Mode::Report && !is_followed)
        .then(|| checker.fix_all(&module, &file.findings))
        .flatten()
    {
        if let Some(target) = link_target {
            let reason = format!(
                "it is a link to {}, which is not among the checked files",
                target.display()
            );
            tell("warning", format!("{}: not fixed: {reason}", file.path));
            return Ok(Some(file));
        }
        file.n_fixes = fixed.n_fixes;
        if mode == Mode::Diff {
            let diff = TextDiff::from_lines(module.text(), fixed.module.text());
            file.diff = diff
                .unified_diff()
                .header(&file.path, &file.path)
                .to_string();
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
    let error = (!findings.is_empty() || module.is_broken())
        .then(|| module.syntax_error())
        .flatten();
    error
        .map(|offset| {
            (
                offset,
                "syntax error, so this file gets no fixes".to_owned(),
            )
        })
        .or_else(|| {
            let (_, function) = module
                .functions()
                .find(|(_, function)| function.is_oversized)?;
            let limits = format!(
                "nests more than {MAX_DEPTH} deep or has more than {MAX_FUNCTION_SIZE} expressions"
            );
            Some((
                function.header.start,
                format!("`{}` {limits}, so it is not checked", function.name),
            ))
        })
}

fn write_patches(
    checker: &FileChecker<'_>,
    module: &Module,
    file: &mut CheckedFile,
) -> Result<(), Error> {
    // Files are checked in parallel, and all their patches go into one module.
    static WRITING: Mutex<()> = Mutex::new(());
    let _guard = WRITING.lock().unwrap_or_else(PoisonError::into_inner);
    let mut patched = Vec::new();
    for finding in file
        .findings
        .iter()
        .filter(|finding| checker.checker.would_fix(finding))
    {
        if let Some(patch) = checker.patch(module, &file.findings, finding) {
            let replaced = checker.write_patch(module, &patch)?;
            if let Some(warning) =
                replaced.and_then(|it| it.warning(&checker.checker.patch_module()))
            {
                tell("warning", warning);
            }
            file.n_fixes += patch.n_fixes;
            patched.push(finding.function);
        }
    }
    if !patched.is_empty() {
        tell(
            "note",
            format!(
                "{}: wrote its fixes to {PATCH_MODULE}.py",
                short_path(&file.path)
            ),
        );
    }
    file.patched_package = checker.patched_package(module, &file.findings);
    file.findings.retain(|finding| {
        !patched.contains(&finding.function) || !checker.checker.would_fix(finding)
    });
    Ok(())
}

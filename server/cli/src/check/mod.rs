//! `hotfuse check`.

mod file;
mod summary;

use std::cmp::Reverse;
use std::path::PathBuf;

use hotfuse_workspace::rules::{Finding, Missing, RunFinding};
use hotfuse_workspace::syntax::Text;
use hotfuse_workspace::{CheckSettings, EntryImport, Error, Project, Source};
use rayon::prelude::*;

use self::file::check_file;
use self::summary::summary;
use crate::args::{CheckArgs, CheckFormat};
use crate::load::{Profiled, Workspace};
use crate::output::{self, Failure, tell};
use crate::overview::Opening;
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
    /// Whether it is an installed file that nobody named, and that is checked because it ran.
    pub(crate) is_followed: bool,
    /// The top package of its library, if the patch module holds some of its functions.
    patched_package: Option<String>,
}

/// What all formats report.
pub(crate) struct Checked<'a> {
    pub(crate) checker: &'a CheckSettings,
    pub(crate) profiled: Option<&'a Profiled>,
    pub(crate) files: Vec<CheckedFile>,
    /// Only with a profile.
    pub(crate) opening: Option<Opening<'a>>,
    /// A profile decided what to check, so it decides the order too.
    is_ranked: bool,
}

impl Checked<'_> {
    /// In the order of the files, or else the most expensive first.
    pub(crate) fn findings(&self) -> Vec<(&CheckedFile, &Finding)> {
        let mut findings: Vec<_> = self
            .files
            .iter()
            .flat_map(|file| file.findings.iter().map(move |finding| (file, finding)))
            .collect();
        if self.is_ranked {
            findings.sort_by_key(|(_, finding)| Reverse(finding.cost.map(|cost| cost.total())));
        }
        findings
    }

    /// Those without a place in the files.
    pub(crate) fn run_findings(&self) -> &[&RunFinding] {
        self.opening
            .as_ref()
            .map_or(&[], |opening| &opening.run_findings)
    }

    /// The rules that could not be checked, by the reason.
    pub(crate) fn skipped(&self) -> Vec<(Missing, Vec<&'static str>)> {
        self.profiled
            .map(|profiled| profiled.run.diagnoses.skipped(&self.checker.rules))
            .unwrap_or_default()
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
    let profiled = workspace.load_profile_if_any()?;
    let checker = workspace
        .project
        .checker(profiled.as_ref().map(|profiled| &profiled.run));
    let mode = match (args.diff, args.fix) {
        _ if args.patch => Mode::Patch,
        (true, _) => Mode::Diff,
        (false, true) => Mode::Fix,
        (false, false) => Mode::Report,
    };
    let check = |path: &PathBuf| {
        let source = Source::read(path)?;
        let is_profiled = profiled
            .as_ref()
            .is_some_and(|profiled| profiled.run.mentions(path));
        // Parsing takes most of the time. A file that was asked for by name still gets told of its syntax.
        if !checker.may_find_in(&source.text) && !is_profiled && !args.inputs.paths.contains(path) {
            return Ok(None);
        }
        check_file(
            &source,
            &args.inputs.paths,
            &checker,
            profiled.as_ref(),
            mode,
        )
    };
    // Files differ a thousandfold in size, so each is a job of its own.
    let followed = profiled.iter().flat_map(|profiled| &profiled.followed);
    let paths: Vec<_> = workspace.files.iter().chain(followed).cloned().collect();
    let results: Vec<_> = paths.par_iter().with_max_len(1).map(check).collect();

    let mut files = Vec::new();
    let mut outcome = Outcome::Done;
    for result in results {
        match result {
            Ok(file) => files.extend(file),
            Err(error) => {
                output::report(&error.into());
                outcome = Outcome::Failed;
            }
        }
    }
    if let Err(error) = import_patches(&workspace.project, profiled.as_ref(), &files) {
        output::report(&error.into());
        outcome = Outcome::Failed;
    }
    let found: Vec<_> = files
        .iter()
        .map(|file| (file.path.as_str(), &file.text, &file.findings[..]))
        .collect();
    let opening = profiled
        .as_ref()
        .map(|profiled| Opening::new(profiled, &checker, &found));
    let is_ranked = workspace.follows_libraries && profiled.is_some();
    let checked = Checked {
        checker: &checker,
        profiled: profiled.as_ref(),
        files,
        opening,
        is_ranked,
    };
    let files = &checked.files;
    let summary = summary(&checked, paths.len(), mode);
    match (args.format, mode) {
        (CheckFormat::Json, _) => output::print_exact(&json::check(&checked))?,
        (CheckFormat::Sarif, _) => output::print_exact(&sarif::log(&checked))?,
        (CheckFormat::Github, _) => output::print_exact(&github::annotations(&checked))?,
        (CheckFormat::Text, Mode::Diff) => {
            output::print_exact(
                &files
                    .iter()
                    .map(|file| file.diff.as_str())
                    .collect::<String>(),
            )?;
            tell("note", summary);
        }
        (CheckFormat::Text, _) => {
            output::print_styled(&format!("{}{summary}\n", snippet::report(&checked)))?
        }
    }
    let has_findings =
        !checked.run_findings().is_empty() || files.iter().any(|file| !file.findings.is_empty());
    Ok(outcome.max(if has_findings {
        Outcome::FindingsRemain
    } else {
        Outcome::Done
    }))
}

/// Makes the recorded script load the patch module, if that has patches for these files.
fn import_patches(
    project: &Project,
    profiled: Option<&Profiled>,
    files: &[CheckedFile],
) -> Result<(), Error> {
    let Some(package) = files.iter().find_map(|file| file.patched_package.as_ref()) else {
        return Ok(());
    };
    let import =
        match profiled.and_then(|profiled| project.entry_script(&profiled.run, &profiled.placed)) {
            Some(script) => project.import_patches(&script, package)?,
            None => EntryImport::LeftToUser,
        };
    tell("note", import.to_string());
    Ok(())
}

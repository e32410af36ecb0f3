//! Checks a project's files, and fixes them if asked to.

mod file;
mod fix;
mod tally;

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use hotfuse_rules::{Finding, Missing, RunFinding};
use hotfuse_syntax::Text;
use hotfuse_workspace::{
    CheckSettings, FileChecker, OpenModules, Project, SharedModel, Source, absolute,
    unchecked_target,
};
use itertools::Itertools;
use rayon::prelude::*;
use tracing::info_span;

pub use self::file::Obstacle;
use self::file::{FileResults, check_file};
use self::fix::{FileFixer, import_patches};
pub use self::tally::FixTally;
use crate::error::Error;
use crate::hotspots::finding_weight;
use crate::notice::{Notice, Observer};
use crate::overview::{FileFindings, Overview};
use crate::project_files::{PlacedProfile, ProjectFiles};

/// What to do with the fixes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Only mention the fixes.
    Report,
    /// Work out the changes, but write nothing.
    Diff,
    /// Write the fixes into the files.
    Fix,
    /// Like `Fix`, but write the fixes for installed packages to the patch module.
    Patch,
}

/// The result of [`check`], from which every output format is made.
pub struct CheckResults {
    pub settings: CheckSettings,
    pub mode: Mode,
    pub profile: Option<PlacedProfile>,
    /// The files that had findings. Files without findings are left out.
    pub files: Vec<CheckedFile>,
    /// How many files were looked at.
    pub n_files: usize,
    /// The errors of the files that could not be read or written. Such an error does not keep the
    /// other files from being checked.
    pub errors: Vec<Error>,
    /// Whether the findings are ranked by cost. A profile that decides which files to check also
    /// decides the order of the findings.
    is_ranked: bool,
}

pub struct CheckedFile {
    /// The path as the user spelled it.
    pub name: String,
    /// The text that the findings refer to, which includes any fixes that were written.
    pub text: Text,
    pub findings: Vec<Finding>,
    /// The fixes as a unified diff. Empty except in [`Mode::Diff`].
    pub diff: String,
    /// Whether this is an installed file that nobody named, and that is checked because it ran.
    pub is_followed: bool,
    /// How many fixes were written, or are in the diff.
    n_fixes: usize,
    /// Whether this is a link to a file that the user did not ask to check.
    pub(crate) is_linked_out: bool,
    /// The top package of the file's library, if the patch module holds some of its functions.
    patched_package: Option<String>,
}

pub fn check(
    project_files: &ProjectFiles,
    mode: Mode,
    observer: &impl Observer,
) -> Result<CheckResults, Error> {
    let project = &project_files.project;
    let profile = project_files.load_profile_if_any(observer)?;
    let run = profile.as_ref().map(|profile| &profile.run);
    let settings = project.checker_with(run, SharedModel::before_check());
    let followed = profile.iter().flat_map(|profile| &profile.followed);
    let paths = project_files
        .files
        .iter()
        .chain(followed)
        .cloned()
        .collect_vec();

    let job = CheckJob {
        named: &project_files.named,
        settings: &settings,
        profile: profile.as_ref(),
        mode,
    };
    let mut files = Vec::new();
    let mut errors = Vec::new();
    // The cache is used only for a report without a profile, because fixes are always worked out
    // afresh, and costs change with every new profile.
    let outcomes = if mode == Mode::Report && profile.is_none() {
        job.run_with_cache(project, &paths)
    } else {
        settings.model.refresh(project, run, &OpenModules::new());
        job.run(&paths)
    };
    for FileOutcome { notices, result } in outcomes {
        for notice in notices {
            observer.notice(notice);
        }
        match result {
            Ok(file) => files.extend(file),
            Err(error) => errors.push(error.into()),
        }
    }
    if let Some(package) = files.iter().find_map(|file| file.patched_package.as_ref()) {
        match import_patches(project, profile.as_ref(), package) {
            Ok(import) => observer.notice(Notice::PatchImport(import)),
            Err(error) => errors.push(error.into()),
        }
    }
    Ok(CheckResults {
        is_ranked: project_files.follows_libraries() && profile.is_some(),
        n_files: paths.len(),
        settings,
        mode,
        profile,
        files,
        errors,
    })
}

impl CheckedFile {
    pub fn as_file_findings(&self) -> FileFindings<'_> {
        FileFindings {
            name: &self.name,
            text: &self.text,
            findings: &self.findings,
        }
    }
}

impl CheckResults {
    /// The findings in the order in which to report them.
    pub fn findings(&self) -> Vec<(&CheckedFile, &Finding)> {
        let mut findings = self.findings_by_file().collect_vec();
        if self.is_ranked {
            findings.sort_by_key(|(_, finding)| Reverse(finding.cost.as_ref().map(finding_weight)));
        }
        findings
    }

    pub fn findings_by_file(&self) -> impl Iterator<Item = (&CheckedFile, &Finding)> {
        let files = self.files.iter();
        files.flat_map(|file| file.findings.iter().map(move |finding| (file, finding)))
    }

    /// The findings of the profile that have no place in the files.
    pub fn run_findings(&self) -> Vec<&RunFinding> {
        self.overview()
            .map(|overview| overview.run_findings)
            .unwrap_or_default()
    }

    pub fn has_findings(&self) -> bool {
        self.findings_by_file().next().is_some() || !self.run_findings().is_empty()
    }

    /// The overview of the profile and the findings. Returns `None` without a profile.
    pub fn overview(&self) -> Option<Overview<'_>> {
        let profile = self.profile.as_ref()?;
        let files = self.files.iter().map(CheckedFile::as_file_findings);
        Some(Overview::new(
            &profile.run,
            &profile.placed,
            &self.settings,
            &files.collect_vec(),
        ))
    }

    /// The rules that could not be checked, grouped by what the profile lacks.
    pub fn skipped_rules(&self) -> Vec<(Missing, Vec<&'static str>)> {
        match &self.profile {
            Some(profile) => self.settings.rules.skipped_checks(&profile.run.diagnoses),
            None => Vec::new(),
        }
    }

    pub fn tally(&self) -> FixTally {
        FixTally::new(&self.files, &self.settings)
    }
}

/// What the threads that check the files have in common.
struct CheckJob<'a> {
    named: &'a [PathBuf],
    settings: &'a CheckSettings,
    profile: Option<&'a PlacedProfile>,
    mode: Mode,
}

/// The notices and the result of checking one file. The notices are held back until all files are
/// done, so that the user gets them in the order of the files.
struct FileOutcome {
    notices: Vec<Notice>,
    /// The checked file, or `None` if the file has no findings.
    result: Result<Option<CheckedFile>, hotfuse_workspace::Error>,
}

impl FileOutcome {
    fn of(
        work: impl FnOnce(&mut Vec<Notice>) -> Result<Option<CheckedFile>, hotfuse_workspace::Error>,
    ) -> Self {
        let mut notices = Vec::new();
        let result = work(&mut notices);
        Self { notices, result }
    }
}

impl CheckJob<'_> {
    fn run(&self, paths: &[PathBuf]) -> Vec<FileOutcome> {
        let _span = info_span!("check", files = paths.len()).entered();
        // Files differ a thousandfold in size, so each file is a separate task.
        let tasks = paths.par_iter().with_max_len(1);
        tasks
            .map(|path| FileOutcome::of(|notices| self.check_and_fix(path, notices)))
            .collect()
    }

    fn run_with_cache(&self, project: &Project, paths: &[PathBuf]) -> Vec<FileOutcome> {
        let _span = info_span!("check", files = paths.len()).entered();
        let check = |checker: &FileChecker<'_>, source: &Source| self.check(checker, source);
        let checked = project.check_with_cache(self.settings, paths, check);
        let outcome = |checked: Result<(Source, FileResults), _>| {
            FileOutcome::of(|notices| {
                let (source, results) = checked?;
                Ok(self.checked_file(&source, results, notices))
            })
        };
        checked.into_par_iter().map(outcome).collect()
    }

    fn check_and_fix(
        &self,
        path: &Path,
        notices: &mut Vec<Notice>,
    ) -> Result<Option<CheckedFile>, hotfuse_workspace::Error> {
        let source = Source::read(path)?;
        let absolute_path = absolute(path);
        let file_profile = self
            .profile
            .map(|profile| profile.placed.measured(&profile.run, &absolute_path));
        let checker = self
            .settings
            .file(Some(&absolute_path), file_profile.as_ref());
        let results = self.check(&checker, &source);
        let Some(mut file) = self.checked_file(&source, results, notices) else {
            return Ok(None);
        };
        if self.mode != Mode::Report {
            let fixer = FileFixer {
                source: &source,
                checker,
                link_target: unchecked_target(path, self.named),
                notices,
            };
            fixer.fix(&mut file, self.mode)?;
        }
        Ok(Some(file))
    }

    fn check(&self, checker: &FileChecker<'_>, source: &Source) -> FileResults {
        if self.is_worth_parsing(source) {
            check_file(checker, &source.text)
        } else {
            FileResults::default()
        }
    }

    /// Turns the results for one file into a [`CheckedFile`], and adds any obstacle to `notices`.
    /// Returns `None` for a file without findings.
    fn checked_file(
        &self,
        source: &Source,
        FileResults {
            mut findings,
            obstacle,
        }: FileResults,
        notices: &mut Vec<Notice>,
    ) -> Option<CheckedFile> {
        let name = source.path.display().to_string();
        if let Some(obstacle) = obstacle {
            notices.push(Notice::Obstacle {
                file: name.clone(),
                obstacle,
            });
        }
        let is_followed = self
            .profile
            .is_some_and(|profile| profile.followed.contains(&source.path));
        if is_followed {
            keep_what_ran(&mut findings);
        }
        if findings.is_empty() {
            return None;
        }
        Some(CheckedFile {
            name,
            text: Text::new(source.text.clone()),
            findings,
            diff: String::new(),
            is_followed,
            n_fixes: 0,
            is_linked_out: unchecked_target(&source.path, self.named).is_some(),
            patched_package: None,
        })
    }

    /// Parsing takes most of a check's time, so a file in which no rule can match is skipped. A
    /// file that the user named is always parsed, so that its syntax errors are reported.
    fn is_worth_parsing(&self, source: &Source) -> bool {
        self.settings.may_find_in(&source.text)
            || self
                .profile
                .is_some_and(|profile| profile.run.mentions(&source.path))
            || self.named.contains(&source.path)
    }
}

/// Drops the findings whose code did not run. A library's file holds many models, and only the code
/// that ran concerns the user.
pub(crate) fn keep_what_ran(findings: &mut Vec<Finding>) {
    findings.retain(|finding| finding.cost.is_some());
}

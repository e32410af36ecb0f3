//! Chooses the fixes to verify, has them run, and saves their verdicts for later checks.

use std::path::{Path, PathBuf};

use hotfuse_experiment::FixToVerify;
pub use hotfuse_experiment::{
    FixMeasurements, FixResult, FixStatus, ModeCoverage, Speed, TimedWork, VerifyOptions,
};
use hotfuse_rules::{Finding, Target};
use hotfuse_syntax::Module;
use hotfuse_workspace::{
    CheckSettings, FileChecker, Project, Run, Source, Verdict, absolute, store_verdicts,
};
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::editor::{Analysis, View};
use crate::job::{Console, JobError, unless_blank};
use crate::{Error, Monitor, PlacedProfile, ProjectFiles};

/// The arguments of an editor's `hotfuse.verify`.
#[derive(Debug, Default, Serialize, Deserialize, TS)]
#[ts(optional_fields)]
pub struct VerifyArgs {
    /// Verify only the fixes of this rule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// Verify only the fixes of the findings that cover this line, which counts from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// Verify the fixes of the whole project, instead of one file's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub all: Option<bool>,
    /// An ssh host. The default is the `remote` setting, and then the host of the recording.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remote: Option<String>,
    /// The interpreter that the user chose in the editor. The `environment` setting overrides it,
    /// and so does the interpreter that made the recording.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub python: Option<PathBuf>,
}

/// The JSON report of `verify`, for the command line and for editors.
#[derive(Debug, Serialize, TS)]
pub struct Verification {
    pub results: Vec<VerifiedFix>,
    #[serde(skip)]
    pub target: Target,
    /// Why the verdicts could not be saved. The results are valid all the same.
    #[serde(skip)]
    pub storing_error: Option<hotfuse_workspace::Error>,
}

#[derive(Debug, Serialize, TS)]
pub struct VerifiedFix {
    #[serde(flatten)]
    pub result: FixResult,
    /// The result in a few sentences.
    pub verdict: String,
}

/// A result in words. These words are saved, so that a later check can show them in the finding.
pub struct VerdictText {
    /// A few words, such as "1.50× faster".
    pub label: String,
    pub sentence: String,
}

impl VerifyArgs {
    /// The arguments that verify the fixes of one `finding` of the `analysis`. Returns `None` if
    /// the finding has no fix, or if no profile is loaded to take the shapes from.
    pub fn for_finding(analysis: &Analysis, finding: &Finding) -> Option<Self> {
        if finding.fix().is_none() || !analysis.snapshot.has_profile() {
            return None;
        }
        Some(Self {
            rule: Some(finding.rule.clone()),
            line: Some(analysis.module.line(finding.range.start)),
            ..Self::default()
        })
    }
}

impl Verification {
    pub fn has(&self, status: FixStatus) -> bool {
        self.results.iter().any(|fix| fix.result.status == status)
    }
}

/// The fixes that were chosen, and how to run them.
pub struct VerifyPlan<'a> {
    project: &'a Project,
    run: &'a Run,
    target: Target,
    fixes: Vec<FixToVerify>,
    options: VerifyOptions,
}

impl<'a> VerifyPlan<'a> {
    /// Chooses every fix in a command's files, and in the library code that the profile brings in.
    pub fn for_files(
        files: &'a ProjectFiles,
        profile: &'a PlacedProfile<Run>,
        options: VerifyOptions,
    ) -> Result<Self, Error> {
        let settings = files.project.checker(Some(&profile.run));
        let mut plan = Self::empty(&files.project, &profile.run, &settings, options);
        for path in files.files.iter().chain(&profile.followed) {
            let module = Module::parse(Source::read(path)?.text);
            let location = absolute(path);
            let file_profile = profile.placed.measured(&profile.run, &location);
            let checker = settings.file(Some(&location), Some(&file_profile));
            let filter = FixFilter {
                is_library: profile.followed.contains(path),
                ..FixFilter::default()
            };
            plan.add_fixes(path, &module, &checker, &filter);
        }
        Ok(plan)
    }

    /// Chooses among the fixes of the file at the absolute path `file`. If `file` is `None`, this
    /// chooses among the fixes of the whole folder. The text of an open document is used instead of
    /// the file on disk.
    pub fn for_editor(
        view: &'a View,
        file: Option<&Path>,
        args: VerifyArgs,
    ) -> Result<Self, Error> {
        let project = &*view.snapshot.project;
        let settings = &view.snapshot.checker;
        let Some(costs) = &view.snapshot.costs else {
            let cause = "no profile is loaded, so the shapes are unknown";
            return Err(JobError::new(cause, "record one first").into());
        };
        let run = costs.run();
        // The machine that made the recording is the one that has the device.
        let remote = unless_blank(args.remote)
            .or_else(|| project.settings.remote.clone())
            .or_else(|| run.manifest.as_ref()?.remote.clone());
        let has_own_python = remote.is_some()
            || project.settings.environment.is_some()
            || run
                .process()
                .is_some_and(|process| process.python.is_file());
        let options = VerifyOptions {
            python: args
                .python
                .filter(|python| !has_own_python && python.is_file()),
            remote,
            ..VerifyOptions::default()
        };
        let mut plan = Self::empty(project, run, settings, options);

        let open = view.open_modules();
        let files = match file {
            Some(path) => {
                Vec::from_iter(view.snapshot.check_file(path, &open, &Monitor::default()))
            }
            None => view.snapshot.check_project(&open, &Monitor::default())?,
        };
        let rule = unless_blank(args.rule);
        for file in &files {
            let file_profile = costs.measured_anywhere(&file.path, &file.module);
            let checker = settings.file(Some(&file.path), file_profile.as_ref());
            let filter = FixFilter {
                rule: rule.as_deref(),
                line: args.line,
                is_library: file.is_installed,
            };
            plan.add_fixes(&file.path, &file.module, &checker, &filter);
        }
        Ok(plan)
    }

    fn empty(
        project: &'a Project,
        run: &'a Run,
        settings: &CheckSettings,
        options: VerifyOptions,
    ) -> Self {
        Self {
            project,
            run,
            target: settings.platform.target,
            fixes: Vec::new(),
            options,
        }
    }

    /// Adds the fixes that pass `filter`, including those that have failed an earlier verification.
    fn add_fixes(
        &mut self,
        path: &Path,
        module: &Module,
        checker: &FileChecker<'_>,
        filter: &FixFilter<'_>,
    ) {
        let trials = checker.trials(module, |finding| filter.accepts(finding, module));
        for (finding, fix, trial) in trials {
            self.fixes.push(FixToVerify {
                id: fix.id,
                rule: finding.rule,
                path: path.to_owned(),
                line: module.shown_line(finding.range.start),
                title: fix.title,
                applicability: fix.applicability,
                trial,
            });
        }
    }

    pub fn n_fixes(&self) -> usize {
        self.fixes.len()
    }

    /// Runs the fixes, and saves their verdicts in the words that `describe` gives them.
    pub fn run(
        self,
        describe: impl Fn(&FixResult) -> VerdictText,
        console: Console<'_>,
    ) -> Result<Verification, Error> {
        let Self {
            project,
            run,
            target,
            fixes,
            options,
        } = self;
        let mut results = Vec::new();
        let mut verdicts = Vec::new();
        for result in hotfuse_experiment::verify(project, run, target, fixes, &options, console)? {
            let text = describe(&result);
            let verdict = text.sentence.clone();
            verdicts.push(verdict_to_store(&result, text));
            results.push(VerifiedFix { result, verdict });
        }
        let mut storing_error = None;
        // Without a verdict to save, the project does not get a `.hotfuse` folder.
        if !verdicts.is_empty() {
            storing_error = store_verdicts(&project.root, verdicts).err();
        }
        Ok(Verification {
            results,
            target,
            storing_error,
        })
    }
}

/// Which findings of one file have their fixes verified.
#[derive(Default)]
struct FixFilter<'a> {
    rule: Option<&'a str>,
    line: Option<u32>,
    /// Whether the file belongs to a library. Such a file holds much code that did not run, so only
    /// the code that ran is verified, unless the user points at a line.
    is_library: bool,
}

impl FixFilter<'_> {
    fn accepts(&self, finding: &Finding, module: &Module) -> bool {
        if self.rule.is_some_and(|rule| rule != finding.rule) {
            return false;
        }
        if let Some(line) = self.line {
            let lines = module.line(finding.range.start)..=module.line(finding.range.end);
            return lines.contains(&line);
        }
        !self.is_library || finding.cost.is_some()
    }
}

fn verdict_to_store(result: &FixResult, text: VerdictText) -> Verdict {
    Verdict {
        path: absolute(&result.file),
        fix: result.id.clone(),
        has_failed: result.status == FixStatus::Failed,
        was_checked: result.status != FixStatus::Unchecked,
        is_slower: result.measurements.speed == Some(Speed::Slower),
        label: text.label,
        sentence: text.sentence,
    }
}

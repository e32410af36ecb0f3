//! Checks one file, with its profile and the model of its project.

use std::borrow::Cow;
use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hotfuse_attribution::{FileCosts, Sequence, Totals, follow_ranges};
use hotfuse_diagnosis::Diagnoses;
use hotfuse_diagnosis::PlacedDiagnosis;
use hotfuse_profile::{Monitor, Nanos};
use hotfuse_rules::{
    Applicability, Context, Diagnosed, Finding, Fix, Measurements, Note, Platform, RuleSet,
    Severity, check,
};
use hotfuse_semantic::{ProjectModel, Transcript, Truth};
use hotfuse_syntax::Module;
use hotfuse_trial::{Trial, trial};
use itertools::Itertools;

use crate::environment::library_of;
use crate::imports::{Dependencies, Imports};
use crate::model::SharedModel;
use crate::verdicts;

/// How messages name a buffer that has no file.
const UNTITLED: &str = "untitled";

#[derive(Clone, Debug)]
pub struct CheckSettings {
    pub platform: Platform,
    pub rules: RuleSet,
    pub(crate) allows_unsafe_fixes: bool,
    pub(crate) root: PathBuf,
    pub model: SharedModel,
}

/// A file's costs, with the text that they were placed on.
#[derive(Clone, Debug)]
pub struct FileProfile {
    /// The text that the costs were placed on. `None` if the profile does not mention the file.
    pub(crate) module: Option<Arc<Module>>,
    pub(crate) costs: FileCosts,
    /// The run's operators in order, which stand in for costs if the profile has no stacks.
    pub(crate) sequence: Option<Arc<Sequence>>,
    pub(crate) diagnoses: Arc<Diagnoses>,
    pub(crate) placed_diagnoses: Vec<PlacedDiagnosis>,
    pub(crate) is_entry: Truth,
    /// The files that [`Callee::file_idx`](hotfuse_attribution::Callee::file_idx) is an index into.
    pub paths: Vec<PathBuf>,
    pub scale: Totals,
}

impl FileProfile {
    /// The costs at their positions in `module`, which may have been edited since the costs were
    /// placed.
    pub fn costs_in(&self, module: &Module) -> Cow<'_, FileCosts> {
        match &self.module {
            Some(original) if original.text() != module.text() => {
                Cow::Owned(self.costs.follow(original, module))
            }
            _ => Cow::Borrowed(&self.costs),
        }
    }

    /// The diagnoses at their positions in `module`. A diagnosis whose code has been edited is left
    /// out.
    fn diagnoses_in(&self, module: &Module) -> Vec<PlacedDiagnosis> {
        let Some(original) = &self.module else {
            return Vec::new();
        };
        if self.placed_diagnoses.is_empty() || original.text() == module.text() {
            return self.placed_diagnoses.clone();
        }
        let moved = follow_ranges(original.text(), module.text());
        let follow = |placed: &PlacedDiagnosis| {
            let range = moved(placed.range)?;
            Some(PlacedDiagnosis { range, ..*placed })
        };
        self.placed_diagnoses.iter().filter_map(follow).collect()
    }
}

/// Checks the versions of one file.
pub struct FileChecker<'a> {
    pub checker: &'a CheckSettings,
    /// The absolute path. `None` for a buffer that has no file.
    pub(crate) path: Option<&'a Path>,
    profile: Option<&'a FileProfile>,
    pub(crate) imports: Imports<'a>,
    monitor: Option<&'a Monitor>,
    /// What each check asked the model of the project. Kept only where the results are cached.
    pub(crate) transcripts: Option<RefCell<Vec<Transcript>>>,
}

impl CheckSettings {
    /// Makes the checker for the file at `path`, which must be absolute.
    pub fn file<'a>(
        &'a self,
        path: Option<&'a Path>,
        profile: Option<&'a FileProfile>,
    ) -> FileChecker<'a> {
        FileChecker {
            checker: self,
            path,
            profile,
            imports: Imports::new(&self.model, &self.root, path),
            monitor: None,
            transcripts: None,
        }
    }

    /// Returns false if the text shows, without being parsed, that no rule can find anything in it.
    pub fn may_find_in(&self, text: &str) -> bool {
        hotfuse_rules::is_relevant(text) || !self.rules.custom.is_empty()
    }

    /// Whether a report for people only counts this finding, and does not show it.
    ///
    /// `is_followed` is true for a library's file that is checked only because it ran.
    pub fn folds(&self, finding: &Finding, is_followed: bool) -> bool {
        let is_minor = if finding.fix().is_some() || finding.remedy.is_some() {
            finding.severity == Severity::Hint
        } else {
            finding.severity < Severity::Warning || finding.stake == Nanos::ZERO
        };
        self.rules.folds(&finding.rule)
            || is_followed && is_minor && !self.rules.names(&finding.rule)
    }

    /// Whether `--fix` and an editor's fix-all apply this finding's fix.
    pub fn would_fix(&self, finding: &Finding) -> bool {
        let Some(fix) = finding.fix() else {
            return false;
        };
        let is_allowed = match fix.applicability {
            Applicability::Safe => true,
            Applicability::Unsafe => self.allows_unsafe_fixes && !finding.is_outdated,
            Applicability::ChangesResults => self.rules.names(&finding.rule),
        };
        is_allowed && finding.withheld.is_none() && !self.awaits_opt_in(finding)
    }

    /// Whether the finding's rule is opt-in, and the user has not asked for its fixes.
    pub fn awaits_opt_in(&self, finding: &Finding) -> bool {
        finding.is_opt_in() && !(self.allows_unsafe_fixes && self.rules.names(&finding.rule))
    }
}

impl<'a> FileChecker<'a> {
    /// Makes checks stop early once `monitor` is cancelled. Their findings are then incomplete.
    pub fn cancellable(self, monitor: &'a Monitor) -> Self {
        Self {
            monitor: Some(monitor),
            ..self
        }
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.monitor.is_some_and(Monitor::is_cancelled)
    }

    /// Parses the file's text, unless the model of the project has just done so.
    pub fn parse(&self, text: &str) -> Arc<Module> {
        match self.path {
            Some(path) => self.checker.model.parsed.parse(path, text),
            None => Arc::new(Module::parse(text.to_owned())),
        }
    }

    pub fn check(&self, module: &Module) -> Vec<Finding> {
        let costs = self.profile.map(|profile| profile.costs_in(module));
        self.check_with(module, costs.as_deref())
    }

    /// Like [`Self::check`], for a caller that has the result of [`FileProfile::costs_in`] already.
    pub fn check_with(&self, module: &Module, costs: Option<&FileCosts>) -> Vec<Finding> {
        let mut findings = self.in_context(module, costs, check);
        let has_fixes = findings.iter().any(|finding| finding.fix().is_some());
        let Some(path) = self.path.filter(|_| has_fixes) else {
            return findings;
        };
        verdicts::apply(&self.checker.root, path, &mut findings);
        if let Some(library) = library_of(path) {
            for finding in &mut findings {
                if finding.fix().is_some() {
                    let state = self.patch_state(&library, module, finding);
                    finding.message.notes.push(Note::Patch(state));
                }
            }
        }
        findings
    }

    /// Cuts out each fix of the wanted findings so that it can be run, even if it has failed
    /// before.
    pub fn trials(
        &self,
        module: &Module,
        is_wanted: impl Fn(&Finding) -> bool,
    ) -> Vec<(Finding, Fix, Result<Trial, String>)> {
        let costs = self.profile.map(|profile| profile.costs_in(module));
        self.in_context(module, costs.as_deref(), |context| {
            trials(context, is_wanted)
        })
    }

    fn in_context<T>(
        &self,
        module: &Module,
        costs: Option<&FileCosts>,
        work: impl FnOnce(&Context<'_>) -> T,
    ) -> T {
        let measurements =
            self.profile
                .zip(costs)
                .map(|(profile, costs)| match &profile.sequence {
                    Some(sequence) => Measurements::Sequence(sequence, profile.scale),
                    None => Measurements::Placed(costs, profile.scale),
                });
        let in_file = self
            .profile
            .map_or_else(Vec::new, |profile| profile.diagnoses_in(module));
        let diagnosed = self.profile.map(|profile| Diagnosed {
            diagnoses: &profile.diagnoses,
            in_file: &in_file,
            is_entry: profile.is_entry,
        });
        // Nothing can import a buffer that has no file, so such a buffer is a project by itself.
        let alone = self
            .path
            .is_none()
            .then(|| ProjectModel::of_one_file(Path::new(UNTITLED), module));
        let model = alone.as_ref().unwrap_or(&self.imports.modelled.model);
        let project = model.seen_from(self.path.or(Some(Path::new(UNTITLED))));
        let result = work(&Context {
            module,
            sources: &self.imports,
            kernel_homes: self,
            project: &project,
            platform: self.checker.platform,
            rules: &self.checker.rules,
            measurements,
            diagnosed,
            monitor: self.monitor,
        });
        if let Some(transcripts) = &self.transcripts {
            transcripts.borrow_mut().push(project.transcript());
        }
        result
    }

    /// The other files that the checks so far have read helpers from.
    pub fn dependencies(&self) -> Dependencies {
        self.imports.dependencies.borrow().clone()
    }
}

fn trials(
    context: &Context<'_>,
    is_wanted: impl Fn(&Finding) -> bool,
) -> Vec<(Finding, Fix, Result<Trial, String>)> {
    let findings = check(context);
    // A finding from the profile may name another finding as its remedy. Asking for the first
    // finding then selects the fixes of that remedy.
    let wanted = findings
        .iter()
        .filter(|finding| is_wanted(finding))
        .map(|finding| finding.fixed_by(&findings))
        .collect_vec();
    let is_wanted = |finding: &&Finding| wanted.iter().any(|other| std::ptr::eq(*other, *finding));
    let mut trials = Vec::new();
    for finding in findings.iter().filter(is_wanted) {
        // The guarded and the unguarded form of a fix make the same call, so one trial covers both.
        for fix in finding.fixes.iter().unique_by(|fix| &fix.id) {
            trials.push((finding.clone(), fix.clone(), trial(context, finding, fix)));
        }
    }
    trials
}

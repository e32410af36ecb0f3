//! Findings and fixes for one file.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hotfuse_attribution::{FileCosts, Sequence, Totals};
use hotfuse_profile::Nanos;
use hotfuse_rules::{
    Applicability, Context, Diagnosed, Diagnoses, Finding, Fix, Measurements, Note, Platform,
    RuleSet, Severity, Trial, Withheld, check, compatible_edits, trial,
};
use hotfuse_syntax::{Module, apply_edits};

use hotfuse_semantic::ProjectModel;
use itertools::Itertools;

use crate::environment::library_of;
use crate::imports::{Dependencies, Imports, ModuleCache};
use crate::model::SharedModel;
use crate::verdicts;

/// A fix may wait for one that overlaps it, or become possible through one. More rounds mean a loop.
const MAX_ROUNDS: usize = 10;
/// How messages name a buffer that is no file.
const UNTITLED: &str = "untitled";

#[derive(Clone, Debug)]
pub struct CheckSettings {
    pub platform: Platform,
    pub rules: RuleSet,
    pub(crate) allows_unsafe_fixes: bool,
    pub(crate) root: PathBuf,
    pub(crate) modules: Arc<ModuleCache>,
    pub model: SharedModel,
}

/// A file's costs, with the text that they were placed on.
#[derive(Clone, Debug)]
pub struct FileProfile {
    /// `None` if the profile does not mention the file.
    pub(crate) module: Option<Arc<Module>>,
    pub(crate) costs: FileCosts,
    /// All there is to go by, for a profile without stacks.
    pub(crate) sequence: Option<Arc<Sequence>>,
    pub(crate) diagnoses: Arc<Diagnoses>,
    pub(crate) is_entry: Option<bool>,
    /// The files that [`Callee::file_idx`](hotfuse_attribution::Callee::file_idx) counts.
    pub paths: Vec<PathBuf>,
    pub scale: Totals,
}

impl FileProfile {
    /// The costs where they stand in `module`, which may have been edited since.
    pub fn costs_in(&self, module: &Module) -> Cow<'_, FileCosts> {
        match &self.module {
            Some(original) if original.text() != module.text() => {
                Cow::Owned(self.costs.follow(original, module))
            }
            _ => Cow::Borrowed(&self.costs),
        }
    }
}

/// Checks the versions of one file.
pub struct FileChecker<'a> {
    pub checker: &'a CheckSettings,
    /// Absolute.
    pub(crate) path: Option<&'a Path>,
    measured: Option<&'a FileProfile>,
    imports: Imports<'a>,
}

pub struct Fixed {
    pub module: Module,
    pub n_fixes: usize,
    /// The findings that remain, at their places in the new text.
    pub findings: Vec<Finding>,
}

impl CheckSettings {
    /// `path` must be absolute.
    pub fn file<'a>(
        &'a self,
        path: Option<&'a Path>,
        measured: Option<&'a FileProfile>,
    ) -> FileChecker<'a> {
        FileChecker {
            checker: self,
            path,
            measured,
            imports: Imports::new(&self.modules, &self.model, &self.root, path),
        }
    }

    /// False where it is plain without parsing that no rule of the source applies.
    pub fn may_find_in(&self, text: &str) -> bool {
        hotfuse_rules::is_relevant(text) || !self.rules.custom.is_empty()
    }

    /// Whether a report for people only counts this finding. `is_followed` says that its file is a library's,
    /// which nobody asked for.
    pub fn folds(&self, finding: &Finding, is_followed: bool) -> bool {
        let is_minor = if finding.fix().is_some() || finding.remedy.is_some() {
            finding.severity == Severity::Hint
        } else {
            finding.severity < Severity::Warning || finding.stake == Nanos::ZERO
        };
        self.rules.folds(&finding.rule)
            || is_followed && is_minor && !self.rules.names(&finding.rule)
    }

    /// Whether fixing everything includes this finding.
    pub fn would_fix(&self, finding: &Finding) -> bool {
        finding
            .fix()
            .filter(|_| finding.withheld.is_none())
            .is_some_and(|fix| match fix.applicability {
                Applicability::Safe => true,
                Applicability::Unsafe => self.allows_unsafe_fixes && !finding.is_outdated,
                Applicability::ChangesResults => self.rules.names(&finding.rule),
            })
    }
}

impl FileChecker<'_> {
    pub fn check(&self, module: &Module) -> Vec<Finding> {
        self.check_with(
            module,
            self.measured
                .map(|measured| measured.costs_in(module))
                .as_deref(),
        )
    }

    /// For a caller that has the [costs in `module`](Measured::costs_in) already.
    pub fn check_with(&self, module: &Module, costs: Option<&FileCosts>) -> Vec<Finding> {
        let mut findings = self.in_context(module, costs, check);
        let has_fixes = findings.iter().any(|finding| finding.fix().is_some());
        if let Some(path) = self.path.filter(|_| has_fixes) {
            verdicts::apply(&self.checker.root, path, &mut findings);
        }
        if let Some(library) = self.path.filter(|_| has_fixes).and_then(library_of) {
            for finding in findings
                .iter_mut()
                .filter(|finding| finding.fix().is_some())
            {
                let state = self.patch_state(&library, module, finding);
                finding.message.notes.push(Note::Patch(state));
            }
        }
        findings
    }

    /// Each fix of the findings that are wanted, whether or not it has failed before, cut out to be run.
    pub fn trials(
        &self,
        module: &Module,
        is_wanted: impl Fn(&Finding) -> bool,
    ) -> Vec<(Finding, Fix, Result<Trial, String>)> {
        let costs = self.measured.map(|measured| measured.costs_in(module));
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
            self.measured
                .zip(costs)
                .map(|(measured, costs)| match &measured.sequence {
                    Some(sequence) => Measurements::Sequence(sequence, measured.scale),
                    None => Measurements::Placed(costs, measured.scale),
                });
        let diagnosed = self.measured.map(|measured| Diagnosed {
            diagnoses: &measured.diagnoses,
            is_entry: measured.is_entry,
        });
        // No other file can import a buffer that has none of its own.
        let alone = self
            .path
            .is_none()
            .then(|| ProjectModel::of_one_file(Path::new(UNTITLED), module));
        let model = alone.as_ref().unwrap_or(&self.imports.modelled.model);
        let project = model.seen_from(self.path.or(Some(Path::new(UNTITLED))));
        let CheckSettings {
            platform,
            ref rules,
            ..
        } = *self.checker;
        work(&Context {
            module,
            sources: &self.imports,
            project: &project,
            platform,
            rules,
            measurements,
            diagnosed,
        })
    }

    /// The other files that the checks so far have read helpers from.
    pub fn dependencies(&self) -> Dependencies {
        self.imports.dependencies.borrow().clone()
    }

    /// Applies fixes until none is left; `None` if `findings`, which are `module`'s, have none to apply.
    pub fn fix_all(&self, module: &Module, findings: &[Finding]) -> Option<Fixed> {
        let mut fixed = self.fix_once(module, findings)?;
        for _ in 1..MAX_ROUNDS {
            let Some(next) = self.fix_once(&fixed.module, &fixed.findings) else {
                return Some(fixed);
            };
            fixed = Fixed {
                n_fixes: fixed.n_fixes + next.n_fixes,
                ..next
            };
        }
        // Some fix matches its own result, and has wrapped it again in every round.
        self.fix_once(module, findings)
    }

    fn fix_once(&self, module: &Module, findings: &[Finding]) -> Option<Fixed> {
        let (fixed, n_fixes) = with_fixes(
            module,
            findings
                .iter()
                .filter(|finding| self.checker.would_fix(finding)),
        )?;
        let mut remaining = self.check(&fixed);
        // Once a function is edited, the profile no longer shows which parts of it never ran.
        let kind = |module: &Module, finding: &Finding| {
            (
                module.qualified_name(finding.function),
                finding.rule.clone(),
            )
        };
        let idle = findings
            .iter()
            .filter(|finding| finding.withheld == Some(Withheld::NeverRan))
            .map(|finding| kind(module, finding))
            .collect_vec();
        for finding in remaining
            .iter_mut()
            .filter(|finding| finding.cost.is_none() && idle.contains(&kind(&fixed, finding)))
        {
            finding.withheld = Some(Withheld::NeverRan);
        }
        Some(Fixed {
            findings: remaining,
            module: fixed,
            n_fixes,
        })
    }
}

fn trials(
    context: &Context<'_>,
    is_wanted: impl Fn(&Finding) -> bool,
) -> Vec<(Finding, Fix, Result<Trial, String>)> {
    let findings = check(context);
    // Asking for a finding from the profile asks for the fixes of its remedy.
    let wanted = findings
        .iter()
        .filter(|finding| is_wanted(finding))
        .map(|finding| finding.fixed_by(&findings))
        .collect_vec();
    let is_wanted = |finding: &&Finding| wanted.iter().any(|other| std::ptr::eq(*other, *finding));
    let mut trials = Vec::new();
    for finding in findings.iter().filter(is_wanted) {
        // A fix with a guard and the same without one make the same call.
        for fix in finding.fixes.iter().unique_by(|fix| &fix.id) {
            trials.push((finding.clone(), fix.clone(), trial(context, finding, fix)));
        }
    }
    trials
}

/// The text with as many of these findings' fixes as can be made at once, and how many those are.
pub(crate) fn with_fixes<'a>(
    module: &Module,
    findings: impl IntoIterator<Item = &'a Finding>,
) -> Option<(Module, usize)> {
    let (edits, n_fixes) = compatible_edits(findings);
    let fixed = (n_fixes > 0).then(|| Module::parse(apply_edits(module.text(), &edits)))?;
    // That would be a bug in a fix. The findings then remain, and the user's file is safe.
    fixed.syntax_error().is_none().then_some((fixed, n_fixes))
}

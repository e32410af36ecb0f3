//! Every check of a project, as fine or worth tuning, and the edit for the items that are ticked.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use hotfuse_attribution::{Cost, Totals};
use hotfuse_rules::{
    Finding, Fix, Message, Missing, Rule, RunFinding, Severity, compatible_changes,
};
use hotfuse_syntax::{ShownLine, apply_edits};
use hotfuse_workspace::{Unwritable, python_files, unchecked_target};
use itertools::Itertools;
use serde::Deserialize;
use similar::TextDiff;
use ts_rs::TS;

use super::files::FileDiagnostics;
use super::{FileEdit, Location, Survey, WriteShapesArgs};

pub struct Checklist<'a> {
    /// What is worth tuning: the warnings first, and then by cost.
    pub items: Vec<ChecklistItem<'a>>,
    /// The rules that have no finding.
    pub others: Vec<OtherCheck<'a>>,
    /// The totals that the items' costs are a share of. `None` without a profile.
    pub totals: Option<Totals>,
}

pub struct ChecklistItem<'a> {
    pub rule: &'a str,
    pub severity: Severity,
    pub message: Message,
    pub cost: Option<Cost>,
    /// The finding's place in the source, or `None` for a finding without a source line.
    pub place: Option<ChecklistPlace<'a>>,
    pub fix: Option<ChecklistFix<'a>>,
    /// What requests the report for an operator's owner, if the finding is about certain kernels.
    pub shapes: Option<WriteShapesArgs>,
}

pub struct ChecklistPlace<'a> {
    pub file_name: &'a str,
    pub line: ShownLine,
    pub location: Option<Location>,
    pub is_installed: bool,
    /// The finding whose fix and verdict apply to this place.
    pub remedy: &'a Finding,
}

pub struct ChecklistFix<'a> {
    /// The id that selects this fix in [`Survey::ticked_edit`].
    pub id: String,
    pub fix: &'a Fix,
    /// The change as a unified diff.
    pub diff: String,
    /// False for a library's function that cannot go to the patch module, or is there already.
    pub can_apply: bool,
}

pub struct OtherCheck<'a> {
    pub rule: &'a str,
    pub summary: String,
    /// Why the rule could not be checked. `None` if the rule was checked and found nothing.
    pub why_unchecked: Option<Unchecked>,
}

#[derive(Clone, Copy)]
pub enum Unchecked {
    NoProfile,
    ProfileLacks(Missing),
}

#[derive(Deserialize, TS)]
pub struct TuneEditArgs {
    /// The ids of the ticked items' fixes.
    pub ids: Vec<String>,
}

#[derive(Default)]
pub struct TickedEdit {
    pub files: Vec<FileEdit>,
    /// The ids of the fixes that the edit makes.
    pub made: Vec<String>,
    /// The ids of the fixes that were left out, because each overlaps an earlier one.
    pub overlapping: Vec<String>,
}

/// The findings that the user ticked, and the ids of their fixes.
#[derive(Default)]
pub(super) struct Ticked<'a> {
    pub(super) by_file: Vec<(&'a FileDiagnostics, Vec<&'a Finding>)>,
    pub(super) made: Vec<String>,
    pub(super) overlapping: Vec<String>,
}

/// Why there is no edit for the ticked items.
#[derive(Debug, thiserror::Error)]
pub enum TickedEditError {
    #[error(
        "the code or the profile has changed since the list was made, so nothing was applied; \
         check again"
    )]
    Outdated,
    /// A file to edit is a link to a file outside the project's files. The editor would save the
    /// edit to the link's target, which other projects may share, as they do in a cache of models.
    #[error(
        "{} is a link to {}, which is not among the project's files, so nothing was applied; \
         leave its items out",
        link.display(),
        target.display()
    )]
    LinkedFile { link: PathBuf, target: PathBuf },
    #[error("{}; {}", .0, .0.remedy)]
    File(#[from] hotfuse_workspace::Error),
    #[error("{}, so nothing was applied", why_unwritable(.0))]
    Unwritable(Unwritable),
}

fn why_unwritable(reason: &Unwritable) -> &str {
    match reason {
        Unwritable::Conflict => "these fixes cannot be made together",
        Unwritable::NotPatchable => "a library's function cannot be taken out of its file",
        Unwritable::AlreadyPatched => "a library's function is in the patch module already",
        Unwritable::NoEntryScript => "no script can be made to import the patch module",
        Unwritable::File(cause) => cause,
    }
}

impl<'a> Checklist<'a> {
    pub fn new(survey: &'a Survey<'_>) -> Self {
        let mut items = Vec::new();
        for (file_idx, file) in survey.files.iter().enumerate() {
            let listed = file
                .findings
                .iter()
                .filter(|finding| !survey.is_folded(file, finding));
            items.extend(listed.map(|finding| placed_item(survey, file_idx, finding)));
        }
        let unplaced = survey.listed_run_findings().into_iter();
        items.extend(unplaced.map(|finding| unplaced_item(survey, finding)));
        // Warnings come first whatever their cost. For example, a slow data loader matters although
        // it has no kernel time.
        items.sort_by_key(|item| {
            let is_warning = item.severity == Severity::Warning;
            Reverse((
                is_warning,
                item.cost.map(|cost| cost.weight()),
                item.severity,
            ))
        });

        let mut with_findings: HashSet<_> = items.iter().map(|item| item.rule).collect();
        with_findings.extend(survey.folded_rules());
        let others = other_checks(survey, &with_findings);
        let totals = survey
            .view
            .snapshot
            .costs
            .as_ref()
            .map(|costs| costs.run().scale);
        Self {
            items,
            others,
            totals,
        }
    }
}

fn placed_item<'a>(
    survey: &'a Survey<'_>,
    file_idx: usize,
    finding: &'a Finding,
) -> ChecklistItem<'a> {
    let file = &survey.files[file_idx];
    let remedy = finding.fixed_by(&file.findings);
    let fix = remedy.fix().map(|fix| {
        let old = file.module.text();
        let new = apply_edits(old, &fix.edits);
        let diff = TextDiff::from_lines(old, &new)
            .unified_diff()
            .context_radius(1)
            .to_string();
        let id = tick_id(file, remedy, fix);
        ChecklistFix {
            id,
            fix,
            diff,
            can_apply: !file.is_installed || survey.can_patch(file, remedy),
        }
    });
    ChecklistItem {
        rule: &finding.rule,
        severity: finding.severity,
        message: finding.full_message(&file.findings),
        cost: finding.cost,
        place: Some(ChecklistPlace {
            file_name: &survey.names[file_idx],
            line: file.module.shown_line(finding.range.start),
            location: survey.location(file_idx, finding.range),
            is_installed: file.is_installed,
            remedy,
        }),
        fix,
        shapes: survey.view.snapshot.shapes_arguments(finding.diagnosis),
    }
}

fn unplaced_item<'a>(survey: &Survey<'_>, finding: &'a RunFinding) -> ChecklistItem<'a> {
    ChecklistItem {
        rule: finding.rule,
        severity: finding.severity,
        message: finding.message.clone(),
        cost: finding.cost,
        place: None,
        fix: None,
        shapes: survey
            .view
            .snapshot
            .shapes_arguments(Some(finding.diagnosis)),
    }
}

/// The rules that apply to this project and have no finding.
fn other_checks<'a>(survey: &'a Survey<'_>, with_findings: &HashSet<&str>) -> Vec<OtherCheck<'a>> {
    let snapshot = &survey.view.snapshot;
    let rules = &snapshot.checker.rules;
    let device = snapshot.costs.as_ref().map(|costs| costs.run().device);
    let skipped = survey.skipped_rules();

    let mut others = Vec::new();
    for id in rules.ids().filter(|id| !with_findings.contains(id)) {
        let lacking = skipped.iter().find(|(_, ids)| ids.contains(&id));
        let mut why_unchecked = lacking.map(|&(missing, _)| Unchecked::ProfileLacks(missing));
        // A user's own rule is not in the registry, and always applies.
        if let Some(rule) = Rule::with_id(id) {
            let applies = rules.reports(rule, snapshot.checker.platform.target)
                && device.is_none_or(|device| rule.suits(device));
            if !applies {
                continue;
            }
            if device.is_none() && rule.needs_profile() {
                why_unchecked = Some(Unchecked::NoProfile);
            }
        }
        if let Some((summary, _)) = rules.documentation(id) {
            others.push(OtherCheck {
                rule: id,
                summary: summary.to_string(),
                why_unchecked,
            });
        }
    }
    others
}

/// Names one fix at one place in one text. Any change of the file or of the edits changes the id,
/// so only a change that the user has seen is ever made.
fn tick_id(file: &FileDiagnostics, finding: &Finding, fix: &Fix) -> String {
    let mut hasher = DefaultHasher::new();
    (&file.path, file.module.text(), &fix.id, finding.range.start).hash(&mut hasher);
    for edit in &fix.edits {
        (edit.range.start, edit.range.end, &edit.text).hash(&mut hasher);
    }
    format!("{:016x}", hasher.finish())
}

impl Survey<'_> {
    /// One edit for the fixes with these ids, which must be in the project's own files.
    pub fn ticked_edit(&self, ids: &[String]) -> Result<TickedEdit, TickedEditError> {
        let ticked = self.ticked(ids, |file| !file.is_installed)?;
        let view = &self.view;
        let edits_of = |(file, findings): (&FileDiagnostics, Vec<&Finding>)| {
            let changes = compatible_changes(findings);
            let edit = view.file_edit(&file.path, &file.module, &changes.edits())?;
            let kernels = changes.kernels().cloned().collect_vec();
            let path = Some(file.path.as_path());
            view.snapshot
                .with_kernels(path, edit, &kernels, view.encoding)
        };
        let files: Option<Vec<_>> = ticked.by_file.into_iter().map(edits_of).collect();
        Ok(TickedEdit {
            files: files
                .ok_or(TickedEditError::Outdated)?
                .into_iter()
                .flatten()
                .collect(),
            made: ticked.made,
            overlapping: ticked.overlapping,
        })
    }

    /// The findings whose fixes have these ids. A fix that overlaps an earlier one is left out.
    pub(super) fn ticked(
        &self,
        ids: &[String],
        can_change: impl Fn(&FileDiagnostics) -> bool,
    ) -> Result<Ticked<'_>, TickedEditError> {
        let ids = ids.iter().unique().collect_vec();
        let mut ticked = Ticked::default();
        for file in self.files.iter().filter(|file| can_change(file)) {
            let by_id: HashMap<_, _> = file
                .findings
                .iter()
                .filter_map(|finding| Some((tick_id(file, finding, finding.fix()?), finding)))
                .collect();
            let mut chosen = Vec::new();
            for &id in &ids {
                let Some(&finding) = by_id.get(id) else {
                    continue;
                };
                let changes = compatible_changes(chosen.iter().copied().chain([finding]));
                if changes.n_changes() > chosen.len() {
                    chosen.push(finding);
                    ticked.made.push(id.clone());
                } else {
                    ticked.overlapping.push(id.clone());
                }
            }
            if !chosen.is_empty() {
                ticked.by_file.push((file, chosen));
            }
        }
        let files = ticked.by_file.iter().map(|(file, _)| *file);
        self.refuse_linked_files(&files.filter(|file| !file.is_installed).collect_vec())?;
        if ticked.made.len() + ticked.overlapping.len() < ids.len() {
            return Err(TickedEditError::Outdated);
        }
        Ok(ticked)
    }

    /// Whether the function of `finding`, in an installed file, can go to the patch module.
    fn can_patch(&self, file: &FileDiagnostics, finding: &Finding) -> bool {
        let checker = self.view.snapshot.checker.file(Some(&file.path), None);
        let alone = std::slice::from_ref(finding);
        checker.patch(&file.module, alone, finding).is_some()
    }

    fn refuse_linked_files(&self, files: &[&FileDiagnostics]) -> Result<(), TickedEditError> {
        let project = &self.view.snapshot.project;
        for link in python_files(project, std::slice::from_ref(&project.root))? {
            if let Some(target) = unchecked_target(&link, &[])
                && files.iter().any(|file| file.path == target)
            {
                return Err(TickedEditError::LinkedFile { link, target });
            }
        }
        Ok(())
    }
}

//! What the user can do at a place in a document.

use hotfuse_kernels::NewKernel;
use hotfuse_profile::Monitor;
use hotfuse_rules::{Applicability, Finding, Fix, Target, wrap_in_dump};
use hotfuse_syntax::{Edit, TextRange};
use itertools::Itertools;
use similar::{DiffTag, TextDiff};

use super::{Analysis, Diagnostic, FileEdit, Range, WritePatchArgs, WriteShapesArgs};

/// One way to fix a finding.
pub struct QuickFix {
    pub title: String,
    pub applicability: Applicability,
    /// The finding that this fixes.
    pub diagnostic: Diagnostic,
    /// Whether this is the best fix of its finding, and safe.
    pub is_preferred: bool,
    pub action: FixAction,
}

pub enum FixAction {
    /// Edit one of the user's own files, and perhaps its module of kernels.
    Edit(Vec<FileEdit>),
    /// Edit the file of an installed package. The package's next upgrade undoes the edit.
    EditInstalled(FileEdit),
    /// Write a fixed copy of an installed function to the project's patch module.
    WritePatch(WritePatchArgs),
}

/// One edit that makes all the fixes of a file.
pub struct FixAll {
    pub n_fixes: usize,
    pub edits: Vec<FileEdit>,
}

impl Analysis {
    /// The findings on the lines of `range`, beginning with the findings that touch the range
    /// itself. Any position on a finding's lines counts, because few people place the cursor
    /// exactly.
    pub fn findings_near(&self, range: Range) -> Vec<&Finding> {
        let range = self.text_range(range);
        let line = |offset| self.module.line(offset);
        self.findings
            .iter()
            .filter(|finding| line(finding.range.start) <= line(range.end))
            .filter(|finding| line(range.start) <= line(finding.range.end))
            .sorted_by_key(|finding| !finding.range.touches(range))
            .collect()
    }

    /// The fixes of these findings. A fix that several findings lead to is listed once.
    pub fn quick_fixes(&self, findings: &[&Finding]) -> Vec<QuickFix> {
        findings
            .iter()
            .map(|finding| (finding, finding.fixed_by(&self.findings)))
            .unique_by(|(_, remedy)| (remedy.fix().map(|fix| &fix.id), remedy.range))
            .flat_map(|(finding, remedy)| self.fixes_of(finding, remedy))
            .collect()
    }

    /// The quick fixes to offer for `finding`. `remedy` is the finding that holds the fixes, and is
    /// usually `finding` itself.
    fn fixes_of(&self, finding: &Finding, remedy: &Finding) -> Vec<QuickFix> {
        let Some(best) = remedy.fix() else {
            return Vec::new();
        };
        let diagnostic = self.diagnostic(finding);
        let quick_fix = |fix: &Fix, action| QuickFix {
            title: fix.title.clone(),
            applicability: fix.applicability,
            diagnostic: diagnostic.clone(),
            is_preferred: false,
            action,
        };
        let checker = self.checker();
        let mut fixes = Vec::new();
        if checker
            .patch(&self.module, &self.findings, remedy)
            .is_some()
        {
            fixes.push(quick_fix(
                best,
                FixAction::WritePatch(self.patch_arguments(remedy)),
            ));
        }
        for fix in &remedy.fixes {
            let edit = self.file_edit(&fix.edits);
            let action = if checker.is_installed() {
                // Other projects use the library too, and could not import this project's kernels.
                let has_kernels = !fix.kernels().is_empty();
                (!has_kernels).then_some(FixAction::EditInstalled(edit))
            } else {
                self.with_kernels(edit, fix.kernels()).map(FixAction::Edit)
            };
            fixes.extend(action.map(|action| quick_fix(fix, action)));
        }
        if let Some(first) = fixes.first_mut() {
            first.is_preferred = best.applicability == Applicability::Safe;
        }
        fixes
    }

    fn with_kernels(&self, edit: FileEdit, kernels: &[NewKernel]) -> Option<Vec<FileEdit>> {
        let path = self.path.as_deref();
        self.snapshot
            .with_kernels(path, edit, kernels, self.encoding)
    }

    /// How many findings [`Self::fix_all`] would start with.
    pub fn n_fixable(&self) -> usize {
        let settings = &self.snapshot.checker;
        self.findings
            .iter()
            .filter(|finding| settings.would_fix(finding))
            .count()
    }

    /// One edit that makes all the fixes of the file. Returns `None` if there is nothing to fix, if
    /// the file is in an installed package, or if `monitor` is cancelled.
    pub fn fix_all(&self, monitor: &Monitor) -> Option<FixAll> {
        let checker = self.checker().cancellable(monitor);
        // Editors run "fix all" on save, and saving must not rewrite a library.
        if checker.is_installed() || monitor.is_cancelled() {
            return None;
        }
        let fixed = checker.fix_all(&self.module, &self.findings)?;
        if monitor.is_cancelled() {
            return None;
        }
        let edit = self.file_edit(&line_edits(self.module.text(), fixed.module.text()));
        Some(FixAll {
            n_fixes: fixed.n_fixes,
            edits: self.with_kernels(edit, &fixed.kernels)?,
        })
    }

    /// The edit that makes CANN dump the arguments of the operators in the selected code.
    pub fn dump_edit(&self, selection: Range) -> Option<FileEdit> {
        let selection = self.text_range(selection);
        let is_for_ascend = self.snapshot.checker.platform.target == Target::Ascend
            || self.module.imports_package("acl");
        if !is_for_ascend || selection.length() == 0 {
            return None;
        }
        Some(self.file_edit(&wrap_in_dump(&self.module, selection)?))
    }

    /// The arguments that request the report of shapes for an operator's owner, if the finding is
    /// about certain kernels.
    pub fn shapes_arguments(&self, finding: &Finding) -> Option<WriteShapesArgs> {
        self.snapshot.shapes_arguments(finding.diagnosis)
    }
}

/// Edits that replace only the changed lines, so that the editor keeps its cursor, folds and marks.
fn line_edits(old: &str, new: &str) -> Vec<Edit> {
    let diff = TextDiff::from_lines(old, new);
    let mut edits = Vec::new();
    let mut offset = 0;
    for op in diff.ops() {
        let start = offset;
        let old_lines = &diff.old_slices()[op.old_range()];
        offset += old_lines.iter().map(|line| line.len()).sum::<usize>();
        if op.tag() != DiffTag::Equal {
            edits.push(Edit {
                range: TextRange::new(start, offset),
                text: diff.new_slices()[op.new_range()].concat(),
            });
        }
    }
    edits
}

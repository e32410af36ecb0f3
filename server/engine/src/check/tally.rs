//! Counts the findings of a check by what it would take to fix them.

use hotfuse_rules::{Applicability, Finding, Withheld};
use hotfuse_workspace::CheckSettings;
use serde::Serialize;

use super::CheckedFile;

#[derive(Debug, Default, Serialize)]
pub struct FixTally {
    /// The fixes that were written, or shown as a diff.
    pub n_fixed: usize,
    /// The findings that remain in the files.
    pub n_findings: usize,
    /// The findings that `--fix` would fix.
    pub n_fixable: usize,
    /// The findings in installed packages that `--patch` would fix.
    pub n_patchable: usize,
    /// The findings whose fixes need `--unsafe-fixes`.
    pub n_unsafe: usize,
    /// The findings whose fixes are unsafe, and whose code has changed since the recording of the
    /// profile that could refute those fixes. `n_unsafe` does not count these findings.
    pub n_unsafe_and_outdated: usize,
    /// The findings whose fixes change results. Such a fix is applied only if its rule is selected
    /// by name.
    pub n_changing_results: usize,
    /// The findings whose fixes need both `--unsafe-fixes` and their rule's name in `--select`.
    pub n_opt_in: usize,
    /// The findings whose fixes are left out because the code never ran.
    pub n_never_ran: usize,
    /// The findings whose fixes are left out because `verify` found the new code slower.
    pub n_slower: usize,
}

impl FixTally {
    pub(super) fn new(files: &[CheckedFile], settings: &CheckSettings) -> Self {
        let mut tally = Self::default();
        for file in files {
            tally.n_fixed += file.n_fixes;
            tally.n_findings += file.findings.len();
            for finding in &file.findings {
                tally.add(file, finding, settings);
            }
        }
        tally
    }

    fn add(&mut self, file: &CheckedFile, finding: &Finding, settings: &CheckSettings) {
        let Some(fix) = finding.fix() else {
            return;
        };
        if settings.would_fix(finding) {
            if file.is_followed && file.patched_package.is_none() {
                self.n_patchable += 1;
            } else if !file.is_followed && !file.is_linked_out {
                self.n_fixable += 1;
            }
            return;
        }
        match (finding.withheld, fix.applicability) {
            (Some(Withheld::NeverRan), _) => self.n_never_ran += 1,
            (Some(Withheld::Slower), _) => self.n_slower += 1,
            (None, Applicability::Unsafe) if finding.is_outdated => self.n_unsafe_and_outdated += 1,
            (None, _) if settings.awaits_opt_in(finding) => self.n_opt_in += 1,
            (None, Applicability::Unsafe) => self.n_unsafe += 1,
            (None, Applicability::ChangesResults) => self.n_changing_results += 1,
            (None, Applicability::Safe) => {}
        }
    }
}

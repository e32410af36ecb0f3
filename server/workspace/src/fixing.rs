//! Applies all the fixes of one file, in rounds.

use hotfuse_kernels::NewKernel;
use hotfuse_rules::{Finding, Withheld, compatible_changes};
use hotfuse_syntax::{Module, apply_edits};

use crate::checker::FileChecker;

/// The most rounds of fixing for one file. Several rounds are needed because a fix may overlap
/// another fix, or become possible only after another fix. A file that needs more rounds than this
/// is in a loop.
const MAX_ROUNDS: usize = 10;

pub struct Fixed {
    pub module: Module,
    pub n_fixes: usize,
    /// The kernels that the new text calls. Their module must be written first.
    pub kernels: Vec<NewKernel>,
    /// The findings that remain, at their places in the new text.
    pub findings: Vec<Finding>,
}

impl FileChecker<'_> {
    /// Applies fixes until none is left. `findings` must be the findings of `module`.
    ///
    /// Returns `None` if there is no fix to apply, or if the work was cancelled.
    pub fn fix_all(&self, module: &Module, findings: &[Finding]) -> Option<Fixed> {
        let mut fixed = self.fix_once(module, findings)?;
        for _ in 1..MAX_ROUNDS {
            if self.is_cancelled() {
                return None;
            }
            let Some(next) = self.fix_once(&fixed.module, &fixed.findings) else {
                return Some(fixed);
            };
            fixed = Fixed {
                n_fixes: fixed.n_fixes + next.n_fixes,
                kernels: [fixed.kernels, next.kernels].concat(),
                ..next
            };
        }
        // The rounds ran out, so some fix matches its own result and has rewritten that result in
        // every round. Start again from the original text, and apply only one round.
        self.fix_once(module, findings)
    }

    fn fix_once(&self, module: &Module, findings: &[Finding]) -> Option<Fixed> {
        let mut wanted = findings.to_vec();
        if self.is_installed() {
            // Other projects use the library too, and could not import this project's kernels.
            for finding in &mut wanted {
                finding.fixes.retain(|fix| fix.kernels().is_empty());
            }
        }
        wanted.retain(|finding| self.checker.would_fix(finding));
        let mut fixed = with_fixes(module, &wanted)?;
        fixed.findings = self.check(&fixed.module);
        // Once a function is edited, the profile no longer shows which parts of it never ran. So a
        // fix that was withheld for that reason stays withheld.
        for idle in findings {
            if idle.withheld != Some(Withheld::NeverRan) {
                continue;
            }
            let function = module.qualified_name(idle.function);
            for finding in &mut fixed.findings {
                if finding.cost.is_none()
                    && finding.rule == idle.rule
                    && fixed.module.qualified_name(finding.function) == function
                {
                    finding.withheld = Some(Withheld::NeverRan);
                }
            }
        }
        Some(fixed)
    }
}

/// Applies as many of the findings' fixes as do not overlap. The new text is not checked, so
/// the result has no findings.
pub(crate) fn with_fixes<'a>(
    module: &Module,
    findings: impl IntoIterator<Item = &'a Finding>,
) -> Option<Fixed> {
    let changes = compatible_changes(findings);
    if changes.n_changes() == 0 {
        return None;
    }
    let fixed = Module::parse(apply_edits(module.text(), &changes.edits()));
    // A syntax error would be a bug in a fix. The findings then remain, and the user's file is
    // safe.
    if fixed.syntax_error().is_some() || fixed.cell_errors().len() > module.cell_errors().len() {
        return None;
    }
    Some(Fixed {
        module: fixed,
        n_fixes: changes.n_changes(),
        kernels: changes.kernels().cloned().collect(),
        findings: Vec::new(),
    })
}

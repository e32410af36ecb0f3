//! Findings and fixes for one file.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;

use hotfuse_attribution::{FileCosts, Scale};
use hotfuse_python::{Module, apply_edits};
use hotfuse_rules::{Applicability, Context, Finding, Measurements, Platform, Rule, check, compatible_edits};

/// Each round fixes one chain in each function.
const MAX_ROUNDS: usize = 100;

#[derive(Clone, Debug)]
pub struct Checker {
    pub platform: Platform,
    pub(crate) rules: Vec<&'static Rule>,
    pub(crate) allows_unsafe_fixes: bool,
}

/// A file's costs, with the text that they were placed on.
#[derive(Clone, Debug)]
pub struct Measured {
    /// `None` if the profile does not mention the file.
    pub(crate) module: Option<Arc<Module>>,
    pub(crate) costs: FileCosts,
    /// The files that [`Callee::file_idx`](hotfuse_attribution::Callee::file_idx) counts.
    pub paths: Vec<PathBuf>,
    pub scale: Scale,
}

impl Measured {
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

pub struct Fixed {
    pub module: Module,
    pub n_fixes: usize,
    /// The findings that remain, at their places in the new text.
    pub findings: Vec<Finding>,
}

impl Checker {
    pub fn check(&self, module: &Module, measurements: Option<Measurements<'_>>) -> Vec<Finding> {
        check(&Context { module, platform: self.platform, rules: &self.rules, measurements })
    }

    /// Whether fixing everything includes this finding.
    pub fn would_fix(&self, finding: &Finding) -> bool {
        finding
            .fix
            .as_ref()
            .is_some_and(|fix| fix.applicability == Applicability::Safe || self.allows_unsafe_fixes)
    }

    /// Applies fixes until none is left; `None` if `findings`, which are `module`'s, have none to apply.
    pub fn fix_all(
        &self,
        module: &Module,
        findings: &[Finding],
        measured: Option<&Measured>,
    ) -> Option<Fixed> {
        let mut fixed = self.fix_once(module, findings, measured)?;
        for _ in 1..MAX_ROUNDS {
            let Some(next) = self.fix_once(&fixed.module, &fixed.findings, measured) else { break };
            fixed = Fixed { n_fixes: fixed.n_fixes + next.n_fixes, ..next };
        }
        Some(fixed)
    }

    fn fix_once(&self, module: &Module, findings: &[Finding], measured: Option<&Measured>) -> Option<Fixed> {
        let (edits, n_fixes) = compatible_edits(findings.iter().filter(|finding| self.would_fix(finding)));
        let module = (n_fixes > 0).then(|| Module::parse(apply_edits(module.text(), &edits)))?;
        // That would be a bug in a fix. The findings then remain, and the user's file is safe.
        if module.syntax_error().is_some() {
            return None;
        }
        let costs = measured.map(|measured| (measured.costs_in(&module), measured.scale));
        let findings =
            self.check(&module, costs.as_ref().map(|(costs, scale)| Measurements { costs, scale: *scale }));
        Some(Fixed { module, n_fixes, findings })
    }
}

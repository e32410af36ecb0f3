//! What is known about a fix's preconditions.

/// Starts out proved, and collects what is left open and what is refuted.
#[derive(Clone, Debug, Default)]
pub(crate) struct Proof {
    /// Clauses that complete "check that ...".
    pub(crate) conditions: Vec<String>,
    /// A clause that completes "no fix: ...".
    pub(crate) refutation: Option<String>,
}

impl Proof {
    /// `holds` is `None` where neither the source nor the profile tells.
    pub(crate) fn require(&mut self, holds: Option<bool>, condition: String) {
        match holds {
            Some(true) => {}
            Some(false) => {
                self.refute(format!("it would be right only if {condition}, which is not so here"))
            }
            None => self.conditions.push(condition),
        }
    }

    pub(crate) fn refute(&mut self, reason: impl Into<String>) {
        self.refutation.get_or_insert(reason.into());
    }
}

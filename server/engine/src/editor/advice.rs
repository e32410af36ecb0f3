//! Leads from an operator to the diagnoses that it has a part in.

use std::collections::HashMap;

use hotfuse_rules::Rule;
use itertools::Itertools;
use serde::Serialize;
use ts_rs::TS;

use super::Snapshot;

/// A problem that the profile shows, and that the checklist has advice for.
#[derive(Serialize, TS)]
pub struct Advice {
    pub rule: &'static str,
    /// What was found.
    pub title: String,
}

impl Snapshot {
    /// The advice for each operator's name, with one entry for each rule.
    pub fn advice_by_operator(&self) -> HashMap<&str, Vec<Advice>> {
        let mut by_operator = HashMap::<_, Vec<Advice>>::new();
        let Some(run) = self.costs.as_ref().map(|costs| costs.run()) else {
            return by_operator;
        };
        let rules = &self.checker.rules;
        let is_listed = |id| {
            let is_run = |rule| rules.reports(rule, self.checker.platform.target);
            Rule::with_id(id).is_some_and(is_run) && !rules.folds(id)
        };
        for (_, diagnosis) in run.diagnoses.iter() {
            if !is_listed(diagnosis.rule) {
                continue;
            }
            let charges = diagnosis.charges();
            for operator in charges.map(|charge| run.ledger.operator(charge)).unique() {
                let advice = by_operator.entry(run.profile.text(operator)).or_default();
                if advice.iter().all(|known| known.rule != diagnosis.rule) {
                    advice.push(Advice {
                        rule: diagnosis.rule,
                        title: diagnosis.subject.clone(),
                    });
                }
            }
        }
        by_operator
    }
}

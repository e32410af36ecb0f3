//! Puts each occurrence of a diagnosis on the code that ran it, or else in a finding without a place.

use std::collections::BTreeMap;

use hotfuse_attribution::{Attribution, Cost, FileCosts, Remark};
use hotfuse_profile::Nanos;
use hotfuse_syntax::Module;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Diagnoses, Diagnosis};
use crate::finding::{Applicability, Finding, Severity, sentences};
use crate::platform::Target;
use crate::registry::{Rule, RuleId, RuleSet};

/// A finding about the run as a whole, or about code outside the checked files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunFinding {
    #[serde(deserialize_with = "Rule::deserialize_id")]
    pub rule: RuleId,
    pub severity: Severity,
    pub headline: String,
    pub notes: Vec<String>,
    /// `None` where no kernel time is concerned.
    pub cost: Option<Cost>,
    /// The most that acting on it could save.
    pub stake: Nanos,
    /// An index into [`Diagnoses::all`].
    pub diagnosis_idx: usize,
}

impl RunFinding {
    pub fn message(&self) -> String {
        sentences(&self.headline, &self.notes)
    }

    pub fn is_wanted(&self, rules: &RuleSet, target: Target) -> bool {
        Rule::with_id(self.rule).is_some_and(|rule| rules.runs(rule, target))
    }
}

impl Diagnoses {
    /// Adds remarks to the attribution's files, and gives what is left: the gravest first, then the dearest.
    pub fn place(&self, attribution: &mut Attribution) -> Vec<RunFinding> {
        let mut left = Vec::new();
        for (diagnosis_idx, diagnosis) in self.all.iter().enumerate() {
            let mut costs: BTreeMap<_, Cost> = BTreeMap::new();
            for occurrence in &diagnosis.occurrences {
                *costs
                    .entry(attribution.call_paths.locate(&occurrence.charges))
                    .or_default() += occurrence.cost;
            }
            let cost = costs.remove(&None);
            if cost.is_some() || diagnosis.occurrences.is_empty() {
                let (headline, severity) =
                    diagnosis.headline_and_severity(cost.as_ref(), self.scale);
                let notes = diagnosis.notes.clone();
                left.push(RunFinding {
                    rule: diagnosis.rule,
                    severity,
                    headline,
                    notes,
                    cost,
                    stake: diagnosis.stake_of(cost.as_ref()),
                    diagnosis_idx,
                });
            }
            let placed = costs
                .into_iter()
                .filter_map(|(place, cost)| Some((place?, cost)));
            for ((file_idx, range), cost) in placed.filter(|_| !diagnosis.is_for_unchecked_code) {
                attribution.files[file_idx].remarks.push(Remark {
                    range,
                    subject_idx: diagnosis_idx,
                    cost,
                });
            }
        }
        left.sort_by_key(|found| {
            std::cmp::Reverse((
                found.severity,
                found.stake,
                found.cost.map(|cost| cost.weight()),
            ))
        });
        left
    }
}

/// The findings that a file's remarks stand for. Each takes over the fixes of its remedies among `others`.
pub(crate) fn placed_findings(
    module: &Module,
    costs: &FileCosts,
    diagnoses: &Diagnoses,
    others: &[Finding],
) -> Vec<Finding> {
    let finding = |remark: &Remark| {
        let diagnosis = &diagnoses.all[remark.subject_idx];
        let (headline, severity) =
            diagnosis.headline_and_severity(Some(&remark.cost), diagnoses.scale);
        let remedy = others
            .iter()
            .find(|other| other.range.touches(remark.range) && is_remedy(diagnosis, other));
        let notes = diagnosis
            .notes
            .iter()
            .chain(remedy.iter().flat_map(|remedy| &remedy.notes));
        Finding {
            rule: diagnosis.rule.to_owned(),
            range: remark.range,
            function: module.function_at(remark.range),
            severity,
            headline,
            notes: notes.cloned().collect(),
            cost: Some(remark.cost),
            stake: diagnosis.stake_of(Some(&remark.cost)),
            measured_ranges: Vec::new(),
            fixes: remedy
                .map(|remedy| remedy.fixes.clone())
                .unwrap_or_default(),
            is_outdated: remedy.is_some_and(|remedy| remedy.is_outdated),
            withheld: remedy.and_then(|remedy| remedy.withheld),
            diagnosis_idx: Some(remark.subject_idx),
            verdict: None,
            precedence: usize::MAX,
        }
    };
    costs.remarks.iter().map(finding).collect_vec()
}

fn is_remedy(diagnosis: &Diagnosis, finding: &Finding) -> bool {
    Rule::with_id(diagnosis.rule).is_some_and(|rule| rule.remedies.contains(&finding.rule.as_str()))
        && finding
            .fix()
            .is_some_and(|fix| fix.applicability != Applicability::ChangesResults)
}

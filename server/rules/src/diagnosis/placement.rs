//! Puts each occurrence of a diagnosis on the code that ran it, or else in a finding without a place.

use std::collections::BTreeMap;

use hotfuse_attribution::{Attribution, Cost, FileCosts, Remark};
use hotfuse_profile::Nanos;
use hotfuse_syntax::Module;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Diagnoses, Diagnosis, DiagnosisId};
use crate::finding::{
    Applicability, Finding, Measurement, Message, Remedy, Severity, Share, Subject,
};
use crate::platform::Target;
use crate::registry::{Rule, RuleId, RuleSet};

/// A finding about the run as a whole, or about code outside the checked files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunFinding {
    #[serde(deserialize_with = "Rule::deserialize_id")]
    pub rule: RuleId,
    pub severity: Severity,
    pub message: Message,
    /// `None` where no kernel time is concerned.
    pub cost: Option<Cost>,
    /// The most that acting on it could save.
    pub stake: Nanos,
    pub diagnosis: DiagnosisId,
}

impl RunFinding {
    pub fn is_wanted(&self, rules: &RuleSet, target: Target) -> bool {
        Rule::with_id(self.rule).is_some_and(|rule| rules.runs(rule, target))
    }
}

impl Diagnoses {
    /// Reports the part of a diagnosis that has this cost.
    fn finding(&self, id: DiagnosisId, cost: Option<Cost>) -> RunFinding {
        let diagnosis = &self.all[id.0];
        let mut severity = diagnosis.severity;
        let measurement = match (cost, &diagnosis.figures) {
            (Some(cost), _) if diagnosis.stake.is_none() => {
                severity = severity.min(Severity::of_heat(self.scale.heat(&cost)));
                Measurement::Exact(Share::boxed(cost, self.scale))
            }
            (_, Some(figures)) => Measurement::Diagnosed(figures.clone()),
            (_, None) => Measurement::NotNeeded,
        };
        RunFinding {
            rule: diagnosis.rule,
            severity,
            message: Message {
                subject: Subject::named(&diagnosis.subject),
                measurement,
                notes: diagnosis.notes.clone(),
            },
            cost,
            stake: diagnosis.stake_of(cost.as_ref()),
            diagnosis: id,
        }
    }

    /// The most severe diagnosis by one of these rules, with its whole cost.
    pub(crate) fn gravest_of(&self, rules: &[&str]) -> Option<RunFinding> {
        self.iter()
            .filter(|(_, diagnosis)| rules.contains(&diagnosis.rule))
            .map(|(id, diagnosis)| {
                let costs = diagnosis
                    .occurrences
                    .iter()
                    .map(|occurrence| occurrence.cost);
                self.finding(id, costs.sum1())
            })
            .min_by_key(|finding| std::cmp::Reverse(finding.severity))
    }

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
                left.push(self.finding(DiagnosisId(diagnosis_idx), cost));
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
        let reported = diagnoses.finding(DiagnosisId(remark.subject_idx), Some(remark.cost));
        let remedy = others
            .iter()
            .find(|other| other.range.touches(remark.range) && is_remedy(diagnosis, other));
        Finding {
            rule: diagnosis.rule.to_owned(),
            range: remark.range,
            function: module.function_at(remark.range),
            severity: reported.severity,
            message: reported.message,
            cost: reported.cost,
            stake: reported.stake,
            measured_ranges: Vec::new(),
            fixes: Vec::new(),
            is_outdated: false,
            withheld: None,
            diagnosis: Some(reported.diagnosis),
            remedy: remedy.map(|remedy| Remedy {
                rule: remedy.rule.clone(),
                range: remedy.range,
            }),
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

//! Turns the diagnoses from the checks of the profile into findings.

use std::cmp::Reverse;

use hotfuse_attribution::Cost;
use hotfuse_diagnosis::{Diagnoses, DiagnosisId, PlacedDiagnosis, Placement, Sentence};
use hotfuse_profile::Nanos;
use hotfuse_syntax::Module;

use super::{Applicability, Finding, Measurement, Message, Note, Remedy, Severity, Share, Subject};
use crate::platform::Target;
use crate::{Rule, RuleSet};

/// A finding about the run as a whole, or about code outside the checked files. It has no range,
/// and so no fix.
#[derive(Clone, Debug)]
pub struct RunFinding {
    /// The rule's id.
    pub rule: &'static str,
    pub severity: Severity,
    pub message: Message,
    /// `None` where the finding is not about particular kernels or operators.
    pub cost: Option<Cost>,
    /// The most that acting on the finding could save. Zero if the user has nothing to change.
    pub stake: Nanos,
    pub diagnosis: DiagnosisId,
}

impl RunFinding {
    /// All findings that have no place in the checked files, whatever their rule. They are sorted
    /// by severity and then by expense, the highest first.
    pub fn all(diagnoses: &Diagnoses, placement: &Placement) -> Vec<Self> {
        let mut findings: Vec<_> = placement
            .elsewhere
            .iter()
            .filter_map(|&(id, cost)| Self::new(diagnoses, id, cost))
            .collect();
        findings.sort_by_key(|finding| {
            let weight = finding.cost.map(|cost| cost.weight());
            Reverse((finding.severity, finding.stake, weight))
        });
        findings
    }

    /// Makes a finding for one part of a diagnosis. `cost` is the cost of that part.
    pub(crate) fn new(diagnoses: &Diagnoses, id: DiagnosisId, cost: Option<Cost>) -> Option<Self> {
        let diagnosis = diagnoses.get(id)?;
        let mut severity = diagnosis.severity;
        let measurement = if let Some(cost) = cost
            && diagnosis.stake.is_none()
        {
            severity = severity.min(Severity::of_heat(diagnoses.totals.heat(&cost)));
            Measurement::Exact(Share::boxed(cost, diagnoses.totals))
        } else if let Some(figures) = &diagnosis.figures {
            Measurement::Diagnosed(figures.clone())
        } else {
            Measurement::NotNeeded
        };
        let stake = if Rule::with_id(diagnosis.rule)?.is_background {
            None
        } else {
            diagnosis.stake.or(cost.map(|cost| cost.weight()))
        };
        Some(Self {
            rule: diagnosis.rule,
            severity,
            message: Message {
                subject: Subject::named(&diagnosis.subject),
                measurement,
                notes: diagnosis.sentences.iter().map(note).collect(),
            },
            cost,
            stake: stake.unwrap_or_default(),
            diagnosis: id,
        })
    }

    pub fn is_wanted(&self, rules: &RuleSet, target: Target) -> bool {
        Rule::with_id(self.rule).is_some_and(|rule| rules.runs(rule, target))
    }
}

impl Finding {
    /// Makes a finding for a diagnosis, located at the code where the diagnosed problem occurred.
    /// The finding's remedy is chosen among `source_findings`, which the rules of the source found
    /// in the same file.
    pub(crate) fn of_diagnosis(
        module: &Module,
        diagnoses: &Diagnoses,
        placed: &PlacedDiagnosis,
        source_findings: &[Self],
    ) -> Option<Self> {
        let reported = RunFinding::new(diagnoses, placed.diagnosis, Some(placed.cost))?;
        let remedy = source_findings
            .iter()
            .find(|other| other.range.touches(placed.range) && is_remedy(other, reported.rule));
        Some(Self {
            rule: reported.rule.to_owned(),
            range: placed.range,
            function: module.function_at(placed.range),
            severity: reported.severity,
            message: reported.message,
            cost: reported.cost,
            fixes: Vec::new(),
            stake: reported.stake,
            freed_bytes: 0,
            measured_ranges: Vec::new(),
            is_outdated: false,
            withheld: None,
            diagnosis: Some(placed.diagnosis),
            remedy: remedy.map(|remedy| Remedy {
                rule: remedy.rule.clone(),
                range: remedy.range,
            }),
            verdict: None,
            precedence: usize::MAX,
        })
    }
}

/// Whether the fix of `finding` mends what the check with this id finds, and keeps the results.
fn is_remedy(finding: &Finding, check_id: &str) -> bool {
    let keeps_results = finding
        .fix()
        .is_some_and(|fix| fix.applicability != Applicability::ChangesResults);
    keeps_results && Rule::with_id(&finding.rule).is_some_and(|rule| rule.is_remedy_for(check_id))
}

fn note(sentence: &Sentence) -> Note {
    match sentence {
        Sentence::Explanation(text) => Note::Explanation(text.clone()),
        Sentence::Advice(text) => Note::Advice(text.clone()),
    }
}

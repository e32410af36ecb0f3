//! Checks that read only the profile. What they find is put on the source afterwards, where it has a place.

mod breakdown;
pub(crate) mod checks;
mod evidence;
mod optimizers;
mod placement;
mod sequences;

use hotfuse_attribution::{Cost, Ledger, Timeline, Totals};
use hotfuse_profile::{Nanos, Profile};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub use self::breakdown::{Breakdown, RankSummary};
pub(crate) use self::evidence::Evidence;
pub use self::evidence::Missing;
pub use self::placement::RunFinding;
pub(crate) use self::placement::placed_findings;
pub use self::sequences::{Bound, FusibleSequence};
use crate::finding::{Note, Severity};
use crate::registry::{RULES, Rule, RuleId, RuleSet};

/// What a check found, or what the profile lacks for it. One that is for another device finds nothing.
pub(crate) type Outcome = Result<Vec<Diagnosis>, Missing>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Diagnoses {
    pub all: Vec<Diagnosis>,
    /// All of them, the longest first; only the first few are diagnoses.
    pub sequences: Vec<FusibleSequence>,
    pub breakdown: Option<Breakdown>,
    pub timeline: Timeline,
    /// What the steps of each class of optimizer cost, where the run has one optimizer of that class.
    optimizers: Vec<(String, Cost)>,
    skipped: Vec<Skipped>,
    pub(crate) scale: Totals,
}

#[derive(Debug, Serialize, Deserialize)]
struct Skipped {
    #[serde(deserialize_with = "Rule::deserialize_id")]
    rule: RuleId,
    missing: Missing,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Diagnosis {
    #[serde(deserialize_with = "Rule::deserialize_id")]
    pub rule: RuleId,
    /// What was found. It has its own figures if there are no occurrences to give a cost.
    pub(crate) subject: String,
    /// Figures that follow the subject in the headline.
    pub(crate) figures: Option<String>,
    pub(crate) notes: Vec<Note>,
    /// With occurrences this is the most that it can be, and their cost decides the rest.
    pub(crate) severity: Severity,
    pub(crate) occurrences: Vec<Occurrence>,
    /// The wall time that mending it could save, where its subject has the figures. An occurrence then only places it.
    pub(crate) stake: Option<Nanos>,
    /// Some of the profile's tasks, whose types and shapes a report for their owner should have.
    pub kernels: Vec<usize>,
    /// In checked files the source rules know better.
    pub(crate) is_for_unchecked_code: bool,
}

/// Names one of a profile's [`Diagnoses`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct DiagnosisId(usize);

/// One time that it happened.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Occurrence {
    /// Indices of the ledger's charges.
    pub(crate) charges: Vec<usize>,
    pub(crate) cost: Cost,
}

impl Diagnoses {
    /// `ranks` are all that were read, this one included.
    pub fn new(profile: &Profile, ledger: &Ledger, ranks: &[RankSummary]) -> Self {
        let evidence = Evidence::new(profile, ledger, ranks);
        let mut all = Vec::new();
        let mut skipped = Vec::new();
        for (rule, diagnose) in RULES.iter().filter_map(|rule| Some((rule, rule.diagnose?))) {
            match diagnose(&evidence) {
                Ok(found) => all.extend(merged(found).map(|diagnosis| Diagnosis {
                    rule: rule.id,
                    ..diagnosis
                })),
                Err(missing) => skipped.push(Skipped {
                    rule: rule.id,
                    missing,
                }),
            }
        }
        Self {
            all,
            skipped,
            optimizers: optimizers::costs(profile, ledger),
            timeline: evidence.timeline,
            sequences: evidence.sequences,
            breakdown: evidence.breakdown,
            scale: ledger.scale,
        }
    }

    /// Those of `rules` that could not be checked, by what the profile lacks.
    pub fn skipped(&self, rules: &RuleSet) -> Vec<(Missing, Vec<&'static str>)> {
        let wanted = self
            .skipped
            .iter()
            .filter(|skipped| rules.includes(skipped.rule));
        wanted
            .map(|skipped| (skipped.missing, skipped.rule))
            .into_group_map()
            .into_iter()
            .sorted()
            .collect()
    }

    pub fn get(&self, id: DiagnosisId) -> Option<&Diagnosis> {
        self.all.get(id.0)
    }

    pub fn iter(&self) -> impl Iterator<Item = (DiagnosisId, &Diagnosis)> {
        (0..).map(DiagnosisId).zip(&self.all)
    }

    pub(crate) fn optimizer_cost(&self, class: &str) -> Option<Cost> {
        self.optimizers
            .iter()
            .find(|(known, _)| known == class)
            .map(|(_, cost)| *cost)
    }

    /// The first diagnosis by this rule.
    pub(crate) fn by(&self, rule: &str) -> Option<&Diagnosis> {
        self.all.iter().find(|diagnosis| diagnosis.rule == rule)
    }

    /// The share of compute time that this rule's diagnoses are about.
    pub(crate) fn share_of(&self, rule: &str) -> Option<f64> {
        let found = self
            .all
            .iter()
            .filter(|diagnosis| diagnosis.rule == rule)
            .collect_vec();
        let cost = found
            .iter()
            .flat_map(|diagnosis| &diagnosis.occurrences)
            .map(|occurrence| occurrence.cost)
            .sum();
        (!found.is_empty()).then(|| self.scale.share(&cost))
    }
}

/// Kernels that differ only in what a subject does not tell are one finding.
fn merged(found: Vec<Diagnosis>) -> impl Iterator<Item = Diagnosis> {
    let mut by_subject = IndexMap::<_, Diagnosis>::new();
    for diagnosis in found {
        let key = (diagnosis.subject.clone(), diagnosis.figures.clone());
        match by_subject.get_mut(&key) {
            Some(first) => {
                first.occurrences.extend(diagnosis.occurrences);
                first.kernels.extend(diagnosis.kernels);
            }
            None => drop(by_subject.insert(key, diagnosis)),
        }
    }
    by_subject.into_values()
}

impl Diagnosis {
    pub(crate) fn new(severity: Severity, subject: impl Into<String>) -> Self {
        Self {
            rule: "",
            subject: subject.into(),
            notes: Vec::new(),
            figures: None,
            severity,
            occurrences: Vec::new(),
            stake: None,
            kernels: Vec::new(),
            is_for_unchecked_code: false,
        }
    }

    pub(crate) fn note(mut self, sentence: impl Into<Option<String>>) -> Self {
        self.notes.extend(sentence.into().map(Note::Explanation));
        self
    }

    pub(crate) fn advise(mut self, sentence: &str) -> Self {
        self.notes.push(Note::Advice(sentence.to_owned()));
        self
    }

    pub(crate) fn with_figures(self, figures: String) -> Self {
        Self {
            figures: Some(figures),
            ..self
        }
    }

    pub(crate) fn occurring(self, occurrences: impl IntoIterator<Item = Occurrence>) -> Self {
        Self {
            occurrences: occurrences.into_iter().collect(),
            ..self
        }
    }

    pub(crate) fn at_stake(self, time: Nanos) -> Self {
        Self {
            stake: Some(time),
            ..self
        }
    }

    /// The most that mending the part of it with this cost could save. Zero if the user cannot.
    pub(crate) fn stake_of(&self, cost: Option<&Cost>) -> Nanos {
        let is_background = Rule::with_id(self.rule).is_some_and(|rule| rule.is_background);
        let stake = self
            .stake
            .or(cost.map(Cost::weight))
            .filter(|_| !is_background);
        stake.unwrap_or_default()
    }
}

//! Checks that read only the profile. What they find is put on the source afterwards, where it has a place.

mod breakdown;
pub(crate) mod checks;
mod evidence;
mod placement;
mod sequences;

use hotfuse_attribution::{Cost, Ledger, Scale};
use hotfuse_profile::Profile;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub use self::breakdown::{Breakdown, RankSummary};
pub(crate) use self::evidence::Evidence;
pub use self::evidence::Missing;
pub use self::placement::RunFinding;
pub(crate) use self::placement::placed_findings;
pub use self::sequences::{Bound, FusibleSequence};
use crate::finding::Severity;
use crate::measure;
use crate::registry::{RULES, Rule, RuleId, RuleSet};

/// What a check found, or what the profile lacks for it. One that is for another device finds nothing.
pub(crate) type Outcome = Result<Vec<Diagnosis>, Missing>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Diagnoses {
    pub all: Vec<Diagnosis>,
    /// All of them, the longest first; only the first few are diagnoses.
    pub sequences: Vec<FusibleSequence>,
    pub breakdown: Option<Breakdown>,
    skipped: Vec<Skipped>,
    scale: Scale,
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
    pub(crate) notes: Vec<String>,
    /// With occurrences this is the most that it can be, and their cost decides the rest.
    pub(crate) severity: Severity,
    pub(crate) occurrences: Vec<Occurrence>,
    /// Some of the profile's tasks, whose types and shapes a report for their owner should have.
    pub kernels: Vec<usize>,
    /// In checked files the source rules know better.
    pub(crate) is_for_unchecked_code: bool,
}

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
        let (mut all, mut skipped) = (Vec::new(), Vec::new());
        for (rule, diagnose) in RULES.iter().filter_map(|rule| Some((rule, rule.diagnose?))) {
            match diagnose(&evidence) {
                Ok(found) => {
                    all.extend(found.into_iter().map(|diagnosis| Diagnosis { rule: rule.id, ..diagnosis }))
                }
                Err(missing) => skipped.push(Skipped { rule: rule.id, missing }),
            }
        }
        Self {
            all,
            skipped,
            sequences: evidence.sequences,
            breakdown: evidence.breakdown,
            scale: ledger.scale,
        }
    }

    /// Those of `rules` that could not be checked, by what the profile lacks.
    pub fn skipped(&self, rules: &RuleSet) -> Vec<(Missing, Vec<&'static str>)> {
        let wanted = self.skipped.iter().filter(|skipped| rules.includes(skipped.rule));
        wanted.map(|skipped| (skipped.missing, skipped.rule)).into_group_map().into_iter().sorted().collect()
    }

    /// The rule, the headline and the severity of the gravest diagnosis by one of these rules.
    pub(crate) fn summary_of(&self, rules: &[&str]) -> Option<(&'static str, String, Severity)> {
        let summary = |diagnosis: &Diagnosis| {
            let cost = diagnosis.occurrences.iter().map(|occurrence| occurrence.cost).sum();
            let (headline, severity) = diagnosis
                .headline_and_severity((!diagnosis.occurrences.is_empty()).then_some(&cost), self.scale);
            (diagnosis.rule, headline, severity)
        };
        self.all
            .iter()
            .rev()
            .filter(|diagnosis| rules.contains(&diagnosis.rule))
            .map(summary)
            .max_by_key(|(.., severity)| *severity)
    }

    /// The share of compute time that this rule's diagnoses are about.
    pub(crate) fn share_of(&self, rule: &str) -> Option<f64> {
        let found = self.all.iter().filter(|diagnosis| diagnosis.rule == rule).collect_vec();
        let cost =
            found.iter().flat_map(|diagnosis| &diagnosis.occurrences).map(|occurrence| occurrence.cost).sum();
        (!found.is_empty()).then(|| self.scale.share(&cost))
    }
}

impl Diagnosis {
    pub(crate) fn new(severity: Severity, subject: impl Into<String>) -> Self {
        Self {
            rule: "",
            subject: subject.into(),
            notes: Vec::new(),
            severity,
            occurrences: Vec::new(),
            kernels: Vec::new(),
            is_for_unchecked_code: false,
        }
    }

    pub(crate) fn note(mut self, sentence: impl Into<Option<String>>) -> Self {
        self.notes.extend(sentence.into());
        self
    }

    pub(crate) fn advise(self, sentence: &str) -> Self {
        self.note(sentence.to_owned())
    }

    pub(crate) fn occurring(self, occurrences: impl IntoIterator<Item = Occurrence>) -> Self {
        Self { occurrences: occurrences.into_iter().collect(), ..self }
    }

    /// For the part of it that cost this much.
    fn headline_and_severity(&self, cost: Option<&Cost>, scale: Scale) -> (String, Severity) {
        cost.map_or((self.subject.clone(), self.severity), |cost| {
            let severity = Severity::of_heat(scale.heat(cost)).min(self.severity);
            (format!("{}: {}", self.subject, measure::describe(cost, scale)), severity)
        })
    }
}

//! One problem that a check found.

use hotfuse_attribution::{ChargeId, Cost};
use hotfuse_profile::Nanos;
use serde::{Deserialize, Serialize};

use crate::check::CheckId;
use crate::{Check, Severity};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Diagnosis {
    /// The id of the check that found the problem.
    #[serde(deserialize_with = "Check::deserialize_id")]
    pub rule: CheckId,
    /// What was found.
    pub subject: String,
    /// The figures that follow the subject in the headline, unless the subject contains its own
    /// figures.
    pub figures: Option<String>,
    pub sentences: Vec<Sentence>,
    /// How much the problem matters. If the occurrences have a cost, a small cost lowers this
    /// severity.
    pub severity: Severity,
    /// The wall time that mending the problem could save. A diagnosis with a stake states its own
    /// figures, and its occurrences only say where to show it.
    pub stake: Option<Nanos>,
    /// Indices of the profile's tasks that a report for the kernels' owner should describe.
    pub kernels: Vec<usize>,
    pub(crate) occurrences: Vec<Occurrence>,
    /// Whether the diagnosis is only a guess from operator names. In files that were checked, the
    /// source rules are more reliable than such a guess.
    pub(crate) is_for_unchecked_code: bool,
}

/// A note of one or more whole sentences.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Sentence {
    Explanation(String),
    /// A note that says what to do.
    Advice(String),
}

/// One time that the problem happened.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Occurrence {
    pub(crate) charges: Vec<ChargeId>,
    pub(crate) cost: Cost,
}

impl Diagnosis {
    /// Makes a diagnosis without the id of its check. [`Diagnoses::new`](crate::Diagnoses::new)
    /// fills in the id.
    pub(crate) fn new(severity: Severity, subject: impl Into<String>) -> Self {
        Self {
            rule: "",
            subject: subject.into(),
            figures: None,
            sentences: Vec::new(),
            severity,
            stake: None,
            kernels: Vec::new(),
            occurrences: Vec::new(),
            is_for_unchecked_code: false,
        }
    }

    pub(crate) fn with_figures(mut self, figures: String) -> Self {
        self.figures = Some(figures);
        self
    }

    pub(crate) fn note(mut self, sentence: impl Into<Option<String>>) -> Self {
        self.sentences
            .extend(sentence.into().map(Sentence::Explanation));
        self
    }

    pub(crate) fn advise(mut self, sentence: &str) -> Self {
        self.sentences.push(Sentence::Advice(sentence.to_owned()));
        self
    }

    pub(crate) fn occurring(mut self, occurrences: impl IntoIterator<Item = Occurrence>) -> Self {
        self.occurrences.extend(occurrences);
        self
    }

    pub(crate) fn at_stake(mut self, time: Nanos) -> Self {
        self.stake = Some(time);
        self
    }

    /// The charges of all occurrences.
    pub fn charges(&self) -> impl Iterator<Item = ChargeId> {
        let occurrences = self.occurrences.iter();
        occurrences.flat_map(|occurrence| occurrence.charges.iter().copied())
    }

    /// The cost of all occurrences, or `None` if the problem concerns the run as a whole.
    pub fn cost(&self) -> Option<Cost> {
        if self.occurrences.is_empty() {
            return None;
        }
        Some(
            self.occurrences
                .iter()
                .map(|occurrence| occurrence.cost)
                .sum(),
        )
    }
}

//! What a rule returns: the code that it matched, and the replacements that it can offer.
//!
//! In the sentences here, `$7` stands for a value. That is how a [`ValueId`] formats.

use hotfuse_semantic::flow::ValueId;
use hotfuse_syntax::TextRange;
use itertools::Itertools;

pub(crate) use crate::candidate::{CandidateFix, FusedCall};
use crate::dtypes::Coverage;
use crate::function::FunctionModel;

pub(crate) struct Match {
    /// What was found: `Unfused RMSNorm`.
    pub(crate) subject: String,
    /// The operators that it is about.
    pub(crate) values: Vec<ValueId>,
    /// Whether they are a chain that one operator can replace.
    pub(crate) is_chain: bool,
    /// Where to show it, and to count cost, if not at the values.
    pub(crate) range: Option<TextRange>,
    /// Sentences.
    pub(crate) notes: Vec<String>,
    pub(crate) has_low_gain: bool,
    /// The class of the optimizer that it is about, if the function makes that and does not step it.
    pub(crate) idle_optimizer: Option<String>,
    /// The better first.
    pub(crate) offers: Vec<CandidateFix>,
}

impl Match {
    pub(crate) fn new(subject: impl Into<String>, values: &[ValueId]) -> Self {
        Self {
            subject: subject.into(),
            values: values.iter().copied().sorted().dedup().collect(),
            is_chain: false,
            range: None,
            notes: Vec::new(),
            has_low_gain: false,
            idle_optimizer: None,
            offers: Vec::new(),
        }
    }

    pub(crate) fn unfused(name: &str, chain: &[ValueId]) -> Self {
        Self {
            is_chain: true,
            ..Self::new(format!("Unfused {name}"), chain)
        }
    }

    pub(crate) fn at(self, range: TextRange) -> Self {
        Self {
            range: Some(range),
            ..self
        }
    }

    pub(crate) fn note(mut self, sentence: impl Into<String>) -> Self {
        self.notes.push(sentence.into());
        self
    }

    /// `reason` completes "Expect little gain: ...".
    pub(crate) fn low_gain<'a>(self, reason: impl Into<Option<&'a str>>) -> Self {
        match reason.into() {
            Some(reason) => Self {
                has_low_gain: true,
                ..self.note(format!("Expect little gain: {reason}."))
            },
            None => self,
        }
    }

    pub(crate) fn with_fix(mut self, candidate: impl Into<Option<CandidateFix>>) -> Self {
        self.offers.extend(candidate.into());
        self
    }

    /// Of the readings that share an operator, keeps the one with the best fix, or else the widest.
    pub(crate) fn best_readings(model: &FunctionModel<'_>, mut readings: Vec<Self>) -> Vec<Self> {
        let n_operators = |matched: &Self| {
            matched
                .values
                .iter()
                .filter(|&&id| model.uncast(id) == id)
                .count()
        };
        readings.sort_by_cached_key(|matched| {
            let best = matched
                .offers
                .iter()
                .find(|candidate| candidate.change.is_ok());
            let coverage = best.map(|candidate| candidate.coverage.min(Coverage::Uniform));
            // A fix that goes on reading `self.temperature` is right whatever that becomes.
            let keeps_constants = best.is_some_and(|candidate| !candidate.drops_a_constant);
            std::cmp::Reverse((
                best.is_some(),
                keeps_constants,
                n_operators(matched),
                coverage,
                matched.values.len(),
            ))
        });
        let mut kept: Vec<Self> = Vec::new();
        for reading in readings {
            if !kept.iter().any(|better| better.overlaps(model, &reading)) {
                kept.push(reading);
            }
        }
        kept
    }

    pub(crate) fn overlaps(&self, model: &FunctionModel<'_>, other: &Self) -> bool {
        self.values
            .iter()
            .any(|&id| model.uncast(id) == id && other.values.contains(&id))
    }
}

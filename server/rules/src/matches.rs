//! What a rule returns: the code that it matched, and the fixes that it proposes.
//!
//! In the sentences of a match, a placeholder such as `$7` stands for the source text of a value.
//! Formatting a [`ValueId`] writes its placeholder.

use std::cmp::Reverse;

use foldhash::HashSet;
use hotfuse_attribution::Cost;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;
use itertools::Itertools;

pub(crate) use crate::candidate::{CandidateFix, FusedCall};
use crate::dtypes::Coverage;
use crate::function::FunctionModel;
use crate::measure::Stated;

pub(crate) struct Match {
    /// What was found, such as `Unfused RMSNorm`.
    pub(crate) subject: String,
    /// The values that the match is about, in evaluation order.
    pub(crate) values: Vec<ValueId>,
    /// Whether the values are a chain that one operator can replace.
    pub(crate) is_chain: bool,
    /// Where to show the match and to count its cost, if not at its values.
    pub(crate) range: Option<TextRange>,
    /// Expressions in other functions of the file, whose cost counts too.
    pub(crate) elsewhere: Vec<TextRange>,
    /// Whole sentences for the finding's message.
    pub(crate) notes: Vec<String>,
    pub(crate) has_low_gain: bool,
    /// The class of an optimizer that the function makes but does not step. The cost of such a
    /// match is looked up by this class.
    pub(crate) idle_optimizer: Option<String>,
    pub(crate) costing: Costing,
    /// Figures that take the place of the code's compute time.
    pub(crate) stated: Option<Stated>,
    /// The fixes that the rule proposes, with the best one first.
    pub(crate) candidates: Vec<CandidateFix>,
}

/// Where the cost of a match comes from.
#[derive(Clone, Copy)]
pub(crate) enum Costing {
    /// The matched code has the cost.
    ByCode,
    /// The matched code only sets up the work, which the rule has measured.
    Measured(Cost),
    /// The matched code only sets up the work, which the profile does not show.
    Unmeasured,
}

/// How good one reading of a chain is. An earlier field counts for more than all later ones.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Merit {
    has_fix: bool,
    /// Whether the best fix keeps reading every attribute and global that the chain reads. A fix
    /// that keeps reading `self.temperature`, for example, stays right when that value changes.
    keeps_constants: bool,
    n_operators: usize,
    coverage: Option<Coverage>,
    /// The number of matched values. Unlike `n_operators`, this number includes casts.
    n_values: usize,
}

impl Match {
    pub(crate) fn new(subject: impl Into<String>, values: &[ValueId]) -> Self {
        Self {
            subject: subject.into(),
            values: values.iter().copied().sorted().dedup().collect(),
            is_chain: false,
            range: None,
            elsewhere: Vec::new(),
            notes: Vec::new(),
            has_low_gain: false,
            idle_optimizer: None,
            costing: Costing::ByCode,
            stated: None,
            candidates: Vec::new(),
        }
    }

    /// Makes a match for a chain that one operator can replace. The message calls that operator
    /// `name`.
    pub(crate) fn unfused(name: &str, chain: &[ValueId]) -> Self {
        Self {
            is_chain: true,
            ..Self::new(format!("Unfused {name}"), chain)
        }
    }

    pub(crate) fn at(mut self, range: TextRange) -> Self {
        self.range = Some(range);
        self
    }

    /// Gives the match the cost of the work that its code sets up.
    pub(crate) fn costing(mut self, cost: Option<Cost>) -> Self {
        self.costing = cost.map_or(Costing::Unmeasured, Costing::Measured);
        self
    }

    pub(crate) fn note(mut self, sentence: impl Into<String>) -> Self {
        self.notes.push(sentence.into());
        self
    }

    /// Lowers the severity. `reason` completes "Expect little gain: ...".
    pub(crate) fn low_gain(mut self, reason: &str) -> Self {
        self.has_low_gain = true;
        self.note(format!("Expect little gain: {reason}."))
    }

    pub(crate) fn low_gain_if(self, applies: bool, reason: &str) -> Self {
        if applies { self.low_gain(reason) } else { self }
    }

    pub(crate) fn with_fix(mut self, candidate: impl Into<Option<CandidateFix>>) -> Self {
        self.candidates.extend(candidate.into());
        self
    }

    /// Where several readings share an operator, keeps only the reading with the best fix. If the
    /// fixes do not decide, keeps the reading with the most operators.
    ///
    /// A reading is one way to delimit a chain: an RMSNorm can be read with or without its weight.
    pub(crate) fn best_readings(
        model: &FunctionModel<'_>,
        readings: impl IntoIterator<Item = Self>,
    ) -> Vec<Self> {
        let mut readings = Vec::from_iter(readings);
        readings.sort_by_cached_key(|reading| Reverse(reading.merit(model)));
        let mut taken = HashSet::default();
        readings.retain(|reading| {
            let is_free = !reading.values.iter().any(|id| taken.contains(id));
            if is_free {
                taken.extend(reading.operators(model));
            }
            is_free
        });
        readings
    }

    /// Whether only a reading with at least as many operators can be better than this one.
    pub(crate) fn beats_shorter_readings(&self, model: &FunctionModel<'_>) -> bool {
        self.merit(model).keeps_constants
    }

    pub(crate) fn overlaps(&self, model: &FunctionModel<'_>, other: &Self) -> bool {
        self.operators(model).any(|id| other.values.contains(&id))
    }

    /// How many operators the match covers, not counting casts and the choices between arms.
    pub(crate) fn n_operators(&self, model: &FunctionModel<'_>) -> usize {
        let is_choice = |id| matches!(model.op(id), Op::Select { .. });
        self.operators(model).filter(|&id| !is_choice(id)).count()
    }

    /// The values other than casts. Two chains may share a cast without overlapping.
    fn operators(&self, model: &FunctionModel<'_>) -> impl Iterator<Item = ValueId> {
        self.values
            .iter()
            .copied()
            .filter(|&id| model.uncast(id) == id)
    }

    fn merit(&self, model: &FunctionModel<'_>) -> Merit {
        let best = self
            .candidates
            .iter()
            .find(|candidate| !candidate.is_refused());
        Merit {
            has_fix: best.is_some(),
            keeps_constants: best.is_some_and(|candidate| !candidate.drops_a_constant),
            n_operators: self.operators(model).count(),
            coverage: best.map(|candidate| candidate.coverage.min(Coverage::Uniform)),
            n_values: self.values.len(),
        }
    }
}

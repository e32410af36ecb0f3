//! Recognises a formula by what it computes, however it is spelled.
//!
//! A probe gives some value `x` a few rows of numbers, and evaluates every value that the code
//! derives from `x`. A rule then compares each step with its own formula. Two different formulas do
//! not agree on dozens of arbitrary numbers, so a wrong constant or a misplaced `eps` cannot match.

mod evaluate;

use std::collections::{BTreeMap, BTreeSet};

use hotfuse_ops::{Operator, OperatorSet};
use hotfuse_semantic::flow::{Op, ValueId};

use crate::function::FunctionModel;

pub(crate) const WIDTH: usize = 7;
pub(crate) type Row = [f64; WIDTH];

/// Sample rows whose means, spreads and lengths lie both above and below the number that a probe
/// uses as `eps`.
pub(crate) const ORDINARY_ROWS: &[Row] = &[
    [0.31, -1.27, 2.09, 0.83, -0.46, 1.58, -2.71],
    [4.13, 2.87, 5.29, 3.61, 6.02, 1.94, 3.17],
    [0.021, -0.083, 0.057, 0.112, -0.034, 0.069, 0.008],
];

/// This relative error lets `1.41421` pass for the root of two, but not `0.0447` for `0.044715`.
const TOLERANCE: f64 = 1.5e-6;

/// The most steps that are evaluated from one `x`. Real formulas have far fewer, so the limit only
/// keeps generated code cheap.
const MAX_STEPS: usize = 48;
/// How many operators a probe walks back from one of its `triggers` in search of `x`.
const MAX_REACH: usize = 8;

/// Describes the formulas to look for, and holds the sample numbers to evaluate them on.
pub(crate) struct Probe {
    pub(crate) rows: &'static [Row],
    /// Every formula that is looked for has one of these operators.
    pub(crate) triggers: &'static [Operator],
    /// The other operators that a formula may have, beside arithmetic.
    pub(crate) functions: &'static [Operator],
    /// How many inputs other than `x` a formula may have.
    pub(crate) max_sides: usize,
}

/// A value that is a function of `x`.
#[derive(Clone)]
pub(crate) struct Formula {
    pub(crate) root: ValueId,
    pub(crate) x: ValueId,
    /// Every operator from `x` to `root`.
    pub(crate) chain: Vec<ValueId>,
    /// The one axis that all reductions in the chain are along.
    pub(crate) axis: Option<ValueId>,
    pub(crate) layout: RowShape,
    pub(crate) sides: Vec<Side>,
    /// The value for each of the probe's rows. A reduced row repeats its one number.
    rows: Vec<Row>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RowShape {
    Number,
    /// The value is reduced with `keepdim`.
    Kept,
    /// The value has the shape of `x`.
    Full,
    /// The value is reduced without `keepdim`, so it no longer lines up with `x`.
    Dropped,
}

/// An input other than `x`, with the sample numbers that the probe gives that input.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Side {
    pub(crate) id: ValueId,
    pub(crate) row: Row,
    /// Whether the input is a small number, or is combined only with reduced values, as `eps` is.
    pub(crate) is_scalar: bool,
    /// Whether the code leaves the input out when it is `None`.
    pub(crate) is_optional: bool,
}

impl Probe {
    /// The steps that end in this function, from every `x` that leads to a trigger.
    pub(crate) fn run(&self, model: &FunctionModel<'_>) -> Vec<Formula> {
        let mut steps = self.run_with_helpers(model);
        steps.retain(|step| step.is_own(model));
        steps
    }

    /// Like [`Self::run`], but also returns the steps that end in an inlined helper.
    pub(crate) fn run_with_helpers(&self, model: &FunctionModel<'_>) -> Vec<Formula> {
        self.inputs(model)
            .into_iter()
            .flat_map(|x| self.explore(model, x))
            .collect()
    }

    /// The values that are worth trying as `x`.
    fn inputs(&self, model: &FunctionModel<'_>) -> BTreeSet<ValueId> {
        let mut front: Vec<_> = model
            .flow
            .ids()
            .filter_map(|id| model.input_of(id, self.triggers))
            .collect();
        let mut inputs = BTreeSet::new();
        for _ in 0..MAX_REACH {
            front.retain(|&id| !model.kinds.of(id).is_number() && inputs.insert(id));
            front = front
                .into_iter()
                .flat_map(|id| self.operands(model, id))
                .collect();
        }
        inputs
    }

    fn operands(&self, model: &FunctionModel<'_>, id: ValueId) -> Vec<ValueId> {
        match model.op(id) {
            Op::Binary(_, left, right) => vec![*left, *right],
            Op::Cast(input, _) | Op::Negate(input) => vec![*input],
            Op::Torch(operator, arguments) if self.allows(*operator) => {
                arguments[0].into_iter().collect()
            }
            _ => Vec::new(),
        }
    }

    fn allows(&self, operator: Operator) -> bool {
        self.triggers.has(operator) || self.functions.has(operator)
    }

    fn explore(&self, model: &FunctionModel<'_>, x: ValueId) -> Vec<Formula> {
        let start = Formula {
            root: x,
            x,
            chain: Vec::new(),
            axis: None,
            layout: RowShape::Full,
            sides: Vec::new(),
            rows: self.rows.to_vec(),
        };
        // The source may repeat an expression such as `self.x` or `x[0]`. Every repetition counts
        // as the same `x`.
        let copies = match model.op(x) {
            Op::Attribute(..) | Op::Index(..) | Op::Cast(..) | Op::Outer(_) => model.flow.copies(x),
            _ => &[x],
        };
        if copies.len() >= MAX_STEPS {
            return Vec::new();
        }
        let mut state = Exploration {
            probe: self,
            model,
            x,
            steps: copies.iter().map(|&id| (id, start.clone())).collect(),
            sides: Vec::new(),
        };
        let mut pending: BTreeSet<_> = copies
            .iter()
            .flat_map(|&id| model.users(id))
            .copied()
            .collect();
        while state.steps.len() < MAX_STEPS
            && let Some(id) = pending.pop_first()
        {
            if let Some(step) = state.evaluate(id)
                && step.sides.len() <= self.max_sides
                && !copies.contains(&id)
            {
                pending.extend(model.users(id));
                state.steps.insert(id, step);
            }
        }
        let is_pair = |step: &Formula| {
            model
                .input_of(
                    step.root,
                    [Operator::VarMean, Operator::StdMean, Operator::Max],
                )
                .is_some()
        };
        state
            .steps
            .into_values()
            .filter(|step| !step.chain.is_empty() && !is_pair(step))
            .collect()
    }
}

/// The evaluation of all that is derived from one `x`.
struct Exploration<'a> {
    probe: &'a Probe,
    model: &'a FunctionModel<'a>,
    x: ValueId,
    steps: BTreeMap<ValueId, Formula>,
    sides: Vec<Side>,
}

impl Formula {
    /// Whether `formula` gives this step for each of the probe's rows.
    pub(crate) fn computes(&self, probe: &Probe, formula: impl Fn(&Row) -> Row) -> bool {
        probe.rows.iter().zip(&self.rows).all(|(x, found)| {
            itertools::izip!(x, found, formula(x)).all(|(x, found, wanted)| {
                // A naively written formula can overflow on large inputs where the fused operator
                // does not. Such an overflow is no mismatch.
                !found.is_finite() && x.abs() > 100.0
                    || (found - wanted).abs() <= TOLERANCE * wanted.abs().max(x.abs()).max(1.0)
            })
        })
    }

    /// How many operators the chain has, not counting casts.
    pub(crate) fn n_operators(&self, model: &FunctionModel<'_>) -> usize {
        self.chain
            .iter()
            .filter(|&&id| matches!(model.op(id), Op::Binary(..) | Op::Torch(..) | Op::Negate(_)))
            .count()
    }

    pub(crate) fn uses(&self, model: &FunctionModel<'_>, functions: impl OperatorSet) -> bool {
        self.chain
            .iter()
            .any(|&id| model.input_of(id, functions).is_some())
    }

    /// Whether the chain's calls of `detach` leave its gradient as it is. That holds for a maximum
    /// that is subtracted and added back, if every use of the maximum is detached.
    pub(crate) fn keeps_gradients(&self, model: &FunctionModel<'_>) -> bool {
        let unreduced = |id: &ValueId| match *model.op(*id) {
            Op::Attribute(input, _)
            | Op::Cast(input, _)
            | Op::Index(input, _)
            | Op::Negate(input) => Some(input),
            _ => model.input_of(
                *id,
                [
                    Operator::Detach,
                    Operator::Reshape,
                    Operator::Squeeze,
                    Operator::Unsqueeze,
                    Operator::View,
                ],
            ),
        };
        let is_detached_maximum = |operand: ValueId| {
            let path: Vec<_> = std::iter::successors(Some(operand), unreduced).collect();
            model.input_of(*path.last()?, [Operator::Amax, Operator::Max])?;
            Some(
                path.iter()
                    .any(|&id| model.input_of(id, Operator::Detach).is_some()),
            )
        };
        let arithmetic = self.chain.iter().filter(|&&id| {
            matches!(model.op(id), Op::Binary(..))
                || model.input_of(id, [Operator::Exp, Operator::Log]).is_some()
        });
        let uses: Vec<_> = arithmetic
            .flat_map(|&id| model.op(id).operands())
            .filter_map(is_detached_maximum)
            .collect();
        !self.uses(model, Operator::Detach)
            || !uses.is_empty() && uses.iter().all(|&is_detached| is_detached)
    }

    /// Whether the formula ends in this function. A formula whose last operator is in an inlined
    /// helper belongs to the helper.
    pub(crate) fn is_own(&self, model: &FunctionModel<'_>) -> bool {
        let last = self
            .chain
            .iter()
            .rfind(|&&id| !matches!(model.op(id), Op::Cast(..) | Op::Select { .. }));
        model.is_own(self.root) && last.is_some_and(|&id| !model.is_from_helper(id))
    }
}

pub(crate) fn sum(row: &Row) -> f64 {
    row.iter().sum()
}

pub(crate) fn mean(row: &Row) -> f64 {
    sum(row) / WIDTH as f64
}

pub(crate) fn log_sum_exp(row: &Row) -> f64 {
    sum(&row.map(f64::exp)).ln()
}

pub(crate) fn length(row: &Row) -> f64 {
    sum(&row.map(|x| x * x)).sqrt()
}

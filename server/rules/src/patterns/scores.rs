//! What is done to scores on their way into a softmax: scaling, biases and masks.

use hotfuse_ops::{Arg, Operator};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator::{Add, Div, Mul, Sub};
use hotfuse_syntax::ast::Comparison;

use super::masks::Mask;
use crate::function::FunctionModel;
use crate::rewrite::code::{Build, Code};

/// A fill this low is meant to leave nothing after a softmax.
const HIDING: f64 = -1e4;
/// No score comes near a fill this low, however it is scaled.
const DEEP: f64 = -1e8;
const MAX_STEPS: usize = 12;

#[derive(Clone)]
pub(crate) struct Scores {
    pub(crate) input: ValueId,
    /// In the order in which they are done.
    pub(crate) steps: Vec<(Step, Option<Test>)>,
    pub(crate) chain: Vec<ValueId>,
}

#[derive(Clone, Copy)]
pub(crate) enum Step {
    Totals(Factor),
    Bias(ValueId),
    Hide(Mask),
}

#[derive(Clone, Copy)]
pub(crate) struct Factor {
    pub(crate) value: ValueId,
    pub(crate) divides: bool,
}

/// The condition under which a step is done.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Test {
    value: ValueId,
    is_negated: bool,
}

impl Test {
    /// Code that is `then` under this condition.
    pub(crate) fn choose(self, then: Code, otherwise: Code) -> Code {
        if self.is_negated {
            otherwise.if_else(self.value, then)
        } else {
            then.if_else(self.value, otherwise)
        }
    }

    /// `x`, if it is `x is not None`.
    pub(crate) fn tested_for_none(self, body: &FunctionModel<'_>) -> Option<ValueId> {
        let wanted = if self.is_negated {
            Comparison::Is
        } else {
            Comparison::IsNot
        };
        let Op::Compare(comparison, tested, none) = *body.op(self.value) else {
            return None;
        };
        (comparison == wanted && *body.op(none) == Op::None).then_some(tested)
    }
}

impl Factor {
    /// Each way to read `id` as a tensor that is scaled.
    pub(crate) fn readings(body: &FunctionModel<'_>, id: ValueId) -> Vec<(ValueId, Self)> {
        match *body.op(id) {
            Op::Binary(Div, tensor, value) => vec![(
                tensor,
                Self {
                    value,
                    divides: true,
                },
            )],
            _ => body
                .commuted(id, Mul)
                .into_iter()
                .map(|(tensor, value)| {
                    (
                        tensor,
                        Self {
                            value,
                            divides: false,
                        },
                    )
                })
                .collect(),
        }
    }

    /// `scaled * factor` or `scaled / factor`.
    pub(crate) fn applied_to(self, scaled: Code, test: Option<Test>) -> Code {
        scaled.binary(if self.divides { Div } else { Mul }, self.code(test))
    }

    /// The factor, which is 1.0 where its `test` fails.
    fn code(self, test: Option<Test>) -> Code {
        match test {
            Some(test) => test.choose(self.value.into(), Code::Float(1.0)).grouped(),
            None => self.value.into(),
        }
    }
}

/// Code for the product of these factors, as a float.
pub(crate) fn product(factors: impl IntoIterator<Item = (Factor, Option<Test>)>) -> Code {
    let mut factors = factors.into_iter().peekable();
    let mut product = match factors.next_if(|(factor, _)| !factor.divides) {
        Some((factor, test)) => factor.code(test),
        None => Code::Float(1.0),
    };
    for (factor, test) in factors {
        product = factor.applied_to(product, test);
    }
    product
}

impl Scores {
    /// Follows `id` back to a value that `is_input`.
    pub(crate) fn behind(
        body: &FunctionModel<'_>,
        id: ValueId,
        is_input: &dyn Fn(ValueId) -> bool,
    ) -> Option<Self> {
        Self::within(body, id, is_input, MAX_STEPS)
    }

    fn within(
        body: &FunctionModel<'_>,
        id: ValueId,
        is_input: &dyn Fn(ValueId) -> bool,
        n_steps: usize,
    ) -> Option<Self> {
        if is_input(id) {
            return Some(Self {
                input: id,
                steps: Vec::new(),
                chain: Vec::new(),
            });
        }
        let n_steps = n_steps.checked_sub(1)?;
        if let Op::Select {
            test,
            then,
            otherwise,
        } = *body.op(id)
        {
            return [(then, otherwise, false), (otherwise, then, true)]
                .into_iter()
                .find_map(|(longer, shorter, is_negated)| {
                    let arm = Self::within(body, longer, &|id| id == shorter, n_steps)
                        .filter(|arm| arm.steps.iter().all(|(_, test)| test.is_none()))?;
                    let mut scores = Self::within(body, shorter, is_input, n_steps)?;
                    scores.steps.extend(arm.steps.into_iter().map(|(step, _)| {
                        (
                            step,
                            Some(Test {
                                value: test,
                                is_negated,
                            }),
                        )
                    }));
                    scores.chain.extend(arm.chain.into_iter().chain([id]));
                    Some(scores)
                });
        }
        last_steps(body, id)
            .into_iter()
            .find_map(|(before, step, extra)| {
                let mut scores = Self::within(body, before, is_input, n_steps)?;
                scores.steps.extend(step.map(|step| (step, None)));
                scores.chain.extend(extra.into_iter().chain([id]));
                Some(scores)
            })
    }

    pub(crate) fn factors(&self) -> impl Iterator<Item = (Factor, Option<Test>)> {
        self.steps.iter().filter_map(|&(step, test)| {
            if let Step::Totals(factor) = step {
                Some((factor, test))
            } else {
                None
            }
        })
    }
}

/// Each way to read `id`: the scores before it, what it does to them, and the operators that only it needs.
fn last_steps(body: &FunctionModel<'_>, id: ValueId) -> Vec<(ValueId, Option<Step>, Vec<ValueId>)> {
    let hide = |scores: Option<ValueId>, mask: Option<ValueId>, hides, fill: Option<ValueId>| {
        lowest(body, fill?, 0).filter(|&fill| fill <= HIDING)?;
        Some((
            scores?,
            Some(Step::Hide(Mask {
                value: mask?,
                hides,
            })),
            Vec::new(),
        ))
    };
    match *body.op(id) {
        Op::Cast(input, _) => vec![(input, None, Vec::new())],
        Op::Torch(Operator::MaskedFill, ref slots) => {
            Vec::from_iter(hide(slots[0], slots[1], true, slots[2]))
        }
        Op::Torch(Operator::Where, ref slots) => hide(slots[1], slots[0], false, slots[2])
            .into_iter()
            .chain(hide(slots[2], slots[0], true, slots[1]))
            .collect(),
        Op::Binary(Sub, scores, shift) => {
            Vec::from_iter(row_maximum(body, shift, scores).map(|chain| (scores, None, chain)))
        }
        Op::Binary(Add, ..) => {
            let biased = body
                .commuted(id, Add)
                .into_iter()
                .filter(|&(_, bias)| !body.kinds.of(bias).is_number());
            biased
                .map(|(scores, bias)| (scores, Some(Step::Bias(bias)), Vec::new()))
                .collect()
        }
        _ => {
            let is_scalar = |factor: &Factor| {
                body.is_python_number(factor.value) != Some(false)
                    || body.rank(factor.value) == Some(0)
                    || body.seen_to(factor.value, |tensor| tensor.shape == [1]) == Some(true)
                    || body.constant(factor.value).is_some()
            };
            let is_positive = |factor: &Factor| {
                body.constant(factor.value)
                    .is_none_or(|number| number > 0.0)
            };
            let scaled = Factor::readings(body, id)
                .into_iter()
                .filter(|(_, factor)| is_scalar(factor) && is_positive(factor));
            scaled
                .map(|(scores, factor)| (scores, Some(Step::Totals(factor)), Vec::new()))
                .collect()
        }
    }
}

/// The operators of `scores.amax(-1, keepdim=True)` and its like, which a softmax does not notice.
fn row_maximum(body: &FunctionModel<'_>, id: ValueId, scores: ValueId) -> Option<Vec<ValueId>> {
    let inner = match body.op(id) {
        Op::Index(pair, indices)
            if body.is_number(*indices.first()?, 0.0)
                && body.input_of(*pair, Operator::Max).is_some() =>
        {
            *pair
        }
        Op::Attribute(pair, name) if name == "values" => *pair,
        Op::Torch(Operator::Detach, arguments) => arguments[0]?,
        _ => {
            let is_of_rows = body.flag(id, Arg::Keepdim, false)?
                && body.is_last_axis(scores, body.argument(id, Arg::Dim)?);
            return (body.input_of(id, [Operator::Amax, Operator::Max])? == scores && is_of_rows)
                .then(|| vec![id]);
        }
    };
    Some([row_maximum(body, inner, scores)?, vec![id]].concat())
}

/// Whether one of these operators hides scores by a number that real scores can reach.
pub(crate) fn has_shallow_fill(body: &FunctionModel<'_>, chain: &[ValueId]) -> bool {
    let fillings = chain.iter().filter(|&&id| {
        body.input_of(id, [Operator::MaskedFill, Operator::Where])
            .is_some()
    });
    let mut fills = fillings
        .flat_map(|&id| body.op(id).operands())
        .filter_map(|operand| lowest(body, operand, 0));
    fills.any(|fill| DEEP < fill && fill <= HIDING)
}

/// The number that a fill is, or one that it is at most.
fn lowest(body: &FunctionModel<'_>, id: ValueId, depth: usize) -> Option<f64> {
    let is_limit = |id, wanted| matches!(body.op(id), Op::Attribute(info, name) if name == wanted && body.flow.callee_path(*info) == Some("torch.finfo"));
    let inner = match *body.op(id) {
        _ if is_limit(id, "min") => return Some(f64::MIN),
        Op::Negate(largest) if is_limit(largest, "max") => return Some(f64::MIN),
        Op::Cast(input, _) => Some(input),
        _ => match body.flow.callee_path(id) {
            Some("torch.tensor") => body.flow.passed(id, "data", Some(0)),
            Some("torch.full" | "torch.full_like") => body.flow.passed(id, "fill_value", Some(1)),
            _ => body.subject_of(id, Operator::To),
        },
    };
    body.constant(id)
        .or_else(|| lowest(body, inner.filter(|_| depth < 4)?, depth + 1))
}

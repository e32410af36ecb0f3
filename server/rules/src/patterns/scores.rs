//! What is done to scores on their way into a softmax: scaling, biases and masks.

use hotfuse_ops::{Arg, Operator};
use hotfuse_rewrite::code::{Build, Code};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator::{Add, Div, Mul, Sub};
use hotfuse_syntax::ast::Comparison;

use super::masks::Mask;
use crate::conditions::Claim;
use crate::function::FunctionModel;

/// A fill value at or below this number is meant to hide a score, so that the softmax gives the
/// score a weight of zero.
const HIDING: f64 = -1e4;
/// No real score comes near a fill value at or below this number, however the score is scaled.
const DEEP: f64 = -1e8;
/// The most operators between a product and its softmax. Each operator may have several readings,
/// and all of them are tried.
const MAX_STEPS: usize = 12;

#[derive(Clone)]
pub(crate) struct Scores {
    pub(crate) input: ValueId,
    /// The adjustments of the input, in order. An adjustment that is conditional comes with its
    /// condition.
    pub(crate) steps: Vec<(Adjustment, Option<Switch>)>,
    pub(crate) chain: Vec<ValueId>,
}

#[derive(Clone, Copy)]
pub(crate) enum Adjustment {
    Scale(Factor),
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
pub(crate) struct Switch {
    value: ValueId,
    is_negated: bool,
}

impl Switch {
    pub(crate) fn new(test: ValueId, is_negated: bool) -> Self {
        Self {
            value: test,
            is_negated,
        }
    }

    /// Code for a conditional expression that is `then` under this condition.
    pub(crate) fn choose(self, then: Code, otherwise: Code) -> Code {
        if self.is_negated {
            otherwise.if_else(self.value, then)
        } else {
            then.if_else(self.value, otherwise)
        }
    }

    /// Finds `x`, if this condition is `x is not None`.
    pub(crate) fn tested_for_none(self, model: &FunctionModel<'_>) -> Option<ValueId> {
        let wanted = if self.is_negated {
            Comparison::Is
        } else {
            Comparison::IsNot
        };
        let Op::Compare(comparison, tested, none) = *model.op(self.value) else {
            return None;
        };
        (comparison == wanted && *model.op(none) == Op::None).then_some(tested)
    }
}

impl Factor {
    /// Each way to read `id` as a tensor that is scaled.
    pub(crate) fn readings(model: &FunctionModel<'_>, id: ValueId) -> Vec<(ValueId, Self)> {
        let (operands, divides) = match *model.op(id) {
            Op::Binary(Div, tensor, value) => (vec![(tensor, value)], true),
            _ => (model.commuted(id, Mul), false),
        };
        operands
            .into_iter()
            .map(|(tensor, value)| (tensor, Self { value, divides }))
            .collect()
    }

    /// `scaled * factor` or `scaled / factor`.
    pub(crate) fn applied_to(self, scaled: Code, test: Option<Switch>) -> Code {
        scaled.binary(if self.divides { Div } else { Mul }, self.code(test))
    }

    /// The factor, which is 1.0 where its `test` fails.
    fn code(self, test: Option<Switch>) -> Code {
        match test {
            Some(test) => test.choose(self.value.into(), Code::Float(1.0)).grouped(),
            None => self.value.into(),
        }
    }
}

/// Code for the product of these factors, as a float.
pub(crate) fn product(factors: impl IntoIterator<Item = (Factor, Option<Switch>)>) -> Code {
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
    /// Follows `id` back to a value for which `is_input` is true, and collects the steps between
    /// the two.
    pub(crate) fn behind(
        model: &FunctionModel<'_>,
        id: ValueId,
        is_input: &dyn Fn(ValueId) -> bool,
    ) -> Option<Self> {
        Self::within(model, id, is_input, MAX_STEPS)
    }

    fn within(
        model: &FunctionModel<'_>,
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
        } = *model.op(id)
        {
            // One arm of the choice applies further steps to the value of the other arm. Those
            // steps depend on the choice's condition.
            let with_arm = |longer, shorter, is_negated| {
                let arm = Self::within(model, longer, &|id| id == shorter, n_steps)?;
                if arm.steps.iter().any(|(_, test)| test.is_some()) {
                    return None;
                }
                let test = Some(Switch::new(test, is_negated));
                let mut scores = Self::within(model, shorter, is_input, n_steps)?;
                scores
                    .steps
                    .extend(arm.steps.into_iter().map(|(step, _)| (step, test)));
                scores.chain.extend(arm.chain.into_iter().chain([id]));
                Some(scores)
            };
            return with_arm(then, otherwise, false).or_else(|| with_arm(otherwise, then, true));
        }
        last_steps(model, id).into_iter().find_map(|last| {
            let mut scores = Self::within(model, last.before, is_input, n_steps)?;
            scores.steps.extend(last.step.map(|step| (step, None)));
            scores
                .chain
                .extend(last.own_operators.into_iter().chain([id]));
            Some(scores)
        })
    }

    pub(crate) fn factors(&self) -> impl Iterator<Item = (Factor, Option<Switch>)> {
        self.steps.iter().filter_map(|&(step, test)| {
            if let Adjustment::Scale(factor) = step {
                Some((factor, test))
            } else {
                None
            }
        })
    }
}

/// One reading of the operator that scores came out of.
struct LastStep {
    /// The scores before the operator.
    before: ValueId,
    /// How the operator adjusts the scores. `None` if the operator does not change the result of a
    /// softmax.
    step: Option<Adjustment>,
    /// The operators that run only to serve this step, such as the row maximum that the step
    /// subtracts.
    own_operators: Vec<ValueId>,
}

impl LastStep {
    fn new(before: ValueId, step: Adjustment) -> Self {
        Self {
            before,
            step: Some(step),
            own_operators: Vec::new(),
        }
    }

    fn unnoticed(before: ValueId, own_operators: Vec<ValueId>) -> Self {
        Self {
            before,
            step: None,
            own_operators,
        }
    }
}

/// Each way to read `id` as one step on earlier scores.
fn last_steps(model: &FunctionModel<'_>, id: ValueId) -> Vec<LastStep> {
    let hide = |scores: Option<ValueId>, mask: Option<ValueId>, hides, fill: Option<ValueId>| {
        lowest(model, fill?).filter(|&fill| fill <= HIDING)?;
        let mask = Mask {
            value: mask?,
            hides,
        };
        Some(LastStep::new(scores?, Adjustment::Hide(mask)))
    };
    match *model.op(id) {
        Op::Cast(input, _) => vec![LastStep::unnoticed(input, Vec::new())],
        Op::Torch(Operator::MaskedFill, ref slots) => {
            Vec::from_iter(hide(slots[0], slots[1], true, slots[2]))
        }
        Op::Torch(Operator::Where, ref slots) => hide(slots[1], slots[0], false, slots[2])
            .into_iter()
            .chain(hide(slots[2], slots[0], true, slots[1]))
            .collect(),
        Op::Torch(Operator::Reshape | Operator::View, _) => Vec::from_iter(
            regrouping(model, id).map(|(scores, _)| LastStep::unnoticed(scores, Vec::new())),
        ),
        Op::Call { .. } => Vec::from_iter(unseen_masking(model, id).map(|call| {
            let mask = Mask {
                value: call.mask,
                hides: true,
            };
            LastStep::new(call.scores, Adjustment::Hide(mask))
        })),
        Op::Binary(Sub, scores, shift) => Vec::from_iter(
            row_maximum(model, shift, scores).map(|chain| LastStep::unnoticed(scores, chain)),
        ),
        Op::Binary(Add, ..) => {
            let biased = model
                .commuted(id, Add)
                .into_iter()
                .filter(|&(_, bias)| !model.kinds.of(bias).is_number());
            biased
                .map(|(scores, bias)| LastStep::new(scores, Adjustment::Bias(bias)))
                .collect()
        }
        _ => {
            let is_scalar = |factor: &Factor| {
                !model.is_python_number(factor.value).is_no()
                    || model.rank(factor.value) == Some(0)
                    || model
                        .seen_to(factor.value, |tensor| tensor.shape == [1])
                        .is_yes()
                    || model.constant(factor.value).is_some()
            };
            let is_positive = |factor: &Factor| {
                model
                    .constant(factor.value)
                    .is_none_or(|number| number > 0.0)
            };
            let scaled = Factor::readings(model, id)
                .into_iter()
                .filter(|(_, factor)| is_scalar(factor) && is_positive(factor));
            scaled
                .map(|(scores, factor)| LastStep::new(scores, Adjustment::Scale(factor)))
                .collect()
        }
    }
}

/// The tensor and the sizes of a view with three or four dimensions.
pub(crate) fn regrouping<'a>(
    model: &FunctionModel<'a>,
    id: ValueId,
) -> Option<(ValueId, &'a [ValueId])> {
    let input = model.input_of(id, [Operator::Reshape, Operator::View])?;
    let mut sizes = model.items(model.argument(id, Arg::Shape)?)?;
    if let &[only] = sizes
        && let Op::Starred(all) = *model.op(only)
    {
        sizes = model.items(all)?;
    }
    let is_spread = |&size: &ValueId| matches!(model.op(size), Op::Starred(_));
    (matches!(sizes.len(), 3 | 4) && !sizes.iter().any(is_spread)).then_some((input, sizes))
}

/// A call that is taken for a `masked_fill` only because of its name, since another file passes
/// the function in.
pub(crate) struct UnseenMasking {
    pub(crate) function: ValueId,
    pub(crate) scores: ValueId,
    mask: ValueId,
}

pub(crate) fn unseen_masking(model: &FunctionModel<'_>, call: ValueId) -> Option<UnseenMasking> {
    let Op::Call {
        callee: function,
        ref arguments,
    } = *model.op(call)
    else {
        return None;
    };
    let (Op::Attribute(_, name), &[(None, scores), (None, mask)]) =
        (model.op(function), &arguments[..])
    else {
        return None;
    };
    let is_passed_in = || {
        let definition = model.definition(function);
        definition.is_some_and(|made| matches!(made.op(), Op::Parameter(_)))
    };
    let only_filled = || {
        let mut seen = model.seen_operators(call).iter();
        seen.all(|operator| operator.starts_with("aten::masked_fill"))
    };
    // Where this file passes the function, its source tells what it does.
    let is_unseen = || is_passed_in() && model.passed_functions(function).is_empty();
    let is_named_so = name.ends_with("mask_func") || name.ends_with("mask_fn");
    (is_named_so && is_unseen() && only_filled()).then_some(UnseenMasking {
        function,
        scores,
        mask,
    })
}

/// The claims that each unseen function in `chain` is a `masked_fill`.
pub(crate) fn masking_claims(model: &FunctionModel<'_>, chain: &[ValueId]) -> Vec<Claim> {
    let calls = chain.iter().filter_map(|&id| unseen_masking(model, id));
    calls
        .map(|call| Claim::IsMaskedFill(call.function))
        .collect()
}

/// The operators that compute `id`, if `id` is the maximum of each row of `scores`. Subtracting
/// that maximum does not change a softmax.
fn row_maximum(model: &FunctionModel<'_>, id: ValueId, scores: ValueId) -> Option<Vec<ValueId>> {
    let inner = match model.op(id) {
        Op::Index(pair, indices)
            if model.is_number(*indices.first()?, 0.0)
                && model.input_of(*pair, Operator::Max).is_some() =>
        {
            *pair
        }
        Op::Attribute(pair, name) if name == "values" => *pair,
        Op::Torch(Operator::Detach, arguments) => arguments[0]?,
        _ => {
            let is_of_rows = model.flag(id, Arg::Keepdim, false).is_yes()
                && model.is_last_axis(scores, model.argument(id, Arg::Dim)?);
            return (model.input_of(id, [Operator::Amax, Operator::Max])? == scores && is_of_rows)
                .then(|| vec![id]);
        }
    };
    Some([row_maximum(model, inner, scores)?, vec![id]].concat())
}

/// Whether one of these operators hides scores by a number that real scores can reach.
pub(crate) fn has_shallow_fill(model: &FunctionModel<'_>, chain: &[ValueId]) -> bool {
    let fillings = chain.iter().filter(|&&id| {
        model
            .input_of(id, [Operator::MaskedFill, Operator::Where])
            .is_some()
    });
    let mut fills = fillings
        .flat_map(|&id| model.op(id).operands())
        .filter_map(|operand| lowest(model, operand));
    fills.any(|fill| DEEP < fill && fill <= HIDING)
}

/// The value of the fill `id`, if it is a constant. The lowest number of a dtype, as `torch.finfo`
/// gives it, counts as `f64::MIN`.
fn lowest(model: &FunctionModel<'_>, id: ValueId) -> Option<f64> {
    let is_limit = |id, name| {
        let info = model.owner_of(id, name);
        info.is_some_and(|info| model.flow.callee_path(info) == Some("torch.finfo"))
    };
    let wrapped = |&id: &ValueId| match (model.op(id), model.flow.callee_path(id)) {
        (Op::Cast(input, _), _) => Some(*input),
        (_, Some("torch.tensor")) => model.flow.passed(id, "data", Some(0)),
        (_, Some("torch.full" | "torch.full_like")) => model.flow.passed(id, "fill_value", Some(1)),
        _ => model.subject_of(id, Operator::To),
    };
    std::iter::successors(Some(id), wrapped).find_map(|id| match *model.op(id) {
        _ if is_limit(id, "min") => Some(f64::MIN),
        Op::Negate(largest) if is_limit(largest, "max") => Some(f64::MIN),
        _ => model.constant(id),
    })
}

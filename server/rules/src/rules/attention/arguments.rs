//! Turns the steps of an attention into the arguments of a fused kernel.

use hotfuse_ops::Arg;
use hotfuse_rewrite::Refusal;
use hotfuse_rewrite::code::{Build, Code, args};
use hotfuse_semantic::flow::Op;
use hotfuse_syntax::ast::BinaryOperator;

use super::pattern::{self, Attention, DropoutCall, UnseenDropout};
use crate::function::FunctionModel;
use crate::patterns::scores::{Adjustment, Factor, product};
use crate::release::NpuRelease;

pub(super) fn is_tensor(model: &FunctionModel<'_>, factor: Factor) -> bool {
    model.is_python_number(factor.value).is_no()
}

/// The query, multiplied by the factors that are tensors. Scaling the query lets a learned
/// temperature keep its gradient.
pub(super) fn scaled_query(model: &FunctionModel<'_>, attention: &Attention) -> Code {
    let mut query = attention.query.code();
    for (factor, test) in attention.factors() {
        if is_tensor(model, factor) {
            query = factor.applied_to(query, test);
        }
    }
    query
}

/// The product of the factors that are Python numbers.
pub(super) fn scale(model: &FunctionModel<'_>, attention: &Attention) -> Code {
    let factors = attention.factors();
    let scale = product(factors.filter(|&(factor, _)| !is_tensor(model, factor)));
    match attention.layer {
        Some(layer) => scale.times(layer.scale()),
        None => scale,
    }
}

/// The dropout on the attention weights, as code.
pub(super) struct Dropout {
    probability: Code,
    /// The dropout is applied only if all of these expressions are true.
    switches: Vec<Code>,
}

impl Dropout {
    /// Returns `None` if the source has no dropout, or turns it off.
    pub(super) fn of(model: &FunctionModel<'_>, attention: &Attention) -> Option<Self> {
        let DropoutCall { call, test } = attention.dropout?;
        let mut switches = Vec::from_iter(test.map(Code::Value));
        if let Some(UnseenDropout { layer, .. }) = pattern::unseen_dropout(model, call) {
            switches.push(layer.attribute("training"));
            return Some(Self {
                probability: layer.attribute("p"),
                switches,
            });
        }
        let probability = model.argument(call, Arg::P);
        if probability.is_some_and(|p| model.is_number(p, 0.0)) {
            return None;
        }
        if let Some(training) = model.argument(call, Arg::Training) {
            match model.op(training) {
                Op::Bool(false) => return None,
                Op::Bool(true) => {}
                _ => switches.push(training.into()),
            }
        }
        Some(Self {
            probability: Code::value_or(probability, 0.5),
            switches,
        })
    }

    pub(super) fn drop_probability(&self) -> Code {
        self.switched(self.probability.clone(), 0.0)
    }

    pub(super) fn keep_probability(&self) -> Code {
        self.switched(Code::Int(1).minus(&self.probability), 1.0)
    }

    fn switched(&self, active: Code, inactive: f64) -> Code {
        match &self.switches[..] {
            [] => active,
            [only] => active.if_else(only, inactive),
            all => active.if_else(Code::And(all.to_vec()), inactive),
        }
    }
}

/// Several masks and biases as one `attn_mask` argument.
enum CombinedMask {
    Nothing,
    /// A boolean mask that is true where a score is kept.
    Kept(Code),
    /// A bias that is added to the scores.
    Added(Code),
}

impl CombinedMask {
    fn of(
        model: &FunctionModel<'_>,
        attention: &Attention,
        steps: impl Iterator<Item = Adjustment>,
    ) -> Self {
        let combined = steps.fold(Self::Nothing, |all, step| all.with(model, step));
        // Before CANN 9.1, Ascend's kernel does not broadcast a boolean mask.
        let broadcasts = !model.is_for_ascend() || model.platform.has_npu_since(NpuRelease::Cann91);
        match combined {
            Self::Kept(kept) if !broadcasts => {
                let leading = attention.query.code().shape().at(..-1);
                let columns = attention.key.code().shape().at(-2);
                Self::Kept(kept.method("expand", args![leading.starred(), columns]))
            }
            _ => combined,
        }
    }

    fn with(self, model: &FunctionModel<'_>, step: Adjustment) -> Self {
        let hide = |bias: Code, hidden: Code| {
            let lowest = Code::Builtin("float").call(args!["-inf"]);
            Self::Added(bias.method("masked_fill", args![hidden, lowest]))
        };
        match (self, step) {
            (Self::Added(bias), Adjustment::Scale(factor)) => {
                Self::Added(factor.applied_to(bias.grouped(), None))
            }
            (unchanged, Adjustment::Scale(_)) => unchanged,
            (Self::Nothing, Adjustment::Bias(bias)) => Self::Added(bias.into()),
            (Self::Added(earlier), Adjustment::Bias(bias)) => {
                Self::Added(earlier.grouped().plus(bias))
            }
            (Self::Kept(kept), Adjustment::Bias(bias)) => {
                hide(bias.into(), kept.parenthesized().inverted())
            }
            (Self::Nothing, Adjustment::Hide(mask)) => Self::Kept(mask.code(model, false)),
            (Self::Kept(earlier), Adjustment::Hide(mask)) => {
                let kept = mask.code(model, false).parenthesized();
                Self::Kept(earlier.parenthesized().binary(BinaryOperator::And, kept))
            }
            (Self::Added(bias), Adjustment::Hide(mask)) => hide(bias, mask.code(model, true)),
        }
    }

    fn into_code(self) -> Code {
        match self {
            Self::Nothing => Code::None,
            Self::Kept(code) | Self::Added(code) => code,
        }
    }
}

/// The `attn_mask` argument, if the call needs a mask. The masks may depend on one test at most.
pub(super) fn mask_code(
    model: &FunctionModel<'_>,
    attention: &Attention,
) -> Result<Option<Code>, Refusal> {
    let steps = attention
        .scores
        .steps
        .iter()
        .skip_while(|(step, _)| matches!(step, Adjustment::Scale(_)));
    let tests: Vec<_> = steps.clone().filter_map(|(_, test)| *test).collect();
    if tests.iter().any(|test| *test != tests[0]) {
        return Err(
            "its masks depend on several conditions; combine them into one first".to_owned(),
        );
    }
    let all_steps = steps.clone().map(|&(step, _)| step);
    let with_test = CombinedMask::of(model, attention, all_steps).into_code();
    if with_test == Code::None {
        return Ok(None);
    }
    let Some(test) = tests.first() else {
        return Ok(Some(with_test));
    };
    let certain_steps = steps
        .filter(|(_, test)| test.is_none())
        .map(|&(step, _)| step);
    let without_test = CombinedMask::of(model, attention, certain_steps).into_code();
    // `mask if mask is not None else None` is just `mask`.
    let is_just_optional = without_test == Code::None
        && test
            .tested_for_none(model)
            .is_some_and(|mask| with_test == Code::Value(mask));
    if is_just_optional || with_test == without_test {
        return Ok(Some(with_test));
    }
    Ok(Some(test.choose(with_test, without_test)))
}

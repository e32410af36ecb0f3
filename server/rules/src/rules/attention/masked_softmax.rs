use hotfuse_ops::{Arg, Operator};
use hotfuse_semantic::flow::{Op, ValueId};

use super::fused::softmaxes;
use crate::conditions::Claim;
use crate::dtypes::Verdict;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator;
use crate::patterns::scores::{Factor, Scores, Step, product};
use crate::registry::rule;
use crate::rewrite::code::args;

rule! {
    /// A softmax over scaled and masked scores.
    ///
    /// Where a product with the values follows, `unfused-attention` is the better fix.
    ///
    /// ## Example
    ///
    /// ```python
    /// return (x * 0.125).masked_fill(mask, float("-inf")).softmax(dim=-1)
    /// ```
    ///
    /// For Ascend it becomes:
    ///
    /// ```python
    /// return torch_npu.npu_scaled_masked_softmax(x, mask, 0.125)
    /// ```
    ///
    /// ## Preconditions
    ///
    /// The fix is always unsafe. The scores have 4 dimensions, and the last two are multiples of 32 up to
    /// 4096, which rules out decoding and varying lengths. The operator fills with -10000, so a row that is
    /// hidden whole comes out uniform.
    MASKED_SOFTMAX {
        id: "unfused-masked-softmax",
        aliases: &["npu-scaled-masked-softmax"],
        is_for_ascend: true,
        check: check,
    }
}

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    let in_attention = softmaxes(model);
    let readings = |softmax| {
        let is_in_attention = in_attention.iter().any(|(found, _)| *found == softmax);
        inputs(model, softmax)
            .into_iter()
            .filter_map(move |x| to_match(model, softmax, x, is_in_attention))
    };
    Match::best_readings(model, model.own_values().flat_map(readings).collect())
}

/// The values on the way into a softmax.
fn inputs(model: &FunctionModel<'_>, softmax: ValueId) -> Vec<ValueId> {
    let before = |&id: &ValueId| {
        let scaled = Factor::readings(model, id)
            .into_iter()
            .find(|(_, factor)| model.is_python_number(factor.value) == Some(true));
        match *model.op(id) {
            Op::Cast(input, _) => Some(input),
            _ => model
                .input_of(id, Operator::MaskedFill)
                .or(scaled.map(|(tensor, _)| tensor)),
        }
    };
    std::iter::successors(model.input_of(softmax, Operator::Softmax), before)
        .take(8)
        .collect()
}

fn to_match(
    model: &FunctionModel<'_>,
    softmax: ValueId,
    x: ValueId,
    is_in_attention: bool,
) -> Option<Match> {
    let scores = Scores::behind(model, model.input_of(softmax, Operator::Softmax)?, &|id| {
        id == x
    })?;
    let masks: Vec<_> = scores
        .steps
        .iter()
        .filter(|(step, _)| !matches!(step, Step::Totals(_)))
        .collect();
    let [(Step::Hide(mask), None)] = masks[..] else {
        return None;
    };
    let axis = model.argument(softmax, Arg::Dim)?;
    let is_aligned = |size: &i64| size % 32 == 0 && (32..=4096).contains(size);
    let fits = model
        .has_rank(x, 4..=4)
        .filter(|&is_right| !is_right)
        .or(model.seen_to(x, |x| {
            x.shape.len() == 4 && x.shape[2..].iter().all(is_aligned)
        }));
    if !model.is_last_axis(x, axis) && !model.is_number(axis, 3.0)
        || is_in_attention && fits != Some(true)
    {
        return None;
    }
    let chain = [&scores.chain[..], &[softmax]].concat();
    let operator = &operator::NPU_MASKED_SOFTMAX;
    let arguments = args![x, mask.code(model, true), product(scores.factors())];
    let candidate = CandidateFix::fused(
        model,
        softmax,
        &chain,
        FusedCall::new(operator, &[x], arguments),
    )
    .require(fits, Claim::AlignedScores(x))
    .assume(Claim::AlignedLengthsAndNoHiddenRow)
    .numbers(model, scores.factors().map(|(factor, _)| factor.value))
    .dtypes(
        model,
        Verdict::uniform(model, operator, softmax, &chain, &[x], &[]),
    );
    Some(Match::unfused("masked softmax", &chain).with_fix(candidate))
}

use foldhash::HashSet;
use hotfuse_ops::{Arg, Operator};
use hotfuse_rewrite::code::{args, torch_npu};
use hotfuse_semantic::flow::{Op, ValueId};

use super::pattern;
use crate::conditions::{Claim, Status};
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator::{self, FusedOperator, Saved, since_npu};
use crate::patterns::scores::{
    Adjustment, Factor, Scores, masking_claims, product, unseen_masking,
};
use crate::registry::{Tier, rule};
use crate::release::NpuRelease;
use crate::rules::search::scaled_by_number;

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
    ///
    /// A `mask_func` that another file passes in, as in Megatron, is taken for a `masked_fill` by its name.
    MASKED_SOFTMAX {
        id: "unfused-masked-softmax",
        aliases: &["npu-scaled-masked-softmax"],
        is_for_ascend: true,
        tier: Tier::Compound,
        check: check,
        anchor: is_anchor,
    }
}

const NPU_MASKED_SOFTMAX: FusedOperator = FusedOperator {
    callee: torch_npu("npu_scaled_masked_softmax"),
    saves: Saved::Result,
    origin: since_npu(NpuRelease::Cann70, NpuRelease::Cann90),
    ..operator::NPU
};

/// How many steps before the softmax a reading may start.
const MAX_STEPS: usize = 8;

/// A softmax that is no part of an attention, for which [`check`] would want a profile.
fn is_anchor(model: &FunctionModel<'_>, id: ValueId) -> bool {
    let is_in_attention = || pattern::all(model).any(|attention| attention.softmax == id);
    pattern::is_softmax(model, id) && (model.freshness().is_some() || !is_in_attention())
}

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    let in_attention: HashSet<_> = pattern::all(model)
        .map(|attention| attention.softmax)
        .collect();
    let mut readings = Vec::new();
    for softmax in model.own_values() {
        let first = model.input_of(softmax, Operator::Softmax);
        for x in std::iter::successors(first, |&id| step_before(model, id)).take(MAX_STEPS) {
            // Fusing the whole attention is better than fusing only its softmax, unless the profile
            // shows shapes that suit the fused softmax.
            let fits = has_aligned_shape(model, x);
            if fits.is_proved() || !in_attention.contains(&softmax) {
                readings.extend(reading(model, softmax, x, fits));
            }
        }
    }
    Match::best_readings(model, readings)
}

/// The tensor that `id` casts, masks or scales.
fn step_before(model: &FunctionModel<'_>, id: ValueId) -> Option<ValueId> {
    match *model.op(id) {
        Op::Cast(input, _) => Some(input),
        Op::Select {
            then, otherwise, ..
        } => Some(then.min(otherwise)),
        Op::Call { .. } => Some(unseen_masking(model, id)?.scores),
        _ => model
            .input_of(id, Operator::MaskedFill)
            .or_else(|| Some(scaled_by_number(model, id)?.0))
            .or_else(|| stored_factor(model, id)),
    }
}

/// The tensor that `id` scales by an attribute, which may be a number or a tensor.
fn stored_factor(model: &FunctionModel<'_>, id: ValueId) -> Option<ValueId> {
    let mut readings = Factor::readings(model, id).into_iter();
    let (scaled, _) = readings.find(|(_, factor)| {
        matches!(model.op(factor.value), Op::Attribute(..))
            && !model.is_python_number(factor.value).is_no()
    })?;
    Some(scaled)
}

/// Whether `x` has four dimensions, of which the last two are multiples of 32 up to 4096.
fn has_aligned_shape(model: &FunctionModel<'_>, x: ValueId) -> Status {
    if model.has_rank(x, 4..=4).is_no() {
        return Status::REFUTED;
    }
    let is_aligned = |size: &i64| size % 32 == 0 && (32..=4096).contains(size);
    model
        .seen_to(x, |x| {
            x.shape.len() == 4 && x.shape[2..].iter().all(is_aligned)
        })
        .into()
}

/// The chain from `x` to the `softmax`, if that chain has exactly one mask.
fn reading(model: &FunctionModel<'_>, softmax: ValueId, x: ValueId, fits: Status) -> Option<Match> {
    let input = model.input_of(softmax, Operator::Softmax)?;
    let scores = Scores::behind(model, input, &|id| id == x)?;
    let [(Adjustment::Hide(mask), None)] = pattern::masks(&scores)[..] else {
        return None;
    };
    let axis = model.argument(softmax, Arg::Dim)?;
    if !model.is_last_axis(x, axis) && !model.is_number(axis, 3.0) {
        return None;
    }
    let chain = [&scores.chain[..], &[softmax]].concat();
    let arguments = args![x, mask.code(model, true), product(scores.factors())];
    let call = FusedCall::new(&NPU_MASKED_SOFTMAX, &[x], arguments);
    let mut candidate = CandidateFix::fused(model, softmax, &chain, call)
        .require(fits, Claim::AlignedScores(x))
        .assume(Claim::AlignedLengthsAndNoHiddenRow)
        .needs_numbers(model, scores.factors().map(|(factor, _)| factor.value))
        .needs_one_dtype(model, &[x]);
    for claim in masking_claims(model, &chain) {
        candidate = candidate.assume(claim);
    }
    Some(Match::unfused("masked softmax", &chain).with_fix(candidate))
}

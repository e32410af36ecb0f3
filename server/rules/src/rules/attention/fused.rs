use std::cmp::Reverse;

use hotfuse_ops::{Element, Operator};
use hotfuse_profile::Tensor;
use hotfuse_rewrite::code::{Argument, Build, Code, args, tuple};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_semantic::{Answer, Mode, Truth, Use};
use itertools::Itertools;

use super::arguments::{Dropout, is_tensor, mask_code, scale, scaled_query};
use super::einsum::AxisOrder;
use super::megatron::SoftmaxLayer;
use super::pattern::{self, Attention};
use crate::conditions::{Claim, Condition, Status};
use crate::function::FunctionModel;
use crate::guards::Test;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator::{self, FusedOperator};
use crate::patterns::masks::Mask;
use crate::patterns::scores::{Adjustment, has_shallow_fill, masking_claims};
use crate::registry::{Tier, rule};

rule! {
    /// Attention written as two matrix products around a softmax.
    ///
    /// The chain stores a score for each pair of positions. The fused kernels do not. `scale` is always
    /// passed, masks change their polarity as needed, and dropout stays off in evaluation.
    ///
    /// On Ascend the same call reaches the fused kernel when its mask is boolean or absent, so it comes
    /// first. `torch_npu.npu_fusion_attention` is the second fix, and is always unsafe.
    ///
    /// ## Example
    ///
    /// ```python
    /// scores = q @ k.transpose(-2, -1) / math.sqrt(d)
    /// scores = scores.masked_fill(mask == 0, float("-inf"))
    /// return scores.softmax(dim=-1) @ v
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// return F.scaled_dot_product_attention(
    ///     q, k, v, attn_mask=mask != 0, scale=1.0 / math.sqrt(d)
    /// )
    /// ```
    ///
    /// ## Preconditions
    ///
    /// - The weights are not returned or used again, and nothing else comes between the products, such as a
    ///   soft cap or a head mask. Where a flag such as `output_attentions` decides that, the fix is made
    ///   [for the path](../fixes.md#branches) that has none of them.
    /// - With dropout the fix is unsafe: the random stream changes.
    /// - No row is hidden whole. Such a row gave NaN or the mean of the values, and now gives zeros. A visible
    ///   `tril` or `triu` proves that. No guard tests it, since that would make the host wait.
    /// - A fill above -1e8, such as -1e4, is far below every score. Nothing proves that.
    /// - A mask is no larger than the scores, and an added one is a floating tensor of the query's dtype.
    /// - On Ascend, the key and the value have one shape, with the query's batch and heads. Before CANN 9.1
    ///   the kernel does not broadcast a boolean mask, so the fix expands it.
    ///
    /// The first product may be a `baddbmm` whose `beta` is 0 or 1. The operands of `bmm` get a fourth axis, which
    /// the fused kernels need. Views that part the batch from the heads for a mask move to the operands, and
    /// make the fix unsafe. So does Megatron's `FusedScaleMaskSoftmax`, which is known by its name.
    ///
    /// A causal mask is passed as a mask, because `is_causal` is wrong with a key cache.
    ATTENTION {
        id: "unfused-attention",
        aliases: &["sdpa", "npu-fusion-attention"],
        tier: Tier::Block,
        check: check,
        anchor: is_anchor,
    }
}

/// A softmax, or a product with weights that the method of an argument computes.
fn is_anchor(model: &FunctionModel<'_>, id: ValueId) -> bool {
    let has_unseen_weights = || {
        let (weights, _) = model.matrix_product(id)?;
        match *model.op(weights) {
            Op::Call { callee, .. } => model.annotated_class(callee),
            _ => None,
        }
    };
    let is_softmax = pattern::is_softmax(model, id) || SoftmaxLayer::called_by(model, id).is_some();
    (is_softmax || has_unseen_weights().is_some()) && !is_eager(model)
}

/// A library's eager attention exists in order to return its weights.
fn is_eager(model: &FunctionModel<'_>) -> bool {
    model.function().name.contains("eager")
}

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    if is_eager(model) {
        return Vec::new();
    }
    let roots = model.own_values();
    Match::best_readings(model, roots.flat_map(|root| contenders(model, root)))
}

/// The readings at `root` that may be the best. Judging a fix takes time, so the longest readings
/// come first, and the shorter ones are left out once one has a good fix.
fn contenders(model: &FunctionModel<'_>, root: ValueId) -> Vec<Match> {
    let length = |attention: &Attention| {
        let steps = attention.chain.iter().unique();
        steps.filter(|&&id| model.uncast(id) == id).count()
    };
    let mut readings = pattern::readings(model, root);
    readings.retain(|attention| model.is_torch_chain(&attention.chain));
    readings.sort_by_key(|attention| Reverse(length(attention)));
    let mut matches = Vec::new();
    for equally_long in readings.chunk_by(|a, b| length(a) == length(b)) {
        matches.extend(
            equally_long
                .iter()
                .map(|attention| unfused(model, attention)),
        );
        if matches
            .iter()
            .any(|found| found.beats_shorter_readings(model))
        {
            break;
        }
    }
    matches
}

fn unfused(model: &FunctionModel<'_>, attention: &Attention) -> Match {
    let portable = portable_fix(model, attention);
    let weights = attention
        .dropout
        .map_or(attention.softmax, |dropout| dropout.call);
    let returns_weights =
        portable.is_refused() && (model.escapes(weights) || model.escapes(attention.softmax));

    let mut matched = Match::unfused("attention", &attention.chain).with_fix(portable);
    if model.is_for_ascend() {
        matched = matched.with_fix(npu_fix(model, attention));
    }
    if returns_weights {
        matched =
            matched.note("It gives no weights, so take this path only when those are asked for.");
    }
    matched
}

/// A call of `F.scaled_dot_product_attention`.
fn portable_fix(model: &FunctionModel<'_>, attention: &Attention) -> CandidateFix {
    let operands = [
        scaled_query(model, attention),
        attention.key.code(),
        attention.value.code(),
    ];
    let lifted = operands.map(|operand| match new_axis(model, attention) {
        Some(axis) => operand.method("unsqueeze", args![axis]),
        None => operand,
    });
    let mut arguments = Vec::from(lifted.map(Argument::positional));
    let mask = mask_code(model, attention);
    if let Ok(Some(mask)) = &mask {
        arguments.extend(args![attn_mask = mask]);
    }
    if let Some(dropout) = Dropout::of(model, attention) {
        arguments.extend(args![dropout_p = dropout.drop_probability()]);
    }
    arguments.extend(args![scale = scale(model, attention)]);

    let mut candidate = fused_call(model, attention, &operator::ATTENTION, arguments);
    if let Err(reason) = mask {
        candidate = candidate.refuse(reason);
    }
    for &(step, _) in &attention.scores.steps {
        candidate = with_mask_conditions(candidate, model, attention, step);
    }
    if model.is_for_ascend() {
        let status = Status::refuted_if(has_unlike_heads(model, attention));
        candidate =
            candidate.require_or_test(status, Claim::HeadsOfOneShape, head_tests(model, attention));
    }
    candidate
}

/// Where the operands of `bmm` get a fourth axis, without which torch runs no fused kernel. A mask
/// lines up with the last axes, so it needs the new axis in front.
fn new_axis(model: &FunctionModel<'_>, attention: &Attention) -> Option<i32> {
    let masks = attention.masks();
    let is_boolean = |(step, _): &(Adjustment, _)| matches!(step, Adjustment::Hide(_));
    // Ascend's kernel takes no boolean mask of three dimensions.
    let keeps_rank = !attention.is_batched
        || attention.split.is_some()
        || model.is_for_ascend() && masks.iter().any(is_boolean);
    (!keeps_rank).then_some(i32::from(masks.is_empty()))
}

/// Adds the conditions for one `step` that adjusts the scores, if that step is a mask or a bias.
fn with_mask_conditions(
    mut candidate: CandidateFix,
    model: &FunctionModel<'_>,
    attention: &Attention,
    step: Adjustment,
) -> CandidateFix {
    let mask = match step {
        Adjustment::Bias(bias) => {
            let may_be_floating = !model.holds(bias, Element::Float).is_no();
            // If a bias hides a whole row, the row's result stays the same, so such a row does not
            // refute the fix. The fix is still unsafe, because a fused backward pass rounds that
            // row's gradients away.
            let rows = keeps_every_row(
                model,
                attention,
                Mask {
                    value: bias,
                    hides: true,
                },
            );
            candidate = candidate
                .require(Status::decided(may_be_floating), Claim::Floating(bias))
                .assume_if(!rows.is_proved(), Claim::NoHiddenRow);
            bias
        }
        Adjustment::Hide(mask) => {
            candidate =
                candidate.require(keeps_every_row(model, attention, mask), Claim::NoHiddenRow);
            mask.value
        }
        Adjustment::Scale(_) => return candidate,
    };
    let status = Status::refuted_if(model.has_rank(mask, 2..).is_no());
    candidate.require_or_test(
        status,
        Claim::MaskFitsScores,
        mask_tests(model, attention, mask),
    )
}

/// Tests that a mask is a single matrix, with no more dimensions than the query.
fn mask_tests(model: &FunctionModel<'_>, attention: &Attention, mask: ValueId) -> Vec<Test> {
    let query = model.with_same_shape(attention.query.id);
    // `~m` and `m == 0` have the shape of `m`, which the new code reads anyway.
    let mask = model.with_same_shape(
        Mask {
            value: mask,
            hides: true,
        }
        .operand(model),
    );
    let n_queries = attention.query.code().shape().at(-2);
    let n_keys = attention.key.code().shape().at(-2);
    let last_matrix = mask.shape().at(-2).times(mask.shape().at(-1));
    let comparisons = [
        mask.dim().between(2, query.dim()),
        mask.method("numel", args![]).equals(last_matrix),
        mask.shape().at(-2..).equals(tuple![n_queries, n_keys]),
    ];
    comparisons.map(|code| Test::Sizes(code, vec![mask])).into()
}

/// The tests of the shapes of the query, the key and the value. Ascend's kernel does not broadcast,
/// and takes no values that are wider than the keys. torch_npu passes such inputs to the kernel
/// anyway.
fn head_tests(model: &FunctionModel<'_>, attention: &Attention) -> Vec<Test> {
    let query = &attention.query.code().shape();
    let key = &attention.key.code().shape();
    let value = &attention.value.code().shape();
    vec![
        Test::Sizes(query.at(..-2).equals(key.at(..-2)), Vec::new()),
        Test::Sizes(key.equals(value), Vec::new()),
        Test::NotEmpty(model.with_same_shape(attention.query.id)),
        Test::NotEmpty(model.with_same_shape(attention.key.id)),
    ]
}

/// Whether the profile shows a query, a key and a value that Ascend's kernel does not take
/// together.
fn has_unlike_heads(model: &FunctionModel<'_>, attention: &Attention) -> bool {
    if let Some((query, key)) = model.seen_pairs(attention.scores.input).first()
        && let Some((_, value)) = model.seen_pairs(attention.root).first()
        && let [batch, heads, _, width] = query.shape[..]
        && let [key_batch, key_heads, ..] = key.shape[..]
        && let [value_batch, value_heads, _, value_width] = value.shape[..]
    {
        let takes_heads = key_heads == value_heads && (key_heads == heads || key_heads == 1);
        let takes_batch = batch == key_batch && batch == value_batch;
        return !takes_heads || !takes_batch || value_width > width;
    }
    false
}

/// A call of `torch_npu.npu_fusion_attention`, which takes at most one boolean mask, and no bias.
fn npu_fix(model: &FunctionModel<'_>, attention: &Attention) -> Option<CandidateFix> {
    let mask = match attention.masks()[..] {
        [] => None,
        [(Adjustment::Hide(mask), test)] => Some((mask, test)),
        _ => return None,
    };
    let n_heads = attention.query.code().shape().at(1);
    let mut arguments = args![
        scaled_query(model, attention),
        attention.key.code(),
        attention.value.code(),
        n_heads,
        "BNSD"
    ];
    if let Some((mask, test)) = mask {
        let hidden = mask.code(model, true);
        arguments.extend(match test {
            Some(test) => args![atten_mask = test.choose(hidden, Code::None)],
            None => args![atten_mask = hidden],
        });
    }
    arguments.extend(args![scale = scale(model, attention)]);
    if let Some(dropout) = Dropout::of(model, attention) {
        arguments.extend(args![keep_prob = dropout.keep_probability()]);
    }

    let mut candidate = fused_call(model, attention, &operator::NPU_ATTENTION, arguments)
        .require(
            has_npu_layout(model, attention),
            Claim::FusedAttentionLayout,
        )
        .require(
            Status::refuted_if(has_unlike_heads(model, attention)),
            Claim::HeadsOfOneShape,
        )
        .since_a2(model);
    if let Some((mask, _)) = mask {
        let has_all_rows = model.seen_to(
            mask.value,
            |mask| matches!(mask.shape[..], [rows, _] | [_, _, rows, _] if rows > 1),
        );
        let hides_a_row = keeps_every_row(model, attention, mask).is_refuted();
        candidate = candidate
            .require(has_all_rows, Claim::MaskHasEveryRow)
            .require(Status::refuted_if(hides_a_row), Claim::NoHiddenRow);
    }
    Some(candidate)
}

/// Whether the query and the key have the axes batch, heads, positions and width, with sizes within
/// the kernel's limits.
fn has_npu_layout(model: &FunctionModel<'_>, attention: &Attention) -> Status {
    const MAX_HEADS: i64 = 256;
    const MAX_WIDTH: i64 = 768;

    if attention.is_batched || model.has_rank(attention.query.id, 4..=4).is_no() {
        return Status::REFUTED;
    }
    let fits = |(query, key): &(Tensor, Tensor)| match query.shape[..] {
        [batch, heads, _, width] => {
            key.shape.starts_with(&[batch, heads]) && heads <= MAX_HEADS && width <= MAX_WIDTH
        }
        _ => false,
    };
    let all_fit = Truth::of(&model.seen_pairs(attention.scores.input), fits);
    model.by_profile(all_fit).into()
}

/// A call of `operator`, with the conditions that both fused kernels have.
fn fused_call(
    model: &FunctionModel<'_>,
    attention: &Attention,
    operator: &'static FusedOperator,
    arguments: Vec<Argument>,
) -> CandidateFix {
    let root = attention.root;
    let operands = [attention.query.id, attention.key.id, attention.value.id];
    let mut call = FusedCall::new(operator, &operands, arguments)
        .map(|result| attention.result_order.applied_to(result));
    if let Some(axis) = new_axis(model, attention) {
        call = call.method("squeeze", args![axis]);
    }
    if attention.split.is_some() {
        call = call.method("flatten", args![0, 1]);
    }
    if let Some(layer) = attention.layer {
        call = call.only_where(layer.tests());
    }
    // The fused kernels return another memory layout than a matrix product does.
    if model.later_use(root, Use::View) != Answer::No {
        call = call.method("contiguous", args![]);
    }
    let tensors: Vec<_> = operands
        .into_iter()
        .chain(attention.biases().take(2))
        .collect();
    let mut candidate = CandidateFix::fused(model, root, &attention.chain, call)
        .needs_one_dtype(model, &tensors)
        .refuse_if(
            has_larger_mask(model, attention),
            "the mask is larger than the scores",
        );
    for condition in conditions(model, attention) {
        candidate = candidate.needs(model, condition);
    }
    candidate
}

/// What must hold for either kernel to compute the same as the chain.
fn conditions(model: &FunctionModel<'_>, attention: &Attention) -> Vec<Condition> {
    let Attention {
        root,
        query,
        key,
        value,
        ..
    } = attention;
    let similarity = attention.scores.input;
    let is_einsum = |product| model.input_of(product, Operator::Einsum).is_some();
    let has_matrices = |id| Condition::Rank(id, 2..=usize::MAX);
    let mut conditions = Vec::new();

    // `@` also takes vectors. The key has been transposed, so the key is no vector.
    let fixes_ranks = |product| {
        model
            .input_of(product, [Operator::Bmm, Operator::Einsum, Operator::Mm])
            .is_some()
            || model.accumulated_product(product).is_some()
    };
    if !fixes_ranks(*root) || !fixes_ranks(similarity) {
        conditions.extend([has_matrices(query.id), has_matrices(value.id)]);
    }
    // A tensor can be divided by a width of zero, but the Python number in `scale` cannot.
    for (factor, _) in attention.factors() {
        if factor.divides && !is_tensor(model, factor) {
            let measured = [query.id, key.id]
                .into_iter()
                .find(|&operand| model.depends_on(factor.value, operand));
            conditions.extend(measured.map(Condition::NotEmpty));
        }
    }
    // The result of an einsum is not contiguous, so `.contiguous()` does not restore its strides.
    if is_einsum(*root) {
        conditions.push(Condition::ResultUnused {
            root: *root,
            kind: Use::View,
        });
    }
    // The gradients of a fused kernel have other strides too.
    if model
        .project
        .runs_in(Mode::ViewedGradients)
        .location()
        .is_some()
    {
        conditions.push(Condition::Claim(Claim::GradientsAreNotViewed));
    }
    if has_shallow_fill(model, &attention.chain) {
        conditions.push(Condition::Claim(Claim::ScoresAboveFill));
    }
    let mut claims = masking_claims(model, &attention.chain);
    claims.extend(attention.split.iter().flat_map(|split| &split.claims));
    claims.extend(
        attention
            .layer
            .map(|call| Claim::IsMegatronSoftmax(call.layer)),
    );
    conditions.extend(claims.into_iter().map(Condition::Claim));
    // Unlike a matrix product, an einsum broadcasts the axis that it sums over.
    let mut tests = Vec::new();
    for (product, left, right, axis) in [(similarity, query, key, -1), (*root, key, value, -2)] {
        if is_einsum(product) {
            let are_equal = left
                .code()
                .shape()
                .at(axis)
                .equals(right.code().shape().at(axis));
            tests.push(Test::Sizes(are_equal, Vec::new()));
        }
    }
    if !tests.is_empty() {
        conditions.push(Condition::Testable {
            claim: Claim::SummedAxesMatch,
            tests,
        });
    }
    if key.order != AxisOrder::Same && model.matrix_product(similarity).is_some() {
        conditions.push(has_matrices(key.id));
    }
    if let Some(dropout) = attention.dropout
        && let Some(unseen) = pattern::unseen_dropout(model, dropout.call)
    {
        conditions.push(Condition::Claim(Claim::IsDropout(unseen.layer)));
    }
    // A positive axis, of the transposition or of the softmax, is the last only for one rank.
    if let Some(rank) = attention.rank {
        conditions.extend([key.id, query.id].map(|operand| Condition::Rank(operand, rank..=rank)));
    }
    for (factor, _) in attention.factors() {
        conditions.push(if is_tensor(model, factor) {
            // A factor that has a dimension could widen the query's dtype.
            Condition::Testable {
                claim: Claim::ScalarFactor(factor.value),
                tests: vec![Test::Rank(factor.value, 0..=0)],
            }
        } else {
            Condition::Number(factor.value)
        });
    }
    if Dropout::of(model, attention).is_some() {
        conditions.push(Condition::Claim(Claim::OtherRandomNumbers));
    }
    conditions
}

/// Whether every query keeps a key. Only a mask that stands alone can prove that.
fn keeps_every_row(model: &FunctionModel<'_>, attention: &Attention, mask: Mask) -> Status {
    match mask.keeps_first_column(model).into() {
        Status::Proved if attention.masks().len() > 1 => Status::OPEN,
        status => status,
    }
}

/// Whether the profile shows a mask with more elements than the scores. The fused call does not
/// accept such a mask.
fn has_larger_mask(model: &FunctionModel<'_>, attention: &Attention) -> bool {
    let steps = &attention.scores.chain;
    let is_scores = |id| id == attention.scores.input || steps.contains(&id);
    for &step in steps {
        let is_mask_first = match *model.op(step) {
            Op::Binary(_, left, _) => !is_scores(left),
            _ => model.input_of(step, Operator::Where).is_some(),
        };
        for (first, second) in model.seen_pairs(step) {
            let (mask, scores) = if is_mask_first {
                (first, second)
            } else {
                (second, first)
            };
            let mut sizes = mask.shape.iter().rev().zip(scores.shape.iter().rev());
            if mask.shape.len() > scores.shape.len() || sizes.any(|(mask, scores)| mask > scores) {
                return true;
            }
        }
    }
    false
}

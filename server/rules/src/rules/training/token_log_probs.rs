use hotfuse_ops::{Arg, DType, Operator};
use hotfuse_rewrite::code::{Build, Code, args, tuple};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator::Sub;

use crate::conditions::{Claim, Condition, Status};
use crate::dtypes::DtypeFit;
use crate::function::FunctionModel;
use crate::guards::Test;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator::NPU_CROSS_ENTROPY;
use crate::patterns::columns::column_of;
use crate::registry::{Tier, rule};
use crate::rules::search::each_value;

rule! {
    /// The log-probabilities of a whole vocabulary, of which one is picked for each token.
    ///
    /// Reinforcement learning and preference losses do this with `log_softmax` and `gather`, or as the gathered
    /// logit minus a `logsumexp`. The result is a cross entropy without its sign, which Ascend computes in one
    /// kernel in each direction.
    ///
    /// ## Example
    ///
    /// ```python
    /// return x.log_softmax(-1).gather(-1, y.unsqueeze(-1)).squeeze(-1)
    /// ```
    ///
    /// For Ascend it becomes:
    ///
    /// ```python
    /// return -torch_npu.npu_cross_entropy_loss(
    ///     x.reshape(-1, x.shape[-1]), y.reshape(-1), reduction="none"
    /// )[0].view(y.shape)
    /// ```
    ///
    /// ## Preconditions
    ///
    /// - The classes are the last axis, and each row has one int64 index. There are 1 to 200,000 rows.
    /// - CANN is 8.1 or later, on an A2 or later.
    ///
    /// `gather` raises for a negative index, so code that ran has no ignored label.
    TOKEN_LOG_PROBS {
        id: "unfused-token-log-probs",
        is_for_ascend: true,
        tier: Tier::Compound,
        check: check,
    }
}

const MAX_ROWS: i64 = 200_000;

/// One log-probability for each row of `logits`.
struct Picked {
    logits: ValueId,
    /// The index of the `gather`, whose last axis has size one.
    index: ValueId,
    /// Whether the result has lost that last axis.
    is_squeezed: bool,
    /// Every axis that the code names, all of which must be the last.
    axes: Vec<i64>,
    chain: Vec<ValueId>,
}

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    let readings = each_value(model, |model, root| {
        let (picked, is_negated) = match *model.op(root) {
            Op::Negate(inner) => (picked(model, inner)?, true),
            _ => (picked(model, root)?, false),
        };
        let chain = [&picked.chain[..], &[root]].concat();
        let rank = rank_by_axes(&picked.axes)?;
        let candidate = fix(model, root, &chain, &picked, is_negated, rank);
        model
            .is_torch_chain(&chain)
            .then(|| Match::unfused("token log-probabilities", &chain).with_fix(candidate))
    });
    Match::best_readings(model, readings)
}

fn picked(model: &FunctionModel<'_>, id: ValueId) -> Option<Picked> {
    if let Op::Binary(Sub, logit, total) = *model.op(id) {
        let mut picked = gathered(model, logit)?;
        let summed = model.input_of(total, Operator::Logsumexp)?;
        let keeps_axis = model.flag(total, Arg::Keepdim, false);
        picked.axes.push(axis(model, total)?);
        picked.chain.extend([total, id]);
        let is_aligned = keeps_axis == (!picked.is_squeezed).into();
        return (is_aligned && model.flow.same(summed, picked.logits)).then_some(picked);
    }
    let mut picked = gathered(model, id)?;
    let log_probs = picked.logits;
    picked.logits = model.input_of(log_probs, Operator::LogSoftmax)?;
    picked.axes.push(axis(model, log_probs)?);
    picked.chain.push(log_probs);
    Some(picked)
}

/// Reads `id` as a `gather`, with or without a `squeeze` after it.
fn gathered(model: &FunctionModel<'_>, id: ValueId) -> Option<Picked> {
    let squeezed = model.input_of(id, Operator::Squeeze);
    let gather = squeezed.unwrap_or(id);
    let logits = model.input_of(gather, Operator::Gather)?;
    Some(Picked {
        logits,
        index: model.argument(gather, Arg::Index)?,
        is_squeezed: squeezed.is_some(),
        axes: vec![axis(model, gather)?, axis(model, id)?],
        chain: vec![gather, id],
    })
}

fn axis(model: &FunctionModel<'_>, call: ValueId) -> Option<i64> {
    model.axis_number(model.argument(call, Arg::Dim)?)
}

/// The rank for which all `axes` are the last. The inner `None` stands for any rank.
fn rank_by_axes(axes: &[i64]) -> Option<Option<usize>> {
    let Some(&counted) = axes.iter().find(|&&axis| axis != -1) else {
        return Some(None);
    };
    let are_one = axes.iter().all(|&axis| axis == -1 || axis == counted);
    are_one.then_some(Some(usize::try_from(counted).ok()? + 1))
}

fn fix(
    model: &FunctionModel<'_>,
    root: ValueId,
    chain: &[ValueId],
    picked: &Picked,
    is_negated: bool,
    rank: Option<usize>,
) -> CandidateFix {
    let x = picked.logits;
    let sized = model.with_same_shape(x);
    let rows = sized.shape().at(..-1);
    let tokens = column_of(model, picked.index).filter(|_| !model.flow.is_named(picked.index));
    let (target, wanted_shape) = match tokens {
        Some((tokens, _)) => (tokens, rows),
        None => (picked.index, tuple![rows.starred(), 1]),
    };
    let result_shape = match (tokens, picked.is_squeezed) {
        (Some(_), true) | (None, false) => target.shape(),
        (Some(_), false) => tuple![target.shape().starred(), 1],
        (None, true) => target.shape().at(..-1),
    };
    let arguments = args![
        x.method("reshape", args![-1, sized.shape().at(-1)]),
        target.method("reshape", args![-1]),
        reduction = "none"
    ];
    let call = FusedCall::new(&NPU_CROSS_ENTROPY, &[x], arguments)
        .method("view", args![result_shape])
        .map(|loss| if is_negated { loss } else { loss.negated() });

    let n_rows = target.method("numel", args![]);
    let mut tests = vec![
        Test::DtypeIn(target, vec![DType::Int64]),
        Test::Sizes(target.shape().equals(wanted_shape), vec![target, sized]),
        Test::Sizes(n_rows.between(1, Code::Int(MAX_ROWS)), vec![target]),
    ];
    // `tokens[:, None]` adds the last axis only to a vector.
    let needed_rank = tokens.and_then(|(_, rank)| rank);
    tests.extend(needed_rank.map(|rank| Test::Rank(target, rank..=rank)));
    let is_column = model.seen_to(picked.index, |index| {
        index.shape.last() == Some(&1) && index.shape.iter().product::<i64>() <= MAX_ROWS
    });
    let claim = Claim::OneTargetPerRow { target, logits: x };
    let mut candidate = CandidateFix::fused(model, root, chain, call)
        .require_or_test(Status::refuted_if(is_column.is_no()), claim, tests)
        .needs_dtypes(
            model,
            DtypeFit::uniform(model, &NPU_CROSS_ENTROPY, root, chain, &[x], &[]),
        )
        .since_a2(model);
    if let Some(rank) = rank {
        candidate = candidate.needs(model, Condition::Rank(x, rank..=rank));
    }
    candidate
}

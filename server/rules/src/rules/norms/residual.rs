//! An RMSNorm that adds a residual itself, and gives the sum as a second result.

use hotfuse_ops::DType;
use hotfuse_profile::Nanos;
use hotfuse_rewrite::Replacement;
use hotfuse_rewrite::code::{Build, args, not, torch};
use hotfuse_semantic::Use;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator::Add;
use hotfuse_syntax::ast::{ExprKind, StmtKind};

use crate::conditions::{Claim, Condition, Status};
use crate::dtypes::DtypeQuestion;
use crate::function::FunctionModel;
use crate::guards::Test;
use crate::matches::{CandidateFix, Match};
use crate::operator::NPU_ADD_RMS_NORM;
use crate::patterns::norm::{self, Norm};

pub(super) fn is_anchor(model: &FunctionModel<'_>, id: ValueId) -> bool {
    norm::is_anchor(model, id) && seems_untrained(model, id)
}

/// Whether `id` is computed without gradients, or was so throughout the profile.
fn seems_untrained(model: &FunctionModel<'_>, id: ValueId) -> bool {
    let cost = model.function_cost(model.flow.function);
    model.is_without_gradients(model.flow.value(id).statement)
        || cost.is_some_and(|cost| cost.inclusive.backward == Nanos::ZERO)
}

pub(super) fn readings(model: &FunctionModel<'_>) -> Vec<Match> {
    if !model.flow.ids().any(|id| is_anchor(model, id)) {
        return Vec::new();
    }
    let norms = norm::readings(model, false).into_iter();
    norms.filter_map(|norm| reading(model, &norm)).collect()
}

fn reading(model: &FunctionModel<'_>, norm: &Norm) -> Option<Match> {
    let flow = model.flow;
    let root = norm.root;
    let weight = norm.weight.filter(|_| !norm.has_optional)?;
    let Op::Binary(Add, left, right) = *model.op(norm.x) else {
        return None;
    };
    let [a, b] = [left, right].map(|term| model.uncast(term));
    if norm::weight_source(model, weight) != weight || !seems_untrained(model, root) {
        return None;
    }
    let statement = flow.value(root).statement;
    let target = assigned_variable(model, root)?;
    let (index, kept) = flow.bindings_before(root).find(|&(index, binding)| {
        let mut reads = flow.reads_of(index).iter();
        model.uncast(binding.value) == norm.x
            && binding.name != target
            && reads.any(|read| read.range.start >= statement.end)
    })?;

    let mut chain = norm.chain.clone();
    chain.extend(model.through_casts(kept.value));
    for term in [left, right] {
        chain.extend(
            model
                .through_casts(term)
                .filter(|&step| step != model.uncast(term)),
        );
    }
    let operator = &NPU_ADD_RMS_NORM;
    let call = operator.callee.call(args![a, b, weight, norm.eps_code()]);
    let targets = format!("{target}, _, {}", kept.name);
    let mut replacement = Replacement::of_statement(model, root, &chain, targets, index, call);
    // The operator has no backward pass, and a profile does not prove that none is ever needed.
    if !model.is_without_gradients(statement) {
        replacement = replacement.only_where(vec![not(torch("is_grad_enabled").call(args![]))]);
    }
    let question = DtypeQuestion {
        model,
        operator,
        chain: &chain,
        sources: vec![a, b, weight],
    };
    let dtypes = question.judge(|scenario| {
        let Some(dtype) = scenario.dtype(model, a) else {
            return false;
        };
        let mut others = [b, weight, kept.value].into_iter();
        (dtype.is_half() || dtype == DType::Float32)
            && others.all(|id| scenario.dtype(model, id) == Some(dtype))
            && scenario.returns(model, root, dtype, dtype)
    });
    let are_alike = Test::Sizes(a.shape().equals(b.shape()), vec![a, b]);
    let mut seen_terms = model.seen_pairs(norm.x).into_iter();
    let were_unlike = seen_terms.any(|(first, second)| first.shape != second.shape);

    let candidate = CandidateFix::replacing(model, &operator.title(), replacement)
        .calling(model, root, &chain, operator, &[a, b])
        .refuse_if(
            !super::may_assign_underscore(model),
            "the function reads `_`",
        )
        .require_or_test(
            Status::refuted_if(were_unlike),
            Claim::SameShape(a, b),
            vec![are_alike],
        )
        .needs(model, Condition::ChannelWeight { weight, x: a })
        .needs(model, Condition::Rank(a, 1..=8))
        .needs(model, Condition::NotEmpty(a))
        .needs(
            model,
            Condition::OrderUnused {
                root: kept.value,
                input: Some(a),
            },
        )
        .needs_unused(model, kept.value, Use::Rounding)
        .needs_numbers(model, norm.eps)
        .needs_dtypes(model, dtypes)
        .since_a2(model);
    Some(Match::unfused("sum and RMSNorm", &chain).with_fix(candidate))
}

/// The name in `name = value`, if `id` is the whole value of such a statement.
fn assigned_variable<'a>(model: &FunctionModel<'a>, id: ValueId) -> Option<&'a str> {
    let range = model.range(id);
    match &model.statements_around(range).pop()?.kind {
        StmtKind::Assign { targets, value } if value.range == range => match &targets[..] {
            [only] if matches!(only.kind, ExprKind::Name(_)) => Some(model.text(only.range)),
            _ => None,
        },
        _ => None,
    }
}

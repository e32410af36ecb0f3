//! Tokens that are sorted by expert with an index.

use hotfuse_ops::{Arg, Operator};
use hotfuse_profile::Argument;
use hotfuse_rewrite::code::{Build, Code, args, torch};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator::FloorDiv;
use hotfuse_syntax::ast::Comparison::LessEqual;

use super::{MAX_TOP_K, PERMUTE, PERMUTE_BY_MAP, routes_tokens};
use crate::conditions::{Claim, Condition, Status};
use crate::function::FunctionModel;
use crate::guards::Test;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::patterns::transposition::transposition;

/// `tokens.index_select(0, index)` or `tokens[index]`.
#[derive(Clone, Copy)]
pub(super) struct Pick {
    id: ValueId,
    pub(super) tokens: ValueId,
    pub(super) index: ValueId,
}

impl Pick {
    pub(super) fn of(model: &FunctionModel<'_>, id: ValueId) -> Option<Self> {
        let (tokens, index) = match model.op(id) {
            Op::Index(tokens, indices) => match indices[..] {
                [index] => (*tokens, index),
                [index, rest] if model.is_colon(rest) => (*tokens, index),
                _ => return None,
            },
            _ => {
                let tokens = model.subject_of(id, Operator::IndexSelect)?;
                let first = usize::from(model.flow.callee_path(id).is_some());
                let axis = model.flow.passed(id, "dim", Some(first))?;
                let index = model.flow.passed(id, "index", Some(first + 1))?;
                model.is_number(axis, 0.0).then_some((tokens, index))?
            }
        };
        Some(Self { id, tokens, index })
    }
}

pub(super) fn sorted_tokens(model: &FunctionModel<'_>, id: ValueId) -> Option<Match> {
    let pick = Pick::of(model, id)?;
    let (values, candidates) = by_sorting(model, pick).or_else(|| by_map(model, pick))?;
    let mut found = Match::unfused("sorting of tokens by expert", &values);
    found.candidates = candidates;
    Some(found)
}

/// Whether `id` is the index that one branch makes from a map, for rows that are picked later.
pub(super) fn is_anchor(model: &FunctionModel<'_>, id: ValueId) -> bool {
    let is_choice = |&user: &ValueId| matches!(model.op(user), Op::Merge(_) | Op::Select { .. });
    let grid = model.input_of(id, Operator::MaskedSelect);
    grid.is_some_and(|grid| counts_along_rows(model, grid)) && model.users(id).iter().any(is_choice)
}

/// The values of a match, and its fixes.
type Reading = (Vec<ValueId>, Vec<CandidateFix>);

/// `tokens[experts.argsort(stable=True) // k]`.
fn by_sorting(model: &FunctionModel<'_>, pick: Pick) -> Option<Reading> {
    let (order, top_k) = match *model.op(pick.index) {
        Op::Binary(FloorDiv, order, top_k) => (order, Code::Value(top_k)),
        _ => (pick.index, Code::Int(1)),
    };
    let sorted = model.subject_of(order, Operator::Argsort)?;
    // A sort of a sort's result is the way back.
    let is_inverse = model
        .subject_of(model.uncast(sorted), Operator::Argsort)
        .is_some();
    if is_inverse || !routes_tokens(model) {
        return None;
    }
    let values = vec![order, pick.id];
    // Without a division, the rows may as well be weights or experts as tokens.
    if order == pick.index && model.has_rank(pick.tokens, 2..=2).is_no() {
        return None;
    }
    let is_set = |keyword| {
        let flag = model.flow.passed(order, keyword, None);
        flag.map(|flag| *model.op(flag) == Op::Bool(true))
    };
    let n_options =
        model.op(order).operands().len() - 1 - usize::from(model.flow.callee_path(order).is_some());
    let n_known = 1 + usize::from(model.flow.passed(order, "dim", None).is_some());
    let is_stable = is_set("stable") == Some(true) && n_options == n_known;

    let experts = model.uncast(sorted);
    let arguments = args![pick.tokens, experts.method("view", args![-1, &top_k])];
    let n_rows = pick.tokens.shape().at(0).times(&top_k);
    let tests = vec![
        Test::Rank(experts, 1..=1),
        Test::Sizes(
            experts.shape().at(0).equals(n_rows),
            vec![experts, pick.tokens],
        ),
        Test::Sizes(top_k.compare(LessEqual, MAX_TOP_K), Vec::new()),
    ];
    let candidate = fix(
        model,
        pick,
        FusedCall::new(&PERMUTE, &[pick.tokens], arguments),
    )
    .refuse_if(
        !is_stable,
        "the operator's sort is stable and ascending, and nothing says that this one is",
    )
    .require_or_test(Status::OPEN, Claim::ExpertsForEachToken(experts), tests)
    .assume(Claim::NamesExperts(experts));
    Some((values, vec![candidate]))
}

/// `tokens[arange(n).expand(n_experts, -1).masked_select(map.T)]`.
fn by_map(model: &FunctionModel<'_>, pick: Pick) -> Option<Reading> {
    let Pick { tokens, index, .. } = pick;
    let grid = model.input_of(index, Operator::MaskedSelect)?;
    if !counts_along_rows(model, grid) {
        return None;
    }
    let map = routing_map(model, model.argument(index, Arg::Mask)?);
    let n_rows = index.method("numel", args![]);
    let n_experts = map.clone().shape().at(1);
    let tests = vec![
        Test::NotEmpty(index),
        Test::Sizes(
            map.clone().shape().at(0).equals(tokens.shape().at(0)),
            vec![tokens],
        ),
        Test::Sizes(n_experts.clone().compare(LessEqual, MAX_TOP_K), Vec::new()),
    ];
    let with_map = |call| {
        fix(model, pick, call).require_or_test(
            Status::OPEN,
            Claim::MapFitsTokens(tokens),
            tests.clone(),
        )
    };

    let is_uneven = seen_lengths(model, pick)
        .is_some_and(|[n_tokens, n_rows]| n_tokens > 0 && n_rows % n_tokens != 0);
    let arguments = args![tokens, &map, num_out_tokens = &n_rows];
    let even = with_map(FusedCall::new(&PERMUTE_BY_MAP, &[tokens], arguments))
        .require(Status::refuted_if(is_uneven), Claim::EvenRouting);

    // An expert that is not chosen gets a number that sorts last, and those rows are cut off.
    let numbers = torch("arange").call(args![&n_experts, device = tokens.attribute("device")]);
    let experts = torch("where").call(args![&map, numbers, n_experts]);
    let arguments = args![tokens, experts, num_out_tokens = n_rows];
    let uneven = with_map(FusedCall::new(&PERMUTE, &[tokens], arguments)).assume(Claim::FasterStep);
    Some((vec![index, pick.id], vec![even, uneven]))
}

/// The numbers of tokens and of picked rows that the profile saw in a call of `index_select`.
fn seen_lengths(model: &FunctionModel<'_>, pick: Pick) -> Option<[i64; 2]> {
    match model.seen_calls(pick.id).first()? {
        [Argument::Tensor(tokens), _, Argument::Tensor(index)] => {
            Some([*tokens.shape.first()?, *index.shape.first()?])
        }
        _ => None,
    }
}

/// Whether each row of `grid` is `0, 1, 2, ..`.
fn counts_along_rows(model: &FunctionModel<'_>, grid: ValueId) -> bool {
    let counted = || {
        let row = model.input_of(grid, Operator::Expand)?;
        let &[_, _] = model.items(model.argument(grid, Arg::Sizes)?)? else {
            return None;
        };
        let numbers = match model.op(row) {
            Op::Index(numbers, indices) => {
                let (&first, rest) = indices.split_first()?;
                let adds_axis =
                    *model.op(first) == Op::None && rest.iter().all(|&id| model.is_colon(id));
                adds_axis.then_some(*numbers)?
            }
            _ => match model.input_of(row, Operator::Unsqueeze) {
                Some(numbers) => model
                    .is_number(model.argument(row, Arg::Dim)?, 0.0)
                    .then_some(numbers)?,
                None => row,
            },
        };
        let is_given = |keyword, position| model.flow.passed(numbers, keyword, position).is_some();
        let starts_at_zero = !is_given("start", Some(1)) && !is_given("step", None);
        Some(model.flow.callee_path(numbers)? == "torch.arange" && starts_at_zero)
    };
    counted() == Some(true)
}

/// The map of tokens and experts, given its transpose.
fn routing_map(model: &FunctionModel<'_>, transposed: ValueId) -> Code {
    let strided = model
        .input_of(transposed, Operator::Contiguous)
        .unwrap_or(transposed);
    match transposition(model, strided) {
        Some((map, _)) if !model.flow.is_named(transposed) => map.into(),
        _ => transposed.attribute("T"),
    }
}

fn fix(model: &FunctionModel<'_>, pick: Pick, call: FusedCall) -> CandidateFix {
    let Pick { id, tokens, .. } = pick;
    let is_floating = model.seen_to(tokens, |tensor| tensor.dtype.is_floating());
    let dtypes = vec![Test::DtypeIn(tokens, model.platform.chip.floating_dtypes())];
    CandidateFix::fused(model, id, &[id], call)
        .require_or_test(
            Status::refuted_if(is_floating.is_no()),
            Claim::NpuDtype(tokens),
            dtypes,
        )
        .needs(model, Condition::Rank(tokens, 2..=2))
        .needs(model, Condition::NotEmpty(tokens))
        .since_a2(model)
}

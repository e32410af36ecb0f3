//! The rows of all experts, added up for each token with an index.

use hotfuse_ops::{Arg, Operator};
use hotfuse_rewrite::code::{Build, Code, args};
use hotfuse_rewrite::{Change, Refusal, edits};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::BinaryOperator::FloorDiv;
use hotfuse_syntax::ast::{ExprKind, Stmt, StmtKind};

use super::{UNPERMUTE, routes_tokens};
use crate::conditions::{Claim, Condition};
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::patterns::columns::column_of;

/// `total.index_add_(0, tokens, rows)`, or the same with `scatter_add_`.
#[derive(Clone, Copy)]
pub(super) struct AddedRows {
    pub(super) call: ValueId,
    pub(super) total: ValueId,
    /// The token of each row.
    pub(super) tokens: ValueId,
    pub(super) rows: ValueId,
}

impl AddedRows {
    pub(super) fn of(model: &FunctionModel<'_>, statement: &Stmt) -> Option<Self> {
        let StmtKind::Expr(expr) = &statement.kind else {
            return None;
        };
        let call = model.value_of(expr)?;
        let (total, name) = model.flow.method_call(call)?;
        let passed = |keyword, position| model.flow.passed(call, keyword, Some(position));
        let index = passed("index", 1)?;
        let (tokens, rows) = match name {
            "index_add_" => (index, passed("source", 2)?),
            "scatter_add_" => (repeated_column(model, index)?, passed("src", 2)?),
            _ => return None,
        };
        let has_no_factor = model.flow.passed(call, "alpha", None).is_none();
        (has_no_factor && model.is_number(passed("dim", 0)?, 0.0)).then_some(Self {
            call,
            total,
            tokens,
            rows,
        })
    }
}

/// Finds `tokens`, if `id` is `tokens.unsqueeze(1).expand(-1, width)`.
fn repeated_column(model: &FunctionModel<'_>, id: ValueId) -> Option<ValueId> {
    let column = model.input_of(id, Operator::Expand)?;
    let &[_, _] = model.items(model.argument(id, Arg::Sizes)?)? else {
        return None;
    };
    let (tokens, rank) = column_of(model, column)?;
    matches!(rank, None | Some(1)).then_some(tokens)
}

/// The number of rows, if `id` is a new tensor of zeros.
pub(super) fn rows_of_zeros(model: &FunctionModel<'_>, id: ValueId) -> Option<Code> {
    let first = |keyword| model.flow.passed(id, keyword, Some(0));
    let size = match (model.flow.callee_path(id), model.flow.method_call(id)) {
        (Some("torch.zeros_like"), _) => return Some(first("input")?.shape().at(0)),
        (Some("torch.zeros"), _) | (_, Some((_, "new_zeros"))) => first("size")?,
        _ => return None,
    };
    let is_one_of_several = model.flow.passed(id, "", Some(1)).is_some();
    match model.op(size) {
        Op::Starred(_) | Op::Container(_) => None,
        Op::Sequence(sizes) => Some((*sizes.first()?).into()),
        _ if is_one_of_several => Some(size.into()),
        _ => Some(size.at(0)),
    }
}

pub(super) fn summed_rows(model: &FunctionModel<'_>, statement: &Stmt) -> Option<Match> {
    let added = AddedRows::of(model, statement)?;
    let AddedRows {
        call,
        total,
        tokens,
        rows,
    } = added;
    let n_tokens = rows_of_zeros(model, total)?;
    // Counting with `index_add_` looks the same, apart from what is added.
    let adds_ones = matches!(
        model.called_name(rows),
        Some("ones" | "ones_like" | "new_ones")
    );
    if adds_ones
        || model.has_rank(rows, 2..=2).is_no()
        || model.loop_around(statement.range).is_some()
        || !routes_tokens(model)
    {
        return None;
    }
    // Integers are sorted on the AI CPU, and float32 holds every index that the operator takes.
    let order = tokens
        .float()
        .method("argsort", args![stable = true])
        .method("int", args![]);
    let top_k = rows.shape().at(0).binary(FloorDiv, &n_tokens);
    let weights = rows.method("new_ones", args![n_tokens, top_k]);
    let code = UNPERMUTE.callee.call(args![rows, order, weights]);

    let candidate = CandidateFix::of(UNPERMUTE.title(), change(model, statement, added, code))
        .calling(model, call, &[call], &UNPERMUTE, &[rows])
        .assume(Claim::EvenRouting)
        .assume(Claim::AsWideAs(rows, total))
        .assume(Claim::NpuDtype(rows))
        .needs(model, Condition::Rank(rows, 2..=2))
        .needs(model, Condition::NotEmpty(rows))
        .since_a2(model);
    let found = Match::new(
        "The experts' rows are added up by scattering",
        &[total, call],
    )
    .note("`torch_npu.npu_moe_token_unpermute` gathers each token's rows in their place.");
    Some(found.with_fix(candidate))
}

/// Assigns `code` to the variable that held the zeros, and removes those.
fn change(
    model: &FunctionModel<'_>,
    statement: &Stmt,
    added: AddedRows,
    code: Code,
) -> Result<Change, Refusal> {
    let made = model.flow.value(added.total);
    let zeros = model.statements_around(made.range).pop().filter(|zeros| {
        let between = TextRange::new(zeros.range.end, statement.range.start);
        model.is_own(added.total)
            && made.block == model.flow.value(added.call).block
            && model.module.names(between).next().is_none()
    });
    let unfit = "its zeros are not made on the line before";
    let zeros = zeros.ok_or(unfit)?;
    let StmtKind::Assign { targets, value } = &zeros.kind else {
        return Err(unfit.to_owned());
    };
    let ([target], true) = (&targets[..], value.range == made.range) else {
        return Err(unfit.to_owned());
    };
    let ExprKind::Name(name) = &target.kind else {
        return Err(unfit.to_owned());
    };
    if model
        .module
        .names(statement.range)
        .filter(|other| other == name)
        .count()
        > 1
    {
        return Err(format!("`{name}` is also an argument"));
    }
    if !model.flow.is_named(added.rows) {
        return Err("its rows would be computed twice; assign them to a variable first".to_owned());
    }
    edits::together([
        edits::remove_statement(model, zeros),
        Ok(edits::insert(statement.range.start, &format!("{name} = "))),
        edits::overwrite(model, added.call, statement.range, code),
    ])
}

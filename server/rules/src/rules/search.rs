//! Ways to search a function, and questions about its values, that several families of rules share.

use hotfuse_ops::{Arg, Operator};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{Expr, ExprKind, Stmt, StmtKind};

use crate::function::FunctionModel;
use crate::matches::Match;
use crate::patterns::scores::Factor;

/// Tries `matcher` on each value whose source is in the function, in evaluation order.
pub(super) fn each_value(
    model: &FunctionModel<'_>,
    matcher: impl Fn(&FunctionModel<'_>, ValueId) -> Option<Match>,
) -> Vec<Match> {
    model
        .own_values()
        .filter_map(|id| matcher(model, id))
        .collect()
}

/// Tries `matcher` on each statement of the function, however deep.
pub(super) fn each_statement(
    model: &FunctionModel<'_>,
    matcher: impl Fn(&FunctionModel<'_>, &Stmt) -> Option<Match>,
) -> Vec<Match> {
    model
        .statements()
        .into_iter()
        .filter_map(|statement| matcher(model, statement))
        .collect()
}

/// The values whose source lies in `range`, in evaluation order.
pub(super) fn values_within(model: &FunctionModel<'_>, range: TextRange) -> Vec<ValueId> {
    struct InSourceOrder(Vec<ValueId>);

    let InSourceOrder(all) = model.memoised(|| {
        let mut all: Vec<_> = model.own_values().collect();
        all.sort_by_key(|&id| model.range(id).start);
        InSourceOrder(all)
    });
    let first = all.partition_point(|&id| model.range(id).start < range.start);
    let end = all.partition_point(|&id| model.range(id).start <= range.end);
    let mut inside = all[first..end].to_vec();
    inside.retain(|&id| range.contains(model.range(id)));
    inside.sort();
    inside
}

/// An argument of a `call`, unless it is left out or is `None`.
pub(super) fn given_argument(
    model: &FunctionModel<'_>,
    call: ValueId,
    parameter: Arg,
) -> Option<ValueId> {
    model
        .argument(call, parameter)
        .filter(|&value| *model.op(value) != Op::None)
}

/// Whether a variable that holds `id` has `word` in its name.
pub(super) fn has_name_with(model: &FunctionModel<'_>, id: ValueId, word: &str) -> bool {
    model
        .flow
        .bindings_of(id)
        .any(|(_, binding)| binding.name.contains(word))
}

/// Whether `call` calls the `function` of any module of torch or torch_npu, such as `torch.cuda`.
pub(super) fn calls_torch(model: &FunctionModel<'_>, call: ValueId, function: &str) -> bool {
    let parts = model
        .flow
        .callee_path(call)
        .and_then(|path| path.rsplit_once('.'));
    parts.is_some_and(|(module, name)| module.starts_with("torch") && name == function)
}

/// Whether `id` is `mask.nonzero()` or `torch.where(mask)`.
pub(super) fn finds_positions(model: &FunctionModel<'_>, id: ValueId) -> bool {
    model.subject_of(id, Operator::Nonzero).is_some()
        || model.input_of(id, Operator::Where).is_some() && model.argument(id, Arg::Input).is_none()
}

/// The tensor and the factor, if `id` multiplies or divides a tensor by a Python number.
pub(super) fn scaled_by_number(
    model: &FunctionModel<'_>,
    id: ValueId,
) -> Option<(ValueId, Factor)> {
    Factor::readings(model, id)
        .into_iter()
        .find(|(_, factor)| model.is_python_number(factor.value).is_yes())
}

/// The text of a string literal.
pub(super) fn string_value<'a>(model: &FunctionModel<'a>, id: ValueId) -> Option<&'a str> {
    match model.op(id) {
        Op::Str(text) => text.as_deref(),
        _ => None,
    }
}

/// A statement `container["key"] = "value"`, such as one that sets an environment variable.
pub(super) struct StringEntry<'a> {
    pub(super) statement: TextRange,
    pub(super) container: &'a Expr,
    pub(super) key: &'a str,
    pub(super) value: &'a str,
}

pub(super) fn string_entry<'a, 'm: 'a>(
    model: &FunctionModel<'m>,
    statement: &'a Stmt,
) -> Option<StringEntry<'a>> {
    let StmtKind::Assign { targets, value } = &statement.kind else {
        return None;
    };
    let ExprKind::Subscript { base, indices } = &targets.first()?.kind else {
        return None;
    };
    Some(StringEntry {
        statement: statement.range,
        container: base,
        key: string_value(model, model.value_of(indices.first()?)?)?,
        value: string_value(model, model.value_of(value)?)?,
    })
}

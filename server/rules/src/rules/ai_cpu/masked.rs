use hotfuse_diagnosis::checks;
use hotfuse_ops::{Arg, Operator};
use hotfuse_rewrite::code::{Build, Code, args, torch};
use hotfuse_rewrite::{Replacement, edits};
use hotfuse_semantic::Use;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::BinaryOperator::{Add, Div, Mul, Pow, Sub};
use hotfuse_syntax::ast::{Stmt, StmtKind};

use super::{is_read, whole_reduction_of};
use crate::conditions::{Claim, Condition, Status};
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::patterns::masks::{aligned, is_as_large, is_mask, is_test_of, masked};
use crate::registry::{Raised, Tier, TrialKind, rule};
use crate::rules::search::{each_statement, each_value, finds_positions};

rule! {
    /// A number that is assigned through a mask.
    ///
    /// That runs `IndexPut`, often on the AI CPU. Multiplying by the inverse mask would turn infinities
    /// into NaN, so the fix does not.
    ///
    /// ## Example
    ///
    /// ```python
    /// x[x < 0] = 0
    /// ```
    ///
    /// For Ascend it becomes:
    ///
    /// ```python
    /// x.masked_fill_(x < 0, 0)
    /// ```
    ///
    /// ## Preconditions
    ///
    /// The index is a boolean tensor. An index lines up with the leading axes and an operand with the
    /// trailing ones, so a smaller mask gets trailing axes.
    INDEX_PUT_MASK {
        id: "index-put-mask",
        is_for_ascend: true,
        raised: Raised::WhereMeasured,
        remedy_for: &[&checks::AICPU_OPERATOR],
        tier: Tier::Respelling,
        check: filled_by_mask,
    }
}

rule! {
    /// Elements that are selected by a mask, changed, and assigned through the same mask.
    ///
    /// `x[m] = y[m] * 2` becomes `x.copy_(torch.where(m, y * 2, x))`.
    ///
    /// ## Preconditions
    ///
    /// The fix is always unsafe. `y` must have the shape of `x`. The function now also runs on the hidden
    /// elements, where a NaN or an infinity can reach the gradients.
    INDEX_PUT_MASK_COPY {
        id: "index-put-mask-copy",
        is_for_ascend: true,
        raised: Raised::WhereMeasured,
        remedy_for: &[&checks::AICPU_OPERATOR],
        tier: Tier::Respelling,
        check: copied_by_mask,
    }
}

rule! {
    /// A sum or a mean of the elements that a mask selects.
    ///
    /// The selection has a size that depends on the data, so the host waits for it.
    ///
    /// ## Example
    ///
    /// ```python
    /// return x[x > 0].sum()
    /// ```
    ///
    /// For Ascend it becomes:
    ///
    /// ```python
    /// return torch.where(x > 0, x, 0).sum()
    /// ```
    ///
    /// ## Preconditions
    ///
    /// The index is a boolean tensor. For a mean it has the shape of the input, and the sum cannot overflow
    /// float16.
    MASKED_SELECT_REDUCE {
        id: "masked-select-reduce",
        is_for_ascend: true,
        raised: Raised::WhereMeasured,
        remedy_for: &[&checks::AICPU_OPERATOR],
        tier: Tier::Respelling,
        check: reduced_selection,
    }
}

rule! {
    /// A mask that is repeated to the full shape for `torch.where`, which broadcasts by itself.
    ///
    /// ## Example
    ///
    /// ```python
    /// return torch.where(mask[..., None].repeat(1, 1, 8), x, 0)
    /// ```
    ///
    /// For Ascend it becomes:
    ///
    /// ```python
    /// return torch.where(mask[..., None], x, 0)
    /// ```
    ///
    /// ## Preconditions
    ///
    /// One of the other two arguments has the full shape.
    WHERE_REPEAT_MASK {
        id: "where-repeat-mask",
        is_for_ascend: true,
        raised: Raised::WhereMeasured,
        remedy_for: &[&checks::AICPU_OPERATOR],
        trial: TrialKind::Broadcast,
        tier: Tier::Respelling,
        check: repeated_mask,
    }
}

const WHERE_TITLE: &str = "Replace with torch.where";

/// A statement `x[mask] = value`.
struct Store {
    /// The subscript `x[mask]`.
    place: ValueId,
    x: ValueId,
    mask: ValueId,
    value: ValueId,
    value_range: TextRange,
}

/// A subscript `whole[mask]`.
struct Selection {
    subscript: ValueId,
    whole: ValueId,
}

fn store(model: &FunctionModel<'_>, statement: &Stmt) -> Option<Store> {
    let StmtKind::Assign { targets, value } = &statement.kind else {
        return None;
    };
    let [target] = &targets[..] else { return None };
    // Assigning to a plain name stores nothing into a tensor, even if that name holds the value of
    // a subscript.
    if !target.bound_names().is_empty() {
        return None;
    }
    let place = model.value_of(target)?;
    let (x, mask) = masked(model, place)?;
    Some(Store {
        place,
        x,
        mask,
        value: model.value_of(value)?,
        value_range: value.range,
    })
}

fn filled_by_mask(model: &FunctionModel<'_>) -> Vec<Match> {
    each_statement(model, store_of_number)
}

fn store_of_number(model: &FunctionModel<'_>, statement: &Stmt) -> Option<Match> {
    let Store {
        place,
        x,
        mask,
        value,
        ..
    } = store(model, statement)?;
    let is_bool = matches!(model.op(value), Op::Bool(_));
    if !is_bool && !model.is_python_number(value).is_yes() {
        return None;
    }
    let code = x.method("masked_fill_", args![aligned(model, mask, x), value]);
    let replacement = Replacement::at(place, statement.range, &[place], code);
    let mut candidate = CandidateFix::replacing(model, "Replace with masked_fill_", replacement)
        .require(is_mask(model, mask), Claim::Boolean(mask));
    if !is_bool {
        candidate = candidate.needs(model, Condition::Number(value));
    }
    let ran_as_fill = model.seen_operators(place) == ["aten::masked_fill_"];
    let matched = Match::new("Assignment through a mask", &[place])
        .at(statement.range)
        .note("`masked_fill_` does it on the vector cores.")
        .low_gain_if(ran_as_fill, "this torch ran it as `masked_fill_` already");
    Some(matched.with_fix(candidate))
}

fn copied_by_mask(model: &FunctionModel<'_>) -> Vec<Match> {
    each_statement(model, store_of_selection)
}

fn store_of_selection(model: &FunctionModel<'_>, statement: &Stmt) -> Option<Match> {
    let Store {
        place,
        x,
        mask,
        value,
        value_range,
    } = store(model, statement)?;
    let selections = selections(model, value, mask, 0)?;
    let is_written_here =
        |selection: &Selection| value_range.contains(model.range(selection.subscript));
    if selections.is_empty() || !selections.iter().all(is_written_here) {
        return None;
    }
    let chosen = torch("where").call(args![aligned(model, mask, x), Code::Kept, x]);
    let code = x.method("copy_", args![chosen]);
    let mut changes = vec![edits::surround(
        model,
        place,
        statement.range,
        value_range,
        &code,
    )];
    for Selection { subscript, whole } in selections {
        changes.push(edits::overwrite(
            model,
            subscript,
            model.range(subscript),
            whole,
        ));
    }
    let candidate = CandidateFix::of(WHERE_TITLE, edits::together(changes))
        .require(is_mask(model, mask), Claim::Boolean(mask))
        .assume(Claim::FiniteWhereHidden(x));
    let matched = Match::new("Selection and assignment through a mask", &[place])
        .at(statement.range)
        .note("`torch.where` needs no wait for the mask's count.");
    Some(matched.with_fix(candidate))
}

/// The selections by `mask` from which `id` is computed, element by element. Returns `None` if
/// anything else goes into `id`, or if a step could turn a hidden element into NaN.
fn selections(
    model: &FunctionModel<'_>,
    id: ValueId,
    mask: ValueId,
    depth: usize,
) -> Option<Vec<Selection>> {
    const MAX_DEPTH: usize = 8;
    const ALWAYS_FINITE: [Operator; 6] = [
        Operator::Abs,
        Operator::Gelu,
        Operator::Relu,
        Operator::Sigmoid,
        Operator::Silu,
        Operator::Tanh,
    ];

    let operands = match *model.op(id) {
        _ if depth > MAX_DEPTH => return None,
        _ if model.kinds.of(id).is_number() => Vec::new(),
        Op::Index(whole, ref indices) => {
            let is_by_mask = matches!(indices[..], [index] if model.flow.same(index, mask));
            return is_by_mask.then(|| {
                vec![Selection {
                    subscript: id,
                    whole,
                }]
            });
        }
        Op::Binary(Add | Sub | Mul, left, right) => vec![left, right],
        // Code masks the input of a root, a logarithm or a division by a tensor in order to avoid
        // NaN.
        Op::Binary(Div, left, right) if model.kinds.of(right).is_number() => vec![left],
        Op::Binary(Pow, base, exponent) if model.is_number(exponent, 2.0) => vec![base],
        Op::Negate(input) => vec![input],
        _ => vec![
            model
                .input_of(id, ALWAYS_FINITE)
                .or(model.subject_of(id, [Operator::Cos, Operator::Sin]))?,
        ],
    };
    let mut found = Vec::new();
    for operand in operands {
        found.extend(selections(model, operand, mask, depth + 1)?);
    }
    Some(found)
}

fn reduced_selection(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, reduction_of_selection)
}

fn reduction_of_selection(model: &FunctionModel<'_>, root: ValueId) -> Option<Match> {
    let selection =
        whole_reduction_of(model, root).filter(|&selection| is_read(model, selection))?;
    let mut chain = vec![selection, root];
    let mut may_be_smaller = false;
    let (x, mask, condition) = if let Some(x) = model.input_of(selection, Operator::MaskedSelect) {
        let mask = model.argument(selection, Arg::Mask)?;
        (x, mask, Code::Value(mask))
    } else if let Some((x, mask)) = masked(model, selection) {
        (x, mask, aligned(model, mask, x))
    } else {
        let Op::Index(x, ref indices) = *model.op(selection) else {
            return None;
        };
        let [positions] = indices[..] else {
            return None;
        };
        let mask = mask_of_positions(model, positions)?;
        chain.push(positions);
        // The positions can also index a tensor that is larger than the mask. With such a tensor,
        // using the mask itself would raise or broadcast.
        may_be_smaller = !is_test_of(model, mask, x, 0);
        (x, mask, aligned(model, mask, x))
    };

    let mut code = torch("where")
        .call(args![&condition, x, 0])
        .method("sum", args![]);
    let is_mean = model.input_of(root, Operator::Mean).is_some();
    if is_mean {
        let full_mask = if is_as_large(model, mask, x).is_yes() {
            mask.into()
        } else {
            condition.method("expand_as", args![x])
        };
        code = code.method("div", args![full_mask.method("sum", args![])]);
    }
    let candidate = CandidateFix::exact(model, WHERE_TITLE, root, &chain, code)
        .assume_if(is_mean && !model.is_widened(x), Claim::NoFloat16Overflow)
        .assume_if(may_be_smaller, Claim::SameShape(mask, x))
        .require(is_mask(model, mask), Claim::Boolean(mask))
        // The sum is taken in another order, so its last bit may differ.
        .needs_unused(model, root, Use::Rounding);
    Some(
        Match::new("Reduction of a masked selection", &chain)
            .note("With `torch.where`, no size depends on the data.")
            .with_fix(candidate),
    )
}

/// The mask of `mask.nonzero(as_tuple=True)` or `torch.where(mask)`.
fn mask_of_positions(model: &FunctionModel<'_>, positions: ValueId) -> Option<ValueId> {
    let as_tuple = model.flow.passed(positions, "as_tuple", None);
    let mask = match as_tuple.map(|flag| model.op(flag)) {
        Some(Op::Bool(true)) => model.subject_of(positions, Operator::Nonzero)?,
        _ if finds_positions(model, positions) => model.input_of(positions, Operator::Where)?,
        _ => return None,
    };
    (!is_mask(model, mask).is_no()).then_some(mask)
}

fn repeated_mask(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, where_with_repeat)
}

/// Matches `torch.where(mask[..., None].repeat(1, 1, n), a, b)`.
fn where_with_repeat(model: &FunctionModel<'_>, call: ValueId) -> Option<Match> {
    let repeated = model.input_of(call, Operator::Where)?;
    let otherwise = model.argument(call, Arg::Other)?;
    let mask = model.input_of(repeated, Operator::Repeat)?;
    let counts = model.items(model.argument(repeated, Arg::Sizes)?)?;
    let (_, leading) = counts.split_last()?;
    let repeats_only_new_axis = ends_in_new_axis(model, mask, counts.len())
        && leading.iter().all(|&count| model.is_number(count, 1.0));
    if !repeats_only_new_axis || !model.is_own(repeated) || model.consumers(repeated) != [call] {
        return None;
    }
    let choices = [model.argument(call, Arg::Input), Some(otherwise)].map(|choice| match choice {
        Some(choice) => has_shape_of(model, choice, repeated),
        None => Status::OPEN,
    });
    let has_full_shape = if choices.iter().any(Status::is_proved) {
        Status::Proved
    } else {
        Status::refuted_if(choices.iter().all(Status::is_refuted))
    };
    let candidate = CandidateFix::exact(
        model,
        "Remove the repeat",
        repeated,
        &[repeated],
        mask.into(),
    )
    .require(has_full_shape, Claim::FullShapeBesideMask);
    Some(
        Match::new("A mask is repeated for `torch.where`", &[repeated])
            .note("It broadcasts without that copy.")
            .with_fix(candidate),
    )
}

/// Whether the last of the `rank` axes of `mask` has just been added, and so has size one.
fn ends_in_new_axis(model: &FunctionModel<'_>, mask: ValueId, rank: usize) -> bool {
    if let Op::Index(_, indices) = model.op(mask) {
        let ends_in_none = indices
            .last()
            .is_some_and(|&last| *model.op(last) == Op::None);
        let covers_all_axes = indices.len() == rank
            || indices
                .iter()
                .any(|&index| *model.op(index) == Op::Ellipsis);
        return ends_in_none && covers_all_axes;
    }
    let is_last = |axis| model.is_number(axis, -1.0) || model.is_number(axis, (rank - 1) as f64);
    model.input_of(mask, Operator::Unsqueeze).is_some()
        && model.argument(mask, Arg::Dim).is_some_and(is_last)
}

/// Whether the profile saw `id` with the shape of `full`.
fn has_shape_of(model: &FunctionModel<'_>, id: ValueId, full: ValueId) -> Status {
    if model.kinds.of(id).is_number() {
        return Status::REFUTED;
    }
    match model.seen_tensors(full).first() {
        Some(full) => model
            .seen_to(id, |tensor| tensor.shape == full.shape)
            .into(),
        None => Status::OPEN,
    }
}

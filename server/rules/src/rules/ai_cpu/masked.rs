use hotfuse_diagnosis::checks;
use hotfuse_ops::{Arg, Operator};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{BinaryOperator, Stmt, StmtKind};

use super::is_read;
use crate::conditions::Claim;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::patterns::masks::{aligned, is_as_large, is_mask, is_test_of, masked};
use crate::registry::{Raised, TrialKind, rule};
use crate::rewrite::code::{Build, Code, args, torch};
use crate::rewrite::{Replacement, edits};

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
        check: repeated_mask,
    }
}

/// A statement `x[mask] = value`.
struct Store {
    statement: TextRange,
    place: ValueId,
    x: ValueId,
    mask: ValueId,
    value: ValueId,
    value_range: TextRange,
}

fn stores(model: &FunctionModel<'_>) -> Vec<Store> {
    let store = |statement: &Stmt| {
        let StmtKind::Assign { targets, value } = &statement.kind else {
            return None;
        };
        let [target] = &targets[..] else { return None };
        let place = model
            .value_of(target)
            .filter(|_| target.bound_names().is_empty())?;
        let (x, mask) = masked(model, place)?;
        Some(Store {
            statement: statement.range,
            place,
            x,
            mask,
            value: model.value_of(value)?,
            value_range: value.range,
        })
    };
    model.statements().into_iter().filter_map(store).collect()
}

fn filled_by_mask(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |Store {
                        statement,
                        place,
                        x,
                        mask,
                        value,
                        ..
                    }| {
        let code = x.method("masked_fill_", args![aligned(model, mask, x), value]);
        let candidate = CandidateFix::replacing(
            model,
            "Replace with masked_fill_",
            Replacement::at(place, statement, &[place], code),
        )
        .require(is_mask(model, mask), Claim::Boolean(mask))
        .numbers(
            model,
            Some(value).filter(|&value| !matches!(model.op(value), Op::Bool(_))),
        );
        (model.is_python_number(value) == Some(true) || matches!(model.op(value), Op::Bool(_)))
            .then(|| {
                Match::new("Assignment through a mask", &[place])
                    .at(statement)
                    .note("`masked_fill_` does it on the vector cores.")
                    .low_gain(
                        (model.seen_operators(place) == ["aten::masked_fill_"])
                            .then_some("this torch ran it as `masked_fill_` already"),
                    )
                    .with_fix(candidate)
            })
    };
    stores(model).into_iter().filter_map(to_match).collect()
}

fn copied_by_mask(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |store: Store| {
        let Store {
            statement,
            place,
            x,
            mask,
            value_range,
            ..
        } = store;
        let selections = selections(model, store.value, mask, 0).filter(|found| {
            !found.is_empty()
                && found
                    .iter()
                    .all(|&(id, _)| value_range.contains(model.range(id)))
        })?;
        let chosen = torch("where").call(args![aligned(model, mask, x), Code::Kept, x]);
        let around = edits::surround(
            model,
            place,
            statement,
            value_range,
            &x.method("copy_", args![chosen]),
        );
        let wholes = selections
            .iter()
            .map(|&(id, y)| edits::overwrite(model, id, model.range(id), y));
        let candidate = CandidateFix::of(
            "Replace with torch.where",
            edits::together(std::iter::once(around).chain(wholes)),
        )
        .require(is_mask(model, mask), Claim::Boolean(mask))
        .assume(Claim::FiniteWhereHidden(x));
        Some(
            Match::new("Selection and assignment through a mask", &[place])
                .at(statement)
                .note("`torch.where` needs no wait for the mask's count.")
                .with_fix(candidate),
        )
    };
    stores(model).into_iter().filter_map(to_match).collect()
}

/// Each `y[mask]` and its `y`, if `id` is worked out from those element by element and is finite everywhere.
fn selections(
    model: &FunctionModel<'_>,
    id: ValueId,
    mask: ValueId,
    depth: usize,
) -> Option<Vec<(ValueId, ValueId)>> {
    let operands = match *model.op(id) {
        _ if model.kinds.of(id).is_number() => return Some(Vec::new()),
        Op::Index(y, ref indices) => {
            return matches!(indices[..], [index] if model.flow.same(index, mask))
                .then(|| vec![(id, y)]);
        }
        Op::Binary(
            BinaryOperator::Add | BinaryOperator::Sub | BinaryOperator::Mul,
            left,
            right,
        ) => {
            vec![left, right]
        }
        // A mask that guards a root, a logarithm or a division is there to keep NaN out.
        Op::Binary(BinaryOperator::Div, left, right) if model.kinds.of(right).is_number() => {
            vec![left]
        }
        Op::Binary(BinaryOperator::Pow, base, exponent) if model.is_number(exponent, 2.0) => {
            vec![base]
        }
        Op::Negate(input) => vec![input],
        _ => vec![
            model
                .input_of(
                    id,
                    [
                        Operator::Abs,
                        Operator::Gelu,
                        Operator::Relu,
                        Operator::Sigmoid,
                        Operator::Silu,
                        Operator::Tanh,
                    ],
                )
                .or(model.subject_of(id, [Operator::Cos, Operator::Sin]))?,
        ],
    };
    let found = operands
        .into_iter()
        .map(|operand| selections(model, operand, mask, depth + 1).filter(|_| depth < 8));
    Some(found.collect::<Option<Vec<_>>>()?.concat())
}

fn reduced_selection(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |root| {
        let selection = model
            .input_of(root, [Operator::Mean, Operator::Sum])
            .filter(|&selection| {
                model.argument(root, Arg::Dim).is_none() && is_read(model, selection)
            })?;
        let mut chain = vec![selection, root];
        let (x, mask, code) = match model.input_of(selection, Operator::MaskedSelect) {
            Some(x) => model
                .argument(selection, Arg::Mask)
                .map(|mask| (x, mask, Code::Value(mask)))?,
            None => {
                let (x, mask) = masked(model, selection)
                    .or_else(|| by_positions(model, selection, &mut chain))?;
                (x, mask, aligned(model, mask, x))
            }
        };
        let sum = torch("where")
            .call(args![&code, x, 0])
            .method("sum", args![]);
        let title = "Replace with torch.where";
        let candidate = match model.input_of(root, Operator::Mean) {
            None => CandidateFix::exact(model, title, root, &chain, sum),
            Some(_) => {
                let full_mask = if is_as_large(model, mask, x) == Some(true) {
                    mask.into()
                } else {
                    code.method("expand_as", args![x])
                };
                let mean = sum.method("div", args![full_mask.method("sum", args![])]);
                CandidateFix::exact(model, title, root, &chain, mean).require(
                    model.is_widened(x).then_some(true),
                    Claim::NoFloat16Overflow,
                )
            }
        };
        // Positions index a larger tensor too, where the mask itself would be refused or broadcast.
        let may_be_smaller = chain.len() > 2 && !is_test_of(model, mask, x, 0);
        let candidate = if may_be_smaller {
            candidate.assume(Claim::SameShape(mask, x))
        } else {
            candidate
        };
        let matched = Match::new("Reduction of a masked selection", &chain)
            .note("With `torch.where`, no size depends on the data.");
        Some(
            matched.with_fix(
                candidate
                    .require(is_mask(model, mask), Claim::Boolean(mask))
                    .rounding_otherwise(model, root),
            ),
        )
    };
    model.own_values().filter_map(to_match).collect()
}

/// The tensor and the mask of `x[mask.nonzero(as_tuple=True)]` or `x[torch.where(mask)]`.
fn by_positions(
    model: &FunctionModel<'_>,
    id: ValueId,
    chain: &mut Vec<ValueId>,
) -> Option<(ValueId, ValueId)> {
    let Op::Index(x, indices) = model.op(id) else {
        return None;
    };
    let &[positions] = &indices[..] else {
        return None;
    };
    let is_tuple = model
        .flow
        .passed(positions, "as_tuple", None)
        .is_some_and(|flag| *model.op(flag) == Op::Bool(true));
    let mask = model
        .subject_of(positions, Operator::Nonzero)
        .filter(|_| is_tuple)
        .or(model
            .input_of(positions, Operator::Where)
            .filter(|_| model.argument(positions, Arg::Input).is_none()))?;
    chain.push(positions);
    (is_mask(model, mask) != Some(false)).then_some((*x, mask))
}

fn repeated_mask(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |id| {
        let repeated = model
            .input_of(id, Operator::Where)
            .filter(|_| model.argument(id, Arg::Other).is_some())?;
        let mask = model
            .input_of(repeated, Operator::Repeat)
            .filter(|_| model.is_own(repeated) && model.consumers(repeated) == [id])?;
        let (_, leading) = model
            .items(model.argument(repeated, Arg::Sizes)?)?
            .split_last()?;
        let ends_in_one = match model.op(mask) {
            Op::Index(_, indices) => {
                *model.op(*indices.last()?) == Op::None
                    && indices
                        .iter()
                        .any(|&index| *model.op(index) == Op::Ellipsis)
                    || indices.len() == leading.len() + 1 && *model.op(*indices.last()?) == Op::None
            }
            _ => model
                .input_of(mask, Operator::Unsqueeze)
                .and(model.argument(mask, Arg::Dim))
                .is_some_and(|axis| {
                    model.is_number(axis, -1.0) || model.is_number(axis, leading.len() as f64)
                }),
        };
        let others = [Arg::Input, Arg::Other].map(|name| model.argument(id, name));
        let is_full = |other: ValueId| {
            if model.kinds.of(other).is_number() {
                Some(false)
            } else {
                model
                    .seen_tensors(repeated)
                    .first()
                    .and_then(|full| model.seen_to(other, |other| other.shape == full.shape))
            }
        };
        let verdicts = others.map(|other| other.and_then(is_full));
        let has_full = if verdicts.contains(&Some(true)) {
            Some(true)
        } else {
            verdicts[0].and(verdicts[1])
        };
        let candidate = CandidateFix::exact(
            model,
            "Remove the repeat",
            repeated,
            &[repeated],
            mask.into(),
        )
        .require(has_full, Claim::FullShapeBesideMask);
        (ends_in_one && leading.iter().all(|&count| model.is_number(count, 1.0))).then(|| {
            Match::new("A mask is repeated for `torch.where`", &[repeated])
                .note("It broadcasts without that copy.")
                .with_fix(candidate)
        })
    };
    model.own_values().filter_map(to_match).collect()
}

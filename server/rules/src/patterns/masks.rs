//! Boolean masks. A mask that is used as an index lines up with a tensor's leading axes. A mask
//! that is used as an operand lines up with the trailing axes.

use hotfuse_ops::{Arg, Operator};
use hotfuse_rewrite::code::{Build, Code, args, tuple};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_semantic::{Answer, Truth, Use};
use hotfuse_syntax::ast::{BinaryOperator, Comparison};

use crate::function::{Element, FunctionModel};

/// The calls that code uses to compute a mask from a tensor. The result of each call has the shape
/// of the tensor.
const ELEMENT_TESTS: &[Operator] = &[
    Operator::Bool,
    Operator::Eq,
    Operator::Ge,
    Operator::Gt,
    Operator::Isfinite,
    Operator::Isinf,
    Operator::Isnan,
    Operator::Le,
    Operator::Lt,
    Operator::Ne,
    Operator::RandLike,
];

/// Whether `id` is a boolean tensor. A name that contains "mask" only leaves the question open.
pub(crate) fn is_mask(model: &FunctionModel<'_>, id: ValueId) -> Truth {
    let is_named_so = || {
        model
            .flow
            .bindings_of(id)
            .any(|(_, binding)| binding.name.contains("mask"))
            || matches!(model.op(id), Op::Attribute(_, name) if name.contains("mask"))
    };
    match (model.holds(id, Element::Bool), model.op(id)) {
        (Truth::Unknown, Op::Invert(mask) | Op::Binary(BinaryOperator::Xor, mask, _)) => {
            is_mask(model, *mask)
        }
        (Truth::Unknown, _) => Truth::no_if(!is_named_so()),
        (known, _) => known,
    }
}

/// The tensor and the mask of `x[mask]`.
pub(crate) fn masked(model: &FunctionModel<'_>, id: ValueId) -> Option<(ValueId, ValueId)> {
    let Op::Index(x, indices) = model.op(id) else {
        return None;
    };
    let &[mask] = &indices[..] else { return None };
    let is_torch = model.is_torch_tensor(*x)
        || model.is_torch_tensor(mask)
        || model
            .suggested(|| model.seen_operators(id).first())
            .is_some();
    (is_torch && !is_mask(model, mask).is_no()).then_some((*x, mask))
}

/// Whether `mask`, which indexes `x`, has as many axes as `x` has.
pub(crate) fn is_as_large(model: &FunctionModel<'_>, mask: ValueId, x: ValueId) -> Truth {
    if is_test_of(model, mask, x, 0) {
        return Truth::Yes;
    }
    Truth::of(model.rank(mask).zip(model.rank(x)), |(mask_rank, rank)| {
        mask_rank == rank
    })
}

/// Code for `mask` with trailing axes added, so that the mask broadcasts over the same elements
/// that it selects as an index of `x`.
pub(crate) fn aligned(model: &FunctionModel<'_>, mask: ValueId, x: ValueId) -> Code {
    match (model.rank(x).zip(model.rank(mask)), model.op(mask)) {
        _ if is_as_large(model, mask, x).is_yes() || model.rank(x) == Some(1) => mask.into(),
        (None, &Op::Invert(inner)) => aligned(model, inner, x).method("logical_not", args![]),
        (Some((rank, mask_rank)), _) if rank > mask_rank => {
            let new_axes = vec![Code::None; rank - mask_rank];
            mask.indexed([vec![Code::Ellipsis], new_axes].concat())
        }
        _ => {
            let new_axes = tuple![1].times(x.dim().minus(mask.dim()));
            mask.method("reshape", args![mask.shape().plus(new_axes)])
        }
    }
}

/// Whether `id` is worked out from `x` element by element, as `x.abs() < 1` is.
pub(crate) fn is_test_of(model: &FunctionModel<'_>, id: ValueId, x: ValueId, depth: usize) -> bool {
    let operands = match model.op(id) {
        _ if model.flow.same(id, x) => return true,
        Op::Binary(BinaryOperator::MatMul, ..) => return false,
        Op::Binary(_, left, right) | Op::Compare(_, left, right) => vec![*left, *right],
        Op::Cast(input, _) | Op::Negate(input) | Op::Invert(input) => vec![*input],
        _ => Vec::from_iter(
            model
                .input_of(id, [Operator::Abs, Operator::Detach, Operator::LogicalNot])
                .or(model.subject_of(id, ELEMENT_TESTS)),
        ),
    };
    // `x.clone()` has the shape of `x`.
    let original = model.subject_of(x, Operator::Clone);
    depth < 6
        && (operands
            .into_iter()
            .any(|operand| is_test_of(model, operand, x, depth + 1))
            || original.is_some_and(|original| is_test_of(model, id, original, depth + 1)))
}

/// A mask, or its opposite.
#[derive(Clone, Copy)]
pub(crate) struct Mask {
    pub(crate) value: ValueId,
    /// Whether an element is hidden where `value` is true.
    pub(crate) hides: bool,
}

impl Mask {
    /// Code for this mask. If `true_hides` is set, the code is true for the hidden elements.
    /// Otherwise the code is true for the kept elements.
    pub(crate) fn code(self, model: &FunctionModel<'_>, true_hides: bool) -> Code {
        let value = self.value;
        match self.opposite(model).filter(|_| !model.flow.is_named(value)) {
            _ if self.hides == true_hides => value.into(),
            Some(inner)
                if model.holds(inner, Element::Bool).is_yes()
                    || !matches!(model.op(value), Op::Compare(..))
                        && model.input_of(value, Operator::LogicalNot).is_none() =>
            {
                inner.into()
            }
            Some(inner) => inner.compare(Comparison::NotEqual, 0),
            None => value.inverted(),
        }
    }

    /// The tensor that [`Self::code`] may name in the place of this mask.
    pub(crate) fn operand(self, model: &FunctionModel<'_>) -> ValueId {
        let is_named = model.flow.is_named(self.value);
        self.opposite(model)
            .filter(|_| !is_named)
            .unwrap_or(self.value)
    }

    /// The mask that this one negates: `m` for `~m` or `m == 0`.
    fn opposite(self, model: &FunctionModel<'_>) -> Option<ValueId> {
        match *model.op(self.value) {
            Op::Invert(inner) => Some(inner),
            Op::Compare(Comparison::Equal, inner, zero)
                if model.is_number(zero, 0.0) || *model.op(zero) == Op::Bool(false) =>
            {
                Some(inner)
            }
            _ => model.input_of(self.value, Operator::LogicalNot),
        }
    }

    /// Whether the mask keeps the first column, so that no row is hidden completely. The answer is
    /// known only if the source builds the mask with `tril` or `triu`.
    pub(crate) fn keeps_first_column(self, model: &FunctionModel<'_>) -> Truth {
        let id = self.value;
        let same =
            |model: &FunctionModel<'_>, value| Self { value, ..self }.keeps_first_column(model);
        let diagonal = || {
            model
                .argument(id, Arg::Diagonal)
                .map_or(Some(0.0), |offset| model.constant(offset))
        };
        let is_ones = |input| model.called_operator(input) == Some(Operator::Ones);
        let starts_at_zero = |&index: &ValueId| match model.op(index) {
            Op::Slice(bounds) => bounds
                .first()
                .is_none_or(|&start| *model.op(start) == Op::None),
            op => *op == Op::None,
        };
        match (model.op(id), self.opposite(model)) {
            _ if model.is_written_to(id, id) => Truth::Unknown,
            (_, Some(value)) => Self {
                value,
                hides: !self.hides,
            }
            .keeps_first_column(model),
            (Op::Torch(Operator::Tril, arguments), _)
                if !self.hides && arguments[0].is_some_and(is_ones) =>
            {
                Truth::of(diagonal(), |offset| offset >= 0.0)
            }
            // A lower triangle that hides elements hides the whole last row.
            (Op::Torch(Operator::Tril, _), _) if self.hides => {
                Truth::no_if(diagonal().is_some_and(|offset| offset >= 0.0))
            }
            (&Op::Compare(Comparison::Equal, inner, one), _) if model.is_number(one, 1.0) => {
                same(model, inner)
            }
            (Op::Torch(Operator::Triu, _), _) if self.hides => {
                Truth::of(diagonal(), |offset| offset >= 1.0)
            }
            (Op::Index(base, indices), _) => Truth::yes_if(
                same(model, *base).is_yes() && indices.last().is_some_and(starts_at_zero),
            ),
            (Op::Cast(input, _), _) => same(model, *input),
            (Op::Attribute(_, name), _) if model.function().name != "__init__" => {
                let is_constant = model.project.uses_attribute(name, Use::Write) == Answer::No
                    && model
                        .class_name()
                        .is_some_and(|class| model.project.reassigns(class, name) == Answer::No);
                match model.ask_definition(id, |init, value| Some(same(init, value))) {
                    Some(Truth::Yes) if is_constant => Truth::Yes,
                    Some(Truth::No) => Truth::No,
                    _ => Truth::Unknown,
                }
            }
            _ => model
                .input_of(id, [Operator::Expand, Operator::Unsqueeze, Operator::View])
                .or(model.subject_of(id, [Operator::Bool, Operator::To]))
                .map_or(Truth::Unknown, |input| same(model, input)),
        }
    }
}

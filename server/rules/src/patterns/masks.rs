//! Boolean masks. As an index, one lines up with the leading axes; as an operand, with the trailing ones.

use hotfuse_ops::{Arg, Operator};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_semantic::{Answer, Use};
use hotfuse_syntax::ast::{BinaryOperator, Comparison};

use crate::function::{Element, FunctionModel};
use crate::rewrite::code::{Build, Code, args, tuple};

/// Whether `id` is a boolean tensor; `None` if only its name says so.
pub(crate) fn is_mask(body: &FunctionModel<'_>, id: ValueId) -> Option<bool> {
    let is_named_so = || {
        body.flow
            .bindings_of(id)
            .any(|(_, binding)| binding.name.contains("mask"))
            || matches!(body.op(id), Op::Attribute(_, name) if name.contains("mask"))
    };
    match (body.holds(id, Element::Bool), body.op(id)) {
        (None, Op::Invert(mask) | Op::Binary(BinaryOperator::Xor, mask, _)) => is_mask(body, *mask),
        (None, _) => (!is_named_so()).then_some(false),
        (known, _) => known,
    }
}

/// The tensor and the mask of `x[mask]`.
pub(crate) fn masked(body: &FunctionModel<'_>, id: ValueId) -> Option<(ValueId, ValueId)> {
    let Op::Index(x, indices) = body.op(id) else {
        return None;
    };
    let &[mask] = &indices[..] else { return None };
    let is_torch = body.is_torch_tensor(*x)
        || body.is_torch_tensor(mask)
        || body.suggested(|| body.seen_operators(id).first()).is_some();
    (is_torch && is_mask(body, mask) != Some(false)).then_some((*x, mask))
}

/// Whether a mask that indexes `x` has all of its axes.
pub(crate) fn is_as_large(body: &FunctionModel<'_>, mask: ValueId, x: ValueId) -> Option<bool> {
    is_test_of(body, mask, x, 0)
        .then_some(true)
        .or_else(|| Some(body.rank(mask)? == body.rank(x)?))
}

/// Code for a mask that indexes `x`, with the trailing axes that make it broadcast in the same way.
pub(crate) fn aligned(body: &FunctionModel<'_>, mask: ValueId, x: ValueId) -> Code {
    match (body.rank(x).zip(body.rank(mask)), body.op(mask)) {
        _ if is_as_large(body, mask, x) == Some(true) || body.rank(x) == Some(1) => mask.into(),
        (None, &Op::Invert(inner)) => aligned(body, inner, x).method("logical_not", args![]),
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
pub(crate) fn is_test_of(body: &FunctionModel<'_>, id: ValueId, x: ValueId, depth: usize) -> bool {
    let operands = match body.op(id) {
        _ if body.flow.same(id, x) => return true,
        Op::Binary(BinaryOperator::MatMul, ..) => return false,
        Op::Binary(_, left, right) | Op::Compare(_, left, right) => vec![*left, *right],
        Op::Cast(input, _) | Op::Negate(input) | Op::Invert(input) => vec![*input],
        _ => Vec::from_iter(
            body.input_of(id, [Operator::Abs, Operator::Detach, Operator::LogicalNot])
                .or(body.subject_of(
                    id,
                    [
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
                    ],
                )),
        ),
    };
    // `x.clone()` has the shape of `x`.
    let original = body.subject_of(x, Operator::Clone);
    depth < 6
        && (operands
            .into_iter()
            .any(|operand| is_test_of(body, operand, x, depth + 1))
            || original.is_some_and(|original| is_test_of(body, id, original, depth + 1)))
}

/// A mask, or its opposite.
#[derive(Clone, Copy)]
pub(crate) struct Mask {
    pub(crate) value: ValueId,
    /// Whether true in `value` means hidden.
    pub(crate) hides: bool,
}

impl Mask {
    /// Code that is true where an element is hidden, or else where it is kept.
    pub(crate) fn code(self, body: &FunctionModel<'_>, true_hides: bool) -> Code {
        let value = self.value;
        match self.opposite(body).filter(|_| !body.flow.is_named(value)) {
            _ if self.hides == true_hides => value.into(),
            Some(inner)
                if body.holds(inner, Element::Bool) == Some(true)
                    || !matches!(body.op(value), Op::Compare(..))
                        && body.input_of(value, Operator::LogicalNot).is_none() =>
            {
                inner.into()
            }
            Some(inner) => inner.compare(Comparison::NotEqual, 0),
            None => value.inverted(),
        }
    }

    /// The tensor that [`Self::code`] may name in the place of this mask.
    pub(crate) fn operand(self, body: &FunctionModel<'_>) -> ValueId {
        let is_named = body.flow.is_named(self.value);
        self.opposite(body)
            .filter(|_| !is_named)
            .unwrap_or(self.value)
    }

    /// `m`, for `~m` or `m == 0`.
    fn opposite(self, body: &FunctionModel<'_>) -> Option<ValueId> {
        match *body.op(self.value) {
            Op::Invert(inner) => Some(inner),
            Op::Compare(Comparison::Equal, inner, zero)
                if body.is_number(zero, 0.0) || *body.op(zero) == Op::Bool(false) =>
            {
                Some(inner)
            }
            _ => body.input_of(self.value, Operator::LogicalNot),
        }
    }

    /// Whether no row is hidden whole, as far as a visible `tril` or `triu` shows.
    pub(crate) fn keeps_first_column(self, body: &FunctionModel<'_>) -> Option<bool> {
        let id = self.value;
        let same =
            |body: &FunctionModel<'_>, value| Self { value, ..self }.keeps_first_column(body);
        let diagonal = || {
            body.argument(id, Arg::Diagonal)
                .map_or(Some(0.0), |offset| body.constant(offset))
        };
        let starts_at_zero = |&index: &ValueId| match body.op(index) {
            Op::Slice(bounds) => bounds
                .first()
                .is_none_or(|&start| *body.op(start) == Op::None),
            op => *op == Op::None,
        };
        match (body.op(id), self.opposite(body)) {
            _ if body.is_written_to(id, id) => None,
            (_, Some(value)) => Self {
                value,
                hides: !self.hides,
            }
            .keeps_first_column(body),
            (Op::Torch(Operator::Tril, arguments), _)
                if !self.hides && body.called_name(arguments[0]?) == Some("ones") =>
            {
                Some(diagonal()? >= 0.0)
            }
            // It hides the last row whole.
            (Op::Torch(Operator::Tril, _), _) if self.hides => {
                (diagonal()? >= 0.0).then_some(false)
            }
            (&Op::Compare(Comparison::Equal, inner, one), _) if body.is_number(one, 1.0) => {
                same(body, inner)
            }
            (Op::Torch(Operator::Triu, _), _) if self.hides => Some(diagonal()? >= 1.0),
            (Op::Index(base, indices), _) => same(body, *base)
                .filter(|&keeps| keeps && indices.last().is_some_and(starts_at_zero)),
            (Op::Cast(input, _), _) => same(body, *input),
            (Op::Attribute(_, name), _) if body.function().name != "__init__" => {
                let is_constant = body.project.uses_attribute(name, Use::Write) == Answer::No
                    && body.project.reassigns(body.class_name()?, name) == Answer::No;
                body.ask_definition(id, same)
                    .filter(|&keeps| is_constant || !keeps)
            }
            _ => same(
                body,
                body.input_of(id, [Operator::Expand, Operator::Unsqueeze, Operator::View])
                    .or(body.subject_of(id, [Operator::Bool, Operator::To]))?,
            ),
        }
    }
}

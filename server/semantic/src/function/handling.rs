//! What a single operation does with a tensor whose later uses are being followed.

use hotfuse_ops::{Operator, TensorOperation};
use hotfuse_syntax::ast::{BinaryOperator, Comparison};

use super::FunctionFacts;
use crate::flow::{Op, ValueId};
use crate::{Use, is_whole_dtype};

/// A value through which a use would reach the tensor that is followed: a view of the tensor, say,
/// or a list that holds it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Carrier {
    pub(super) id: ValueId,
    /// The use that is looked for.
    pub(super) kind: Use,
    /// If true, any `.view` of this value counts as a use. If false, a `.view` counts only after a
    /// further reordering.
    pub(super) is_reordered: bool,
}

/// What one operator does with a carrier.
pub(super) enum Handling {
    Nothing,
    /// The result is a carrier too.
    Carries,
    /// The result is a carrier whose elements are in another order.
    Reorders,
    /// The operator is the use that is looked for.
    Uses,
    /// The operator is a call of other code, which takes the carrier at this position.
    Hands(usize),
    /// The operator puts the carrier into this list.
    Stores(ValueId),
}

impl FunctionFacts<'_> {
    pub(super) fn handling(&self, carrier: Carrier, user: ValueId) -> Handling {
        if carrier.kind == Use::Rounding && self.multiplies_activations(user) {
            return Handling::Carries;
        }
        let operation = match self.op(user) {
            Op::Binary(BinaryOperator::MatMul, ..) => TensorOperation::Mixing,
            Op::Binary(BinaryOperator::FloorDiv | BinaryOperator::Mod, ..) => {
                TensorOperation::Rounding
            }
            // The result of in-place arithmetic is the tensor that it overwrites.
            Op::Binary(_, target, _)
                if *target == carrier.id
                    && self
                        .users(user)
                        .iter()
                        .any(|&result| self.flow.is_in_place(result)) =>
            {
                TensorOperation::View
            }
            Op::Binary(..) | Op::Negate(_) | Op::Invert(_) => TensorOperation::Elementwise,
            Op::Compare(Comparison::Is | Comparison::IsNot, ..) => TensorOperation::Query,
            Op::Compare(..) => TensorOperation::Rounding,
            Op::Cast(_, dtype) if self.is_whole_dtype(*dtype) => TensorOperation::Rounding,
            Op::Cast(input, _) | Op::Index(input, _) if *input != carrier.id => {
                return Handling::Nothing;
            }
            Op::Index(_, indices) if indices.len() > 1 => TensorOperation::Reordering,
            Op::Attribute(_, name) if name == "data" => TensorOperation::View,
            Op::Attribute(_, name) if matches!(name.as_str(), "T" | "mT") => {
                TensorOperation::Reordering
            }
            Op::Select { test, .. } if *test == carrier.id => return Handling::Nothing,
            // A comprehension may do anything with the variables that it names.
            Op::Container(_) if self.is_comprehension(user) => return Handling::Uses,
            Op::Cast(..)
            | Op::Index(..)
            | Op::Item(_)
            | Op::Merge(_)
            | Op::Select { .. }
            | Op::Sequence(_)
            | Op::Container(_)
            | Op::Starred(_)
            | Op::Unknown(_) => TensorOperation::View,
            Op::Torch(operator, arguments) => match operator.operation() {
                Some(operation @ (TensorOperation::Elementwise | TensorOperation::Rounding)) => {
                    operation
                }
                Some(operation) if arguments[0] == Some(carrier.id) => operation,
                _ => return Handling::Nothing,
            },
            Op::Call { .. } => return self.handling_by_call(carrier, user),
            _ => return Handling::Nothing,
        };
        carrier.through(operation)
    }

    /// Whether `id` is a matrix product that involves no layer's weight, such as the products in
    /// attention.
    fn multiplies_activations(&self, id: ValueId) -> bool {
        let is_product = matches!(
            self.op(id),
            Op::Binary(BinaryOperator::MatMul, ..) | Op::Torch(Operator::Bmm | Operator::Einsum, _)
        );
        let is_weight = |operand: &ValueId| {
            let source = self
                .input_of(*operand, [Operator::T, Operator::Transpose])
                .unwrap_or(*operand);
            matches!(self.op(source), Op::Attribute(..))
        };
        is_product && !self.op(id).operands().iter().any(is_weight)
    }

    /// What a call does with `carrier`. The callee is one of torch's operations, a method of a
    /// list, or other code.
    fn handling_by_call(&self, carrier: Carrier, call: ValueId) -> Handling {
        let Op::Call { arguments, .. } = self.op(call) else {
            return Handling::Nothing;
        };
        let name = self.called_name(call).unwrap_or_default();
        let position = arguments
            .iter()
            .position(|&(_, argument)| argument == carrier.id);
        let receiver = self
            .flow
            .method_call(call)
            .map(|(receiver, _)| receiver)
            .filter(|&receiver| !self.is_self(receiver));
        let is_library = self.flow.callee_path(call).is_some_and(|path| {
            matches!(
                path.rsplit_once('.'),
                Some((
                    "builtins" | "einops" | "math" | "numpy" | "torch" | "torch.nn.functional",
                    _
                ))
            )
        });
        let rounds = |(keyword, value): &(Option<String>, ValueId)| {
            keyword.as_deref() == Some("rounding_mode") || self.is_whole_dtype(*value)
        };
        if matches!(name, "astype" | "div" | "to" | "type") && arguments.iter().any(rounds) {
            return carrier.through(TensorOperation::Rounding);
        }
        let operation = TensorOperation::of(name.strip_suffix('_').unwrap_or(name));
        let is_collection = matches!(
            name,
            "dict" | "list" | "tuple" | "zip" | "enumerate" | "reversed"
        );
        match (operation, receiver, position) {
            (_, Some(list), Some(_)) if matches!(name, "append" | "extend" | "insert") => {
                Handling::Stores(list)
            }
            (_, None, Some(_)) if is_library && is_collection => {
                carrier.through(TensorOperation::View)
            }
            (Some(operation), Some(receiver), _) if receiver == carrier.id => {
                carrier.through(operation)
            }
            (Some(operation), None, Some(0)) if is_library => carrier.through(operation),
            (Some(operation @ (TensorOperation::Elementwise | TensorOperation::Rounding)), ..)
                if is_library
                    || receiver.is_some_and(|receiver| self.kinds.of(receiver).is_tensor()) =>
            {
                carrier.through(operation)
            }
            (None, Some(receiver), None) if receiver == carrier.id && name.ends_with('_') => {
                carrier.through(TensorOperation::View)
            }
            (_, _, Some(position)) => Handling::Hands(position),
            _ => Handling::Nothing,
        }
    }

    fn is_whole_dtype(&self, id: ValueId) -> bool {
        matches!(self.op(id), Op::Imported(path) if is_whole_dtype(path))
    }

    /// Whether the container `id` is a comprehension. Unlike `[*a, b]`, a comprehension leaves an
    /// effect in the flow.
    fn is_comprehension(&self, id: ValueId) -> bool {
        self.is_own(id)
            && self
                .flow
                .effect_before(id)
                .is_some_and(|effect| effect.range == self.range(id))
    }
}

impl Carrier {
    /// The uses of this value that count.
    pub(super) fn uses(self) -> Vec<Use> {
        match self.kind {
            Use::View | Use::ReorderedView if self.is_reordered => {
                vec![Use::View, Use::ReorderedView]
            }
            kind => vec![kind],
        }
    }

    /// What one of torch's operations does with this value as its input.
    fn through(self, operation: TensorOperation) -> Handling {
        match (operation, self.kind) {
            (TensorOperation::StrictView, Use::View | Use::ReorderedView) if self.is_reordered => {
                Handling::Uses
            }
            (TensorOperation::Rounding, Use::Rounding)
            | (TensorOperation::FollowsMemory, Use::View | Use::ReorderedView) => Handling::Uses,
            (TensorOperation::Reordering, _) => Handling::Reorders,
            (
                TensorOperation::View
                | TensorOperation::StrictView
                | TensorOperation::FollowsMemory,
                _,
            )
            | (TensorOperation::KeepsLayout, Use::View | Use::ReorderedView)
            | (TensorOperation::Contiguous, Use::Write | Use::Rounding)
            | (TensorOperation::Elementwise, Use::View | Use::ReorderedView | Use::Rounding)
            | (TensorOperation::Gathering, Use::Rounding) => Handling::Carries,
            _ => Handling::Nothing,
        }
    }
}

//! Which values are certain to be tensors of torch's.

use hotfuse_ops::Operator;

use super::FunctionFacts;
use crate::flow::{Kind, Kinds, Op, ValueId};

impl FunctionFacts<'_> {
    /// Whether `id` is certain to be a torch tensor. The value's kind is no proof, since NumPy's
    /// arithmetic looks the same.
    pub fn is_torch_tensor(&self, id: ValueId) -> bool {
        self.recall(&self.memos.is_torch_tensor, id, Self::infer_is_torch_tensor)
    }

    /// Whether any value in `chain` is certain to come from a torch operation or to be a torch
    /// tensor.
    pub fn is_torch_chain(&self, chain: &[ValueId]) -> bool {
        chain.iter().any(|&id| self.flow.value(id).is_torch)
            || chain.iter().any(|&id| self.is_torch_tensor(id))
    }

    /// Whether every path through the function uses `id` in a way that only a tensor allows.
    pub fn is_always_a_tensor(&self, id: ValueId) -> bool {
        let kinds = self
            .certain_kinds
            .get_or_init(|| Kinds::on_every_path(self.module, self.flow));
        kinds.of(id).is_tensor() && !self.is_reassigned_elsewhere(id)
    }

    fn infer_is_torch_tensor(&self, id: ValueId) -> bool {
        matches!(self.kinds.of(id), Kind::Tensor { .. } | Kind::Unknown)
            && (self.is_given_to_torch(id)
                || self.observation(id).is_tensor
                || self.is_made_by_torch(id))
    }

    fn is_given_to_torch(&self, id: ValueId) -> bool {
        self.users(id).iter().any(|&user| {
            self.flow.value(user).is_torch && self.op(user).operands().first() == Some(&id)
        })
    }

    fn is_made_by_torch(&self, id: ValueId) -> bool {
        let is_tensor = self.kinds.of(id).is_tensor();
        if self.flow.value(id).is_torch {
            return is_tensor;
        }
        match *self.op(id) {
            Op::Parameter(position) => self.is_tensor_parameter(position, is_tensor),
            Op::Attribute(owner, ref name) => match name.as_str() {
                "T" | "mT" | "data" => self.is_torch_tensor(owner),
                "weight" | "bias" if self.layer_class(owner).is_some() => true,
                _ => self
                    .assignment(id)
                    .is_some_and(|(init, value)| init.is_torch_tensor(value)),
            },
            Op::Binary(_, left, right) | Op::Compare(_, left, right) => {
                self.is_torch_tensor(left) || self.is_torch_tensor(right)
            }
            Op::Index(base, _) => self.is_torch_tensor(self.tuple_input(base).unwrap_or(base)),
            Op::Negate(input) | Op::Invert(input) | Op::Cast(input, _) => {
                self.is_torch_tensor(input)
            }
            Op::Torch(_, ref arguments) => {
                arguments[0].is_some_and(|input| self.is_torch_tensor(input))
            }
            Op::Select {
                then, otherwise, ..
            } => self.is_torch_tensor(then) && self.is_torch_tensor(otherwise),
            Op::Call { callee, .. } => is_tensor && self.is_torch_callee(callee),
            _ => false,
        }
    }

    /// The input of an operator that returns a tuple of tensors.
    fn tuple_input(&self, id: ValueId) -> Option<ValueId> {
        match self.op(id) {
            Op::Torch(operator, arguments) if operator.returns_tuple() => arguments[0],
            _ => None,
        }
    }

    /// Whether the parameter is annotated as a tensor, or is an input of a module's `forward`.
    fn is_tensor_parameter(&self, position: usize, has_tensor_kind: bool) -> bool {
        let function = self.function();
        let is_tensor = match function.parameters[position].annotation {
            Some(annotation) => has_tensor_kind && self.text(annotation).contains("Tensor"),
            None => {
                function.name == "forward" && (position == 1 || position > 1 && has_tensor_kind)
            }
        };
        is_tensor && self.module.imports_package("torch")
    }

    fn is_torch_callee(&self, callee: ValueId) -> bool {
        match self.op(callee) {
            Op::Imported(path) => path.starts_with("torch"),
            Op::Attribute(receiver, name) => {
                Operator::named(name).is_some_and(Operator::is_torch_only)
                    || self.layer_class(callee).is_some()
                    || self.is_torch_tensor(*receiver)
            }
            _ => false,
        }
    }
}

//! Which values are plain Python numbers, and which numbers they are.

use super::FunctionFacts;
use crate::Answer;
use crate::flow::{Kind, Op, ValueId};

impl FunctionFacts<'_> {
    /// The number that `id` is. This sees through attributes that `__init__` sets, and through
    /// `torch.tensor(number)`.
    pub fn constant(&self, id: ValueId) -> Option<f64> {
        self.recall(&self.memos.constant, id, Self::infer_constant)
    }

    fn infer_constant(&self, id: ValueId) -> Option<f64> {
        let globals = &self.flow.value(id).globals;
        if globals
            .iter()
            .any(|name| self.project.replaces(name).is_yes())
        {
            return None;
        }
        match *self.op(id) {
            Op::Int(number) | Op::Float(number) => Some(number),
            Op::Negate(operand) => Some(-self.constant(operand)?),
            Op::Binary(operator, left, right) => {
                operator.apply(self.constant(left)?, self.constant(right)?)
            }
            Op::Attribute(..) if self.kinds.of(id).is_number() => {
                let (init, value) = self.assignment(id)?;
                init.constant(value)
            }
            Op::Call { .. } => match self.flow.callee_path(id)? {
                "math.sqrt" => Some(self.constant(self.flow.passed(id, "", Some(0))?)?.sqrt()),
                "torch.tensor" if self.flow.passed(id, "requires_grad", None).is_none() => {
                    self.constant(self.flow.passed(id, "data", Some(0))?)
                }
                _ => None,
            },
            _ => None,
        }
    }

    /// Whether `id` is never a tensor, in any call of the function. A type hint or a default is no
    /// proof, since callers pass tensors in spite of both.
    pub fn is_never_a_tensor(&self, id: ValueId) -> bool {
        self.recall(
            &self.memos.is_never_a_tensor,
            id,
            Self::infer_is_never_a_tensor,
        )
    }

    fn infer_is_never_a_tensor(&self, id: ValueId) -> bool {
        match *self.op(id) {
            Op::Int(_) | Op::Float(_) => {
                let globals = &self.flow.value(id).globals;
                globals
                    .iter()
                    .all(|name| self.project.replaces(name) == Answer::No)
            }
            Op::Bool(_) | Op::None => true,
            Op::Parameter(position) => {
                self.project
                    .is_number_parameter(self.module, self.flow.function, position)
            }
            Op::Attribute(owner, ref name) if self.is_self(owner) => self
                .class_name()
                .is_some_and(|class| self.project.is_number_attribute(class, name)),
            Op::Negate(operand) | Op::Invert(operand) => self.is_never_a_tensor(operand),
            Op::Binary(_, a, b)
            | Op::Select {
                then: a,
                otherwise: b,
                ..
            } => self.is_never_a_tensor(a) && self.is_never_a_tensor(b),
            Op::Index(shape, _) => *self.kinds.of(shape) == Kind::Shape,
            // `float(..)`, `math.sqrt(..)` and `len(..)` give numbers, but these built-ins give a
            // tensor for a tensor.
            Op::Call { .. } => {
                self.kinds.of(id).is_number()
                    && !matches!(self.called_name(id), Some("abs" | "max" | "min" | "round"))
            }
            // `x.ndim` and `torch.finfo(..).eps` are numbers.
            Op::Attribute(..) | Op::Imported(_) => self.kinds.of(id).is_number(),
            _ => false,
        }
    }

    /// Whether `id` is an attribute such as `head_dim ** -0.5`, which `__init__` works out from its
    /// arguments without torch.
    pub fn is_size_arithmetic(&self, id: ValueId) -> bool {
        let Some((init, value)) = self.assignment(id) else {
            return false;
        };
        let is_arithmetic = |&option: &ValueId| matches!(init.op(option), Op::Binary(..));
        let has_arithmetic = match init.op(value) {
            Op::Merge(options) => options.iter().any(is_arithmetic),
            _ => is_arithmetic(&value),
        };
        has_arithmetic && !init.has_torch_ancestor(value)
    }

    /// Whether torch computes `id`, or anything that `id` is computed from.
    fn has_torch_ancestor(&self, id: ValueId) -> bool {
        self.recall(&self.memos.has_torch_ancestor, id, |this, id| {
            this.flow.value(id).is_torch
                || this
                    .flow
                    .callee_path(id)
                    .is_some_and(|path| path.starts_with("torch"))
                || this
                    .op(id)
                    .operands()
                    .iter()
                    .any(|&operand| this.has_torch_ancestor(operand))
        })
    }
}

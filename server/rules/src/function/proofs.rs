//! Facts that hold for every call of the function, as far as its source and the project show.

use hotfuse_semantic::flow::{Kind, Kinds, Op, ValueId};
use hotfuse_semantic::{Answer, Mode};

use super::facts::MAX_DEPTH;
use super::{Element, FunctionModel};

impl FunctionModel<'_> {
    /// Whether `id` is certain to hold real floating numbers.
    pub(crate) fn is_floating(&self, id: ValueId) -> bool {
        // A layer, or a quotient, may as well be complex.
        self.element(id) == Some(Element::Float)
            && (self.is_widened(id) || self.project.runs_in(Mode::Complex) == Answer::No)
    }

    /// A type hint or a default does not show that, since callers pass tensors for both.
    pub(crate) fn is_never_a_tensor(&self, id: ValueId) -> bool {
        self.is_plain_within(id, MAX_DEPTH)
    }

    fn is_plain_within(&self, id: ValueId, depth: u32) -> bool {
        let is_plain = |id| depth > 0 && self.is_plain_within(id, depth - 1);
        match self.op(id) {
            Op::Int(_) | Op::Float(_) => self
                .flow
                .value(id)
                .globals
                .iter()
                .all(|name| self.project.replaces(name) == Answer::No),
            Op::Bool(_) | Op::None => true,
            Op::Parameter(position) => {
                self.project
                    .is_number_parameter(self.module, self.flow.function, *position)
            }
            Op::Attribute(owner, name) if self.is_self(*owner) => self
                .class_name()
                .is_some_and(|class| self.project.is_number_attribute(class, name)),
            Op::Binary(..) | Op::Negate(_) | Op::Invert(_) => {
                self.op(id).operands().into_iter().all(is_plain)
            }
            Op::Select {
                then, otherwise, ..
            } => is_plain(*then) && is_plain(*otherwise),
            Op::Index(shape, _) => *self.kinds.of(*shape) == Kind::Shape,
            // `float(..)`, `math.sqrt(..)`, `len(..)` and `torch.finfo(..).eps`.
            Op::Call { .. } => {
                self.kinds.of(id).is_number()
                    && !matches!(self.called_name(id), Some("abs" | "max" | "min" | "round"))
            }
            Op::Attribute(..) | Op::Imported(_) => self.kinds.of(id).is_number(),
            _ => false,
        }
    }

    /// Whether every path through the function treats `id` as only a tensor allows.
    pub(crate) fn is_always_a_tensor(&self, id: ValueId) -> bool {
        Kinds::on_every_path(self.module, self.flow)
            .of(id)
            .is_tensor()
            && !self.is_reassigned_elsewhere(id)
    }

    /// Whether `user` runs whenever its operand `id` has been computed.
    pub(crate) fn is_on_every_path(&self, user: ValueId, id: ValueId) -> bool {
        let user = self.flow.value(user);
        user.block == self.flow.value(id).block && !user.is_conditional
    }

    /// Whether `id` is an attribute that has more assignments than one.
    pub(crate) fn is_reassigned_elsewhere(&self, id: ValueId) -> bool {
        matches!(self.op(id), Op::Attribute(owner, _) if self.is_self(*owner))
            && self.definition(id).is_none()
    }

    /// A value with the shape and the device of `id` that a guard can name without computing a cast.
    pub(crate) fn with_same_shape(&self, id: ValueId) -> ValueId {
        let is_named = |id: &ValueId| {
            self.flow
                .bindings
                .iter()
                .any(|binding| binding.value == *id)
        };
        self.through_casts(id)
            .find(is_named)
            .unwrap_or_else(|| self.uncast(id))
    }
}

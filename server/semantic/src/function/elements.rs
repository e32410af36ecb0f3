//! Whether a tensor holds truth values, integers or floating numbers.

use hotfuse_ops::{Arg, Element, ElementRule, Operator};
use hotfuse_syntax::ast::{BinaryOperator, Comparison};

use super::FunctionFacts;
use crate::flow::{Kind, Op, ValueId};
use crate::{Answer, Mode};

impl FunctionFacts<'_> {
    /// What sort of number `id` holds. Returns `None` if the sort is unknown.
    pub fn element(&self, id: ValueId) -> Option<Element> {
        self.recall(&self.memos.element, id, |this, id| {
            this.element_by_making(id)
                .or_else(|| this.element_by_use(id))
                .or(this.observation(id).element)
        })
    }

    /// Whether `id` is certain to hold real floating numbers.
    pub fn is_floating(&self, id: ValueId) -> bool {
        // The result of a layer or of a division counts as floating, but may be complex if the
        // project uses complex tensors.
        self.element(id) == Some(Element::Float)
            && (self.is_widened(id) || self.project.runs_in(Mode::Complex) == Answer::No)
    }

    fn element_by_making(&self, id: ValueId) -> Option<Element> {
        match *self.op(id) {
            Op::Int(_) => Some(Element::Integer),
            Op::Float(_) | Op::Binary(BinaryOperator::Div, ..) => Some(Element::Float),
            Op::Compare(
                Comparison::In | Comparison::NotIn | Comparison::Is | Comparison::IsNot,
                ..,
            ) => None,
            Op::Compare(..) => Some(Element::Bool),
            Op::Cast(_, dtype) => self.element_of_dtype(dtype),
            Op::Binary(_, left, right) => match (self.element(left), self.element(right)) {
                (Some(left), Some(right)) => Some(left.max(right)),
                // One floating operand makes the result floating, whatever the other operand holds.
                (left, right) => left.or(right).filter(|&only| only == Element::Float),
            },
            Op::Negate(input) | Op::Invert(input) => self.element(input),
            Op::Index(pair, ref indices) if self.input_of(pair, Operator::Topk).is_some() => self
                .is_number(*indices.first()?, 1.0)
                .then_some(Element::Integer),
            Op::Index(base, _) => self.element(base),
            Op::Attribute(pair, ref name)
                if name == "indices" && matches!(self.op(pair), Op::Torch(..)) =>
            {
                Some(Element::Integer)
            }
            Op::Attribute(..) => {
                let (init, value) = self.assignment(id)?;
                init.element(value)
            }
            Op::Torch(operator, ref arguments) => match operator.element()? {
                ElementRule::Same => self.element(arguments[0]?),
                ElementRule::Always(element) => Some(element),
                ElementRule::DefaultDType => Some(Element::Float),
            },
            Op::Call { callee, .. } => self.element_of_call(id, callee),
            _ => None,
        }
    }

    fn element_of_call(&self, call: ValueId, callee: ValueId) -> Option<Element> {
        let name = self.called_name(call)?;
        if let Some(dtype) = self.flow.passed(call, "dtype", None) {
            return self.element_of_dtype(dtype);
        }
        if self.layer_class(callee).is_some() {
            return self.kinds.of(call).is_tensor().then_some(Element::Float);
        }
        if name == "Parameter" {
            // Only floating tensors can require gradients, which a parameter does by default.
            return match self.flow.passed(call, "requires_grad", Some(1)) {
                None => Some(Element::Float),
                Some(_) => self.element(self.flow.passed(call, "data", Some(0))?),
            };
        }
        match Operator::named(name)? {
            Operator::Arange => {
                let mut bounds =
                    (0..3).filter_map(|position| self.flow.passed(call, "", Some(position)));
                bounds
                    .all(|bound| *self.kinds.of(bound) == Kind::Int)
                    .then_some(Element::Integer)
            }
            Operator::To if self.is_move(call) => {
                self.element(self.subject_of(call, Operator::To)?)
            }
            // This call does not fit the signature, so it may do something else.
            operator if operator.has_signature() => None,
            operator => match operator.element()? {
                ElementRule::Same => self.element(self.subject_of(call, operator)?),
                ElementRule::Always(element) => Some(element),
                ElementRule::DefaultDType => self
                    .flow
                    .callee_path(call)?
                    .starts_with("torch.")
                    .then_some(Element::Float),
            },
        }
    }

    /// The sort of number that a dtype such as `torch.float32` or `x.dtype` stands for.
    fn element_of_dtype(&self, dtype: ValueId) -> Option<Element> {
        match *self.op(dtype) {
            Op::Attribute(tensor, _) => self.element(tensor),
            _ => self.named_dtype(dtype)?.element(),
        }
    }

    /// Infers that `id` holds truth values if every path uses `id` as a mask. `masked_fill` and
    /// `where` take nothing but a boolean mask.
    fn element_by_use(&self, id: ValueId) -> Option<Element> {
        let takes_it_as_mask = |&user: &ValueId| {
            let mask = self
                .argument(user, Arg::Mask)
                .or(self.argument(user, Arg::Condition));
            mask == Some(id) && self.is_on_every_path(user, id)
        };
        self.users(id)
            .iter()
            .any(takes_it_as_mask)
            .then_some(Element::Bool)
    }
}

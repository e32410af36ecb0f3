//! Recognises single operations: calls of operators, casts, products and moves between devices.

use hotfuse_ops::{Arg, DType, Operator, OperatorSet};
use hotfuse_syntax::ast::BinaryOperator;

use super::FunctionFacts;
use crate::Truth;
use crate::flow::{Op, ValueId};

impl<'a> FunctionFacts<'a> {
    pub fn is_number(&self, id: ValueId, number: f64) -> bool {
        self.flow.number(id) == Some(number)
    }

    /// The first argument, if `id` is an [`Op::Torch`] of one of these operators.
    pub fn input_of(&self, id: ValueId, operators: impl OperatorSet) -> Option<ValueId> {
        match self.op(id) {
            Op::Torch(operator, arguments) if operators.has(*operator) => arguments[0],
            _ => None,
        }
    }

    pub fn argument(&self, id: ValueId, parameter: Arg) -> Option<ValueId> {
        self.flow.argument(id, parameter)
    }

    /// Whether a flag such as `keepdim` is set. Only a literal tells.
    pub fn flag(&self, id: ValueId, parameter: Arg, default: bool) -> Truth {
        match self.argument(id, parameter).map(|flag| self.op(flag)) {
            None => default.into(),
            Some(&Op::Bool(literal)) => literal.into(),
            Some(_) => Truth::Unknown,
        }
    }

    /// The name of the function or method that `id` is a call of.
    pub fn called_name(&self, id: ValueId) -> Option<&'a str> {
        match self.op(id) {
            Op::Torch(operator, _) => Some(operator.name()),
            Op::Call { callee, .. } => match self.op(*callee) {
                Op::Imported(name) | Op::Outer(name) | Op::Attribute(_, name) => {
                    name.rsplit('.').next()
                }
                _ => None,
            },
            _ => None,
        }
    }

    /// The operator that `id` is a call of, judging by the called name alone.
    pub fn called_operator(&self, id: ValueId) -> Option<Operator> {
        match *self.op(id) {
            Op::Torch(operator, _) => Some(operator),
            _ => Operator::named(self.called_name(id)?),
        }
    }

    /// The tensor of `tensor.name(..)` or `torch.name(tensor, ..)`, if `id` is an [`Op::Call`] of
    /// one of these operators. Every operator without a signature appears as an [`Op::Call`].
    pub fn subject_of(&self, id: ValueId, operators: impl OperatorSet) -> Option<ValueId> {
        self.called_operator(id)
            .filter(|&called| operators.has(called))?;
        match self.flow.callee_path(id) {
            Some(path) => self
                .flow
                .passed(id, "input", Some(0))
                .filter(|_| path.starts_with("torch.")),
            None => self.flow.method_call(id).map(|(receiver, _)| receiver),
        }
    }

    /// The items, if `sequence` is a tuple or a list that is written out.
    pub fn items(&self, sequence: ValueId) -> Option<&'a [ValueId]> {
        if let Op::Sequence(items) = self.op(sequence) {
            Some(items)
        } else {
            None
        }
    }

    /// `id`, then the value that `id` is a cast of, and so on.
    pub fn through_casts(&self, id: ValueId) -> impl Iterator<Item = ValueId> + use<'a> {
        let flow = self.flow;
        std::iter::successors(Some(id), move |&id| match *flow.op(id) {
            Op::Cast(input, _) => Some(input),
            _ => None,
        })
    }

    pub fn uncast(&self, id: ValueId) -> ValueId {
        self.through_casts(id).last().unwrap_or(id)
    }

    /// The arithmetic behind `x += y`, or else `id` itself.
    pub fn computed(&self, id: ValueId) -> ValueId {
        match *self.op(id) {
            Op::Cast(input, _) if self.flow.is_in_place(id) => input,
            _ => id,
        }
    }

    /// Both orders of the operands of a sum or a product.
    pub fn commuted(&self, id: ValueId, operator: BinaryOperator) -> Vec<(ValueId, ValueId)> {
        match *self.op(id) {
            Op::Binary(found, left, right) if found == operator => {
                vec![(left, right), (right, left)]
            }
            _ => Vec::new(),
        }
    }

    /// The operands of `@`, `matmul`, `mm` or `bmm`.
    pub fn matrix_product(&self, id: ValueId) -> Option<(ValueId, ValueId)> {
        match self.op(id) {
            Op::Binary(BinaryOperator::MatMul, left, right) => Some((*left, *right)),
            Op::Torch(Operator::Mm | Operator::Bmm, arguments) => arguments[0].zip(arguments[1]),
            _ => None,
        }
    }

    /// The addend and the two factors of `baddbmm`.
    pub fn accumulated_product(&self, id: ValueId) -> Option<[ValueId; 3]> {
        let addend = self.subject_of(id, Operator::Baddbmm)?;
        let first = usize::from(self.flow.callee_path(id).is_some());
        let left = self.flow.passed(id, "batch1", Some(first))?;
        let right = self.flow.passed(id, "batch2", Some(first + 1))?;
        let has_out = self.flow.passed(id, "out", None).is_some();
        (!has_out).then_some([addend, left, right])
    }

    /// The tensor and the axis of `tensor.shape[axis]`.
    pub fn size_query(&self, id: ValueId) -> Option<(ValueId, ValueId)> {
        let Op::Index(shape, indices) = self.op(id) else {
            return None;
        };
        match (self.op(*shape), &indices[..]) {
            (Op::Attribute(tensor, name), &[axis]) if name == "shape" => Some((*tensor, axis)),
            _ => None,
        }
    }

    pub fn is_colon(&self, index: ValueId) -> bool {
        matches!(self.op(index), Op::Slice(bounds) if bounds.is_empty())
    }

    pub fn is_cast_to(&self, id: ValueId, wanted: DType) -> bool {
        matches!(*self.op(id), Op::Cast(_, dtype) if self.named_dtype(dtype) == Some(wanted))
    }

    /// The dtype that `id` names, if it is an attribute of `torch` such as `torch.half`.
    pub fn named_dtype(&self, id: ValueId) -> Option<DType> {
        match self.op(id) {
            Op::Imported(path) => DType::from_path(path),
            _ => None,
        }
    }

    /// The object whose attribute `name` is read by `id`: `x` for `x.shape`.
    pub fn owner_of(&self, id: ValueId, name: &str) -> Option<ValueId> {
        match self.op(id) {
            Op::Attribute(owner, found) if found == name => Some(*owner),
            _ => None,
        }
    }

    /// Whether `id` is a cast to float32.
    pub fn is_widened(&self, id: ValueId) -> bool {
        self.is_cast_to(id, DType::Float32)
    }

    /// The device of `x.to(device)`, if the argument cannot be a dtype or a tensor.
    pub fn destination(&self, id: ValueId) -> Option<ValueId> {
        let (_, "to") = self.flow.method_call(id)? else {
            return None;
        };
        let by_position = self
            .flow
            .passed(id, "", Some(0))
            .filter(|&first| self.looks_like_a_device(first));
        self.flow.passed(id, "device", None).or(by_position)
    }

    fn looks_like_a_device(&self, id: ValueId) -> bool {
        let is_literal = |id| {
            matches!(self.op(id), Op::Str(_)) || self.flow.callee_path(id) == Some("torch.device")
        };
        match self.op(id) {
            Op::Attribute(_, name) | Op::Outer(name) => {
                name.to_lowercase().ends_with("device") || name == "dev"
            }
            Op::Parameter(position) => {
                let name = &self.function().parameters[*position].name;
                name.ends_with("device") || name == "dev"
            }
            Op::Select { then, .. } => is_literal(*then),
            _ => is_literal(id),
        }
    }

    /// Whether `id` is `x.to(device)`, `x.cuda()` or `x.npu()`, with no other argument.
    pub fn is_move(&self, id: ValueId) -> bool {
        let Op::Call { arguments, .. } = self.op(id) else {
            return false;
        };
        match self.flow.method_call(id) {
            Some((_, "cuda" | "npu")) => arguments.is_empty(),
            _ => arguments.len() == 1 && self.destination(id).is_some(),
        }
    }

    /// A value with the shape and the device of `id` that a guard can name without computing a
    /// cast.
    pub fn with_same_shape(&self, id: ValueId) -> ValueId {
        self.through_casts(id)
            .find(|&step| self.flow.is_named(step))
            .unwrap_or_else(|| self.uncast(id))
    }
}

//! Reads one value of the flow as an operation that a kernel has, whatever its operands are.

mod rows;

use hotfuse_ops::formula::{Formula, Primitive, activations, arithmetic};
use hotfuse_ops::{Arg, Operator};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_semantic::region::InputKind;
use hotfuse_syntax::ast::{BinaryOperator, Comparison};

use crate::Original;
use crate::graph::Part;
use crate::reductions::Reduction;

#[derive(Clone, Debug)]
pub(crate) enum Operation {
    Pointwise(Operator, Formula, Vec<Argument>),
    Clamp {
        input: ValueId,
        min: Option<ValueId>,
        max: Option<ValueId>,
    },
    Compare(Primitive, ValueId, ValueId),
    /// The input, and the dtype.
    Cast(ValueId, ValueId),
    /// A copy, which a kernel need not make.
    Copy(ValueId),
    Detach(ValueId),
    /// The input, and a layer of which the source does not show what it computes.
    Activation(ValueId, ValueId),
    /// One half of the last axis.
    Half(ValueId, Part),
    /// Two tensors side by side along the last axis.
    Join(ValueId, ValueId, Axis),
    /// The input with a new last axis.
    Unsqueeze(ValueId),
    Reduce {
        reduction: Reduction,
        input: ValueId,
        axis: Axis,
        keeps_axis: bool,
    },
    /// An operator that reduces each row, and then scales the row.
    Normalise(Normalisation, ValueId, Axis),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Argument {
    Value(ValueId),
    Default(f64),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Normalisation {
    Softmax,
    LogSoftmax,
    /// `F.normalize`, with its `eps`.
    ToUnitLength(Argument),
    /// LayerNorm, or RMSNorm if it does not centre.
    Layer {
        centres: bool,
        weight: Option<ValueId>,
        bias: Option<ValueId>,
        eps: Argument,
    },
}

/// Why an operation is taken to work along the last axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Axis {
    Certain,
    /// This value must name the last axis at run time.
    Named(ValueId),
    /// This shape must have one axis at run time.
    Shaped(ValueId),
}

impl Operation {
    /// The operands that a kernel reads element by element.
    pub(crate) fn inputs(&self) -> Vec<ValueId> {
        let value = |argument: &Argument| match *argument {
            Argument::Value(id) => Some(id),
            Argument::Default(_) => None,
        };
        match *self {
            Self::Pointwise(_, _, ref arguments) => arguments.iter().filter_map(value).collect(),
            Self::Clamp { input, min, max } => [input].into_iter().chain(min).chain(max).collect(),
            Self::Compare(_, left, right) | Self::Join(left, right, _) => vec![left, right],
            Self::Normalise(Normalisation::Layer { weight, bias, .. }, input, _) => {
                [input].into_iter().chain(weight).chain(bias).collect()
            }
            Self::Cast(input, _)
            | Self::Copy(input)
            | Self::Detach(input)
            | Self::Activation(input, _)
            | Self::Half(input, _)
            | Self::Unsqueeze(input)
            | Self::Reduce { input, .. }
            | Self::Normalise(_, input, _) => vec![input],
        }
    }

    /// Whether eager torch is certain to make a pass over memory for this operation.
    pub(crate) fn is_a_pass(&self) -> bool {
        !matches!(
            self,
            Self::Cast(..) | Self::Copy(_) | Self::Detach(_) | Self::Half(..) | Self::Unsqueeze(_)
        )
    }
}

impl Original<'_> {
    pub(crate) fn read(&self, id: ValueId) -> Option<Operation> {
        let pointwise = |operator: Operator, operands: &[ValueId]| {
            let arguments = operands.iter().copied().map(Argument::Value).collect();
            let formula = operator.formula()?;
            Some(Operation::Pointwise(operator, formula, arguments))
        };
        match *self.facts.op(id) {
            Op::Binary(BinaryOperator::Add, a, b) => pointwise(Operator::Add, &[a, b]),
            Op::Binary(BinaryOperator::Sub, a, b) => pointwise(Operator::Sub, &[a, b]),
            Op::Binary(BinaryOperator::Mul, a, b) => pointwise(Operator::Mul, &[a, b]),
            Op::Binary(BinaryOperator::Div, a, b) => pointwise(Operator::Div, &[a, b]),
            Op::Binary(BinaryOperator::Pow, base, exponent) => {
                let Some(formula) = self.literal(exponent).and_then(arithmetic::fixed_power) else {
                    return pointwise(Operator::Pow, &[base, exponent]);
                };
                let arguments = vec![Argument::Value(base)];
                Some(Operation::Pointwise(Operator::Pow, formula, arguments))
            }
            Op::Negate(input) => pointwise(Operator::Neg, &[input]),
            Op::Compare(comparison, a, b) => Some(match comparison {
                Comparison::Less => Operation::Compare(Primitive::Less, a, b),
                Comparison::LessEqual => Operation::Compare(Primitive::LessEqual, a, b),
                Comparison::Greater => Operation::Compare(Primitive::Less, b, a),
                Comparison::GreaterEqual => Operation::Compare(Primitive::LessEqual, b, a),
                _ => return None,
            }),
            Op::Cast(input, dtype) => Some(Operation::Cast(input, dtype)),
            Op::Index(base, ref indices) => self.read_subscript(base, indices),
            Op::Call { callee, .. } if self.is_activation(callee) => {
                let input = self.facts.flow.passed(id, "", Some(0))?;
                Some(Operation::Activation(input, callee))
            }
            _ => self.read_call(id, self.operator(id)?),
        }
    }

    /// The number that `id` is in every call, however the user's other code changes.
    pub(crate) fn literal(&self, id: ValueId) -> Option<f64> {
        let flow = self.facts.flow;
        let number = flow.number(id)?;
        if self.inputs.contains_key(&id) || !flow.value(id).globals.is_empty() {
            return None;
        }
        if self.facts.is_own(id) {
            let reads = flow.reads_within(flow.value(id).range);
            let mut variables = reads.map(|read| flow.bindings[read.binding].value);
            if variables.any(|variable| variable != id && self.literal(variable).is_none()) {
                return None;
            }
        }
        Some(number)
    }

    /// The operator of torch that `id` is a call of.
    pub(crate) fn operator(&self, id: ValueId) -> Option<Operator> {
        let package = self.facts.flow.callee_path(id);
        let is_foreign = package.is_some_and(|path| !path.starts_with("torch."));
        self.facts.called_operator(id).filter(|_| !is_foreign)
    }

    fn is_activation(&self, callee: ValueId) -> bool {
        let mut inputs = self.region.inputs.iter();
        inputs.any(|input| input.value == callee && input.kind == InputKind::Activation)
    }

    fn read_call(&self, id: ValueId, operator: Operator) -> Option<Operation> {
        let only = || self.arguments(id, ["input"])?[0];
        match operator {
            Operator::Clone | Operator::Contiguous => only().map(Operation::Copy),
            Operator::Detach => only().map(Operation::Detach),
            Operator::Clamp | Operator::ClampMin | Operator::ClampMax => Some(Operation::Clamp {
                input: self.given(id, Arg::Input)?,
                min: self.given(id, Arg::Min),
                max: self.given(id, Arg::Max),
            }),
            Operator::Gelu => {
                let approximation = self.given(id, Arg::Approximate);
                let formula = match approximation.map(|name| self.fixed(name)) {
                    None => activations::gelu(),
                    Some(Some(Op::Str(Some(name)))) if name == "none" => activations::gelu(),
                    Some(Some(Op::Str(Some(name)))) if name == "tanh" => activations::gelu_tanh(),
                    Some(_) => return None,
                };
                let arguments = vec![Argument::Value(self.given(id, Arg::Input)?)];
                Some(Operation::Pointwise(operator, formula, arguments))
            }
            Operator::Unsqueeze => {
                let is_last = self.literal(self.given(id, Arg::Dim)?) == Some(-1.0);
                let input = self.given(id, Arg::Input).filter(|_| is_last)?;
                Some(Operation::Unsqueeze(input))
            }
            Operator::Cat => {
                let &[low, high] = self.facts.items(self.given(id, Arg::Tensors)?)? else {
                    return None;
                };
                let axis = self.last_axis(low, self.given(id, Arg::Dim)?)?;
                Some(Operation::Join(low, high, axis))
            }
            _ => match operator.formula() {
                Some(formula) => self.read_pointwise(id, operator, formula),
                None => self.read_along_rows(id, operator),
            },
        }
    }

    fn read_pointwise(
        &self,
        id: ValueId,
        operator: Operator,
        formula: Formula,
    ) -> Option<Operation> {
        let keywords = formula.parameters.iter().map(|parameter| parameter.keyword);
        let given = self.bind(id, &keywords.collect::<Vec<_>>())?;
        let pairs = given.into_iter().zip(&formula.parameters);
        let arguments = pairs.map(|(value, parameter)| {
            let default = parameter.default.map(Argument::Default);
            value.map(Argument::Value).or(default)
        });
        let arguments = arguments.collect::<Option<_>>()?;
        Some(Operation::Pointwise(operator, formula, arguments))
    }

    fn read_subscript(&self, base: ValueId, indices: &[ValueId]) -> Option<Operation> {
        let facts = self.facts;
        if let (&[item], Op::Torch(operator, _)) = (indices, facts.op(base)) {
            return self.read_item(base, *operator, self.literal(item)?);
        }
        let &[ellipsis, last] = indices else {
            return None;
        };
        if *facts.op(ellipsis) != Op::Ellipsis {
            return None;
        }
        let is_none = |id: ValueId| self.fixed(id) == Some(&Op::None);
        match facts.op(last) {
            _ if is_none(last) => Some(Operation::Unsqueeze(base)),
            Op::Slice(bounds) => match bounds[..] {
                [_, _, step] if !is_none(step) => None,
                [start, stop, _] if is_none(start) && self.is_half_width(base, stop) => {
                    Some(Operation::Half(base, Part::Low))
                }
                [start, stop, _] if is_none(stop) && self.is_half_width(base, start) => {
                    Some(Operation::Half(base, Part::High))
                }
                _ => None,
            },
            _ => None,
        }
    }

    /// Reads one item of the tuple that `call` returns.
    fn read_item(&self, call: ValueId, operator: Operator, item: f64) -> Option<Operation> {
        let is_first = match item {
            0.0 => true,
            1.0 => false,
            _ => return None,
        };
        let input = self.given(call, Arg::Input)?;
        match operator {
            Operator::Chunk | Operator::Split => {
                let is_in_two = match self.given(call, Arg::Chunks) {
                    Some(n_chunks) => self.literal(n_chunks) == Some(2.0),
                    None => self.is_half_width(input, self.given(call, Arg::SplitSize)?),
                };
                let is_last = self.literal(self.given(call, Arg::Dim)?) == Some(-1.0);
                let part = if is_first { Part::Low } else { Part::High };
                (is_in_two && is_last).then_some(Operation::Half(input, part))
            }
            Operator::VarMean if is_first => self.read_along_rows(call, Operator::Var),
            Operator::StdMean if is_first => self.read_along_rows(call, Operator::Std),
            Operator::VarMean | Operator::StdMean => self.read_along_rows(call, Operator::Mean),
            _ => None,
        }
    }

    /// Whether `size` is written as `tensor.shape[-1] // 2`.
    fn is_half_width(&self, tensor: ValueId, size: ValueId) -> bool {
        let facts = self.facts;
        let Op::Binary(BinaryOperator::FloorDiv, width, divisor) = *facts.op(size) else {
            return false;
        };
        let Some((measured, axis)) = facts.size_query(width) else {
            return false;
        };
        self.literal(divisor) == Some(2.0)
            && self.literal(axis) == Some(-1.0)
            && facts.uncast(measured) == facts.uncast(tensor)
    }

    /// An argument of an operator that has a signature, unless it is written as `None`.
    pub(crate) fn given(&self, call: ValueId, parameter: Arg) -> Option<ValueId> {
        let argument = self.facts.argument(call, parameter);
        argument.filter(|&id| self.fixed(id) != Some(&Op::None))
    }

    /// The operation of a value that the region itself spells out. An input may be edited later.
    pub(crate) fn fixed(&self, id: ValueId) -> Option<&Op> {
        (!self.inputs.contains_key(&id)).then(|| self.facts.op(id))
    }

    pub(crate) fn arguments<const N: usize>(
        &self,
        call: ValueId,
        keywords: [&str; N],
    ) -> Option<[Option<ValueId>; N]> {
        self.bind(call, &keywords)?.try_into().ok()
    }

    /// Sorts a call's arguments into the order of `keywords`. `None` if the call has any other.
    fn bind(&self, call: ValueId, keywords: &[&str]) -> Option<Vec<Option<ValueId>>> {
        let mut written: Vec<(Option<&str>, ValueId)> = Vec::new();
        match self.facts.op(call) {
            Op::Torch(operator, slots) => {
                for (parameter, slot) in operator.parameters().iter().zip(slots) {
                    written.extend(slot.map(|value| (Some(parameter.keyword()), value)));
                }
            }
            Op::Call { arguments, .. } => {
                let receiver = self.facts.flow.method_call(call);
                written.extend(receiver.map(|(receiver, _)| (None, receiver)));
                written.extend(arguments.iter().map(|(key, id)| (key.as_deref(), *id)));
            }
            _ => return None,
        }
        let mut slots = vec![None; keywords.len()];
        for (position, (keyword, value)) in written.into_iter().enumerate() {
            let position = match keyword {
                Some("inplace") if self.fixed(value) == Some(&Op::Bool(false)) => continue,
                Some(keyword) => keywords.iter().position(|known| *known == keyword)?,
                None if matches!(self.facts.op(value), Op::Starred(_)) => return None,
                None => position,
            };
            *slots.get_mut(position)? = Some(value);
        }
        Some(slots)
    }
}

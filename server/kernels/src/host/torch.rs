//! Writes one value of the flow as a call of torch, or as plain Python.

use hotfuse_ops::{Arg, Operator, is_query_method, is_tensor_method};
use hotfuse_semantic::flow::{Form, Op, ValueId};
use hotfuse_syntax::ast::{BinaryOperator, Comparison};
use itertools::Itertools;

use super::Host;
use crate::Refusal;
use crate::python::{Expression, Level};

fn unwritable() -> Refusal {
    "a part of it cannot be written beside a kernel".to_owned()
}

impl Host<'_> {
    pub(super) fn in_torch(&mut self, id: ValueId) -> Result<Expression, Refusal> {
        let facts = self.original.facts;
        Ok(match *facts.op(id) {
            Op::Int(_) | Op::Float(_) if self.original.literal(id).is_none() => {
                self.live_number(id)?
            }
            Op::Int(number) => Expression::signed(format!("{number:.0}")),
            Op::Float(number) => Expression::float(number),
            Op::Bool(truth) => Expression::atom(if truth { "True" } else { "False" }),
            Op::None => Expression::atom("None"),
            Op::Ellipsis => Expression::atom("..."),
            Op::Str(Some(ref text)) if text.chars().all(|c| c.is_ascii_alphanumeric()) => {
                Expression::atom(format!("{text:?}"))
            }
            Op::Imported(ref path) => match path.split_once('.') {
                Some(("torch" | "math", _)) => Expression::atom(path),
                _ => return Err(unwritable()),
            },
            Op::Outer(ref name) => self.global(id, name)?,
            Op::Attribute(owner, ref name) if facts.is_self(owner) => {
                let receiver = facts.function().parameters.first().ok_or_else(unwritable)?;
                let stem = name.trim_start_matches('_');
                self.pass_for_helper(id, &format!("{}.{name}", receiver.name), stem)?
            }
            Op::Attribute(owner, ref name) => {
                Expression::atom(format!("{}.{name}", self.value(owner)?.as_base()))
            }
            Op::Sequence(ref items) | Op::Container(ref items) => match &self.all(items)?[..] {
                [only] => Expression::atom(format!("({only},)")),
                items => Expression::call("", items),
            },
            Op::Starred(items) => Expression::atom(format!("*{}", self.value(items)?.as_base())),
            Op::Slice(ref bounds) => self.slice(bounds)?,
            Op::Index(base, ref indices) => {
                let base = self.value(base)?.as_base();
                Expression::atom(format!("{base}[{}]", self.all(indices)?.iter().join(", ")))
            }
            Op::Binary(operator, left, right) => {
                let (sign, level) = sign_of(operator).ok_or_else(unwritable)?;
                Expression::binary(&self.value(left)?, sign, level, &self.value(right)?)
            }
            Op::Compare(comparison, left, right) => {
                let sign = sign_of_comparison(comparison).ok_or_else(unwritable)?;
                let level = Level::Comparison;
                Expression::binary(&self.value(left)?, sign, level, &self.value(right)?)
            }
            Op::Negate(operand) => self.value(operand)?.negated(),
            Op::Cast(input, dtype) => {
                let input = self.value(input)?.as_base();
                Expression::call(&format!("{input}.to"), [self.dtype(dtype)?])
            }
            Op::Torch(operator, ref slots) => self.operator(id, operator, slots)?,
            Op::Call {
                callee,
                ref arguments,
            } => {
                let callee = self.value(callee)?.as_base();
                let mut written = Vec::new();
                for (keyword, value) in arguments {
                    written.push(self.argument(keyword.as_deref(), *value)?);
                }
                Expression::call(&callee, written)
            }
            _ => return Err(unwritable()),
        })
    }

    fn all(&mut self, ids: &[ValueId]) -> Result<Vec<Expression>, Refusal> {
        ids.iter().map(|&id| self.value(id)).collect()
    }

    fn slice(&mut self, bounds: &[ValueId]) -> Result<Expression, Refusal> {
        let mut written = vec![String::new(); bounds.len().max(2)];
        for (text, &bound) in written.iter_mut().zip(bounds) {
            if self.original.fixed(bound) != Some(&Op::None) {
                *text = self.value(bound)?.text;
            }
        }
        if written.get(2).is_some_and(String::is_empty) {
            written.pop();
        }
        Ok(Expression::atom(written.join(":")))
    }

    fn argument(&mut self, keyword: Option<&str>, value: ValueId) -> Result<String, Refusal> {
        let value = self.value(value)?;
        Ok(match keyword {
            Some(keyword) => format!("{keyword}={value}"),
            None => value.text,
        })
    }

    fn operator(
        &mut self,
        id: ValueId,
        operator: Operator,
        slots: &[Option<ValueId>],
    ) -> Result<Expression, Refusal> {
        if self.may_be_a_namesake(id, operator) {
            return Err(unwritable());
        }
        let name = operator.name();
        let is_method = (is_tensor_method(name) || is_query_method(name))
            && !matches!(operator, Operator::Where | Operator::Norm);
        let mut arguments = Vec::new();
        let mut has_gap = false;
        for (&parameter, slot) in operator.parameters().iter().zip(slots) {
            has_gap |= slot.is_none() || matches!(parameter, Arg::Approximate | Arg::Correction);
            if let Some(value) = *slot {
                arguments.push(self.argument(has_gap.then(|| parameter.keyword()), value)?);
            }
        }
        let callee = match slots.first() {
            Some(&Some(input)) if is_method => {
                arguments.remove(0);
                format!("{}.{name}", self.value(input)?.as_base())
            }
            _ => format!("{}.{name}", package_of(operator)),
        };
        Ok(Expression::call(&callee, arguments))
    }

    /// Whether the flow may have taken a slightly different function for `operator`:
    /// `tensor_split` for `chunk`, or a matrix norm for `norm`.
    fn may_be_a_namesake(&self, id: ValueId, operator: Operator) -> bool {
        let facts = self.original.facts;
        let value = facts.flow.value(id);
        let mentions = |word| value.form == Form::Foreign || facts.text(value.range).contains(word);
        match operator {
            Operator::Chunk => mentions("tensor_split"),
            Operator::Norm => {
                let axis = facts.argument(id, Arg::Dim);
                let is_one_axis = axis.is_some_and(|axis| facts.axis_number(axis).is_some());
                mentions("linalg") && !is_one_axis
            }
            _ => false,
        }
    }
}

/// The package that has `operator` as a function.
fn package_of(operator: Operator) -> &'static str {
    match operator {
        Operator::Ndtr => "torch.special",
        Operator::LayerNorm | Operator::Logsigmoid | Operator::RmsNorm => "torch.nn.functional",
        Operator::Gelu | Operator::Mish | Operator::Silu | Operator::Softplus => {
            "torch.nn.functional"
        }
        Operator::Hardsigmoid | Operator::Hardswish | Operator::Hardtanh | Operator::Relu6 => {
            "torch.nn.functional"
        }
        _ => "torch",
    }
}

fn sign_of(operator: BinaryOperator) -> Option<(&'static str, Level)> {
    Some(match operator {
        BinaryOperator::Add => ("+", Level::Sum),
        BinaryOperator::Sub => ("-", Level::Sum),
        BinaryOperator::Mul => ("*", Level::Product),
        BinaryOperator::Div => ("/", Level::Product),
        BinaryOperator::FloorDiv => ("//", Level::Product),
        BinaryOperator::Mod => ("%", Level::Product),
        BinaryOperator::Pow => ("**", Level::Power),
        _ => return None,
    })
}

fn sign_of_comparison(comparison: Comparison) -> Option<&'static str> {
    Some(match comparison {
        Comparison::Less => "<",
        Comparison::LessEqual => "<=",
        Comparison::Greater => ">",
        Comparison::GreaterEqual => ">=",
        _ => return None,
    })
}

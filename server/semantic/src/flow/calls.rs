//! Calls: the spellings of one torch operator become one [`Op`], and other calls leave an effect.

use super::build::Builder;

use super::{EffectKind, Op, ValueId, torch};
use hotfuse_ops::{
    Arg, DType, Operator, is_numpy_method, is_query_method, is_tensor_method, may_write_arguments,
};
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{Argument, BinaryOperator, Expr, ExprKind};

/// The arguments of a call, each with its keyword if it has one.
pub(super) type Arguments = Vec<(Option<String>, ValueId)>;

impl<'a> Builder<'a> {
    pub(super) fn call(
        &mut self,
        callee: &'a Expr,
        written: &'a [Argument],
        range: TextRange,
    ) -> ValueId {
        let callee_range = callee.range;
        let callee = self.evaluate(callee);
        let arguments: Arguments = written
            .iter()
            .map(|argument| (argument.keyword.clone(), self.evaluate(&argument.value)))
            .collect();
        let is_spread = written
            .iter()
            .any(|argument| matches!(argument.value.kind, ExprKind::Starred(_)));
        if let Some(number) = self.fold_call(callee, &arguments) {
            return self.push_folded(number, &[arguments[0].1], range);
        }
        let resolved = if is_spread {
            None
        } else {
            self.chosen_call((callee, callee_range), &arguments, range)
                .or_else(|| self.inline(callee, &arguments, range))
                .or_else(|| self.layer_call(callee, &arguments, range))
                .or_else(|| self.einops_call(callee, &arguments, range))
        };
        let understood =
            resolved.or_else(|| self.torch_call(self.flow.op(callee).clone(), &arguments, range));
        if let Some(value) = understood {
            return value;
        }
        self.note_store(callee, &arguments);
        let call = self.push(
            Op::Call {
                callee,
                arguments: arguments.clone(),
            },
            range,
        );
        if let Some(effect) = self.effect_of(call, callee, &arguments, is_spread) {
            self.effect(effect, range);
        }
        call
    }

    /// Pushes the operation that a call of a torch function or method stands for. `None` if
    /// `callee` is something else.
    pub(super) fn torch_call(
        &mut self,
        callee: Op,
        arguments: &Arguments,
        range: TextRange,
    ) -> Option<ValueId> {
        let (name, receiver) = match &callee {
            Op::Imported(path) => match path.rsplit_once('.')? {
                (
                    "torch"
                    | "torch.Tensor"
                    | "torch.nn.functional"
                    | "torch.linalg"
                    | "torch.special",
                    name,
                ) => (name, None),
                _ => return None,
            },
            Op::Attribute(receiver, name)
                if !self.is_self(*receiver)
                    && (is_tensor_method(name)
                        || is_query_method(name)
                        || Operator::named(name).is_some_and(|found| found.name() != name)) =>
            {
                (name.as_str(), Some(*receiver))
            }
            _ => return None,
        };
        let mut all: Arguments = receiver
            .map(|receiver| (None, receiver))
            .into_iter()
            .collect();
        all.extend(arguments.iter().cloned());
        // The receiver of `x.where(condition, y)` is the function's second argument.
        if name == "where" && receiver.is_some() && all.len() > 1 {
            all.swap(0, 1);
        }
        let value = match receiver.and_then(|receiver| self.method(receiver, name, arguments)) {
            Some(op) => self.push(op, range),
            None => self.operator(name, &all, range)?,
        };
        // Other libraries have methods of the same names, but not torch's keywords.
        let is_common = is_numpy_method(name)
            && !arguments
                .iter()
                .any(|(keyword, _)| matches!(keyword.as_deref(), Some("dim" | "keepdim")));
        self.flow.values[value.0].is_torch =
            receiver.is_none() || !is_common && self.scope().0.imports_package("torch");
        Some(value)
    }

    /// The operation for a method that is a cast or asks for a size.
    fn method(&mut self, receiver: ValueId, name: &str, arguments: &Arguments) -> Option<Op> {
        let only = match &arguments[..] {
            [(keyword, value)]
                if matches!(keyword.as_deref(), None | Some("dtype" | "dim" | "other")) =>
            {
                Some(*value)
            }
            [] => None,
            _ => return None,
        };
        let dtype = match (name, only) {
            ("size", None) => return Some(Op::Attribute(receiver, "shape".into())),
            ("size", Some(dim)) => {
                return Some(Op::Index(
                    self.implied(Op::Attribute(receiver, "shape".into())),
                    vec![dim],
                ));
            }
            ("float" | "half" | "bfloat16" | "double", None) => {
                self.implied(Op::Imported(format!("torch.{name}")))
            }
            ("type_as", Some(other)) => self.implied(Op::Attribute(other, "dtype".into())),
            ("to" | "type", Some(dtype)) if self.is_dtype(dtype) => dtype,
            _ => return None,
        };
        Some(Op::Cast(receiver, dtype))
    }

    /// Whether `value` is one of torch's dtypes, or is named like a dtype.
    fn is_dtype(&self, value: ValueId) -> bool {
        match self.flow.op(value) {
            Op::Imported(path) => DType::from_path(path).and_then(DType::element).is_some(),
            Op::Attribute(_, name) => name.ends_with("dtype"),
            Op::Parameter(position) => self.module.function(self.flow.function).parameters
                [*position]
                .name
                .ends_with("dtype"),
            _ => false,
        }
    }

    /// Pushes an operator that has a signature. `None` if an argument is outside the signature,
    /// such as `alpha` or `out`.
    fn operator(&mut self, name: &str, arguments: &Arguments, range: TextRange) -> Option<ValueId> {
        let operator = Operator::named_or_in_place(name).filter(|found| found.has_signature())?;
        let slots = self.slots(operator, arguments)?;
        let input = slots[0]?;
        let is_in_place = match operator
            .position(Arg::Inplace)
            .and_then(|at| slots[at])
            .map(|flag| self.flow.op(flag))
        {
            None => name.ends_with('_'),
            Some(Op::Bool(is_in_place)) => *is_in_place,
            Some(_) => return None,
        };
        let mut power = |exponent| {
            Op::Binary(
                BinaryOperator::Pow,
                input,
                self.implied(Op::Float(exponent)),
            )
        };
        let binary = |operator| Some(Op::Binary(operator, input, slots[1]?));
        let op = match operator {
            Operator::Add => binary(BinaryOperator::Add)?,
            Operator::Sub => binary(BinaryOperator::Sub)?,
            Operator::Mul => binary(BinaryOperator::Mul)?,
            Operator::Div => binary(BinaryOperator::Div)?,
            Operator::Matmul => binary(BinaryOperator::MatMul)?,
            Operator::Pow => binary(BinaryOperator::Pow)?,
            Operator::Square => power(2.0),
            Operator::Sqrt => power(0.5),
            Operator::Rsqrt => power(-0.5),
            Operator::Reciprocal => power(-1.0),
            Operator::Neg => Op::Negate(input),
            _ => Op::Torch(operator, slots),
        };
        if operator.is_random() {
            self.effect(EffectKind::Random(ValueId(self.flow.values.len())), range);
        }
        Some(if is_in_place {
            self.in_place(op, input, range)
        } else {
            self.push(op, range)
        })
    }

    /// Sorts the arguments into the order of the signature.
    fn slots(&mut self, operator: Operator, arguments: &Arguments) -> Option<Vec<Option<ValueId>>> {
        let mut slots = vec![None; operator.parameters().len()];
        let mut rest = Vec::new();
        let mut accumulator = None;
        for (position, &(ref keyword, value)) in arguments.iter().enumerate() {
            match keyword.as_deref() {
                None if operator.is_variadic() && position + 1 >= slots.len() => rest.push(value),
                _ if matches!(self.flow.op(value), Op::Starred(_)) => return None,
                Some("dtype") if operator.takes_dtype() && self.is_dtype(value) => {
                    accumulator = Some(value)
                }
                Some(keyword) => slots[operator.position(keyword.parse().ok()?)?] = Some(value),
                None => *slots.get_mut(position)? = Some(value),
            }
        }
        if let Some(last) = slots.last_mut().filter(|_| !rest.is_empty()) {
            *last = Some(match rest[..] {
                [only] if !matches!(self.flow.op(only), Op::Int(_) | Op::Starred(_)) => only,
                _ => self.implied(Op::Sequence(rest)),
            });
        }
        if let Some((input, dtype)) = slots[0].zip(accumulator) {
            slots[0] = Some(self.implied(Op::Cast(input, dtype)));
        }
        Some(slots)
    }

    /// The side effect of a call that stays opaque. `None` if the call is known to have none.
    fn effect_of(
        &mut self,
        call: ValueId,
        callee: ValueId,
        arguments: &Arguments,
        is_spread: bool,
    ) -> Option<EffectKind> {
        let mutation = |target| {
            Some(EffectKind::Mutation {
                target,
                result: None,
            })
        };
        let keyword = |name| {
            arguments
                .iter()
                .find(|(keyword, _)| keyword.as_deref() == Some(name))
                .map(|(_, value)| *value)
        };
        if let Some(out) = keyword("out") {
            return mutation(out);
        }
        let is_pure = match self.flow.op(callee) {
            Op::Attribute(receiver, name) if name.ends_with('_') && !name.ends_with("__") => {
                return mutation(*receiver);
            }
            Op::Attribute(receiver, name) => {
                if self.is_self(*receiver) {
                    self.is_stateless_layer(callee)
                } else {
                    is_tensor_method(name) || is_query_method(name)
                }
            }
            Op::Imported(path) => {
                self.exposes_all |= torch::reads_all_variables(path);
                let name = path.rsplit('.').next().unwrap_or(path);
                let may_be_in_place = keyword("inplace").is_some()
                    || may_write_arguments(name) && arguments.len() > 1;
                if path.starts_with("torch.") && path.contains(".set_") {
                    return Some(EffectKind::Opaque);
                }
                torch::is_pure_function(path) && !may_be_in_place && !is_spread
            }
            _ => false,
        };
        (!is_pure).then_some(EffectKind::Call(call))
    }

    /// `self.register_buffer("name", value)` is an assignment to `self.name`.
    fn note_store(&mut self, callee: ValueId, arguments: &Arguments) {
        if let Op::Attribute(receiver, method) = self.flow.op(callee)
            && self.is_self(*receiver)
            && matches!(method.as_str(), "register_buffer" | "register_parameter")
            && let [(_, name), (_, value), ..] = &arguments[..]
            && let Op::Str(Some(name)) = self.flow.op(*name)
        {
            self.flow.stores.push((name.clone(), *value));
        }
    }

    pub(super) fn is_self(&self, value: ValueId) -> bool {
        self.flow.is_self(self.module, value)
    }
}

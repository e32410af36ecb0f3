//! Turns each expression into an [`Emitter`], using what the source shows about its operands.

use hotfuse_ops::is_tensor_method;
use hotfuse_semantic::flow::{Flow, Kind, Kinds};
use hotfuse_syntax::ast::{Argument, Expr, ExprKind};
use hotfuse_syntax::{FunctionId, Meaning, Module, TextRange};

use super::emitter::{Call, CalleeKind, Emitter, Index, NumberOperand, OperatorUse, Tensorness};
use super::events::MAX_LITERAL;
use super::names::{
    is_builtin_class, is_builtin_function, is_container_method, is_lowercase_torch_class,
};

pub(super) struct Describer<'a> {
    module: &'a Module,
    function: FunctionId,
    flow: Flow,
    /// What each value probably is.
    kinds: Kinds,
    /// What each value is on every path through the function.
    certain_kinds: Kinds,
}

impl<'a> Describer<'a> {
    pub(super) fn new(module: &'a Module, function: FunctionId) -> Self {
        let flow = Flow::new(module, function);
        Self {
            module,
            function,
            kinds: Kinds::new(module, &flow),
            certain_kinds: Kinds::on_every_path(module, &flow),
            flow,
        }
    }

    pub(super) fn tensorness(&self, expr: &Expr) -> Tensorness {
        match self.kind(expr) {
            Kind::Tensor { .. } => Tensorness::Tensor,
            Kind::Unknown | Kind::None => Tensorness::Unknown,
            _ => Tensorness::NotTensor,
        }
    }

    pub(super) fn operator(
        &self,
        names: &'static [&'static str],
        operands: &[&Expr],
        result: TextRange,
        is_in_place: bool,
    ) -> Emitter {
        let gives_tensor = self
            .flow
            .value_at(result)
            .is_some_and(|value| self.kinds.of(value).is_tensor());
        let any = |tensorness| {
            operands
                .iter()
                .any(|operand| self.tensorness(operand) == tensorness)
        };
        let is_sequence =
            |operand: &&Expr| matches!(self.kind(operand), Kind::Shape | Kind::Container);
        let is_none_or_text =
            |operand: &&Expr| matches!(operand.kind, ExprKind::None | ExprKind::Str(_));
        // `tuple + (tensor,)`, `tensor in list` and `tensor == None` do not compute with the
        // tensor.
        let only_holds_tensor = names == ["contains"]
            || operands.iter().any(is_sequence)
            || operands.iter().any(is_none_or_text);
        let on = if only_holds_tensor {
            Tensorness::NotTensor
        } else if any(Tensorness::Tensor) || gives_tensor {
            Tensorness::Tensor
        } else if any(Tensorness::Unknown) {
            Tensorness::Unknown
        } else {
            Tensorness::NotTensor
        };
        let number = if operands
            .iter()
            .any(|operand| self.kind(operand).is_number())
        {
            NumberOperand::Present
        } else if any(Tensorness::Unknown) {
            NumberOperand::Unknown
        } else {
            NumberOperand::Absent
        };
        let mut values = operands
            .iter()
            .map(|operand| operand.range)
            .chain([result])
            .filter_map(|range| self.flow.value_at(range));
        let is_certain = on == Tensorness::Tensor
            && values.any(|value| self.certain_kinds.of(value).is_tensor());
        Emitter::Operator(OperatorUse {
            names,
            is_in_place,
            on,
            is_certain,
            number,
        })
    }

    /// Classifies one index of a subscript. Gives `None` for `...` and for strings, which run no
    /// operator.
    pub(super) fn index(&self, index: &Expr) -> Option<Index> {
        Some(match &index.kind {
            ExprKind::Ellipsis | ExprKind::Str(_) => return None,
            ExprKind::Slice(bounds) if bounds.is_empty() => Index::Everything,
            ExprKind::Slice(_) => Index::Slice,
            ExprKind::None => Index::NewAxis,
            _ if self.kind(index).is_number() => Index::Integer,
            _ => Index::Unknown,
        })
    }

    /// Describes reading an attribute. Gives `None` for a member of an imported module, because
    /// reading such a member leaves no event.
    pub(super) fn attribute(&self, expr: &Expr, base: &Expr, name: &str) -> Option<Emitter> {
        // `nn.Module` serves parameters, buffers and submodules through `__getattr__`.
        let is_registered = self.is_self(base)
            && matches!(self.kind(expr), Kind::Tensor { .. } | Kind::Instance(_));
        let is_imported = self.module.imported_path(self.function, expr).is_some();
        (!is_imported).then(|| Emitter::Attribute {
            name: name.to_owned(),
            is_registered,
        })
    }

    pub(super) fn call(&self, callee: &Expr, arguments: &[Argument]) -> Emitter {
        let imported = self.module.imported_path(self.function, callee);
        let name = imported
            .as_deref()
            .and_then(|path| path.rsplit('.').next())
            .or(callee.last_name());
        let name = name.unwrap_or_default().to_owned();
        let items = arguments
            .iter()
            .flat_map(|argument| match &argument.value.kind {
                ExprKind::Sequence(items) => items,
                _ => std::slice::from_ref(&argument.value),
            });
        let literal = |item: &Expr| {
            let number = self.flow.number(self.flow.value_at(item.range)?)?;
            (number.fract() == 0.0 && number.abs() <= MAX_LITERAL).then_some(number as i8)
        };
        let is_spread = arguments
            .iter()
            .any(|argument| matches!(argument.value.kind, ExprKind::Starred(_)));
        Emitter::Call(Call {
            callee: self.callee(callee, &name, imported.as_deref()),
            name,
            literals: items.filter_map(literal).collect(),
            n_positional: (!is_spread).then(|| {
                arguments
                    .iter()
                    .filter(|argument| argument.keyword.is_none())
                    .count()
            }),
        })
    }

    fn callee(&self, callee: &Expr, name: &str, imported: Option<&str>) -> CalleeKind {
        let is_class_name = name.trim_start_matches('_').starts_with(char::is_uppercase);
        let plain_function = |id| match self.module.function(id).decorators[..] {
            _ if self.module.function(id).is_generator => CalleeKind::Class,
            [] => CalleeKind::Function,
            // A decorator can turn the function into anything, even a module.
            _ => CalleeKind::Routine,
        };
        if let Kind::Instance(class) = self.kind(callee) {
            return CalleeKind::Instance(class.clone());
        }
        match (&callee.kind, imported) {
            (_, Some(path)) => match path.rsplit_once('.').unwrap_or_default().0 {
                package
                    if is_class_name
                        || package.starts_with("torch") && is_lowercase_torch_class(name) =>
                {
                    CalleeKind::Class
                }
                "numpy" => CalleeKind::Class,
                "torch"
                | "torch.nn.functional"
                | "torch.linalg"
                | "torch.special"
                | "torch.fft"
                | "math" => CalleeKind::Function,
                _ => CalleeKind::Routine,
            },
            (ExprKind::Name(_), None) => match self.module.meaning(self.function, name) {
                Meaning::Function(id) => plain_function(id),
                Meaning::Class => CalleeKind::Class,
                Meaning::Builtin if is_builtin_function(name) => CalleeKind::Function,
                Meaning::Builtin if is_class_name || is_builtin_class(name) => CalleeKind::Class,
                _ => CalleeKind::Unknown,
            },
            (ExprKind::Attribute { base, .. }, None) if !self.is_self(base) => {
                match self.kind(base) {
                    Kind::Tensor { .. } if is_tensor_method(name) => CalleeKind::TensorMethod,
                    _ if is_container_method(name) => CalleeKind::ContainerMethod,
                    _ => CalleeKind::Routine,
                }
            }
            _ => CalleeKind::Unknown,
        }
    }

    fn kind(&self, expr: &Expr) -> &Kind {
        self.flow
            .value_at(expr.range)
            .map_or(&Kind::Unknown, |value| self.kinds.of(value))
    }

    fn is_self(&self, expr: &Expr) -> bool {
        matches!(&expr.kind, ExprKind::Name(name) if name == "self")
    }
}

//! What annotations, defaults and later uses say of a value's kind.

use hotfuse_ops::{Operator, is_tensor_method};
use hotfuse_syntax::ast::{BinaryOperator, ExprKind};
use hotfuse_syntax::{Module, Parameter};

use super::Kind;
use crate::flow::{Flow, Op, Value, ValueId};

/// The kind that a parameter's annotation or default suggests, and whether the parameter may be
/// `None`.
pub(super) fn parameter_kind(module: &Module, parameter: &Parameter) -> (Kind, bool) {
    let annotation = parameter
        .annotation
        .map_or("", |range| &module.text()[range]);
    let words = || {
        annotation
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|word| !word.is_empty())
    };
    let default = parameter.default.as_ref().map(|default| &default.kind);
    let may_be_none = matches!(default, Some(ExprKind::None))
        || words().any(|word| matches!(word, "None" | "Optional"));
    let named =
        words().filter(|word| !matches!(*word, "torch" | "typing" | "Optional" | "Union" | "None"));
    let annotated = named.map(|word| match word {
        "int" => Kind::Int,
        "float" => Kind::Number,
        "bool" | "str" => Kind::Plain,
        _ if word.ends_with("Tensor") => Kind::TENSOR,
        _ => Kind::Unknown,
    });
    let kind = match (annotated.reduce(Kind::or), default) {
        _ if parameter.is_variadic => Kind::Container,
        (Some(kind), _) => kind,
        (None, Some(ExprKind::Int(_))) => Kind::Int,
        (None, Some(ExprKind::Float(_))) => Kind::Number,
        (None, Some(ExprKind::Bool(_) | ExprKind::Str(_))) => Kind::Plain,
        _ => Kind::Unknown,
    };
    (kind, may_be_none)
}

/// For each value, whether the function uses the value in a way that only a tensor allows. `counts`
/// takes a using value and its operand, and says whether that use counts.
pub(super) fn used_as_tensor(
    module: &Module,
    flow: &Flow,
    counts: fn(&Value, &Value) -> bool,
) -> Vec<bool> {
    let mut used = vec![false; flow.values.len()];
    for value in &flow.values {
        let operand = match &value.op {
            Op::Attribute(base, name) if name == "shape" || is_tensor_method(name) => *base,
            Op::Index(base, indices) if indices.len() > 1 => *base,
            Op::Binary(BinaryOperator::Pow, base, _) if value.is_torch => *base,
            Op::Torch(Operator::Cat | Operator::Stack | Operator::Einsum, _) => continue,
            Op::Torch(Operator::Split, _) if !value.is_torch => continue,
            Op::Torch(_, arguments) => arguments[0].unwrap_or(ValueId(0)),
            Op::Call { callee, arguments } => match (flow.op(*callee), arguments.first()) {
                (Op::Imported(path), Some((None, input)))
                    if path.starts_with("torch.nn.functional.") =>
                {
                    *input
                }
                _ => continue,
            },
            _ => continue,
        };
        used[operand.0] |= counts(value, flow.value(operand)) && !flow.is_self(module, operand);
    }
    used
}

//! The kind of the result of a call that stays opaque.

use hotfuse_ops::{ElementRule, Operator, is_tensor_method};

use super::{Kind, Kinds};
use crate::flow::calls::Arguments;
use crate::flow::{Flow, Op, ValueId, torch};

impl Kinds {
    pub(super) fn call_result(&self, flow: &Flow, callee: ValueId, arguments: &Arguments) -> Kind {
        if let Kind::Instance(class) = self.of(callee)
            && torch::is_plain_layer(class)
        {
            return Kind::TENSOR;
        }
        match flow.op(callee) {
            Op::Imported(path) => {
                let positional = arguments.iter().filter(|(keyword, _)| keyword.is_none());
                let positional: Vec<_> = positional.map(|&(_, value)| value).collect();
                self.function_result(flow, path, &positional)
            }
            Op::Outer(name) if is_class_name(name) => Kind::Instance(name.clone()),
            // The first parameter may be `self`, whose methods can return anything.
            Op::Attribute(receiver, _)
                if *flow.op(*receiver) == Op::Parameter(0) && !self.of(*receiver).is_tensor() =>
            {
                Kind::Unknown
            }
            Op::Attribute(_, name) => method_result(name),
            _ => Kind::Unknown,
        }
    }

    fn function_result(&self, flow: &Flow, path: &str, arguments: &[ValueId]) -> Kind {
        let first = arguments
            .first()
            .map_or(&Kind::Unknown, |&first| self.of(first));
        let (package, name) = path.rsplit_once('.').unwrap_or_default();
        let known = match (package, name) {
            ("builtins", _) => self.builtin_result(name, arguments),
            ("math", _) => Some(Kind::Number),
            ("numpy", "sqrt") if first.is_number() => Some(Kind::Number),
            (_, "Parameter" | "Buffer") if first.is_tensor() => Some(first.clone()),
            (_, "Parameter" | "Buffer") => Some(Kind::TENSOR),
            ("torch", _) => self.torch_result(flow, name, arguments),
            _ => None,
        };
        match known {
            Some(kind) => kind,
            None if is_class_name(name) => Kind::Instance(name.to_owned()),
            None if path.starts_with("torch.") && !torch::returns_no_tensor(path) => Kind::TENSOR,
            None => Kind::Unknown,
        }
    }

    fn builtin_result(&self, name: &str, arguments: &[ValueId]) -> Option<Kind> {
        let takes_numbers = arguments.iter().all(|&value| self.of(value).is_number());
        Some(match name {
            "len" | "int" => Kind::Int,
            "float" => Kind::Number,
            "min" | "max" | "abs" | "round" if takes_numbers => Kind::Number,
            "tuple" | "list" | "dict" | "set" | "range" | "zip" | "enumerate" | "sorted" => {
                Kind::Container
            }
            "isinstance" | "hasattr" | "str" | "bool" | "slice" => Kind::Plain,
            _ => return None,
        })
    }

    /// The kind of the result of `torch.name(..)`, in the cases where more is known than that the
    /// result is a tensor.
    fn torch_result(&self, flow: &Flow, name: &str, arguments: &[ValueId]) -> Option<Kind> {
        let takes_sizes = name == "Tensor"
            || Operator::named(name).and_then(Operator::element) == Some(ElementRule::DefaultDType);
        let rank = match (name, arguments) {
            ("finfo" | "iinfo", _) => return Some(Kind::Plain),
            ("Size", _) => return Some(Kind::Shape),
            _ if takes_sizes => self.rank_of_sizes(flow, arguments),
            ("full", &[sizes, ..]) => self.rank_of_sizes(flow, &[sizes]),
            // A tensor of one element counts as rank 0, since it broadcasts as a scalar does.
            ("FloatTensor", &[data]) if flow.op(data).operands().len() == 1 => Some(0),
            ("BoolTensor" | "FloatTensor" | "LongTensor", _) => None,
            ("tensor", &[data, ..]) if self.of(data).is_number() => Some(0),
            _ => return None,
        };
        Some(Kind::Tensor { rank })
    }

    /// The rank of a tensor made with these sizes. A tensor of one element counts as rank 0, since
    /// it broadcasts as a scalar does.
    fn rank_of_sizes(&self, flow: &Flow, sizes: &[ValueId]) -> Option<usize> {
        let is_one = |size| *flow.op(size) == Op::Int(1.0);
        let is_starred = |&size: &ValueId| matches!(flow.op(size), Op::Starred(_));
        match *sizes {
            [] => None,
            [only] if is_one(only) => Some(0),
            [only] => match flow.op(only) {
                Op::Sequence(sizes) if sizes.len() == 1 && is_one(sizes[0]) => Some(0),
                Op::Sequence(sizes) => Some(sizes.len()),
                // A lone size that is not proved a number may be a tuple.
                _ => self.of(only).is_number().then_some(1),
            },
            _ if sizes.iter().any(is_starred) => None,
            _ => Some(sizes.len()),
        }
    }
}

fn method_result(name: &str) -> Kind {
    match Operator::named(name) {
        Some(Operator::Dim | Operator::Numel) => Kind::Int,
        Some(Operator::Item) => Kind::Number,
        Some(Operator::Tolist | Operator::Split | Operator::Chunk | Operator::Unbind) => {
            Kind::Container
        }
        _ if is_tensor_method(name) => Kind::TENSOR,
        _ => Kind::Unknown,
    }
}

fn is_class_name(name: &str) -> bool {
    name.starts_with(char::is_uppercase)
}

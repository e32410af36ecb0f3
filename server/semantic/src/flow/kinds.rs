//! What sort of thing each value is, as far as the source shows.

use super::attributes::Attributes;
use super::{Flow, Op, Value, ValueId, torch};
use foldhash::HashMap;
use hotfuse_ops::{Operator, is_tensor_method};
use hotfuse_syntax::ast::{BinaryOperator, Comparison, ExprKind};
use hotfuse_syntax::{Module, Parameter};
use itertools::Itertools;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Tensor {
        rank: Option<usize>,
    },
    Int,
    /// Any Python number.
    Number,
    /// A `torch.Size`.
    Shape,
    /// A tuple, list or dict.
    Container,
    /// A string, a truth value, a dtype or the like.
    Plain,
    None,
    /// An object of the class with this name, such as a submodule.
    Instance(String),
    Unknown,
}

impl Kind {
    const TENSOR: Self = Self::Tensor { rank: None };

    pub fn is_tensor(&self) -> bool {
        matches!(self, Self::Tensor { .. })
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Int | Self::Number)
    }

    /// What can be said of a value that is one or the other.
    pub(super) fn or(self, other: Self) -> Self {
        match (self, other) {
            (a, b) if a == b => a,
            (Self::None, kind) | (kind, Self::None) => kind,
            (a, b) if a.is_tensor() && b.is_tensor() => Self::TENSOR,
            (a, b) if a.is_number() && b.is_number() => Self::Number,
            _ => Self::Unknown,
        }
    }
}

/// The kinds of one [`Flow`]'s values. A value that may also be `None` has the kind of its other case.
pub struct Kinds {
    kinds: Vec<Kind>,
    may_be_none: Vec<bool>,
}

impl Kinds {
    /// What is used as a tensor anywhere is taken to be one.
    pub fn new(module: &Module, flow: &Flow) -> Self {
        Self::infer(
            module,
            flow,
            Attributes::of_self(module, flow),
            &used_as_tensor(module, flow, |_, _| true),
        )
    }

    /// Leaves out uses behind a condition, such as `if isinstance(beta, Tensor): beta.to(device)`.
    pub fn on_every_path(module: &Module, flow: &Flow) -> Self {
        let is_certain =
            |user: &Value, used: &Value| user.block == used.block && !user.is_conditional;
        Self::infer(
            module,
            flow,
            Attributes::of_self(module, flow),
            &used_as_tensor(module, flow, is_certain),
        )
    }

    /// For working out what the attributes are.
    pub(super) fn without_attributes(module: &Module, flow: &Flow) -> Self {
        Self::infer(
            module,
            flow,
            None,
            &used_as_tensor(module, flow, |_, _| true),
        )
    }

    fn infer(
        module: &Module,
        flow: &Flow,
        attributes: Option<&Attributes>,
        used_as_tensor: &[bool],
    ) -> Self {
        let mut kinds = Self {
            kinds: Vec::new(),
            may_be_none: Vec::new(),
        };
        // For each attribute, the last store of a value that is older than the current one.
        let mut stores = flow
            .stores
            .iter()
            .enumerate()
            .sorted_by_key(|(_, (_, value))| *value)
            .peekable();
        let mut last_stores: HashMap<&str, (usize, ValueId)> = HashMap::default();
        for id in flow.ids() {
            while let Some((position, (name, value))) =
                stores.next_if(|(_, (_, value))| *value < id)
            {
                let last = last_stores.entry(name).or_insert((position, *value));
                *last = (*last).max((position, *value));
            }
            let (kind, may_be_none) = match flow.op(id) {
                Op::Parameter(position) => parameter_kind(
                    module,
                    &module.function(flow.function).parameters[*position],
                ),
                Op::Attribute(base, name) if flow.is_self(module, *base) => {
                    let known = match attributes {
                        Some(attributes) => attributes
                            .get(name)
                            .map(|attribute| (attribute.kind.clone(), attribute.may_be_none)),
                        None => last_stores
                            .get(name.as_str())
                            .map(|&(_, value)| (kinds.of(value).clone(), kinds.may_be_none(value))),
                    };
                    known.unwrap_or((Kind::Unknown, false))
                }
                Op::Merge(options) => kinds.either(options),
                Op::Select {
                    then, otherwise, ..
                } => kinds.either(&[*then, *otherwise]),
                op => (kinds.computed(flow, op), *op == Op::None),
            };
            kinds
                .kinds
                .push(if kind == Kind::Unknown && used_as_tensor[id.0] {
                    Kind::TENSOR
                } else {
                    kind
                });
            kinds.may_be_none.push(may_be_none);
        }
        kinds
    }

    pub fn of(&self, id: ValueId) -> &Kind {
        &self.kinds[id.0]
    }

    pub fn may_be_none(&self, id: ValueId) -> bool {
        self.may_be_none[id.0]
    }

    fn either(&self, options: &[ValueId]) -> (Kind, bool) {
        let kind = options
            .iter()
            .map(|&option| self.of(option).clone())
            .reduce(Kind::or);
        (
            kind.unwrap_or(Kind::Unknown),
            options.iter().any(|&option| self.may_be_none(option)),
        )
    }

    fn computed(&self, flow: &Flow, op: &Op) -> Kind {
        match op {
            Op::Int(_) => Kind::Int,
            Op::Float(_) => Kind::Number,
            Op::None => Kind::None,
            Op::Bool(_) | Op::Not(_) | Op::Str(_) | Op::Ellipsis | Op::Slice(_) => Kind::Plain,
            Op::Sequence(_) | Op::Container(_) => Kind::Container,
            Op::Imported(path) if path.starts_with("math.") => Kind::Number,
            Op::Imported(path) if path.starts_with("torch.") || path.starts_with("builtins.") => {
                Kind::Plain
            }
            Op::Attribute(base, name) => match (self.of(*base), name.as_str()) {
                (_, "shape") => Kind::Shape,
                (_, "ndim") => Kind::Int,
                (_, "dtype" | "device" | "training") => Kind::Plain,
                (Kind::Plain, "eps" | "tiny" | "min" | "max") => Kind::Number,
                (tensor @ Kind::Tensor { .. }, "T" | "mT" | "data" | "grad" | "real" | "imag") => {
                    tensor.clone()
                }
                _ => Kind::Unknown,
            },
            Op::Index(base, indices) => {
                match (
                    self.of(*base),
                    indices
                        .iter()
                        .any(|&index| matches!(flow.op(index), Op::Slice(_))),
                ) {
                    (Kind::Tensor { .. }, _) => Kind::TENSOR,
                    _ if indices.len() > 1 => Kind::TENSOR,
                    (Kind::Shape, false) => Kind::Int,
                    (sliced @ (Kind::Shape | Kind::Container | Kind::Plain), true) => {
                        sliced.clone()
                    }
                    _ => Kind::Unknown,
                }
            }
            Op::Item(iterable) => match (self.of(*iterable), flow.op(*iterable)) {
                (Kind::Tensor { .. }, _) => Kind::TENSOR,
                (Kind::Shape, _) => Kind::Int,
                (_, Op::Call { callee, .. })
                    if *flow.op(*callee) == Op::Imported("builtins.range".into()) =>
                {
                    Kind::Int
                }
                _ => Kind::Unknown,
            },
            Op::Binary(operator, left, right) => {
                arithmetic(*operator, self.of(*left), self.of(*right))
            }
            Op::Invert(operand) => arithmetic(BinaryOperator::Xor, self.of(*operand), &Kind::Int),
            Op::Negate(operand) => self.of(*operand).clone(),
            Op::Compare(
                Comparison::In | Comparison::NotIn | Comparison::Is | Comparison::IsNot,
                ..,
            ) => Kind::Plain,
            Op::Compare(_, left, right) => match (self.of(*left), self.of(*right)) {
                (Kind::Tensor { .. }, _) | (_, Kind::Tensor { .. }) => Kind::TENSOR,
                (Kind::Unknown, _) | (_, Kind::Unknown) => Kind::Unknown,
                _ => Kind::Plain,
            },
            // `n += 1` is a cast too, to the kind that `n` had.
            Op::Cast(input, _) if flow.value(*input).form == super::Form::Implied => {
                self.of(*input).clone()
            }
            Op::Cast(input, _) if self.of(*input).is_tensor() => self.of(*input).clone(),
            Op::Torch(operator, _) if operator.returns_tuple() => Kind::Container,
            Op::Cast(..) | Op::Torch(..) => Kind::TENSOR,
            Op::Call { callee, arguments } => {
                let positional: Vec<_> = arguments
                    .iter()
                    .filter(|(keyword, _)| keyword.is_none())
                    .map(|(_, value)| *value)
                    .collect();
                self.call_result(flow, *callee, &positional)
            }
            _ => Kind::Unknown,
        }
    }

    fn call_result(&self, flow: &Flow, callee: ValueId, arguments: &[ValueId]) -> Kind {
        let first = || {
            arguments
                .first()
                .map_or(Kind::Unknown, |&first| self.of(first).clone())
        };
        let instance = |name: &str| {
            name.starts_with(char::is_uppercase)
                .then(|| Kind::Instance(name.to_owned()))
        };
        match flow.op(callee) {
            _ if matches!(self.of(callee), Kind::Instance(class) if torch::is_plain_layer(class)) => {
                Kind::TENSOR
            }
            Op::Imported(path) => match path.rsplit_once('.').unwrap_or_default() {
                ("builtins", "len" | "int") => Kind::Int,
                ("builtins", "float") | ("math", _) => Kind::Number,
                ("numpy", "sqrt") if first().is_number() => Kind::Number,
                ("builtins", "min" | "max" | "abs" | "round")
                    if arguments.iter().all(|&value| self.of(value).is_number()) =>
                {
                    Kind::Number
                }
                (
                    "builtins",
                    "tuple" | "list" | "dict" | "set" | "range" | "zip" | "enumerate" | "sorted",
                ) => Kind::Container,
                ("builtins", "isinstance" | "hasattr" | "str" | "bool" | "slice")
                | ("torch", "finfo" | "iinfo") => Kind::Plain,
                ("torch", "Size") => Kind::Shape,
                (_, "Parameter" | "Buffer") => Some(first())
                    .filter(Kind::is_tensor)
                    .unwrap_or(Kind::TENSOR),
                ("torch", "ones" | "zeros" | "empty" | "rand" | "randn" | "Tensor") => {
                    Kind::Tensor {
                        rank: self.rank(flow, arguments),
                    }
                }
                // One element broadcasts as a scalar does.
                ("torch", "FloatTensor") if matches!(arguments, &[data] if flow.op(data).operands().len() == 1) => {
                    Kind::Tensor { rank: Some(0) }
                }
                ("torch", "BoolTensor" | "FloatTensor" | "LongTensor") => Kind::TENSOR,
                ("torch", "tensor") if first().is_number() => Kind::Tensor { rank: Some(0) },
                ("torch", "full") => Kind::Tensor {
                    rank: self.rank(flow, arguments.get(..1).unwrap_or_default()),
                },
                (_, name) => instance(name).unwrap_or_else(|| {
                    if path.starts_with("torch.") && !torch::returns_no_tensor(path) {
                        Kind::TENSOR
                    } else {
                        Kind::Unknown
                    }
                }),
            },
            Op::Outer(name) => instance(name).unwrap_or(Kind::Unknown),
            Op::Attribute(receiver, name) => match name.as_str() {
                _ if *flow.op(*receiver) == Op::Parameter(0) && !self.of(*receiver).is_tensor() => {
                    Kind::Unknown
                }
                "dim" | "numel" => Kind::Int,
                "item" => Kind::Number,
                "tolist" | "split" | "chunk" | "unbind" => Kind::Container,
                name if is_tensor_method(name) => Kind::TENSOR,
                _ => Kind::Unknown,
            },
            _ => Kind::Unknown,
        }
    }

    /// The rank of a tensor made with these sizes. A lone size that is not proved an integer may be a tuple.
    fn rank(&self, flow: &Flow, sizes: &[ValueId]) -> Option<usize> {
        match sizes {
            [only] => match flow.op(*only) {
                // One element broadcasts as a scalar does.
                Op::Int(1.0) => Some(0),
                Op::Sequence(sizes) if matches!(sizes[..], [size] if *flow.op(size) == Op::Int(1.0)) => {
                    Some(0)
                }
                Op::Sequence(sizes) => Some(sizes.len()),
                _ => self.of(*only).is_number().then_some(1),
            },
            _ => (!sizes.is_empty()
                && !sizes
                    .iter()
                    .any(|&size| matches!(flow.op(size), Op::Starred(_))))
            .then_some(sizes.len()),
        }
    }
}

fn arithmetic(operator: BinaryOperator, left: &Kind, right: &Kind) -> Kind {
    match (left, right) {
        (tensor @ Kind::Tensor { .. }, number) | (number, tensor @ Kind::Tensor { .. })
            if number.is_number() =>
        {
            tensor.clone()
        }
        (Kind::Tensor { .. }, _) | (_, Kind::Tensor { .. }) => Kind::TENSOR,
        _ if operator == BinaryOperator::MatMul => Kind::TENSOR,
        (Kind::Int, Kind::Int)
            if !matches!(operator, BinaryOperator::Div | BinaryOperator::Pow) =>
        {
            Kind::Int
        }
        (a, b) if a.is_number() && b.is_number() => Kind::Number,
        (Kind::Shape, _) | (_, Kind::Shape) => Kind::Shape,
        (Kind::Container, _) | (_, Kind::Container) => Kind::Container,
        _ => Kind::Unknown,
    }
}

fn parameter_kind(module: &Module, parameter: &Parameter) -> (Kind, bool) {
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

/// For each value, whether the function does something with it that only a tensor allows.
fn used_as_tensor(module: &Module, flow: &Flow, counts: fn(&Value, &Value) -> bool) -> Vec<bool> {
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
        used[operand.0] |= counts(value, flow.value(operand))
            && !(*flow.op(operand) == Op::Parameter(0)
                && module.function(flow.function).has_self());
    }
    used
}

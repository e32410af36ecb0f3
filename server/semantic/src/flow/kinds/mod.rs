//! What sort of thing each value is, as far as the source shows.

mod calls;
mod clues;

use foldhash::HashMap;

use hotfuse_syntax::Module;
use hotfuse_syntax::ast::{BinaryOperator, Comparison};
use itertools::Itertools;

use self::clues::{parameter_kind, used_as_tensor};
use super::attributes::Attributes;
use super::{Flow, Form, Op, Value, ValueId};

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

    /// The kind of a value that has either this kind or the `other`.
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

/// The kinds of one [`Flow`]'s values. A value that may also be `None` has the kind that it has
/// when it is not `None`.
pub struct Kinds {
    kinds: Vec<Kind>,
    may_be_none: Vec<bool>,
}

impl Kinds {
    /// Infers the kinds of the values. A value counts as a tensor if the function uses it as a
    /// tensor anywhere.
    pub fn new(module: &Module, flow: &Flow) -> Self {
        Self::infer(
            module,
            flow,
            Attributes::of_self(module, flow),
            &used_as_tensor(module, flow, |_, _| true),
        )
    }

    /// Like [`Self::new`], but ignores uses behind a condition, such as `if isinstance(beta,
    /// Tensor): beta.to(device)`.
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

    /// Infers kinds from the method alone. The kinds of the class's attributes are worked out from
    /// the result.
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
        // `last_stores` holds each attribute's last store, among the stores of values that are
        // older than `id`.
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
                let has_slice = indices
                    .iter()
                    .any(|&index| matches!(flow.op(index), Op::Slice(_)));
                match (self.of(*base), has_slice) {
                    (Kind::Tensor { .. }, _) => Kind::TENSOR,
                    _ if indices.len() > 1 => Kind::TENSOR,
                    (Kind::Shape, false) => Kind::Int,
                    (sliced @ (Kind::Shape | Kind::Container | Kind::Plain), true) => {
                        sliced.clone()
                    }
                    _ => Kind::Unknown,
                }
            }
            Op::Item(iterable) => match self.of(*iterable) {
                Kind::Tensor { .. } => Kind::TENSOR,
                Kind::Shape => Kind::Int,
                _ if flow.callee_path(*iterable) == Some("builtins.range") => Kind::Int,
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
            // The flow represents in-place arithmetic as a cast of an implied value, even for a
            // Python number as in `n += 1`.
            Op::Cast(input, _) if flow.value(*input).form == Form::Implied => {
                self.of(*input).clone()
            }
            Op::Cast(input, _) if self.of(*input).is_tensor() => self.of(*input).clone(),
            Op::Torch(operator, _) if operator.returns_tuple() => Kind::Container,
            Op::Cast(..) | Op::Torch(..) => Kind::TENSOR,
            Op::Call { callee, arguments } => self.call_result(flow, *callee, arguments),
            _ => Kind::Unknown,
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

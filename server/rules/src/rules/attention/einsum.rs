//! Reads an `einsum` as one of the two products of an attention, in any order of axes.

use hotfuse_ops::{Arg, Operator};
use hotfuse_rewrite::code::{Argument, Build, Code, args};
use hotfuse_semantic::flow::ValueId;
use itertools::Itertools;

use crate::function::FunctionModel;
use crate::rules::search::string_value;

/// Stands for the `...` of an equation, among the letters of the other axes.
const ELLIPSIS: char = '.';

/// A query, a key or a value.
#[derive(Clone)]
pub(super) struct Operand {
    pub(super) id: ValueId,
    /// Brings the tensor into the order `[.., position, width]`.
    pub(super) order: AxisOrder,
    /// The batch and the heads, if the first axis holds both and is to be split.
    pub(super) split: Option<Code>,
}

/// A change in the order of a tensor's axes.
#[derive(Clone, PartialEq)]
pub(super) enum AxisOrder {
    Same,
    Transposed(i64, i64),
    Permuted(Vec<usize>),
}

/// The product of the queries and the keys: `einsum("bhid,bhjd->bhij", q, k)`.
pub(super) struct Similarity {
    pub(super) query: Operand,
    pub(super) key: Operand,
    /// The rank of the result, if the equation shows it.
    pub(super) rank: Option<usize>,
}

/// The product of the weights and the values: `einsum("bhij,bhjd->bhid", p, v)`.
pub(super) struct WeightedSum {
    pub(super) weights: ValueId,
    pub(super) value: Operand,
    /// Brings a result of `[.., position, width]` into the order that the equation asks for.
    pub(super) result_order: AxisOrder,
}

/// An einsum of two tensors.
struct Einsum {
    operands: [Labelled; 2],
    result_axes: Vec<char>,
}

/// A tensor, with the letters that an equation gives to its axes.
struct Labelled {
    id: ValueId,
    axes: Vec<char>,
}

pub(super) fn similarity(model: &FunctionModel<'_>, id: ValueId) -> Option<Similarity> {
    let Einsum {
        operands: [first, second],
        result_axes,
    } = einsum(model, id)?;
    let (leading, &[row, column]) = result_axes.split_last_chunk()?;
    let width = *first.axes.iter().find(|axis| !result_axes.contains(axis))?;
    let (query, key) = if first.axes.contains(&row) {
        (first, second)
    } else {
        (second, first)
    };
    Some(Similarity {
        query: query.reordered(&[leading, &[row, width]].concat())?,
        key: key.reordered(&[leading, &[column, width]].concat())?,
        rank: (!result_axes.contains(&ELLIPSIS)).then_some(result_axes.len()),
    })
}

pub(super) fn weighted_sum(model: &FunctionModel<'_>, id: ValueId) -> Option<WeightedSum> {
    let Einsum {
        operands: [weights, value],
        result_axes,
    } = einsum(model, id)?;
    let (leading, &[row, column]) = weights.axes.split_last_chunk()?;
    let width = *value
        .axes
        .iter()
        .find(|axis| !weights.axes.contains(axis))?;
    Some(WeightedSum {
        weights: weights.id,
        value: value.reordered(&[leading, &[column, width]].concat())?,
        result_order: AxisOrder::between(&[leading, &[row, width]].concat(), &result_axes)?,
    })
}

fn einsum(model: &FunctionModel<'_>, id: ValueId) -> Option<Einsum> {
    let equation = string_value(model, model.input_of(id, Operator::Einsum)?)?;
    let &[first, second] = model.items(model.argument(id, Arg::Operands)?)? else {
        return None;
    };
    let equation = equation
        .replace("->", ",")
        .replace("...", ".")
        .replace(' ', "");
    let [first_axes, second_axes, result_axes] = equation
        .split(',')
        .map(|part| part.chars().collect())
        .collect_array()?;
    Some(Einsum {
        operands: [
            Labelled {
                id: first,
                axes: first_axes,
            },
            Labelled {
                id: second,
                axes: second_axes,
            },
        ],
        result_axes,
    })
}

impl Labelled {
    fn reordered(&self, wanted: &[char]) -> Option<Operand> {
        Some(Operand::in_order(
            self.id,
            AxisOrder::between(&self.axes, wanted)?,
        ))
    }
}

impl Operand {
    pub(super) fn plain(id: ValueId) -> Self {
        Self::in_order(id, AxisOrder::Same)
    }

    pub(super) fn in_order(id: ValueId, order: AxisOrder) -> Self {
        Self {
            id,
            order,
            split: None,
        }
    }

    pub(super) fn code(&self) -> Code {
        let ordered = self.order.applied_to(self.id.into());
        match &self.split {
            Some(sizes) => ordered.method("unflatten", args![0, sizes]),
            None => ordered,
        }
    }
}

impl AxisOrder {
    /// The change that brings axes from one order into another, if one call can make it.
    fn between(from: &[char], to: &[char]) -> Option<Self> {
        let position = |axis| from.iter().position(|other| other == axis);
        let order: Vec<_> = to.iter().map(position).collect::<Option<_>>()?;
        if from.len() != to.len() || !order.iter().all_unique() {
            return None;
        }
        let moved = (0..order.len())
            .filter(|&axis| order[axis] != axis)
            .collect_vec();
        let has_ellipsis = from.contains(&ELLIPSIS);
        match moved[..] {
            [] => Some(Self::Same),
            [first, _] if from[first..].contains(&ELLIPSIS) => None,
            [first, second] => {
                // After an ellipsis, axes can only be counted from the end.
                let origin = if has_ellipsis { from.len() as i64 } else { 0 };
                Some(Self::Transposed(
                    first as i64 - origin,
                    second as i64 - origin,
                ))
            }
            _ if has_ellipsis => None,
            _ => Some(Self::Permuted(order)),
        }
    }

    pub(super) fn applied_to(&self, tensor: Code) -> Code {
        match self {
            Self::Same => tensor,
            &Self::Transposed(first, second) => tensor.method("transpose", args![first, second]),
            Self::Permuted(axes) => tensor.method(
                "permute",
                axes.iter().copied().map(Argument::positional).collect(),
            ),
        }
    }
}

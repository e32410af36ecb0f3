//! Recognises `dropout(softmax(scores(q @ k.T))) @ v`.

use hotfuse_ops::{Arg, Operator};
use hotfuse_semantic::flow::{Op, ValueId};
use itertools::Itertools;

use crate::function::FunctionModel;
use crate::patterns::scores::{Factor, Scores};
use crate::patterns::transposition::transposition;
use crate::rewrite::code::{Argument, Build, Code, args};

#[derive(Clone)]
pub(super) struct Attention {
    pub(super) root: ValueId,
    pub(super) query: Operand,
    pub(super) key: Operand,
    pub(super) value: Operand,
    /// What brings the result into the layout that the source has.
    pub(super) result_order: AxisOrder,
    /// Factors on the query or the key.
    pub(super) early_factors: Vec<Factor>,
    pub(super) scores: Scores,
    pub(super) softmax: ValueId,
    /// The call, and the test that it is done under.
    pub(super) dropout: Option<(ValueId, Option<ValueId>)>,
    /// The rank that the source's positive axes imply.
    pub(super) rank: Option<usize>,
    pub(super) chain: Vec<ValueId>,
}

/// A tensor, and what brings it into the layout of `[.., position, width]`.
#[derive(Clone)]
pub(super) struct Operand {
    pub(super) id: ValueId,
    pub(super) order: AxisOrder,
}

impl Operand {
    fn plain(id: ValueId) -> Self {
        Self {
            id,
            order: AxisOrder::Same,
        }
    }

    pub(super) fn code(&self) -> Code {
        self.order.applied_to(self.id.into())
    }
}

/// A change in the order of a tensor's axes.
#[derive(Clone, PartialEq)]
pub(super) enum AxisOrder {
    Same,
    Transposed(i64, i64),
    Permuted(Vec<usize>),
}

impl AxisOrder {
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

/// The readings that end at `root`, with more or fewer of the steps before the first product.
pub(super) fn readings(model: &FunctionModel<'_>, root: ValueId) -> Vec<Attention> {
    let Some(narrow) = narrowest(model, root) else {
        return Vec::new();
    };
    let mut readings = vec![narrow.clone()];
    readings.extend(without_transposition(model, narrow));
    for side in [0, 1] {
        readings.extend(
            readings
                .clone()
                .into_iter()
                .filter_map(|reading| without_scale(model, reading, side)),
        );
    }
    readings
}

fn narrowest(model: &FunctionModel<'_>, root: ValueId) -> Option<Attention> {
    let (weights, value, result_order) = match model.matrix_product(root) {
        Some((weights, value)) => (weights, Operand::plain(value), AxisOrder::Same),
        None => weighted_sum(model, root)?,
    };
    let mut chain = vec![root];
    let mut softmax = weights;
    let mut dropout = None;
    let mut test = None;
    while model.input_of(softmax, Operator::Softmax).is_none() {
        chain.push(softmax);
        softmax = match *model.op(softmax) {
            Op::Cast(input, _) => input,
            Op::Select {
                test: condition,
                then,
                otherwise,
            } if dropped(model, then).unwrap_or(model.uncast(then)) == otherwise => {
                test = dropped(model, then).map(|_| condition);
                then
            }
            _ if dropout.is_none() => {
                dropout = Some((softmax, test));
                dropped(model, softmax)?
            }
            _ => return None,
        };
    }
    let is_product = |id| model.matrix_product(id).is_some() || similarity(model, id).is_some();
    let scores = Scores::behind(
        model,
        model.input_of(softmax, Operator::Softmax)?,
        &is_product,
    )?;
    let (query, key, einsum_rank) = match model.matrix_product(scores.input) {
        Some((query, key)) => (
            Operand::plain(query),
            Operand {
                id: key,
                order: AxisOrder::Transposed(-2, -1),
            },
            None,
        ),
        None => similarity(model, scores.input)?,
    };
    let known_rank = einsum_rank
        .or(model.input_of(root, Operator::Bmm).map(|_| 3))
        .or_else(|| model.rank(scores.input));
    let rank = match model.axis_number(model.argument(softmax, Arg::Dim)?)? {
        -1 => None,
        axis if known_rank.is_some_and(|rank| rank as i64 == axis + 1) => None,
        axis @ 2..
            if known_rank.is_none()
                && transposition(model, key.id)
                    .is_some_and(|(_, rank)| rank == Some(axis as usize + 1)) =>
        {
            Some(axis as usize + 1)
        }
        _ => return None,
    };
    chain.extend([softmax, scores.input].iter().chain(&scores.chain));
    Some(Attention {
        root,
        query,
        key,
        value,
        result_order,
        early_factors: Vec::new(),
        scores,
        softmax,
        dropout,
        rank,
        chain,
    })
}

fn dropped(model: &FunctionModel<'_>, id: ValueId) -> Option<ValueId> {
    model
        .input_of(id, Operator::Dropout)
        .or_else(|| unseen_dropout(model, id).map(|(_, input)| input))
}

/// The callee and the input of what is a dropout by its name, where its making is out of sight.
pub(super) fn unseen_dropout(model: &FunctionModel<'_>, id: ValueId) -> Option<(ValueId, ValueId)> {
    let Op::Call { callee, arguments } = model.op(id) else {
        return None;
    };
    let &[(None, input)] = &arguments[..] else {
        return None;
    };
    let name = match model.op(*callee) {
        Op::Parameter(position) => &model.function().parameters[*position].name,
        Op::Attribute(_, name)
            if model
                .definition(*callee)
                .is_none_or(|made| matches!(made.op(), Op::Parameter(_))) =>
        {
            name
        }
        _ => return None,
    };
    let is_plain = model
        .seen_operators(id)
        .iter()
        .all(|operator| operator == "aten::dropout");
    (is_plain && (name.contains("dropout") || name.ends_with("drop"))).then_some((*callee, input))
}

fn without_transposition(model: &FunctionModel<'_>, mut attention: Attention) -> Option<Attention> {
    let transposed = attention.key.id;
    let (key, rank) = transposition(model, transposed)
        .filter(|_| model.matrix_product(attention.scores.input).is_some())?;
    let known_rank = model
        .input_of(attention.scores.input, Operator::Bmm)
        .map(|_| 3)
        .or_else(|| model.rank(key));
    match (rank, known_rank) {
        (Some(rank), Some(known)) if rank != known => return None,
        (Some(_), None) => attention.rank = rank,
        _ => {}
    }
    attention.key = Operand::plain(key);
    attention.chain.push(transposed);
    Some(attention)
}

fn without_scale(
    model: &FunctionModel<'_>,
    mut attention: Attention,
    side: usize,
) -> Option<Attention> {
    let operand = if side == 0 {
        &mut attention.query
    } else {
        &mut attention.key
    };
    let scaled = operand.id;
    let (tensor, factor) = Factor::readings(model, scaled)
        .into_iter()
        .find(|(_, factor)| model.is_python_number(factor.value) == Some(true))?;
    operand.id = tensor;
    attention.early_factors.push(factor);
    attention.chain.push(scaled);
    Some(attention)
}

/// The operands of an einsum of two, and the subscripts of each and of the result. `.` stands for `...`.
fn einsum(model: &FunctionModel<'_>, id: ValueId) -> Option<([ValueId; 2], [Vec<char>; 3])> {
    let Op::Str(Some(equation)) = model.op(model.input_of(id, Operator::Einsum)?) else {
        return None;
    };
    let operands = model
        .items(model.argument(id, Arg::Operands)?)?
        .try_into()
        .ok()?;
    let equation = equation
        .replace("->", ",")
        .replace("...", ".")
        .replace(' ', "");
    Some((
        operands,
        equation
            .split(',')
            .map(|part| part.chars().collect())
            .collect_array()?,
    ))
}

/// The query and the key of `einsum("bhid,bhjd->bhij", q, k)` in any layout, and the result's rank.
fn similarity(model: &FunctionModel<'_>, id: ValueId) -> Option<(Operand, Operand, Option<usize>)> {
    let ([a, b], [first, second, result]) = einsum(model, id)?;
    let (leading, &[row, column]) = result.split_last_chunk()?;
    let width = *first.iter().find(|axis| !result.contains(axis))?;
    let ((query, of_query), (key, of_key)) = if first.contains(&row) {
        ((a, first), (b, second))
    } else {
        ((b, second), (a, first))
    };
    let operand = |id, axes: &[char], position| {
        Some(Operand {
            id,
            order: reordering(axes, &[leading, &[position, width]].concat())?,
        })
    };
    Some((
        operand(query, &of_query, row)?,
        operand(key, &of_key, column)?,
        (!result.contains(&'.')).then_some(result.len()),
    ))
}

/// The weights and the value of `einsum("bhij,bhjd->bhid", p, v)` in any layout, and the result's order.
fn weighted_sum(model: &FunctionModel<'_>, id: ValueId) -> Option<(ValueId, Operand, AxisOrder)> {
    let ([weights, value], [of_weights, of_value, result]) = einsum(model, id)?;
    let (leading, &[row, column]) = of_weights.split_last_chunk()?;
    let width = *of_value.iter().find(|axis| !of_weights.contains(axis))?;
    let value = Operand {
        id: value,
        order: reordering(&of_value, &[leading, &[column, width]].concat())?,
    };
    Some((
        weights,
        value,
        reordering(&[leading, &[row, width]].concat(), &result)?,
    ))
}

/// The call that brings axes from one order into another.
fn reordering(from: &[char], to: &[char]) -> Option<AxisOrder> {
    let order: Vec<_> = to
        .iter()
        .map(|axis| from.iter().position(|other| other == axis))
        .collect::<Option<_>>()?;
    let moved = order
        .iter()
        .enumerate()
        .filter(|(to, from)| to != *from)
        .map(|(_, &axis)| axis)
        .sorted()
        .collect_vec();
    match moved[..] {
        _ if from.len() != to.len() || !order.iter().all_unique() => None,
        [] => Some(AxisOrder::Same),
        [a, _] if from[a..].contains(&'.') => None,
        [a, b] => {
            // After an ellipsis, axes can only be counted from the end.
            let origin = if from.contains(&'.') {
                from.len() as i64
            } else {
                0
            };
            Some(AxisOrder::Transposed(a as i64 - origin, b as i64 - origin))
        }
        _ if from.contains(&'.') => None,
        _ => Some(AxisOrder::Permuted(order)),
    }
}

//! Recognises the quarter turn in a rotary embedding, which maps `(x1, x2)` to `(-x2, x1)`. Helpers
//! named `rotate_half` differ in the turn that they compute, so a helper is judged by its code and
//! not by its name.

use hotfuse_ops::{Arg, Operator};
use hotfuse_semantic::Truth;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator;

use super::halves::{Axis, halves, last_index, slice};
use crate::function::FunctionModel;
use crate::guards::Test;

pub(crate) struct Rotation {
    pub(crate) x: ValueId,
    /// Whether the turn pairs neighbouring elements, and not the two halves.
    pub(crate) is_interleaved: bool,
    /// Whether the result is `(x2, -x1)`, and not `(-x2, x1)`.
    pub(crate) is_reversed: bool,
    /// Whether the turn takes two equal parts of the last axis.
    pub(crate) is_exact: Truth,
    /// The tests by which a guard makes sure that the turn is exact.
    pub(crate) tests: Vec<Test>,
    pub(crate) chain: Vec<ValueId>,
}

/// Two tensors that become one: side by side through `cat`, or by turns through `stack`.
pub(crate) struct Join {
    pub(crate) parts: [ValueId; 2],
    /// The `cat` or the `stack`.
    joined: ValueId,
    /// The `cat`, or the call that merges the last two axes of the `stack`.
    result: ValueId,
}

pub(crate) fn rotation(model: &FunctionModel<'_>, id: ValueId) -> Option<Rotation> {
    let join = Join::of(model, id)?;
    let [left, right] = join.parts;
    let (left_part, right_part, negation) = match (negated(model, left), negated(model, right)) {
        (Some(part), None) => (part, right, left),
        (None, Some(part)) => (left, part, right),
        _ => return None,
    };
    let mut rotation = join.undoing(model, right_part, left_part)?;
    rotation.is_reversed = negation == right;
    rotation.chain.push(negation);
    Some(rotation)
}

impl Join {
    pub(crate) fn of(model: &FunctionModel<'_>, result: ValueId) -> Option<Self> {
        let (joined, operator) = match merged_pairs(model, result) {
            Some(pairs) => (pairs, Operator::Stack),
            None => (result, Operator::Cat),
        };
        let parts = model.items(model.input_of(joined, operator)?)?;
        Some(Self {
            parts: parts.try_into().ok()?,
            joined,
            result,
        })
    }

    /// The tensor that was cut into `first` and `second`, if this join is the inverse of that cut.
    pub(crate) fn undoing(
        &self,
        model: &FunctionModel<'_>,
        first: ValueId,
        second: ValueId,
    ) -> Option<Rotation> {
        let axis = Axis::of(model, model.argument(self.joined, Arg::Dim));
        let mut rotation = if self.joined == self.result {
            both_halves(model, first, second, axis)?
        } else {
            neighbours(model, first, second).filter(|pairs| {
                matches!(axis, Axis::Number(-1 | 4)) && restores_shape(model, self.result, pairs.x)
            })?
        };
        rotation.chain.extend([self.joined, self.result]);
        Some(rotation)
    }
}

fn negated(model: &FunctionModel<'_>, id: ValueId) -> Option<ValueId> {
    match *model.op(id) {
        Op::Negate(operand) => Some(operand),
        _ => model
            .commuted(id, BinaryOperator::Mul)
            .into_iter()
            .find(|&(_, factor)| model.is_number(factor, -1.0))
            .map(|(operand, _)| operand),
    }
}

fn both_halves(
    model: &FunctionModel<'_>,
    first: ValueId,
    second: ValueId,
    join_axis: Axis,
) -> Option<Rotation> {
    let turn = |x, is_exact, tests, chain| Rotation {
        x,
        is_interleaved: false,
        is_reversed: false,
        is_exact,
        tests,
        chain,
    };
    if let Some((x, chain)) = unbound(model, first, second, -2) {
        return (join_axis == Axis::Number(-1)).then(|| turn(x, Truth::Yes, Vec::new(), chain));
    }
    let cut = halves(model, first, second).filter(|cut| !cut.are_swapped)?;
    let facts = [
        cut.are_equal,
        is_last(model, cut.axis, cut.whole),
        is_last(model, join_axis, cut.whole),
    ];
    // An axis that is given by a variable cannot be tested for being the last.
    let tests = if facts[1..].contains(&Truth::Unknown) {
        Vec::new()
    } else {
        vec![cut.equality_test]
    };
    let is_exact = facts.into_iter().min()?;
    (!is_exact.is_no()).then(|| turn(cut.whole, is_exact, tests, cut.chain))
}

/// Whether `axis` is the last of `x`. The fused operator takes at most four axes, so a fourth axis
/// is the last.
fn is_last(model: &FunctionModel<'_>, axis: Axis, x: ValueId) -> Truth {
    match axis {
        Axis::Number(number) => axis.is_last_of(model, x).or(Truth::from(number == 3)),
        Axis::Value(_) => Truth::Unknown,
    }
}

fn neighbours(model: &FunctionModel<'_>, even: ValueId, odd: ValueId) -> Option<Rotation> {
    let every_other = |id, offset: f64| {
        let (x, axis, [start, None, Some(step)]) = slice(model, id)? else {
            return None;
        };
        let starts_right = start.map_or(offset == 0.0, |start| model.is_number(start, offset));
        (starts_right && model.is_number(step, 2.0) && is_last(model, axis, x).is_yes())
            .then_some(x)
    };
    let sliced = every_other(even, 0.0)
        .zip(every_other(odd, 1.0))
        .filter(|&(a, b)| model.flow.same(a, b))
        .map(|(a, b)| (a.min(b), vec![even, odd]));
    let (x, chain) = sliced.or_else(|| unbound(model, even, odd, -1))?;
    Some(Rotation {
        x,
        is_interleaved: true,
        is_reversed: false,
        is_exact: Truth::Yes,
        tests: Vec::new(),
        chain,
    })
}

/// Finds `x` and the chain from it, if `first` and `second` are the two items along `axis` of a
/// view that splits the last axis of `x`.
fn unbound(
    model: &FunctionModel<'_>,
    first: ValueId,
    second: ValueId,
    axis: i64,
) -> Option<(ValueId, Vec<ValueId>)> {
    let item = |id, position: f64| {
        let (base, index_axis, _) =
            last_index(model, id).filter(|&(.., index)| model.is_number(index, position))?;
        match model.input_of(base, Operator::Unbind) {
            Some(pairs) => (Axis::of(model, model.argument(base, Arg::Dim)) == Axis::Number(axis))
                .then_some((pairs, vec![base, id])),
            None => (index_axis == Axis::Number(axis)).then_some((base, vec![id])),
        }
    };
    let (pairs, mut chain) = item(first, 0.0)?;
    let (other, rest) = item(second, 1.0)?;
    chain.extend(rest.into_iter().chain([pairs]));
    Some((
        split_last_axis(model, pairs, axis).filter(|_| pairs == other)?,
        chain,
    ))
}

/// Finds `x`, if `id` splits the last axis of `x` in two, and the new axis `two_at` has size 2.
fn split_last_axis(model: &FunctionModel<'_>, id: ValueId, two_at: i64) -> Option<ValueId> {
    if let Some((x, left, right)) = rearrangement(model, id) {
        let ([before @ .., open, a, b, close], after) = (&left[..], &right[..]) else {
            return None;
        };
        let is_two = model
            .flow
            .passed(id, if two_at == -1 { b } else { a }, None)
            .is_some_and(|size| model.is_number(size, 2.0));
        return (is_two
            && (open.as_str(), close.as_str()) == ("(", ")")
            && after == [before, &[a.clone(), b.clone()]].concat())
        .then_some(x);
    }
    let x = model.input_of(id, [Operator::Reshape, Operator::View, Operator::Unflatten])?;
    let (leading, last_two) = sizes(
        model,
        model
            .argument(id, Arg::Shape)
            .or(model.argument(id, Arg::Sizes))?,
    )?
    .split_last_chunk::<2>()?;
    let keeps_leading = match model.argument(id, Arg::Dim) {
        Some(axis) => leading.is_empty() && model.is_last_axis(x, axis),
        None => are_leading_sizes(model, leading, x),
    };
    (keeps_leading && model.is_number(last_two[(two_at + 2) as usize], 2.0)).then_some(x)
}

/// The tensor of pairs, if `id` merges its last two axes as `.flatten(-2)` does.
pub(crate) fn merged_pairs(model: &FunctionModel<'_>, id: ValueId) -> Option<ValueId> {
    if let Some((pairs, left, right)) = rearrangement(model, id) {
        let (before, last_two) = left.split_last_chunk::<2>()?;
        return (right == [before, &["(".to_owned()], last_two, &[")".to_owned()]].concat())
            .then_some(pairs);
    }
    let axis = |parameter| {
        model
            .argument(id, parameter)
            .map(|axis| model.axis_number(axis))
    };
    let merges_last_two = matches!(
        (axis(Arg::StartDim), axis(Arg::EndDim)),
        (Some(Some(-2 | 3)), None | Some(Some(-1 | 4)))
    );
    if merges_last_two {
        model.input_of(id, Operator::Flatten)
    } else {
        model.input_of(
            id,
            [
                Operator::Reshape,
                Operator::ReshapeAs,
                Operator::View,
                Operator::ViewAs,
            ],
        )
    }
}

/// Whether `id`, which merges the pairs, has the shape of `x`.
fn restores_shape(model: &FunctionModel<'_>, id: ValueId, x: ValueId) -> bool {
    let is_x = |tensor| model.flow.same(tensor, x);
    let is_its_shape = |shape| model.owner_of(shape, "shape").is_some_and(is_x);
    match model
        .argument(id, Arg::Shape)
        .map(|shape| (shape, sizes(model, shape)))
    {
        Some((_, Some(&[only]))) => {
            matches!(*model.op(only), Op::Starred(shape) if is_its_shape(shape))
        }
        Some((_, Some([leading @ .., _]))) => are_leading_sizes(model, leading, x),
        Some((shape, _)) => is_its_shape(shape),
        None => model.argument(id, Arg::Other).is_none_or(is_x),
    }
}

/// The items of a tuple, also if some are starred.
fn sizes<'a>(model: &FunctionModel<'a>, id: ValueId) -> Option<&'a [ValueId]> {
    match model.op(id) {
        Op::Container(items) => Some(items),
        _ => model.items(id),
    }
}

/// Whether `sizes` are `*x.shape[:-1]`, or the three leading sizes of `x` one by one.
fn are_leading_sizes(model: &FunctionModel<'_>, sizes: &[ValueId], x: ValueId) -> bool {
    let is_x = |tensor| model.flow.same(model.uncast(tensor), model.uncast(x));
    if let &[only] = sizes
        && let Op::Starred(part) = *model.op(only)
    {
        let Some((shape, _, [None, Some(stop), None])) = slice(model, part) else {
            return false;
        };
        return model.is_number(stop, -1.0) && model.owner_of(shape, "shape").is_some_and(is_x);
    }
    let is_size = |(axis, &size)| {
        model
            .size_query(size)
            .is_some_and(|(tensor, found)| is_x(tensor) && model.is_number(found, axis as f64))
    };
    sizes.len() == 3 && sizes.iter().enumerate().all(is_size)
}

/// The input of `einops.rearrange`, and the words on each side of its pattern.
fn rearrangement(
    model: &FunctionModel<'_>,
    id: ValueId,
) -> Option<(ValueId, Vec<String>, Vec<String>)> {
    model
        .flow
        .callee_path(id)
        .filter(|path| *path == "einops.rearrange")?;
    let Op::Str(Some(pattern)) = model.op(model.flow.passed(id, "pattern", Some(1))?) else {
        return None;
    };
    let words = |side: &str| {
        side.replace('(', " ( ")
            .replace(')', " ) ")
            .split_whitespace()
            .map(str::to_owned)
            .collect()
    };
    let (left, right) = pattern.split_once("->")?;
    Some((
        model.flow.passed(id, "tensor", Some(0))?,
        words(left),
        words(right),
    ))
}

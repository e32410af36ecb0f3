//! The two halves of a tensor, by `chunk`, `split`, `narrow` or slices.

use hotfuse_ops::{Arg, Operator};
use hotfuse_profile::Tensor;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator;
use itertools::Itertools;

use crate::conditions::Test;
use crate::function::FunctionModel;
use crate::rewrite::code::{Build, Code};

pub(crate) struct Halves {
    pub(crate) whole: ValueId,
    /// As the source counts it.
    pub(crate) axis: Axis,
    /// Whether the first of the two values is the second half.
    pub(crate) are_swapped: bool,
    /// Whether the cut is in the middle; `None` if nothing proves or refutes that.
    pub(crate) are_equal: Option<bool>,
    /// What a guard can test to be sure of it.
    pub(crate) equality_test: Test,
    /// The operators that cut.
    pub(crate) chain: Vec<ValueId>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Axis {
    Number(i64),
    Value(ValueId),
}

/// One side of a cut.
struct Part {
    whole: ValueId,
    axis: Axis,
    is_second: bool,
    /// The size of the first part; `None` where that is half by construction.
    cut: Option<ValueId>,
    /// The operator raises unless the two parts are equal and make up the whole.
    is_exact: bool,
    chain: Vec<ValueId>,
}

impl Axis {
    pub(crate) fn of(body: &FunctionModel<'_>, axis: Option<ValueId>) -> Self {
        axis.map_or(Self::Number(0), |axis| {
            body.axis_number(axis)
                .map_or(Self::Value(axis), Self::Number)
        })
    }

    /// `None` if that depends on a rank that nothing shows.
    pub(crate) fn is_last_of(self, body: &FunctionModel<'_>, tensor: ValueId) -> Option<bool> {
        match self {
            Self::Number(number @ ..0) => Some(number == -1),
            Self::Number(number) => body.rank(tensor).map(|rank| rank as i64 == number + 1),
            Self::Value(_) => None,
        }
    }

    fn is_same(self, body: &FunctionModel<'_>, tensor: ValueId, other: Self) -> bool {
        match (self, other) {
            (Self::Value(a), Self::Value(b)) => body.flow.same(a, b),
            _ => {
                self == other
                    || [self, other]
                        .iter()
                        .all(|axis| axis.is_last_of(body, tensor) == Some(true))
            }
        }
    }
}

impl From<Axis> for Code {
    fn from(axis: Axis) -> Self {
        match axis {
            Axis::Number(number) => Self::Int(number),
            Axis::Value(value) => Self::Value(value),
        }
    }
}

pub(crate) fn halves(body: &FunctionModel<'_>, a: ValueId, b: ValueId) -> Option<Halves> {
    let first = part(body, a)?;
    let second = part(body, b)?;
    let cut = match (first.cut, second.cut) {
        (Some(one), Some(other)) if body.flow.same(one, other) => Some(one),
        (None, None) => None,
        _ => return None,
    };
    if first.is_second == second.is_second
        || !body.flow.same(first.whole, second.whole)
        || !first.axis.is_same(body, first.whole, second.axis)
    {
        return None;
    }
    let is_half = cut.is_none_or(|cut| is_half_of(body, cut, first.whole, first.axis));
    let size = |id| {
        let Axis::Number(axis) = first.axis else {
            return None;
        };
        let size = |tensor: Tensor| {
            tensor
                .shape
                .get(axis.rem_euclid(tensor.shape.len().max(1) as i64) as usize)
                .copied()
        };
        body.seen_tensors(id)
            .into_iter()
            .filter_map(size)
            .all_equal_value()
            .ok()
    };
    let by_profile = || match (size(a), size(b)) {
        (Some(one), Some(other)) => Some(one == other),
        (one, other) => Some(
            2 * one
                .or(other)
                .or_else(|| Some(body.constant(cut?)?.abs() as i64))?
                == size(first.whole)?,
        ),
    };
    // A part of size one broadcasts against the rest.
    let is_sliver = cut
        .and_then(|cut| body.constant(cut))
        .is_some_and(|size| size.abs() == 1.0);
    let is_other_fraction =
        !is_half && cut.is_some_and(|cut| is_visibly_not_half(body, cut, &first));
    // An odd size leaves one part longer, and a part of size one broadcasts.
    let is_proved = is_half && (first.is_exact || has_even_width(body, first.whole, first.axis));
    let whole = first.whole.min(second.whole);
    let measured = body.with_same_shape(whole);
    let size = measured.shape().at(first.axis);
    let equality = match cut.filter(|_| !is_half) {
        Some(cut) => size.equals(Code::Int(2).times(cut)),
        None => size.binary(BinaryOperator::Mod, 2).equals(0),
    };
    Some(Halves {
        whole,
        equality_test: Test::Sizes(equality, vec![measured]),
        axis: first.axis,
        are_swapped: first.is_second,
        are_equal: body
            .by_profile(by_profile())
            .or(is_proved.then_some(true))
            .or((is_sliver || is_other_fraction).then_some(false)),
        chain: [first.chain, second.chain].concat(),
    })
}

fn part(body: &FunctionModel<'_>, id: ValueId) -> Option<Part> {
    if let Some(whole) = body.input_of(id, Operator::Narrow) {
        let start = body.argument(id, Arg::Start)?;
        let length = body.argument(id, Arg::Length)?;
        let axis = Axis::of(body, body.argument(id, Arg::Dim));
        let is_second = body.flow.same(start, length);
        return ((is_second || body.is_number(start, 0.0))
            && is_half_of(body, length, whole, axis))
        .then(|| Part {
            whole,
            axis,
            is_second,
            cut: None,
            is_exact: false,
            chain: vec![id],
        });
    }
    let Op::Index(base, indices) = body.op(id) else {
        return None;
    };
    let Some(whole) = body.input_of(*base, [Operator::Chunk, Operator::Split]) else {
        return slice_part(body, id);
    };
    let axis = Axis::of(body, body.argument(*base, Arg::Dim));
    let cut = match body.argument(*base, Arg::Chunks) {
        Some(count) => body.is_number(count, 2.0).then_some(None)?,
        None => match body
            .argument(*base, Arg::SplitSize)
            .map(|size| (size, body.items(size)))?
        {
            (_, Some(&[one, other])) => body.flow.same(one, other).then_some(None)?,
            (size, None)
                if body.flow.lengths.get(base) == Some(&2)
                    || is_half_of(body, size, whole, axis) =>
            {
                Some(size)
            }
            _ => return None,
        },
    };
    let position = body
        .flow
        .number(*indices.first()?)
        .filter(|position| [0.0, 1.0, -1.0].contains(position))?;
    let is_exact = cut.is_none() && body.argument(*base, Arg::Chunks).is_none();
    Some(Part {
        whole,
        axis,
        is_second: position != 0.0,
        cut,
        is_exact,
        chain: vec![*base, id],
    })
}

fn slice_part(body: &FunctionModel<'_>, id: ValueId) -> Option<Part> {
    let (whole, axis, [start, stop, step]) = slice(body, id)?;
    let start = start.filter(|&start| !body.is_number(start, 0.0));
    let (is_second, cut) = match (start, stop, step) {
        (None, Some(cut), None) => (false, cut),
        (Some(cut), None, None) => (true, cut),
        _ => return None,
    };
    Some(Part {
        whole,
        axis,
        is_second,
        cut: Some(cut),
        is_exact: false,
        chain: vec![id],
    })
}

/// The tensor, the axis and the three bounds of `x[..., a:b:c]` or `x[:, :, a:b:c]`.
pub(crate) fn slice(
    body: &FunctionModel<'_>,
    id: ValueId,
) -> Option<(ValueId, Axis, [Option<ValueId>; 3])> {
    let (whole, axis, last) = last_index(body, id)?;
    let Op::Slice(bounds) = body.op(last) else {
        return None;
    };
    let bounds = <[ValueId; 3]>::try_from(&bounds[..]).ok()?;
    Some((
        whole,
        axis,
        bounds.map(|bound| Some(bound).filter(|&bound| *body.op(bound) != Op::None)),
    ))
}

/// The tensor, the axis and the index of `x[..., i]` or `x[:, :, i]`.
pub(crate) fn last_index(
    body: &FunctionModel<'_>,
    id: ValueId,
) -> Option<(ValueId, Axis, ValueId)> {
    let Op::Index(whole, indices) = body.op(id) else {
        return None;
    };
    let (&last, leading) = indices.split_last()?;
    let is_ellipsis = |&index: &ValueId| *body.op(index) == Op::Ellipsis;
    let axis = if leading.iter().any(is_ellipsis) {
        -1
    } else {
        leading.len() as i64
    };
    leading
        .iter()
        .all(|index| is_ellipsis(index) || body.is_colon(*index))
        .then_some((*whole, Axis::Number(axis), last))
}

/// Whether `whole` comes from an `nn.Linear` with an even number of outputs, and is cut along those.
fn has_even_width(body: &FunctionModel<'_>, whole: ValueId, axis: Axis) -> bool {
    let Op::Call { callee, .. } = *body.op(body.uncast(whole)) else {
        return false;
    };
    let is_even = |init: &FunctionModel<'_>, layer| {
        let width = init.flow.passed(layer, "out_features", Some(1))?;
        let factors = init
            .commuted(width, BinaryOperator::Mul)
            .into_iter()
            .map(|(factor, _)| factor);
        Some(
            factors
                .chain([width])
                .any(|factor| matches!(*init.op(factor), Op::Int(number) if number % 2.0 == 0.0)),
        )
    };
    axis == Axis::Number(-1)
        && body.layer_class(callee) == Some("Linear")
        && body.ask_definition(callee, is_even) == Some(true)
}

/// Whether `size` is `whole.shape[axis] // 2`.
fn is_half_of(body: &FunctionModel<'_>, size: ValueId, whole: ValueId, axis: Axis) -> bool {
    let size = if body.flow.callee_path(size) == Some("builtins.int") {
        body.flow.passed(size, "", Some(0)).unwrap_or(size)
    } else {
        size
    };
    let Op::Binary(BinaryOperator::FloorDiv | BinaryOperator::Div, full, two) = *body.op(size)
    else {
        return false;
    };
    let is_its_size = |(tensor, measured)| {
        body.flow.same(body.uncast(tensor), body.uncast(whole))
            && axis.is_same(body, tensor, Axis::of(body, Some(measured)))
    };
    body.is_number(two, 2.0) && body.size_query(full).is_some_and(is_its_size)
}

/// Whether `size` is another fraction of the tensor's own size, or comes from another of its axes.
fn is_visibly_not_half(body: &FunctionModel<'_>, size: ValueId, part: &Part) -> bool {
    let Op::Binary(BinaryOperator::FloorDiv, full, divisor) = *body.op(size) else {
        return false;
    };
    let Some((tensor, measured)) = body.size_query(full) else {
        return false;
    };
    let is_other_axis = matches!((part.axis, Axis::of(body, Some(measured))), (Axis::Number(a), Axis::Number(b)) if a != b && (a < 0) == (b < 0));
    body.flow.same(body.uncast(tensor), body.uncast(part.whole))
        && (is_other_axis
            || body
                .flow
                .number(divisor)
                .is_some_and(|divisor| divisor != 2.0))
}

//! The two halves of a tensor, by `chunk`, `split`, `narrow` or slices.

use hotfuse_ops::{Arg, Operator};
use hotfuse_profile::Tensor;
use hotfuse_rewrite::code::{Build, Code};
use hotfuse_semantic::Truth;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator;
use itertools::Itertools;

use crate::function::FunctionModel;
use crate::guards::Test;

const CUTS: [Operator; 2] = [Operator::Chunk, Operator::Split];

pub(crate) struct Halves {
    pub(crate) whole: ValueId,
    /// The axis of the cut, as written in the source.
    pub(crate) axis: Axis,
    /// Whether the first of the two values is the second half.
    pub(crate) are_swapped: bool,
    /// Whether the cut is in the middle.
    pub(crate) are_equal: Truth,
    /// The test by which a guard makes sure that the cut is in the middle.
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
    /// The size of the first part. `None` if the operator always cuts in half.
    cut: Option<ValueId>,
    /// Whether the operator raises unless the two parts are equal and make up the whole.
    is_exact: bool,
    chain: Vec<ValueId>,
}

impl Axis {
    pub(crate) fn of(model: &FunctionModel<'_>, axis: Option<ValueId>) -> Self {
        axis.map_or(Self::Number(0), |axis| {
            model
                .axis_number(axis)
                .map_or(Self::Value(axis), Self::Number)
        })
    }

    /// Whether this is the last axis of `tensor`. The answer may depend on an unknown rank.
    pub(crate) fn is_last_of(self, model: &FunctionModel<'_>, tensor: ValueId) -> Truth {
        match self {
            Self::Number(number @ ..0) => Truth::from(number == -1),
            Self::Number(number) => Truth::of(model.rank(tensor), |rank| rank as i64 == number + 1),
            Self::Value(_) => Truth::Unknown,
        }
    }

    /// The size of `tensor` along this axis, if the profile always saw the same size.
    fn seen_size(self, model: &FunctionModel<'_>, tensor: ValueId) -> Option<i64> {
        let Self::Number(axis) = self else {
            return None;
        };
        let size = |seen: Tensor| {
            let rank = seen.shape.len().max(1) as i64;
            seen.shape.get(axis.rem_euclid(rank) as usize).copied()
        };
        model
            .seen_tensors(tensor)
            .into_iter()
            .filter_map(size)
            .all_equal_value()
            .ok()
    }

    fn is_same(self, model: &FunctionModel<'_>, tensor: ValueId, other: Self) -> bool {
        match (self, other) {
            (Self::Value(a), Self::Value(b)) => model.flow.same(a, b),
            _ => {
                self == other
                    || [self, other]
                        .iter()
                        .all(|axis| axis.is_last_of(model, tensor).is_yes())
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

/// Recognises `a` and `b` as the two sides of one cut through a tensor, in either order.
pub(crate) fn halves(model: &FunctionModel<'_>, a: ValueId, b: ValueId) -> Option<Halves> {
    let first = part(model, a)?;
    let second = part(model, b)?;
    let cut = match (first.cut, second.cut) {
        (Some(one), Some(other)) if model.flow.same(one, other) => Some(one),
        (None, None) => None,
        _ => return None,
    };
    if first.is_second == second.is_second
        || !model.flow.same(first.whole, second.whole)
        || !first.axis.is_same(model, first.whole, second.axis)
    {
        return None;
    }
    let is_half = cut.is_none_or(|cut| is_half_of(model, cut, first.whole, first.axis));
    let size = |id| first.axis.seen_size(model, id);
    let is_half_of_whole = |part: i64| Truth::of(size(first.whole), |whole| 2 * part == whole);
    let by_profile = match (size(a), size(b)) {
        (Some(one), Some(other)) => Truth::from(one == other),
        (Some(part), None) | (None, Some(part)) => is_half_of_whole(part),
        (None, None) => cut
            .and_then(|cut| model.constant(cut))
            .map_or(Truth::Unknown, |part| is_half_of_whole(part.abs() as i64)),
    };
    // A part of size one broadcasts against the rest.
    let is_sliver = cut
        .and_then(|cut| model.constant(cut))
        .is_some_and(|size| size.abs() == 1.0);
    let is_other_fraction =
        !is_half && cut.is_some_and(|cut| is_visibly_not_half(model, cut, &first));
    // A cut at half the size is no proof by itself. An odd size leaves one part longer, and the
    // code may still run, because a part of size one broadcasts.
    let is_proved = is_half && (first.is_exact || has_even_width(model, first.whole, first.axis));
    let whole = first.whole.min(second.whole);
    let measured = model.with_same_shape(whole);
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
        are_equal: model
            .by_profile(by_profile)
            .or(Truth::yes_if(is_proved))
            .or(Truth::no_if(is_sliver || is_other_fraction)),
        chain: [first.chain, second.chain].concat(),
    })
}

fn part(model: &FunctionModel<'_>, id: ValueId) -> Option<Part> {
    match model.op(id) {
        Op::Torch(Operator::Narrow, arguments) => narrowed_part(model, id, arguments[0]?),
        Op::Index(pieces, indices) if model.input_of(*pieces, CUTS).is_some() => {
            piece(model, id, *pieces, *indices.first()?)
        }
        _ => slice_part(model, id),
    }
}

fn narrowed_part(model: &FunctionModel<'_>, id: ValueId, whole: ValueId) -> Option<Part> {
    let start = model.argument(id, Arg::Start)?;
    let length = model.argument(id, Arg::Length)?;
    let axis = Axis::of(model, model.argument(id, Arg::Dim));
    let is_second = model.flow.same(start, length);
    let is_first = model.is_number(start, 0.0);
    if !(is_first || is_second) || !is_half_of(model, length, whole, axis) {
        return None;
    }
    Some(Part {
        whole,
        axis,
        is_second,
        cut: None,
        is_exact: false,
        chain: vec![id],
    })
}

/// Recognises `id`, which is `pieces[index]`, as one of two results of `chunk` or `split`.
fn piece(model: &FunctionModel<'_>, id: ValueId, pieces: ValueId, index: ValueId) -> Option<Part> {
    let position = model
        .flow
        .number(index)
        .filter(|position| [0.0, 1.0, -1.0].contains(position))?;
    let whole = model.input_of(pieces, CUTS)?;
    let axis = Axis::of(model, model.argument(pieces, Arg::Dim));
    let part = Part {
        whole,
        axis,
        is_second: position != 0.0,
        cut: None,
        is_exact: false,
        chain: vec![pieces, id],
    };
    if let Some(count) = model.argument(pieces, Arg::Chunks) {
        return model.is_number(count, 2.0).then_some(part);
    }
    let size = model.argument(pieces, Arg::SplitSize)?;
    let are_two = model.flow.lengths.get(&pieces) == Some(&2);
    match model.items(size) {
        Some(&[one, other]) if model.flow.same(one, other) => Some(Part {
            is_exact: true,
            ..part
        }),
        None if are_two || is_half_of(model, size, whole, axis) => Some(Part {
            cut: Some(size),
            ..part
        }),
        _ => None,
    }
}

fn slice_part(model: &FunctionModel<'_>, id: ValueId) -> Option<Part> {
    let (whole, axis, [start, stop, step]) = slice(model, id)?;
    let start = start.filter(|&start| !model.is_number(start, 0.0));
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
    model: &FunctionModel<'_>,
    id: ValueId,
) -> Option<(ValueId, Axis, [Option<ValueId>; 3])> {
    let (whole, axis, last) = last_index(model, id)?;
    let Op::Slice(bounds) = model.op(last) else {
        return None;
    };
    let bounds = <[ValueId; 3]>::try_from(&bounds[..]).ok()?;
    Some((
        whole,
        axis,
        bounds.map(|bound| Some(bound).filter(|&bound| *model.op(bound) != Op::None)),
    ))
}

/// The tensor, the axis and the index of `x[..., i]` or `x[:, :, i]`.
pub(crate) fn last_index(
    model: &FunctionModel<'_>,
    id: ValueId,
) -> Option<(ValueId, Axis, ValueId)> {
    let Op::Index(whole, indices) = model.op(id) else {
        return None;
    };
    let (&last, leading) = indices.split_last()?;
    let is_ellipsis = |&index: &ValueId| *model.op(index) == Op::Ellipsis;
    let axis = if leading.iter().any(is_ellipsis) {
        -1
    } else {
        leading.len() as i64
    };
    leading
        .iter()
        .all(|index| is_ellipsis(index) || model.is_colon(*index))
        .then_some((*whole, Axis::Number(axis), last))
}

/// Whether `whole` comes from an `nn.Linear` with an even number of outputs, and is cut along the
/// axis of those outputs.
fn has_even_width(model: &FunctionModel<'_>, whole: ValueId, axis: Axis) -> bool {
    let Op::Call { callee, .. } = *model.op(model.uncast(whole)) else {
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
        && model.layer_class(callee) == Some("Linear")
        && model.ask_definition(callee, is_even) == Some(true)
}

/// Whether `size` is `whole.shape[axis] // 2`.
fn is_half_of(model: &FunctionModel<'_>, size: ValueId, whole: ValueId, axis: Axis) -> bool {
    let size = if model.flow.callee_path(size) == Some("builtins.int") {
        model.flow.passed(size, "", Some(0)).unwrap_or(size)
    } else {
        size
    };
    let Op::Binary(BinaryOperator::FloorDiv | BinaryOperator::Div, full, two) = *model.op(size)
    else {
        return false;
    };
    let is_its_size = |(tensor, measured)| {
        model.flow.same(model.uncast(tensor), model.uncast(whole))
            && axis.is_same(model, tensor, Axis::of(model, Some(measured)))
    };
    model.is_number(two, 2.0) && model.size_query(full).is_some_and(is_its_size)
}

/// Whether `size` is another fraction of the tensor's own size, or comes from another of its axes.
fn is_visibly_not_half(model: &FunctionModel<'_>, size: ValueId, part: &Part) -> bool {
    let Op::Binary(BinaryOperator::FloorDiv, full, divisor) = *model.op(size) else {
        return false;
    };
    let Some((tensor, measured)) = model.size_query(full) else {
        return false;
    };
    let is_other_axis = match (part.axis, Axis::of(model, Some(measured))) {
        // Only axes that are counted from the same end can be compared.
        (Axis::Number(a), Axis::Number(b)) => a != b && (a < 0) == (b < 0),
        _ => false,
    };
    model
        .flow
        .same(model.uncast(tensor), model.uncast(part.whole))
        && (is_other_axis
            || model
                .flow
                .number(divisor)
                .is_some_and(|divisor| divisor != 2.0))
}

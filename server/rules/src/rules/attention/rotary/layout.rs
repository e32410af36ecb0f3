//! The shapes that `npu_rotary_mul` takes, and how a guard tests for them.

use hotfuse_ops::{Arg, Operator};
use hotfuse_profile::Tensor;
use hotfuse_rewrite::code::{Build, Code, tuple};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator::FloorDiv;
use hotfuse_syntax::ast::Comparison::{In, Less};

use super::pattern::{Rotary, Spelling, Table};
use crate::function::FunctionModel;
use crate::guards::Test;
use crate::platform::Platform;
use crate::release::NpuRelease;

/// The operator takes only widths below this limit.
const MAX_WIDTH: i64 = 896;
/// The only width that the operator takes on the first generation of chips.
const FIRST_GENERATION_WIDTH: i64 = 128;
/// The product of the sizes of the axes over which the tables broadcast must be below this limit.
const MAX_BROADCAST: i64 = 1000;

/// The shapes that a fix is written for.
pub(super) struct TableLayout {
    /// The rank of the input.
    rank: usize,
    /// How many of the input's leading axes the tables lack.
    pub(super) n_missing: usize,
    /// The leading axes in which the tables have the input's full size. The tables have size one in
    /// the other leading axes.
    full_axes: &'static [usize],
}

/// The operands that the profile saw in one product of the input and a table.
pub(super) struct SeenProduct {
    pub(super) x: Tensor,
    pub(super) table: Tensor,
}

/// For each layout that the operator knows, the leading axes that the tables have in full. The
/// most usual layout comes first.
fn known_layouts(platform: &Platform, rotary: &Rotary, rank: usize) -> &'static [&'static [usize]] {
    let takes_rank_three =
        platform.has_npu_since(NpuRelease::Cann85) && !platform.chip.is_first_generation();
    match (rank, rotary.rotation.is_interleaved) {
        _ if rotary.rank.is_some_and(|needed| needed != rank) => &[],
        (4, false) => &[&[2], &[1], &[0], &[0, 2], &[0, 1], &[0, 1, 2]],
        (4, true) => &[&[2], &[1], &[0]],
        (3, false) if takes_rank_three => &[&[0], &[0, 1]],
        (3, true) if takes_rank_three => &[&[0]],
        _ => &[],
    }
}

/// The layout that the profile saw, or else the one that the source suggests. Returns `None` if the
/// operator does not take that layout.
pub(super) fn table_layout(model: &FunctionModel<'_>, rotary: &Rotary) -> Option<TableLayout> {
    let with_cosine = seen_products(model, rotary, rotary.cosine);
    let with_sine = seen_products(model, rotary, rotary.sine);
    let Some(first) = with_cosine.first() else {
        return likely_layout(model, rotary);
    };
    let full_axes = |seen: &SeenProduct| {
        let mut layouts = known_layouts(&model.platform, rotary, seen.x.shape.len())
            .iter()
            .copied();
        layouts.find(|full_axes| is_supported(seen, full_axes, &model.platform))
    };
    let has_twin = |sine: &SeenProduct| {
        with_cosine
            .iter()
            .any(|cosine| cosine.table.shape == sine.table.shape)
    };
    let are_all_supported = with_cosine
        .iter()
        .chain(&with_sine)
        .all(|seen| full_axes(seen).is_some());
    if !are_all_supported || !with_sine.iter().all(has_twin) {
        return None;
    }
    let rank = first.x.shape.len();
    Some(TableLayout {
        rank,
        n_missing: rank - first.table.shape.len(),
        full_axes: full_axes(first)?,
    })
}

/// What the profile saw multiplied with `table`, at the full width that the operator gets.
pub(super) fn seen_products(
    model: &FunctionModel<'_>,
    rotary: &Rotary,
    table: Table,
) -> Vec<SeenProduct> {
    let is_table_first =
        matches!(*model.op(table.product), Op::Binary(_, left, _) if left == table.id);
    let in_order = |(left, right)| {
        let (mut table, mut x): (Tensor, Tensor) = if is_table_first {
            (left, right)
        } else {
            (right, left)
        };
        if rotary.spelling != Spelling::Turned {
            for tensor in [&mut x, &mut table] {
                let doubled = tensor.shape.split_last();
                let doubled = doubled.map(|(width, leading)| [leading, &[2 * width]].concat());
                tensor.shape = doubled.unwrap_or_default();
            }
        }
        SeenProduct { x, table }
    };
    model
        .seen_pairs(table.product)
        .into_iter()
        .map(in_order)
        .collect()
}

/// The layout that the source suggests. The default is batch, heads, positions and width.
fn likely_layout(model: &FunctionModel<'_>, rotary: &Rotary) -> Option<TableLayout> {
    let rank = rotary.rank.or(model.likely_rank(rotary.x)).unwrap_or(4);
    let n_missing = rank.checked_sub(model.likely_rank(rotary.cosine.id).unwrap_or(rank))?;
    // `cos.unsqueeze(2)` makes room for heads that come after the positions.
    let table = model.uncast(rotary.cosine.id);
    let new_axis = model
        .input_of(table, Operator::Unsqueeze)
        .and_then(|_| model.constant(model.argument(table, Arg::Dim)?));
    // Llama, from which the complex spelling is copied, has that order too.
    let has_heads_last =
        rank == 4 && (matches!(new_axis, Some(2.0 | -2.0)) || rotary.spelling == Spelling::Complex);
    let layouts = known_layouts(&model.platform, rotary, rank);
    let full_axes = *layouts.get(if has_heads_last { 1 } else { 0 })?;
    if full_axes.iter().any(|&axis| axis < n_missing) {
        return None;
    }
    Some(TableLayout {
        rank,
        n_missing,
        full_axes,
    })
}

/// Whether the operator takes these shapes, as the layout in which the tables have `full_axes`.
fn is_supported(seen: &SeenProduct, full_axes: &[usize], platform: &Platform) -> bool {
    let Some((&width, leading)) = seen.x.shape.split_last() else {
        return false;
    };
    let Some(n_missing) = seen.x.shape.len().checked_sub(seen.table.shape.len()) else {
        return false;
    };
    let table = [&vec![1; n_missing][..], &seen.table.shape].concat();
    let mut broadcast = (0..leading.len()).filter(|axis| !full_axes.contains(axis));
    let takes_width = if platform.chip.is_first_generation() {
        width == FIRST_GENERATION_WIDTH
    } else {
        width % 2 == 0 && width < MAX_WIDTH
    };
    takes_width
        && table.last() == Some(&width)
        && full_axes.iter().all(|&axis| table[axis] == leading[axis])
        && broadcast.clone().map(|axis| leading[axis]).product::<i64>() < MAX_BROADCAST
        && broadcast.all(|axis| table[axis] == 1)
}

/// What a guard tests to make sure that the operands have `layout`.
pub(super) fn shape_tests(
    model: &FunctionModel<'_>,
    rotary: &Rotary,
    layout: &TableLayout,
) -> Vec<Test> {
    let operands = [rotary.x, rotary.cosine.id, rotary.sine.id].map(|id| model.with_same_shape(id));
    let [x, cosine, sine] = operands;
    let batch_and_heads = (0..layout.rank - 1)
        .filter(|axis| Some(axis) != layout.full_axes.last())
        .map(|axis| x.shape().at(axis))
        .reduce(Build::times)
        .unwrap_or(Code::Int(1));
    let width = x.shape().at(-1);
    let numbers_per_element = if rotary.spelling == Spelling::Complex {
        2
    } else {
        1
    };

    let mut comparisons = table_comparisons(rotary, layout, x, cosine);
    comparisons.push(cosine.shape().equals(sine.shape()));
    comparisons.push(batch_and_heads.compare(Less, MAX_BROADCAST));
    comparisons.push(if model.platform.chip.is_first_generation() {
        width.equals(FIRST_GENERATION_WIDTH / numbers_per_element)
    } else {
        width.compare(Less, MAX_WIDTH / numbers_per_element)
    });

    let mut tests = vec![Test::Rank(x, layout.rank..=layout.rank)];
    tests.extend(
        comparisons
            .into_iter()
            .map(|code| Test::Sizes(code, operands.into())),
    );
    tests
}

/// Compares the shape of a `table` with that of the input `x`.
fn table_comparisons(
    rotary: &Rotary,
    layout: &TableLayout,
    x: ValueId,
    table: ValueId,
) -> Vec<Code> {
    let has_half_width = rotary.spelling == Spelling::Parts;
    let size = |axis: usize| {
        let size = x.shape().at(axis);
        if has_half_width && axis == layout.rank - 1 {
            size.binary(FloorDiv, 2)
        } else {
            size
        }
    };
    // A model may pass the tables of a single sequence in training, but tables for each sequence of
    // the batch in generation.
    let takes_either_batch =
        layout.rank == 4 && layout.n_missing == 0 && !rotary.rotation.is_interleaved;
    let after_batch = match layout.full_axes {
        [2] | [0, 2] if takes_either_batch && has_half_width => tuple![1, size(2), size(3)],
        [2] | [0, 2] if takes_either_batch => tuple![1, x.shape().at(2..).starred()],
        [1] | [0, 1] if takes_either_batch => tuple![size(1), 1, size(3)],
        full_axes => {
            let table_size = |axis| {
                let is_full = axis == layout.rank - 1 || full_axes.contains(&axis);
                if is_full { size(axis) } else { Code::Int(1) }
            };
            let sizes = (layout.n_missing..layout.rank).map(table_size);
            return vec![table.shape().equals(Code::Tuple(sizes.collect()))];
        }
    };
    vec![
        table.shape().at(1..).equals(after_batch),
        table.shape().at(0).compare(In, tuple![1, size(0)]),
    ]
}

use hotfuse_ops::{Arg, Operator};
use hotfuse_profile::Tensor;
use hotfuse_rewrite::code::{Build, Code, args, tuple};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator::{Add, Mul, Sub};
use hotfuse_syntax::ast::Comparison::{In, Less};

use crate::conditions::{Claim, Condition, Status};
use crate::dtypes::DtypeFit;
use crate::function::FunctionModel;
use crate::guards::Test;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator;
use crate::patterns::rotation::{Rotation, rotation};
use crate::platform::Platform;
use crate::registry::{Tier, rule};
use crate::release::NpuRelease;
use crate::rules::search::each_value;

rule! {
    /// A rotary position embedding written out.
    ///
    /// The body of a helper decides whether it turns halves or neighbours, never its name, and the factor
    /// on the turned tensor is the sine. The forms with half-width tables or complex numbers get advice and
    /// no fix. The operator keeps its input for the backward, which costs memory.
    ///
    /// ## Example
    ///
    /// ```python
    /// x1, x2 = x.chunk(2, dim=-1)
    /// return x * cos + torch.cat((-x2, x1), dim=-1) * sin
    /// ```
    ///
    /// For Ascend it becomes:
    ///
    /// ```python
    /// return torch_npu.npu_rotary_mul(x, cos, sin)
    /// ```
    ///
    /// ## Preconditions
    ///
    /// - The input and both tables have one dtype. With float32 tables and a half input, the chain returns
    ///   float32 and the operator does not.
    /// - The input has 4 dimensions, or from CANN 8.5 also 3, as tokens, heads and width. Its width is even
    ///   and below 896, and is 128 on the first chips.
    /// - The tables have one shape, and broadcast over the heads, or over the batch and the heads. Tables of a
    ///   lower rank get leading axes. Interleaving takes one table for the whole batch. The guard tests for the
    ///   layout that the profile saw, or else for batch, heads, positions and width.
    /// - Before CANN 8.0.0 the tables need no gradient.
    ///
    /// The tables may be scaled, as YaRN's are. The operator's manual gives them the range [-1, 1], but the
    /// vendor's own MindSpeed passes scaled ones to this kernel.
    ROTARY {
        id: "unfused-rotary",
        aliases: &["npu-rotary-mul", "npu-rotary-mul-interleave"],
        is_for_ascend: true,
        tier: Tier::Block,
        check: check,
    }
}

/// The operator takes only widths below this limit.
const MAX_WIDTH: i64 = 896;
/// The only width that the operator takes on the first generation of chips.
const FIRST_GENERATION_WIDTH: i64 = 128;
/// The product of the sizes of the axes over which the tables broadcast must be below this limit.
const MAX_BROADCAST: i64 = 1000;

/// A rotary embedding, which has the form `x * cos + turned * sin`.
struct Rotary {
    root: ValueId,
    x: ValueId,
    cosine: Table,
    sine: Table,
    rotation: Rotation,
    chain: Vec<ValueId>,
}

/// The cosines or the sines.
#[derive(Clone, Copy)]
struct Table {
    id: ValueId,
    /// The product that the table is a factor of.
    product: ValueId,
}

/// The shapes that a fix is written for.
struct TableLayout {
    /// The rank of the input.
    rank: usize,
    /// How many of the input's leading axes the tables lack.
    n_missing: usize,
    /// The leading axes in which the tables have the input's full size. The tables have size one in
    /// the other leading axes.
    full_axes: &'static [usize],
}

/// The operands that the profile saw in one product of the input and a table.
struct SeenProduct {
    x: Tensor,
    table: Tensor,
}

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, |model, root| {
        if let Some(rotary) = rotary(model, root) {
            return Some(
                Match::unfused("rotary embedding", &rotary.chain).with_fix(fix(model, &rotary)),
            );
        }
        let chain =
            with_complex_numbers(model, root).or_else(|| with_half_width_tables(model, root))?;
        Some(Match::unfused("rotary embedding", &chain).note(
            "`torch_npu.npu_rotary_mul` computes it in one call, from real tables as wide as the \
             input. Build those once, by repeating each angle.",
        ))
    })
}

fn rotary(model: &FunctionModel<'_>, root: ValueId) -> Option<Rotary> {
    let sum = model.computed(root);
    let terms = match *model.op(sum) {
        Op::Binary(Sub, left, right) => vec![(left, right)],
        _ => model.commuted(sum, Add),
    };
    terms
        .into_iter()
        .find_map(|(straight, turned)| with_terms(model, root, straight, turned))
}

/// Reads `straight` as `x * cos`, and `turned` as the rotation of `x` times `sin`.
fn with_terms(
    model: &FunctionModel<'_>,
    root: ValueId,
    straight: ValueId,
    turned: ValueId,
) -> Option<Rotary> {
    let sum = model.computed(root);
    // Subtracting the opposite rotation computes the same as adding the usual one.
    let subtracts = matches!(model.op(sum), Op::Binary(Sub, ..));
    let (rotated, sine, rotation) =
        model
            .commuted(turned, Mul)
            .into_iter()
            .find_map(|(rotated, sine)| {
                let rotation = rotation(model, model.uncast(rotated))?;
                (rotation.is_reversed == subtracts).then_some((rotated, sine, rotation))
            })?;
    let is_input = |id| model.flow.same(model.uncast(id), model.uncast(rotation.x));
    let (x, cosine) = model
        .commuted(straight, Mul)
        .into_iter()
        .find(|&(x, _)| is_input(x))?;

    // If both terms use the same cast of the input, that cast stays and becomes the call's
    // argument.
    let is_shared = |cast| {
        model
            .through_casts(x)
            .any(|other| model.flow.same(cast, other))
    };
    let mut chain = rotation.chain.clone();
    chain.extend(
        model
            .through_casts(rotation.x)
            .take_while(|&cast| !is_shared(cast)),
    );
    chain.extend(model.through_casts(rotated));
    chain.extend([straight, turned, sum, root]);
    if !model.is_torch_chain(&chain) {
        return None;
    }
    Some(Rotary {
        root,
        x,
        cosine: Table {
            id: cosine,
            product: straight,
        },
        sine: Table {
            id: sine,
            product: turned,
        },
        rotation,
        chain,
    })
}

fn fix(model: &FunctionModel<'_>, rotary: &Rotary) -> CandidateFix {
    let Rotary {
        root,
        x,
        ref rotation,
        ref chain,
        ..
    } = *rotary;
    let layout = table_layout(model, rotary);
    let n_missing = layout.as_ref().map_or(0, |layout| layout.n_missing);
    let tables = [rotary.cosine.id, rotary.sine.id];
    // A chain that works in float32 promotes its tables implicitly. The fused call needs an
    // explicit cast to do the same.
    let needs_cast = |table: &ValueId| model.is_widened(x) && !model.is_widened(*table);
    let [cosine, sine] = tables.map(|table| {
        let mut code = Code::Value(table);
        if n_missing > 0 {
            code = code.indexed(vec![Code::None; n_missing]);
        }
        if needs_cast(&table) {
            code.float()
        } else {
            code
        }
    });
    let (operator, arguments) = if rotation.is_interleaved {
        (
            &operator::NPU_INTERLEAVED_ROTARY,
            args![x, cosine, sine, rotary_mode = "interleave"],
        )
    } else {
        (&operator::NPU_ROTARY, args![x, cosine, sine])
    };
    let (cast, uncast): (Vec<_>, Vec<_>) = tables.into_iter().partition(needs_cast);
    let dtypes = DtypeFit::uniform(
        model,
        operator,
        root,
        chain,
        &[&[x], &uncast[..]].concat(),
        &cast,
    );
    let has_layout = Status::refuted_if(layout.is_none());
    let shape_tests = layout.map(|layout| shape_tests(model, rotary, &layout));

    let mut candidate = CandidateFix::fused(
        model,
        root,
        chain,
        FusedCall::new(operator, &[x], arguments),
    )
    .require_or_test(
        rotation.is_exact,
        Claim::CutInTheMiddle(x),
        rotation.tests.clone(),
    )
    .require_or_test(
        has_layout,
        Claim::RotaryShapes(x),
        shape_tests.unwrap_or_default(),
    )
    .needs(model, Condition::NotEmpty(x))
    .needs_dtypes(model, dtypes);
    let trains_tables = model.platform.has_npu_since(NpuRelease::Cann80)
        && !model.platform.chip.is_first_generation();
    if !trains_tables {
        for table in tables.map(|table| model.with_same_shape(table)) {
            let tests = vec![Test::WithoutGradient(table)];
            candidate =
                candidate.require_or_test(Status::OPEN, Claim::WithoutGradient(table), tests);
        }
    }
    if rotation.is_interleaved {
        candidate = candidate.since_a2(model);
    }
    candidate
}

/// For each layout that the operator knows, the leading axes that the tables have in full. The
/// most usual layout comes first.
fn known_layouts(platform: &Platform, rotary: &Rotary, rank: usize) -> &'static [&'static [usize]] {
    let takes_rank_three =
        platform.has_npu_since(NpuRelease::Cann85) && !platform.chip.is_first_generation();
    match (rank, rotary.rotation.is_interleaved) {
        (4, false) => &[&[2], &[1], &[0], &[0, 2], &[0, 1], &[0, 1, 2]],
        (4, true) => &[&[2], &[1], &[0]],
        (3, false) if takes_rank_three => &[&[0], &[0, 1]],
        (3, true) if takes_rank_three => &[&[0]],
        _ => &[],
    }
}

/// The layout that the profile saw, or else the one that the source suggests. Returns `None` if the
/// operator does not take that layout.
fn table_layout(model: &FunctionModel<'_>, rotary: &Rotary) -> Option<TableLayout> {
    let with_cosine = seen_products(model, rotary.cosine);
    let with_sine = seen_products(model, rotary.sine);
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

fn seen_products(model: &FunctionModel<'_>, table: Table) -> Vec<SeenProduct> {
    let is_table_first =
        matches!(*model.op(table.product), Op::Binary(_, left, _) if left == table.id);
    let in_order = |(left, right)| {
        let (table, x) = if is_table_first {
            (left, right)
        } else {
            (right, left)
        };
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
    let rank = model.likely_rank(rotary.x).unwrap_or(4);
    let n_missing = rank.checked_sub(model.likely_rank(rotary.cosine.id).unwrap_or(rank))?;
    // `cos.unsqueeze(2)` makes room for heads that come after the positions.
    let table = model.uncast(rotary.cosine.id);
    let new_axis = model
        .input_of(table, Operator::Unsqueeze)
        .and_then(|_| model.constant(model.argument(table, Arg::Dim)?));
    let has_heads_last = rank == 4 && matches!(new_axis, Some(2.0 | -2.0));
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
fn shape_tests(model: &FunctionModel<'_>, rotary: &Rotary, layout: &TableLayout) -> Vec<Test> {
    let operands = [rotary.x, rotary.cosine.id, rotary.sine.id].map(|id| model.with_same_shape(id));
    let [x, cosine, sine] = operands;
    let batch_and_heads = (0..layout.rank - 1)
        .filter(|axis| Some(axis) != layout.full_axes.last())
        .map(|axis| x.shape().at(axis))
        .reduce(Build::times)
        .unwrap_or(Code::Int(1));
    let width = x.shape().at(-1);

    let mut comparisons = table_comparisons(rotary, layout, x, cosine);
    comparisons.push(cosine.shape().equals(sine.shape()));
    comparisons.push(batch_and_heads.compare(Less, MAX_BROADCAST));
    comparisons.push(if model.platform.chip.is_first_generation() {
        width.equals(FIRST_GENERATION_WIDTH)
    } else {
        width.compare(Less, MAX_WIDTH)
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
    let size = |axis: usize| x.shape().at(axis);
    // A model may pass the tables of a single sequence in training, but tables for each sequence of
    // the batch in generation.
    let takes_either_batch =
        layout.rank == 4 && layout.n_missing == 0 && !rotary.rotation.is_interleaved;
    let after_batch = match layout.full_axes {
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

/// The chain of `view_as_real(view_as_complex(x) * table)`.
fn with_complex_numbers(model: &FunctionModel<'_>, root: ValueId) -> Option<Vec<ValueId>> {
    let product = model.subject_of(root, Operator::ViewAsReal)?;
    let is_complex = |id| model.called_name(id) == Some("view_as_complex");
    let (x, _) = model
        .commuted(product, Mul)
        .into_iter()
        .find(|&(x, _)| is_complex(x))?;
    Some(vec![x, product, root])
}

/// The chain of `cat((a * cos - b * sin, b * cos + a * sin))`.
fn with_half_width_tables(model: &FunctionModel<'_>, root: ValueId) -> Option<Vec<ValueId>> {
    let parts = model.input_of(root, [Operator::Cat, Operator::Stack])?;
    let &[real, imaginary] = model.items(parts)? else {
        return None;
    };
    let (&Op::Binary(Sub, a, b), &Op::Binary(Add, c, d)) = (model.op(real), model.op(imaginary))
    else {
        return None;
    };
    let factors = |products: [ValueId; 2]| -> Vec<ValueId> {
        let pairs = products
            .into_iter()
            .flat_map(|product| model.commuted(product, Mul));
        pairs.map(|(factor, _)| factor).collect()
    };
    let of_real = factors([a, b]);
    let of_imaginary = factors([c, d]);
    let is_shared = |&factor: &ValueId| {
        !model.kinds.of(factor).is_number()
            && of_imaginary
                .iter()
                .any(|&other| model.flow.same(factor, other))
    };
    (of_real.len() == 4 && of_real.iter().all(is_shared))
        .then(|| vec![a, b, c, d, real, imaginary, root])
}

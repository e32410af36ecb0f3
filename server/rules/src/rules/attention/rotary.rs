use hotfuse_ops::{Arg, Operator};
use hotfuse_profile::Tensor;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator::{Add, Mul, Sub};
use hotfuse_syntax::ast::Comparison::{In, Less};

use crate::conditions::{Claim, Condition, Test};
use crate::dtypes::Verdict;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator;
use crate::patterns::rotation::{Rotation, rotation};
use crate::platform::Platform;
use crate::registry::rule;
use crate::release::NpuRelease;
use crate::rewrite::code::{Build, Code, args, tuple};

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
        check: check,
    }
}

const MAX_WIDTH: i64 = 896;
const MAX_BROADCAST: i64 = 1000;

/// `x * cos + turned * sin`.
struct Rotary {
    root: ValueId,
    x: ValueId,
    /// Each table, with the product that it is in.
    tables: [(ValueId, ValueId); 2],
    rotation: Rotation,
    chain: Vec<ValueId>,
}

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |root| {
        match rotary(model, root) {
        Some(rotary) => Some(Match::unfused("rotary embedding", &rotary.chain).with_fix(candidate(model, &rotary))),
        None => with_half_width_tables(model, root).map(|chain| {
            Match::unfused("rotary embedding", &chain).note("`torch_npu.npu_rotary_mul` computes it in one call, from real tables as wide as the input. Build those once, by repeating each angle.")
        }),
    }
    };
    model.own_values().filter_map(to_match).collect()
}

fn rotary(model: &FunctionModel<'_>, root: ValueId) -> Option<Rotary> {
    let sum = model.computed(root);
    let (terms, subtracts) = match *model.op(sum) {
        Op::Binary(Sub, left, right) => (vec![(left, right)], true),
        _ => (model.commuted(sum, Add), false),
    };
    terms.into_iter().find_map(|(straight, turned)| {
        let (sine, casts, rotation) =
            model
                .commuted(turned, Mul)
                .into_iter()
                .find_map(|(factor, sine)| {
                    Some((
                        sine,
                        model.through_casts(factor).collect::<Vec<_>>(),
                        rotation(model, model.uncast(factor))
                            .filter(|rotation| rotation.is_reversed == subtracts)?,
                    ))
                })?;
        let is_x = |&(x, _): &(ValueId, ValueId)| {
            model.flow.same(model.uncast(x), model.uncast(rotation.x))
        };
        let (x, cosine) = model.commuted(straight, Mul).into_iter().find(is_x)?;
        let is_shared = |&cast: &ValueId| {
            model
                .through_casts(x)
                .any(|other| model.flow.same(cast, other))
        };
        let own_casts: Vec<_> = model
            .through_casts(rotation.x)
            .take_while(|cast| !is_shared(cast))
            .collect();
        let chain = [
            &rotation.chain[..],
            &own_casts,
            &casts,
            &[straight, turned, sum, root],
        ]
        .concat();
        model.is_torch_chain(&chain).then_some(Rotary {
            root,
            x,
            tables: [(cosine, straight), (sine, turned)],
            rotation,
            chain,
        })
    })
}

/// The shapes that a fix is written for.
struct Layout {
    rank: usize,
    /// How many leading axes the tables lack.
    n_missing: usize,
    /// The leading axes that the tables have in full. They have size one in the others.
    full_axes: &'static [usize],
}

fn candidate(model: &FunctionModel<'_>, rotary: &Rotary) -> CandidateFix {
    let Rotary {
        root,
        x,
        ref rotation,
        ref chain,
        ..
    } = *rotary;
    let layout = layout(model, rotary);
    let tables = rotary.tables.map(|(table, _)| table);
    // A chain that works in float32 promotes its tables; the call needs that spelled out.
    let is_widened = |table: &ValueId| model.is_widened(x) && !model.is_widened(*table);
    let n_missing = layout.as_ref().map_or(0, |layout| layout.n_missing);
    let [cosine, sine] = tables.map(|table| {
        let mut code = Code::Value(table);
        if n_missing > 0 {
            code = code.indexed(vec![Code::None; n_missing]);
        }
        if is_widened(&table) {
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
    let (widened, plain): (Vec<_>, Vec<_>) = tables.into_iter().partition(is_widened);
    let call = FusedCall::new(operator, &[x], arguments);
    let shape_tests = layout
        .as_ref()
        .map(|layout| shape_tests(model, rotary, layout));
    let mut candidate = CandidateFix::fused(model, root, chain, call)
        .require_or_test(
            rotation.is_exact,
            Claim::CutInTheMiddle(x),
            rotation.tests.clone(),
        )
        .require_or_test(
            layout.is_none().then_some(false),
            Claim::RotaryShapes(x),
            shape_tests.unwrap_or_default(),
        )
        .needs(model, Condition::NotEmpty(x))
        .dtypes(
            model,
            Verdict::uniform(
                model,
                operator,
                root,
                chain,
                &[&[x], &plain[..]].concat(),
                &widened,
            ),
        );
    if !model.platform.has_npu_since(NpuRelease::Cann80)
        || model.platform.chip.is_first_generation()
    {
        for table in tables.map(|table| model.with_same_shape(table)) {
            candidate = candidate.require_or_test(
                None,
                Claim::WithoutGradient(table),
                vec![Test::WithoutGradient(table)],
            );
        }
    }
    if rotation.is_interleaved {
        candidate.since_a2(model)
    } else {
        candidate
    }
}

/// For each layout that the operator knows, the leading axes that the tables have in full. The usual one is first.
fn known_layouts(
    rank: usize,
    is_interleaved: bool,
    platform: &Platform,
) -> &'static [&'static [usize]] {
    let has_three =
        platform.has_npu_since(NpuRelease::Cann85) && !platform.chip.is_first_generation();
    match (rank, is_interleaved) {
        (4, false) => &[&[2], &[1], &[0], &[0, 2], &[0, 1], &[0, 1, 2]],
        (4, true) => &[&[2], &[1], &[0]],
        (3, false) if has_three => &[&[0], &[0, 1]],
        (3, true) if has_three => &[&[0]],
        _ => &[],
    }
}

/// The layout that the profile saw, or else the one that the source suggests. `None` if the operator lacks it.
fn layout(model: &FunctionModel<'_>, rotary: &Rotary) -> Option<Layout> {
    let layouts = |rank| known_layouts(rank, rotary.rotation.is_interleaved, &model.platform);
    let seen = rotary.tables.map(|(table, product)| {
        let is_table_first = matches!(*model.op(product), Op::Binary(_, left, _) if left == table);
        let pairs = model.seen_pairs(product).into_iter();
        pairs
            .map(|(a, b)| if is_table_first { (b, a) } else { (a, b) })
            .collect::<Vec<_>>()
    });
    if let Some((x, table)) = seen[0].first() {
        let are_alike = seen[1]
            .iter()
            .all(|(_, sine)| seen[0].iter().any(|(_, cosine)| cosine.shape == sine.shape));
        let fits = |(x, table): &(Tensor, Tensor)| {
            layouts(x.shape.len())
                .iter()
                .copied()
                .find(|full| is_supported(x, table, full, &model.platform))
        };
        let full_axes = seen
            .iter()
            .flatten()
            .map(fits)
            .collect::<Option<Vec<_>>>()
            .filter(|_| are_alike)?[0];
        return Some(Layout {
            rank: x.shape.len(),
            n_missing: x.shape.len() - table.shape.len(),
            full_axes,
        });
    }
    let table = rotary.tables[0].0;
    let rank = model.likely_rank(rotary.x).unwrap_or(4);
    let n_missing = rank.checked_sub(model.likely_rank(table).unwrap_or(rank))?;
    // `cos.unsqueeze(2)` makes room for heads that come after the positions.
    let new_axis = model
        .input_of(model.uncast(table), Operator::Unsqueeze)
        .and_then(|_| model.constant(model.argument(model.uncast(table), Arg::Dim)?));
    let position = usize::from(rank == 4 && matches!(new_axis, Some(2.0 | -2.0)));
    let full_axes = *layouts(rank).get(position)?;
    full_axes
        .iter()
        .all(|&axis| axis >= n_missing)
        .then_some(Layout {
            rank,
            n_missing,
            full_axes,
        })
}

fn is_supported(x: &Tensor, table: &Tensor, full_axes: &[usize], platform: &Platform) -> bool {
    let (Some((&width, leading)), Some(n_missing)) = (
        x.shape.split_last(),
        x.shape.len().checked_sub(table.shape.len()),
    ) else {
        return false;
    };
    let table = [&vec![1; n_missing][..], &table.shape].concat();
    let mut broadcast = (0..leading.len()).filter(|axis| !full_axes.contains(axis));
    let is_narrow = if platform.chip.is_first_generation() {
        width == 128
    } else {
        width % 2 == 0 && width < MAX_WIDTH
    };
    is_narrow
        && table.last() == Some(&width)
        && full_axes.iter().all(|&axis| table[axis] == leading[axis])
        && broadcast.clone().map(|axis| leading[axis]).product::<i64>() < MAX_BROADCAST
        && broadcast.all(|axis| table[axis] == 1)
}

fn shape_tests(model: &FunctionModel<'_>, rotary: &Rotary, layout: &Layout) -> Vec<Test> {
    let x = model.with_same_shape(rotary.x);
    let [cosine, sine] = rotary.tables.map(|(table, _)| model.with_same_shape(table));
    let last = layout.rank - 1;
    let size = |axis: usize| x.shape().at(axis);
    // One model passes tables for one sequence in training, and for each of a batch in generation.
    let position_axis = layout
        .full_axes
        .last()
        .copied()
        .filter(|&axis| axis > 0 && layout.full_axes.len() < 3);
    let fits = match position_axis
        .filter(|_| layout.rank == 4 && layout.n_missing == 0 && !rotary.rotation.is_interleaved)
    {
        Some(axis) => {
            let rest = if axis == 2 {
                tuple![1, x.shape().at(2..).starred()]
            } else {
                tuple![size(1), 1, size(3)]
            };
            vec![
                cosine.shape().at(1..).equals(rest),
                cosine.shape().at(0).compare(In, tuple![1, size(0)]),
            ]
        }
        None => {
            let table_size = |axis| {
                let is_full = axis == last || layout.full_axes.contains(&axis);
                if is_full { size(axis) } else { Code::Int(1) }
            };
            let sizes = (layout.n_missing..layout.rank).map(table_size);
            vec![cosine.shape().equals(Code::Tuple(sizes.collect()))]
        }
    };
    let batch_and_heads = (0..last)
        .filter(|axis| Some(axis) != layout.full_axes.last())
        .map(size)
        .reduce(Build::times)
        .unwrap_or(Code::Int(1));
    let width = x.shape().at(-1);
    let limits = [
        cosine.shape().equals(sine.shape()),
        batch_and_heads.compare(Less, MAX_BROADCAST),
        if model.platform.chip.is_first_generation() {
            width.equals(128)
        } else {
            width.compare(Less, MAX_WIDTH)
        },
    ];
    let sizes = fits
        .into_iter()
        .chain(limits)
        .map(|code| Test::Sizes(code, vec![x, cosine, sine]));
    std::iter::once(Test::Rank(x, layout.rank..=layout.rank))
        .chain(sizes)
        .collect()
}

/// `cat((a * cos - b * sin, b * cos + a * sin))`, or a product of complex numbers.
fn with_half_width_tables(model: &FunctionModel<'_>, root: ValueId) -> Option<Vec<ValueId>> {
    if let Some(product) = model.subject_of(root, Operator::ViewAsReal) {
        let is_complex = |id| model.called_name(id) == Some("view_as_complex");
        return model
            .commuted(product, Mul)
            .into_iter()
            .find(|&(x, _)| is_complex(x))
            .map(|(x, _)| vec![x, product, root]);
    }
    let &[real, imaginary] =
        model.items(model.input_of(root, [Operator::Cat, Operator::Stack])?)?
    else {
        return None;
    };
    let (&Op::Binary(Sub, a, b), &Op::Binary(Add, c, d)) = (model.op(real), model.op(imaginary))
    else {
        return None;
    };
    let factors = |products: [ValueId; 2]| {
        products
            .into_iter()
            .flat_map(|id| model.commuted(id, Mul))
            .map(|(factor, _)| factor)
            .collect::<Vec<_>>()
    };
    let first = factors([a, b]);
    let second = factors([c, d]);
    let is_shared = |&factor: &ValueId| {
        !model.kinds.of(factor).is_number()
            && second.iter().any(|&other| model.flow.same(factor, other))
    };
    (first.len() == 4 && first.iter().all(is_shared))
        .then(|| vec![a, b, c, d, real, imaginary, root])
}

//! The shape of each operator's output.
//!
//! A function in this module returns `None` if the rank is unknown. Within a shape, `None` is an
//! unknown size.

use itertools::{EitherOrBoth, Itertools, izip};

use crate::dim::Dim;
use crate::graph::Graph;
use crate::limits::MAX_RANK;
use crate::node::Node;
use crate::op::Op;
use crate::query::{Cut, Window, axes_in, axis_in};

/// Operators that work on their first input element by element. Any other inputs are scalars.
pub(crate) const UNARY: &[Op] = &[
    Op::Abs,
    Op::Neg,
    Op::Relu,
    Op::LeakyRelu,
    Op::Selu,
    Op::Elu,
    Op::Celu,
    Op::Sigmoid,
    Op::HardSigmoid,
    Op::HardSwish,
    Op::Tanh,
    Op::Erf,
    Op::Gelu,
    Op::Mish,
    Op::Swish,
    Op::Softplus,
    Op::Softsign,
    Op::Exp,
    Op::Log,
    Op::Sqrt,
    Op::Reciprocal,
    Op::Sin,
    Op::Cos,
    Op::Tan,
    Op::Atan,
    Op::Floor,
    Op::Ceil,
    Op::Round,
    Op::Sign,
    Op::Not,
    Op::Clip,
];
/// Operators that broadcast their inputs and keep the type.
pub(crate) const ELEMENTWISE: &[Op] = &[
    Op::Add,
    Op::Sub,
    Op::Mul,
    Op::Div,
    Op::Pow,
    Op::Mod,
    Op::Max,
    Op::Min,
    Op::Sum,
    Op::Mean,
    Op::And,
    Op::Or,
    Op::Xor,
    Op::PRelu,
    Op::BitwiseAnd,
    Op::BitwiseOr,
];
pub(crate) const REDUCTIONS: &[Op] = &[
    Op::ReduceMean,
    Op::ReduceSum,
    Op::ReduceMax,
    Op::ReduceMin,
    Op::ReduceProd,
    Op::ReduceL1,
    Op::ReduceL2,
    Op::ReduceLogSum,
    Op::ReduceLogSumExp,
    Op::ReduceSumSquare,
];
/// Operators that change only the shape, and keep the elements in their order.
pub(crate) const RESHAPES: &[Op] = &[Op::Reshape, Op::Flatten, Op::Squeeze, Op::Unsqueeze];
/// Further operators whose first output has the shape of their first input.
pub(super) const SAME_SHAPE: &[Op] = &[
    Op::Identity,
    Op::Dropout,
    Op::Softmax,
    Op::LogSoftmax,
    Op::Hardmax,
    Op::BatchNormalization,
    Op::LayerNormalization,
    Op::RMSNormalization,
    Op::InstanceNormalization,
    Op::GroupNormalization,
    Op::LpNormalization,
    Op::LRN,
    Op::CumSum,
    Op::Trilu,
    Op::ScatterND,
    Op::ScatterElements,
    Op::Scatter,
    Op::RotaryEmbedding,
];

type Shape = Vec<Option<Dim>>;

/// The shape of the output of `node` at `index`.
pub(super) fn of(graph: &Graph, node: &Node, index: usize) -> Option<Shape> {
    let input = |index| graph.shape(node.input(index)?);

    match (node.op(), index) {
        (Op::Split, _) => split(graph, node, index),
        (Op::TopK, _) => {
            let count = node
                .int("k")
                .map(Dim::Known)
                .or_else(|| graph.contents(node.input(1)?)?.first().cloned());
            with_size(input(0)?, graph.axis(node, -1)?, count)
        }
        (Op::LSTM | Op::GRU | Op::RNN, _) if !node.flag("layout") => recurrent(graph, node, index),
        (Op::DynamicQuantizeLinear, 1..) | (Op::Size, _) => Some(Vec::new()),
        (_, 1..) => None,
        (Op::Shape, _) => {
            let n_axes = shape_range(node, input(0)?.len()).len();
            same(&[Dim::Known(n_axes as i64)])
        }
        (Op::Reshape, _) => reshape(graph, node),
        (Op::Flatten, _) => flatten(graph, node),
        (Op::Squeeze, _) => squeeze(graph, node),
        (Op::Unsqueeze, _) => unsqueeze(graph, node),
        (Op::Transpose, _) => graph
            .perm(node)?
            .into_iter()
            .map(|axis| Some(input(0)?.get(axis).cloned()))
            .collect(),
        (Op::Concat, _) => concat(graph, node),
        (Op::Slice, _) => slice(graph, node),
        (Op::Gather, _) => {
            let dims = input(0)?;
            let axis = graph.axis(node, 0)?;
            same(&[&dims[..axis], input(1)?, &dims[axis + 1..]].concat())
        }
        (Op::GatherElements, _) => same(input(1)?),
        (Op::GatherND, _) => {
            let (depth, front) = input(1)?.split_last()?;
            let n_taken = depth
                .size()?
                .checked_add(usize::try_from(node.int("batch_dims").unwrap_or(0)).ok()?)?;
            same(&[front, input(0)?.get(n_taken..)?].concat())
        }
        (Op::ConstantOfShape, _) => listed(graph, node, 0),
        (Op::Expand, _) => Some(broadcast(same(input(0)?)?, listed(graph, node, 1)?)),
        (Op::Tile, _) => tile(graph, node),
        (Op::Range, _) => Some(vec![range(graph, node)]),
        (Op::NonZero, _) => Some(vec![
            input(0).map(|dims| Dim::Known(dims.len().max(1) as i64)),
            None,
        ]),
        (Op::Pad, _) => pad(graph, node),
        (Op::MatMul | Op::MatMulInteger, _) => matmul(input(0)?, input(1)?),
        (Op::Gemm, _) => {
            let side = |index, axis: bool| input(index)?.get(usize::from(axis)).cloned();
            Some(vec![
                side(0, node.flag("transA")),
                side(1, !node.flag("transB")),
            ])
        }
        (Op::Einsum, _) => einsum(graph, node),
        (Op::Attention, _) if input(0)?.len() == 4 => {
            with_size(input(0)?, 3, input(2)?.get(3).cloned())
        }
        (
            Op::Conv
            | Op::ConvInteger
            | Op::ConvTranspose
            | Op::MaxPool
            | Op::AveragePool
            | Op::LpPool,
            _,
        ) => windowed(graph, node),
        (Op::GlobalAveragePool | Op::GlobalMaxPool, _) => {
            reduced(input(0)?, &(2..input(0)?.len()).collect_vec(), true)
        }
        (Op::ArgMax | Op::ArgMin, _) => {
            reduced(input(0)?, &[graph.axis(node, 0)?], node.keeps_dims())
        }
        (Op::Resize | Op::Upsample, _) => resize(graph, node),
        (Op::DepthToSpace | Op::SpaceToDepth | Op::GridSample, _) => {
            Some(vec![None; input(0)?.len()])
        }
        _ if node.is(REDUCTIONS) => {
            reduced(input(0)?, &graph.reduced_axes(node)?, node.keeps_dims())
        }
        _ if node.is(ELEMENTWISE)
            || node.is([
                Op::Where,
                Op::Equal,
                Op::Less,
                Op::Greater,
                Op::LessOrEqual,
                Op::GreaterOrEqual,
            ]) =>
        {
            (0..node.inputs.len()).try_fold(Vec::new(), |dims, index| {
                Some(broadcast(dims, same(input(index)?)?))
            })
        }
        _ if node.is(UNARY) || node.is(SAME_SHAPE) => same(input(0)?),
        _ if node.is([
            Op::Cast,
            Op::CastLike,
            Op::IsNaN,
            Op::IsInf,
            Op::QuantizeLinear,
            Op::DequantizeLinear,
            Op::DynamicQuantizeLinear,
        ]) =>
        {
            same(input(0)?)
        }
        _ => None,
    }
}

/// The axes that a Shape node reports.
pub(super) fn shape_range(node: &Node, rank: usize) -> std::ops::Range<usize> {
    let bound =
        |at: i64| (if at < 0 { at + rank as i64 } else { at }).clamp(0, rank as i64) as usize;
    let start = node.int("start").map_or(0, bound);
    start..node.int("end").map_or(rank, bound).max(start)
}

fn same(dims: &[Dim]) -> Option<Shape> {
    Some(dims.iter().cloned().map(Some).collect())
}

/// `dims`, with another size on one axis.
fn with_size(dims: &[Dim], axis: usize, size: Option<Dim>) -> Option<Shape> {
    let mut dims = same(dims)?;
    *dims.get_mut(axis)? = size;
    Some(dims)
}

fn reduced(dims: &[Dim], axes: &[usize], keeps_dims: bool) -> Option<Shape> {
    let kept = |(axis, dim): (usize, &Dim)| {
        if axes.contains(&axis) {
            keeps_dims.then_some(Dim::ONE)
        } else {
            Some(dim.clone())
        }
    };
    Some(dims.iter().enumerate().filter_map(kept).map(Some).collect())
}

/// The shape that the input at `index` holds as its elements, as the target of a Reshape does.
fn listed(graph: &Graph, node: &Node, index: usize) -> Option<Shape> {
    let list = node.input(index)?;
    if let Some(sizes) = graph.contents(list) {
        return same(sizes);
    }
    let rank = graph.shape(list)?.first()?.size()?;
    if rank > MAX_RANK {
        return None;
    }
    Some(vec![None; rank])
}

fn broadcast(a: Shape, b: Shape) -> Shape {
    let merged = |pair: EitherOrBoth<Option<Dim>>| {
        pair.reduce(|a, b| match (a, b) {
            (Some(a), Some(b)) => Some(a.broadcast(&b)),
            (a, b) => a
                .or(b)
                .filter(|dim| dim.known().is_some_and(|size| size != 1)),
        })
    };
    a.into_iter()
        .rev()
        .zip_longest(b.into_iter().rev())
        .map(merged)
        .rev()
        .collect()
}

/// The shape of an output of an LSTM, a GRU or an RNN. The first output holds the state after every
/// step, and the other outputs hold only the last state.
fn recurrent(graph: &Graph, node: &Node, index: usize) -> Option<Shape> {
    let [length, batch, _] = graph.shape(node.input(0)?)? else {
        return None;
    };
    let is_bidirectional = node.text("direction") == Some("bidirectional");
    let n_directions = Dim::Known(if is_bidirectional { 2 } else { 1 });
    let hidden_size = Dim::Known(node.int("hidden_size")?);
    let all_states = [length.clone(), n_directions, batch.clone(), hidden_size];
    same(&all_states[index.min(1)..])
}

fn flatten(graph: &Graph, node: &Node) -> Option<Shape> {
    let dims = graph.shape(node.input(0)?)?;
    // Unlike the axes of other operators, Flatten's axis may equal the rank.
    let axis = match node.int("axis").unwrap_or(1) {
        axis @ 0.. => axis as usize,
        axis => axis_in(axis, dims.len())?,
    };
    let (front, back) = dims.split_at_checked(axis)?;
    Some(vec![Dim::product(front), Dim::product(back)])
}

fn squeeze(graph: &Graph, node: &Node) -> Option<Shape> {
    let x = node.input(0)?;
    let dims = graph.shape(x)?;
    let listed = graph.list(node, "axes", 1)?;
    let axes = if !listed.is_empty() {
        axes_in(&listed, dims.len())?
    } else if node.input(1).is_none() {
        graph
            .sizes(x)?
            .into_iter()
            .positions(|size| size == 1)
            .collect()
    } else {
        return None;
    };
    reduced(dims, &axes, false)
}

fn unsqueeze(graph: &Graph, node: &Node) -> Option<Shape> {
    let mut dims = same(graph.shape(node.input(0)?)?)?;
    let axes = graph.list(node, "axes", 1)?;
    for axis in axes_in(&axes, dims.len() + axes.len())? {
        dims.insert(axis, Some(Dim::ONE));
    }
    Some(dims)
}

fn tile(graph: &Graph, node: &Node) -> Option<Shape> {
    let dims = graph.shape(node.input(0)?)?;
    let repeats = listed(graph, node, 1)?;
    if repeats.len() != dims.len() {
        return None;
    }
    let repeated = dims
        .iter()
        .zip(repeats)
        .map(|(dim, count)| dim.times(&count?));
    Some(repeated.collect())
}

/// The shape of a MatMul's result. An operand that is a vector contributes no axis to the result.
fn matmul(left: &[Dim], right: &[Dim]) -> Option<Shape> {
    let batch = |dims: &[Dim]| same(&dims[..dims.len().saturating_sub(2)]);
    let mut dims = broadcast(batch(left)?, batch(right)?);
    if let [.., n_rows, _] = left {
        dims.push(Some(n_rows.clone()));
    }
    if let [.., _, n_columns] = right {
        dims.push(Some(n_columns.clone()));
    }
    Some(dims)
}

fn concat(graph: &Graph, node: &Node) -> Option<Shape> {
    let joined = graph.axis(node, 0)?;
    let parts: Vec<_> = node
        .inputs
        .iter()
        .map(|&part| graph.shape(part))
        .collect::<Option<_>>()?;
    if !parts.iter().map(|part| part.len()).all_equal() {
        return None;
    }
    // Runtimes let an empty part differ on the other axes, so only a part that cannot be empty
    // gives the sizes of the result.
    let full = parts
        .iter()
        .find(|part| part.iter().all(|size| graph.forced.is_positive(size)));
    let size = |axis: usize| {
        let mut sizes = parts.iter().map(|part| &part[axis]);
        if axis == joined {
            return sizes.try_fold(Dim::Known(0), |sum, size| sum.plus(size));
        }
        full.map(|part| &part[axis])
            .or(sizes.all_equal_value().ok())
            .cloned()
    };
    Some((0..parts[0].len()).map(size).collect())
}

fn pad(graph: &Graph, node: &Node) -> Option<Shape> {
    let source = graph.shape(node.input(0)?)?;
    let pads = match graph.pads(node) {
        Some(constants) => Some(constants.into_iter().map(Dim::Known).collect_vec()),
        None if node.input(3).is_none() => graph.contents(node.input(1)?).map(<[Dim]>::to_vec),
        None => None,
    };
    let Some(pads) = pads.filter(|pads| pads.len() == 2 * source.len()) else {
        return Some(vec![None; source.len()]);
    };
    let (before, after) = pads.split_at(source.len());
    Some(
        izip!(source, before, after)
            .map(|(size, before, after)| size.plus(before)?.plus(after))
            .collect(),
    )
}

fn reshape(graph: &Graph, node: &Node) -> Option<Shape> {
    let source = graph.shape(node.input(0)?);
    let target = listed(graph, node, 1)?;
    let size = |(axis, entry): (usize, &Option<Dim>)| {
        let entry = entry.as_ref()?;
        // An entry that may be negative may be the wildcard -1, so its size is unknown.
        if !entry.is_never_negative() && !source.is_some_and(|sizes| sizes.contains(entry)) {
            return None;
        }
        if node.flag("allowzero") || graph.forced.is_positive(entry) {
            return Some(entry.clone());
        }
        // A computed entry that turns out to be 0 copies a size, just as a constant 0 does.
        match source?.get(axis) {
            Some(copied) if *entry == Dim::Known(0) => Some(copied.clone()),
            Some(copied) => Some(entry.or_if_zero(copied)),
            None => Some(entry.clone()),
        }
    };
    let mut dims = target.iter().enumerate().map(size).collect_vec();
    if let Some(axis) = target
        .iter()
        .position(|entry| *entry == Some(Dim::Known(-1)))
    {
        let others: Option<Vec<_>> = dims[..axis]
            .iter()
            .chain(&dims[axis + 1..])
            .cloned()
            .collect();
        dims[axis] = source
            .zip(others)
            .and_then(|(source, others)| wildcard(graph, node, source, &others));
    }
    Some(dims)
}

/// The size that a Reshape's -1 stands for, where `others` are the remaining sizes of the result.
fn wildcard(graph: &Graph, reshape: &Node, source: &[Dim], others: &[Dim]) -> Option<Dim> {
    let is_positive = |size: &Dim| graph.forced.is_positive(size);
    if !reshape.flag("allowzero") || others.iter().all(is_positive) {
        return Dim::product(source)?.over(&Dim::product(others)?);
    }
    // With `allowzero`, onnxruntime accepts a zero among the other sizes, and then leaves the zeros
    // of both shapes out of the quotient. That equals the usual quotient only if each size that may
    // be zero is in both shapes.
    let mut dividends = source.to_vec();
    let mut divisors = Vec::new();
    for size in others {
        if let Some(twin) = dividends.iter().position(|other| other == size) {
            dividends.remove(twin);
        } else {
            divisors.push(size.clone());
        }
    }
    if !dividends.iter().chain(&divisors).all(is_positive) {
        let arguments = dividends.iter().chain(&divisors).collect_vec();
        return Some(Dim::derived(("wildcard", source, others), &arguments));
    }
    Dim::product(&dividends)?.over(&Dim::product(&divisors)?)
}

fn split(graph: &Graph, node: &Node, index: usize) -> Option<Shape> {
    let dims = graph.shape(node.input(0)?)?;
    let axis = graph.axis(node, 0)?;
    let size = match (node.ints("split"), node.input(1)) {
        (Some(sizes), _) => sizes.get(index).copied().map(Dim::Known),
        (None, Some(_)) => listed(graph, node, 1).and_then(|sizes| sizes.get(index)?.clone()),
        (None, None) => dims[axis].size().map(|total| {
            let each = total.div_ceil(node.outputs.len());
            Dim::Known(each.min(total.saturating_sub(each * index)) as i64)
        }),
    };
    with_size(dims, axis, size)
}

fn slice(graph: &Graph, node: &Node) -> Option<Shape> {
    let source = graph.shape(node.input(0)?)?;
    let Some(cuts) = graph.cuts(node) else {
        let axes = graph
            .list(node, "axes", 3)
            .filter(|axes| !axes.is_empty())
            .and_then(|axes| axes_in(&axes, source.len()));
        let is_spared = |axis| axes.as_ref().is_some_and(|axes| !axes.contains(&axis));
        return Some(
            source
                .iter()
                .enumerate()
                .map(|(axis, dim)| is_spared(axis).then(|| dim.clone()))
                .collect(),
        );
    };
    let size = |cut: &Cut, dim: &Dim| match dim.size().and_then(|size| cut.span(size)) {
        Some((_, count)) => Dim::Known(count as i64),
        None if cut.takes_all(Some(dim)) => dim.clone(),
        None if cut.step == 1 && cut.start == Dim::Known(0) && cut.end.is_never_negative() => {
            cut.end.least(dim)
        }
        None => Dim::derived(("slice", cut.step), &[dim, &cut.start, &cut.end]),
    };
    let mut dims = same(source)?;
    for cut in cuts {
        dims[cut.axis as usize] = Some(size(&cut, &source[cut.axis as usize]));
    }
    Some(dims)
}

fn range(graph: &Graph, node: &Node) -> Option<Dim> {
    let scalar = |index| graph.contents(node.input(index)?)?.first();
    let distance = scalar(1)?.minus(scalar(0)?)?;
    let step = scalar(2)?;
    match (distance.known(), step.known()?) {
        (Some(distance), step @ 1..) => Some(Dim::Known(
            (distance.max(0) as u64).div_ceil(step as u64) as i64,
        )),
        (None, 1) if distance.is_never_negative() => Some(distance),
        _ => None,
    }
}

/// The shape of the result of a convolution or a pool.
fn windowed(graph: &Graph, node: &Node) -> Option<Shape> {
    let source = graph.shape(node.input(0)?)?;
    let ([batch, channels], space) = source.split_first_chunk()?;
    let weight = |axis: usize| graph.shape(node.input(1)?)?.get(axis).cloned();
    let channels = match node.op() {
        Op::Conv | Op::ConvInteger => weight(0),
        Op::ConvTranspose => {
            weight(1).and_then(|each| each.times(&Dim::Known(node.int("group").unwrap_or(1))))
        }
        _ => Some(channels.clone()),
    };
    let window = graph
        .window(node)
        .filter(|window| window.kernel.len() == space.len());
    let mut shape = vec![Some(batch.clone()), channels];
    for (axis, dim) in space.iter().enumerate() {
        shape.push(
            window
                .as_ref()
                .and_then(|window| windowed_size(node, window, axis, dim)),
        );
    }
    Some(shape)
}

/// The output size of a convolution or a pool on the spatial `axis`, whose input size is `dim`.
fn windowed_size(node: &Node, window: &Window, axis: usize, dim: &Dim) -> Option<Dim> {
    let stride = window.strides[axis];
    let reach = (window.kernel[axis] - 1) * window.dilations[axis] + 1;
    let pads = window
        .pads
        .as_ref()
        .map(|pads| (pads[axis], pads[window.kernel.len() + axis]));
    if node.is(Op::ConvTranspose) {
        if node.attribute("output_shape").is_some() {
            return None;
        }
        let extra = match node.ints("output_padding") {
            Some(extra) => *extra.get(axis)?,
            None => 0,
        };
        let (before, after) = pads?;
        let offset = extra.checked_add(reach - stride - before - after)?;
        return dim.times(&Dim::Known(stride))?.plus(&Dim::Known(offset));
    }

    let rounds_up = node.flag("ceil_mode");
    // A size beyond this bound could overflow the arithmetic below.
    let fixed_size = dim.known().filter(|&size| size < 1 << 40);
    let Some((before, after)) = pads else {
        // With `auto_pad`, the result is the size divided by the stride, rounded up.
        if rounds_up || window.dilations[axis] != 1 {
            return None;
        }
        return Some(Dim::Known((fixed_size? + stride - 1) / stride));
    };
    let Some(size) = fixed_size else {
        if rounds_up {
            return None;
        }
        if stride == 1 && before + after + 1 == reach {
            return Some(dim.clone());
        }
        return Some(Dim::derived(
            ("window", before + after - reach, stride),
            &[dim],
        ));
    };
    let slack = size + before + after - reach;
    if slack < 0 {
        return None;
    }
    if !rounds_up {
        return Some(Dim::Known(slack / stride + 1));
    }
    let last = (slack + stride - 1) / stride;
    // Runtimes disagree on a last window that starts in the padding.
    if last * stride >= size + before {
        return None;
    }
    Some(Dim::Known(last + 1))
}

fn resize(graph: &Graph, node: &Node) -> Option<Shape> {
    let source = graph.shape(node.input(0)?)?;
    let is_plain = node.attribute("axes").is_none()
        && node
            .text("keep_aspect_ratio_policy")
            .is_none_or(|policy| policy == "stretch")
        && node.text("coordinate_transformation_mode") != Some("tf_crop_and_resize");
    let dims = scaled_sizes(graph, node, source).or_else(|| listed(graph, node, 3));
    dims.filter(|dims| is_plain && dims.len() == source.len())
        .or(Some(vec![None; source.len()]))
}

/// The shape that a Resize's constant scales give. A fractional scale leaves its size unknown.
fn scaled_sizes(graph: &Graph, resize: &Node, source: &[Dim]) -> Option<Shape> {
    let scales = resize.input(if graph.opset < 11 { 1 } else { 2 })?;
    let scales = graph.constant(scales)?.floats()?;
    if scales.len() != source.len() {
        return None;
    }
    let scaled = |(dim, scale): (&Dim, f64)| {
        if scale.fract() == 0.0 {
            dim.times(&Dim::Known(scale as i64))
        } else {
            None
        }
    };
    Some(source.iter().zip(scales).map(scaled).collect())
}

fn einsum(graph: &Graph, node: &Node) -> Option<Shape> {
    let equation = node
        .text("equation")
        .filter(|equation| !equation.contains('.'))?
        .replace(' ', "");
    let (operands, result) = equation.split_once("->")?;
    let size = |letter: char| {
        let of_operand = |(index, letters): (usize, &str)| {
            Some(
                graph
                    .shape(node.input(index)?)?
                    .get(letters.find(letter)?)?
                    .clone(),
            )
        };
        let mut sizes = operands
            .split(',')
            .enumerate()
            .filter(|(_, letters)| letters.contains(letter))
            .map(of_operand);
        sizes.try_fold(Dim::ONE, |size, other| Some(size.broadcast(&other?)))
    };
    Some(result.chars().map(size).collect())
}

//! Evaluates operators on constants. Any operator that this module does not handle, such as the
//! operators for quantisation, is left to the runtime.

use itertools::Itertools;

use crate::dtype::DType;
use crate::graph::Graph;
use crate::infer::{REDUCTIONS, RESHAPES};
use crate::limits::{MAX_GROWTH_BYTES, extent};
use crate::node::{ABSENT, Node};
use crate::op::Op;
use crate::query::axis_in;
use crate::tensor::{Tensor, n_elements, strides};

const MAX_MULTIPLICATIONS: usize = 1 << 22;

/// Computes the outputs of `node`. Returns `None` unless every input is a constant and the result
/// is small enough to store.
pub(crate) fn evaluate(graph: &Graph, node: &Node) -> Option<Vec<Tensor>> {
    let inputs: Vec<_> = node
        .reads()
        .map(|value| graph.constant(value))
        .collect::<Option<_>>()?;
    let first = *inputs.first()?;
    let dtype = graph.dtype(node.output())?;
    let sizes = node
        .reads()
        .zip(&inputs)
        .unique_by(|(value, _)| *value)
        .map(|(_, input)| input.n_bytes());
    // The result may be as large as the inputs together, plus a bounded growth.
    let budget = sizes.fold(MAX_GROWTH_BYTES, usize::saturating_add);
    if node.is(Op::Range) {
        return Some(vec![range(
            &inputs,
            budget.min(graph.n_spare_bytes) / dtype.size()?,
        )?]);
    }
    let dims = graph.sizes(node.output())?;
    let is_small =
        extent(&dims).checked_mul(dtype.size()?)? <= budget && graph.affords(dtype, &dims);
    if !is_small || node.outputs.contains(&ABSENT) {
        return None;
    }
    if node.is(Op::Split) {
        return split(graph, node, first);
    }
    let result = match node.op() {
        _ if node.is(RESHAPES) => first.reshaped(dims.clone()),
        Op::Transpose => first.transposed(&graph.perm(node)?),
        Op::Expand => first.expanded(&dims),
        Op::ConstantOfShape => filling(graph, node)?.reshaped(vec![])?.expanded(&dims),
        Op::Cast | Op::CastLike => first.cast(dtype),
        Op::Concat => Tensor::joined(
            &inputs.iter().copied().cloned().collect_vec(),
            graph.axis(node, 0)?,
        ),
        Op::Slice => slice(graph, node, first),
        Op::Gather => gather(first, inputs.get(1)?, graph.axis(node, 0)?)?.reshaped(dims.clone()),
        Op::Tile if n_elements(&dims)? > 0 => tile(first, &dims),
        Op::Where => select(
            &inputs.first()?.expanded(&dims)?.ints()?,
            &inputs.get(1)?.expanded(&dims)?,
            inputs.get(2)?,
        ),
        Op::Trilu => triangle(
            node,
            first,
            inputs.get(1).map_or(Some(0), |shift| shift.ints()?.pop())?,
        ),
        Op::ScatterND if node.text("reduction").is_none_or(|mode| mode == "none") => {
            scatter(first, inputs.get(1)?, inputs.get(2)?)
        }
        Op::MatMul => multiply(first, inputs.get(1)?, dims.clone()),
        _ if node.is(REDUCTIONS) => {
            reduce(node.op(), first, &graph.reduced_axes(node)?)?.reshaped(dims.clone())
        }
        _ => match inputs[..] {
            [x] => unary(node.op(), x),
            [a, b] => binary(node, a, b, dtype, &dims),
            _ => None,
        },
    };
    let result = result?;
    // A malformed node can evaluate to something other than what inference expects.
    if node.outputs.len() != 1 || result.dims != dims || result.dtype != dtype {
        return None;
    }
    Some(vec![result])
}

/// The one element that a ConstantOfShape repeats.
pub(crate) fn filling(graph: &Graph, node: &Node) -> Option<Tensor> {
    match node.attribute("value") {
        Some(value) => Some(Tensor::read(value.tensor.as_ref()?.clone(), &graph.folder)),
        None => Tensor::of_floats(DType::FLOAT, vec![1], &[0.0]),
    }
}

fn split(graph: &Graph, node: &Node, x: &Tensor) -> Option<Vec<Tensor>> {
    let axis = graph.axis(node, 0)?;
    let mut start = 0;
    let mut parts = Vec::new();
    for &output in &node.outputs {
        let len = *graph.sizes(output)?.get(axis)?;
        if len.saturating_add(start) > x.dims[axis] {
            return None;
        }
        parts.push(x.sliced(axis, start, len, 1)?);
        start += len;
    }
    Some(parts)
}

fn slice(graph: &Graph, node: &Node, x: &Tensor) -> Option<Tensor> {
    let mut sliced = x.clone();
    for cut in graph.cuts(node)? {
        let axis = cut.axis as usize;
        let (start, len) = cut.span(sliced.dims[axis])?;
        sliced = sliced.sliced(axis, start, len, cut.step)?;
    }
    Some(sliced)
}

/// Evaluates Gather as if `indices` were a vector.
fn gather(x: &Tensor, indices: &Tensor, axis: usize) -> Option<Tensor> {
    let indices: Vec<_> = indices
        .ints()?
        .into_iter()
        .map(|index| axis_in(index, x.dims[axis]))
        .collect::<Option<_>>()?;
    x.taken(axis, &indices)
}

fn tile(x: &Tensor, dims: &[usize]) -> Option<Tensor> {
    let mut tiled = x.clone();
    for (axis, &size) in dims.iter().enumerate() {
        let indices = (0..size).map(|index| index % x.dims[axis]).collect_vec();
        tiled = tiled.taken(axis, &indices)?;
    }
    Some(tiled)
}

fn range(inputs: &[&Tensor], max_len: usize) -> Option<Tensor> {
    let [start, limit, step] = inputs else {
        return None;
    };
    let start = start.floats()?.pop()?;
    let limit = limit.floats()?.pop()?;
    let step = step.floats()?.pop()?;
    // Each runtime accumulates fractional steps in its own way, so only whole numbers are folded.
    let is_small_integer = |value: f64| value.fract() == 0.0 && value.abs() < f64::from(1 << 24);
    if step == 0.0 || ![start, limit, step].into_iter().all(is_small_integer) {
        return None;
    }
    let len = ((limit - start) / step).ceil().max(0.0) as usize;
    if len > max_len {
        return None;
    }
    let values = (0..len)
        .map(|index| start + step * index as f64)
        .collect_vec();
    Tensor::of_floats(DType::DOUBLE, vec![len], &values)?.cast(inputs[0].dtype)
}

/// Evaluates Where. `yes` must already have the shape of the result.
fn select(conditions: &[i64], yes: &Tensor, no: &Tensor) -> Option<Tensor> {
    let flat = |tensor: &Tensor| tensor.expanded(&yes.dims)?.reshaped(vec![conditions.len()]);
    // Put `no` after `yes`, and gather each element from the half that its condition chooses.
    let indices = conditions
        .iter()
        .enumerate()
        .map(|(at, &holds)| at + if holds != 0 { 0 } else { conditions.len() });
    Tensor::joined(&[flat(yes)?, flat(no)?], 0)?
        .taken(0, &indices.collect_vec())?
        .reshaped(yes.dims.clone())
}

/// Evaluates Trilu.
fn triangle(node: &Node, x: &Tensor, shift: i64) -> Option<Tensor> {
    let &[n_rows, n_columns] = x.dims.last_chunk()?;
    let is_kept = |at: usize| {
        let diagonal = (at % n_columns) as i64 - (at / n_columns % n_rows) as i64;
        i64::from(if node.int("upper") == Some(0) {
            diagonal <= shift
        } else {
            diagonal >= shift
        })
    };
    select(
        &(0..x.len()).map(is_kept).collect_vec(),
        x,
        &Tensor::new(x.dtype, vec![], vec![0; x.dtype.size()?]),
    )
}

/// Evaluates ScatterND without a reduction.
fn scatter(data: &Tensor, indices: &Tensor, updates: &Tensor) -> Option<Tensor> {
    let depth = indices.dims.last().copied().filter(|&depth| depth > 0)?;
    let width = n_elements(data.dims.get(depth..)?)? * data.dtype.size()?;
    let mut bytes = data.bytes()?.to_vec();
    let source = updates.bytes()?;
    let steps = strides(&data.dims[..depth]);
    for (row, index) in indices.ints()?.chunks(depth).enumerate() {
        let offsets = index
            .iter()
            .zip(&data.dims)
            .zip(&steps)
            .map(|((&at, &size), &step)| Some(axis_in(at, size)? * step as usize));
        let start = offsets.sum::<Option<usize>>()? * width;
        bytes
            .get_mut(start..start + width)?
            .copy_from_slice(source.get(row * width..(row + 1) * width)?);
    }
    Some(Tensor::new(data.dtype, data.dims.clone(), bytes))
}

/// Evaluates MatMul, if `b` is a single matrix.
fn multiply(a: &Tensor, b: &Tensor, dims: Vec<usize>) -> Option<Tensor> {
    let &[depth, width] = b.dims.last_chunk()?;
    let is_plain = b.len() == depth * width && a.dims.last() == Some(&depth) && depth > 0;
    if !is_plain || a.len().checked_mul(width)? > MAX_MULTIPLICATIONS {
        return None;
    }
    let left = a.floats()?;
    let right = &b.floats()?;
    let cell = |row: &[f64], column| {
        row.iter()
            .enumerate()
            .map(|(at, x)| x * right[at * width + column])
            .sum()
    };
    let values = left
        .chunks(depth)
        .flat_map(|row| (0..width).map(move |column| cell(row, column)))
        .collect_vec();
    Tensor::of_floats(a.dtype, dims, &values)
}

fn reduce(op: Op, x: &Tensor, axes: &[usize]) -> Option<Tensor> {
    let perm = (0..x.dims.len())
        .filter(|axis| !axes.contains(axis))
        .chain(axes.iter().copied())
        .collect_vec();
    let values = x.transposed(&perm)?.floats()?;
    let len = axes.iter().map(|&axis| x.dims[axis]).product::<usize>();
    let reduced = |run: &[f64]| match op {
        Op::ReduceSum => Some(run.iter().sum()),
        Op::ReduceProd => Some(run.iter().product()),
        Op::ReduceMax => run.iter().copied().reduce(f64::max),
        Op::ReduceMin => run.iter().copied().reduce(f64::min),
        Op::ReduceMean if x.dtype.is_float() => Some(run.iter().sum::<f64>() / len as f64),
        Op::ReduceL2 if x.dtype.is_float() => {
            Some(run.iter().map(|value| value * value).sum::<f64>().sqrt())
        }
        _ => None,
    };
    let results: Vec<_> = values
        .chunks(len.max(1))
        .map(reduced)
        .collect::<Option<_>>()?;
    // The values pass through doubles, which hold larger integers only approximately.
    let are_exact = values
        .iter()
        .chain(&results)
        .all(|value| value.abs() < 9e15);
    if axes.is_empty() || !are_exact {
        return None;
    }
    Tensor::of_floats(DType::DOUBLE, vec![results.len()], &results)?.cast(x.dtype)
}

fn unary(op: Op, x: &Tensor) -> Option<Tensor> {
    if !x.dtype.is_float() {
        let function: fn(i64) -> Option<i64> = match op {
            Op::Neg => i64::checked_neg,
            Op::Abs => i64::checked_abs,
            Op::Sign => |x| Some(x.signum()),
            Op::Not => |x| Some((x == 0).into()),
            _ => return None,
        };
        return Tensor::of_ints(
            x.dtype,
            x.dims.clone(),
            &x.ints()?
                .into_iter()
                .map(function)
                .collect::<Option<Vec<_>>>()?,
        );
    }
    let function: fn(f64) -> f64 = match op {
        Op::Neg => |x| -x,
        Op::Abs => f64::abs,
        Op::Sqrt => f64::sqrt,
        Op::Reciprocal => f64::recip,
        Op::Floor => f64::floor,
        Op::Ceil => f64::ceil,
        Op::Round => f64::round_ties_even,
        Op::Exp => f64::exp,
        Op::Log => f64::ln,
        Op::Sin => f64::sin,
        Op::Cos => f64::cos,
        Op::Tanh => f64::tanh,
        Op::Sigmoid => |x| 1.0 / (1.0 + (-x).exp()),
        Op::Relu => |x| if x < 0.0 { 0.0 } else { x },
        _ => return None,
    };
    Tensor::of_floats(
        x.dtype,
        x.dims.clone(),
        &x.floats()?.into_iter().map(function).collect_vec(),
    )
}

fn binary(node: &Node, a: &Tensor, b: &Tensor, dtype: DType, dims: &[usize]) -> Option<Tensor> {
    node.require([
        Op::Add,
        Op::Sub,
        Op::Mul,
        Op::Div,
        Op::Pow,
        Op::Mod,
        Op::Min,
        Op::Max,
        Op::And,
        Op::Or,
        Op::Xor,
        Op::Equal,
        Op::Less,
        Op::Greater,
        Op::LessOrEqual,
        Op::GreaterOrEqual,
    ])?;
    let op = node.op();
    let a = a.expanded(dims)?;
    let b = b.expanded(dims)?;
    if a.dtype.is_float() {
        let compute = |(a, b): (f64, f64)| match op {
            Op::Add => Some(a + b),
            Op::Sub => Some(a - b),
            Op::Mul => Some(a * b),
            Op::Div => Some(a / b),
            Op::Pow => Some(a.powf(b)),
            Op::Min => a.partial_cmp(&b).map(|_| a.min(b)),
            Op::Max => a.partial_cmp(&b).map(|_| a.max(b)),
            _ => compare(op, a, b).map(f64::from),
        };
        let values: Vec<_> = a
            .floats()?
            .into_iter()
            .zip(b.floats()?)
            .map(compute)
            .collect::<Option<_>>()?;
        let result = Tensor::of_floats(a.dtype, dims.to_vec(), &values)?;
        return if dtype == a.dtype {
            Some(result)
        } else {
            result.cast(dtype)
        };
    }
    let compute = |(a, b): (i64, i64)| match op {
        Op::Add => a.checked_add(b),
        Op::Sub => a.checked_sub(b),
        Op::Mul | Op::And => a.checked_mul(b),
        Op::Div => a.checked_div(b),
        Op::Pow => a.checked_pow(u32::try_from(b).ok()?),
        Op::Mod if node.flag("fmod") => a.checked_rem(b),
        Op::Mod => a.checked_rem(b).map(|rest| {
            if rest != 0 && (rest < 0) != (b < 0) {
                rest + b
            } else {
                rest
            }
        }),
        Op::Min => Some(a.min(b)),
        Op::Max | Op::Or => Some(a.max(b)),
        Op::Xor => Some(a ^ b),
        _ => compare(op, a, b).map(i64::from),
    };
    Tensor::of_ints(
        dtype,
        dims.to_vec(),
        &a.ints()?
            .into_iter()
            .zip(b.ints()?)
            .map(compute)
            .collect::<Option<Vec<_>>>()?,
    )
}

fn compare<T: PartialOrd>(op: Op, a: T, b: T) -> Option<bool> {
    match op {
        Op::Equal => Some(a == b),
        Op::Less => Some(a < b),
        Op::Greater => Some(a > b),
        Op::LessOrEqual => Some(a <= b),
        Op::GreaterOrEqual => Some(a >= b),
        _ => None,
    }
}

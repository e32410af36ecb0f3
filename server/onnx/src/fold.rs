//! Evaluates operators on constants. What is not listed here is left to the runtime, quantisation included.

use itertools::Itertools;

use crate::dtype::DType;
use crate::graph::Graph;
use crate::infer::{REDUCTIONS, RESHAPES};
use crate::limits::{MAX_GROWTH_BYTES, extent};
use crate::node::{ABSENT, Node};
use crate::query::axis_in;
use crate::tensor::{Tensor, n_elements, strides};

const MAX_MULTIPLICATIONS: usize = 1 << 22;

/// One tensor for each output, if every input is a constant.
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
    let budget = sizes.fold(MAX_GROWTH_BYTES, usize::saturating_add);
    if node.is("Range") {
        return Some(vec![range(
            &inputs,
            budget.min(graph.n_spare_bytes) / dtype.size()?,
        )?]);
    }
    let dims = graph.sizes(node.output())?;
    let is_small =
        extent(&dims).checked_mul(dtype.size()?)? <= budget && graph.affords(dtype, &dims);
    (is_small && !node.outputs.contains(&ABSENT)).then_some(())?;
    if node.is("Split") {
        let axis = graph.axis(node, 0)?;
        let mut end = 0;
        let part = |&output| {
            let len = *graph.sizes(output)?.get(axis)?;
            end = len.saturating_add(end);
            (end <= first.dims[axis]).then(|| first.sliced(axis, end - len, len, 1))?
        };
        return node.outputs.iter().map(part).collect();
    }
    let result = match node.op() {
        _ if node.is(RESHAPES) => first.reshaped(dims.clone()),
        "Transpose" => first.transposed(&graph.perm(node)?),
        "Expand" => first.expanded(&dims),
        "ConstantOfShape" => filling(graph, node)?.reshaped(vec![])?.expanded(&dims),
        "Cast" | "CastLike" => first.cast(dtype),
        "Concat" => Tensor::joined(
            &inputs.iter().copied().cloned().collect_vec(),
            graph.axis(node, 0)?,
        ),
        "Slice" => graph
            .cuts(node)?
            .iter()
            .try_fold(first.clone(), |tensor, cut| {
                let (start, len) = cut.span(tensor.dims[cut.axis as usize])?;
                tensor.sliced(cut.axis as usize, start, len, cut.step)
            }),
        "Gather" => {
            let axis = graph.axis(node, 0)?;
            let indices = inputs
                .get(1)?
                .ints()?
                .into_iter()
                .map(|index| axis_in(index, first.dims[axis]));
            first
                .taken(axis, &indices.collect::<Option<Vec<_>>>()?)?
                .reshaped(dims.clone())
        }
        "Tile" if n_elements(&dims)? > 0 => {
            (0..dims.len()).try_fold(first.clone(), |tensor, axis| {
                tensor.taken(
                    axis,
                    &(0..dims[axis])
                        .map(|index| index % first.dims[axis])
                        .collect_vec(),
                )
            })
        }
        "Where" => select(
            &inputs.first()?.expanded(&dims)?.ints()?,
            &inputs.get(1)?.expanded(&dims)?,
            inputs.get(2)?,
        ),
        "Trilu" => triangle(
            node,
            first,
            inputs.get(1).map_or(Some(0), |shift| shift.ints()?.pop())?,
        ),
        "ScatterND" if node.text("reduction").is_none_or(|mode| mode == "none") => {
            scatter(first, inputs.get(1)?, inputs.get(2)?)
        }
        "MatMul" => multiply(first, inputs.get(1)?, dims.clone()),
        _ if node.is(REDUCTIONS) => {
            reduce(node.op(), first, &graph.reduced_axes(node)?)?.reshaped(dims.clone())
        }
        _ => match inputs[..] {
            [x] => unary(node.op(), x),
            [a, b] => binary(node, a, b, dtype, &dims),
            _ => None,
        },
    };
    result
        .filter(|result| node.outputs.len() == 1 && result.dims == dims && result.dtype == dtype)
        .map(|result| vec![result])
}

/// The one element that a ConstantOfShape repeats.
pub(crate) fn filling(graph: &Graph, node: &Node) -> Option<Tensor> {
    match node.attribute("value") {
        Some(value) => Some(Tensor::read(value.tensor.as_ref()?.clone(), &graph.folder)),
        None => Tensor::of_floats(DType::FLOAT, vec![1], &[0.0]),
    }
}

fn range(inputs: &[&Tensor], max_len: usize) -> Option<Tensor> {
    let (start, limit, step) = inputs
        .iter()
        .map(|input| input.floats()?.pop())
        .collect_tuple()?;
    let start = start?;
    let limit = limit?;
    let step = step?;
    // Runtimes accumulate fractional steps, each in its own way.
    [start, limit, step]
        .iter()
        .all(|value| value.fract() == 0.0 && value.abs() < f64::from(1 << 24))
        .then_some(())?;
    let len = Some(((limit - start) / step).ceil().max(0.0) as usize)
        .filter(|&len| step != 0.0 && len <= max_len)?;
    let values = (0..len)
        .map(|index| start + step * index as f64)
        .collect_vec();
    Tensor::of_floats(DType::DOUBLE, vec![len], &values)?.cast(inputs[0].dtype)
}

fn select(conditions: &[i64], yes: &Tensor, no: &Tensor) -> Option<Tensor> {
    let flat = |tensor: &Tensor| tensor.expanded(&yes.dims)?.reshaped(vec![conditions.len()]);
    let indices = conditions
        .iter()
        .enumerate()
        .map(|(at, &holds)| at + if holds != 0 { 0 } else { conditions.len() });
    Tensor::joined(&[flat(yes)?, flat(no)?], 0)?
        .taken(0, &indices.collect_vec())?
        .reshaped(yes.dims.clone())
}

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

/// Only where the right side is one matrix.
fn multiply(a: &Tensor, b: &Tensor, dims: Vec<usize>) -> Option<Tensor> {
    let &[depth, width] = b.dims.last_chunk()?;
    let is_plain = b.len() == depth * width && a.dims.last() == Some(&depth) && depth > 0;
    (is_plain && a.len().checked_mul(width)? <= MAX_MULTIPLICATIONS).then_some(())?;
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

fn reduce(op: &str, x: &Tensor, axes: &[usize]) -> Option<Tensor> {
    let perm = (0..x.dims.len())
        .filter(|axis| !axes.contains(axis))
        .chain(axes.iter().copied())
        .collect_vec();
    let values = x.transposed(&perm)?.floats()?;
    let len = axes.iter().map(|&axis| x.dims[axis]).product::<usize>();
    let reduced = |run: &[f64]| match op {
        "ReduceSum" => Some(run.iter().sum()),
        "ReduceProd" => Some(run.iter().product()),
        "ReduceMax" => run.iter().copied().reduce(f64::max),
        "ReduceMin" => run.iter().copied().reduce(f64::min),
        "ReduceMean" if x.dtype.is_float() => Some(run.iter().sum::<f64>() / len as f64),
        "ReduceL2" if x.dtype.is_float() => {
            Some(run.iter().map(|value| value * value).sum::<f64>().sqrt())
        }
        _ => None,
    };
    let results: Vec<_> = values
        .chunks(len.max(1))
        .map(reduced)
        .collect::<Option<_>>()?;
    // A double holds integers exactly only this far.
    (!axes.is_empty()
        && values
            .iter()
            .chain(&results)
            .all(|value| value.abs() < 9e15))
    .then_some(())?;
    Tensor::of_floats(DType::DOUBLE, vec![results.len()], &results)?.cast(x.dtype)
}

fn unary(op: &str, x: &Tensor) -> Option<Tensor> {
    if !x.dtype.is_float() {
        let function: fn(i64) -> Option<i64> = match op {
            "Neg" => i64::checked_neg,
            "Abs" => i64::checked_abs,
            "Sign" => |x| Some(x.signum()),
            "Not" => |x| Some((x == 0).into()),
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
        "Neg" => |x| -x,
        "Abs" => f64::abs,
        "Sqrt" => f64::sqrt,
        "Reciprocal" => f64::recip,
        "Floor" => f64::floor,
        "Ceil" => f64::ceil,
        "Round" => f64::round_ties_even,
        "Exp" => f64::exp,
        "Log" => f64::ln,
        "Sin" => f64::sin,
        "Cos" => f64::cos,
        "Tanh" => f64::tanh,
        "Sigmoid" => |x| 1.0 / (1.0 + (-x).exp()),
        "Relu" => |x| if x < 0.0 { 0.0 } else { x },
        _ => return None,
    };
    Tensor::of_floats(
        x.dtype,
        x.dims.clone(),
        &x.floats()?.into_iter().map(function).collect_vec(),
    )
}

fn binary(node: &Node, a: &Tensor, b: &Tensor, dtype: DType, dims: &[usize]) -> Option<Tensor> {
    node.require(
        "Add Sub Mul Div Pow Mod Min Max And Or Xor Equal Less Greater LessOrEqual GreaterOrEqual",
    )?;
    let op = node.op();
    let a = a.expanded(dims)?;
    let b = b.expanded(dims)?;
    if a.dtype.is_float() {
        let compute = |(a, b): (f64, f64)| match op {
            "Add" => Some(a + b),
            "Sub" => Some(a - b),
            "Mul" => Some(a * b),
            "Div" => Some(a / b),
            "Pow" => Some(a.powf(b)),
            "Min" => a.partial_cmp(&b).map(|_| a.min(b)),
            "Max" => a.partial_cmp(&b).map(|_| a.max(b)),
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
        "Add" => a.checked_add(b),
        "Sub" => a.checked_sub(b),
        "Mul" | "And" => a.checked_mul(b),
        "Div" => a.checked_div(b),
        "Pow" => a.checked_pow(u32::try_from(b).ok()?),
        "Mod" if node.flag("fmod") => a.checked_rem(b),
        "Mod" => a.checked_rem(b).map(|rest| {
            if rest != 0 && (rest < 0) != (b < 0) {
                rest + b
            } else {
                rest
            }
        }),
        "Min" => Some(a.min(b)),
        "Max" | "Or" => Some(a.max(b)),
        "Xor" => Some(a ^ b),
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

fn compare<T: PartialOrd>(op: &str, a: T, b: T) -> Option<bool> {
    match op {
        "Equal" => Some(a == b),
        "Less" => Some(a < b),
        "Greater" => Some(a > b),
        "LessOrEqual" => Some(a <= b),
        "GreaterOrEqual" => Some(a >= b),
        _ => None,
    }
}

//! Infers the contents of small integer tensors, by following sizes through the arithmetic that
//! exporters emit.

use crate::dim::Dim;
use crate::dtype::DType;
use crate::graph::Graph;
use crate::infer::shapes::{RESHAPES, shape_range};
use crate::node::Node;
use crate::op::Op;
use crate::query::axis_in;

/// The `count` elements of the output at `index`, before any overflow in the output's type.
pub(super) fn of(graph: &Graph, node: &Node, index: usize, count: usize) -> Option<Vec<Dim>> {
    // `flat` gives the elements of an input of any rank, and `list` only those of a scalar or a
    // vector. `element` broadcasts a single element to every position.
    let flat = |index| graph.contents(node.input(index)?);
    let list = |index| {
        flat(index).filter(|_| node.input(index).and_then(|value| graph.rank(value)) <= Some(1))
    };
    let element =
        |index, at: usize| list(index).and_then(|all| all.get(if all.len() == 1 { 0 } else { at }));
    let each = |compute: &dyn Fn(usize) -> Option<Dim>| (0..count).map(compute).collect();
    match node.op() {
        Op::Shape => graph
            .shape(node.input(0)?)
            .map(|dims| dims[shape_range(node, dims.len())].to_vec()),
        Op::Size => Some(vec![Dim::product(graph.shape(node.input(0)?)?)?]),
        Op::ReduceProd if graph.reduced_axes(node)? == [0] => Some(vec![Dim::product(list(0)?)?]),
        Op::Cast if node.int("to") != Some(DType::BOOL.0.into()) => flat(0).map(<[Dim]>::to_vec),
        Op::Concat => Some(
            (0..node.inputs.len())
                .map(list)
                .collect::<Option<Vec<_>>>()?
                .concat(),
        ),
        Op::Gather => each(&|at| {
            list(0)?
                .get(axis_in(flat(1)?.get(at)?.known()?, list(0)?.len())?)
                .cloned()
        }),
        Op::Slice => {
            let [cut] = &graph.cuts(node)?[..] else {
                return None;
            };
            let (start, _) = cut.span(list(0)?.len())?;
            each(&|at| {
                list(0)?
                    .get(start.checked_add_signed((cut.step as isize).checked_mul(at as isize)?)?)
                    .cloned()
            })
        }
        Op::Split => {
            let before = node.outputs[..index]
                .iter()
                .map(|&part| graph.shape(part)?.first()?.size());
            Some(
                list(0)?
                    .get(before.sum::<Option<usize>>()?..)?
                    .get(..count)?
                    .to_vec(),
            )
        }
        Op::ConstantOfShape => {
            let fill = crate::fold::filling(graph, node)?.ints()?.pop()?;
            Some(vec![Dim::Known(fill); count])
        }
        Op::Expand if flat(0)?.len() == 1 => Some(vec![flat(0)?[0].clone(); count]),
        Op::Neg => each(&|at| Dim::Known(0).minus(element(0, at)?)),
        Op::Abs => each(&|at| {
            element(0, at)
                .filter(|dim| dim.is_never_negative())
                .cloned()
        }),
        Op::Not => each(&|at| Dim::ONE.minus(element(0, at)?)),
        Op::Where => {
            each(&|at| element(if element(0, at)?.known()? != 0 { 1 } else { 2 }, at).cloned())
        }
        _ if node.is(RESHAPES) || node.is(Op::Identity) => flat(0).map(<[Dim]>::to_vec),
        op if node.inputs.len() == 2 => each(&|at| binary(op, element(0, at)?, element(1, at)?)),
        _ => None,
    }
}

fn binary(op: Op, a: &Dim, b: &Dim) -> Option<Dim> {
    let are_sizes = a.is_never_negative() && b.is_never_negative();
    match op {
        Op::Add => a.plus(b),
        Op::Sub => a.minus(b),
        Op::Mul | Op::And => a.times(b),
        Op::Div => a.over(b),
        Op::Mod if are_sizes => a.minus(&a.over(b)?.times(b)?),
        Op::Min if are_sizes => Some(a.least(b)),
        Op::Max => Some(a.greatest(b)),
        Op::Equal if a == b => Some(Dim::ONE),
        Op::Equal if is_below(a, b) || is_below(b, a) => Some(Dim::Known(0)),
        Op::Less => decided(is_below(a, b), b.is_at_most(a)),
        Op::Greater => decided(is_below(b, a), a.is_at_most(b)),
        Op::LessOrEqual => decided(a.is_at_most(b), is_below(b, a)),
        Op::GreaterOrEqual => decided(b.is_at_most(a), is_below(a, b)),
        _ => None,
    }
}

fn is_below(a: &Dim, b: &Dim) -> bool {
    b.minus(a).is_some_and(|gap| gap.bounds().0 > 0)
}

/// A comparison's result, unless that depends on the inputs.
fn decided(always_holds: bool, never_holds: bool) -> Option<Dim> {
    if always_holds || never_holds {
        Some(Dim::Known(always_holds.into()))
    } else {
        None
    }
}

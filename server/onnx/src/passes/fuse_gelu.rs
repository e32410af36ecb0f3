//! Fuses `x / 2 * (1 + erf(x / √2))`, or its approximation with tanh, into Gelu. The factors may
//! come in any order.

use crate::graph::Graph;
use crate::node::{Node, ValueId};
use crate::op::Op;
use crate::passes::patterns::{is_fusible, is_near, other_operand, scaled_from};
use crate::passes::{Pass, Rewrite};
use crate::proto::Attribute;

pub(super) const PASS: Pass = Pass::at(
    3,
    "fuse-gelu",
    Rewrite::Node(fuse),
    "Fuse a GELU's nodes into Gelu",
)
.since(20);
pub(super) const FAST: Pass = Pass::lossy(
    "fast-gelu",
    Rewrite::Node(approximate),
    "Approximate GELU with tanh; results move by up to 5e-4 at each",
);

/// √(2 / π), in the approximation `tanh(SLOPE * (x + CUBIC * x³))`.
const SLOPE: f64 = std::f64::consts::FRAC_2_SQRT_PI * std::f64::consts::FRAC_1_SQRT_2;
const CUBIC: f64 = 0.044715;

fn fuse(graph: &mut Graph, node: &Node) -> Option<()> {
    let (x, result) = gelu_around(graph, node)?;
    let mut attributes = Vec::new();
    if node.is(Op::Tanh) {
        attributes.push(Attribute::of_text("approximate", "tanh"));
    }
    let fused = graph.emit(Op::Gelu, &[x], attributes);
    graph.replace(result, fused);
    Some(())
}

fn approximate(graph: &mut Graph, node: &Node) -> Option<()> {
    if node.is(Op::Gelu) && node.text("approximate") != Some("tanh") {
        return graph.rebuild(
            node,
            Op::Gelu,
            &node.inputs,
            [Attribute::of_text("approximate", "tanh")],
        );
    }
    let (x, _) = gelu_around(graph, node).filter(|_| node.is(Op::Erf))?;
    let dtype = graph.dtype(x)?;
    let slope = graph.add_scalar(dtype, SLOPE)?;
    let cubic = graph.add_scalar(dtype, SLOPE * CUBIC)?;
    let steps = [
        (Op::Mul, x),
        (Op::Mul, cubic),
        (Op::Add, slope),
        (Op::Mul, x),
    ];
    let inner = steps.into_iter().fold(x, |value, (op, operand)| {
        graph.emit(op, &[value, operand], [])
    });
    graph.rebuild(node, Op::Tanh, &[inner], [])
}

/// The input and the result of the GELU that this Erf or Tanh belongs to.
fn gelu_around(graph: &Graph, node: &Node) -> Option<(ValueId, ValueId)> {
    node.require([Op::Erf, Op::Tanh])?;
    // `times(value, k)` is `x` if `value` is `x * k`.
    let times = |value, wanted| {
        scaled_from(graph, value)
            .filter(|&(x, found)| is_near(graph, x, found, wanted))
            .map(|(x, _)| x)
    };
    let x = if node.is(Op::Erf) {
        times(node.input(0)?, std::f64::consts::FRAC_1_SQRT_2)?
    } else {
        let sum = graph.producer(times(node.input(0)?, SLOPE)?, Op::Add)?;
        sum.operand_orders()
            .find(|&(x, other)| times(other, CUBIC).is_some_and(|cube| is_cube(graph, cube, x)))?
            .0
    };
    let sum = graph
        .sole_user(node.output(), Op::Add)
        .filter(|_| is_fusible(graph, x))?;
    if graph.scalar(other_operand(&sum, node.output())?, x)? != 1.0 {
        return None;
    }
    let first = graph.sole_user(sum.output(), [Op::Mul, Op::Div])?;
    let factor = other_operand(&first, sum.output())?;
    if first.is(Op::Mul) && times(factor, 0.5) == Some(x) {
        return Some((x, first.output()));
    }
    let second = graph.sole_user(first.output(), [Op::Mul, Op::Div])?;
    let is_times_x = |node: &Node, value| node.is(Op::Mul) && other_operand(node, value) == Some(x);
    let is_halved = |node: &Node, value| times(node.output(), 0.5) == Some(value);
    let is_gelu = is_times_x(&first, sum.output()) && is_halved(&second, first.output())
        || is_halved(&first, sum.output()) && is_times_x(&second, first.output());
    is_gelu.then_some((x, second.output()))
}

fn is_cube(graph: &Graph, value: ValueId, x: ValueId) -> bool {
    let is_square = |value| {
        graph
            .producer(value, Op::Mul)
            .is_some_and(|square| square.inputs == [x, x])
    };
    graph
        .producer(value, [Op::Pow, Op::Mul])
        .is_some_and(|node| {
            other_operand(&node, x).is_some_and(|other| {
                if node.is(Op::Pow) {
                    graph.scalar(other, x) == Some(3.0)
                } else {
                    is_square(other)
                }
            })
        })
}

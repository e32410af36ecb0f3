//! `x / 2 * (1 + erf(x / √2))`, or its form with tanh, with the factors in any order.

use crate::graph::Graph;
use crate::node::{Node, ValueId};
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

/// √(2 / π).
const SLOPE: f64 = std::f64::consts::FRAC_2_SQRT_PI * std::f64::consts::FRAC_1_SQRT_2;
const CUBIC: f64 = 0.044715;

fn fuse(graph: &mut Graph, node: &Node) -> Option<()> {
    let (x, result) = gelu_around(graph, node)?;
    let fused = graph.emit(
        "Gelu",
        &[x],
        Vec::from_iter(
            node.is("Tanh")
                .then(|| Attribute::of_text("approximate", "tanh")),
        ),
    );
    graph.replace(result, fused);
    Some(())
}

fn approximate(graph: &mut Graph, node: &Node) -> Option<()> {
    if node.is("Gelu") && node.text("approximate") != Some("tanh") {
        return graph.rebuild(
            node,
            "Gelu",
            &node.inputs,
            [Attribute::of_text("approximate", "tanh")],
        );
    }
    let (x, _) = gelu_around(graph, node).filter(|_| node.is("Erf"))?;
    let dtype = graph.dtype(x)?;
    let slope = graph.add_scalar(dtype, SLOPE)?;
    let cubic = graph.add_scalar(dtype, SLOPE * CUBIC)?;
    let steps = [("Mul", x), ("Mul", cubic), ("Add", slope), ("Mul", x)];
    let inner = steps.into_iter().fold(x, |value, (op, operand)| {
        graph.emit(op, &[value, operand], [])
    });
    graph.rebuild(node, "Tanh", &[inner], [])
}

/// The input and the result of the GELU that this Erf or Tanh is the heart of.
fn gelu_around(graph: &Graph, node: &Node) -> Option<(ValueId, ValueId)> {
    node.require("Erf Tanh")?;
    let times = |value, wanted| {
        scaled_from(graph, value)
            .filter(|&(x, found)| is_near(graph, x, found, wanted))
            .map(|(x, _)| x)
    };
    let x = if node.is("Erf") {
        times(node.input(0)?, std::f64::consts::FRAC_1_SQRT_2)?
    } else {
        let sum = graph.producer(times(node.input(0)?, SLOPE)?, "Add")?;
        sum.operand_orders()
            .find(|&(x, other)| times(other, CUBIC).is_some_and(|cube| is_cube(graph, cube, x)))?
            .0
    };
    let sum = graph
        .sole_user(node.output(), "Add")
        .filter(|_| is_fusible(graph, x))?;
    (graph.scalar(other_operand(&sum, node.output())?, x)? == 1.0).then_some(())?;
    let first = graph.sole_user(sum.output(), "Mul Div")?;
    let factor = other_operand(&first, sum.output())?;
    if first.is("Mul") && times(factor, 0.5) == Some(x) {
        return Some((x, first.output()));
    }
    let second = graph.sole_user(first.output(), "Mul Div")?;
    let is_times_x = |node: &Node, value| node.is("Mul") && other_operand(node, value) == Some(x);
    let is_halved = |node: &Node, value| times(node.output(), 0.5) == Some(value);
    let is_gelu = is_times_x(&first, sum.output()) && is_halved(&second, first.output())
        || is_halved(&first, sum.output()) && is_times_x(&second, first.output());
    is_gelu.then_some((x, second.output()))
}

fn is_cube(graph: &Graph, value: ValueId, x: ValueId) -> bool {
    let is_square = |value| {
        graph
            .producer(value, "Mul")
            .is_some_and(|square| square.inputs == [x, x])
    };
    graph.producer(value, "Pow Mul").is_some_and(|node| {
        other_operand(&node, x).is_some_and(|other| {
            if node.is("Pow") {
                graph.scalar(other, x) == Some(3.0)
            } else {
                is_square(other)
            }
        })
    })
}

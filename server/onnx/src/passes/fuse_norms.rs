//! Fuses RMS norms and layer norms. `x / sqrt(mean(x²) + epsilon)` is an RMS norm. The same formula
//! is a layer norm if the mean has been subtracted from `x`.

use crate::dim::Dim;
use crate::graph::Graph;
use crate::limits::{MAX_GROWTH_BYTES, extent};
use crate::node::{ABSENT, Node, ValueId};
use crate::op::Op;
use crate::passes::patterns::{is_fusible, other_operand};
use crate::passes::{Pass, Rewrite};
use crate::proto::Attribute;
use crate::tensor::Tensor;

pub(super) const LAYER_NORM: Pass = Pass::at(
    3,
    "fuse-layer-norm",
    Rewrite::Node(layer_norm),
    "Fuse a layer norm's nodes into LayerNormalization",
)
.since(17);
pub(super) const RMS_NORM: Pass = Pass::at(
    3,
    "fuse-rms-norm",
    Rewrite::Node(rms_norm),
    "Fuse an RMS norm's nodes into RMSNormalization",
)
.since(23);

struct Norm {
    x: ValueId,
    /// The sizes of the trailing axes that are normalised.
    sizes: Vec<usize>,
    epsilon: f64,
}

fn layer_norm(graph: &mut Graph, node: &Node) -> Option<()> {
    let norm = Norm::at(graph, node)?;
    let centre = graph.producer(norm.x, Op::Sub)?;
    let (x, sizes) = mean_of(graph, centre.input(1)?)?;
    if centre.input(0) != Some(x) || sizes != norm.sizes {
        return None;
    }
    let (scaled, scale) = norm.scale(graph, node.output())?;
    let (result, bias) = norm
        .parameter(graph, scaled, Op::Add)
        .unwrap_or((scaled, ABSENT));
    let fused = graph.emit(Op::LayerNormalization, &[x, scale, bias], norm.attributes());
    graph.replace(result, fused);
    Some(())
}

fn rms_norm(graph: &mut Graph, node: &Node) -> Option<()> {
    let norm = Norm::at(graph, node)?;
    let (result, scale) = norm.scale(graph, node.output())?;
    let fused = graph.emit(Op::RMSNormalization, &[norm.x, scale], norm.attributes());
    graph.replace(result, fused);
    Some(())
}

impl Norm {
    /// Matches the norm that ends at `node`, before any scale or bias.
    fn at(graph: &Graph, node: &Node) -> Option<Self> {
        node.require([Op::Div, Op::Mul])?;
        node.operand_orders().find_map(|(x, other)| {
            let root = if node.is(Op::Div) {
                other
            } else {
                reciprocal_of(graph, other)?
            };
            let sum =
                graph.sole_producer(graph.sole_producer(root, Op::Sqrt)?.input(0)?, Op::Add)?;
            let (mean, epsilon) = sum
                .operand_orders()
                .find_map(|(mean, other)| Some((mean, graph.scalar(other, mean)?)))?;
            let (squares, sizes) = mean_of(graph, mean)?;
            let square = graph.sole_producer(squares, [Op::Pow, Op::Mul])?;
            let is_square = match square.inputs[..] {
                [base, power] if square.is(Op::Pow) => {
                    base == x && graph.scalar(power, x) == Some(2.0)
                }
                _ => square.inputs == [x, x],
            };
            let is_small =
                extent(&sizes) <= MAX_GROWTH_BYTES / 4 && graph.affords(graph.dtype(x)?, &sizes);
            if !is_square || !is_small || !is_fusible(graph, x) {
                return None;
            }
            Some(Self { x, sizes, epsilon })
        })
    }

    fn attributes(&self) -> [Attribute; 2] {
        [
            Attribute::of_int("axis", -(self.sizes.len() as i64)),
            Attribute::of_float("epsilon", self.epsilon),
        ]
    }

    /// Returns `value` after scaling, and the scale. The fused operators need a scale, so a tensor
    /// of ones stands in if the graph has none.
    fn scale(&self, graph: &mut Graph, value: ValueId) -> Option<(ValueId, ValueId)> {
        self.parameter(graph, value, Op::Mul).or_else(|| {
            let ones =
                Tensor::of_floats(graph.dtype(self.x)?, vec![], &[1.0])?.expanded(&self.sizes)?;
            Some((value, graph.add_constant(ones)))
        })
    }

    /// Matches a scale or a bias: an `op` that is the only user of `value`. Returns the output of
    /// that node, and its other operand in the shape of the normalised axes.
    fn parameter(&self, graph: &mut Graph, value: ValueId, op: Op) -> Option<(ValueId, ValueId)> {
        let user = graph.sole_user(value, op)?;
        let operand = other_operand(&user, value)?;
        if graph.sizes(operand)? == self.sizes {
            return Some((user.output(), operand));
        }
        let full = [
            vec![1; graph.rank(self.x)? - self.sizes.len()],
            self.sizes.clone(),
        ]
        .concat();
        let expanded = graph
            .constant(operand)?
            .expanded(&full)?
            .reshaped(self.sizes.clone())?;
        Some((user.output(), graph.add_constant(expanded)))
    }
}

fn reciprocal_of(graph: &Graph, value: ValueId) -> Option<ValueId> {
    let node = graph.sole_producer(value, [Op::Reciprocal, Op::Div])?;
    if node.is(Op::Div) {
        node.input(1)
            .filter(|&x| graph.scalar(node.inputs[0], x) == Some(1.0))
    } else {
        node.input(0)
    }
}

/// If `value` is a mean over trailing axes that keeps those axes, returns the averaged tensor and
/// the sizes of the axes.
fn mean_of(graph: &Graph, value: ValueId) -> Option<(ValueId, Vec<usize>)> {
    let mean = graph
        .producer(value, Op::ReduceMean)
        .filter(|mean| mean.keeps_dims())?;
    let x = mean.input(0)?;
    let axes = graph.reduced_axes(&mean)?;
    let trailing = &graph.shape(x)?[*axes.first()?..];
    if trailing.len() != axes.len() {
        return None;
    }
    Some((x, trailing.iter().map(Dim::size).collect::<Option<_>>()?))
}

//! Converts a region of connected 1-D Convs to 2-D Convs in one go, which is called lifting.
//!
//! Ascend's compiler, ATC, lifts each 1-D Conv separately, and converts the layout before and after
//! each Conv. A lifted region needs those conversions only at its borders.

use crate::graph::Graph;
use crate::node::ValueId;
use crate::op::Op;
use crate::passes::region::{Form, Region};
use crate::passes::{Pass, Rewrite, Targets};
use crate::proto::Attribute;
use crate::tensor::Tensor;

pub(crate) const PASS: Pass = Pass::at(
    4,
    "conv1d2conv2d",
    Rewrite::Graph(rewrite),
    "Lift regions of 1-D Convs to 2-D",
)
.known_as(0, "Conv1d2Conv2d")
.only(Targets::Ascend);

/// The form in which a tensor has an extra height of 1.
struct Lifted;

impl Form for Lifted {
    fn enter(&self, graph: &mut Graph, value: ValueId) -> Option<ValueId> {
        Some(graph.emit_on_axes(Op::Unsqueeze, value, &[2], vec![]))
    }

    fn leave(&self, graph: &mut Graph, value: ValueId) -> ValueId {
        graph.emit_on_axes(Op::Squeeze, value, &[2], vec![])
    }

    fn constant(&self, tensor: &Tensor) -> Option<Tensor> {
        let dims = tensor.with_rank(3)?.dims;
        tensor.reshaped(vec![dims[0], dims[1], 1, dims[2]])
    }
}

fn rewrite(graph: &mut Graph) {
    let mut region = Region::new(Lifted);
    graph.sweep(|graph, node| {
        if !node.is(Op::Conv) {
            return region.extend(graph, node);
        }
        graph
            .constant(node.input(1)?)
            .filter(|weight| weight.dims.len() == 3)?;
        let lifted = |name: &str| {
            let values = match node.ints(name)?[..] {
                [before, after] => vec![0, before, 0, after],
                [value] => vec![1, value],
                _ => return None,
            };
            Some(Attribute::of_ints(name, values))
        };
        region.take_conv(graph, node, lifted)
    });
}

//! Swaps height and width around Convs on very wide inputs. According to the auto-optimizer, the
//! NPU tiles better along the height than along the width.

use itertools::Itertools;

use crate::graph::Graph;
use crate::node::ValueId;
use crate::op::Op;
use crate::passes::region::{Form, Region};
use crate::passes::{Pass, Rewrite, Targets};
use crate::proto::Attribute;
use crate::tensor::Tensor;

pub(crate) const PASS: Pass = Pass::at(
    4,
    "transpose-large-input-conv",
    Rewrite::Graph(rewrite),
    "Swap height and width around Convs on very wide inputs",
)
.known_as(2, "TransposeLargeInputConv")
.only(Targets::Ascend);

const MIN_WIDTH: usize = 20000;
const SWAP: [usize; 4] = [0, 1, 3, 2];

/// The form in which height and width are swapped.
struct Turned;

impl Form for Turned {
    fn enter(&self, graph: &mut Graph, value: ValueId) -> Option<ValueId> {
        Some(self.leave(graph, value))
    }

    fn leave(&self, graph: &mut Graph, value: ValueId) -> ValueId {
        graph.emit_transpose(value, &SWAP)
    }

    fn constant(&self, tensor: &Tensor) -> Option<Tensor> {
        tensor.with_rank(4)?.transposed(&SWAP)
    }
}

fn rewrite(graph: &mut Graph) {
    let mut region = Region::new(Turned);
    graph.sweep(|graph, node| {
        if !node.is(Op::Conv) {
            return region.extend(graph, node);
        }
        let [_, _, height, width] = graph.shape(node.input(0)?)? else {
            return None;
        };
        // A height of 1 marks a lifted 1-D Conv, which `conv1d2conv2d` handles.
        if width.size()? < MIN_WIDTH || !(2..width.size()?).contains(&height.size()?) {
            return None;
        }
        graph.constant(node.input(1)?)?;
        let swapped = |name: &str| {
            let values = node
                .ints(name)?
                .chunks(2)
                .flat_map(|pair| pair.iter().rev().copied())
                .collect_vec();
            Some(Attribute::of_ints(name, values))
        };
        region.take_conv(graph, node, swapped)
    });
}

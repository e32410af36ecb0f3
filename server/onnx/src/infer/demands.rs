//! What each operator demands of its inputs' sizes. Any input that the model accepts meets all of
//! those demands, so each demand can be used as a fact.

use foldhash::HashSet;

use crate::dim::{Dim, Forced};
use crate::graph::Graph;
use crate::node::{Node, NodeId};
use crate::op::Op;
use crate::query::axes_in;

impl Graph {
    /// The nodes that an output depends on. A runtime may skip any other node, so its demands prove
    /// nothing.
    pub(super) fn needed_nodes(&self, order: &[NodeId]) -> HashSet<NodeId> {
        let mut needed = HashSet::default();
        for node in order.iter().rev().filter_map(|&id| self.node(id)) {
            let is_needed = node.outputs.iter().any(|&output| {
                self[output].is_output
                    || self[output].users.iter().any(|user| needed.contains(user))
            });
            if is_needed {
                needed.insert(node.id);
            }
        }
        needed
    }

    /// Adds the demands of `node` to the known facts. The functions below return `None` where they
    /// know too little to add any more.
    pub(super) fn learn_from(&mut self, node: &Node) {
        let mut forced = std::mem::take(&mut self.forced);
        if let Some(shape) = self.shape(node.output()) {
            forced.require_tensor(shape);
        }
        match node.op() {
            Op::MatMul | Op::MatMulInteger => matmul(self, node, &mut forced),
            Op::Gemm => gemm(self, node, &mut forced),
            Op::Conv => conv(self, node, &mut forced),
            Op::Reshape => reshape(self, node, &mut forced),
            Op::Squeeze => squeeze(self, node, &mut forced),
            Op::Concat => concat(self, node, &mut forced),
            Op::Add | Op::Sub | Op::Mul | Op::Div | Op::Where => broadcast(self, node, &mut forced),
            _ => None,
        };
        self.forced = forced;
    }
}

/// Adds the demands of an operator that broadcasts. Either operand may have size 1, so no two sizes
/// have to be equal. But where an axis of the result is not empty, that axis of each operand is not
/// empty either.
fn broadcast(graph: &Graph, node: &Node, forced: &mut Forced) -> Option<()> {
    let result = graph.shape(node.output())?;
    for operand in node.reads().filter_map(|operand| graph.shape(operand)) {
        for (own, common) in operand.iter().rev().zip(result.iter().rev()) {
            if own != common && forced.is_positive(common) {
                forced.require_nonzero(own);
            }
        }
    }
    Some(())
}

fn matmul(graph: &Graph, node: &Node, forced: &mut Forced) -> Option<()> {
    let left = graph.shape(node.input(0)?)?;
    let right = graph.shape(node.input(1)?)?;
    forced.require_equal(left.last()?, right.get(right.len().saturating_sub(2))?);
    Some(())
}

fn gemm(graph: &Graph, node: &Node, forced: &mut Forced) -> Option<()> {
    let left = graph
        .shape(node.input(0)?)?
        .get(usize::from(!node.flag("transA")))?;
    let right = graph
        .shape(node.input(1)?)?
        .get(usize::from(node.flag("transB")))?;
    forced.require_equal(left, right);
    Some(())
}

/// Adds the demands of a Conv. The kernel has to fit into the input at least once, and the channels
/// have to match the weight.
fn conv(graph: &Graph, node: &Node, forced: &mut Forced) -> Option<()> {
    for size in graph.shape(node.output())?.get(2..)? {
        forced.require_nonzero(size);
    }
    let n_groups = Dim::Known(node.int("group").unwrap_or(1));
    let n_channels = graph.shape(node.input(1)?)?.get(1)?.times(&n_groups)?;
    forced.require_equal(graph.shape(node.input(0)?)?.get(1)?, &n_channels);
    Some(())
}

fn reshape(graph: &Graph, node: &Node, forced: &mut Forced) -> Option<()> {
    let result = graph.shape(node.output())?;
    let target = graph
        .contents(node.input(1)?)
        .filter(|target| target.len() == result.len());
    let target = target.unwrap_or_default();
    let allows_zero = node.flag("allowzero");
    if let Some(wildcard) = target.iter().position(|entry| *entry == Dim::Known(-1)) {
        for size in all_but(result, wildcard) {
            // A Reshape fails if its target has a -1 and another size of the result is zero. With
            // `allowzero`, onnxruntime accepts that case, and makes the -1 the quotient of the
            // nonzero sizes.
            if allows_zero {
                forced.require_either_nonzero(size, &result[wildcard]);
            } else {
                forced.require_nonzero(size);
            }
        }
    }
    let source = graph.shape(node.input(0)?)?;
    let n_elements = Dim::product(source)?;
    for (axis, entry) in target.iter().enumerate() {
        if allows_zero || entry.known().is_some() {
            continue;
        }
        // A computed entry cannot be zero if it would then copy an axis that does not exist, or
        // turn an empty tensor into one with elements.
        let refuses_zero = source.get(axis).is_none_or(|copied| {
            forced.is_positive(copied)
                && n_elements.is_zero_with(entry)
                && all_but(result, axis).all(|size| forced.is_positive_without(size, entry))
        });
        if refuses_zero {
            forced.require_nonzero(entry);
        }
    }
    forced.require_equal(&n_elements, &Dim::product(result)?);
    Some(())
}

fn all_but(shape: &[Dim], axis: usize) -> impl Iterator<Item = &Dim> {
    shape[..axis].iter().chain(&shape[axis + 1..])
}

fn squeeze(graph: &Graph, node: &Node, forced: &mut Forced) -> Option<()> {
    let source = graph.shape(node.input(0)?)?;
    for axis in axes_in(&graph.list(node, "axes", 1)?, source.len())? {
        forced.require_equal(&source[axis], &Dim::ONE);
    }
    Some(())
}

/// Adds the demands of a Concat. Runtimes let an empty part differ on the axes that are not joined,
/// so only the parts that cannot be empty have to agree.
fn concat(graph: &Graph, node: &Node, forced: &mut Forced) -> Option<()> {
    let joined = graph.axis(node, 0)?;
    let result = graph.shape(node.output())?;
    for part in node.reads().filter_map(|part| graph.shape(part)) {
        if !part.iter().all(|size| forced.is_positive(size)) {
            continue;
        }
        for (axis, (own, common)) in part.iter().zip(result).enumerate() {
            if axis != joined {
                forced.require_equal(own, common);
            }
        }
    }
    Some(())
}

//! One operator in a graph.

use std::sync::Arc;

use crate::op::Op;
use crate::proto::{self, Attribute};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeId(pub(crate) usize);

/// Identifies one tensor for as long as the graph lives, whichever node computes the tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ValueId(pub(crate) usize);

/// An optional input or output that is left out.
pub(crate) const ABSENT: ValueId = ValueId(0);

#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) id: NodeId,
    pub(crate) op: Op,
    pub(crate) inputs: Vec<ValueId>,
    pub(crate) outputs: Vec<ValueId>,
    /// The values of this graph that the node's bodies read.
    pub(crate) captures: Vec<ValueId>,
    /// The stored node without its inputs and outputs.
    pub(crate) stored: Arc<proto::Node>,
    /// The positions of the nodes in the input file that this node is or replaces. The node is
    /// written near the first of them.
    pub(crate) origins: Vec<usize>,
}

impl Node {
    pub(crate) fn op(&self) -> Op {
        self.op
    }

    /// Whether ONNX itself defines the node's operator.
    pub(crate) fn is_known(&self) -> bool {
        !self.is([Op::Unknown, Op::Foreign])
    }

    /// Whether the node's operator is the given one, or one of the given list.
    pub(crate) fn is(&self, ops: impl AsRef<[Op]>) -> bool {
        ops.as_ref().contains(&self.op)
    }

    /// Like [`Self::is`], but returns an `Option`, so that a rewrite can give up with `?` on any
    /// other operator.
    pub(crate) fn require(&self, ops: impl AsRef<[Op]>) -> Option<()> {
        if self.is(ops) { Some(()) } else { None }
    }

    pub(crate) fn input(&self, index: usize) -> Option<ValueId> {
        self.inputs
            .get(index)
            .copied()
            .filter(|&value| value != ABSENT)
    }

    pub(crate) fn output(&self) -> ValueId {
        self.outputs.first().copied().unwrap_or(ABSENT)
    }

    /// The node's two operands, in each order that gives the same result.
    pub(crate) fn operand_orders(&self) -> impl Iterator<Item = (ValueId, ValueId)> + use<> {
        let (written, swapped) = match self.inputs[..] {
            [a, b] if self.is([Op::Add, Op::Mul, Op::And, Op::Or]) => (Some((a, b)), Some((b, a))),
            [a, b] => (Some((a, b)), None),
            _ => (None, None),
        };
        written.into_iter().chain(swapped)
    }

    /// The values that the node reads: its inputs, and what its bodies capture.
    pub(crate) fn reads(&self) -> impl Iterator<Item = ValueId> {
        self.inputs
            .iter()
            .chain(&self.captures)
            .copied()
            .filter(|&value| value != ABSENT)
    }

    pub(crate) fn has_bodies(&self) -> bool {
        self.stored
            .attributes
            .iter()
            .flat_map(Attribute::bodies)
            .next()
            .is_some()
    }

    pub(crate) fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.stored
            .attributes
            .iter()
            .find(|attribute| attribute.name() == name)
    }

    pub(crate) fn int(&self, name: &str) -> Option<i64> {
        self.attribute(name).map(Attribute::int)
    }

    pub(crate) fn flag(&self, name: &str) -> bool {
        self.int(name).is_some_and(|value| value != 0)
    }

    pub(crate) fn keeps_dims(&self) -> bool {
        self.int("keepdims") != Some(0)
    }

    pub(crate) fn float(&self, name: &str) -> Option<f64> {
        self.attribute(name)
            .map(|attribute| attribute.float().into())
    }

    pub(crate) fn ints(&self, name: &str) -> Option<Vec<i64>> {
        self.attribute(name).map(|attribute| attribute.ints.clone())
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.attribute(name)?.text()).ok()
    }

    /// The node's attributes, in which each of `changed` replaces any attribute of the same name.
    pub(crate) fn attributes_with(&self, changed: impl Into<Vec<Attribute>>) -> Vec<Attribute> {
        let changed = changed.into();
        let mut attributes =
            self.attributes_without(&changed.iter().map(Attribute::name).collect::<Vec<_>>());
        attributes.extend(changed);
        attributes
    }

    pub(crate) fn attributes_without(&self, names: &[&str]) -> Vec<Attribute> {
        self.stored
            .attributes
            .iter()
            .filter(|attribute| !names.contains(&attribute.name()))
            .cloned()
            .collect()
    }
}

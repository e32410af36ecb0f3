//! One operator in a graph.

use std::sync::{Arc, LazyLock};

use foldhash::HashSet;

use crate::proto::{self, Attribute};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeId(pub(crate) usize);

/// Stands for the same tensor for as long as the graph lives, whichever node computes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ValueId(pub(crate) usize);

/// An optional input or output that is left out.
pub(crate) const ABSENT: ValueId = ValueId(0);

#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) id: NodeId,
    pub(crate) inputs: Vec<ValueId>,
    pub(crate) outputs: Vec<ValueId>,
    /// What its bodies read from this graph.
    pub(crate) captures: Vec<ValueId>,
    /// Everything else.
    pub(crate) stored: Arc<proto::Node>,
    /// The nodes of the input file that it is or replaces, by position. It is written near the first.
    pub(crate) origins: Vec<usize>,
}

impl Node {
    /// Empty outside ONNX's own domain, so that no pass takes it for a standard operator.
    pub(crate) fn op(&self) -> &str {
        if proto::is_standard(self.stored.domain()) {
            self.stored.op()
        } else {
            ""
        }
    }

    /// Whether ONNX defines the operator, by opset 26. Vendors also put their own into its domain.
    pub(crate) fn is_known(&self) -> bool {
        static KNOWN: LazyLock<HashSet<&str>> =
            LazyLock::new(|| include_str!("operators.txt").split_whitespace().collect());
        KNOWN.contains(self.op())
    }

    /// `ops` are separated by spaces.
    pub(crate) fn is(&self, ops: &str) -> bool {
        let op = self.op();
        if ops.len() <= op.len() {
            ops == op
        } else {
            ops.split(' ').any(|listed| listed == op)
        }
    }

    pub(crate) fn require(&self, ops: &str) -> Option<()> {
        self.is(ops).then_some(())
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

    /// Its two operands, in each order that gives the same result.
    pub(crate) fn operand_orders(&self) -> impl Iterator<Item = (ValueId, ValueId)> + use<> {
        let pair = if let [a, b] = self.inputs[..] {
            Some((a, b))
        } else {
            None
        };
        pair.into_iter().chain(
            pair.filter(|_| self.is("Add Mul And Or"))
                .map(|(a, b)| (b, a)),
        )
    }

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

    /// Its attributes, with `changed` in place of those of the same names.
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

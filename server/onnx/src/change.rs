//! Finishes a rewrite: removes the nodes that are no longer needed, passes their names and source
//! lines on to the new nodes, and records the change.

use std::mem::take;
use std::sync::Arc;

use itertools::Itertools;

use crate::draw::Sketch;
use crate::graph::Graph;
use crate::limits::MAX_ORIGINS;
use crate::node::{Node, NodeId, ValueId};
use crate::op::Op;
use crate::proto::{self, Entry};

/// The metadata key under which a new node lists the nodes that it replaces, one on each line.
const REPLACES: &str = "hotfuse.replaces";
/// How many kinds of change are drawn for each pass.
const MAX_DRAWINGS: usize = 6;
const MAX_DRAWN_NODES: usize = 200;

/// One place where a pass changed the graph.
#[derive(Clone)]
pub struct Change {
    /// The nodes of the input file that were replaced or removed, as indices into
    /// [`crate::Model::origins`].
    pub origins: Vec<usize>,
    /// The operators that were removed and added, such as `2 Slice → Slice`. Reports group changes
    /// by this text.
    pub kind: String,
    /// The number of removed nodes. Neither this count nor `n_added` includes Constant nodes.
    pub n_removed: usize,
    pub n_added: usize,
    /// The nodes before and after the change. Only the first change of a kind is drawn, and only
    /// for a pass's first `MAX_DRAWINGS` kinds.
    pub(crate) sketches: Option<(Sketch, Sketch)>,
}

impl Change {
    /// Describes changes of one kind together: `In 3 places: 2 Slice → Slice`.
    pub fn caption(alike: &[&Self]) -> String {
        match alike {
            [] => String::new(),
            [only] => only.kind.clone(),
            [first, ..] => format!("In {} places: {}", alike.len(), first.kind),
        }
    }
}

/// The record of what the running pass, and its current rewrite, have done to a graph.
#[derive(Clone, Default)]
pub(crate) struct Journal {
    /// The label of each node of the input file.
    pub(crate) labels: Arc<[String]>,
    /// The finished changes of the running pass.
    pub(crate) changes: Vec<Change>,
    /// The kinds of change that have been drawn for the running pass.
    pub(crate) drawn: Vec<String>,
    /// The nodes that the current rewrite has emitted.
    pub(crate) added: Vec<NodeId>,
    /// The values that the current rewrite has created.
    pub(crate) created: Vec<ValueId>,
    /// The nodes that the current rewrite has removed.
    pub(crate) removed: Vec<Arc<Node>>,
    /// Each value that the current rewrite has replaced, with its replacement.
    pub(crate) results: Vec<(ValueId, ValueId)>,
}

impl Graph {
    /// Finishes the current rewrite, and records it as one [`Change`].
    pub(crate) fn commit(&mut self) {
        let mut maybe_unused = take(&mut self.journal.created);
        maybe_unused.extend(self.journal.removed.iter().flat_map(|node| node.reads()));
        self.prune(maybe_unused);
        let added = take(&mut self.journal.added);
        let mut removed = take(&mut self.journal.removed);
        removed.retain(|node| !added.contains(&node.id));
        let origins = removed
            .iter()
            .flat_map(|node| node.origins.iter().copied())
            .sorted()
            .dedup()
            .collect_vec();
        removed.retain(|node| {
            !node.is(Op::Constant) || node.outputs.iter().any(|&value| self.is_used(value))
        });
        let mut unclaimed = removed.clone();
        for &id in &added {
            self.inherit(
                id,
                &mut unclaimed,
                &removed,
                &origins[..origins.len().min(MAX_ORIGINS)],
            );
        }
        let added = added.iter().filter_map(|&id| self.node(id)).collect_vec();
        self.record(origins, &removed, &added);
    }

    fn record(&mut self, origins: Vec<usize>, removed: &[Arc<Node>], added: &[Arc<Node>]) {
        let (old, new): (Vec<_>, Vec<_>) = take(&mut self.journal.results).into_iter().unzip();
        let makes_constant = removed
            .iter()
            .any(|node| self.constant(node.output()).is_some());
        let kind = match (removed, added) {
            ([], []) => "an initializer".to_owned(),
            (_, []) if makes_constant => format!("{} → an initializer", tally(removed)),
            _ => format!("{} → {}", tally(removed), tally(added)),
        };
        let drawn = &self.journal.drawn;
        let is_drawable = !(old.is_empty() && makes_constant)
            && (1..=MAX_DRAWN_NODES).contains(&removed.len())
            && added.len() <= MAX_DRAWN_NODES;
        let mut sketches = None;
        if is_drawable && drawn.len() < MAX_DRAWINGS && !drawn.contains(&kind) {
            sketches = Some((
                Sketch::of(self, removed, &old),
                Sketch::of(self, added, &new),
            ));
            self.journal.drawn.push(kind.clone());
        }
        let n_removed = n_without_constants(removed);
        let n_added = n_without_constants(added);
        self.journal.changes.push(Change {
            origins,
            kind,
            n_removed,
            n_added,
            sketches,
        });
    }

    /// Removes each of `values` that nothing reads, and then the nodes and values that were needed
    /// only to compute the removed values.
    fn prune(&mut self, mut values: Vec<ValueId>) {
        while let Some(value) = values.pop() {
            if self.is_used(value) || self[value].is_input {
                continue;
            }
            self[value].tensor = None;
            let Some(node) = self[value].producer.and_then(|id| self.node(id)) else {
                continue;
            };
            if node.is_known() && !node.outputs.iter().any(|&output| self.is_used(output)) {
                values.extend(node.reads());
                self.remove(&node);
            }
        }
    }

    /// Removes what a rewrite emitted before it gave up. The rewrite must not have replaced any
    /// value yet.
    pub(crate) fn abandon(&mut self) {
        if !self.journal.created.is_empty() {
            let created = take(&mut self.journal.created);
            self.prune(created);
            self.journal.added = Vec::new();
            self.journal.removed = Vec::new();
        }
    }

    /// Gives a new node its name, source lines and origins.
    ///
    /// The node takes the name and the source of an `unclaimed` old node with the same operator. If
    /// there is none, the node gets a fresh name in the scope of the first removed node.
    fn inherit(
        &mut self,
        id: NodeId,
        unclaimed: &mut Vec<Arc<Node>>,
        removed: &[Arc<Node>],
        origins: &[usize],
    ) {
        let Some(node) = self.node(id) else { return };
        let twin = unclaimed
            .iter()
            .position(|old| old.op() == node.op())
            .map(|index| unclaimed.remove(index));
        let Some(parent) = twin.as_ref().or(removed.first()) else {
            return;
        };
        let name = match (parent.stored.name(), &twin) {
            ("", _) => None,
            (name, Some(_)) => Some(name.to_owned()),
            (name, None) => {
                // The TorchScript exporter puts the module's scope into a node's name, and that
                // scope is the only link to the source.
                let scope = name.rsplit_once('/').map_or(name, |(scope, _)| scope);
                Some(self.fresh_name(&format!("{scope}/{}", node.op())))
            }
        };
        let has_source =
            |old: &&Arc<Node>| !old.stored.doc().is_empty() || !old.stored.metadata.is_empty();
        let source = twin
            .iter()
            .chain(removed)
            .find(has_source)
            .unwrap_or(parent);
        let mut stored = proto::Node::clone(&source.stored);
        stored.name = name;
        stored.op = node.stored.op.clone();
        stored.attributes = node.stored.attributes.clone();
        stored.metadata.retain(|entry| entry.key() != REPLACES);
        let labels = origins
            .iter()
            .filter_map(|&origin| self.journal.labels.get(origin))
            .join("\n");
        if !labels.is_empty() {
            stored.metadata.push(Entry::of(REPLACES, labels));
        }
        self.edit_node(id, |node| {
            node.stored = stored.into();
            node.origins = origins.to_vec();
        });
    }
}

fn n_without_constants(nodes: &[Arc<Node>]) -> usize {
    nodes.iter().filter(|node| !node.is(Op::Constant)).count()
}

/// Counts the nodes by operator, the most common first: `2 Mul, Add`.
fn tally(nodes: &[Arc<Node>]) -> String {
    let counts = nodes
        .iter()
        .map(|node| node.stored.op())
        .sorted()
        .dedup_with_count();
    let counted = |(count, op): (usize, &str)| {
        if count == 1 {
            op.to_owned()
        } else {
            format!("{count} {op}")
        }
    };
    let text = counts
        .sorted_by_key(|&(count, _)| std::cmp::Reverse(count))
        .map(counted)
        .join(", ");
    if text.is_empty() {
        "nothing".to_owned()
    } else {
        text
    }
}

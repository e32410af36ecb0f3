//! Ends a rewrite: removes what died, hands names and source lines on to the new nodes, and records the change.

use std::mem::take;
use std::sync::Arc;

use itertools::Itertools;

use crate::draw::Sketch;
use crate::graph::Graph;
use crate::limits::MAX_ORIGINS;
use crate::node::{Node, NodeId, ValueId};
use crate::proto::{self, Entry};

/// The metadata key under which a new node lists, one a line, the nodes that it replaces.
const REPLACES: &str = "hotfuse.replaces";
const MAX_DRAWINGS: usize = 6;
const MAX_DRAWN_NODES: usize = 200;

/// One match of a pass.
#[derive(Clone)]
pub struct Change {
    /// Indices into [`crate::Model::origins`].
    pub origins: Vec<usize>,
    /// The operators that went and came, such as `2 Slice → Slice`. Changes that are alike have the same.
    pub kind: String,
    /// Without Constants.
    pub n_removed: usize,
    pub n_added: usize,
    /// Before and after. Only the first change of each of a pass's first kinds has them.
    pub(crate) sketches: Option<(Sketch, Sketch)>,
}

impl Change {
    /// For changes of one kind: `In 3 places: 2 Slice → Slice`.
    pub fn caption(alike: &[&Self]) -> String {
        match alike {
            [] => String::new(),
            [only] => only.kind.clone(),
            [first, ..] => format!("In {} places: {}", alike.len(), first.kind),
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Journal {
    /// What the nodes of the input file are called.
    pub(crate) labels: Arc<[String]>,
    /// Those of the running pass, and the kinds of them that have been drawn.
    pub(crate) changes: Vec<Change>,
    pub(crate) drawn: Vec<String>,
    pub(crate) added: Vec<NodeId>,
    pub(crate) created: Vec<ValueId>,
    pub(crate) removed: Vec<Arc<Node>>,
    /// Old values, and what now stands for each.
    pub(crate) results: Vec<(ValueId, ValueId)>,
}

impl Graph {
    pub(crate) fn commit(&mut self) {
        let mut suspects = take(&mut self.journal.created);
        suspects.extend(self.journal.removed.iter().flat_map(|node| node.reads()));
        self.prune(suspects);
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
            !node.is("Constant") || node.outputs.iter().any(|&value| self.is_used(value))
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
        let sketches =
            (is_drawable && drawn.len() < MAX_DRAWINGS && !drawn.contains(&kind)).then(|| {
                (
                    Sketch::of(self, removed, &old),
                    Sketch::of(self, added, &new),
                )
            });
        self.journal
            .drawn
            .extend(sketches.is_some().then(|| kind.clone()));
        let [n_removed, n_added] =
            [removed, added].map(|nodes| nodes.iter().filter(|node| !node.is("Constant")).count());
        self.journal.changes.push(Change {
            origins,
            kind,
            n_removed,
            n_added,
            sketches,
        });
    }

    /// Drops whichever of `values` nothing reads, and then what only they needed.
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

    /// Takes back what a rewrite emitted before it gave up. It must not have replaced anything.
    pub(crate) fn abandon(&mut self) {
        if !self.journal.created.is_empty() {
            let created = take(&mut self.journal.created);
            self.prune(created);
            (self.journal.added, self.journal.removed) = (Vec::new(), Vec::new());
        }
    }

    /// A new node takes the name of an old one of its type, and else only the source of the first that was removed.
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
                // The older exporter's names are scopes, and the scope is the only link to the source.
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
        (stored.name, stored.op, stored.attributes) =
            (name, node.stored.op.clone(), node.stored.attributes.clone());
        stored.metadata.retain(|entry| entry.key() != REPLACES);
        let labels = origins
            .iter()
            .filter_map(|&origin| self.journal.labels.get(origin))
            .join("\n");
        stored
            .metadata
            .extend((!labels.is_empty()).then(|| Entry::of(REPLACES, labels)));
        self.edit_node(id, |node| {
            (node.stored, node.origins) = (stored.into(), origins.to_vec())
        });
    }
}

/// `2 Mul, Add`, with the commonest first.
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

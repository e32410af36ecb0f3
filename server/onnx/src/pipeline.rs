//! Runs passes until none of them changes the graph any more.

use std::mem::{swap, take};

use crate::change::Change;
use crate::error::Error;
use crate::graph::Graph;
use crate::model::Model;
use crate::node::Node;
use crate::op::Op;
use crate::passes::{Pass, Rewrite};

const MAX_ROUNDS: usize = 10;

/// Follows long work, and can cancel it.
pub trait Watcher {
    fn is_cancelled(&self) -> bool {
        false
    }

    fn describe(&self, _activity: &str) {}
}

pub struct Unwatched;

impl Watcher for Unwatched {}

struct Pipeline<'a> {
    passes: &'a [&'a Pass],
    watcher: &'a dyn Watcher,
    /// The changes of each pass.
    changes: Vec<Vec<Change>>,
    /// The kinds of change that have been drawn for each pass.
    drawn: Vec<Vec<String>>,
}

impl Model {
    /// Runs `passes`, and returns the changes of each pass. A pass that needs a newer opset makes
    /// no changes.
    pub fn tune(
        &mut self,
        passes: &[&Pass],
        watcher: &dyn Watcher,
    ) -> Result<Vec<Vec<Change>>, Error> {
        self.graph.journal.labels = self
            .origins()
            .iter()
            .map(|origin| origin.label().to_owned())
            .collect();
        let changes = vec![Vec::new(); passes.len()];
        let drawn = vec![Vec::new(); passes.len()];
        let mut pipeline = Pipeline {
            passes,
            watcher,
            changes,
            drawn,
        };
        pipeline.run(&mut self.graph, None)?;
        for (pass, changes) in passes.iter().zip(&pipeline.changes) {
            if pass.is_lossy && !changes.is_empty() {
                self.mark_lossy(pass.name);
            }
        }
        Ok(pipeline.changes)
    }
}

impl Pipeline<'_> {
    /// Tunes a graph and its bodies, and returns whether anything changed.
    ///
    /// For a body, `owners` are the origins of the main graph's node that contains the body. Every
    /// change in the body is attributed to those origins.
    fn run(&mut self, graph: &mut Graph, owners: Option<&[usize]>) -> Result<bool, Error> {
        // The general passes run first, until they change nothing more, so that the lossy passes
        // and the passes for one target see a simplified graph.
        let mut has_changed = self.settle(graph, owners, |pass| !pass.is_late())?;
        // Before IR 4, a body cannot have initializers of its own, which many passes add.
        let can_tune_bodies = graph.ir_version >= 4;
        let has_new_bodies = graph.edit_bodies(&mut |owner, body| {
            body.journal.labels = body
                .nodes()
                .map(|node| node.stored.name().to_owned())
                .collect();
            Ok(can_tune_bodies
                && owner.is([Op::If, Op::Loop, Op::Scan])
                && self.run(body, owners.or(Some(&owner.origins)))?)
        })?;
        if has_new_bodies || self.passes.iter().any(|pass| pass.is_late()) {
            has_changed |= self.settle(graph, owners, |_| true)?;
        }
        Ok(has_changed || has_new_bodies)
    }

    /// Repeats the passes that `is_due` accepts until none changes anything, and returns whether
    /// any did.
    fn settle(
        &mut self,
        graph: &mut Graph,
        owners: Option<&[usize]>,
        is_due: fn(&Pass) -> bool,
    ) -> Result<bool, Error> {
        for round in 0..MAX_ROUNDS {
            let mut has_changed = false;
            for (index, pass) in self.passes.iter().enumerate() {
                if is_due(pass) && pass.can_run(graph.opset) {
                    has_changed |= self.apply(index, graph, owners)?;
                }
            }
            if !has_changed {
                return Ok(round > 0);
            }
            graph.infer_all()?;
        }
        Ok(true)
    }

    /// Runs the pass at `index` once, and returns whether it changed anything.
    fn apply(
        &mut self,
        index: usize,
        graph: &mut Graph,
        owners: Option<&[usize]>,
    ) -> Result<bool, Error> {
        if self.watcher.is_cancelled() {
            return Err(Error::cancelled());
        }
        self.watcher.describe(self.passes[index].name);
        swap(&mut graph.journal.drawn, &mut self.drawn[index]);
        match self.passes[index].rewrite {
            Rewrite::Node(rewrite) => graph.sweep(rewrite),
            Rewrite::Graph(rewrite) => rewrite(graph),
        }
        swap(&mut graph.journal.drawn, &mut self.drawn[index]);
        let mut changes = take(&mut graph.journal.changes);
        if let Some(owners) = owners {
            for change in &mut changes {
                change.origins = owners.to_vec();
            }
        }
        let has_changed = !changes.is_empty();
        self.changes[index].extend(changes);
        Ok(has_changed)
    }
}

impl Graph {
    /// Calls `rewrite` on each node, producers first. `rewrite` returns `Some` if it changed the
    /// graph, and `None` if the node does not match.
    pub(crate) fn sweep(&mut self, mut rewrite: impl FnMut(&mut Self, &Node) -> Option<()>) {
        // `order` fails only on a cycle. Loading refuses a model with a cycle, and saving would
        // report any cycle that a pass made.
        for id in self.order().unwrap_or_default() {
            let Some(node) = self.node(id) else { continue };
            let n_spare_bytes = self.n_spare_bytes;
            if rewrite(self, &node).is_some() {
                self.commit();
            } else {
                self.abandon();
                self.n_spare_bytes = n_spare_bytes;
            }
        }
    }
}

//! Runs passes until none finds anything.

use std::mem::{swap, take};

use crate::change::Change;
use crate::error::Error;
use crate::graph::Graph;
use crate::model::Model;
use crate::node::Node;
use crate::passes::{Pass, Rewrite};

const MAX_ROUNDS: usize = 10;

/// Whoever waits for long work.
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
    /// For each pass, its changes and the kinds of them that have been drawn.
    changes: Vec<Vec<Change>>,
    drawn: Vec<Vec<String>>,
}

impl Model {
    /// Gives each pass's changes. A pass that the opset does not allow makes none.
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
    /// Whether anything changed. A change in a body counts as one of `owners`, the main graph's node around it.
    fn run(&mut self, graph: &mut Graph, owners: Option<&[usize]>) -> Result<bool, Error> {
        // The general passes settle first, so that those for one target, and the lossy ones, see a tidy graph.
        let mut has_changed = self.settle(graph, owners, |pass| !pass.is_late())?;
        // Before IR 4, a body has no room for initializers of its own.
        let is_open = graph.ir_version >= 4;
        let has_new_bodies = graph.edit_bodies(&mut |owner, body| {
            body.journal.labels = body
                .nodes()
                .map(|node| node.stored.name().to_owned())
                .collect();
            Ok(is_open
                && owner.is("If Loop Scan")
                && self.run(body, owners.or(Some(&owner.origins)))?)
        })?;
        if has_new_bodies || self.passes.iter().any(|pass| pass.is_late()) {
            has_changed |= self.settle(graph, owners, |_| true)?;
        }
        Ok(has_changed || has_new_bodies)
    }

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
            Rewrite::Missing => {}
        }
        swap(&mut graph.journal.drawn, &mut self.drawn[index]);
        let mut changes = take(&mut graph.journal.changes);
        if let Some(owners) = owners {
            changes
                .iter_mut()
                .for_each(|change| change.origins = owners.to_vec());
        }
        let has_changed = !changes.is_empty();
        self.changes[index].extend(changes);
        Ok(has_changed)
    }
}

impl Graph {
    /// Offers `rewrite` each node, producers first. It gives `Some` if it changed the graph.
    pub(crate) fn sweep(&mut self, mut rewrite: impl FnMut(&mut Self, &Node) -> Option<()>) {
        // Loading refuses a cycle, and saving would.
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

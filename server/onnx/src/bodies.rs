//! The bodies of If, Loop and Scan, each treated as a graph of its own.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use crate::error::Error;
use crate::graph::{Graph, Value};
use crate::limits::SMALL_BYTES;
use crate::node::Node;
use crate::proto::{self, Attribute};

impl Graph {
    /// Builds the graph of one of `owner`'s bodies. The values that the body reads from this graph
    /// become the body's inputs.
    pub(crate) fn body(&self, owner: &Node, stored: proto::Graph) -> Result<Self, Error> {
        let Self {
            opset,
            ir_version,
            n_spare_bytes,
            ..
        } = *self;
        let mut body = Self {
            opset,
            ir_version,
            n_spare_bytes,
            depth: self.depth + 1,
            folder: self.folder.clone(),
            names: self.names.clone(),
            // A body may never run, so the facts that it proves about sizes go into a copy, and
            // never reach the outer graph.
            forced: self.forced.clone(),
            values: vec![Value::default()],
            ..Self::default()
        };
        let own: HashSet<_> = stored.defined().collect();
        let outer = owner
            .captures
            .iter()
            .copied()
            .filter(|&id| !own.contains(&*self[id].name))
            .collect_vec();
        let mut ids = HashMap::default();
        for &id in &outer {
            let name = self[id].name.clone();
            let fact = self[id].fact.clone();
            ids.insert(
                name.clone(),
                body.push_value(Value {
                    name,
                    fact,
                    is_input: true,
                    ..Value::default()
                }),
            );
        }
        body.fill(stored, ids)?;
        Ok(body)
    }

    /// Calls `edit` on each body, with the node that owns the body. `edit` returns whether it
    /// changed the body. This function returns whether any body changed.
    pub(crate) fn edit_bodies(
        &mut self,
        edit: &mut dyn FnMut(&Node, &mut Self) -> Result<bool, Error>,
    ) -> Result<bool, Error> {
        let owners = self
            .nodes()
            .filter(|node| node.has_bodies())
            .cloned()
            .collect_vec();
        let mut has_changed = false;
        for owner in owners {
            let mut stored = proto::Node::clone(&owner.stored);
            let mut is_edited = false;
            for original in stored.attributes.iter_mut().flat_map(Attribute::bodies_mut) {
                let mut body = self.body(&owner, original.clone())?;
                body.copy_small_constants(self, &owner);
                if edit(&owner, &mut body)? {
                    *original = body.write()?;
                    is_edited = true;
                    self.names = body.names;
                    self.n_spare_bytes = body.n_spare_bytes;
                }
            }
            if is_edited {
                self.store_bodies(&owner, stored);
                has_changed = true;
            }
        }
        Ok(has_changed)
    }

    /// Copies the small constants that this body reads from `outer`, because passes need the values
    /// of scalars and shapes. Weights stay outside, so that none is stored twice.
    fn copy_small_constants(&mut self, outer: &Self, owner: &Node) {
        let mut constants = HashMap::default();
        for &id in &owner.captures {
            if let Some(tensor) = outer.constant(id)
                && tensor.n_bytes() <= SMALL_BYTES
            {
                constants.insert(&outer[id].name, tensor);
            }
        }
        let declared: HashSet<_> = self
            .shell
            .inputs
            .iter()
            .map(|input| input.name().to_owned())
            .collect();
        for id in self.value_ids() {
            let is_captured = self[id].is_input && !declared.contains(&self[id].name);
            let can_copy =
                is_captured && self.is_used(id) && !self.is_pinned(id) && self.ir_version >= 4;
            if can_copy && let Some(&tensor) = constants.get(&self[id].name) {
                let copy = self.add_constant(tensor.clone());
                self.redirect(id, copy);
            }
        }
        self.abandon();
    }

    /// Stores the edited bodies in `owner`, and releases the outer values that they no longer read.
    fn store_bodies(&mut self, owner: &Node, stored: proto::Node) {
        let bodies = stored.attributes.iter().flat_map(Attribute::bodies);
        let read: HashSet<_> = bodies.flat_map(proto::Graph::captured).collect();
        let (kept, freed): (Vec<_>, Vec<_>) = owner
            .captures
            .iter()
            .partition(|&&id| read.contains(&*self[id].name));
        for id in freed {
            let users = &mut self[id].users;
            if let Some(index) = users.iter().position(|&user| user == owner.id) {
                users.remove(index);
            }
        }
        self.edit_node(owner.id, |node| {
            node.captures = kept;
            node.stored = Arc::new(stored);
        });
    }
}

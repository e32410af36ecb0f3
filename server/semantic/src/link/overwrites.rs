//! Follows written tensors forwards, into the calls that took them before the write.

use foldhash::HashSet;

use super::call_graph::CallGraph;
use super::call_sites::{CallId, CallSites};
use super::layers::is_transparent;
use super::visits::{Direction, Visits};
use super::{Fates, FileLine, Files, FunctionRef, NodeRef, Use};
use crate::summary::{Node, NodeId};

pub(super) struct Overwrites<'a> {
    pub(super) files: Files<'a>,
    pub(super) sites: &'a CallSites<'a>,
    pub(super) calls: &'a CallGraph,
    pub(super) visits: &'a Visits,
    pub(super) fates: &'a mut Fates,
}

impl Overwrites<'_> {
    /// Adds the overwritten inputs to the fates.
    pub(super) fn find(mut self) {
        let functions = self.files.functions();
        let mut pending: Vec<_> = functions.map(|(function, _)| function).collect();
        while let Some(caller) = pending.pop() {
            for node in self.files.function(caller).nodes.clone() {
                if let Some(call) = self.sites.id(NodeRef::new(caller.file, NodeId(node))) {
                    self.follow_into(call, &mut pending);
                }
            }
        }
    }

    /// Marks the parameters to which `call` passes a tensor that is written to later. A function
    /// with a newly marked parameter is added to `pending`.
    fn follow_into(&mut self, call: CallId, pending: &mut Vec<FunctionRef>) {
        let targets = self.calls.targets(call);
        if targets.functions.is_empty() && !targets.is_unknown {
            return;
        }
        let caller = targets.caller(call);
        for argument in self.sites.arguments(call) {
            let Some(site) = self.write_after(self.sites.site(call).at, argument.node) else {
                continue;
            };
            if targets.is_unknown {
                self.fates.overwritten_unknown_inputs.push(site);
            }
            for &function in &targets.functions {
                let parameters = &self.files.function(function).parameters;
                for index in self
                    .sites
                    .signature(function)
                    .filled_by(caller.slot(argument.slot))
                {
                    let parameter = NodeRef::new(function.file, parameters[index].node);
                    let earlier = self.fates.overwritten_inputs.insert(parameter, site);
                    if earlier.is_none() {
                        pending.push(function);
                    }
                }
            }
        }
    }

    /// Where the memory of `tensor` is written to after `call`.
    fn write_after(&self, call: NodeRef, tensor: NodeId) -> Option<FileLine> {
        let mut pending = vec![tensor];
        let mut seen = HashSet::default();
        while let Some(node) = pending.pop() {
            let at = NodeRef::new(call.file, node);
            if !seen.insert(node) {
                continue;
            }
            let later = [Direction::Outwards, Direction::Inwards]
                .into_iter()
                .filter_map(|direction| self.visits.write(direction, at))
                .find(|write| write.horizon > call.node);
            if let Some(write) = later {
                return Some(write.site);
            }
            if let Some(&site) = self.fates.overwritten_inputs.get(&at) {
                return Some(site);
            }
            match self.files.node(at) {
                Node::Either(all) | Node::Container(all) => pending.extend(all),
                Node::View(input)
                | Node::Reordered(input)
                | Node::Contiguous(input)
                | Node::Narrowed { value: input, .. } => pending.push(*input),
                // Any method may write to an attribute, at any time.
                Node::Attribute(_, name) => {
                    if let Some(&site) = self.fates.of_attributes.get(&(Use::Write, name.clone())) {
                        return Some(site);
                    }
                }
                Node::Call(inner) if self.may_return_its_input(at) => {
                    pending.extend(inner.arguments.iter().map(|(_, node)| *node))
                }
                _ => {}
            }
        }
        None
    }

    fn may_return_its_input(&self, at: NodeRef) -> bool {
        self.sites.id(at).is_some_and(|call| {
            let mut layers = self.calls.targets(call).layers.iter();
            layers.any(|class| is_transparent(class, Use::Write))
        })
    }
}

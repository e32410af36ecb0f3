//! The profile as a tree of modules, for a flame graph.

use std::cmp::Reverse;

use hotfuse_profile::{Profile, SpanKind, Symbol};
use hotfuse_syntax::TextRange;
use serde::{Deserialize, Serialize};

use crate::align::Origin;
use crate::attribute::function_name;
use crate::contexts::{ContextId, Contexts, Link, PlaceKey};
use crate::cost::Cost;
use crate::files::{SourceFile, path_components};

/// Deeper nodes are folded into their parent, so that runaway recursion stays drawable.
const MAX_DEPTH: usize = 64;

#[derive(Debug, Serialize, Deserialize)]
pub struct Flame {
    /// The node's name, which is empty for [`FlameKind::Root`] and [`FlameKind::OutsideModules`].
    pub name: String,
    pub kind: FlameKind,
    /// The index of the file and the range that made the call, if that file was checked.
    pub caller: Option<(usize, TextRange)>,
    /// The cost of this node, including the cost of its children.
    pub cost: Cost,
    /// The node's children, the most expensive first.
    pub children: Vec<Flame>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FlameKind {
    /// The whole profile.
    Root,
    /// The work that no module's call covers, in a profile that records modules.
    OutsideModules,
    Module,
    Function,
    Operator,
}

impl Flame {
    pub(crate) fn new(
        profile: &Profile,
        contexts: &Contexts<'_>,
        files: &[SourceFile],
        costs: impl Iterator<Item = (ContextId, Symbol, Cost)>,
    ) -> Self {
        let has_modules = profile
            .spans()
            .any(|(_, span)| span.kind == SpanKind::Module);
        let mut root = Self::leaf(String::new(), FlameKind::Root, None);
        for (context, op, cost) in costs {
            let (mut path, caller) = Self::path_to(context, profile, contexts, files, has_modules);
            if path.is_empty() && has_modules {
                path.push(Self::leaf(String::new(), FlameKind::OutsideModules, None));
            }
            path.truncate(MAX_DEPTH);
            path.push(Self::leaf(
                profile.text(op).to_owned(),
                FlameKind::Operator,
                caller,
            ));
            root.add(path, cost);
        }
        root.sort();
        root
    }

    /// The nodes that lead from the root to `context`, and the place that called the operator
    /// beneath those nodes.
    fn path_to(
        context: ContextId,
        profile: &Profile,
        contexts: &Contexts<'_>,
        files: &[SourceFile],
        has_modules: bool,
    ) -> (Vec<Self>, Option<(usize, TextRange)>) {
        let links: Vec<_> = contexts.chain(context).collect();
        let mut path = Vec::new();
        let mut caller = None;
        for link in links.into_iter().rev() {
            if let Some(name) = link.module_name() {
                path.push(Self::leaf(name, FlameKind::Module, caller.take()));
            }
            match link {
                Link::Source(function, origin) => {
                    let module = &files[function.file_idx].module;
                    // To a reader, a module and its `forward` are one thing, so they share a node.
                    if !(has_modules && module.function(function.id).name == "forward") {
                        let name = function_name(module, function.id);
                        path.push(Self::leaf(name, FlameKind::Function, caller));
                    }
                    caller = match origin {
                        Origin::Function => None,
                        _ => Some((
                            function.file_idx,
                            PlaceKey { function, origin }.range(files),
                        )),
                    };
                }
                // A profile without modules would give a flat tree, so the frames of libraries
                // become nodes too.
                Link::Unchecked(frame) if !has_modules => {
                    if let Some(frame) = profile.frame(frame) {
                        let file_name = path_components(frame.path).pop().unwrap_or_default();
                        let name = format!("{} ({file_name})", frame.function);
                        path.push(Self::leaf(name, FlameKind::Function, caller.take()));
                    }
                }
                Link::Module(..) | Link::Unchecked(_) | Link::Root => {}
            }
        }
        (path, caller)
    }

    fn leaf(name: String, kind: FlameKind, caller: Option<(usize, TextRange)>) -> Self {
        Self {
            name,
            kind,
            caller,
            cost: Cost::default(),
            children: Vec::new(),
        }
    }

    fn add(&mut self, path: Vec<Self>, cost: Cost) {
        let mut node = self;
        node.cost += cost;
        for next in path {
            let known = node
                .children
                .iter()
                .position(|child| child.name == next.name && child.caller == next.caller);
            let index = known.unwrap_or_else(|| {
                node.children.push(next);
                node.children.len() - 1
            });
            node = &mut node.children[index];
            node.cost += cost;
        }
    }

    fn sort(&mut self) {
        self.children.sort_by_cached_key(|child| {
            (
                Reverse(child.cost.compute()),
                child.name.clone(),
                child.caller,
            )
        });
        for child in &mut self.children {
            child.sort();
        }
    }
}

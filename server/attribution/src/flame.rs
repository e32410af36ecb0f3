//! The profile as a tree of modules, for a flame graph.

use std::cmp::Reverse;

use hotfuse_profile::{Profile, SpanKind, Symbol};
use hotfuse_syntax::TextRange;
use serde::{Deserialize, Serialize};

use crate::align::Origin;
use crate::attribute::{extent, function_name};
use crate::contexts::{ContextId, Contexts, Link};
use crate::cost::Cost;
use crate::files::{SourceFile, path_components};

/// Deeper nodes are folded into their parent, so that runaway recursion stays drawable.
const MAX_DEPTH: usize = 64;

#[derive(Debug, Serialize, Deserialize)]
pub struct Flame {
    pub name: String,
    pub kind: FlameKind,
    /// The file's index and the place that made the call, where that was checked.
    pub caller: Option<(usize, TextRange)>,
    /// With its children's.
    pub cost: Cost,
    /// Dearest first.
    pub children: Vec<Flame>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FlameKind {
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
        let mut root = Self::leaf("all".to_owned(), FlameKind::Function, None);
        for (context, op, cost) in costs {
            let mut links: Vec<_> = contexts.chain(context).collect();
            links.reverse();
            let mut path = Vec::new();
            let mut caller = None;
            for link in links {
                match link {
                    Link::Module(..) => path.extend(
                        link.module_name()
                            .map(|name| Self::leaf(name, FlameKind::Module, caller.take())),
                    ),
                    Link::Source((file_idx, id), origin) => {
                        let module = &files[file_idx].module;
                        // A module and its `forward` are one thing to a reader.
                        if !(has_modules && module.function(id).name == "forward") {
                            path.push(Self::leaf(
                                function_name(module, id),
                                FlameKind::Function,
                                caller,
                            ));
                        }
                        caller = (origin != Origin::Function)
                            .then(|| (file_idx, extent(module, id, origin).0));
                    }
                    Link::Unchecked(frame) if !has_modules => {
                        let Some(frame) = profile.frame(frame) else {
                            continue;
                        };
                        let name = format!(
                            "{} ({})",
                            frame.function,
                            path_components(frame.path).pop().unwrap_or_default()
                        );
                        path.push(Self::leaf(name, FlameKind::Function, caller.take()));
                    }
                    Link::Unchecked(_) | Link::Root => {}
                }
            }
            if path.is_empty() && has_modules {
                path.push(Self::leaf(
                    "outside any module".to_owned(),
                    FlameKind::Function,
                    None,
                ));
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
        for step in path {
            let known = node
                .children
                .iter()
                .position(|child| child.name == step.name && child.caller == step.caller);
            let index = known.unwrap_or_else(|| {
                node.children.push(step);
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
        self.children.iter_mut().for_each(Self::sort);
    }
}

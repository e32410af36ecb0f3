//! Joins the summaries of all files: resolves imports, classes and calls, and follows tensors across them.

mod call_graph;
mod classes;
mod modules;
mod objects;
mod uses;

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

pub(crate) use self::classes::Hierarchy;
pub(crate) use self::modules::Modules;
use self::objects::Resolver;
pub(crate) use self::objects::{Object, layer_class};
pub(crate) use self::uses::Fates;
pub use self::uses::Use;
use crate::mode::Mode;
use crate::model::ProjectFile;
use crate::summary::{Function, Name, Node, NodeId, Summary};

pub(crate) type FileId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct NodeRef {
    pub(crate) file: FileId,
    pub(crate) node: NodeId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct FunctionRef {
    pub(crate) file: FileId,
    pub(crate) index: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ClassRef {
    pub(crate) file: FileId,
    pub(crate) index: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Site {
    pub(crate) file: FileId,
    pub(crate) line: u32,
}

/// The summaries, by [`FileId`].
#[derive(Clone, Copy)]
pub(crate) struct Files<'a>(pub(crate) &'a [ProjectFile]);

impl<'a> Files<'a> {
    pub(crate) fn iter(self) -> impl Iterator<Item = (FileId, &'a Summary)> {
        (0..).zip(self.0.iter().map(|file| &*file.summary))
    }

    pub(crate) fn summary(self, file: FileId) -> &'a Summary {
        &self.0[file as usize].summary
    }

    pub(crate) fn node(self, at: NodeRef) -> &'a Node {
        self.summary(at.file).node(at.node)
    }

    pub(crate) fn function(self, function: FunctionRef) -> &'a Function {
        &self.summary(function.file).functions[function.index as usize]
    }

    pub(crate) fn functions(self) -> impl Iterator<Item = (FunctionRef, &'a Function)> {
        self.iter().flat_map(|(file, summary)| {
            (0..)
                .zip(&summary.functions)
                .map(move |(index, function)| (FunctionRef { file, index }, function))
        })
    }
}

/// A store or a hook, with the objects that it may be made on.
#[derive(Debug)]
pub(crate) struct Change {
    pub(crate) owners: Arc<[Object]>,
    /// `norm`, where the source names the owner as `block.norm`.
    pub(crate) through: Option<Name>,
    /// Whether what it stores is certain to be no tensor.
    pub(crate) stores_number: bool,
    pub(crate) site: Site,
}

/// What follows from all the summaries together.
#[derive(Debug, Default)]
pub(crate) struct Linked {
    pub(crate) modules: Modules,
    pub(crate) hierarchy: Hierarchy,
    pub(crate) named_stores: HashMap<Name, Vec<Change>>,
    /// Those whose attribute's name is computed.
    pub(crate) unnamed_stores: Vec<Change>,
    pub(crate) hooks: Vec<Change>,
    /// Where each file first asks for a mode.
    pub(crate) modes: HashMap<Mode, Vec<Site>>,
    /// The files that bind each top-level name.
    pub(crate) globals: HashMap<Name, Vec<FileId>>,
    /// The parameters that are certain to be no tensors.
    pub(crate) number_parameters: HashSet<NodeRef>,
    pub(crate) fates: Fates,
}

impl Linked {
    pub(crate) fn new(files: Files<'_>) -> Self {
        let modules = Modules::new(files);
        let mut resolver = Resolver::new(files, &modules);
        let calls = call_graph::build(files, &mut resolver);
        let mut linked = Self {
            fates: Fates::new(files, &calls, &mut resolver),
            ..Self::default()
        };
        for (file, summary) in files.iter() {
            linked.add_changes(file, summary, &mut resolver);
            for &(mode, line) in &summary.modes {
                linked
                    .modes
                    .entry(mode)
                    .or_default()
                    .push(Site { file, line });
            }
            for name in summary.globals.keys() {
                linked.globals.entry(name.clone()).or_default().push(file);
            }
            for parameter in summary
                .functions
                .iter()
                .flat_map(|function| &function.parameters)
            {
                let at = NodeRef {
                    file,
                    node: parameter.node,
                };
                if resolver.is_number(at) {
                    linked.number_parameters.insert(at);
                }
            }
        }
        Self {
            hierarchy: resolver.hierarchy,
            modules,
            ..linked
        }
    }

    fn add_changes(&mut self, file: FileId, summary: &Summary, resolver: &mut Resolver<'_>) {
        let through = |owner: NodeId| match summary.node(owner) {
            Node::Attribute(_, name) => Some(name.clone()),
            _ => None,
        };
        for store in summary.stores.iter().filter(|store| !store.is_addition) {
            let change = Change {
                owners: resolver.objects(NodeRef {
                    file,
                    node: store.owner,
                }),
                through: through(store.owner),
                stores_number: resolver.is_number(NodeRef {
                    file,
                    node: store.value,
                }),
                site: Site {
                    file,
                    line: store.line,
                },
            };
            match &store.name {
                Some(name) => self
                    .named_stores
                    .entry(name.clone())
                    .or_default()
                    .push(change),
                None => self.unnamed_stores.push(change),
            }
        }
        for hook in &summary.hooks {
            let owners = resolver.objects(NodeRef {
                file,
                node: hook.owner,
            });
            self.hooks.push(Change {
                owners,
                through: through(hook.owner),
                stores_number: false,
                site: Site {
                    file,
                    line: hook.line,
                },
            });
        }
    }
}

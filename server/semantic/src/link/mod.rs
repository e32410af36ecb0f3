//! Joins the summaries of all files: resolves imports, classes and calls, and follows tensors
//! across them.

mod alterations;
mod call_graph;
mod call_sites;
mod classes;
mod evaluations;
mod fates;
mod layers;
mod members;
mod modules;
mod object;
mod overwrites;
mod refs;
mod resolver;
mod uses;
mod visits;

use foldhash::{HashMap, HashSet};

pub(crate) use self::alterations::{Alteration, Alterations};
use self::call_sites::CallSites;
pub(crate) use self::classes::Hierarchy;
pub(crate) use self::fates::Fates;
pub use self::fates::Use;
pub(crate) use self::modules::Modules;
pub(crate) use self::object::{Object, Objects, Symbols, layer_class};
pub(crate) use self::refs::{ClassRef, FileId, FileLine, Files, FunctionRef, NodeRef};
use self::refs::{FunctionTable, NodeTable};
use self::resolver::Resolver;
use crate::mode::Mode;
use crate::summary::{Name, Node, NodeId, Summary};

/// What follows from all the summaries together.
#[derive(Debug, Default)]
pub(crate) struct Linked {
    pub(crate) modules: Modules,
    pub(crate) hierarchy: Hierarchy,
    pub(crate) named_stores: HashMap<Name, Alterations>,
    /// The stores whose attribute's name is computed, as in `setattr(owner, key, value)`.
    pub(crate) unnamed_stores: Alterations,
    pub(crate) hooks: Vec<Alteration>,
    /// Where each file first asks for a mode.
    pub(crate) modes: HashMap<Mode, Vec<FileLine>>,
    /// The files that bind each top-level name.
    pub(crate) globals: HashMap<Name, Vec<FileId>>,
    /// The parameters that are certain to be no tensors.
    pub(crate) number_parameters: HashSet<NodeRef>,
    /// The top-level names that some file binds to anything but the package of the same name.
    pub(crate) reused_names: HashSet<Name>,
    pub(crate) symbols: Symbols,
    pub(crate) fates: Fates,
}

impl Linked {
    pub(crate) fn new(files: Files<'_>) -> Self {
        let modules = Modules::new(files);
        let sites = CallSites::new(files);
        let mut resolver = Resolver::new(files, &modules, &sites);
        let calls = call_graph::build(files, &sites, &mut resolver);
        let mut linked = Self {
            fates: Fates::new(files, &sites, &calls, &mut resolver),
            ..Self::default()
        };
        for (file, summary) in files.iter() {
            linked.add_alterations(file, summary, &mut resolver);
            for &(mode, line) in &summary.modes {
                linked
                    .modes
                    .entry(mode)
                    .or_default()
                    .push(FileLine::new(file, line));
            }
            for (name, &value) in &summary.globals {
                if !summary.is_import_of(value, name) {
                    linked.reused_names.insert(name.clone());
                }
                linked.globals.entry(name.clone()).or_default().push(file);
            }
            for parameter in summary
                .functions
                .iter()
                .flat_map(|function| &function.parameters)
            {
                let at = NodeRef::new(file, parameter.node);
                if resolver.is_number(at) {
                    linked.number_parameters.insert(at);
                }
            }
        }
        Self {
            hierarchy: resolver.hierarchy,
            symbols: resolver.symbols,
            modules,
            ..linked
        }
    }

    fn add_alterations(&mut self, file: FileId, summary: &Summary, resolver: &mut Resolver<'_>) {
        let through = |owner: NodeId| match summary.node(owner) {
            Node::Attribute(_, name) => Some(name.clone()),
            _ => None,
        };
        for store in summary.stores.iter().filter(|store| !store.is_addition) {
            let alteration = Alteration {
                owners: resolver.objects(NodeRef::new(file, store.owner)),
                through: through(store.owner),
                stores_number: resolver.is_number(NodeRef::new(file, store.value)),
                site: FileLine::new(file, store.line),
            };
            match &store.name {
                Some(name) => self
                    .named_stores
                    .entry(name.clone())
                    .or_default()
                    .push(alteration),
                None => self.unnamed_stores.push(alteration),
            }
        }
        for hook in &summary.hooks {
            let owners = resolver.objects(NodeRef::new(file, hook.owner));
            self.hooks.push(Alteration {
                owners,
                through: through(hook.owner),
                stores_number: false,
                site: FileLine::new(file, hook.line),
            });
        }
    }
}

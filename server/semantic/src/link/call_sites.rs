//! All calls and all signatures of the project, in compact tables.
//!
//! Linking matches arguments with parameters tens of millions of times in a large project. These
//! tables let it do so without comparing text, and without visiting the summaries.

use std::ops::Range;

use super::object::{Symbol, Symbols};
use super::{Files, FunctionRef, FunctionTable, NodeRef, NodeTable};
use crate::summary::{self, Call, Function, Node, NodeId};

/// A call's position in [`CallSites`].
pub(super) type CallId = u32;

pub(super) struct CallSites<'a> {
    files: Files<'a>,
    sites: Vec<CallSite>,
    ids: NodeTable<Option<CallId>>,
    arguments: Vec<Argument>,
    signatures: FunctionTable<Signature>,
    keywords: Symbols,
}

pub(super) struct CallSite {
    pub(super) at: NodeRef,
    /// The positions of the call's arguments among those of all calls.
    pub(super) arguments: Range<u32>,
}

#[derive(Clone, Copy)]
pub(super) struct Argument {
    pub(super) slot: Slot,
    pub(super) node: NodeId,
}

/// A [`summary::Slot`] with its keyword interned.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Slot {
    Position(u32),
    Keyword(Symbol),
    Spread,
}

#[derive(Clone, Default)]
pub(super) struct Signature {
    /// Whether the first parameter is `self` or `cls`, which callers do not pass.
    is_bound: bool,
    parameters: Box<[Parameter]>,
}

#[derive(Clone)]
struct Parameter {
    keyword: Symbol,
    is_variadic: bool,
}

impl<'a> CallSites<'a> {
    pub(super) fn new(files: Files<'a>) -> Self {
        let mut sites = Self {
            files,
            sites: Vec::new(),
            ids: NodeTable::new(files),
            arguments: Vec::new(),
            signatures: FunctionTable::new(files),
            keywords: Symbols::default(),
        };
        for (owner, function) in files.functions() {
            sites.signatures[owner] = Signature::new(function, &mut sites.keywords);
            for (node, call) in files.summary(owner.file).calls_in(function) {
                sites.push(NodeRef::new(owner.file, node), call);
            }
        }
        sites
    }

    fn push(&mut self, at: NodeRef, call: &Call) {
        let start = self.arguments.len() as u32;
        for (slot, node) in &call.arguments {
            let slot = match slot {
                summary::Slot::Position(position) => Slot::Position(*position),
                summary::Slot::Keyword(name) => Slot::Keyword(self.keywords.intern(name)),
                summary::Slot::Spread => Slot::Spread,
            };
            self.arguments.push(Argument { slot, node: *node });
        }
        self.ids[at] = Some(self.sites.len() as CallId);
        self.sites.push(CallSite {
            at,
            arguments: start..self.arguments.len() as u32,
        });
    }

    /// Every call, in the order of the files and of their functions.
    pub(super) fn iter(&self) -> impl Iterator<Item = (CallId, NodeRef, &'a Call)> {
        (0..).zip(&self.sites).map(|(id, site)| {
            let Node::Call(call) = self.files.node(site.at) else {
                unreachable!("only calls are listed");
            };
            (id, site.at, &**call)
        })
    }

    /// The call that the node `at` stands for, if the node is a call.
    pub(super) fn id(&self, at: NodeRef) -> Option<CallId> {
        self.ids[at]
    }

    pub(super) fn site(&self, call: CallId) -> &CallSite {
        &self.sites[call as usize]
    }

    pub(super) fn arguments(&self, call: CallId) -> &[Argument] {
        let Range { start, end } = self.site(call).arguments;
        &self.arguments[start as usize..end as usize]
    }

    /// The number of arguments in all calls together.
    pub(super) fn n_arguments(&self) -> usize {
        self.arguments.len()
    }

    pub(super) fn signature(&self, function: FunctionRef) -> &Signature {
        &self.signatures[function]
    }

    pub(super) fn keyword(&self, keyword: Symbol) -> &str {
        self.keywords.name(keyword)
    }
}

impl Signature {
    fn new(function: &Function, keywords: &mut Symbols) -> Self {
        let parameters = function.parameters.iter().map(|parameter| Parameter {
            keyword: keywords.intern(&parameter.name),
            is_variadic: parameter.is_variadic,
        });
        Self {
            is_bound: function.is_bound,
            parameters: parameters.collect(),
        }
    }

    /// Whether an argument in `slot` may fill the parameter at `index`, which counts `self` too.
    pub(super) fn may_fill(&self, slot: Slot, index: u32) -> bool {
        let Some(position) = index.checked_sub(u32::from(self.is_bound)) else {
            return false;
        };
        let parameter = &self.parameters[index as usize];
        match slot {
            Slot::Position(given) => given == position || parameter.is_variadic && given > position,
            Slot::Keyword(keyword) => {
                keyword == parameter.keyword || parameter.is_variadic && !self.names(keyword)
            }
            Slot::Spread => true,
        }
    }

    /// The indices of the parameters that an argument in `slot` may fill.
    pub(super) fn filled_by(&self, slot: Slot) -> impl Iterator<Item = usize> {
        (0..self.parameters.len()).filter(move |&index| self.may_fill(slot, index as u32))
    }

    fn names(&self, keyword: Symbol) -> bool {
        let mut parameters = self.parameters.iter();
        parameters.any(|parameter| parameter.keyword == keyword)
    }
}

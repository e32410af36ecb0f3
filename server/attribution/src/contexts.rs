//! Gives each span its context: the chain of modules and source places that led to it.

use foldhash::HashSet;
use hotfuse_profile::{Profile, SpanId, SpanKind, Symbol};
use hotfuse_python::FunctionId;
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use crate::align::{Origin, module_class};
use crate::files::is_torch;
use crate::ledger::is_unit;
use crate::locate::{Located, Locator};

pub(crate) type FunctionKey = (usize, FunctionId);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Link<'a> {
    Root,
    /// By its class.
    Module(&'a str),
    Source(FunctionKey, Origin),
    /// A frame outside the checked files, other than torch's own.
    Unchecked(Symbol),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ContextId(u32);

/// A tree of links, in which equal chains are one node.
pub(crate) struct Contexts<'a> {
    nodes: IndexSet<(ContextId, Link<'a>), foldhash::fast::RandomState>,
    of_span: Vec<ContextId>,
    stale: HashSet<FunctionKey>,
}

impl<'a> Contexts<'a> {
    pub(crate) fn new(profile: &'a Profile, mut locator: Locator<'a>) -> Self {
        let has_cost = spans_with_cost(profile);
        let mut contexts = Self {
            nodes: IndexSet::from_iter([(ContextId::default(), Link::Root)]),
            of_span: vec![ContextId::default(); has_cost.len()],
            stale: HashSet::default(),
        };
        let mut is_notable = foldhash::HashMap::default();
        let mut pending: Vec<_> = profile.roots().collect();
        while let Some(id) = pending.pop() {
            let span = profile.span(id);
            if !has_cost[id.index()] || is_unit(span.kind) {
                continue;
            }
            let located =
                if span.kind == SpanKind::Frame { locator.locate(id, &has_cost) } else { Vec::new() };
            let mut inner = contexts.of(id);
            if span.kind == SpanKind::Module {
                inner = contexts.extend(inner, Link::Module(module_class(profile.name(id))));
            } else if span.kind == SpanKind::Frame && !locator.is_checked(span.name) {
                let is_library = || {
                    profile
                        .frame(span.name)
                        .is_some_and(|frame| frame.path.ends_with(".py") && !is_torch(frame.path))
                };
                if *is_notable.entry(span.name).or_insert_with(is_library) {
                    inner = contexts.extend(inner, Link::Unchecked(span.name));
                }
            }
            for (position, child) in
                profile.children(id).enumerate().filter(|(_, child)| has_cost[child.index()])
            {
                contexts.of_span[child.index()] = match located.get(position) {
                    Some(Some((call, position))) => contexts.enter(inner, call, *position),
                    _ => inner,
                };
                pending.push(child);
            }
        }
        contexts
    }

    pub(crate) fn of(&self, span: SpanId) -> ContextId {
        self.of_span[span.index()]
    }

    /// From the innermost outwards.
    pub(crate) fn chain(&self, id: ContextId) -> impl Iterator<Item = Link<'a>> {
        let parent = |id: &ContextId| (id.0 > 0).then(|| self.nodes[id.0 as usize].0);
        std::iter::successors(Some(id), parent).map(|id| match self.nodes[id.0 as usize].1 {
            // One call that does not fit casts doubt on those that happen to.
            Link::Source(function, _) if self.is_stale(function) => Link::Source(function, Origin::Function),
            link => link,
        })
    }

    /// The source places of [`Self::chain`].
    pub(crate) fn places(&self, id: ContextId) -> impl Iterator<Item = (FunctionKey, Origin)> {
        self.chain(id).filter_map(|link| match link {
            Link::Source(function, origin) => Some((function, origin)),
            _ => None,
        })
    }

    pub(crate) fn is_stale(&self, function: FunctionKey) -> bool {
        self.stale.contains(&function)
    }

    fn enter(&mut self, outer: ContextId, located: &Located, position: usize) -> ContextId {
        let function = (located.file_idx, located.function);
        if located.origins.is_none() {
            self.stale.insert(function);
        }
        let origin = located.origins.as_ref().map_or(Origin::Function, |origins| origins[position]);
        self.extend(outer, Link::Source(function, origin))
    }

    fn extend(&mut self, outer: ContextId, link: Link<'a>) -> ContextId {
        ContextId(self.nodes.insert_full((outer, link)).0 as u32)
    }
}

/// For each span, whether it is or holds something that can be charged.
fn spans_with_cost(profile: &Profile) -> Vec<bool> {
    let mut has_cost = vec![false; profile.spans().len()];
    for (id, _) in profile.spans().filter(|(_, span)| span.kind >= SpanKind::Compiled) {
        for outer in std::iter::once(id).chain(profile.ancestors(id)) {
            if std::mem::replace(&mut has_cost[outer.index()], true) {
                break;
            }
        }
    }
    has_cost
}

//! Gives each span its context: the chain of modules and source places that led to it.

use foldhash::HashSet;
use hotfuse_profile::{Profile, SpanId, SpanKind, Symbol};
use hotfuse_syntax::FunctionId;
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use crate::align::{Origin, module_class};
use crate::files::is_plumbing;
use crate::ledger::{is_unit, outermost_unit};
use crate::locate::{Located, Locator};

pub(crate) type FunctionKey = (usize, FunctionId);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Link<'a> {
    Root,
    /// By its class, and its position if an `nn.Sequential` called it.
    Module(&'a str, Option<usize>),
    Source(FunctionKey, Origin),
    /// A frame outside the checked files, other than torch's own.
    Unchecked(Symbol),
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub(crate) struct ContextId(u32);

/// A tree of links, in which equal chains are one node.
pub(crate) struct Contexts<'a> {
    nodes: IndexSet<(ContextId, Link<'a>), foldhash::fast::RandomState>,
    of_span: Vec<ContextId>,
    stale: HashSet<FunctionKey>,
    rerun: HashSet<SpanId>,
}

impl<'a> Contexts<'a> {
    pub(crate) fn new(profile: &'a Profile, mut locator: Locator<'a>) -> Self {
        let has_cost = spans_with_cost(profile);
        let mut contexts = Self {
            nodes: IndexSet::from_iter([(ContextId::default(), Link::Root)]),
            of_span: vec![ContextId::default(); has_cost.len()],
            stale: HashSet::default(),
            rerun: HashSet::default(),
        };
        let mut is_notable = foldhash::HashMap::default();
        let mut positions = foldhash::HashMap::default();
        let mut pending: Vec<_> = profile.roots().collect();
        while let Some(id) = pending.pop() {
            let span = profile.span(id);
            if !has_cost[id.index()] || is_unit(span.kind) {
                continue;
            }
            let located = if span.kind == SpanKind::Frame {
                locator.locate(id, &has_cost)
            } else {
                Vec::new()
            };
            let mut inner = contexts.of(id);
            if span.kind == SpanKind::Module {
                let class = module_class(profile.name(id));
                if class == "Sequential" {
                    positions.extend(submodules(profile, id).into_iter().zip(0..));
                }
                inner = contexts.extend(inner, Link::Module(class, positions.remove(&id)));
            } else if span.kind == SpanKind::Frame && !locator.is_checked(span.name) {
                let is_library = || {
                    profile.frame(span.name).is_some_and(|frame| {
                        frame.path.ends_with(".py") && !is_plumbing(frame.path)
                    })
                };
                if *is_notable.entry(span.name).or_insert_with(is_library) {
                    inner = contexts.extend(inner, Link::Unchecked(span.name));
                }
            }
            for (position, child) in profile
                .children(id)
                .enumerate()
                .filter(|(_, child)| has_cost[child.index()])
            {
                contexts.of_span[child.index()] = match located.get(position) {
                    Some(Some((call, position))) => contexts.enter(inner, call, *position),
                    _ => inner,
                };
                pending.push(child);
            }
        }
        contexts.move_recomputation(profile);
        contexts
    }

    /// Code that a backward node runs again belongs beneath the forward call that ran it first.
    fn move_recomputation(&mut self, profile: &Profile) {
        let mut moved = foldhash::HashMap::default();
        let mut outermost: Option<SpanId> = None;
        for (id, span) in profile.spans() {
            let Some(node) = outermost.filter(|&node| profile.encloses(node, id)) else {
                outermost = span.forward().map(|_| id);
                continue;
            };
            let own = self.of(id);
            let around = self.of(node);
            let Some(forward) = profile.span(node).forward().filter(|_| own != around) else {
                continue;
            };
            // Spans without cost were given no context.
            if own == ContextId::default() {
                continue;
            }
            let first_run = self.of(outermost_unit(profile, forward));
            let (context, has_place) = *moved
                .entry((own, around, first_run))
                .or_insert_with(|| self.grafted(own, around, first_run));
            self.of_span[id.index()] = context;
            if has_place {
                self.rerun.insert(id);
            }
        }
    }

    /// The links from `around` down to `own`, put where `first_run` has the same code, or else beneath it.
    ///
    /// Also says whether one of those links is a place in the source.
    fn grafted(
        &mut self,
        own: ContextId,
        around: ContextId,
        first_run: ContextId,
    ) -> (ContextId, bool) {
        let link = |id: ContextId| self.nodes[id.0 as usize].1;
        let mut links: Vec<_> = self
            .lineage(own)
            .take_while(|&id| id != around)
            .map(link)
            .collect();
        links.reverse();
        let is_same_code = |id: &ContextId| match (links.first(), link(*id)) {
            (Some(Link::Source(rerun, _)), Link::Source(function, _)) => *rerun == function,
            (Some(Link::Module(rerun, _)), Link::Module(class, _)) => *rerun == class,
            (rerun, other) => rerun == Some(&other),
        };
        let twin = self.lineage(first_run).find(is_same_code);
        if let (Some(twin), Some(first @ Link::Module(..))) = (twin, links.first_mut()) {
            *first = self.nodes[twin.0 as usize].1;
        }
        let base = twin.map_or(first_run, |twin| self.nodes[twin.0 as usize].0);
        let has_place = links.iter().any(|link| matches!(link, Link::Source(..)));
        (
            links
                .into_iter()
                .fold(base, |outer, link| self.extend(outer, link)),
            has_place,
        )
    }

    /// Whether a backward node ran `span` from a place in the source.
    pub(crate) fn was_rerun(&self, span: SpanId) -> bool {
        self.rerun.contains(&span)
    }

    /// From `id` outwards.
    fn lineage(&self, id: ContextId) -> impl Iterator<Item = ContextId> {
        std::iter::successors(Some(id), |id| {
            (id.0 > 0).then(|| self.nodes[id.0 as usize].0)
        })
    }

    pub(crate) fn of(&self, span: SpanId) -> ContextId {
        self.of_span[span.index()]
    }

    /// From the innermost outwards.
    pub(crate) fn chain(&self, id: ContextId) -> impl Iterator<Item = Link<'a>> {
        self.lineage(id)
            .map(|id| match self.nodes[id.0 as usize].1 {
                // One call that does not fit casts doubt on those that happen to.
                Link::Source(function, _) if self.is_stale(function) => {
                    Link::Source(function, Origin::Function)
                }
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
        let origin = located
            .origins
            .as_ref()
            .map_or(Origin::Function, |origins| origins[position]);
        self.extend(outer, Link::Source(function, origin))
    }

    fn extend(&mut self, outer: ContextId, link: Link<'a>) -> ContextId {
        ContextId(self.nodes.insert_full((outer, link)).0 as u32)
    }
}

/// The modules that `module` called itself, in order.
fn submodules(profile: &Profile, module: SpanId) -> Vec<SpanId> {
    let mut found = Vec::new();
    let mut pending: Vec<_> = profile.children(module).collect();
    while let Some(id) = pending.pop() {
        match profile.span(id).kind {
            SpanKind::Module => found.push(id),
            SpanKind::Frame => pending.extend(profile.children(id)),
            _ => {}
        }
    }
    found.sort_unstable();
    found
}

impl Link<'_> {
    /// `Linear`, or `2: Linear` in an `nn.Sequential`.
    pub(crate) fn module_name(&self) -> Option<String> {
        match self {
            Self::Module(class, Some(position)) => Some(format!("{position}: {class}")),
            Self::Module(class, None) => Some((*class).to_owned()),
            _ => None,
        }
    }
}

/// For each span, whether it is or holds something that can be charged.
fn spans_with_cost(profile: &Profile) -> Vec<bool> {
    let mut has_cost = vec![false; profile.spans().len()];
    for (id, _) in profile
        .spans()
        .filter(|(_, span)| span.kind >= SpanKind::Compiled)
    {
        for outer in std::iter::once(id).chain(profile.ancestors(id)) {
            if std::mem::replace(&mut has_cost[outer.index()], true) {
                break;
            }
        }
    }
    has_cost
}

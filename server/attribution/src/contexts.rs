//! Gives each span its *context*: the chain of module calls and source places that led to it.

use foldhash::HashSet;
use hotfuse_profile::{Profile, SpanId, SpanKind, Symbol};
use hotfuse_syntax::FunctionId;
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use crate::align::{Origin, module_class};
use crate::compiled::is_generated;
use crate::files::is_plumbing;
use crate::ledger::{is_unit, outermost_unit};
use crate::locate::{LocatedChild, Locator};

/// A function of one of the source files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct FunctionKey {
    pub(crate) file_idx: usize,
    pub(crate) id: FunctionId,
}

/// Where in the source files something was called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PlaceKey {
    pub(crate) function: FunctionKey,
    pub(crate) origin: Origin,
}

/// One call in a context's chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Link<'a> {
    Root,
    /// A call of a module: its class, and its position if an `nn.Sequential` called it.
    Module(&'a str, Option<usize>),
    /// A call made by a checked function, at this origin.
    Source(FunctionKey, Origin),
    /// A frame outside the checked files, other than the frames of torch and of `hotfuse record`.
    Unchecked(Symbol),
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub(crate) struct ContextId(u32);

/// All contexts, as a tree in which equal chains share one node.
pub(crate) struct Contexts<'a> {
    nodes: IndexSet<Node<'a>, foldhash::fast::RandomState>,
    of_span: Vec<ContextId>,
    /// The functions whose present body cannot have made one of the recorded calls.
    stale: HashSet<FunctionKey>,
    /// The spans that have a place in the source of their own, even inside a backward node: those that
    /// a checkpoint ran again, and those whose lines the compiler gave.
    self_placed: HashSet<SpanId>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Node<'a> {
    parent: ContextId,
    link: Link<'a>,
}

impl<'a> Contexts<'a> {
    pub(crate) fn new(profile: &'a Profile, mut locator: Locator<'a>) -> Self {
        let has_cost = spans_with_cost(profile);
        let mut contexts = Self {
            nodes: IndexSet::from_iter([Node {
                parent: ContextId::default(),
                link: Link::Root,
            }]),
            of_span: vec![ContextId::default(); has_cost.len()],
            stale: HashSet::default(),
            self_placed: HashSet::default(),
        };
        let mut is_library_frame = foldhash::HashMap::default();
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
                        frame.path.ends_with(".py")
                            && !is_plumbing(frame.path)
                            && !is_generated(frame.path)
                    })
                };
                if *is_library_frame.entry(span.name).or_insert_with(is_library) {
                    inner = contexts.extend(inner, Link::Unchecked(span.name));
                }
            }
            for (position, child) in profile
                .children(id)
                .enumerate()
                .filter(|(_, child)| has_cost[child.index()])
            {
                contexts.of_span[child.index()] = match located.get(position) {
                    Some(Some(child)) => contexts.enter(inner, child),
                    _ => inner,
                };
                pending.push(child);
            }
        }
        contexts.move_recomputation(profile);
        contexts
    }

    /// Gives new contexts to the code that a checkpoint runs again. The profile records that code
    /// in the backward pass, and this function moves it beneath the forward call that ran it first.
    fn move_recomputation(&mut self, profile: &Profile) {
        let mut moved = foldhash::HashMap::default();
        let mut outermost: Option<SpanId> = None;
        for (id, span) in profile.spans() {
            let Some(node) = outermost.filter(|&node| profile.encloses(node, id)) else {
                outermost = span.forward().map(|_| id);
                continue;
            };
            let recorded = self.of(id);
            let of_node = self.of(node);
            let Some(forward) = profile.span(node).forward().filter(|_| recorded != of_node) else {
                continue;
            };
            // Spans without cost were given no context.
            if recorded == ContextId::default() {
                continue;
            }
            let first_run = self.of(outermost_unit(profile, forward));
            let (context, has_place) = *moved
                .entry((recorded, of_node, first_run))
                .or_insert_with(|| self.grafted(recorded, of_node, first_run));
            self.of_span[id.index()] = context;
            if has_place {
                self.self_placed.insert(id);
            }
        }
    }

    /// Takes the links that lead from `of_node` down to `recorded`, and attaches them to
    /// `first_run`.
    ///
    /// If the chain of `first_run` passes through the same code as the first of those links, the
    /// links replace the rest of that chain. Otherwise the links are appended to the chain. Returns
    /// the new context, and whether any of the links is a place in the source.
    fn grafted(
        &mut self,
        recorded: ContextId,
        of_node: ContextId,
        first_run: ContextId,
    ) -> (ContextId, bool) {
        let link = |id: ContextId| self.node(id).link;
        let mut links: Vec<_> = self
            .lineage(recorded)
            .take_while(|&id| id != of_node)
            .map(link)
            .collect();
        links.reverse();
        let is_same_code = |id: &ContextId| match (links.first(), link(*id)) {
            (Some(Link::Source(rerun, _)), Link::Source(function, _)) => *rerun == function,
            (Some(Link::Module(rerun, _)), Link::Module(class, _)) => *rerun == class,
            (rerun, other) => rerun == Some(&other),
        };
        let twin = self.lineage(first_run).find(is_same_code);
        // The first run knows the module's position in its `nn.Sequential`, which the rerun lacks.
        if let (Some(twin), Some(first @ Link::Module(..))) = (twin, links.first_mut()) {
            *first = self.node(twin).link;
        }
        let base = twin.map_or(first_run, |twin| self.node(twin).parent);
        let has_place = links.iter().any(|link| matches!(link, Link::Source(..)));
        let context = links
            .into_iter()
            .fold(base, |outer, link| self.extend(outer, link));
        (context, has_place)
    }

    /// Whether `span` is booked on its own place, and not on that of a backward node around it.
    pub(crate) fn has_own_place(&self, span: SpanId) -> bool {
        self.self_placed.contains(&span)
    }

    /// Books `span` beneath the context `outer`, through these `links` from the outside in.
    pub(crate) fn redirect(&mut self, span: SpanId, outer: ContextId, links: &[Link<'a>]) {
        self.of_span[span.index()] = links
            .iter()
            .fold(outer, |outer, &link| self.extend(outer, link));
        self.self_placed.insert(span);
    }

    fn node(&self, id: ContextId) -> Node<'a> {
        self.nodes[id.0 as usize]
    }

    /// The context `id` and the contexts that enclose it, from the inside out.
    fn lineage(&self, id: ContextId) -> impl Iterator<Item = ContextId> {
        std::iter::successors(Some(id), |&id| (id.0 > 0).then(|| self.node(id).parent))
    }

    pub(crate) fn of(&self, span: SpanId) -> ContextId {
        self.of_span[span.index()]
    }

    /// The links of a context, the innermost first.
    pub(crate) fn chain(&self, id: ContextId) -> impl Iterator<Item = Link<'a>> {
        self.lineage(id).map(|id| match self.node(id).link {
            // Once one call shows that a function has changed, its other calls may fit only by
            // chance. So all calls of a changed function count for the function as a whole.
            Link::Source(function, _) if self.is_stale(function) => {
                Link::Source(function, Origin::Function)
            }
            link => link,
        })
    }

    /// The source places of [`Self::chain`].
    pub(crate) fn places(&self, id: ContextId) -> impl Iterator<Item = PlaceKey> {
        self.chain(id).filter_map(|link| match link {
            Link::Source(function, origin) => Some(PlaceKey { function, origin }),
            _ => None,
        })
    }

    pub(crate) fn is_stale(&self, function: FunctionKey) -> bool {
        self.stale.contains(&function)
    }

    fn enter(&mut self, outer: ContextId, child: &LocatedChild) -> ContextId {
        let function = child.call.function;
        let origin = match &child.call.origins {
            Some(origins) => origins[child.position],
            None => {
                self.stale.insert(function);
                Origin::Function
            }
        };
        self.extend(outer, Link::Source(function, origin))
    }

    fn extend(&mut self, outer: ContextId, link: Link<'a>) -> ContextId {
        ContextId(
            self.nodes
                .insert_full(Node {
                    parent: outer,
                    link,
                })
                .0 as u32,
        )
    }
}

/// The modules that `module` called directly, in the order of the calls.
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
    /// Returns the module's name if this link is a module's call. The name looks like `Linear`, or
    /// like `2: Linear` inside an `nn.Sequential`.
    pub(crate) fn module_name(&self) -> Option<String> {
        match self {
            Self::Module(class, Some(position)) => Some(format!("{position}: {class}")),
            Self::Module(class, None) => Some((*class).to_owned()),
            _ => None,
        }
    }
}

/// Says for each span whether the span or one of its descendants has a cost.
fn spans_with_cost(profile: &Profile) -> Vec<bool> {
    let mut has_cost = vec![false; profile.spans().len()];
    for (id, _) in profile.spans().filter(|(_, span)| span.kind.is_work()) {
        for outer in std::iter::once(id).chain(profile.ancestors(id)) {
            if std::mem::replace(&mut has_cost[outer.index()], true) {
                break;
            }
        }
    }
    has_cost
}

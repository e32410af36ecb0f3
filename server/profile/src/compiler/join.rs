//! Ties the kernels and library calls in a trace to the launches of the log's graphs.

use foldhash::HashMap;
use itertools::Itertools;

use super::Provenance;
use super::graphs::{Graph, GraphKind};
use super::log::Log;
use super::spans::{self, Marker};
use crate::model::{Profile, SpanId, SpanKind};

/// The provenances of the launches that ran, and for each such span an index into them.
pub(super) fn launches(
    profile: &Profile,
    log: &Log,
    markers: &[Marker],
) -> (Vec<Provenance>, Vec<(SpanId, u32)>) {
    let index = GraphIndex::new(&log.graphs);
    let mut provenances = Vec::new();
    let mut known = HashMap::default();
    let mut joined = Vec::new();
    for (call, events) in graph_calls(profile) {
        let Some(graph_idx) = index.graph_of(profile, call) else {
            continue;
        };
        let graph = &log.graphs[graph_idx];
        for (event, launch_idx) in match_launches(profile, call, &events, graph, markers) {
            let provenance_idx = *known.entry((graph_idx, launch_idx)).or_insert_with(|| {
                provenances.push(Provenance {
                    tracebacks: graph.launches[launch_idx].tracebacks.clone(),
                    may_be_borrowed: index.is_shared(graph),
                });
                provenances.len() as u32 - 1
            });
            joined.push((event, provenance_idx));
        }
    }
    (provenances, joined)
}

/// Each call of a graph, with the outermost operators and generated kernels that it ran.
fn graph_calls(profile: &Profile) -> Vec<(SpanId, Vec<SpanId>)> {
    let mut calls: Vec<(SpanId, Vec<SpanId>)> = Vec::new();
    let mut outermost = None;
    for (id, span) in profile.spans() {
        let is_event = matches!(span.kind, SpanKind::Operator | SpanKind::Generated);
        if !is_event || outermost.is_some_and(|outer| profile.encloses(outer, id)) {
            continue;
        }
        outermost = Some(id);
        let Some(call) = graph_around(profile, id) else {
            continue;
        };
        match calls.last_mut() {
            Some((last, events)) if *last == call => events.push(id),
            _ => calls.push((call, vec![id])),
        }
    }
    calls
}

/// The span that calls the graph which runs `id`: Inductor's own event, the Python frame of a graph
/// that is not compiled further, or else the autograd function around the graph.
fn graph_around(profile: &Profile, id: SpanId) -> Option<SpanId> {
    let nearest = profile
        .ancestors(id)
        .find(|&outer| match profile.span(outer).kind {
            SpanKind::Compiled | SpanKind::Backward => true,
            SpanKind::Frame => profile.name(outer).starts_with("<eval_with_key>"),
            _ => false,
        })?;
    let is_plain_node = profile.span(nearest).kind == SpanKind::Backward
        && !profile.name(nearest).starts_with("CompiledFunction");
    (!is_plain_node && !spans::is_region(profile.name(nearest))).then_some(nearest)
}

/// Finds graphs, as indices into the log's list.
struct GraphIndex<'a> {
    graphs: &'a [Graph],
    by_key: HashMap<&'a str, Vec<usize>>,
    by_compilation: HashMap<(&'a str, bool), Vec<usize>>,
}

impl<'a> GraphIndex<'a> {
    fn new(graphs: &'a [Graph]) -> Self {
        let mut index = Self {
            graphs,
            by_key: HashMap::default(),
            by_compilation: HashMap::default(),
        };
        for (graph_idx, graph) in graphs.iter().enumerate() {
            if let Some(key) = &graph.key {
                index.by_key.entry(key).or_default().push(graph_idx);
            }
            let compilation = (graph.compilation.as_str(), graph.is_backward);
            index
                .by_compilation
                .entry(compilation)
                .or_default()
                .push(graph_idx);
        }
        index
    }

    fn is_shared(&self, graph: &Graph) -> bool {
        let twins = graph.key.as_deref().and_then(|key| self.by_key.get(key));
        let compilations = twins
            .into_iter()
            .flatten()
            .map(|&twin| &self.graphs[twin].compilation);
        !compilations.map(|id| id.split('/').next()).all_equal()
    }

    /// The graph that `call` ran. Without a key, its compilation must have only one such graph.
    fn graph_of(&self, profile: &Profile, call: SpanId) -> Option<usize> {
        let compilation = profile
            .region_of(call)
            .and_then(|region| spans::region_id(profile.name(region)));
        if let Some(keyed) =
            spans::graph_key(profile.name(call)).and_then(|key| self.by_key.get(key))
        {
            let is_own =
                |&&graph_idx: &&usize| Some(&*self.graphs[graph_idx].compilation) == compilation;
            return keyed.iter().find(is_own).or(keyed.first()).copied();
        }
        let mut around = std::iter::once(call).chain(profile.ancestors(call));
        let is_backward = around
            .find(|&outer| {
                spans::is_region(profile.name(outer))
                    || profile.span(outer).kind == SpanKind::Backward
            })
            .is_some_and(|outer| profile.span(outer).kind == SpanKind::Backward);
        let made = self.by_compilation.get(&(compilation?, is_backward))?;
        let is_generated =
            |&&graph_idx: &&usize| self.graphs[graph_idx].kind == GraphKind::Generated;
        match made.iter().filter(is_generated).at_most_one().ok()? {
            Some(&generated) => Some(generated),
            None => made.iter().copied().exactly_one().ok(),
        }
    }
}

/// Pairs `events` with indices of the graph's launches, by their markers or else by their order.
fn match_launches(
    profile: &Profile,
    call: SpanId,
    events: &[SpanId],
    graph: &Graph,
    markers: &[Marker],
) -> Vec<(SpanId, usize)> {
    let launches = &graph.launches;
    let by_name: HashMap<_, _> = launches
        .iter()
        .map(|launch| launch.name.as_str())
        .zip(0..)
        .collect();
    let mut pairs = Vec::new();
    let mut next = 0;
    let mut since = profile.span(call).start;
    for &event in events {
        let span = profile.span(event);
        let n_earlier = markers
            .partition_point(|marker| (marker.thread, marker.time) <= (span.thread, span.start));
        let marker = markers[..n_earlier]
            .last()
            .filter(|marker| marker.thread == span.thread && marker.time >= since);
        if let Some(&marked) = marker.and_then(|marker| by_name.get(marker.launch(profile))) {
            next = marked;
        }
        since = span.end();

        // A CPU's generated kernels leave no event unless a switch is on, so they may be passed over.
        let name = profile.text(span.name);
        let mut ahead = launches[next..]
            .iter()
            .take_while_inclusive(|launch| launch.is_generated());
        if let Some(n_passed) = ahead.position(|launch| launch.is_called(name)) {
            pairs.push((event, next + n_passed));
            next += n_passed + 1;
        }
    }
    pairs
}

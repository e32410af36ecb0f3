//! Finds the forward operator of each backward node. The trace's own arrows are used where they
//! exist, and autograd's sequence numbers are used for the other nodes.

use foldhash::HashMap;

use crate::model::{Span, SpanId, SpanKind};
use crate::symbols::{Symbol, Symbols};
use crate::time::Nanos;
use crate::trace::{Flow, FlowKind, Trace};

/// How many of the latest operators with a node's sequence number are considered as the operator
/// that made the node.
const MAX_CANDIDATES: usize = 64;

pub(super) fn link(spans: &mut [Span], trace: &Trace) {
    link_by_flows(spans, &trace.flows);
    link_by_sequence(spans, trace);
    link_wrappers(spans, &trace.symbols);
}

/// Gives each of the engine's wrappers the forward operator of the node inside it.
///
/// A wrapper is named like `autograd::engine::evaluate_function: MulBackward0`. It runs operators
/// of its own, such as the sums that undo broadcasting.
fn link_wrappers(spans: &mut [Span], symbols: &Symbols) {
    for index in 0..spans.len() {
        let node = spans[index];
        let (Some(forward), Some(parent)) = (node.forward(), node.parent()) else {
            continue;
        };
        let parent = &mut spans[parent.index()];
        let prefix = symbols
            .text(parent.name)
            .strip_suffix(symbols.text(node.name));
        if parent.kind == SpanKind::Backward && prefix.is_some_and(|prefix| prefix.ends_with(": "))
        {
            parent.forward = forward;
        }
    }
}

fn is_forward(span: &Span) -> bool {
    matches!(
        span.kind,
        SpanKind::Operator | SpanKind::Function | SpanKind::Compiled
    ) && span.link != Span::NO_LINK
}

fn link_by_flows(spans: &mut [Span], flows: &[Flow]) {
    let mut flows: Vec<_> = flows
        .iter()
        .filter(|flow| matches!(flow.kind, FlowKind::Forward | FlowKind::Backward))
        .collect();
    flows.sort_by_key(|flow| (flow.id, flow.time));
    for ends in flows.windows(2) {
        let from = ends[0];
        let to = ends[1];
        if from.id != to.id || (from.kind, to.kind) != (FlowKind::Forward, FlowKind::Backward) {
            continue;
        }
        let Some(node) = starting_at(spans, to).rfind(|&at| spans[at].kind == SpanKind::Backward)
        else {
            continue;
        };
        let made_it = |&at: &usize| is_forward(&spans[at]) && spans[at].link == spans[node].link;
        if let Some(forward) = starting_at(spans, from).rfind(made_it) {
            spans[node].forward = SpanId(forward as u32);
        }
    }
}

/// The indices of the spans that start where one end of an arrow lies.
fn starting_at(spans: &[Span], flow: &Flow) -> std::ops::Range<usize> {
    let at = (flow.thread, flow.time);
    spans.partition_point(|span| (span.thread, span.start) < at)
        ..spans.partition_point(|span| (span.thread, span.start) <= at)
}

/// A forward operator that carries a sequence number. The fields are in the order of sorting.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Holder {
    process: Symbol,
    sequence: u32,
    start: Nanos,
    id: SpanId,
    thread: u32,
}

/// Links each remaining node to the last operator before it that has the same sequence number.
///
/// Autograd advances the number only when an operator makes a node. Several operators may thus
/// carry the same number, and the last of them made the node.
fn link_by_sequence(spans: &mut [Span], trace: &Trace) {
    let process = |span: &Span| trace.threads[span.thread as usize].0;
    let mut holders: Vec<_> = spans
        .iter()
        .zip(0..)
        .filter(|(span, _)| is_forward(span))
        .map(|(span, id)| Holder {
            process: process(span),
            sequence: span.link,
            start: span.start,
            id: SpanId(id),
            thread: span.thread,
        })
        .collect();
    holders.sort_unstable();
    let candidates = |node: &Span| {
        let key = (process(node), node.link);
        let first = holders.partition_point(|holder| (holder.process, holder.sequence) < key);
        let end = holders.partition_point(|holder| {
            ((holder.process, holder.sequence), holder.start) <= (key, node.start)
        });
        holders[first..end].iter().rev().take(MAX_CANDIDATES)
    };
    let is_node = |span: &Span| span.kind == SpanKind::Backward && span.link != Span::NO_LINK;

    // Each thread has its own sequence. A node names its forward thread by autograd's own id, which
    // the trace does not map to a `tid`. So for each such id, `votes` counts how many of its nodes
    // find their sequence number on each thread. The thread with the highest count is preferred.
    let mut votes: HashMap<(u8, u32), usize> = HashMap::default();
    for node in spans.iter().filter(|span| is_node(span)) {
        let mut threads: Vec<_> = candidates(node).map(|holder| holder.thread).collect();
        threads.sort_unstable();
        threads.dedup();
        for thread in threads {
            *votes.entry((node.forward_thread, thread)).or_default() += 1;
        }
    }
    for node in spans {
        if !is_node(node) || node.forward().is_some() {
            continue;
        }
        let maker = candidates(node).max_by_key(|holder| {
            let n_votes = votes.get(&(node.forward_thread, holder.thread));
            (n_votes, holder.start, holder.id)
        });
        if let Some(maker) = maker {
            node.forward = maker.id;
        }
    }
}

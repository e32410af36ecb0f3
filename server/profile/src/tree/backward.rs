//! Finds the forward operator of each backward node: by the trace's own arrows where it has them, and
//! by autograd's sequence numbers elsewhere.

use foldhash::HashMap;

use crate::model::{Span, SpanId, SpanKind};
use crate::trace::{Flow, FlowKind, Trace};

pub(super) fn link(spans: &mut [Span], trace: &Trace) {
    link_by_flows(spans, &trace.flows);
    link_by_sequence(spans, trace);
    // The engine's wrapper runs operators of its own, such as the sums that undo broadcasting.
    for index in 0..spans.len() {
        let Span {
            parent,
            forward,
            name,
            ..
        } = spans[index];
        let wraps_it = |outer: &&mut Span| {
            outer.kind == SpanKind::Backward
                && trace
                    .symbols
                    .text(outer.name)
                    .strip_suffix(trace.symbols.text(name))
                    .is_some_and(|rest| rest.ends_with(": "))
        };
        if let Some(wrapper) = forward
            .checked()
            .and(spans.get_mut(parent.index()))
            .filter(wraps_it)
        {
            wrapper.forward = forward;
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

fn starting_at(spans: &[Span], flow: &Flow) -> std::ops::Range<usize> {
    let at = (flow.thread, flow.time);
    spans.partition_point(|span| (span.thread, span.start) < at)
        ..spans.partition_point(|span| (span.thread, span.start) <= at)
}

/// Operators that made no node leave the number unchanged, so the last to hold it made the node.
fn link_by_sequence(spans: &mut [Span], trace: &Trace) {
    let process = |span: &Span| trace.threads[span.thread as usize].0;
    let mut holders: Vec<_> = (spans.iter().zip(0..))
        .filter(|(span, _)| is_forward(span))
        .map(|(span, id)| (process(span), span.link, span.start, SpanId(id)))
        .collect();
    holders.sort_unstable();
    let candidates = |node: &Span| {
        let first =
            holders.partition_point(|holder| (holder.0, holder.1) < (process(node), node.link));
        let end = holders.partition_point(|holder| {
            (holder.0, holder.1, holder.2) <= (process(node), node.link, node.start)
        });
        holders[first..end].iter().map(|holder| holder.3)
    };
    let nodes: Vec<_> = (0..spans.len())
        .filter(|&at| spans[at].kind == SpanKind::Backward && spans[at].link != Span::NO_LINK)
        .collect();

    // Each thread counts for itself. A node names its thread by autograd's own number, which the trace
    // does not explain: that is the thread that holds the most of those nodes' sequence numbers.
    let mut votes: HashMap<(u8, u32), usize> = HashMap::default();
    for node in nodes.iter().map(|&at| &spans[at]) {
        let mut threads: Vec<_> = candidates(node)
            .rev()
            .take(64)
            .map(|id| spans[id.index()].thread)
            .collect();
        threads.sort_unstable();
        threads.dedup();
        for thread in threads {
            *votes.entry((node.forward_thread, thread)).or_default() += 1;
        }
    }
    for at in nodes {
        let node = spans[at];
        let support = |id: &SpanId| {
            (
                votes.get(&(node.forward_thread, spans[id.index()].thread)),
                spans[id.index()].start,
                *id,
            )
        };
        if let Some(forward) = candidates(&node)
            .rev()
            .take(64)
            .max_by_key(support)
            .filter(|_| node.forward().is_none())
        {
            spans[at].forward = forward;
        }
    }
}

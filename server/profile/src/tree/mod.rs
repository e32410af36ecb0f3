//! Nests a trace's spans into call trees, and joins tasks and backward nodes to them.

mod backward;
mod call_sites;
mod tasks;

use rayon::prelude::*;

use crate::limits::MAX_CALL_DEPTH;
use crate::model::{Device, Profile, Span, SpanId, SpanKind, Stacks, Step, Task, Versions};
use crate::signals::{HostEvent, HostEventKind};
use crate::symbols::{Symbol, Symbols};
use crate::time::Nanos;
use crate::trace::Trace;

/// Device tasks, each with the index of its launch among `launches`.
#[derive(Default)]
pub(crate) struct Work {
    pub(crate) tasks: Vec<(Task, Option<usize>)>,
    pub(crate) launches: Vec<Span>,
}

pub(crate) fn assemble(mut trace: Trace, work: Work, device: Device) -> Profile {
    let mut spans = std::mem::take(&mut trace.spans);
    let stacks = stacks_of(&spans, device);
    let steps = spans
        .iter()
        .filter_map(|span| step_of(span, &trace.symbols))
        .collect();
    let mut signals = std::mem::take(&mut trace.signals);
    signals.events.extend(host_events(&spans, &trace.symbols));
    signals.events.sort_by_key(|event| event.start);
    signals.frequencies.sort_by_key(|(time, _)| *time);
    spans.retain(|span| match span.kind {
        SpanKind::Range => false,
        SpanKind::Frame | SpanKind::Module | SpanKind::Builtin => stacks == Stacks::Calls,
        SpanKind::Operator => stacks != Stacks::CallSites || !is_user_range(span, &trace.symbols),
        _ => true,
    });
    let mut launch_spans = vec![None; work.launches.len()];
    spans.extend(
        work.launches
            .into_iter()
            .zip(0..)
            .map(|(launch, link)| Span { link, ..launch }),
    );

    sort(&mut spans);
    nest(&mut spans);
    match stacks {
        Stacks::CallSites => spans = call_sites::insert_frames(&spans, &mut trace.symbols),
        Stacks::Calls => mark_running_frames(&mut spans),
        Stacks::None => {}
    }
    measure_subtrees(&mut spans);
    backward::link(&mut spans, &trace);

    for (span, id) in spans
        .iter()
        .zip(0..)
        .filter(|(span, _)| span.kind == SpanKind::Launch)
    {
        launch_spans[span.link as usize] = Some(SpanId(id));
    }
    let join = |(task, launch): (Task, Option<usize>)| Task {
        launch: launch.and_then(|at| launch_spans[at]),
        ..task
    };
    let mut profile = Profile {
        device,
        stacks,
        rank: trace.rank,
        warnings: trace.damage().into_iter().collect(),
        versions: Versions {
            torch: trace.torch_version,
            torch_npu: None,
        },
        steps,
        signals,
        has_timeline: true,
        has_start_times: true,
        is_partial: trace.is_cut_short,
        lacks_later_calls: trace.is_cut_short && trace.ends_in_python,
        has_unread_files: false,
        details: Vec::new(),
        tasks: work.tasks.into_iter().map(join).collect(),
        spans,
        symbols: trace.symbols,
        inputs: trace.inputs,
    };
    profile.steps.sort_by_key(|step| step.start);
    tasks::mark_backlog(&mut profile);
    tasks::mark_communication(&mut profile);
    drop_idle_steps(&mut profile);
    profile
}

pub(crate) fn is_too_deep(spans: &[Span]) -> bool {
    let mut open_ends = Vec::new();
    spans.iter().zip(0..).any(|(span, index)| {
        while open_ends.pop_if(|end| *end <= index).is_some() {}
        open_ends.push(span.subtree_end);
        open_ends.len() > MAX_CALL_DEPTH
    })
}

/// The ranges that diagnosis looks at. The tree keeps none.
fn host_events(spans: &[Span], symbols: &Symbols) -> Vec<HostEvent> {
    let mut kinds = foldhash::HashMap::default();
    let event = |span: &Span| {
        let kind = (*kinds
            .entry(span.name)
            .or_insert_with(|| HostEventKind::of_range(symbols.text(span.name))))?;
        Some(HostEvent {
            kind,
            name: span.name,
            thread: span.thread,
            start: span.start,
            duration: span.duration,
        })
    };
    spans
        .iter()
        .filter(|span| matches!(span.kind, SpanKind::Range | SpanKind::Function))
        .filter_map(event)
        .collect()
}

/// Kineto's call stacks carry call sites only in versions that have no Python events; later ones
/// repeat the events' `def` lines. torch_npu's always do.
fn stacks_of(spans: &[Span], device: Device) -> Stacks {
    let has_calls = spans.iter().any(|span| span.kind == SpanKind::Frame);
    let has_stacks = spans.iter().any(|span| span.stack != Symbol::EMPTY);
    match (has_calls, has_stacks) {
        (true, true) if device == Device::Ascend => Stacks::CallSites,
        (true, _) => Stacks::Calls,
        (false, true) => Stacks::CallSites,
        (false, false) => Stacks::None,
    }
}

fn step_of(span: &Span, symbols: &Symbols) -> Option<Step> {
    let name = (span.kind == SpanKind::Range).then(|| symbols.text(span.name))?;
    Some(Step {
        number: name.strip_prefix("ProfilerStep#")?.parse().ok()?,
        start: span.start,
        end: span.end(),
    })
}

/// Where ranges share the operators' category, one named `Model::forward` shows only by its stack.
fn is_user_range(span: &Span, symbols: &Symbols) -> bool {
    !symbols.text(span.name).starts_with("aten::")
        && symbols
            .text(span.stack)
            .split(';')
            .take(2)
            .any(|frame| frame.contains("autograd/profiler.py("))
}

/// They would dilute every figure per step.
fn drop_idle_steps(profile: &mut Profile) {
    let operators = profile
        .spans
        .iter()
        .filter(|span| span.kind >= SpanKind::Compiled);
    let tasks = profile.tasks.iter().filter(|task| !task.is_backlog);
    let times = operators
        .map(|span| span.start)
        .chain(tasks.map(|task| profile.launch_time(task)));
    let busy: foldhash::HashSet<_> = times
        .filter_map(|time| Some(profile.step_at(time)?.start))
        .collect();
    profile.steps.retain(|step| busy.contains(&step.start));
}

/// Into preorder. With whole-microsecond times a parent and its child can start together, and the
/// longer is the parent; when they end together too, the one written first is.
fn sort(spans: &mut [Span]) {
    for (span, file_order) in spans.iter_mut().zip(0..) {
        span.subtree_end = file_order;
    }
    spans.par_sort_unstable_by_key(|span| {
        (
            span.thread,
            span.start,
            -span.duration.0,
            span.kind,
            span.subtree_end,
        )
    });
}

fn nest(spans: &mut [Span]) {
    let mut parent = SpanId::NONE;
    for index in 0..spans.len() {
        while let Some(candidate) = spans
            .get(parent.index())
            .filter(|&outer| !contains(outer, &spans[index]))
        {
            parent = candidate.parent;
        }
        spans[index].parent = parent;
        parent = SpanId(index as u32);
    }
}

/// Goes by the midpoint, because operators, Python calls and launches are timed by separate clocks.
fn contains(outer: &Span, inner: &Span) -> bool {
    let midpoint = inner.start + Nanos(inner.duration.0 / 2);
    outer.thread == inner.thread
        && outer.kind != SpanKind::Launch
        && (midpoint < outer.end() || inner.end() <= outer.end())
}

fn measure_subtrees(spans: &mut [Span]) {
    for (span, next) in spans.iter_mut().zip(1..) {
        span.subtree_end = next;
    }
    for index in (0..spans.len()).rev() {
        let Span {
            parent,
            subtree_end,
            ..
        } = spans[index];
        if let Some(parent) = spans.get_mut(parent.index()) {
            parent.subtree_end = parent.subtree_end.max(subtree_end);
        }
    }
}

/// The frames on the stack when recording began are the first of their thread, each inside the last.
fn mark_running_frames(spans: &mut [Span]) {
    for thread in spans.chunk_by_mut(|a, b| a.thread == b.thread) {
        let mut previous_parent = None;
        for span in thread
            .iter_mut()
            .take_while(|span| span.kind <= SpanKind::Builtin)
        {
            // Parents' positions rise along a chain of first children, and only along such a chain.
            if previous_parent.is_some_and(|previous| span.parent() <= previous) {
                break;
            }
            previous_parent = Some(span.parent());
            span.was_running = true;
        }
    }
}

//! Nests a trace's spans into call trees, and joins tasks and backward nodes to them.

mod backward;
mod call_sites;
mod tasks;

use rayon::prelude::*;

use crate::compiler::{self, CompilerNotes};
use crate::limits::MAX_CALL_DEPTH;
use crate::memory;
use crate::model::{Device, Profile, Span, SpanId, SpanKind, Stacks, Step, Task, Versions};
use crate::signals::{HostEvent, HostEventKind};
use crate::symbols::{Symbol, Symbols};
use crate::time::Nanos;
use crate::trace::Trace;

/// The device's tasks and the launches that started them, before the launches are in the tree.
#[derive(Default)]
pub(crate) struct Work {
    pub(crate) tasks: Vec<(Task, Option<LaunchId>)>,
    launches: Vec<Span>,
}

/// A launch's position in [`Work`].
#[derive(Clone, Copy)]
pub(crate) struct LaunchId(u32);

impl Work {
    pub(crate) fn add_launch(&mut self, launch: Span) -> LaunchId {
        let link = self.launches.len() as u32;
        self.launches.push(Span { link, ..launch });
        LaunchId(link)
    }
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
    compiler::classify_python(&mut spans, &trace.symbols);
    spans.retain(|span| match span.kind {
        SpanKind::Range => compiler::is_marker(trace.symbols.text(span.name)),
        SpanKind::Frame | SpanKind::Module | SpanKind::Builtin => stacks == Stacks::Calls,
        SpanKind::Operator => stacks != Stacks::CallSites || !is_user_range(span, &trace.symbols),
        _ => true,
    });
    let n_launches = work.launches.len();
    spans.extend(work.launches);

    sort(&mut spans);
    compiler::drop_compilers_work(&mut spans);
    let markers = compiler::take_markers(&mut spans, &trace.symbols);
    nest(&mut spans);
    match stacks {
        Stacks::CallSites => spans = call_sites::insert_frames(&spans, &mut trace.symbols),
        Stacks::Calls => mark_running_frames(&mut spans),
        Stacks::None => {}
    }
    measure_subtrees(&mut spans);
    backward::link(&mut spans, &trace);

    let tasks = with_launches(work.tasks, n_launches, &spans);
    let memory = memory::of_events(std::mem::take(&mut trace.memory_events), &spans, device);
    let processes = trace
        .threads
        .iter()
        .map(|&(process, _)| trace.symbols.text(process));
    let compiler = CompilerNotes::new(markers, processes);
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
        memory,
        compiler,
        has_timeline: true,
        has_start_times: true,
        is_partial: trace.is_cut_short,
        lacks_later_calls: trace.is_cut_short && trace.ends_in_python,
        has_unread_files: false,
        details: Vec::new(),
        tasks,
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

/// Tells each task which span its launch has become, now that sorting has moved the spans.
fn with_launches(
    tasks: Vec<(Task, Option<LaunchId>)>,
    n_launches: usize,
    spans: &[Span],
) -> Vec<Task> {
    let mut span_of_launch = vec![None; n_launches];
    for (span, id) in spans.iter().zip(0..) {
        if span.kind == SpanKind::Launch {
            span_of_launch[span.link as usize] = Some(SpanId(id));
        }
    }
    tasks
        .into_iter()
        .map(|(task, launch)| Task {
            launch: launch.and_then(|LaunchId(index)| span_of_launch[index as usize]),
            ..task
        })
        .collect()
}

pub(crate) fn is_too_deep(spans: &[Span]) -> bool {
    let mut open_ends = Vec::new();
    spans.iter().zip(0..).any(|(span, index)| {
        while open_ends.pop_if(|end| *end <= index).is_some() {}
        open_ends.push(span.subtree_end);
        open_ends.len() > MAX_CALL_DEPTH
    })
}

/// Copies out the ranges that diagnosis needs, since ranges are dropped from the tree.
fn host_events(spans: &[Span], symbols: &Symbols) -> Vec<HostEvent> {
    let mut kinds = foldhash::HashMap::default();
    let mut events = Vec::new();
    for span in spans {
        if !matches!(span.kind, SpanKind::Range | SpanKind::Function) {
            continue;
        }
        let kind = *kinds
            .entry(span.name)
            .or_insert_with(|| HostEventKind::of_range(symbols.text(span.name)));
        if let Some(kind) = kind {
            events.push(HostEvent {
                kind,
                name: span.name,
                thread: span.thread,
                start: span.start,
                duration: span.duration,
            });
        }
    }
    events
}

/// Chooses between Python events and call stacks, for a trace that may have both.
///
/// torch_npu's stacks always give the line of each call, so they are preferred. Kineto's stacks
/// give that line only in old versions without Python events. In newer versions, the stacks just
/// repeat the events' `def` lines.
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
    if span.kind != SpanKind::Range {
        return None;
    }
    let name = symbols.text(span.name);
    Some(Step {
        number: name.strip_prefix("ProfilerStep#")?.parse().ok()?,
        start: span.start,
        end: span.end(),
    })
}

/// Whether a span that looks like an operator is really a user's `record_function`.
///
/// Some formats list both in one category. A range named like `Model::forward` then differs from an
/// operator only in its call stack.
fn is_user_range(span: &Span, symbols: &Symbols) -> bool {
    !symbols.text(span.name).starts_with("aten::")
        && symbols
            .text(span.stack)
            .split(';')
            .take(2)
            .any(|frame| frame.contains("autograd/profiler.py("))
}

/// Drops the steps in which nothing ran, which would lower every figure per step.
fn drop_idle_steps(profile: &mut Profile) {
    let operators = profile.spans.iter().filter(|span| span.kind.is_work());
    let tasks = profile.tasks.iter().filter(|task| !task.is_backlog);
    let times = operators
        .map(|span| span.start)
        .chain(tasks.map(|task| profile.launch_time(task)));
    let busy: foldhash::HashSet<_> = times
        .filter_map(|time| Some(profile.step_at(time)?.start))
        .collect();
    profile.steps.retain(|step| busy.contains(&step.start));
}

/// Sorts spans into preorder.
///
/// With times in whole microseconds, a parent and its child can start together. The longer span is
/// then the parent. If the spans are also equally long, their kinds decide. If the kinds are equal
/// too, the order in the file decides.
fn sort(spans: &mut [Span]) {
    // `subtree_end` is not computed yet, so it can hold the file order. That spares the memory
    // that a stable sort would need.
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

/// Sets the parent of each span. The spans must be in preorder.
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

/// Whether `inner`, which starts no earlier than `outer`, lies inside it. The midpoint of `inner`
/// decides, because operators, Python calls and launches are timed by clocks that disagree a
/// little.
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

/// Marks the frames that were already running when recording began. They are the first spans of
/// their thread, and each is the first child of the previous frame.
fn mark_running_frames(spans: &mut [Span]) {
    for thread in spans.chunk_by_mut(|a, b| a.thread == b.thread) {
        let mut previous_parent = None;
        for span in thread
            .iter_mut()
            .take_while(|span| span.kind.is_python_call())
        {
            // The chain ends at the first span whose parent is not the span before it. Such a span
            // is recognised by a parent id that is no higher than the parent id of the previous
            // span.
            if previous_parent.is_some_and(|previous| span.parent() <= previous) {
                break;
            }
            previous_parent = Some(span.parent());
            span.was_running = true;
        }
    }
}

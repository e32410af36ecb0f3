//! Which part of a step each kernel belongs to, or each operator where there are no kernels.

use std::ops::Range;

use foldhash::HashMap;
use hotfuse_profile::{Core, HostEventKind, Nanos, Profile, SpanKind, Symbol, Task, TaskKind};

use super::account::{Part, Stretch};
use crate::busy::BusyTimes;
use crate::ledger::Ledger;

const PRODUCT_KERNEL_WORDS: [&str; 19] = [
    "attention",
    "attn",
    "bmm_",
    "cijk_",
    "conv2d",
    "conv3d",
    "convolve",
    "cutlass",
    "dgrad",
    "flash",
    "fmha",
    "fprop",
    "gemm",
    "gemv",
    "matmul",
    "nvjet",
    "scudnn",
    "wgrad",
    "winograd",
];
const PRODUCT_OPERATOR_WORDS: [&str; 6] = [
    "attention",
    "attn",
    "convolution",
    "conv_transpose",
    "gemm",
    "matmul",
];
const PRODUCT_OPERATORS: [&str; 14] = [
    "addbmm",
    "addmm",
    "addmv",
    "baddbmm",
    "bmm",
    "conv1d",
    "conv2d",
    "conv3d",
    "einsum",
    "linear",
    "mm",
    "mv",
    "_grouped_mm",
    "_scaled_mm",
];
/// Kernels that a product's operator launches around the product itself.
const HELPER_WORDS: [&str; 9] = [
    "cast",
    "copy",
    "elementwise",
    "nchwtonhwc",
    "nhwctonchw",
    "reduce",
    "subtensor",
    "transdata",
    "transpose",
];
const OPTIMIZER_KERNEL_WORDS: [&str; 5] = [
    "applyadam",
    "applymomentum",
    "fusedadam",
    "fusedsgd",
    "adamfunctor",
];

/// One call of an optimizer's `step`, without the closure that it may have run.
#[derive(Clone, Debug)]
pub struct OptimizerStep {
    /// `Optimizer.step#AdamW.step`.
    pub name: Symbol,
    pub thread: u32,
    pub time: Range<Nanos>,
}

/// In time order.
pub fn optimizer_steps(profile: &Profile) -> Vec<OptimizerStep> {
    let events = profile
        .signals
        .events
        .iter()
        .filter(|event| event.kind == HostEventKind::OptimizerStep);
    let backward = profile
        .spans()
        .filter(|(_, span)| span.kind == SpanKind::Backward);
    let mut backward_ends: Vec<_> = backward.map(|(_, span)| span.end()).collect();
    backward_ends.sort_unstable();
    let mut steps: Vec<OptimizerStep> = Vec::new();
    for event in events {
        let end = event.start + event.duration;
        // Lightning runs the forward and the backward pass inside the step.
        let last_backward =
            backward_ends[..backward_ends.partition_point(|&time| time <= end)].last();
        let start = last_backward.map_or(event.start, |&time| time.max(event.start));
        // A wrapper's step holds that of the optimizer which does the work.
        steps.pop_if(|outer| outer.thread == event.thread && outer.time.end >= end);
        steps.push(OptimizerStep {
            name: event.name,
            thread: event.thread,
            time: start..end,
        });
    }
    steps
}

pub fn is_product_kernel(name: &str) -> bool {
    has_word(name, &PRODUCT_KERNEL_WORDS) && !name.contains("elementwise")
}

pub fn is_product_operator(name: &str) -> bool {
    let bare = name.rsplit("::").next().unwrap_or(name);
    PRODUCT_OPERATORS.contains(&bare) || has_word(bare, &PRODUCT_OPERATOR_WORDS)
}

fn has_word(name: &str, words: &[&str]) -> bool {
    let name = name.to_lowercase();
    words.iter().any(|word| name.contains(word))
}

struct Sorter<'a> {
    profile: &'a Profile,
    ledger: &'a Ledger,
    optimizing: BusyTimes,
    /// By a kernel's name and that of the operator right around its launch.
    known: HashMap<(Symbol, Option<Symbol>), Part>,
}

/// All that the device did, or else the host's operators; and what the host was at in between.
pub(super) fn stretches(profile: &Profile, ledger: &Ledger) -> Vec<Stretch> {
    let optimizer_steps = optimizer_steps(profile);
    let optimizing = BusyTimes::of(
        optimizer_steps
            .iter()
            .map(|step| (step.time.start, step.time.end)),
    );
    let mut sorter = Sorter {
        profile,
        ledger,
        optimizing,
        known: HashMap::default(),
    };
    let batches = profile
        .signals
        .events
        .iter()
        .filter(|event| matches!(event.kind, HostEventKind::Batch { .. }));
    let loading = BusyTimes::of(batches.map(|event| (event.start, event.start + event.duration)));
    let work = |part, time| Stretch {
        part,
        time,
        is_filler: false,
    };
    let filler = |part, time| Stretch {
        part,
        time,
        is_filler: true,
    };

    let mut stretches: Vec<_> = loading
        .intervals()
        .map(|time| filler(Part::DataLoading, time))
        .collect();
    let charges: HashMap<_, _> = ledger.kernels().iter().copied().collect();
    for (task_idx, task) in profile.tasks.iter().enumerate() {
        let part = sorter.of_task(task_idx, task, charges.get(&task_idx).copied());
        stretches.push(work(part, task.start..task.end()));
        // With work in its queue, the device's pauses are its own cost of starting kernels.
        if let Some(launch) = task.launch.filter(|_| profile.was_queued(task)) {
            stretches.push(filler(
                Part::SmallOperators,
                profile.span(launch).end()..task.start,
            ));
        }
    }
    for (id, charge_idx) in ledger.spans().filter(|_| profile.has_timeline) {
        let span = profile.span(id);
        let time = span.start..span.end();
        let name = profile.text(span.name);
        if name.starts_with("gloo:") || name.starts_with("mpi:") {
            stretches.push(work(Part::Communication, time));
        } else if ledger.scale.has_kernels {
            continue;
        } else if span.kind == SpanKind::Backward {
            stretches.push(filler(Part::SmallOperators, time));
        } else if !loading.contains(span.start) {
            stretches.push(work(sorter.of_operator(name, span.start, charge_idx), time));
        }
    }
    if !ledger.scale.has_kernels {
        stretches.extend(
            optimizer_steps
                .into_iter()
                .map(|step| filler(Part::Optimizer, step.time)),
        );
    }
    stretches
}

impl Sorter<'_> {
    /// The part that a charge has by when it ran, whatever it computes.
    fn by_occasion(&self, launched: Nanos, charge_idx: Option<usize>) -> Option<Part> {
        if charge_idx.is_some_and(|index| self.ledger.is_recomputed(index)) {
            Some(Part::Recomputation)
        } else if self.optimizing.contains(launched) {
            Some(Part::Optimizer)
        } else {
            None
        }
    }

    fn of_operator(&self, name: &str, start: Nanos, charge_idx: usize) -> Part {
        if self.ledger.cost_of(charge_idx).communication > Nanos::ZERO {
            return Part::Communication;
        }
        let by_name = || {
            if is_product_operator(name) {
                Part::Products
            } else {
                Part::SmallOperators
            }
        };
        self.by_occasion(start, Some(charge_idx))
            .unwrap_or_else(by_name)
    }

    fn of_task(&mut self, task_idx: usize, task: &Task, charge_idx: Option<usize>) -> Part {
        let profile = self.profile;
        match task.kind {
            TaskKind::Communication => return Part::Communication,
            TaskKind::Copy => return Part::Copies,
            TaskKind::Compute | TaskKind::AiCpu => {}
        }
        let launch = task
            .launch
            .filter(|_| profile.has_timeline)
            .map(|launch| profile.span(launch));
        if let Some(part) = launch.and_then(|launch| self.by_occasion(launch.start, charge_idx)) {
            return part;
        }
        if profile
            .details
            .get(task_idx)
            .is_some_and(|details| details.core == Some(Core::Cube))
        {
            return Part::Products;
        }
        let operator = launch
            .and_then(|launch| launch.parent())
            .map(|parent| profile.span(parent).name);
        *self
            .known
            .entry((task.family, operator))
            .or_insert_with(|| {
                let kernel = profile.text(task.family);
                let is_in_product =
                    operator.is_some_and(|name| is_product_operator(profile.text(name)));
                if has_word(kernel, &OPTIMIZER_KERNEL_WORDS) {
                    Part::Optimizer
                } else if is_product_kernel(kernel)
                    || is_in_product && !has_word(kernel, &HELPER_WORDS)
                {
                    Part::Products
                } else {
                    Part::SmallOperators
                }
            })
    }
}

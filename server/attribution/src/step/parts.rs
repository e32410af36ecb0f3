//! Assigns each kernel to a [`Part`] of the step. In a profile without kernels, the host's
//! operators are assigned instead.

use std::ops::Range;

use foldhash::HashMap;
use hotfuse_profile::{Core, HostEventKind, Nanos, Profile, SpanKind, Symbol, Task, TaskKind};

use super::account::{Part, Stretch};
use crate::busy::BusyTimes;
use crate::ledger::{ChargeId, Ledger};

/// Words in the names of kernels that run a matrix product, a convolution or attention.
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
/// Words in the names of the kernels that a product's operator launches besides the product itself.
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
    /// The name of torch's range, such as `Optimizer.step#AdamW.step`.
    pub name: Symbol,
    pub thread: u32,
    pub time: Range<Nanos>,
}

/// The optimizers' steps in time order.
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
        // Lightning runs the forward and the backward pass inside the optimizer's step, so the
        // update begins only after the last backward node.
        let last_backward =
            backward_ends[..backward_ends.partition_point(|&time| time <= end)].last();
        let start = last_backward.map_or(event.start, |&time| time.max(event.start));
        // If one optimizer wraps another, only the inner optimizer's step is kept.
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

struct Classifier<'a> {
    profile: &'a Profile,
    ledger: &'a Ledger,
    optimizing: BusyTimes,
    /// The part of each kernel seen so far, by its name and the name of the operator that launched
    /// it.
    known: HashMap<(Symbol, Option<Symbol>), Part>,
}

/// Lists a stretch for each of the device's tasks, or for each of the host's operators if there are
/// no kernels. Filler stretches explain the pauses between the tasks or operators.
pub(super) fn stretches(profile: &Profile, ledger: &Ledger) -> Vec<Stretch> {
    let optimizer_steps = optimizer_steps(profile);
    let optimizing = BusyTimes::of(
        optimizer_steps
            .iter()
            .map(|step| (step.time.start, step.time.end)),
    );
    let mut classifier = Classifier {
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

    let mut stretches: Vec<_> = loading
        .intervals()
        .map(|time| Stretch::filler(Part::DataLoading, time))
        .collect();
    for (_, span) in profile
        .spans()
        .filter(|(_, span)| span.kind == SpanKind::Compilation)
    {
        stretches.push(Stretch::work(Part::Compilation, span.start..span.end()));
    }

    let charges: HashMap<_, _> = ledger
        .kernels()
        .iter()
        .map(|kernel| (kernel.task_idx, kernel.charge))
        .collect();
    for (task_idx, task) in profile.tasks.iter().enumerate() {
        let part = classifier.of_task(task_idx, task, charges.get(&task_idx).copied());
        stretches.push(Stretch::work(part, task.start..task.end()));
        // While a task waits in the queue, the host is not what holds the device up. A pause of the
        // device then counts as the device's own overhead of starting many kernels.
        if let Some(launch) = task.launch
            && profile.was_queued(task)
        {
            stretches.push(Stretch::filler(
                Part::SmallOperators,
                profile.span(launch).end()..task.start,
            ));
        }
    }
    for (id, charge) in ledger.spans().filter(|_| profile.has_timeline) {
        let span = profile.span(id);
        let time = span.start..span.end();
        let name = profile.text(span.name);
        if name.starts_with("gloo:") || name.starts_with("mpi:") {
            stretches.push(Stretch::work(Part::Communication, time));
        } else if ledger.totals.has_kernels {
            continue;
        } else if span.kind == SpanKind::Backward {
            stretches.push(Stretch::filler(Part::SmallOperators, time));
        } else if !loading.contains(span.start) {
            stretches.push(Stretch::work(
                classifier.of_operator(name, span.start, charge),
                time,
            ));
        }
    }
    if !ledger.totals.has_kernels {
        stretches.extend(
            optimizer_steps
                .into_iter()
                .map(|step| Stretch::filler(Part::Optimizer, step.time)),
        );
    }
    stretches
}

impl Classifier<'_> {
    /// Returns the part for work that was launched during recomputation or during an optimizer's
    /// step, whatever the work computes. Gives `None` for all other work.
    fn by_occasion(&self, launched: Nanos, charge: Option<ChargeId>) -> Option<Part> {
        if charge.is_some_and(|charge| self.ledger.is_recomputed(charge)) {
            Some(Part::Recomputation)
        } else if self.optimizing.contains(launched) {
            Some(Part::Optimizer)
        } else {
            None
        }
    }

    fn of_operator(&self, name: &str, start: Nanos, charge: ChargeId) -> Part {
        if self.ledger.cost_of(charge).communication > Nanos::ZERO {
            return Part::Communication;
        }
        match self.by_occasion(start, Some(charge)) {
            Some(part) => part,
            None if is_product_operator(name) => Part::Products,
            None => Part::SmallOperators,
        }
    }

    fn of_task(&mut self, task_idx: usize, task: &Task, charge: Option<ChargeId>) -> Part {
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
        if let Some(part) = launch.and_then(|launch| self.by_occasion(launch.start, charge)) {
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

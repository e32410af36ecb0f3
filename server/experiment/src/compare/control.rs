//! The work that both runs did alike. No edit touched it, so a change in its time is the machine's.

use std::collections::HashMap;

use hotfuse_workspace::Run;
use hotfuse_workspace::attribution::{StepSeries, step_index};
use hotfuse_workspace::profile::{Argument, InputsId, Nanos, SpanId, Symbol, TaskKind};
use itertools::Itertools;

use super::Side;
use super::spread::mean;

/// Fewer kinds of work could all have been changed by one edit.
const MIN_KINDS: usize = 3;
/// Of the time that the earlier run spent on all its work.
const MIN_SHARE: f64 = 0.1;
/// Work whose time changed by less is calm.
const MAX_CALM_CHANGE: f64 = 0.03;
/// A run whose threads waited longer for a core shared the machine with other work.
const MAX_CORE_WAIT_SHARE: f64 = 0.05;

/// Whose clock a time is taken by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Clock {
    Host,
    Device,
}

pub(super) struct Control {
    pub(super) clock: Clock,
    /// Whether both runs made the same calls with the same shapes.
    pub(super) is_same_work: bool,
    /// Its time in each compared step of either run. `None` if there is too little to go by.
    pub(super) times: Option<[Vec<f64>; 2]>,
}

/// The calls of one operator with one set of shapes, or the launches of one of its kernels.
#[derive(Default)]
struct Work {
    n_calls: usize,
    time: StepSeries,
}

impl Control {
    pub(super) fn new(runs: [&Run; 2], sides: &[Side; 2], clock: Clock) -> Self {
        let [before, after] = [0, 1].map(|side| work_of(runs[side], &sides[side], clock));
        let n_steps = [0, 1].map(|side| sides[side].steps.len());
        let mut untouched = Vec::new();
        for (name, old) in &before {
            if let Some(new) = after
                .get(name)
                .filter(|new| old.n_calls * n_steps[1] == new.n_calls * n_steps[0])
            {
                untouched.push([sides[0].values(&old.time), sides[1].values(&new.time)]);
            }
        }
        let is_same_work = untouched.len() == before.len() && untouched.len() == after.len();
        let whole: f64 = before
            .values()
            .map(|work| mean(&sides[0].values(&work.time)))
            .sum();
        let is_enough = |kinds: &[&[Vec<f64>; 2]]| {
            kinds.iter().map(|[old, _]| mean(old)).sum::<f64>() >= whole * MIN_SHARE
        };

        // Where a good part of the work kept its time, the machine did too, and the rest has really changed.
        // A busy host slows only some operators too, so there an edit must be able to explain it.
        let calm = untouched
            .iter()
            .filter(|[old, new]| (mean(new) / mean(old) - 1.0).abs() <= MAX_CALM_CHANGE)
            .collect_vec();
        let trusts_calm = clock == Clock::Device
            || is_same_work
                && !runs[0].saved_the_sources_of(runs[1])
                && !runs.into_iter().any(shared_its_cores);
        let kinds = if trusts_calm && is_enough(&calm) {
            calm
        } else {
            untouched.iter().collect_vec()
        };
        let sum = |side: usize| {
            (0..n_steps[side])
                .map(|step| kinds.iter().map(|kind| kind[side][step]).sum())
                .collect()
        };
        let is_usable =
            untouched.len() >= MIN_KINDS && is_enough(&kinds) && !changes_every_operator(runs);
        Self {
            clock,
            is_same_work,
            times: is_usable.then(|| [sum(0), sum(1)]),
        }
    }

    /// How much longer it took in the later run, as a fraction.
    pub(super) fn change(&self) -> Option<f64> {
        let [before, after] = self.times.as_ref()?;
        Some(mean(after) / mean(before) - 1.0).filter(|change| change.is_finite())
    }
}

fn shared_its_cores(run: &Run) -> bool {
    run.process()
        .and_then(|process| process.core_wait_share)
        .is_some_and(|share| share > MAX_CORE_WAIT_SHARE)
}

/// Another thread count or another torch touches all of them, and is what the user set out to compare.
fn changes_every_operator(runs: [&Run; 2]) -> bool {
    let threads = runs.map(|run| run.profile.signals.n_threads);
    let versions = runs.map(|run| run.profile.versions.torch.as_ref());
    threads[0].zip(threads[1]).is_some_and(|(a, b)| a != b)
        || versions[0].zip(versions[1]).is_some_and(|(a, b)| a != b)
}

/// By a name that means the same in both runs.
fn work_of(run: &Run, side: &Side, clock: Clock) -> HashMap<String, Work> {
    let profile = &run.profile;
    let ledger = &run.ledger;
    let mut is_compared = vec![false; profile.steps.len()];
    side.steps
        .iter()
        .for_each(|step| is_compared[step.index] = true);
    let mut by_ids: HashMap<(Symbol, Option<(Symbol, InputsId)>), Work> = HashMap::new();
    let mut add = |name: Symbol, owner: Option<SpanId>, start: Nanos, time: Nanos| {
        let Some(step_idx) = step_index(profile, start).filter(|&index| is_compared[index]) else {
            return;
        };
        let call = owner
            .map(|owner| profile.span(owner))
            .map(|span| (span.name, span.inputs));
        let work = by_ids.entry((name, call)).or_default();
        work.n_calls += 1;
        work.time.add(step_idx, time);
    };
    match clock {
        Clock::Device => {
            for &(task_idx, charge_idx) in ledger.kernels() {
                let task = &profile.tasks[task_idx];
                if task.kind != TaskKind::Communication {
                    add(
                        task.name,
                        ledger.owner_of(charge_idx),
                        profile.launch_time(task),
                        task.duration,
                    );
                }
            }
        }
        Clock::Host => {
            for (id, charge_idx) in ledger.spans() {
                let span = profile.span(id);
                let cost = ledger.cost_of(charge_idx);
                if cost.communication == Nanos::ZERO {
                    add(
                        span.name,
                        ledger.owner_of(charge_idx),
                        span.start,
                        cost.host,
                    );
                }
            }
        }
    }
    let mut by_name: HashMap<String, Work> = HashMap::new();
    for ((name, call), work) in by_ids {
        let call = call.map(|(operator, inputs)| {
            // A scalar, such as a learning rate, may differ in every step.
            let arguments = profile.arguments(inputs);
            let tensors = arguments
                .iter()
                .filter(|argument| !matches!(argument, Argument::Scalar(_)));
            format!("{} {}", profile.text(operator), tensors.format(" "))
        });
        let merged = by_name
            .entry(format!(
                "{} {}",
                profile.text(name),
                call.unwrap_or_default()
            ))
            .or_default();
        merged.n_calls += work.n_calls;
        merged.time += &work.time;
    }
    by_name
}

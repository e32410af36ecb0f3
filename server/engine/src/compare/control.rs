//! The control of a comparison: the work that both runs did alike. No edit touched that work, so
//! a change in its time shows how much faster or slower the machine itself was.

use std::collections::HashMap;

use hotfuse_attribution::{KernelCharge, StepSeries, step_index};
use hotfuse_profile::{Argument, InputsId, Nanos, SpanId, Symbol, TaskKind};
use hotfuse_workspace::Run;
use itertools::Itertools;

use super::spread::mean;
use super::{AFTER, BEFORE, SIDES, Side};

/// A control needs this many kinds of work, because one edit could have changed a few.
const MIN_KINDS: usize = 3;
/// A control must cover this share of the time that the earlier run spent on all its work.
const MIN_SHARE: f64 = 0.1;
/// Work counts as steady if its time changed by at most this fraction.
const MAX_STEADY_CHANGE: f64 = 0.03;
/// If a run's threads waited for a core for more than this share of the time, the run shared the
/// machine with other work.
const MAX_CORE_WAIT_SHARE: f64 = 0.05;

/// Whether a time is measured on the host or on the device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Clock {
    Host,
    Device,
}

pub(super) struct Control {
    pub(super) clock: Clock,
    /// Whether both runs made the same calls with the same shapes.
    pub(super) is_same_work: bool,
    /// The control's time in each compared step of either run. `None` if the control is unusable,
    /// because it covers too little work or because the runs differ in a way that affects every
    /// operator.
    pub(super) times: Option<[Vec<f64>; 2]>,
}

/// The calls of one operator with one set of shapes, or the launches of one of its kernels.
#[derive(Default)]
struct Work {
    n_calls: usize,
    time: StepSeries,
}

/// The time of one kind of work in each compared step of either run.
type StepTimes = [Vec<f64>; 2];

impl Control {
    pub(super) fn new(runs: [&Run; 2], sides: &[Side; 2], clock: Clock) -> Self {
        let [before, after] = SIDES.map(|side| work_of(runs[side], &sides[side], clock));
        let n_steps = SIDES.map(|side| sides[side].steps.len());
        let mut untouched: Vec<StepTimes> = Vec::new();
        for (name, old) in &before {
            if let Some(new) = after.get(name)
                && old.n_calls * n_steps[AFTER] == new.n_calls * n_steps[BEFORE]
            {
                untouched.push([
                    sides[BEFORE].values(&old.time),
                    sides[AFTER].values(&new.time),
                ]);
            }
        }
        let is_same_work = untouched.len() == before.len() && untouched.len() == after.len();
        let whole: f64 = before
            .values()
            .map(|work| mean(&sides[BEFORE].values(&work.time)))
            .sum();
        let is_enough = |kinds: &[&StepTimes]| {
            kinds.iter().map(|[old, _]| mean(old)).sum::<f64>() >= whole * MIN_SHARE
        };

        // If enough work is steady, it alone is the control: the machine kept its speed, so the
        // other work really changed. But a busy host can slow some operators and leave others
        // steady. So for host times, we also require that neither run shared its cores, and that an
        // edit could explain the change.
        let steady = untouched
            .iter()
            .filter(|times| is_steady(times))
            .collect_vec();
        let edit_could_explain = is_same_work && !runs[BEFORE].saved_the_sources_of(runs[AFTER]);
        let trusts_steady_work = clock == Clock::Device
            || (edit_could_explain && !runs.into_iter().any(shared_its_cores));
        let kinds = if trusts_steady_work && is_enough(&steady) {
            steady
        } else {
            untouched.iter().collect_vec()
        };
        let is_usable =
            untouched.len() >= MIN_KINDS && is_enough(&kinds) && !changes_every_operator(runs);
        Self {
            clock,
            is_same_work,
            times: is_usable.then(|| SIDES.map(|side| sum_by_step(&kinds, side, n_steps[side]))),
        }
    }

    /// How much longer the control took in the later run, as a fraction.
    pub(super) fn change(&self) -> Option<f64> {
        let [before, after] = self.times.as_ref()?;
        Some(mean(after) / mean(before) - 1.0).filter(|change| change.is_finite())
    }
}

fn is_steady([before, after]: &StepTimes) -> bool {
    (mean(after) / mean(before) - 1.0).abs() <= MAX_STEADY_CHANGE
}

fn sum_by_step(kinds: &[&StepTimes], side: usize, n_steps: usize) -> Vec<f64> {
    (0..n_steps)
        .map(|step| kinds.iter().map(|kind| kind[side][step]).sum())
        .collect()
}

fn shared_its_cores(run: &Run) -> bool {
    run.process()
        .and_then(|process| process.core_wait_share)
        .is_some_and(|share| share > MAX_CORE_WAIT_SHARE)
}

/// Whether the runs differ in thread count or in the version of torch, either of which affects
/// every operator. The user set out to measure that effect, so it must not be put down to the
/// machine.
fn changes_every_operator(runs: [&Run; 2]) -> bool {
    let threads = runs.map(|run| run.profile.signals.n_threads);
    let versions = runs.map(|run| run.profile.versions.torch.as_ref());
    threads[0].zip(threads[1]).is_some_and(|(a, b)| a != b)
        || versions[0].zip(versions[1]).is_some_and(|(a, b)| a != b)
}

/// The work in a run's compared steps, keyed by text, because interned ids differ between runs.
fn work_of(run: &Run, side: &Side, clock: Clock) -> HashMap<String, Work> {
    let profile = &run.profile;
    let ledger = &run.ledger;
    let mut is_compared = vec![false; profile.steps.len()];
    for step in &side.steps {
        is_compared[step.index] = true;
    }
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
            for &KernelCharge { task_idx, charge } in ledger.kernels() {
                let task = &profile.tasks[task_idx];
                if task.kind != TaskKind::Communication {
                    add(
                        task.name,
                        ledger.owner_of(charge),
                        profile.launch_time(task),
                        task.duration,
                    );
                }
            }
        }
        Clock::Host => {
            for (id, charge) in ledger.spans() {
                let span = profile.span(id);
                let cost = ledger.cost_of(charge);
                if cost.communication == Nanos::ZERO {
                    add(span.name, ledger.owner_of(charge), span.start, cost.host);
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

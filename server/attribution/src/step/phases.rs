//! Groups steps into phases, so that unlike steps are not taken for repetitions of each other.

use foldhash::HashMap;
use hotfuse_profile::{Argument, HostEventKind, InputsId, Nanos, Profile, SpanKind};
use serde::{Deserialize, Serialize};

use super::parts::is_product_operator;
use super::{StepTime, step_index};
use crate::ledger::Ledger;

/// Steps are alike while their numbers of calls differ by at most this factor.
const MAX_CALL_RATIO: f64 = 1.25;
/// Steps without a backward pass must also have inputs whose sizes differ by at most this factor.
/// Training steps are exempt, because their batches vary more.
const MAX_SIZE_RATIO: f64 = 3.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Phase {
    pub kind: PhaseKind,
    pub steps: Vec<StepTime>,
    /// How many operators the phase's first step called, or how many kernels if it has no
    /// operators.
    pub n_calls: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PhaseKind {
    Compilation,
    Training,
    /// A step with a backward pass but no update, in a run whose other steps do update.
    Accumulation,
    /// A step without a backward pass.
    Forward,
    /// A forward pass over whole prompts, in a run that also decodes.
    Prefill,
    /// A forward pass over one position of each sequence.
    Decode,
    /// A step of which the profile shows only the kernels.
    Unknown,
}

/// What one step was seen to do.
#[derive(Clone, Copy, Default)]
struct Traits {
    n_calls: u64,
    n_kernels: u64,
    has_backward: bool,
    has_update: bool,
    compiles: bool,
    /// The total size of the first inputs of the step's products.
    n_elements: f64,
    /// The longest sequence that a linear layer was given, as an input of shape `[batch, positions,
    /// width]`.
    n_positions: Option<i64>,
}

/// Groups `steps` into phases, in the order in which each phase first occurs.
pub(super) fn find(profile: &Profile, ledger: &Ledger, steps: &[StepTime]) -> Vec<Phase> {
    let all = traits_by_step(profile, ledger);
    let chosen = profile
        .steps
        .iter()
        .zip(&all)
        .filter(|(step, _)| ledger.covers(step.start));
    let has_updates = all.iter().any(|traits| traits.has_update);
    let has_lengths = |is_wanted: fn(i64) -> bool| {
        all.iter()
            .any(|traits| !traits.has_backward && traits.n_positions.is_some_and(is_wanted))
    };
    let generates = has_lengths(|length| length == 1) && has_lengths(|length| length > 1);
    let mut phases: Vec<(Traits, Phase)> = Vec::new();
    for ((_, &traits), &step) in chosen.zip(steps) {
        let kind = traits.kind(has_updates, generates);
        match phases
            .iter_mut()
            .find(|(first, phase)| phase.kind == kind && first.is_like(&traits))
        {
            Some((_, phase)) => phase.steps.push(step),
            None => phases.push((
                traits,
                Phase {
                    kind,
                    steps: vec![step],
                    n_calls: traits.amount(),
                },
            )),
        }
    }
    phases.into_iter().map(|(_, phase)| phase).collect()
}

impl Traits {
    /// `has_updates` says that some step of the run updates weights, and `generates` says that the
    /// run has both prefill and decode steps.
    fn kind(&self, has_updates: bool, generates: bool) -> PhaseKind {
        if self.compiles {
            return PhaseKind::Compilation;
        }
        if self.has_backward && has_updates && !self.has_update {
            return PhaseKind::Accumulation;
        }
        if self.has_backward {
            return PhaseKind::Training;
        }
        if self.n_calls == 0 {
            return PhaseKind::Unknown;
        }
        match self.n_positions {
            Some(1) if generates => PhaseKind::Decode,
            Some(_) if generates => PhaseKind::Prefill,
            _ => PhaseKind::Forward,
        }
    }

    fn amount(&self) -> u64 {
        if self.n_calls > 0 {
            self.n_calls
        } else {
            self.n_kernels
        }
    }

    fn is_like(&self, other: &Self) -> bool {
        let is_within = |a: f64, b: f64, factor: f64| a.max(b) <= a.min(b) * factor;
        is_within(self.amount() as f64, other.amount() as f64, MAX_CALL_RATIO)
            && (self.has_backward || is_within(self.n_elements, other.n_elements, MAX_SIZE_RATIO))
    }
}

fn traits_by_step(profile: &Profile, ledger: &Ledger) -> Vec<Traits> {
    let mut all = vec![Traits::default(); profile.steps.len()];
    let mut shapes: HashMap<_, Option<Vec<i64>>> = HashMap::default();
    for (id, charge) in ledger.spans().filter(|_| profile.has_timeline) {
        let span = profile.span(id);
        let Some(traits) = step_index(profile, span.start).map(|index| &mut all[index]) else {
            continue;
        };
        traits.has_backward |= span.kind == SpanKind::Backward;
        if ledger.cost_of(charge).n_calls == 0 {
            continue;
        }
        traits.n_calls += 1;
        let name = profile.text(span.name);
        let shape = shapes.entry((span.name, span.inputs)).or_insert_with(|| {
            if is_product_operator(name) {
                first_shape(profile, span.inputs)
            } else {
                None
            }
        });
        let Some(shape) = shape else { continue };
        traits.n_elements += shape.iter().map(|&size| size as f64).product::<f64>();
        if let ([_, n_positions, _], "aten::linear") = (&shape[..], name) {
            traits.n_positions = traits.n_positions.max(Some(*n_positions));
        }
    }
    for kernel in ledger.kernels() {
        let task = &profile.tasks[kernel.task_idx];
        if let Some(index) = step_index(profile, profile.launch_time(task)) {
            all[index].n_kernels += 1;
        }
    }
    for event in &profile.signals.events {
        // `hotfuse record` ends each step inside the optimizer's call, so an event belongs to the
        // step in which it starts.
        let Some(traits) = step_index(profile, event.start).map(|index| &mut all[index]) else {
            continue;
        };
        traits.has_update |= event.kind == HostEventKind::OptimizerStep;
    }
    for (_, span) in profile
        .spans()
        .filter(|(_, span)| span.kind == SpanKind::Compilation)
    {
        if let Some(index) = step_index(profile, span.start) {
            all[index].compiles = true;
        }
    }
    all
}

fn first_shape(profile: &Profile, inputs: InputsId) -> Option<Vec<i64>> {
    match profile.arguments(inputs).into_iter().next()? {
        Argument::Tensor(tensor) => Some(tensor.shape),
        _ => None,
    }
}

impl Phase {
    /// The mean wall time of the phase's steps, or their mean compute time if wall times are
    /// unknown.
    pub fn mean_time(&self) -> Nanos {
        let total: Nanos = self
            .steps
            .iter()
            .map(|step| step.wall.unwrap_or(step.compute))
            .sum();
        Nanos(total.0 / self.steps.len().max(1) as i64)
    }
}

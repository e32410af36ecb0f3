//! Sorts steps into kinds, so that unlike ones are not taken for repeats of each other.

use foldhash::HashMap;
use hotfuse_profile::{Argument, HostEventKind, InputsId, Nanos, Profile, SpanKind};
use serde::{Deserialize, Serialize};

use super::parts::is_product_operator;
use super::{StepTime, step_index};
use crate::ledger::Ledger;

/// Steps are of one kind while their counts of calls differ by less than this factor.
const MAX_CALL_RATIO: f64 = 1.25;
/// Likewise for the sizes of their inputs, without a backward pass. Batches in training vary more.
const MAX_SIZE_RATIO: f64 = 3.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Phase {
    pub kind: PhaseKind,
    pub steps: Vec<StepTime>,
    /// Of operators, or else of kernels, in its first step.
    pub n_calls: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PhaseKind {
    Compilation,
    Training,
    /// It has a backward pass, but no update where other steps do.
    Accumulation,
    /// It has no backward pass.
    Forward,
    Prefill,
    /// A forward pass over one position of each sequence.
    Decode,
    /// The profile shows only its kernels.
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
    /// Of the first inputs of its products.
    n_elements: f64,
    /// The most positions that a product's input had, if it has a batch, positions and a width.
    n_positions: Option<i64>,
}

/// In the order in which each first occurs.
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
        let kind = match traits {
            Traits { compiles: true, .. } => PhaseKind::Compilation,
            Traits {
                has_backward: true,
                has_update: false,
                ..
            } if has_updates => PhaseKind::Accumulation,
            Traits {
                has_backward: true, ..
            } => PhaseKind::Training,
            Traits { n_calls: 0, .. } => PhaseKind::Unknown,
            Traits {
                n_positions: Some(1),
                ..
            } if generates => PhaseKind::Decode,
            Traits {
                n_positions: Some(_),
                ..
            } if generates => PhaseKind::Prefill,
            _ => PhaseKind::Forward,
        };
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
    for (id, charge_idx) in ledger.spans().filter(|_| profile.has_timeline) {
        let span = profile.span(id);
        let Some(traits) = step_index(profile, span.start).map(|index| &mut all[index]) else {
            continue;
        };
        traits.has_backward |= span.kind == SpanKind::Backward;
        if ledger.cost_of(charge_idx).n_calls == 0 {
            continue;
        }
        traits.n_calls += 1;
        let name = profile.text(span.name);
        let shape = shapes.entry((span.name, span.inputs)).or_insert_with(|| {
            is_product_operator(name)
                .then(|| first_shape(profile, span.inputs))
                .flatten()
        });
        let Some(shape) = shape else { continue };
        traits.n_elements += shape.iter().map(|&size| size as f64).product::<f64>();
        if let ([_, n_positions, _], "aten::linear") = (&shape[..], name) {
            traits.n_positions = traits.n_positions.max(Some(*n_positions));
        }
    }
    for &(task_idx, _) in ledger.kernels() {
        if let Some(index) = step_index(profile, profile.launch_time(&profile.tasks[task_idx])) {
            all[index].n_kernels += 1;
        }
    }
    for event in &profile.signals.events {
        // A recording's steps end inside the optimizer's, so its start tells which step that is.
        let Some(traits) = step_index(profile, event.start).map(|index| &mut all[index]) else {
            continue;
        };
        traits.has_update |= event.kind == HostEventKind::OptimizerStep;
        traits.compiles |= event.kind == HostEventKind::GraphCompilation;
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
    /// The mean wall time of its steps, or else their compute time.
    pub fn mean_time(&self) -> Nanos {
        let total: Nanos = self
            .steps
            .iter()
            .map(|step| step.wall.unwrap_or(step.compute))
            .sum();
        Nanos(total.0 / self.steps.len().max(1) as i64)
    }
}

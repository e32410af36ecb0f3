use hotfuse_profile::{Argument, DType, Device, Nanos, SpanId};
use itertools::Itertools;

use crate::diagnosis::{Diagnosis, Evidence, Missing, Occurrence, Outcome};
use crate::finding::Severity;
use crate::function::lists;
use crate::registry::rule;

rule! {
    /// Small CPU operators that pay more for waking OpenMP's threads than for their work.
    ///
    /// torch wakes its whole team for any loop of more than 32768 elements, or 2048 for functions such as
    /// `exp`. With more threads than free cores, that takes far longer than the loop.
    ///
    /// A trace shows no threads, so this is a suspicion, which a run with one thread confirms. It looks at
    /// contiguous float32 and float64 tensors of up to four times that size, with ten calls or more of one
    /// shape. Such a shape is slow if three calls in four take over 20 µs and 0.25 ns an element (2 ns for
    /// those functions). It is reported if most such calls are of slow shapes, and take 3% of all
    /// operators' time.
    THREAD_OVERHEAD { id: "thread-overhead", remedies: &["set-num-threads"], diagnose: overhead }
}

struct Family {
    operators: &'static str,
    /// The most elements that torch gives to one thread.
    grain: f64,
    /// Well above what one thread takes for an element of float32.
    nanos_per_element: f64,
}

const FAMILIES: [Family; 2] = [
    Family {
        operators: "abs add addcmul clamp div mul neg relu sub sum",
        grain: 32768.0,
        nanos_per_element: 0.25,
    },
    Family {
        operators: "cos erf exp log sin sqrt tanh",
        grain: 2048.0,
        nanos_per_element: 2.0,
    },
];
/// Beyond so many grains, caches decide the time.
const MAX_GRAINS: f64 = 4.0;
const MIN_SHARE: f64 = 0.03;
const MIN_CALLS: usize = 10;
const DISPATCH_NANOS: f64 = 20_000.0;

fn overhead(evidence: &Evidence<'_>) -> Outcome {
    let profile = evidence.profile;
    if profile.device != Device::Cpu || profile.signals.n_threads == Some(1) {
        return Ok(Vec::new());
    }
    let shapes = evidence
        .ledger
        .calls()
        .into_group_map_by(|&(id, _)| (profile.span(id).name, profile.span(id).inputs));
    Missing::Shapes.unless(
        shapes.is_empty()
            || shapes
                .keys()
                .any(|&(_, inputs)| !profile.arguments(inputs).is_empty()),
    )?;
    let mut slow = Vec::new();
    let mut n_judged = 0;
    for calls in shapes
        .into_values()
        .filter(|calls| calls.len() >= MIN_CALLS)
    {
        let Some(limit) = limit(evidence, calls[0].0) else {
            continue;
        };
        let durations = calls
            .iter()
            .map(|&(id, _)| profile.span(id).duration)
            .sorted()
            .collect_vec();
        n_judged += calls.len();
        // The lower quartile: a busy machine slows many calls, but not nearly all.
        slow.extend(
            calls
                .into_iter()
                .filter(|_| durations[durations.len() / 4] > limit),
        );
    }
    let cost = slow
        .iter()
        .map(|&(_, charge_idx)| evidence.ledger.cost_of(charge_idx))
        .sum();
    // Beside large operators, small ones are slow from cold caches too.
    if slow.len() * 2 <= n_judged || evidence.ledger.scale.share(&cost) < MIN_SHARE {
        return Ok(Vec::new());
    }
    let median = slow
        .iter()
        .map(|&(id, _)| profile.span(id).duration)
        .sorted()
        .nth(slow.len() / 2)
        .unwrap_or_default();
    let occurrences = slow.iter().map(|&(_, charge_idx)| Occurrence {
        charges: vec![charge_idx],
        cost: evidence.ledger.cost_of(charge_idx),
    });
    Ok(vec![
        Diagnosis::new(Severity::Warning, "Small operators seem to wait for OpenMP threads")
            .note(format!("A typical call takes {median}, several times what one thread should need."))
            .advise("Record again after `torch.set_num_threads(1)` to be sure. If threads share cores, lower their number or bind them with `OMP_PROC_BIND=close`.")
            .occurring(occurrences),
    ])
}

/// The longest that one thread could take, for an operator that is only just large enough to wake the rest.
fn limit(evidence: &Evidence<'_>, id: SpanId) -> Option<Nanos> {
    let name = evidence
        .profile
        .name(id)
        .strip_prefix("aten::")?
        .trim_end_matches('_');
    let family = FAMILIES
        .iter()
        .find(|family| lists(family.operators, name))?;
    let tensors = evidence
        .profile
        .arguments(evidence.profile.span(id).inputs)
        .into_iter()
        .filter_map(|argument| match argument {
            Argument::Tensor(tensor) if !tensor.shape.is_empty() => Some(tensor),
            _ => None,
        });
    // Broadcasting, strides and mixed dtypes take slower loops.
    let is_strided = evidence
        .profile
        .has_strided_tensor(evidence.profile.span(id).inputs);
    let tensor = tensors
        .into_iter()
        .all_equal_value()
        .ok()
        .filter(|_| !is_strided)?;
    let n_elements: f64 = tensor.shape.iter().map(|&size| size as f64).product();
    let width = [DType::Float32, DType::Float64]
        .iter()
        .position(|dtype| *dtype == tensor.dtype)? as f64
        + 1.0;
    (n_elements > family.grain && n_elements <= family.grain * MAX_GRAINS).then_some(Nanos(
        (DISPATCH_NANOS + n_elements * family.nanos_per_element * width) as i64,
    ))
}

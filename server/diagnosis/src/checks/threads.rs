//! CPU operators that wait for their threads.

use hotfuse_profile::{Argument, DType, Device, Nanos, SpanId};
use itertools::Itertools;

use crate::check::{CheckResult, Devices, check};
use crate::diagnosis::Occurrence;
use crate::evidence::Evidence;
use crate::{Diagnosis, Missing, Severity};

check! {
    /// Small CPU operators that pay more for waking OpenMP's threads than for their work.
    ///
    /// torch wakes its whole team for any loop of more than 32768 elements, or 2048 for functions
    /// such as `exp`. With more threads than free cores, that takes far longer than the loop.
    ///
    /// A trace shows no threads, so this is a suspicion, which a run with one thread confirms. It
    /// looks at contiguous float32 and float64 tensors of up to four times that size, with ten
    /// calls or more of one shape. Such a shape is slow if three calls in four take over 20 µs and
    /// 0.25 ns an element (2 ns for those functions). It is reported if most such calls are of slow
    /// shapes, and take 3% of all operators' time.
    THREAD_OVERHEAD { id: "thread-overhead", devices: Devices::Cpu, diagnose: overhead }
}

/// Operators that torch divides among threads in the same way.
struct Family {
    operators: &'static [&'static str],
    /// The most elements that torch gives to one thread.
    grain: f64,
    /// A generous upper bound on the time that one thread takes for one float32 element.
    nanos_per_element: f64,
}

const FAMILIES: [Family; 2] = [
    Family {
        operators: &[
            "abs", "add", "addcmul", "clamp", "div", "mul", "neg", "relu", "sub", "sum",
        ],
        grain: 32768.0,
        nanos_per_element: 0.25,
    },
    Family {
        operators: &["cos", "erf", "exp", "log", "sin", "sqrt", "tanh"],
        grain: 2048.0,
        nanos_per_element: 2.0,
    },
];
/// A tensor with more elements than this many times `Family::grain` is not judged, because caches
/// then decide its time.
const MAX_GRAINS: f64 = 4.0;
const MIN_SHARE: f64 = 0.03;
const MIN_CALLS: usize = 10;
const DISPATCH_NANOS: f64 = 20_000.0;

fn overhead(evidence: &Evidence<'_>) -> CheckResult {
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
        // The lower quartile of the durations is compared, because a busy machine slows many calls
        // but rarely almost all of them.
        if durations[durations.len() / 4] > limit {
            slow.extend(calls);
        }
    }
    let cost = slow
        .iter()
        .map(|&(_, charge)| evidence.ledger.cost_of(charge))
        .sum();
    // Most calls must be slow, because cold caches also slow a small operator after a large one.
    if slow.len() * 2 <= n_judged || evidence.ledger.totals.share(&cost) < MIN_SHARE {
        return Ok(Vec::new());
    }
    let median = slow
        .iter()
        .map(|&(id, _)| profile.span(id).duration)
        .sorted()
        .nth(slow.len() / 2)
        .unwrap_or_default();
    let occurrences = slow.iter().map(|&(_, charge)| Occurrence {
        charges: vec![charge],
        cost: evidence.ledger.cost_of(charge),
    });
    let subject = "Small operators seem to wait for OpenMP threads";
    let note = format!("A typical call takes {median}, several times what one thread should need.");
    let advice = "Record again after `torch.set_num_threads(1)` to be sure. If threads share \
        cores, lower their number or bind them with `OMP_PROC_BIND=close`.";
    Ok(vec![
        Diagnosis::new(Severity::Warning, subject)
            .note(note)
            .advise(advice)
            .occurring(occurrences),
    ])
}

/// The longest that one thread could take for this call. `None` unless its tensor is only just
/// large enough to wake the other threads.
fn limit(evidence: &Evidence<'_>, id: SpanId) -> Option<Nanos> {
    let name = evidence
        .profile
        .name(id)
        .strip_prefix("aten::")?
        .trim_end_matches('_');
    let family = FAMILIES
        .iter()
        .find(|family| family.operators.contains(&name))?;
    let tensors = evidence
        .profile
        .arguments(evidence.profile.span(id).inputs)
        .into_iter()
        .filter_map(|argument| match argument {
            Argument::Tensor(tensor) if !tensor.shape.is_empty() => Some(tensor),
            _ => None,
        });
    // Broadcasting, strides and mixed dtypes take slower loops.
    if evidence
        .profile
        .has_strided_tensor(evidence.profile.span(id).inputs)
    {
        return None;
    }
    let tensor = tensors.into_iter().all_equal_value().ok()?;
    let n_elements: f64 = tensor.shape.iter().map(|&size| size as f64).product();
    if n_elements <= family.grain || n_elements > family.grain * MAX_GRAINS {
        return None;
    }
    let relative_size = match tensor.dtype {
        DType::Float32 => 1.0,
        DType::Float64 => 2.0,
        _ => return None,
    };
    let loop_nanos = n_elements * family.nanos_per_element * relative_size;
    Some(Nanos((DISPATCH_NANOS + loop_nanos) as i64))
}

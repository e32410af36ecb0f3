//! Calls into CANN that hold up the host: compiling, waiting and allocating.

use hotfuse_attribution::Part;
use hotfuse_profile::{HostEvent, HostEventKind, Nanos};
use itertools::Itertools;

use crate::check::{CheckResult, check};
use crate::evidence::Evidence;
use crate::wording::percent;
use crate::{Diagnosis, Missing, Severity};

check! {
    /// Twenty or more operators that went through CANN's compiler while the model ran.
    ///
    /// Each new shape is compiled again. The fixes of [jit-compile-off](jit-compile-off.md) and
    /// [internal-format-off](internal-format-off.md) switch to kernels that are built already.
    OP_COMPILE { id: "op-compile", diagnose: compilations }
}

check! {
    /// A run in which no kernel was built for a fixed shape.
    ///
    /// That is usual in eager mode, so it is a hint. It costs time only while operators are
    /// compiled on the fly, which [jit-compile-off](jit-compile-off.md) ends.
    DYNAMIC_SHAPE { id: "dynamic-shape", is_background: true, diagnose: dynamic_shapes }
}

check! {
    /// A wait for the stream after more than half of all launches.
    ///
    /// That is what `ASCEND_LAUNCH_BLOCKING=1` does. Host and device then take turns.
    SYNCHRONIZE_STREAM { id: "synchronize-stream", diagnose: blocking_launches }
}

check! {
    /// Calls that allocate or free device memory, and take 10 ms or more in all.
    ///
    /// Slow allocation points to fragmentation. Slow freeing means that memory is nearly full, or
    /// that `empty_cache` is called.
    MEMORY_OPS { id: "memory-ops", diagnose: memory_calls }
}

const MIN_COMPILATIONS: usize = 20;
const MAX_BLOCKING_SHARE: f64 = 0.5;
const MIN_MEMORY_TIME: Nanos = Nanos(10_000_000);

pub(super) fn total(events: &[&HostEvent]) -> Nanos {
    events.iter().map(|event| event.duration).sum()
}

fn compilations(evidence: &Evidence<'_>) -> CheckResult {
    evidence.needs_runtime_calls()?;
    let events = evidence.events(|kind| kind == HostEventKind::Compile);
    if events.len() < MIN_COMPILATIONS {
        return Ok(Vec::new());
    }
    let (severity, time) = evidence.delay(total(&events));
    let subject = format!(
        "{} operators went through the compiler, which took {time}",
        events.len()
    );
    let advice = "Before the model is built, call \
        `torch_npu.npu.set_compile_mode(jit_compile=False)` and set \
        `torch_npu.npu.config.allow_internal_format = False`.";
    Ok(vec![
        Diagnosis::new(severity, subject)
            .at_stake(total(&events))
            .advise(advice),
    ])
}

fn dynamic_shapes(evidence: &Evidence<'_>) -> CheckResult {
    evidence.needs(Missing::States, |details| details.built_for.is_some())?;
    if !evidence.is_dynamic() {
        return Ok(Vec::new());
    }
    let subject = "Every kernel was built for dynamic shapes";
    let advice = "That is usual in eager mode, and harmless with `jit_compile=False`, the default \
        from the A2 chip on.";
    Ok(vec![Diagnosis::new(Severity::Hint, subject).advise(advice)])
}

fn blocking_launches(evidence: &Evidence<'_>) -> CheckResult {
    evidence.needs_runtime_calls()?;
    let events =
        evidence.events(|kind| matches!(kind, HostEventKind::Launch | HostEventKind::StreamSync));
    let n_launches = events
        .iter()
        .filter(|event| event.kind == HostEventKind::Launch)
        .count();
    let is_blocking = |(launch, next): &(&HostEvent, &HostEvent)| {
        launch.kind == HostEventKind::Launch && next.kind == HostEventKind::StreamSync
    };
    let threads = events.into_iter().into_group_map_by(|event| event.thread);
    let waits = threads
        .into_values()
        .flat_map(|events| events.into_iter().tuple_windows().filter(is_blocking))
        .map(|(_, wait)| wait)
        .collect_vec();
    let share = waits.len() as f64 / n_launches.max(1) as f64;
    if share <= MAX_BLOCKING_SHARE {
        return Ok(Vec::new());
    }
    let (_, time) = evidence.delay(total(&waits));
    let diagnosis = Diagnosis::new(
        Severity::Warning,
        format!(
            "The host waited for the stream after {} of its launches, for {time}",
            percent(share)
        ),
    )
    .at_stake(evidence.time_in(Part::Host))
    .advise("Unset `ASCEND_LAUNCH_BLOCKING`.");
    Ok(vec![diagnosis])
}

fn memory_calls(evidence: &Evidence<'_>) -> CheckResult {
    evidence.needs_runtime_calls()?;
    let events =
        evidence.events(|kind| matches!(kind, HostEventKind::Allocate | HostEventKind::Free));
    let by_name = events
        .into_iter()
        .into_group_map_by(|event| evidence.profile.text(event.name));
    let diagnosis = |(name, events): (&str, Vec<&HostEvent>)| {
        let (severity, time) = evidence.delay(total(&events));
        let advice = if events[0].kind == HostEventKind::Allocate {
            "Set `PYTORCH_NPU_ALLOC_CONF=expandable_segments:True`."
        } else {
            "Memory is nearly full, or `empty_cache` is called; make room, or remove that call."
        };
        Diagnosis::new(severity, format!("`{name}` took {time}"))
            .at_stake(total(&events))
            .advise(advice)
    };
    Ok(by_name
        .into_iter()
        .filter(|(_, events)| total(events) >= MIN_MEMORY_TIME)
        .sorted_by_key(|(name, _)| *name)
        .map(diagnosis)
        .collect())
}

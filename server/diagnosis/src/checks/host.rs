//! Work of the host that leaves the device idle: loading data, collecting garbage and syncing
//! norms.

use hotfuse_attribution::{BusyTimes, Part};
use hotfuse_profile::{HostEvent, HostEventKind, Nanos};
use itertools::Itertools;

use super::dispatch::total;
use crate::check::{CheckResult, Devices, check};
use crate::evidence::Evidence;
use crate::{Diagnosis, Missing};

check! {
    /// A wait of 10 ms or more for a batch.
    ///
    /// Give the `DataLoader` workers, as [dataloader-config](dataloader-config.md) does. If it has
    /// some, add more, move the data to a faster disk, or decode it ahead of time.
    SLOW_DATALOADER { id: "slow-dataloader", devices: Devices::Any, diagnose: slow_batches }
}

check! {
    /// Garbage collections of 1 ms or more, during which no kernel is launched.
    ///
    /// Raise the thresholds with `gc.set_threshold`, or call `gc.disable()` and collect every so
    /// many steps. Reference cycles then hold device memory for longer. torch_npu records
    /// collections only with `gc_detect_threshold`.
    GC_PAUSE { id: "gc-pause", aliases: &["gc-tuning"], diagnose: collections }
}

check! {
    /// A pause of over 200 ms in which the device idles and the host hardly calls CANN.
    ///
    /// Garbage collection is the usual cause. It is checked only where the profile records no
    /// collections. CANN's calls must take less than 1% of the pause, and number fewer than one in
    /// 10 ms. A pause that a wait for a batch explains is left to
    /// [slow-dataloader](slow-dataloader.md).
    GC_SUSPECTED { id: "gc-suspected", diagnose: silences }
}

check! {
    /// Twenty or more calls of `SyncBatchNorm`, each of which waits for all ranks.
    ///
    /// The source rule with the same id has the page in the manual.
    SYNC_BATCHNORM { id: "sync-batchnorm", devices: Devices::Any, diagnose: synced_norms }
}

const MIN_BATCH_TIME: Nanos = Nanos(10_000_000);
const MIN_COLLECTION_TIME: Nanos = Nanos(1_000_000);
const MIN_PAUSE: Nanos = Nanos(200_000_000);
const MAX_CALL_SHARE: f64 = 0.01;
const MAX_CALLS_PER_MICROSECOND: f64 = 1e-4;
const MIN_SYNCED_NORMS: usize = 20;
const GC_ADVICE: &str =
    "Raise `gc.set_threshold`, or call `gc.disable()` and `gc.collect()` every so many steps.";

fn is_batch(kind: HostEventKind) -> bool {
    matches!(kind, HostEventKind::Batch { .. })
}

fn slow_batches(evidence: &Evidence<'_>) -> CheckResult {
    evidence.needs_host()?;
    let slow = evidence
        .events(is_batch)
        .into_iter()
        .filter(|event| event.duration >= MIN_BATCH_TIME)
        .collect_vec();
    let Some(longest) = slow.iter().map(|event| event.duration).max() else {
        return Ok(Vec::new());
    };
    // The profile may record one wait as several nested events, so overlaps count once.
    let waits = BusyTimes::of(
        slow.iter()
            .map(|event| (event.start, event.start + event.duration)),
    );
    let (severity, time) = evidence.delay(waits.total());
    let is_alone = slow
        .iter()
        .any(|event| event.kind == HostEventKind::Batch { has_workers: false });
    let advice = if is_alone {
        "The loader has no workers; set `num_workers` and `pin_memory=True`."
    } else {
        "Raise `num_workers`, move the data to a faster disk, or decode it ahead of time."
    };
    let subject = format!("Waiting for batches took {time}; the longest wait was {longest}");
    let stake = evidence.time_in(Part::DataLoading);
    Ok(vec![
        Diagnosis::new(severity, subject)
            .at_stake(stake)
            .advise(advice),
    ])
}

fn collections(evidence: &Evidence<'_>) -> CheckResult {
    let all = evidence.events(|kind| kind == HostEventKind::GarbageCollection);
    Missing::Collections.unless(!evidence.is_ascend() || !all.is_empty())?;
    let long = all
        .into_iter()
        .filter(|event| event.duration >= MIN_COLLECTION_TIME)
        .collect_vec();
    if long.is_empty() {
        return Ok(Vec::new());
    }
    let (severity, time) = evidence.delay(total(&long));
    let subject = format!("Garbage collection took {time}");
    Ok(vec![
        Diagnosis::new(severity, subject)
            .at_stake(total(&long))
            .advise(GC_ADVICE),
    ])
}

fn silences(evidence: &Evidence<'_>) -> CheckResult {
    if !evidence.is_ascend()
        || !evidence
            .events(|kind| kind == HostEventKind::GarbageCollection)
            .is_empty()
    {
        return Ok(Vec::new());
    }
    evidence.needs_runtime_calls()?;
    evidence.needs_start_times()?;
    let calls = evidence.events(HostEventKind::is_runtime_call);
    let batches = evidence.events(is_batch);
    let busy = |events: &[&HostEvent]| {
        BusyTimes::of(
            events
                .iter()
                .map(|event| (event.start, event.start + event.duration)),
        )
    };
    let calling = busy(&calls);
    let loading = busy(&batches);
    let is_silent = |&(start, end): &(Nanos, Nanos)| {
        let pause = end - start;
        let n_before = |time| calls.partition_point(|call| call.start < time);
        pause > MIN_PAUSE
            && calling.between(start, end).share_of(pause) < MAX_CALL_SHARE
            && ((n_before(end) - n_before(start)) as f64)
                < MAX_CALLS_PER_MICROSECOND * pause.as_micros()
            && pause - loading.between(start, end) > MIN_PAUSE
    };
    let working = BusyTimes::new(evidence.kernels.iter().map(|kernel| kernel.task));
    let paused: Nanos = working
        .gaps()
        .filter(is_silent)
        .map(|(start, end)| end - start)
        .sum();
    if paused == Nanos::ZERO {
        return Ok(Vec::new());
    }
    let (severity, time) = evidence.delay(paused);
    let diagnosis = Diagnosis::new(
        severity,
        format!("Host and device both stood still for {time}"),
    )
    .at_stake(paused)
    .advise("Garbage collection is a guess; record with `gc_detect_threshold=1` to be sure.")
    .advise(GC_ADVICE);
    Ok(vec![diagnosis])
}

fn synced_norms(evidence: &Evidence<'_>) -> CheckResult {
    evidence.needs_host()?;
    let events = evidence.events(|kind| kind == HostEventKind::SyncBatchNorm);
    if events.len() < MIN_SYNCED_NORMS {
        return Ok(Vec::new());
    }
    let (severity, time) = evidence.delay(total(&events));
    let subject = format!(
        "{} calls of `SyncBatchNorm` took the host {time}",
        events.len()
    );
    let advice = "Each waits for all ranks. Plain batch norm does not, and its statistics are \
        then per device, which changes training.";
    Ok(vec![Diagnosis::new(severity, subject).advise(advice)])
}

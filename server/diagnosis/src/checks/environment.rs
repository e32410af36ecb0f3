//! The environment variables of the recorded run.

use hotfuse_attribution::Part;
use hotfuse_profile::Stacks;

use crate::Severity::{Hint, Information, Warning};
use crate::check::{CheckResult, Devices, check};
use crate::evidence::Evidence;
use crate::wording::percent;
use crate::{Diagnosis, Missing, Severity, variables};

check! {
    /// Environment variables of the recorded run that slow it down, or that the vendor advises setting.
    ///
    /// | Variable | Reported if | Severity |
    /// |---|---|---|
    /// | `ASCEND_LAUNCH_BLOCKING` | 1 | warning |
    /// | `ASCEND_GLOBAL_LOG_LEVEL` | set, and not 3 | warning below 3, else a hint |
    /// | `HCCL_ALGO`, `HCCL_RDMA_TC`, `HCCL_RDMA_SL` | set | information |
    /// | `ACLNN_CACHE_LIMIT` | unset, or below 10000 | hint |
    /// | `HOST_CACHE_CAPACITY` | unset, or 0 | hint |
    /// | `PYTORCH_NPU_ALLOC_CONF` | without `expandable_segments:True` | hint |
    ///
    /// A variable that the profiler did not save is not reported.
    ENV_VAR { id: "env-var", diagnose: variables_of_run }
}

check! {
    /// A host-bound run, or variables for binding threads to cores that conflict.
    ///
    /// The source rule with the same id has the page in the manual.
    CORE_BINDING { id: "core-binding", devices: Devices::Any, diagnose: core_binding }
}

const MIN_CACHE_LIMIT: f64 = 10_000.0;
/// A run is host-bound if the device is free for more than this share of the steps' wall time.
pub(super) const MAX_FREE_SHARE: f64 = 0.3;

fn variables_of_run(evidence: &Evidence<'_>) -> CheckResult {
    let saved = evidence.profile.signals.environment.as_ref();
    Missing::Environment.unless(saved.is_some() || !evidence.is_ascend())?;
    let diagnosis = |(name, value): &(String, String)| {
        let (severity, advice) = judge_variable(name, value.trim())?;
        let subject = if value.is_empty() {
            format!("`{name}` is unset")
        } else {
            format!("`{name}` is `{value}`")
        };
        Some(Diagnosis::new(severity, subject).advise(advice))
    };
    Ok(saved.into_iter().flatten().filter_map(diagnosis).collect())
}

fn judge_variable(name: &str, value: &str) -> Option<(Severity, &'static str)> {
    let number = value.parse::<f64>().unwrap_or(0.0);
    Some(match name {
        "ASCEND_LAUNCH_BLOCKING" if number == 1.0 => {
            (Warning, "The host waits for every kernel; unset it.")
        }
        "ASCEND_GLOBAL_LOG_LEVEL" if !value.is_empty() && number < 3.0 => (
            Warning,
            "Logging slows every launch; set it to 3, which logs errors only.",
        ),
        "ASCEND_GLOBAL_LOG_LEVEL" if number > 3.0 => {
            (Hint, "That hides errors too; the usual level is 3.")
        }
        "HCCL_ALGO" if !value.is_empty() => (
            Information,
            "Unset it, and HCCL picks an algorithm for each collective.",
        ),
        "HCCL_RDMA_TC" | "HCCL_RDMA_SL" if !value.is_empty() => (
            Information,
            "Unless it matches the switches' settings, packets are lost and sent again.",
        ),
        "ACLNN_CACHE_LIMIT" if number < MIN_CACHE_LIMIT => (
            Hint,
            "With many shapes, 100000 saves host time, and takes host memory.",
        ),
        "HOST_CACHE_CAPACITY" if number == 0.0 => (
            Hint,
            "With dynamic shapes, 20 saves host time, and takes host memory.",
        ),
        "PYTORCH_NPU_ALLOC_CONF"
            if !value.replace(' ', "").contains("expandable_segments:True") =>
        {
            (Hint, "`expandable_segments:True` lessens fragmentation.")
        }
        _ => return None,
    })
}

fn core_binding(evidence: &Evidence<'_>) -> CheckResult {
    let saved = evidence
        .profile
        .signals
        .environment
        .as_deref()
        .unwrap_or_default();
    let value = |wanted: &str| {
        saved
            .iter()
            .find(|(name, value)| name == wanted && !value.is_empty())
            .map(|(_, value)| value.as_str())
    };
    let mut found = Vec::new();
    for conflict in variables::conflicts(&value) {
        found.push(Diagnosis::new(Warning, conflict.subject).advise(conflict.advice));
    }
    let free_share = free_share(evidence);
    if free_share <= MAX_FREE_SHARE {
        return Ok(found);
    }

    let mut figures = format!("the device is free for {} of it", percent(free_share));
    if evidence.profile.steps.is_empty() {
        figures += ", which may include its start-up";
    }
    let mut advice = vec![
        "Launch less for the same work: raise the batch size, compile the model, or capture a \
         graph.",
    ];
    if evidence.is_ascend() {
        if value("TASK_QUEUE_ENABLE") != Some("2") {
            advice.push(
                "`TASK_QUEUE_ENABLE=2` moves more of each launch to a second thread; it \
                needs `jit_compile=False`, and may raise peak memory.",
            );
        }
        if value("CPU_AFFINITY_CONF").is_none_or(|mode| mode.starts_with('0')) {
            advice.push("`CPU_AFFINITY_CONF=2` gives the launching threads cores of their own.");
        }
    } else {
        advice.push(
            "Keep each process on the cores nearest its device, with `numactl` or \
            `taskset`, and `OMP_PROC_BIND=close`.",
        );
    }
    let mut host_bound = Diagnosis::new(Information, "The run is host-bound")
        .with_figures(figures)
        .at_stake(evidence.time_in(Part::Host));
    for sentence in advice {
        host_bound = host_bound.advise(sentence);
    }
    if evidence.profile.stacks != Stacks::None {
        let caveat = "Recording stacks slows the host, so confirm it with a profile that has none.";
        host_bound = host_bound.note(caveat.to_owned());
    }
    found.push(host_bound);
    Ok(found)
}

/// The share of the run in which the device waits for the host.
fn free_share(evidence: &Evidence<'_>) -> f64 {
    // Without marked steps, the time before the first kernel is start-up, which the breakdown
    // omits.
    if evidence.profile.steps.is_empty()
        && let Some(breakdown) = evidence.breakdown
    {
        return breakdown.free.share_of(breakdown.total());
    }
    match evidence.timeline.account {
        Some(account) if evidence.ledger.totals.has_kernels => account.share_of(Part::Host),
        _ => 0.0,
    }
}

use hotfuse_attribution::Part;
use hotfuse_profile::Stacks;

use crate::diagnosis::evidence::percent;
use crate::diagnosis::{Diagnosis, Evidence, Missing, Outcome};
use crate::finding::Severity::{self, Hint, Information, Warning};
use crate::registry::rule;
use crate::variables;

rule! {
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

const MIN_CACHE_LIMIT: f64 = 10_000.0;
/// Of the steps' wall time.
pub(super) const MAX_FREE_SHARE: f64 = 0.3;

fn variables_of_run(evidence: &Evidence<'_>) -> Outcome {
    let saved = evidence.profile.signals.environment.as_ref();
    Missing::Environment.unless(saved.is_some() || !evidence.is_ascend())?;
    let diagnosis = |(name, value): &(String, String)| {
        let (severity, advice) = verdict(name, value.trim())?;
        let subject = if value.is_empty() {
            format!("`{name}` is unset")
        } else {
            format!("`{name}` is `{value}`")
        };
        Some(Diagnosis::new(severity, subject).advise(advice))
    };
    Ok(saved.into_iter().flatten().filter_map(diagnosis).collect())
}

fn verdict(name: &str, value: &str) -> Option<(Severity, &'static str)> {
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

pub(crate) fn core_binding(evidence: &Evidence<'_>) -> Outcome {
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
    let conflicts = variables::conflicts(&value)
        .into_iter()
        .map(|conflict| Diagnosis::new(Warning, conflict.subject).advise(conflict.advice));
    let account = evidence
        .timeline
        .account
        .filter(|_| evidence.ledger.scale.has_kernels);
    let free_share = match evidence
        .breakdown
        .filter(|_| evidence.profile.steps.is_empty())
    {
        // What precedes the first kernel is then start-up.
        Some(breakdown) => breakdown.free.share_of(breakdown.total()),
        None => account.map_or(0.0, |account| account.share_of(Part::Host)),
    };
    let advice = match evidence.is_ascend() {
        true => [
            (value("TASK_QUEUE_ENABLE") != Some("2")).then_some("`TASK_QUEUE_ENABLE=2` moves more of each launch to a second thread; it needs `jit_compile=False`, and may raise peak memory."),
            value("CPU_AFFINITY_CONF").is_none_or(|mode| mode.starts_with('0')).then_some("`CPU_AFFINITY_CONF=2` gives the launching threads cores of their own."),
        ],
        false => [None, Some("Keep each process on the cores nearest its device, with `numactl` or `taskset`, and `OMP_PROC_BIND=close`.")],
    };
    let doubt = if evidence.profile.steps.is_empty() {
        ", which may include its start-up"
    } else {
        ""
    };
    let figures = format!(
        "the device is free for {} of it{doubt}",
        percent(free_share)
    );
    let caveat = "Recording stacks slows the host, so confirm it with a profile that has none.";
    let host_bound = Diagnosis::new(Information, "The run is host-bound").with_figures(figures).at_stake(evidence.time_in(Part::Host)).advise(
        "Launch less for the same work: raise the batch size, compile the model, or capture a graph.",
    );
    let host_bound = advice
        .into_iter()
        .flatten()
        .fold(host_bound, Diagnosis::advise);
    let host_bound =
        host_bound.note((evidence.profile.stacks != Stacks::None).then(|| caveat.to_owned()));
    let is_host_bound = free_share > MAX_FREE_SHARE;
    Ok(conflicts
        .chain(is_host_bound.then_some(host_bound))
        .collect())
}

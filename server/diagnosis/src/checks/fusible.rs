//! Repeated runs of small kernels that one fused kernel could replace.

use hotfuse_profile::{Counter, short_kernel_name};
use itertools::Itertools;

use super::N_REPORTED;
use crate::check::{CheckResult, Devices, check};
use crate::evidence::Evidence;
use crate::wording::{TotalsWording, percent};
use crate::{Bound, Diagnosis, FusibleSequence, Severity};

check! {
    /// A repeated run of small kernels that the host cannot launch fast enough.
    ///
    /// A run has 3 to 10 kernels with the same names and shapes, and holds no communication, no AI
    /// CPU kernel and nothing compiled. It is host-bound if its kernels take less than 40% of its
    /// wall time. It is reported if it is so more than five times, which take over 1% of the run.
    /// On CUDA this is called launch-bound. Recording stacks slows the host, so confirm it with a
    /// profile that has none.
    ///
    /// No kernel counts in two sequences: the one that takes longest keeps it. The five longest are
    /// reported, and `hotfuse sequences` lists them all. If a sequence's source is a
    /// [fusible chain](fusible-chain.md), the finding offers that chain's fix.
    HOST_BOUND { id: "fusible-sequence-host", devices: Devices::Accelerators, diagnose: host_bound }
}

check! {
    /// A repeated run of kernels that spend over 80% of their time moving data.
    ///
    /// One fused kernel would keep the intermediate results on the chip. Runs are found as for
    /// [fusible-sequence-host](fusible-sequence-host.md), and one that is bound by both counts
    /// there. A matrix product or attention ends a run.
    MTE_BOUND { id: "fusible-sequence-mte", diagnose: mte_bound }
}

/// A host-bound sequence that takes this share of the run is a warning.
const WARNING_SHARE: f64 = 0.3;

fn host_bound(evidence: &Evidence<'_>) -> CheckResult {
    evidence.needs_start_times()?;
    let diagnosis = |sequence: &FusibleSequence| {
        let (_, wall_time) = evidence.delay(sequence.wall_time);
        let share = sequence.wall_time.share_of(evidence.wall_time());
        let severity = if share >= WARNING_SHARE {
            Severity::Warning
        } else {
            Severity::Information
        };
        let mut found = described(evidence, sequence, "Host-bound", severity);
        // The waits between the kernels count as cost. Otherwise cheap kernels would lower the
        // diagnosis to a hint.
        let n_runs = sequence.n_runs() as i64;
        for run in &mut found.occurrences {
            run.cost.idle.0 = (sequence.wall_time - sequence.kernel_time).0 / n_runs;
        }
        let advice =
            "Compile the function or capture a graph, or fuse those that are no matrix products.";
        found
            .note(format!(
                "With their waits its runs take {wall_time}, and the device works for {} of that.",
                percent(sequence.kernel_time.share_of(sequence.wall_time))
            ))
            .advise(advice)
    };
    Ok(longest(evidence, Bound::Host).map(diagnosis).collect())
}

fn mte_bound(evidence: &Evidence<'_>) -> CheckResult {
    evidence.needs_start_times()?;
    evidence.needs_counters(&[Counter::CubeMte2Time, Counter::Mte3Time, Counter::CubeTime])?;
    let totals = evidence.ledger.totals;
    let diagnosis = |sequence: &FusibleSequence| {
        described(evidence, sequence, "MTE-bound", Severity::Information)
            .note(sequence.mte_time.map(|time| {
                format!(
                    "Its runs read and write memory for {} {}, which may overlap.",
                    totals.per_step(time),
                    totals.period()
                )
            }))
            .advise("One fused kernel would keep the intermediate results on the chip.")
    };
    Ok(longest(evidence, Bound::Mte).map(diagnosis).collect())
}

fn longest<'a>(
    evidence: &'a Evidence<'_>,
    bound: Bound,
) -> impl Iterator<Item = &'a FusibleSequence> {
    evidence
        .sequences
        .iter()
        .filter(move |sequence| sequence.bound == bound)
        .take(N_REPORTED)
}

fn described(
    evidence: &Evidence<'_>,
    sequence: &FusibleSequence,
    adjective: &str,
    severity: Severity,
) -> Diagnosis {
    let profile = evidence.profile;
    let totals = evidence.ledger.totals;
    // The name of a CUDA kernel says less than the name of the operator that launched it.
    let name = |&task_idx: &usize| {
        let task = &profile.tasks[task_idx];
        let operator = task
            .launch
            .filter(|_| !evidence.is_ascend())
            .and_then(|launch| profile.operator_around(launch));
        operator.map_or_else(
            || short_kernel_name(profile.text(task.family)),
            |operator| {
                profile
                    .name(operator)
                    .trim_start_matches("aten::")
                    .to_owned()
            },
        )
    };
    let subject = format!(
        "{adjective} sequence ({})",
        sequence.tasks.iter().map(name).join(", ")
    );
    let count = format!(
        "Runs {}: {}.",
        totals.period(),
        totals.count_per_step(sequence.n_runs() as u64)
    );
    Diagnosis {
        kernels: sequence.tasks.clone(),
        ..Diagnosis::new(severity, subject)
            .occurring(sequence.runs.clone())
            .note(count)
    }
}

//! Communication that does not overlap with computation.

use std::ops::Range;

use hotfuse_attribution::{BusyTimes, ChargeId, Cost, Part, is_product_operator};
use hotfuse_profile::{HostEventKind, Nanos, SpanId, SpanKind, TaskKind};
use itertools::Itertools;

use crate::check::{CheckResult, Devices, check};
use crate::diagnosis::Occurrence;
use crate::evidence::Evidence;
use crate::{Diagnosis, Severity};

check! {
    /// A pipeline stage that waits in its sends and receives for 5% of a step or more.
    ///
    /// A receive lasts until the other stage has a micro-batch ready, so most of this time is the
    /// pipeline's bubble and not the transfer. With `p` stages and `m` micro-batches it is at least
    /// `(p - 1) / (m + p - 1)` of a step. More micro-batches, an interleaved schedule, and stages
    /// of equal cost all shrink it.
    PIPELINE_BUBBLE { id: "pipeline-bubble", devices: Devices::Any, diagnose: bubbles }
}

check! {
    /// Collectives that no computation hides, for 5% of a step or more.
    ///
    /// The advice depends on the kind that takes longest. A collective also lasts until the slowest
    /// rank has joined it, so see [slow-rank](slow-rank.md) too. What
    /// [missing-no-sync](missing-no-sync.md) could save is not counted again.
    UNCOVERED_COMMUNICATION {
        id: "uncovered-communication",
        devices: Devices::Any,
        diagnose: uncovered,
    }
}

check! {
    /// Gradients that are averaged across ranks more often than the optimizer steps.
    ///
    /// The source rule with the same id has the page in the manual.
    MISSING_NO_SYNC {
        id: "missing-no-sync",
        devices: Devices::Any,
        diagnose: unsynced_accumulation,
    }
}

const MIN_SHARE: f64 = 0.05;

#[derive(Clone, Copy, PartialEq, Eq)]
enum ExchangeKind {
    PointToPoint,
    AllReduce,
    /// An all-gather or a reduce-scatter.
    Sharded,
    AllToAll,
    Other,
}

struct Exchange {
    kind: ExchangeKind,
    time: Range<Nanos>,
    charge: ChargeId,
}

fn bubbles(evidence: &Evidence<'_>) -> CheckResult {
    let exchanges = exchanges(evidence);
    let time = uncovered_time(evidence, &exchanges, |kind| {
        kind == ExchangeKind::PointToPoint
    });
    let found = diagnosis(
        evidence,
        &exchanges,
        ExchangeKind::PointToPoint,
        time,
        "A pipeline's sends and receives, with no compute beside them,",
    );
    let advice = "That is mostly this stage waiting for the others. Use more micro-batches or an \
        interleaved schedule, and balance the stages.";
    Ok(Vec::from_iter(found.map(|found| found.advise(advice))))
}

fn uncovered(evidence: &Evidence<'_>) -> CheckResult {
    let exchanges = exchanges(evidence);
    let time_of =
        |is_wanted: &dyn Fn(ExchangeKind) -> bool| uncovered_time(evidence, &exchanges, is_wanted);
    let repeated = repeated_reductions(evidence)
        .map(|repeats| repeats.time)
        .unwrap_or_default();
    let time = time_of(&|_| true) - time_of(&|kind| kind == ExchangeKind::PointToPoint) - repeated;
    let kinds = [
        (
            ExchangeKind::Other,
            "Collectives",
            "Start them with `async_op=True`, and wait only where their results are needed.",
        ),
        (
            ExchangeKind::AllToAll,
            "Exchanges between all ranks",
            "Balance the load across ranks, keep the group within a server, or compute beside \
             them.",
        ),
        (
            ExchangeKind::Sharded,
            "All-gathers and reduce-scatters",
            "Turn on prefetching or overlap for the sharded parameters, shard within a server \
             only, or raise the batch size.",
        ),
        (
            ExchangeKind::AllReduce,
            "All-reduces",
            "For gradients, let the backward pass hide them by a smaller `bucket_cap_mb`, send \
             them in half precision, or raise the batch size. For tensor parallelism, use fewer \
             ranks.",
        ),
    ];
    let Some((kind, name, advice)) = kinds
        .into_iter()
        .max_by_key(|(wanted, ..)| time_of(&|kind| kind == *wanted))
    else {
        return Ok(Vec::new());
    };
    let is_alone = exchanges
        .iter()
        .all(|exchange| exchange.kind == kind || exchange.kind == ExchangeKind::PointToPoint);
    let subject = if is_alone || kind == ExchangeKind::Other {
        format!("{name} that no compute hides")
    } else {
        format!(
            "Collectives that no compute hides, mostly {},",
            name.to_lowercase()
        )
    };
    let found = diagnosis(evidence, &exchanges, kind, time, &subject);
    Ok(Vec::from_iter(found.map(|found| found.advise(advice))))
}

/// Makes the diagnosis for one `kind` of exchange. It is shown on the line that started the longest
/// exchange of that kind.
fn diagnosis(
    evidence: &Evidence<'_>,
    exchanges: &[Exchange],
    kind: ExchangeKind,
    time: Nanos,
    subject: &str,
) -> Option<Diagnosis> {
    if time.share_of(evidence.wall_time()) < MIN_SHARE {
        return None;
    }
    let of_kind = exchanges.iter().filter(|exchange| exchange.kind == kind);
    let longest = of_kind.max_by_key(|exchange| exchange.time.end - exchange.time.start)?;
    let occurrence = Occurrence {
        charges: vec![longest.charge],
        cost: Cost::of_communication(time),
    };
    let (_, words) = evidence.delay(time);
    Some(
        Diagnosis::new(Severity::Warning, format!("{subject} take {words}"))
            .at_stake(time)
            .occurring([occurrence]),
    )
}

fn exchanges(evidence: &Evidence<'_>) -> Vec<Exchange> {
    let profile = evidence.profile;
    let ledger = evidence.ledger;
    if !profile.has_start_times {
        return Vec::new();
    }
    let operator_name = |charge| ledger.span_of(charge).map_or("", |span| profile.name(span));
    // NCCL also runs an all-to-all as sends and receives, so only the host's calls prove a
    // pipeline.
    let mut operators = ledger.spans().map(|(span, _)| profile.name(span));
    let is_pipeline =
        evidence.is_ascend() || operators.any(|name| matches!(name, "c10d::send" | "c10d::recv_"));
    let mut exchanges = Vec::new();
    for kernel in evidence
        .kernels
        .iter()
        .filter(|kernel| kernel.task.kind == TaskKind::Communication)
    {
        let by_operator = kind_of(operator_name(kernel.charge));
        let by_kernel = kind_of(evidence.family(kernel));
        let kind = if by_operator != ExchangeKind::Other {
            by_operator
        } else if by_kernel == ExchangeKind::PointToPoint && !is_pipeline {
            ExchangeKind::AllToAll
        } else {
            by_kernel
        };
        exchanges.push(Exchange {
            kind,
            time: kernel.task.start..kernel.end(),
            charge: kernel.charge,
        });
    }
    for (id, charge) in ledger.spans() {
        let span = profile.span(id);
        let name = profile.name(id);
        if name.starts_with("gloo:") || name.starts_with("mpi:") {
            exchanges.push(Exchange {
                kind: kind_of(name),
                time: span.start..span.end(),
                charge,
            });
        }
    }
    exchanges
}

fn kind_of(name: &str) -> ExchangeKind {
    let name = name.to_lowercase().replace('_', "");
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    if has(&["allreduce", "crossdevicereduce"]) {
        ExchangeKind::AllReduce
    } else if has(&["allgather", "reducescatter"]) {
        ExchangeKind::Sharded
    } else if has(&["alltoall", "dispatch", "combine"]) {
        ExchangeKind::AllToAll
    } else if has(&["send", "recv", "receive"]) {
        ExchangeKind::PointToPoint
    } else {
        ExchangeKind::Other
    }
}

/// How long exchanges of the wanted kinds went on with no compute beside them.
fn uncovered_time(
    evidence: &Evidence<'_>,
    exchanges: &[Exchange],
    is_wanted: impl Fn(ExchangeKind) -> bool,
) -> Nanos {
    let wanted = exchanges.iter().filter(|exchange| is_wanted(exchange.kind));
    let exchanging = BusyTimes::of(wanted.map(|exchange| (exchange.time.start, exchange.time.end)));
    if exchanging.total() == Nanos::ZERO {
        return Nanos::ZERO;
    }
    let profile = evidence.profile;
    let ledger = evidence.ledger;
    let computing = if ledger.totals.has_kernels {
        BusyTimes::new(
            profile
                .kernels()
                .filter(|task| task.kind != TaskKind::Communication),
        )
    } else {
        let computes = |&(id, charge): &(SpanId, ChargeId)| {
            profile.span(id).kind != SpanKind::Backward
                && ledger.cost_of(charge).communication == Nanos::ZERO
        };
        BusyTimes::of(
            ledger
                .spans()
                .filter(computes)
                .map(|(id, _)| (profile.span(id).start, profile.span(id).end())),
        )
    };
    let hidden: Nanos = exchanging
        .intervals()
        .map(|time| computing.between(time.start, time.end))
        .sum();
    (exchanging.total() - hidden).min(evidence.time_in(Part::Communication))
}

/// Gradients that were averaged across ranks in more backward passes than there were updates.
struct Repeats {
    n_passes: usize,
    n_updates: usize,
    /// What averaging once for each update would save.
    time: Nanos,
}

fn repeated_reductions(evidence: &Evidence<'_>) -> Option<Repeats> {
    let profile = evidence.profile;
    let ledger = evidence.ledger;
    let updates = evidence.events(|kind| kind == HostEventKind::OptimizerStep);
    if !evidence.communicates() && evidence.time_in(Part::Communication) == Nanos::ZERO {
        return None;
    }
    let products = ledger
        .calls()
        .map(|(id, _)| id)
        .filter(|&id| is_product_operator(profile.name(id)));
    let forward_starts = products
        .map(|id| profile.span(id).start)
        .sorted()
        .collect_vec();
    // DistributedDataParallel starts the gradients' all-reduces from the hooks of `AccumulateGrad`.
    let is_for_gradients = |id: SpanId| {
        profile.name(id).starts_with("c10d::allreduce")
            && profile
                .ancestors(id)
                .any(|outer| profile.name(outer).ends_with("AccumulateGrad"))
    };
    let starts = ledger
        .spans()
        .map(|(id, _)| id)
        .filter(|&id| is_for_gradients(id))
        .map(|id| profile.span(id).start);
    // Two all-reduces belong to one backward pass if no update and no forward call lies between
    // them.
    let passes = starts.map(|start| {
        (
            updates.partition_point(|update| update.start < start),
            forward_starts.partition_point(|&call| call < start),
        )
    });
    let passes = passes.unique().collect_vec();
    let n_updates = passes
        .iter()
        .unique_by(|(n_updates_before, _)| *n_updates_before)
        .count();
    if updates.is_empty() || passes.len() <= n_updates {
        return None;
    }
    let uncovered = uncovered_time(evidence, &exchanges(evidence), |kind| {
        matches!(kind, ExchangeKind::AllReduce | ExchangeKind::Other)
    });
    let time = Nanos(uncovered.0 / passes.len() as i64 * (passes.len() - n_updates) as i64);
    Some(Repeats {
        n_passes: passes.len(),
        n_updates,
        time,
    })
}

fn unsynced_accumulation(evidence: &Evidence<'_>) -> CheckResult {
    let Some(Repeats {
        n_passes,
        n_updates,
        time,
    }) = repeated_reductions(evidence)
    else {
        return Ok(Vec::new());
    };
    let (severity, words) = evidence.delay(time);
    let subject = format!(
        "{} all-reduces of the gradients where one would do, and the others take {words}",
        n_passes.div_ceil(n_updates)
    );
    let advice = "Run all but the last forward and backward pass of an update under the model's \
        `no_sync()`.";
    Ok(vec![
        Diagnosis::new(severity, subject)
            .at_stake(time)
            .advise(advice),
    ])
}

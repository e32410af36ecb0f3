use foldhash::HashMap;
use hotfuse_profile::{Collective, Nanos, Traffic};
use itertools::Itertools;

use super::communication::{LINKS, Link};
use super::environment::MAX_FREE_SHARE;
use crate::diagnosis::evidence::percent;
use crate::diagnosis::{Diagnosis, Evidence, Missing, Outcome, RankSummary};
use crate::finding::Severity;
use crate::registry::rule;

rule! {
    /// How a step divides into compute, communication that no compute hides, and free time.
    ///
    /// The figures run from the first kernel to the last, and count overlapping kernels once. It is
    /// information. On Ascend it is always reported; elsewhere, if either of the last two is over 30%.
    STEP_BREAKDOWN { id: "step-breakdown", is_background: true, diagnose: breakdown }
}

rule! {
    /// Ranks whose compute, communication or free time differs by more than 5% of a step.
    ///
    /// The others wait for the slowest in their collectives, so that is the one with the least
    /// communication. Stages of a pipeline differ by design.
    SLOW_RANK { id: "slow-rank", diagnose: slow_rank }
}

rule! {
    /// Ranks whose SDMA or RDMA bandwidth differs by more than 5% of the mean.
    SLOW_LINK { id: "slow-link", diagnose: slow_link }
}

rule! {
    /// A collective that took 4 s or more on every rank, with an RDMA transfer of over 4 s.
    ///
    /// That is HCCL's time-out, after which it sends again. Check the links and switches, and that
    /// `HCCL_RDMA_TC` and `HCCL_RDMA_SL` match the switches' settings.
    RETRANSMISSION { id: "rdma-retransmission", diagnose: retransmissions }
}

const MAX_SPREAD: f64 = 0.05;
const TIMEOUT: Nanos = Nanos(4_000_000_000);

fn breakdown(evidence: &Evidence<'_>) -> Outcome {
    evidence.needs_start_times()?;
    let (Some(breakdown), scale) = (evidence.breakdown, evidence.ledger.scale) else {
        return Ok(Vec::new());
    };
    let share = |time: Nanos| time.share_of(breakdown.total());
    let parts = breakdown
        .parts()
        .map(|(name, time)| format!("{name} {} ({})", scale.per_step(time), percent(share(time))));
    let is_worth_telling =
        evidence.is_ascend() || share(breakdown.free.max(breakdown.communication)) > MAX_FREE_SHARE;
    let subject = format!("Device time {}", scale.period());
    Ok(Vec::from_iter(is_worth_telling.then(|| {
        Diagnosis::new(Severity::Information, subject).with_figures(parts.join(", "))
    })))
}

fn needs_ranks(evidence: &Evidence<'_>) -> Result<(), Missing> {
    Missing::Ranks.unless(evidence.ranks.len() > 1 || !evidence.communicates())
}

/// The ranks with the least and the most, and the mean.
fn extremes(figures: impl Iterator<Item = (u32, f64)>) -> Option<([(u32, f64); 2], f64)> {
    let figures = figures.collect_vec();
    let (least, most) = figures
        .iter()
        .copied()
        .minmax_by(|a, b| a.1.total_cmp(&b.1))
        .into_option()?;
    Some((
        [least, most],
        figures.iter().map(|(_, figure)| figure).sum::<f64>() / figures.len() as f64,
    ))
}

fn slow_rank(evidence: &Evidence<'_>) -> Outcome {
    needs_ranks(evidence)?;
    let breakdowns = || {
        evidence
            .ranks
            .iter()
            .filter_map(|summary| Some((summary.rank, summary.breakdown?)))
    };
    let Some((_, step)) =
        extremes(breakdowns().map(|(rank, breakdown)| (rank, breakdown.total().0 as f64)))
    else {
        return Ok(Vec::new());
    };
    let advice = [
        "The others wait for the rank with the most; look at its inputs and its chip.",
        "The rank with the least is the one that the others wait for.",
        "The host of the rank with the most is the slowest to launch.",
    ];
    let diagnosis = |(part, advice): (usize, &str)| {
        let name = breakdowns().next()?.1.parts()[part].0;
        let ([least, most], _) = extremes(
            breakdowns().map(|(rank, breakdown)| (rank, breakdown.parts()[part].1.0 as f64)),
        )?;
        let [from, to] = [least, most].map(|(rank, time)| {
            format!(
                "{} on rank {rank}",
                evidence.ledger.scale.per_step(Nanos(time as i64))
            )
        });
        let spread = (most.1 - least.1) / step;
        (spread > MAX_SPREAD).then(|| {
            Diagnosis::new(
                Severity::Warning,
                format!(
                    "Ranks differ in {name} time by {} of a step",
                    percent(spread)
                ),
            )
            .with_figures(format!("from {from} to {to}"))
            .advise(advice)
        })
    };
    Ok(advice
        .into_iter()
        .enumerate()
        .filter_map(diagnosis)
        .collect())
}

fn slow_link(evidence: &Evidence<'_>) -> Outcome {
    if evidence.collectives()?.is_empty() {
        return Ok(Vec::new());
    }
    needs_ranks(evidence)?;
    let diagnosis = |link: &Link| {
        let bandwidth = |summary: &RankSummary| {
            let traffic = summary
                .collectives
                .iter()
                .flatten()
                .filter_map(link.traffic);
            let whole = traffic.reduce(|a, b| Traffic {
                megabytes: a.megabytes + b.megabytes,
                time: a.time + b.time,
            })?;
            Some((summary.rank, whole.bandwidth()))
        };
        let ([(slow_rank, slow), (fast_rank, fast)], mean) =
            extremes(evidence.ranks.iter().filter_map(bandwidth))?;
        ((fast - slow) / mean > MAX_SPREAD).then(|| {
            Diagnosis::new(Severity::Warning, format!("{} runs at {slow:.1} GB/s on rank {slow_rank}, and at {fast:.1} GB/s on rank {fast_rank}", link.name))
                .advise("Check that rank's links, and whether its transfers are smaller.")
        })
    };
    Ok(LINKS.iter().filter_map(diagnosis).collect())
}

fn retransmissions(evidence: &Evidence<'_>) -> Outcome {
    evidence.collectives()?;
    let mut by_name: HashMap<_, Vec<(u32, &Collective)>> = HashMap::default();
    for summary in evidence.ranks {
        summary.collectives.iter().flatten().for_each(|one| {
            by_name
                .entry(&one.name)
                .or_default()
                .push((summary.rank, one))
        });
    }
    let timed_out = |members: Vec<(u32, &Collective)>| {
        let sent = members
            .iter()
            .filter_map(|(rank, one)| Some((one.rdma?.time, *rank, one.name.clone())));
        sent.max().filter(|(time, ..)| {
            *time > TIMEOUT && members.iter().all(|(_, one)| one.elapsed >= TIMEOUT)
        })
    };
    let found = by_name.into_values().filter_map(timed_out).collect_vec();
    let diagnosis = |(time, rank, name): &(Nanos, u32, String)| {
        Diagnosis::new(Severity::Warning, format!("RDMA took {time} on rank {rank} in `{name}`, which points to packets sent again"))
            .note(format!("Collectives like it: {}. Check the links, and that `HCCL_RDMA_TC` and `HCCL_RDMA_SL` match the switches.", found.len()))
    };
    Ok(Vec::from_iter(found.iter().max().map(diagnosis)))
}

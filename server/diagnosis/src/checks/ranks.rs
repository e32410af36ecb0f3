//! Where a step's time goes, and how the ranks of a distributed run differ.

use foldhash::HashMap;
use hotfuse_profile::{Collective, Nanos, Traffic};
use itertools::Itertools;

use super::communication::{LINKS, Link};
use super::environment::MAX_FREE_SHARE;
use crate::check::{CheckResult, Devices, check};
use crate::evidence::Evidence;
use crate::wording::{TotalsWording, percent};
use crate::{Diagnosis, Missing, RankSummary, Severity};

check! {
    /// How a step divides into compute, communication that no compute hides, and free time.
    ///
    /// The figures run from the first kernel to the last, and count overlapping kernels once. It is
    /// information. On Ascend it is always reported; elsewhere, if either of the last two is over
    /// 30%.
    STEP_BREAKDOWN {
        id: "step-breakdown",
        is_background: true,
        devices: Devices::Accelerators,
        diagnose: breakdown,
    }
}

check! {
    /// Ranks whose compute, communication or free time differs by more than 5% of a step.
    ///
    /// The others wait for the slowest in their collectives, so that is the one with the least
    /// communication. Stages of a pipeline differ by design.
    SLOW_RANK { id: "slow-rank", devices: Devices::Accelerators, diagnose: slow_rank }
}

check! {
    /// Ranks whose SDMA or RDMA bandwidth differs by more than 5% of the mean.
    SLOW_LINK { id: "slow-link", diagnose: slow_link }
}

check! {
    /// A collective that took 4 s or more on every rank, with an RDMA transfer of over 4 s.
    ///
    /// That is HCCL's time-out, after which it sends again. Check the links and switches, and that
    /// `HCCL_RDMA_TC` and `HCCL_RDMA_SL` match the switches' settings.
    RETRANSMISSION { id: "rdma-retransmission", diagnose: retransmissions }
}

const MAX_SPREAD: f64 = 0.05;
const TIMEOUT: Nanos = Nanos(4_000_000_000);

fn breakdown(evidence: &Evidence<'_>) -> CheckResult {
    evidence.needs_start_times()?;
    let Some(breakdown) = evidence.breakdown else {
        return Ok(Vec::new());
    };
    let totals = evidence.ledger.totals;
    let share = |time: Nanos| time.share_of(breakdown.total());
    let parts = breakdown.parts().map(|(name, time)| {
        format!(
            "{name} {} ({})",
            totals.per_step(time),
            percent(share(time))
        )
    });
    let is_worth_telling =
        evidence.is_ascend() || share(breakdown.free.max(breakdown.communication)) > MAX_FREE_SHARE;
    if !is_worth_telling {
        return Ok(Vec::new());
    }
    let subject = format!("Device time {}", totals.period());
    Ok(vec![
        Diagnosis::new(Severity::Information, subject).with_figures(parts.join(", ")),
    ])
}

fn needs_ranks(evidence: &Evidence<'_>) -> Result<(), Missing> {
    Missing::Ranks.unless(evidence.ranks.len() > 1 || !evidence.communicates())
}

/// One figure of one rank.
#[derive(Clone, Copy)]
struct RankFigure {
    rank: u32,
    value: f64,
}

/// How a figure differs among the ranks.
struct Spread {
    least: RankFigure,
    most: RankFigure,
    mean: f64,
}

impl Spread {
    /// Compares one figure across the `ranks`. `figure` gives `None` for a rank whose profile lacks
    /// the figure.
    fn of(ranks: &[RankSummary], figure: impl Fn(&RankSummary) -> Option<f64>) -> Option<Self> {
        let figures = ranks
            .iter()
            .filter_map(|summary| {
                Some(RankFigure {
                    rank: summary.rank,
                    value: figure(summary)?,
                })
            })
            .collect_vec();
        let (least, most) = figures
            .iter()
            .copied()
            .minmax_by(|a, b| a.value.total_cmp(&b.value))
            .into_option()?;
        let sum: f64 = figures.iter().map(|figure| figure.value).sum();
        Some(Self {
            least,
            most,
            mean: sum / figures.len() as f64,
        })
    }

    fn width(&self) -> f64 {
        self.most.value - self.least.value
    }
}

fn slow_rank(evidence: &Evidence<'_>) -> CheckResult {
    /// The advice for each part of a step's time, in the order of
    /// [`Breakdown::parts`](crate::Breakdown::parts).
    const ADVICE: [&str; 3] = [
        "The others wait for the rank with the most; look at its inputs and its chip.",
        "The rank with the least is the one that the others wait for.",
        "The host of the rank with the most is the slowest to launch.",
    ];
    needs_ranks(evidence)?;
    let ranks = evidence.ranks;
    let step = Spread::of(ranks, |summary| Some(summary.breakdown?.total().0 as f64));
    let (Some(step), Some(any)) = (step, ranks.iter().find_map(|summary| summary.breakdown)) else {
        return Ok(Vec::new());
    };
    let describe = |figure: RankFigure| {
        let time = evidence.ledger.totals.per_step(Nanos(figure.value as i64));
        format!("{time} on rank {}", figure.rank)
    };
    let mut found = Vec::new();
    for (part_idx, (name, _)) in any.parts().into_iter().enumerate() {
        let spread = Spread::of(ranks, |summary| {
            let (_, time) = summary.breakdown?.parts()[part_idx];
            Some(time.0 as f64)
        });
        if let Some(spread) = spread
            && spread.width() / step.mean > MAX_SPREAD
        {
            let share = percent(spread.width() / step.mean);
            let subject = format!("Ranks differ in {name} time by {share} of a step");
            let figures = format!(
                "from {} to {}",
                describe(spread.least),
                describe(spread.most)
            );
            found.push(
                Diagnosis::new(Severity::Warning, subject)
                    .with_figures(figures)
                    .advise(ADVICE[part_idx]),
            );
        }
    }
    Ok(found)
}

fn slow_link(evidence: &Evidence<'_>) -> CheckResult {
    if evidence.collectives()?.is_empty() {
        return Ok(Vec::new());
    }
    needs_ranks(evidence)?;
    let mut found = Vec::new();
    for link in &LINKS {
        if let Some(spread) = Spread::of(evidence.ranks, |summary| bandwidth(summary, link))
            && spread.width() / spread.mean > MAX_SPREAD
        {
            let Spread { least, most, .. } = spread;
            let subject = format!(
                "{} runs at {:.1} GB/s on rank {}, and at {:.1} GB/s on rank {}",
                link.name, least.value, least.rank, most.value, most.rank
            );
            let advice = "Check that rank's links, and whether its transfers are smaller.";
            found.push(Diagnosis::new(Severity::Warning, subject).advise(advice));
        }
    }
    Ok(found)
}

/// The bandwidth of all of a rank's transfers over `link` together.
fn bandwidth(summary: &RankSummary, link: &Link) -> Option<f64> {
    let transfers = summary
        .collectives
        .iter()
        .flatten()
        .filter_map(link.traffic);
    let whole = transfers.reduce(|a, b| Traffic {
        megabytes: a.megabytes + b.megabytes,
        time: a.time + b.time,
    })?;
    Some(whole.bandwidth())
}

fn retransmissions(evidence: &Evidence<'_>) -> CheckResult {
    evidence.collectives()?;
    let mut by_name: HashMap<_, Vec<(u32, &Collective)>> = HashMap::default();
    for summary in evidence.ranks {
        for collective in summary.collectives.iter().flatten() {
            let members = by_name.entry(&collective.name).or_default();
            members.push((summary.rank, collective));
        }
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
    let Some((time, rank, name)) = found.iter().max() else {
        return Ok(Vec::new());
    };
    let subject =
        format!("RDMA took {time} on rank {rank} in `{name}`, which points to packets sent again");
    let note = format!(
        "Collectives like it: {}. Check the links, and that `HCCL_RDMA_TC` and `HCCL_RDMA_SL` \
         match the switches.",
        found.len()
    );
    Ok(vec![Diagnosis::new(Severity::Warning, subject).note(note)])
}

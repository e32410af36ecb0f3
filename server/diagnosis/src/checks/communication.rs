//! Transfers between chips that use their link badly.

use hotfuse_attribution::BusyTimes;
use hotfuse_profile::{Collective, Nanos, Traffic};
use itertools::Itertools;

use crate::check::{CheckResult, check};
use crate::evidence::Evidence;
use crate::wording::percent;
use crate::{Diagnosis, Missing};

check! {
    /// Collectives too small to fill their link.
    ///
    /// It is reported where over 20% of those within a server (SDMA) carry less than 16 MB, or over
    /// 20% of those between servers (RDMA) less than 1 MB. Larger buckets, batches or gradient
    /// accumulation help.
    SMALL_PACKETS { id: "small-packets", diagnose: small_packets }
}

check! {
    /// Transfers within a server that ran below 14.4 GB/s while a matrix product ran.
    ///
    /// Both read the same memory. Time the step with and without that overlap.
    BANDWIDTH_CONTENTION { id: "bandwidth-contention", diagnose: contention }
}

check! {
    /// Transfers between chips, of more than 512 bytes, whose size is not a multiple of 512.
    ///
    /// SDMA is slower on those. Pad the buffers that the collectives carry.
    BYTE_ALIGNMENT { id: "comm-byte-alignment", diagnose: unaligned_transfers }
}

const MAX_SMALL_SHARE: f64 = 0.2;
/// The lowest acceptable bandwidth, in GB/s.
const MIN_BANDWIDTH: f64 = 14.4;
const LINE_BYTES: u64 = 512;

pub(super) struct Link {
    pub(super) name: &'static str,
    pub(super) traffic: fn(&Collective) -> Option<Traffic>,
    min_megabytes: f64,
}

pub(super) const LINKS: [Link; 2] = [
    Link {
        name: "SDMA",
        traffic: |collective| collective.sdma,
        min_megabytes: 16.0,
    },
    Link {
        name: "RDMA",
        traffic: |collective| collective.rdma,
        min_megabytes: 1.0,
    },
];

fn small_packets(evidence: &Evidence<'_>) -> CheckResult {
    let collectives = evidence.collectives()?;
    let mut found = Vec::new();
    for link in &LINKS {
        let all = collectives
            .iter()
            .copied()
            .filter_map(link.traffic)
            .collect_vec();
        let small = all
            .iter()
            .filter(|traffic| traffic.megabytes < link.min_megabytes)
            .collect_vec();
        let share = small.len() as f64 / all.len().max(1) as f64;
        if share <= MAX_SMALL_SHARE {
            continue;
        }
        let (severity, time) = evidence.delay(small.iter().map(|traffic| traffic.time).sum());
        let subject = format!(
            "{} of {} {} transfers ({}) carry less than {} MB, and took {time}",
            small.len(),
            all.len(),
            link.name,
            percent(share),
            link.min_megabytes
        );
        let advice = "Use larger buckets or batches, or accumulate gradients.";
        found.push(Diagnosis::new(severity, subject).advise(advice));
    }
    Ok(found)
}

fn contention(evidence: &Evidence<'_>) -> CheckResult {
    let collectives = evidence.collectives()?;
    Missing::StartTimes.unless(collectives.is_empty() || evidence.profile.has_start_times)?;
    let products = evidence.kernels.iter().filter(|kernel| {
        !collectives.is_empty() && evidence.family(kernel).to_lowercase().contains("matmul")
    });
    let multiplying = BusyTimes::new(products.map(|kernel| kernel.task));
    let overlapping = collectives
        .iter()
        .filter(|one| multiplying.between(one.start, one.start + one.elapsed) > Nanos::ZERO);
    let slow = overlapping
        .filter_map(|collective| collective.sdma)
        .filter(|traffic| traffic.bandwidth() < MIN_BANDWIDTH)
        .collect_vec();
    let (severity, time) = evidence.delay(slow.iter().map(|traffic| traffic.time).sum());
    let bandwidths = slow.iter().map(|traffic| traffic.bandwidth());
    let Some(slowest) = bandwidths.reduce(f64::min) else {
        return Ok(Vec::new());
    };
    let subject = format!(
        "SDMA transfers beside a matrix product ran at as little as {slowest:.1} GB/s, and took \
         {time}"
    );
    let note = format!(
        "They should reach {MIN_BANDWIDTH} GB/s (transfers that did not: {}). Time the step \
         without that overlap.",
        slow.len()
    );
    Ok(vec![Diagnosis::new(severity, subject).note(note)])
}

fn unaligned_transfers(evidence: &Evidence<'_>) -> CheckResult {
    let recorded = evidence.profile.signals.transfers.as_ref();
    Missing::Transfers
        .unless(recorded.is_some() || !evidence.is_ascend() || !evidence.communicates())?;
    let transfers = recorded
        .into_iter()
        .flatten()
        .filter(|transfer| evidence.ledger.covers_on_device(transfer.start));
    let unaligned = transfers
        .filter(|transfer| transfer.n_bytes > LINE_BYTES && transfer.n_bytes % LINE_BYTES != 0)
        .collect_vec();
    let (severity, time) = evidence.delay(unaligned.iter().map(|transfer| transfer.duration).sum());
    let Some(largest) = unaligned.iter().map(|transfer| transfer.n_bytes).max() else {
        return Ok(Vec::new());
    };
    let subject =
        format!("SDMA transfers whose size is no multiple of {LINE_BYTES} bytes took {time}");
    let note = format!(
        "Of {} such, the largest has {largest} bytes. Pad the buffers that the collectives carry.",
        unaligned.len()
    );
    Ok(vec![Diagnosis::new(severity, subject).note(note)])
}

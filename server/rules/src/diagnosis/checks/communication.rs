use hotfuse_attribution::BusyTimes;
use hotfuse_profile::{Collective, Nanos, Traffic};
use itertools::Itertools;

use crate::diagnosis::evidence::percent;
use crate::diagnosis::{Diagnosis, Evidence, Missing, Outcome};
use crate::registry::rule;

rule! {
    /// Collectives too small to fill their link.
    ///
    /// It is reported where over 20% of those within a server (SDMA) carry less than 16 MB, or over 20% of
    /// those between servers (RDMA) less than 1 MB. Larger buckets, batches or gradient accumulation help.
    SMALL_PACKETS { id: "small-packets", diagnose: small_packets }
}

rule! {
    /// Transfers within a server that ran below 14.4 GB/s while a matrix product ran.
    ///
    /// Both read the same memory. Time the step with and without that overlap.
    BANDWIDTH_CONTENTION { id: "bandwidth-contention", diagnose: contention }
}

rule! {
    /// Transfers between chips, of more than 512 bytes, whose size is not a multiple of 512.
    ///
    /// SDMA is slower on those. Pad the buffers that the collectives carry.
    BYTE_ALIGNMENT { id: "comm-byte-alignment", diagnose: unaligned_transfers }
}

const MAX_SMALL_SHARE: f64 = 0.2;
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

fn small_packets(evidence: &Evidence<'_>) -> Outcome {
    let collectives = evidence.collectives()?;
    let diagnosis = |Link {
                         name,
                         traffic,
                         min_megabytes,
                     }| {
        let all = collectives
            .iter()
            .filter_map(|collective| traffic(collective))
            .collect_vec();
        let small = all
            .iter()
            .filter(|traffic| traffic.megabytes < min_megabytes)
            .collect_vec();
        let share = small.len() as f64 / all.len().max(1) as f64;
        let (severity, time) = evidence.delay(small.iter().map(|traffic| traffic.time).sum());
        (share > MAX_SMALL_SHARE).then(|| {
            Diagnosis::new(
                severity,
                format!(
                    "{} of {} {name} transfers ({}) carry less than {min_megabytes} MB, and took {time}",
                    small.len(),
                    all.len(),
                    percent(share)
                ),
            )
            .advise("Use larger buckets or batches, or accumulate gradients.")
        })
    };
    Ok(LINKS.into_iter().filter_map(diagnosis).collect())
}

fn contention(evidence: &Evidence<'_>) -> Outcome {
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
    let diagnosis = |slowest: f64| {
        Diagnosis::new(severity, format!("SDMA transfers beside a matrix product ran at as little as {slowest:.1} GB/s, and took {time}"))
            .note(format!("They should reach {MIN_BANDWIDTH} GB/s (transfers that did not: {}). Time the step without that overlap.", slow.len()))
    };
    Ok(Vec::from_iter(
        slow.iter()
            .map(|traffic| traffic.bandwidth())
            .reduce(f64::min)
            .map(diagnosis),
    ))
}

fn unaligned_transfers(evidence: &Evidence<'_>) -> Outcome {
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
    let diagnosis = |n_bytes: u64| {
        Diagnosis::new(
            severity,
            format!("SDMA transfers whose size is no multiple of {LINE_BYTES} bytes took {time}"),
        )
        .note(format!(
            "Of {} such, the largest has {n_bytes} bytes. Pad the buffers that the collectives carry.",
            unaligned.len()
        ))
    };
    Ok(Vec::from_iter(
        unaligned
            .iter()
            .map(|transfer| transfer.n_bytes)
            .max()
            .map(diagnosis),
    ))
}

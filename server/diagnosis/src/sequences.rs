//! Finds runs of kernels that repeat, and that wait for the host or for memory. One fused kernel
//! could replace such a sequence. No kernel belongs to two sequences.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use hotfuse_attribution::ChargeId;
use hotfuse_profile::{Counter, Nanos, TaskKind};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::diagnosis::Occurrence;
use crate::evidence::{Evidence, Kernel};

const MIN_LENGTH: usize = 3;
const MAX_LENGTH: usize = 10;
const MIN_RUNS: usize = 6;
/// A run is host-bound if its kernels take less than this share of its wall time.
const MAX_BUSY_SHARE: f64 = 0.4;
const MIN_MTE_SHARE: f64 = 0.8;
/// A host-bound sequence must take this share of the time from the first kernel to the last.
const MIN_WALL_SHARE: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Bound {
    Host,
    /// The engines that move data between memory and the cores.
    Mte,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FusibleSequence {
    pub bound: Bound,
    /// The first run's kernels, as indices into the profile's tasks.
    pub tasks: Vec<usize>,
    pub wall_time: Nanos,
    pub kernel_time: Nanos,
    /// The time spent in memory transfers. `None` if the profile has no pipe counters.
    pub mte_time: Option<Nanos>,
    pub(crate) runs: Vec<Occurrence>,
}

impl Bound {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Mte => "mte",
        }
    }
}

impl FusibleSequence {
    pub fn n_runs(&self) -> usize {
        self.runs.len()
    }

    /// The ledger's charges for each run.
    pub fn charges(&self) -> impl Iterator<Item = &[ChargeId]> {
        self.runs.iter().map(|run| &run.charges[..])
    }
}

/// Equal runs of kernels, which may overlap each other and other candidates.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    /// The time that fusing would shorten: wall time if the host is the bound, and else kernel
    /// time.
    time: Nanos,
    length: usize,
    starts: Reverse<Vec<usize>>,
    bound: Bound,
}

struct Search<'a> {
    kernels: &'a [Kernel<'a>],
    /// Each kernel's pipe times. This list and the following lists have one entry for each kernel.
    pipes: Vec<Option<PipeTimes>>,
    /// Whether the kernel is in a sequence already, or cannot be part of any sequence.
    is_taken: Vec<bool>,
    /// Whether the kernel is a matrix product or attention, which no fused kernel can include.
    is_product: Vec<bool>,
    /// Whether the kernel waited in the device's queue, which shows that the host did not delay it.
    was_queued: Vec<bool>,
    /// The time from the first kernel to the last.
    span: Nanos,
}

/// A kernel's times by its pipe counters, in microseconds.
#[derive(Clone, Copy)]
struct PipeTimes {
    in_transfers: f64,
    on_core: f64,
}

/// Finds the fusible sequences. The candidate that takes longest gets its kernels first. Each other
/// candidate is then measured again with the runs that are left to it.
pub(super) fn find(evidence: &Evidence<'_>) -> Vec<FusibleSequence> {
    let Some(breakdown) = evidence.breakdown else {
        return Vec::new();
    };
    let kernels = &evidence.kernels[..];
    let is_barrier = |kernel: &Kernel<'_>| {
        kernel.task.kind != TaskKind::Compute || evidence.ledger.is_compiled(kernel.charge)
    };
    let mut search = Search {
        kernels,
        pipes: kernels.iter().map(pipe_times).collect(),
        is_taken: kernels.iter().map(is_barrier).collect(),
        is_product: kernels
            .iter()
            .map(|kernel| evidence.is_product(kernel))
            .collect(),
        was_queued: kernels
            .iter()
            .map(|kernel| evidence.profile.was_queued(kernel.task))
            .collect(),
        span: breakdown.total(),
    };
    let mut candidates = search.candidates();
    let mut found = Vec::new();
    while let Some(old) = candidates.pop() {
        let Some(new) = search.candidate(old.bound, old.length, old.starts.0) else {
            continue;
        };
        if new.time < old.time {
            candidates.push(new);
            continue;
        }
        let ranges = new
            .starts
            .0
            .iter()
            .map(|&start| start..start + new.length)
            .collect_vec();
        for range in &ranges {
            search.is_taken[range.clone()].fill(true);
        }
        let mte_time: Option<f64> = ranges
            .iter()
            .flat_map(|range| &search.pipes[range.clone()])
            .map(|pipes| pipes.map(|pipes| pipes.in_transfers))
            .sum();
        let runs = || ranges.iter().map(|range| &kernels[range.clone()]);
        found.push(FusibleSequence {
            bound: new.bound,
            tasks: kernels[ranges[0].clone()]
                .iter()
                .map(|kernel| kernel.task_idx)
                .collect(),
            wall_time: runs().map(wall_time).sum(),
            kernel_time: runs().map(kernel_time).sum(),
            mte_time: mte_time.map(|micros| Nanos((micros * 1e3).round() as i64)),
            runs: runs().map(|run| evidence.occurrence(run)).collect(),
        });
    }
    found
}

impl Search<'_> {
    fn candidates(&self) -> BinaryHeap<Candidate> {
        let hasher = FixedState::default();
        let identity = |kernel: &Kernel<'_>| {
            hasher.hash_one((
                kernel.task.name,
                kernel.details.inputs,
                kernel.details.outputs,
            ))
        };
        let identities = self.kernels.iter().map(identity).collect_vec();
        let mut candidates = BinaryHeap::new();
        for length in MIN_LENGTH..=MAX_LENGTH {
            let mut starts: HashMap<_, Vec<usize>> = HashMap::default();
            for (start, window) in identities.windows(length).enumerate() {
                if let Some(bound) = self.bound(start, length) {
                    starts.entry((bound, window)).or_default().push(start);
                }
            }
            candidates.extend(
                starts
                    .into_iter()
                    .filter_map(|((bound, _), starts)| self.candidate(bound, length, starts)),
            );
        }
        candidates
    }

    /// What limits the run of `length` kernels at `start`. The host is tested first, because faster
    /// transfers do not help kernels that wait for the host.
    fn bound(&self, start: usize, length: usize) -> Option<Bound> {
        let range = start..start + length;
        if self.is_taken[range.clone()].contains(&true) {
            return None;
        }
        let run = &self.kernels[range.clone()];
        let wall_time = wall_time(run);
        let is_idle =
            wall_time > Nanos::ZERO && kernel_time(run).share_of(wall_time) < MAX_BUSY_SHARE;
        if is_idle && !self.was_queued[range.clone()].contains(&true) {
            return Some(Bound::Host);
        }
        if self.is_product[range.clone()].contains(&true) {
            return None;
        }
        let mut in_transfers = 0.0;
        let mut on_core = 0.0;
        for &pipes in &self.pipes[range] {
            let pipes = pipes?;
            in_transfers += pipes.in_transfers;
            on_core += pipes.on_core;
        }
        (on_core > 0.0 && in_transfers / on_core > MIN_MTE_SHARE).then_some(Bound::Mte)
    }

    /// Keeps the runs that are still free and do not overlap. `None` if too few are left.
    fn candidate(&self, bound: Bound, length: usize, mut starts: Vec<usize>) -> Option<Candidate> {
        let mut end = 0;
        starts.retain(|&start| {
            let is_free = start >= end && !self.is_taken[start..start + length].contains(&true);
            if is_free {
                end = start + length;
            }
            is_free
        });
        let measure = if bound == Bound::Host {
            wall_time
        } else {
            kernel_time
        };
        let time: Nanos = starts
            .iter()
            .map(|&start| measure(&self.kernels[start..start + length]))
            .sum();
        let is_long_enough = bound == Bound::Mte || time.share_of(self.span) > MIN_WALL_SHARE;
        if starts.len() < MIN_RUNS || !is_long_enough {
            return None;
        }
        Some(Candidate {
            time,
            length,
            starts: Reverse(starts),
            bound,
        })
    }
}

fn wall_time(run: &[Kernel<'_>]) -> Nanos {
    run.iter().map(Kernel::end).max().unwrap_or_default() - run[0].task.start
}

fn kernel_time(run: &[Kernel<'_>]) -> Nanos {
    run.iter().map(|kernel| kernel.task.duration).sum()
}

/// Reads a kernel's times from its counters. The cube and the vector cores work at the same time,
/// so the longer of their times counts.
fn pipe_times(kernel: &Kernel<'_>) -> Option<PipeTimes> {
    let longer = |pair: [Counter; 2]| {
        pair.into_iter()
            .filter_map(|counter| kernel.details.counters.get(counter))
            .reduce(f64::max)
    };
    let reading = longer([Counter::CubeMte2Time, Counter::VectorMte2Time])?;
    let writing = longer([Counter::FixpipeTime, Counter::Mte3Time])?;
    Some(PipeTimes {
        in_transfers: reading + writing,
        on_core: longer([Counter::CubeTime, Counter::VectorTime])?,
    })
}

//! Divides the device's time into parts, and summarises a rank for comparison with the other ranks.

use hotfuse_attribution::{BusyTimes, Ledger};
use hotfuse_profile::{Collective, Nanos, Profile, Task, TaskKind};
use serde::{Deserialize, Serialize};

/// The device's time from the first kernel to the last. Kernels that overlap count once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Breakdown {
    pub compute: Nanos,
    /// The time of communication that does not overlap with computation.
    pub communication: Nanos,
    pub free: Nanos,
}

#[derive(Clone, Debug)]
pub struct RankSummary {
    pub(crate) rank: u32,
    pub(crate) breakdown: Option<Breakdown>,
    pub(crate) collectives: Option<Vec<Collective>>,
}

impl Breakdown {
    pub fn new(profile: &Profile, ledger: &Ledger) -> Option<Self> {
        let kernels = || {
            ledger
                .kernels()
                .iter()
                .map(|kernel| &profile.tasks[kernel.task_idx])
        };
        let start = kernels()
            .map(|task| task.start)
            .min()
            .filter(|_| profile.has_start_times)?;
        let end = kernels().map(|task| task.start + task.duration).max()?;
        let computes = |task: &&Task| task.kind != TaskKind::Communication;
        let [compute, busy] = [
            BusyTimes::new(kernels().filter(computes)),
            BusyTimes::new(kernels()),
        ]
        .map(|times| times.between(start, end));
        Some(Self {
            compute,
            communication: busy - compute,
            free: end - start - busy,
        })
    }

    pub fn total(self) -> Nanos {
        self.compute + self.communication + self.free
    }

    pub fn parts(self) -> [(&'static str, Nanos); 3] {
        [
            ("compute", self.compute),
            ("uncovered communication", self.communication),
            ("free", self.free),
        ]
    }
}

impl RankSummary {
    pub fn new(profile: &Profile, ledger: &Ledger) -> Self {
        let in_step = |all: &Vec<Collective>| {
            all.iter()
                .filter(|one| ledger.covers_on_device(one.start))
                .cloned()
                .collect()
        };
        Self {
            rank: profile.rank.unwrap_or(0),
            breakdown: Breakdown::new(profile, ledger),
            collectives: profile.signals.collectives.as_ref().map(in_step),
        }
    }
}

//! Divides wall time among the things that were going on, so that the parts add up to the wall
//! time.

use std::ops::{Index, Range};

use hotfuse_profile::Nanos;
use serde::{Deserialize, Serialize};

/// What a step's time can go to. When several parts overlap, the time counts for the part that is
/// listed first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Part {
    /// Time that `torch.compile` spends compiling.
    Compilation,
    /// Matrix products, convolutions and attention.
    Products,
    Recomputation,
    Optimizer,
    SmallOperators,
    /// Communication that does not overlap with computation.
    Communication,
    Copies,
    DataLoading,
    /// Nothing else went on, so the host's own code was running.
    Host,
}

impl Part {
    pub const ALL: [Self; 9] = [
        Self::Compilation,
        Self::Products,
        Self::Recomputation,
        Self::Optimizer,
        Self::SmallOperators,
        Self::Communication,
        Self::Copies,
        Self::DataLoading,
        Self::Host,
    ];
}

/// An interval in which some part was under way.
pub(super) struct Stretch {
    pub(super) part: Part,
    pub(super) time: Range<Nanos>,
    /// Whether the stretch is a filler, which counts only while no ordinary stretch is under way.
    pub(super) is_filler: bool,
}

impl Stretch {
    pub(super) fn work(part: Part, time: Range<Nanos>) -> Self {
        Self {
            part,
            time,
            is_filler: false,
        }
    }

    pub(super) fn filler(part: Part, time: Range<Nanos>) -> Self {
        Self {
            part,
            time,
            is_filler: true,
        }
    }
}

/// The wall time that went to each [`Part`].
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Account([Nanos; Part::ALL.len()]);

impl Account {
    /// Divides the time inside `windows`, which must be in order and must not overlap.
    ///
    /// The function sweeps through time, and counts how many intervals are open in each slot. The
    /// slots are the parts in order of priority, then the same parts as fillers, and last the
    /// windows.
    pub(super) fn new(stretches: Vec<Stretch>, windows: &[Range<Nanos>]) -> Self {
        const N_PARTS: usize = Part::ALL.len();
        const WINDOW: usize = 2 * N_PARTS;

        // Each change is a time, a slot, and +1 or -1.
        let mut changes: Vec<(Nanos, u8, i8)> = Vec::new();
        let mut add = |slot: usize, time: &Range<Nanos>| {
            if !time.is_empty() {
                changes.push((time.start, slot as u8, 1));
                changes.push((time.end, slot as u8, -1));
            }
        };
        for stretch in stretches {
            let offset = if stretch.is_filler { N_PARTS } else { 0 };
            add(offset + stretch.part as usize, &stretch.time);
        }
        for window in windows {
            add(WINDOW, window);
        }
        changes.sort_unstable_by_key(|&(time, ..)| time);

        let mut account = Self::default();
        let mut n_open = [0_i64; WINDOW + 1];
        let mut since = Nanos::ZERO;
        for (time, slot, change) in changes {
            if n_open[WINDOW] > 0 {
                let first_open = n_open[..WINDOW].iter().position(|&count| count > 0);
                let part = first_open.map_or(Part::Host as usize, |slot| slot % N_PARTS);
                account.0[part] += time - since;
            }
            n_open[usize::from(slot)] += i64::from(change);
            since = time;
        }
        account
    }

    pub fn total(&self) -> Nanos {
        self.0.into_iter().sum()
    }

    pub fn share_of(&self, part: Part) -> f64 {
        self[part].share_of(self.total())
    }
}

impl Index<Part> for Account {
    type Output = Nanos;

    fn index(&self, part: Part) -> &Nanos {
        &self.0[part as usize]
    }
}

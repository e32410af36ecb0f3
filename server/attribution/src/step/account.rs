//! Divides wall time among the things that were going on, so that the parts add up to it.

use std::ops::{Index, Range};

use hotfuse_profile::Nanos;
use serde::{Deserialize, Serialize};

/// Where several go on at once, the time counts for the earliest of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Part {
    /// Matrix products, convolutions and attention.
    Products,
    Recomputation,
    Optimizer,
    SmallOperators,
    /// What no computation hides.
    Communication,
    Copies,
    DataLoading,
    /// Nothing else went on, so the host's own code was running.
    Host,
}

impl Part {
    pub const ALL: [Self; 8] = [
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

/// A time during which something went on.
pub(super) struct Stretch {
    pub(super) part: Part,
    pub(super) time: Range<Nanos>,
    /// It counts only where no other stretch does.
    pub(super) is_filler: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Account([Nanos; Part::ALL.len()]);

impl Account {
    /// `windows` are in order, and do not overlap.
    pub(super) fn new(stretches: Vec<Stretch>, windows: &[Range<Nanos>]) -> Self {
        const N_PARTS: usize = Part::ALL.len();
        const WINDOW: usize = 2 * N_PARTS;
        let slots = stretches.into_iter().map(|stretch| {
            (
                stretch.part as usize + if stretch.is_filler { N_PARTS } else { 0 },
                stretch.time,
            )
        });
        let mut changes: Vec<(Nanos, u8, i8)> = Vec::new();
        for (slot, time) in slots.chain(windows.iter().map(|window| (WINDOW, window.clone()))) {
            if !time.is_empty() {
                changes.extend([(time.start, slot as u8, 1), (time.end, slot as u8, -1)]);
            }
        }
        changes.sort_unstable_by_key(|&(time, ..)| time);

        let mut account = Self::default();
        let mut n_open = [0_i64; WINDOW + 1];
        let mut since = Nanos::ZERO;
        for (time, slot, change) in changes {
            if n_open[WINDOW] > 0 {
                let first_open = n_open[..WINDOW].iter().position(|&count| count > 0);
                account.0[first_open.map_or(Part::Host as usize, |slot| slot % N_PARTS)] +=
                    time - since;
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

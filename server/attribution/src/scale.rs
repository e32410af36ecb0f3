//! Weighs costs by their time or by their memory.

use serde::Deserialize;

use crate::cost::{Cost, Totals};

/// What the user wants to see ranked and shaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Gauge {
    #[default]
    Time,
    Memory,
}

/// A [`Gauge`], with the whole that a cost is a share of.
#[derive(Clone, Copy, Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "a view has only one scale, which it copies"
)]
pub enum Scale {
    Time(Totals),
    Memory { peak: u64 },
}

impl Scale {
    /// Falls back to time if there is no `peak`, which means that no allocations were recorded.
    pub fn new(gauge: Gauge, totals: Totals, peak: Option<u64>) -> Self {
        match (gauge, peak) {
            (Gauge::Memory, Some(peak)) => Self::Memory { peak },
            _ => Self::Time(totals),
        }
    }

    /// The nanoseconds or the bytes to rank by.
    pub fn weight(self, cost: &Cost) -> u64 {
        match self {
            Self::Time(_) => cost.weight().0.max(0) as u64,
            Self::Memory { .. } => cost.memory.weight(),
        }
    }

    /// The share, from 0 to 1, that decides whether `cost` is hot.
    pub fn heat(self, cost: &Cost) -> f64 {
        match self {
            Self::Time(totals) => totals.heat(cost),
            Self::Memory { peak } => (cost.memory.weight() as f64 / peak.max(1) as f64).min(1.0),
        }
    }
}

//! A number that is only known once the model runs.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::limits::MAX_SIZE;

/// Two unknowns are equal if their ids are. The other fields hold what has been proved about the
/// number so far.
#[derive(Clone, Debug)]
pub(crate) struct Unknown {
    /// The hash of the unknown's definition.
    pub(super) id: u64,
    /// The axis name that drawings show.
    pub(super) name: Option<Arc<str>>,
    /// How many definitions lie between this unknown and the inputs' sizes. When two unknowns prove
    /// equal, the shallower one is kept.
    pub(super) depth: u32,
    /// A lower bound. It is at most 1, so that products of lower bounds cannot overflow.
    pub(super) min: i64,
    /// An upper bound, which is at least 0.
    pub(super) max: i64,
    /// The ids of other unknowns. If any of them is zero, this unknown is zero too.
    pub(super) zero_with: Vec<u64>,
    /// The sorted hashes of the sizes that were broadcast to give this unknown. The list is empty
    /// if the unknown is not a broadcast.
    pub(super) operands: Vec<u64>,
    /// The `operands` of a size that this unknown either equals or cannot be broadcast with.
    pub(super) yields_to: Vec<u64>,
}

impl Unknown {
    /// The length of some tensor's axis.
    pub(super) fn size(id: u64, depth: u32) -> Self {
        Self {
            id,
            name: None,
            depth,
            min: 0,
            max: MAX_SIZE,
            zero_with: Vec::new(),
            operands: Vec::new(),
            yields_to: Vec::new(),
        }
    }

    pub(super) fn within(self, min: i128, max: i128) -> Self {
        let min = min.clamp(i64::MIN.into(), 1) as i64;
        let max = max.clamp(0, i64::MAX.into()) as i64;
        Self { min, max, ..self }
    }

    /// Whether this unknown is zero whenever `other` is.
    pub(super) fn is_zero_with(&self, other: &Self) -> bool {
        let includes_broadcast =
            !other.operands.is_empty() && is_subset(&other.operands, &self.operands);
        self == other || self.zero_with.contains(&other.id) || includes_broadcast
    }
}

pub(super) fn is_subset(some: &[u64], all: &[u64]) -> bool {
    some.iter().all(|id| all.contains(id))
}

impl PartialEq for Unknown {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Unknown {}

impl PartialOrd for Unknown {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Unknown {
    fn cmp(&self, other: &Self) -> Ordering {
        self.id.cmp(&other.id)
    }
}

impl Hash for Unknown {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

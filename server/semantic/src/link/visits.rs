//! Which uses have reached which nodes, in the search of [`super::uses`].

use foldhash::HashMap;

use super::{FileLine, Files, NodeRef, NodeTable, Use};
use crate::summary::NodeId;

/// A use that is being followed backwards to the origin of its tensor.
#[derive(Clone, Copy)]
pub(super) struct TracedUse {
    pub(super) kind: Use,
    /// The use may come after any call before this node, in the function at hand.
    pub(super) horizon: NodeId,
    pub(super) direction: Direction,
    pub(super) site: FileLine,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Direction {
    /// The use is in this function or in a function that it calls, so the use concerns the
    /// arguments of every caller.
    Outwards,
    /// The use is in a caller, so it concerns the arguments of that caller alone.
    Inwards,
}

/// A set of pairs of a use and a direction. It takes one byte, so that a table of sets for a whole
/// project fits in the processor's cache.
#[derive(Clone, Copy, Default)]
pub(super) struct UseSet(u8);

impl UseSet {
    pub(super) fn contains(self, traced: TracedUse) -> bool {
        self.0 & Self::bit(traced) != 0
    }

    pub(super) fn insert(&mut self, traced: TracedUse) {
        self.0 |= Self::bit(traced);
    }

    fn bit(traced: TracedUse) -> u8 {
        1 << (2 * traced.kind as u8 + traced.direction as u8)
    }
}

pub(super) struct Visits {
    /// The uses for which another visit of the node can find nothing new.
    finished: NodeTable<UseSet>,
    /// The write with the latest horizon that has reached each node.
    writes: HashMap<(Direction, NodeRef), TracedUse>,
}

impl Visits {
    pub(super) fn new(files: Files<'_>) -> Self {
        Self {
            finished: NodeTable::new(files),
            writes: HashMap::default(),
        }
    }

    /// Whether following `traced` through `at` may find something new. A node is visited again only
    /// for a write that may come after more calls.
    pub(super) fn is_new(&self, at: NodeRef, traced: TracedUse) -> bool {
        if at.node == NodeId::PLAIN
            || at.node == NodeId::UNKNOWN
            || self.finished[at].contains(traced)
        {
            return false;
        }
        traced.kind != Use::Write
            || self
                .write(traced.direction, at)
                .is_none_or(|known| known.horizon < traced.horizon)
    }

    pub(super) fn insert(&mut self, at: NodeRef, traced: TracedUse) {
        if traced.kind == Use::Write {
            self.writes.insert((traced.direction, at), traced);
        }
        if traced.kind != Use::Write || traced.horizon == NodeId::END {
            self.finished[at].insert(traced);
        }
    }

    pub(super) fn write(&self, direction: Direction, at: NodeRef) -> Option<&TracedUse> {
        self.writes.get(&(direction, at))
    }
}

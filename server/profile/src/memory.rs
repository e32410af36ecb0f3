//! The allocations and releases on one device, in time order, each tied to the span that made it.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::model::{Device, Span, SpanId};
use crate::time::Nanos;

/// What a profile shows of the memory on its fullest device.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Memory {
    /// The allocations and releases in time order. The list is empty if none were recorded.
    pub changes: Vec<MemoryChange>,
    /// The bytes in use before the first change. A CPU's profiler cannot see them.
    pub earlier_bytes: Option<u64>,
    /// The saved tensors that outlived the backward pass, as `hotfuse record` found them. Their
    /// releases do not show that they were saved.
    pub outliving: Vec<OutlivingTensor>,
    /// Whether a failed allocation ended the run.
    pub has_run_out: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct MemoryChange {
    pub time: Nanos,
    /// The size of the block, which is negative for a release.
    pub bytes: i64,
    span: SpanId,
    partner: u32,
}

/// A tensor that autograd saved, and that a variable kept alive after the backward pass.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct OutlivingTensor {
    pub n_bytes: u64,
    /// How many autograd nodes were made after this tensor's, up to the loss. `None` for a tensor
    /// that needs no gradient.
    pub n_later_nodes: Option<u32>,
}

/// The moment at which the most memory is in use.
#[derive(Clone, Copy, Debug)]
pub struct Peak {
    /// The index of the allocation that reaches the peak.
    pub change_idx: usize,
    pub n_bytes: u64,
}

impl MemoryChange {
    const NO_PARTNER: u32 = u32::MAX;

    pub(crate) fn new(time: Nanos, bytes: i64, span: Option<SpanId>) -> Self {
        Self {
            time,
            bytes,
            span: span.unwrap_or(SpanId::NONE),
            partner: Self::NO_PARTNER,
        }
    }

    /// For an allocation, the innermost span around it.
    pub fn span(&self) -> Option<SpanId> {
        self.span.checked()
    }

    /// The index of this allocation's release, or of this release's allocation, if it was recorded.
    pub fn partner(&self) -> Option<usize> {
        (self.partner != Self::NO_PARTNER).then_some(self.partner as usize)
    }
}

impl Memory {
    /// The largest block that is believed. Sums of such blocks cannot overflow in practice.
    pub(crate) const MAX_BLOCK_BYTES: i64 = 1 << 44;

    /// The highest total among the allocations whose time `is_chosen`.
    pub fn peak(&self, is_chosen: impl Fn(Nanos) -> bool) -> Option<Peak> {
        let chosen = self.totals().enumerate().filter(|&(change_idx, _)| {
            let change = &self.changes[change_idx];
            change.bytes > 0 && is_chosen(change.time)
        });
        // Of equal peaks the last is taken, because a later step has seen more of its blocks made.
        let (change_idx, n_bytes) = chosen.max_by_key(|&(_, total)| total)?;
        Some(Peak {
            change_idx,
            n_bytes,
        })
    }

    /// The bytes in use after each change.
    pub fn totals(&self) -> impl Iterator<Item = u64> {
        let start = self.earlier_bytes.unwrap_or(0);
        self.changes.iter().scan(start, |total, change| {
            *total = total.saturating_add_signed(change.bytes);
            Some(*total)
        })
    }

    /// Adds a change. A release names the index of its allocation, if that was recorded.
    pub(crate) fn push(&mut self, mut change: MemoryChange, allocation_idx: Option<usize>) {
        if let Some(allocation_idx) = allocation_idx {
            self.changes[allocation_idx].partner = self.changes.len() as u32;
            change.partner = allocation_idx as u32;
        }
        self.changes.push(change);
    }
}

/// One of Kineto's `[memory]` events.
#[derive(Clone, Copy)]
pub(crate) struct MemoryEvent {
    pub(crate) time: Nanos,
    pub(crate) bytes: i64,
    pub(crate) address: u64,
    /// The allocator's own total after the event.
    pub(crate) total: u64,
    pub(crate) thread: u32,
    /// The device's index, or `None` for the host's memory.
    pub(crate) device: Option<u16>,
}

/// Pairs the events of the fullest device by address, and ties them to `spans`.
pub(crate) fn of_events(mut events: Vec<MemoryEvent>, spans: &[Span], device: Device) -> Memory {
    let on_devices = events.iter().filter(|event| event.device.is_some());
    let fullest = on_devices.max_by_key(|event| event.total);
    let fullest = fullest.and_then(|event| event.device);
    if fullest.is_none() && device != Device::Cpu {
        return Memory::default();
    }
    events.retain(|event| event.device == fullest);
    events.sort_by_key(|event| event.time);

    // A CPU's total also counts blocks that an earlier recording saw made, but never saw released.
    let first = events.first().filter(|_| fullest.is_some());
    let mut memory = Memory {
        changes: Vec::with_capacity(events.len()),
        earlier_bytes: first.map(|event| event.total.saturating_add_signed(-event.bytes)),
        ..Memory::default()
    };
    let mut alive = HashMap::default();
    for event in events {
        // An allocation at an address in use shows that the earlier block's release went unseen.
        if let Some(allocation_idx) = alive.remove(&event.address) {
            let allocation: MemoryChange = memory.changes[allocation_idx];
            let release = MemoryChange::new(event.time, -allocation.bytes, None);
            memory.push(release, Some(allocation_idx));
        } else if event.bytes < 0 && memory.earlier_bytes.is_some() {
            memory.push(MemoryChange::new(event.time, event.bytes, None), None);
        }
        if event.bytes > 0 {
            alive.insert(event.address, memory.changes.len());
            let span = innermost_at(spans, event.thread, event.time);
            memory.push(MemoryChange::new(event.time, event.bytes, span), None);
        }
    }
    memory
}

/// The innermost span that was under way on `thread` at `time`.
pub(crate) fn innermost_at(spans: &[Span], thread: u32, time: Nanos) -> Option<SpanId> {
    let n_started = spans.partition_point(|span| (span.thread, span.start) <= (thread, time));
    let last = SpanId(n_started.checked_sub(1)? as u32);
    std::iter::successors(Some(last), |id| spans[id.index()].parent())
        .take_while(|id| spans[id.index()].thread == thread)
        .find(|id| time <= spans[id.index()].end())
}

//! torch_npu's list of memory blocks, which is `operator_memory.csv` or a table of the database.
//!
//! A block has the name of its operator and its times, but neither a thread nor an address.

use std::path::Path;

use foldhash::HashMap;
use itertools::Itertools;

use super::sheet::{self, Columns, SheetRow};
use crate::error::Cause;
use crate::limits;
use crate::memory::{Memory, MemoryChange, innermost_at};
use crate::model::{Profile, SpanId, SpanKind};
use crate::monitor::Monitor;
use crate::symbols::{Symbol, Symbols};
use crate::time::Nanos;

const KIB: f64 = 1024.0;
const MIB: f64 = KIB * KIB;

pub(super) struct Block {
    pub(super) operator: Symbol,
    pub(super) device: Symbol,
    pub(super) n_bytes: i64,
    /// `None` for a block from before the recording.
    pub(super) allocation: Option<Moment>,
    /// `None` for a block that outlived the recording.
    pub(super) release: Option<Moment>,
}

#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub(super) time: Nanos,
    /// The allocator's own total afterwards.
    pub(super) total: Option<i64>,
}

struct BlockColumns {
    name: usize,
    size: usize,
    device: Option<usize>,
    allocation: (usize, Option<usize>),
    release: (usize, Option<usize>),
}

impl Columns for BlockColumns {
    const COMPLAINT: &str = "it lacks a column of operator_memory.csv";

    fn find(header: SheetRow<'_>) -> Option<Self> {
        let time_and_total = |event: &str| {
            let time = header.column(&[&format!("{event} Time(us)")])?;
            let total = header.column(&[&format!("{event} Total Allocated(MB)")]);
            Some((time, total))
        };
        Some(Self {
            name: header.column(&["Name"])?,
            size: header.column(&["Size(KB)"])?,
            device: header.column(&["Device Type"]),
            allocation: time_and_total("Allocation")?,
            release: time_and_total("Release")?,
        })
    }
}

pub(super) fn read_table(
    path: &Path,
    symbols: &mut Symbols,
    monitor: &Monitor,
) -> Result<Vec<Block>, Cause> {
    let mut blocks = Vec::new();
    sheet::read_rows(path, monitor, |columns: &BlockColumns, row| {
        let moment = |(time, total): (usize, Option<usize>)| {
            Some(Moment {
                time: row.time(time)?,
                total: row.number(total).map(|total| (total * MIB).round() as i64),
            })
        };
        let size = row.number(columns.size).filter(|size| size.is_finite());
        if size.is_none() && !row.text(columns.size).is_empty() {
            return Err(Cause::Foreign("a block's `Size(KB)` is no number"));
        }
        blocks.push(Block {
            operator: symbols.intern(&row.text(columns.name)),
            device: symbols.intern(&row.text(columns.device)),
            n_bytes: (size.unwrap_or(0.0).abs() * KIB).round() as i64,
            allocation: moment(columns.allocation),
            release: moment(columns.release),
        });
        limits::ensure_room_at_row(blocks.len(), size_of_val(&blocks[..]) + symbols.n_bytes())
    })?;
    Ok(blocks)
}

/// An allocation or a release.
struct Event {
    moment: Moment,
    bytes: i64,
    block_idx: usize,
}

/// Puts the blocks of the fullest device in time order, and ties each to its operator.
pub(super) fn assemble(mut blocks: Vec<Block>, profile: &Profile) -> Memory {
    blocks.retain(|block| (1..Memory::MAX_BLOCK_BYTES).contains(&block.n_bytes));
    let fullest = blocks
        .iter()
        .max_by_key(|block| block.allocation.and_then(|moment| moment.total))
        .map(|block| block.device);
    blocks.retain(|block| Some(block.device) == fullest);

    let events = events(&blocks);
    let threads = profile.spans.iter().map(|span| span.thread);
    let threads = threads.dedup().collect_vec();
    let mut memory = Memory {
        earlier_bytes: earlier_bytes(&events, &blocks, profile),
        ..Memory::default()
    };
    let mut allocations = vec![None; blocks.len()];
    for event in events {
        let time = event.moment.time;
        if event.bytes < 0 {
            let release = MemoryChange::new(time, event.bytes, None);
            memory.push(release, allocations[event.block_idx]);
            continue;
        }
        allocations[event.block_idx] = Some(memory.changes.len());
        let span = maker(profile, &threads, blocks[event.block_idx].operator, time);
        memory.push(MemoryChange::new(time, event.bytes, span), None);
    }
    memory
}

fn events(blocks: &[Block]) -> Vec<Event> {
    let mut events = Vec::new();
    for (block_idx, block) in blocks.iter().enumerate() {
        let event = |moment, bytes| Event {
            moment,
            bytes,
            block_idx,
        };
        let made = block.allocation.map(|moment| moment.time);
        let release = block.release.filter(|moment| made <= Some(moment.time));
        events.extend(block.allocation.map(|moment| event(moment, block.n_bytes)));
        events.extend(release.map(|moment| event(moment, -block.n_bytes)));
    }
    events.sort_by_key(|event| event.moment.time);
    events
}

/// The sum of what each allocator held before its first event. CANN's own blocks come from another
/// allocator than torch's, which has a total of its own.
fn earlier_bytes(events: &[Event], blocks: &[Block], profile: &Profile) -> Option<u64> {
    let mut by_allocator = HashMap::default();
    for event in events {
        let operator = profile.text(blocks[event.block_idx].operator);
        by_allocator
            .entry(operator.starts_with("cann::"))
            .or_insert_with(|| {
                let before = event.moment.total?.saturating_sub(event.bytes);
                Some(before.clamp(0, Memory::MAX_BLOCK_BYTES) as u64)
            });
    }
    by_allocator.into_values().sum()
}

/// The innermost span at `time`, on the thread that is then running `operator`.
fn maker(profile: &Profile, threads: &[u32], operator: Symbol, time: Nanos) -> Option<SpanId> {
    let is_named = |id| {
        let span = profile.span(id);
        span.kind != SpanKind::Launch && span.name == operator
    };
    let threads = threads.iter().filter(|_| profile.has_timeline);
    threads
        .filter_map(|&thread| innermost_at(&profile.spans, thread, time))
        .find(|&id| is_named(id) || profile.ancestors(id).any(is_named))
}

//! Where a file stops being a profile. Each limit lies far above anything that a profiler writes.

use crate::error::Cause;

/// One event, the metadata around the events, or one row of a table.
pub(crate) const MAX_VALUE_MB: usize = 64;
/// Python itself stops at 1,000 calls, unless told otherwise.
pub(crate) const MAX_CALL_DEPTH: usize = 10_000;
/// Real traces shrink 10 to 50 times.
pub(crate) const MAX_COMPRESSION_RATIO: u64 = 300;
/// Below this size any ratio is harmless.
const MIN_SUSPECT_BYTES: u64 = 256 << 20;
/// What was read takes this much more while it is nested and placed.
const WORKING_MEMORY_FACTOR: usize = 2;

pub(crate) fn is_bomb(n_compressed: u64, n_decompressed: u64) -> bool {
    n_decompressed > MIN_SUSPECT_BYTES.max(n_compressed.saturating_mul(MAX_COMPRESSION_RATIO))
}

/// Rust aborts when an allocation fails, so ask ahead of time. Pages that are never touched cost nothing.
pub(crate) fn ensure_room(n_bytes_held: usize) -> Result<(), Cause> {
    let mut probe = Vec::<u8>::new();
    let outcome = probe.try_reserve_exact(n_bytes_held.saturating_mul(WORKING_MEMORY_FACTOR));
    std::hint::black_box(probe);
    outcome.map_err(|_| Cause::OutOfMemory)
}

/// Likewise, but only now and then: asking takes longer than reading a row.
pub(crate) fn ensure_room_at_row(n_rows: usize, n_bytes_held: usize) -> Result<(), Cause> {
    if n_rows.is_multiple_of(1024) {
        ensure_room(n_bytes_held)
    } else {
        Ok(())
    }
}

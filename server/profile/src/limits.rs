//! Limits that protect against damaged files. Each limit is far above what any profiler writes.

use crate::error::Cause;

/// The most megabytes that one event, a trace's metadata, or one row of a table may take.
pub(crate) const MAX_VALUE_MB: usize = 64;
/// The deepest nesting of calls. Python's own default limit is 1,000.
pub(crate) const MAX_CALL_DEPTH: usize = 10_000;
/// How many times its size a file may expand to. Real traces expand 10 to 50 times.
pub(crate) const MAX_COMPRESSION_RATIO: u64 = 300;
/// A file that expands to less than this is harmless, whatever its ratio.
const MIN_SUSPECT_BYTES: u64 = 256 << 20;
/// Nesting and attributing the events needs this many times the memory that they already hold.
const WORKING_MEMORY_FACTOR: usize = 2;

pub(crate) fn is_bomb(n_compressed: u64, n_decompressed: u64) -> bool {
    n_decompressed > MIN_SUSPECT_BYTES.max(n_compressed.saturating_mul(MAX_COMPRESSION_RATIO))
}

/// Checks that there is enough memory to go on with a profile that holds `n_bytes_held`.
///
/// Rust aborts when an allocation fails, so this function makes a trial allocation that is allowed
/// to fail. The allocated pages are never touched, and so cost nothing.
pub(crate) fn ensure_room(n_bytes_held: usize) -> Result<(), Cause> {
    let mut probe = Vec::<u8>::new();
    let outcome = probe.try_reserve_exact(n_bytes_held.saturating_mul(WORKING_MEMORY_FACTOR));
    std::hint::black_box(probe);
    outcome.map_err(|_| Cause::OutOfMemory)
}

/// Calls [`ensure_room`] once in 1,024 rows, because the check takes longer than reading a row.
pub(crate) fn ensure_room_at_row(n_rows: usize, n_bytes_held: usize) -> Result<(), Cause> {
    if n_rows.is_multiple_of(1024) {
        ensure_room(n_bytes_held)
    } else {
        Ok(())
    }
}

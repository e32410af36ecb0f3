//! The memory blocks in a database.

use super::Reader;
use super::sql::Cell;
use crate::ascend::memory::{Block, Moment};
use crate::error::Cause;
use crate::time::Nanos;
use crate::trace::Trace;

impl Reader<'_> {
    pub(super) fn blocks(&self, trace: &mut Trace) -> Result<Vec<Block>, Cause> {
        let columns = [
            "name",
            "size",
            "deviceId|device_id",
            "allocationTime|allocation_time",
            "allocationTotalAllocated|allocation_total_allocated",
            "releaseTime|release_time",
            "releaseTotalAllocated|release_total_allocated",
        ];
        let mut blocks = Vec::new();
        self.database.each("OP_MEMORY", columns, |row| {
            let [
                name,
                size,
                device,
                made,
                total_when_made,
                released,
                total_when_released,
            ] = row;
            let device = device.integer().unwrap_or(0).to_string();
            blocks.push(Block {
                operator: trace.symbols.intern(self.strings.get(name)),
                device: trace.symbols.intern(&device),
                n_bytes: size.integer().unwrap_or(0).saturating_abs(),
                allocation: moment(made, total_when_made),
                release: moment(released, total_when_released),
            });
        })?;
        Ok(blocks)
    }
}

fn moment(time: Cell<'_>, total: Cell<'_>) -> Option<Moment> {
    Some(Moment {
        time: Nanos(time.integer()?),
        total: total.integer(),
    })
}

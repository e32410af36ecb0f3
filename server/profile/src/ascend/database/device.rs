//! The device's side of a database: kernels with their counters, copies and collectives.

use foldhash::HashMap;

use super::sql::Cell;
use super::{DeviceTask, Reader, Timing};
use crate::ascend::kernel_table::KernelNames;
use crate::details::{BuiltFor, Core, Counter, Counters, Details, Tensors};
use crate::error::Cause;
use crate::model::TaskKind;
use crate::signals::{Signals, Transfer};
use crate::symbols::Symbols;
use crate::trace::Trace;

/// SDMA's number in the table `ENUM_HCCL_TRANSPORT_TYPE`.
const SDMA: i64 = 0;
/// The number of a link within one chip, in the table `ENUM_HCCL_LINK_TYPE`.
const ON_CHIP: i64 = 0;

/// The rows of `TASK`, by their `globalTaskId`. Several runs of one task may share an id.
#[derive(Default)]
struct Timings(HashMap<Option<i64>, Vec<Timing>>);

impl Timings {
    fn of(&self, id: Cell<'_>) -> &[Timing] {
        self.0.get(&id.integer()).map_or(&[], Vec::as_slice)
    }
}

impl DeviceTask {
    fn new(
        names: KernelNames<'_>,
        timing: Timing,
        details: Details,
        symbols: &mut Symbols,
    ) -> Self {
        Self {
            task: names.task(timing.start, timing.duration, symbols),
            details,
            connection: timing.connection,
        }
    }
}

impl Reader<'_> {
    /// Reads the device's tasks, and adds the transfers between chips to `trace`.
    pub(super) fn tasks(&self, trace: &mut Trace) -> Result<Vec<DeviceTask>, Cause> {
        let mut tasks = Vec::new();
        let timings = self.timings_and_copies(&mut tasks, &mut trace.symbols)?;
        self.kernels(&timings, &mut tasks, &mut trace.symbols)?;
        self.collectives(&mut tasks, &mut trace.symbols)?;
        self.transfers(&timings, &mut trace.signals)?;
        Ok(tasks)
    }

    /// Reads `TASK`. Copies and fills are in no other table, so this function adds them to `tasks`.
    fn timings_and_copies(
        &self,
        tasks: &mut Vec<DeviceTask>,
        symbols: &mut Symbols,
    ) -> Result<Timings, Cause> {
        let mut timings = Timings::default();
        let columns = [
            "globalTaskId",
            "startNs",
            "endNs",
            "connectionId",
            "taskType",
        ];
        self.database
            .each("TASK", columns, |[id, start, end, connection, kind]| {
                let timing = Timing::new(start, end, connection.integer());
                timings.0.entry(id.integer()).or_default().push(timing);
                let kind = self.strings.get(kind);
                if kind.starts_with("MEMCPY") || kind.starts_with("MEMSET") {
                    let names = KernelNames {
                        name: kind,
                        operator_type: kind,
                        core: "",
                    };
                    let mut copy = DeviceTask::new(names, timing, Details::UNKNOWN, symbols);
                    copy.task.kind = TaskKind::Copy;
                    tasks.push(copy);
                }
            })?;
        Ok(timings)
    }

    /// The hardware counters of each kernel, by its `globalTaskId`.
    fn counters(&self) -> Result<HashMap<Option<i64>, Counters>, Cause> {
        let mut by_task = HashMap::default();
        let columns = ["globalTaskId", "name", "value"];
        self.database
            .each("TASK_PMU_INFO", columns, |[id, name, value]| {
                let name = self.strings.get(name);
                let Some(mut value) = value.number() else {
                    return;
                };
                // The database has times in nanoseconds, but `Counters` holds microseconds.
                if name.ends_with("time") {
                    value /= 1000.0;
                }
                for &counter in Counter::in_column(name) {
                    let counters = by_task.entry(id.integer()).or_insert(Counters::UNKNOWN);
                    counters.set(counter, value);
                }
            })?;
        Ok(by_task)
    }

    fn kernels(
        &self,
        timings: &Timings,
        tasks: &mut Vec<DeviceTask>,
        symbols: &mut Symbols,
    ) -> Result<(), Cause> {
        let counters = self.counters()?;
        let columns = [
            "globalTaskId",
            "name",
            "opType",
            "taskType",
            "opState",
            "blockDim|blockNum|block_dim",
            "mixBlockDim|mixBlockNum",
            "inputShapes",
            "inputDataTypes",
            "inputFormats",
            "outputShapes",
            "outputDataTypes",
            "outputFormats",
        ];
        self.database.each("COMPUTE_TASK_INFO", columns, |row| {
            let [id, name, operator_type, core, state, rest @ ..] = row;
            let [block_dim, mix_block_dim, tensors @ ..] = rest;
            let [shapes, dtypes, formats, outputs @ ..] =
                tensors.map(|list| self.strings.get(list));
            let names = KernelNames {
                name: self.strings.get(name),
                operator_type: self.strings.get(operator_type),
                core: self.strings.get(core),
            };
            let details = Details {
                core: Core::named(names.core),
                built_for: BuiltFor::named(self.strings.get(state)),
                block_dim: block_dim.integer().map(|count| count as u32),
                mix_block_dim: mix_block_dim.integer().map(|count| count as u32),
                inputs: Tensors::new([shapes, dtypes, formats], symbols),
                outputs: Tensors::new(outputs, symbols),
                counters: *counters.get(&id.integer()).unwrap_or(&Counters::UNKNOWN),
            };
            for &timing in timings.of(id) {
                tasks.push(DeviceTask::new(names, timing, details, symbols));
            }
        })
    }

    fn collectives(&self, tasks: &mut Vec<DeviceTask>, symbols: &mut Symbols) -> Result<(), Cause> {
        let columns = ["opName", "opType", "startNs", "endNs", "connectionId"];
        self.database.each("COMMUNICATION_OP", columns, |row| {
            let [name, operator_type, start, end, connection] = row;
            let names = KernelNames {
                name: self.strings.get(name),
                operator_type: self.strings.get(operator_type),
                core: "COMMUNICATION",
            };
            let timing = Timing::new(start, end, connection.integer());
            tasks.push(DeviceTask::new(names, timing, Details::UNKNOWN, symbols));
        })
    }

    fn transfers(&self, timings: &Timings, signals: &mut Signals) -> Result<(), Cause> {
        let columns = ["globalTaskId", "transportType", "linkType", "size"];
        self.database
            .each("COMMUNICATION_TASK_INFO", columns, |row| {
                let [id, transport, link, size] = row;
                let transfers = signals.transfers.get_or_insert_default();
                let leaves_chip =
                    transport.integer() == Some(SDMA) && link.integer() != Some(ON_CHIP);
                if leaves_chip
                    && let Some(n_bytes) = size.integer()
                    && let Some(timing) = timings.of(id).first()
                {
                    transfers.push(Transfer {
                        start: timing.start,
                        duration: timing.duration,
                        n_bytes: n_bytes as u64,
                    });
                }
            })
    }
}

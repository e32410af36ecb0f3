//! The SQLite export of torch_npu, and that of bare msprof, which lacks the framework's tables.

mod host;
pub(super) mod sql;

use std::path::Path;

use foldhash::HashMap;

use self::sql::{Cell, Database};
use super::kernel_table::{is_dynamic, kernel};
use crate::details::{Core, Counter, Details, Tensors};
use crate::error::Cause;
use crate::model::{Device, Profile, Span, SpanKind, Task, TaskKind};
use crate::monitor::Monitor;
use crate::signals::Transfer;
use crate::time::Nanos;
use crate::trace::Trace;
use crate::tree::{self, Work};

pub(crate) const MAGIC: &[u8] = b"SQLite format 3\0";

/// In `ENUM_HCCL_TRANSPORT_TYPE` and `ENUM_HCCL_LINK_TYPE`.
const SDMA: i64 = 0;
const ON_CHIP: i64 = 0;

struct Reader<'a> {
    database: Database<'a>,
    strings: Strings,
}

#[derive(Default)]
struct Strings(HashMap<i64, String>);

impl Strings {
    fn get(&self, id: Cell<'_>) -> &str {
        id.integer()
            .and_then(|id| self.0.get(&id))
            .map_or("", String::as_str)
    }
}

/// A row of `TASK`.
#[derive(Clone, Copy)]
struct Timing {
    start: Nanos,
    duration: Nanos,
    connection: Option<i64>,
}

impl Timing {
    fn new(start: Cell<'_>, end: Cell<'_>, connection: Option<i64>) -> Self {
        let [start, end] = [start, end].map(|time| Nanos(time.integer().unwrap_or(0)));
        Self {
            start,
            duration: (end - start).max(Nanos::ZERO),
            connection,
        }
    }
}

/// A task, with what it takes to find its launch and its counters.
struct Found {
    task: Task,
    details: Details,
    connection: Option<i64>,
}

pub(crate) fn read(path: &Path, monitor: &Monitor) -> Result<Profile, Cause> {
    let database = Database::open(path, monitor)?;
    let mut strings = Strings::default();
    if !database.each("STRING_IDS", ["id", "value"], |[id, value]| {
        strings.0.extend(id.integer().map(|id| (id, value.text())))
    })? {
        return Err(Cause::Foreign(
            "the database has none of a profile's tables",
        ));
    }
    let reader = Reader { database, strings };
    let mut trace = Trace::default();
    let mut found = reader.tasks(&mut trace)?;
    found.sort_by_key(|found| found.task.start);
    let launchers = reader.operators(&mut trace)?;
    reader.signals(&mut trace)?;

    let mut work = Work::default();
    for Found {
        task, connection, ..
    } in &found
    {
        // Older writers reuse the numbers for other links; the launch is the last call before the task.
        let candidates = connection
            .and_then(|id| launchers.get(&id))
            .into_iter()
            .flatten()
            .map(|&index| &trace.spans[index]);
        let operator = candidates.max_by_key(|span| {
            (
                span.start <= task.start,
                span.kind == SpanKind::Range,
                span.start,
            )
        });
        work.tasks
            .push((*task, operator.map(|_| work.launches.len())));
        work.launches.extend(operator.map(Span::launch_by));
    }
    Ok(Profile {
        details: found.iter().map(|found| found.details).collect(),
        ..tree::assemble(trace, work, Device::Ascend)
    })
}

impl Reader<'_> {
    fn tasks(&self, trace: &mut Trace) -> Result<Vec<Found>, Cause> {
        let database = &self.database;
        let strings = &self.strings;
        let symbols = &mut trace.symbols;
        let mut found = Vec::new();
        let mut add = |names: [&str; 3], timing: Timing, details, symbols: &mut _| {
            let task = kernel(names, timing.start, timing.duration, symbols);
            let kind = if names[2] == "COPY" {
                TaskKind::Copy
            } else {
                task.kind
            };
            found.push(Found {
                task: Task { kind, ..task },
                details,
                connection: timing.connection,
            });
        };

        let mut timings: HashMap<Option<i64>, Vec<Timing>> = HashMap::default();
        database.each(
            "TASK",
            [
                "globalTaskId",
                "startNs",
                "endNs",
                "connectionId",
                "taskType",
            ],
            |[id, start, end, connection, kind]| {
                let timing = Timing::new(start, end, connection.integer());
                let kind = strings.get(kind);
                timings.entry(id.integer()).or_default().push(timing);
                if kind.starts_with("MEMCPY") || kind.starts_with("MEMSET") {
                    add([kind, kind, "COPY"], timing, Details::UNKNOWN, symbols);
                }
            },
        )?;
        let timings_of = |id: Cell<'_>| timings.get(&id.integer()).into_iter().flatten().copied();

        let mut counted: HashMap<Option<i64>, Details> = HashMap::default();
        database.each(
            "TASK_PMU_INFO",
            ["globalTaskId", "name", "value"],
            |[id, name, value]| {
                let name = strings.get(name);
                for (&counter, value) in Counter::in_column(name)
                    .iter()
                    .filter_map(|counter| Some((counter, value.number()?)))
                {
                    counted
                        .entry(id.integer())
                        .or_insert(Details::UNKNOWN)
                        .counters
                        .set(
                            counter,
                            if name.ends_with("time") {
                                value / 1000.0
                            } else {
                                value
                            },
                        );
                }
            },
        )?;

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
        database.each(
            "COMPUTE_TASK_INFO",
            columns,
            |[
                id,
                name,
                family,
                core,
                state,
                blocks,
                mixed_blocks,
                a,
                b,
                c,
                d,
                e,
                f,
            ]| {
                let [inputs, outputs] = [[a, b, c], [d, e, f]]
                    .map(|lists| Tensors::new(lists.map(|list| strings.get(list)), symbols));
                let details = Details {
                    core: Core::named(strings.get(core)),
                    is_dynamic: is_dynamic(strings.get(state)),
                    block_dim: blocks.integer().map(|count| count as u32),
                    mix_block_dim: mixed_blocks.integer().map(|count| count as u32),
                    inputs,
                    outputs,
                    ..counted
                        .get(&id.integer())
                        .copied()
                        .unwrap_or(Details::UNKNOWN)
                };
                timings_of(id).for_each(|timing| {
                    add(
                        [name, family, core].map(|text| strings.get(text)),
                        timing,
                        details,
                        symbols,
                    )
                });
            },
        )?;

        database.each(
            "COMMUNICATION_OP",
            ["opName", "opType", "startNs", "endNs", "connectionId"],
            |[name, family, start, end, connection]| {
                add(
                    [strings.get(name), strings.get(family), "COMMUNICATION"],
                    Timing::new(start, end, connection.integer()),
                    Details::UNKNOWN,
                    symbols,
                );
            },
        )?;
        database.each(
            "COMMUNICATION_TASK_INFO",
            ["globalTaskId", "transportType", "linkType", "size"],
            |[id, transport, link, size]| {
                let n_bytes = size.integer().filter(|_| {
                    transport.integer() == Some(SDMA) && link.integer() != Some(ON_CHIP)
                });
                let transfer = |(
                    Timing {
                        start, duration, ..
                    },
                    n_bytes,
                ): (Timing, i64)| Transfer {
                    start,
                    duration,
                    n_bytes: n_bytes as u64,
                };
                trace
                    .signals
                    .transfers
                    .get_or_insert_default()
                    .extend(timings_of(id).next().zip(n_bytes).map(transfer));
            },
        )?;
        Ok(found)
    }
}

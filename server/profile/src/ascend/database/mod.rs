//! Reads the SQLite exports of torch_npu and of bare msprof. The export of bare msprof lacks the
//! framework's tables.

mod device;
mod host;
mod memory;
pub(super) mod sql;

use std::path::Path;

use foldhash::HashMap;

use self::sql::{Cell, Database};
use crate::details::Details;
use crate::error::Cause;
use crate::model::{Device, Profile, SpanKind, Task};
use crate::monitor::Monitor;
use crate::time::Nanos;
use crate::trace::Trace;
use crate::tree::{self, Work};

pub(crate) const MAGIC: &[u8] = b"SQLite format 3\0";

struct Reader<'a> {
    database: Database<'a>,
    strings: Strings,
}

/// The table `STRING_IDS`. Other tables hold its ids in place of their text.
struct Strings(HashMap<i64, String>);

impl Strings {
    fn read(database: &Database<'_>) -> Result<Self, Cause> {
        let mut strings = HashMap::default();
        database.each("STRING_IDS", ["id", "value"], |[id, value]| {
            if let Some(id) = id.integer() {
                strings.insert(id, value.text());
            }
        })?;
        Ok(Self(strings))
    }

    fn get(&self, id: Cell<'_>) -> &str {
        id.integer()
            .and_then(|id| self.0.get(&id))
            .map_or("", String::as_str)
    }
}

/// When a task or a host call ran.
#[derive(Clone, Copy)]
struct Timing {
    start: Nanos,
    duration: Nanos,
    /// For a task, the id that ties it to the host call which launched it.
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

struct DeviceTask {
    task: Task,
    details: Details,
    connection: Option<i64>,
}

pub(crate) fn read(path: &Path, monitor: &Monitor) -> Result<Profile, Cause> {
    let database = Database::open(path, monitor)?;
    if !database.has_table("STRING_IDS")? {
        return Err(Cause::Foreign(
            "the database has none of a profile's tables",
        ));
    }
    let strings = Strings::read(&database)?;
    let reader = Reader { database, strings };
    let mut trace = Trace::default();
    let mut tasks = reader.tasks(&mut trace)?;
    tasks.sort_by_key(|listed| listed.task.start);
    let launchers = reader.operators(&mut trace)?;
    reader.signals(&mut trace)?;
    let blocks = reader.blocks(&mut trace)?;

    let mut work = Work::default();
    for &DeviceTask {
        task, connection, ..
    } in &tasks
    {
        let candidates = connection
            .and_then(|id| launchers.get(&id))
            .into_iter()
            .flatten()
            .map(|&index| &trace.spans[index]);
        // Older writers reuse connection ids for other links. Among the calls with the task's id,
        // the launch is the last call that starts before the task.
        let operator = candidates.max_by_key(|span| {
            (
                span.start <= task.start,
                span.kind == SpanKind::Range,
                span.start,
            )
        });
        let launch = operator.map(|operator| work.add_launch(operator.launch_by()));
        work.tasks.push((task, launch));
    }
    let profile = tree::assemble(trace, work, Device::Ascend);
    Ok(Profile {
        details: tasks.iter().map(|listed| listed.details).collect(),
        memory: super::memory::assemble(blocks, &profile),
        ..profile
    })
}

//! `kernel_details.csv`: one row per kernel. Its columns differ by version and level, so they are
//! found by name.

use std::collections::BTreeMap;
use std::path::Path;

use csv::ByteRecord;

use crate::error::Cause;
use crate::model::{Step, Task, TaskKind};
use crate::monitor::Monitor;
use crate::symbols::Symbols;
use crate::time::{Nanos, Picos, Rounding};
use crate::trace;

pub(super) struct KernelTable {
    pub(super) kernels: Vec<Task>,
    /// From each step's first kernel to its last, in device time.
    pub(super) steps: Vec<Step>,
    pub(super) warning: Option<String>,
}

/// Whether a file that starts with `head` has this table's header.
pub(crate) fn is_kernel_table(head: &[u8]) -> bool {
    csv::Reader::from_reader(head).byte_headers().is_ok_and(|header| Columns::find(header).is_some())
}

pub(super) fn read(path: &Path, symbols: &mut Symbols, monitor: &Monitor) -> Result<KernelTable, Cause> {
    let unreadable = |error: csv::Error| Cause::Io(error.into());
    let mut reader = csv::ReaderBuilder::new().flexible(true).from_reader(trace::open(path, monitor)?);
    let header = reader.byte_headers().map_err(unreadable)?;
    if header.iter().all(|name| name.trim_ascii().is_empty()) {
        return Err(Cause::Empty);
    }
    let columns = Columns::find(header)
        .ok_or(Cause::Foreign("it lacks a `Name`, `Start Time(us)` or `Duration(us)` column"))?;

    let mut kernels = Vec::new();
    let mut steps = BTreeMap::new();
    let mut rounding = Rounding::default();
    let mut untimed_lines = Vec::new();
    let mut row = ByteRecord::new();
    while reader.read_byte_record(&mut row).map_err(unreadable)? {
        if monitor.is_cancelled() {
            return Err(Cause::Cancelled);
        }
        let cell = |column: Option<usize>| column.and_then(|at| row.get(at)).unwrap_or_default().trim_ascii();
        let name = String::from_utf8_lossy(cell(Some(columns.name)));
        if name.is_empty() {
            continue;
        }
        let family = match cell(columns.operator_type) {
            b"" | b"N/A" => super::operator_type(&name).into(),
            written => String::from_utf8_lossy(written),
        };
        let kind = match cell(columns.core) {
            b"AI_CPU" => TaskKind::AiCpu,
            b"HCCL" | b"COMMUNICATION" | b"HCCL_AI_CPU" => TaskKind::Communication,
            _ if name.starts_with("hcom_") => TaskKind::Communication,
            _ => TaskKind::Compute,
        };
        let start = Nanos::parse_micros(cell(Some(columns.start))).unwrap_or_default();
        let duration = Picos::parse_micros(cell(Some(columns.duration)));
        untimed_lines.extend(row.position().filter(|_| duration.is_none()).map(csv::Position::line));
        let duration = rounding.round(duration.unwrap_or_default());
        kernels.push(Task {
            name: symbols.intern(&name),
            family: symbols.intern(&family),
            kind,
            start,
            duration,
            launch: None,
        });
        if let Ok(number) = String::from_utf8_lossy(cell(columns.step)).parse() {
            let step = steps.entry(number).or_insert(Step { number, start, end: start });
            (step.start, step.end) = (step.start.min(start), step.end.max(start));
        }
    }
    let mut steps: Vec<_> = steps.into_values().collect();
    steps.sort_by_key(|step| step.start);
    let warning = untimed_lines.first().map(|line| {
 format!("{}:{line}: the duration is not a number, so the kernel counts as taking no time (rows like it: {})", path.display(), untimed_lines.len())
});
    Ok(KernelTable { kernels, steps, warning })
}

struct Columns {
    name: usize,
    start: usize,
    duration: usize,
    operator_type: Option<usize>,
    core: Option<usize>,
    step: Option<usize>,
}

impl Columns {
    fn find(header: &ByteRecord) -> Option<Self> {
        let column = |name: &str| {
            header.iter().position(|cell| cell.trim_ascii().eq_ignore_ascii_case(name.as_bytes()))
        };
        Some(Self {
            name: column("Name")?,
            start: column("Start Time(us)")?,
            duration: column("Duration(us)")?,
            operator_type: column("Type"),
            core: column("Accelerator Core"),
            step: column("Step Id"),
        })
    }
}

//! `kernel_details.csv` and msprof's `op_summary`: one row per kernel. Their columns differ by version and
//! level, so they are found by name.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;

use csv::ByteRecord;

use crate::details::{Core, Counter, Counters, Details, Tensors};
use crate::error::Cause;
use crate::model::{Step, Task, TaskKind};
use crate::monitor::Monitor;
use crate::symbols::Symbols;
use crate::time::{Nanos, Picos, Rounding};
use crate::trace;

/// No clock in microseconds has come this far, so a start without a unit is in nanoseconds from here.
const NANOSECOND_CLOCK: i64 = 100_000_000_000_000_000;

#[derive(Default)]
pub(super) struct KernelTable {
    pub(super) kernels: Vec<Task>,
    pub(super) details: Vec<Details>,
    pub(super) warnings: Vec<String>,
    pub(super) has_rounded_starts: bool,
    /// From each step's first kernel to its last, in device time.
    steps: BTreeMap<u64, Step>,
    rounding: Rounding,
}

/// Whether a file that starts with `head` has this table's header.
pub(crate) fn is_kernel_table(head: &[u8]) -> bool {
    csv::Reader::from_reader(head).byte_headers().is_ok_and(|header| Columns::find(header).is_some())
}

/// Calls `visit` on each row of a CSV file, with what `find_columns` made of its header.
pub(super) fn read_rows<C>(
    path: &Path,
    monitor: &Monitor,
    find_columns: impl FnOnce(&ByteRecord) -> Result<C, Cause>,
    mut visit: impl FnMut(&C, Row<'_>),
) -> Result<(), Cause> {
    let unreadable = |error: csv::Error| Cause::Io(error.into());
    let mut reader = csv::ReaderBuilder::new().flexible(true).from_reader(trace::open(path, monitor)?);
    let header = reader.byte_headers().map_err(unreadable)?;
    if header.iter().all(|name| name.trim_ascii().is_empty()) {
        return Err(Cause::Empty);
    }
    let (columns, mut record) = (find_columns(header)?, ByteRecord::new());
    while reader.read_byte_record(&mut record).map_err(unreadable)? {
        if monitor.is_cancelled() {
            return Err(Cause::Cancelled);
        }
        visit(&columns, Row(&record));
    }
    Ok(())
}

/// Whether a time in microseconds has lost whole ones to an exponent, as `1.74E+15` has.
fn is_rounded(time: &str) -> bool {
    time.split_once(['E', 'e']).is_some_and(|(digits, exponent)| {
        let n_decimals = digits.split_once('.').map_or(0, |(_, decimals)| decimals.len());
        exponent.parse().is_ok_and(|exponent: usize| exponent > n_decimals)
    })
}

#[derive(Clone, Copy)]
pub(super) struct Row<'a>(&'a ByteRecord);

impl<'a> Row<'a> {
    /// The first column that has one of these names, if this is the header.
    pub(super) fn column(header: &ByteRecord, names: &[&str]) -> Option<usize> {
        names.iter().find_map(|name| {
            header.iter().position(|cell| cell.trim_ascii().eq_ignore_ascii_case(name.as_bytes()))
        })
    }

    pub(super) fn bytes(self, column: impl Into<Option<usize>>) -> &'a [u8] {
        column.into().and_then(|at| self.0.get(at)).unwrap_or_default().trim_ascii()
    }

    pub(super) fn text(self, column: impl Into<Option<usize>>) -> Cow<'a, str> {
        String::from_utf8_lossy(self.bytes(column))
    }

    fn number(self, column: impl Into<Option<usize>>) -> Option<f64> {
        self.text(column).parse().ok()
    }
}

impl KernelTable {
    /// Adds the rows of one file, which may be a slice of the table.
    pub(super) fn read(
        &mut self,
        path: &Path,
        symbols: &mut Symbols,
        monitor: &Monitor,
    ) -> Result<(), Cause> {
        let find = |header: &ByteRecord| {
            Columns::find(header)
                .ok_or(Cause::Foreign("it lacks a `Name`, `Start Time(us)` or `Duration(us)` column"))
        };
        let mut untimed_lines = Vec::new();
        read_rows(path, monitor, find, |columns, row| {
            if !row.bytes(columns.name).is_empty() {
                let duration = Picos::parse_micros(row.bytes(columns.duration));
                untimed_lines
                    .extend(row.0.position().filter(|_| duration.is_none()).map(csv::Position::line));
                self.add(columns, row, duration.unwrap_or_default(), symbols);
            }
        })?;
        self.warnings.extend(untimed_lines.first().map(|line| {
            format!("{}:{line}: the duration is not a number, so the kernel counts as taking no time (rows like it: {})", path.display(), untimed_lines.len())
        }));
        Ok(())
    }

    fn add(&mut self, columns: &Columns, row: Row<'_>, duration: Picos, symbols: &mut Symbols) {
        let (name, core) = (row.text(columns.name), row.text(columns.core));
        let in_nanos =
            row.text(columns.start).parse().ok().filter(|&start| start >= NANOSECOND_CLOCK).map(Nanos);
        let start = in_nanos.or_else(|| Nanos::parse_micros(row.bytes(columns.start)));
        self.has_rounded_starts |= start.is_none() || is_rounded(&row.text(columns.start));
        let start = start.unwrap_or_default();
        self.kernels.push(kernel(
            [&name, &row.text(columns.operator_type), &core],
            start,
            self.rounding.round(duration),
            symbols,
        ));

        let mut counters = Counters::UNKNOWN;
        for &(column, counter) in &columns.counters {
            row.number(column).into_iter().for_each(|value| counters.set(counter, value));
        }
        let [inputs, outputs] = columns.tensors.map(|lists| {
            Tensors::new(lists.map(|column| row.text(column)).each_ref().map(|text| &**text), symbols)
        });
        self.details.push(Details {
            core: Core::named(&core),
            is_dynamic: is_dynamic(&row.text(columns.state)),
            block_dim: row.number(columns.block_dim).map(|count| count as u32),
            mix_block_dim: row.number(columns.mix_block_dim).map(|count| count as u32),
            inputs,
            outputs,
            counters,
        });
        if let Some(number) = row.number(columns.step).map(|number| number as u64) {
            let step = self.steps.entry(number).or_insert(Step { number, start, end: start });
            (step.start, step.end) = (step.start.min(start), step.end.max(start));
        }
    }

    pub(super) fn steps(&self) -> Vec<Step> {
        let mut steps: Vec<_> = self.steps.values().copied().collect();
        steps.sort_by_key(|step| step.start);
        steps
    }
}

/// From its name, its operator's type and its core, as a table or a database has them.
pub(super) fn kernel(
    [name, family, core]: [&str; 3],
    start: Nanos,
    duration: Nanos,
    symbols: &mut Symbols,
) -> Task {
    let family = if matches!(family, "" | "N/A") { super::operator_type(name) } else { family };
    let kind = match core {
        "AI_CPU" => TaskKind::AiCpu,
        "HCCL" | "COMMUNICATION" | "HCCL_AI_CPU" => TaskKind::Communication,
        _ if ["hcom_", "lccl", "lcoc"].iter().any(|prefix| name.to_lowercase().starts_with(prefix)) => {
            TaskKind::Communication
        }
        _ => TaskKind::Compute,
    };
    Task { name: symbols.intern(name), family: symbols.intern(family), kind, start, duration, launch: None }
}

pub(super) fn is_dynamic(state: &str) -> Option<bool> {
    match state {
        "dynamic" => Some(true),
        "static" => Some(false),
        _ => None,
    }
}

struct Columns {
    name: usize,
    start: usize,
    duration: usize,
    operator_type: Option<usize>,
    core: Option<usize>,
    step: Option<usize>,
    state: Option<usize>,
    block_dim: Option<usize>,
    mix_block_dim: Option<usize>,
    /// The shapes, dtypes and formats of the inputs, then of the outputs.
    tensors: [[Option<usize>; 3]; 2],
    counters: Vec<(usize, Counter)>,
}

impl Columns {
    fn find(header: &ByteRecord) -> Option<Self> {
        let column = |names: &[&str]| Row::column(header, names);
        let counters = (0..header.len()).flat_map(|at| {
            Counter::in_column(&Row(header).text(at)).iter().map(move |&counter| (at, counter))
        });
        Some(Self {
            name: column(&["Name", "Op Name"])?,
            start: column(&["Start Time(us)", "Task Start Time(us)", "Task Start Time"])?,
            duration: column(&["Duration(us)", "Task Duration(us)"])?,
            operator_type: column(&["Type", "OP Type"]),
            core: column(&["Accelerator Core", "Task Type"]),
            step: column(&["Step Id", "Infer ID"]),
            state: column(&["OP State"]),
            block_dim: column(&["Block Dim", "Block Num"]),
            mix_block_dim: column(&["Mix Block Dim", "Mix Block Num"]),
            tensors: ["Input", "Output"].map(|side| {
                ["Shapes", "Data Types", "Formats"].map(|list| column(&[&format!("{side} {list}")]))
            }),
            counters: counters.collect(),
        })
    }
}

//! Reads `kernel_details.csv` and msprof's `op_summary`, which have one row per kernel. The columns
//! differ by version and profiling level, so each column is found by name.

use std::collections::BTreeMap;
use std::path::Path;

use super::sheet::{self, Columns, SheetRow};
use super::starts;
use crate::communication::is_communication_kernel;
use crate::details::{BuiltFor, Core, Counter, Counters, Details, Tensors};
use crate::error::Cause;
use crate::limits;
use crate::model::{Step, Task, TaskKind};
use crate::monitor::Monitor;
use crate::symbols::Symbols;
use crate::time::{Nanos, Rounding};

/// Some tables give start times in nanoseconds without saying so. A start at least this large must
/// be in nanoseconds, since no clock has counted that many microseconds.
const NANOSECOND_CLOCK: i64 = 100_000_000_000_000_000;

#[derive(Default)]
pub(super) struct KernelTable {
    pub(super) kernels: Vec<Task>,
    pub(super) details: Vec<Details>,
    /// Each kernel's step, if the table records steps.
    pub(super) step_numbers: Vec<Option<u64>>,
    pub(super) warnings: Vec<String>,
    /// The first start time that has lost digits or is not a number, to quote in the warning.
    pub(super) rounded_start: Option<String>,
    rounding: Rounding,
}

/// Whether a file that starts with `head` has this table's header.
pub(crate) fn is_kernel_table(head: &[u8]) -> bool {
    sheet::has_columns::<KernelColumns>(head)
}

impl KernelTable {
    /// Adds the rows of one file, which may be a slice of the table.
    pub(super) fn read(
        &mut self,
        path: &Path,
        symbols: &mut Symbols,
        monitor: &Monitor,
    ) -> Result<(), Cause> {
        let mut first_untimed_line = None;
        let mut n_untimed = 0;
        let mut first_foreign_line = None;
        sheet::read_rows(path, monitor, |columns: &KernelColumns, row| {
            if !columns.is_kernel(row) {
                first_foreign_line.get_or_insert(row.line());
                return Ok(());
            }
            let duration = row.exact_time(columns.duration);
            if duration.is_none() {
                first_untimed_line.get_or_insert(row.line());
                n_untimed += 1;
            }
            let duration = self.rounding.round(duration.unwrap_or_default());
            self.add(columns, row, duration, symbols);
            let n_bytes =
                size_of_val(&self.kernels[..]) + size_of_val(&self.details[..]) + symbols.n_bytes();
            limits::ensure_room_at_row(self.kernels.len(), n_bytes)
        })?;
        let path = path.display();
        if let Some(line) = first_untimed_line {
            self.warnings.push(format!(
                "{path}:{line}: the duration is not a number, so the kernel counts as taking no \
                 time (rows like it: {n_untimed})"
            ));
        }
        if let Some(line) = first_foreign_line {
            self.warnings.push(format!(
                "{path}:{line}: a row without a name or a start time is no kernel, so it was left \
                 out"
            ));
        }
        Ok(())
    }

    fn add(
        &mut self,
        columns: &KernelColumns,
        row: SheetRow<'_>,
        duration: Nanos,
        symbols: &mut Symbols,
    ) {
        let name = row.text(columns.name);
        let core = row.text(columns.core).to_ascii_uppercase();
        let digits = row.digits(columns.start);
        let start = match digits.parse() {
            Ok(nanos) if nanos >= NANOSECOND_CLOCK => Some(Nanos(nanos)),
            _ => Nanos::parse_micros(digits.as_bytes()),
        };
        if self.rounded_start.is_none() && (start.is_none() || starts::has_lost_digits(&digits)) {
            self.rounded_start = Some(row.text(columns.start).to_string());
        }
        let names = KernelNames {
            name: &name,
            operator_type: &row.text(columns.operator_type),
            core: &core,
        };
        self.kernels
            .push(names.task(start.unwrap_or_default(), duration, symbols));

        let mut counters = Counters::UNKNOWN;
        for &(column, counter) in &columns.counters {
            if let Some(value) = row.number(column) {
                counters.set(counter, value);
            }
        }
        let [inputs, outputs] = columns.tensors.map(|lists| {
            let [shapes, dtypes, formats] = lists.map(|column| row.text(column));
            Tensors::new([&shapes, &dtypes, &formats], symbols)
        });
        self.details.push(Details {
            core: Core::named(&core),
            built_for: BuiltFor::named(&row.text(columns.state)),
            block_dim: row.number(columns.block_dim).map(|count| count as u32),
            mix_block_dim: row.number(columns.mix_block_dim).map(|count| count as u32),
            inputs,
            outputs,
            counters,
        });
        self.step_numbers
            .push(row.number(columns.step).map(|number| number as u64));
    }

    /// The steps in device time, each from the start of its first kernel to the start of its last
    /// kernel. `tasks` must begin with this table's kernels.
    pub(super) fn steps(&self, tasks: &[Task]) -> Vec<Step> {
        let mut steps = BTreeMap::new();
        for (number, &Task { start, .. }) in self.step_numbers.iter().zip(tasks) {
            let Some(number) = *number else { continue };
            let step = steps.entry(number).or_insert(Step {
                number,
                start,
                end: start,
            });
            step.start = step.start.min(start);
            step.end = step.end.max(start);
        }
        let mut steps: Vec<_> = steps.into_values().collect();
        steps.sort_by_key(|step| step.start);
        steps
    }
}

/// What a table or a database calls a kernel.
#[derive(Clone, Copy)]
pub(super) struct KernelNames<'a> {
    pub(super) name: &'a str,
    pub(super) operator_type: &'a str,
    pub(super) core: &'a str,
}

impl KernelNames<'_> {
    pub(super) fn task(self, start: Nanos, duration: Nanos, symbols: &mut Symbols) -> Task {
        let family = match self.operator_type {
            "" | "N/A" => super::operator_type(self.name),
            recorded => recorded,
        };
        let kind = match self.core {
            "HCCL" | "COMMUNICATION" | "HCCL_AI_CPU" => TaskKind::Communication,
            _ if is_communication_kernel(self.name) || is_communication_kernel(family) => {
                TaskKind::Communication
            }
            "AI_CPU" => TaskKind::AiCpu,
            _ => TaskKind::Compute,
        };
        Task::new(
            symbols.intern(self.name),
            symbols.intern(family),
            kind,
            start,
            duration,
        )
    }
}

struct KernelColumns {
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

impl KernelColumns {
    /// Whether `row` describes a kernel. A total or a remark that someone added to the table does
    /// not, and neither does a row that was cut short.
    fn is_kernel(&self, row: SheetRow<'_>) -> bool {
        let has = |column: Option<usize>| !row.bytes(column).is_empty();
        has(Some(self.name)) && (has(Some(self.start)) || has(self.core))
    }
}

impl Columns for KernelColumns {
    const COMPLAINT: &str = "it lacks a `Name`, `Start Time(us)` or `Duration(us)` column";

    fn find(header: SheetRow<'_>) -> Option<Self> {
        let column = |names: &[&str]| header.column(names);
        let counters = header.cells().enumerate().flat_map(|(at, name)| {
            Counter::in_column(&name)
                .iter()
                .map(move |&counter| (at, counter))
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

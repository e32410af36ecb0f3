//! `kernel_details.csv` and msprof's `op_summary`: one row per kernel. Their columns differ by version and
//! level, so they are found by name.

use std::collections::BTreeMap;
use std::path::Path;

use super::sheet::{self, Columns, Row};
use super::starts;
use crate::communication::is_communication_kernel;
use crate::details::{Core, Counter, Counters, Details, Tensors};
use crate::error::Cause;
use crate::limits;
use crate::model::{Step, Task, TaskKind};
use crate::monitor::Monitor;
use crate::symbols::Symbols;
use crate::time::{Nanos, Rounding};

/// No clock in microseconds has come this far, so a start without a unit is in nanoseconds from here.
const NANOSECOND_CLOCK: i64 = 100_000_000_000_000_000;

#[derive(Default)]
pub(super) struct KernelTable {
    pub(super) kernels: Vec<Task>,
    pub(super) details: Vec<Details>,
    /// Each kernel's, where the table says.
    pub(super) step_numbers: Vec<Option<u64>>,
    pub(super) warnings: Vec<String>,
    /// The first start that has lost digits, or is no number.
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
        let mut untimed_lines = Vec::new();
        let mut foreign_lines = Vec::new();
        sheet::read_rows(path, monitor, |columns: &KernelColumns, row| {
            let duration = row.exact_time(columns.duration);
            // A total or a remark that someone added, or a row that was cut.
            if row.bytes(columns.name).is_empty()
                || row.bytes(columns.start).is_empty() && row.bytes(columns.core).is_empty()
            {
                foreign_lines.extend(foreign_lines.is_empty().then(|| row.line()));
                return Ok(());
            }
            untimed_lines.extend(duration.is_none().then(|| row.line()));
            let duration = self.rounding.round(duration.unwrap_or_default());
            self.add(columns, row, duration, symbols);
            let n_bytes =
                size_of_val(&self.kernels[..]) + size_of_val(&self.details[..]) + symbols.n_bytes();
            limits::ensure_room_at_row(self.kernels.len(), n_bytes)
        })?;
        let path = path.display();
        let n_untimed = untimed_lines.len();
        self.warnings.extend(untimed_lines.first().map(|line| {
            format!("{path}:{line}: the duration is not a number, so the kernel counts as taking no time (rows like it: {n_untimed})")
        }));
        self.warnings.extend(foreign_lines.first().map(|line| {
            format!("{path}:{line}: a row without a name or a start time is no kernel, so it was left out")
        }));
        Ok(())
    }

    fn add(
        &mut self,
        columns: &KernelColumns,
        row: Row<'_>,
        duration: Nanos,
        symbols: &mut Symbols,
    ) {
        let name = row.text(columns.name);
        let core = row.text(columns.core).to_ascii_uppercase();
        let digits = row.digits(columns.start);
        let in_nanos = digits
            .parse()
            .ok()
            .filter(|&start| start >= NANOSECOND_CLOCK)
            .map(Nanos);
        let start = in_nanos.or_else(|| Nanos::parse_micros(digits.as_bytes()));
        if self.rounded_start.is_none() && (start.is_none() || starts::has_lost_digits(&digits)) {
            self.rounded_start = Some(row.text(columns.start).into_owned());
        }
        let names = [&*name, &row.text(columns.operator_type), &core];
        self.kernels
            .push(kernel(names, start.unwrap_or_default(), duration, symbols));

        let mut counters = Counters::UNKNOWN;
        for &(column, counter) in &columns.counters {
            row.number(column)
                .into_iter()
                .for_each(|value| counters.set(counter, value));
        }
        let [inputs, outputs] = columns.tensors.map(|lists| {
            Tensors::new(
                lists
                    .map(|column| row.text(column))
                    .each_ref()
                    .map(|text| &**text),
                symbols,
            )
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
        self.step_numbers
            .push(row.number(columns.step).map(|number| number as u64));
    }

    /// From each step's first kernel to its last, in device time. `tasks` begin with the table's kernels.
    pub(super) fn steps(&self, tasks: &[Task]) -> Vec<Step> {
        let mut steps = BTreeMap::new();
        for (number, &Task { start, .. }) in self.step_numbers.iter().zip(tasks) {
            let Some(number) = *number else { continue };
            let step = steps.entry(number).or_insert(Step {
                number,
                start,
                end: start,
            });
            (step.start, step.end) = (step.start.min(start), step.end.max(start));
        }
        let mut steps: Vec<_> = steps.into_values().collect();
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
    let family = if matches!(family, "" | "N/A") {
        super::operator_type(name)
    } else {
        family
    };
    let kind = match core {
        "HCCL" | "COMMUNICATION" | "HCCL_AI_CPU" => TaskKind::Communication,
        _ if is_communication_kernel(name) || is_communication_kernel(family) => {
            TaskKind::Communication
        }
        "AI_CPU" => TaskKind::AiCpu,
        _ => TaskKind::Compute,
    };
    Task::new(
        symbols.intern(name),
        symbols.intern(family),
        kind,
        start,
        duration,
    )
}

pub(super) fn is_dynamic(state: &str) -> Option<bool> {
    ["static", "dynamic"]
        .iter()
        .position(|known| state.eq_ignore_ascii_case(known))
        .map(|at| at == 1)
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

impl Columns for KernelColumns {
    const COMPLAINT: &str = "it lacks a `Name`, `Start Time(us)` or `Duration(us)` column";

    fn find(header: Row<'_>) -> Option<Self> {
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

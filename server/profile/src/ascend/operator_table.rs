//! Reads `operator_details.csv`, for a profile that has lost its trace.
//!
//! The rows are in the order in which the operators started, but have no start times and no kernel
//! names. The host durations show how the operators nest. A row's device time is the sum of its
//! kernels' durations to the nanosecond, which identifies those kernels in the kernel table.

use std::path::Path;

use super::sheet::{self, Columns, SheetRow};
use crate::error::Cause;
use crate::limits;
use crate::model::{Span, Task, TaskKind};
use crate::monitor::Monitor;
use crate::time::Nanos;
use crate::trace::{Trace, operator_kind};
use crate::tree::{LaunchId, Work};

/// How far a sum of host durations may be off, since the table rounds each figure separately.
const HOST_SLACK: Nanos = Nanos(500);
/// How many nanoseconds a sum of kernel durations may be off.
const DEVICE_SLACK: i64 = 2;
/// How far ahead of the last matched kernel an operator's kernels are looked for.
const MAX_DISTANCE: usize = 64;
/// The most kernels that one operator is matched with.
const MAX_KERNELS: usize = 16;

pub(crate) fn is_operator_table(head: &[u8]) -> bool {
    sheet::has_columns::<OperatorColumns>(head)
}

struct OperatorColumns {
    name: usize,
    host_self: usize,
    host_total: usize,
    device_self: usize,
    stack: Option<usize>,
}

impl Columns for OperatorColumns {
    const COMPLAINT: &str = "it lacks a column of operator_details.csv";

    fn find(header: SheetRow<'_>) -> Option<Self> {
        let duration = |kind: &str| header.column(&[&format!("{kind} Duration(us)")]);
        Some(Self {
            name: header.column(&["Name"])?,
            host_self: duration("Host Self")?,
            host_total: duration("Host Total")?,
            device_self: duration("Device Self")?,
            stack: header.column(&["Call Stack"]),
        })
    }
}

/// The part of an operator's time that its children fill.
struct Room {
    /// Where the next child starts.
    next: Nanos,
    end: Nanos,
}

impl Room {
    fn fits(&self, duration: Nanos) -> bool {
        self.next < self.end && self.next + duration <= self.end + HOST_SLACK
    }
}

/// Fills `trace` with the operators, and ties `kernels` to them.
///
/// If there are no kernels, each operator's device time becomes one kernel.
pub(super) fn read(
    path: &Path,
    trace: &mut Trace,
    kernels: Vec<Task>,
    monitor: &Monitor,
) -> Result<Work, Cause> {
    let thread = trace.thread(0, 0);
    let mut work = Work::default();
    let mut device_times = Vec::new();
    let mut open = vec![Room {
        next: Nanos::ZERO,
        end: Nanos(i64::MAX),
    }];
    sheet::read_rows(path, monitor, |columns: &OperatorColumns, row| {
        let duration = |column| row.time(column).unwrap_or_default().max(Nanos::ZERO);
        let total = duration(columns.host_total);
        while open.pop_if(|room| !room.fits(total)).is_some() {}
        let Some(parent) = open.last_mut() else {
            return Ok(());
        };
        let start = parent.next;
        parent.next += total;
        open.push(Room {
            next: start,
            end: start + total - duration(columns.host_self),
        });

        let kind = operator_kind(row.bytes(columns.name), false, false);
        let name = trace.symbols.intern(&row.text(columns.name));
        let span = Span {
            stack: trace.symbols.intern(&row.text(columns.stack)),
            ..Span::new(kind, name, thread, start, total)
        };
        trace.spans.push(span);

        let device_time = duration(columns.device_self);
        if device_time > Nanos::ZERO {
            let launch = work.add_launch(span.launch_by());
            if kernels.is_empty() {
                let stand_in = Task::new(name, name, TaskKind::Compute, start, device_time);
                work.tasks.push((stand_in, Some(launch)));
            } else {
                device_times.push((launch, device_time));
            }
        }
        limits::ensure_room_at_row(trace.spans.len(), trace.n_bytes())
    })?;
    let launches = match_kernels(&kernels, &device_times);
    work.tasks.extend(kernels.into_iter().zip(launches));
    Ok(work)
}

/// Finds each kernel's launch. Each launch in turn is matched with the next run of kernels whose
/// durations add up to the launch's device time.
fn match_kernels(kernels: &[Task], device_times: &[(LaunchId, Nanos)]) -> Vec<Option<LaunchId>> {
    let mut launches = vec![None; kernels.len()];
    // Communication runs on a stream of its own, and would come between one operator's kernels.
    let order: Vec<_> = (0..kernels.len())
        .filter(|&index| kernels[index].kind != TaskKind::Communication)
        .collect();
    let mut next = 0;
    for &(launch, device_time) in device_times {
        let run_from = |first: usize| {
            let mut sum = Nanos::ZERO;
            for last in (first..order.len()).take(MAX_KERNELS) {
                sum += kernels[order[last]].duration;
                if (sum - device_time).0.abs() <= DEVICE_SLACK {
                    return Some(first..=last);
                }
            }
            None
        };
        let Some(run) = (next..order.len()).take(MAX_DISTANCE).find_map(run_from) else {
            continue;
        };
        next = run.end() + 1;
        for &index in &order[run] {
            launches[index] = Some(launch);
        }
    }
    launches
}

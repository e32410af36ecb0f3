//! `operator_details.csv`, for a profile that has lost its trace.
//!
//! Its rows are in start order, with no time of day and no kernel names. Host durations give the nesting, and a
//! row's device time is that of its kernels, to the nanosecond, which tells which they are.

use std::path::Path;

use super::sheet::{self, Columns, Row};
use crate::error::Cause;
use crate::limits;
use crate::model::{Span, Task, TaskKind};
use crate::monitor::Monitor;
use crate::time::Nanos;
use crate::trace::{Trace, operator_kind};
use crate::tree::Work;

/// Each figure is rounded on its own.
const HOST_SLACK: Nanos = Nanos(500);
const DEVICE_SLACK: i64 = 2;
/// How far out of the launch order a kernel is looked for, and how many one operator may have.
const MAX_DISTANCE: usize = 64;
const MAX_KERNELS: usize = 16;

pub(crate) fn is_operator_table(head: &[u8]) -> bool {
    sheet::has_columns::<OperatorColumns>(head)
}

struct OperatorColumns {
    name: usize,
    /// Its own time on the host, that with its children's, and its own on the device.
    durations: [usize; 3],
    stack: Option<usize>,
}

impl Columns for OperatorColumns {
    const COMPLAINT: &str = "it lacks a column of operator_details.csv";

    fn find(header: Row<'_>) -> Option<Self> {
        let duration = |kind: &str| header.column(&[&format!("{kind} Duration(us)")]);
        Some(Self {
            name: header.column(&["Name"])?,
            durations: [
                duration("Host Self")?,
                duration("Host Total")?,
                duration("Device Self")?,
            ],
            stack: header.column(&["Call Stack"]),
        })
    }
}

/// Fills `trace` with the operators, and ties `kernels` to them. Without kernels, each row's device time is one.
pub(super) fn read(
    path: &Path,
    trace: &mut Trace,
    kernels: Vec<Task>,
    monitor: &Monitor,
) -> Result<Work, Cause> {
    let thread = trace.thread(0, 0);
    let mut launches = Vec::new();
    // For each open operator, where its next child starts and where its children end.
    let mut open = vec![(Nanos::ZERO, Nanos(i64::MAX))];
    sheet::read_rows(
        path,
        monitor,
        |&OperatorColumns {
             name,
             durations,
             stack,
         },
         row| {
            let [own, total, device] =
                durations.map(|column| row.time(column).unwrap_or_default().max(Nanos::ZERO));
            while open
                .pop_if(|(next, end)| *next + total > *end + HOST_SLACK || *next >= *end)
                .is_some()
            {}
            let Some((next, _)) = open.last_mut() else {
                return Ok(());
            };
            let start = std::mem::replace(next, *next + total);
            open.push((start, start + total - own));
            let span = Span::new(
                operator_kind(row.bytes(name), false, false),
                trace.symbols.intern(&row.text(name)),
                thread,
                start,
                total,
            );
            let span = Span {
                stack: trace.symbols.intern(&row.text(stack)),
                ..span
            };
            trace.spans.push(span);
            if device > Nanos::ZERO {
                launches.push((span.launch_by(), device));
            }
            limits::ensure_room_at_row(trace.spans.len(), trace.n_bytes())
        },
    )?;
    let tasks = if kernels.is_empty() {
        launches
            .iter()
            .enumerate()
            .map(|(index, launch)| (stand_in(launch), Some(index)))
            .collect()
    } else {
        join(kernels, &launches)
    };
    Ok(Work {
        tasks,
        launches: launches.into_iter().map(|(launch, _)| launch).collect(),
    })
}

fn stand_in(&(Span { name, start, .. }, duration): &(Span, Nanos)) -> Task {
    Task::new(name, name, TaskKind::Compute, start, duration)
}

fn join(kernels: Vec<Task>, launches: &[(Span, Nanos)]) -> Vec<(Task, Option<usize>)> {
    let mut owners = vec![None; kernels.len()];
    // Communication runs on a stream of its own, and would come between one operator's kernels.
    let order: Vec<_> = (0..kernels.len())
        .filter(|&index| kernels[index].kind != TaskKind::Communication)
        .collect();
    let mut next = 0;
    for (launch_idx, &(_, device)) in launches.iter().enumerate() {
        let run_from = |first: usize| {
            let free = order[first..]
                .iter()
                .take(MAX_KERNELS)
                .take_while(|&&index| owners[index].is_none());
            let mut sums = free.scan(Nanos::ZERO, |sum, &index| {
                *sum += kernels[index].duration;
                Some(*sum)
            });
            sums.position(|sum| (sum - device).0.abs() <= DEVICE_SLACK)
                .map(|last| first..=first + last)
        };
        let Some(run) = (next..order.len()).take(MAX_DISTANCE).find_map(run_from) else {
            continue;
        };
        next = run.end() + 1;
        order[run]
            .iter()
            .for_each(|&index| owners[index] = Some(launch_idx));
    }
    kernels.into_iter().zip(owners).collect()
}

//! Repairs start times that a spreadsheet has rounded. A spreadsheet keeps 15 digits of a number,
//! and may save as few as three.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::kernel_table::KernelTable;
use crate::model::Task;
use crate::time::Nanos;
use crate::trace::DeviceEvent;

const SPREADSHEET_DIGITS: u32 = 15;
/// With fewer kernels than this, start times that all end in zeros may be a coincidence.
const MIN_ROUND_STARTS: usize = 8;

/// How well the starts of a table's kernels are known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Starts {
    Exact,
    /// The trace gave the starts of only some kernels.
    Partial,
    Lost,
}

/// Whether a time is written with an exponent that hides whole microseconds, as in `1.74E+15`.
pub(super) fn has_lost_digits(time: &str) -> bool {
    let Some((mantissa, exponent)) = time.split_once(['E', 'e']) else {
        return false;
    };
    let n_decimals = mantissa
        .split_once('.')
        .map_or(0, |(_, decimals)| decimals.len());
    exponent
        .parse()
        .is_ok_and(|exponent: usize| exponent > n_decimals)
}

/// If the table's starts are rounded, replaces them by the starts of the trace's `events` with the
/// same name and duration. A kernel that the trace lacks is put right after the previous kernel.
pub(super) fn repair(table: &mut KernelTable, events: &[DeviceEvent]) -> Starts {
    let cause = match table.rounded_start.take() {
        Some(example) if has_lost_digits(&example.replace(',', ".")) => {
            format!("a spreadsheet has rounded the table's start times (`{example}`)")
        }
        Some(example) => format!("a start time in the table is not a number (`{example}`)"),
        None if are_round(&table.kernels) => {
            format!(
                "a spreadsheet has rounded the table's start times to {SPREADSHEET_DIGITS} digits"
            )
        }
        None => return Starts::Exact,
    };
    let mut traced: HashMap<_, VecDeque<_>> = HashMap::default();
    for event in events {
        traced
            .entry((event.name, event.duration.rounded()))
            .or_default()
            .push_back(event.start);
    }
    for starts in traced.values_mut() {
        starts.make_contiguous().sort_unstable();
    }

    let mut order: Vec<_> = (0..table.kernels.len()).collect();
    order.sort_by_key(|&index| (table.step_numbers[index], table.kernels[index].start));
    let mut previous_end = Nanos::ZERO;
    let mut n_found = 0;
    for index in order {
        let kernel = &mut table.kernels[index];
        // The table and the trace may round a duration to different nanoseconds.
        let mut durations = [0, 1, -1]
            .into_iter()
            .map(|slip| kernel.duration + Nanos(slip));
        let found =
            durations.find_map(|duration| traced.get_mut(&(kernel.name, duration))?.pop_front());
        n_found += usize::from(found.is_some());
        kernel.start = found.unwrap_or(previous_end);
        previous_end = kernel.start + kernel.duration.max(Nanos(1));
    }
    let (starts, outcome) = match n_found {
        0 => (
            Starts::Lost,
            "the checks that need them are skipped; use the file as the profiler wrote it",
        ),
        _ if n_found == table.kernels.len() => (Starts::Exact, "they were taken from the trace"),
        _ => (
            Starts::Partial,
            "the checks that need them are skipped, and not every kernel has its operator",
        ),
    };
    table.warnings.push(format!("{cause}, so {outcome}"));
    starts
}

/// Whether every start has only zeros after the digits that a spreadsheet keeps.
fn are_round(kernels: &[Task]) -> bool {
    let is_round = |kernel: &Task| {
        let n_lost = kernel
            .start
            .0
            .checked_ilog10()
            .and_then(|log| (log + 1).checked_sub(SPREADSHEET_DIGITS));
        // Three zeros prove nothing, because a clock may tick in whole microseconds.
        n_lost.is_some_and(|n_lost| n_lost > 3 && kernel.start.0 % 10_i64.pow(n_lost) == 0)
    };
    kernels.len() >= MIN_ROUND_STARTS && kernels.iter().all(is_round)
}

//! Works out when each step began and ended. The host's marks are not enough, because the device
//! runs behind the host.

use std::ops::Range;

use hotfuse_profile::{Nanos, Profile, SpanKind, Task};

use super::step_index;
use crate::ledger::Ledger;

/// The window of each of the profile's steps. The windows are in order and do not overlap.
pub(super) fn of_steps(profile: &Profile) -> Vec<Range<Nanos>> {
    let mut ends: Vec<_> = profile.steps.iter().map(|step| step.end).collect();
    let mut first_tasks: Vec<Option<&Task>> = vec![None; ends.len()];
    for task in profile.tasks.iter().filter(|task| !task.is_backlog) {
        let Some(index) = step_index(profile, profile.launch_time(task)) else {
            continue;
        };
        ends[index] = ends[index].max(task.end());
        if first_tasks[index].is_none_or(|first| task.start < first.start) {
            first_tasks[index] = Some(task);
        }
    }
    let backlog_end = profile
        .tasks
        .iter()
        .filter(|task| task.is_backlog)
        .map(Task::end)
        .max();
    let mut windows: Vec<Range<Nanos>> = Vec::new();
    for (index, step) in profile.steps.iter().enumerate() {
        let previous_end = windows.last().map(|window| window.end);
        let follows =
            index > 0 && profile.steps[index - 1].number.checked_add(1) == Some(step.number);
        let start = match (previous_end, first_tasks[index]) {
            // In a profile that is read from a table, only a step's kernels show when it ran. The
            // pause before its first kernel belongs to the step too.
            (Some(end), _) if follows && !has_host_marks(profile) => end,
            (Some(end), _) if follows => end.max(step.start),
            (_, Some(first)) if profile.was_queued(first) => first.start,
            // The time until the device had finished its backlog belongs to earlier steps.
            (_, Some(first)) => {
                backlog_end.map_or(step.start, |end| end.min(first.start).max(step.start))
            }
            _ => step.start,
        };
        let start = previous_end.map_or(start, |end| start.max(end));
        windows.push(start..ends[index].max(start));
    }
    windows
}

fn has_host_marks(profile: &Profile) -> bool {
    profile.has_timeline && profile.spans().len() > 0
}

/// The time window of a profile without steps. The window runs from the profile's first operator or
/// kernel to its last.
pub(super) fn of_all_work(profile: &Profile, ledger: &Ledger) -> Option<Range<Nanos>> {
    let spans = ledger
        .spans()
        .filter(|_| profile.has_timeline)
        .map(|(id, _)| profile.span(id));
    let tasks = profile.tasks.iter().filter(|task| !task.is_backlog);
    let compilations = profile
        .spans()
        .map(|(_, span)| span)
        .filter(|span| span.kind == SpanKind::Compilation);
    let stretches = spans
        .chain(compilations)
        .map(|span| span.start..span.end())
        .chain(tasks.map(|task| task.start..task.end()));
    let all = stretches.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end))?;
    // If the first task had to queue, the device was still busy with work from before the
    // recording, so the window starts with that task.
    let first = profile
        .tasks
        .iter()
        .min_by_key(|task| task.start)
        .filter(|first| profile.was_queued(first));
    Some(first.map_or(all.start, |first| first.start)..all.end)
}

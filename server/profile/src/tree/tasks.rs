//! What the host's side of a profile tells of the device's tasks.

use foldhash::HashMap;

use crate::communication::is_communication_operator;
use crate::model::{Profile, SpanKind, TaskKind};

/// Marks the tasks that the device still had to do when the first step began.
pub(super) fn mark_backlog(profile: &mut Profile) {
    let Some(first_step) = profile.steps.first().map(|step| step.start) else {
        return;
    };
    let launched = profile.tasks.iter().filter(|task| task.launch.is_some());
    let first_launched = launched.map(|task| task.start).min();
    for task in &mut profile.tasks {
        task.is_backlog |= match task.launch {
            Some(launch) => profile.spans[launch.index()].start < first_step,
            None => task.start < first_step.max(first_launched.unwrap_or(first_step)),
        };
    }
}

/// A kernel that a collective operator launches is communication, whatever it is called.
pub(super) fn mark_communication(profile: &mut Profile) {
    let mut by_name = HashMap::default();
    let mut is_inside = vec![false; profile.spans.len()];
    for (id, span) in profile.spans() {
        let mut is_collective = || {
            *by_name
                .entry(span.name)
                .or_insert_with(|| is_communication_operator(profile.text(span.name)))
        };
        is_inside[id.index()] = span
            .parent()
            .is_some_and(|parent| is_inside[parent.index()])
            || span.kind == SpanKind::Operator && is_collective();
    }
    for task in profile
        .tasks
        .iter_mut()
        .filter(|task| task.kind == TaskKind::Compute)
    {
        if task.launch.is_some_and(|launch| is_inside[launch.index()]) {
            task.kind = TaskKind::Communication;
        }
    }
}

//! Classifies the device's tasks by what the host was doing when it launched them.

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

/// Marks each kernel that a collective operator launched as communication, whatever its name.
pub(super) fn mark_communication(profile: &mut Profile) {
    let mut by_name = HashMap::default();
    let mut is_inside = vec![false; profile.spans.len()];
    for (id, span) in profile.spans() {
        let is_collective = span.kind == SpanKind::Operator
            && *by_name
                .entry(span.name)
                .or_insert_with(|| is_communication_operator(profile.text(span.name)));
        let parent_is_inside = span
            .parent()
            .is_some_and(|parent| is_inside[parent.index()]);
        is_inside[id.index()] = is_collective || parent_is_inside;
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

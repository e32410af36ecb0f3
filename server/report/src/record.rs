//! The messages about the outcome of a recording.

use hotfuse_engine::record::{CommandRequest, RecordWarning, Recorded, StepBy};
use itertools::Itertools;

use crate::counted;

/// A summary of the recording, such as "recorded 3 optimizer steps on cpu, in 1 process".
pub fn summary(recorded: &Recorded) -> Option<String> {
    let processes = &recorded.manifest.processes;
    let first = processes.first()?;
    let n_steps = first.steps as usize;
    let steps = match first.step_by {
        Some(StepBy::Optimizer) => counted(n_steps, "optimizer step", "optimizer steps"),
        Some(StepBy::Forward) | None => counted(n_steps, "forward call", "forward calls"),
    };
    let processes = counted(processes.len(), "process", "processes");
    Some(format!(
        "recorded {steps} on {}, in {processes}",
        first.device
    ))
}

/// The line that a recorded cell prints. It may be saved with the notebook, so its path is relative.
pub fn of_cell(recorded: &Recorded) -> String {
    let manifest = &recorded.manifest;
    let folder = manifest.folder.strip_prefix(&manifest.root);
    let folder = folder.unwrap_or(&manifest.folder).display();
    let Some(process) = manifest.processes.first() else {
        return String::new();
    };
    let steps = counted(process.steps as usize, "step", "steps");
    let caveat = if process.starts_cold {
        " (the cell up to the end of its first step, with any start-up)"
    } else {
        ""
    };
    format!(
        "hotfuse: recorded {steps} on {}{caveat} in {folder}\n",
        process.device
    )
}

pub fn warning(warning: &RecordWarning) -> String {
    match warning {
        RecordWarning::EndedEarly {
            n_recorded,
            n_wanted,
        } => {
            format!(
                "the script ended early, so only {n_recorded} of {n_wanted} steps were recorded"
            )
        }
        RecordWarning::CommandFailed { status, ranks } => {
            let ranks = ranks.iter().join(", ");
            format!("the command failed ({status}) after the recording of rank {ranks}")
        }
        RecordWarning::OutOfMemory { place } => format!(
            "the script ran out of memory at {}; the recording ends there",
            crate::printable(place)
        ),
        RecordWarning::NoArgumentDump => {
            "--dump-args did nothing: the script did not run on an NPU".to_owned()
        }
        RecordWarning::NoPatchInEffect { module } => format!(
            "no patch was in effect: the script must import {}, under the library's same version",
            module.file_stem().unwrap_or_default().display()
        ),
        RecordWarning::NotPrivate(error) => {
            format!("others may be able to read the recording: its mode cannot be set: {error}")
        }
    }
}

/// Says why an editor has to ask for the command.
pub fn command_request(request: &CommandRequest) -> &'static str {
    if request.redacted_command.is_some() {
        "the last command held a secret, which its recording does not keep; give the command again"
    } else {
        "there is no command to record; give one, such as `python train.py`, or set `command`"
    }
}

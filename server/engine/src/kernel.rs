//! Keeps the profile that a notebook's kernel has taken of a cell.

use std::io;

use hotfuse_experiment::{KernelReport, Recorded};
use hotfuse_profile::Monitor;
use hotfuse_workspace::{Project, Settings};

use crate::error::Error;
use crate::notice::{Observer, notice_problems};

/// Makes a recording in the project of the current folder. `report` is the kernel's JSON.
pub fn keep_recording(report: impl io::Read, observer: &impl Observer) -> Result<Recorded, Error> {
    let project = Project::around(&[], Settings::default())?;
    notice_problems(observer, &project.settings.complaints());
    Ok(KernelReport::read(report)?.keep(&project, &Monitor::default())?)
}

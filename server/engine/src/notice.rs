//! What a job tells the user while it runs, apart from its result.

use std::path::PathBuf;

use hotfuse_profile::Monitor;
use hotfuse_workspace::EntryImport;

use crate::check::Obstacle;

/// The front end's side of a running job.
pub trait Observer {
    fn notice(&self, notice: Notice);

    /// Runs `read`, which reads a profile, and shows the progress that it reports to the monitor.
    fn while_reading<T>(&self, read: impl FnOnce(&Monitor) -> T) -> T;
}

/// Something that the user should know, but that does not stop the job.
pub enum Notice {
    /// The reader of a settings file, a profile or a dump worked around a problem.
    InputProblem(String),
    /// There were several profiles or ranks to choose from, or the user named none.
    ChoseProfile { path: PathBuf, description: String },
    /// The newest recording is damaged, so the check goes on without a profile.
    UnusableRecording(hotfuse_workspace::Error),
    /// These functions have changed too much for the profile to be placed inside them.
    StaleFunctions { file: String, names: Vec<String> },
    /// Part of a file was not checked, or gets no fixes.
    Obstacle { file: String, obstacle: Obstacle },
    /// A fix is never written through a link to a file that the user did not ask to check.
    LinkNotFixed { file: String, target: PathBuf },
    /// A file was replaced, with a side effect such as a broken hard link.
    ReplacementProblem(String),
    /// Fixes were written into an installed package.
    FixedInstalledFile { file: String },
    /// The fixes of an installed file were written to the patch module.
    WrotePatches { file: String },
    /// Whether the user's script now imports the patch module.
    PatchImport(EntryImport),
    /// Some of the files for ATC lack the operators' attributes, because only an argument dump
    /// records attributes.
    ShapesLackAttributes,
}

pub(crate) fn notice_problems(observer: &impl Observer, problems: &[String]) {
    for problem in problems {
        observer.notice(Notice::InputProblem(problem.clone()));
    }
}

//! Why a job could not be done.

use crate::hotspots::NoAllocations;
use crate::tune::Unmeasurable;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file, a profile or a setting cannot be used.
    #[error(transparent)]
    Input(#[from] hotfuse_workspace::Error),
    /// A process that runs the user's code failed, or could not start.
    #[error(transparent)]
    Experiment(#[from] hotfuse_experiment::Error),
    #[error(transparent)]
    Unmeasurable(#[from] Unmeasurable),
    #[error(transparent)]
    NoAllocations(#[from] NoAllocations),
    #[error("{0} changed while it was being tuned")]
    ChangedWhileTuning(String),
    #[error("there is no rule `{0}`; `hotfuse rules` lists them")]
    UnknownRule(String),
    #[error("there are not two profiles to compare")]
    NothingToCompare,
}

impl Error {
    /// What the user can do, unless the message already says so.
    pub fn remedy(&self) -> Option<&str> {
        match self {
            Self::Input(error) => Some(&error.remedy),
            Self::Experiment(error) => Some(&error.remedy),
            Self::Unmeasurable(cause) => Some(cause.remedy()),
            Self::NoAllocations(cause) => Some(cause.remedy()),
            Self::ChangedWhileTuning(_) => Some("run the command again"),
            Self::UnknownRule(_) => None,
            Self::NothingToCompare => Some("record again after a fix"),
        }
    }

    /// The [remedy](Self::remedy) for a user who has no command line to add a flag to.
    pub fn remedy_in_editor(&self) -> Option<&str> {
        match self {
            Self::Experiment(error) => error.remedy_in_editor.or(self.remedy()),
            _ => self.remedy(),
        }
    }

    /// The end of what a failed process printed. Empty for other errors.
    pub fn process_output(&self) -> &str {
        match self {
            Self::Experiment(error) => &error.output,
            Self::Unmeasurable(cause) => cause.process_output(),
            _ => "",
        }
    }
}

//! The user's command, and where it runs.

use std::path::{Path, PathBuf};

use hotfuse_workspace::{Project, absolute};

use crate::error::Error;
use crate::secrets::PLACEHOLDER;

#[derive(Clone, Debug)]
pub struct Script {
    pub command: Vec<String>,
    /// The absolute folder to run the command in.
    pub working_folder: PathBuf,
    /// The ssh host to run on.
    pub remote: Option<String>,
    /// Whether to put the project's environment first on the `PATH`. An editor needs this, because
    /// the editor does not run the command from a shell that has activated the environment.
    pub activates_environment: bool,
}

impl Script {
    pub fn new(command: Vec<String>, working_folder: PathBuf) -> Self {
        Self {
            command,
            working_folder,
            remote: None,
            activates_environment: false,
        }
    }

    pub fn in_current_folder(command: Vec<String>) -> Self {
        Self::new(command, absolute(Path::new(".")))
    }

    /// The working folder as a path from the project's root. The path is empty if the working
    /// folder is outside the project.
    pub(crate) fn working_folder_in(&self, project: &Project) -> &Path {
        self.working_folder
            .strip_prefix(&project.root)
            .unwrap_or(Path::new(""))
    }

    pub(crate) fn require_runnable(&self) -> Result<(), Error> {
        if self.command.is_empty() {
            return Err(Error::new(
                "there is no command to record",
                "give one, such as `python train.py`",
            ));
        }
        if self.command.iter().any(|word| word.contains(PLACEHOLDER)) {
            return Err(Error::new(
                format!("the command has `{PLACEHOLDER}` in the place of a secret"),
                "put the secret back; a recording does not keep it",
            ));
        }
        Ok(())
    }
}

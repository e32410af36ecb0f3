//! What a front end needs to follow a job that runs the user's code, on this machine or on another.

use hotfuse_experiment::Remote;
pub use hotfuse_experiment::{
    Consent, Console, CopyPart, Error as JobError, Finished, LargeCopy, SkippedCredentials, Stream,
    Tail,
};
use hotfuse_workspace::{Project, Settings};

use crate::error::Error;

/// Runs `command` in the home folder of the ssh `host`, after the set-up from the settings of the
/// current folder's project. Nothing is copied.
pub fn run_on_host(
    host: &str,
    command: &[String],
    console: Console<'_>,
) -> Result<Finished, Error> {
    let project = Project::around(&[], Settings::default())?;
    Ok(Remote::new(host, &project)?.run(command, console)?)
}

/// Trims `text`, and returns `None` if nothing is left. An editor sends an empty string for a field
/// that the user left blank.
pub(crate) fn unless_blank(text: Option<String>) -> Option<String> {
    let text = text?.trim().to_owned();
    if text.is_empty() { None } else { Some(text) }
}

//! Why a job could not be done.

use std::io;
use std::path::Path;

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    /// What went wrong.
    pub cause: String,
    /// What the user can do about the problem.
    pub remedy: String,
    /// The remedy for an editor, where `remedy` names a flag of the command line.
    pub remedy_in_editor: Option<&'static str>,
    /// The last lines that the failed process printed. Empty if no process failed.
    pub output: String,
}

impl Error {
    pub fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            remedy: remedy.into(),
            remedy_in_editor: None,
            output: String::new(),
        }
    }

    pub(crate) fn in_editor(self, remedy: &'static str) -> Self {
        Self {
            remedy_in_editor: Some(remedy),
            ..self
        }
    }

    pub fn with_output(self, output: &str) -> Self {
        Self {
            output: output.trim_end().to_owned(),
            ..self
        }
    }

    pub(crate) fn cancelled() -> Self {
        Self::new("cancelled", "nothing was saved")
    }

    /// Converts the I/O errors of writing to `path`. Pass the result to `map_err`.
    pub(crate) fn writing(path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| {
            Self::new(
                format!("{}: cannot be written: {error}", path.display()),
                "check the folder's permissions and space",
            )
        }
    }
}

impl From<hotfuse_workspace::Error> for Error {
    fn from(error: hotfuse_workspace::Error) -> Self {
        Self::new(error.to_string(), error.remedy)
    }
}

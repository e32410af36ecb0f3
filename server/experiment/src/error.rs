//! A job that could not be done.

use std::io;
use std::path::Path;

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    pub cause: String,
    pub remedy: String,
    /// The end of what the process printed.
    pub output: String,
}

impl Error {
    pub fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            remedy: remedy.into(),
            output: String::new(),
        }
    }

    pub(crate) fn with_output(self, output: &str) -> Self {
        Self {
            output: output.trim_end().to_owned(),
            ..self
        }
    }

    pub(crate) fn cancelled() -> Self {
        Self::new("cancelled", "nothing was saved")
    }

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

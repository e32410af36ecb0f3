//! A problem with a file or a folder, and what the user can do about it.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct Error {
    pub path: PathBuf,
    /// What is wrong with `path`.
    pub cause: String,
    /// What the user can do about the problem.
    pub remedy: String,
}

impl Error {
    pub fn new(path: &Path, cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            path: path.to_owned(),
            cause: cause.into(),
            remedy: remedy.into(),
        }
    }

    pub fn reading(path: &Path, error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::new(path, "no such file or folder", "check the path"),
            _ => Self::new(
                path,
                format!("cannot be read: {error}"),
                "check its permissions",
            ),
        }
    }
}

impl From<hotfuse_profile::Error> for Error {
    fn from(error: hotfuse_profile::Error) -> Self {
        Self {
            cause: error.cause.to_string(),
            remedy: error.remedy(),
            path: error.path,
        }
    }
}

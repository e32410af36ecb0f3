//! What the model replies when a rule asks whether the project does something.

use std::fmt;
use std::path::PathBuf;

use hotfuse_syntax::ShownLine;
use serde::{Deserialize, Serialize};

/// Whether the project does something. A greater variant speaks more against a fix.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Answer {
    No,
    /// The model lacks part of the project.
    Unread,
    /// The code at this location may do what the question asks about.
    Perhaps(Location),
    /// The code at this location does what the question asks about.
    Yes(Location),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Location {
    /// The file's path, relative to `site-packages` or to the project's root if the file lies in
    /// either.
    pub path: PathBuf,
    pub line: ShownLine,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.path.display(), self.line)
    }
}

impl Answer {
    pub fn is_yes(&self) -> bool {
        matches!(self, Self::Yes(_))
    }

    pub fn location(&self) -> Option<&Location> {
        match self {
            Self::Perhaps(location) | Self::Yes(location) => Some(location),
            Self::No | Self::Unread => None,
        }
    }
}

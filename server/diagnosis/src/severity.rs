//! How much a finding matters.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Severity {
    Hint,
    Information,
    Warning,
}

impl Severity {
    /// The severity of a finding whose code takes the share `heat` of a step.
    pub fn of_heat(heat: f64) -> Self {
        match heat {
            0.01.. => Self::Warning,
            0.001.. => Self::Information,
            _ => Self::Hint,
        }
    }

    /// The next lower severity, if there is one.
    pub fn lowered(self) -> Self {
        match self {
            Self::Warning => Self::Information,
            Self::Information | Self::Hint => Self::Hint,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Hint => "hint",
            Self::Information => "info",
            Self::Warning => "warning",
        }
    }
}

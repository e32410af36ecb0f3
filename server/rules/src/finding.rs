//! What a rule reports.

use hotfuse_attribution::Cost;
use hotfuse_python::{Edit, FunctionId, TextRange};

use crate::registry::Rule;

#[derive(Clone, Debug)]
pub struct Finding {
    pub rule: &'static Rule,
    pub range: TextRange,
    pub function: FunctionId,
    pub severity: Severity,
    /// What was found, and what it cost.
    pub headline: String,
    /// Whole sentences: the expected gain, what to check, why there is no fix.
    pub notes: Vec<String>,
    /// `None` where it was not measured.
    pub cost: Option<Cost>,
    pub fix: Option<Fix>,
}

impl Finding {
    pub fn message(&self) -> String {
        self.notes.iter().fold(format!("{}.", self.headline), |message, note| format!("{message} {note}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Hint,
    Information,
    Warning,
}

impl Severity {
    /// For code that has this share of a step.
    pub(crate) fn of_heat(heat: f64) -> Self {
        match heat {
            0.01.. => Self::Warning,
            0.001.. => Self::Information,
            _ => Self::Hint,
        }
    }

    pub(crate) fn lowered(self) -> Self {
        if self == Self::Warning { Self::Information } else { Self::Hint }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Hint => "hint",
            Self::Information => "info",
            Self::Warning => "warning",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Fix {
    pub title: String,
    pub applicability: Applicability,
    /// Sorted and disjoint.
    pub edits: Vec<Edit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Applicability {
    /// The same maths, with every precondition proved from the source or the profile.
    Safe,
    /// The same maths if the finding's stated conditions hold.
    Unsafe,
}

impl Applicability {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Safe => "safe",
            Self::Unsafe => "unsafe",
        }
    }
}

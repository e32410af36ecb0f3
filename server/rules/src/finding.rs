//! Findings, their fixes, and which fixes can be made together.

use hotfuse_attribution::Cost;
use hotfuse_python::{Edit, FunctionId, TextRange};
use itertools::Itertools;

use crate::rewrite::Change;

#[derive(Clone, Debug)]
pub struct Finding {
    /// Its id.
    pub rule: String,
    pub range: TextRange,
    pub function: FunctionId,
    pub severity: Severity,
    /// What was found, and what it cost.
    pub headline: String,
    /// Whole sentences: the expected gain, what to check, why there is no fix.
    pub notes: Vec<String>,
    /// `None` where it was not measured.
    pub cost: Option<Cost>,
    /// The better first.
    pub fixes: Vec<Fix>,
    /// Its function ran in the profile and has changed since, so the profile can no longer refute a fix.
    pub is_outdated: bool,
    /// If it comes from the profile, its index in [`Diagnoses::all`](crate::Diagnoses::all).
    pub diagnosis_idx: Option<usize>,
    /// Of two fixes for the same code, that with the lower number is made.
    pub(crate) precedence: usize,
}

impl Finding {
    pub fn fix(&self) -> Option<&Fix> {
        self.fixes.first()
    }

    pub fn message(&self) -> String {
        sentences(&self.headline, &self.notes)
    }
}

pub(crate) fn sentences(headline: &str, notes: &[String]) -> String {
    notes.iter().fold(format!("{headline}."), |message, note| format!("{message} {note}"))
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
    change: Change,
}

impl Fix {
    pub(crate) fn new(title: String, applicability: Applicability, change: Change) -> Self {
        Self { title, applicability, edits: Change::edits_of([&change]), change }
    }
}

/// The edits of as many of these findings' first fixes as can be made at once, and how many those are.
pub fn compatible_edits<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> (Vec<Edit>, usize) {
    let mut changes: Vec<&Change> = Vec::new();
    for fix in findings.into_iter().sorted_by_key(|finding| finding.precedence).filter_map(Finding::fix) {
        if !changes.iter().any(|made| made.conflicts_with(&fix.change)) {
            changes.push(&fix.change);
        }
    }
    (Change::edits_of(changes.iter().copied()), changes.len())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Applicability {
    /// The same maths, with every precondition proved from the source or the profile.
    Safe,
    /// The same maths if the finding's stated conditions hold.
    Unsafe,
    /// Computes another function, or alters training.
    ChangesResults,
}

impl Applicability {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Safe => "safe",
            Self::Unsafe => "unsafe",
            Self::ChangesResults => "changes-results",
        }
    }
}

//! Findings, their fixes, and which fixes can be made together.

use hotfuse_attribution::Cost;
use hotfuse_profile::Nanos;
use hotfuse_syntax::{Edit, FunctionId, Module, TextRange};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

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
    /// The most that acting on it could save. Zero where there is nothing to do, or little to gain.
    pub stake: Nanos,
    /// The expressions whose cost it has.
    pub measured_ranges: Vec<TextRange>,
    /// Its function ran in the profile and has changed since, so the profile can no longer refute a fix.
    pub is_outdated: bool,
    /// Why fixing everything leaves its fix out, although that may be safe.
    pub withheld: Option<Withheld>,
    /// If it comes from the profile, its index in [`Diagnoses::all`](crate::Diagnoses::all).
    pub diagnosis_idx: Option<usize>,
    /// What `verify` found of its first fix, in a word or two. The notes have the whole of it.
    pub verdict: Option<String>,
    /// Of two fixes for the same code, that with the lower number is made.
    pub(crate) precedence: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Withheld {
    /// The profile shows that the code never ran, so there is nothing to gain.
    NeverRan,
    /// `verify` timed the fix, and it lost.
    Slower,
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
    notes.iter().fold(format!("{headline}."), |message, note| {
        format!("{message} {note}")
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
        if self == Self::Warning {
            Self::Information
        } else {
            Self::Hint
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

#[derive(Clone, Debug)]
pub struct Fix {
    pub title: String,
    pub applicability: Applicability,
    /// Sorted and disjoint.
    pub edits: Vec<Edit>,
    change: Change,
    /// For a guarded fix, what the guard tests of the call's arguments, as source.
    pub(crate) argument_tests: Option<String>,
    /// For a guarded fix, those of the fix that it guards.
    unguarded_edits: Option<Vec<Edit>>,
}

impl Fix {
    pub(crate) fn new(title: String, applicability: Applicability, change: Change) -> Self {
        let edits = Change::edits_of([&change]);
        Self {
            title,
            applicability,
            edits,
            change,
            argument_tests: None,
            unguarded_edits: None,
        }
    }

    pub(crate) fn guarding(self, plain: &Change, argument_tests: Option<String>) -> Self {
        Self {
            argument_tests,
            unguarded_edits: Some(plain.edits.clone()),
            ..self
        }
    }

    /// Without imports.
    pub(crate) fn unguarded_edits(&self) -> &[Edit] {
        self.unguarded_edits.as_ref().unwrap_or(&self.change.edits)
    }

    /// What it replaces by what, whatever the layout, the guard and the place of its function in the file.
    pub fn identity(&self, module: &Module, function: FunctionId) -> String {
        let code = |text: &str| -> String {
            text.lines()
                .flat_map(|line| line.split('#').take(1))
                .flat_map(str::split_whitespace)
                .collect()
        };
        let edits = self.unguarded_edits().iter().sorted();
        let (old, new): (String, String) = edits
            .map(|edit| {
                // A small edit, such as one more argument, says little without its line.
                let is_small = !edit.text.is_empty() && edit.range.length() == 0;
                let range = if is_small && !edit.text.ends_with('\n') {
                    module.full_lines(edit.range)
                } else {
                    edit.range
                };
                (code(&module.text()[range]), code(&edit.text))
            })
            .unzip();
        format!(
            "{}: {old} -> {}",
            module.qualified_name(function),
            new.replace(",)", ")")
        )
    }
}

/// The edits of as many of these findings' first fixes as can be made at once, and how many those are.
pub fn compatible_edits<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> (Vec<Edit>, usize) {
    let mut changes: Vec<&Change> = Vec::new();
    for fix in findings
        .into_iter()
        .sorted_by_key(|finding| finding.precedence)
        .filter_map(Finding::fix)
    {
        if !changes.iter().any(|made| made.conflicts_with(&fix.change)) {
            changes.push(&fix.change);
        }
    }
    (Change::edits_of(changes.iter().copied()), changes.len())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Applicability {
    /// The same maths, with every condition proved by the source, the project or a setting, or tested by a guard.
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

//! A fix: its edits, how far it can be trusted, and its id.

use std::fmt;

use hotfuse_kernels::NewKernel;
use hotfuse_rewrite::Change;
use hotfuse_syntax::{Edit, FunctionId, Module, TextRange};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fix {
    pub id: FixId,
    pub title: String,
    pub applicability: Applicability,
    /// The edits are sorted and do not overlap. They include the imports that the fix needs.
    pub edits: Vec<Edit>,
    pub(super) change: Change,
    pub(super) guard: Option<Guarded>,
}

/// What `verify` needs to know of a fix that keeps the old code under a guard.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Guarded {
    /// The guard's tests of the call's arguments, as Python source.
    pub(super) argument_tests: Option<String>,
    /// The edits of the same fix without its guard.
    pub(super) plain_edits: Vec<Edit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Applicability {
    /// The fix computes the same. Each of its conditions is proved by the source, the project or a
    /// setting, or is tested by a guard.
    Safe,
    /// The fix computes the same if the conditions that the finding states hold.
    Unsafe,
    /// The fix computes another function, or alters training.
    ChangesResults,
}

/// Names a fix by its function, the code that it replaces and the code that it writes.
///
/// The id survives changes of layout and comments, and moves of the function within its file. A fix
/// with a guard has the same id as that fix without a guard. Verdicts are stored under this id, so
/// its spelling must not change.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct FixId(String);

impl Fix {
    pub(crate) fn new(
        id: FixId,
        title: String,
        applicability: Applicability,
        change: Change,
    ) -> Self {
        Self {
            id,
            title,
            applicability,
            edits: Change::edits_of([&change]),
            change,
            guard: None,
        }
    }

    /// The edits without any guard, and without imports.
    pub fn unguarded_edits(&self) -> &[Edit] {
        match &self.guard {
            Some(guard) => &guard.plain_edits,
            None => &self.change.edits,
        }
    }

    /// The kernels that the fix adds to a module of their own. The edits call them.
    pub fn kernels(&self) -> &[NewKernel] {
        &self.change.kernels
    }

    /// What the fix's guard tests of the call's arguments, as Python source.
    pub fn argument_tests(&self) -> Option<&str> {
        self.guard.as_ref()?.argument_tests.as_deref()
    }

    pub(super) fn ranges_mut(&mut self) -> impl Iterator<Item = &mut TextRange> {
        let plain_edits = self
            .guard
            .iter_mut()
            .flat_map(|guard| &mut guard.plain_edits);
        let edits = self.edits.iter_mut().chain(plain_edits);
        edits
            .map(|edit| &mut edit.range)
            .chain(self.change.ranges_mut())
    }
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

impl FixId {
    /// `edits` are those of the fix without a guard, and without imports.
    pub(crate) fn new(module: &Module, function: FunctionId, edits: &[Edit]) -> Self {
        let mut old = String::new();
        let mut new = String::new();
        for edit in edits.iter().sorted() {
            // An insertion within a line, such as one more argument, says little without the line.
            let is_insertion = edit.range.length() == 0 && !edit.text.is_empty();
            let range = if is_insertion && !edit.text.ends_with('\n') {
                module.full_lines(edit.range)
            } else {
                edit.range
            };
            old.extend(without_layout(&module.text()[range]));
            new.extend(without_layout(&edit.text));
        }
        // A call that is wrapped over several lines has a trailing comma.
        let new = new.replace(",)", ")");
        Self(format!(
            "{}: {old} -> {new}",
            module.qualified_name(function)
        ))
    }
}

impl fmt::Display for FixId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The pieces of `code` between its whitespace and its comments.
fn without_layout(code: &str) -> impl Iterator<Item = &str> {
    code.lines()
        .flat_map(|line| line.split('#').take(1))
        .flat_map(str::split_whitespace)
}

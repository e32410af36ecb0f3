//! Findings and their fixes, as plain data.

mod build;
mod diagnosed;
mod fix;
mod message;
mod offers;
mod wording;

use hotfuse_attribution::Cost;
use hotfuse_diagnosis::{DiagnosisId, Severity};
use hotfuse_profile::Nanos;
use hotfuse_rewrite::ChangeSet;
use hotfuse_syntax::{FunctionId, TextRange};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub(crate) use self::build::may_be_raised;
pub use self::diagnosed::RunFinding;
pub use self::fix::{Applicability, Fix, FixId};
pub use self::message::{Measurement, Message, Note, PatchState, Share, Subject, WhichFix};
use crate::registry::Rule;

/// What a rule reports about a range of one file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    /// The rule's id.
    pub rule: String,
    pub range: TextRange,
    pub function: FunctionId,
    pub severity: Severity,
    /// To show a finding, use [`Finding::full_message`], which adds the notes of its remedy.
    pub message: Message,
    /// What the code cost in the profile. `None` if the code was not measured.
    pub cost: Option<Cost>,
    /// The best fix comes first. A finding from the profile has no fixes, but may have a remedy.
    pub fixes: Vec<Fix>,
    /// The most that acting on the finding could save. Zero where there is nothing to do, or little
    /// to gain.
    pub stake: Nanos,
    /// The most memory that the fix could free. Zero unless a profile shows some.
    pub freed_bytes: u64,
    /// The expressions whose costs add up to `cost`.
    pub measured_ranges: Vec<TextRange>,
    /// The function has been edited since it was profiled, so its fixes cannot be checked against
    /// the recorded shapes.
    pub is_outdated: bool,
    /// The reason why this finding is skipped when all fixes are applied at once, even if its fix
    /// is safe.
    pub withheld: Option<Withheld>,
    /// The diagnosis that this finding reports, if it comes from a check of the profile.
    pub diagnosis: Option<DiagnosisId>,
    /// Another finding in the same file, whose fix mends what the diagnosis found.
    pub remedy: Option<Remedy>,
    /// What `verify` found of the first fix, in a word or two. A note has the whole sentence.
    pub verdict: Option<String>,
    /// When two findings have fixes for the same code, the fix of the finding with the lower
    /// `precedence` is applied.
    pub(crate) precedence: usize,
}

/// Refers to a finding by its rule and its range.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remedy {
    pub rule: String,
    pub range: TextRange,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Withheld {
    /// The profile shows that the code never ran, so there is nothing to gain.
    NeverRan,
    /// `verify` timed the fix, and found it slower than the original.
    Slower,
}

impl Finding {
    /// The best of the finding's own fixes.
    pub fn fix(&self) -> Option<&Fix> {
        self.fixes.first()
    }

    /// Whether the finding's rule is [opt-in](Rule::is_opt_in).
    pub fn is_opt_in(&self) -> bool {
        Rule::with_id(&self.rule).is_some_and(|rule| rule.is_opt_in)
    }

    /// The finding that holds the fixes for this finding. That is the remedy if the file's
    /// `findings` include it, and otherwise `self`.
    pub fn fixed_by<'a>(&'a self, findings: impl IntoIterator<Item = &'a Self>) -> &'a Self {
        self.remedy_in(findings).unwrap_or(self)
    }

    /// The message, followed by the notes of the remedy among the file's `findings`. Those notes
    /// say what to check before applying the remedy's fix.
    pub fn full_message<'a>(&self, findings: impl IntoIterator<Item = &'a Self>) -> Message {
        let mut message = self.message.clone();
        if let Some(remedy) = self.remedy_in(findings) {
            message.notes.extend_from_slice(&remedy.message.notes);
        }
        message
    }

    fn remedy_in<'a>(&self, findings: impl IntoIterator<Item = &'a Self>) -> Option<&'a Self> {
        let remedy = self.remedy.as_ref()?;
        findings
            .into_iter()
            .find(|other| other.range == remedy.range && other.rule == remedy.rule)
    }

    /// Moves every range of the finding and of its fixes, after an edit elsewhere in the file.
    pub fn map_ranges(&mut self, moved: impl Fn(TextRange) -> TextRange) {
        let ranges = std::iter::once(&mut self.range)
            .chain(&mut self.measured_ranges)
            .chain(self.remedy.iter_mut().map(|remedy| &mut remedy.range))
            .chain(self.fixes.iter_mut().flat_map(Fix::ranges_mut));
        for range in ranges {
            *range = moved(*range);
        }
    }
}

/// Chooses as many of the findings' first fixes as can be made at once.
pub fn compatible_changes<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> ChangeSet<'a> {
    let mut changes = ChangeSet::default();
    for fix in findings
        .into_iter()
        .sorted_by_key(|finding| finding.precedence)
        .filter_map(Finding::fix)
    {
        changes.add_if_compatible(&fix.change);
    }
    changes
}

//! What every report opens with: where a step's time goes, and what to do first.

mod account;
mod first;

use hotfuse_rules::RunFinding;
use itertools::Itertools;

pub use self::account::{AccountRow, part_key, phase_name};
pub use self::first::{Action, Located};
use crate::run::RunSummary;

pub struct Overview {
    /// How long a step takes, as a sentence.
    pub headline: String,
    /// The parts that took any time, the largest first. They add up to the step.
    pub account: Vec<AccountRow>,
    /// Sentences on the kinds of steps. Empty if all are alike.
    pub phases: Vec<String>,
    /// At most three, the one with the most time at stake first.
    pub first: Vec<Action>,
}

impl Overview {
    /// What to say in the place of [`Self::first`], where that is empty.
    pub const NOTHING_TO_DO: &str = "No finding promises to save 1% of the time.";

    pub fn new(run: &RunSummary, findings: &[Located<'_>], run_findings: &[&RunFinding]) -> Self {
        Self {
            headline: account::headline(run),
            account: account::rows(run),
            phases: account::phases(run),
            first: first::actions(run, findings, run_findings),
        }
    }
}

/// One sentence for the findings that a report for people only counts. `rules` has the rule of each.
pub fn folded_line<'a>(rules: impl Iterator<Item = &'a str>) -> Option<String> {
    let counts = rules
        .sorted()
        .dedup_with_count()
        .map(|(count, rule)| format!("{count} {rule}"))
        .join(", ");
    (!counts.is_empty()).then(|| format!("With little that you can do about them: {counts}."))
}

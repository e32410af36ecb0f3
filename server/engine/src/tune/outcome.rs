//! What can become of a candidate.

use std::time::Duration;

use hotfuse_experiment::Disagreement;
use hotfuse_workspace::Unwritable;

use super::effect::Ratios;

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Kept,
    /// The script could not be timed with this fix.
    Rejected(Rejection),
    /// The run was slower or larger with this fix than without it.
    Worse(Ratios),
    /// The run was no better with this fix than without it.
    NoGain,
    /// The fix was part of a gain that later runs did not bear out.
    Unconfirmed,
    /// The code costs less than the noise, so the fix was not tried by itself.
    TooSmall,
    /// Another fix of the same code was kept.
    Displaced,
    /// The fix computes another function, and `--select` does not name its rule.
    NotAskedFor,
    /// An earlier `verify` or `tune` found the fix wrong. The text is the label of that verdict.
    Withdrawn(String),
    /// The search ended before this fix was judged.
    NotTried(Stop),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Rejection {
    ChangesResults(Disagreement),
    /// The text is the exception, or else how the process ended.
    Crashes(String),
    RunsOutOfMemory,
    Hangs {
        limit: Duration,
    },
    EndsEarly,
    KeepsRecompiling,
    Unwritable(Unwritable),
}

/// Why a search ended early.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The time is up, or the script has started as often as was announced.
    OutOfBudget,
    Cancelled,
    /// The unchanged script no longer runs, or cannot be started. The text says why.
    Broken(String),
}

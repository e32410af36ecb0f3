//! What a finding says, as data. The module `wording` puts it into English.

use hotfuse_attribution::{Cost, Totals};
use serde::{Deserialize, Serialize};

use super::Applicability;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message {
    pub subject: Subject,
    pub measurement: Measurement,
    pub notes: Vec<Note>,
}

/// What was found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subject {
    /// For example `Unfused SiLU`.
    pub name: String,
    /// The operators of a chain, in the order in which they run. Empty for any other code.
    pub operators: Vec<String>,
}

/// What the profile shows of the subject.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Measurement {
    /// The subject needs no figure, or already states a figure itself.
    NotNeeded,
    NoProfile,
    /// The profile has stacks, and none of them leads to this code.
    NeverRan,
    /// The profile has no stacks, and the code is too short to be recognised by its operators.
    NoStacks,
    /// The profile has no stacks, and does not have the code's sequence of operators.
    SequenceNotFound,
    /// The profile has only the cost of the whole function around the code.
    OnlyFunction {
        name: String,
        share: Box<Share>,
    },
    Exact(Box<Share>),
    /// A part of the code's cost may be counted elsewhere.
    AtLeast(Box<Share>),
    /// The cost of every run of the same operators, in a profile without stacks.
    BySequence {
        share: Box<Share>,
        n_runs: u64,
    },
    /// The figures of a check of the profile, in that check's words.
    Diagnosed(String),
    /// The code can remedy what another rule found in the profile. That rule reports the cost.
    RemedyFor {
        rule: String,
        headline: String,
    },
}

/// A cost, with the totals that turn it into a time per step and a share of the run.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Share {
    pub cost: Cost,
    pub totals: Totals,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Note {
    /// A sentence in the rule's own words.
    Explanation(String),
    /// A sentence of a check of the profile that says what to do.
    Advice(String),
    /// The path of the operator that computes the whole chain.
    FusedOperator(String),
    /// The reason why the code cannot be rewritten.
    NoFix(String),
    /// A fix is not safe. Each of the open conditions completes "check that".
    Risk {
        fix: WhichFix,
        applicability: Applicability,
        open_conditions: Vec<String>,
    },
    /// The conditions that the first fix tests at run time.
    Guard(Vec<String>),
    /// The first fix leaves no path for other devices.
    NeedsNpu,
    /// What `verify` found of a fix. Only fixes after the first are named by their titles.
    Verdict {
        fix_title: Option<String>,
        sentence: String,
    },
    /// The code belongs to an installed package.
    Patch(PatchState),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WhichFix {
    First,
    /// A later fix, with the path of the operator that it calls.
    Other {
        operator: Option<String>,
    },
}

/// Whether the project's patch module has the function of a finding in an installed package.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PatchState {
    Unpatched {
        distribution: String,
    },
    /// The function is patched, but the profile shows the original running.
    ProfiledWithoutPatch,
    Patched,
}

impl Subject {
    pub(crate) fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            operators: Vec::new(),
        }
    }
}

impl Share {
    pub(crate) fn boxed(cost: Cost, totals: Totals) -> Box<Self> {
        Box::new(Self { cost, totals })
    }
}

impl Note {
    /// Whether the note becomes untrue when the finding's first fix is withdrawn.
    pub fn describes_first_fix(&self) -> bool {
        match self {
            Self::Risk { fix, .. } => *fix == WhichFix::First,
            Self::Guard(_) | Self::NeedsNpu => true,
            _ => false,
        }
    }
}

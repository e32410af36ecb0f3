//! Which passes run, and why.

use std::fmt;

use crate::passes::{Pass, Targets};

/// What the user asked for, from which [`Choice::decide`] tells whether each pass runs.
#[derive(Clone, Default)]
pub struct Choice {
    pub is_for_ascend: bool,
    pub level: u8,
    pub select: Vec<&'static Pass>,
    pub ignore: Vec<&'static Pass>,
    /// The passes that a knowledge base asks to apply, in its order.
    pub listed: Vec<&'static Pass>,
    /// The passes whose matches a knowledge base only asks to count.
    pub evaluated: Vec<&'static Pass>,
}

/// Whether a pass runs, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// The pass runs because `--select` names it.
    Selected,
    /// The pass runs because the knowledge base lists it.
    Listed,
    /// The pass runs because the chosen level is at least the pass's own level, which this variant
    /// holds.
    LevelReached(u8),
    Ignored,
    NeedsOpset {
        needed: i64,
        actual: i64,
    },
    /// The pass would undo this other pass, which the user asked for.
    WouldUndo(&'static str),
    OnlyEvaluated,
    Lossy,
    OtherTarget,
    NeedsLevel(u8),
    NeedsName,
}

impl Decision {
    pub fn runs(self) -> bool {
        matches!(self, Self::Selected | Self::Listed | Self::LevelReached(_))
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Selected => write!(out, "named in --select"),
            Self::Listed => write!(out, "listed in the knowledge base"),
            Self::LevelReached(level) => write!(out, "level {level} is reached"),
            Self::Ignored => write!(out, "named in --ignore"),
            Self::NeedsOpset { needed, actual } => {
                write!(out, "needs opset {needed}, and the model has {actual}")
            }
            Self::WouldUndo(other) => write!(out, "would undo {other}"),
            Self::OnlyEvaluated => write!(out, "the knowledge base only evaluates it"),
            Self::Lossy => write!(out, "lossy: runs only when named in --select"),
            Self::OtherTarget => write!(out, "for another target"),
            Self::NeedsLevel(level) => write!(out, "needs level {level}"),
            Self::NeedsName => write!(out, "runs only when named"),
        }
    }
}

impl Choice {
    pub const DEFAULT_LEVEL: u8 = 2;

    pub fn suits_target(&self, pass: &Pass) -> bool {
        match pass.targets {
            Targets::All => true,
            Targets::Ascend => self.is_for_ascend,
            Targets::NotAscend => !self.is_for_ascend,
        }
    }

    /// Decides whether `pass` runs on a model of this opset. The first condition that holds wins.
    pub fn decide(&self, pass: &'static Pass, opset: i64) -> Decision {
        if self.ignore.contains(&pass) {
            return Decision::Ignored;
        }
        if !pass.can_run(opset) {
            return Decision::NeedsOpset {
                needed: pass.min_opset,
                actual: opset,
            };
        }
        if let Some(other) = pass.undoes
            && self.asks_for(other)
        {
            return Decision::WouldUndo(other);
        }
        if self.select.contains(&pass) {
            return Decision::Selected;
        }
        let is_listed = self.listed.contains(&pass);
        if self.evaluated.contains(&pass) && !is_listed {
            return Decision::OnlyEvaluated;
        }
        if pass.is_lossy {
            return Decision::Lossy;
        }
        if is_listed {
            return Decision::Listed;
        }
        if !self.suits_target(pass) {
            return Decision::OtherTarget;
        }
        match pass.level {
            Some(level) if level <= self.level => Decision::LevelReached(level),
            Some(level) => Decision::NeedsLevel(level),
            None => Decision::NeedsName,
        }
    }

    /// Whether the knowledge base asks to count this pass's matches, and `--ignore` does not name
    /// the pass.
    pub fn evaluates(&self, pass: &'static Pass) -> bool {
        self.evaluated.contains(&pass) && !self.ignore.contains(&pass)
    }

    /// Whether `--select` or the knowledge base names this pass, and `--ignore` does not.
    pub(crate) fn asks_for(&self, name: &str) -> bool {
        self.select
            .iter()
            .chain(&self.listed)
            .any(|pass| pass.name == name && !self.ignore.contains(pass))
    }
}

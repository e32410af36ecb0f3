//! What is known about whether a condition holds.

use hotfuse_semantic::{Answer, Location};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Status {
    Proved,
    Open(Doubt),
    /// The condition is false. The location is the code that refutes it; `None` means the match.
    Refuted(Option<Location>),
}

/// Why a condition is open.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Doubt {
    NothingTells,
    /// A part of the project has not been read.
    Unread,
    /// The code at this location may break the condition.
    At(Location),
}

impl Status {
    /// Nothing proves the condition, and nothing refutes it.
    pub(crate) const OPEN: Self = Self::Open(Doubt::NothingTells);
    /// The matched code, or its profile, refutes the condition.
    pub(crate) const REFUTED: Self = Self::Refuted(None);

    /// Proved, or else open.
    pub(crate) fn proved_if(is_proved: bool) -> Self {
        if is_proved { Self::Proved } else { Self::OPEN }
    }

    /// Refuted, or else open.
    pub(crate) fn refuted_if(is_refuted: bool) -> Self {
        if is_refuted {
            Self::REFUTED
        } else {
            Self::OPEN
        }
    }

    /// Proved, or else refuted.
    pub(crate) fn decided(holds: bool) -> Self {
        if holds { Self::Proved } else { Self::REFUTED }
    }

    pub(crate) fn is_proved(&self) -> bool {
        *self == Self::Proved
    }

    pub(crate) fn is_refuted(&self) -> bool {
        matches!(self, Self::Refuted(_))
    }
}

/// Converts an answer from the function's model. `None` means unknown, and leaves the status open.
impl From<Option<bool>> for Status {
    fn from(holds: Option<bool>) -> Self {
        holds.map_or(Self::OPEN, Self::decided)
    }
}

/// From the answer to whether the project breaks the condition.
impl From<Answer> for Status {
    fn from(breaks_it: Answer) -> Self {
        match breaks_it {
            Answer::No => Self::Proved,
            Answer::Unread => Self::Open(Doubt::Unread),
            Answer::Perhaps(location) => Self::Open(Doubt::At(location)),
            Answer::Yes(location) => Self::Refuted(Some(location)),
        }
    }
}

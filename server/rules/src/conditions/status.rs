//! What is known about whether a condition holds.

use hotfuse_semantic::{Answer, Location, Truth};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Status {
    Proved,
    Open(Doubt),
    /// The condition is false. The location points to the code that refutes the condition. `None`
    /// means that the matched code itself refutes it.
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

    /// The status is proved if `is_proved` is true, and open otherwise.
    pub(crate) fn proved_if(is_proved: bool) -> Self {
        if is_proved { Self::Proved } else { Self::OPEN }
    }

    /// The status is refuted if `is_refuted` is true, and open otherwise.
    pub(crate) fn refuted_if(is_refuted: bool) -> Self {
        if is_refuted {
            Self::REFUTED
        } else {
            Self::OPEN
        }
    }

    /// The status is proved if `holds` is true, and refuted otherwise.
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

impl From<Truth> for Status {
    fn from(holds: Truth) -> Self {
        match holds {
            Truth::Yes => Self::Proved,
            Truth::Unknown => Self::OPEN,
            Truth::No => Self::REFUTED,
        }
    }
}

/// Converts the answer to the question "does the project break the condition?".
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

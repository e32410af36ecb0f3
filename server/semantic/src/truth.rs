//! The reply to a question that the evidence may leave open.

use std::ops::Not;

/// Whether something holds. The least of several values says whether all of them hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Truth {
    No,
    /// Nothing tells.
    Unknown,
    Yes,
}

impl Truth {
    /// Whether every piece of `evidence` passes `test`. Without evidence, nothing tells.
    pub fn of<T>(evidence: impl IntoIterator<Item = T>, test: impl FnMut(T) -> bool) -> Self {
        let least = evidence.into_iter().map(test).min();
        least.map_or(Self::Unknown, Self::from)
    }

    /// For a sign that can prove something, but cannot refute it.
    pub fn yes_if(is_proved: bool) -> Self {
        if is_proved { Self::Yes } else { Self::Unknown }
    }

    /// For a sign that can refute something, but cannot prove it.
    pub fn no_if(is_refuted: bool) -> Self {
        if is_refuted { Self::No } else { Self::Unknown }
    }

    pub fn is_yes(self) -> bool {
        self == Self::Yes
    }

    pub fn is_no(self) -> bool {
        self == Self::No
    }

    /// Turns to `other` if nothing tells.
    pub fn or(self, other: Self) -> Self {
        self.or_else(|| other)
    }

    /// Asks `other` if nothing tells.
    pub fn or_else(self, other: impl FnOnce() -> Self) -> Self {
        match self {
            Self::Unknown => other(),
            known => known,
        }
    }

    /// Settles the question by `guess` if nothing tells.
    pub fn or_guess(self, guess: impl FnOnce() -> bool) -> bool {
        self.or_else(|| guess().into()).is_yes()
    }

    /// Chooses `yes` or `no`. Returns `None` if nothing tells.
    pub fn choose<T>(self, yes: T, no: T) -> Option<T> {
        match self {
            Self::Yes => Some(yes),
            Self::No => Some(no),
            Self::Unknown => None,
        }
    }
}

impl From<bool> for Truth {
    fn from(holds: bool) -> Self {
        if holds { Self::Yes } else { Self::No }
    }
}

impl Not for Truth {
    type Output = Self;

    fn not(self) -> Self {
        self.choose(Self::No, Self::Yes).unwrap_or(Self::Unknown)
    }
}

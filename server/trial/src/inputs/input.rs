//! The Python expression that makes one input.

use hotfuse_profile::Tensor;
use itertools::Itertools;

/// Words in the names of tensors that nobody trains. Asking for the gradient of such a tensor would
/// select a slower kernel than the model uses.
const UNTRAINED: [&str; 5] = ["cos", "freqs", "mask", "masks", "sin"];

#[derive(Clone)]
pub(super) struct Input {
    pub(super) kind: InputKind,
    pub(super) code: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum InputKind {
    /// An empty object that stands in for `self` or another object. Later inputs set its
    /// attributes.
    Holder,
    /// A random tensor, in shapes that the profile saw.
    Tensor,
    /// A number that is guessed from its name.
    Number,
    /// A random tensor whose shape is a guess too.
    GuessedTensor,
    /// Any other expression, which is taken from the source or the profile.
    Derived,
}

impl Input {
    pub(super) fn holder() -> Self {
        Self::new(InputKind::Holder, "make.holder()")
    }

    /// Makes an input in which the variable `target` takes the dtype and the shape of each of
    /// `tensors` in turn.
    pub(super) fn tensor(target: &str, tensors: &[Tensor]) -> Self {
        let seen = tensors
            .iter()
            .map(|tensor| format!("({:?}, {:?})", tensor.dtype.to_string(), tensor.shape))
            .join(", ");
        let is_untrained = target
            .to_lowercase()
            .split(['.', '_'])
            .any(|word| UNTRAINED.contains(&word));
        let training = if is_untrained {
            ", is_trained=False"
        } else {
            ""
        };
        Self::new(
            InputKind::Tensor,
            format!("make.tensor({target:?}, [{seen}]{training})"),
        )
    }

    pub(super) fn derived(code: impl Into<String>) -> Self {
        Self::new(InputKind::Derived, code)
    }

    pub(super) fn new(kind: InputKind, code: impl Into<String>) -> Self {
        Self {
            kind,
            code: code.into(),
        }
    }

    /// The stage at which this input is made, with lower stages first. Holders must exist before
    /// their attributes are set, and a guess at a size looks at the tensors that have been made.
    pub(super) fn stage(&self) -> u8 {
        match self.kind {
            InputKind::Holder => 0,
            InputKind::Tensor => 1,
            InputKind::Number | InputKind::GuessedTensor | InputKind::Derived => 2,
        }
    }
}

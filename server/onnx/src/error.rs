//! Why a model cannot be read, tuned or written.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    pub cause: String,
    pub remedy: &'static str,
}

impl Error {
    pub(crate) fn new(cause: impl Into<String>, remedy: &'static str) -> Self {
        Self {
            cause: cause.into(),
            remedy,
        }
    }

    pub(crate) fn invalid(cause: impl Into<String>) -> Self {
        Self::new(cause, "export the model again")
    }

    pub fn cancelled() -> Self {
        Self::new("cancelled", "nothing was written")
    }
}

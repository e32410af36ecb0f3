//! Casts, copies and transposes.

pub(super) mod redundant;
pub(super) mod strided;

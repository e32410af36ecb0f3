//! Activation functions, gated ones, and the softmax family.

pub(super) mod fast_gelu;
pub(super) mod gated;
pub(super) mod plain;
pub(super) mod softmax;

//! Attention and its parts.

pub(super) mod advice;
mod arguments;
mod einsum;
pub(super) mod fused;
pub(super) mod masked_softmax;
mod pattern;
pub(super) mod rotary;

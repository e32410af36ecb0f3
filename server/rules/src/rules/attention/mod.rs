//! Attention and its parts.

pub(super) mod advice;
mod arguments;
mod baddbmm;
mod einsum;
pub(super) mod fused;
mod heads;
pub(super) mod masked_softmax;
mod megatron;
mod pattern;
pub(super) mod rotary;

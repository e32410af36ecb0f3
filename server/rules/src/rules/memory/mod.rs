//! Tensors that live longer than they need to.

mod accumulated;
mod held;
mod recomputation;

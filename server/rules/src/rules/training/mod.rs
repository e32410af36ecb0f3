//! Losses, optimizers, and the loop around a model.

pub(super) mod accumulation;
pub(super) mod loops;
pub(super) mod losses;
pub(super) mod modes;
pub(super) mod optimizers;
pub(super) mod transfers;

//! Losses, optimizers, and the loop around a model.

pub(super) mod accumulation;
mod foreach;
mod fused_flag;
pub(super) mod loops;
pub(super) mod loss_head;
pub(super) mod losses;
pub(super) mod modes;
pub(super) mod optimizers;
mod table_cache;
mod token_log_probs;
pub(super) mod transfers;

//! Normalisation layers.

pub(super) mod add_norm;
pub(super) mod group_norm_silu;
pub(super) mod layer_norm;
pub(super) mod normalize;
pub(super) mod rms_norm;

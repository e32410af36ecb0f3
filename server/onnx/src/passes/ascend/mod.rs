//! The passes of Ascend's auto-optimizer that have no counterpart among the general passes.

pub(super) mod avg_pool_split;
pub(super) mod bn_folding;
pub(super) mod conv1d_to_conv2d;
pub(super) mod empty_slice_fix;
pub(super) mod gather_to_split;
pub(super) mod modify_reflection_pad;
pub(super) mod resize_mode_to_nearest;
pub(super) mod split_large_kernel_conv;
pub(super) mod split_qkv_matmul;
pub(super) mod topk_fix;
pub(super) mod transpose_large_input_conv;
pub(super) mod type_cast;

//! The knowledges of Ascend's auto-optimizer that are of use only there. The others are among the general passes.

use crate::passes::{Pass, Rewrite, Targets};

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

pub(super) const BIG_KERNEL: Pass = Pass::by_name(
    "big-kernel",
    Rewrite::Missing,
    "Rewrite attention into the form that ATC fuses",
)
.known_as(16, "BigKernel")
.only(Targets::Ascend);

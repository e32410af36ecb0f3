//! Which classes of `torch.nn` hand a use of their result on to their input.

use hotfuse_ops::is_spatial;

use super::Use;

/// Whether this class of `torch.nn` passes a use on by itself, and not through modules that it holds.
pub(super) fn is_transparent(class: &str, kind: Use) -> bool {
    passes(class, kind) && !is_wrapper(class)
}

/// Whether this class of `torch.nn` only holds other modules.
fn is_wrapper(class: &str) -> bool {
    matches!(
        class,
        "DataParallel" | "DistributedDataParallel" | "ModuleDict" | "ModuleList" | "Sequential"
    )
}

/// Whether a use of the result of this class of `torch.nn` also concerns the layer's input.
pub(super) fn passes(class: &str, kind: Use) -> bool {
    let may_return_input = is_wrapper(class)
        || class.contains("Dropout")
        || matches!(class, "Flatten" | "Identity" | "Unflatten");
    let is_elementwise = matches!(
        class,
        "ELU"
            | "GELU"
            | "Hardsigmoid"
            | "Hardswish"
            | "LeakyReLU"
            | "Mish"
            | "ReLU"
            | "ReLU6"
            | "SiLU"
            | "Sigmoid"
            | "Softplus"
            | "Tanh"
    );
    let keeps_layout = is_spatial(class)
        || matches!(
            class,
            "GroupNorm" | "PReLU" | "PixelShuffle" | "SyncBatchNorm" | "Upsample"
        );
    may_return_input
        || is_elementwise && kind != Use::Write
        || keeps_layout && matches!(kind, Use::View | Use::ReorderedView)
}

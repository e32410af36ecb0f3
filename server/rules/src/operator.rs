//! The fused operators that fixes call, and how each differs from a chain that computes the same.
//!
//! An operator that only one rule calls may be defined in that rule's file instead. Start from one
//! of the templates: [`ACTIVATION`], [`ALONG_AN_AXIS`], [`PRODUCT`], [`SUM`] or [`NPU`].

use hotfuse_rewrite::code::{Member, functional, torch, torch_npu};

use crate::platform::Version;
use crate::release::NpuRelease;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct FusedOperator {
    pub(crate) callee: Member,
    /// Whether the operator returns a tuple, whose first item is the result.
    pub(crate) returns_tuple: bool,
    pub(crate) saves: Saved,
    pub(crate) layout: ResultLayout,
    pub(crate) autocast: AutocastPolicy,
    pub(crate) derivatives: Derivatives,
    /// Whether the ONNX exporters take the operator at every opset in use, and the export runs in
    /// every dtype.
    pub(crate) exports_to_onnx: bool,
    /// Whether the operator computes something else on an NPU, or takes fewer inputs there.
    pub(crate) differs_on_npu: bool,
    /// Whether the operator gains enough to justify the extra lines of a guard, which keeps the old
    /// code on its other branch.
    pub(crate) is_worth_a_guard: bool,
    pub(crate) origin: Origin,
}

/// The derivatives that an operator has on every device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Derivatives {
    /// Forward and backward derivatives of every order.
    All,
    /// All derivatives except the forward-mode derivative of a backward pass.
    Unmixed,
    FirstBackward,
}

/// The tensors that an operator's backward pass needs to find unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Saved {
    /// The operator needs only tensors that the replaced chain needs too.
    Nothing,
    Inputs,
    Result,
    InputsAndResult,
}

/// How the strides of an operator's result compare with those of the replaced chain's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ResultLayout {
    Same,
    /// The result is contiguous, while the chain keeps the order of its input.
    Contiguous,
    /// The operator's result and the chain's result take their memory order from different inputs.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AutocastPolicy {
    Ignored,
    /// On CUDA and Ascend, autocast runs the operator in float32.
    Float32OnAccelerators,
    Float32,
    Half,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Torch {
        since: Version,
    },
    /// An operator of torch_npu. `compiles_since` is the first release in which `torch.compile` can
    /// trace the operator.
    Npu {
        since: NpuRelease,
        compiles_since: Option<NpuRelease>,
    },
}

impl FusedOperator {
    /// The last name of the path: `silu` for `F.silu`.
    pub(crate) fn name(&self) -> &'static str {
        self.callee.path
    }

    /// The title of a fix that calls this operator.
    pub(crate) fn title(&self) -> String {
        format!("Replace with {}", self.callee)
    }

    /// An operator whose presence shows that torch_npu is recent enough for this call.
    pub(crate) fn witness(&self) -> &'static str {
        // `rotary_mode` came later than the rotary operator, in the same release as
        // `npu_group_norm_swish`.
        if *self == NPU_INTERLEAVED_ROTARY {
            NPU_GROUP_NORM_SWISH.name()
        } else if self.name().starts_with("npu_moe_token") {
            // The other permutations got their derivatives in the release that added this one.
            "npu_moe_token_permute_with_routing_map"
        } else {
            self.name()
        }
    }

    pub(crate) fn is_for_npu(&self) -> bool {
        matches!(self.origin, Origin::Npu { .. })
    }
}

pub(crate) const fn since_torch(major: u32, minor: u32) -> Origin {
    Origin::Torch {
        since: Version(major, minor),
    }
}

pub(crate) const fn since_npu(since: NpuRelease, compiles_since: NpuRelease) -> Origin {
    Origin::Npu {
        since,
        compiles_since: Some(compiles_since),
    }
}

pub(crate) const ACTIVATION: FusedOperator = FusedOperator {
    callee: torch(""),
    returns_tuple: false,
    saves: Saved::Inputs,
    layout: ResultLayout::Same,
    autocast: AutocastPolicy::Ignored,
    derivatives: Derivatives::All,
    exports_to_onnx: true,
    differs_on_npu: false,
    is_worth_a_guard: true,
    origin: since_torch(1, 0),
};
pub(crate) const SILU: FusedOperator = FusedOperator {
    callee: functional("silu"),
    derivatives: Derivatives::Unmixed,
    origin: since_torch(1, 7),
    ..ACTIVATION
};
pub(crate) const GELU: FusedOperator = FusedOperator {
    callee: functional("gelu"),
    differs_on_npu: true,
    ..ACTIVATION
};
// ONNX Runtime has no float64 kernels for the exports of the tanh GELU, Mish and the hard
// activations.
pub(crate) const TANH_GELU: FusedOperator = FusedOperator {
    callee: functional("gelu"),
    exports_to_onnx: false,
    origin: since_torch(1, 12),
    ..ACTIVATION
};
pub(crate) const MISH: FusedOperator = FusedOperator {
    callee: functional("mish"),
    exports_to_onnx: false,
    derivatives: Derivatives::FirstBackward,
    origin: since_torch(1, 9),
    ..ACTIVATION
};
// The forward derivative of `glu` lacks half precision on a CPU.
pub(crate) const GLU: FusedOperator = FusedOperator {
    callee: functional("glu"),
    derivatives: Derivatives::Unmixed,
    ..ACTIVATION
};
pub(crate) const HARDSWISH: FusedOperator = FusedOperator {
    callee: functional("hardswish"),
    exports_to_onnx: false,
    derivatives: Derivatives::FirstBackward,
    origin: since_torch(1, 6),
    ..ACTIVATION
};
pub(crate) const HARDSIGMOID: FusedOperator = FusedOperator {
    callee: functional("hardsigmoid"),
    ..HARDSWISH
};

pub(crate) const ALONG_AN_AXIS: FusedOperator = FusedOperator {
    layout: ResultLayout::Contiguous,
    autocast: AutocastPolicy::Float32OnAccelerators,
    ..ACTIVATION
};
pub(crate) const SOFTMAX: FusedOperator = FusedOperator {
    callee: functional("softmax"),
    saves: Saved::Result,
    ..ALONG_AN_AXIS
};
pub(crate) const LOG_SOFTMAX: FusedOperator = FusedOperator {
    callee: functional("log_softmax"),
    ..SOFTMAX
};
pub(crate) const LOGSUMEXP: FusedOperator = FusedOperator {
    callee: torch("logsumexp"),
    saves: Saved::InputsAndResult,
    ..ALONG_AN_AXIS
};
pub(crate) const NORMALIZE: FusedOperator = FusedOperator {
    callee: functional("normalize"),
    layout: ResultLayout::Same,
    is_worth_a_guard: false,
    ..ALONG_AN_AXIS
};
// The tracing exporter refuses a `normalized_shape` that is read from the input.
pub(crate) const LAYER_NORM: FusedOperator = FusedOperator {
    callee: functional("layer_norm"),
    derivatives: Derivatives::FirstBackward,
    exports_to_onnx: false,
    ..ALONG_AN_AXIS
};
pub(crate) const RMS_NORM: FusedOperator = FusedOperator {
    callee: functional("rms_norm"),
    origin: since_torch(2, 4),
    ..LAYER_NORM
};

// Where the strides matter, the rule adds `.contiguous()`.
pub(crate) const ATTENTION: FusedOperator = FusedOperator {
    callee: functional("scaled_dot_product_attention"),
    saves: Saved::InputsAndResult,
    autocast: AutocastPolicy::Half,
    derivatives: Derivatives::FirstBackward,
    exports_to_onnx: false,
    differs_on_npu: true,
    origin: since_torch(2, 1),
    ..ACTIVATION
};

// ONNX has cross entropy only from opset 12.
pub(crate) const CROSS_ENTROPY: FusedOperator = FusedOperator {
    callee: functional("cross_entropy"),
    exports_to_onnx: false,
    saves: Saved::Nothing,
    autocast: AutocastPolicy::Float32,
    ..ACTIVATION
};
pub(crate) const SOFT_CROSS_ENTROPY: FusedOperator = FusedOperator {
    origin: since_torch(1, 10),
    ..CROSS_ENTROPY
};
pub(crate) const BCE_WITH_LOGITS: FusedOperator = FusedOperator {
    callee: functional("binary_cross_entropy_with_logits"),
    is_worth_a_guard: false,
    ..ACTIVATION
};

pub(crate) const PRODUCT: FusedOperator = FusedOperator {
    layout: ResultLayout::Contiguous,
    autocast: AutocastPolicy::Half,
    saves: Saved::Nothing,
    is_worth_a_guard: false,
    ..ACTIVATION
};
pub(crate) const LINEAR: FusedOperator = FusedOperator {
    callee: functional("linear"),
    ..PRODUCT
};
pub(crate) const ADDMM: FusedOperator = FusedOperator {
    callee: torch("addmm"),
    ..PRODUCT
};
pub(crate) const BADDBMM: FusedOperator = FusedOperator {
    callee: torch("baddbmm"),
    ..PRODUCT
};

pub(crate) const SUM: FusedOperator = FusedOperator {
    layout: ResultLayout::Other,
    is_worth_a_guard: false,
    ..ACTIVATION
};
pub(crate) const ADD: FusedOperator = FusedOperator {
    callee: torch("add"),
    saves: Saved::Nothing,
    ..SUM
};
pub(crate) const SUB: FusedOperator = FusedOperator {
    callee: torch("sub"),
    ..ADD
};
pub(crate) const LERP: FusedOperator = FusedOperator {
    callee: torch("lerp"),
    ..SUM
};
pub(crate) const ADDCMUL: FusedOperator = FusedOperator {
    callee: torch("addcmul"),
    ..SUM
};
pub(crate) const ADDCDIV: FusedOperator = FusedOperator {
    callee: torch("addcdiv"),
    exports_to_onnx: false,
    ..SUM
};

pub(crate) const NPU: FusedOperator = FusedOperator {
    layout: ResultLayout::Contiguous,
    derivatives: Derivatives::FirstBackward,
    exports_to_onnx: false,
    origin: since_npu(NpuRelease::Cann70, NpuRelease::Cann70),
    ..ACTIVATION
};
pub(crate) const NPU_RMS_NORM: FusedOperator = FusedOperator {
    callee: torch_npu("npu_rms_norm"),
    returns_tuple: true,
    ..NPU
};
pub(crate) const NPU_ROTARY: FusedOperator = FusedOperator {
    callee: torch_npu("npu_rotary_mul"),
    ..NPU
};
pub(crate) const NPU_INTERLEAVED_ROTARY: FusedOperator = FusedOperator {
    origin: since_npu(NpuRelease::Cann81, NpuRelease::Cann81),
    ..NPU_ROTARY
};
// `npu_fast_gelu` runs the same kernel, and has no derivative before CANN 8.5.
pub(crate) const NPU_FAST_GELU: FusedOperator = FusedOperator {
    callee: torch_npu("fast_gelu"),
    ..NPU
};
pub(crate) const NPU_GELU: FusedOperator = FusedOperator {
    callee: torch_npu("npu_gelu"),
    origin: since_npu(NpuRelease::Cann80, NpuRelease::Cann80),
    ..NPU
};
pub(crate) const NPU_SWIGLU: FusedOperator = FusedOperator {
    callee: torch_npu("npu_swiglu"),
    origin: since_npu(NpuRelease::Cann80Rc1, NpuRelease::Cann80),
    ..NPU
};
pub(crate) const NPU_GEGLU: FusedOperator = FusedOperator {
    callee: torch_npu("npu_geglu"),
    returns_tuple: true,
    origin: since_npu(NpuRelease::Cann80Rc1, NpuRelease::Cann81),
    ..NPU
};
pub(crate) const NPU_ATTENTION: FusedOperator = FusedOperator {
    callee: torch_npu("npu_fusion_attention"),
    returns_tuple: true,
    saves: Saved::InputsAndResult,
    layout: ResultLayout::Same,
    ..NPU
};
pub(crate) const NPU_GROUP_NORM_SWISH: FusedOperator = FusedOperator {
    callee: torch_npu("npu_group_norm_swish"),
    returns_tuple: true,
    origin: since_npu(NpuRelease::Cann81, NpuRelease::Cann90),
    ..NPU
};
pub(crate) const NPU_CROSS_ENTROPY: FusedOperator = FusedOperator {
    callee: torch_npu("npu_cross_entropy_loss"),
    returns_tuple: true,
    saves: Saved::Nothing,
    origin: since_npu(NpuRelease::Cann81, NpuRelease::Cann85),
    ..NPU
};
pub(crate) const NPU_ADD_LAYER_NORM: FusedOperator = FusedOperator {
    callee: torch_npu("npu_add_layer_norm"),
    returns_tuple: true,
    origin: Origin::Npu {
        since: NpuRelease::Cann80Rc1,
        compiles_since: None,
    },
    ..NPU
};
// The next two operators have no backward pass.
pub(crate) const NPU_ADD_RMS_NORM: FusedOperator = FusedOperator {
    callee: torch_npu("npu_add_rms_norm"),
    saves: Saved::Nothing,
    ..NPU_ADD_LAYER_NORM
};
pub(crate) const NPU_GROUP_NORM_SILU: FusedOperator = FusedOperator {
    callee: torch_npu("npu_group_norm_silu"),
    ..NPU_ADD_RMS_NORM
};

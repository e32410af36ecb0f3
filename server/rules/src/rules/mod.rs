//! The rules, by family.

mod activations;
mod ai_cpu;
mod arithmetic;
mod attention;
mod layout;
mod norms;
mod search;
mod setup;
mod training;
pub(crate) mod vendor;

use crate::registry::Rule;

/// The rules that read source code. Where two rules match the same code, the earlier rule is
/// reported. So the rule for a chain comes before the rules for its parts.
pub(crate) const SOURCE_RULES: &[Rule] = &[
    attention::fused::ATTENTION,
    attention::rotary::ROTARY,
    norms::add_norm::ADD_RMS_NORM,
    norms::add_norm::ADD_LAYER_NORM,
    norms::layer_norm::LAYER_NORM,
    norms::rms_norm::RMS_NORM,
    norms::group_norm_silu::GROUP_NORM_SILU,
    activations::gated::SWIGLU,
    activations::gated::GEGLU,
    activations::gated::GLU,
    activations::plain::GELU,
    activations::plain::QUICK_GELU,
    activations::plain::SILU,
    activations::plain::MISH,
    activations::plain::HARDSWISH,
    attention::masked_softmax::MASKED_SOFTMAX,
    training::losses::CROSS_ENTROPY,
    training::losses::BCE_WITH_LOGITS,
    activations::softmax::SOFTMAX,
    activations::softmax::LOG_SOFTMAX,
    activations::softmax::LOGSUMEXP,
    norms::normalize::NORMALIZE,
    arithmetic::products::LINEAR,
    arithmetic::products::ADDMM,
    arithmetic::products::BADDBMM,
    arithmetic::elementwise::LERP,
    arithmetic::elementwise::ADDCMUL,
    arithmetic::elementwise::ADD_ALPHA,
    activations::fast_gelu::NPU_FAST_GELU,
    attention::advice::ATTN_IMPLEMENTATION,
    attention::advice::NPU_SDPA_FLOAT_MASK,
    training::losses::NPU_CROSS_ENTROPY,
    training::optimizers::OPTIMIZER_FUSED,
    training::optimizers::NPU_FUSED_OPTIMIZER,
    training::optimizers::NPU_CLIP_GRAD_NORM_FUSED,
    training::optimizers::ZERO_GRAD_SET_TO_NONE,
    training::accumulation::MISSING_NO_SYNC,
    training::loops::HOST_SYNC_IN_LOOP,
    training::loops::EMPTY_CACHE_IN_LOOP,
    training::loops::CAT_IN_LOOP,
    training::loops::FOREACH_LOOP,
    training::transfers::CREATE_ON_DEVICE,
    training::transfers::NON_BLOCKING_COPY,
    training::transfers::BATCH_HOST_TRANSFER,
    training::modes::DEBUG_MODE_ON,
    training::modes::CONSTANT_IN_FORWARD,
    ai_cpu::masked::INDEX_PUT_MASK,
    ai_cpu::masked::INDEX_PUT_MASK_COPY,
    ai_cpu::masked::MASKED_SELECT_REDUCE,
    ai_cpu::masked::WHERE_REPEAT_MASK,
    ai_cpu::indexing::INDEX_TO_INDEX_SELECT,
    ai_cpu::indexing::GATHER_TO_INDEX_SELECT,
    ai_cpu::indexing::INDEX_PUT_INDICES,
    ai_cpu::indexing::NONZERO_SYNC,
    ai_cpu::indexing::ONE_HOT_SUM,
    ai_cpu::indexing::REPEAT_INTERLEAVE_EXPAND,
    ai_cpu::dtypes::AICPU_DTYPE,
    ai_cpu::dtypes::AICPU_ARGMIN,
    layout::redundant::REDUNDANT_CAST,
    layout::redundant::REDUNDANT_CONTIGUOUS,
    layout::redundant::REDUNDANT_TRANSPOSE,
    layout::strided::CONTIGUOUS_ONCE,
    layout::strided::NPU_CONFUSION_TRANSPOSE,
    vendor::experts::NPU_GROUPED_MATMUL,
    vendor::experts::NPU_MOE_PERMUTE,
    vendor::retired::NPU_DEPRECATED_API,
    vendor::retired::NPU_DETECTION_OP,
    vendor::retired::NPU_LINEAR,
    vendor::dump_args::UNSTOPPED,
    vendor::dump_args::WRONG_TYPE,
    vendor::dump_args::UNCHECKED,
    vendor::dump_args::NO_EFFECT,
    setup::compilation::JIT_COMPILE_OFF,
    setup::compilation::INTERNAL_FORMAT_OFF,
    setup::data::DATALOADER_CONFIG,
    setup::data::SYNC_BATCHNORM,
    setup::threads::SET_NUM_THREADS,
    setup::threads::CORE_BINDING,
];

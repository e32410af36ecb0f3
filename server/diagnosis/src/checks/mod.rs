//! The checks, by the part of the profile that they read.

mod affinity;
mod alignment;
mod communication;
mod dispatch;
mod efficiency;
mod environment;
mod fusible;
mod host;
mod kernels;
mod ranks;
mod slow_paths;
mod threads;
mod waiting;

pub use self::affinity::*;
pub use self::alignment::*;
pub use self::communication::*;
pub use self::dispatch::*;
pub use self::efficiency::*;
pub use self::environment::*;
pub use self::fusible::*;
pub use self::host::*;
pub use self::kernels::*;
pub use self::ranks::*;
pub use self::slow_paths::*;
pub use self::threads::*;
pub use self::waiting::*;
use crate::Check;

/// Of two diagnoses that matter equally, the one from the earlier check is reported first.
pub const ALL: &[Check] = &[
    MISSING_NO_SYNC,
    SYNC_BATCHNORM,
    CORE_BINDING,
    PIPELINE_BUBBLE,
    UNCOVERED_COMMUNICATION,
    ATTENTION_FALLBACK,
    EMULATED_HALF,
    LAYOUT_CONVERSION,
    REBUILT_TABLE,
    STEP_BREAKDOWN,
    SLOW_RANK,
    SLOW_LINK,
    RETRANSMISSION,
    AICPU_OPERATOR,
    TRANSDATA_SHARE,
    BLOCK_DIM,
    AICORE_FREQUENCY,
    OP_COMPILE,
    DYNAMIC_SHAPE,
    SYNCHRONIZE_STREAM,
    MEMORY_OPS,
    CUBE_ALIGNMENT,
    ATTENTION_ALIGNMENT,
    CUBE_EFFICIENCY,
    ATTENTION_EFFICIENCY,
    VECTOR_EFFICIENCY,
    NO_BOUND,
    HOST_BOUND,
    MTE_BOUND,
    AFFINITY_API,
    SLOW_DATALOADER,
    GC_PAUSE,
    GC_SUSPECTED,
    THREAD_OVERHEAD,
    SMALL_PACKETS,
    BANDWIDTH_CONTENTION,
    BYTE_ALIGNMENT,
    ENV_VAR,
];

/// How many groups of kernels a check reports, the most expensive first.
const N_REPORTED: usize = 5;

//! What a profile may lack for a check.

use serde::{Deserialize, Serialize};

/// Why a check cannot be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Missing {
    Cores,
    Shapes,
    Counters,
    States,
    StaticShapes,
    CoreCounts,
    Trace,
    RuntimeCalls,
    Collections,
    Frequencies,
    Environment,
    Collectives,
    Transfers,
    Ranks,
    StartTimes,
}

impl Missing {
    /// The cause, and how to record what is missing.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Cores => {
                "the profile does not say which core ran each kernel; record with \
                 `profiler_level=ProfilerLevel.Level1`, and keep kernel_details.csv"
            }
            Self::Shapes => {
                "the profile has no shapes; record with `record_shapes=True`, and on Ascend with \
                 `profiler_level=ProfilerLevel.Level1`"
            }
            Self::Counters => {
                "the profile lacks their pipe counters; record with \
                 `profiler_level=ProfilerLevel.Level1` and `aic_metrics=AiCMetrics.PipeUtilization`"
            }
            Self::States => {
                "the profile has no `OP State` column; record with CANN 8 or later and \
                 `profiler_level=ProfilerLevel.Level1`"
            }
            Self::StaticShapes => {
                "the kernels were built for any shape, and these apply only to those that were \
                 compiled for one"
            }
            Self::CoreCounts => {
                "the profile lacks block dims or the chip's core counts; record with \
                 `profiler_level=ProfilerLevel.Level1`, and keep the `PROF_*` folder"
            }
            Self::Trace => "the profile has no host events; keep trace_view.json beside the tables",
            Self::RuntimeCalls => {
                "the profile has no calls into CANN; record with \
                 `profiler_level=ProfilerLevel.Level1`, and keep trace_view.json"
            }
            Self::Collections => {
                "the profile has no garbage collections; they are recorded only with \
                 `gc_detect_threshold=1`"
            }
            Self::Frequencies => {
                "the profile has no AI Core frequency; an A2 chip or later records it, in \
                 trace_view.json"
            }
            Self::Environment => "the profile has no environment; keep profiler_metadata.json",
            Self::Collectives => {
                "the profile has no summary of communication; record with \
                 `profiler_level=ProfilerLevel.Level1`, and keep communication.json"
            }
            Self::Transfers => {
                "the profile has no HCCL tasks; record with \
                 `profiler_level=ProfilerLevel.Level1`, and keep trace_view.json"
            }
            Self::Ranks => {
                "only one rank was read; name the folder that holds them all, and leave `rank` \
                 unset"
            }
            Self::StartTimes => {
                "the kernels' start times are rounded or missing, as when a spreadsheet has saved \
                 the table; use the profiler's own file"
            }
        }
    }

    /// Fails with this reason unless the profile has what a check needs.
    pub(crate) fn unless(self, is_recorded: bool) -> Result<(), Self> {
        if is_recorded { Ok(()) } else { Err(self) }
    }
}

//! What a profile holds beside operators and kernels, for diagnosis.

use serde::{Deserialize, Serialize};

use crate::DType;
use crate::symbols::Symbol;
use crate::time::Nanos;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Signals {
    /// The host's events, in time order.
    pub events: Vec<HostEvent>,
    /// Each change of the AI cores' frequency, in time order. An entry holds the time of the change
    /// and the new frequency in MHz.
    pub frequencies: Vec<(Nanos, f64)>,
    /// The frequency in MHz that the AI cores are meant to run at.
    pub rated_frequency: Option<f64>,
    /// The pieces of collectives that left the chip by SDMA, or `None` if pieces were not recorded.
    pub transfers: Option<Vec<Transfer>>,
    /// The collectives in the profiler's summary of communication, or `None` if the profile has no
    /// such summary.
    pub collectives: Option<Vec<Collective>>,
    /// The environment variables that the profiler saved. An unset variable has an empty value.
    pub environment: Option<Vec<(String, String)>>,
    /// The number of cube cores, and the number of vector cores if the chip has separate vector
    /// cores.
    pub n_cores: Option<(u32, Option<u32>)>,
    /// The NPU's model, such as `Ascend910B`.
    pub chip: Option<String>,
    pub gpu: Option<Gpu>,
    /// How many threads torch used on the CPU.
    pub n_threads: Option<u32>,
    /// The half precisions for which the CPU has no instructions.
    pub emulated_on_cpu: Vec<DType>,
    /// The most bytes that tensors held on the host at one time, if memory was profiled.
    pub peak_host_memory: Option<u64>,
    /// The most bytes that tensors held on any one device at one time, if memory was profiled.
    pub peak_device_memory: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gpu {
    pub name: String,
    /// NVIDIA's compute capability: major and minor.
    pub capability: Option<(u64, u64)>,
}

impl Gpu {
    /// Reads an entry of a trace's `deviceProperties`.
    pub(crate) fn described_by(properties: &serde_json::Value) -> Option<Self> {
        let name = properties["name"]
            .as_str()
            .filter(|name| !name.is_empty())?
            .to_owned();
        let capability = properties["computeMajor"]
            .as_u64()
            .zip(properties["computeMinor"].as_u64());
        Some(Self { name, capability })
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct HostEvent {
    pub kind: HostEventKind,
    pub name: Symbol,
    pub thread: u32,
    pub start: Nanos,
    pub duration: Nanos,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum HostEventKind {
    /// An operator that goes through the compiler, or through its cache.
    Compile,
    Launch,
    StreamSync,
    Allocate,
    Free,
    /// Any other call into the device's runtime.
    Runtime,
    GarbageCollection,
    /// The wait for one batch.
    Batch {
        has_workers: bool,
    },
    SyncBatchNorm,
    OptimizerStep,
}

impl HostEventKind {
    /// Classifies an event of CANN, such as `AscendCL@aclrtFree` or `Node@launch`.
    pub(crate) fn of_runtime_call(name: &[u8]) -> Option<Self> {
        Some(match name.strip_prefix(b"AscendCL@") {
            None if name == b"Node@launch" => Self::Launch,
            None => return None,
            Some(call) if call.starts_with(b"aclopCompileAndExecute") => Self::Compile,
            Some(call) if call.starts_with(b"aclrtSynchronizeStream") => Self::StreamSync,
            Some(b"aclMallocMemInner" | b"aclrtMalloc" | b"aclrtMallocAlign32") => Self::Allocate,
            Some(b"aclrtFree" | b"aclrtFreePhysical") => Self::Free,
            Some(_) => Self::Runtime,
        })
    }

    /// Classifies a range or an autograd function that torch recorded.
    pub(crate) fn of_range(name: &str) -> Option<Self> {
        let lower = name.to_lowercase();
        if lower.contains("dataloader") {
            Some(Self::Batch {
                has_workers: !lower.contains("singleprocess"),
            })
        } else if name.starts_with("Optimizer.step#") {
            Some(Self::OptimizerStep)
        } else if name == "SyncBatchNorm" {
            Some(Self::SyncBatchNorm)
        } else {
            None
        }
    }

    pub fn is_runtime_call(self) -> bool {
        matches!(
            self,
            Self::Compile | Self::StreamSync | Self::Allocate | Self::Free | Self::Runtime
        )
    }
}

/// One piece of a collective's data on its way to another chip.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Transfer {
    pub start: Nanos,
    pub duration: Nanos,
    pub n_bytes: u64,
}

/// One communication operator.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Collective {
    /// The collective's name, which is the same on every rank that took part.
    pub name: String,
    pub start: Nanos,
    pub elapsed: Nanos,
    /// What was sent to other chips of the same server.
    pub sdma: Option<Traffic>,
    /// What was sent to other servers.
    pub rdma: Option<Traffic>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Traffic {
    pub megabytes: f64,
    pub time: Nanos,
}

impl Traffic {
    /// Makes the record of some traffic, or gives `None` if nothing was sent.
    pub(crate) fn new(megabytes: f64, milliseconds: f64) -> Option<Self> {
        (megabytes > 0.0 && milliseconds > 0.0).then_some(Self {
            megabytes,
            time: Nanos((milliseconds * 1e6).round() as i64),
        })
    }

    /// The bandwidth in GB/s.
    pub fn bandwidth(self) -> f64 {
        self.megabytes / (self.time.as_micros() / 1000.0)
    }
}

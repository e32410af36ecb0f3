//! What a profile holds beside operators and kernels, for diagnosis.

use serde::{Deserialize, Serialize};

use crate::DType;
use crate::symbols::Symbol;
use crate::time::Nanos;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Signals {
    /// In time order.
    pub events: Vec<HostEvent>,
    /// The AI cores' frequency in MHz, each from its time on. In time order.
    pub frequencies: Vec<(Nanos, f64)>,
    /// In MHz.
    pub rated_frequency: Option<f64>,
    /// The pieces of collectives that left the chip by SDMA; `None` if pieces were not recorded.
    pub transfers: Option<Vec<Transfer>>,
    /// `None` without the profiler's summary of communication.
    pub collectives: Option<Vec<Collective>>,
    /// The variables that the profiler saved; one that was unset is empty.
    pub environment: Option<Vec<(String, String)>>,
    /// How many cube cores the chip has, and how many vector cores if those are apart.
    pub n_cores: Option<(u32, Option<u32>)>,
    /// `Ascend910B`.
    pub chip: Option<String>,
    pub gpu: Option<Gpu>,
    /// How many threads torch used on the CPU.
    pub n_threads: Option<u32>,
    /// The half precisions for which the CPU has no instructions.
    pub emulated_on_cpu: Vec<DType>,
    /// The most bytes that tensors held at a time on the host, where the profiler followed memory.
    pub peak_host_memory: Option<u64>,
    /// Likewise on one device.
    pub peak_device_memory: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gpu {
    pub name: String,
    /// NVIDIA's compute capability: major and minor.
    pub capability: Option<(u64, u64)>,
}

impl Gpu {
    /// From an entry of a trace's `deviceProperties`.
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
    /// `torch.compile` at work.
    GraphCompilation,
}

impl HostEventKind {
    /// For an event of CANN's: `AscendCL@aclrtFree`, `Node@launch`.
    pub(crate) fn of_runtime_call(name: &[u8]) -> Option<Self> {
        Some(match name.strip_prefix(b"AscendCL@") {
            None => (name == b"Node@launch").then_some(Self::Launch)?,
            Some(call) if call.starts_with(b"aclopCompileAndExecute") => Self::Compile,
            Some(call) if call.starts_with(b"aclrtSynchronizeStream") => Self::StreamSync,
            Some(b"aclMallocMemInner" | b"aclrtMalloc" | b"aclrtMallocAlign32") => Self::Allocate,
            Some(b"aclrtFree" | b"aclrtFreePhysical") => Self::Free,
            Some(_) => Self::Runtime,
        })
    }

    /// For a range or a function that the framework recorded.
    pub(crate) fn of_range(name: &str) -> Option<Self> {
        let lower = name.to_lowercase();
        if lower.contains("dataloader") {
            return Some(Self::Batch {
                has_workers: !lower.contains("singleprocess"),
            });
        }
        if name.ends_with("(dynamo_timed)") {
            return Some(Self::GraphCompilation);
        }
        let is_step = name
            .starts_with("Optimizer.step#")
            .then_some(Self::OptimizerStep);
        is_step.or((name == "SyncBatchNorm").then_some(Self::SyncBatchNorm))
    }

    pub fn is_runtime_call(self) -> bool {
        matches!(
            self,
            Self::Compile | Self::StreamSync | Self::Allocate | Self::Free | Self::Runtime
        )
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Transfer {
    pub start: Nanos,
    pub duration: Nanos,
    pub n_bytes: u64,
}

/// One communication operator.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Collective {
    /// The same on every rank that took part.
    pub name: String,
    pub start: Nanos,
    pub elapsed: Nanos,
    /// Within a server.
    pub sdma: Option<Traffic>,
    /// Between servers.
    pub rdma: Option<Traffic>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Traffic {
    pub megabytes: f64,
    pub time: Nanos,
}

impl Traffic {
    /// `None` if nothing was sent.
    pub(crate) fn new(megabytes: f64, milliseconds: f64) -> Option<Self> {
        (megabytes > 0.0 && milliseconds > 0.0).then_some(Self {
            megabytes,
            time: Nanos((milliseconds * 1e6).round() as i64),
        })
    }

    /// In GB/s.
    pub fn bandwidth(self) -> f64 {
        self.megabytes / (self.time.as_micros() / 1000.0)
    }
}

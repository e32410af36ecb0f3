//! `torch.profiler` traces: CPU, CUDA and ROCm.

use foldhash::HashMap;

use crate::model::{Device, Profile, Span, SpanKind, Task, TaskKind};
use crate::time::Rounding;
use crate::trace::{DeviceEventKind, Trace};
use crate::tree::{self, Work};

pub(crate) fn assemble(mut trace: Trace) -> Profile {
    let (calls, events) = (std::mem::take(&mut trace.launches), std::mem::take(&mut trace.device_events));
    let device = if calls.iter().any(|call| trace.symbols.text(call.name).starts_with("hip")) {
        Device::Rocm
    } else if calls.is_empty() && events.is_empty() {
        Device::Cpu
    } else {
        Device::Cuda
    };

    // Each call that launched something becomes a span; all the kernels of a graph replay share one.
    let mut by_correlation: HashMap<_, _> =
        calls.iter().map(|call| (call.correlation, (call, None))).collect();
    let mut work = Work::default();
    let (mut kernel_rounding, mut copy_rounding) = (Rounding::default(), Rounding::default());
    for event in events {
        let name = trace.symbols.text(event.name);
        let (kind, rounding) = match event.kind {
            DeviceEventKind::Kernel if is_communication(name) => {
                (TaskKind::Communication, &mut kernel_rounding)
            }
            DeviceEventKind::Kernel => (TaskKind::Compute, &mut kernel_rounding),
            DeviceEventKind::Copy => (TaskKind::Copy, &mut copy_rounding),
            DeviceEventKind::NpuTask => continue,
        };
        let launch = event.correlation.and_then(|id| by_correlation.get_mut(&id)).map(|(call, index)| {
            *index.get_or_insert_with(|| {
                work.launches.push(Span::new(
                    SpanKind::Launch,
                    call.name,
                    call.thread,
                    call.start,
                    call.duration,
                ));
                work.launches.len() - 1
            })
        });
        let duration = rounding.round(event.duration);
        let task =
            Task { name: event.name, family: event.name, kind, start: event.start, duration, launch: None };
        work.tasks.push((task, launch));
    }
    drop(by_correlation);
    drop(calls);
    tree::assemble(trace, work, device)
}

fn is_communication(kernel: &str) -> bool {
    let name = kernel.trim_start_matches("void ");
    ["nccl", "rccl", "msccl"].iter().any(|library| name.starts_with(library))
}

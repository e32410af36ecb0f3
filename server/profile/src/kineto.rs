//! `torch.profiler` traces: CPU, CUDA, ROCm and Intel GPUs.

use foldhash::HashMap;

use crate::communication::is_communication_kernel;
use crate::model::{Device, Profile, Span, SpanKind, Task, TaskKind};
use crate::time::Rounding;
use crate::trace::{DeviceEventKind, Trace};
use crate::tree::{self, Work};

pub(crate) fn assemble(mut trace: Trace) -> Profile {
    let calls = std::mem::take(&mut trace.launches);
    let events = std::mem::take(&mut trace.device_events);
    let device = if calls
        .iter()
        .any(|call| trace.symbols.text(call.name).starts_with("hip"))
    {
        Device::Rocm
    } else if trace.is_xpu {
        Device::Xpu
    } else if calls.is_empty() && events.is_empty() {
        Device::Cpu
    } else {
        Device::Cuda
    };

    // Each call that launched something becomes a span; all the kernels of a graph replay share one.
    let mut by_correlation: HashMap<_, _> = calls
        .iter()
        .map(|call| (call.correlation, (call, None)))
        .collect();
    // Calls are numbered in order, so a lower number than any recorded one is that of an earlier call.
    let first_correlation = calls.iter().map(|call| call.correlation).min();
    let mut communicates = HashMap::default();
    let mut work = Work::default();
    let mut kernel_rounding = Rounding::default();
    let mut copy_rounding = Rounding::default();
    for event in events {
        let is_collective = *communicates
            .entry(event.name)
            .or_insert_with(|| is_communication_kernel(trace.symbols.text(event.name)));
        let (kind, rounding) = match event.kind {
            DeviceEventKind::Collective => (TaskKind::Communication, &mut kernel_rounding),
            DeviceEventKind::Kernel if is_collective => {
                (TaskKind::Communication, &mut kernel_rounding)
            }
            DeviceEventKind::Kernel => (TaskKind::Compute, &mut kernel_rounding),
            DeviceEventKind::Copy => (TaskKind::Copy, &mut copy_rounding),
            DeviceEventKind::NpuTask => continue,
        };
        let launch = event
            .correlation
            .and_then(|id| by_correlation.get_mut(&id))
            .map(|(call, index)| {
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
        let is_backlog = event
            .correlation
            .zip(first_correlation)
            .is_some_and(|(own, first)| (1..first).contains(&own));
        let task = Task {
            is_backlog,
            ..Task::new(event.name, event.name, kind, event.start, duration)
        };
        work.tasks.push((task, launch));
    }
    drop(by_correlation);
    drop(calls);
    tree::assemble(trace, work, device)
}

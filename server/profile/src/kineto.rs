//! `torch.profiler` traces: CPU, CUDA, ROCm and Intel GPUs.

use foldhash::HashMap;

use crate::communication::is_communication_kernel;
use crate::model::{Device, Profile, Span, SpanKind, Task, TaskKind};
use crate::symbols::Symbols;
use crate::time::Rounding;
use crate::trace::{DeviceEvent, DeviceEventKind, LaunchCall, Trace};
use crate::tree::{self, Work};

pub(crate) fn assemble(mut trace: Trace) -> Profile {
    let device = device_of(&trace);
    let calls = std::mem::take(&mut trace.launches);
    let events = std::mem::take(&mut trace.device_events);
    let work = join_launches(calls, events, &trace.symbols);
    tree::assemble(trace, work, device)
}

fn device_of(trace: &Trace) -> Device {
    let is_hip = |call: &LaunchCall| trace.symbols.text(call.name).starts_with("hip");
    if trace.launches.iter().any(is_hip) {
        Device::Rocm
    } else if trace.is_xpu {
        Device::Xpu
    } else if trace.launches.is_empty() && trace.device_events.is_empty() {
        Device::Cpu
    } else {
        Device::Cuda
    }
}

/// Makes a task of each device event, and ties it to the runtime call with the same correlation id.
///
/// Only calls that launched something become spans. All the kernels of a graph replay share one
/// span.
fn join_launches(calls: Vec<LaunchCall>, events: Vec<DeviceEvent>, symbols: &Symbols) -> Work {
    let mut by_correlation: HashMap<_, _> = calls
        .iter()
        .map(|call| (call.correlation, (call, None)))
        .collect();
    let first_correlation = calls.iter().map(|call| call.correlation).min();
    let mut communicates = HashMap::default();
    let mut work = Work::default();
    let mut kernel_rounding = Rounding::default();
    let mut copy_rounding = Rounding::default();
    for event in events {
        let is_collective = *communicates
            .entry(event.name)
            .or_insert_with(|| is_communication_kernel(symbols.text(event.name)));
        let kind = match event.kind {
            DeviceEventKind::Collective => TaskKind::Communication,
            DeviceEventKind::Kernel if is_collective => TaskKind::Communication,
            DeviceEventKind::Kernel => TaskKind::Compute,
            DeviceEventKind::Copy => TaskKind::Copy,
            DeviceEventKind::NpuTask => continue,
        };
        let duration = if kind.is_kernel() {
            kernel_rounding.round(event.duration)
        } else {
            copy_rounding.round(event.duration)
        };
        let launch = event
            .correlation
            .and_then(|id| by_correlation.get_mut(&id))
            .map(|(call, launch)| *launch.get_or_insert_with(|| work.add_launch(span_of(call))));
        // Correlation ids count upwards, so an id below the first recorded id belongs to a call
        // that was made before recording began.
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
    work
}

fn span_of(call: &LaunchCall) -> Span {
    Span::new(
        SpanKind::Launch,
        call.name,
        call.thread,
        call.start,
        call.duration,
    )
}

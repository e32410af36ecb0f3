//! torch_npu's text export: `kernel_details.csv` lists the kernels, `trace_view.json` the host's work.

mod info;
mod kernel_table;

use std::path::Path;

use foldhash::HashMap;

pub(crate) use self::info::Info;
pub(crate) use self::kernel_table::is_kernel_table;

use crate::error::Error;
use crate::model::{Device, Profile, Span, SpanKind, Step, Task, TaskKind};
use crate::monitor::Monitor;
use crate::symbols::Symbols;
use crate::time::Nanos;
use crate::trace::{DeviceEvent, FlowKind, Trace};
use crate::tree::{self, Work};

/// Without a table the kernels come from the trace, whose task types are coarser.
pub(crate) fn assemble(mut trace: Trace, table: Option<&Path>, monitor: &Monitor) -> Result<Profile, Error> {
    let events = std::mem::take(&mut trace.device_events);
    let mut tasks: Vec<_> = events.iter().filter_map(|event| task_of(event, &mut trace.symbols)).collect();
    let mut table_steps: Vec<Step> = Vec::new();
    let mut table_warning = None;
    if let Some(path) = table {
        let table = kernel_table::read(path, &mut trace.symbols, monitor).map_err(|cause| cause.at(path))?;
        tasks.retain(|task| !task.kind.is_kernel());
        tasks.extend(table.kernels);
        table_steps = table.steps;
        table_warning = table.warning;
    }
    let work = find_launches(tasks, &trace);
    let mut profile = tree::assemble(trace, work, Device::Ascend);
    profile.warnings.extend(table_warning);
    if profile.spans.is_empty() {
        profile.steps = table_steps;
    }
    Ok(profile)
}

/// An `async_npu` arrow leads from the start of the launching operator to the start of its task.
fn find_launches(tasks: Vec<Task>, trace: &Trace) -> Work {
    let flows = |kind| trace.flows.iter().filter(move |flow| flow.kind == kind);
    let arrivals: HashMap<_, _> = flows(FlowKind::NpuTask).map(|flow| (flow.id, flow.time)).collect();
    let departures: HashMap<_, _> = flows(FlowKind::NpuLaunch)
        .map(|flow| {
            (arrivals.get(&flow.id).copied().unwrap_or(Nanos(flow.id as i64)), (flow.thread, flow.time))
        })
        .collect();
    let mut innermost: HashMap<_, Option<&Span>> = departures.values().map(|&at| (at, None)).collect();
    for span in trace.spans.iter().filter(|span| span.kind >= SpanKind::Range) {
        if let Some(slot) = innermost.get_mut(&(span.thread, span.start)) {
            *slot = slot.filter(|found| found.duration < span.duration).or(Some(span));
        }
    }

    let mut work = Work::default();
    for task in tasks {
        // The table and the trace round communication's start differently.
        let departure = [0, 1, -1].iter().find_map(|&slip| departures.get(&(task.start + Nanos(slip))));
        let launch = departure.and_then(|at| *innermost.get(at)?).map(|operator| {
            let launch =
                Span::new(SpanKind::Launch, operator.name, operator.thread, operator.start, Nanos::ZERO);
            work.launches.push(Span { stack: operator.stack, ..launch });
            work.launches.len() - 1
        });
        work.tasks.push((task, launch));
    }
    work
}

/// `None` for the waits and signals that share the streams with kernels.
fn task_of(event: &DeviceEvent, symbols: &mut Symbols) -> Option<Task> {
    const CORES: [&str; 6] = ["AI_CORE", "AI_VECTOR_CORE", "MIX_AIC", "MIX_AIV", "DSA_SQE", "DVPP"];
    let (name, task_type) = (symbols.text(event.name), symbols.text(event.task_type));
    let is_control = name.contains(' ') || name.contains('_') && !name.chars().any(char::is_lowercase);
    let kind = match task_type.trim_start_matches("KERNEL_") {
        _ if name.starts_with("MEMCPY") || name.starts_with("MEMSET") => TaskKind::Copy,
        "" => TaskKind::Communication,
        "AI_CPU" | "AICPU" => TaskKind::AiCpu,
        "AICORE" | "AIVEC" => TaskKind::Compute,
        "Other" if !is_control => TaskKind::Compute,
        core if CORES.contains(&core) => TaskKind::Compute,
        _ => return None,
    };
    // A collective is listed once as a whole, without a task type, and again in pieces on the streams.
    if kind != TaskKind::Communication && name.starts_with("hcom_") {
        return None;
    }
    let family = operator_type(name).to_owned();
    let duration = event.duration.rounded().max(Nanos::ZERO);
    Some(Task {
        name: event.name,
        family: symbols.intern(&family),
        kind,
        start: event.start,
        duration,
        launch: None,
    })
}

/// CANN's operator type, from a kernel's name: `aclnnMm_MatMulCommon_MatMulV2`, `trans_TransData_0`,
/// `Conv2D1` or `hcom_allReduce__586_0_1`.
fn operator_type(name: &str) -> &str {
    if name.starts_with("aclnn") {
        return name.rsplit('_').next().unwrap_or(name);
    }
    let uncounted =
        name.trim_start_matches("trans_").trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
    // The digit after a `V` is a version, not a counter.
    let versioned =
        name.get(..=uncounted.len()).filter(|_| uncounted.ends_with('V') && name.starts_with(uncounted));
    versioned.unwrap_or(if uncounted.is_empty() { name } else { uncounted })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_type_follows_from_the_name() {
        let names = [
            "aclnnMm_MatMulCommon_MatMulV2",
            "trans_TransData_0",
            "Conv2D1",
            "hcom_allReduce__586_0_1",
            "GatherV217",
        ];
        assert_eq!(
            names.map(operator_type),
            ["MatMulV2", "TransData", "Conv2D", "hcom_allReduce", "GatherV2"]
        );
    }
}

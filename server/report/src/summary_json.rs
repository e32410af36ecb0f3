//! The `summary` of a profile, in the JSON of both `check` and `hotspots`.

use hotfuse_attribution::{Attribution, Part, Phase, Timeline};
use hotfuse_engine::overview::{Action, Overview};
use hotfuse_workspace::RunSummary;
use indexmap::IndexMap;
use serde::Serialize;

use crate::overview::{part_key, phase_name, problem, remedy};

#[derive(Serialize)]
pub(crate) struct SummaryJson<'a> {
    kernels: u64,
    kernel_time_us: f64,
    ai_cpu_kernels: u64,
    unplaced_us: f64,
    total_us: f64,
    communication_us: f64,
    breakdown: Option<BreakdownJson>,
    profile: String,
    rank: Option<u32>,
    ranks: usize,
    step: Option<u64>,
    steps: Vec<u64>,
    step_us: Option<f64>,
    step_compute_us: Option<f64>,
    backlog_us: Option<f64>,
    peak_memory_bytes: Option<u64>,
    /// Microseconds per step, by the part's key.
    account: Option<IndexMap<&'static str, f64>>,
    phases: Vec<PhaseJson>,
    first: Vec<ActionJson<'a>>,
}

#[derive(Serialize)]
struct BreakdownJson {
    compute_us: f64,
    communication_us: f64,
    free_us: f64,
}

#[derive(Serialize)]
struct PhaseJson {
    kind: &'static str,
    steps: Vec<u64>,
    step_us: Option<f64>,
}

#[derive(Serialize)]
struct ActionJson<'a> {
    rule: Option<&'a str>,
    message: String,
    cost_us: f64,
    path: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cell: Option<u32>,
    line: Option<u32>,
}

impl<'a> SummaryJson<'a> {
    pub(crate) fn new(overview: &Overview<'a>, attribution: &Attribution) -> Self {
        let run = overview.run;
        let timeline = &run.diagnoses.timeline;
        let recorded = run.scale.recorded();
        let unplaced = attribution.unplaced_cost().total() + run.scale.backlog.total();
        Self {
            kernels: recorded.n_kernels,
            kernel_time_us: run.scale.kernel_time().as_micros(),
            ai_cpu_kernels: recorded.n_ai_cpu_kernels,
            unplaced_us: unplaced.as_micros(),
            total_us: recorded.total().as_micros(),
            communication_us: recorded.communication.as_micros(),
            breakdown: run.diagnoses.breakdown.map(|parts| BreakdownJson {
                compute_us: parts.compute.as_micros(),
                communication_us: parts.communication.as_micros(),
                free_us: parts.free.as_micros(),
            }),
            profile: run.path.display().to_string(),
            rank: run.rank,
            ranks: run.n_ranks,
            step: run.step,
            steps: run.steps.iter().map(|step| step.number).collect(),
            step_us: timeline.step_micros(),
            step_compute_us: timeline.compute_micros(),
            backlog_us: run.scale.backlog_micros(),
            peak_memory_bytes: run.peak_memory,
            account: account(timeline),
            phases: timeline.phases.iter().map(phase).collect(),
            first: overview
                .actions
                .iter()
                .map(|first| action(run, first))
                .collect(),
        }
    }
}

fn account(timeline: &Timeline) -> Option<IndexMap<&'static str, f64>> {
    if timeline.steps.is_empty() {
        return None;
    }
    let account = timeline.account?;
    let n_steps = timeline.steps.len() as f64;
    Some(
        Part::ALL
            .map(|part| (part_key(part), account[part].as_micros() / n_steps))
            .into(),
    )
}

fn phase(phase: &Phase) -> PhaseJson {
    let is_timed = phase.steps.iter().all(|step| step.wall.is_some());
    PhaseJson {
        kind: phase_name(phase.kind),
        steps: phase.steps.iter().map(|step| step.number).collect(),
        step_us: is_timed.then(|| phase.mean_time().as_micros()),
    }
}

fn action<'a>(run: &RunSummary, action: &Action<'a>) -> ActionJson<'a> {
    ActionJson {
        rule: action.rule(),
        message: format!("{}. {}", problem(run, action), remedy(action)),
        cost_us: action.stake.as_micros(),
        path: action.place.map(|place| place.file_name),
        cell: action.place.and_then(|place| place.shown_line.cell),
        line: action.place.map(|place| place.shown_line.line),
    }
}

//! A comparison as JSON, for scripts and for the editors.

use hotfuse_engine::compare::{
    AFTER, BEFORE, Comparison, CostChange, Side, SpeedVerdict, TotalChange,
};
use serde::Serialize;
use ts_rs::TS;

use super::words::{caveats, conclusion, metric_name, obstacles, period, summary};
use crate::json_document;

/// How many rows each list of [`LargestChanges`] has at most.
const N_LARGEST: usize = 12;

pub fn json(comparison: &Comparison) -> String {
    json_document(&ComparisonDocument::new(comparison))
}

#[derive(Serialize, TS)]
pub struct ComparisonDocument {
    before: ComparedRun,
    after: ComparedRun,
    verdict: SpeedVerdict,
    conclusion: String,
    /// What makes the runs unfit to be compared.
    differences: Vec<String>,
    totals: Vec<ComparedTotal>,
    summary: Vec<String>,
    /// What the figures per step cover.
    period: String,
    warnings: Vec<String>,
    operators: Vec<ComparedOperator>,
    functions: Vec<ComparedFunction>,
    sites: Vec<ComparedSite>,
    largest: LargestChanges,
}

/// The rows that changed most, and by more than their noise. Regressions come first.
#[derive(Serialize, TS)]
struct LargestChanges {
    operators: Vec<ComparedOperator>,
    functions: Vec<ComparedFunction>,
    sites: Vec<ComparedSite>,
}

impl ComparisonDocument {
    pub fn new(comparison: &Comparison) -> Self {
        let Comparison {
            operators,
            functions,
            sites,
            ..
        } = comparison;
        let operator = |change| operator(comparison, change);
        let function = |change| function(comparison, change);
        let site = |change| site(comparison, change);

        Self {
            before: run(&comparison.sides[BEFORE]),
            after: run(&comparison.sides[AFTER]),
            verdict: comparison.verdict(),
            conclusion: conclusion(comparison),
            differences: obstacles(comparison),
            totals: comparison.totals.iter().map(total).collect(),
            summary: summary(comparison),
            period: period(comparison),
            warnings: caveats(comparison),
            operators: operators.all.iter().map(operator).collect(),
            functions: functions.all.iter().map(function).collect(),
            sites: sites.all.iter().map(site).collect(),
            largest: LargestChanges {
                operators: operators
                    .largest(N_LARGEST)
                    .into_iter()
                    .map(operator)
                    .collect(),
                functions: functions
                    .largest(N_LARGEST)
                    .into_iter()
                    .map(function)
                    .collect(),
                sites: sites.largest(N_LARGEST).into_iter().map(site).collect(),
            },
        }
    }
}

#[derive(Serialize, TS)]
struct ComparedRun {
    profile: String,
    steps: usize,
    step_us: Option<f64>,
    step_compute_us: Option<f64>,
    backlog_us: Option<f64>,
    rank: Option<u32>,
    total_us: f64,
    communication_us: f64,
    #[ts(type = "number")]
    kernels: u64,
    #[ts(type = "number")]
    calls: u64,
    #[ts(type = "number | null")]
    peak_memory_bytes: Option<u64>,
}

fn run(side: &Side) -> ComparedRun {
    let recorded = side.totals.recorded();
    ComparedRun {
        profile: side.path.display().to_string(),
        steps: side.totals.n_steps,
        step_us: side.timeline.step_micros(),
        step_compute_us: side.timeline.compute_micros(),
        backlog_us: side.totals.backlog_micros(),
        rank: side.rank,
        total_us: recorded.total().as_micros(),
        communication_us: recorded.communication.as_micros(),
        kernels: recorded.n_kernels,
        calls: recorded.n_calls,
        peak_memory_bytes: side.peak_memory,
    }
}

/// The change, its spread and the control's change are fractions of the earlier value.
#[derive(Serialize, TS)]
struct ComparedTotal {
    name: &'static str,
    /// Null where the earlier value is zero.
    change: Option<f64>,
    spread: Option<f64>,
    control: Option<f64>,
    verdict: Option<SpeedVerdict>,
}

fn total(total: &TotalChange) -> ComparedTotal {
    let change = total.percent() / 100.0;
    ComparedTotal {
        name: metric_name(total.metric),
        change: change.is_finite().then_some(change),
        spread: total.spread,
        control: total
            .judgement
            .and_then(|judgement| judgement.machine_change),
        verdict: total.judgement.map(|judgement| judgement.verdict),
    }
}

#[derive(Serialize, TS)]
struct ComparedOperator {
    op: String,
    #[serde(flatten)]
    figures: ComparedFigures,
}

fn operator(comparison: &Comparison, change: &CostChange) -> ComparedOperator {
    ComparedOperator {
        op: change.op.clone(),
        figures: figures(comparison, change),
    }
}

#[derive(Serialize, TS)]
struct ComparedFunction {
    #[serde(flatten)]
    place: ComparedPlace,
    #[serde(flatten)]
    figures: ComparedFigures,
}

fn function(comparison: &Comparison, change: &CostChange) -> ComparedFunction {
    ComparedFunction {
        place: place(change),
        figures: figures(comparison, change),
    }
}

#[derive(Serialize, TS)]
struct ComparedSite {
    #[serde(flatten)]
    place: ComparedPlace,
    op: String,
    code: String,
    #[serde(flatten)]
    figures: ComparedFigures,
}

fn site(comparison: &Comparison, change: &CostChange) -> ComparedSite {
    ComparedSite {
        place: place(change),
        op: change.op.clone(),
        code: change.code.clone(),
        figures: figures(comparison, change),
    }
}

#[derive(Serialize, TS)]
struct ComparedPlace {
    path: String,
    before_path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    cell: Option<u32>,
    line: Option<u32>,
    before_line: Option<u32>,
    after_line: Option<u32>,
    function: String,
}

fn place(change: &CostChange) -> ComparedPlace {
    ComparedPlace {
        path: change.path.clone(),
        before_path: change.before_path.clone(),
        cell: change.line().and_then(|shown| shown.cell),
        line: change.line().map(|shown| shown.line),
        before_line: change.lines[BEFORE].map(|shown| shown.line),
        after_line: change.lines[AFTER].map(|shown| shown.line),
        function: change.function.clone(),
    }
}

#[derive(Serialize, TS)]
struct ComparedFigures {
    #[ts(type = "number")]
    before_calls: u64,
    #[ts(type = "number")]
    after_calls: u64,
    before_us: f64,
    after_us: f64,
    before_us_per_step: f64,
    after_us_per_step: f64,
    change_us_per_step: f64,
    spread_us_per_step: Option<f64>,
    within_noise: bool,
    /// The figures for memory are null unless both profiles have allocation events.
    #[ts(type = "number | null")]
    before_saved_bytes: Option<u64>,
    #[ts(type = "number | null")]
    after_saved_bytes: Option<u64>,
    #[ts(type = "number | null")]
    before_peak_bytes: Option<u64>,
    #[ts(type = "number | null")]
    after_peak_bytes: Option<u64>,
}

fn figures(comparison: &Comparison, change: &CostChange) -> ComparedFigures {
    let memory = change
        .memory
        .map(|footprint| comparison.has_memory.then_some(footprint));
    ComparedFigures {
        before_calls: change.calls[BEFORE],
        after_calls: change.calls[AFTER],
        before_us: change.times[BEFORE].as_micros(),
        after_us: change.times[AFTER].as_micros(),
        before_us_per_step: change.times_per_step[BEFORE].as_micros(),
        after_us_per_step: change.times_per_step[AFTER].as_micros(),
        change_us_per_step: change.per_step().as_micros(),
        spread_us_per_step: change.spread.map(|spread| spread.as_micros()),
        within_noise: change.is_within_noise,
        before_saved_bytes: memory[BEFORE].map(|footprint| footprint.saved),
        after_saved_bytes: memory[AFTER].map(|footprint| footprint.saved),
        before_peak_bytes: memory[BEFORE].map(|footprint| footprint.at_peak),
        after_peak_bytes: memory[AFTER].map(|footprint| footprint.at_peak),
    }
}

//! The result of `tune`, as an editor shows it.

use hotfuse_engine::editor::{Location, TunedRun, View};
use hotfuse_engine::tune::Tuning;
use hotfuse_profile::Nanos;
use itertools::Itertools;
use serde::Serialize;
use ts_rs::TS;

use crate::bytes;
use crate::tune::TuningJson;

/// The command line's JSON, and what an editor needs to display it.
#[derive(Serialize, TS)]
pub struct TuningView {
    #[serde(flatten)]
    result: TuningJson,
    /// The place of each of the `candidates`, in their order.
    places: Vec<CandidatePlace>,
    charts: Vec<TuningChart>,
    /// The files that the diff changes or creates, by their paths from the folder.
    files: Vec<String>,
    /// What went wrong beside the result.
    warnings: Vec<String>,
}

#[derive(Serialize, TS)]
struct CandidatePlace {
    /// For example `model.py:26`.
    label: String,
    location: Option<Location>,
}

#[derive(Serialize, TS)]
struct TuningChart {
    title: &'static str,
    /// There is no bar for "after" if nothing was kept.
    bars: Vec<TuningBar>,
}

#[derive(Serialize, TS)]
struct TuningBar {
    #[ts(type = "\"before\" | \"after\"")]
    side: &'static str,
    /// The figure with its unit.
    value: String,
    /// The bar's length, as a fraction of the chart's longest.
    share: f64,
}

impl TuningView {
    pub fn new(run: &TunedRun, view: &View) -> Self {
        let tuning = &run.tuning;
        let places = tuning.candidates.iter().map(|(candidate, _)| {
            let location = run.location(candidate, view);
            let line = location
                .as_ref()
                .map_or(candidate.line, |location| location.range.start.line + 1);
            CandidatePlace {
                label: format!("{}:{line}", view.short_path(candidate.file_name.as_ref())),
                location,
            }
        });
        let changes = tuning.rewrite.changes.iter();
        let warnings = run.unsaved_verdicts.iter();
        Self {
            result: TuningJson::new(tuning, run.is_applied),
            places: places.collect(),
            charts: charts(tuning),
            files: changes.map(|file| view.short_path(&file.path)).collect(),
            warnings: warnings
                .map(|error| format!("The verdicts were not saved: {error}."))
                .collect(),
        }
    }
}

fn charts(tuning: &Tuning) -> Vec<TuningChart> {
    let mut sides = vec![&tuning.baseline];
    if tuning.kept().next().is_some() {
        sides.push(&tuning.tuned);
    }
    let times = sides.iter().map(|side| side.step.as_nanos() as f64);
    let peaks = sides
        .iter()
        .map(|side| Some(side.peak_memory_bytes? as f64));

    let time = |nanos: f64| Nanos(nanos as i64).to_string();
    let mut charts = vec![chart("Step time", &times.collect_vec(), time)];
    if let Some(peaks) = peaks.collect::<Option<Vec<_>>>() {
        charts.push(chart("Peak memory", &peaks, bytes));
    }
    charts
}

fn chart(title: &'static str, figures: &[f64], label: impl Fn(f64) -> String) -> TuningChart {
    let largest = figures.iter().copied().fold(1.0, f64::max);
    let bars = ["before", "after"].into_iter().zip(figures);
    let bars = bars.map(|(side, &figure)| TuningBar {
        side,
        value: label(figure),
        share: figure / largest,
    });
    TuningChart {
        title,
        bars: bars.collect(),
    }
}

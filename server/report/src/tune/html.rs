//! The result of `tune` as one self-contained page, without a script.

use std::time::Duration;

use askama::Template;
use hotfuse_engine::tune::{Figures, Outcome, Tuning};

use super::words::{conclusion, memory, memory_change, notes, place, reason, time};
use crate::html_document;

pub fn html(tuning: &Tuning) -> String {
    let rows = tuning.candidates.iter().map(|(candidate, outcome)| Row {
        is_kept: *outcome == Outcome::Kept,
        rule: &candidate.rule,
        place: place(candidate),
        title: &candidate.title,
        reason: reason(outcome),
        open_conditions: &candidate.open_conditions,
    });
    let charts = [Some(time_chart(tuning)), memory_chart(tuning)];
    html_document(&TuningPage {
        conclusion: conclusion(tuning),
        notes: notes(tuning),
        charts: charts.into_iter().flatten().collect(),
        rows: rows.collect(),
        diff: tuning.diff.lines().map(DiffLine::new).collect(),
    })
}

#[derive(Template)]
#[template(path = "tune.html")]
struct TuningPage<'a> {
    conclusion: String,
    notes: Vec<String>,
    charts: Vec<Chart>,
    rows: Vec<Row<'a>>,
    diff: Vec<DiffLine<'a>>,
}

struct Chart {
    title: &'static str,
    change: String,
    bars: Vec<Bar>,
}

/// Widths and positions are in percent of the chart's width.
struct Bar {
    side: &'static str,
    value: String,
    width: f64,
    /// Where each single run lies.
    runs: Vec<f64>,
}

struct Row<'a> {
    is_kept: bool,
    rule: &'a str,
    place: String,
    title: &'a str,
    reason: String,
    open_conditions: &'a [String],
}

struct DiffLine<'a> {
    class: &'static str,
    text: &'a str,
}

/// The figures to draw. There is no "after" if nothing was kept.
fn sides(tuning: &Tuning) -> Vec<(&'static str, &Figures)> {
    let mut sides = vec![("before", &tuning.baseline)];
    if tuning.kept().next().is_some() {
        sides.push(("after", &tuning.tuned));
    }
    sides
}

fn time_chart(tuning: &Tuning) -> Chart {
    let sides = sides(tuning);
    let all_runs = sides.iter().flat_map(|(_, figures)| &figures.steps_by_run);
    let longest = all_runs.max().copied().unwrap_or_default();
    let percent = |step: Duration| step.div_duration_f64(longest) * 100.0;
    let bars = sides.into_iter().map(|(side, figures)| Bar {
        side,
        value: time(figures.step),
        width: percent(figures.step),
        runs: figures.steps_by_run.iter().copied().map(percent).collect(),
    });
    Chart {
        title: "Step time",
        change: tuning
            .speed_up()
            .map(|ratio| format!("{ratio:.2}× as fast"))
            .unwrap_or_default(),
        bars: bars.collect(),
    }
}

fn memory_chart(tuning: &Tuning) -> Option<Chart> {
    let before = tuning.baseline.peak_memory_bytes?;
    let largest = before.max(tuning.tuned.peak_memory_bytes?).max(1);
    let bars = sides(tuning).into_iter().map(|(side, figures)| Bar {
        side,
        value: memory(figures.peak_memory_bytes),
        width: figures.peak_memory_bytes.unwrap_or(0) as f64 / largest as f64 * 100.0,
        runs: Vec::new(),
    });
    Some(Chart {
        title: "Peak memory",
        change: memory_change(tuning).unwrap_or_default(),
        bars: bars.collect(),
    })
}

impl<'a> DiffLine<'a> {
    fn new(text: &'a str) -> Self {
        let is_heading = ["+++ ", "--- ", "@@ "]
            .iter()
            .any(|start| text.starts_with(start));
        let class = match text.chars().next() {
            _ if is_heading => "quiet",
            Some('+') => "added",
            Some('-') => "removed",
            _ => "same",
        };
        Self { class, text }
    }
}

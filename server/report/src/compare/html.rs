//! A comparison as one self-contained page, without a script.

use std::path::PathBuf;

use askama::Template;
use hotfuse_engine::compare::{
    AFTER, BEFORE, Comparison, CostChange, CostChanges, Side, SpeedVerdict, TotalChange,
};
use hotfuse_profile::Nanos;
use itertools::Itertools;

use super::words::{
    ChangeCells, MemoryCells, caveats, conclusion, metric_name, percent_change, period, values,
};
use crate::html_document;

const MAX_ROWS: usize = 30;

pub fn html(comparison: &Comparison) -> String {
    let charts = [
        Chart::new("Functions", &comparison.functions, |change| {
            &change.function
        }),
        Chart::new("Operators", &comparison.operators, |change| &change.op),
        Chart::new("Source", &comparison.sites, |change| &change.code),
    ];
    let n_memory_rows = if comparison.has_memory { MAX_ROWS } else { 0 };
    let memory = comparison
        .sites
        .largest_in_memory(n_memory_rows)
        .into_iter();
    html_document(&ComparisonPage {
        before: run_name(&comparison.sides[BEFORE]),
        after: run_name(&comparison.sides[AFTER]),
        verdict: comparison.verdict(),
        conclusion: conclusion(comparison),
        warnings: caveats(comparison),
        totals: comparison.totals.iter().map(TotalCard::new).collect(),
        period: period(comparison),
        charts: charts.into_iter().flatten().collect(),
        memory: memory
            .map(|change| (change.code.as_str(), MemoryCells::new(change)))
            .collect(),
    })
}

#[derive(Template)]
#[template(path = "compare.html")]
struct ComparisonPage<'a> {
    before: String,
    after: String,
    verdict: SpeedVerdict,
    conclusion: String,
    warnings: Vec<String>,
    totals: Vec<TotalCard>,
    period: String,
    charts: Vec<Chart<'a>>,
    /// The code and the figures of the sites whose memory changed most.
    memory: Vec<(&'a str, MemoryCells)>,
}

/// The last two components of the run's path. Pages get shared, and a whole path would reveal
/// details of the user's machine.
fn run_name(side: &Side) -> String {
    let path: PathBuf = side.name.iter().tail(2).collect();
    format!("{} ({})", path.display(), side.description)
}

struct TotalCard {
    name: &'static str,
    change: String,
    class: &'static str,
    bars: [TotalBar; 2],
}

struct TotalBar {
    class: &'static str,
    value: String,
    /// The bar's width, in percent of the card's width.
    width: f64,
}

impl TotalCard {
    fn new(total: &TotalChange) -> Self {
        let larger = total.values[BEFORE].max(total.values[AFTER]);
        let bar = |side: usize, class, value| TotalBar {
            class,
            value,
            width: total.values[side] / larger * 100.0,
        };
        let [before, after] = values(total);
        Self {
            name: metric_name(total.metric),
            change: percent_change(total),
            class: if total.may_be_noise() {
                "quiet"
            } else {
                direction_class(total.percent())
            },
            bars: [bar(BEFORE, "before", before), bar(AFTER, "after", after)],
        }
    }
}

struct Chart<'a> {
    title: &'static str,
    rows: Vec<ChartRow<'a>>,
    /// How many changes the rows were chosen from.
    n_all: usize,
}

/// A row's bar starts in the middle of its cell, and goes to the right for a regression.
struct ChartRow<'a> {
    name: &'a str,
    tooltip: String,
    cells: ChangeCells,
    class: &'static str,
    /// The bar's width, in percent of the cell's width.
    width: f64,
}

impl<'a> Chart<'a> {
    /// A chart of the largest changes. Returns `None` if nothing changed by more than its noise.
    fn new(
        title: &'static str,
        changes: &'a CostChanges,
        name: fn(&CostChange) -> &String,
    ) -> Option<Self> {
        let largest = changes.largest(MAX_ROWS);
        let widest = largest
            .iter()
            .map(|change| change.per_step().0.saturating_abs())
            .max()?;
        let rows = largest.into_iter().map(|change| ChartRow {
            name: name(change),
            tooltip: [name(change), &change.op].into_iter().dedup().join(" "),
            cells: ChangeCells::new(change),
            class: direction_class(change.per_step().0 as f64),
            width: change.per_step().share_of(Nanos(widest)).abs() * 50.0,
        });
        Some(Self {
            title,
            rows: rows.collect(),
            n_all: changes.all.len(),
        })
    }
}

fn direction_class(change: f64) -> &'static str {
    if change > 0.0 {
        "slower"
    } else if change < 0.0 {
        "faster"
    } else {
        "quiet"
    }
}

//! The hotspots as ranked tables for a terminal.

use hotfuse_attribution::{Cost, Freshness, Label, Precision, Scale, Totals};
use hotfuse_diagnosis::TotalsWording;
use hotfuse_engine::hotspots::{HotExpression, HotspotResults, Hotspots};
use hotfuse_profile::Nanos;
use itertools::Itertools;

use super::{memory_text, place_name, sharer_name, totals_in_words};
use crate::site::label_name;
use crate::table::Table;
use crate::{abridged, overview};

const CODE_WIDTH: usize = 48;
const COST_HEADINGS: [&str; 6] = [
    "cost",
    "share",
    "backward",
    "copy",
    "device idle",
    "communication",
];

/// The hotspots as text. Each table has at most `n_rows` rows.
pub fn text(results: &HotspotResults<'_>, n_rows: usize) -> String {
    let hotspots = &results.hotspots;
    if let (Scale::Memory { .. }, Ok(memory)) = (hotspots.scale, hotspots.memory()) {
        return memory_text::text(results, memory, n_rows);
    }
    let tables = [
        expressions(results, n_rows),
        shared_kernels(hotspots, n_rows),
        layers(hotspots, n_rows),
        functions(hotspots, n_rows),
        findings(results, n_rows),
        unplaced(hotspots, n_rows),
        libraries(hotspots, n_rows),
    ];
    let opening = overview::text(&results.overview());
    format!(
        "{opening}\n{}\n{}",
        totals_in_words(hotspots).join("\n"),
        tables.concat()
    )
}

fn expressions(results: &HotspotResults<'_>, n_rows: usize) -> String {
    let totals = results.hotspots.totals();
    let mut table = Table::new(&COST_HEADINGS, &["place", "code", "operator", "fix"]);
    for expression in results.hotspots.expressions().into_iter().take(n_rows) {
        let fixable = results.fixable_finding_at(expression);
        let texts = [
            place_name(expression.file, expression.place.range),
            code(expression),
            operators_at(expression),
            fixable
                .map(|finding| finding.rule.clone())
                .unwrap_or_default(),
        ];
        table.push(
            cost_cells(totals, &expression.place.own())
                .into_iter()
                .chain(texts),
        );
    }
    table.render(&format!("Hottest expressions, {}", totals.period()))
}

/// The generated kernels whose time the table of expressions shows on the first of several places.
fn shared_kernels(hotspots: &Hotspots<'_>, n_rows: usize) -> String {
    const MAX_PLACES: usize = 6;
    let totals = hotspots.totals();
    let mut table = Table::new(&["cost", "share"], &["kernel", "places"]);
    let shared = hotspots
        .sites()
        .into_iter()
        .filter(|(_, site)| !site.shared_with.is_empty());
    for (first, site) in shared.take(n_rows) {
        let others = site
            .shared_with
            .iter()
            .map(|other| sharer_name(hotspots, other));
        let all = std::iter::once(place_name(first.file, first.place.range)).chain(others);
        let mut places = all.unique().collect_vec();
        if places.len() > MAX_PLACES {
            let n_more = places.drain(MAX_PLACES..).count();
            places.push(format!("{n_more} more"));
        }
        table.push([
            totals.per_step(site.cost.compute()).to_string(),
            totals.percent(&site.cost),
            abridged(&site.op, CODE_WIDTH),
            places.join(", "),
        ]);
    }
    table.render(
        "Generated kernels that several expressions share (each counts once, on its first place)",
    )
}

fn layers(hotspots: &Hotspots<'_>, n_rows: usize) -> String {
    let mut table = Table::new(&COST_HEADINGS, &["place", "code", "layer"]);
    for (call, layer) in hotspots.layers().into_iter().take(n_rows) {
        let texts = [
            place_name(call.file, call.place.range),
            code(call),
            layer.path.clone(),
        ];
        table.push(
            cost_cells(hotspots.totals(), &layer.cost)
                .into_iter()
                .chain(texts),
        );
    }
    table.render("Layers inside torch's containers")
}

/// The table of functions. Copies and idle time count in the ranking, so the table has columns for
/// both, to explain the order of the rows.
fn functions(hotspots: &Hotspots<'_>, n_rows: usize) -> String {
    let totals = hotspots.totals();
    let mut table = Table::new(
        &["inclusive", "share", "self", "copy", "device idle"],
        &["place", "function"],
    );
    for hot in hotspots.functions().into_iter().take(n_rows) {
        let function = hot.function;
        let stale = if function.freshness == Freshness::Stale {
            " (stale)"
        } else {
            ""
        };
        table.push([
            totals.per_step(function.inclusive.compute()).to_string(),
            totals.percent(&function.inclusive),
            totals.per_step(function.own.compute()).to_string(),
            time_if_any(totals, function.inclusive.copy),
            time_if_any(totals, function.inclusive.idle),
            place_name(hot.file, function.header),
            format!("{}{stale}", function.name),
        ]);
    }
    table.render("Functions, with all that they call")
}

fn findings(results: &HotspotResults<'_>, n_rows: usize) -> String {
    let totals = results.hotspots.totals();
    let mut table = Table::new(&["cost", "share"], &["place", "rule", "fix"]);
    for (hot, cost) in results.measured_findings().into_iter().take(n_rows) {
        // Time such as that of compiling is no share of compute time.
        let is_apart = cost.compute() == Nanos::ZERO && cost.communication > Nanos::ZERO;
        let share = if is_apart {
            String::new()
        } else {
            totals.percent(&cost)
        };
        let fix = match hot.finding.fix() {
            Some(fix) => format!("{} ({})", fix.title, fix.applicability.as_str()),
            None => "none".to_owned(),
        };
        table.push([
            totals.per_step(cost.total()).to_string(),
            share,
            place_name(hot.file, hot.finding.range),
            hot.finding.rule.clone(),
            fix,
        ]);
    }
    table.render(
        "Findings (`hotfuse check` explains each; the cost is the most that a fix can save)",
    )
}

fn unplaced(hotspots: &Hotspots<'_>, n_rows: usize) -> String {
    // Communication ranks last but is often large, so it gets rows of its own below the others.
    let (communication, others): (Vec<_>, Vec<_>) = hotspots
        .unplaced()
        .into_iter()
        .partition(|operator| operator.cost.communication > Nanos::ZERO);
    let others = others
        .into_iter()
        .filter(|operator| operator.cost.weight() > Nanos::ZERO);
    let mut table = Table::new(&COST_HEADINGS, &["operator"]);
    for operator in others
        .take(n_rows)
        .chain(communication.into_iter().take(n_rows))
    {
        let name = operator_name(&operator.op, operator.label);
        table.push(
            cost_cells(hotspots.totals(), &operator.cost)
                .into_iter()
                .chain([name]),
        );
    }
    table.render("Operators with no place in the checked paths")
}

fn libraries(hotspots: &Hotspots<'_>, n_rows: usize) -> String {
    let totals = hotspots.totals();
    let mut table = Table::new(&["cost", "share"], &["file"]);
    for library in hotspots.libraries.iter().take(n_rows) {
        let file = match &library.installed {
            Some(path) => path.display().to_string(),
            None => format!("{} (not found here)", library.recorded),
        };
        table.push([
            totals.per_step(library.cost.compute()).to_string(),
            totals.percent(&library.cost),
            file,
        ]);
    }
    table.render("Hot files outside the checked paths (name one to see inside it)")
}

fn cost_cells(totals: Totals, cost: &Cost) -> [String; COST_HEADINGS.len()] {
    [
        totals.per_step(cost.compute()).to_string(),
        totals.percent(cost),
        time_if_any(totals, cost.backward.min(cost.compute())),
        time_if_any(totals, cost.copy),
        time_if_any(totals, cost.idle),
        time_if_any(totals, cost.communication),
    ]
}

fn time_if_any(totals: Totals, time: Nanos) -> String {
    if time > Nanos::ZERO {
        totals.per_step(time).to_string()
    } else {
        String::new()
    }
}

pub(super) fn code(expression: HotExpression<'_>) -> String {
    let code = match expression.place.precision {
        Precision::Expression => expression.code().to_owned(),
        Precision::Line => format!("(line) {}", expression.code()),
        Precision::Function => format!("(somewhere in {})", expression.function().name),
    };
    abridged(&code, CODE_WIDTH)
}

/// The most expensive operator, and how many others there are: `aten::mul +2`.
fn operators_at(expression: HotExpression<'_>) -> String {
    let sites = &expression.place.sites;
    let Some(first) = sites.first() else {
        return String::new();
    };
    let mut text = operator_name(&first.op, first.label);
    if sites.len() > 1 {
        text += &format!(" +{}", sites.len() - 1);
    }
    if sites.iter().any(|site| !site.shared_with.is_empty()) {
        text += " (shared)";
    }
    text
}

pub(super) fn operator_name(op: &str, label: Option<Label>) -> String {
    let name = abridged(op, CODE_WIDTH);
    match label {
        Some(label) => format!("{name} [{}]", label_name(label)),
        None => name,
    }
}

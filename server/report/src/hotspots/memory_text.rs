//! The memory of a run as ranked tables for a terminal.

use hotfuse_attribution::{Footprint, MemoryAccount};
use hotfuse_engine::hotspots::{HotExpression, HotspotResults, Hotspots};
use itertools::Itertools;

use super::place_name;
use super::text::{code, operator_name};
use crate::memory::{headline, part_name, percent, remarks, size};
use crate::printable;
use crate::table::Table;

const HEADINGS: [&str; 4] = ["at the peak", "share", "from backward", "kept for backward"];

/// Each table has at most `n_rows` rows.
pub(super) fn text(results: &HotspotResults<'_>, memory: &MemoryAccount, n_rows: usize) -> String {
    let hotspots = &results.hotspots;
    let run = hotspots.run;
    let mut text = format!(
        "Profile: {} ({})\n\n",
        printable(&run.path.display().to_string()),
        run.description()
    );
    if let Some(place) = run
        .process()
        .and_then(|process| process.out_of_memory.as_ref())
    {
        text += &format!("The script ran out of memory at {}.\n", printable(place));
    }
    text += &opening(hotspots, memory);
    for remark in remarks(memory) {
        text += &format!("{remark}\n");
    }

    let largest = hotspots.expressions().into_iter().take(n_rows);
    text +=
        &expressions(largest, memory.peak).render("Expressions, by the memory that they allocate");
    text += &functions(hotspots, memory.peak, n_rows).render("Functions, with all that they call");
    text += &findings(results, n_rows).render("Findings (`hotfuse check` explains each)");
    text + &unplaced(hotspots, memory.peak, n_rows)
        .render("Operators with no place in the checked paths")
}

/// The parts of the peak and the lines that hold most of it, for a script that ran out of memory.
pub fn holders(hotspots: &Hotspots<'_>) -> Option<String> {
    const N_ROWS: usize = 8;
    let memory = hotspots.memory().ok()?;
    let largest = hotspots.expressions_at_peak().into_iter().take(N_ROWS);
    let table = expressions(largest, memory.peak)
        .render("The lines that held it (`hotfuse hotspots --by memory` shows more)");
    Some(opening(hotspots, memory) + &table)
}

fn opening(hotspots: &Hotspots<'_>, memory: &MemoryAccount) -> String {
    let mut parts = Table::new(&["", ""], &[""]);
    for (part, n_bytes) in hotspots
        .peak_parts()
        .into_iter()
        .filter(|&(_, n_bytes)| n_bytes > 0)
    {
        parts.push([
            size(n_bytes),
            percent(n_bytes, memory.peak),
            part_name(part).to_owned(),
        ]);
    }
    format!("{}\n{}", headline(memory), parts.body())
}

fn expressions<'a>(expressions: impl Iterator<Item = HotExpression<'a>>, peak: u64) -> Table {
    let mut table = Table::new(&HEADINGS, &["place", "code", "operator"]);
    for expression in expressions {
        let largest = expression
            .place
            .sites
            .iter()
            .max_by_key(|site| site.cost.memory.weight());
        let texts = [
            place_name(expression.file, expression.place.range),
            code(expression),
            largest
                .map(|site| operator_name(&site.op, site.label))
                .unwrap_or_default(),
        ];
        table.push(
            cells(expression.place.own().memory, peak)
                .into_iter()
                .chain(texts),
        );
    }
    table
}

fn functions(hotspots: &Hotspots<'_>, peak: u64, n_rows: usize) -> Table {
    let mut table = Table::new(&HEADINGS, &["place", "function"]);
    let holding = hotspots
        .functions()
        .into_iter()
        .filter(|hot| hot.function.inclusive.memory.weight() > 0);
    for hot in holding.take(n_rows) {
        let texts = [
            place_name(hot.file, hot.function.header),
            hot.function.name.clone(),
        ];
        table.push(
            cells(hot.function.inclusive.memory, peak)
                .into_iter()
                .chain(texts),
        );
    }
    table
}

fn findings(results: &HotspotResults<'_>, n_rows: usize) -> Table {
    let mut table = Table::new(&["frees up to"], &["place", "rule", "fix"]);
    let freeing = results.findings().filter(|hot| hot.finding.freed_bytes > 0);
    for hot in freeing
        .sorted_by_key(|hot| std::cmp::Reverse(hot.finding.freed_bytes))
        .take(n_rows)
    {
        let fix = hot
            .finding
            .fix()
            .map(|fix| format!("{} ({})", fix.title, fix.applicability.as_str()));
        table.push([
            size(hot.finding.freed_bytes),
            place_name(hot.file, hot.finding.range),
            hot.finding.rule.clone(),
            fix.unwrap_or_else(|| "none".to_owned()),
        ]);
    }
    table
}

fn unplaced(hotspots: &Hotspots<'_>, peak: u64, n_rows: usize) -> Table {
    let mut table = Table::new(&HEADINGS, &["operator"]);
    let holding = hotspots
        .unplaced()
        .into_iter()
        .filter(|operator| operator.cost.memory.weight() > 0);
    for operator in holding.take(n_rows) {
        let name = operator_name(&operator.op, operator.label);
        table.push(cells(operator.cost.memory, peak).into_iter().chain([name]));
    }
    table
}

fn cells(footprint: Footprint, peak: u64) -> [String; HEADINGS.len()] {
    let if_any = |n_bytes| {
        if n_bytes > 0 {
            size(n_bytes)
        } else {
            String::new()
        }
    };
    [
        size(footprint.at_peak),
        percent(footprint.at_peak, peak),
        if_any(footprint.at_peak_from_backward),
        if_any(footprint.saved),
    ]
}

//! A comparison for a terminal.

use hotfuse_engine::compare::{Comparison, CostChange};

use super::words::{ChangeCells, MemoryCells, conclusion, period, summary};
use crate::table::Table;
use crate::{abridged, printable};

const CODE_WIDTH: usize = 56;

/// The comparison as text. Each table has at most `n_rows` rows.
pub fn text(comparison: &Comparison, n_rows: usize) -> String {
    let mut text = String::new();
    for (title, side) in ["Before:", "After: "].iter().zip(&comparison.sides) {
        let name = side
            .name
            .strip_prefix(&comparison.base)
            .unwrap_or(&side.name);
        text += &printable(&format!(
            "{title} {} ({})",
            name.display(),
            side.description
        ));
        text += "\n";
    }
    for sentence in summary(comparison) {
        text += &format!("{sentence}\n");
    }
    let period = period(comparison);
    for (subject, changes) in [
        ("Functions", &comparison.functions),
        ("Operators", &comparison.operators),
        ("Sites", &comparison.sites),
    ] {
        let title = format!(
            "{subject} with other calls, or a time beyond noise, {period}; regressions first"
        );
        text += &table(&changes.largest(n_rows)).render(&title);
    }
    if comparison.has_memory {
        let changes = comparison.sites.largest_in_memory(n_rows);
        text +=
            &memory_table(&changes).render("Sites whose memory changed, the largest change first");
    }
    format!("{text}\n{}\n", printable(&conclusion(comparison)))
}

fn table(changes: &[&CostChange]) -> Table {
    let mut table = Table::new(
        &["change", "spread", "before", "after", "calls"],
        &["", "place", "function", "code", "operator"],
    );
    for change in changes {
        let cells = ChangeCells::new(change);
        // A site's place and code identify it, so its function is left out to save width.
        let function = if change.code.is_empty() {
            change.function.as_str()
        } else {
            ""
        };
        table.push([
            cells.change,
            cells.spread,
            cells.before,
            cells.after,
            cells.calls,
            cells.presence.to_owned(),
            cells.place,
            function.to_owned(),
            abridged(&change.code, CODE_WIDTH),
            abridged(&change.op, CODE_WIDTH),
        ]);
    }
    table
}

fn memory_table(changes: &[&CostChange]) -> Table {
    let mut table = Table::new(
        &["at the peak", "kept for backward"],
        &["", "place", "code", "operator"],
    );
    for change in changes {
        let cells = MemoryCells::new(change);
        table.push([
            cells.at_peak,
            cells.saved,
            cells.others.presence.to_owned(),
            cells.others.place,
            abridged(&change.code, CODE_WIDTH),
            abridged(&change.op, CODE_WIDTH),
        ]);
    }
    table
}

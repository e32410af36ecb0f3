//! The tuning as tables for a terminal.

use std::path::Path;

use hotfuse_engine::onnx::TuningReport;
use itertools::Itertools;

use crate::onnx::{cost, kernel_rows, level, node_balance, overview, status};
use crate::printable;
use crate::table::Table;

/// The report as text. The most useful part comes last, so that it stays in view on a terminal.
/// Paths of source files are shown relative to `current_folder`.
pub fn text(report: &TuningReport, current_folder: &Path) -> String {
    let tables = [
        unmatched_table(report).render("Passes that changed nothing"),
        kernel_table(report).render("Most expensive nodes"),
        matched_table(report).render("Passes that matched"),
        source_table(report, current_folder).render("Source lines"),
    ];
    let mut sentences = overview(report);
    sentences.push(match &report.output {
        Some(path) => format!("Wrote {path}"),
        None if report.verification.difference().is_some() => "Nothing was written.".to_owned(),
        None => "This was a dry run; -o OUT.onnx writes the result.".to_owned(),
    });
    let ending = sentences.iter().map(|line| printable(line)).join("\n");
    format!("{}\n{ending}\n", tables.concat().trim_start_matches('\n'))
}

fn unmatched_table(report: &TuningReport) -> Table {
    let mut table = Table::new(&["level"], &["pass", "why"]);
    for pass in report.unmatched() {
        table.push([level(pass), pass.name.to_owned(), status(pass)]);
    }
    table
}

fn kernel_table(report: &TuningReport) -> Table {
    let mut table = Table::new(&["time", "share"], &["operator", "node"]);
    for row in kernel_rows(report) {
        table.push(row);
    }
    table
}

fn matched_table(report: &TuningReport) -> Table {
    let mut table = Table::new(
        &["level", "matches", "nodes", "cost"],
        &["pass", "why", "change"],
    );
    for pass in report.matched() {
        table.push([
            level(pass),
            pass.matches.to_string(),
            node_balance(pass),
            cost(pass),
            pass.name.to_owned(),
            status(pass),
            pass.summary.to_owned(),
        ]);
    }
    table
}

fn source_table(report: &TuningReport, current_folder: &Path) -> Table {
    let mut table = Table::new(&[], &["pass", "line"]);
    for pass in report.matched() {
        for (path, sources) in &pass
            .sources
            .iter()
            .chunk_by(|source| Path::new(&source.path))
        {
            let path = path.strip_prefix(current_folder).unwrap_or(path).display();
            let lines = sources.map(|source| source.line).join(", ");
            table.push([pass.name.to_owned(), format!("{path}:{lines}")]);
        }
    }
    table
}

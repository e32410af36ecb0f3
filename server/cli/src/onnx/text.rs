//! The tuning as tables for a terminal.

use std::path::Path;

use hotfuse_workspace::absolute;
use itertools::Itertools;

use crate::onnx::{Report, balance, level, micros, status};
use hotfuse_report::printable;
use hotfuse_report::table::Table;

pub(super) fn report(report: &Report<'_>) -> String {
    let mut found = Table::new(
        &["level", "matches", "nodes", "cost"],
        &["pass", "why", "change"],
    );
    let mut sources = Table::new(&[], &["pass", "line"]);
    let here = absolute(Path::new("."));
    for item in report.findings() {
        let name = item.pass.name.to_owned();
        let cost = item.cost_us.map(micros);
        let figures = [
            level(item),
            item.changes.len().to_string(),
            balance(item),
            cost.unwrap_or_default(),
        ];
        found.push(figures.into_iter().chain([
            name.clone(),
            status(item),
            item.pass.summary.to_owned(),
        ]));
        for (path, lines) in &item.sources.iter().chunk_by(|source| &source.path) {
            let path = path.strip_prefix(&here).unwrap_or(path).display();
            sources.push([
                name.clone(),
                format!("{path}:{}", lines.map(|source| source.line).join(", ")),
            ]);
        }
    }
    let mut others = Table::new(&["level"], &["pass", "why"]);
    report
        .others()
        .for_each(|item| others.push([level(item), item.pass.name.to_owned(), status(item)]));
    let mut dearest = Table::new(&["time", "share"], &["operator", "node"]);
    report
        .dearest()
        .into_iter()
        .for_each(|row| dearest.push(row));
    let ending = match report.written {
        Some(path) => format!("Wrote {}", path.display()),
        None if report.verification.differs() => "Nothing was written.".to_owned(),
        None => "This was a dry run; -o OUT.onnx writes the result.".to_owned(),
    };
    let overview = report
        .overview()
        .into_iter()
        .chain([ending])
        .map(|line| printable(&line))
        .join("\n");
    let tables = [
        others.render("Passes that changed nothing"),
        dearest.render("Dearest nodes"),
        found.render("Passes that matched"),
        sources.render("Source lines"),
    ];
    format!("{}\n{overview}\n", tables.concat().trim_start_matches('\n'))
}

//! The result of `tune` for a terminal.

use hotfuse_engine::tune::{Outcome, Tuning};

use super::words::{conclusion, memory, memory_change, notes, place, reason, time};
use crate::printable;
use crate::table::Table;

/// The report without the diff.
pub fn text(tuning: &Tuning) -> String {
    let mut text = format!("{}\n", conclusion(tuning));
    text += &figures(tuning);
    text += &kept(tuning);
    text += &not_kept(tuning);
    text += "\n";
    for note in notes(tuning) {
        text += &format!("{}\n", printable(&note));
    }
    text
}

fn figures(tuning: &Tuning) -> String {
    let Tuning {
        baseline, tuned, ..
    } = tuning;
    if tuning.kept().next().is_none() {
        return format!(
            "\nA step takes {}. Peak memory: {}.\n",
            time(baseline.step),
            memory(baseline.peak_memory_bytes)
        );
    }
    let mut table = Table::new(&["", "before", "after"], &[""]);
    table.push([
        "step time".to_owned(),
        time(baseline.step),
        time(tuned.step),
        match tuning.speed_up() {
            Some(ratio) => format!("{ratio:.2}× as fast"),
            None => "within the noise".to_owned(),
        },
    ]);
    table.push([
        "peak memory".to_owned(),
        memory(baseline.peak_memory_bytes),
        memory(tuned.peak_memory_bytes),
        memory_change(tuning).unwrap_or_default(),
    ]);
    table.render("The run")
}

fn kept(tuning: &Tuning) -> String {
    let mut table = Table::new(&[], &["rule", "place", "fix"]);
    let mut conditions = String::new();
    for candidate in tuning.kept() {
        table.push([
            candidate.rule.clone(),
            place(candidate),
            candidate.title.clone(),
        ]);
        for condition in &candidate.open_conditions {
            let line = format!("{}: {condition}", place(candidate));
            conditions += &format!("  {}\n", printable(&line));
        }
    }
    if !conditions.is_empty() {
        conditions.insert_str(
            0,
            "\nFor other uses of the code than this run's, check that\n",
        );
    }
    table.render("Kept") + &conditions
}

fn not_kept(tuning: &Tuning) -> String {
    let mut table = Table::new(&[], &["rule", "place", "why"]);
    for (candidate, outcome) in &tuning.candidates {
        if *outcome != Outcome::Kept {
            table.push([candidate.rule.clone(), place(candidate), reason(outcome)]);
        }
    }
    table.render("Not kept")
}

//! The kernel sequences as CSV.

use std::io;

use hotfuse_engine::sequences::KernelSequence;
use itertools::Itertools;

const COLUMNS: [&str; 11] = [
    "bound",
    "runs",
    "length",
    "wall_us",
    "kernel_us",
    "mte_us",
    "kernels",
    "input_shapes",
    "path",
    "line",
    "end_line",
];

pub fn csv(sequences: &[KernelSequence]) -> io::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(COLUMNS)?;
    for sequence in sequences {
        writer.write_record(cells(sequence).map(defuse_formula))?;
    }
    writer.flush()?;
    Ok(String::from_utf8_lossy(writer.get_ref()).into_owned())
}

fn cells(sequence: &KernelSequence) -> [String; COLUMNS.len()] {
    let source = sequence.source.as_ref();
    [
        sequence.bound.to_owned(),
        sequence.n_runs.to_string(),
        sequence.kernels.len().to_string(),
        sequence.wall_time.as_micros().to_string(),
        sequence.kernel_time.as_micros().to_string(),
        or_empty(sequence.mte_time.map(|time| time.as_micros())),
        sequence.kernels.join("; "),
        sequence
            .inputs
            .iter()
            .map(|tensors| tensors.join(" "))
            .join("; "),
        or_empty(source.map(|source| &source.file)),
        or_empty(source.map(|source| source.first)),
        or_empty(source.map(|source| source.last)),
    ]
}

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Puts a quote before a cell that looks like a formula, so that a spreadsheet reads the cell as
/// text instead of running it.
fn defuse_formula(cell: String) -> String {
    if cell
        .trim_start_matches(' ')
        .starts_with(['=', '+', '-', '@', '\t', '\r'])
    {
        format!("'{cell}")
    } else {
        cell
    }
}

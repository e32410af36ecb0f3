//! `hotfuse sequences`: every fusible sequence, as CSV.

use std::io;

use hotfuse_workspace::Run;
use hotfuse_workspace::rules::FusibleSequence;
use itertools::Itertools;

use crate::args::Inputs;
use crate::load::{Profiled, Workspace};
use crate::output::{Failure, print_exact};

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

pub(crate) fn run(inputs: &Inputs) -> Result<(), Failure> {
    let profiled = Workspace::open(&inputs.paths, inputs.settings())?.load_whole_profile()?;
    let mut writer = csv::Writer::from_writer(Vec::new());
    let rows = profiled
        .run
        .diagnoses
        .sequences
        .iter()
        .map(|sequence| row(&profiled, sequence));
    [COLUMNS.map(str::to_owned)]
        .into_iter()
        .chain(rows)
        .try_for_each(|row| writer.write_record(row.map(inert)))
        .map_err(io::Error::from)?;
    writer.flush()?;
    Ok(print_exact(&String::from_utf8_lossy(writer.get_ref()))?)
}

fn row(
    Profiled {
        run, placed, paths, ..
    }: &Profiled<Run>,
    sequence: &FusibleSequence,
) -> [String; 11] {
    let profile = &run.profile;
    let shapes = |&task_idx: &usize| {
        profile
            .details
            .get(task_idx)
            .map(|details| profile.tensors(details.inputs).iter().join(" "))
    };
    let places = sequence
        .charges()
        .filter_map(|charges| placed.attribution.call_paths.locate(charges));
    let commonest = places
        .counts()
        .into_iter()
        .max_by_key(|&(place, count)| (count, place));
    let [path, line, end_line] =
        commonest.map_or_else(Default::default, |((file_idx, range), _)| {
            let line = |offset| placed.sources[file_idx].module.line(offset).to_string();
            [paths[file_idx].clone(), line(range.start), line(range.end)]
        });
    [
        sequence.bound.as_str().to_owned(),
        sequence.n_runs().to_string(),
        sequence.tasks.len().to_string(),
        sequence.wall_time.as_micros().to_string(),
        sequence.kernel_time.as_micros().to_string(),
        sequence
            .mte_time
            .map(|time| time.as_micros().to_string())
            .unwrap_or_default(),
        sequence
            .tasks
            .iter()
            .map(|&task_idx| profile.text(profile.tasks[task_idx].name))
            .join("; "),
        sequence.tasks.iter().filter_map(shapes).join("; "),
        path,
        line,
        end_line,
    ]
}

/// A spreadsheet would run a cell that looks like a formula.
fn inert(cell: String) -> String {
    if cell
        .trim_start_matches(' ')
        .starts_with(['=', '+', '-', '@', '\t', '\r'])
    {
        format!("'{cell}")
    } else {
        cell
    }
}

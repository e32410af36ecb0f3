//! The runs of kernels that are worth fusing, each with the source that launched it.

use hotfuse_diagnosis::FusibleSequence;
use hotfuse_profile::Nanos;
use hotfuse_workspace::Run;
use itertools::Itertools;
use serde::Serialize;

use crate::project_files::PlacedProfile;

#[derive(Debug, Serialize)]
pub struct KernelSequence {
    /// What limits the sequence's speed.
    pub bound: &'static str,
    /// How often the sequence ran.
    pub n_runs: usize,
    pub wall_time: Nanos,
    pub kernel_time: Nanos,
    /// The time spent moving memory, which only an Ascend profile has.
    pub mte_time: Option<Nanos>,
    pub kernels: Vec<String>,
    /// The input tensors of each kernel that has them recorded.
    pub inputs: Vec<Vec<String>>,
    /// The code that launched the sequence most often.
    pub source: Option<SourceLines>,
}

#[derive(Debug, Serialize)]
pub struct SourceLines {
    pub file: String,
    pub first: u32,
    pub last: u32,
}

pub fn kernel_sequences(profile: &PlacedProfile<Run>) -> Vec<KernelSequence> {
    let sequences = profile.run.diagnoses.sequences.iter();
    sequences
        .map(|sequence| describe(profile, sequence))
        .collect()
}

fn describe(placed_profile: &PlacedProfile<Run>, sequence: &FusibleSequence) -> KernelSequence {
    let profile = &placed_profile.run.profile;
    let mut kernels = Vec::new();
    let mut inputs = Vec::new();
    for &task_idx in &sequence.tasks {
        kernels.push(profile.text(profile.tasks[task_idx].name).to_owned());
        if let Some(details) = profile.details.get(task_idx) {
            let tensors = profile.tensors(details.inputs);
            inputs.push(tensors.iter().map(ToString::to_string).collect());
        }
    }
    KernelSequence {
        bound: sequence.bound.as_str(),
        n_runs: sequence.n_runs(),
        wall_time: sequence.wall_time,
        kernel_time: sequence.kernel_time,
        mte_time: sequence.mte_time,
        kernels,
        inputs,
        source: commonest_source(placed_profile, sequence),
    }
}

fn commonest_source(
    profile: &PlacedProfile<Run>,
    sequence: &FusibleSequence,
) -> Option<SourceLines> {
    let call_paths = &profile.placed.attribution.call_paths;
    let counts = sequence
        .charges()
        .filter_map(|charges| call_paths.locate(charges))
        .counts();
    // The place itself breaks ties, so that the result does not depend on a hash map's order.
    let ((file_idx, range), _) = counts
        .into_iter()
        .max_by_key(|&(place, count)| (count, place))?;
    let module = &profile.placed.sources[file_idx].module;
    let (cell, [start, end]) = module.shown_range(range);
    let cell = cell.map(|cell| format!(":cell {cell}"));
    Some(SourceLines {
        file: profile.names[file_idx].clone() + &cell.unwrap_or_default(),
        first: start.line,
        last: end.line,
    })
}

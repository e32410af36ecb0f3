//! One trial of `hotfuse tune`: a few steps of the user's script, with candidate sources laid over
//! the real ones, and with the script's writes held back.

mod readings;
mod report;

use std::env;
use std::time::Duration;

use hotfuse_workspace::Project;

pub use self::readings::{Disagreement, Quantity, Reference, Results, Unusable};
use crate::console::Console;
use crate::error::Error;
use crate::launch::Launch;
use crate::packages::{OverlaidFile, Packages, TrialPlan};
use crate::script::Script;

/// The steps before the timed ones, in which results and memory are measured.
pub const N_UNTIMED_STEPS: usize = 4;

pub struct Trial<'a> {
    pub project: &'a Project,
    pub script: &'a Script,
    pub plan: TrialPlan,
    /// How many processes have to report.
    pub n_ranks: usize,
    pub files: &'a [OverlaidFile],
}

/// What a trial measured. Times and memory are those of the rank that needed the most.
#[derive(Clone, Debug)]
pub struct Measurement {
    /// The median of the timed steps.
    pub step: Duration,
    /// Unlike the median, the mean shows a cost that only some steps have.
    pub mean_step: Duration,
    pub n_timed_steps: usize,
    pub peak_memory_bytes: Option<u64>,
    /// The time that the script took beyond its steps, for imports, loading and compiling.
    pub start_up: Duration,
    /// How many graphs `torch.compile` made.
    pub n_compilations: u64,
    /// How many of the timed steps compiled something.
    pub n_compiling_steps: usize,
    pub results: Results,
}

/// Why a trial measured nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TrialFailure {
    Crashed {
        /// The exception, or else how the process ended.
        cause: String,
        /// The last lines that the script printed.
        output: String,
    },
    OutOfMemory,
    /// The script was still running at the console's deadline.
    TimedOut,
    /// The script ended before a step could be timed.
    TooShort {
        n_steps: usize,
    },
}

impl Trial<'_> {
    /// The outer error means that no trial can run, for example because the host is unreachable.
    pub fn run(&self, console: Console<'_>) -> Result<Result<Measurement, TrialFailure>, Error> {
        let out = tempfile::tempdir().map_err(Error::writing(&env::temp_dir()))?;
        let launch = Launch {
            project: self.project,
            script: self.script,
            packages: Packages {
                layer: Some(self.files),
                trial: Some(self.plan),
                ..Packages::default()
            },
        };
        let finished = launch.run(out.path(), console.without_echo())?;
        Ok(report::measurement(out.path(), self.n_ranks, &finished))
    }
}

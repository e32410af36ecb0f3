//! What changed from one profile to another, per step, and whether that is more than noise.
//!
//! Every pair in this module is an array, indexed by [`BEFORE`] and [`AFTER`].

mod changes;
mod choice;
mod control;
mod gate;
mod likeness;
mod side;
mod spread;
mod totals;
mod verdict;

use std::path::{Path, PathBuf};

use hotfuse_attribution::PhaseKind;
use hotfuse_profile::Monitor;
use hotfuse_workspace::{Project, Run, absolute, python_files};
use tracing::info_span;

use self::changes::ChangeCollector;
pub use self::changes::{CostChange, CostChanges, Presence};
use self::control::{Clock, Control};
pub use self::gate::Gate;
pub use self::likeness::{Aspect, Mismatch, ShapedCall};
pub use self::side::Side;
pub use self::totals::{Metric, TotalChange};
pub use self::verdict::{Judgement, SpeedVerdict};
use crate::error::Error;
use crate::notice::Observer;
use crate::project_files::ProjectFiles;

pub const BEFORE: usize = 0;
pub const AFTER: usize = 1;
const SIDES: [usize; 2] = [BEFORE, AFTER];

pub struct Comparison {
    pub sides: [Side; 2],
    /// The metrics that both profiles have, beginning with step time and compute time.
    pub totals: Vec<TotalChange>,
    pub operators: CostChanges,
    pub functions: CostChanges,
    pub sites: CostChanges,
    /// Whether both profiles have allocation events, so that the changes have figures for memory.
    pub has_memory: bool,
    /// Differences that leave the runs comparable, because the user may have made them on purpose.
    pub caveats: Vec<Mismatch>,
    /// Differences that make the runs unfit to be compared.
    pub obstacles: Vec<Mismatch>,
    /// The problems that were worked around in reading either profile.
    pub profile_warnings: Vec<String>,
    /// The kind of the compared steps, where the runs have several kinds.
    pub step_kind: Option<PhaseKind>,
    /// The absolute path of the folder that the paths of functions and sites are relative to.
    pub base: PathBuf,
}

/// Compares two profiles. Where `named` has no path, the newest of the project's other profiles is
/// used. The paths in the result are relative to `base`.
pub fn compare(
    project_files: &ProjectFiles,
    named: [Option<PathBuf>; 2],
    base: &Path,
    observer: &impl Observer,
) -> Result<Comparison, Error> {
    let selections =
        info_span!("choose profile").in_scope(|| choice::choose(&project_files.project, named))?;
    let runs = observer.while_reading(|monitor| {
        info_span!("load").in_scope(|| choice::load_same_rank(selections, monitor))
    })?;
    let files = runs.each_ref().map(|run| project_files.files_for(run));
    Ok(Comparison::new(runs.each_ref(), &files, &absolute(base)))
}

/// Like [`compare`], on all of a project's files and the installed code that ran.
pub fn compare_in_project(
    project: &Project,
    named: [Option<PathBuf>; 2],
    monitor: &Monitor,
) -> Result<Comparison, Error> {
    let runs = choice::load_same_rank(choice::choose(project, named)?, monitor)?;
    let own = python_files(project, std::slice::from_ref(&project.root))?;
    let files = runs
        .each_ref()
        .map(|run| [own.clone(), project.libraries_that_ran(run, &own)].concat());
    Ok(Comparison::new(runs.each_ref(), &files, &project.root))
}

impl Comparison {
    fn new(runs: [&Run; 2], files: &[Vec<PathBuf>; 2], base: &Path) -> Self {
        let mut collector = ChangeCollector::new(base);
        for side in SIDES {
            // Each run is placed on the source text that was saved with the run, since the files
            // have changed between the two runs.
            let run = runs[side];
            let sources = run.sources_among(&files[side]);
            collector.add(side, &run.place(run.as_recorded(&sources)));
        }
        collector.join_edited_sites();

        let kind = side::compared_kind(runs);
        let sides = runs.map(|run| Side::new(run, kind));
        let has_kernels = sides.iter().all(|side| side.totals.has_kernels);
        let clock = if has_kernels {
            Clock::Device
        } else {
            Clock::Host
        };
        let control = Control::new(runs, &sides, clock);

        let mut obstacles = likeness::obstacles(runs);
        let step_kind = kind.filter(|&kind| sides.iter().all(|side| side.has_kind(kind)));
        if step_kind != kind {
            obstacles.push(Mismatch::KindsOfSteps);
        }
        Self {
            totals: totals::changes(runs, &sides, &control),
            operators: CostChanges::new(collector.operators, &sides, &control),
            functions: CostChanges::new(collector.functions, &sides, &control),
            sites: CostChanges::new(collector.sites, &sides, &control),
            has_memory: runs
                .iter()
                .all(|run| !run.profile.memory.changes.is_empty()),
            caveats: likeness::caveats(runs),
            profile_warnings: likeness::profile_warnings(runs),
            obstacles,
            step_kind,
            base: base.to_owned(),
            sides,
        }
    }

    pub fn verdict(&self) -> SpeedVerdict {
        if !self.obstacles.is_empty() {
            return SpeedVerdict::NotComparable;
        }
        match self.deciding_total() {
            Some((_, judgement)) => judgement.verdict,
            None => SpeedVerdict::Inconclusive,
        }
    }

    /// The total that the verdict rests on: step time if its change has bounds, or else compute
    /// time.
    pub fn deciding_total(&self) -> Option<(&TotalChange, Judgement)> {
        self.judged_totals()
            .find(|(_, judgement)| judgement.bounds.is_some())
    }

    fn judged_totals(&self) -> impl Iterator<Item = (&TotalChange, Judgement)> {
        self.totals
            .iter()
            .filter_map(|total| Some((total, total.judgement?)))
    }
}

//! What `tune` found.

use std::path::Path;
use std::time::Duration;

use hotfuse_workspace::{Project, Rewrite, Verdict, absolute, store_verdicts};
use itertools::Itertools;
use similar::TextDiff;

use super::candidates::Candidate;
use super::effect::{Goal, HIGH_NOISE, Runs, median};
use super::outcome::{Outcome, Rejection, Stop};
use crate::verify::VerdictText;

pub struct Tuning {
    pub goal: Goal,
    /// The name of the device that the script ran on.
    pub device: String,
    pub baseline: Figures,
    /// The same as `baseline` if nothing was kept.
    pub tuned: Figures,
    /// How much the baseline's runs differ from each other, as a share of a step.
    pub noise: f64,
    /// How much longer the tuned script takes to start. `None` unless a kept fix compiles code.
    pub compile_time: Option<Duration>,
    /// The kept candidates come first.
    pub candidates: Vec<(Candidate, Outcome)>,
    /// What the kept candidates do to the files.
    pub rewrite: Rewrite,
    /// `rewrite` as a unified diff, with paths from the command's working folder.
    pub diff: String,
    pub n_starts: usize,
    pub duration: Duration,
    /// Why the search ended early, if it did.
    pub stop: Option<Stop>,
}

/// What the runs of one version of the script measured.
pub struct Figures {
    pub step: Duration,
    pub peak_memory_bytes: Option<u64>,
    /// The step time of each run, in the order of the runs.
    pub steps_by_run: Vec<Duration>,
}

impl Figures {
    pub(super) fn of(runs: &Runs) -> Self {
        Self {
            step: Duration::from_secs_f64(runs.step_seconds()),
            peak_memory_bytes: runs.peak_memory_bytes(),
            steps_by_run: runs.0.iter().map(|sample| sample.step).collect(),
        }
    }
}

impl Tuning {
    pub fn kept(&self) -> impl Iterator<Item = &Candidate> {
        let kept = self
            .candidates
            .iter()
            .filter(|(_, outcome)| *outcome == Outcome::Kept);
        kept.map(|(candidate, _)| candidate)
    }

    pub fn is_noisy(&self) -> bool {
        self.noise > HIGH_NOISE
    }

    /// How many times as fast the tuned script is. `None` if the difference may be noise.
    pub fn speed_up(&self) -> Option<f64> {
        let ratio = self.baseline.step.div_duration_f64(self.tuned.step);
        (ratio.max(ratio.recip()) > 1.0 + self.noise).then_some(ratio)
    }

    /// After how many steps the time saved equals the time spent compiling.
    pub fn n_steps_to_repay(&self) -> Option<u64> {
        self.speed_up().filter(|&ratio| ratio > 1.0)?;
        let saved = self.baseline.step - self.tuned.step;
        Some(self.compile_time?.div_duration_f64(saved).ceil() as u64)
    }

    /// Saves a verdict for each fix that was judged, in the words that `describe` gives it, so that
    /// later checks show it.
    pub fn store_verdicts(
        &self,
        project: &Project,
        describe: impl Fn(&Self, &Outcome) -> Option<VerdictText>,
    ) -> Result<(), hotfuse_workspace::Error> {
        let mut verdicts = Vec::new();
        for (candidate, outcome) in &self.candidates {
            let (Some(fix), Some(text)) = (&candidate.fix, describe(self, outcome)) else {
                continue;
            };
            let has_failed = matches!(outcome, Outcome::Rejected(Rejection::ChangesResults(_)))
                && !candidate.changes_results;
            let is_slower =
                matches!(outcome, Outcome::Worse(ratios) if ratios.time > 1.0 + self.noise);
            verdicts.push(Verdict {
                path: absolute(candidate.file_name.as_ref()),
                fix: fix.clone(),
                has_failed,
                // A weaker verdict does not replace one of `verify`.
                was_checked: has_failed || is_slower || *outcome == Outcome::Kept,
                is_slower,
                label: text.label,
                sentence: text.sentence,
            });
        }
        if verdicts.is_empty() {
            return Ok(());
        }
        store_verdicts(&project.root, verdicts)
    }
}

/// The longest start-up of the tuned runs counts, since the later runs find compiled code in
/// torch's cache.
pub(super) fn compile_time(baseline: &Runs, tuned: &Runs) -> Option<Duration> {
    let n_compilations = |runs: &Runs| runs.0.iter().map(|run| run.n_compilations).max();
    if n_compilations(tuned) <= n_compilations(baseline) {
        return None;
    }
    let start_ups = baseline.0.iter().map(|run| run.start_up.as_secs_f64());
    let usual = median(&start_ups.sorted_by(f64::total_cmp).collect_vec());
    let longest = tuned.0.iter().map(|run| run.start_up).max()?;
    Some(longest.saturating_sub(Duration::from_secs_f64(usual)))
}

pub(super) fn unified_diff(rewrite: &Rewrite, working_folder: &Path) -> String {
    let mut diff = String::new();
    for change in &rewrite.changes {
        let path = change.path.strip_prefix(working_folder);
        let name = path.unwrap_or(&change.path).display().to_string();
        let old_name = change.old.as_ref().map_or("/dev/null", |_| &name);
        diff += &TextDiff::from_lines(change.old_text(), change.new_text.as_str())
            .unified_diff()
            .header(old_name, &name)
            .to_string();
    }
    diff
}

//! Decides from their runs whether one version of the script is better than another.

use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use ts_rs::TS;

/// A few runs can agree by chance, so the noise is never taken to be less than this.
pub(super) const MIN_NOISE: f64 = 0.03;
/// More noise than this suggests that other work is disturbing the runs.
pub(super) const HIGH_NOISE: f64 = 0.1;
/// Time counts as equal within the noise, but never beyond this. A noisy machine would otherwise let
/// a fix that saves memory make the run much slower.
pub(super) const MAX_EQUAL_TIME: f64 = 0.05;
/// With the goal of memory, a fix may make a step this much longer.
const MAX_PRICE_OF_MEMORY: f64 = 0.25;
/// Other work on the machine rarely makes a run take more than this many times as long.
const MAX_DISTURBANCE: f64 = 2.0;
/// The least change of the peak memory that counts.
const MIN_MEMORY_CHANGE: f64 = 0.03;
/// One run in this many is ignored, the slowest first. Other work on the machine only slows a run.
const N_RUNS_TO_IGNORE_ONE: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "lowercase")]
pub enum Goal {
    #[default]
    Time,
    Memory,
}

/// The figures of one run.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sample {
    pub(super) step: Duration,
    pub(super) mean_step: Duration,
    pub(super) peak_memory_bytes: Option<u64>,
    pub(super) start_up: Duration,
    pub(super) n_compilations: u64,
}

/// The runs of one version of the script.
#[derive(Clone, Debug, Default)]
pub(super) struct Runs(pub(super) Vec<Sample>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Better,
    Same,
    Worse,
}

/// A version's figures, as multiples of another version's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ratios {
    pub time: f64,
    /// This is 1 where memory was not measured.
    pub memory: f64,
}

impl Runs {
    /// The step times that count, in seconds, from the fastest run to the slowest.
    fn times(&self) -> Vec<f64> {
        let seconds = self.0.iter().map(|sample| sample.step.as_secs_f64());
        let mut times = seconds.sorted_by(f64::total_cmp).collect_vec();
        times.truncate(times.len() - times.len() / N_RUNS_TO_IGNORE_ONE);
        times
    }

    pub(super) fn step_seconds(&self) -> f64 {
        median(&self.times())
    }

    fn fastest_seconds(&self) -> f64 {
        self.times().first().copied().unwrap_or_default()
    }

    fn least_mean_seconds(&self) -> f64 {
        let least = self.0.iter().map(|sample| sample.mean_step).min();
        least.unwrap_or_default().as_secs_f64()
    }

    pub(super) fn peak_memory_bytes(&self) -> Option<u64> {
        let peaks = self.0.iter().filter_map(|sample| sample.peak_memory_bytes);
        let peaks = peaks.sorted().collect_vec();
        peaks.get(peaks.len() / 2).copied()
    }

    /// How much the runs differ from each other, as a share of a step.
    pub(super) fn noise(&self) -> f64 {
        let times = self.times();
        let range = times.last().unwrap_or(&0.0) - times.first().unwrap_or(&0.0);
        (range / median(&times)).max(MIN_NOISE)
    }

    pub(super) fn ratios_to(&self, old: &Self) -> Ratios {
        let peaks = self.peak_memory_bytes().zip(old.peak_memory_bytes());
        Ratios {
            time: self.step_seconds() / old.step_seconds(),
            memory: peaks.map_or(1.0, |(new, old)| new as f64 / old.max(1) as f64),
        }
    }

    /// Whether these runs save memory, and are not so slow that no disturbance could explain it.
    pub(super) fn may_win_on_memory(&self, old: &Self) -> bool {
        let Ratios { time, memory } = self.ratios_to(old);
        memory < 1.0 - MIN_MEMORY_CHANGE && time < MAX_DISTURBANCE
    }

    pub(super) fn effect_on(&self, old: &Self, goal: Goal, noise: f64) -> Effect {
        let Ratios { time, memory } = self.ratios_to(old);
        let beats_every_run = self.times().last() < old.times().first();
        let is_faster = time * (1.0 + noise) < 1.0 && beats_every_run;
        let is_slower = time > 1.0 + noise;
        let is_smaller = memory < 1.0 - MIN_MEMORY_CHANGE;
        let is_larger = memory > 1.0 + MIN_MEMORY_CHANGE;

        // One disturbed run can decide the median of two, so the fastest runs are compared too.
        let price = time.min(self.fastest_seconds() / old.fastest_seconds()) - 1.0;

        let is_better = match goal {
            Goal::Time => is_faster || is_smaller && price <= noise.min(MAX_EQUAL_TIME),
            Goal::Memory => is_smaller && price <= MAX_PRICE_OF_MEMORY || is_faster && !is_larger,
        };
        // A fix can speed up most steps and yet lose, as when workers restart in every epoch.
        let allowed_mean =
            old.least_mean_seconds() * (1.0 + price.max(0.0) + noise.max(HIGH_NOISE));
        if is_better && self.least_mean_seconds() <= allowed_mean {
            Effect::Better
        } else if is_slower || is_larger {
            Effect::Worse
        } else {
            Effect::Same
        }
    }
}

pub(super) fn median(sorted: &[f64]) -> f64 {
    let Some(last) = sorted.len().checked_sub(1) else {
        return 0.0;
    };
    f64::midpoint(sorted[last / 2], sorted[last.div_ceil(2)])
}

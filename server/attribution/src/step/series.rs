//! A time for each step, which shows how much a cost varies between steps.

use std::ops::AddAssign;

use hotfuse_profile::Nanos;
use serde::{Deserialize, Serialize};

/// Times indexed by each step's position among the profile's steps.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepSeries(Vec<Nanos>);

impl StepSeries {
    pub fn add(&mut self, step_idx: usize, time: Nanos) {
        if self.0.len() <= step_idx {
            self.0.resize(step_idx + 1, Nanos::ZERO);
        }
        self.0[step_idx] += time;
    }

    pub fn at(&self, step_idx: usize) -> Nanos {
        self.0.get(step_idx).copied().unwrap_or_default()
    }
}

impl AddAssign<&Self> for StepSeries {
    fn add_assign(&mut self, other: &Self) {
        // Starting with the last step makes the list grow only once.
        for (step_idx, &time) in other.0.iter().enumerate().rev() {
            self.add(step_idx, time);
        }
    }
}

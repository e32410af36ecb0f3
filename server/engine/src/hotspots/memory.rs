//! What a run's peak memory is made of.

use std::cmp::Reverse;

use hotfuse_attribution::MemoryAccount;
use hotfuse_profile::Device;
use itertools::Itertools;

use super::{HotExpression, Hotspots};

/// The profile cannot show where memory went.
#[derive(Debug, thiserror::Error)]
#[error("the profile has no allocation events, so it cannot show memory")]
pub struct NoAllocations(Device);

impl NoAllocations {
    pub fn remedy(&self) -> &'static str {
        match self.0 {
            Device::Ascend => {
                "use `hotfuse record`, or give torch_npu's profiler `profile_memory=True`, and keep operator_memory.csv"
            }
            _ => {
                "use `hotfuse record`, or give the profiler `profile_memory=True`, under torch 1.10 or later"
            }
        }
    }
}

/// The parts of the peak, which add up to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeakPart {
    /// Made by expressions of the checked files, outside the backward pass.
    Expressions,
    /// Made by the backward pass of those expressions.
    Backward,
    /// Made by operators that have no place in the checked files.
    Unplaced,
    OutsideOperators,
    Earlier,
    Unrecorded,
}

impl Hotspots<'_> {
    pub fn memory(&self) -> Result<&MemoryAccount, NoAllocations> {
        self.attribution
            .memory
            .as_ref()
            .ok_or(NoAllocations(self.run.device))
    }

    /// The bytes of each part of the peak. The list is empty without allocation events.
    pub fn peak_parts(&self) -> Vec<(PeakPart, u64)> {
        let Ok(memory) = self.memory() else {
            return Vec::new();
        };
        let unplaced = self.attribution.unplaced_cost().memory;
        let placed = memory.operators.at_peak.saturating_sub(unplaced.at_peak);
        let backward = memory
            .operators
            .at_peak_from_backward
            .saturating_sub(unplaced.at_peak_from_backward);
        vec![
            (PeakPart::Expressions, placed.saturating_sub(backward)),
            (PeakPart::Backward, backward),
            (PeakPart::Unplaced, unplaced.at_peak),
            (PeakPart::OutsideOperators, memory.outside_operators),
            (PeakPart::Earlier, memory.earlier.unwrap_or(0)),
            (PeakPart::Unrecorded, memory.unrecorded),
        ]
    }

    /// The expressions whose blocks are alive at the peak, the largest first.
    pub fn expressions_at_peak(&self) -> Vec<HotExpression<'_>> {
        let at_peak = |expression: &HotExpression<'_>| expression.place.own().memory.at_peak;
        let holders = self
            .all_expressions()
            .filter(|expression| at_peak(expression) > 0);
        holders
            .sorted_by_key(|expression| Reverse(at_peak(expression)))
            .collect()
    }
}

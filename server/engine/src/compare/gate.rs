//! Decides whether a comparison stays within a limit, for `--fail-above`.

use super::{Comparison, Judgement, SpeedVerdict, TotalChange};

/// Keeps a change of exactly the limit from failing through rounding.
const ROUNDING_ALLOWANCE: f64 = 1e-9;

pub enum Gate<'a> {
    Passed,
    /// These totals surely rose by more than the limit.
    Failed(Vec<&'a TotalChange>),
    /// The runs are unlike, or too noisy.
    CannotTell,
}

impl Comparison {
    /// Whether step time or compute time surely rose by more than `percent`.
    pub fn gate(&self, percent: f64) -> Gate<'_> {
        if !self.obstacles.is_empty() {
            return Gate::CannotTell;
        }
        let failures: Vec<_> = self
            .judged_totals()
            .filter(|&(_, judgement)| is_surely_above(judgement, percent))
            .map(|(total, _)| total)
            .collect();
        if !failures.is_empty() {
            return Gate::Failed(failures);
        }
        match self.deciding_total() {
            Some((total, judgement)) if is_surely_within(total, judgement, percent) => Gate::Passed,
            _ => Gate::CannotTell,
        }
    }
}

fn is_surely_above(judgement: Judgement, percent: f64) -> bool {
    let limit = percent / 100.0;
    let is_too_slow =
        judgement.verdict == SpeedVerdict::Slower && judgement.change > limit + ROUNDING_ALLOWANCE;
    // A negative limit asks for a gain, so a run can miss it without being slower.
    let misses_gain = limit < 0.0 && judgement.bounds.is_some_and(|[least, _]| least > limit);
    is_too_slow || misses_gain
}

fn is_surely_within(total: &TotalChange, judgement: Judgement, percent: f64) -> bool {
    let limit = percent / 100.0;
    let measured = total.percent() / 100.0;
    let is_bounded = judgement
        .bounds
        .is_some_and(|[_, most]| most.max(measured) <= limit);
    let is_unchanged = judgement.verdict == SpeedVerdict::NoChange && total.percent() <= percent;
    is_bounded || is_unchanged
}

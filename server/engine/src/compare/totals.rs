//! The figures of a whole step, before and after.

use hotfuse_workspace::Run;

use super::control::{Clock, Control};
use super::spread::{Difference, mean};
use super::{AFTER, BEFORE, Judgement, Side, SpeedVerdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    StepTime,
    ComputeTime,
    Communication,
    Copies,
    KernelLaunches,
    OperatorCalls,
    PeakMemory,
}

impl Metric {
    pub fn is_time(self) -> bool {
        matches!(
            self,
            Self::StepTime | Self::ComputeTime | Self::Communication | Self::Copies
        )
    }
}

pub struct TotalChange {
    pub metric: Metric,
    /// The metric's value in each run. Peak memory is in bytes, and the other metrics are
    /// nanoseconds or counts per step.
    pub values: [f64; 2],
    /// Half the width of the change's 95% interval across steps, as a fraction of the earlier
    /// value.
    pub spread: Option<f64>,
    /// Whether the time has really changed. Only step time and compute time are judged.
    pub judgement: Option<Judgement>,
}

impl TotalChange {
    /// A change without a spread or a judgement. Returns `None` if the metric is zero in both runs.
    fn new(metric: Metric, values: [f64; 2]) -> Option<Self> {
        (values != [0.0; 2]).then_some(Self {
            metric,
            values,
            spread: None,
            judgement: None,
        })
    }

    /// The change of a time, with its spread and its judgement. `times` has a value for each
    /// compared step of either run.
    fn judged(metric: Metric, times: [Vec<f64>; 2], control: &Control) -> Option<Self> {
        let times = times.each_ref().map(Vec::as_slice);
        let mut total = Self::new(metric, times.map(mean))?;
        let margin = Difference::between(times).margin;
        let spread = margin.map(|margin| margin / total.values[BEFORE]);
        total.spread = spread.filter(|spread| spread.is_finite());
        total.judgement = Judgement::new(times, control);
        Some(total)
    }

    /// The change in percent. It is infinite where the earlier value is zero.
    pub fn percent(&self) -> f64 {
        let [before, after] = self.values;
        if before == after {
            0.0
        } else {
            (after - before) / before * 100.0
        }
    }

    /// Whether this is a time whose change could be noise alone.
    pub fn may_be_noise(&self) -> bool {
        let verdict = self.judgement.map(|judgement| judgement.verdict);
        let is_sure = matches!(verdict, Some(SpeedVerdict::Faster | SpeedVerdict::Slower));
        let percent = self.percent();
        self.metric.is_time() && percent != 0.0 && percent.is_finite() && !is_sure
    }
}

/// The change of each metric that both profiles have.
pub(super) fn changes(runs: [&Run; 2], sides: &[Side; 2], control: &Control) -> Vec<TotalChange> {
    let unjudged = |metric, value: fn(&Side) -> Option<f64>| {
        TotalChange::new(metric, [value(&sides[BEFORE])?, value(&sides[AFTER])?])
    };
    let compute_times = sides.each_ref().map(Side::compute_times);
    let all = [
        step_time(runs, sides, control),
        TotalChange::judged(Metric::ComputeTime, compute_times, control),
        unjudged(Metric::Communication, |side| {
            Some(side.totals.per_step(side.totals.whole.communication).0 as f64)
        }),
        unjudged(Metric::Copies, |side| {
            Some(side.totals.per_step(side.totals.whole.copy).0 as f64)
        }),
        unjudged(Metric::KernelLaunches, |side| {
            Some(side.count_per_step(side.totals.whole.n_kernels))
        }),
        unjudged(Metric::OperatorCalls, |side| {
            Some(side.count_per_step(side.totals.whole.n_calls))
        }),
        unjudged(Metric::PeakMemory, |side| Some(side.peak_memory? as f64)),
    ];
    all.into_iter().flatten().collect()
}

fn step_time(runs: [&Run; 2], sides: &[Side; 2], control: &Control) -> Option<TotalChange> {
    let times = [sides[BEFORE].wall_times()?, sides[AFTER].wall_times()?];
    // Steady kernel times say nothing about the length of a step that mostly waits for the host.
    // Such steps are therefore judged against a control on the host.
    if control.clock == Clock::Device && !sides.iter().all(Side::is_bound_by_device) {
        let host_control = Control::new(runs, sides, Clock::Host);
        return TotalChange::judged(Metric::StepTime, times, &host_control);
    }
    TotalChange::judged(Metric::StepTime, times, control)
}

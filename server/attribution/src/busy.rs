//! When something was working, where overlapping stretches count once.

use std::ops::Range;

use hotfuse_profile::{Nanos, Task};

/// Disjoint intervals, each with the busy time before it.
pub struct BusyTimes(Vec<(Nanos, Nanos, Nanos)>);

impl BusyTimes {
    pub fn new<'a>(tasks: impl Iterator<Item = &'a Task>) -> Self {
        Self::of(tasks.map(|task| (task.start, task.start + task.duration)))
    }

    /// From starts and ends, in any order.
    pub fn of(intervals: impl Iterator<Item = (Nanos, Nanos)>) -> Self {
        let mut intervals: Vec<_> = intervals.collect();
        intervals.sort_unstable();
        let mut merged: Vec<(Nanos, Nanos, Nanos)> = Vec::new();
        for (start, end) in intervals {
            match merged.last_mut() {
                Some(last) if start <= last.1 => last.1 = last.1.max(end),
                Some(&mut (last_start, last_end, before)) => {
                    merged.push((start, end, before + (last_end - last_start)))
                }
                None => merged.push((start, end, Nanos::ZERO)),
            }
        }
        Self(merged)
    }

    pub fn total(&self) -> Nanos {
        self.before(Nanos(i64::MAX))
    }

    pub fn between(&self, start: Nanos, end: Nanos) -> Nanos {
        self.before(end) - self.before(start)
    }

    pub fn contains(&self, time: Nanos) -> bool {
        self.between(time, time + Nanos(1)) > Nanos::ZERO
    }

    pub fn intervals(&self) -> impl Iterator<Item = Range<Nanos>> {
        self.0.iter().map(|&(start, end, _)| start..end)
    }

    /// The start and the end of each pause.
    pub fn gaps(&self) -> impl Iterator<Item = (Nanos, Nanos)> {
        self.0.windows(2).map(|pair| (pair[0].1, pair[1].0))
    }

    fn before(&self, time: Nanos) -> Nanos {
        let begun = &self.0[..self.0.partition_point(|interval| interval.0 <= time)];
        begun.last().map_or(Nanos::ZERO, |&(start, end, before)| {
            before + (end.min(time) - start)
        })
    }
}

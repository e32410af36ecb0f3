//! The times at which something was busy. Overlapping intervals count once.

use std::ops::Range;

use hotfuse_profile::{Nanos, Task};

/// Disjoint intervals in time order.
pub struct BusyTimes(Vec<Interval>);

struct Interval {
    start: Nanos,
    end: Nanos,
    /// The total length of all earlier intervals, so that a query needs only a binary search.
    busy_before: Nanos,
}

impl Interval {
    /// The busy time up to `time`, which must not lie before this interval or inside a later
    /// interval.
    fn busy_until(&self, time: Nanos) -> Nanos {
        self.busy_before + (self.end.min(time) - self.start)
    }
}

impl BusyTimes {
    pub fn new<'a>(tasks: impl Iterator<Item = &'a Task>) -> Self {
        Self::of(tasks.map(|task| (task.start, task.end())))
    }

    /// Merges intervals, which are given as starts and ends in any order.
    pub fn of(intervals: impl Iterator<Item = (Nanos, Nanos)>) -> Self {
        let mut intervals: Vec<_> = intervals.collect();
        intervals.sort_unstable();
        let mut merged: Vec<Interval> = Vec::new();
        for (start, end) in intervals {
            match merged.last_mut() {
                Some(last) if start <= last.end => last.end = last.end.max(end),
                last => {
                    let busy_before = last.map_or(Nanos::ZERO, |last| last.busy_until(start));
                    merged.push(Interval {
                        start,
                        end,
                        busy_before,
                    });
                }
            }
        }
        Self(merged)
    }

    pub fn total(&self) -> Nanos {
        self.before(Nanos(i64::MAX))
    }

    /// How much of the time from `start` to `end` was busy.
    pub fn between(&self, start: Nanos, end: Nanos) -> Nanos {
        self.before(end) - self.before(start)
    }

    pub fn contains(&self, time: Nanos) -> bool {
        self.between(time, time + Nanos(1)) > Nanos::ZERO
    }

    pub fn intervals(&self) -> impl Iterator<Item = Range<Nanos>> {
        self.0.iter().map(|interval| interval.start..interval.end)
    }

    /// The start and the end of each pause between two intervals.
    pub fn gaps(&self) -> impl Iterator<Item = (Nanos, Nanos)> {
        self.0.windows(2).map(|pair| (pair[0].end, pair[1].start))
    }

    fn before(&self, time: Nanos) -> Nanos {
        let n_begun = self.0.partition_point(|interval| interval.start <= time);
        self.0[..n_begun]
            .last()
            .map_or(Nanos::ZERO, |last| last.busy_until(time))
    }
}

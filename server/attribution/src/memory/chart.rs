//! The memory in use over the step that holds the peak, divided among the functions that made it.

use std::cmp::Reverse;

use foldhash::HashMap;
use hotfuse_profile::Nanos;
use indexmap::IndexSet;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Blocks;
use crate::ledger::ChargeId;

/// The step is cut into this many slices, each of which is shown at its fullest and its last moment.
const N_SLICES: f64 = 200.0;
const MAX_FUNCTIONS: usize = 7;

#[derive(Debug, Serialize, Deserialize)]
pub struct MemoryChart {
    /// The host's time that the chart spans.
    pub duration: Nanos,
    /// The moments that are shown, as fractions of the duration. Each lasts until the next.
    pub moments: Vec<f64>,
    /// The index of the peak in `moments`.
    pub peak_idx: usize,
    /// The bands from the bottom up.
    pub bands: Vec<Band>,
    /// Where each backward pass starts and ends, as fractions of the duration.
    pub backward_passes: Vec<(f64, f64)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Band {
    pub holder: Holder,
    /// The bytes at each moment.
    pub bytes: Vec<u64>,
}

/// What made the blocks of one band.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Holder {
    Earlier,
    Function(String),
    OtherFunctions,
    /// Operators that have no place in the checked files.
    Unplaced,
    OutsideOperators,
}

impl Blocks<'_> {
    pub(super) fn chart(&self, holder_of: impl Fn(ChargeId) -> Holder) -> MemoryChart {
        let (start, end) = self.window();
        let fraction = |time: Nanos| (time - start).share_of(end - start).clamp(0.0, 1.0);
        let shown = self.shown_changes(start, end, fraction);

        let mut holders = IndexSet::from([Holder::Earlier]);
        let mut of_charge = HashMap::default();
        let mut band_of = |block_idx: usize| match self.makers[block_idx] {
            Some(maker) => *of_charge
                .entry(maker.charge)
                .or_insert_with(|| holders.insert_full(holder_of(maker.charge)).0),
            None if self.ledger.covers(self.changes[block_idx].time) => {
                holders.insert_full(Holder::OutsideOperators).0
            }
            None => 0,
        };
        let mut levels = vec![self.profile.memory.earlier_bytes.unwrap_or(0)];
        // If no change precedes the step, the chart opens with what was there before the recording.
        let opening = (self.changes[0].time >= start).then(|| levels.clone());
        let mut samples = Vec::from_iter(opening);
        let n_opening = samples.len();
        let mut n_applied = 0;
        for &last in &shown {
            for change_idx in n_applied..=last {
                let change = &self.changes[change_idx];
                let block_idx = if change.bytes > 0 {
                    Some(change_idx)
                } else {
                    change.partner()
                };
                let band = block_idx.map_or(0, &mut band_of);
                levels.resize(levels.len().max(band + 1), 0);
                levels[band] = levels[band].saturating_add_signed(change.bytes);
            }
            n_applied = last + 1;
            samples.push(levels.clone());
        }

        let bands = holders.into_iter().enumerate().map(|(band, holder)| Band {
            holder,
            bytes: samples
                .iter()
                .map(|levels| levels.get(band).copied().unwrap_or(0))
                .collect(),
        });
        let passes = self
            .passes
            .iter()
            .map(|pass| (fraction(pass.time.start), fraction(pass.time.end)));
        MemoryChart {
            duration: end - start,
            moments: std::iter::repeat_n(0.0, n_opening)
                .chain(
                    shown
                        .iter()
                        .map(|&change_idx| fraction(self.changes[change_idx].time)),
                )
                .collect(),
            peak_idx: n_opening
                + shown.partition_point(|&change_idx| change_idx < self.peak.change_idx),
            bands: merge_small_functions(bands.collect()),
            backward_passes: passes.filter(|(from, to)| from < to).collect(),
        }
    }

    /// The step that holds the peak, or else all the time in which memory changed.
    fn window(&self) -> (Nanos, Nanos) {
        let time = |change_idx: usize| self.changes[change_idx].time;
        match self.profile.step_at(time(self.peak.change_idx)) {
            Some(step) => (step.start, step.end),
            None => (time(0), time(self.changes.len() - 1)),
        }
    }

    /// The indices of the changes after which the chart takes a sample, in order.
    fn shown_changes(
        &self,
        start: Nanos,
        end: Nanos,
        fraction: impl Fn(Nanos) -> f64,
    ) -> Vec<usize> {
        let n_before = self.changes.partition_point(|change| change.time < start);
        let totals = self.profile.memory.totals().enumerate().skip(n_before);
        let inside = totals.take_while(|&(change_idx, _)| self.changes[change_idx].time <= end);
        let slices = inside.chunk_by(|&(change_idx, _)| {
            (fraction(self.changes[change_idx].time) * N_SLICES) as usize
        });

        let mut shown = vec![self.peak.change_idx];
        shown.extend(n_before.checked_sub(1));
        for (_, slice) in &slices {
            let slice = slice.collect_vec();
            let fullest = slice.iter().max_by_key(|(_, total)| total);
            shown.extend(
                fullest
                    .into_iter()
                    .chain(slice.last())
                    .map(|&(change_idx, _)| change_idx),
            );
        }
        shown.into_iter().sorted().dedup().collect()
    }
}

/// Keeps the largest functions apart, joins the others, and drops the bands that stay empty.
fn merge_small_functions(mut bands: Vec<Band>) -> Vec<Band> {
    let height = |band: &Band| band.bytes.iter().copied().max().unwrap_or(0);
    bands.retain(|band| height(band) > 0);
    bands.sort_by_key(|band| Reverse(height(band)));
    let (mut functions, mut others): (Vec<_>, Vec<_>) = bands
        .into_iter()
        .partition(|band| matches!(band.holder, Holder::Function(_)));

    let small = functions.split_off(MAX_FUNCTIONS.min(functions.len()));
    let sum = |a: Vec<u64>, b: Vec<u64>| {
        a.into_iter()
            .zip(b)
            .map(|(a, b)| a.saturating_add(b))
            .collect()
    };
    others.extend(
        small
            .into_iter()
            .map(|band| band.bytes)
            .reduce(sum)
            .map(|bytes| Band {
                holder: Holder::OtherFunctions,
                bytes,
            }),
    );
    others.sort_by(|a, b| a.holder.cmp(&b.holder));
    let n_below = others
        .iter()
        .filter(|band| band.holder == Holder::Earlier)
        .count();
    others.splice(n_below..n_below, functions);
    others
}

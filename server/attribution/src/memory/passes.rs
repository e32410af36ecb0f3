//! Finds the backward passes, and the blocks that the forward pass left for each.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use hotfuse_profile::{Nanos, Profile, SpanKind};
use itertools::Itertools;

use super::Blocks;
use crate::cost::Footprint;
use crate::ledger::{ChargeId, Ledger};

/// One backward pass.
pub(super) struct Pass {
    pub(super) time: Range<Nanos>,
    /// Where its forward pass began at the earliest: after the step's start, and the previous pass.
    forward_start: Option<Nanos>,
    /// Autograd's number for the pass's first node, which is the loss's.
    first_node: Option<u32>,
}

/// The backward passes in time order. A pass lasts until the model's thread calls an operator again.
pub(super) fn find(profile: &Profile, ledger: &Ledger) -> Vec<Pass> {
    let charged = || {
        ledger
            .spans()
            .map(|(id, charge)| (profile.span(id), charge))
    };
    let nodes = || {
        charged()
            .map(|(span, _)| span)
            .filter(|span| span.kind == SpanKind::Backward)
    };
    let model_threads: HashSet<_> = nodes()
        .filter_map(|node| Some(profile.span(node.forward()?).thread()))
        .collect();
    let calls = charged()
        .filter(|(span, charge)| {
            ledger.charges[charge.index()].call.is_some() && model_threads.contains(&span.thread())
        })
        .map(|(span, _)| span.start)
        .sorted_unstable()
        .collect_vec();
    let n_calls_before = |time| calls.partition_point(|&start| start < time);

    let mut passes: Vec<Pass> = Vec::new();
    for node in nodes().sorted_by_key(|node| node.start) {
        match passes.last_mut() {
            Some(pass) if n_calls_before(node.start) <= n_calls_before(pass.time.end) => {
                pass.time.end = pass.time.end.max(node.end());
                pass.first_node = pass.first_node.or(node.sequence());
            }
            previous => {
                let step_start = profile.step_at(node.start).map(|step| step.start);
                let forward_start = step_start.max(previous.map(|pass| pass.time.end));
                passes.push(Pass {
                    time: node.start..node.end(),
                    forward_start,
                    first_node: node.sequence(),
                });
            }
        }
    }
    passes
}

impl Blocks<'_> {
    /// The blocks of forward operators that are alive when `pass` starts. A block is saved if the
    /// pass releases it, or if the recorder found it among autograd's saved tensors.
    pub(super) fn kept_for(&self, pass: &Pass) -> Vec<(ChargeId, Footprint)> {
        let n_before = |time| self.changes.partition_point(|change| change.time < time);
        let start = n_before(pass.time.start);
        let end = self
            .changes
            .partition_point(|change| change.time <= pass.time.end)
            .max(start);
        let is_forward =
            |&block_idx: &usize| self.makers[block_idx].is_some_and(|maker| !maker.is_backward);

        // A pipeline runs other passes between a forward pass and its backward pass, so a released
        // block may be of any age.
        let released = (start..end).filter_map(|change_idx| self.changes[change_idx].partner());
        let mut saved = released
            .filter(|&block_idx| block_idx < start)
            .filter(is_forward)
            .collect_vec();
        let mut survivors = (pass.forward_start.map_or(0, n_before)..start)
            .filter(|&block_idx| self.is_alive(block_idx, end.saturating_sub(1)))
            .filter(is_forward)
            .map(|block_idx| (self.size(block_idx).div_ceil(GRAIN), block_idx))
            .into_group_map()
            .into_iter()
            .collect();
        saved.extend(self.take_outliving(pass, &mut survivors));

        let saved = saved.into_iter().map(|block_idx| (block_idx, true));
        let unsaved = survivors
            .into_values()
            .flatten()
            .map(|block_idx| (block_idx, false));
        let footprint = |(block_idx, is_saved): (usize, bool)| {
            let at_backward = self.size(block_idx);
            let footprint = Footprint {
                at_backward,
                saved: if is_saved { at_backward } else { 0 },
                ..Footprint::default()
            };
            Some((self.makers[block_idx]?.charge, footprint))
        };
        saved.chain(unsaved).filter_map(footprint).collect()
    }

    /// Takes the saved tensors out of `survivors`, which are grouped by their size in grains. The
    /// recorder saw those tensors in an earlier step, so it knows their sizes but not their addresses.
    fn take_outliving(&self, pass: &Pass, survivors: &mut HashMap<u64, Vec<usize>>) -> Vec<usize> {
        let n_later_nodes = |block_idx: usize| {
            let operator = self.ledger.span_of(self.makers[block_idx]?.charge)?;
            pass.first_node?
                .checked_sub(self.profile.span(operator).sequence()?)
        };
        let mut taken = Vec::new();
        for tensor in &self.profile.memory.outliving {
            let Some(alike) = survivors.get_mut(&tensor.n_bytes.div_ceil(GRAIN)) else {
                continue;
            };
            let distance =
                |&&block_idx: &&usize| match (n_later_nodes(block_idx), tensor.n_later_nodes) {
                    (Some(own), Some(wanted)) => own.abs_diff(wanted),
                    (None, None) => 0,
                    _ => u32::MAX,
                };
            let difference = |block_idx: &&usize| {
                (
                    self.size(**block_idx).abs_diff(tensor.n_bytes),
                    distance(block_idx),
                )
            };
            if let Some(position) = alike.iter().position_min_by_key(difference) {
                taken.push(alike.swap_remove(position));
            }
        }
        taken
    }
}

/// A device's allocator rounds sizes up to a multiple of this many bytes.
const GRAIN: u64 = 512;

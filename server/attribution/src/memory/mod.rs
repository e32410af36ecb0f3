//! Books each block of memory on the charge that allocated it.

mod chart;
mod passes;

use std::hash::Hash;

use foldhash::HashMap;
use hotfuse_profile::{MemoryChange, Peak, Profile, SpanKind};
use serde::{Deserialize, Serialize};

pub use self::chart::{Band, Holder, MemoryChart};
use crate::cost::Footprint;
use crate::ledger::{ChargeId, Ledger};

/// What the peak is made of. The operators' `at_peak`, `outside_operators`, `earlier` and
/// `unrecorded` add up to `peak`.
#[derive(Debug, Serialize, Deserialize)]
pub struct MemoryAccount {
    pub peak: u64,
    /// What all operators allocated, whether or not they have a place in the source.
    pub operators: Footprint,
    /// The bytes at the peak that were allocated while no operator ran.
    pub outside_operators: u64,
    /// The bytes at the peak from before the recording. `None` where the profile cannot show them.
    pub earlier: Option<u64>,
    /// The bytes that the allocator's own peak has beyond its recorded blocks.
    pub unrecorded: u64,
    /// The number of the step that holds the peak.
    pub step: Option<u64>,
    pub is_peak_in_backward: bool,
    pub chart: MemoryChart,
}

/// The most bytes that tensors held on one device, or on the host in a run without a device.
pub fn peak_memory(profile: &Profile, ledger: &Ledger) -> Option<u64> {
    let signals = &profile.signals;
    let Some(recorded) = profile.memory.peak(|time| ledger.covers(time)) else {
        let on_host = signals
            .peak_host_memory
            .filter(|_| !ledger.totals.has_kernels);
        return signals.peak_device_memory.or(on_host);
    };
    // The allocator's own figure is for the whole recording.
    let has_all_steps = ledger.totals.n_steps == profile.steps.len();
    signals
        .peak_device_memory
        .filter(|_| has_all_steps)
        .max(Some(recorded.n_bytes))
}

/// A profile's blocks, each with the charge that allocated it.
pub(crate) struct Blocks<'a> {
    profile: &'a Profile,
    ledger: &'a Ledger,
    changes: &'a [MemoryChange],
    /// One entry for each change, which is `None` for a release and for a block without a charge.
    makers: Vec<Option<Maker>>,
    peak: Peak,
    passes: Vec<passes::Pass>,
}

#[derive(Clone, Copy)]
struct Maker {
    charge: ChargeId,
    is_backward: bool,
}

impl<'a> Blocks<'a> {
    /// Returns `None` for a profile without allocations.
    pub(crate) fn new(profile: &'a Profile, ledger: &'a Ledger) -> Option<Self> {
        let peak = profile.memory.peak(|time| ledger.covers(time))?;
        let changes = &profile.memory.changes;
        Some(Self {
            profile,
            ledger,
            changes,
            makers: changes
                .iter()
                .map(|change| maker(profile, ledger, change))
                .collect(),
            peak,
            passes: passes::find(profile, ledger),
        })
    }

    /// The footprint of each group of charges. The figures about the backward pass are those of the
    /// group's largest pass, since the passes of a step need not be alive together.
    pub(crate) fn footprints<K: Copy + Eq + Hash>(
        &self,
        group: impl Fn(ChargeId) -> K,
    ) -> HashMap<K, Footprint> {
        let mut footprints: HashMap<K, Footprint> = HashMap::default();
        for (change_idx, maker) in self.alive_at_peak() {
            let Some(maker) = maker else { continue };
            let at_peak = self.size(change_idx);
            *footprints.entry(group(maker.charge)).or_default() += Footprint {
                at_peak,
                at_peak_from_backward: if maker.is_backward { at_peak } else { 0 },
                ..Footprint::default()
            };
        }
        for pass in &self.passes {
            let mut in_pass: HashMap<K, Footprint> = HashMap::default();
            for (charge, footprint) in self.kept_for(pass) {
                *in_pass.entry(group(charge)).or_default() += footprint;
            }
            for (key, more) in in_pass {
                let footprint = footprints.entry(key).or_default();
                footprint.saved = footprint.saved.max(more.saved);
                footprint.at_backward = footprint.at_backward.max(more.at_backward);
            }
        }
        footprints
    }

    /// Divides the peak. `operators` is the sum of all [footprints](Self::footprints), and `holder`
    /// names the band of the chart that a charge belongs to.
    pub(crate) fn account(
        &self,
        operators: Footprint,
        holder: impl Fn(ChargeId) -> Holder,
    ) -> MemoryAccount {
        let profile = self.profile;
        let time = self.changes[self.peak.change_idx].time;
        let peak = peak_memory(profile, self.ledger).unwrap_or(self.peak.n_bytes);
        let outside_operators = self
            .alive_at_peak()
            .filter(|&(change_idx, maker)| {
                maker.is_none() && self.ledger.covers(self.changes[change_idx].time)
            })
            .fold(0, |sum: u64, (change_idx, _)| {
                sum.saturating_add(self.size(change_idx))
            });
        let earlier = self
            .peak
            .n_bytes
            .saturating_sub(operators.at_peak.saturating_add(outside_operators));
        MemoryAccount {
            peak,
            operators,
            outside_operators,
            earlier: (earlier > 0 || profile.memory.earlier_bytes.is_some()).then_some(earlier),
            unrecorded: peak - self.peak.n_bytes,
            step: profile.step_at(time).map(|step| step.number),
            is_peak_in_backward: self.passes.iter().any(|pass| pass.time.contains(&time)),
            chart: self.chart(holder),
        }
    }

    fn size(&self, change_idx: usize) -> u64 {
        self.changes[change_idx].bytes.unsigned_abs()
    }

    /// Whether the change `block_idx` is an allocation that is still alive after the change `moment`.
    fn is_alive(&self, block_idx: usize, moment: usize) -> bool {
        let change = &self.changes[block_idx];
        change.bytes > 0 && change.partner().is_none_or(|release| release > moment)
    }

    fn alive_at_peak(&self) -> impl Iterator<Item = (usize, Option<Maker>)> {
        let moment = self.peak.change_idx;
        let alive = (0..=moment).filter(move |&block_idx| self.is_alive(block_idx, moment));
        alive.map(|block_idx| (block_idx, self.makers[block_idx]))
    }
}

fn maker(profile: &Profile, ledger: &Ledger, change: &MemoryChange) -> Option<Maker> {
    let mut charge = ledger.charge_around(profile, change.span()?)?;
    let span = ledger.span_of(charge)?;

    // A compiled graph allocates a buffer just before the launch that first writes to it.
    if profile.span(span).kind == SpanKind::Compiled {
        let inside = (charge.index() + 1..)
            .map(ChargeId::new)
            .map_while(|next| Some((next, ledger.span_of(next)?)));
        let mut inside = inside.take_while(|&(_, launch)| profile.encloses(span, launch));
        if let Some((next, _)) =
            inside.find(|&(_, launch)| profile.span(launch).start >= change.time)
        {
            charge = next;
        }
    }
    Some(Maker {
        charge,
        is_backward: ledger.charges[charge.index()].call.is_none(),
    })
}

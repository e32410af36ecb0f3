//! A profile as a check sees it: the kernels and events of the chosen steps.

use std::cmp::Reverse;
use std::hash::Hash;

use hotfuse_attribution::{
    ChargeId, Cost, KernelCharge, Ledger, Part, Timeline, is_product_kernel,
};
use hotfuse_profile::{
    BuiltFor, Collective, Core, Counter, Details, Device, HostEvent, HostEventKind, MeanCounters,
    Nanos, Profile, StoredTensor, Task,
};
use indexmap::IndexMap;
use itertools::Itertools;

use crate::diagnosis::Occurrence;
use crate::wording::{TotalsWording, percent};
use crate::{Breakdown, Diagnosis, FusibleSequence, Missing, RankSummary, Severity, sequences};

pub(crate) struct Evidence<'a> {
    pub(crate) profile: &'a Profile,
    pub(crate) ledger: &'a Ledger,
    pub(crate) ranks: &'a [RankSummary],
    /// The kernels of the chosen steps, in the order in which they started.
    pub(crate) kernels: Vec<Kernel<'a>>,
    pub(crate) breakdown: Option<Breakdown>,
    pub(crate) timeline: Timeline,
    pub(crate) sequences: Vec<FusibleSequence>,
}

#[derive(Clone, Copy)]
pub(crate) struct Kernel<'a> {
    pub(crate) task: &'a Task,
    pub(crate) details: &'a Details,
    pub(crate) task_idx: usize,
    pub(crate) charge: ChargeId,
}

/// Kernels that a check treats as one.
pub(crate) struct Group<'a> {
    pub(crate) first: Kernel<'a>,
    pub(crate) kernels: Vec<Kernel<'a>>,
    pub(crate) time: Nanos,
    pub(crate) counters: MeanCounters,
}

impl<'a> Evidence<'a> {
    pub(super) fn new(profile: &'a Profile, ledger: &'a Ledger, ranks: &'a [RankSummary]) -> Self {
        let kernel = |&KernelCharge { task_idx, charge }| Kernel {
            task: &profile.tasks[task_idx],
            details: profile.details.get(task_idx).unwrap_or(&Details::UNKNOWN),
            task_idx,
            charge,
        };
        let kernels = ledger
            .kernels()
            .iter()
            .map(kernel)
            .sorted_by_key(|kernel| kernel.task.start)
            .collect();
        let mut evidence = Self {
            profile,
            ledger,
            ranks,
            kernels,
            breakdown: Breakdown::new(profile, ledger),
            timeline: Timeline::new(profile, ledger),
            sequences: Vec::new(),
        };
        evidence.sequences = sequences::find(&evidence);
        evidence
    }

    pub(crate) fn is_ascend(&self) -> bool {
        self.profile.device == Device::Ascend
    }

    /// The kernel's type, such as `MatMulV2`.
    pub(crate) fn family(&self, kernel: &Kernel<'_>) -> &'a str {
        self.profile.text(kernel.task.family)
    }

    pub(crate) fn is_product(&self, kernel: &Kernel<'_>) -> bool {
        kernel.ran_on(&[Core::Cube, Core::MixedCube]) || is_product_kernel(self.family(kernel))
    }

    pub(crate) fn inputs(&self, kernel: &Kernel<'_>) -> Vec<StoredTensor> {
        self.profile.tensors(kernel.details.inputs)
    }

    pub(crate) fn outputs(&self, kernel: &Kernel<'_>) -> Vec<StoredTensor> {
        self.profile.tensors(kernel.details.outputs)
    }

    /// Names a kernel and its inputs: `MatMulV2 on float[32, 4096], float[1000, 4096]`.
    pub(crate) fn title(&self, kernel: &Kernel<'_>) -> String {
        const MAX_LISTED: usize = 4;
        let inputs = self
            .inputs(kernel)
            .into_iter()
            .filter(|tensor| !tensor.dtype.is_empty())
            .collect_vec();
        let listed = inputs.iter().take(MAX_LISTED).join(", ");
        match inputs.len().saturating_sub(MAX_LISTED) {
            _ if inputs.is_empty() => format!("`{}`", self.family(kernel)),
            0 => format!("`{}` on {listed}", self.family(kernel)),
            n_more => format!("`{}` on {listed} and {n_more} more", self.family(kernel)),
        }
    }

    /// Groups the kernels for which `passes` holds, by name and tensors, the most expensive group
    /// first. Only Ascend's profiles record a kernel's tensors, so other devices give no groups.
    pub(crate) fn groups(&self, passes: impl Fn(&Kernel<'a>) -> bool) -> Vec<Group<'a>> {
        self.groups_by(passes, |kernel| {
            (
                kernel.task.name,
                kernel.details.inputs,
                kernel.details.outputs,
            )
        })
    }

    /// Groups kernels as [`Self::groups`] does, but by a key that the caller chooses.
    pub(crate) fn groups_by<K: Hash + Eq>(
        &self,
        passes: impl Fn(&Kernel<'a>) -> bool,
        key: impl Fn(&Kernel<'a>) -> K,
    ) -> Vec<Group<'a>> {
        let mut groups = IndexMap::new();
        for &kernel in self
            .kernels
            .iter()
            .filter(|kernel| self.is_ascend() && passes(kernel))
        {
            let group = groups.entry(key(&kernel)).or_insert_with(|| Group {
                first: kernel,
                kernels: Vec::new(),
                time: Nanos::ZERO,
                counters: MeanCounters::default(),
            });
            group.kernels.push(kernel);
            group.time += kernel.task.duration;
            group.counters.add(&kernel.details.counters);
        }
        groups
            .into_values()
            .sorted_by_key(|group| Reverse(group.time))
            .collect()
    }

    /// A diagnosis with one occurrence for each kernel of the group.
    pub(crate) fn diagnosis(
        &self,
        group: &Group<'_>,
        severity: Severity,
        subject: String,
    ) -> Diagnosis {
        let occurrences = group
            .kernels
            .iter()
            .map(|kernel| self.occurrence(std::slice::from_ref(kernel)));
        let shapes = group.kernels.iter().unique_by(|kernel| {
            (
                kernel.task.family,
                kernel.details.inputs,
                kernel.details.outputs,
            )
        });
        Diagnosis {
            kernels: shapes.map(|kernel| kernel.task_idx).collect(),
            ..Diagnosis::new(severity, subject).occurring(occurrences)
        }
    }

    pub(crate) fn occurrence(&self, kernels: &[Kernel<'_>]) -> Occurrence {
        let cost = |kernel: &Kernel<'_>| {
            Cost::of_task(kernel.task, self.ledger.is_backward(kernel.charge))
        };
        Occurrence {
            charges: kernels.iter().map(|kernel| kernel.charge).dedup().collect(),
            cost: kernels.iter().map(cost).sum(),
        }
    }

    /// Fails with `missing` if the profile is from Ascend and has kernels, but `has_it` holds for
    /// none of them.
    pub(crate) fn needs(
        &self,
        missing: Missing,
        has_it: impl Fn(&Details) -> bool,
    ) -> Result<(), Missing> {
        missing.unless(
            !self.is_ascend()
                || self.kernels.is_empty()
                || self.kernels.iter().any(|kernel| has_it(kernel.details)),
        )
    }

    pub(crate) fn needs_cores(&self) -> Result<(), Missing> {
        self.needs(Missing::Cores, |details| details.core.is_some())
    }

    pub(crate) fn needs_shapes(&self) -> Result<(), Missing> {
        self.needs(Missing::Shapes, |details| details.inputs.has_shapes())
    }

    pub(crate) fn needs_counters(&self, counters: &[Counter]) -> Result<(), Missing> {
        counters.iter().try_for_each(|&counter| {
            self.needs(Missing::Counters, |details| {
                details.counters.get(counter).is_some()
            })
        })
    }

    pub(crate) fn needs_host(&self) -> Result<(), Missing> {
        Missing::Trace.unless(self.profile.has_timeline && self.profile.spans().len() > 0)
    }

    pub(crate) fn needs_runtime_calls(&self) -> Result<(), Missing> {
        Missing::RuntimeCalls.unless(
            !self.is_ascend()
                || self
                    .profile
                    .signals
                    .events
                    .iter()
                    .any(|event| event.kind.is_runtime_call()),
        )
    }

    pub(crate) fn needs_start_times(&self) -> Result<(), Missing> {
        Missing::StartTimes.unless(self.profile.has_start_times)
    }

    /// Whether the profile says how its kernels were built, and all were built for any shape.
    pub(crate) fn is_dynamic(&self) -> bool {
        let mut recorded = self
            .kernels
            .iter()
            .filter_map(|kernel| kernel.details.built_for);
        recorded.all_equal_value() == Ok(BuiltFor::AnyShape)
    }

    pub(crate) fn communicates(&self) -> bool {
        self.ledger.totals.whole.communication > Nanos::ZERO
    }

    pub(crate) fn collectives(&self) -> Result<Vec<&'a Collective>, Missing> {
        let recorded = self.profile.signals.collectives.as_ref();
        Missing::Collectives
            .unless(recorded.is_some() || !self.is_ascend() || !self.communicates())?;
        Ok(recorded
            .into_iter()
            .flatten()
            .filter(|collective| self.ledger.covers_on_device(collective.start))
            .collect())
    }

    pub(crate) fn events(&self, is_wanted: impl Fn(HostEventKind) -> bool) -> Vec<&'a HostEvent> {
        let events = self.profile.signals.events.iter();
        events
            .filter(|event| is_wanted(event.kind) && self.ledger.covers(event.start))
            .collect()
    }

    /// The time from the first thing that the chosen steps did to the last.
    pub(crate) fn wall_time(&self) -> Nanos {
        if let Some(account) = self
            .timeline
            .account
            .filter(|_| !self.timeline.steps.is_empty())
        {
            return account.total();
        }
        let spans = || self.profile.roots().map(|id| self.profile.span(id));
        let on_host =
            || Some(spans().map(|span| span.end()).max()? - spans().map(|span| span.start).min()?);
        let steps: Nanos = self
            .profile
            .steps
            .iter()
            .filter(|step| self.ledger.covers(step.start))
            .map(|step| step.end - step.start)
            .sum();
        let on_device = self
            .breakdown
            .map(|breakdown| breakdown.total())
            .unwrap_or_default();
        on_device.max(if steps > Nanos::ZERO {
            steps
        } else {
            on_host().unwrap_or_default()
        })
    }

    /// The wall time of one part of the steps. Zero if the profile has no account of them.
    pub(crate) fn time_in(&self, part: Part) -> Nanos {
        self.timeline
            .account
            .map(|account| account[part])
            .unwrap_or_default()
    }

    /// Judges a problem that held the run up for `time`. Returns its severity, and words such as
    /// `12.0 ms per step, 8% of the run`.
    pub(crate) fn delay(&self, time: Nanos) -> (Severity, String) {
        const WARNING_SHARE: f64 = 0.05;
        let totals = self.ledger.totals;
        let share = time.share_of(self.wall_time().max(time));
        let severity = if share >= WARNING_SHARE {
            Severity::Warning
        } else {
            Severity::Information
        };
        let words = format!(
            "{} {}, {} of the run",
            totals.per_step(time),
            totals.period(),
            percent(share)
        );
        (severity, words)
    }
}

impl Kernel<'_> {
    pub(crate) fn ran_on(&self, cores: &[Core]) -> bool {
        self.details.core.is_some_and(|core| cores.contains(&core))
    }

    pub(crate) fn end(&self) -> Nanos {
        self.task.end()
    }
}

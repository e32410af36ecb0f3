//! A profile as a check sees it: the chosen step's kernels and events, or the reason why it has none.

use std::cmp::Reverse;
use std::hash::Hash;

use hotfuse_attribution::{Cost, Ledger, Part, Timeline, is_product_kernel};
use hotfuse_profile::{
    Collective, Core, Counter, Details, Device, HostEvent, HostEventKind, MeanCounters, Nanos,
    Profile, StoredTensor, Task,
};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::breakdown::{Breakdown, RankSummary};
use super::sequences::{self, FusibleSequence};
use super::{Diagnosis, Occurrence};
use crate::finding::Severity;

pub(crate) struct Evidence<'a> {
    pub(crate) profile: &'a Profile,
    pub(crate) ledger: &'a Ledger,
    pub(crate) ranks: &'a [RankSummary],
    /// In the order in which they started.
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
    pub(crate) charge_idx: usize,
}

/// Kernels that a check treats as one.
pub(crate) struct Group<'a> {
    pub(crate) first: Kernel<'a>,
    pub(crate) kernels: Vec<Kernel<'a>>,
    pub(crate) time: Nanos,
    pub(crate) counters: MeanCounters,
}

/// Why a check cannot be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Missing {
    Cores,
    Shapes,
    Counters,
    States,
    StaticShapes,
    CoreCounts,
    Trace,
    RuntimeCalls,
    Collections,
    Frequencies,
    Environment,
    Collectives,
    Transfers,
    Ranks,
    StartTimes,
}

impl Missing {
    /// The cause, and how to record what is missing.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Cores => {
                "the profile does not say which core ran each kernel; record with `profiler_level=ProfilerLevel.Level1`, and keep kernel_details.csv"
            }
            Self::Shapes => {
                "the profile has no shapes; record with `record_shapes=True`, and on Ascend with `profiler_level=ProfilerLevel.Level1`"
            }
            Self::Counters => {
                "the profile lacks their pipe counters; record with `profiler_level=ProfilerLevel.Level1` and `aic_metrics=AiCMetrics.PipeUtilization`"
            }
            Self::States => {
                "the profile has no `OP State` column; record with CANN 8 or later and `profiler_level=ProfilerLevel.Level1`"
            }
            Self::StaticShapes => {
                "the kernels were built for any shape, and these apply only to those that were compiled for one"
            }
            Self::CoreCounts => {
                "the profile lacks block dims or the chip's core counts; record with `profiler_level=ProfilerLevel.Level1`, and keep the `PROF_*` folder"
            }
            Self::Trace => "the profile has no host events; keep trace_view.json beside the tables",
            Self::RuntimeCalls => {
                "the profile has no calls into CANN; record with `profiler_level=ProfilerLevel.Level1`, and keep trace_view.json"
            }
            Self::Collections => {
                "the profile has no garbage collections; they are recorded only with `gc_detect_threshold=1`"
            }
            Self::Frequencies => {
                "the profile has no AI Core frequency; an A2 chip or later records it, in trace_view.json"
            }
            Self::Environment => "the profile has no environment; keep profiler_metadata.json",
            Self::Collectives => {
                "the profile has no summary of communication; record with `profiler_level=ProfilerLevel.Level1`, and keep communication.json"
            }
            Self::Transfers => {
                "the profile has no HCCL tasks; record with `profiler_level=ProfilerLevel.Level1`, and keep trace_view.json"
            }
            Self::Ranks => {
                "only one rank was read; name the folder that holds them all, and leave `rank` unset"
            }
            Self::StartTimes => {
                "the kernels' start times are rounded or missing, as when a spreadsheet has saved the table; use the profiler's own file"
            }
        }
    }

    pub(crate) fn unless(self, is_recorded: bool) -> Result<(), Self> {
        is_recorded.then_some(()).ok_or(self)
    }
}

impl<'a> Evidence<'a> {
    pub(super) fn new(profile: &'a Profile, ledger: &'a Ledger, ranks: &'a [RankSummary]) -> Self {
        let kernel = |&(task_idx, charge_idx): &(usize, usize)| Kernel {
            task: &profile.tasks[task_idx],
            details: profile.details.get(task_idx).unwrap_or(&Details::UNKNOWN),
            task_idx,
            charge_idx,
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

    /// `MatMulV2 on float[32, 4096], float[1000, 4096]`.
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

    /// Those of Ascend's kernels that pass, by name and tensors. The dearest group is first.
    pub(crate) fn groups(&self, passes: impl Fn(&Kernel<'a>) -> bool) -> Vec<Group<'a>> {
        self.groups_by(passes, |kernel| {
            (
                kernel.task.name,
                kernel.details.inputs,
                kernel.details.outputs,
            )
        })
    }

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
            Cost::of_task(kernel.task, self.ledger.is_backward(kernel.charge_idx))
        };
        Occurrence {
            charges: kernels
                .iter()
                .map(|kernel| kernel.charge_idx)
                .dedup()
                .collect(),
            cost: kernels.iter().map(cost).sum(),
        }
    }

    /// Fails if an Ascend profile has this of no kernel.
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

    /// Whether kernels say how they were built, and none was for one shape.
    pub(crate) fn is_dynamic(&self) -> bool {
        self.kernels
            .iter()
            .filter_map(|kernel| kernel.details.is_dynamic)
            .min()
            == Some(true)
    }

    pub(crate) fn communicates(&self) -> bool {
        self.ledger.scale.whole.communication > Nanos::ZERO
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

    /// From the first thing that the chosen steps did to the last.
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

    /// Zero where the profile has no account.
    pub(crate) fn time_in(&self, part: Part) -> Nanos {
        self.timeline
            .account
            .map(|account| account[part])
            .unwrap_or_default()
    }

    /// For what held up the host this long: how grave that is, and `12.0 ms per step, 8% of the run`.
    pub(crate) fn delay(&self, time: Nanos) -> (Severity, String) {
        const GRAVE_SHARE: f64 = 0.05;
        let scale = self.ledger.scale;
        let share = time.share_of(self.wall_time().max(time));
        let words = format!(
            "{} {}, {} of the run",
            scale.per_step(time),
            scale.period(),
            percent(share)
        );
        (
            if share >= GRAVE_SHARE {
                Severity::Warning
            } else {
                Severity::Information
            },
            words,
        )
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

pub(crate) fn percent(share: f64) -> String {
    if share < 0.1 {
        format!("{:.1}%", share * 100.0)
    } else {
        format!("{:.0}%", share * 100.0)
    }
}

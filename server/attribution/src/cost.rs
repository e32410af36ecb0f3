//! Measured time, and its shares of a whole profile.

use std::iter::Sum;
use std::ops::AddAssign;

use hotfuse_profile::{Nanos, Task, TaskKind};
use serde::{Deserialize, Serialize};

/// What something cost, summed over all steps.
///
/// `forward` and `backward` are kernel time. In a profile without kernels they are host time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cost {
    pub forward: Nanos,
    pub backward: Nanos,
    /// The part of `forward` and `backward` that is communication, which is mostly waiting for
    /// other ranks.
    pub communication: Nanos,
    /// The time that the host spent in the operators.
    pub host: Nanos,
    /// The device's time in copies and fills, which are not kernels.
    pub copy: Nanos,
    /// The part of `host` during which the device had nothing to do.
    pub idle: Nanos,
    pub n_kernels: u64,
    pub n_ai_cpu_kernels: u64,
    /// How many outermost operators were called in the forward pass.
    pub n_calls: u64,
    /// The memory that the operators allocated. Unlike the times, it is not a sum over steps.
    pub memory: Footprint,
}

/// The bytes that something allocated, by how long they lived.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Footprint {
    /// Made in one forward pass, and kept by autograd for the backward pass.
    pub saved: u64,
    /// Made in one forward pass, and alive when the backward pass starts, whatever holds them.
    pub at_backward: u64,
    /// Alive when the most memory is in use.
    pub at_peak: u64,
    /// The part of `at_peak` that the backward pass made, such as gradients.
    pub at_peak_from_backward: u64,
}

impl Footprint {
    /// The bytes to rank by. Saved tensors count even if the peak comes after their release.
    pub fn weight(&self) -> u64 {
        self.at_peak.max(self.saved)
    }

    /// The bytes that outlive the forward pass although autograd does not need them.
    pub fn unsaved(&self) -> u64 {
        self.at_backward.saturating_sub(self.saved)
    }
}

impl AddAssign for Footprint {
    fn add_assign(&mut self, other: Self) {
        self.saved = self.saved.saturating_add(other.saved);
        self.at_backward = self.at_backward.saturating_add(other.at_backward);
        self.at_peak = self.at_peak.saturating_add(other.at_peak);
        self.at_peak_from_backward = self
            .at_peak_from_backward
            .saturating_add(other.at_peak_from_backward);
    }
}

impl Cost {
    pub fn of_task(task: &Task, is_backward: bool) -> Self {
        let only_if = |applies: bool| if applies { task.duration } else { Nanos::ZERO };
        let is_kernel = task.kind.is_kernel();
        Self {
            forward: only_if(is_kernel && !is_backward),
            backward: only_if(is_kernel && is_backward),
            communication: only_if(task.kind == TaskKind::Communication),
            copy: only_if(!is_kernel),
            n_kernels: is_kernel.into(),
            n_ai_cpu_kernels: (task.kind == TaskKind::AiCpu).into(),
            ..Self::default()
        }
    }

    pub fn of_communication(time: Nanos) -> Self {
        Self {
            forward: time,
            communication: time,
            ..Self::default()
        }
    }

    pub fn total(&self) -> Nanos {
        self.forward + self.backward
    }

    /// The total without communication.
    pub fn compute(&self) -> Nanos {
        self.total() - self.communication
    }

    /// The time to rank by. This time is the sum of compute time, copies and the device's idle
    /// time, because copies and idle time delay a step just as a kernel does.
    pub fn weight(&self) -> Nanos {
        self.compute() + self.copy + self.idle
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.forward += other.forward;
        self.backward += other.backward;
        self.communication += other.communication;
        self.host += other.host;
        self.copy += other.copy;
        self.idle += other.idle;
        self.n_kernels += other.n_kernels;
        self.n_ai_cpu_kernels += other.n_ai_cpu_kernels;
        self.n_calls += other.n_calls;
        self.memory += other.memory;
    }
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), |mut sum, cost| {
            sum += cost;
            sum
        })
    }
}

/// The cost of a whole profile, against which times per step and shares are computed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Totals {
    /// All cost except the backlog.
    pub whole: Cost,
    /// The tasks that were launched before the first step.
    pub backlog: Cost,
    /// The number of steps, which is zero when the run did not mark steps.
    pub n_steps: usize,
    pub has_kernels: bool,
}

impl Totals {
    /// The cost of everything in the profile, including the backlog.
    pub fn recorded(&self) -> Cost {
        [self.whole, self.backlog].into_iter().sum()
    }

    /// The time of every kernel in the file, or zero if the profile has no kernels.
    pub fn kernel_time(&self) -> Nanos {
        if self.has_kernels {
            self.recorded().total()
        } else {
            Nanos::ZERO
        }
    }

    /// The backlog in microseconds. `None` if no steps are marked, since then there is no first
    /// step.
    pub fn backlog_micros(&self) -> Option<f64> {
        (self.n_steps > 0).then(|| self.backlog.total().as_micros())
    }

    pub fn per_step(&self, time: Nanos) -> Nanos {
        Nanos(time.0 / self.n_steps.max(1) as i64)
    }

    /// The share of compute time, from 0 to 1.
    pub fn share(&self, cost: &Cost) -> f64 {
        cost.compute().share_of(self.whole.compute())
    }

    /// The share that decides whether `cost` is hot: the larger of its shares of compute time and
    /// of [`Cost::weight`].
    pub fn heat(&self, cost: &Cost) -> f64 {
        self.share(cost)
            .max(cost.weight().share_of(self.whole.weight()))
    }
}

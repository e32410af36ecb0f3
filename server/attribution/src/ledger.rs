//! What each outermost operator cost, and which forward operator each backward one is owed to.

use std::ops::Range;

use hotfuse_ops::DType;
use hotfuse_profile::{
    Argument, Device, InputsId, Nanos, Profile, SpanId, SpanKind, Step, Symbol,
    is_communication_operator,
};
use serde::{Deserialize, Serialize};

use crate::busy::BusyTimes;
use crate::cost::{Cost, Totals};

/// Every nanosecond of a profile, or of one step, in exactly one [`Charge`].
#[derive(Debug)]
pub struct Ledger {
    pub scale: Totals,
    pub(crate) charges: Vec<Charge>,
    kernels: Vec<(usize, usize)>,
    /// The span that each of the first charges stands for. The other charges are tasks without one.
    spans: Vec<SpanId>,
    /// If one step was chosen, its time on the host and its time on the device.
    windows: Option<[Range<Nanos>; 2]>,
}

/// Why an operator's cost cannot be split any further.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Label {
    Compiled,
    Graph,
}

impl Label {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Compiled => "torch.compile",
            Self::Graph => "graph replay",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Charge {
    /// `None` for a task whose launch was not recorded.
    pub(crate) owner: Option<SpanId>,
    pub(crate) op: Symbol,
    pub(crate) label: Option<Label>,
    /// The arguments, if this is a forward call.
    pub(crate) call: Option<InputsId>,
    /// For indexing, whose arguments do not show the indices.
    pub(crate) has_mask: bool,
    /// For forward code that checkpointing ran again, its span.
    pub(crate) recomputed: Option<SpanId>,
    pub(crate) cost: Cost,
}

impl Ledger {
    pub fn new(profile: &Profile, step: Option<Step>) -> Self {
        let in_step = |time: Nanos| step.is_none_or(|step| profile.step_at(time) == Some(&step));
        let mut entries = entries(profile);
        let has_kernels = profile.has_kernels();
        let busy = BusyTimes::new(profile.tasks.iter());
        for entry in &mut entries {
            let span = profile.span(entry.span);
            let cost = &mut entry.charge.cost;
            if !has_kernels {
                *(if entry.is_backward {
                    &mut cost.backward
                } else {
                    &mut cost.forward
                }) = cost.host;
                if span.kind == SpanKind::Operator
                    && is_communication_operator(profile.text(span.name))
                {
                    cost.communication = cost.host;
                }
            } else if span.kind != SpanKind::Backward && profile.has_timeline {
                cost.idle = span.duration - busy.between(span.start, span.end());
            }
        }
        entries.retain(|entry| !profile.has_timeline || in_step(profile.span(entry.span).start));

        // Collecting from the entries themselves reuses their memory.
        let units: Vec<_> = entries
            .iter()
            .map(|entry| (entry.span, entry.is_backward))
            .collect();
        let mut charges: Vec<_> = entries.into_iter().map(|entry| entry.charge).collect();
        let mut kernels = Vec::new();
        let mut backlog = Cost::default();
        for (task_idx, task) in profile.tasks.iter().enumerate() {
            if task.is_backlog && step.is_none() {
                backlog += Cost::of_task(task, false);
            }
            if task.is_backlog || !in_step(profile.launch_time(task)) {
                continue;
            }
            let launcher = task.launch.and_then(|launch| {
                let index = units
                    .partition_point(|&(span, _)| span <= launch)
                    .checked_sub(1)?;
                profile.encloses(units[index].0, launch).then_some(index)
            });
            let charge_idx = launcher.unwrap_or_else(|| {
                charges.push(Charge::new(None, task.family));
                charges.len() - 1
            });
            // Until here, such a charge is named after the runtime's call.
            let charge = &mut charges[charge_idx];
            if task.launch.is_some_and(|launch| {
                profile.device != Device::Ascend && charge.is_bare_launch(profile, launch)
            }) {
                charge.op = task.family;
            }
            charges[charge_idx].cost += Cost::of_task(task, launcher.is_some_and(|at| units[at].1));
            if task.kind.is_kernel() {
                kernels.push((task_idx, charge_idx));
            }
        }
        let whole = charges.iter().map(|charge| charge.cost).sum();
        let n_steps = if step.is_some() {
            1
        } else {
            profile.steps.len()
        };
        let tasks = || {
            kernels
                .iter()
                .map(|&(task_idx, _)| &profile.tasks[task_idx])
        };
        let on_device = || {
            Some(
                tasks().map(|task| task.start).min()?
                    ..tasks().map(|task| task.start + task.duration).max()?,
            )
        };
        let windows = step.map(|step| {
            [
                step.start..step.end.max(step.start + Nanos(1)),
                on_device().unwrap_or_default(),
            ]
        });
        let spans = units.into_iter().map(|(span, _)| span).collect();
        Self {
            scale: Totals {
                whole,
                backlog,
                n_steps,
                has_kernels,
            },
            charges,
            kernels,
            spans,
            windows,
        }
    }

    /// Whether something that the host began at `time` belongs to the chosen steps.
    pub fn covers(&self, time: Nanos) -> bool {
        self.windows
            .as_ref()
            .is_none_or(|[on_host, _]| on_host.contains(&time))
    }

    /// Likewise for the device, which runs behind.
    pub fn covers_on_device(&self, time: Nanos) -> bool {
        self.windows
            .as_ref()
            .is_none_or(|[_, on_device]| on_device.contains(&time))
    }

    pub fn is_backward(&self, charge_idx: usize) -> bool {
        self.charges[charge_idx].cost.backward > Nanos::ZERO
    }

    /// Each kernel's index among the profile's tasks, with the index of its charge.
    pub fn kernels(&self) -> &[(usize, usize)] {
        &self.kernels
    }

    /// Each forward call of an outermost operator, with the index of its charge.
    pub fn calls(&self) -> impl Iterator<Item = (SpanId, usize)> {
        self.charges
            .iter()
            .enumerate()
            .filter_map(|(index, charge)| Some((charge.call.and(charge.owner)?, index)))
    }

    /// Each outermost operator and each backward node, in span order, with the index of its charge.
    pub fn spans(&self) -> impl Iterator<Item = (SpanId, usize)> {
        self.spans.iter().copied().zip(0..)
    }

    /// The outermost operator or backward node that a charge stands for.
    pub fn span_of(&self, charge_idx: usize) -> Option<SpanId> {
        self.spans.get(charge_idx).copied()
    }

    /// The forward operator that a charge is owed to, or else its own span.
    pub fn owner_of(&self, charge_idx: usize) -> Option<SpanId> {
        self.charges[charge_idx].owner
    }

    /// Whether it is forward code that checkpointing ran again.
    pub fn is_recomputed(&self, charge_idx: usize) -> bool {
        self.charges[charge_idx].recomputed.is_some()
    }

    pub fn cost_of(&self, charge_idx: usize) -> Cost {
        self.charges[charge_idx].cost
    }

    /// Whether a compiler or a graph launched it, so that there is nothing left to fuse.
    pub fn is_compiled(&self, charge_idx: usize) -> bool {
        self.charges[charge_idx].label.is_some()
    }
}

impl Charge {
    fn new(owner: Option<SpanId>, op: Symbol) -> Self {
        Self {
            owner,
            op,
            label: None,
            call: None,
            has_mask: false,
            recomputed: None,
            cost: Cost::default(),
        }
    }

    /// Whether neither an operator nor a graph stands behind this launch.
    fn is_bare_launch(&self, profile: &Profile, launch: SpanId) -> bool {
        self.label.is_none() && self.owner == Some(launch) && self.op == profile.span(launch).name
    }
}

/// Whether a span is charged whole, whatever it holds.
pub(crate) fn is_unit(kind: SpanKind) -> bool {
    matches!(
        kind,
        SpanKind::Operator | SpanKind::Compiled | SpanKind::Launch
    )
}

struct Entry {
    span: SpanId,
    is_backward: bool,
    charge: Charge,
}

/// The backward node that is running.
#[derive(Clone, Copy)]
struct Node {
    span: SpanId,
    entry_idx: usize,
}

/// One entry for each outermost operator and each backward node, in span order, with host time only.
fn entries(profile: &Profile) -> Vec<Entry> {
    let mut entries: Vec<Entry> = Vec::new();
    let mut nodes: Vec<Node> = Vec::new();
    let mut unit = None;
    for (id, span) in profile.spans() {
        if unit.is_some_and(|unit| profile.encloses(unit, id))
            || !is_unit(span.kind) && span.kind != SpanKind::Backward
        {
            continue;
        }
        while nodes
            .pop_if(|node| !profile.encloses(node.span, id))
            .is_some()
        {}
        let node = nodes.last().copied();
        let owed_to = |node: Node| Charge {
            cost: Cost::default(),
            ..entries[node.entry_idx].charge
        };
        let mut charge = match (span.kind, node) {
            (SpanKind::Backward, _) => match (span.forward(), node) {
                (Some(forward), _) => own_charge(profile, outermost_unit(profile, forward)),
                (None, Some(wrapper)) if span.parent() == Some(wrapper.span) => owed_to(wrapper),
                (None, _) => own_charge(profile, id),
            },
            (_, Some(node)) => Charge {
                recomputed: is_recomputed(profile, id, node.span).then_some(id),
                ..owed_to(node)
            },
            (_, None) => Charge {
                call: Some(span.inputs),
                has_mask: indexes_with_mask(profile, id),
                ..own_charge(profile, id)
            },
        };
        charge.cost.host = span.duration;
        charge.cost.n_calls = charge.call.is_some().into();
        // A node keeps the host time that nothing inside it accounts for.
        if let Some(node) = node {
            let rest = &mut entries[node.entry_idx].charge.cost.host;
            *rest = (*rest - span.duration).max(Nanos::ZERO);
        }
        if span.kind == SpanKind::Backward {
            nodes.push(Node {
                span: id,
                entry_idx: entries.len(),
            });
        } else {
            unit = Some(id);
        }
        entries.push(Entry {
            span: id,
            is_backward: !nodes.is_empty(),
            charge,
        });
    }
    entries
}

/// Only the mask's dtype shows: torch has reshaped it by the time that an operator records it.
fn indexes_with_mask(profile: &Profile, id: SpanId) -> bool {
    let is_bool = |argument: &Argument| matches!(argument, Argument::Tensor(tensor) if tensor.dtype == DType::Bool);
    let takes_mask = |inner| {
        matches!(profile.name(inner), "aten::masked_fill_" | "aten::nonzero")
            && profile
                .arguments(profile.span(inner).inputs)
                .iter()
                .any(is_bool)
    };
    matches!(
        profile.name(id),
        "aten::index" | "aten::index_put_" | "aten::masked_fill_"
    ) && profile.subtree(id).any(takes_mask)
}

pub(crate) fn outermost_unit(profile: &Profile, id: SpanId) -> SpanId {
    profile
        .ancestors(id)
        .filter(|&outer| is_unit(profile.span(outer).kind))
        .last()
        .unwrap_or(id)
}

fn own_charge(profile: &Profile, id: SpanId) -> Charge {
    let span = profile.span(id);
    let is_function = |outer: &SpanId| profile.span(*outer).kind == SpanKind::Function;
    let (named_after, label) = match span.kind {
        SpanKind::Compiled => (id, Some(Label::Compiled)),
        SpanKind::Launch if profile.name(id).contains("Graph") => (id, Some(Label::Graph)),
        // A kernel launched by hand has no operator; the autograd function around it is the next best name.
        SpanKind::Launch => (profile.ancestors(id).find(is_function).unwrap_or(id), None),
        _ => (id, None),
    };
    Charge {
        label,
        ..Charge::new(Some(id), profile.span(named_after).name)
    }
}

fn is_recomputed(profile: &Profile, id: SpanId, node: SpanId) -> bool {
    let in_checkpoint = |outer: SpanId| {
        let frame = profile.frame(profile.span(outer).name);
        frame
            .and_then(|frame| frame.path.rsplit(['/', '\\']).next())
            .is_some_and(|name| name.contains("checkpoint"))
    };
    // A reentrant checkpoint's node also runs the backward pass of what it recomputed, in nodes of its own.
    profile.name(node).contains("Checkpoint")
        || profile
            .ancestors(id)
            .take_while(|&outer| outer != node)
            .any(in_checkpoint)
}

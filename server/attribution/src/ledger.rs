//! Lists what each outermost operator cost, and ties backward work to its forward operator.

use std::ops::Range;

use hotfuse_ops::DType;
use hotfuse_profile::{
    Argument, Device, InputsId, Nanos, Profile, SpanId, SpanKind, Step, Symbol, Task,
    is_communication_operator,
};
use serde::{Deserialize, Serialize};

use crate::busy::BusyTimes;
use crate::compiled::compiled_spans;
use crate::cost::{Cost, Totals};

/// The charges of a profile, or of one step. Each nanosecond of cost belongs to exactly one
/// [`Charge`].
#[derive(Debug)]
pub struct Ledger {
    pub totals: Totals,
    pub(crate) charges: Vec<Charge>,
    kernels: Vec<KernelCharge>,
    /// `spans[i]` is the span of `charges[i]`. The charges beyond the end of `spans` are for tasks
    /// whose launch was not recorded.
    spans: Vec<SpanId>,
    /// The step that the ledger is limited to, or `None` if the ledger covers the whole profile.
    chosen_step: Option<StepWindows>,
}

/// Identifies one charge of a [`Ledger`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ChargeId(u32);

impl ChargeId {
    pub(crate) fn new(index: usize) -> Self {
        Self(index as u32)
    }

    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// A kernel, and the charge that its time is part of.
#[derive(Clone, Copy, Debug)]
pub struct KernelCharge {
    /// An index into [`Profile::tasks`].
    pub task_idx: usize,
    pub charge: ChargeId,
}

/// When one step ran. The device runs behind the host, so the step has a different time range on
/// each.
#[derive(Debug)]
struct StepWindows {
    on_host: Range<Nanos>,
    on_device: Range<Nanos>,
}

impl StepWindows {
    fn new<'a>(step: Step, kernels: impl Iterator<Item = &'a Task>) -> Self {
        let on_device = kernels
            .map(|task| task.start..task.end())
            .reduce(|all, one| all.start.min(one.start)..all.end.max(one.end));
        Self {
            on_host: step.start..step.end.max(step.start + Nanos(1)),
            on_device: on_device.unwrap_or_default(),
        }
    }
}

/// What launched work that no expression called directly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Label {
    Compiled,
    Graph,
}

/// The cost of one outermost operator, one backward node, or one task without a known launch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Charge {
    /// The span whose source gets the cost. For backward work, that is the forward operator. `None`
    /// for a task whose launch was not recorded.
    pub(crate) owner: Option<SpanId>,
    pub(crate) op: Symbol,
    pub(crate) label: Option<Label>,
    /// The operator's arguments, if the charge is for a forward call.
    pub(crate) call: Option<InputsId>,
    /// Whether the operator indexes with a boolean mask, which the operator's own arguments do not
    /// show.
    pub(crate) has_mask: bool,
    /// The operator's own span, if the charge is for forward code that checkpointing ran again.
    pub(crate) recomputed: Option<SpanId>,
    /// The span of the kernel or library call itself, if a compiled graph launched it.
    pub(crate) in_graph: Option<SpanId>,
    pub(crate) cost: Cost,
}

impl Ledger {
    pub fn new(profile: &Profile, step: Option<Step>) -> Self {
        let in_step = |time: Nanos| step.is_none_or(|step| profile.step_at(time) == Some(&step));
        let mut entries = entries(profile);
        let has_kernels = profile.has_kernels();
        if !has_kernels {
            charge_host_time(profile, &mut entries);
        } else if profile.has_timeline {
            charge_idle_time(profile, &mut entries);
        }
        entries.retain(|entry| !profile.has_timeline || in_step(profile.span(entry.span).start));

        let spans: Vec<_> = entries.iter().map(|entry| entry.span).collect();
        let in_backward: Vec<_> = entries.iter().map(|entry| entry.is_backward).collect();
        // `into_iter` lets the charges reuse the entries' memory.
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
                let index = spans
                    .partition_point(|&span| span <= launch)
                    .checked_sub(1)?;
                profile.encloses(spans[index], launch).then_some(index)
            });
            let charge_idx = launcher.unwrap_or_else(|| {
                charges.push(Charge::new(None, task.family));
                charges.len() - 1
            });
            let charge = &mut charges[charge_idx];
            // A launch outside any operator is named after the runtime's function, such as
            // `cudaLaunchKernel`. The kernel's name says more.
            if profile.device != Device::Ascend
                && let Some(launch) = task.launch
                && charge.is_bare_launch(profile, launch)
            {
                charge.op = task.family;
            }
            let is_backward = launcher.is_some_and(|index| in_backward[index]);
            charge.cost += Cost::of_task(task, is_backward);
            if task.kind.is_kernel() {
                kernels.push(KernelCharge {
                    task_idx,
                    charge: ChargeId::new(charge_idx),
                });
            }
        }
        let whole = charges.iter().map(|charge| charge.cost).sum();
        let n_steps = if step.is_some() {
            1
        } else {
            profile.steps.len()
        };
        let tasks = kernels.iter().map(|kernel| &profile.tasks[kernel.task_idx]);
        let chosen_step = step.map(|step| StepWindows::new(step, tasks));
        Self {
            totals: Totals {
                whole,
                backlog,
                n_steps,
                has_kernels,
            },
            charges,
            kernels,
            spans,
            chosen_step,
        }
    }

    /// Whether something that the host began at `time` belongs to the chosen steps.
    pub fn covers(&self, time: Nanos) -> bool {
        self.chosen_step
            .as_ref()
            .is_none_or(|step| step.on_host.contains(&time))
    }

    /// Whether something that the device began at `time` belongs to the chosen steps.
    pub fn covers_on_device(&self, time: Nanos) -> bool {
        self.chosen_step
            .as_ref()
            .is_none_or(|step| step.on_device.contains(&time))
    }

    /// The name of the operator that a charge is for.
    pub fn operator(&self, charge: ChargeId) -> Symbol {
        self.charges[charge.index()].op
    }

    pub fn is_backward(&self, charge: ChargeId) -> bool {
        self.charges[charge.index()].cost.backward > Nanos::ZERO
    }

    /// The kernels of the chosen steps, in the order of the profile's tasks.
    pub fn kernels(&self) -> &[KernelCharge] {
        &self.kernels
    }

    /// Each forward call of an outermost operator outside compiled code, with its charge.
    pub fn calls(&self) -> impl Iterator<Item = (SpanId, ChargeId)> {
        self.charges()
            .filter(|(_, charge)| charge.call.is_some() && charge.label != Some(Label::Compiled))
            .filter_map(|(id, charge)| Some((charge.owner?, id)))
    }

    pub(crate) fn charges(&self) -> impl Iterator<Item = (ChargeId, &Charge)> {
        (0..).map(ChargeId).zip(&self.charges)
    }

    /// Each outermost operator and each backward node, in span order, with its charge.
    pub fn spans(&self) -> impl Iterator<Item = (SpanId, ChargeId)> {
        self.spans.iter().copied().zip((0..).map(ChargeId))
    }

    /// The outermost operator or backward node that a charge stands for.
    pub fn span_of(&self, charge: ChargeId) -> Option<SpanId> {
        self.spans.get(charge.index()).copied()
    }

    /// The charge of the innermost operator, backward node or compiled graph around `id`.
    pub(crate) fn charge_around(&self, profile: &Profile, id: SpanId) -> Option<ChargeId> {
        let mut around = std::iter::once(id).chain(profile.ancestors(id));
        around
            .find_map(|outer| self.spans.binary_search(&outer).ok())
            .map(ChargeId::new)
    }

    /// The forward operator that caused a charge of the backward pass. For any other charge,
    /// returns the charge's own span.
    pub fn owner_of(&self, charge: ChargeId) -> Option<SpanId> {
        self.charges[charge.index()].owner
    }

    /// Whether the charge is for forward code that checkpointing ran again.
    pub fn is_recomputed(&self, charge: ChargeId) -> bool {
        self.charges[charge.index()].recomputed.is_some()
    }

    pub fn cost_of(&self, charge: ChargeId) -> Cost {
        self.charges[charge.index()].cost
    }

    /// Whether the charge is for compiled code or a graph replay, which leave nothing to fuse.
    pub fn is_compiled(&self, charge: ChargeId) -> bool {
        self.charges[charge.index()].label.is_some()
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
            in_graph: None,
            cost: Cost::default(),
        }
    }

    /// Whether this charge is for `launch` alone, with no operator, function or graph to name it.
    fn is_bare_launch(&self, profile: &Profile, launch: SpanId) -> bool {
        self.label != Some(Label::Graph)
            && self.in_graph.or(self.owner) == Some(launch)
            && self.op == profile.span(launch).name
    }
}

/// Whether a span of this kind makes a single charge, together with everything nested in it.
pub(crate) fn is_unit(kind: SpanKind) -> bool {
    matches!(
        kind,
        SpanKind::Operator | SpanKind::Generated | SpanKind::Launch
    )
}

/// A charge, with what is needed to add the device's time to it.
struct Entry {
    span: SpanId,
    is_backward: bool,
    charge: Charge,
}

/// In a profile without kernels, makes each operator's time on the host its cost.
fn charge_host_time(profile: &Profile, entries: &mut [Entry]) {
    for entry in entries {
        let span = profile.span(entry.span);
        let cost = &mut entry.charge.cost;
        if entry.is_backward {
            cost.backward = cost.host;
        } else {
            cost.forward = cost.host;
        }
        if span.kind == SpanKind::Operator && is_communication_operator(profile.text(span.name)) {
            cost.communication = cost.host;
        }
    }
}

/// Notes for how long the device sat idle while the host ran each operator.
fn charge_idle_time(profile: &Profile, entries: &mut [Entry]) {
    let busy = BusyTimes::new(profile.tasks.iter());
    for entry in entries {
        let span = profile.span(entry.span);
        if is_unit(span.kind) {
            entry.charge.cost.idle = span.duration - busy.between(span.start, span.end());
        }
    }
}

/// A backward node or a compiled graph that encloses the span being visited.
#[derive(Clone, Copy)]
struct Node {
    span: SpanId,
    entry_idx: usize,
}

/// One entry for each outermost operator, each backward node and each compiled graph, in span
/// order, with host time only.
fn entries(profile: &Profile) -> Vec<Entry> {
    let is_compiled = compiled_spans(profile);
    let own_charge = |id: SpanId| {
        let charge = own_charge(profile, id);
        let label = is_compiled[id.index()].then_some(Label::Compiled);
        Charge {
            label: charge.label.or(label),
            ..charge
        }
    };
    let mut entries: Vec<Entry> = Vec::new();
    // A list that grows in steps leaves its smaller blocks behind, whereas unused pages cost nothing.
    let n_at_most = profile
        .spans()
        .filter(|(_, span)| !span.kind.is_python_call())
        .count();
    let _ = entries.try_reserve_exact(n_at_most);
    let mut nodes: Vec<Node> = Vec::new();
    let mut unit = None;
    for (id, span) in profile.spans() {
        let is_container = span.kind == SpanKind::Backward || is_graph(profile, id);
        let takes_time = is_unit(span.kind) || is_container || span.kind == SpanKind::Compilation;
        if !takes_time || unit.is_some_and(|unit| profile.encloses(unit, id)) {
            continue;
        }
        while nodes
            .pop_if(|node| !profile.encloses(node.span, id))
            .is_some()
        {}
        // This span's host time is taken off the host time of the span around it, so that it counts
        // only once.
        if let Some(node) = nodes.last() {
            let rest = &mut entries[node.entry_idx].charge.cost.host;
            *rest = (*rest - span.duration).max(Nanos::ZERO);
        }
        if span.kind == SpanKind::Compilation {
            continue;
        }

        let is_backward = |node: &Node| profile.span(node.span).kind == SpanKind::Backward;
        let node = nodes.iter().copied().rfind(is_backward);
        let owed_to = |node: Node| Charge {
            cost: Cost::default(),
            ..entries[node.entry_idx].charge
        };
        let mut charge = match (span.kind, node) {
            (SpanKind::Backward, _) => match (span.forward(), node) {
                (Some(forward), _) => own_charge(outermost_unit(profile, forward)),
                (None, Some(wrapper)) if span.parent() == Some(wrapper.span) => owed_to(wrapper),
                (None, _) => own_charge(id),
            },
            (_, Some(node)) => Charge {
                recomputed: is_recomputed(profile, id, node.span).then_some(id),
                ..owed_to(node)
            },
            (_, None) => Charge {
                call: Some(span.inputs),
                has_mask: indexes_with_mask(profile, id),
                ..own_charge(id)
            },
        };
        if is_compiled[id.index()] && span.kind != SpanKind::Backward {
            charge.in_graph = Some(id);
            charge.op = span.name;
            charge.label = own_charge(id).label;
        }
        charge.cost.host = span.duration;
        charge.cost.n_calls = charge.call.is_some().into();

        if is_container {
            nodes.push(Node {
                span: id,
                entry_idx: entries.len(),
            });
        } else {
            unit = Some(id);
        }
        entries.push(Entry {
            span: id,
            is_backward: node.is_some() || span.kind == SpanKind::Backward,
            charge,
        });
    }
    entries
}

/// Whether `id` is the innermost call of compiled code. On a CPU, its own time is that of the
/// generated kernels which left no event.
fn is_graph(profile: &Profile, id: SpanId) -> bool {
    let is_compiled = |id| profile.span(id).kind == SpanKind::Compiled;
    is_compiled(id) && !profile.subtree(id).skip(1).any(is_compiled)
}

/// Whether the indexing operator `id` took a boolean mask.
///
/// Indices are not among the operator's recorded arguments, but the operators nested in it record
/// the mask. Only the dtype can be trusted, since torch has reshaped the mask by then.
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

/// The span that is charged for `id`: the outermost operator around it, or else `id` itself.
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
        SpanKind::Launch if profile.name(id).contains("Graph") => (id, Some(Label::Graph)),
        // A kernel that Python launches directly, as Triton does, has no operator. The
        // `autograd.Function` around the launch is the next best name.
        SpanKind::Launch => (profile.ancestors(id).find(is_function).unwrap_or(id), None),
        _ => (id, None),
    };
    Charge {
        label,
        ..Charge::new(Some(id), profile.span(named_after).name)
    }
}

/// Whether the operator `id`, inside the backward `node`, is forward code that a checkpoint runs
/// again.
fn is_recomputed(profile: &Profile, id: SpanId, node: SpanId) -> bool {
    let in_checkpoint = |outer: SpanId| {
        let frame = profile.frame(profile.span(outer).name);
        frame
            .and_then(|frame| frame.path.rsplit(['/', '\\']).next())
            .is_some_and(|name| name.contains("checkpoint"))
    };
    // A reentrant checkpoint's node also runs the backward pass of what it recomputed. That pass
    // has nodes of its own, so the operators directly in this node are all recomputation.
    profile.name(node).contains("Checkpoint")
        || profile
            .ancestors(id)
            .take_while(|&outer| outer != node)
            .any(in_checkpoint)
}

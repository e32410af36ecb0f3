use foldhash::HashSet;
use hotfuse_diagnosis::checks;
use hotfuse_ops::Operator;
use hotfuse_profile::Nanos;
use hotfuse_rewrite::edits;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{ExprKind, Stmt, StmtKind};
use itertools::Itertools;

use crate::conditions::Claim;
use crate::function::FunctionModel;
use crate::lineage::descendants;
use crate::matches::{CandidateFix, Match};
use crate::platform::Target;
use crate::registry::{TrialKind, rule};
use crate::rules::search::{calls_torch, each_statement, string_value};

rule! {
    /// A read of a tensor's value on every step, which makes the host wait for the device.
    ///
    /// `.item()`, `.tolist()`, `.cpu()`, `.numpy()`, `float(t)`, `if t:`, `print(t)` and `synchronize()`
    /// all wait. So does `torch.tensor(values, device=..)`, whose copy queues behind every earlier kernel. Add up `loss.detach()` on the device and read it every so many steps; without `detach`,
    /// the graphs pile up.
    ///
    /// Most of the wait is for earlier kernels, so it is not time that you will save. It is reported in
    /// training loops, in loops of a `forward`, and wherever the profile shows it repeated. A read under a
    /// test with `%` counts as occasional.
    HOST_SYNC_IN_LOOP { id: "host-sync-in-loop", check: host_syncs }
}

rule! {
    /// A call of `empty_cache` in a loop.
    ///
    /// It hands memory back to the driver, and the next round must ask for it again. The fix removes the
    /// call. It is unsafe, because the call may be hiding fragmentation; try `expandable_segments:True` in
    /// the allocator's settings then.
    EMPTY_CACHE_IN_LOOP {
        id: "empty-cache-in-loop",
        remedy_for: &[&checks::MEMORY_OPS],
        trial: TrialKind::Setup,
        check: emptied_caches,
    }
}

rule! {
    /// A tensor that grows by concatenation in a loop.
    ///
    /// Each round copies all that came before. Collect the pieces in a list and concatenate once. It is not
    /// reported if the loop reads the growing tensor.
    CAT_IN_LOOP { id: "cat-in-loop", check: growing_tensors }
}

/// Code that makes the host wait for the device.
#[derive(Clone, Copy)]
struct Wait {
    value: ValueId,
    range: TextRange,
}

fn host_syncs(model: &FunctionModel<'_>) -> Vec<Match> {
    let calls = model.own_values().filter(|&id| waits(model, id));
    let mut frequent: Vec<_> = calls
        .map(|value| Wait {
            value,
            range: model.range(value),
        })
        .collect();
    frequent.extend(tested_tensors(model));
    frequent.retain(|&wait| is_frequent(model, wait));

    // In `float(x.item())` only the inner call waits.
    let by_start = frequent
        .iter()
        .sorted_by_key(|wait| wait.range.start)
        .collect_vec();
    let holds_another = |outer: &Wait| {
        let first = by_start.partition_point(|wait| wait.range.start < outer.range.start);
        let mut starting_inside = by_start[first..]
            .iter()
            .take_while(|wait| wait.range.start < outer.range.end);
        starting_inside.any(|inner| inner.value != outer.value && outer.range.contains(inner.range))
    };
    frequent
        .iter()
        .filter(|wait| !holds_another(wait))
        .map(|&wait| host_sync(model, wait))
        .collect()
}

fn host_sync(model: &FunctionModel<'_>, wait: Wait) -> Match {
    let advice = if is_made_from_list(model, wait.value) {
        "Make it once, or copy it from pinned memory with `non_blocking=True`."
    } else {
        "Keep the value on the device, detached, and read it every so many steps."
    };
    Match::new(
        "The host waits for the device here, each time round",
        &[wait.value],
    )
    .at(wait.range)
    .note(advice)
    .note("The wait is mostly for earlier kernels, so it is not all a saving.")
    .low_gain_if(
        model.platform.target == Target::Cpu,
        "on CPU there is no device to wait for",
    )
}

/// The tests of `if` and `while` statements that are tensors on the device.
fn tested_tensors(model: &FunctionModel<'_>) -> Vec<Wait> {
    let mut tests = Vec::new();
    for statement in model.statements() {
        match &statement.kind {
            StmtKind::If { branches, .. } => tests.extend(branches.iter().map(|(test, _)| test)),
            StmtKind::Loop {
                target: None, head, ..
            } => tests.push(head),
            _ => {}
        }
    }
    let mut waits = Vec::new();
    for test in tests {
        // A test of an optional tensor is usually meant as `is not None`.
        if let Some(value) = model.value_of(test)
            && is_tensor(model, value)
            && !model.kinds.may_be_none(value)
            && !is_on_host(model, value)
        {
            waits.push(Wait {
                value,
                range: test.range,
            });
        }
    }
    waits
}

/// Whether the wait happens on every step, judging by the loop around it or by the profile.
fn is_frequent(model: &FunctionModel<'_>, wait: Wait) -> bool {
    let is_occasional = model
        .tests_around(wait.range)
        .iter()
        .any(|test| test.contains('%'));
    let is_hot = |outer: &Stmt| model.function().name == "forward" || is_training(model, outer);
    !is_occasional
        && (model.loop_around(wait.range).is_some_and(is_hot) || was_repeated(model, wait.value))
}

/// Whether the profile shows `id` reading a value several times, or copying a list to the device.
fn was_repeated(model: &FunctionModel<'_>, id: ValueId) -> bool {
    let places = model.places_of(&[id], None);
    places.iter().flat_map(|place| &place.sites).any(|site| {
        let reads_a_value = matches!(
            &*site.op,
            "aten::item" | "aten::is_nonzero" | "aten::_local_scalar_dense"
        );
        reads_a_value && site.n_calls > 1
            || site.cost.copy > Nanos::ZERO && is_made_from_list(model, id)
    })
}

/// Whether the call `id` makes the host wait for the device.
fn waits(model: &FunctionModel<'_>, id: ValueId) -> bool {
    let is_loss = |value| {
        model
            .consumers(value)
            .iter()
            .any(|&call| model.called_name(call) == Some("backward"))
    };
    let may_be_tensor = |value| is_tensor(model, value) || is_loss(value);
    match (model.flow.method_call(id), model.flow.callee_path(id)) {
        (Some((tensor, "cpu" | "item")), _) => !is_on_host(model, tensor),
        (Some((tensor, "numpy" | "tolist")), _) => {
            may_be_tensor(tensor) && !is_on_host(model, tensor)
        }
        (_, Some("builtins.bool" | "builtins.float" | "builtins.int" | "builtins.print")) => {
            // The first operand of a call is its callee.
            model
                .op(id)
                .operands()
                .into_iter()
                .skip(1)
                .any(may_be_tensor)
        }
        _ => is_made_from_list(model, id) || calls_torch(model, id, "synchronize"),
    }
}

fn is_tensor(model: &FunctionModel<'_>, id: ValueId) -> bool {
    model.kinds.of(id).is_tensor() && model.is_torch_tensor(id)
}

/// Whether `id` is `torch.tensor(values, device=..)`, which copies from memory that is not pinned.
fn is_made_from_list(model: &FunctionModel<'_>, id: ValueId) -> bool {
    let flow = model.flow;
    matches!(
        flow.callee_path(id),
        Some("torch.as_tensor" | "torch.tensor")
    ) && flow
        .passed(id, "device", None)
        .is_some_and(|device| string_value(model, device) != Some("cpu"))
        && flow
            .passed(id, "data", Some(0))
            .is_some_and(|data| !model.kinds.of(data).is_tensor())
}

/// Whether `tensor` was moved to the host, or was made there from no input, as `torch.rand([])` is.
fn is_on_host(model: &FunctionModel<'_>, tensor: ValueId) -> bool {
    /// The function's values, grouped by the kind of step that they are computed from.
    struct Origins {
        moved_to_host: HashSet<ValueId>,
        made_here: HashSet<ValueId>,
        maybe_on_device: HashSet<ValueId>,
    }

    let flow = model.flow;
    let moves_to_host = |id| {
        model
            .subject_of(id, [Operator::Cpu, Operator::Numpy])
            .is_some()
            || flow
                .callee_path(id)
                .is_some_and(|path| path.starts_with("numpy"))
    };
    let is_factory = |id| {
        matches!(
            flow.callee_path(id),
            Some("torch.rand" | "torch.randint" | "torch.randperm" | "torch.tensor")
        )
    };
    let may_be_on_device = |id| match model.op(id) {
        Op::Parameter(_) => !model.is_self(id),
        Op::Call { .. } => flow.passed(id, "device", None).is_some() || !is_factory(id),
        _ => false,
    };
    let origins = model.memoised(|| Origins {
        moved_to_host: descendants(flow, moves_to_host),
        made_here: descendants(flow, is_factory),
        maybe_on_device: descendants(flow, may_be_on_device),
    });
    origins.moved_to_host.contains(&tensor)
        || origins.made_here.contains(&tensor) && !origins.maybe_on_device.contains(&tensor)
}

/// Whether the loop `outer` trains a model, judging by the names in it.
pub(super) fn is_training(model: &FunctionModel<'_>, outer: &Stmt) -> bool {
    ["backward", "train_step", "training_step", "zero_grad"]
        .iter()
        .any(|name| model.module.is_mentioned(name, outer.range))
}

fn emptied_caches(model: &FunctionModel<'_>) -> Vec<Match> {
    each_statement(model, emptied_cache)
}

fn emptied_cache(model: &FunctionModel<'_>, statement: &Stmt) -> Option<Match> {
    let StmtKind::Expr(expression) = &statement.kind else {
        return None;
    };
    let call = model.value_of(expression)?;
    // An `empty_cache` in an `except` block is meant to free memory after an error, so it is not
    // reported.
    if !calls_torch(model, call, "empty_cache")
        || model.loop_around(expression.range).is_none()
        || is_in_handler(model, expression.range)
    {
        return None;
    }
    let candidate = CandidateFix::of("Remove the call", edits::remove_statement(model, statement))
        .assume(Claim::NoFragmentation);
    Some(
        Match::new("The memory cache is emptied in a loop", &[call])
            .note("The next round must allocate it all again.")
            .with_fix(candidate),
    )
}

/// Whether `range` is in the body of an `except`.
fn is_in_handler(model: &FunctionModel<'_>, range: TextRange) -> bool {
    model.statements_around(range).iter().any(|outer| {
        let StmtKind::Try { handlers, .. } = &outer.kind else {
            return false;
        };
        let mut handled = handlers.iter().flat_map(|handler| &handler.body);
        handled.any(|inner| inner.range.contains(range))
    })
}

fn growing_tensors(model: &FunctionModel<'_>) -> Vec<Match> {
    each_statement(model, growing_tensor)
}

/// Matches `name = torch.cat((name, ..))` in a loop that does not read `name` otherwise.
fn growing_tensor(model: &FunctionModel<'_>, statement: &Stmt) -> Option<Match> {
    let flow = model.flow;
    let StmtKind::Assign { targets, value } = &statement.kind else {
        return None;
    };
    let ExprKind::Name(name) = &targets.first()?.kind else {
        return None;
    };
    // The first round often differs: `out = x if out is None else torch.cat((out, x))`.
    let assigned = model.value_of(value)?;
    let choices = match *model.op(assigned) {
        Op::Select {
            then, otherwise, ..
        } => vec![then, otherwise],
        _ => vec![assigned],
    };
    let cat = choices
        .into_iter()
        .find(|&id| model.input_of(id, Operator::Cat).is_some())?;
    let pieces = model.items(model.input_of(cat, Operator::Cat)?)?;
    let outer = model.loop_around(statement.range)?;
    let is_carried = |piece| {
        matches!(model.op(piece), Op::Merge(_)) && flow.value(piece).statement == outer.range
    };

    let mut grows = false;
    for (index, binding) in flow.bindings_named(name) {
        for read in flow
            .reads_of(index)
            .iter()
            .filter(|read| outer.range.contains(read.range))
        {
            let is_none_test = model.module.text()[read.range.end..].starts_with(" is ");
            if !statement.range.contains(read.range) && !is_none_test {
                return None;
            }
            grows |= pieces.contains(&binding.value) && is_carried(binding.value);
        }
    }
    if !grows {
        return None;
    }
    Some(
        Match::new("A tensor is copied whole each time that it grows", &[cat])
            .note("Collect the pieces in a list, and concatenate once after the loop."),
    )
}

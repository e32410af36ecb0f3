use hotfuse_diagnosis::checks;
use hotfuse_ops::Operator;
use hotfuse_profile::Nanos;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{ExprKind, Stmt, StmtKind};

use crate::conditions::Claim;
use crate::function::{FunctionModel, lists};
use crate::matches::{CandidateFix, Match};
use crate::platform::Target;
use crate::registry::{TrialKind, rule};
use crate::rewrite::edits;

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

rule! {
    /// A Python loop that updates or measures each parameter in turn.
    ///
    /// Each parameter costs a few launches. `torch._foreach_lerp_` updates a moving average of a whole
    /// list, and `torch._foreach_norm` gives all the norms. The tensors of a list must share a device and a
    /// dtype. These functions need torch 2.0, and their underscore means that they may change.
    FOREACH_LOOP { id: "foreach-loop", check: parameter_loops }
}

fn host_syncs(model: &FunctionModel<'_>) -> Vec<Match> {
    let tests = model
        .statements()
        .into_iter()
        .flat_map(|statement| match &statement.kind {
            StmtKind::If { branches, .. } => branches.iter().map(|(test, _)| test).collect(),
            StmtKind::Loop {
                target: None, head, ..
            } => vec![head],
            _ => Vec::new(),
        });
    let tested = tests.filter_map(|test| {
        model
            .value_of(test)
            .filter(|&id| {
                model.kinds.of(id).is_tensor()
                    && !model.kinds.may_be_none(id)
                    && model.is_torch_tensor(id)
                    && !is_on_host(model, id)
            })
            .map(|id| (id, test.range))
    });
    let reads = model
        .own_values()
        .filter(|&id| waits(model, id))
        .map(|id| (id, model.range(id)));
    let is_frequent = |&(id, range): &(ValueId, _)| {
        let is_hot_loop =
            |outer: &Stmt| model.function().name == "forward" || is_training(model, outer);
        let is_seen_often = model
            .places_of(&[id], None)
            .iter()
            .flat_map(|place| &place.sites)
            .any(|site| {
                let has_copied = site.cost.copy > Nanos::ZERO && is_made_from_list(model, id);
                has_copied
                    || site.n_calls > 1
                        && lists(
                            "aten::item aten::is_nonzero aten::_local_scalar_dense",
                            &site.op,
                        )
            });
        !model
            .tests_around(range)
            .iter()
            .any(|test| test.contains('%'))
            && (model.loop_around(range).is_some_and(is_hot_loop) || is_seen_often)
    };
    let to_match = |(id, range)| {
        Match::new("The host waits for the device here, each time round", &[id])
            .at(range)
            .note(if is_made_from_list(model, id) {
                "Make it once, or copy it from pinned memory with `non_blocking=True`."
            } else {
                "Keep the value on the device, detached, and read it every so many steps."
            })
            .note("The wait is mostly for earlier kernels, so it is not all a saving.")
            .low_gain(
                (model.platform.target == Target::Cpu)
                    .then_some("on CPU there is no device to wait for"),
            )
    };
    let found: Vec<_> = reads.chain(tested).filter(is_frequent).collect();
    let is_first = |(id, range): &(ValueId, TextRange)| {
        !found
            .iter()
            .any(|(other, inner)| other != id && range.contains(*inner))
    };
    found
        .iter()
        .copied()
        .filter(is_first)
        .map(to_match)
        .collect()
}

fn waits(model: &FunctionModel<'_>, id: ValueId) -> bool {
    let is_loss = |tensor| {
        model
            .consumers(tensor)
            .iter()
            .any(|&call| model.called_name(call) == Some("backward"))
    };
    let is_tensor = |tensor| {
        is_loss(tensor) || model.is_torch_tensor(tensor) && model.kinds.of(tensor).is_tensor()
    };
    match (model.flow.method_call(id), model.flow.callee_path(id)) {
        (Some((tensor, "cpu" | "item")), _) => !is_on_host(model, tensor),
        (Some((tensor, "numpy" | "tolist")), _) => is_tensor(tensor) && !is_on_host(model, tensor),
        (_, Some("builtins.bool" | "builtins.float" | "builtins.int" | "builtins.print")) => {
            model.op(id).operands().into_iter().skip(1).any(is_tensor)
        }
        _ if is_made_from_list(model, id) => true,
        (_, path) => {
            path.is_some_and(|path| path.starts_with("torch") && path.ends_with(".synchronize"))
        }
    }
}

/// Whether `id` is `torch.tensor(values, device=..)`, which copies from memory that is not pinned.
fn is_made_from_list(model: &FunctionModel<'_>, id: ValueId) -> bool {
    let is_factory = matches!(
        model.flow.callee_path(id),
        Some("torch.as_tensor" | "torch.tensor")
    );
    let is_for_device = |device: ValueId| *model.op(device) != Op::Str(Some("cpu".to_owned()));
    is_factory
        && model
            .flow
            .passed(id, "device", None)
            .is_some_and(is_for_device)
        && model
            .flow
            .passed(id, "data", Some(0))
            .is_some_and(|data| !model.kinds.of(data).is_tensor())
}

/// Whether `tensor` was moved to the host, or was made there from no input, as `torch.rand([])` is.
fn is_on_host(model: &FunctionModel<'_>, tensor: ValueId) -> bool {
    let steps = model.ancestry(tensor);
    let is_host_step = |&id: &ValueId| {
        model
            .subject_of(id, [Operator::Cpu, Operator::Numpy])
            .is_some()
            || model
                .flow
                .callee_path(id)
                .is_some_and(|path| path.starts_with("numpy"))
    };
    let is_made = |&id: &ValueId| {
        model
            .flow
            .callee_path(id)
            .is_some_and(|path| lists("torch.rand torch.randint torch.randperm torch.tensor", path))
    };
    let may_be_on_device = |&id: &ValueId| match model.op(id) {
        Op::Parameter(position) => *position > 0 || !model.function().has_self(),
        Op::Call { .. } => model.flow.passed(id, "device", None).is_some() || !is_made(&id),
        _ => false,
    };
    steps.iter().any(is_host_step)
        || steps.iter().any(is_made) && !steps.iter().any(may_be_on_device)
}

pub(super) fn is_training(model: &FunctionModel<'_>, outer: &Stmt) -> bool {
    model
        .module
        .names(outer.range)
        .any(|name| lists("backward train_step training_step zero_grad", name))
}

fn emptied_caches(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |statement: &Stmt| {
        let StmtKind::Expr(call) = &statement.kind else {
            return None;
        };
        let id = model
            .value_of(call)
            .filter(|_| model.loop_around(call.range).is_some())?;
        model
            .flow
            .callee_path(id)
            .filter(|path| path.starts_with("torch") && path.ends_with(".empty_cache"))?;
        // One that follows an error is there to make room.
        if model.statements_around(call.range).iter().any(|outer| matches!(&outer.kind, StmtKind::Try { handlers, .. } if handlers.iter().flat_map(|handler| &handler.body).any(|inner| inner.range.contains(call.range)))) {
            return None;
        }
        let candidate =
            CandidateFix::of("Remove the call", edits::remove_statement(model, statement))
                .assume(Claim::NoFragmentation);
        Some(
            Match::new("The memory cache is emptied in a loop", &[id])
                .note("The next round must allocate it all again.")
                .with_fix(candidate),
        )
    };
    model
        .statements()
        .into_iter()
        .filter_map(to_match)
        .collect()
}

fn growing_tensors(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |statement: &Stmt| {
        let StmtKind::Assign { targets, value } = &statement.kind else {
            return None;
        };
        let (ExprKind::Name(name), outer) =
            (&targets.first()?.kind, model.loop_around(statement.range)?)
        else {
            return None;
        };
        let id = model
            .value_of(value)
            .map(|id| {
                if let Op::Select {
                    then, otherwise, ..
                } = *model.op(id)
                {
                    [then, otherwise]
                } else {
                    [id, id]
                }
            })?
            .into_iter()
            .find(|&id| model.input_of(id, Operator::Cat).is_some())?;
        let reads: Vec<_> = model
            .flow
            .reads
            .iter()
            .filter(|read| {
                outer.range.contains(read.range) && model.flow.bindings[read.binding].name == *name
            })
            .collect();
        let pieces = model.items(model.input_of(id, Operator::Cat)?)?;
        let is_carried = |value| {
            matches!(model.op(value), Op::Merge(_))
                && model.flow.value(value).statement == outer.range
        };
        let grows = reads.iter().any(|read| {
            let value = model.flow.bindings[read.binding].value;
            pieces.contains(&value) && is_carried(value)
        });
        let is_none_test = |range: TextRange| model.module.text()[range.end..].starts_with(" is ");
        (grows
            && reads
                .iter()
                .all(|read| statement.range.contains(read.range) || is_none_test(read.range)))
        .then(|| {
            Match::new("A tensor is copied whole each time that it grows", &[id])
                .note("Collect the pieces in a list, and concatenate once after the loop.")
        })
    };
    model
        .statements()
        .into_iter()
        .filter_map(to_match)
        .collect()
}

fn parameter_loops(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |statement: &Stmt| {
        let StmtKind::Loop {
            target: Some(_),
            head,
            ..
        } = &statement.kind
        else {
            return None;
        };
        let is_setup = ["init", "load", "reset"]
            .iter()
            .any(|word| model.function().name.contains(word));
        model
            .module
            .names(head.range)
            .find(|name| lists("named_parameters parameters", name) && !is_setup)?;
        let inside = model
            .own_values()
            .filter(|&id| statement.range.contains(model.range(id)));
        let is_update = |id| {
            model.flow.is_in_place(id)
                && matches!(model.op(model.computed(id)), Op::Binary(..))
                && model.flow.value(id).is_torch
                || model.called_name(id) == Some("lerp_")
        };
        let is_average = |id| {
            model.called_name(id) == Some("copy_")
                && model
                    .flow
                    .passed(id, "src", Some(0))
                    .is_some_and(|source| matches!(model.op(source), Op::Binary(..)))
        };
        let work: Vec<_> = inside
            .filter(|&id| {
                is_update(id) || is_average(id) || model.input_of(id, Operator::Norm).is_some()
            })
            .collect();
        let twin = if model.input_of(*work.first()?, Operator::Norm).is_some() {
            "torch._foreach_norm"
        } else {
            "torch._foreach_lerp_"
        };
        Some(
            Match::new("Kernels are launched for each parameter in turn", &work).note(format!(
                "`{twin}` and its kin take whole lists of one device and dtype."
            )),
        )
    };
    model
        .statements()
        .into_iter()
        .filter_map(to_match)
        .collect()
}

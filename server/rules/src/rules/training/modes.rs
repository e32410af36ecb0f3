use hotfuse_ops::Operator;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::{ExprKind, Stmt, StmtKind};

use crate::function::{FunctionModel, lists};
use crate::matches::Match;
use crate::registry::rule;

rule! {
    /// A debugging aid that is always on, or an evaluation that builds autograd graphs.
    ///
    /// Anomaly detection checks every gradient and records a stack for every operator.
    /// `CUDA_LAUNCH_BLOCKING=1` and `ASCEND_LAUNCH_BLOCKING=1` make the host wait for every kernel. Those
    /// under an `if` are taken to be behind a switch.
    ///
    /// A model in `eval()` mode still records a graph, unless it runs under `torch.no_grad()`.
    /// `torch.inference_mode()` saves more, and its tensors cannot be used in autograd later.
    DEBUG_MODE_ON { id: "debug-mode-on", check: debug_modes }
}

rule! {
    /// A mask or a table that `forward` builds again on every call.
    ///
    /// Build it once at its largest size in `__init__`, keep it with `register_buffer(name, tensor,
    /// persistent=False)`, and slice it. A buffer follows `model.half()`, which damages the tables of a
    /// rotary embedding.
    CONSTANT_IN_FORWARD { id: "constant-in-forward", check: rebuilt_constants }
}

fn debug_modes(model: &FunctionModel<'_>) -> Vec<Match> {
    let anomaly = |id| {
        let name = model
            .flow
            .callee_path(id)?
            .strip_prefix("torch.autograd.")?;
        let is_on = name.ends_with("set_detect_anomaly")
            && *model.op(model.flow.passed(id, "mode", Some(0))?) == Op::Bool(true)
            || name == "detect_anomaly";
        is_on.then(|| {
            Match::new("Anomaly detection is on", &[id])
                .note("It checks every gradient on the host; turn it on only to debug.")
        })
    };
    let blocking = |statement: &Stmt| {
        let StmtKind::Assign { targets, value } = &statement.kind else {
            return None;
        };
        let ExprKind::Subscript { indices, .. } = &targets.first()?.kind else {
            return None;
        };
        let text = |expr| {
            if let Op::Str(text) = model.op(model.value_of(expr)?) {
                text.as_deref()
            } else {
                None
            }
        };
        (lists(
            "ASCEND_LAUNCH_BLOCKING CUDA_LAUNCH_BLOCKING",
            text(indices.first()?)?,
        ) && text(value)? == "1")
            .then(|| {
                Match::new("Launches are blocking", &[])
                    .at(statement.range)
                    .note("The host waits for every kernel; set this only to debug.")
            })
    };
    let is_always_on = |matched: &Match| {
        model
            .tests_around(
                matched
                    .range
                    .unwrap_or_else(|| model.range(matched.values[0])),
            )
            .iter()
            .all(|test| test.contains("__name__"))
    };
    let switches = model
        .own_values()
        .filter_map(anomaly)
        .chain(model.statements().into_iter().filter_map(blocking));
    switches
        .filter(is_always_on)
        .chain(
            model
                .own_values()
                .filter_map(|id| recorded_evaluation(model, id)),
        )
        .collect()
}

/// A call, in a loop, of a model that this function has put into evaluation mode.
fn recorded_evaluation(model: &FunctionModel<'_>, eval: ValueId) -> Option<Match> {
    let (network, _) = model
        .flow
        .method_call(eval)
        .filter(|(_, name)| *name == "eval")?;
    let is_model = |callee| {
        model.flow.same(callee, network)
            || matches!(model.op(network), Op::Attribute(..) | Op::Outer(_))
                && model.text(model.range(callee)) == model.text(model.range(network))
    };
    let later = model
        .own_values()
        .filter(|&id| id > eval)
        .take_while(|&id| model.called_name(id) != Some("train"));
    let call = later
        .filter(|&id| matches!(*model.op(id), Op::Call { callee, .. } if is_model(callee)))
        .find(|&id| model.loop_around(model.range(id)).is_some())?;
    let may_want_gradients = model
        .module
        .names(model.loop_around(model.range(call))?.range)
        .any(|name| lists("backward grad", name))
        || model.module.mentions("set_grad_enabled").next().is_some();
    (!model.is_without_gradients(model.range(call))
        && !may_want_gradients
        && model.function().decorators.is_empty())
    .then(|| {
        Match::new("Evaluation records autograd graphs", &[call])
            .note("Unless its caller does so, run it under `torch.no_grad()`.")
    })
}

fn rebuilt_constants(model: &FunctionModel<'_>) -> Vec<Match> {
    if model.function().name != "forward" {
        return Vec::new();
    }
    let is_table = |&id: &ValueId| {
        let input = model
            .input_of(id, [Operator::Tril, Operator::Triu])
            .or(model.subject_of(id, [Operator::Cos, Operator::Sin]));
        let is_filled = |&step: &ValueId| {
            model
                .called_name(step)
                .is_some_and(|name| lists("arange full ones", name))
        };
        input.is_some_and(|input| {
            is_constant(model, input, 0) && model.ancestry(input).iter().any(is_filled)
        }) && model.tests_around(model.range(id)).is_empty()
    };
    let tables: Vec<_> = model.own_values().filter(is_table).collect();
    let Some(&last) = tables.last() else {
        return Vec::new();
    };
    let steps: Vec<_> = tables
        .iter()
        .flat_map(|&table| model.ancestry(table))
        .filter(|&id| {
            model.is_own(id) && model.kinds.of(id).is_tensor() && is_constant(model, id, 0)
        })
        .collect();
    let matched = Match::new("A table is built again on every call", &steps).at(model.range(last));
    vec![
        matched.note(
            "Build it once, keep it with `register_buffer(.., persistent=False)`, and slice it.",
        ),
    ]
}

/// Whether `id` depends on the inputs' sizes at most, and on nothing that is learned.
fn is_constant(model: &FunctionModel<'_>, id: ValueId, depth: usize) -> bool {
    match model.op(id) {
        _ if model.kinds.of(id).is_number() => true,
        Op::Attribute(_, name) if lists("device dtype shape", name) => true,
        Op::Attribute(owner, _) if *model.op(*owner) == Op::Parameter(0) => {
            model.ask_definition(id, |init, value| {
                Some(
                    init.called_name(value) != Some("Parameter") && model.layer_class(id).is_none(),
                )
            }) == Some(true)
        }
        Op::Parameter(_)
        | Op::Outer(_)
        | Op::Merge(_)
        | Op::Item(_)
        | Op::Container(_)
        | Op::Unknown(_) => false,
        _ if model
            .called_name(id)
            .is_some_and(|name| name.starts_with("rand")) =>
        {
            false
        }
        op => {
            depth < 10
                && op
                    .operands()
                    .into_iter()
                    .all(|operand| is_constant(model, operand, depth + 1))
        }
    }
}

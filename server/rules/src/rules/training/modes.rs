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

fn debug_modes(body: &FunctionModel<'_>) -> Vec<Match> {
    let anomaly = |id| {
        let name = body.flow.callee_path(id)?.strip_prefix("torch.autograd.")?;
        let is_on = name.ends_with("set_detect_anomaly")
            && *body.op(body.flow.passed(id, "mode", Some(0))?) == Op::Bool(true)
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
            if let Op::Str(text) = body.op(body.value_of(expr)?) {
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
    let is_always_on = |report: &Match| {
        body.tests_around(report.range.unwrap_or_else(|| body.range(report.values[0])))
            .iter()
            .all(|test| test.contains("__name__"))
    };
    let switches = body
        .own_values()
        .filter_map(anomaly)
        .chain(body.statements().into_iter().filter_map(blocking));
    switches
        .filter(is_always_on)
        .chain(
            body.own_values()
                .filter_map(|id| recorded_evaluation(body, id)),
        )
        .collect()
}

/// A call, in a loop, of a model that this function has put into evaluation mode.
fn recorded_evaluation(body: &FunctionModel<'_>, eval: ValueId) -> Option<Match> {
    let (model, _) = body
        .flow
        .method_call(eval)
        .filter(|(_, name)| *name == "eval")?;
    let is_model = |callee| {
        body.flow.same(callee, model)
            || matches!(body.op(model), Op::Attribute(..) | Op::Outer(_))
                && body.text(body.range(callee)) == body.text(body.range(model))
    };
    let later = body
        .own_values()
        .filter(|&id| id > eval)
        .take_while(|&id| body.called_name(id) != Some("train"));
    let call = later
        .filter(|&id| matches!(*body.op(id), Op::Call { callee, .. } if is_model(callee)))
        .find(|&id| body.loop_around(body.range(id)).is_some())?;
    let may_want_gradients = body
        .module
        .names(body.loop_around(body.range(call))?.range)
        .any(|name| lists("backward grad", name))
        || body.module.mentions("set_grad_enabled").next().is_some();
    (!body.is_without_gradients(body.range(call))
        && !may_want_gradients
        && body.function().decorators.is_empty())
    .then(|| {
        Match::new("Evaluation records autograd graphs", &[call])
            .note("Unless its caller does so, run it under `torch.no_grad()`.")
    })
}

fn rebuilt_constants(body: &FunctionModel<'_>) -> Vec<Match> {
    if body.function().name != "forward" {
        return Vec::new();
    }
    let is_table = |&id: &ValueId| {
        let input = body
            .input_of(id, [Operator::Tril, Operator::Triu])
            .or(body.subject_of(id, [Operator::Cos, Operator::Sin]));
        let is_filled = |&step: &ValueId| {
            body.called_name(step)
                .is_some_and(|name| lists("arange full ones", name))
        };
        input.is_some_and(|input| {
            is_constant(body, input, 0) && body.ancestry(input).iter().any(is_filled)
        }) && body.tests_around(body.range(id)).is_empty()
    };
    let tables: Vec<_> = body.own_values().filter(is_table).collect();
    let Some(&last) = tables.last() else {
        return Vec::new();
    };
    let steps: Vec<_> = tables
        .iter()
        .flat_map(|&table| body.ancestry(table))
        .filter(|&id| body.is_own(id) && body.kinds.of(id).is_tensor() && is_constant(body, id, 0))
        .collect();
    let report = Match::new("A table is built again on every call", &steps).at(body.range(last));
    vec![
        report.note(
            "Build it once, keep it with `register_buffer(.., persistent=False)`, and slice it.",
        ),
    ]
}

/// Whether `id` depends on the inputs' sizes at most, and on nothing that is learned.
fn is_constant(body: &FunctionModel<'_>, id: ValueId, depth: usize) -> bool {
    match body.op(id) {
        _ if body.kinds.of(id).is_number() => true,
        Op::Attribute(_, name) if lists("device dtype shape", name) => true,
        Op::Attribute(owner, _) if *body.op(*owner) == Op::Parameter(0) => {
            body.ask_definition(id, |init, value| {
                Some(init.called_name(value) != Some("Parameter") && body.layer_class(id).is_none())
            }) == Some(true)
        }
        Op::Parameter(_)
        | Op::Outer(_)
        | Op::Merge(_)
        | Op::Item(_)
        | Op::Container(_)
        | Op::Unknown(_) => false,
        _ if body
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
                    .all(|operand| is_constant(body, operand, depth + 1))
        }
    }
}

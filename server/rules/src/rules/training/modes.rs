use hotfuse_ops::Operator;
use hotfuse_rewrite::blocks::{Lines, whole_lines};
use hotfuse_rewrite::code::{Build, Package, args};
use hotfuse_rewrite::{Change, Refusal};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::Stmt;

use super::loops::is_training;
use super::table_cache;
use crate::conditions::Claim;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::registry::{TrialKind, rule};
use crate::rules::search::{each_statement, each_value, string_entry};

rule! {
    /// A debugging aid that is always on, or an evaluation that builds autograd graphs.
    ///
    /// Anomaly detection checks every gradient and records a stack for every operator.
    /// `CUDA_LAUNCH_BLOCKING=1` and `ASCEND_LAUNCH_BLOCKING=1` make the host wait for every kernel. Those
    /// under an `if` are taken to be behind a switch.
    ///
    /// A model in `eval()` mode still records a graph, unless it runs under `torch.no_grad()`.
    /// `torch.inference_mode()` saves more, and its tensors cannot be used in autograd later.
    /// The fix puts the loop under `torch.no_grad()`. It is unsafe, because later code may differentiate a result.
    DEBUG_MODE_ON { id: "debug-mode-on", trial: TrialKind::Setup, check: debug_modes }
}

rule! {
    /// A mask or a table that `forward` builds again on every call.
    ///
    /// The fix moves the table into a function under `functools.lru_cache`, whose arguments are the sizes, the
    /// dtype and the device that the table depends on. The last eight versions stay in memory. The state dict
    /// does not change, and a table that is first built in inference mode can still be used in training.
    ///
    /// A table that reads a buffer gets advice. Build it once at its largest size in `__init__`, keep it with
    /// `register_buffer(name, tensor, persistent=False)`, and slice it. A buffer follows `model.half()`, which
    /// damages the tables of a rotary embedding.
    ///
    /// ## Preconditions
    ///
    /// The fix is always unsafe, because the cache does not notice a change of torch's default dtype or device,
    /// or of autocast. There is no fix if any code may change the table in place, or in a project that scripts,
    /// traces or exports its model.
    CONSTANT_IN_FORWARD { id: "constant-in-forward", check: rebuilt_constants }
}

fn debug_modes(model: &FunctionModel<'_>) -> Vec<Match> {
    let mut matches = each_value(model, anomaly_detection);
    matches.extend(each_statement(model, blocking_launches));
    matches.extend(each_value(model, recorded_evaluation));
    matches
}

fn anomaly_detection(model: &FunctionModel<'_>, call: ValueId) -> Option<Match> {
    let name = model
        .flow
        .callee_path(call)?
        .strip_prefix("torch.autograd.")?;
    let mode = model
        .flow
        .passed(call, "mode", Some(0))
        .map(|mode| model.op(mode));
    let is_on = name == "detect_anomaly"
        || name.ends_with("set_detect_anomaly") && mode == Some(&Op::Bool(true));
    if !is_on || is_behind_a_switch(model, model.range(call)) {
        return None;
    }
    Some(
        Match::new("Anomaly detection is on", &[call])
            .note("It checks every gradient on the host; turn it on only to debug."),
    )
}

fn blocking_launches(model: &FunctionModel<'_>, statement: &Stmt) -> Option<Match> {
    let entry = string_entry(model, statement)?;
    let is_on = matches!(entry.key, "ASCEND_LAUNCH_BLOCKING" | "CUDA_LAUNCH_BLOCKING")
        && entry.value == "1";
    if !is_on || is_behind_a_switch(model, statement.range) {
        return None;
    }
    Some(
        Match::new("Launches are blocking", &[])
            .at(statement.range)
            .note("The host waits for every kernel; set this only to debug."),
    )
}

/// Whether `range` is under an `if`, other than `if __name__ == "__main__"`.
fn is_behind_a_switch(model: &FunctionModel<'_>, range: TextRange) -> bool {
    model
        .tests_around(range)
        .iter()
        .any(|test| !test.contains("__name__"))
}

/// A call, in a loop, of a network that the call `eval` has put into evaluation mode.
fn recorded_evaluation(model: &FunctionModel<'_>, eval: ValueId) -> Option<Match> {
    let (network, "eval") = model.flow.method_call(eval)? else {
        return None;
    };
    // A decorator, or a call anywhere in the file, may turn gradients off.
    if !model.function().decorators.is_empty()
        || model.module.mentions("set_grad_enabled").next().is_some()
    {
        return None;
    }
    let source = |id| model.text(model.range(id));
    let is_network = |callee| {
        model.flow.same(callee, network)
            || matches!(model.op(network), Op::Attribute(..) | Op::Outer(_))
                && source(callee) == source(network)
    };
    let (call, outer) = model
        .own_values()
        .filter(|&id| id > eval)
        .take_while(|&id| model.called_name(id) != Some("train"))
        .filter(|&id| matches!(*model.op(id), Op::Call { callee, .. } if is_network(callee)))
        .find_map(|call| Some((call, model.loop_around(model.range(call))?)))?;
    let wants_gradients = ["backward", "grad"]
        .iter()
        .any(|name| model.module.is_mentioned(name, outer.range));
    if wants_gradients || model.is_without_gradients(model.range(call)) {
        return None;
    }
    let candidate = CandidateFix::of(
        "Run the loop under torch.no_grad()",
        without_gradients(model, outer),
    )
    .refuse_if(
        model.function().is_generator,
        "the function yields, which would turn off its caller's gradients",
    )
    .refuse_if(is_training(model, outer), "the loop also trains")
    .assume(Claim::ResultsAreNotDifferentiated);
    let matched = Match::new("Evaluation records autograd graphs", &[call])
        .note("Unless its caller does so, run it under `torch.no_grad()`.");
    let places = model.places_of(&[call], None);
    let n_bytes = places
        .iter()
        .map(|place| place.inclusive.memory.at_peak)
        .sum();
    Some(matched.freeing(model, n_bytes).with_fix(candidate))
}

fn without_gradients(model: &FunctionModel<'_>, outer: &Stmt) -> Result<Change, Refusal> {
    let old = whole_lines(model.module, outer.range)?;
    let mut lines = Lines::before(model.module, model.flow.function, outer.range)?;
    let manager = lines.print(&Package::Torch.member("no_grad").call(args![]));
    Ok(lines
        .source(0, &format!("with {manager}:"))
        .indented(old)
        .replacing(old))
}

/// Finds the tables that a `forward` builds again on every call. They make one match together,
/// which is shown at the last table.
fn rebuilt_constants(model: &FunctionModel<'_>) -> Vec<Match> {
    if model.function().name != "forward" {
        return Vec::new();
    }
    let tables: Vec<_> = model
        .own_values()
        .filter(|&id| is_table(model, id))
        .collect();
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
    let candidate = table_cache::cached(model, &tables);
    let advice = if candidate.is_some() {
        "A cache can keep it for each size, dtype and device."
    } else {
        "Build it once, keep it with `register_buffer(.., persistent=False)`, and slice it."
    };
    let matched = Match::new("A table is built again on every call", &steps)
        .at(model.range(last))
        .note(advice)
        .with_fix(candidate);
    vec![matched]
}

/// Whether `id` is a triangular mask, or a table of sines or cosines, that every call builds anew.
fn is_table(model: &FunctionModel<'_>, id: ValueId) -> bool {
    let of_mask = model.input_of(id, [Operator::Tril, Operator::Triu]);
    let Some(input) = of_mask.or(model.subject_of(id, [Operator::Cos, Operator::Sin])) else {
        return false;
    };
    let is_factory = |&step: &ValueId| {
        matches!(
            model.called_operator(step),
            Some(Operator::Arange | Operator::Full | Operator::Ones)
        )
    };
    is_constant(model, input, 0)
        && model.ancestry(input).iter().any(is_factory)
        && model.tests_around(model.range(id)).is_empty()
}

/// Whether `id` depends on nothing that is learned, and on nothing of the inputs but their sizes.
fn is_constant(model: &FunctionModel<'_>, id: ValueId, depth: usize) -> bool {
    const MAX_DEPTH: usize = 10;

    match model.op(id) {
        _ if model.kinds.of(id).is_number() => true,
        Op::Attribute(_, name) if matches!(name.as_str(), "device" | "dtype" | "shape") => true,
        Op::Attribute(owner, _) if *model.op(*owner) == Op::Parameter(0) => {
            let is_parameter = model.ask_definition(id, |init, value| {
                Some(init.called_name(value) == Some("Parameter"))
            });
            is_parameter == Some(false) && model.layer_class(id).is_none()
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
            depth < MAX_DEPTH
                && op
                    .operands()
                    .into_iter()
                    .all(|operand| is_constant(model, operand, depth + 1))
        }
    }
}

use hotfuse_diagnosis::checks;
use hotfuse_rewrite::code::{Build, args, torch_npu};
use hotfuse_rewrite::edits;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_semantic::{Mode, Truth};
use hotfuse_syntax::TextRange;

use crate::conditions::{Claim, Condition, Status};
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::platform::Version;
use crate::registry::{TrialKind, rule};
use crate::rules::search::{each_value, has_name_with};

rule! {
    /// An optimizer that has a fused twin in `torch_npu.optim`.
    ///
    /// Try `fused=True` first, which is less risky. The twins of third-party optimizers (Lamb, AdamP,
    /// BertAdam, RMSpropTF) may follow another variant, so those get advice only.
    ///
    /// ## Example
    ///
    /// ```python
    /// optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    /// ```
    ///
    /// For Ascend it becomes:
    ///
    /// ```python
    /// optimizer = torch_npu.optim.NpuFusedAdamW(model.parameters(), lr=1e-3)
    /// ```
    ///
    /// ## Preconditions
    ///
    /// These classes move the parameters and their gradients into flat buffers once, at the first step. So:
    ///
    /// - Only `optimizer.zero_grad()` may clear gradients. After `model.zero_grad()` or `p.grad = None`,
    ///   stale gradients are applied without an error. There is no fix if the project does either, or uses a
    ///   framework that does.
    /// - A parameter without a gradient at that step is never trained.
    /// - Parameters may not be bfloat16, and may not be moved or sharded afterwards.
    /// - A checkpoint must be loaded before the first step.
    NPU_FUSED_OPTIMIZER {
        id: "npu-fused-optimizer",
        is_for_ascend: true,
        changes_results: true,
        remedy_for: &[&checks::AFFINITY_API],
        trial: TrialKind::Optimizer,
        check: fused_class,
    }
}

rule! {
    /// Gradient clipping that a fused Ascend optimizer can do on its flat buffer.
    ///
    /// `clip_grad_norm_(model.parameters(), 1.0)` becomes `optimizer.clip_grad_norm_fused_(1.0)`. Only the
    /// classes of `torch_npu.optim` have that method.
    ///
    /// ## Preconditions
    ///
    /// The optimizer holds exactly those parameters. A norm that is NaN leaves the gradients as they are,
    /// and the method waits for the device.
    NPU_CLIP_GRAD_NORM_FUSED {
        id: "npu-clip-grad-norm-fused",
        is_for_ascend: true,
        changes_results: true,
        trial: TrialKind::Setup,
        check: fused_clipping,
    }
}

rule! {
    /// Gradients that are filled with zeros, where they could be dropped.
    ///
    /// Parameters that go unused in a step then get no weight decay and no momentum. It is not reported in
    /// a project with Ascend's fused optimizers, which need the zeros.
    ///
    /// ## Example
    ///
    /// ```python
    /// optimizer.zero_grad(set_to_none=False)
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// optimizer.zero_grad()
    /// ```
    ZERO_GRAD_SET_TO_NONE {
        id: "zero-grad-set-to-none",
        changes_results: true,
        trial: TrialKind::Setup,
        check: zeroed_gradients,
    }
}

fn fused_class(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, |model, call| {
        with_npu_twin(model, call).or_else(|| third_party_optimizer(model, call))
    })
}

fn with_npu_twin(model: &FunctionModel<'_>, call: ValueId) -> Option<Match> {
    let class = optimizer_class(model, call)?;
    let twin = torch_npu(match class {
        "Adadelta" => "optim.NpuFusedAdadelta",
        "Adam" => "optim.NpuFusedAdam",
        "AdamW" => "optim.NpuFusedAdamW",
        "RMSprop" => "optim.NpuFusedRMSprop",
        "SGD" => "optim.NpuFusedSGD",
        _ => return None,
    });
    let Op::Call { callee, arguments } = model.op(call) else {
        return None;
    };
    let name = TextRange::new(model.range(call).start, model.range(*callee).end);
    let change = edits::together([
        edits::overwrite(model, call, name, twin),
        edits::remove_keywords(model, call, &["foreach", "fused"]),
    ]);
    let is_unknown = |(keyword, value): &(Option<String>, ValueId)| {
        matches!(model.op(*value), Op::Starred(_))
            || matches!(
                keyword.as_deref(),
                Some("capturable" | "decoupled_weight_decay" | "differentiable" | "maximize")
            )
    };
    // Unlike torch's SGD, the fused SGD of torch_npu has no default learning rate.
    let lacks_rate = class == "SGD" && model.flow.passed(call, "lr", Some(1)).is_none();
    let candidate = CandidateFix::of(
        format!("Replace with {twin}"),
        change.map(|change| change.claiming(model.range(call))),
    )
    .needs(model, Condition::OnNpu(None))
    .refuse_in(
        model,
        Mode::DroppedGradients,
        "the fused class would then apply stale gradients",
    )
    .refuse_in(model, Mode::Framework, "the fused class cannot go with one")
    .refuse_in(model, Mode::Sharding, "the fused class cannot go with that")
    .refuse_in(
        model,
        Mode::BFloat16,
        "the fused class takes no such parameters",
    )
    .refuse_in(model, Mode::SecondDerivative, "the fused class has none")
    .refuse_if(
        lacks_rate || arguments.iter().any(is_unknown),
        "the fused class takes other arguments",
    )
    .assume(Claim::OnlyOptimizerClears)
    .assume(Claim::GradientsAtFirstStep);
    Some(
        unfused_optimizer(model, call)
            .note(format!("`{twin}` updates all parameters in flat buffers."))
            .with_fix(candidate),
    )
}

/// Matches an optimizer of another library. Its fused counterpart in torch_npu may use a different
/// variant of the formula.
fn third_party_optimizer(model: &FunctionModel<'_>, call: ValueId) -> Option<Match> {
    let class @ ("AdamP" | "BertAdam" | "Lamb" | "RMSpropTF") = model.called_name(call)? else {
        return None;
    };
    Some(unfused_optimizer(model, call).note(format!(
        "`torch_npu.optim.NpuFused{class}` is a fused twin; compare its formula with yours first."
    )))
}

fn fused_clipping(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, unfused_clipping)
}

fn unfused_clipping(model: &FunctionModel<'_>, call: ValueId) -> Option<Match> {
    let flow = model.flow;
    let path = flow.callee_path(call)?;
    if !path.starts_with("torch.nn.utils.") || !path.ends_with(".clip_grad_norm_") {
        return None;
    }
    let optimizer = stepped_optimizer(model)?;
    let parameters = flow.passed(call, "parameters", Some(0))?;
    let mut arguments = args![flow.passed(call, "max_norm", Some(1))?];
    if let Some(norm_type) = flow.passed(call, "norm_type", Some(2)) {
        arguments.extend(args![norm_type]);
    }
    let source = |id| model.text(model.range(id));
    let holds_them = Truth::of(flow.passed(optimizer, "params", Some(0)), |held| {
        held == parameters || source(held) == source(parameters)
    });

    let change = edits::overwrite(
        model,
        call,
        model.range(call),
        optimizer.method("clip_grad_norm_fused_", arguments),
    );
    let candidate = CandidateFix::of("Replace with clip_grad_norm_fused_", change)
        .require(
            is_fused_class(model, optimizer),
            Claim::FusedOptimizer(optimizer),
        )
        .require(holds_them, Claim::HoldsTheseParameters)
        .refuse_if(
            is_set(model, call, "error_if_nonfinite"),
            "the method has no `error_if_nonfinite`",
        );
    Some(
        Match::new("Unfused gradient clipping", &[call])
            .note("A fused optimizer clips its flat buffer in a few kernels.")
            .with_fix(candidate),
    )
}

/// The first value whose `step` the function calls, and that is made or named as an optimizer.
fn stepped_optimizer(model: &FunctionModel<'_>) -> Option<ValueId> {
    let is_optimizer = |id| {
        let source = model
            .flow
            .expression_of(id)
            .map_or("", |range| model.text(range));
        model.called_name(id).is_some_and(is_npu_fused)
            || optimizer_class(model, id).is_some()
            || source.contains("opt")
            || has_name_with(model, id, "opt")
    };
    model
        .own_values()
        .find_map(|call| match model.flow.method_call(call) {
            Some((receiver, "step")) if is_optimizer(receiver) => Some(receiver),
            _ => None,
        })
}

/// Whether `optimizer` is of one of torch_npu's fused classes.
fn is_fused_class(model: &FunctionModel<'_>, optimizer: ValueId) -> Status {
    let by_class = |model: &FunctionModel<'_>, made| model.called_name(made).map(is_npu_fused);
    match by_class(model, optimizer).or_else(|| model.ask_definition(optimizer, by_class)) {
        Some(is_fused) => Status::decided(is_fused),
        None => Status::refuted_if(!has_npu_optimizer(model)),
    }
}

fn zeroed_gradients(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, filling_with_zeros)
}

fn filling_with_zeros(model: &FunctionModel<'_>, call: ValueId) -> Option<Match> {
    if model.called_name(call)? != "zero_grad" || has_npu_optimizer(model) {
        return None;
    }
    let drops_by_default = !model.platform.has_torch_before(Version(2, 0));
    let flag = model
        .flow
        .passed(call, "set_to_none", Some(0))
        .map(|flag| model.op(flag));
    let change = match (flag, model.module.arguments(model.range(call)).first()) {
        (Some(Op::Bool(false)), Some(&written)) if drops_by_default => {
            edits::delete(model, written)
        }
        (Some(Op::Bool(false)), Some(&written)) => {
            edits::overwrite_text(model, written, "set_to_none=True")
        }
        (None, None) if !drops_by_default => {
            edits::add_arguments(model, call, call, args![set_to_none = true])
        }
        _ => return None,
    };
    let candidate =
        CandidateFix::of("Set the gradients to None", change).since_torch(model, Version(1, 7));
    let advice =
        "Dropping them saves a kernel for each, and unused parameters then skip their decay.";
    Some(
        Match::new("Gradients filled with zeros", &[call])
            .note(advice)
            .with_fix(candidate),
    )
}

/// The name of the optimizer's class, such as `AdamW` for a call of `torch.optim.AdamW`.
pub(super) fn optimizer_class<'a>(model: &FunctionModel<'a>, call: ValueId) -> Option<&'a str> {
    let path = model.flow.callee_path(call)?.strip_prefix("torch.optim.")?;
    if path.contains("scheduler") {
        return None;
    }
    path.rsplit('.').next()
}

/// A match at the `call` that makes an optimizer. Its cost is that of the optimizer's steps.
pub(super) fn unfused_optimizer(model: &FunctionModel<'_>, call: ValueId) -> Match {
    let mut steps = model.consumers(call);
    steps.retain(|&step| model.called_name(step) == Some("step"));
    let mut matched =
        Match::new("Unfused optimizer", &[&steps[..], &[call]].concat()).at(model.range(call));
    if steps.is_empty() {
        matched.idle_optimizer = optimizer_class(model, call).map(str::to_owned);
    }
    matched
}

/// Whether the `call` has this keyword, with a value that may be true.
pub(super) fn is_set(model: &FunctionModel<'_>, call: ValueId, keyword: &str) -> bool {
    let flag = model.flow.passed(call, keyword, None);
    flag.is_some_and(|flag| !matches!(model.op(flag), Op::Bool(false) | Op::None))
}

fn is_npu_fused(class: &str) -> bool {
    class.starts_with("NpuFused")
}

/// Whether any file of the project makes one of torch_npu's fused optimizers.
fn has_npu_optimizer(model: &FunctionModel<'_>) -> bool {
    model
        .project
        .runs_in(Mode::NpuOptimizer)
        .location()
        .is_some()
}

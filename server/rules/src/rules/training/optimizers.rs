use hotfuse_diagnosis::checks;
use hotfuse_semantic::Mode;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;

use crate::conditions::{Claim, Condition};
use crate::function::{FunctionModel, lists};
use crate::matches::{CandidateFix, Match};
use crate::platform::{Target, Version};
use crate::registry::{TrialKind, rule};
use crate::release::NpuRelease;
use crate::rewrite::code::{Build, Member, args, torch_npu};
use crate::rewrite::edits;

rule! {
    /// An optimizer that could update all its parameters in one kernel.
    ///
    /// ## Example
    ///
    /// ```python
    /// optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
    /// ```
    ///
    /// ## Preconditions
    ///
    /// The fix is always unsafe: the parameters must be floating and on their device already. It needs torch
    /// 1.13 for Adam, 2.0 for AdamW, 2.3 for SGD, and 2.4 on CPU. There is no fix in a project with sparse
    /// gradients, complex parameters, or Lightning's `gradient_clip_val`.
    ///
    /// On Ascend, and before torch 2.1, it cannot go with a `GradScaler`, or with a library that may make one.
    /// On Ascend, AdamW needs CANN 8.0.0. Adam and SGD need the release after CANN 9.1, and SGD needs momentum.
    OPTIMIZER_FUSED {
        id: "optimizer-fused",
        trial: TrialKind::Optimizer,
        check: fused_flag,
    }
}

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

/// Before this, a fused optimizer mishandles the steps that a `GradScaler` skips.
const WORKS_WITH_SCALER_SINCE: Version = Version(2, 1);

/// `AdamW`, for a call of `torch.optim.AdamW`.
fn optimizer_class<'a>(model: &FunctionModel<'a>, id: ValueId) -> Option<&'a str> {
    model
        .flow
        .callee_path(id)?
        .strip_prefix("torch.optim.")
        .filter(|name| !name.contains("scheduler"))?
        .rsplit('.')
        .next()
}

/// What an optimizer costs is in its steps.
fn optimizer_match(model: &FunctionModel<'_>, id: ValueId) -> Match {
    let is_step = |&call: &ValueId| model.called_name(call) == Some("step");
    let steps: Vec<_> = model.consumers(id).into_iter().filter(is_step).collect();
    let idle_optimizer = optimizer_class(model, id)
        .filter(|_| steps.is_empty())
        .map(str::to_owned);
    Match {
        idle_optimizer,
        ..Match::new("Unfused optimizer", &[&steps[..], &[id]].concat()).at(model.range(id))
    }
}

fn is_set(model: &FunctionModel<'_>, call: ValueId, keyword: &str) -> bool {
    model
        .flow
        .passed(call, keyword, None)
        .is_some_and(|flag| !matches!(model.op(flag), Op::Bool(false) | Op::None))
}

fn fused_flag(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |id| {
        let class = optimizer_class(model, id)
            .filter(|_| model.flow.passed(id, "fused", None).is_none())?;
        let (_, since) = [
            ("Adam", Version(1, 13)),
            ("AdamW", Version(2, 0)),
            ("SGD", Version(2, 3)),
        ]
        .into_iter()
        .find(|(name, _)| *name == class)?;
        let change = edits::add_arguments(model, id, id, args![fused = true])
            .map(|change| change.claiming(model.range(id)));
        let mut candidate = CandidateFix::of("Add fused=True", change)
            .refuse_if(
                is_set(model, id, "foreach") || is_set(model, id, "differentiable"),
                "`fused` cannot go with `foreach` or `differentiable`",
            )
            .refuse_in(model, Mode::SparseGradients, "the fused kernel takes none")
            .refuse_in(
                model,
                Mode::ComplexParameters,
                "the fused kernel takes none",
            )
            .refuse_in(
                model,
                Mode::TrainerClipping,
                "Lightning refuses that for a fused optimizer in mixed precision",
            )
            .assume(Claim::FloatingParametersOnDevice)
            .since_torch(
                model,
                if model.platform.target == Target::Cpu {
                    Version(2, 4)
                } else {
                    since
                },
            );
        if model.is_for_ascend() || model.platform.has_torch_before(WORKS_WITH_SCALER_SINCE) {
            candidate = candidate
                .refuse_if(
                    model.platform.has_scaler,
                    "the profile shows a `GradScaler`, which this fused kernel cannot go with",
                )
                .refuse_in(model, Mode::Scaler, "this fused kernel cannot go with one");
            // A library makes a scaler for float16, and none for bfloat16.
            if model.project.runs_in(Mode::BFloat16).location().is_none() {
                candidate = candidate.refuse_in(
                    model,
                    Mode::Framework,
                    "that may make a `GradScaler`, which this fused kernel cannot go with",
                );
            }
        }
        if model.is_for_ascend() {
            candidate = with_npu_kernel(model, candidate, id, class);
        }
        Some(
            optimizer_match(model, id)
                .note("With `fused=True` it updates all parameters in one kernel.")
                .with_fix(candidate),
        )
    };
    model.own_values().filter_map(to_match).collect()
}

fn with_npu_kernel(
    model: &FunctionModel<'_>,
    candidate: CandidateFix,
    call: ValueId,
    class: &str,
) -> CandidateFix {
    // AdamW's first kernels counted one step too many.
    let release = if class == "AdamW" {
        NpuRelease::Cann80
    } else {
        NpuRelease::After91
    };
    let candidate = candidate.needs(
        model,
        Condition::NpuSince {
            release,
            operator: None,
        },
    );
    if class != "SGD" {
        return candidate;
    }
    let has_momentum = match model.flow.passed(call, "momentum", Some(2)) {
        Some(momentum) => model.constant(momentum).map(|momentum| momentum > 0.0),
        None => Some(false),
    };
    candidate.require(has_momentum, Claim::Momentum)
}

fn has_npu_optimizer(model: &FunctionModel<'_>) -> bool {
    model
        .project
        .runs_in(Mode::NpuOptimizer)
        .location()
        .is_some()
}

/// The fused twin of one of torch's optimizers.
fn npu_twin(class: &str) -> Option<Member> {
    Some(torch_npu(match class {
        "Adadelta" => "optim.NpuFusedAdadelta",
        "Adam" => "optim.NpuFusedAdam",
        "AdamW" => "optim.NpuFusedAdamW",
        "RMSprop" => "optim.NpuFusedRMSprop",
        "SGD" => "optim.NpuFusedSGD",
        _ => return None,
    }))
}

fn fused_class(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |id| {
        let class = optimizer_class(model, id);
        let Some(twin) = class.and_then(npu_twin) else {
            let class = model
                .called_name(id)
                .filter(|name| lists("AdamP BertAdam Lamb RMSpropTF", name))?;
            return Some(optimizer_match(model, id).note(format!(
                "`torch_npu.optim.NpuFused{class}` is a fused twin; compare its formula with yours first."
            )));
        };
        let Op::Call { callee, arguments } = model.op(id) else {
            return None;
        };

        let name = TextRange::new(model.range(id).start, model.range(*callee).end);
        let change = edits::together([
            edits::overwrite(model, id, name, twin),
            edits::remove_keywords(model, id, &["foreach", "fused"]),
        ]);
        let is_unknown = |(keyword, value): &(Option<String>, ValueId)| {
            matches!(model.op(*value), Op::Starred(_))
                || keyword.as_deref().is_some_and(|name| {
                    lists(
                        "capturable decoupled_weight_decay differentiable maximize",
                        name,
                    )
                })
        };
        let candidate = CandidateFix::of(
            format!("Replace with {twin}"),
            change.map(|change| change.claiming(model.range(id))),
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
            arguments.iter().any(is_unknown)
                || model.flow.passed(id, "lr", Some(1)).is_none() && class == Some("SGD"),
            "the fused class takes other arguments",
        )
        .assume(Claim::OnlyOptimizerClears)
        .assume(Claim::GradientsAtFirstStep);
        Some(
            optimizer_match(model, id)
                .note(format!("`{twin}` updates all parameters in flat buffers."))
                .with_fix(candidate),
        )
    };
    model.own_values().filter_map(to_match).collect()
}

fn fused_clipping(model: &FunctionModel<'_>) -> Vec<Match> {
    let is_fused =
        |model: &FunctionModel<'_>, made| Some(model.called_name(made)?.starts_with("NpuFused"));
    let stepped = || {
        model
            .own_values()
            .filter_map(|call| {
                model
                    .flow
                    .method_call(call)
                    .filter(|(_, name)| *name == "step")
            })
            .map(|(receiver, _)| receiver)
    };
    let is_optimizer = |&id: &ValueId| {
        let is_named_so = model
            .flow
            .expression_of(id)
            .is_some_and(|range| model.text(range).contains("opt"))
            || model
                .flow
                .bindings
                .iter()
                .any(|binding| binding.value == id && binding.name.contains("opt"));
        is_fused(model, id) == Some(true) || optimizer_class(model, id).is_some() || is_named_so
    };
    let to_match = |call| {
        model.flow.callee_path(call).filter(|path| {
            path.starts_with("torch.nn.utils.") && path.ends_with(".clip_grad_norm_")
        })?;
        let optimizer = stepped().find(is_optimizer)?;
        let parameters = model.flow.passed(call, "parameters", Some(0))?;
        let limit = model.flow.passed(call, "max_norm", Some(1))?;
        let mut arguments = args![limit];
        if let Some(norm_type) = model.flow.passed(call, "norm_type", Some(2)) {
            arguments.extend(args![norm_type]);
        }
        let held = model.flow.passed(optimizer, "params", Some(0)).map(|held| {
            held == parameters
                || model.text(model.range(held)) == model.text(model.range(parameters))
        });
        let is_right_class = is_fused(model, optimizer)
            .or_else(|| model.ask_definition(optimizer, is_fused))
            .or((!has_npu_optimizer(model)).then_some(false));
        let change = edits::overwrite(
            model,
            call,
            model.range(call),
            optimizer.method("clip_grad_norm_fused_", arguments),
        );
        let candidate = CandidateFix::of("Replace with clip_grad_norm_fused_", change)
            .require(is_right_class, Claim::FusedOptimizer(optimizer))
            .require(held, Claim::HoldsTheseParameters)
            .refuse_if(
                is_set(model, call, "error_if_nonfinite"),
                "the method has no `error_if_nonfinite`",
            );
        Some(
            Match::new("Unfused gradient clipping", &[call])
                .note("A fused optimizer clips its flat buffer in a few kernels.")
                .with_fix(candidate),
        )
    };
    model.own_values().filter_map(to_match).collect()
}

fn zeroed_gradients(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |call| {
        model
            .called_name(call)
            .filter(|name| *name == "zero_grad" && !has_npu_optimizer(model))?;
        let is_default = !model.platform.has_torch_before(Version(2, 0));
        let change = match (
            model
                .flow
                .passed(call, "set_to_none", Some(0))
                .map(|flag| model.op(flag)),
            model.module.arguments(model.range(call)).first(),
        ) {
            (Some(Op::Bool(false)), Some(&flag)) => edits::overwrite_text(
                model,
                flag,
                if is_default { "" } else { "set_to_none=True" },
            ),
            (None, None) if !is_default => {
                edits::add_arguments(model, call, call, args![set_to_none = true])
            }
            _ => return None,
        };
        let matched = Match::new("Gradients filled with zeros", &[call]).note(
            "Dropping them saves a kernel for each, and unused parameters then skip their decay.",
        );
        Some(matched.with_fix(
            CandidateFix::of("Set the gradients to None", change).since_torch(model, Version(1, 7)),
        ))
    };
    model.own_values().filter_map(to_match).collect()
}

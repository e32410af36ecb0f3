use hotfuse_rewrite::code::args;
use hotfuse_rewrite::{Change, Refusal, edits};
use hotfuse_semantic::flow::ValueId;
use hotfuse_semantic::{Mode, Truth};
use hotfuse_syntax::TextRange;

use super::optimizers::{is_set, optimizer_class, unfused_optimizer};
use crate::conditions::{Claim, Condition};
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::platform::{Target, Version};
use crate::registry::{TrialKind, rule};
use crate::release::NpuRelease;
use crate::rules::search::{each_value, string_value};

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
    /// Beside `**options`, the flag becomes a default that those may override. Where the code chooses `fused` at
    /// run time, there is a finding only if the profile shows unfused steps. For transformers' `Trainer`, the
    /// fix sets `optim="adamw_torch_fused"`. timm's `create_optimizer_v2` gets the flag for Adam and AdamW.
    /// On a CPU, an optimizer without a fused kernel gets `foreach=True`.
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
        check: check,
    }
}

/// Before this version of torch, a fused optimizer mishandles the steps that a `GradScaler` skips.
const WORKS_WITH_SCALER_SINCE: Version = Version(2, 1);
/// From this version, the fused optimizers also run on a CPU.
const FUSED_ON_CPU_SINCE: Version = Version(2, 4);

/// The optimizers that take `foreach`, which is off by default on a CPU.
const FOREACH_CLASSES: [&str; 11] = [
    "ASGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "NAdam", "RAdam", "RMSprop", "Rprop",
    "SGD",
];

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, |model, call| {
        without_fused_flag(model, call)
            .or_else(|| without_foreach(model, call))
            .or_else(|| unfused_in_trainer(model, call))
            .or_else(|| unfused_in_timm(model, call))
    })
}

fn without_fused_flag(model: &FunctionModel<'_>, call: ValueId) -> Option<Match> {
    let class = optimizer_class(model, call)?;
    let since = fused_since(model, class)?;
    if model.platform.has_torch_before(since) && without_foreach(model, call).is_some() {
        return None;
    }
    let has_rival_flag = is_set(model, call, "foreach") || is_set(model, call, "differentiable");
    // Claiming the call keeps this fix from being applied together with the fix of
    // `npu-fused-optimizer`.
    let change = with_flag(model, call, class)?.map(|change| change.claiming(model.range(call)));
    let candidate = CandidateFix::of("Add fused=True", change)
        .refuse_if(
            has_rival_flag,
            "`fused` cannot go with `foreach` or `differentiable`",
        )
        .assume_if(unpacked(model, call).is_some(), Claim::NoRivalFlag);
    Some(
        unfused_optimizer(model, call)
            .note("With `fused=True` it updates all parameters in one kernel.")
            .with_fix(with_conditions(candidate, model, call, class)),
    )
}

fn fused_since(model: &FunctionModel<'_>, class: &str) -> Option<Version> {
    let since = match class {
        "Adam" => Version(1, 13),
        "AdamW" => Version(2, 0),
        "SGD" => Version(2, 3),
        _ => return None,
    };
    let is_on_cpu = model.platform.target == Target::Cpu;
    Some(if is_on_cpu { FUSED_ON_CPU_SINCE } else { since })
}

/// The edit that turns the flag on. Returns `None` if the flag is on, or is off on purpose. Where
/// the code decides at run time, only the profile can tell.
fn with_flag(
    model: &FunctionModel<'_>,
    call: ValueId,
    class: &str,
) -> Option<Result<Change, Refusal>> {
    let ran_fused = ran_fused(model, class);
    if let Some(written) = keyword_argument(model, call, "fused") {
        let is_literal = ["True", "False"]
            .iter()
            .any(|flag| model.text(written).ends_with(flag));
        let is_off = !is_literal && ran_fused.is_no();
        return is_off.then(|| edits::overwrite_text(model, written, "fused=True"));
    }
    let Some(options) = unpacked(model, call) else {
        return Some(edits::add_arguments(model, call, call, args![fused = true]));
    };
    let source = model.text(options);
    let may_choose = model.text(model.function().range).contains("fused");
    if source.contains("fused\"") || ran_fused.or_guess(|| may_choose) {
        return None;
    }
    // An entry of the user's own comes later, and so still wins.
    let merged = format!("**{{\"fused\": True, {source}}}");
    Some(edits::overwrite_text(model, options, &merged))
}

/// Whether the profile's optimizer of this class ran a fused kernel.
fn ran_fused(model: &FunctionModel<'_>, class: &str) -> Truth {
    let seen = model
        .diagnosed()
        .and_then(|diagnosed| diagnosed.diagnoses.optimizer(class));
    Truth::of(seen, |optimizer| optimizer.is_fused)
}

/// The source of the argument with this keyword, including the keyword.
fn keyword_argument(model: &FunctionModel<'_>, call: ValueId, keyword: &str) -> Option<TextRange> {
    let mut arguments = model.module.arguments(model.range(call)).into_iter();
    arguments.find(|&argument| {
        let parts = model.text(argument).split_once('=');
        parts.is_some_and(|(name, _)| name.trim() == keyword)
    })
}

/// The source of the call's last `**` argument.
fn unpacked(model: &FunctionModel<'_>, call: ValueId) -> Option<TextRange> {
    let mut arguments = model.module.arguments(model.range(call)).into_iter();
    arguments.rfind(|&argument| model.text(argument).starts_with("**"))
}

/// Matches an optimizer on a CPU that has no fused kernel there, and loops over its parameters in
/// Python.
fn without_foreach(model: &FunctionModel<'_>, call: ValueId) -> Option<Match> {
    let class = optimizer_class(model, call).filter(|class| FOREACH_CLASSES.contains(class))?;
    let has_kernel =
        fused_since(model, class).is_some_and(|since| !model.platform.has_torch_before(since));
    let has_flag = ["differentiable", "foreach", "fused"]
        .iter()
        .any(|flag| model.flow.passed(call, flag, None).is_some());
    if model.platform.target != Target::Cpu || has_kernel || has_flag {
        return None;
    }
    let change = edits::add_arguments(model, call, call, args![foreach = true]);
    let candidate = CandidateFix::of("Add foreach=True", change)
        .since_torch(model, Version(1, 12))
        .refuse_in(model, Mode::SparseGradients, "`foreach` takes none")
        .assume(Claim::WideParameters)
        .assume(Claim::FasterStep);
    Some(
        unfused_optimizer(model, call)
            .note("With `foreach=True` it loops over its parameters outside Python.")
            .with_fix(candidate),
    )
}

/// Matches the arguments of transformers' `Trainer`, which makes the optimizer itself.
fn unfused_in_trainer(model: &FunctionModel<'_>, call: ValueId) -> Option<Match> {
    let (package, name) = model.flow.callee_path(call)?.split_once('.')?;
    let is_trainer_config = match package {
        "transformers" => name.ends_with("TrainingArguments"),
        "trl" => name.ends_with("Config") && model.flow.passed(call, "output_dir", None).is_some(),
        _ => false,
    };
    if !is_trainer_config {
        return None;
    }
    let change = match model.flow.passed(call, "optim", None) {
        Some(name) if string_value(model, name) == Some("adamw_torch") => {
            let written = keyword_argument(model, call, "optim")?;
            edits::overwrite_text(model, written, "optim=\"adamw_torch_fused\"")
        }
        // The default depends on the versions of transformers and torch.
        None if ran_fused(model, "AdamW").is_no() => {
            edits::add_arguments(model, call, call, args![optim = "adamw_torch_fused"])
        }
        _ => return None,
    };
    let candidate = CandidateFix::of("Choose adamw_torch_fused", change);
    let mut matched = Match::new("Unfused optimizer", &[call])
        .at(model.range(call))
        .note("With `optim=\"adamw_torch_fused\"` it updates all parameters in one kernel.")
        .with_fix(with_conditions(candidate, model, call, "AdamW"));
    matched.idle_optimizer = Some("AdamW".to_owned());
    Some(matched)
}

/// Matches timm's factory, which hands its other keywords on to one of torch's optimizers.
fn unfused_in_timm(model: &FunctionModel<'_>, call: ValueId) -> Option<Match> {
    let path = model.flow.callee_path(call)?;
    if !path.starts_with("timm.optim.") || !path.ends_with(".create_optimizer_v2") {
        return None;
    }
    let class = match string_value(model, model.flow.passed(call, "opt", Some(1))?)? {
        "adam" => "Adam",
        "adamw" => "AdamW",
        _ => return None,
    };
    if is_set(model, call, "foreach") {
        return None;
    }
    let candidate = CandidateFix::of("Add fused=True", with_flag(model, call, class)?)
        .assume_if(unpacked(model, call).is_some(), Claim::NoRivalFlag);
    let mut matched = unfused_optimizer(model, call)
        .note("With `fused=True` it updates all parameters in one kernel.")
        .with_fix(with_conditions(candidate, model, call, class));
    matched.idle_optimizer = Some(class.to_owned());
    Some(matched)
}

fn with_conditions(
    mut candidate: CandidateFix,
    model: &FunctionModel<'_>,
    call: ValueId,
    class: &str,
) -> CandidateFix {
    for mode in [Mode::SparseGradients, Mode::ComplexParameters] {
        candidate = candidate.refuse_in(model, mode, "the fused kernel takes none");
    }
    candidate = candidate
        .refuse_in(
            model,
            Mode::TrainerClipping,
            "Lightning refuses that for a fused optimizer in mixed precision",
        )
        .assume(Claim::FloatingParametersOnDevice);
    if let Some(since) = fused_since(model, class) {
        candidate = candidate.since_torch(model, since);
    }
    if model.is_for_ascend() || model.platform.has_torch_before(WORKS_WITH_SCALER_SINCE) {
        candidate = without_scaler(candidate, model);
    }
    if model.is_for_ascend() {
        candidate = with_npu_kernel(candidate, model, call, class);
    }
    candidate
}

/// Withdraws the fix where a `GradScaler` may be in use.
fn without_scaler(mut candidate: CandidateFix, model: &FunctionModel<'_>) -> CandidateFix {
    candidate = candidate
        .refuse_if(
            model.platform.has_scaler,
            "the profile shows a `GradScaler`, which this fused kernel cannot go with",
        )
        .refuse_in(model, Mode::Scaler, "this fused kernel cannot go with one");
    // A training library makes a scaler for float16, but none for bfloat16.
    if model.project.runs_in(Mode::BFloat16).location().is_some() {
        return candidate;
    }
    candidate.refuse_in(
        model,
        Mode::Framework,
        "that may make a `GradScaler`, which this fused kernel cannot go with",
    )
}

/// Adds what torch_npu's fused kernel for this `class` of optimizer needs.
fn with_npu_kernel(
    mut candidate: CandidateFix,
    model: &FunctionModel<'_>,
    call: ValueId,
    class: &str,
) -> CandidateFix {
    // Before CANN 8.0, the kernel of AdamW counted one step too many.
    let release = if class == "AdamW" {
        NpuRelease::Cann80
    } else {
        NpuRelease::After91
    };
    candidate = candidate.needs(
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
        Some(momentum) => Truth::of(model.constant(momentum), |momentum| momentum > 0.0),
        None => Truth::No,
    };
    candidate.require(has_momentum, Claim::Momentum)
}

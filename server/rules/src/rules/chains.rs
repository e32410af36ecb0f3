//! Chains of small operators that only a compiler, or a kernel of their own, can fuse.

use foldhash::HashSet;
use hotfuse_diagnosis::checks;
use hotfuse_kernels::Seen;
use hotfuse_ops::{DType, Operator};
use hotfuse_rewrite::extraction;
use hotfuse_semantic::flow::{EffectKind, Form, Op, ValueId};
use hotfuse_semantic::region::{Input, InputKind, Operation, Region, Spelling};
use hotfuse_semantic::{Mode, Use};
use itertools::Itertools;

use crate::conditions::{Claim, Condition, Doubt, Status, dropped_by};
use crate::exemptions::is_called_by_compiled_code;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::platform::{Target, Version};
use crate::registry::{Raised, rule};
use crate::rule_set::Kernels;
use crate::rules::compiler::{ASCEND_SINCE, EMULATES_CASTS_SINCE, UNSUPPORTED_MODES};

rule! {
    /// A hot chain of small operators that no fused API computes.
    ///
    /// Each pointwise operator or reduction is a kernel that reads and writes whole tensors, and many keep
    /// one for the backward pass. Fused, the chain is a few kernels, and keeps little more than
    /// its inputs. The chain may span neighbouring assignments, call small functions and methods,
    /// and have several results.
    ///
    /// ## Example
    ///
    /// ```python
    /// waves = torch.sin(self.alpha * x).pow(2)
    /// return x + waves / self.alpha
    /// ```
    ///
    /// The chain moves, as written, into a function of its own:
    ///
    /// ```py
    /// @torch.compile(options={"emulate_precision_casts": True})
    /// def _compiled_snake(alpha, x):
    ///     waves = torch.sin(alpha * x).pow(2)
    ///     return x + waves / alpha
    ///
    ///
    /// class Snake(nn.Module):
    ///     def forward(self, x):
    ///         return _compiled_snake(self.alpha, x)
    /// ```
    ///
    /// Attributes, matrix products, random operators and calls of submodules stay outside, and become arguments
    /// in their old order. An activation such as `self.act_fn` is passed in, and called there. A top-level
    /// function that is one chain only gets the decorator. The option, which torch has from 2.5, rounds each
    /// half-precision step as eager torch does.
    ///
    /// With `--kernels triton`, which is the default for Ascend, the fix writes
    /// [a Triton kernel](../kernels.md) for the chain into a module of your project instead, and calls that:
    ///
    /// ```py
    /// return model_kernels.fused_snake(self.alpha, x)
    /// ```
    ///
    /// The first call compiles for seconds, and a compiled chain can be slower than the eager one. So let
    /// `hotfuse tune` decide. A chain is reported if the profile shows a tensor of 32,768 elements in it, or has no
    /// shapes. It is not reported where another rule's fused operator replaces most of it. Naming the rule in `select`
    /// lifts the limits on size and cost.
    ///
    /// ## Preconditions
    ///
    /// - torch is 2.0 or later, and 2.5 for a chain that calls a layer or method. On a CPU there is a C++ compiler, and
    ///   on a GPU, Triton. Ascend needs torch_npu 2.6, triton-ascend, and an A2 chip or later.
    /// - The project takes no second derivative, and uses no `torch.func`, forward-mode derivative, TorchScript,
    ///   tracing or export. A Triton kernel needs torch 2.4, and of these rules out only TorchScript.
    /// - Nothing changes an input or a result in place before the backward pass, which keeps other tensors.
    /// - Nothing rounds or sorts a result, whose last bits may differ.
    /// - Several results take part in one backward pass, since they now share one node of the graph.
    ///
    /// Each chain gets its own function, because torch compiles a function for at most eight kinds of call, and runs
    /// any other kind eagerly.
    FUSIBLE_CHAIN {
        id: "fusible-chain",
        raised: Raised::WhereHot,
        is_opt_in: true,
        is_last_resort: true,
        remedy_for: &[&checks::HOST_BOUND, &checks::MTE_BOUND],
        check: check,
    }
}

/// A compiled call takes about 0.2 ms, forward and backward, which smaller tensors cannot repay.
const MIN_ELEMENTS: i64 = 1 << 15;
const COMPILES_SINCE: Version = Version(2, 0);
/// Before this version, a function was compiled again for each instance of a layer that it took.
const INLINES_LAYERS_SINCE: Version = Version(2, 5);
/// From this version, torch says for each type of device whether autocast is on.
const LAUNCHES_SINCE: Version = Version(2, 4);

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    let is_asked_for = model.is_asked_for(FUSIBLE_CHAIN.id);
    if model.function().name == "__init__" || !is_asked_for && model.freshness().is_none() {
        return Vec::new();
    }
    let regions = Region::all(model);
    let is_wanted = |region: &Region| {
        (is_asked_for || is_large_enough(model, region))
            && activations(region).all(|call| may_be_pointwise(model, call))
    };
    let wanted = regions.iter().positions(is_wanted).collect_vec();
    if wanted.is_empty() || is_called_by_compiled_code(model.module, model.flow.function) {
        return Vec::new();
    }
    let chain = |position: usize| chain(model, &regions[position], &regions[..position]);
    wanted.into_iter().map(chain).collect()
}

/// `earlier` are the function's regions before this one.
fn chain(model: &FunctionModel<'_>, region: &Region, earlier: &[Region]) -> Match {
    let values = region.nodes.iter().map(|node| node.value);
    let values = values.filter(|&id| model.flow.value(id).form != Form::Implied);
    let found = Match::unfused("chain of small operators", &values.collect_vec());
    let offer = |way: &Kernels| match way {
        Kernels::Compile => compiled(model, region),
        Kernels::Triton => launched(model, region, earlier),
    };
    let ways = ways_to_fuse(model);
    let candidates = ways.iter().map(offer).collect_vec();
    let found = match (ways.first(), candidates.first().map(|first| &first.change)) {
        (Some(Kernels::Triton), Some(Ok(_))) => found.note("A Triton kernel can fuse it."),
        (Some(Kernels::Triton), Some(Err(reason))) if !candidates[1].is_refused() => found.note(
            format!("`torch.compile` can fuse it. It gets no Triton kernel, because {reason}."),
        ),
        _ => found.note("`torch.compile` can fuse it."),
    };
    candidates.into_iter().fold(found, Match::with_fix)
}

/// The ways to fuse a chain that are offered, the preferred one first.
fn ways_to_fuse(model: &FunctionModel<'_>) -> &'static [Kernels] {
    let Some(rules) = model.rule_set() else {
        return &[Kernels::Compile];
    };
    // In a large project some unrelated file exports or traces, which rules `torch.compile` out.
    let is_only_doubted = || {
        let mut modes = UNSUPPORTED_MODES.into_iter();
        modes
            .clone()
            .all(|mode| !model.project.runs_in(mode).is_yes())
            && modes.any(|mode| model.project.itself_runs_in(mode).location().is_some())
    };
    let target = model.platform.target;
    if rules.kernels.is_none() && target == Target::Cuda && is_only_doubted() {
        return &[Kernels::Triton, Kernels::Compile];
    }
    rules.ways_to_fuse(target)
}

/// Whether the profile leaves it possible that the region works on a large tensor.
fn is_large_enough(model: &FunctionModel<'_>, region: &Region) -> bool {
    let nodes = region.nodes.iter().map(|node| node.value);
    let values = nodes.chain(region.inputs.iter().map(|input| input.value));
    let tensors = values.flat_map(|id| model.seen_tensors(id));
    let sizes = tensors.map(|tensor| tensor.shape.into_iter().fold(1, i64::saturating_mul));
    sizes.max().is_none_or(|largest| largest >= MIN_ELEMENTS)
}

fn activations(region: &Region) -> impl Iterator<Item = ValueId> {
    let nodes = region.nodes.iter();
    let calls = nodes.filter(|node| node.operation == Operation::Activation);
    calls.map(|node| node.value)
}

/// Whether the profile saw only fusible operators, none of them in place, in a call of a layer.
fn may_be_pointwise(model: &FunctionModel<'_>, call: ValueId) -> bool {
    let seen = model.seen_operators(call).iter();
    let mut names = seen.filter_map(|name| name.strip_prefix("aten::"));
    names.all(|name| {
        let operator = Operator::named(name.trim_end_matches("_backward"));
        matches!(name, "to" | "rsub") || operator.and_then(Operator::fusion).is_some()
    })
}

fn compiled(model: &FunctionModel<'_>, region: &Region) -> CandidateFix {
    let emulates_casts = !model.platform.has_torch_before(EMULATES_CASTS_SINCE);
    let options = emulates_casts.then_some(r#"options={"emulate_precision_casts": True}"#);
    let change = extraction::compile(model, region, options);
    let is_called = |input: &Input| matches!(input.kind, InputKind::Activation | InputKind::Method);
    let since = match model.platform.target {
        Target::Ascend => ASCEND_SINCE,
        _ if region.inputs.iter().any(is_called) => INLINES_LAYERS_SINCE,
        _ if emulates_casts => EMULATES_CASTS_SINCE,
        _ => COMPILES_SINCE,
    };
    let mut candidate = CandidateFix::of("Fuse with `torch.compile`", change)
        .since_torch(model, since)
        .assume(Claim::CanCompile(model.platform.target))
        .assume_if(!emulates_casts, Claim::WiderIntermediates);
    if model.is_for_ascend() {
        candidate = candidate.since_a2(model);
    }
    candidate = with_modes(candidate, model);
    if let Some(location) = model.project.itself_runs_in(Mode::RetainedGraph).location()
        && !model.is_without_gradients(region.range())
    {
        let status = Status::Open(Doubt::At(location.clone()));
        candidate = candidate.require(status, Claim::GraphRetainedFromTheStart);
    }
    with_conditions_of_fusion(candidate, model, region)
}

/// The kernel's module runs the original code under every transform but TorchScript, and wherever
/// there is no Triton.
fn launched(model: &FunctionModel<'_>, region: &Region, earlier: &[Region]) -> CandidateFix {
    let seen = |id| {
        let tensors = model.seen_tensors(id);
        Some(Seen {
            rank: tensors.iter().map(|tensor| tensor.shape.len()).max()?,
            is_whole: tensors.iter().all(|tensor| tensor.dtype.is_whole()),
        })
    };
    let change = model
        .kernel_home()
        .and_then(|home| extraction::launch(model, region, earlier, &home, &seen));
    let mut candidate = CandidateFix::of("Fuse into a Triton kernel", change)
        .since_torch(model, LAUNCHES_SINCE)
        .refuse_if(
            model.project.runs_in(Mode::Script).is_yes(),
            "the project uses TorchScript, which cannot compile a kernel's launch",
        )
        .needs(model, Condition::Avoids(Mode::Script))
        .assume(Claim::WiderIntermediates);
    if model.is_for_ascend() {
        candidate = candidate.without_version();
        candidate = candidate.since_torch(model, ASCEND_SINCE).since_a2(model);
    }
    // A kernel saves all its inputs, attributes too, where a compiler saves only what it needs.
    if let Some(last) = region.nodes.last()
        && !model.is_without_gradients(region.range())
    {
        let attributes = region
            .inputs
            .iter()
            .filter(|input| input.spelling == Spelling::Path);
        for input in attributes.filter(|input| is_changed_in_place(model, input.value, last.value))
        {
            let reason = format!(
                "`{}` is changed in place before the backward pass",
                input.value
            );
            candidate = candidate.refuse(reason);
        }
    }
    // The kernel holds the code of the helpers, which another file could replace.
    let values = region.nodes.iter().map(|node| node.value).collect_vec();
    let inputs = region.inputs.iter().map(|input| input.value).collect_vec();
    for dropped in dropped_by(model, &values, &inputs) {
        let condition = Condition::Unchanged(dropped);
        if !condition.is_about_a_constant() {
            candidate = candidate.needs(model, condition);
        }
    }
    with_conditions_of_fusion(candidate, model, region)
}

/// Whether the function itself overwrites `attribute` after it has computed `root`.
fn is_changed_in_place(model: &FunctionModel<'_>, attribute: ValueId, root: ValueId) -> bool {
    let mut later = model
        .flow
        .effects
        .iter()
        .filter(|effect| effect.before > root);
    later.any(|effect| match effect.kind {
        EffectKind::Mutation { target, .. } => {
            let written = model.text(model.range(target));
            written == model.text(model.range(attribute))
        }
        _ => false,
    })
}

/// Adds the conditions that hold however the region is fused.
fn with_conditions_of_fusion(
    mut candidate: CandidateFix,
    model: &FunctionModel<'_>,
    region: &Region,
) -> CandidateFix {
    candidate = with_calls(candidate, model, region);
    candidate = with_rounding(candidate, model, region);
    for &root in &region.outputs {
        candidate = candidate.needs_unused(model, root, Use::ReorderedView);
    }
    if model.is_without_gradients(region.range()) {
        return candidate;
    }
    with_backward_pass(candidate, model, region)
}

/// A mode in the project's own code rules the fix out. Large libraries name every mode somewhere,
/// so a mode in a library only leaves a doubt.
fn with_modes(mut candidate: CandidateFix, model: &FunctionModel<'_>) -> CandidateFix {
    for mode in UNSUPPORTED_MODES {
        if let Some(location) = model.project.itself_runs_in(mode).location() {
            return candidate.refuse(format!(
                "the project {} ({location}), which a compiled function does not support",
                mode.description()
            ));
        }
        candidate = candidate.needs(model, Condition::Avoids(mode));
    }
    candidate
}

/// Adds the conditions on the code that the region calls, and on the calls that now run before it.
fn with_calls(
    mut candidate: CandidateFix,
    model: &FunctionModel<'_>,
    region: &Region,
) -> CandidateFix {
    let first_node = region.nodes.first().map(|node| node.value);
    for input in &region.inputs {
        let mut effects = model.flow.effects_within(input.range);
        let is_unseen = effects.any(|effect| matches!(effect.kind, EffectKind::Call(_)));
        if input.kind == InputKind::Activation {
            candidate = candidate.assume(Claim::PlainActivation(input.value));
        } else if is_unseen && first_node.is_some_and(|first| first < input.value) {
            candidate = candidate.assume(Claim::CallsKeepInputs);
        }
    }
    candidate
}

/// Adds the conditions that follow from results whose last bits may differ.
fn with_rounding(
    mut candidate: CandidateFix,
    model: &FunctionModel<'_>,
    region: &Region,
) -> CandidateFix {
    let rounds = |user: ValueId| match *model.op(user) {
        Op::Cast(_, dtype) => model.named_dtype(dtype).is_some_and(DType::is_whole),
        _ => matches!(
            model.called_name(user),
            Some("ceil" | "floor" | "int" | "long" | "round" | "trunc")
        ),
    };
    for &output in &region.outputs {
        candidate = candidate
            .refuse_if(
                model.consumers(output).into_iter().any(rounds),
                "its result is rounded, which would turn a last-bit difference into a whole step",
            )
            .needs_unused(model, output, Use::Rounding);
    }
    let kernels: HashSet<_> = region.kernels().collect();
    let compares_a_step = |&id: &ValueId| matches!(model.op(id), Op::Compare(_, left, right) if kernels.contains(left) || kernels.contains(right));
    candidate.assume_if(
        kernels.iter().any(compares_a_step),
        Claim::ComparisonsMayFlip,
    )
}

/// Adds the conditions that follow from one node of the graph, which keeps other tensors, taking
/// the place of many.
fn with_backward_pass(
    mut candidate: CandidateFix,
    model: &FunctionModel<'_>,
    region: &Region,
) -> CandidateFix {
    let Some(root) = region.nodes.last().map(|node| node.value) else {
        return candidate;
    };
    let inputs = region.inputs.iter();
    let tensors = inputs.filter(|input| input.kind == InputKind::Tensor);
    for input in tensors.filter(|input| input.spelling != Spelling::Path) {
        let input = input.value;
        candidate = candidate.needs(model, Condition::InputUnwritten { input, root });
    }
    for &output in &region.outputs {
        candidate = candidate.needs_unused(model, output, Use::Write);
    }
    candidate.assume_if(region.outputs.len() > 1, Claim::OneBackwardPass)
}

use hotfuse_attribution::{Cost, FunctionCost, Place, is_product_operator};
use hotfuse_diagnosis::{RepeatedBlock, Severity, TotalsWording};
use hotfuse_ops::DType;
use hotfuse_profile::{Argument, Nanos};
use hotfuse_rewrite::code::Package;
use hotfuse_rewrite::{Change, Definer, Refusal, edits};
use hotfuse_semantic::Mode;
use hotfuse_syntax::ast::{Expr, ExprKind, StmtKind};
use hotfuse_syntax::{FunctionId, FunctionKind, TextRange};

use crate::conditions::Claim;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::registry::{TrialKind, rule};
use crate::rules::compiler::UNSUPPORTED_MODES;
use crate::rules::decorating::decorated;

rule! {
    /// A repeated block that keeps much memory for the backward pass, and could compute it again.
    ///
    /// The fix puts the block's `forward` under `torch.utils.checkpoint`. Only the block's inputs are then kept,
    /// and its forward pass runs twice. The finding gives the bytes and that price in time. A part of a block,
    /// such as its attention, is reported too if it frees more bytes for its time than the whole block does.
    ///
    /// It is reported where a profile with allocation events shows the block to keep 10% of the peak or more.
    /// `tune` tries the fix only with `--goal memory`.
    ///
    /// ## Preconditions
    ///
    /// The fix is always unsafe: whatever else the block does, such as calling a hook, happens twice. There is
    /// no fix for a block that has a batch norm, updates a cache or assigns an attribute. Nor is there one in a
    /// project that scripts, traces or exports its model, or uses `torch.func`.
    UNCHECKPOINTED_BLOCK {
        id: "uncheckpointed-block",
        is_opt_in: true,
        trades_time: true,
        trial: TrialKind::WholeModule,
        check: uncheckpointed_block,
    }
}

rule! {
    /// A float32 copy of a half-precision tensor that is kept for the backward pass.
    ///
    /// The copy is twice as large as its original. It is reported where a profile with allocation events shows
    /// it to be 2% of the peak or more. In a function without matrix products, such as a norm, the fix keeps
    /// only the function's inputs, and runs the function again in the backward pass. A fused operator for the
    /// same code frees the copy without that price, so prefer one if it is offered.
    ///
    /// ## Preconditions
    ///
    /// Those of [uncheckpointed-block](uncheckpointed-block.md).
    KEPT_UPCAST {
        id: "kept-upcast",
        is_opt_in: true,
        trades_time: true,
        trial: TrialKind::WholeModule,
        check: kept_upcasts,
    }
}

const MIN_BLOCK_SHARE: f64 = 0.1;
const MIN_UPCAST_SHARE: f64 = 0.02;
/// How many times better than its block's a part's bytes for its time must be.
const MIN_ADVANTAGE: f64 = 1.2;

/// The function's cost, if the profile has allocations and no decorator checkpoints the function.
fn uncheckpointed_cost<'a>(model: &FunctionModel<'a>) -> Option<&'a FunctionCost> {
    let mut decorators = model.function().decorators.iter();
    let is_checkpointed =
        decorators.any(|decorator| model.text(decorator.range).contains("checkpoint"));
    model
        .function_cost(model.flow.function)
        .filter(|_| model.peak_memory().is_some() && !is_checkpointed)
}

fn uncheckpointed_block(model: &FunctionModel<'_>) -> Vec<Match> {
    let Some(own) = uncheckpointed_cost(model) else {
        return Vec::new();
    };
    let cost = own.inclusive;
    if model.function().name != "forward"
        || model.share_of_peak(cost.memory.saved) < MIN_BLOCK_SHARE
    {
        return Vec::new();
    }
    let is_better = |outer: &&FunctionCost| {
        bytes_for_time(&cost) >= MIN_ADVANTAGE * bytes_for_time(&outer.inclusive)
    };
    let mut outer = callers(model, own).filter(is_better);
    let Some(block) =
        block_of(model, own).or_else(|| outer.find_map(|outer| block_of(model, outer)))
    else {
        return Vec::new();
    };

    let takes_cache =
        |name: &str| name.contains("cache") || name.contains("past") || name == "kwargs";
    let mut parameters = model.function().parameters.iter();
    let updates_cache =
        block.updates_cache && parameters.any(|parameter| takes_cache(&parameter.name));
    let candidate = recomputed(model, own, "Checkpoint the block").refuse_if(
        updates_cache,
        "the block updates a cache, which would happen twice",
    );
    let class = model.class_name().unwrap_or_default();
    let matched = Match::new(
        format!("`{class}` keeps its activations for the backward pass"),
        &[],
    )
    .at(own.header)
    .freeing(model, cost.memory.saved)
    .at_most(Severity::Information)
    .note(price(model, &cost));
    vec![matched.with_fix(candidate)]
}

fn bytes_for_time(cost: &Cost) -> f64 {
    cost.memory.saved as f64 / cost.forward.0.max(1) as f64
}

/// A sentence on what running the forward pass of `cost` again would take.
fn price(model: &FunctionModel<'_>, cost: &Cost) -> String {
    let again = Cost {
        forward: cost.forward,
        ..Cost::default()
    };
    let totals = model
        .diagnosed()
        .map(|diagnosed| diagnosed.diagnoses.totals);
    totals.map_or_else(String::new, |totals| {
        format!(
            "Computing it again costs up to {}.",
            totals.describe(&again)
        )
    })
}

/// The repeated block that `forward` belongs to, if it is one itself.
fn block_of<'a>(model: &FunctionModel<'a>, forward: &FunctionCost) -> Option<&'a RepeatedBlock> {
    let class = forward.name.strip_suffix(".forward")?;
    let path = model.project.own_line(0).path;
    let mut blocks = model.diagnosed()?.diagnoses.blocks.iter();
    blocks.find(|block| block.class == class && path.ends_with(&block.file_name))
}

/// The functions of this file that called `callee`.
fn callers<'a>(
    model: &FunctionModel<'a>,
    callee: &'a FunctionCost,
) -> impl Iterator<Item = &'a FunctionCost> {
    model.file_costs().into_iter().flat_map(move |costs| {
        let calls = costs.places.iter().filter(move |place| {
            place
                .callees
                .iter()
                .any(|called| called.name == callee.name)
        });
        calls.map(|place| costs.function_of(place))
    })
}

fn kept_upcasts(model: &FunctionModel<'_>) -> Vec<Match> {
    let Some(own) = uncheckpointed_cost(model) else {
        return Vec::new();
    };
    let is_upcast = |place: &&Place| {
        let mut inputs = place
            .sites
            .iter()
            .filter(|site| site.op == "aten::to")
            .flat_map(|site| &site.inputs);
        let is_widening = model
            .flow
            .value_at(place.range)
            .is_some_and(|cast| model.is_widened(cast));
        is_widening && inputs.any(|(arguments, _)| arguments.first().is_some_and(is_half))
    };
    let places = model.places_of(&[], Some(own.range));
    let upcasts = places.iter().copied().filter(is_upcast);
    let Some(largest) = upcasts.clone().max_by_key(|place| place.own().memory.saved) else {
        return Vec::new();
    };
    let n_bytes = upcasts.map(|place| place.own().memory.saved).sum();
    if model.share_of_peak(n_bytes) < MIN_UPCAST_SHARE {
        return Vec::new();
    }

    let matched = Match::new("A float32 copy is kept for the backward pass", &[])
        .at(largest.range)
        .freeing(model, n_bytes);
    if places
        .iter()
        .flat_map(|place| &place.operators)
        .any(|name| is_product_operator(name))
    {
        return vec![matched.note(
            "Move the copy and the operators that read it into a function, and checkpoint that.",
        )];
    }
    let candidate = recomputed(
        model,
        own,
        "Compute the function again in the backward pass",
    );
    vec![
        matched
            .note(price(model, &own.inclusive))
            .with_fix(candidate),
    ]
}

fn is_half(argument: &Argument) -> bool {
    matches!(argument, Argument::Tensor(tensor) if matches!(tensor.dtype, DType::Float16 | DType::BFloat16))
}

fn recomputed(model: &FunctionModel<'_>, own: &FunctionCost, title: &str) -> CandidateFix {
    let function = model.function();
    let places = model.places_of(&[], Some(own.range));
    let mut operators = places.iter().flat_map(|place| &place.operators);
    let has_statistics =
        operators.any(|name| name.contains("batch_norm") || name.contains("instance_norm"));
    let is_plain = function.kind == FunctionKind::Def
        && !function.is_generator
        && function.parent == Some(FunctionId::MODULE);
    let is_in_custom_function = function
        .parameters
        .first()
        .is_some_and(|first| first.name == "ctx");

    let mut candidate = CandidateFix::of(title, checkpointed(model, &places))
        .refuse_if(
            !is_plain || is_in_custom_function || own.inclusive.backward == Nanos::ZERO,
            "the function cannot be checkpointed",
        )
        .refuse_if(
            has_statistics,
            "a norm in it would update its statistics twice",
        )
        .refuse_if(
            stores_outside(model),
            "it assigns an attribute or an item, which would happen twice",
        );
    for mode in UNSUPPORTED_MODES
        .into_iter()
        .filter(|&mode| mode != Mode::SecondDerivative)
    {
        candidate = candidate.refuse_in_own_code(model, mode, "a checkpoint cannot go with that");
    }
    candidate.assume(Claim::MayRunTwice)
}

fn stores_outside(model: &FunctionModel<'_>) -> bool {
    let is_store = |target: &Expr| {
        matches!(
            target.kind,
            ExprKind::Attribute { .. } | ExprKind::Subscript { .. }
        )
    };
    model
        .statements()
        .iter()
        .any(|statement| match &statement.kind {
            StmtKind::Assign { targets, .. } => targets.iter().any(is_store),
            StmtKind::Update { target, .. } => is_store(target),
            _ => false,
        })
}

/// Decorates the function. The change conflicts with a checkpoint of a function that `places` call,
/// since that would run three times.
fn checkpointed(model: &FunctionModel<'_>, places: &[&Place]) -> Result<Change, Refusal> {
    let mut definer = Definer::new(model)?;
    let wraps = definer.spell(Package::Functools, "wraps");
    let is_grad_enabled = definer.spell(Package::Torch, "is_grad_enabled");
    let decorator = definer.shared("checkpointed", |name| {
        format!(
            r#"def {name}(function):
    """Keeps only a call's inputs for the backward pass, which runs the call again."""
    from torch.utils.checkpoint import checkpoint

    @{wraps}(function)
    def call(*args, **kwargs):
        if not {is_grad_enabled}():
            return function(*args, **kwargs)

        # `checkpoint` restores the random state of only the positional arguments' devices.
        def run(*values):
            return function(*values[: len(args)], **dict(zip(kwargs, values[len(args) :])))

        return checkpoint(run, *args, *kwargs.values(), use_reentrant=False)

    return call"#
        )
    });
    let change = edits::together([decorated(model, &decorator), definer.finish()])?;

    let is_called = |function: &&FunctionCost| {
        places
            .iter()
            .flat_map(|place| &place.callees)
            .any(|callee| callee.name == function.name)
    };
    let callees = model
        .file_costs()
        .into_iter()
        .flat_map(|costs| &costs.functions)
        .filter(is_called);
    let headers = callees
        .map(|callee| callee.header)
        .chain([model.function().header]);
    Ok(headers.fold(change, |change, header: TextRange| change.claiming(header)))
}

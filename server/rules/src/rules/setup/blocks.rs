use hotfuse_diagnosis::RepeatedBlock;
use hotfuse_profile::Nanos;

use hotfuse_rewrite::code::Package;
use hotfuse_rewrite::{Change, Definer, Refusal, edits};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_semantic::{Mode, Use};
use hotfuse_syntax::{ClassId, Edit, FunctionId, FunctionKind, TextRange};

use super::classes::is_outermost_repeated;
use crate::conditions::Claim;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::platform::Version;
use crate::registry::{Raised, TrialKind, rule};
use crate::rules::compiler::{ASCEND_SINCE, EMULATES_CASTS_SINCE, UNSUPPORTED_MODES};
use crate::rules::decorating::decorated;

rule! {
    /// A repeated block whose time goes to small operators, or to launching them.
    ///
    /// The fix puts the class's `forward` under `torch.compile`. All instances share the compiled code, so
    /// this starts up much faster than a compiled model. The modules stay the same objects, so the state
    /// dict's keys, hooks, `deepcopy` and pickling work as before. The block draws the same random numbers,
    /// and from torch 2.5 it rounds half precision at the same points.
    ///
    /// A block is a class of which the profile shows several instances. Without a profile, it is a class
    /// that its own file builds in a loop. Of nested blocks the outermost is reported, unless it only runs a
    /// row of inner ones. The cost is that of the small operators and of the device's wait for launches,
    /// without matrix products, convolutions and attention.
    ///
    /// A layer that looks its position up in a cache is compiled again for each position. For a `forward`
    /// that hands a cache on, a second fix therefore leaves that call uncompiled. It comes first where the
    /// profile shows the cache in use.
    ///
    /// Where the profile shows a backward pass, from torch 2.4, another fix also lets the compiler keep
    /// fewer activations and compute the rest again, the cheapest first. That setting holds for all
    /// compiled code of the process.
    ///
    /// ## Preconditions
    ///
    /// The fix is always unsafe: it needs a compiler, the first steps take seconds to minutes, and later ones
    /// may be no faster. It needs torch 2.1, since earlier versions miss hooks on the block's layers. There
    /// is no fix in a project that takes second derivatives, scripts, traces or exports its model, or uses
    /// `torch.func` or `nn.DataParallel`. Where the project uses `torch.compile`, a profile must show that
    /// the block ran uncompiled.
    ///
    /// On Ascend it needs an A2 chip, torch_npu 2.6 and the package triton-ascend.
    UNCOMPILED_BLOCK {
        id: "uncompiled-block",
        raised: Raised::WhereDominant,
        is_opt_in: true,
        trial: TrialKind::WholeModule,
        check: check,
    }
}

const HOOK_GUARDS_SINCE: Version = Version(2, 1);
const MEMORY_BUDGET_SINCE: Version = Version(2, 4);

/// The share of its activations that a lean block keeps. Recomputing its norms and activation
/// functions usually saves the rest, so that no matrix product runs twice.
const LEAN_MEMORY_BUDGET: f64 = 0.7;

/// What a compiled block keeps for its backward pass.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Saving {
    Usual,
    Lean,
}

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    Vec::from_iter(uncompiled_block(model))
}

fn uncompiled_block(model: &FunctionModel<'_>) -> Option<Match> {
    let function = model.function();
    let is_forward = function.name == "forward"
        && function.kind == FunctionKind::Def
        && function.parent == Some(FunctionId::MODULE)
        && function.has_self();
    let class = function.class.filter(|_| is_forward)?;
    let name = &model.module.class(class).name;
    let seen = seen_block(model, class);
    let matched = match seen {
        Some(block) if block.is_compiled => return None,
        Some(block) => {
            let count = block.n_instances;
            let subject = format!("Small operators in {count} uncompiled instances of `{name}`");
            Match::new(subject, &[]).costing(Some(block.overhead))
        }
        None if has_seen_other_blocks(model) => return None,
        None if is_outermost_repeated(model.module, class) => {
            let subject = format!("`{name}` is repeated, and is not compiled");
            Match::new(subject, &[]).costing(None)
        }
        None => return None,
    };
    let mut matched = matched
        .at(function.header)
        .note("`torch.compile` fuses its small operators, once for all instances.");
    for candidate in fixes(model, seen) {
        matched = matched.with_fix(with_conditions(model, candidate, seen));
    }
    Some(matched)
}

/// What the profile shows of the class, or of a subclass that inherits its `forward`.
fn seen_block<'a>(model: &FunctionModel<'a>, class: ClassId) -> Option<&'a RepeatedBlock> {
    model.freshness()?;
    let module = model.module;
    let path = model.project.own_line(0).path;
    let mut heirs = module.subclasses(class);
    heirs.retain(|&heir| module.method(heir, "forward") == Some(model.flow.function));
    heirs.push(class);
    let is_heir = |name: &str| heirs.iter().any(|&heir| module.class(heir).name == name);
    let blocks = model.diagnosed()?.diagnoses.blocks.iter();
    blocks
        .filter(|block| is_heir(&block.class) && path.ends_with(&block.file_name))
        .max_by_key(|block| block.overhead.weight())
}

/// Whether this `forward` ran in a profile that shows which classes are the blocks.
fn has_seen_other_blocks(model: &FunctionModel<'_>) -> bool {
    let diagnosed = model.diagnosed();
    model.freshness().is_some() && diagnosed.is_some_and(|seen| !seen.diagnoses.blocks.is_empty())
}

fn fixes(model: &FunctionModel<'_>, seen: Option<&RepeatedBlock>) -> Vec<CandidateFix> {
    let compile = |eager_calls: &[ValueId], saving| compiled(model, seen, eager_calls, saving);
    let whole = compile(&[], Saving::Usual);
    let mut fixes = vec![CandidateFix::of("Compile the block", whole)];
    let calls = calls_with_cache(model);
    if !calls.is_empty() {
        let title = "Compile the block, apart from the calls that take the cache";
        fixes.push(CandidateFix::of(title, compile(&calls, Saving::Usual)));
    }
    if seen.is_some_and(|block| block.updates_cache) {
        fixes.reverse();
    }
    let is_trained = seen.is_some_and(|block| block.overhead.backward > Nanos::ZERO);
    if is_trained && model.platform.torch >= Some(MEMORY_BUDGET_SINCE) {
        let title = "Compile the block, and recompute its cheap activations";
        fixes.push(CandidateFix::of(title, compile(&[], Saving::Lean)));
    }
    fixes
}

/// The calls of submodules that take a parameter which is named as a cache.
fn calls_with_cache(model: &FunctionModel<'_>) -> Vec<ValueId> {
    let is_cache = |id: ValueId| match *model.op(id) {
        Op::Parameter(position) => {
            let name = model.function().parameters[position].name.as_str();
            let names_one = name.contains("cache") || name.contains("past");
            names_one && !name.starts_with("use_") && !name.ends_with("_position")
        }
        _ => false,
    };
    let takes_cache = |&call: &ValueId| match model.op(call) {
        Op::Call { callee, arguments } => {
            matches!(*model.op(*callee), Op::Attribute(owner, _) if model.is_self(owner))
                && model.range(*callee).start == model.range(call).start
                && arguments.iter().any(|&(_, argument)| is_cache(argument))
        }
        _ => false,
    };
    model.own_values().filter(takes_cache).collect()
}

/// Decorates the function, and keeps `eager_calls` out of its graphs.
fn compiled(
    model: &FunctionModel<'_>,
    seen: Option<&RepeatedBlock>,
    eager_calls: &[ValueId],
    saving: Saving,
) -> Result<Change, Refusal> {
    let mut definer = Definer::new(model)?;
    let decorator = define_decorator(model, seen, saving, &mut definer);
    let mut changes = vec![decorated(model, &decorator)];
    if !eager_calls.is_empty() {
        let disable = definer.spell(Package::Torch, "compiler.disable");
        let uncompiled = definer.shared("call_uncompiled", |name| {
            let summary = "Keeps a call out of the graph, which would differ for each layer.";
            [
                format!("@{disable}"),
                format!("def {name}(layer, /, *args, **kwargs):"),
                format!(r#"    """{summary}""""#),
                "    return layer(*args, **kwargs)".to_owned(),
            ]
            .join("\n")
        });
        changes.extend(
            eager_calls
                .iter()
                .map(|&call| through(model, call, &uncompiled)),
        );
    }
    changes.push(definer.finish());
    edits::together(changes)
}

fn define_decorator(
    model: &FunctionModel<'_>,
    seen: Option<&RepeatedBlock>,
    saving: Saving,
    definer: &mut Definer<'_>,
) -> String {
    let compile = definer.spell(Package::Torch, "compile");
    let config = definer.spell(Package::Torch, "_dynamo.config");
    let mut options = r#""fallback_random": True"#.to_owned();
    if keeps_rounding(model) {
        options += r#", "emulate_precision_casts": True"#;
    }
    // torch takes a second shape for a sign that shapes vary, and then compiles slower code that
    // suits any shape.
    let (suffix, dynamic) = if seen.is_some_and(|block| block.has_fixed_shapes_by_instance) {
        ("_by_shape", "dynamic=False, ")
    } else {
        ("", "")
    };
    let mut stem = "compile_block";
    let mut settings = format!("    {config}.skip_nnmodule_hook_guards = False");
    if saving == Saving::Lean {
        let budget = definer.spell(Package::Torch, "_functorch.config.activation_memory_budget");
        stem = "compile_lean_block";
        settings += "\n    # The backward pass computes the other activations again.";
        settings += &format!("\n    {budget} = {LEAN_MEMORY_BUDGET}");
    }
    definer.shared(&format!("{stem}{suffix}"), |name| {
        let summary = "Compiles a block, which keeps its random numbers and its layers' hooks.";
        [
            format!("def {name}(forward):"),
            format!(r#"    """{summary}""""#),
            settings.clone(),
            format!("    options = {{{options}}}"),
            format!("    return {compile}(forward, {dynamic}options=options)"),
        ]
        .join("\n")
    })
}

/// Whether torch is known to have the option that rounds as eager code does. An unknown option
/// raises.
fn keeps_rounding(model: &FunctionModel<'_>) -> bool {
    model.platform.torch >= Some(EMULATES_CASTS_SINCE)
}

/// Turns `self.layer(x)` into `helper(self.layer, x)`.
fn through(model: &FunctionModel<'_>, call: ValueId, helper: &str) -> Result<Change, Refusal> {
    let range = model.range(call);
    let unusual = || "a call that takes the cache has an unusual form".to_owned();
    let first = *model.module.arguments(range).first().ok_or_else(unusual)?;
    let head = model.text(TextRange::new(range.start, first.start));
    let (layer, gap) = head.split_once('(').ok_or_else(unusual)?;
    // If the arguments have lines of their own, the layer gets one too.
    let line_start = model.module.lines().line_start(first.start);
    let text = if gap.contains('\n') {
        let indentation = model.text(TextRange::new(line_start, first.start));
        format!("{helper}({}{indentation}{layer},", model.module.newline())
    } else {
        format!("{helper}({layer}, ")
    };
    let old = TextRange::new(range.start, range.start + layer.len() + 1);
    Ok(Change::new(vec![Edit { range: old, text }], Vec::new()))
}

fn with_conditions(
    model: &FunctionModel<'_>,
    mut candidate: CandidateFix,
    seen: Option<&RepeatedBlock>,
) -> CandidateFix {
    for mode in UNSUPPORTED_MODES.into_iter().chain([Mode::Replication]) {
        candidate = candidate.refuse_in_own_code(model, mode, "compiled code cannot go with that");
    }
    if seen.is_none() {
        let consequence = "no profile shows that this block runs uncompiled";
        candidate = candidate.refuse_in_own_code(model, Mode::Compilation, consequence);
    }
    candidate = if model.is_for_ascend() {
        candidate.since_a2(model).since_torch(model, ASCEND_SINCE)
    } else {
        candidate.since_torch(model, HOOK_GUARDS_SINCE)
    };
    if !model.platform.is_inference {
        // The compiled backward pass keeps other tensors, and may reuse their memory.
        let project = model.project;
        let writes = project.uses_result(model.module, model.flow.function, Use::Write);
        let retains = project.itself_runs_in(Mode::RetainedGraph);
        candidate = candidate
            .require(writes, Claim::OutputUnwritten)
            .require(retains, Claim::GraphRetainedFromTheStart);
    }
    candidate
        .assume(Claim::CanCompile(model.platform.target))
        .assume_if(!keeps_rounding(model), Claim::WiderIntermediates)
        .assume(Claim::FasterStep)
}

use hotfuse_attribution::PlacedRecompilation;
use hotfuse_diagnosis::{Severity, TotalsWording};
use hotfuse_profile::{Nanos, RecompileCause};
use hotfuse_rewrite::blocks::Lines;
use hotfuse_rewrite::code::Package;
use hotfuse_rewrite::edits;
use hotfuse_syntax::{FunctionId, TextRange};
use itertools::Itertools;

use crate::conditions::Claim;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::measure::Stated;
use crate::platform::Version;
use crate::registry::{TrialKind, rule};

rule! {
    /// A function that `torch.compile` compiled again, because something that it had relied on changed.
    ///
    /// The finding is on the line that read the changed value, or else on the function's first line. It counts
    /// the recompilations from the start of the run, and gives their time. After eight, torch stops compiling
    /// the function. The reason comes from the [compile log](../compiled-runs.md), from torch 2.5.
    ///
    /// One recompilation before the recorded steps is only a hint, since torch usually answers a first change
    /// of shape with code that suits any shape.
    ///
    /// | Cause | Fix |
    /// |---|---|
    /// | shapes vary, and the file compiles with `dynamic=False` or with a bare `@torch.compile` | `dynamic=True` |
    /// | an integer attribute of a module changes, such as a counter | `allow_unspec_int_on_nn_module`, from torch 2.7 |
    ///
    /// ## Preconditions
    ///
    /// Each fix is unsafe, because code that suits any size can be slower than code for one.
    RECOMPILE {
        id: "recompile",
        reads_compiled_code: true,
        trial: TrialKind::WholeModule,
        check: check,
    }
}

const INTEGER_SWITCH: &str = "allow_unspec_int_on_nn_module";
const INTEGER_SWITCH_SINCE: Version = Version(2, 7);

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    let all = model
        .compiled_code()
        .into_iter()
        .flat_map(|code| &code.recompilations);
    all.filter(|found| model.module.function_at(found.range) == model.flow.function)
        .map(|found| recompilation(model, found))
        .collect()
}

fn recompilation(model: &FunctionModel<'_>, found: &PlacedRecompilation) -> Match {
    let (reason, advice) = words(&found.cause);
    let candidate = match found.cause {
        RecompileCause::Shape(_) => for_any_shape(model),
        RecompileCause::ModuleInteger(_) => for_any_integer(model),
        _ => None,
    };
    Match::new(format!("Compiled again{reason}"), &[])
        .at(found.range)
        .stating(figures(model, found))
        .note(advice)
        .with_fix(candidate.map(|candidate| candidate.assume(Claim::FasterStep)))
}

/// A clause that follows "Compiled again", and a sentence of advice.
fn words(cause: &RecompileCause) -> (String, &'static str) {
    // torch has no better name for a value that a graph break left on Python's stack.
    let named = |name: &str| {
        if name.starts_with("___") {
            "a value from before a graph break".to_owned()
        } else {
            format!("`{name}`")
        }
    };
    match cause {
        RecompileCause::Shape(name) => (
            format!(", because the shape of {} changed", named(name)),
            "Compile with `dynamic=True`, or pad the inputs to a few fixed shapes.",
        ),
        RecompileCause::Value(name) | RecompileCause::ModuleInteger(name) => (
            format!(", because {} changed", named(name)),
            "A graph has its Python values built in. Pass this one as a tensor, or use it outside the compiled code.",
        ),
        RecompileCause::TensorKind(name) => (
            format!(
                ", because {} changed its dtype, its device or its need of a gradient",
                named(name)
            ),
            "Convert the tensor before the call, if this happens often.",
        ),
        RecompileCause::GlobalState => (
            ", because gradients or autocast were switched".to_owned(),
            "Each mode needs a graph of its own, so this is expected once for each.",
        ),
        RecompileCause::Other(guard) => (
            format!(", because `{guard}` no longer held"),
            "Keep what that test reads the same from call to call.",
        ),
        RecompileCause::Unknown => (
            String::new(),
            "To see the reason, use `hotfuse record` under torch 2.5 or later.",
        ),
    }
}

fn figures(model: &FunctionModel<'_>, found: &PlacedRecompilation) -> Stated {
    let words = match found.count {
        1 => format!("once, in {}", found.duration),
        count => format!("{count} times, in {}", found.duration),
    };
    let totals = model
        .diagnosed()
        .map(|diagnosed| diagnosed.diagnoses.totals);
    match totals.filter(|_| found.duration_in_steps > Nanos::ZERO) {
        Some(totals) => {
            let time = totals.per_step(found.duration_in_steps);
            Stated::new(
                Severity::Warning,
                format!("{words}; {time} {} while recording", totals.period()),
            )
            .costing(found.duration_in_steps)
        }
        None if found.count > 1 => Stated::new(
            Severity::Information,
            format!("{words}, before the recorded steps"),
        ),
        None => Stated::new(
            Severity::Hint,
            format!("{words}, before the recorded steps"),
        ),
    }
}

fn for_any_shape(model: &FunctionModel<'_>) -> Option<CandidateFix> {
    const FIXED_SHAPES: &str = "dynamic=False";
    let module = model.module;
    let decorators = &model.function().decorators;
    let bare = decorators.iter().find(|decorator| {
        decorator.dotted_path().is_some()
            && module
                .imported_path(FunctionId::MODULE, decorator)
                .as_deref()
                == Some("torch.compile")
    });
    let change = match bare {
        Some(decorator) => Ok(edits::insert(decorator.range.end, "(dynamic=True)")),
        None => {
            let is_fixed = |flag: &TextRange| {
                module.text()[flag.start..].starts_with(FIXED_SHAPES)
                    && module.is_mentioned("compile", module.full_lines(*flag))
            };
            let flags = module.mentions("dynamic").filter(is_fixed).collect_vec();
            // The function's own decorator decides, or else the file's only call of the compiler.
            let own = flags.iter().find(|&&flag| {
                decorators
                    .iter()
                    .any(|decorator| decorator.range.contains(flag))
            });
            let only = flags
                .first()
                .filter(|_| module.mentions("compile").count() == 1);
            let start = own.or(only)?.start;
            edits::overwrite_text(
                model,
                TextRange::new(start, start + FIXED_SHAPES.len()),
                "dynamic=True",
            )
        }
    };
    Some(CandidateFix::of("Compile for any shape", change))
}

fn for_any_integer(model: &FunctionModel<'_>) -> Option<CandidateFix> {
    let module = model.module;
    let top_level = module.imports().iter().filter(|import| import.is_top_level);
    let before = top_level.filter(|import| import.statement.end <= model.function().range.start);
    let imports = before.collect_vec();
    if module.mentions(INTEGER_SWITCH).next().is_some()
        || !imports.iter().any(|import| import.target == "torch")
    {
        return None;
    }
    let last = imports.iter().map(|import| import.statement).max()?;
    let change = Lines::after(module, FunctionId::MODULE, last).map(|mut lines| {
        let config = lines.print(&Package::Torch.member("_dynamo.config").into());
        let lines = lines
            .source(0, "")
            .source(0, &format!("{config}.{INTEGER_SWITCH} = True"));
        lines.replacing(TextRange::empty(module.full_lines(last).end))
    });
    let candidate = CandidateFix::of("Compile for any value of a module's integers", change);
    Some(candidate.since_torch(model, INTEGER_SWITCH_SINCE))
}

//! Cuts a fix out of its function, as Python that can run alone: the old code, the new code, and
//! inputs for both. `hotfuse verify` runs that code. Nothing here starts a process.
//!
//! The inputs are written as calls of `make`, an object that the script of `verify` supplies.

mod average;
mod context;
mod excerpt;
mod indentation;
mod inputs;
mod loss_head;
mod modes;
mod optimizer;
mod references;

use std::collections::BTreeMap;

use hotfuse_kernels::{NewKernel, addition};
use hotfuse_profile::Nanos;
use hotfuse_rules::{Context, Finding, Fix, FunctionModel, Rule, TrialKind};
use hotfuse_semantic::flow::Flow;
use hotfuse_syntax::{Module, apply_edits};

use self::excerpt::Excerpt;
use self::inputs::Inputs;
pub use self::modes::TrialMode;
pub use self::optimizer::UpdatedShape;
use self::references::References;

#[derive(Clone, Debug, Default)]
pub struct Trial {
    /// The file's imports, constants and helpers that `code` needs, in their order.
    pub context: Vec<String>,
    /// Defines the functions `old`, `new` and perhaps `guard`, and `inputs(make)`, which returns
    /// their keyword arguments.
    pub code: String,
    /// The source of each module of kernels that `code` names, as the fix would first write it.
    pub kernels: BTreeMap<String, String>,
    /// Whether `code` reads `PARAMETERS`, the dtypes and shapes of all that the model trains.
    pub needs_parameters: bool,
    /// The shapes that an optimizer's steps worked on, if the profile shows them.
    pub updated_shapes: Option<Vec<UpdatedShape>>,
    pub checks_gradients: bool,
    pub modes: Vec<TrialMode>,
    /// Whether the profile has a backward pass of this code.
    pub times_backward: bool,
    /// Whether the new result may have another shape, as long as it broadcasts to the old one.
    pub may_broadcast: bool,
    /// Made-up inputs that only the old or only the new code reads. The fix may rely on their true
    /// values, so a difference between the results then proves nothing.
    pub doubtful_inputs: Vec<String>,
}

/// Makes the trial for one fix of `finding`. An error completes the sentence "could not check,
/// because".
pub fn trial(context: &Context<'_>, finding: &Finding, fix: &Fix) -> Result<Trial, String> {
    let module = context.module;
    let costs = context.measurements.and_then(|found| found.costs());
    let flow = Flow::resolved(module, finding.function, context.sources, context.project);
    let model = FunctionModel::new(module, context.project, &flow, context.platform, costs);
    let rule = Rule::with_id(&finding.rule);
    let kind = rule.map_or(TrialKind::Computation, |rule| rule.trial);
    if kind == TrialKind::Setup {
        return Err(
            "it changes how the run is set up; record again and compare to see its effect"
                .to_owned(),
        );
    }
    if kind == TrialKind::WholeModule {
        return Err(
            "it changes a whole module, which only your script can build; `hotfuse tune` tries it there"
                .to_owned(),
        );
    }
    if kind == TrialKind::Average {
        return average::trial(&model, costs, finding);
    }
    // The context is taken from the fixed file, which has the imports that the fix adds.
    let fixed = Module::parse(apply_edits(module.text(), &fix.edits));
    if kind == TrialKind::LossHead {
        return Ok(Trial {
            checks_gradients: !context.platform.is_inference,
            modes: modes::of_computation(&model, finding.is_opt_in()),
            times_backward: finding.cost.is_some_and(|cost| cost.backward > Nanos::ZERO),
            ..loss_head::trial(costs, finding, fix, &fixed)?
        });
    }
    if kind == TrialKind::Optimizer {
        let excerpt = Excerpt::of_call(&model, finding.range, fix.unguarded_edits());
        let trial = optimizer::trial(&excerpt, &fixed).ok_or("its arguments cannot be made up")?;
        let updated_shapes = costs.and_then(|costs| optimizer::updated_shapes(costs, finding));
        return Ok(Trial {
            modes: modes::of_optimizer(&model),
            updated_shapes,
            ..trial
        });
    }
    let mut excerpt = Excerpt::new(&model, fix.unguarded_edits())?;
    excerpt.guard = fix.argument_tests().map(str::to_owned);
    let has_shapes = |id| {
        model
            .seen_calls(id)
            .iter()
            .any(|arguments| !arguments.is_empty())
    };
    if !excerpt.values(&model).into_iter().any(has_shapes) {
        return Err(match (costs, model.freshness()) {
            (None, _) => "the profile has no stacks, so it does not show this code's shapes",
            (_, None) => "this code did not run in the profile",
            _ if finding.is_outdated => "this code has changed since the profile",
            _ if finding.cost.is_some() => "the profile has no shapes for this code",
            _ => "the profile shows no operator of this code, which may not have run",
        }
        .to_owned());
    }
    let references = References::of(module);
    let inputs = Inputs::of(&model, &references, &mut excerpt)?;
    let code = format!(
        "{}\n\n\n{}",
        inputs.code(),
        functions(&excerpt, inputs.parameters())
    );
    if Module::parse(code.clone()).syntax_error().is_some() {
        return Err("the code cannot be taken out of its function".to_owned());
    }
    // A custom rule states no conditions on the values of its inputs.
    let doubtful_inputs = match rule {
        Some(_) => inputs.doubtful(&excerpt),
        None => Vec::new(),
    };
    let kernels: BTreeMap<_, _> = fix.kernels().iter().filter_map(kernel_module).collect();
    let mut globals = inputs.globals().clone();
    globals.retain(|name| !kernels.contains_key(name));
    Ok(Trial {
        context: context::statements(&fixed, &globals),
        code,
        kernels,
        needs_parameters: false,
        updated_shapes: None,
        checks_gradients: !context.platform.is_inference
            && !model.is_without_gradients(finding.range),
        modes: modes::of_computation(&model, finding.is_opt_in()),
        times_backward: finding.cost.is_some_and(|cost| cost.backward > Nanos::ZERO),
        may_broadcast: kind == TrialKind::Broadcast,
        doubtful_inputs,
    })
}

/// The name and the source of a module that has only this kernel.
fn kernel_module(new: &NewKernel) -> Option<(String, String)> {
    let name = new.path.file_stem()?.to_str()?;
    Some((name.to_owned(), addition("", [&new.kernel]).ok()?))
}

/// Defines `old`, `new` and, for a guarded fix, `guard`. As in the fixed file, `new` runs the old
/// code if the guard's tests fail.
fn functions(excerpt: &Excerpt, parameters: &[String]) -> String {
    let parameters = parameters.join(", ");
    let function = |name: &str, code: &str| {
        format!(
            "def {name}({parameters}):\n{}\n",
            indentation::indented(code)
        )
    };
    let mut functions = vec![function("old", &excerpt.old)];
    match &excerpt.guard {
        Some(tests) => {
            let fallback = format!("if not ({tests}):\n    return old({parameters})");
            functions.push(function("new", &format!("{fallback}\n{}", excerpt.new)));
            functions.push(function("guard", &format!("return {tests}")));
        }
        None => functions.push(excerpt.decorator.clone() + &function("new", &excerpt.new)),
    }
    functions.join("\n\n")
}

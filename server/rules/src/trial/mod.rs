//! Cuts a fix out of its function: the old code, the new code, and inputs for both, as Python that can run alone.

mod context;
mod excerpt;
mod inputs;
mod modes;
mod optimizer;
mod references;

use hotfuse_profile::Nanos;
use hotfuse_semantic::flow::Flow;
use hotfuse_syntax::{Module, apply_edits};

use self::excerpt::Excerpt;
use self::inputs::Inputs;
pub use self::modes::TrialMode;
pub use self::optimizer::UpdatedShape;
use crate::check::Context;
use crate::finding::{Finding, Fix};
use crate::function::FunctionModel;
use crate::registry::{Rule, TrialKind};

#[derive(Clone, Debug, Default)]
pub struct Trial {
    /// The file's imports, constants and helpers that `code` needs, in their order.
    pub context: Vec<String>,
    /// Defines `inputs(make)`, which gives the keyword arguments of `old`, `new` and any `guard`.
    pub code: String,
    /// Whether `code` reads `PARAMETERS`, the dtypes and shapes of all that the model trains.
    pub needs_parameters: bool,
    /// For an optimizer whose steps the profile places, the shapes that those worked on.
    pub updated_shapes: Option<Vec<UpdatedShape>>,
    pub checks_gradients: bool,
    pub modes: Vec<TrialMode>,
    /// Whether the profile has a backward pass of this code.
    pub times_backward: bool,
    /// Whether the new result may be one that only broadcasts to the old.
    pub may_broadcast: bool,
    /// Made-up inputs that only one side reads. The rule may rest on their true values, so a difference
    /// then proves nothing.
    pub doubtful_inputs: Vec<String>,
}

/// An error completes "could not check, because ...".
pub fn trial(context: &Context<'_>, finding: &Finding, fix: &Fix) -> Result<Trial, String> {
    let module = context.module;
    let costs = context.measurements.and_then(|found| found.costs());
    let flow = Flow::resolved(module, finding.function, context.sources, context.project);
    let body = FunctionModel::new(module, context.project, &flow, context.platform, costs);
    let rule = Rule::with_id(&finding.rule);
    let kind = rule.map_or(TrialKind::Computation, |rule| rule.trial);
    if kind == TrialKind::Setup {
        return Err(
            "it changes how the run is set up; record again and compare to see its effect"
                .to_owned(),
        );
    }
    // It has the imports that the fix adds.
    let fixed = Module::parse(apply_edits(module.text(), &fix.edits));
    let mut excerpt = Excerpt::new(&body, fix.unguarded_edits())?;
    excerpt.guard = fix.argument_tests().map(str::to_owned);
    if kind == TrialKind::Optimizer {
        let trial = optimizer::trial(&excerpt, &fixed).ok_or("its arguments cannot be made up")?;
        let updated_shapes = costs.and_then(|costs| optimizer::updated_shapes(costs, finding));
        return Ok(Trial {
            modes: modes::of_optimizer(&body),
            updated_shapes,
            ..trial
        });
    }
    let has_shapes = |id| {
        body.seen_calls(id)
            .iter()
            .any(|arguments| !arguments.is_empty())
    };
    if !excerpt.values(&body).into_iter().any(has_shapes) {
        return Err(match (costs, body.freshness()) {
            (None, _) => "the profile has no stacks, so it does not show this code's shapes",
            (_, None) => "this code did not run in the profile",
            _ if finding.is_outdated => "this code has changed since the profile",
            _ if finding.cost.is_some() => "the profile has no shapes for this code",
            _ => "the profile shows no operator of this code, which may not have run",
        }
        .to_owned());
    }
    let inputs = Inputs::of(&body, &mut excerpt)?;
    let code = format!(
        "{}\n\n\n{}",
        inputs.code(),
        functions(&excerpt, inputs.parameters())
    );
    if Module::parse(code.clone()).syntax_error().is_some() {
        return Err("the code cannot be taken out of its function".to_owned());
    }
    let is_built_in = rule.is_some();
    Ok(Trial {
        context: context::statements(&fixed, inputs.globals()),
        code,
        needs_parameters: false,
        updated_shapes: None,
        checks_gradients: !context.platform.is_inference
            && !body.is_without_gradients(finding.range),
        modes: modes::of_computation(&body),
        times_backward: finding.cost.is_some_and(|cost| cost.backward > Nanos::ZERO),
        may_broadcast: kind == TrialKind::Broadcast,
        doubtful_inputs: if is_built_in {
            inputs.doubtful(&excerpt)
        } else {
            Vec::new()
        },
    })
}

/// `old`, `new` and, for a guarded fix, `guard`. As in the fixed file, `new` runs the old code where that fails.
fn functions(excerpt: &Excerpt, parameters: &[String]) -> String {
    let parameters = parameters.join(", ");
    let function = |name: &str, code: &str| {
        format!(
            "def {name}({parameters}):\n{}\n",
            references::indented(code)
        )
    };
    let mut functions = vec![function("old", &excerpt.old)];
    match &excerpt.guard {
        Some(tests) => {
            let fallback = format!("if not ({tests}):\n    return old({parameters})");
            functions.push(function("new", &format!("{fallback}\n{}", excerpt.new)));
            functions.push(function("guard", &format!("return {tests}")));
        }
        None => functions.push(function("new", &excerpt.new)),
    }
    functions.join("\n\n")
}

//! Cuts a fix out of its function: the old code, the new code, and inputs for both, as Python that can run alone.

mod context;
mod excerpt;
mod inputs;
mod optimizer;
mod references;

use hotfuse_profile::Nanos;
use hotfuse_python::flow::Flow;
use hotfuse_python::{Module, apply_edits};

use self::excerpt::Excerpt;
use self::inputs::Inputs;
use crate::body::{Body, lists};
use crate::check::Context;
use crate::finding::{Finding, Fix};
use crate::registry::Rule;

/// Their fixes compute nothing.
const SETUP_RULES: &str = "dataloader-config empty-cache-in-loop internal-format-off jit-compile-off \
     npu-clip-grad-norm-fused set-num-threads zero-grad-set-to-none";
const OPTIMIZER_RULES: &str = "npu-fused-optimizer optimizer-fused";

#[derive(Clone, Debug, Default)]
pub struct Trial {
    /// The file's imports, constants and helpers that `code` needs, in their order.
    pub context: Vec<String>,
    /// Defines `inputs(make)`, which gives the keyword arguments of `old` and `new`.
    pub code: String,
    /// Whether `code` reads `PARAMETERS`, the dtypes and shapes of all that the model trains.
    pub needs_parameters: bool,
    pub checks_gradients: bool,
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
    let (module, costs) = (context.module, context.measurements.and_then(|found| found.costs()));
    let flow = Flow::resolved(module, finding.function, context.sources, context.project);
    let body = Body::new(module, context.project, &flow, context.platform, costs);
    if lists(SETUP_RULES, &finding.rule) {
        return Err("it changes how the run is set up; record again and compare to see its effect".to_owned());
    }
    // It has the imports that the fix adds.
    let fixed = Module::parse(apply_edits(module.text(), &fix.edits));
    let mut excerpt = Excerpt::new(&body, fix.unguarded_edits())?;
    if lists(OPTIMIZER_RULES, &finding.rule) {
        return optimizer::trial(&excerpt, &fixed)
            .ok_or_else(|| "its arguments cannot be made up".to_owned());
    }
    let has_shapes = |id| body.seen_calls(id).iter().any(|arguments| !arguments.is_empty());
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
    let parameters = inputs.parameters().join(", ");
    let code = format!(
        "{}\n\n\ndef old({parameters}):\n{}\n\n\ndef new({parameters}):\n{}\n",
        inputs.code(),
        references::indented(&excerpt.old),
        references::indented(&excerpt.new),
    );
    if Module::parse(code.clone()).syntax_error().is_some() {
        return Err("the code cannot be taken out of its function".to_owned());
    }
    let is_built_in = Rule::with_id(&finding.rule).is_some();
    Ok(Trial {
        context: context::statements(&fixed, inputs.globals()),
        code,
        needs_parameters: false,
        checks_gradients: !context.platform.is_inference && !body.is_without_gradients(finding.range),
        times_backward: finding.cost.is_some_and(|cost| cost.backward > Nanos::ZERO),
        may_broadcast: finding.rule == "where-repeat-mask",
        doubtful_inputs: if is_built_in { inputs.doubtful(&excerpt) } else { Vec::new() },
    })
}

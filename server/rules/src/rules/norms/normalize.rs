use hotfuse_ops::Operator;

use crate::conditions::Claim;
use crate::dtypes::Verdict;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator;
use crate::patterns::probe::{Layout, ORDINARY_ROWS, Probe, Step, length};
use crate::registry::rule;
use crate::rewrite::code::args;

rule! {
    /// Division by the Euclidean norm, written out.
    ///
    /// `F.normalize` is not a fused kernel, so the fix is a matter of style.
    ///
    /// ## Example
    ///
    /// ```python
    /// return x / x.norm(dim=-1, keepdim=True).clamp_min(1e-6)
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// return F.normalize(x, dim=-1, eps=1e-6)
    /// ```
    ///
    /// ## Preconditions
    ///
    /// With no `eps`, or with one that is added to the norm, the fix is unsafe: rows near zero change.
    NORMALIZE { id: "unfused-normalize", aliases: &["normalize"], is_minor: true, check: check }
}

const PROBE: Probe = Probe {
    rows: ORDINARY_ROWS,
    triggers: &[Operator::Norm, Operator::Sum],
    functions: &[Operator::Clamp, Operator::ClampMin, Operator::Unsqueeze],
    max_sides: 1,
};

/// An added `eps` above this shows in ordinary rows too.
const NEGLIGIBLE: f64 = 1e-6;

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    Match::best_readings(
        model,
        PROBE
            .run(model)
            .iter()
            .filter_map(|step| to_match(model, step))
            .collect(),
    )
}

fn to_match(model: &FunctionModel<'_>, step: &Step) -> Option<Match> {
    let x = step.x;
    let axis = step.axis.filter(|_| step.layout == Layout::Full)?;
    let eps = step.sides.first();
    let divides_by = |divisor: fn(f64, f64) -> f64| {
        step.computes(&PROBE, |row| {
            row.map(|x| x / divisor(length(row), eps.map_or(0.0, |eps| eps.row[0])))
        })
    };
    let is_clamped = eps.is_some() && divides_by(f64::max);
    let is_close = divides_by(|norm, eps| norm + eps)
        && eps.is_none_or(|eps| model.constant(eps.id).is_some_and(|eps| eps <= NEGLIGIBLE));
    if !is_clamped && !is_close
        || eps.is_some_and(|eps| eps.is_optional)
        || !model.is_torch_chain(&step.chain)
    {
        return None;
    }
    let arguments = match eps {
        Some(eps) => args![x, dim = axis, eps = eps.id],
        None => args![x, dim = axis],
    };
    let operator = &operator::NORMALIZE;
    let call = FusedCall::new(operator, &[x], arguments);
    let candidate = CandidateFix::fused(model, step.root, &step.chain, call)
        .dtypes(
            model,
            Verdict::uniform(model, operator, step.root, &step.chain, &[x], &[]),
        )
        .numbers(model, eps.map(|eps| eps.id))
        .require(is_clamped.then_some(true), Claim::NoTinyRow(x));
    Some(
        Match::unfused("normalisation", &step.chain)
            .low_gain("it is not a fused kernel")
            .with_fix(candidate),
    )
}

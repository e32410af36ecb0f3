use hotfuse_ops::Operator;
use hotfuse_rewrite::code::args;

use crate::conditions::Claim;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator;
use crate::patterns::probe::{Formula, ORDINARY_ROWS, Probe, RowShape, length};
use crate::registry::{Tier, rule};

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
    NORMALIZE {
        id: "unfused-normalize",
        aliases: &["normalize"],
        is_minor: true,
        tier: Tier::Formula,
        check: check,
    }
}

const PROBE: Probe = Probe {
    rows: ORDINARY_ROWS,
    triggers: &[Operator::Norm, Operator::Sum],
    functions: &[Operator::Clamp, Operator::ClampMin, Operator::Unsqueeze],
    max_sides: 1,
};

/// An added `eps` above this value changes ordinary rows too, so a chain with such an `eps`
/// computes a different function from `F.normalize`.
const NEGLIGIBLE_EPS: f64 = 1e-6;

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    Match::best_readings(
        model,
        PROBE
            .run(model)
            .iter()
            .filter_map(|step| reading(model, step)),
    )
}

fn reading(model: &FunctionModel<'_>, step: &Formula) -> Option<Match> {
    let x = step.x;
    let axis = step.axis?;
    let eps = step.sides.first();
    if step.layout != RowShape::Full || eps.is_some_and(|eps| eps.is_optional) {
        return None;
    }
    let probed_eps = eps.map_or(0.0, |eps| eps.row[0]);
    let divides_by = |divisor: fn(f64, f64) -> f64| {
        step.computes(&PROBE, |row| {
            row.map(|x| x / divisor(length(row), probed_eps))
        })
    };
    let is_negligible = |id| model.constant(id).is_some_and(|eps| eps <= NEGLIGIBLE_EPS);
    // `F.normalize` divides by `max(norm, eps)`. Dividing by `norm + eps` differs only for tiny
    // rows.
    let is_exact = eps.is_some() && divides_by(f64::max);
    let is_close =
        divides_by(|norm, eps| norm + eps) && eps.is_none_or(|eps| is_negligible(eps.id));
    if !is_exact && !is_close || !model.is_torch_chain(&step.chain) {
        return None;
    }
    let arguments = match eps {
        Some(eps) => args![x, dim = axis, eps = eps.id],
        None => args![x, dim = axis],
    };
    let call = FusedCall::new(&operator::NORMALIZE, &[x], arguments);
    let candidate = CandidateFix::fused(model, step.root, &step.chain, call)
        .needs_one_dtype(model, &[x])
        .needs_numbers(model, eps.map(|eps| eps.id))
        .assume_if(!is_exact, Claim::NoTinyRow(x));
    Some(
        Match::unfused("normalisation", &step.chain)
            .low_gain("it is not a fused kernel")
            .with_fix(candidate),
    )
}

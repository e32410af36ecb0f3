use hotfuse_rewrite::code::{Build, args};
use hotfuse_semantic::flow::ValueId;

use super::with_parameter_conditions;
use crate::dtypes::{DtypeFit, DtypeQuestion};
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator;
use crate::patterns::norm::{self, Norm, weight_source};
use crate::registry::{Tier, rule};

rule! {
    /// LayerNorm written as a chain of elementwise operators.
    ///
    /// ## Example
    ///
    /// ```python
    /// mean = x.mean(-1, keepdim=True)
    /// variance = x.var(-1, unbiased=False, keepdim=True)
    /// return (x - mean) / torch.sqrt(variance + self.eps) * self.weight + self.bias
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// return F.layer_norm(x, (x.shape[-1],), self.weight, self.bias, self.eps)
    /// ```
    ///
    /// ## Preconditions
    ///
    /// - The variance is the biased one, over the last axis, and `eps` is inside the root. `x.var(-1)` and
    ///   `x.std(-1)` are unbiased by default, and are not reported.
    /// - The weight and the bias have one value for each channel and the input's dtype, and `eps` is a Python
    ///   number.
    /// - Under autocast the call returns float32, so the chain must too.
    LAYER_NORM {
        id: "unfused-layer-norm",
        aliases: &["layer-norm"],
        tier: Tier::Norm,
        check: check,
        anchor: norm::is_anchor,
    }
}

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    let unfused = |norm: &Norm| Match::unfused("LayerNorm", &norm.chain).with_fix(fix(model, norm));
    Match::best_readings(model, norm::readings(model, true).iter().map(unfused))
}

fn fix(model: &FunctionModel<'_>, norm: &Norm) -> CandidateFix {
    let x = norm.x;
    let shape = norm.shape_code(model);
    let eps = norm.eps_code();
    let code = |parameter: ValueId| {
        if needs_cast(model, norm, parameter) {
            parameter.float()
        } else {
            parameter.into()
        }
    };
    let arguments = match (norm.weight.map(code), norm.bias.map(code)) {
        (Some(weight), Some(bias)) => args![x, shape, weight, bias, eps],
        (Some(weight), None) => args![x, shape, weight, eps = eps],
        (None, Some(bias)) => args![x, shape, bias = bias, eps = eps],
        (None, None) => args![x, shape, eps = eps],
    };
    let call = FusedCall::new(&operator::LAYER_NORM, &[x], arguments);
    let candidate = CandidateFix::fused(model, norm.root, &norm.chain, call)
        .needs_dtypes(model, judge_dtypes(model, norm));
    with_parameter_conditions(candidate, model, norm)
}

/// Whether the fused call needs a cast of `parameter`. A chain that works in float32 promotes its
/// weight and its bias implicitly, but the call does not.
fn needs_cast(model: &FunctionModel<'_>, norm: &Norm, parameter: ValueId) -> bool {
    model.is_widened(norm.x) && !model.is_widened(parameter) && !norm.has_optional
}

/// For which dtypes of the input and the parameters the call returns what the chain does.
fn judge_dtypes(model: &FunctionModel<'_>, norm: &Norm) -> DtypeFit {
    let operator = &operator::LAYER_NORM;
    let parameters: Vec<_> = norm.weight.into_iter().chain(norm.bias).collect();
    let mut sources = vec![model.uncast(norm.x)];
    sources.extend(
        parameters
            .iter()
            .map(|&parameter| weight_source(model, parameter)),
    );
    let question = DtypeQuestion {
        model,
        operator,
        chain: &norm.chain,
        sources,
    };
    question.judge(|scenario| {
        let Some(input) = scenario.dtype(model, norm.x) else {
            return false;
        };
        let dtype = scenario.as_taken_by(operator, input);
        let agrees = |&parameter: &ValueId| match scenario.dtype(model, parameter) {
            // `.float()` would narrow a float64 parameter, which the chain does not do.
            Some(own) if needs_cast(model, norm, parameter) => dtype.holds(own),
            Some(own) => scenario.as_taken_by(operator, own) == dtype,
            None => false,
        };
        dtype.is_floating()
            && parameters.iter().all(agrees)
            && scenario.returns(model, norm.root, dtype, input)
    })
}

use hotfuse_semantic::flow::ValueId;

use crate::dtypes::Question;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator;
use crate::patterns::norm::{self, Norm, weight_source};
use crate::registry::rule;
use crate::rewrite::code::{Build, args};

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
    LAYER_NORM { id: "unfused-layer-norm", aliases: &["layer-norm"], check: check }
}

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match =
        |norm: &Norm| Match::unfused("LayerNorm", &norm.chain).with_fix(candidate(model, norm));
    Match::best_readings(
        model,
        norm::readings(model, true).iter().map(to_match).collect(),
    )
}

fn candidate(model: &FunctionModel<'_>, norm: &Norm) -> CandidateFix {
    let x = norm.x;
    let eps = norm.eps_code();
    // A chain that works in float32 promotes its parameters; the call needs that spelled out.
    let is_widened =
        |parameter| model.is_widened(x) && !model.is_widened(parameter) && !norm.has_optional;
    let code = |parameter: ValueId| {
        if is_widened(parameter) {
            parameter.float()
        } else {
            parameter.into()
        }
    };
    let shape = norm.shape_code(model);
    let arguments = match (norm.weight.map(code), norm.bias.map(code)) {
        (Some(weight), Some(bias)) => args![x, shape, weight, bias, eps],
        (Some(weight), None) => args![x, shape, weight, eps = eps],
        (None, Some(bias)) => args![x, shape, bias = bias, eps = eps],
        (None, None) => args![x, shape, eps = eps],
    };
    let parameters = || norm.weight.into_iter().chain(norm.bias);
    let sources = [model.uncast(x)]
        .into_iter()
        .chain(parameters().map(|parameter| weight_source(model, parameter)))
        .collect();
    let operator = &operator::LAYER_NORM;
    let verdict = Question {
        body: model,
        operator,
        chain: &norm.chain,
        sources,
    }
    .judge(|scenario| {
        let taken = |id| Some(scenario.as_taken_by(operator, scenario.dtype(model, id)?));
        let dtype = taken(x).filter(|dtype| dtype.is_floating())?;
        // `.float()` would narrow a float64 parameter, which the chain does not.
        let agrees = |parameter| match is_widened(parameter) {
            true => scenario
                .dtype(model, parameter)
                .is_some_and(|own| dtype.holds(own)),
            false => taken(parameter) == Some(dtype),
        };
        let precision = scenario.dtype(model, x)?;
        Some(parameters().all(agrees) && scenario.returns(model, norm.root, dtype, precision)?)
    });
    let call = FusedCall::new(operator, &[x], arguments);
    norm.with_parameters(
        model,
        CandidateFix::fused(model, norm.root, &norm.chain, call).dtypes(model, verdict),
    )
}

use crate::dtypes::Question;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator;
use crate::patterns::norm::{self, Norm, weight_source};
use crate::registry::rule;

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

fn check(body: &FunctionModel<'_>) -> Vec<Match> {
    let report = |norm: &Norm| Match::unfused("LayerNorm", &norm.chain).offer(offer(body, norm));
    Match::best_readings(
        body,
        norm::readings(body, true).iter().map(report).collect(),
    )
}

fn offer(body: &FunctionModel<'_>, norm: &Norm) -> CandidateFix {
    let x = norm.x;
    let eps = norm.eps_code();
    // A chain that works in float32 promotes its parameters; the call needs that spelled out.
    let is_widened =
        |parameter| body.is_widened(x) && !body.is_widened(parameter) && !norm.has_optional;
    let code = |parameter| {
        if is_widened(parameter) {
            format!("{parameter}.float()")
        } else {
            parameter.to_string()
        }
    };
    let rest = match (norm.weight.map(code), norm.bias.map(code)) {
        (Some(weight), Some(bias)) => format!("{weight}, {bias}, {eps}"),
        (Some(weight), None) => format!("{weight}, eps={eps}"),
        (None, Some(bias)) => format!("bias={bias}, eps={eps}"),
        (None, None) => format!("eps={eps}"),
    };
    let parameters = || norm.weight.into_iter().chain(norm.bias);
    let sources = [body.uncast(x)]
        .into_iter()
        .chain(parameters().map(|parameter| weight_source(body, parameter)))
        .collect();
    let operator = &operator::LAYER_NORM;
    let verdict = Question {
        body,
        operator,
        chain: &norm.chain,
        sources,
    }
    .judge(|scenario| {
        let taken = |id| Some(scenario.as_taken_by(operator, scenario.dtype(body, id)?));
        let dtype = taken(x).filter(|dtype| dtype.is_floating())?;
        // `.float()` would narrow a float64 parameter, which the chain does not.
        let agrees = |parameter| match is_widened(parameter) {
            true => scenario
                .dtype(body, parameter)
                .is_some_and(|own| dtype.holds(own)),
            false => taken(parameter) == Some(dtype),
        };
        let precision = scenario.dtype(body, x)?;
        Some(parameters().all(agrees) && scenario.returns(body, norm.root, dtype, precision)?)
    });
    let call = FusedCall {
        operator,
        inputs: &[x],
        rest: format!("({x}, {}, {rest})", norm.shape_code(body)),
    };
    norm.with_parameters(
        body,
        CandidateFix::fused(body, norm.root, &norm.chain, call).dtypes(body, verdict),
    )
}

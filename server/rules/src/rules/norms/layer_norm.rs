use crate::body::Body;
use crate::dtypes::{Autocast, Question};
use crate::patterns::norm::{self, Norm, weight_fits, weight_source};
use crate::registry::rule;
use crate::report::{Offer, Report};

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
    /// - The weight and the bias have one dimension and the input's dtype, and `eps` is a Python number.
    LAYER_NORM { id: "unfused-layer-norm", aliases: &["layer-norm"], check: check }
}

fn check(body: &Body<'_>) -> Vec<Report> {
    let report = |norm: &Norm| Report::unfused("LayerNorm", &norm.chain).offer(offer(body, norm));
    Report::best_readings(body, norm::readings(body, true).iter().map(report).collect())
}

fn offer(body: &Body<'_>, norm: &Norm) -> Offer {
    let (x, eps) = (norm.x, norm.eps_code());
    // A chain that works in float32 promotes its parameters; the call needs that spelled out.
    let is_widened = |parameter| body.is_widened(x) && !body.is_widened(parameter) && !norm.has_optional;
    let code = |parameter| {
        if is_widened(parameter) { format!("{parameter}.float()") } else { parameter.to_string() }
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
    let verdict =
        Question { body, chain: &norm.chain, sources, autocast: Autocast::Agrees }.judge(|scenario| {
            let dtype = scenario.dtype(body, x)?;
            let agrees =
                |parameter| is_widened(parameter) || scenario.dtype(body, parameter).as_ref() == Some(&dtype);
            Some(parameters().all(agrees) && scenario.works_in(body, norm.root, &dtype)?)
        });
    let offer = Offer::new(
        body,
        norm.root,
        &norm.chain,
        &format!("F.layer_norm({x}, {}, {rest})", norm.shape_code(body)),
    )
    .dtypes(&verdict)
    .require(
        norm.eps.map_or(Some(true), |eps| body.is_python_number(eps)),
        format!("`{eps}` is a Python number"),
    );
    parameters().fold(offer, |offer, parameter| {
        offer.require(
            weight_fits(body, parameter, Some(x)),
            format!("`{}` is a tensor with one dimension", weight_source(body, parameter)),
        )
    })
}

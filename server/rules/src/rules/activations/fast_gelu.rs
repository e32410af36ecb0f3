use crate::body::Body;
use crate::operator;
use crate::registry::rule;
use crate::report::{FusedCall, Offer, Report};

rule! {
    /// A GELU that Ascend's faster approximation could stand in for.
    ///
    /// `torch_npu.fast_gelu` is `x * sigmoid(1.702 * x)`. That is another function: it differs from GELU by up to
    /// 0.02. Use it for a model that you train from the start, not for one with trained weights.
    ///
    /// ## Example
    ///
    /// ```python
    /// return F.gelu(x)
    /// ```
    ///
    /// For Ascend it becomes:
    ///
    /// ```python
    /// return torch_npu.fast_gelu(x)
    /// ```
    NPU_FAST_GELU { id: "npu-fast-gelu", is_for_ascend: true, changes_results: true, check: check }
}

fn check(body: &Body<'_>) -> Vec<Report> {
    let report = |id| {
        let x = body.input_of(id, "gelu")?;
        let call = FusedCall { operator: &operator::NPU_FAST_GELU, inputs: &[x], rest: format!("({x})") };
        let offer = Offer::fused(body, id, &[id], call);
        let report = Report::new("GELU", &[id]).note("`torch_npu.fast_gelu` approximates it to within 0.02.");
        Some(report.low_gain("both are one kernel").offer(offer))
    };
    body.own_values().filter_map(report).collect()
}

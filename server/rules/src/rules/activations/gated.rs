use hotfuse_python::flow::{Op, ValueId};
use hotfuse_python::syntax::BinaryOperator::Mul;

use crate::body::Body;
use crate::dtypes::{Autocast, Question, Verdict};
use crate::patterns::activation::{Function, activations};
use crate::patterns::halves::{Halves, halves};
use crate::platform::NpuRelease;
use crate::registry::rule;
use crate::report::{Offer, Report};

rule! {
    /// SiLU of one half of a tensor times the other half.
    ///
    /// Where the gate and the value are two tensors, the fix concatenates them first. That adds a copy, so
    /// the gain is not assured and the fix is unsafe. Merging the two projections avoids the copy, and
    /// changes the checkpoint's keys.
    ///
    /// ## Example
    ///
    /// ```python
    /// gate, up = x.chunk(2, dim=-1)
    /// return F.silu(gate) * up
    /// ```
    ///
    /// For Ascend it becomes:
    ///
    /// ```python
    /// return torch_npu.npu_swiglu(x.contiguous(), dim=-1)
    /// ```
    ///
    /// ## Preconditions
    ///
    /// - The first half is the one that is activated, and the halves are equal.
    /// - The input is not empty; an expert of a mixture may get no tokens.
    /// - An activation that comes from a configuration counts only if the profile saw `aten::silu` there,
    ///   and the fix is then unsafe.
    SWIGLU {
        id: "unfused-swiglu",
        aliases: &["npu-swiglu", "npu-swiglu-cat"],
        is_for_ascend: true,
        check: swiglu,
    }
}

rule! {
    /// GELU of one half of a tensor times the other half.
    ///
    /// Every argument is written out, because the operator's defaults are the tanh form and the second
    /// half. On an NPU `F.gelu` computes the tanh form, so the exact form that the source asks for can
    /// differ from today's results by 0.0005.
    ///
    /// ## Example
    ///
    /// ```python
    /// value, gate = x.chunk(2, dim=-1)
    /// return value * F.gelu(gate)
    /// ```
    ///
    /// For Ascend it becomes:
    ///
    /// ```python
    /// return torch_npu.npu_geglu(x, dim=-1, approximate=0, activate_left=False)[0]
    /// ```
    GEGLU { id: "unfused-geglu", aliases: &["npu-geglu"], is_for_ascend: true, check: geglu }
}

rule! {
    /// One half of a tensor times the sigmoid of the second half.
    ///
    /// ## Example
    ///
    /// ```python
    /// value, gate = x.chunk(2, dim=-1)
    /// return value * torch.sigmoid(gate)
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// return F.glu(x, dim=-1)
    /// ```
    GLU { id: "unfused-glu", aliases: &["glu"], check: glu }
}

/// `function(activated) * other`.
struct Gated {
    function: Function,
    root: ValueId,
    activated: ValueId,
    other: ValueId,
    chain: Vec<ValueId>,
    /// The callee, where only the profile says which function it is.
    configured: Option<ValueId>,
}

fn swiglu(body: &Body<'_>) -> Vec<Report> {
    let report = |gated: Gated| {
        let cut = halves(body, gated.activated, gated.other);
        let (report, offer) = match cut {
            Some(Halves { are_swapped: true, .. }) => return None,
            Some(cut) => {
                let code = format!(
                    "torch_npu.npu_swiglu({}{}, dim={})",
                    cut.whole,
                    if is_contiguous(body, cut.whole) { "" } else { ".contiguous()" },
                    cut.axis
                );
                of_halves(body, "SwiGLU", &gated, &cut, &code)
            }
            None => of_two_tensors(body, &gated)?,
        };
        let is_expert = body.module.qualified_name(body.flow.function).to_lowercase().contains("expert");
        let is_filled = body
            .seen_to(gated.activated, |x| !x.shape.contains(&0))
            .filter(|&is_filled| !is_filled || !is_expert)
            .or((!is_expert).then_some(true));
        let offer = offer
            .require(is_filled, "it never gets an empty tensor")
            .not_for_float64(body, gated.activated)
            .since_npu(body, NpuRelease::Cann80Rc1)
            .since_a2(body);
        Some(report.offer(match gated.configured {
            Some(callee) => {
                offer.assume(format!("`{callee}` is SiLU in every configuration, as it was in the profile"))
            }
            None => offer,
        }))
    };
    Report::best_readings(
        body,
        products(body)
            .into_iter()
            .filter(|gated| gated.function == Function::Silu)
            .filter_map(report)
            .collect(),
    )
}

fn geglu(body: &Body<'_>) -> Vec<Report> {
    let report = |gated: Gated| {
        let approximate =
            [Function::ExactGelu, Function::TanhGelu].iter().position(|&gelu| gelu == gated.function)?;
        let cut = halves(body, gated.activated, gated.other)?;
        let is_left = if cut.are_swapped { "False" } else { "True" };
        let code = format!(
            "torch_npu.npu_geglu({}, dim={}, approximate={approximate}, activate_left={is_left})[0]",
            cut.whole, cut.axis
        );
        let (report, offer) = of_halves(body, "GeGLU", &gated, &cut, &code);
        Some(report.offer(offer.not_for_float64(body, cut.whole).since_npu(body, NpuRelease::Cann80Rc1)))
    };
    Report::best_readings(body, products(body).into_iter().filter_map(report).collect())
}

fn glu(body: &Body<'_>) -> Vec<Report> {
    let report = |gated: Gated| {
        let cut = halves(body, gated.activated, gated.other)
            .filter(|cut| cut.are_swapped && gated.function == Function::Sigmoid)?;
        let (report, offer) =
            of_halves(body, "GLU", &gated, &cut, &format!("F.glu({}, dim={})", cut.whole, cut.axis));
        Some(report.offer(offer))
    };
    Report::best_readings(body, products(body).into_iter().filter_map(report).collect())
}

fn products(body: &Body<'_>) -> Vec<Gated> {
    let written = activations(body).iter().filter(|found| found.step.is_own(body)).filter_map(|found| {
        let (step, other) = (&found.step, found.gate?);
        Some(Gated {
            function: found.function,
            root: step.root,
            activated: step.x,
            other,
            chain: step.chain.clone(),
            configured: None,
        })
    });
    let seen = |root| {
        body.commuted(root, Mul).into_iter().find_map(|(call, other)| {
            let Op::Call { callee, arguments } = body.op(call) else { return None };
            let &[(None, activated)] = &arguments[..] else { return None };
            (body.seen_operators(call) == ["aten::silu"]).then(|| Gated {
                function: Function::Silu,
                root,
                activated,
                other,
                chain: vec![call, root],
                configured: Some(*callee),
            })
        })
    };
    written.chain(body.own_values().filter_map(seen)).collect()
}

fn of_halves(body: &Body<'_>, name: &str, gated: &Gated, cut: &Halves, code: &str) -> (Report, Offer) {
    let chain = [&cut.chain[..], &gated.chain].concat();
    let offer = Offer::new(body, gated.root, &chain, code)
        .require(cut.are_equal, format!("`{}` is cut in the middle", cut.whole))
        .dtypes(&Verdict::uniform(body, gated.root, &chain, &[cut.whole], &[], Autocast::Widens));
    (Report::unfused(name, &chain), offer)
}

fn of_two_tensors(
    body: &Body<'_>,
    Gated { root, activated, other, chain, .. }: &Gated,
) -> Option<(Report, Offer)> {
    let last_product = chain.iter().rfind(|&&id| matches!(body.op(id), Op::Binary(Mul, ..)))?;
    let by_profile = body.seen_pairs(*last_product).iter().map(|(a, b)| a.shape == b.shape).min();
    if !by_profile.unwrap_or_else(|| are_twins(body, *activated, *other)) {
        return None;
    }
    let verdict = Question {
        body,
        chain,
        sources: vec![body.uncast(*activated), body.uncast(*other)],
        autocast: Autocast::Widens,
    }
    .judge(|scenario| {
        let (a, b) = (scenario.dtype(body, *activated)?, scenario.dtype(body, *other)?);
        Some(a == b && scenario.works_in(body, *root, &a)?)
    });
    let offer = Offer::new(
        body,
        *root,
        chain,
        &format!("torch_npu.npu_swiglu(torch.cat(({activated}, {other}), dim=-1), dim=-1)"),
    )
    .require(by_profile, "the two have the same shape")
    .dtypes(&verdict)
    .assume("the copy that `cat` makes does not cost more than the fusion saves");
    Some((
        Report::unfused("SwiGLU", chain)
            .low_gain("the two inputs must be concatenated, unless you merge their projections"),
        offer,
    ))
}

/// Whether both are results of layers on the same input.
fn are_twins(body: &Body<'_>, a: ValueId, b: ValueId) -> bool {
    let input = |id| match body.op(id) {
        Op::Call { .. } => body.flow.passed(id, "input", Some(0)),
        _ => body.matrix_product(id).map(|(input, _)| input),
    };
    input(a).zip(input(b)).is_some_and(|(a, b)| body.flow.same(a, b))
}

fn is_contiguous(body: &Body<'_>, id: ValueId) -> bool {
    matches!(*body.op(id), Op::Call { callee, .. } if body.layer_class(callee) == Some("Linear"))
        || body.called_name(id).is_some_and(|name| name == "contiguous" || name == "linear")
}

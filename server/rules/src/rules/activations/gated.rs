use hotfuse_ops::Operator;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator::Mul;

use crate::conditions::{Claim, Condition, Test};
use crate::dtypes::Verdict;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator::{self, FusedOperator};
use crate::patterns::activation::{Function, activations};
use crate::patterns::halves::{Halves, halves};
use crate::registry::rule;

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
    /// half. On an NPU `F.gelu` computes the tanh form, so where the source calls it for the exact
    /// form, the fix moves results by up to 0.0005 and is unsafe.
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

fn swiglu(body: &FunctionModel<'_>) -> Vec<Match> {
    let report = |gated: Gated| {
        let cut = halves(body, gated.activated, gated.other);
        let (report, offer) = match cut {
            Some(Halves {
                are_swapped: true, ..
            }) => return None,
            Some(cut) => {
                let code = format!(
                    "({}{}, dim={})",
                    cut.whole,
                    if is_contiguous(body, cut.whole) {
                        ""
                    } else {
                        ".contiguous()"
                    },
                    cut.axis
                );
                let (report, offer) =
                    of_halves(body, "SwiGLU", &operator::NPU_SWIGLU, &gated, &cut, code);
                (report, offer.needs(body, Condition::NotEmpty(cut.whole)))
            }
            None => of_two_tensors(body, &gated)?,
        };
        let offer = offer.since_a2(body);
        Some(report.offer(match gated.configured {
            Some(callee) => offer.assume(Claim::AlwaysSilu(callee)),
            None => offer,
        }))
    };
    Match::best_readings(
        body,
        products(body)
            .into_iter()
            .filter(|gated| gated.function == Function::Silu)
            .filter_map(report)
            .collect(),
    )
}

fn geglu(body: &FunctionModel<'_>) -> Vec<Match> {
    let report = |gated: Gated| {
        let approximate = [Function::ExactGelu, Function::TanhGelu]
            .iter()
            .position(|&gelu| gelu == gated.function)?;
        let cut = halves(body, gated.activated, gated.other)?;
        let is_left = if cut.are_swapped { "False" } else { "True" };
        let code = format!(
            "({}, dim={}, approximate={approximate}, activate_left={is_left})[0]",
            cut.whole, cut.axis
        );
        let (report, offer) = of_halves(body, "GeGLU", &operator::NPU_GEGLU, &gated, &cut, code);
        let calls_exact_gelu = gated.function == Function::ExactGelu
            && gated
                .chain
                .iter()
                .any(|&id| body.input_of(id, Operator::Gelu).is_some());
        let offer = offer.require(
            (!calls_exact_gelu).then_some(true),
            Claim::ExactGeluIsWanted,
        );
        Some(
            report.offer(
                offer
                    .needs(body, Condition::NotEmpty(cut.whole))
                    .since_a2(body),
            ),
        )
    };
    Match::best_readings(
        body,
        products(body).into_iter().filter_map(report).collect(),
    )
}

fn glu(body: &FunctionModel<'_>) -> Vec<Match> {
    let report = |gated: Gated| {
        let cut = halves(body, gated.activated, gated.other)
            .filter(|cut| cut.are_swapped && gated.function == Function::Sigmoid)?;
        let (report, offer) = of_halves(
            body,
            "GLU",
            &operator::GLU,
            &gated,
            &cut,
            format!("({}, dim={})", cut.whole, cut.axis),
        );
        Some(report.offer(offer))
    };
    Match::best_readings(
        body,
        products(body).into_iter().filter_map(report).collect(),
    )
}

fn products(body: &FunctionModel<'_>) -> Vec<Gated> {
    let written = activations(body)
        .iter()
        .filter(|found| found.step.is_own(body))
        .filter_map(|found| {
            let step = &found.step;
            let other = found.gate?;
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
        body.commuted(root, Mul)
            .into_iter()
            .find_map(|(call, other)| {
                let Op::Call { callee, arguments } = body.op(call) else {
                    return None;
                };
                let &[(None, activated)] = &arguments[..] else {
                    return None;
                };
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

/// `rest` is the call after the operator's name.
fn of_halves(
    body: &FunctionModel<'_>,
    name: &str,
    operator: &'static FusedOperator,
    gated: &Gated,
    cut: &Halves,
    rest: String,
) -> (Match, CandidateFix) {
    let chain = [&cut.chain[..], &gated.chain].concat();
    let offer = CandidateFix::fused(
        body,
        gated.root,
        &chain,
        FusedCall {
            operator,
            inputs: &[cut.whole],
            rest,
        },
    )
    .require_or_test(
        cut.are_equal,
        Claim::CutInTheMiddle(cut.whole),
        vec![cut.equality_test.clone()],
    )
    .dtypes(
        body,
        Verdict::uniform(body, operator, gated.root, &chain, &[cut.whole], &[]),
    );
    (Match::unfused(name, &chain), offer)
}

fn of_two_tensors(
    body: &FunctionModel<'_>,
    Gated {
        root,
        activated,
        other,
        chain,
        ..
    }: &Gated,
) -> Option<(Match, CandidateFix)> {
    let last_product = chain
        .iter()
        .rfind(|&&id| matches!(body.op(id), Op::Binary(Mul, ..)))?;
    let by_profile = body
        .seen_pairs(*last_product)
        .iter()
        .map(|(a, b)| a.shape == b.shape)
        .min();
    if !by_profile.unwrap_or_else(|| are_twins(body, *activated, *other)) {
        return None;
    }
    let operator = &operator::NPU_SWIGLU;
    let inputs = [*activated, *other];
    let rest = format!("(torch.cat(({activated}, {other}), dim=-1), dim=-1)");
    let [first, second] = inputs.map(|input| body.with_same_shape(input));
    let are_alike = Test::Sizes(
        format!("{first}.shape == {second}.shape"),
        vec![first, second],
    );
    // The call saves the copy, and not its two parts.
    let offer = CandidateFix::fused(
        body,
        *root,
        chain,
        FusedCall {
            operator,
            inputs: &inputs[..1],
            rest,
        },
    )
    .require_or_test(
        body.by_profile(by_profile),
        Claim::SameShape(*activated, *other),
        vec![are_alike],
    )
    .needs(body, Condition::NotEmpty(*activated))
    .dtypes(
        body,
        Verdict::uniform(body, operator, *root, chain, &inputs, &[]),
    )
    .assume(Claim::CopyPays);
    Some((
        Match::unfused("SwiGLU", chain)
            .low_gain("the two inputs must be concatenated, unless you merge their projections"),
        offer,
    ))
}

/// Whether both are results of layers on the same input.
fn are_twins(body: &FunctionModel<'_>, a: ValueId, b: ValueId) -> bool {
    let input = |id| match body.op(id) {
        Op::Call { .. } => body.flow.passed(id, "input", Some(0)),
        _ => body.matrix_product(id).map(|(input, _)| input),
    };
    input(a)
        .zip(input(b))
        .is_some_and(|(a, b)| body.flow.same(a, b))
}

fn is_contiguous(body: &FunctionModel<'_>, id: ValueId) -> bool {
    matches!(*body.op(id), Op::Call { callee, .. } if body.layer_class(callee) == Some("Linear"))
        || body
            .called_name(id)
            .is_some_and(|name| name == "contiguous" || name == "linear")
}

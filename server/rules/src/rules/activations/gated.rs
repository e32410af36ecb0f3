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
use crate::rewrite::code::{Argument, Build, args, torch, tuple};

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

fn swiglu(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |gated: Gated| {
        let cut = halves(model, gated.activated, gated.other);
        let (matched, candidate) = match cut {
            Some(Halves {
                are_swapped: true, ..
            }) => return None,
            Some(cut) => {
                let whole = if is_contiguous(model, cut.whole) {
                    cut.whole.into()
                } else {
                    cut.whole.method("contiguous", args![])
                };
                let arguments = args![whole, dim = cut.axis];
                let (matched, candidate) = of_halves(
                    model,
                    "SwiGLU",
                    &operator::NPU_SWIGLU,
                    &gated,
                    &cut,
                    arguments,
                );
                (
                    matched,
                    candidate.needs(model, Condition::NotEmpty(cut.whole)),
                )
            }
            None => of_two_tensors(model, &gated)?,
        };
        let candidate = candidate.since_a2(model);
        Some(matched.with_fix(match gated.configured {
            Some(callee) => candidate.assume(Claim::AlwaysSilu(callee)),
            None => candidate,
        }))
    };
    Match::best_readings(
        model,
        products(model)
            .into_iter()
            .filter(|gated| gated.function == Function::Silu)
            .filter_map(to_match)
            .collect(),
    )
}

fn geglu(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |gated: Gated| {
        let approximate = [Function::ExactGelu, Function::TanhGelu]
            .iter()
            .position(|&gelu| gelu == gated.function)?;
        let cut = halves(model, gated.activated, gated.other)?;
        let arguments = args![
            cut.whole,
            dim = cut.axis,
            approximate = approximate,
            activate_left = !cut.are_swapped
        ];
        let (matched, candidate) = of_halves(
            model,
            "GeGLU",
            &operator::NPU_GEGLU,
            &gated,
            &cut,
            arguments,
        );
        let calls_exact_gelu = gated.function == Function::ExactGelu
            && gated
                .chain
                .iter()
                .any(|&id| model.input_of(id, Operator::Gelu).is_some());
        let candidate = candidate.require(
            (!calls_exact_gelu).then_some(true),
            Claim::ExactGeluIsWanted,
        );
        Some(
            matched.with_fix(
                candidate
                    .needs(model, Condition::NotEmpty(cut.whole))
                    .since_a2(model),
            ),
        )
    };
    Match::best_readings(
        model,
        products(model).into_iter().filter_map(to_match).collect(),
    )
}

fn glu(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |gated: Gated| {
        let cut = halves(model, gated.activated, gated.other)
            .filter(|cut| cut.are_swapped && gated.function == Function::Sigmoid)?;
        let (matched, candidate) = of_halves(
            model,
            "GLU",
            &operator::GLU,
            &gated,
            &cut,
            args![cut.whole, dim = cut.axis],
        );
        Some(matched.with_fix(candidate))
    };
    Match::best_readings(
        model,
        products(model).into_iter().filter_map(to_match).collect(),
    )
}

fn products(model: &FunctionModel<'_>) -> Vec<Gated> {
    let written = activations(model)
        .iter()
        .filter(|found| found.step.is_own(model))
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
        model
            .commuted(root, Mul)
            .into_iter()
            .find_map(|(call, other)| {
                let Op::Call { callee, arguments } = model.op(call) else {
                    return None;
                };
                let &[(None, activated)] = &arguments[..] else {
                    return None;
                };
                (model.seen_operators(call) == ["aten::silu"]).then(|| Gated {
                    function: Function::Silu,
                    root,
                    activated,
                    other,
                    chain: vec![call, root],
                    configured: Some(*callee),
                })
            })
    };
    written.chain(model.own_values().filter_map(seen)).collect()
}

fn of_halves(
    model: &FunctionModel<'_>,
    name: &str,
    operator: &'static FusedOperator,
    gated: &Gated,
    cut: &Halves,
    arguments: Vec<Argument>,
) -> (Match, CandidateFix) {
    let chain = [&cut.chain[..], &gated.chain].concat();
    let candidate = CandidateFix::fused(
        model,
        gated.root,
        &chain,
        FusedCall::new(operator, &[cut.whole], arguments),
    )
    .require_or_test(
        cut.are_equal,
        Claim::CutInTheMiddle(cut.whole),
        vec![cut.equality_test.clone()],
    )
    .dtypes(
        model,
        Verdict::uniform(model, operator, gated.root, &chain, &[cut.whole], &[]),
    );
    (Match::unfused(name, &chain), candidate)
}

fn of_two_tensors(
    model: &FunctionModel<'_>,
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
        .rfind(|&&id| matches!(model.op(id), Op::Binary(Mul, ..)))?;
    let by_profile = model
        .seen_pairs(*last_product)
        .iter()
        .map(|(a, b)| a.shape == b.shape)
        .min();
    if !by_profile.unwrap_or_else(|| are_twins(model, *activated, *other)) {
        return None;
    }
    let operator = &operator::NPU_SWIGLU;
    let inputs = [*activated, *other];
    let joined = torch("cat").call(args![tuple![*activated, *other], dim = -1]);
    let [first, second] = inputs.map(|input| model.with_same_shape(input));
    let are_alike = Test::Sizes(first.shape().equals(second.shape()), vec![first, second]);
    // The call saves the copy, and not its two parts.
    let candidate = CandidateFix::fused(
        model,
        *root,
        chain,
        FusedCall::new(operator, &inputs[..1], args![joined, dim = -1]),
    )
    .require_or_test(
        model.by_profile(by_profile),
        Claim::SameShape(*activated, *other),
        vec![are_alike],
    )
    .needs(model, Condition::NotEmpty(*activated))
    .dtypes(
        model,
        Verdict::uniform(model, operator, *root, chain, &inputs, &[]),
    )
    .assume(Claim::CopyPays);
    Some((
        Match::unfused("SwiGLU", chain)
            .low_gain("the two inputs must be concatenated, unless you merge their projections"),
        candidate,
    ))
}

/// Whether both are results of layers on the same input.
fn are_twins(model: &FunctionModel<'_>, a: ValueId, b: ValueId) -> bool {
    let input = |id| match model.op(id) {
        Op::Call { .. } => model.flow.passed(id, "input", Some(0)),
        _ => model.matrix_product(id).map(|(input, _)| input),
    };
    input(a)
        .zip(input(b))
        .is_some_and(|(a, b)| model.flow.same(a, b))
}

fn is_contiguous(model: &FunctionModel<'_>, id: ValueId) -> bool {
    matches!(*model.op(id), Op::Call { callee, .. } if model.layer_class(callee) == Some("Linear"))
        || model
            .called_name(id)
            .is_some_and(|name| name == "contiguous" || name == "linear")
}

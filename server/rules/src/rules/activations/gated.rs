use hotfuse_ops::{Arg, Operator};
use hotfuse_rewrite::code::{Argument, Build, Code, args, torch, tuple};
use hotfuse_semantic::Truth;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator::Mul;

use crate::conditions::{Claim, Condition};
use crate::function::FunctionModel;
use crate::guards::Test;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator::{self, FusedOperator};
use crate::patterns::activation::{Activation, ActivationKind, activations, gelu_of};
use crate::patterns::halves::{Halves, halves};
use crate::registry::{Tier, rule};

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
    /// - For an activation that comes from a configuration, such as `ACT2FN[..]`, the fixed code tests that
    ///   it is SiLU. Where the profile saw `aten::silu`, the fix has no such test, and is unsafe.
    SWIGLU {
        id: "unfused-swiglu",
        aliases: &["npu-swiglu", "npu-swiglu-cat"],
        is_for_ascend: true,
        tier: Tier::Compound,
        check: swiglu,
        anchor: is_silu_gate,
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
    GEGLU {
        id: "unfused-geglu",
        aliases: &["npu-geglu"],
        is_for_ascend: true,
        tier: Tier::Compound,
        check: geglu,
        anchor: is_gelu_gate,
    }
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
    GLU {
        id: "unfused-glu",
        aliases: &["glu"],
        tier: Tier::Compound,
        check: glu,
        anchor: is_sigmoid_gate,
    }
}

/// A gated product, which has the form `function(activated) * other`.
struct Gated {
    function: ActivationKind,
    root: ValueId,
    activated: ValueId,
    other: ValueId,
    chain: Vec<ValueId>,
    /// The callee of the activation. It is set if only the profile says which function is called.
    configured: Option<ValueId>,
    /// The `approximate` of a GELU, if that is no literal.
    gelu_form: Option<ValueId>,
}

impl Gated {
    /// The whole chain: the steps that `cut` the input into halves, and then the gated product.
    fn chain_from(&self, cut: &Halves) -> Vec<ValueId> {
        [&cut.chain[..], &self.chain].concat()
    }
}

fn is_silu_gate(model: &FunctionModel<'_>, id: ValueId) -> bool {
    is_gate(model, id, Operator::Silu) || model.is_configured_gate(id)
}

fn is_gelu_gate(model: &FunctionModel<'_>, id: ValueId) -> bool {
    is_gate(model, id, Operator::Gelu)
        || model.is_configured_gate(id) && model.seen_operators(id) == ["aten::gelu"]
}

fn is_sigmoid_gate(model: &FunctionModel<'_>, id: ValueId) -> bool {
    is_gate(model, id, Operator::Sigmoid)
}

/// Whether `id` is this activation, and reaches a product directly or through a few forks.
fn is_gate(model: &FunctionModel<'_>, id: ValueId, activation: Operator) -> bool {
    fn reaches_product(model: &FunctionModel<'_>, id: ValueId, n_steps: usize) -> bool {
        model.users(id).iter().any(|&user| match model.op(user) {
            Op::Binary(Mul, ..) => true,
            Op::Cast(..) | Op::Merge(_) | Op::Select { .. } => {
                n_steps > 0 && reaches_product(model, user, n_steps - 1)
            }
            _ => false,
        })
    }
    model.input_of(id, activation).is_some() && reaches_product(model, id, 3)
}

fn swiglu(model: &FunctionModel<'_>) -> Vec<Match> {
    each_product(model, |gated| {
        if gated.function != ActivationKind::Silu {
            return None;
        }
        let (matched, mut candidate) = match halves(model, gated.activated, gated.other) {
            Some(cut) if cut.are_swapped => return None,
            Some(cut) => (
                Match::unfused("SwiGLU", &gated.chain_from(&cut)),
                swiglu_of_halves(model, gated, &cut),
            ),
            None => {
                let candidate = swiglu_of_two_tensors(model, gated)?;
                let reason =
                    "the two inputs must be concatenated, unless you merge their projections";
                (
                    Match::unfused("SwiGLU", &gated.chain).low_gain(reason),
                    candidate,
                )
            }
        };
        if let Some(callee) = gated.configured {
            candidate = candidate.assume(Claim::AlwaysSilu(callee));
        }
        Some(matched.with_fix(candidate.since_a2(model)))
    })
}

fn swiglu_of_halves(model: &FunctionModel<'_>, gated: &Gated, cut: &Halves) -> CandidateFix {
    let mut whole = Code::Value(cut.whole);
    if !is_contiguous(model, cut.whole) {
        whole = whole.method("contiguous", args![]);
    }
    of_halves(
        model,
        gated,
        cut,
        &operator::NPU_SWIGLU,
        args![whole, dim = cut.axis],
    )
    .needs(model, Condition::NotEmpty(cut.whole))
}

/// A fix that concatenates the gate and the value, and then calls `npu_swiglu`. Returns `None`
/// unless the two tensors seem to have the same shape.
fn swiglu_of_two_tensors(model: &FunctionModel<'_>, gated: &Gated) -> Option<CandidateFix> {
    let Gated {
        root,
        activated,
        other,
        ref chain,
        ..
    } = *gated;
    let &last_product = chain
        .iter()
        .rfind(|&&id| matches!(model.op(id), Op::Binary(Mul, ..)))?;
    let were_alike = Truth::of(model.seen_pairs(last_product), |(a, b)| a.shape == b.shape);
    if !were_alike.or_guess(|| are_twins(model, activated, other)) {
        return None;
    }
    let joined = torch("cat").call(args![tuple![activated, other], dim = -1]);
    // The backward pass needs only the concatenated copy, and not the two tensors that were joined.
    // So `other` is not listed as an input of the call.
    let call = FusedCall::new(&operator::NPU_SWIGLU, &[activated], args![joined, dim = -1]);
    let first = model.with_same_shape(activated);
    let second = model.with_same_shape(other);
    let are_alike = Test::Sizes(first.shape().equals(second.shape()), vec![first, second]);
    let candidate = CandidateFix::fused(model, root, chain, call)
        .require_or_test(
            model.by_profile(were_alike),
            Claim::SameShape(activated, other),
            vec![are_alike],
        )
        .needs(model, Condition::NotEmpty(activated))
        .needs_one_dtype(model, &[activated, other])
        .assume(Claim::CopyPays);
    Some(candidate)
}

fn geglu(model: &FunctionModel<'_>) -> Vec<Match> {
    each_product(model, |gated| {
        let approximate = match (gated.function, gated.gelu_form) {
            (_, Some(form)) => Code::Int(1).if_else(form.equals("tanh"), 0),
            (ActivationKind::ExactGelu, _) => Code::Int(0),
            (ActivationKind::TanhGelu, _) => Code::Int(1),
            _ => return None,
        };
        let cut = halves(model, gated.activated, gated.other)?;
        let arguments = args![
            cut.whole,
            dim = cut.axis,
            approximate = approximate,
            activate_left = !cut.are_swapped
        ];
        let calls_gelu = gated
            .chain
            .iter()
            .any(|&id| model.input_of(id, Operator::Gelu).is_some());
        let candidate = of_halves(model, gated, &cut, &operator::NPU_GEGLU, arguments)
            .assume_if(
                calls_gelu && gated.function == ActivationKind::ExactGelu,
                Claim::ExactGeluIsWanted,
            )
            .needs(model, Condition::NotEmpty(cut.whole))
            .since_a2(model);
        Some(Match::unfused("GeGLU", &gated.chain_from(&cut)).with_fix(candidate))
    })
}

fn glu(model: &FunctionModel<'_>) -> Vec<Match> {
    each_product(model, |gated| {
        if gated.function != ActivationKind::Sigmoid {
            return None;
        }
        // `F.glu` activates the second half.
        let cut = halves(model, gated.activated, gated.other).filter(|cut| cut.are_swapped)?;
        let candidate = of_halves(
            model,
            gated,
            &cut,
            &operator::GLU,
            args![cut.whole, dim = cut.axis],
        );
        Some(Match::unfused("GLU", &gated.chain_from(&cut)).with_fix(candidate))
    })
}

/// A call of an `operator` that cuts its input into halves itself.
fn of_halves(
    model: &FunctionModel<'_>,
    gated: &Gated,
    cut: &Halves,
    operator: &'static FusedOperator,
    arguments: Vec<Argument>,
) -> CandidateFix {
    let call = FusedCall::new(operator, &[cut.whole], arguments);
    CandidateFix::fused(model, gated.root, &gated.chain_from(cut), call)
        .require_or_test(
            cut.are_equal,
            Claim::CutInTheMiddle(cut.whole),
            vec![cut.equality_test.clone()],
        )
        .needs_one_dtype(model, &[cut.whole])
}

/// The best readings that `read` gives for the function's gated products.
fn each_product(model: &FunctionModel<'_>, read: impl Fn(&Gated) -> Option<Match>) -> Vec<Match> {
    let written = activations(model)
        .iter()
        .filter_map(|activation| written_product(model, activation));
    let configured = model
        .own_values()
        .filter_map(|root| configured_product(model, root));
    Match::best_readings(
        model,
        written.chain(configured).filter_map(|gated| read(&gated)),
    )
}

fn written_product(model: &FunctionModel<'_>, activation: &Activation) -> Option<Gated> {
    let other = activation.gate?;
    let step = &activation.step;
    if !step.is_own(model) {
        return None;
    }
    Some(Gated {
        function: activation.function,
        root: step.root,
        activated: step.x,
        other,
        chain: step.chain.clone(),
        configured: None,
        gelu_form: None,
    })
}

/// Matches `self.act(activated) * other`, where only the profile shows that `self.act` is SiLU,
/// or where an argument chooses the form of a GELU.
fn configured_product(model: &FunctionModel<'_>, root: ValueId) -> Option<Gated> {
    for (call, other) in model.commuted(root, Mul) {
        if let Op::Call { callee, arguments } = model.op(call)
            && let [(None, activated)] = arguments[..]
            && model.seen_operators(call) == ["aten::silu"]
        {
            return Some(Gated {
                function: ActivationKind::Silu,
                root,
                activated,
                other,
                chain: vec![call, root],
                configured: Some(*callee),
                gelu_form: None,
            });
        }
        if let Some(activated) = model.input_of(call, Operator::Gelu)
            && gelu_of(model, call).is_none()
        {
            return Some(Gated {
                function: ActivationKind::ExactGelu,
                root,
                activated,
                other,
                chain: vec![call, root],
                configured: None,
                gelu_form: model.argument(call, Arg::Approximate),
            });
        }
    }
    None
}

/// Whether both values are results of layers on the same input.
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
        || matches!(model.called_name(id), Some("contiguous" | "linear"))
}

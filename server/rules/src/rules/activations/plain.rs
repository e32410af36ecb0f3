use crate::dtypes::Verdict;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator::{self, FusedOperator};
use crate::patterns::activation::{Function, activations};
use crate::patterns::probe::Step;
use crate::registry::rule;
use crate::rewrite::code::{Argument, args};

rule! {
    /// GELU written out, in its exact form or with tanh.
    ///
    /// The constants decide which form it is, and the fix never swaps one for the other. On an NPU,
    /// `F.gelu` computes the tanh form whatever it is asked for, so there the exact form becomes
    /// `torch_npu.npu_gelu(x, approximate="none")`.
    ///
    /// ## Example
    ///
    /// ```python
    /// return 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * x**3)))
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// return F.gelu(x, approximate="tanh")
    /// ```
    ///
    /// ## Preconditions
    ///
    /// Under autocast, a power in the chain makes it return float32, where the call keeps the input's
    /// dtype. The guard then keeps the chain for autocast.
    GELU { id: "unfused-gelu", aliases: &["gelu-exact", "gelu-tanh", "npu-gelu-exact"], check: gelu }
}

rule! {
    /// CLIP's QuickGELU written out.
    ///
    /// ## Example
    ///
    /// ```python
    /// return x * torch.sigmoid(1.702 * x)
    /// ```
    ///
    /// For Ascend it becomes:
    ///
    /// ```python
    /// return torch_npu.fast_gelu(x)
    /// ```
    ///
    /// ## Preconditions
    ///
    /// The chip is an A2 or later: the first generation documents another formula. `npu_fast_gelu` runs the
    /// same kernel, but drops the gradient before CANN 8.5.
    QUICK_GELU {
        id: "unfused-quick-gelu",
        aliases: &["npu-quick-gelu"],
        is_for_ascend: true,
        check: quick_gelu,
    }
}

rule! {
    /// SiLU, also called Swish, written out.
    ///
    /// `x * sigmoid(beta * x)` is another function, and is not reported.
    ///
    /// ## Example
    ///
    /// ```python
    /// return x * torch.sigmoid(x)
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// return F.silu(x)
    /// ```
    SILU { id: "unfused-silu", aliases: &["silu"], check: silu }
}

rule! {
    /// Mish written out.
    ///
    /// ## Example
    ///
    /// ```python
    /// return x * torch.tanh(F.softplus(x))
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// return F.mish(x)
    /// ```
    MISH { id: "unfused-mish", aliases: &["mish"], check: mish }
}

rule! {
    /// Hardswish or hardsigmoid written out.
    ///
    /// ## Example
    ///
    /// ```python
    /// return x * F.relu6(x + 3) / 6
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// return F.hardswish(x)
    /// ```
    HARDSWISH { id: "unfused-hardswish", aliases: &["hardswish"], check: hardswish }
}

fn gelu(model: &FunctionModel<'_>) -> Vec<Match> {
    matches(model, "GELU", |function| match function {
        Function::ExactGelu if model.is_for_ascend() => {
            Some((&operator::NPU_GELU, args![approximate = "none"]))
        }
        Function::ExactGelu => Some((&operator::GELU, args![])),
        Function::TanhGelu => Some((&operator::TANH_GELU, args![approximate = "tanh"])),
        _ => None,
    })
}

fn quick_gelu(model: &FunctionModel<'_>) -> Vec<Match> {
    let mut found = matches(model, "QuickGELU", |function| {
        (function == Function::QuickGelu).then_some((&operator::NPU_FAST_GELU, args![]))
    });
    for matched in &mut found {
        matched.offers = matched
            .offers
            .drain(..)
            .map(|candidate| candidate.since_a2(model))
            .collect();
    }
    found
}

fn silu(model: &FunctionModel<'_>) -> Vec<Match> {
    matches(model, "SiLU", |function| {
        (function == Function::Silu).then_some((&operator::SILU, args![]))
    })
}

fn mish(model: &FunctionModel<'_>) -> Vec<Match> {
    matches(model, "Mish", |function| {
        (function == Function::Mish).then_some((&operator::MISH, args![]))
    })
}

fn hardswish(model: &FunctionModel<'_>) -> Vec<Match> {
    matches(model, "hard activation", |function| match function {
        Function::Hardswish => Some((&operator::HARDSWISH, args![])),
        Function::Hardsigmoid => Some((&operator::HARDSIGMOID, args![])),
        _ => None,
    })
}

/// `choose` gives the operator for an activation that is written out, and its arguments after the input.
fn matches(
    model: &FunctionModel<'_>,
    name: &str,
    choose: impl Fn(Function) -> Option<(&'static FusedOperator, Vec<Argument>)>,
) -> Vec<Match> {
    let written_out = activations(model).iter().filter(|found| {
        found.gate.is_none() && found.step.is_own(model) && found.step.n_operators(model) > 1
    });
    let readings = written_out.filter_map(|found| {
        let (operator, options) = choose(found.function)?;
        let Step {
            root, x, ref chain, ..
        } = found.step;
        let call = FusedCall::new(operator, &[x], [args![x], options].concat());
        let verdict = Verdict::uniform(model, operator, root, chain, &[x], &[]);
        Some(
            Match::unfused(name, chain)
                .with_fix(CandidateFix::fused(model, root, chain, call).dtypes(model, verdict)),
        )
    });
    Match::best_readings(model, readings.collect())
}

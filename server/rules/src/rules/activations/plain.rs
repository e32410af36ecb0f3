use hotfuse_rewrite::code::{Argument, args};

use crate::function::FunctionModel;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator::{self, FusedOperator};
use crate::patterns::activation::{ActivationKind, activations};
use crate::patterns::probe::Formula;
use crate::registry::{Tier, rule};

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
    GELU {
        id: "unfused-gelu",
        aliases: &["gelu-exact", "gelu-tanh", "npu-gelu-exact"],
        tier: Tier::Formula,
        check: gelu,
    }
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
        tier: Tier::Formula,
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
    SILU {
        id: "unfused-silu",
        aliases: &["silu"],
        tier: Tier::Formula,
        check: silu,
    }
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
    MISH {
        id: "unfused-mish",
        aliases: &["mish"],
        tier: Tier::Formula,
        check: mish,
    }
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
    HARDSWISH {
        id: "unfused-hardswish",
        aliases: &["hardswish"],
        tier: Tier::Formula,
        check: hardswish,
    }
}

fn gelu(model: &FunctionModel<'_>) -> Vec<Match> {
    written_out(model, "GELU", |function, step| {
        let x = step.x;
        Some(match function {
            ActivationKind::ExactGelu if model.is_for_ascend() => fix(
                model,
                step,
                &operator::NPU_GELU,
                args![x, approximate = "none"],
            ),
            ActivationKind::ExactGelu => fix(model, step, &operator::GELU, args![x]),
            ActivationKind::TanhGelu => fix(
                model,
                step,
                &operator::TANH_GELU,
                args![x, approximate = "tanh"],
            ),
            _ => return None,
        })
    })
}

fn quick_gelu(model: &FunctionModel<'_>) -> Vec<Match> {
    written_out(model, "QuickGELU", |function, step| match function {
        ActivationKind::QuickGelu => {
            Some(fix(model, step, &operator::NPU_FAST_GELU, args![step.x]).since_a2(model))
        }
        _ => None,
    })
}

fn silu(model: &FunctionModel<'_>) -> Vec<Match> {
    written_out(model, "SiLU", |function, step| match function {
        ActivationKind::Silu => Some(fix(model, step, &operator::SILU, args![step.x])),
        _ => None,
    })
}

fn mish(model: &FunctionModel<'_>) -> Vec<Match> {
    written_out(model, "Mish", |function, step| match function {
        ActivationKind::Mish => Some(fix(model, step, &operator::MISH, args![step.x])),
        _ => None,
    })
}

fn hardswish(model: &FunctionModel<'_>) -> Vec<Match> {
    written_out(model, "hard activation", |function, step| match function {
        ActivationKind::Hardswish => Some(fix(model, step, &operator::HARDSWISH, args![step.x])),
        ActivationKind::Hardsigmoid => {
            Some(fix(model, step, &operator::HARDSIGMOID, args![step.x]))
        }
        _ => None,
    })
}

/// Matches each activation that takes several operators, and for which `propose` has a fix.
fn written_out(
    model: &FunctionModel<'_>,
    name: &str,
    propose: impl Fn(ActivationKind, &Formula) -> Option<CandidateFix>,
) -> Vec<Match> {
    let mut readings = Vec::new();
    for activation in activations(model) {
        let step = &activation.step;
        if activation.gate.is_none()
            && step.is_own(model)
            && step.n_operators(model) > 1
            && let Some(candidate) = propose(activation.function, step)
        {
            readings.push(Match::unfused(name, &step.chain).with_fix(candidate));
        }
    }
    Match::best_readings(model, readings)
}

fn fix(
    model: &FunctionModel<'_>,
    step: &Formula,
    operator: &'static FusedOperator,
    arguments: Vec<Argument>,
) -> CandidateFix {
    let call = FusedCall::new(operator, &[step.x], arguments);
    CandidateFix::fused(model, step.root, &step.chain, call).needs_one_dtype(model, &[step.x])
}

use hotfuse_python::flow::ValueId;

use crate::body::Body;
use crate::dtypes::{Autocast, Verdict};
use crate::patterns::activation::{Function, activations};
use crate::platform::{NpuRelease, Version};
use crate::registry::rule;
use crate::report::{Offer, Report};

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
    /// dtype. If the profile shows that, the fix is unsafe.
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
    /// return torch_npu.npu_fast_gelu(x)
    /// ```
    ///
    /// ## Preconditions
    ///
    /// The chip is an A2 or later: the first generation documents another formula.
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

fn gelu(body: &Body<'_>) -> Vec<Report> {
    reports(body, "GELU", |function, x, offer| match function {
        Function::ExactGelu if body.is_for_ascend() => Some(
            offer(format!("torch_npu.npu_gelu({x}, approximate=\"none\")"))
                .not_for_float64(body, x)
                .since_npu(body, NpuRelease::Cann80),
        ),
        Function::ExactGelu => Some(offer(format!("F.gelu({x})"))),
        Function::TanhGelu => {
            Some(offer(format!("F.gelu({x}, approximate=\"tanh\")")).since_torch(body, Version(1, 12)))
        }
        _ => None,
    })
}

fn quick_gelu(body: &Body<'_>) -> Vec<Report> {
    reports(body, "QuickGELU", |function, x, offer| {
        (function == Function::QuickGelu)
            .then(|| offer(format!("torch_npu.npu_fast_gelu({x})")).not_for_float64(body, x).since_a2(body))
    })
}

fn silu(body: &Body<'_>) -> Vec<Report> {
    reports(body, "SiLU", |function, x, offer| {
        (function == Function::Silu).then(|| offer(format!("F.silu({x})")).since_torch(body, Version(1, 7)))
    })
}

fn mish(body: &Body<'_>) -> Vec<Report> {
    reports(body, "Mish", |function, x, offer| {
        (function == Function::Mish).then(|| offer(format!("F.mish({x})")).since_torch(body, Version(1, 9)))
    })
}

fn hardswish(body: &Body<'_>) -> Vec<Report> {
    reports(body, "hard activation", |function, x, offer| match function {
        Function::Hardswish => Some(offer(format!("F.hardswish({x})")).since_torch(body, Version(1, 6))),
        Function::Hardsigmoid => Some(offer(format!("F.hardsigmoid({x})")).since_torch(body, Version(1, 6))),
        _ => None,
    })
}

/// `choose` is given each activation that is written out, its input, and a way to offer code for it.
fn reports(
    body: &Body<'_>,
    name: &str,
    choose: impl Fn(Function, ValueId, &dyn Fn(String) -> Offer) -> Option<Offer>,
) -> Vec<Report> {
    let written_out = activations(body)
        .iter()
        .filter(|found| found.gate.is_none() && found.step.is_own(body) && found.step.n_operators(body) > 1);
    let readings = written_out.filter_map(|found| {
        let (root, x, chain) = (found.step.root, found.step.x, &found.step.chain);
        let offer = |code: String| {
            Offer::new(body, root, chain, &code).dtypes(&Verdict::uniform(
                body,
                root,
                chain,
                &[x],
                &[],
                Autocast::Widens,
            ))
        };
        Some(Report::unfused(name, chain).offer(choose(found.function, x, &offer)?))
    });
    Report::best_readings(body, readings.collect())
}

use hotfuse_ops::{Arg, Operator};
use hotfuse_profile::DType;
use hotfuse_semantic::flow::{Op, ValueId};

use crate::conditions::{Claim, Condition, Test};
use crate::dtypes::{Autocast, Coverage, Question, Scenario, Verdict};
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator::{self, FusedOperator};
use crate::patterns::norm::{self, Norm, weight_source};
use crate::platform::{Target, Version};
use crate::registry::rule;
use crate::rewrite::can_replace;
use crate::rewrite::code::{Build, Code, args, torch};

rule! {
    /// RMSNorm written as a chain of elementwise operators.
    ///
    /// Each step of the chain is a kernel that reads and writes the whole activation. The fused operator
    /// is one kernel forward and one backward. On Ascend, `F.rms_norm` and `nn.RMSNorm` run as that chain, so
    /// they are reported too.
    ///
    /// ## Example
    ///
    /// ```python
    /// variance = x.pow(2).mean(-1, keepdim=True)
    /// return self.weight * (x * torch.rsqrt(variance + self.eps))
    /// ```
    ///
    /// For Ascend it becomes:
    ///
    /// ```python
    /// return torch_npu.npu_rms_norm(x, self.weight, epsilon=self.eps)[0]
    /// ```
    ///
    /// For CUDA, ROCm and CPU it becomes:
    ///
    /// ```python
    /// return F.rms_norm(x, (x.shape[-1],), self.weight, self.eps)
    /// ```
    ///
    /// ## Preconditions
    ///
    /// - The call returns the chain's dtype. With a float32 weight and a half input, most chains return
    ///   float32 and the fused call returns half.
    /// - The weight has one value for each channel. Ascend's operator normalises over as many axes as the weight has.
    /// - `eps` is a Python number.
    /// - On Ascend: there is a weight, and the input has 2 to 8 dimensions. Gemma's form passes `1 + weight`,
    ///   because `npu_gemma_rms_norm` has no backward.
    ///
    /// `F.rms_norm` needs torch 2.4, and 2.6 for half inputs. It is a fused kernel on CUDA from torch 2.9;
    /// before that, and on CPU, expect shorter code and little else. From torch 2.12, CUDA's autocast makes
    /// it return float32, so there the fix ends in `.type_as(x)`.
    RMS_NORM { id: "unfused-rms-norm", aliases: &["rms-norm", "npu-rms-norm", "npu-gemma-rms-norm"], check: check }
}

/// Before this, `F.rms_norm` squared half tensors without widening them, and overflowed in float16.
const WIDENS_SINCE: Version = Version(2, 6);
const FUSED_SINCE: Version = Version(2, 9);
/// From this on, CUDA's autocast makes `F.rms_norm` return float32.
const AUTOCAST_SINCE: Version = Version(2, 12);

/// The casts that are written around the call.
#[derive(Clone, Copy)]
struct Casts {
    /// `weight.float()`.
    widens_weight: bool,
    /// `.type_as(x)`.
    restores_dtype: bool,
}

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    let norms = norm::readings(model, false);
    let mut readings = Vec::new();
    for norm in norms
        .iter()
        .filter(|norm| norm.weight.is_some() || !is_only_a_part(model, norm, &norms))
    {
        // A chain that works in float32 promotes its weight; the call needs that spelled out.
        let widened = Casts {
            widens_weight: true,
            restores_dtype: false,
        };
        let may_widen = norm.weight.is_some()
            && !norm.has_optional
            && matches!(model.op(norm.x), Op::Cast(..))
            && judge(model, norm, widened).coverage > Coverage::Float32;
        for widens_weight in [false, true].into_iter().take(1 + usize::from(may_widen)) {
            readings.push(
                Match::unfused("RMSNorm", &norm.chain)
                    .low_gain(low_gain(model))
                    .with_fix(candidate(model, norm, widens_weight)),
            );
        }
    }
    readings.extend(
        model
            .own_values()
            .filter(|_| model.is_for_ascend())
            .filter_map(|id| built_in(model, id)),
    );
    Match::best_readings(model, readings)
}

/// Whether a reading without a weight should leave the field to one with, or is what a fix left behind.
fn is_only_a_part(model: &FunctionModel<'_>, norm: &Norm, all: &[Norm]) -> bool {
    let can_be_written = |whole: &Norm| {
        whole
            .weight
            .is_some_and(|weight| can_replace(model, whole.root, &whole.chain, &[whole.x, weight]))
            && judge(
                model,
                whole,
                Casts {
                    widens_weight: false,
                    restores_dtype: false,
                },
            )
            .coverage
                > Coverage::Float32
    };
    let function = model.function();
    let n_definitions = model
        .module
        .functions()
        .filter(|(_, other)| other.name == function.name)
        .count();
    let is_private = function.name.starts_with('_')
        && !function.name.ends_with("__")
        && function.class.is_some();
    all.iter()
        .any(|whole| whole.chain.contains(&norm.root) && can_be_written(whole))
        || is_private && model.module.mentions(&function.name).count() == n_definitions
}

fn candidate(model: &FunctionModel<'_>, norm: &Norm, widens_weight: bool) -> CandidateFix {
    let x = norm.x;
    let eps = norm.eps_code();
    let weight = norm.weight.map(|weight| {
        if widens_weight {
            weight.float()
        } else {
            weight.into()
        }
    });
    let mut verdict = judge(
        model,
        norm,
        Casts {
            widens_weight,
            restores_dtype: false,
        },
    );
    let candidate = if model.is_for_ascend() {
        on_npu(model, norm, weight.unwrap_or(Code::None), eps).refuse_if(
            norm.weight.is_none() || norm.has_optional,
            "`npu_rms_norm` needs a weight with one value per channel, applied to every call",
        )
    } else {
        let shape = norm.shape_code(model);
        let arguments = match weight {
            Some(weight) => args![x, shape, weight, eps],
            None => args![x, shape, eps = eps],
        };
        let mut call = FusedCall::new(&operator::RMS_NORM, &[x], arguments);
        // A cast of the result is added only where it spares the guard its test for autocast.
        if verdict.depends_on_autocast() && model.platform.target == Target::Cuda {
            let restoring = judge(
                model,
                norm,
                Casts {
                    widens_weight,
                    restores_dtype: true,
                },
            );
            if !restoring.depends_on_autocast() && restoring.coverage >= verdict.coverage {
                verdict = restoring;
                call = call.method("type_as", args![x]);
            }
        }
        let candidate = CandidateFix::fused(model, norm.root, &norm.chain, call);
        // Where the version is unknown, the guard also rules out the ones that overflow.
        if model.platform.torch.is_none() {
            candidate.without_version().since_torch(model, WIDENS_SINCE)
        } else {
            candidate
        }
    };
    norm.with_parameters(model, candidate.dtypes(model, verdict))
}

fn on_npu(model: &FunctionModel<'_>, norm: &Norm, weight: Code, eps: Code) -> CandidateFix {
    let call = FusedCall::new(
        &operator::NPU_RMS_NORM,
        &[norm.x],
        args![norm.x, weight, epsilon = eps],
    );
    CandidateFix::fused(model, norm.root, &norm.chain, call)
        .needs(model, Condition::Rank(norm.x, 2..=8))
}

/// `F.rms_norm` or `nn.RMSNorm`, for which torch_npu registers no kernel.
fn built_in(model: &FunctionModel<'_>, id: ValueId) -> Option<Match> {
    let x = model.input_of(id, Operator::RmsNorm)?;
    let weight = model
        .argument(id, Arg::Weight)
        .filter(|&weight| *model.op(weight) != Op::None)?;
    let eps = model
        .argument(id, Arg::Eps)
        .filter(|&eps| *model.op(eps) != Op::None);
    let default_eps = torch("finfo")
        .call(args![torch("float32")])
        .attribute("eps");
    let norm = Norm {
        root: id,
        x,
        eps,
        weight: Some(weight),
        bias: None,
        has_optional: false,
        chain: vec![id],
    };
    let candidate = on_npu(
        model,
        &norm,
        weight.into(),
        Code::value_or(eps, default_eps),
    )
    .refuse_if(
        model.kinds.may_be_none(weight) || eps.is_some_and(|eps| model.kinds.may_be_none(eps)),
        "its weight or its eps may be `None`",
    )
    .require_or_test(
        eps.map(|_| true),
        Claim::DefaultEpsOfFloat32,
        vec![Test::DtypeIn(x, vec![DType::Float32])],
    )
    .require_or_test(
        model.is_always_a_tensor(weight).then_some(true),
        Claim::Floating(weight),
        vec![Test::Tensor(weight)],
    )
    .require_or_test(
        eps.is_none_or(|eps| model.constant(eps).is_some())
            .then_some(true),
        Claim::EpsIsGiven,
        Vec::from_iter(eps.map(Test::Number)),
    )
    .dtypes(
        model,
        judge(
            model,
            &norm,
            Casts {
                widens_weight: false,
                restores_dtype: false,
            },
        ),
    );
    Some(
        Match::unfused("RMSNorm", &norm.chain)
            .note("On an NPU, torch's own RMSNorm runs as a chain of kernels.")
            .with_fix(candidate),
    )
}

fn fused_operator(model: &FunctionModel<'_>) -> &'static FusedOperator {
    if model.is_for_ascend() {
        &operator::NPU_RMS_NORM
    } else {
        &operator::RMS_NORM
    }
}

fn judge(model: &FunctionModel<'_>, norm: &Norm, casts: Casts) -> Verdict {
    let sources = [
        Some(model.uncast(norm.x)),
        norm.weight.map(|weight| weight_source(model, weight)),
    ]
    .into_iter()
    .flatten()
    .collect();
    Question {
        body: model,
        operator: fused_operator(model),
        chain: &norm.chain,
        sources,
    }
    .judge(|scenario| is_right(model, norm, casts, scenario))
}

fn is_right(
    model: &FunctionModel<'_>,
    norm: &Norm,
    casts: Casts,
    scenario: &Scenario<'_>,
) -> Option<bool> {
    let x = scenario
        .dtype(model, norm.x)
        .filter(|dtype| dtype.is_floating())?;
    let written = norm
        .weight
        .map_or(Some(x), |weight| scenario.dtype(model, weight))?;
    let weight = if casts.widens_weight {
        DType::Float32
    } else {
        written
    };
    let is_supported = match model.platform.target {
        Target::Ascend => {
            x != DType::Float64
                && (x == weight
                    || x.is_half()
                        && weight == DType::Float32
                        && !model.platform.chip.is_first_generation())
        }
        _ => x == weight && !(x.is_half() && model.platform.has_torch_before(WIDENS_SINCE)),
    };
    let may_return_float32 = scenario.autocast == Autocast::Accelerator
        && !model.is_for_ascend()
        && !model.platform.has_torch_before(AUTOCAST_SINCE);
    let returned = if may_return_float32 && x.is_half() && !casts.restores_dtype {
        DType::Float32
    } else {
        x
    };
    Some(is_supported && weight.holds(written) && scenario.returns(model, norm.root, returned, x)?)
}

fn low_gain(model: &FunctionModel<'_>) -> Option<&'static str> {
    match model.platform.target {
        Target::Cpu => Some("on CPU it is not a fused kernel"),
        Target::Cuda if model.platform.has_torch_before(FUSED_SINCE) => {
            Some("it is a fused kernel only from torch 2.9")
        }
        _ => None,
    }
}

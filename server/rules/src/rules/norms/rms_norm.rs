use foldhash::HashMap;
use hotfuse_ops::{Arg, DType, Operator};
use hotfuse_rewrite::can_replace;
use hotfuse_rewrite::code::{Build, Code, args, torch};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;

use super::with_parameter_conditions;
use crate::conditions::{Claim, Condition, Status};
use crate::dtypes::{Autocast, Coverage, DtypeFit, DtypeQuestion, Scenario};
use crate::function::FunctionModel;
use crate::guards::Test;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator;
use crate::patterns::norm::{self, Norm, weight_source};
use crate::platform::{Target, Version};
use crate::registry::{Tier, rule};
use crate::rules::search::{each_value, given_argument};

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
    ///   because `npu_gemma_rms_norm` has no backward. An optional weight is fixed
    ///   [for the path](../fixes.md#branches) that applies it.
    ///
    /// `F.rms_norm` needs torch 2.4, and 2.6 for half inputs. It is a fused kernel on CUDA from torch 2.9;
    /// before that, and on CPU, expect shorter code and little else. From torch 2.12, CUDA's autocast makes
    /// it return float32, so there the fix ends in `.type_as(x)`.
    RMS_NORM {
        id: "unfused-rms-norm",
        aliases: &["rms-norm", "npu-rms-norm", "npu-gemma-rms-norm"],
        tier: Tier::Norm,
        check: check,
        anchor: norm::is_anchor,
    }
}

/// Before this version of torch, `F.rms_norm` squared half tensors without widening them, and
/// overflowed in float16.
const WIDENS_SINCE: Version = Version(2, 6);
/// From this version, `F.rms_norm` is one kernel on CUDA.
const FUSED_SINCE: Version = Version(2, 9);
/// From this version, CUDA's autocast makes `F.rms_norm` return float32.
const AUTOCAST_SINCE: Version = Version(2, 12);

/// The casts that a fix writes around the call.
#[derive(Clone, Copy)]
struct Casts {
    /// Whether the fix writes `weight.float()`.
    widens_weight: bool,
    /// Whether the fix adds `.type_as(x)` to the result.
    restores_dtype: bool,
}

impl Casts {
    const NONE: Self = Self {
        widens_weight: false,
        restores_dtype: false,
    };
    const OF_WEIGHT: Self = Self {
        widens_weight: true,
        restores_dtype: false,
    };
}

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    let norms = norm::readings(model, false);
    let mut with_weight: HashMap<ValueId, Vec<&Norm>> = HashMap::default();
    for norm in norms.iter().filter(|norm| norm.weight.is_some()) {
        for &step in &norm.chain {
            with_weight.entry(step).or_default().push(norm);
        }
    }

    let mut readings = Vec::new();
    for norm in &norms {
        // A reading without the weight is dropped if a reading with the weight can be fixed.
        let mut wider = with_weight.get(&norm.root).into_iter().flatten();
        if norm.weight.is_none()
            && (wider.any(|wider| is_fixable(model, wider)) || is_unused_helper(model))
        {
            continue;
        }
        readings.push(unfused(model, norm, Casts::NONE));
        // A chain that works in float32 promotes its weight implicitly. The fused call needs an
        // explicit cast to do the same.
        if norm.weight.is_some()
            && !norm.has_optional
            && matches!(model.op(norm.x), Op::Cast(..))
            && judge_dtypes(model, norm, Casts::OF_WEIGHT).coverage > Coverage::Float32
        {
            readings.push(unfused(model, norm, Casts::OF_WEIGHT));
        }
    }
    if model.is_for_ascend() {
        readings.extend(norms.iter().filter_map(|norm| narrowed(model, norm)));
        readings.extend(each_value(model, built_in));
    }
    Match::best_readings(model, readings)
}

/// Whether a call can replace `norm`, and is right for more dtypes than float32.
fn is_fixable(model: &FunctionModel<'_>, norm: &Norm) -> bool {
    let inputs: Vec<_> = std::iter::once(norm.x).chain(norm.weight).collect();
    can_replace(model, norm.root, &norm.chain, &inputs)
        && judge_dtypes(model, norm, Casts::NONE).coverage > Coverage::Float32
}

/// Whether the function is a private method that nothing calls, such as the `_norm` that a fix left
/// behind.
fn is_unused_helper(model: &FunctionModel<'_>) -> bool {
    let function = model.function();
    let name = &function.name;
    let is_private = function.class.is_some() && name.starts_with('_') && !name.ends_with("__");
    let is_definition = |mention: TextRange| {
        model.module.text()[..mention.start]
            .trim_end()
            .ends_with("def")
    };
    is_private && model.module.mentions(name).all(is_definition)
}

fn unfused(model: &FunctionModel<'_>, norm: &Norm, casts: Casts) -> Match {
    let weight = norm.weight.map(|weight| {
        if casts.widens_weight {
            weight.float()
        } else {
            weight.into()
        }
    });
    let candidate = if model.is_for_ascend() {
        let lacks_weight = weight.is_none() || norm.has_optional;
        npu_fix(model, norm, weight.unwrap_or(Code::None), norm.eps_code())
            .refuse_if(
                lacks_weight,
                "`npu_rms_norm` needs a weight with one value per channel, applied to every call",
            )
            .needs_dtypes(model, judge_dtypes(model, norm, casts))
    } else {
        portable_fix(model, norm, weight, casts)
    };
    let platform = &model.platform;
    let is_old_cuda = platform.target == Target::Cuda && platform.has_torch_before(FUSED_SINCE);
    Match::unfused("RMSNorm", &norm.chain)
        .low_gain_if(
            platform.target == Target::Cpu,
            "on CPU it is not a fused kernel",
        )
        .low_gain_if(is_old_cuda, "it is a fused kernel only from torch 2.9")
        .with_fix(with_parameter_conditions(candidate, model, norm))
}

/// A call of `F.rms_norm`.
fn portable_fix(
    model: &FunctionModel<'_>,
    norm: &Norm,
    weight: Option<Code>,
    casts: Casts,
) -> CandidateFix {
    let x = norm.x;
    let shape = norm.shape_code(model);
    let arguments = match weight {
        Some(weight) => args![x, shape, weight, norm.eps_code()],
        None => args![x, shape, eps = norm.eps_code()],
    };
    let mut call = FusedCall::new(&operator::RMS_NORM, &[x], arguments);
    let mut dtypes = judge_dtypes(model, norm, casts);
    // The result is cast only if the cast lets the guard do without a test for autocast.
    if dtypes.depends_on_autocast() && model.platform.target == Target::Cuda {
        let with_cast = judge_dtypes(
            model,
            norm,
            Casts {
                restores_dtype: true,
                ..casts
            },
        );
        if !with_cast.depends_on_autocast() && with_cast.coverage >= dtypes.coverage {
            dtypes = with_cast;
            call = call.method("type_as", args![x]);
        }
    }
    let mut candidate = CandidateFix::fused(model, norm.root, &norm.chain, call);
    // Where the version is unknown, the guard must also rule out the versions that overflow.
    if model.platform.torch.is_none() {
        candidate = candidate.without_version().since_torch(model, WIDENS_SINCE);
    }
    candidate.needs_dtypes(model, dtypes)
}

/// A call of `torch_npu.npu_rms_norm`.
fn npu_fix(model: &FunctionModel<'_>, norm: &Norm, weight: Code, eps: Code) -> CandidateFix {
    let call = FusedCall::new(
        &operator::NPU_RMS_NORM,
        &[norm.x],
        args![norm.x, weight, epsilon = eps],
    );
    CandidateFix::fused(model, norm.root, &norm.chain, call)
        .needs(model, Condition::Rank(norm.x, 2..=8))
}

/// Reads a norm of a float32 sum, which is cast to another tensor's dtype before its weight. The
/// call works in float32, and its result gets that cast.
fn narrowed(model: &FunctionModel<'_>, norm: &Norm) -> Option<Match> {
    let weight = norm.weight.filter(|_| !norm.has_optional)?;
    let (dtype, lender) = norm
        .chain
        .iter()
        .rev()
        .find_map(|&id| match *model.op(id) {
            Op::Cast(_, dtype) => Some((dtype, model.owner_of(dtype, "dtype")?)),
            _ => None,
        })?;
    let sources = vec![model.uncast(norm.x), weight_source(model, weight), lender];
    let is_known = |&source: &ValueId| model.flow.same(model.uncast(lender), source);
    if sources[..2].iter().any(is_known) || !model.depends_on(norm.x, lender) {
        return None;
    }
    let question = DtypeQuestion {
        model,
        operator: &operator::NPU_RMS_NORM,
        chain: &norm.chain,
        sources: sources.clone(),
    };
    let dtypes = question.judge(|scenario| {
        let [x, stored, target] = [norm.x, sources[1], lender].map(|id| scenario.dtype(model, id));
        // The fix has tests of its own that exclude these scenarios.
        let is_narrow = |dtype: DType| dtype.is_half() || dtype == DType::Float32;
        if stored != target || x != Some(DType::Float32) || !stored.is_some_and(is_narrow) {
            return true;
        }
        target.is_some_and(|target| scenario.returns(model, norm.root, target, target))
    });
    if !dtypes.is_right().is_yes() {
        return None;
    }
    let arguments = args![norm.x, weight.float(), epsilon = norm.eps_code()];
    let call = FusedCall::new(&operator::NPU_RMS_NORM, &[norm.x], arguments);
    let has_dtype = Test::Sizes(sources[1].dtype().equals(dtype), vec![sources[1]]);
    let narrow = vec![DType::Float32, DType::Float16, DType::BFloat16];
    let is_narrow = Test::DtypeIn(sources[1], narrow);
    let is_wide = Test::DtypeIn(norm.x, vec![DType::Float32]);
    let was_wide = model.seen_to(norm.x, |x| x.dtype == DType::Float32);
    let candidate = CandidateFix::fused(
        model,
        norm.root,
        &norm.chain,
        call.method("to", args![dtype]),
    )
    .needs(model, Condition::Rank(norm.x, 2..=8))
    .require_or_test(was_wide, Claim::Float32(norm.x), vec![is_wide])
    .require_or_test(
        Status::OPEN,
        Claim::HasDtype(sources[1], dtype),
        vec![has_dtype, is_narrow],
    );
    let candidate = with_parameter_conditions(candidate, model, norm);
    Some(Match::unfused("RMSNorm", &norm.chain).with_fix(candidate))
}

/// Matches a call of `F.rms_norm` or `nn.RMSNorm`, for which torch_npu registers no kernel.
fn built_in(model: &FunctionModel<'_>, root: ValueId) -> Option<Match> {
    let x = model.input_of(root, Operator::RmsNorm)?;
    let weight = given_argument(model, root, Arg::Weight)?;
    let eps = given_argument(model, root, Arg::Eps);
    let norm = Norm {
        root,
        x,
        eps,
        weight: Some(weight),
        bias: None,
        has_optional: false,
        chain: vec![root],
    };
    let default_eps = torch("finfo")
        .call(args![torch("float32")])
        .attribute("eps");
    let may_be_none =
        model.kinds.may_be_none(weight) || eps.is_some_and(|eps| model.kinds.may_be_none(eps));

    let mut candidate = npu_fix(
        model,
        &norm,
        weight.into(),
        Code::value_or(eps, default_eps),
    )
    .refuse_if(may_be_none, "its weight or its eps may be `None`");
    if eps.is_none() {
        let is_float32 = Test::DtypeIn(x, vec![DType::Float32]);
        candidate =
            candidate.require_or_test(Status::OPEN, Claim::DefaultEpsOfFloat32, vec![is_float32]);
    }
    let is_tensor = Status::proved_if(model.is_always_a_tensor(weight));
    candidate = candidate.require_or_test(
        is_tensor,
        Claim::Floating(weight),
        vec![Test::Tensor(weight)],
    );
    if let Some(eps) = eps {
        let is_number = Status::proved_if(model.constant(eps).is_some());
        candidate =
            candidate.require_or_test(is_number, Claim::EpsIsGiven, vec![Test::Number(eps)]);
    }
    candidate = candidate.needs_dtypes(model, judge_dtypes(model, &norm, Casts::NONE));
    Some(
        Match::unfused("RMSNorm", &norm.chain)
            .note("On an NPU, torch's own RMSNorm runs as a chain of kernels.")
            .with_fix(candidate),
    )
}

/// For which dtypes of the input and the weight the call returns what the chain does.
fn judge_dtypes(model: &FunctionModel<'_>, norm: &Norm, casts: Casts) -> DtypeFit {
    let mut sources = vec![model.uncast(norm.x)];
    sources.extend(norm.weight.map(|weight| weight_source(model, weight)));
    let operator = if model.is_for_ascend() {
        &operator::NPU_RMS_NORM
    } else {
        &operator::RMS_NORM
    };
    let question = DtypeQuestion {
        model,
        operator,
        chain: &norm.chain,
        sources,
    };
    question.judge(|scenario| is_right(model, norm, casts, scenario))
}

/// Whether the call is known to be right in one scenario.
fn is_right(model: &FunctionModel<'_>, norm: &Norm, casts: Casts, scenario: &Scenario<'_>) -> bool {
    let platform = &model.platform;
    let Some(x) = scenario
        .dtype(model, norm.x)
        .filter(|dtype| dtype.is_floating())
    else {
        return false;
    };
    let Some(stored_weight) = scenario.dtype(model, norm.weight.unwrap_or(norm.x)) else {
        return false;
    };
    let weight = if casts.widens_weight {
        DType::Float32
    } else {
        stored_weight
    };
    let is_supported = if model.is_for_ascend() {
        let is_mixed = x.is_half() && weight == DType::Float32;
        x != DType::Float64 && (x == weight || is_mixed && !platform.chip.is_first_generation())
    } else {
        let overflows = x.is_half() && platform.has_torch_before(WIDENS_SINCE);
        x == weight && !overflows
    };
    let is_widened_by_autocast = scenario.autocast == Autocast::Accelerator
        && !model.is_for_ascend()
        && !platform.has_torch_before(AUTOCAST_SINCE);
    let returned = if is_widened_by_autocast && x.is_half() && !casts.restores_dtype {
        DType::Float32
    } else {
        x
    };
    is_supported && weight.holds(stored_weight) && scenario.returns(model, norm.root, returned, x)
}

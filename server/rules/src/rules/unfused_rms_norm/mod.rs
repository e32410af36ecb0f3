mod pattern;
mod precision;

use hotfuse_profile::Argument;
use hotfuse_python::Edit;
use hotfuse_python::flow::{Form, Kind, Op, ValueId};
use itertools::Itertools;

use self::pattern::{Norm, weight_fits};
use self::precision::{Casts, Coverage, Precision};
use crate::body::Body;
use crate::check::Report;
use crate::platform::{Target, Version};
use crate::proof::Proof;
use crate::registry::rule;
use crate::rewrite::{Call, Refusal, Rewrite};

rule! {
    /// RMSNorm written as a chain of elementwise operators.
    ///
    /// Each step of the chain is a kernel that reads and writes the whole activation. The fused operator
    /// is one kernel forward and one backward.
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
    /// ## Fix safety
    ///
    /// The fix is safe when the source or the profile proves all of the following. It is unsafe when one
    /// is open, and the message names it. There is no fix when one is refuted.
    ///
    /// - The call returns the chain's dtype. With a float32 weight and a half input, most chains return
    ///   float32 and the fused call returns half.
    /// - The weight has one dimension. Ascend's operator normalises over as many axes as the weight has.
    /// - `eps` is a Python number.
    /// - No subclass overrides a helper method that holds part of the chain.
    /// - On Ascend: there is a weight, the input has 2 to 8 dimensions, and the file takes no second
    ///   derivative.
    ///
    /// `F.rms_norm` needs torch 2.4, and 2.6 for half inputs. It is a fused kernel on CUDA from torch 2.9;
    /// before that, and on CPU, expect shorter code and little else. From torch 2.12, CUDA's autocast makes
    /// it return float32, so a safe fix for half inputs ends in `.type_as(x)`.
    id: "unfused-rms-norm",
    keywords: ["mean", "sum"],
    check: check,
}

const AVAILABLE_SINCE: Version = Version(2, 4);
const FUSED_SINCE: Version = Version(2, 9);

fn check(body: &Body<'_>) -> Vec<Report> {
    body.flow.ids().filter_map(|id| report(body, &pattern::readings(body, id))).collect()
}

/// One way to rewrite one reading.
struct Attempt<'a> {
    norm: &'a Norm,
    precision: Precision,
    edits: Result<Vec<Edit>, Refusal>,
}

fn report(body: &Body<'_>, readings: &[Norm]) -> Option<Report> {
    let widest = readings.first()?;
    let is_torch = widest.chain.iter().any(|&id| body.flow.value(id).is_torch);
    if !is_torch || is_fallback(body, widest) || widest.weight.is_none() && is_unused_helper(body) {
        return None;
    }
    let mut attempts = Vec::new();
    for norm in readings {
        // A chain that works in float32 promotes its weight; the call needs that spelled out.
        let may_widen = norm.weight.is_some() && matches!(body.op(norm.x), Op::Cast(..));
        for widens_weight in [false, true].into_iter().take(1 + usize::from(may_widen)) {
            attempts.push(attempt(body, norm, widens_weight));
        }
    }
    let best = attempts.into_iter().rev().max_by_key(|Attempt { norm, precision, edits }| {
        let is_feasible = edits.is_ok() && precision.coverage > Coverage::Nothing;
        (
            is_feasible,
            norm.weight.is_some(),
            precision.coverage.min(Coverage::Uniform),
            precision.fits_profile != Some(false),
        )
    })?;
    let is_ascend = body.platform.target == Target::Ascend;
    let mut proof = Proof::default();
    if let Err(refusal) = &best.edits {
        proof.refute(refusal);
    }
    prove(body, &best, &mut proof);
    Some(Report {
        subject: "RMSNorm",
        chain: if proof.refutation.is_some() { widest } else { best.norm }.chain.clone(),
        replacement: if is_ascend { "torch_npu.npu_rms_norm" } else { "F.rms_norm" },
        proof,
        edits: best.edits.unwrap_or_default(),
        low_gain: low_gain(body),
        needs: match body.platform.torch {
            _ if is_ascend => Some("The fixed code runs only on an NPU.".to_owned()),
            None => Some(format!("It needs torch {AVAILABLE_SINCE} or later.")),
            Some(_) => None,
        },
    })
}

/// A cast of the result is added only where it alone makes the fix safe.
fn attempt<'a>(body: &Body<'_>, norm: &'a Norm, widens_weight: bool) -> Attempt<'a> {
    let [plain, restoring] = [false, true].map(|restores_dtype| {
        let casts = Casts { widens_weight, restores_dtype };
        (casts, precision::judge(body, norm, casts))
    });
    let (casts, precision) = if plain.1.is_right() != Some(true) && restoring.1.is_right() == Some(true) {
        restoring
    } else {
        plain
    };
    Attempt { norm, precision, edits: rewrite(body, norm, casts) }
}

fn rewrite(body: &Body<'_>, norm: &Norm, casts: Casts) -> Result<Vec<Edit>, Refusal> {
    let mut rewrite = Rewrite::new(body, norm.root, &norm.chain);
    let x = rewrite.spell(norm.x)?;
    let eps = norm.eps.map_or(Ok("0.0".to_owned()), |eps| rewrite.spell(eps))?;
    let weight = match norm.weight {
        Some(weight) if casts.widens_weight => Some(format!("{}.float()", rewrite.spell_atom(weight)?)),
        weight => weight.map(|weight| rewrite.spell(weight)).transpose()?,
    };
    let call = if body.platform.target == Target::Ascend {
        let weight = weight
            .ok_or("`npu_rms_norm` needs a weight with one value per channel, applied to every call")?;
        Call {
            function: "torch_npu.npu_rms_norm",
            arguments: vec![x, weight, format!("epsilon={eps}")],
            suffix: "[0]".to_owned(),
        }
    } else {
        // `x.float().shape` would cast a second time.
        let sized = rewrite.spell_atom(if x.ends_with(')') { body.uncast(norm.x) } else { norm.x })?;
        let rest = weight.map_or_else(|| vec![format!("eps={eps}")], |weight| vec![weight, eps.clone()]);
        let suffix = if casts.restores_dtype { format!(".type_as({x})") } else { String::new() };
        let arguments = [vec![x, format!("({sized}.shape[-1],)")], rest].concat();
        Call { function: "torch.nn.functional.rms_norm", arguments, suffix }
    };
    rewrite.finish(&call)
}

fn prove(body: &Body<'_>, Attempt { norm, precision, .. }: &Attempt<'_>, proof: &mut Proof) {
    let name =
        |id| Rewrite::new(body, norm.root, &norm.chain).spell(id).unwrap_or_else(|_| "the input".to_owned());
    let x = name(body.uncast(norm.x));
    let weight = norm.weight.map(|weight| name(pattern::weight_source(body, weight)));
    if body.platform.target == Target::Ascend {
        let ranks =
            body.through_casts(norm.x).into_iter().flat_map(|x| body.seen_tensors(x)).map(|x| x.shape.len());
        let fits = ranks.map(|rank| (2..=8).contains(&rank)).min();
        proof.require(fits, format!("`{x}` has 2 to 8 dimensions"));
        if body.module.mentions("create_graph").next().is_some() {
            proof.refute("this file uses `create_graph`, and `npu_rms_norm` has no second derivative");
        }
    } else if let Some(torch) = body.platform.torch.filter(|&torch| torch < AVAILABLE_SINCE) {
        proof.refute(format!("`F.rms_norm` needs torch {AVAILABLE_SINCE}, and this is {torch}"));
    }

    let condition = match (precision.coverage, &weight) {
        (Coverage::Uniform, Some(weight)) => {
            format!("`{x}` and `{weight}` have the same dtype, and autocast changes neither")
        }
        (Coverage::Uniform, None) => "it does not run under autocast".to_owned(),
        (Coverage::Float32, Some(weight)) => format!("`{x}` and `{weight}` are float32"),
        (Coverage::Float32, None) => format!("`{x}` is float32"),
        (Coverage::Nothing | Coverage::Everything, _) => {
            "the call returned the dtype that the chain does".to_owned()
        }
    };
    proof.require(precision.is_right(), condition);
    if let Some((id, weight)) = norm.weight.zip(weight) {
        proof.require(
            weight_fits(body, id, Some(norm.x)),
            format!("`{weight}` is a tensor with one dimension"),
        );
    }
    if let Some(eps) = norm.eps {
        proof.require(is_python_number(body, eps), format!("`{}` is a Python number", name(eps)));
    }
    let helper = |&id: &ValueId| {
        if let Form::Inlined(helper) = body.flow.value(id).form { Some(helper) } else { None }
    };
    for helper in
        norm.chain.iter().filter_map(helper).unique().filter(|&id| body.module.function(id).class.is_some())
    {
        let has_run = body.function_cost(helper).map(|_| true);
        proof.require(has_run, format!("no subclass overrides `{}`", body.module.function(helper).name));
    }
}

fn is_python_number(body: &Body<'_>, id: ValueId) -> Option<bool> {
    match body.kinds.of(id) {
        Kind::Unknown => body.seen(id).into_iter().map(Argument::may_be_number).min(),
        kind => Some(kind.is_number()),
    }
}

fn low_gain(body: &Body<'_>) -> Option<String> {
    match body.platform.target {
        Target::Cpu => Some("Expect little gain: on CPU it is not a fused kernel.".to_owned()),
        Target::Cuda if body.platform.has_torch_before(FUSED_SINCE) => {
            Some(format!("Expect little gain: it is a fused kernel only from torch {FUSED_SINCE}."))
        }
        _ => None,
    }
}

/// Whether the function hands the same input to a fused norm on another path.
fn is_fallback(body: &Body<'_>, norm: &Norm) -> bool {
    body.flow.ids().any(|id| {
        let Op::Call { callee, arguments } = body.op(id) else { return false };
        let is_fused = match body.op(*callee) {
            Op::Imported(name) | Op::Attribute(_, name) => {
                name.contains("rms_norm") && (body.platform.target != Target::Ascend || name.contains("npu"))
            }
            _ => false,
        };
        is_fused
            && body.flow.value(id).block != body.flow.value(norm.root).block
            && arguments.iter().any(|(_, argument)| body.uncast(*argument) == body.uncast(norm.x))
    })
}

/// What a fix leaves behind of a norm that was split over two methods.
fn is_unused_helper(body: &Body<'_>) -> bool {
    let function = body.module.function(body.flow.function);
    let n_mentions = body.module.mentions(&function.name).count();
    let n_definitions = body.module.functions().filter(|(_, other)| other.name == function.name).count();
    function.name.starts_with('_')
        && !function.name.ends_with("__")
        && function.class.is_some()
        && n_mentions == n_definitions
}

//! Work that silently takes a slow path, or that is done more often than necessary.

use foldhash::{HashMap, HashSet};
use hotfuse_attribution::{ChargeId, Cost, is_product_operator};
use hotfuse_profile::{Argument, DType, Device, SpanId, Tensor};
use indexmap::IndexMap;
use itertools::Itertools;

use crate::check::{CheckResult, Devices, check};
use crate::diagnosis::Occurrence;
use crate::evidence::{Evidence, Kernel};
use crate::wording::{TotalsWording, describe_cost};
use crate::{Diagnosis, Severity};

check! {
    /// A `scaled_dot_product_attention` that ran its math path, which stores a score for each pair of positions.
    ///
    /// torch falls back to it when no fused kernel takes the arguments. The finding names the
    /// argument that rules them out, as far as the recorded shapes show. For Ascend, see
    /// [npu-sdpa-float-mask](npu-sdpa-float-mask.md).
    ATTENTION_FALLBACK { id: "attention-fallback", devices: Devices::Any, diagnose: math_attention }
}

check! {
    /// Matrix products in a half precision for which the device has no instructions.
    ///
    /// They then run slower than in float32. That is so for bfloat16 on NVIDIA's GPUs before
    /// Ampere. For a CPU it is known only from a recording by `hotfuse record` on Linux.
    EMULATED_HALF { id: "emulated-half", devices: Devices::Any, diagnose: emulated_halves }
}

check! {
    /// Kernels that convert images to channels-last and back around convolutions, for 2% of compute time or more.
    ///
    /// Tensor cores want the channels last. With `model.to(memory_format=torch.channels_last)`, and
    /// the same for its input, the tensors stay so. A `.view` of such a tensor must become
    /// `.reshape`.
    LAYOUT_CONVERSION {
        id: "layout-conversion",
        devices: Devices::Accelerators,
        diagnose: conversions,
    }
}

check! {
    /// Tables of sines and cosines, or triangular masks, that are built four times or more in a step.
    ///
    /// It looks for such calls with one shape and no gradient. A profile holds no values, so check
    /// that the tables are equal. Then build them once for each forward pass, or keep them in a
    /// buffer.
    REBUILT_TABLE { id: "rebuilt-table", devices: Devices::Any, diagnose: rebuilt_tables }
}

const MATH_PATH: &str = "aten::_scaled_dot_product_attention_math";
/// The compute capability from which NVIDIA's GPUs multiply in bfloat16.
const AMPERE: (u64, u64) = (8, 0);
const MIN_CONVERSION_SHARE: f64 = 0.02;
const MIN_REBUILDS: usize = 4;
const MIN_TABLE_SHARE: f64 = 0.001;

/// The cost of each of these forward calls, with that of its backward pass.
fn costs_with_backward(
    evidence: &Evidence<'_>,
    calls: &[(SpanId, ChargeId)],
) -> HashMap<SpanId, Cost> {
    let ledger = evidence.ledger;
    let mut costs: HashMap<_, _> = calls.iter().map(|&(id, _)| (id, Cost::default())).collect();
    if calls.is_empty() {
        return costs;
    }
    for (_, charge) in ledger.spans() {
        if let Some(cost) = ledger
            .owner_of(charge)
            .and_then(|owner| costs.get_mut(&owner))
        {
            *cost += ledger.cost_of(charge);
        }
    }
    costs
}

/// One diagnosis for all these occurrences, which is shown where the most expensive one happened.
fn summed(evidence: &Evidence<'_>, subject: &str, occurrences: &[Occurrence]) -> Option<Diagnosis> {
    let totals = evidence.ledger.totals;
    let cost: Cost = occurrences.iter().map(|occurrence| occurrence.cost).sum();
    let charges = occurrences
        .iter()
        .max_by_key(|occurrence| occurrence.cost.total())?
        .charges
        .clone();

    let diagnosis = Diagnosis::new(Severity::of_heat(totals.share(&cost)), subject);
    Some(
        diagnosis
            .with_figures(describe_cost(&cost, totals))
            .at_stake(cost.compute())
            .occurring([Occurrence { charges, cost }]),
    )
}

fn occurrences(evidence: &Evidence<'_>, calls: &[(SpanId, ChargeId)]) -> Vec<Occurrence> {
    let costs = costs_with_backward(evidence, calls);
    calls
        .iter()
        .map(|(id, charge)| Occurrence {
            charges: vec![*charge],
            cost: costs[id],
        })
        .collect()
}

fn math_attention(evidence: &Evidence<'_>) -> CheckResult {
    let profile = evidence.profile;
    if evidence.is_ascend() {
        return Ok(Vec::new());
    }
    let mut by_reason = IndexMap::<_, Vec<_>>::new();
    for (id, charge) in evidence.ledger.calls() {
        if let Some(math) = profile
            .subtree(id)
            .find(|&inner| profile.name(inner) == MATH_PATH)
        {
            let arguments = profile.arguments(profile.span(math).inputs);
            by_reason
                .entry(why_not_fused(profile.device, &arguments))
                .or_default()
                .push((id, charge));
        }
    }
    let diagnosis = |((cause, remedy), calls): ((&str, &str), Vec<_>)| {
        Diagnosis::new(
            Severity::Warning,
            format!("Attention fell back to its math path{cause}"),
        )
        .advise(remedy)
        .occurring(occurrences(evidence, &calls))
    };
    Ok(by_reason.into_iter().map(diagnosis).collect())
}

/// Returns the cause, as the end of a headline, and the advice. `arguments` are the query, the key,
/// the value, the mask and the dropout rate.
fn why_not_fused(device: Device, arguments: &[Argument]) -> (&'static str, &'static str) {
    let [
        Argument::Tensor(query),
        Argument::Tensor(key),
        Argument::Tensor(value),
        rest @ ..,
    ] = arguments
    else {
        return ("", "Record with `record_shapes=True` to learn why.");
    };
    let has_mask = matches!(rest.first(), Some(Argument::Tensor(_)));
    let drops = match rest.get(1) {
        Some(Argument::Scalar(Some(rate))) => rate.parse().is_ok_and(|rate: f64| rate > 0.0),
        _ => false,
    };
    let width = |tensor: &Tensor| tensor.shape.last().copied().unwrap_or(0);
    let is_on_cpu = device == Device::Cpu;
    if [query, key, value]
        .iter()
        .any(|tensor| tensor.shape.len() != 4)
    {
        (
            ", since its inputs do not have four dimensions",
            "Give them batch, heads, positions and width.",
        )
    } else if query.shape[0] != key.shape[0] {
        (
            ", since its batches differ",
            "Expand the key and the value to the query's batch.",
        )
    } else if is_on_cpu && drops {
        (
            ", since the CPU's fused kernel has no dropout",
            "Set the attention's dropout to 0, if training allows it.",
        )
    } else if is_on_cpu && width(query) != width(value) {
        (
            ", since its values are not as wide as its queries",
            "Pad the narrower.",
        )
    } else if !is_on_cpu && query.dtype == DType::Float64 {
        (
            ", since no fused kernel takes float64",
            "Use float32 or half precision.",
        )
    } else if !is_on_cpu
        && query.shape[1] != key.shape[1]
        && (has_mask || query.dtype == DType::Float32)
    {
        (
            ", since shared key heads need half precision and no mask",
            "Repeat the keys and the values, or pass `is_causal`.",
        )
    } else if !is_on_cpu && width(query) % 8 != 0 {
        (", since its head width is no multiple of 8", "Pad it.")
    } else if has_mask {
        (
            " with a mask",
            "Check that the mask needs no gradient, that each input's last axis is contiguous, \
             and that no `sdpa_kernel` asks for that path.",
        )
    } else {
        (
            ", although its shapes suit a fused kernel",
            "Check that each input's last axis is contiguous, and that no `sdpa_kernel` asks for \
             that path.",
        )
    }
}

fn emulated_halves(evidence: &Evidence<'_>) -> CheckResult {
    let profile = evidence.profile;
    let signals = &evidence.profile.signals;
    let capability = signals.gpu.as_ref().and_then(|gpu| gpu.capability);
    let (emulated, advice) = match profile.device {
        Device::Cuda if capability.is_some_and(|capability| capability < AMPERE) => (
            &[DType::BFloat16][..],
            "Use float16 with a `GradScaler`, or float32.",
        ),
        Device::Cpu => (&signals.emulated_on_cpu[..], "Use float32 on this machine."),
        _ => return Ok(Vec::new()),
    };
    let diagnosis = |dtype: &DType| {
        let has_dtype = |argument: &Argument| match argument {
            Argument::Tensor(tensor) => tensor.dtype == *dtype,
            _ => false,
        };
        let mut is_known = HashMap::default();
        // Under autocast, only the inner call of a product has half-precision arguments.
        let mut multiplies_in_it = |id: SpanId| {
            let span = profile.span(id);
            *is_known.entry((span.name, span.inputs)).or_insert_with(|| {
                is_product_operator(profile.name(id))
                    && profile.arguments(span.inputs).iter().any(has_dtype)
            })
        };
        let calls = evidence
            .ledger
            .calls()
            .filter(|&(id, _)| profile.subtree(id).any(&mut multiplies_in_it))
            .collect_vec();
        let subject = format!("Matrix products in {dtype}, which this device only emulates");
        Some(summed(evidence, &subject, &occurrences(evidence, &calls))?.advise(advice))
    };
    Ok(emulated.iter().filter_map(diagnosis).collect())
}

fn conversions(evidence: &Evidence<'_>) -> CheckResult {
    let profile = evidence.profile;
    let is_in_convolution = |kernel: &Kernel<'_>| {
        let mut around = kernel
            .task
            .launch
            .into_iter()
            .flat_map(|launch| profile.ancestors(launch));
        around.any(|outer| profile.name(outer).contains("convolution"))
    };
    let converts = |kernel: &&Kernel<'_>| {
        let name = evidence.family(kernel);
        name.contains("nchwToNhwc")
            || name.contains("nhwcToNchw")
            || name.contains("batched_transpose") && is_in_convolution(kernel)
    };
    let kernels = evidence.kernels.iter().filter(converts);
    let occurrences = kernels
        .map(|kernel| evidence.occurrence(std::slice::from_ref(kernel)))
        .collect_vec();
    let cost = occurrences.iter().map(|occurrence| occurrence.cost).sum();
    if evidence.ledger.totals.share(&cost) < MIN_CONVERSION_SHARE {
        return Ok(Vec::new());
    }
    let advice = "Move the model and its input with `.to(memory_format=torch.channels_last)`.";
    let found = summed(
        evidence,
        "Images are converted to channels-last and back around convolutions",
        &occurrences,
    );
    Ok(Vec::from_iter(found.map(|found| found.advise(advice))))
}

fn rebuilt_tables(evidence: &Evidence<'_>) -> CheckResult {
    let profile = evidence.profile;
    let ledger = evidence.ledger;
    let backward = ledger
        .spans()
        .filter(|&(_, charge)| ledger.is_backward(charge));
    let with_gradient: HashSet<_> = backward
        .filter_map(|(_, charge)| ledger.owner_of(charge))
        .collect();
    // The key is the operator's name without `aten::`, and its input's dtype and shape.
    let mut builds = IndexMap::<(String, String), Vec<Occurrence>>::new();
    let builds_table = |name: &str| matches!(name, "cos" | "sin" | "tril" | "triu");
    for (id, charge) in ledger.calls().filter(|(id, _)| !with_gradient.contains(id)) {
        let name = profile.name(id).trim_start_matches("aten::");
        if builds_table(name)
            && let Some(input) = profile.arguments(profile.span(id).inputs).first()
        {
            let occurrence = Occurrence {
                charges: vec![charge],
                cost: ledger.cost_of(charge),
            };
            builds
                .entry((name.to_owned(), input.to_string()))
                .or_default()
                .push(occurrence);
        }
    }
    for kernel in evidence
        .kernels
        .iter()
        .filter(|kernel| evidence.is_ascend() && ledger.span_of(kernel.charge).is_none())
    {
        let name = evidence.family(kernel).to_lowercase();
        if builds_table(&name)
            && let Some(input) = evidence.inputs(kernel).first()
        {
            builds
                .entry((name, input.to_string()))
                .or_default()
                .push(evidence.occurrence(std::slice::from_ref(kernel)));
        }
    }
    let n_steps = ledger.totals.n_steps.max(1);
    let diagnosis = |((name, input), found): (&(String, String), &Vec<Occurrence>)| {
        // A table has cosines and sines of the same angles. A sine alone is an activation.
        let (what, all) = match name.as_str() {
            "cos" => (
                "Cosines and sines",
                [&found[..], builds.get(&("sin".to_owned(), input.clone()))?].concat(),
            ),
            "sin" => return None,
            _ => ("Triangular masks", found.clone()),
        };
        let count = found.len() / n_steps;
        let cost = all.iter().map(|occurrence| occurrence.cost).sum();
        if count < MIN_REBUILDS || ledger.totals.heat(&cost) < MIN_TABLE_SHARE {
            return None;
        }
        let subject = format!(
            "{what} of {input} are built {count} times {}",
            ledger.totals.period()
        );
        Some(
            summed(evidence, &subject, &all)?
                .advise("If they are the same in every layer, build them once and pass them down."),
        )
    };
    Ok(builds.iter().filter_map(diagnosis).collect())
}

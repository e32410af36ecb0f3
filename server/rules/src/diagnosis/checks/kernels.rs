use hotfuse_profile::{Core, Nanos, TaskKind};
use itertools::Itertools;

use crate::diagnosis::evidence::{Group, Kernel, percent};
use crate::diagnosis::{Diagnosis, Evidence, Missing, Outcome};
use crate::finding::Severity;
use crate::function::lists;
use crate::registry::rule;

rule! {
    /// An operator that ran on the AI CPU, which is far slower than the AI Core.
    ///
    /// Each type and shape is reported, and as a hint only if no call took 20 µs. The message names an input
    /// whose dtype the AI Core lacks, by the tables of CANN 7.0 and 8.0.RC1. Where another rule can write the
    /// same logic with other operators, this finding has that fix too.
    AICPU_OPERATOR {
        id: "aicpu-operator",
        remedies: &[
            "gather-to-index-select",
            "index-put-mask",
            "index-put-mask-copy",
            "index-to-index-select",
            "masked-select-reduce",
            "one-hot-sum",
            "repeat-interleave-expand",
            "where-repeat-mask",
        ],
        diagnose: on_ai_cpu,
    }
}

rule! {
    /// Time that goes into `TransData`, which converts tensors to and from Ascend's private formats.
    ///
    /// It is reported from 5% of compute time, and is a warning from 20%.
    TRANSDATA_SHARE { id: "transdata-share", remedies: &["internal-format-off"], diagnose: conversions }
}

rule! {
    /// A kernel whose blocks do not divide evenly among the cores, so that some idle in the last round.
    ///
    /// The ten dearest shapes are reported, as information: only the kernel's owner can change its tiling.
    /// Kernels that were built for any shape are not checked.
    BLOCK_DIM { id: "block-dim", is_background: true, diagnose: uneven_blocks }
}

rule! {
    /// Operators that ran while the AI Core was 5% or more below its rated frequency.
    ///
    /// The chip slows down when it is too hot or draws too much power. Where the profile does not give the
    /// rated frequency, the highest that it shows counts.
    AICORE_FREQUENCY { id: "aicore-frequency", diagnose: throttling }
}

const MIN_AI_CPU_TIME: Nanos = Nanos(20_000);
const MIN_CONVERSION_SHARE: f64 = 0.05;
const GRAVE_CONVERSION_SHARE: f64 = 0.2;
const N_UNEVEN: usize = 10;
const MIN_SLOWDOWN: f64 = 0.05;

fn on_ai_cpu(evidence: &Evidence<'_>) -> Outcome {
    let groups = evidence.groups_by(
        |kernel| kernel.task.kind == TaskKind::AiCpu,
        |kernel| (kernel.task.family, kernel.details.inputs),
    );
    // A trace alone shows the AI CPU too.
    if groups.is_empty() && !evidence.profile.details.is_empty() {
        evidence.needs_cores()?;
    }
    let diagnosis = |group: &Group<'_>| {
        let family = evidence.family(&group.first);
        let tensors = [
            evidence.inputs(&group.first),
            evidence.outputs(&group.first),
        ]
        .concat();
        let dtypes = tensors.iter().map(|tensor| tensor.dtype.as_str()).unique();
        let unsupported = dtypes
            .filter(|dtype| {
                *dtype == "double" || !dtype.is_empty() && !is_on_ai_core(family, dtype)
            })
            .join(" or ");
        let advice = match family {
            _ if unsupported.contains("double") => "Its tensors are float64; use float32 if the precision will do.".to_owned(),
            _ if !unsupported.is_empty() => format!("The AI Core has no `{family}` for {unsupported}; use another dtype."),
            "Index" => "`index_select` runs on the AI Core.".to_owned(),
            "IndexPut" | "IndexPutV2" => "`masked_fill_`, `torch.where` and `scatter_` run on the AI Core.".to_owned(),
            "NonZero" => "Keep the mask, and use `torch.where` on the whole tensor.".to_owned(),
            "ArgMin" => "From CANN 7.0.RC1 it runs on the AI Core.".to_owned(),
            _ => "Look for the same logic in other operators; else `hotfuse shapes` writes a report for its owner.".to_owned(),
        };
        let is_long = group
            .kernels
            .iter()
            .any(|kernel| kernel.task.duration >= MIN_AI_CPU_TIME);
        let severity = if is_long {
            Severity::Warning
        } else {
            Severity::Hint
        };
        evidence
            .diagnosis(
                group,
                severity,
                format!("{} ran on the AI CPU", evidence.title(&group.first)),
            )
            .note(advice)
    };
    Ok(groups.iter().map(diagnosis).collect())
}

fn is_on_ai_core(family: &str, dtype: &str) -> bool {
    let more = match family {
        "Cast" => "int64 uint32 uint64",
        "Mul" => "int8 int64 double complex64",
        "Equal" => "int8 int64 double",
        "TensorEqual" => "int8 double",
        _ => "int8 int16 int64 double complex64 complex128",
    };
    lists("float float16 bfloat16 bool int32 uint8", dtype) || lists(more, dtype)
}

fn conversions(evidence: &Evidence<'_>) -> Outcome {
    let diagnosis = |group: Group<'_>| {
        let share = group.time.share_of(evidence.ledger.scale.whole.compute());
        let severity = if share >= GRAVE_CONVERSION_SHARE {
            Severity::Warning
        } else {
            Severity::Information
        };
        (share >= MIN_CONVERSION_SHARE).then(|| {
            evidence
                .diagnosis(&group, severity, "`TransData` converts between formats".to_owned())
                .note(format!("Over the whole run, that is {} of compute time.", percent(share)))
                .advise("`torch_npu.npu.config.allow_internal_format = False` keeps tensors in their plain formats; convolutions convert all the same.")
        })
    };
    Ok(evidence
        .groups_by(
            |kernel| evidence.family(kernel).starts_with("TransData"),
            |_| (),
        )
        .into_iter()
        .filter_map(diagnosis)
        .collect())
}

fn uneven_blocks(evidence: &Evidence<'_>) -> Outcome {
    if !evidence.is_ascend() {
        return Ok(Vec::new());
    }
    Missing::StaticShapes.unless(!evidence.is_dynamic())?;
    evidence.needs_cores()?;
    evidence.needs(Missing::CoreCounts, |details| details.block_dim.is_some())?;
    let (n_cubes, n_vectors) = evidence
        .profile
        .signals
        .n_cores
        .ok_or(Missing::CoreCounts)?;
    let misfit = |kernel: &Kernel<'_>| {
        let n_cores = match kernel.details.core? {
            Core::Cube => n_cubes,
            Core::Vector | Core::MixedCube => n_vectors.unwrap_or(n_cubes),
            _ => return None,
        };
        let fits_mixed = kernel.ran_on(&[Core::MixedCube])
            && kernel
                .details
                .mix_block_dim
                .is_some_and(|count| count > 0 && count % n_cores == 0);
        kernel
            .details
            .block_dim
            .filter(|count| count % n_cores != 0 && !fits_mixed)
            .map(|count| (count, n_cores))
    };
    let diagnosis = |group: &Group<'_>| {
        let (n_blocks, n_cores) = misfit(&group.first)?;
        let subject = format!(
            "{} has {n_blocks} blocks for {n_cores} cores",
            evidence.title(&group.first)
        );
        Some(
            evidence
                .diagnosis(group, Severity::Information, subject)
                .advise(
                    "Some cores idle; `hotfuse shapes` writes a report for the operator's owner.",
                ),
        )
    };
    Ok(evidence
        .groups(|kernel| misfit(kernel).is_some())
        .iter()
        .take(N_UNEVEN)
        .filter_map(diagnosis)
        .collect())
}

fn throttling(evidence: &Evidence<'_>) -> Outcome {
    let signals = &evidence.profile.signals;
    let samples = &evidence.profile.signals.frequencies;
    Missing::Frequencies.unless(!evidence.is_ascend() || !samples.is_empty())?;
    let rated = signals.rated_frequency.unwrap_or_else(|| {
        samples
            .iter()
            .map(|(_, megahertz)| *megahertz)
            .fold(0.0, f64::max)
    });
    let frequency = |kernel: &Kernel<'_>| {
        samples[..samples.partition_point(|(time, _)| *time <= kernel.task.start)]
            .last()
            .map(|(_, megahertz)| *megahertz)
    };
    let mean = |group: &Group<'_>| {
        group.kernels.iter().filter_map(frequency).sum::<f64>() / group.kernels.len() as f64
    };
    let operators = evidence.groups_by(
        |kernel| kernel.task.kind == TaskKind::Compute && frequency(kernel).is_some(),
        |kernel| kernel.task.name,
    );
    let slowed = operators
        .iter()
        .filter(|group| (rated - mean(group)) / rated >= MIN_SLOWDOWN)
        .collect_vec();
    let Some(dearest) = slowed.first() else {
        return Ok(Vec::new());
    };
    let time: Nanos = slowed.iter().map(|group| group.time).sum();
    let (severity, words) = evidence.delay(time);
    Ok(vec![
        Diagnosis::new(
            severity,
            format!("The AI Core ran below its {rated:.0} MHz during kernels that took {words}"),
        )
        .note(format!(
            "The dearest is `{}`, at {:.0} MHz on average.",
            evidence.family(&dearest.first),
            mean(dearest)
        ))
        .advise("Check the chip's temperature and power with `npu-smi info`."),
    ])
}

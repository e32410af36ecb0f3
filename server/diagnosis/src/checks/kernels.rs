//! Kernels that run on the wrong core, in the wrong format, or below full speed.

use hotfuse_profile::{Core, Nanos, TaskKind};
use itertools::Itertools;

use crate::check::{CheckResult, check};
use crate::evidence::{Evidence, Group, Kernel};
use crate::wording::percent;
use crate::{Diagnosis, Missing, Severity};

check! {
    /// An operator that ran on the AI CPU, which is far slower than the AI Core.
    ///
    /// Each type and shape is reported, and as a hint only if no call took 20 µs. The message names
    /// an input whose dtype the AI Core lacks, by the tables of CANN 7.0 and 8.0.RC1. Where another
    /// rule can write the same logic with other operators, this finding has that fix too.
    AICPU_OPERATOR { id: "aicpu-operator", diagnose: on_ai_cpu }
}

check! {
    /// Time that goes into `TransData`, which converts tensors to and from Ascend's private formats.
    ///
    /// It is reported from 5% of compute time, and is a warning from 20%.
    TRANSDATA_SHARE { id: "transdata-share", diagnose: conversions }
}

check! {
    /// A kernel whose blocks do not divide evenly among the cores, so that some idle in the last round.
    ///
    /// The ten most expensive shapes are reported, as information: only the kernel's owner can
    /// change its tiling. Kernels that were built for any shape are not checked.
    BLOCK_DIM { id: "block-dim", is_background: true, diagnose: uneven_blocks }
}

check! {
    /// Operators that ran while the AI Core was 5% or more below its rated frequency.
    ///
    /// The chip slows down when it is too hot or draws too much power. Where the profile does not
    /// give the rated frequency, the highest that it shows counts.
    AICORE_FREQUENCY { id: "aicore-frequency", diagnose: throttling }
}

const MIN_AI_CPU_TIME: Nanos = Nanos(20_000);
const MIN_CONVERSION_SHARE: f64 = 0.05;
const WARNING_CONVERSION_SHARE: f64 = 0.2;
const N_UNEVEN: usize = 10;
const MIN_SLOWDOWN: f64 = 0.05;

fn on_ai_cpu(evidence: &Evidence<'_>) -> CheckResult {
    let groups = evidence.groups_by(
        |kernel| kernel.task.kind == TaskKind::AiCpu,
        |kernel| (kernel.task.family, kernel.details.inputs),
    );
    // A trace always shows which kernels ran on the AI CPU. Only a table of kernels can lack that
    // information.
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
                *dtype == "double" || (!dtype.is_empty() && !is_on_ai_core(family, dtype))
            })
            .collect_vec();
        let advice = ai_cpu_advice(family, &unsupported);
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

/// The advice for a kernel that ran on the AI CPU. `unsupported` are the dtypes of the kernel's
/// tensors that keep it off the AI Core.
fn ai_cpu_advice(family: &str, unsupported: &[&str]) -> String {
    if unsupported.contains(&"double") {
        return "Its tensors are float64; use float32 if the precision will do.".to_owned();
    }
    if !unsupported.is_empty() {
        let dtypes = unsupported.join(" or ");
        return format!("The AI Core has no `{family}` for {dtypes}; use another dtype.");
    }
    let advice = match family {
        "Index" => "`index_select` runs on the AI Core.",
        "IndexPut" | "IndexPutV2" => {
            "`masked_fill_`, `torch.where` and `scatter_` run on the AI Core."
        }
        "NonZero" => "Keep the mask, and use `torch.where` on the whole tensor.",
        "ArgMin" => "From CANN 7.0.RC1 it runs on the AI Core.",
        _ => {
            "Look for the same logic in other operators; else `hotfuse shapes` writes a report \
             for its owner."
        }
    };
    advice.to_owned()
}

/// Whether the AI Core has a kernel of this `family` for `dtype`. The dtype is given by its name in
/// CANN.
fn is_on_ai_core(family: &str, dtype: &str) -> bool {
    const FOR_ALL: [&str; 6] = ["float", "float16", "bfloat16", "bool", "int32", "uint8"];
    let more: &[&str] = match family {
        "Cast" => &["int64", "uint32", "uint64"],
        "Mul" => &["int8", "int64", "double", "complex64"],
        "Equal" => &["int8", "int64", "double"],
        "TensorEqual" => &["int8", "double"],
        _ => &[
            "int8",
            "int16",
            "int64",
            "double",
            "complex64",
            "complex128",
        ],
    };
    FOR_ALL.contains(&dtype) || more.contains(&dtype)
}

fn conversions(evidence: &Evidence<'_>) -> CheckResult {
    let is_conversion = |kernel: &Kernel<'_>| evidence.family(kernel).starts_with("TransData");
    let Some(group) = evidence.groups_by(is_conversion, |_| ()).pop() else {
        return Ok(Vec::new());
    };
    let share = group.time.share_of(evidence.ledger.totals.whole.compute());
    let severity = if share >= WARNING_CONVERSION_SHARE {
        Severity::Warning
    } else if share >= MIN_CONVERSION_SHARE {
        Severity::Information
    } else {
        return Ok(Vec::new());
    };
    let subject = "`TransData` converts between formats".to_owned();
    let note = format!(
        "Over the whole run, that is {} of compute time.",
        percent(share)
    );
    let advice = "`torch_npu.npu.config.allow_internal_format = False` keeps tensors in their \
        plain formats; convolutions convert all the same.";
    Ok(vec![
        evidence
            .diagnosis(&group, severity, subject)
            .note(note)
            .advise(advice),
    ])
}

fn uneven_blocks(evidence: &Evidence<'_>) -> CheckResult {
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

fn throttling(evidence: &Evidence<'_>) -> CheckResult {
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
    let Some(most_expensive) = slowed.first() else {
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
            "The most expensive is `{}`, at {:.0} MHz on average.",
            evidence.family(&most_expensive.first),
            mean(most_expensive)
        ))
        .advise("Check the chip's temperature and power with `npu-smi info`."),
    ])
}

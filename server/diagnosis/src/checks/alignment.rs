//! Matrix products and attention whose sizes do not suit the cube unit.

use hotfuse_profile::{Core, Counter, StoredTensor};
use itertools::Itertools;

use super::N_REPORTED;
use crate::Severity;
use crate::check::{CheckResult, check};
use crate::evidence::{Evidence, Group};

check! {
    /// A large matrix product whose last axes are not multiples of 256.
    ///
    /// The cube unit reads whole 512-byte lines. Pad the hidden, vocabulary or sequence size to the
    /// one in the message. That changes the shapes in checkpoints, so there is no fix.
    ///
    /// It covers `AI_CORE` kernels whose type contains `matmul`, by name and shapes, that move 100
    /// MiB or more over all their calls. For the NZ format, the second and third axes count
    /// together. The five most expensive are reported, as information where the cube is 80% busy in
    /// spite of it.
    CUBE_ALIGNMENT { id: "cube-alignment", aliases: &["shape-alignment"], diagnose: cube }
}

check! {
    /// Flash attention whose head width or sequence length is not a multiple of 128.
    ///
    /// It covers `FlashAttentionScore` and `FlashAttentionScoreGrad`. Only the width counts for
    /// sequences of varying length. The five most expensive shapes are reported.
    ATTENTION_ALIGNMENT { id: "flash-attention-alignment", diagnose: attention }
}

pub(super) const IDEAL_MAC_RATIO: f64 = 0.8;
const MIN_BYTES: f64 = (100 << 20) as f64;
const CUBE_MULTIPLE: i64 = 256;
const ATTENTION_MULTIPLE: i64 = 128;

pub(super) fn large_products<'a>(evidence: &Evidence<'a>) -> Vec<Group<'a>> {
    let mut groups = evidence.groups(|kernel| {
        kernel.ran_on(&[Core::Cube]) && evidence.family(kernel).to_lowercase().contains("matmul")
    });
    groups.retain(|group| {
        // The profile's dtypes are not read here: a matrix is taken to be in half precision, and a
        // bias in float32.
        let n_bytes = |tensor: &StoredTensor| match tensor.shape.len() {
            0 => 0.0,
            1 => tensor.n_elements() * 4.0,
            _ => tensor.n_elements() * 2.0,
        };
        let tensors = [
            evidence.inputs(&group.first),
            evidence.outputs(&group.first),
        ]
        .concat();
        tensors.iter().map(n_bytes).sum::<f64>() * group.kernels.len() as f64 >= MIN_BYTES
    });
    groups
}

pub(super) fn attentions<'a>(evidence: &Evidence<'a>) -> Vec<Group<'a>> {
    evidence.groups(|kernel| {
        matches!(
            evidence.family(kernel),
            "FlashAttentionScore" | "FlashAttentionScoreGrad"
        )
    })
}

/// The sizes of a product that need padding, each as a phrase such as `the inner size 100 to 256`.
pub(super) fn product_padding(evidence: &Evidence<'_>, group: &Group<'_>) -> Vec<String> {
    let inner_size = |tensor: &StoredTensor| match tensor.shape[..] {
        [.., rows, lines, _]
            if tensor.format.ends_with("NZ")
                || tensor.format.is_empty() && tensor.shape.len() == 4 =>
        {
            Some(rows.saturating_mul(lines))
        }
        [.., _, last] => Some(last),
        _ => None,
    };
    let sizes = evidence
        .inputs(&group.first)
        .iter()
        .take(2)
        .filter_map(inner_size)
        .unique()
        .collect_vec();
    sizes
        .into_iter()
        .filter_map(|size| padding("the inner size", size, CUBE_MULTIPLE))
        .collect()
}

/// The sizes of an attention kernel that need padding, each as a phrase.
pub(super) fn attention_padding(evidence: &Evidence<'_>, group: &Group<'_>) -> Vec<String> {
    let [query, output] = [
        evidence.inputs(&group.first),
        evidence.outputs(&group.first),
    ]
    .map(|tensors| tensors.into_iter().next().unwrap_or_default().shape);
    let is_varying = evidence
        .profile
        .text(group.first.task.name)
        .to_lowercase()
        .contains("varlen");
    // The softmax statistics, `[batch, heads, positions, 8]`, give the heads and the length. They
    // are the forward kernel's first output, and one of the backward kernel's inputs.
    let statistics = || {
        let is_statistic = |tensor: &StoredTensor| matches!(tensor.shape[..], [_, _, _, 8]);
        evidence
            .inputs(&group.first)
            .into_iter()
            .find(is_statistic)
            .map(|tensor| tensor.shape)
    };
    let layout = if evidence.family(&group.first).ends_with("Grad") {
        statistics().unwrap_or(output)
    } else {
        output
    };
    let (width, length) = match (&query[..], &layout[..]) {
        (&[_, _, width], _) if is_varying => (Some(width), None),
        (&[_, _, _, width], &[_, _, length, _]) => (Some(width), Some(length)),
        (&[_, _, hidden], &[_, n_heads, length, _]) => (hidden.checked_div(n_heads), Some(length)),
        _ => (None, None),
    };
    let sizes = [("the head width", width), ("the sequence length", length)];
    sizes
        .into_iter()
        .filter_map(|(name, size)| padding(name, size?, ATTENTION_MULTIPLE))
        .collect()
}

fn padding(name: &str, size: i64, multiple: i64) -> Option<String> {
    (size > 0 && size % multiple != 0).then(|| {
        format!(
            "{name} {size} to {}",
            (size / multiple + 1).saturating_mul(multiple)
        )
    })
}

fn cube(evidence: &Evidence<'_>) -> CheckResult {
    evidence.needs_cores()?;
    misaligned(evidence, &large_products(evidence), product_padding)
}

fn attention(evidence: &Evidence<'_>) -> CheckResult {
    misaligned(evidence, &attentions(evidence), attention_padding)
}

fn misaligned(
    evidence: &Evidence<'_>,
    groups: &[Group<'_>],
    padding: fn(&Evidence<'_>, &Group<'_>) -> Vec<String>,
) -> CheckResult {
    evidence.needs_shapes()?;
    let diagnosis = |group: &Group<'_>| {
        let padding = padding(evidence, group);
        if padding.is_empty() {
            return None;
        }
        let is_busy = group
            .counters
            .get(Counter::Mac)
            .is_some_and(|ratio| ratio >= IDEAL_MAC_RATIO);
        let ratios = Some(group.counters.describe()).filter(|ratios| !ratios.is_empty());
        let severity = if is_busy {
            Severity::Information
        } else {
            Severity::Warning
        };
        Some(
            evidence
                .diagnosis(
                    group,
                    severity,
                    format!("Misaligned {}", evidence.title(&group.first)),
                )
                .note(format!("Pad {}.", padding.join(", and ")))
                .note(
                    ratios.map(|ratios| format!("Its ratios: {ratios}; the ideal for MAC is 80%.")),
                ),
        )
    };
    Ok(groups
        .iter()
        .filter_map(diagnosis)
        .take(N_REPORTED)
        .collect())
}

use hotfuse_attribution::{Sequence, Slot};
use hotfuse_profile::HostEventKind;
use itertools::Itertools;

use crate::diagnosis::{Diagnosis, Evidence, Missing, Occurrence, Outcome};
use crate::finding::Severity;
use crate::function::lists;
use crate::registry::rule;

rule! {
    /// Operators in the profile that an API of torch_npu may replace, outside the checked files.
    ///
    /// It goes by the order of operators' names alone, so it is a lead and has no fix. Check the file that
    /// runs them, and the rule in the message will prove the match. It also reports the step of an optimizer
    /// that has a twin in `torch_npu.optim`.
    AFFINITY_API { id: "affinity-api", is_for_ascend: true, remedies: &["npu-fused-optimizer"], diagnose: leads }
}

/// The API, the rule that can write it, and the operators. Those with a `?` may be absent.
const CHAINS: [(&str, &str, &[&str]); 6] = [
    (
        "npu_fusion_attention",
        "unfused-attention",
        &[
            "matmul bmm",
            "?mul div",
            "?add masked_fill",
            "softmax",
            "?dropout",
            "matmul bmm",
        ],
    ),
    (
        "npu_rms_norm",
        "unfused-rms-norm",
        &["pow square", "mean", "add", "rsqrt", "mul", "?mul"],
    ),
    (
        "npu_rotary_mul",
        "unfused-rotary",
        &["?mul", "neg", "cat", "mul", "?mul", "add"],
    ),
    ("npu_swiglu", "unfused-swiglu", &["silu", "mul"]),
    (
        "npu_group_norm_swish",
        "unfused-group-norm-silu",
        &["group_norm", "silu"],
    ),
    (
        "npu_add_layer_norm",
        "unfused-add-layer-norm",
        &["add", "layer_norm"],
    ),
];
const OPTIMIZERS: &str = "Adadelta Adam AdamP AdamW BertAdam Lamb RMSprop RMSpropTF SGD";

fn leads(evidence: &Evidence<'_>) -> Outcome {
    if evidence.is_ascend() {
        Missing::Trace.unless(evidence.profile.spans().len() > 0)?;
    }
    let sequence = Sequence::new(evidence.profile, evidence.ledger);
    let lead = |(api, rule, names): (&str, &str, &[&'static str])| {
        let slot = |names: &&'static str| Slot {
            names: names.trim_start_matches('?'),
            is_optional: names.starts_with('?'),
            n_skippable: 0,
        };
        let runs = sequence.runs(&names.iter().map(slot).collect_vec());
        let found = Diagnosis::new(
            Severity::Information,
            format!("Operators that `torch_npu.{api}` may replace"),
        )
        .note(format!(
            "They are matched by sequence; name their file to `hotfuse check`, and `{rule}` will tell."
        ))
        .occurring(runs.into_iter().map(|(cost, charge_idx)| Occurrence { charges: vec![charge_idx], cost }));
        (!found.occurrences.is_empty()).then_some(Diagnosis {
            is_for_unchecked_code: true,
            ..found
        })
    };
    Ok(CHAINS
        .into_iter()
        .filter_map(lead)
        .chain(optimizers(evidence))
        .collect())
}

fn optimizers(evidence: &Evidence<'_>) -> Vec<Diagnosis> {
    let profile = evidence.profile;
    let steps = evidence.events(|kind| kind == HostEventKind::OptimizerStep);
    let mut calls: Vec<(&str, bool, Occurrence)> = Vec::new();
    for (id, charge_idx) in evidence.ledger.calls() {
        let start = profile.span(id).start;
        let around = steps[..steps.partition_point(|step| step.start <= start)]
            .last()
            .filter(|step| start < step.start + step.duration);
        let class = around.and_then(|step| {
            profile
                .text(step.name)
                .rsplit_once('#')?
                .1
                .strip_suffix(".step")
        });
        let occurrence = Occurrence {
            charges: vec![charge_idx],
            cost: evidence.ledger.cost_of(charge_idx),
        };
        calls.extend(
            class
                .filter(|class| lists(OPTIMIZERS, class))
                .map(|class| (class, profile.name(id).contains("fused"), occurrence)),
        );
    }
    let by_class = calls
        .into_iter()
        .into_group_map_by(|(class, ..)| *class)
        .into_iter()
        .sorted_by_key(|(class, _)| *class);
    let unfused = by_class.filter(|(_, calls)| !calls.iter().any(|(_, is_fused, _)| *is_fused));
    let diagnosis = |(class, calls): (&str, Vec<(_, _, Occurrence)>)| {
        Diagnosis::new(
            Severity::Information,
            format!("`{class}.step` has a fused twin, `torch_npu.optim.NpuFused{class}`"),
        )
        .advise("`npu-fused-optimizer` lists what to check first.")
        .occurring(calls.into_iter().map(|(.., occurrence)| occurrence))
    };
    unfused.map(diagnosis).collect()
}

//! Operators and optimizers that an API of torch_npu may replace.

use std::collections::BTreeMap;

use hotfuse_attribution::{Sequence, Slot};
use hotfuse_profile::HostEventKind;

use crate::check::{CheckResult, Devices, check};
use crate::diagnosis::Occurrence;
use crate::evidence::Evidence;
use crate::{Diagnosis, Missing, Severity};

check! {
    /// Operators in the profile that an API of torch_npu may replace, outside the checked files.
    ///
    /// It goes by the order of operators' names alone, so it is a lead and has no fix. Check the
    /// file that runs them, and the rule in the message will prove the match. It also reports the
    /// step of an optimizer that has a twin in `torch_npu.optim`.
    AFFINITY_API { id: "affinity-api", is_for_ascend: true, devices: Devices::Any, diagnose: leads }
}

/// A sequence of operators that one call of torch_npu may replace.
struct Chain {
    api: &'static str,
    /// The source rule that can prove the match, and write the call.
    rule: &'static str,
    slots: &'static [Slot],
}

const CHAINS: [Chain; 6] = [
    Chain {
        api: "npu_fusion_attention",
        rule: "unfused-attention",
        slots: &[
            required(&["matmul", "bmm"]),
            optional(&["mul", "div"]),
            optional(&["add", "masked_fill"]),
            required(&["softmax"]),
            optional(&["dropout"]),
            required(&["matmul", "bmm"]),
        ],
    },
    Chain {
        api: "npu_rms_norm",
        rule: "unfused-rms-norm",
        slots: &[
            required(&["pow", "square"]),
            required(&["mean"]),
            required(&["add"]),
            required(&["rsqrt"]),
            required(&["mul"]),
            optional(&["mul"]),
        ],
    },
    Chain {
        api: "npu_rotary_mul",
        rule: "unfused-rotary",
        slots: &[
            optional(&["mul"]),
            required(&["neg"]),
            required(&["cat"]),
            required(&["mul"]),
            optional(&["mul"]),
            required(&["add"]),
        ],
    },
    Chain {
        api: "npu_swiglu",
        rule: "unfused-swiglu",
        slots: &[required(&["silu"]), required(&["mul"])],
    },
    Chain {
        api: "npu_group_norm_swish",
        rule: "unfused-group-norm-silu",
        slots: &[required(&["group_norm"]), required(&["silu"])],
    },
    Chain {
        api: "npu_add_layer_norm",
        rule: "unfused-add-layer-norm",
        slots: &[required(&["add"]), required(&["layer_norm"])],
    },
];

/// The optimizers that have a fused counterpart in `torch_npu.optim`.
const OPTIMIZERS: [&str; 9] = [
    "Adadelta",
    "Adam",
    "AdamP",
    "AdamW",
    "BertAdam",
    "Lamb",
    "RMSprop",
    "RMSpropTF",
    "SGD",
];

const fn required(names: &'static [&'static str]) -> Slot {
    Slot {
        names,
        is_optional: false,
        n_skippable: 0,
    }
}

const fn optional(names: &'static [&'static str]) -> Slot {
    Slot {
        names,
        is_optional: true,
        n_skippable: 0,
    }
}

fn leads(evidence: &Evidence<'_>) -> CheckResult {
    if evidence.is_ascend() {
        Missing::Trace.unless(evidence.profile.spans().len() > 0)?;
    }
    let sequence = Sequence::new(evidence.profile, evidence.ledger);
    let mut found = Vec::new();
    for Chain { api, rule, slots } in CHAINS {
        let runs = sequence.runs(slots);
        if runs.is_empty() {
            continue;
        }
        let occurrences = runs.into_iter().map(|(cost, charge)| Occurrence {
            charges: vec![charge],
            cost,
        });
        let subject = format!("Operators that `torch_npu.{api}` may replace");
        let note = format!(
            "They are matched by sequence; name their file to `hotfuse check`, and `{rule}` will \
             tell."
        );
        let mut diagnosis = Diagnosis::new(Severity::Information, subject)
            .note(note)
            .occurring(occurrences);
        diagnosis.is_for_unchecked_code = true;
        found.push(diagnosis);
    }
    found.extend(optimizers(evidence));
    Ok(found)
}

/// The operators that the steps of one class of optimizer ran.
#[derive(Default)]
struct OptimizerCalls {
    has_fused_operator: bool,
    occurrences: Vec<Occurrence>,
}

fn optimizers(evidence: &Evidence<'_>) -> Vec<Diagnosis> {
    let profile = evidence.profile;
    let steps = evidence.events(|kind| kind == HostEventKind::OptimizerStep);
    let mut by_class = BTreeMap::<&str, OptimizerCalls>::new();
    for (id, charge) in evidence.ledger.calls() {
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
        if let Some(class) = class
            && OPTIMIZERS.contains(&class)
        {
            let calls = by_class.entry(class).or_default();
            calls.has_fused_operator |= profile.name(id).contains("fused");
            calls.occurrences.push(Occurrence {
                charges: vec![charge],
                cost: evidence.ledger.cost_of(charge),
            });
        }
    }
    by_class.retain(|_, calls| !calls.has_fused_operator);
    let diagnosis = |(class, calls): (&str, OptimizerCalls)| {
        let subject = format!("`{class}.step` has a fused twin, `torch_npu.optim.NpuFused{class}`");
        Diagnosis::new(Severity::Information, subject)
            .advise("`npu-fused-optimizer` lists what to check first.")
            .occurring(calls.occurrences)
    };
    by_class.into_iter().map(diagnosis).collect()
}

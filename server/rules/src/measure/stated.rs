//! The figures of findings that are not about compute time: memory, and the compiler's overhead.

use hotfuse_attribution::{Cost, Footprint};
use hotfuse_diagnosis::{Severity, describe_bytes};
use hotfuse_profile::Nanos;

use super::Measured;
use crate::finding::Measurement;
use crate::function::FunctionModel;
use crate::matches::Match;
use crate::registry::{Rule, TrialKind};

/// A finding that frees at least this share of the peak is a warning.
const WARNING_SHARE: f64 = 0.05;
/// A fusion's memory is mentioned from this share of the peak.
const MIN_MENTIONED_SHARE: f64 = 0.005;

#[derive(Clone)]
pub(crate) struct Stated {
    figures: String,
    severity: Severity,
    /// The wall time that mending the finding could save, in all steps.
    time: Option<Nanos>,
    freed_bytes: u64,
}

impl Stated {
    pub(crate) fn new(severity: Severity, figures: impl Into<String>) -> Self {
        Self {
            figures: figures.into(),
            severity,
            time: None,
            freed_bytes: 0,
        }
    }

    pub(crate) fn costing(self, time: Nanos) -> Self {
        Self {
            time: Some(time),
            ..self
        }
    }

    pub(crate) fn measured(&self) -> Measured {
        Measured {
            // Like communication, this time is no part of compute time.
            cost: self.time.map(Cost::of_communication),
            ..Measured::without_cost(Measurement::Diagnosed(self.figures.clone()), self.severity)
        }
    }
}

impl Match {
    pub(crate) fn stating(mut self, figures: Stated) -> Self {
        self.stated = Some(figures);
        self
    }

    /// States the most memory that the fix can free, unless that is nothing.
    pub(crate) fn freeing(self, model: &FunctionModel<'_>, n_bytes: u64) -> Self {
        if n_bytes == 0 {
            return self;
        }
        let severity = if model.share_of_peak(n_bytes) >= WARNING_SHARE {
            Severity::Warning
        } else {
            Severity::Information
        };
        self.stating(Stated {
            freed_bytes: n_bytes,
            ..Stated::new(severity, format!("up to {}", against_peak(model, n_bytes)))
        })
    }

    /// Limits the severity of the figures that the match has stated.
    pub(crate) fn at_most(mut self, severity: Severity) -> Self {
        if let Some(stated) = &mut self.stated {
            stated.severity = stated.severity.min(severity);
        }
        self
    }
}

/// The most bytes that a match's fix can free, and a sentence on them unless its figures say so.
pub(crate) fn freed_memory(
    model: &FunctionModel<'_>,
    rule: &Rule,
    found: &Match,
    measured: &Measured,
) -> (u64, Option<String>) {
    if let Some(stated) = &found.stated {
        return (stated.freed_bytes, None);
    }
    // A fused operator still makes the chain's result. A fused loss does not keep even that.
    let result = match found.values.last() {
        _ if model.peak_memory().is_none() => return (0, None),
        _ if rule.trial == TrialKind::LossHead => None,
        Some(&root) if found.is_chain => Some(model.range(root)),
        _ => return (0, None),
    };
    let from_forward = |memory: Footprint| {
        memory
            .at_backward
            .max(memory.at_peak - memory.at_peak_from_backward)
    };
    let places = model.places_at(&measured.ranges).into_iter();
    let intermediate = places.filter(|place| Some(place.range) != result);
    let n_bytes = intermediate
        .map(|place| from_forward(place.inclusive.memory))
        .sum();
    if model.share_of_peak(n_bytes) < MIN_MENTIONED_SHARE {
        return (0, None);
    }
    (
        n_bytes,
        Some(format!(
            "Fusing it frees up to {}.",
            against_peak(model, n_bytes)
        )),
    )
}

/// For example `4.00 MiB, 12.5% of the peak memory`.
fn against_peak(model: &FunctionModel<'_>, n_bytes: u64) -> String {
    let percent = model.share_of_peak(n_bytes) * 100.0;
    format!(
        "{}, {percent:.1}% of the peak memory",
        describe_bytes(n_bytes as f64)
    )
}

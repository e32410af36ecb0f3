//! Memory in words, for the terminal, the HTML page and the editors.

use hotfuse_attribution::{Footprint, MemoryAccount};
use hotfuse_engine::hotspots::PeakPart;

use crate::bytes;

pub(crate) fn size(n_bytes: u64) -> String {
    bytes(n_bytes as f64)
}

/// A share of the peak, such as `8.4%`.
pub(crate) fn percent(n_bytes: u64, peak: u64) -> String {
    match n_bytes as f64 / peak.max(1) as f64 * 100.0 {
        0.0 => "0%".to_owned(),
        percent if percent < 0.05 => "<0.1%".to_owned(),
        percent => format!("{percent:.1}%"),
    }
}

/// A sentence that says how high the peak is, and when it is reached.
pub(crate) fn headline(memory: &MemoryAccount) -> String {
    let moment = match (memory.is_peak_in_backward, memory.step) {
        (true, Some(step)) => format!(", in the backward pass of step {step}"),
        (true, None) => ", in the backward pass".to_owned(),
        (false, Some(step)) => format!(", in step {step}"),
        (false, None) => String::new(),
    };
    format!("Memory peaks at {}{moment}.", size(memory.peak))
}

/// Sentences on the backward pass, and on what the figures leave out.
pub(crate) fn remarks(memory: &MemoryAccount) -> Vec<String> {
    let mut remarks = Vec::new();
    let operators = memory.operators;
    if operators.at_backward > 0 {
        remarks.push(format!(
            "When backward starts, {} of the forward pass is alive. Autograd keeps {} of that.",
            size(operators.at_backward),
            size(operators.saved)
        ));
    }
    if memory.earlier.is_none() {
        remarks.push(
            "This profile does not show what was allocated before it began, such as the weights."
                .to_owned(),
        );
    }
    remarks
}

/// What JSON calls a part of the peak.
pub(crate) fn part_key(part: PeakPart) -> &'static str {
    match part {
        PeakPart::Expressions => "expressions",
        PeakPart::Backward => "backward",
        PeakPart::Unplaced => "unplaced",
        PeakPart::OutsideOperators => "outside_operators",
        PeakPart::Earlier => "before_recording",
        PeakPart::Unrecorded => "unrecorded",
    }
}

pub(crate) fn part_name(part: PeakPart) -> &'static str {
    match part {
        PeakPart::Expressions => "made by your expressions",
        PeakPart::Backward => "made by their backward pass, such as gradients",
        PeakPart::Unplaced => "made by operators with no place in the checked paths",
        PeakPart::OutsideOperators => "allocated outside any operator",
        PeakPart::Earlier => "allocated before the recording, such as weights and optimizer state",
        PeakPart::Unrecorded => "counted by the allocator, but not among its recorded blocks",
    }
}

/// For example `4.00 MiB at the peak (12.5%), 2.00 MiB kept for backward`. `None` if it made nothing
/// that lives so long.
pub(crate) fn describe(footprint: &Footprint, peak: u64) -> Option<String> {
    let mut parts = Vec::new();
    if footprint.at_peak > 0 {
        let origin = match footprint.at_peak_from_backward {
            0 => String::new(),
            all if all == footprint.at_peak => ", all made in backward".to_owned(),
            part => format!(", {} of it made in backward", size(part)),
        };
        parts.push(format!(
            "{} at the peak ({}{origin})",
            size(footprint.at_peak),
            percent(footprint.at_peak, peak)
        ));
    }
    if footprint.saved > 0 {
        parts.push(format!("{} kept for backward", size(footprint.saved)));
    }
    if footprint.unsaved() > 0 {
        parts.push(format!(
            "{} that only variables hold through backward",
            size(footprint.unsaved())
        ));
    }
    (!parts.is_empty()).then(|| parts.join(", "))
}

/// The larger of a footprint's two figures, for the end of a line: `4.00 MiB · 12.5% of peak`.
pub(crate) fn figure(footprint: &Footprint, peak: u64) -> String {
    if footprint.saved > footprint.at_peak {
        format!("{} kept for backward", size(footprint.saved))
    } else {
        format!(
            "{} · {} of peak",
            size(footprint.at_peak),
            percent(footprint.at_peak, peak)
        )
    }
}

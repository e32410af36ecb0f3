//! Removes repeated findings. A chain that runs through a helper matches twice: in the helper, and
//! in the helper's caller.

use std::collections::HashMap;

use hotfuse_semantic::flow::{Flow, Form, ValueId};

use crate::finding::Finding;

/// A finding that may repeat another.
pub(super) struct Candidate {
    finding: Finding,
    /// The end offsets of those operators of the finding that lie in a helper of the same file.
    ends_in_helpers: Vec<usize>,
}

impl Candidate {
    pub(super) fn new(finding: Finding, flow: &Flow, values: &[ValueId]) -> Self {
        let values = values.iter().map(|&id| flow.value(id));
        let inlined = values.filter(|value| matches!(value.form, Form::Inlined(_)));
        Self {
            finding,
            ends_in_helpers: inlined.map(|value| value.range.end).collect(),
        }
    }
}

/// Keeps one finding of each repeated pair. The caller's finding is kept, because the chain ends in
/// the caller. The exception is a pair in which only the helper's finding has a fix.
pub(super) fn without_repeats(candidates: Vec<Candidate>) -> Vec<Finding> {
    let mut by_end = HashMap::<usize, Vec<usize>>::new();
    for (position, candidate) in candidates.iter().enumerate() {
        let end = candidate.finding.range.end;
        by_end.entry(end).or_default().push(position);
    }
    let mut is_repeat = vec![false; candidates.len()];
    for (caller, candidate) in candidates.iter().enumerate() {
        let in_caller = &candidate.finding;
        let ends = candidate.ends_in_helpers.iter();
        for &helper in ends.filter_map(|end| by_end.get(end)).flatten() {
            let in_helper = &candidates[helper].finding;
            if in_helper.rule != in_caller.rule {
                continue;
            }
            if in_caller.fixes.is_empty() && !in_helper.fixes.is_empty() {
                is_repeat[caller] = true;
            } else {
                is_repeat[helper] = true;
            }
        }
    }
    let marked = candidates.into_iter().zip(is_repeat);
    marked
        .filter(|(_, is_repeat)| !is_repeat)
        .map(|(candidate, _)| candidate.finding)
        .collect()
}

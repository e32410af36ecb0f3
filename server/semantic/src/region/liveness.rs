//! Tells how far the variables that a statement assigns are needed.

use foldhash::HashMap;
use hotfuse_syntax::TextRange;

use crate::flow::Flow;

pub(super) struct Liveness<'a> {
    flow: &'a Flow,
    /// The bindings that each assignment makes, as indices into the flow's bindings.
    by_statement: HashMap<TextRange, Vec<usize>>,
    /// For each binding, whether it is read after paths have joined, as in a loop's next round.
    is_read_after_join: Vec<bool>,
}

impl<'a> Liveness<'a> {
    pub(super) fn new(flow: &'a Flow) -> Self {
        let mut by_statement: HashMap<_, Vec<_>> = HashMap::default();
        let mut pending: Vec<usize> = Vec::new();
        for (index, binding) in flow.bindings.iter().enumerate() {
            if let Some(statement) = binding.statement {
                by_statement.entry(statement).or_default().push(index);
            }
            if !flow.reads_of(index).is_empty() {
                pending.extend(&binding.merges);
            }
        }
        let mut is_read_after_join = vec![false; flow.bindings.len()];
        while let Some(index) = pending.pop() {
            if !std::mem::replace(&mut is_read_after_join[index], true) {
                pending.extend(&flow.bindings[index].merges);
            }
        }
        Self {
            flow,
            by_statement,
            is_read_after_join,
        }
    }

    /// The bindings that `statement` makes. Empty unless the statement only assigns variables.
    pub(super) fn bindings_of(&self, statement: TextRange) -> &[usize] {
        self.by_statement.get(&statement).map_or(&[], Vec::as_slice)
    }

    /// Whether code outside all of these ranges may read `binding`.
    pub(super) fn is_read_outside(&self, binding: usize, ranges: &[TextRange]) -> bool {
        let is_inside = |read: TextRange| ranges.iter().any(|range| range.contains(read));
        let mut reads = self.flow.reads_of(binding).iter();
        self.is_read_after_join[binding] || !reads.all(|read| is_inside(read.range))
    }
}

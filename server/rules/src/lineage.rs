//! Finds the values that are computed from a chosen kind of value, in one pass over a function.
//!
//! A rule keeps such a set with
//! [`FunctionModel::memoised`](crate::function::FunctionModel::memoised). Walking back from each
//! match instead would take quadratic time in a long function.

use foldhash::HashSet;
use hotfuse_semantic::flow::{Flow, ValueId};

/// Every value for which `is_source` is true, and every value that is computed from such a value.
pub(crate) fn descendants(flow: &Flow, is_source: impl Fn(ValueId) -> bool) -> HashSet<ValueId> {
    let mut found = HashSet::default();
    for id in flow.ids() {
        let has_found_operand = flow
            .op(id)
            .operands()
            .iter()
            .any(|operand| found.contains(operand));
        if has_found_operand || is_source(id) {
            found.insert(id);
        }
    }
    found
}

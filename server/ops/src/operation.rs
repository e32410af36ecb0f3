//! Classifies torch's functions and methods by what they do with their input's memory, and by how
//! small rounding differences in the input affect the result.

use crate::Operator;

/// How the result of a torch function relates to its first argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TensorOperation {
    /// The result is a Python number, a size or a truth value.
    Query,
    /// The result may share the input's memory, in the same order.
    View,
    /// Like `.view`, the call fails unless the input's strides allow it.
    StrictView,
    /// The result shares the input's memory, in another order or with gaps.
    Reordering,
    /// The result is the input itself if the input is contiguous, and otherwise a copy.
    Contiguous,
    Elementwise,
    /// The result is a new tensor whose axes lie in memory in the same order as the input's axes. A
    /// convolution is an example.
    KeepsLayout,
    /// The call draws random numbers in the order of the input's memory, or hands that memory out.
    FollowsMemory,
    /// The result is a new tensor that holds the input's values, or some of them.
    Gathering,
    /// A last-bit difference in the input, or an overflow that no longer happens, can change the
    /// result by a whole step.
    Rounding,
    /// The result sums many elements, so the last bits of each element are lost.
    Mixing,
}

impl TensorOperation {
    /// Looks a function or a method up by its name, without the underscore of its in-place form.
    pub fn of(name: &str) -> Option<Self> {
        if let Some(operator) = Operator::named(name) {
            return operator.operation();
        }
        // The families of functions below have too many members to give each member a row in the
        // table.
        if name.contains("dropout") {
            Some(Self::FollowsMemory)
        } else if is_spatial(name) || name.ends_with("_like") {
            Some(Self::KeepsLayout)
        } else {
            None
        }
    }
}

/// Whether `name` names a function or a layer such as `conv2d`, `max_pool1d` or `Conv3d`.
pub fn is_spatial(name: &str) -> bool {
    ["1d", "2d", "3d"]
        .iter()
        .any(|suffix| name.ends_with(suffix))
}

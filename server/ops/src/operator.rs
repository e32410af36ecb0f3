//! Looks up operators and their properties in the table of operators.

use std::fmt;
use std::sync::LazyLock;

use foldhash::HashMap;

use crate::facts::Facts;
use crate::formula::Formula;
use crate::table::TABLE;
use crate::{Arg, ElementRule, Operator, Promotion, RankRule, TensorOperation};

static BY_SPELLING: LazyLock<HashMap<&str, Operator>> = LazyLock::new(|| {
    let mut by_spelling = HashMap::default();
    for &operator in Operator::ALL {
        by_spelling.extend(operator.spellings().map(|name| (name, operator)));
    }
    by_spelling
});

impl Operator {
    /// Looks a function or a method up by any of its names.
    pub fn named(name: &str) -> Option<Self> {
        BY_SPELLING.get(name).copied()
    }

    /// Like [`Self::named`], but also finds `add` for its in-place form `add_`.
    pub fn named_or_in_place(name: &str) -> Option<Self> {
        Self::named(name.strip_suffix('_').unwrap_or(name))
    }

    /// The activation that this class of `torch.nn` computes: `silu` for `SiLU`.
    pub fn of_activation_layer(class: &str) -> Option<Self> {
        let position = TABLE
            .iter()
            .position(|facts| facts.activation_layer == Some(class))?;
        Some(Self::ALL[position])
    }

    /// Every name under which the source may call this operator, the usual one first.
    pub fn spellings(self) -> impl Iterator<Item = &'static str> {
        let facts = self.facts();
        let aliases = facts.aliases.into_iter().flatten();
        std::iter::once(facts.name)
            .chain(aliases)
            .chain(facts.numpy_alias)
    }

    pub fn has_signature(self) -> bool {
        !self.parameters().is_empty()
    }

    pub fn position(self, parameter: Arg) -> Option<usize> {
        self.parameters()
            .iter()
            .position(|&known| known == parameter)
    }

    /// Whether the result may share the input's memory.
    pub fn is_view(self) -> bool {
        use TensorOperation::{Contiguous, Reordering, StrictView, View};
        matches!(
            self.operation(),
            Some(View | StrictView | Reordering | Contiguous)
        )
    }

    pub fn name(self) -> &'static str {
        self.facts().name
    }

    /// The names that a profile may record for this operator, the usual one first.
    pub fn aten_names(self) -> &'static [&'static str] {
        self.facts().aten_names
    }

    /// The signature, in positional order. It is empty for an operator that stays an opaque call.
    pub fn parameters(self) -> &'static [Arg] {
        self.facts().parameters
    }

    pub fn operation(self) -> Option<TensorOperation> {
        self.facts().operation
    }

    pub fn rank(self) -> Option<RankRule> {
        self.facts().rank
    }

    pub fn element(self) -> Option<ElementRule> {
        self.facts().element
    }

    pub fn promotion(self) -> Promotion {
        self.facts().promotion
    }

    /// What the operator computes for one number.
    pub fn scalar(self) -> Option<fn(f64) -> f64> {
        self.facts().scalar
    }

    /// The value and the gradients of a pointwise operator.
    pub fn formula(self) -> Option<Formula> {
        self.facts().formula.map(|make| make())
    }

    /// Whether the last parameter takes all remaining arguments, as in `x.view(2, -1)`.
    pub fn is_variadic(self) -> bool {
        self.facts().is_variadic
    }

    /// Whether no other library has a method of this name, so a call proves a tensor to be torch's.
    pub fn is_torch_only(self) -> bool {
        self.facts().is_torch_only
    }

    /// Whether the result is a tuple of tensors.
    pub fn returns_tuple(self) -> bool {
        self.facts().returns_tuple
    }

    /// Whether autocast on an accelerator runs the operator in float32.
    pub fn is_widened_by_autocast(self) -> bool {
        self.facts().is_widened_by_autocast
    }

    /// Whether a `dtype=` argument casts the input first.
    pub fn takes_dtype(self) -> bool {
        self.facts().takes_dtype
    }

    /// Whether the operator draws random numbers.
    pub fn is_random(self) -> bool {
        self.facts().is_random
    }

    /// Whether the backward pass keeps the input, and fails if the input has been changed in place.
    pub fn saves_input(self) -> bool {
        self.facts().saves_input
    }

    /// Whether a profile lists all arguments in the order of the signature, not only the input.
    pub fn is_recorded_in_order(self) -> bool {
        self.facts().is_recorded_in_order
    }

    fn facts(self) -> &'static Facts {
        &TABLE[self as usize]
    }
}

/// One operator, or an array or a slice of them.
pub trait OperatorSet: Copy {
    fn has(self, operator: Operator) -> bool;
}

impl OperatorSet for Operator {
    fn has(self, operator: Operator) -> bool {
        self == operator
    }
}

impl<const N: usize> OperatorSet for [Operator; N] {
    fn has(self, operator: Operator) -> bool {
        self.contains(&operator)
    }
}

impl OperatorSet for &[Operator] {
    fn has(self, operator: Operator) -> bool {
        self.contains(&operator)
    }
}

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Whether a method of this name most likely belongs to a tensor, and returns a tensor. Most
/// aliases do not count, since other types have methods of the same names, such as
/// `Counter.subtract`.
pub fn is_tensor_method(name: &str) -> bool {
    has_method(name.strip_suffix('_').unwrap_or(name), |facts| {
        facts.is_method
    })
}

/// Whether this method of a tensor changes nothing, and returns something other than one tensor.
pub fn is_query_method(name: &str) -> bool {
    Operator::named(name).is_some_and(|found| found.name() == name && found.facts().is_query_method)
}

/// Whether NumPy's arrays or Python's own types have a method of this name too.
pub fn is_numpy_method(name: &str) -> bool {
    has_method(name, |facts| facts.is_numpy_method)
}

fn has_method(name: &str, has_usual_name: fn(&Facts) -> bool) -> bool {
    Operator::named(name)
        .map(Operator::facts)
        .is_some_and(|facts| {
            facts.numpy_alias == Some(name) || facts.name == name && has_usual_name(facts)
        })
}

/// The position of the `inplace` parameter, for a function of `torch.nn.functional` that has one.
pub fn in_place_flag(name: &str) -> Option<usize> {
    // `dropout2d`, `alpha_dropout` and the others have the signature of `dropout`.
    let operator = if name.contains("dropout") {
        Operator::Dropout
    } else {
        Operator::named(name)?
    };
    operator
        .position(Arg::Inplace)
        .or(operator.facts().inplace_position)
}

/// Whether an argument after the input can make this function change a tensor in place.
pub fn may_write_arguments(name: &str) -> bool {
    in_place_flag(name).is_some()
        || Operator::named(name).is_some_and(|operator| operator.facts().updates_arguments)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_operators_share_a_spelling() {
        for &operator in Operator::ALL {
            for name in operator.spellings() {
                assert_eq!(Operator::named(name), Some(operator), "{name}");
            }
        }
    }

    #[test]
    fn an_alias_is_a_tensor_method_only_if_numpy_shares_it() {
        let names = ["sub", "sub_", "subtract", "clamp", "clip"];
        assert_eq!(names.map(is_tensor_method), [true, true, false, true, true]);
        assert_eq!(
            names.map(is_numpy_method),
            [false, false, false, false, true]
        );
    }

    #[test]
    fn every_keyword_finds_its_position() {
        let position = |keyword: &str| Operator::Transpose.position(keyword.parse().ok()?);
        assert_eq!(
            ["input", "dim1", "dim"].map(position),
            [Some(0), Some(2), None]
        );
        assert_eq!("axis".parse(), Ok(Arg::Dim));
    }
}

//! Functions of sizes that are not polynomials. Each result is an unknown whose id is the hash of
//! its definition, so equal definitions give equal unknowns.

use std::hash::Hash;

use itertools::Itertools;

use crate::dim::unknown::{Unknown, is_subset};
use crate::dim::{Dim, hash};

/// The maximum length of an unknown's `operands` and `zero_with` lists. The limit may keep us from
/// proving a true fact about sizes, but never lets us prove a false one.
const MAX_RELATIVES: usize = 16;

impl Dim {
    /// The length of an axis that `function` computes from `arguments`.
    pub(crate) fn derived(function: impl Hash, arguments: &[&Self]) -> Self {
        Self::of(defined(function, arguments))
    }

    /// This number after it has wrapped around in an integer type that holds `min` to `max`.
    pub(crate) fn wrapped(&self, min: i64, max: i64) -> Self {
        Self::of(defined(("wrapped", min, max), &[self]).within(min.into(), max.into()))
    }

    /// The quotient, rounded towards zero. The divisor is taken to be nonzero, because the model
    /// would fail otherwise.
    pub(crate) fn over(&self, divisor: &Self) -> Option<Self> {
        if let (Self::Known(a), Self::Known(b)) = (self, divisor) {
            return a.checked_div(*b).map(Self::Known);
        }
        if let Some(quotient) = self.exactly_over(divisor) {
            return Some(quotient);
        }
        if !self.is_never_negative() || !divisor.is_never_negative() {
            return None;
        }
        let max = self.bounds().1 / divisor.bounds().0.max(1);
        let quotient = defined("over", &[self, divisor]).within(0, max);
        Some(Self::of(Unknown {
            zero_with: factors_of(&[self]),
            ..quotient
        }))
    }

    /// Whether this number is at most `other`, whatever the inputs.
    pub(crate) fn is_at_most(&self, other: &Self) -> bool {
        other.minus(self).is_some_and(|gap| gap.is_never_negative())
    }

    /// The lesser of two numbers that are never negative.
    pub(crate) fn least(&self, other: &Self) -> Self {
        if self.is_at_most(other) {
            return self.clone();
        }
        if other.is_at_most(self) {
            return other.clone();
        }
        let yields_to = match (self, other) {
            (Self::Known(2..), size) | (size, Self::Known(2..)) => size.operands(),
            _ => Vec::new(),
        };
        let min = self.bounds().0.min(other.bounds().0);
        let max = self.bounds().1.min(other.bounds().1);
        let least = defined("least", &unordered(self, other)).within(min, max);
        Self::of(Unknown {
            yields_to,
            zero_with: factors_of(&[self, other]),
            ..least
        })
    }

    pub(crate) fn greatest(&self, other: &Self) -> Self {
        if self.is_at_most(other) {
            return other.clone();
        }
        if other.is_at_most(self) {
            return self.clone();
        }
        let min = self.bounds().0.max(other.bounds().0);
        let max = self.bounds().1.max(other.bounds().1);
        Self::of(defined("greatest", &unordered(self, other)).within(min, max))
    }

    /// This size, or `copied` if this size is zero. Reshape reads each entry of its target this
    /// way.
    pub(crate) fn or_if_zero(&self, copied: &Self) -> Self {
        if copied.is_zero_with(self) {
            return self.clone();
        }
        let mut size = defined("or if zero", &[self, copied]);
        if copied.bounds().0 > 0 {
            size.min = 1;
        }
        if matches!(copied, Self::Known(2..)) {
            size.yields_to = self.operands();
        }
        Self::of(size)
    }

    /// The result of broadcasting the two sizes, if the model runs at all. Either size may be 1, so
    /// the two need not be equal.
    pub(crate) fn broadcast(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Known(1), size) | (size, Self::Known(1)) => return size.clone(),
            (Self::Known(size), _) | (_, Self::Known(size)) => return Self::Known(*size),
            _ if self.absorbs(other) => return self.clone(),
            _ if other.absorbs(self) => return other.clone(),
            _ => {}
        }
        let mut size = defined("broadcast", &unordered(self, other));
        let operands = self
            .operands()
            .into_iter()
            .merge(other.operands())
            .dedup()
            .collect_vec();
        if operands.len() <= MAX_RELATIVES {
            // The id comes from the set of operands, so the order of broadcasts makes no
            // difference.
            size.id = hash(("broadcast", &operands));
            size.operands = operands;
        }
        if self.bounds().0 > 0 && other.bounds().0 > 0 {
            size.min = 1;
        }
        size.zero_with = factors_of(&[self, other]);
        Self::of(size)
    }

    /// Whether a broadcast with `other` can only give this size.
    fn absorbs(&self, other: &Self) -> bool {
        let own = self.operands();
        let preferred = other
            .lone()
            .map(|unknown| &unknown.yields_to[..])
            .unwrap_or_default();
        is_subset(&other.operands(), &own) || (!preferred.is_empty() && is_subset(preferred, &own))
    }

    /// The hashes of the sizes that were broadcast to give this size. For a size that is not a
    /// broadcast, the list holds only the hash of the size itself.
    fn operands(&self) -> Vec<u64> {
        match self.lone() {
            Some(unknown) if !unknown.operands.is_empty() => unknown.operands.clone(),
            _ => vec![hash(self)],
        }
    }

    pub(super) fn depth(&self) -> u32 {
        let terms = self.terms();
        terms
            .iter()
            .flat_map(|(unknowns, _)| unknowns)
            .map(|unknown| unknown.depth)
            .max()
            .unwrap_or(0)
    }
}

/// The ids of the unknowns that, if they are zero, make one of `dims` zero.
pub(super) fn factors_of(dims: &[&Dim]) -> Vec<u64> {
    let mut ids = Vec::new();
    for dim in dims {
        let [(unknowns, _)] = &dim.terms()[..] else {
            continue;
        };
        for unknown in unknowns {
            ids.push(unknown.id);
            ids.extend(&unknown.zero_with);
        }
    }
    ids.into_iter().unique().take(MAX_RELATIVES).collect()
}

/// The unknown that is `function` applied to `arguments`.
fn defined(function: impl Hash, arguments: &[&Dim]) -> Unknown {
    let depth = arguments
        .iter()
        .map(|argument| argument.depth())
        .max()
        .unwrap_or(0);
    Unknown::size(hash((function, arguments)), depth.saturating_add(1))
}

/// Puts the arguments of a symmetric function into a fixed order.
fn unordered<'a>(a: &'a Dim, b: &'a Dim) -> [&'a Dim; 2] {
    if hash(a) < hash(b) { [a, b] } else { [b, a] }
}

#[cfg(test)]
mod tests {
    use crate::dim::Dim;

    #[test]
    fn the_order_of_broadcasts_makes_no_difference() {
        let [a, b, c] = ["a", "b", "c"].map(|name| Dim::input(name, name));
        let all = a.broadcast(&b).broadcast(&c);
        assert_eq!(all, c.broadcast(&a).broadcast(&b));
        assert_eq!(all.broadcast(&b), all);
        assert_eq!(all.broadcast(&a.least(&Dim::Known(512))), all);
    }

    #[test]
    fn a_zero_in_a_target_is_kept_only_if_the_copied_size_is_zero_too() {
        let [a, b] = ["a", "b"].map(|name| Dim::input(name, name));
        let product = a.times(&b).unwrap();
        assert_eq!(a.or_if_zero(&product), a);
        assert_eq!(a.or_if_zero(&a.broadcast(&b)), a);
        assert_ne!(product.or_if_zero(&a), product);
        assert_ne!(a.or_if_zero(&Dim::Known(4)), a);
    }
}

//! Facts about sizes that hold on every input that the model accepts, because some node would fail
//! otherwise.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use crate::dim::functions::factors_of;
use crate::dim::unknown::Unknown;
use crate::dim::{Dim, Term, hash, sum_of_bounds, term_bounds};
use crate::limits::MAX_SIZE;

/// How many times in a row replacements are applied to a size. A replacement may contain unknowns
/// that were themselves replaced later. Stopping early only loses a proof.
const MAX_SUBSTITUTIONS: usize = 8;
const MAX_PRODUCTS: usize = 256;

#[derive(Clone, Default)]
pub(crate) struct Forced {
    /// Maps an unknown's id to a simpler size that equals the unknown.
    replacements: HashMap<u64, Dim>,
    /// What is never zero: the ids of unknowns, and the hashes of whole sizes.
    nonzero: HashSet<u64>,
    /// Pairs of sizes, by their hashes, that are never both zero.
    never_both_zero: HashSet<[u64; 2]>,
    /// Lists of unknowns whose product is at most the number of some tensor's elements.
    products: Vec<Vec<Arc<Unknown>>>,
}

impl Forced {
    /// The number of facts. Inference repeats until this number stops growing.
    pub(crate) fn n_facts(&self) -> usize {
        self.replacements.len()
            + self.nonzero.len()
            + self.never_both_zero.len()
            + self.products.len()
    }

    /// Rewrites `dim` in its simplest terms, with the tightest known bounds.
    pub(crate) fn simplified(&self, dim: &Dim) -> Dim {
        let mut dim = dim.clone();
        for _ in 0..MAX_SUBSTITUTIONS {
            let Some(simpler) = self.substituted(&dim) else {
                break;
            };
            dim = simpler;
        }
        dim
    }

    pub(crate) fn is_positive(&self, dim: &Dim) -> bool {
        let min = self.simplified(dim).bounds().0;
        min > 0 || (min == 0 && self.nonzero.contains(&hash(dim)))
    }

    /// Whether `dim` is positive whenever `other` is zero.
    pub(crate) fn is_positive_without(&self, dim: &Dim, other: &Dim) -> bool {
        self.is_positive(dim) || self.never_both_zero.contains(&[hash(dim), hash(other)])
    }

    /// Whether `dim` lies between `min` and `max`, whatever the inputs.
    pub(crate) fn is_within(&self, dim: &Dim, min: i64, max: i64) -> bool {
        let (low, high) = sum_of_bounds(dim.terms().iter().map(|term| self.term_bounds(term)));
        i128::from(min) <= low && high <= i128::from(max)
    }

    pub(crate) fn require_nonzero(&mut self, dim: &Dim) {
        if dim.bounds().0 <= 0 {
            self.nonzero.insert(hash(dim));
            self.nonzero.extend(factors_of(&[dim]));
        }
    }

    pub(crate) fn require_either_nonzero(&mut self, a: &Dim, b: &Dim) {
        self.never_both_zero
            .extend([[hash(a), hash(b)], [hash(b), hash(a)]]);
    }

    pub(crate) fn require_equal(&mut self, a: &Dim, b: &Dim) {
        if a == b {
            return;
        }
        let Some(gap) = self.simplified(a).minus(&self.simplified(b)) else {
            return;
        };
        let gap = without_positive_factors(gap);
        let terms = gap.terms();
        let solutions = terms.iter().filter_map(|term| solve(&gap, term));
        if let Some((unknown, value)) =
            solutions.max_by_key(|(unknown, _)| (unknown.depth, unknown.id))
        {
            self.replacements.insert(unknown.id, value);
        }
    }

    /// Notes that a tensor of this shape exists, which bounds the product of its sizes.
    pub(crate) fn require_tensor(&mut self, shape: &[Dim]) {
        let dynamic = shape
            .iter()
            .filter(|dim| dim.known().is_none())
            .cloned()
            .collect_vec();
        let terms = Dim::product(&dynamic)
            .map(|count| count.terms())
            .unwrap_or_default();
        if terms.iter().any(|term| term_bounds(term).0 < 0) {
            return;
        }
        for (unknowns, _) in terms {
            if unknowns.len() > 1
                && self.products.len() < MAX_PRODUCTS
                && !self.is_bounded(&unknowns)
            {
                self.products.push(unknowns);
            }
        }
    }

    /// Applies the known replacements to `dim` once. Returns `None` if none applies.
    fn substituted(&self, dim: &Dim) -> Option<Dim> {
        let Dim::Sum(terms) = dim else { return None };
        if terms
            .iter()
            .flat_map(|(unknowns, _)| unknowns)
            .all(|unknown| self.improved(unknown).is_none())
        {
            return None;
        }
        let mut sum = Dim::Known(0);
        for (unknowns, factor) in terms.iter() {
            let mut product = Dim::Known(*factor);
            for unknown in unknowns {
                let value = self
                    .improved(unknown)
                    .unwrap_or_else(|| Dim::of(unknown.clone()));
                product = product.times(&value)?;
            }
            sum = sum.plus(&product)?;
        }
        Some(sum)
    }

    /// The replacement of `unknown`, or `unknown` with a higher lower bound, if either is known.
    fn improved(&self, unknown: &Unknown) -> Option<Dim> {
        if let Some(replacement) = self.replacements.get(&unknown.id) {
            return Some(replacement.clone());
        }
        if unknown.min == 0 && self.nonzero.contains(&unknown.id) {
            return Some(Dim::of(Unknown {
                min: 1,
                ..unknown.clone()
            }));
        }
        None
    }

    fn term_bounds(&self, term: &Term) -> (i128, i128) {
        let (low, high) = term_bounds(term);
        let (unknowns, factor) = term;
        if !self.is_bounded(unknowns) {
            return (low, high);
        }
        let limit = i128::from(*factor).abs() * i128::from(MAX_SIZE);
        (low.max(-limit), high.min(limit))
    }

    /// Whether the product of `unknowns` is part of some tensor's number of elements.
    fn is_bounded(&self, unknowns: &[Arc<Unknown>]) -> bool {
        self.products.iter().any(|product| {
            // Both lists are sorted, so one pass finds each unknown as often as it is repeated.
            let mut remaining = product.iter();
            unknowns
                .iter()
                .all(|unknown| remaining.any(|other| other == unknown))
        })
    }
}

/// Simplifies the equation `gap = 0` by dividing out its positive factors. A factor that may be
/// zero has to stay, because it could satisfy the equation by itself.
fn without_positive_factors(mut gap: Dim) -> Dim {
    let candidates = gap
        .terms()
        .into_iter()
        .next()
        .map(|(unknowns, _)| unknowns)
        .unwrap_or_default();
    for unknown in candidates.into_iter().filter(|unknown| unknown.min > 0) {
        if let Some(quotient) = gap.exactly_over(&Dim::of(unknown)) {
            gap = quotient;
        }
    }
    gap
}

/// Solves `gap = 0` for the unknown in the given term. Returns `None` unless the solution is a size
/// that is no more complex than the unknown.
fn solve(gap: &Dim, (unknowns, factor): &Term) -> Option<(Arc<Unknown>, Dim)> {
    let [unknown] = &unknowns[..] else {
        return None;
    };
    let value = Dim::of(unknown.clone()).minus(&gap.exactly_over(&Dim::Known(*factor))?)?;
    let is_circular = value
        .terms()
        .iter()
        .any(|(others, _)| others.contains(unknown));
    if is_circular || value.depth() > unknown.depth || !value.is_never_negative() {
        return None;
    }
    Some((unknown.clone(), value))
}

#[cfg(test)]
mod tests {
    use super::Forced;
    use crate::dim::Dim;

    #[test]
    fn a_common_factor_cancels_only_once_it_cannot_be_zero() {
        let [a, b, length] = ["a", "b", "length"].map(|name| Dim::input(name, name));
        let wide = a.broadcast(&b);
        let mut forced = Forced::default();
        forced.require_equal(&wide.times(&length).unwrap(), &a.times(&length).unwrap());
        assert_eq!(forced.simplified(&wide), wide);

        forced.require_nonzero(&length);
        forced.require_equal(&wide.times(&length).unwrap(), &a.times(&length).unwrap());
        assert_eq!(forced.simplified(&wide), a);
        assert_eq!(forced.simplified(&b), b);
    }

    #[test]
    fn a_product_fits_only_if_a_tensor_has_that_many_elements() {
        let [a, b] = ["a", "b"].map(|name| Dim::input(name, name));
        let mut forced = Forced::default();
        forced.require_tensor(&[a.clone(), b.clone()]);
        assert!(forced.is_within(&a.times(&b).unwrap(), 0, i64::MAX));
        assert!(!forced.is_within(&a.times(&a).unwrap(), 0, i64::MAX));
        assert!(!forced.is_within(&a, 0, i32::MAX.into()));
    }
}

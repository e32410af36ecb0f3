//! Sizes as polynomials over unknowns, so that equal sizes compare equal however they were
//! computed.
//!
//! A polynomial gives the exact size on every input that the model accepts. Any size may be zero
//! unless its bounds say otherwise. Arithmetic returns `None` if a factor overflows or the
//! polynomial grows too large.

mod forced;
mod functions;
mod unknown;

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use foldhash::quality::FixedState;
use itertools::Itertools;

pub(crate) use self::forced::Forced;
use self::unknown::Unknown;

const MAX_TERMS: usize = 16;
const MAX_DEGREE: usize = 8;
/// The depth of a size that nothing is known about. It exceeds the depth of any defined size, so
/// that a defined size is kept when the two prove equal.
const UNRELATED_DEPTH: u32 = 1 << 16;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Dim {
    Known(i64),
    /// A sum of sorted terms, no two of which have the same unknowns.
    Sum(Arc<[Term]>),
}

/// A product of sorted unknowns and a constant factor.
pub(crate) type Term = (Vec<Arc<Unknown>>, i64);

pub(crate) fn hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

impl Dim {
    pub(crate) const ONE: Self = Self::Known(1);

    /// The length of an axis of one of the model's inputs. Equal keys stand for equal sizes; `name`
    /// is only for drawings.
    pub(crate) fn input(name: &str, key: impl Hash) -> Self {
        let name = (!name.is_empty()).then(|| name.into());
        Self::of(Unknown {
            name,
            ..Unknown::size(hash(key), 0)
        })
    }

    /// The length of an axis that nothing is known about.
    pub(crate) fn unrelated(key: impl Hash) -> Self {
        Self::of(Unknown::size(hash(key), UNRELATED_DEPTH))
    }

    fn of(unknown: impl Into<Arc<Unknown>>) -> Self {
        Self::Sum([(vec![unknown.into()], 1)].into())
    }

    pub(crate) fn known(&self) -> Option<i64> {
        if let Self::Known(value) = self {
            Some(*value)
        } else {
            None
        }
    }

    pub(crate) fn size(&self) -> Option<usize> {
        usize::try_from(self.known()?).ok()
    }

    /// The least and the greatest value that this number can have.
    pub(crate) fn bounds(&self) -> (i128, i128) {
        match self {
            Self::Known(value) => ((*value).into(), (*value).into()),
            Self::Sum(terms) => sum_of_bounds(terms.iter().map(term_bounds)),
        }
    }

    pub(crate) fn is_never_negative(&self) -> bool {
        self.bounds().0 >= 0
    }

    /// Whether this size is zero whenever `other` is.
    pub(crate) fn is_zero_with(&self, other: &Self) -> bool {
        if self == other || *self == Self::Known(0) {
            return true;
        }
        let [(factors, 1..)] = &other.terms()[..] else {
            return false;
        };
        let terms = self.terms();
        factors
            .iter()
            .filter(|factor| factor.min < 1)
            .all(|factor| {
                terms.iter().all(|(unknowns, _)| {
                    unknowns.iter().any(|unknown| unknown.is_zero_with(factor))
                })
            })
    }

    pub(crate) fn plus(&self, other: &Self) -> Option<Self> {
        Self::of_terms([self.terms(), other.terms()].concat())
    }

    pub(crate) fn minus(&self, other: &Self) -> Option<Self> {
        self.plus(&other.times(&Self::Known(-1))?)
    }

    pub(crate) fn times(&self, other: &Self) -> Option<Self> {
        if let (Self::Known(a), Self::Known(b)) = (self, other) {
            return a.checked_mul(*b).map(Self::Known);
        }
        let product = |((a, x), (b, y)): (Term, Term)| {
            Some((a.into_iter().merge(b).collect(), x.checked_mul(y)?))
        };
        Self::of_terms(
            self.terms()
                .into_iter()
                .cartesian_product(other.terms())
                .map(product)
                .collect::<Option<_>>()?,
        )
    }

    pub(crate) fn product(dims: &[Self]) -> Option<Self> {
        dims.iter()
            .try_fold(Self::ONE, |product, dim| product.times(dim))
    }

    /// The quotient, if `divisor` divides every term without a remainder.
    fn exactly_over(&self, divisor: &Self) -> Option<Self> {
        let [(removed, by)] = &divisor.terms()[..] else {
            return if self == divisor {
                Some(Self::ONE)
            } else {
                None
            };
        };
        let quotient = |(mut unknowns, factor): Term| {
            for unknown in removed {
                unknowns.remove(unknowns.iter().position(|own| own == unknown)?);
            }
            if factor.checked_rem(*by)? != 0 {
                return None;
            }
            Some((unknowns, factor / by))
        };
        Self::of_terms(
            self.terms()
                .into_iter()
                .map(quotient)
                .collect::<Option<_>>()?,
        )
    }

    /// The unknown that this size consists of, if it is exactly one unknown.
    fn lone(&self) -> Option<&Unknown> {
        let Self::Sum(terms) = self else { return None };
        let [(unknowns, 1)] = &terms[..] else {
            return None;
        };
        unknowns.iter().map(Arc::as_ref).exactly_one().ok()
    }

    fn terms(&self) -> Vec<Term> {
        match self {
            Self::Known(value) => vec![(Vec::new(), *value)],
            Self::Sum(terms) => terms.to_vec(),
        }
    }

    fn of_terms(terms: Vec<Term>) -> Option<Self> {
        let mut merged: Vec<Term> = Vec::new();
        for (unknowns, factor) in terms.into_iter().sorted() {
            match merged.last_mut() {
                Some((last, sum)) if *last == unknowns => *sum = sum.checked_add(factor)?,
                _ if unknowns.len() > MAX_DEGREE => return None,
                _ => merged.push((unknowns, factor)),
            }
        }
        merged.retain(|(_, factor)| *factor != 0);
        match &merged[..] {
            [] => Some(Self::Known(0)),
            [(unknowns, value)] if unknowns.is_empty() => Some(Self::Known(*value)),
            _ if merged.len() > MAX_TERMS => None,
            _ => Some(Self::Sum(merged.into())),
        }
    }
}

fn term_bounds((unknowns, factor): &Term) -> (i128, i128) {
    let mut low = i128::from(*factor);
    let mut high = low;
    for unknown in unknowns {
        let corners = [
            (low, unknown.min),
            (low, unknown.max),
            (high, unknown.min),
            (high, unknown.max),
        ];
        let products = corners.map(|(bound, by)| bound.saturating_mul(by.into()));
        low = products.into_iter().fold(i128::MAX, i128::min);
        high = products.into_iter().fold(i128::MIN, i128::max);
    }
    (low, high)
}

fn sum_of_bounds(bounds: impl Iterator<Item = (i128, i128)>) -> (i128, i128) {
    bounds.fold((0, 0), |sum, (low, high)| {
        (sum.0.saturating_add(low), sum.1.saturating_add(high))
    })
}

impl fmt::Display for Dim {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let term = |(unknowns, factor): Term| {
            let factor = (factor != 1 || unknowns.is_empty()).then(|| factor.to_string());
            let names = unknowns
                .iter()
                .map(|unknown| unknown.name.as_deref().unwrap_or("?").to_owned());
            factor.into_iter().chain(names).join("*")
        };
        out.write_str(&self.terms().into_iter().rev().map(term).join("+"))
    }
}

#[cfg(test)]
mod tests {
    use super::Dim;

    #[test]
    fn equal_sizes_are_equal_however_they_were_computed() {
        let [b, s] = ["b", "s"].map(|name| Dim::input(name, name));
        let total = Dim::product(&[s.clone(), Dim::Known(384), b.clone()]).unwrap();
        assert_eq!(
            total
                .over(&b.times(&Dim::Known(32)).unwrap())
                .unwrap()
                .to_string(),
            "12*s"
        );
        assert_eq!(b.plus(&s).unwrap().minus(&b), Some(s.clone()));
        assert_eq!(s.least(&Dim::Known(512)).broadcast(&s), s);
    }

    #[test]
    fn what_may_differ_is_not_equal() {
        let [b, s] = ["b", "s"].map(|name| Dim::input(name, name));
        assert_ne!(
            s.over(&Dim::Known(2)).unwrap().times(&Dim::Known(2)),
            Some(s.clone())
        );
        assert!(![&b, &s].contains(&&b.broadcast(&s)));
        assert_ne!(s.least(&Dim::Known(512)), s);
    }
}

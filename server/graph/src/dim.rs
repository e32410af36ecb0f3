//! Sizes as polynomials over unknowns, so that equal sizes compare equal however they were computed.
//!
//! What is no polynomial becomes an unknown that is named by the hash of its definition.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use foldhash::quality::FixedState;
use itertools::Itertools;

const MAX_TERMS: usize = 16;
const MAX_DEGREE: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Dim {
    Known(i64),
    /// Sorted, with no two terms alike.
    Sum(Arc<[Term]>),
}

pub(crate) type Term = (Vec<Unknown>, i64);

/// Never negative.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Unknown {
    id: u64,
    name: Option<Arc<str>>,
    /// It may follow from a tensor's values, as a count of detections does, and so may well be zero.
    is_from_data: bool,
    /// The sizes that it is the broadcast of.
    absorbs: [u64; 2],
    /// The size that it is a capped copy of, and that a broadcast of the two must give.
    yields_to: u64,
}

pub(crate) fn hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

impl Dim {
    pub(crate) const ONE: Self = Self::Known(1);

    /// A size of the model's inputs. Equal keys stand for equal sizes.
    pub(crate) fn input(name: &str, key: impl Hash) -> Self {
        Self::of(Unknown {
            id: hash(key),
            name: (!name.is_empty()).then(|| name.into()),
            ..Unknown::default()
        })
    }

    pub(crate) fn unrelated(key: impl Hash) -> Self {
        Self::of(Unknown { id: hash(key), is_from_data: true, ..Unknown::default() })
    }

    /// The result of some function, which must not be negative.
    pub(crate) fn derived(function: impl Hash, arguments: &[&Self]) -> Self {
        Self::of(Unknown::derived(function, arguments))
    }

    fn of(unknown: Unknown) -> Self {
        Self::Sum([(vec![unknown], 1)].into())
    }

    pub(crate) fn known(&self) -> Option<i64> {
        if let Self::Known(value) = self { Some(*value) } else { None }
    }

    pub(crate) fn size(&self) -> Option<usize> {
        usize::try_from(self.known()?).ok()
    }

    pub(crate) fn is_never_negative(&self) -> bool {
        self.terms().iter().all(|(_, factor)| *factor >= 0)
    }

    pub(crate) fn is_from_data(&self) -> bool {
        self.terms().iter().flat_map(|(unknowns, _)| unknowns).any(|unknown| unknown.is_from_data)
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
        let product =
            |((a, x), (b, y)): (Term, Term)| Some((a.into_iter().merge(b).collect(), x.checked_mul(y)?));
        Self::of_terms(
            self.terms().into_iter().cartesian_product(other.terms()).map(product).collect::<Option<_>>()?,
        )
    }

    pub(crate) fn product(dims: &[Self]) -> Option<Self> {
        dims.iter().try_fold(Self::ONE, |product, dim| product.times(dim))
    }

    /// Rounds towards zero.
    pub(crate) fn over(&self, divisor: &Self) -> Option<Self> {
        if let (Self::Known(a), Self::Known(b)) = (self, divisor) {
            return a.checked_div(*b).map(Self::Known);
        }
        let is_size = self.is_never_negative() && divisor.is_never_negative();
        self.exactly_over(divisor).or_else(|| is_size.then(|| Self::derived("over", &[self, divisor])))
    }

    fn exactly_over(&self, divisor: &Self) -> Option<Self> {
        let [(removed, by)] = &divisor.terms()[..] else { return (self == divisor).then_some(Self::ONE) };
        let quotient = |(mut unknowns, factor): Term| {
            for unknown in removed {
                unknowns.remove(unknowns.iter().position(|own| own == unknown)?);
            }
            (factor.checked_rem(*by)? == 0).then(|| (unknowns, factor / by))
        };
        Self::of_terms(self.terms().into_iter().map(quotient).collect::<Option<_>>()?)
    }

    /// The lesser of two sizes.
    pub(crate) fn least(&self, other: &Self) -> Self {
        let is_below = |a: &Self, b: &Self| b.minus(a).is_some_and(|gap| gap.is_never_negative());
        match (self, other) {
            _ if is_below(self, other) => self.clone(),
            _ if is_below(other, self) => other.clone(),
            (Self::Known(cap @ 2..), size) | (size, Self::Known(cap @ 2..)) => {
                Self::of(Unknown { yields_to: hash(size), ..Unknown::derived(("least", cap), &[size]) })
            }
            _ => Self::derived("least", &[self, other]),
        }
    }

    /// What broadcasting gives, if the model runs at all.
    pub(crate) fn broadcast(&self, other: &Self) -> Self {
        let prevails = |a: &Self, b: &Self| {
            a.lone().is_some_and(|unknown| unknown.absorbs.contains(&hash(b)))
                || b.lone().is_some_and(|unknown| unknown.yields_to == hash(a))
        };
        match (self, other) {
            _ if self == other => self.clone(),
            (Self::Known(1), size) | (size, Self::Known(1)) => size.clone(),
            (Self::Known(size), _) | (_, Self::Known(size)) => Self::Known(*size),
            _ if prevails(self, other) => self.clone(),
            _ if prevails(other, self) => other.clone(),
            _ => {
                let pair = if hash(self) < hash(other) { [self, other] } else { [other, self] };
                Self::of(Unknown { absorbs: pair.map(hash), ..Unknown::derived("broadcast", &pair) })
            }
        }
    }

    fn lone(&self) -> Option<&Unknown> {
        let Self::Sum(terms) = self else { return None };
        let [(unknowns, 1)] = &terms[..] else { return None };
        unknowns.iter().exactly_one().ok()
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
            _ => (merged.len() <= MAX_TERMS).then(|| Self::Sum(merged.into())),
        }
    }
}

impl Unknown {
    fn derived(function: impl Hash, arguments: &[&Dim]) -> Self {
        let is_from_data = arguments.iter().any(|argument| argument.is_from_data());
        Self { id: hash((function, arguments)), is_from_data, ..Self::default() }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let term = |(unknowns, factor): Term| {
            let factor = (factor != 1 || unknowns.is_empty()).then(|| factor.to_string());
            let names = unknowns.iter().map(|unknown| unknown.name.as_deref().unwrap_or("?").to_owned());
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
        assert_eq!(total.over(&b.times(&Dim::Known(32)).unwrap()).unwrap().to_string(), "12*s");
        assert_eq!(b.plus(&s).unwrap().minus(&b), Some(s.clone()));
        assert_eq!(s.least(&Dim::Known(512)).broadcast(&s), s);
    }

    #[test]
    fn what_may_differ_is_not_equal() {
        let [b, s] = ["b", "s"].map(|name| Dim::input(name, name));
        assert_ne!(s.over(&Dim::Known(2)).unwrap().times(&Dim::Known(2)), Some(s.clone()));
        assert!(![&b, &s].contains(&&b.broadcast(&s)));
        assert_ne!(s.least(&Dim::Known(512)), s);
    }
}

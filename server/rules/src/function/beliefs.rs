//! Questions that the source and the profile answer together.

use foldhash::HashMap;
use hotfuse_ops::{DType, Element};
use hotfuse_profile::{Argument, Tensor};
use hotfuse_semantic::Truth;
use hotfuse_semantic::flow::{Kind, ValueId};
use hotfuse_semantic::function::Observation;
use itertools::Itertools;

use super::FunctionModel;

impl FunctionModel<'_> {
    /// Whether `id` holds this sort of number.
    pub fn holds(&self, id: ValueId, element: Element) -> Truth {
        let seen = Truth::of(self.seen_element(id), |seen| seen == element);
        Truth::of(self.element(id), |found| found == element).or(self.by_profile(seen))
    }

    fn seen_element(&self, id: ValueId) -> Option<Element> {
        if self.is_seen_as_mask(id) {
            return Some(Element::Bool);
        }
        let mut seen = self
            .seen_tensors(id)
            .into_iter()
            .map(|tensor| tensor.dtype.element());
        seen.next()?
            .filter(|&first| seen.all(|other| other == Some(first)))
    }

    /// Whether the source or the profile suggests that `id` is a Python number. This method
    /// accepts a type hint as evidence, so use `is_never_a_tensor` for a proof.
    pub(crate) fn is_python_number(&self, id: ValueId) -> Truth {
        match self.kinds.of(id) {
            Kind::Unknown => Truth::of(self.seen(id), Argument::may_be_number)
                .or_else(|| Truth::yes_if(self.is_size_arithmetic(id))),
            kind if kind.is_number() => {
                // torch wraps a Python integer in an int64 tensor without dimensions.
                let is_wrapped = |tensor: &Tensor| {
                    tensor.shape.is_empty() && tensor.dtype.element() != Some(Element::Float)
                };
                let is_literal = self.flow.number(id).is_some();
                Truth::from(is_literal || self.seen_tensors(id).iter().all(is_wrapped))
            }
            _ => Truth::No,
        }
    }

    pub(crate) fn is_float64(&self, id: ValueId) -> bool {
        self.is_cast_to(id, DType::Float64)
            || self
                .seen_to(id, |tensor| tensor.dtype != DType::Float64)
                .is_no()
    }

    /// Whether the rank of `id` is one of `ranks`.
    pub(crate) fn has_rank(&self, id: ValueId, ranks: impl std::ops::RangeBounds<usize>) -> Truth {
        let by_profile = self
            .through_casts(id)
            .map(|id| self.seen_to(id, |tensor| ranks.contains(&tensor.shape.len())))
            .find(|&seen| seen != Truth::Unknown)
            .unwrap_or(Truth::Unknown);
        let by_source = Truth::of(self.rank(id), |rank| ranks.contains(&rank));
        Truth::no_if(by_profile.is_no())
            .or(by_source)
            .or(by_profile)
    }

    /// The rank of `id` that the profile saw, or else the rank that the source shows. A fix may
    /// rely on this rank only if a guard tests for it.
    pub(crate) fn likely_rank(&self, id: ValueId) -> Option<usize> {
        self.through_casts(id)
            .find_map(|id| self.seen_rank(id))
            .or_else(|| self.rank(id))
    }

    fn seen_rank(&self, id: ValueId) -> Option<usize> {
        self.seen_tensors(id)
            .into_iter()
            .map(|tensor| tensor.shape.len())
            .all_equal_value()
            .ok()
    }

    /// What the profile saw of each value.
    pub(super) fn observations(&self) -> HashMap<ValueId, Observation> {
        let observe = |id| Observation {
            is_tensor: !self.seen_tensors(id).is_empty(),
            rank: self.seen_rank(id),
            element: self.seen_element(id),
        };
        self.flow.ids().map(|id| (id, observe(id))).collect()
    }
}

//! How many dimensions a tensor has, and which axis a number names.

use hotfuse_ops::{Arg, Operator, RankRule};
use hotfuse_semantic::flow::{Kind, Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator;
use itertools::Itertools;

use super::FunctionModel;
use super::facts::MAX_DEPTH;

impl FunctionModel<'_> {
    pub(crate) fn rank(&self, id: ValueId) -> Option<usize> {
        self.rank_within(id, MAX_DEPTH)
    }

    /// `None` if nothing tells.
    pub(crate) fn has_rank(
        &self,
        id: ValueId,
        ranks: impl std::ops::RangeBounds<usize>,
    ) -> Option<bool> {
        let by_profile = || {
            self.through_casts(id)
                .find_map(|id| self.seen_to(id, |tensor| ranks.contains(&tensor.shape.len())))
        };
        let by_source = self.rank(id).map(|rank| ranks.contains(&rank));
        [by_source, by_profile()].into_iter().flatten().min()
    }

    /// The rank to write code for, where a guard makes sure of it.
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

    /// The number that `axis` is, alone or in a tuple; `x.dim() - 1` is -1.
    pub(crate) fn axis_number(&self, axis: ValueId) -> Option<i64> {
        match *self.op(axis) {
            Op::Sequence(ref axes) => self.axis_number(*axes.iter().exactly_one().ok()?),
            Op::Binary(BinaryOperator::Sub, rank, count) if self.is_rank_query(rank) => {
                Some(-self.flow.number(count)? as i64)
            }
            _ => self.constant(axis).map(|number| number as i64),
        }
    }

    /// Counted from the end, where the last is -1.
    pub(crate) fn axis_of(&self, tensor: ValueId, axis: ValueId) -> Option<i64> {
        let number = self.axis_number(axis)?;
        if number < 0 {
            Some(number)
        } else {
            Some(number - self.rank(tensor)? as i64)
        }
    }

    pub(crate) fn is_last_axis(&self, tensor: ValueId, axis: ValueId) -> bool {
        self.axis_of(tensor, axis) == Some(-1)
    }

    pub(crate) fn is_same_axis(&self, a: ValueId, b: ValueId) -> bool {
        self.flow.same(a, b)
            || self
                .axis_number(a)
                .is_some_and(|number| self.axis_number(b) == Some(number))
    }

    fn is_rank_query(&self, id: ValueId) -> bool {
        matches!(self.op(id), Op::Attribute(_, name) if name == "ndim")
            || self.subject_of(id, Operator::Dim).is_some()
    }

    fn rank_within(&self, id: ValueId, depth: u32) -> Option<usize> {
        let rank = |id| self.rank_within(id, depth.checked_sub(1)?);
        let n_sizes = |sizes| {
            self.items(sizes)
                .filter(|sizes| {
                    !sizes
                        .iter()
                        .any(|&size| matches!(self.op(size), Op::Starred(_)))
                })
                .map(<[_]>::len)
        };
        let by_making = || match *self.op(id) {
            _ if self.kinds.of(id).is_number() => Some(0),
            Op::Cast(input, _) | Op::Negate(input) | Op::Invert(input) => rank(input),
            Op::Binary(BinaryOperator::MatMul, left, right) => {
                let ranks = [rank(left)?, rank(right)?];
                ranks.into_iter().max().filter(|_| !ranks.contains(&1))
            }
            Op::Binary(_, left, right) | Op::Compare(_, left, right) => {
                Some(rank(left)?.max(rank(right)?))
            }
            Op::Select {
                then, otherwise, ..
            } => rank(otherwise).filter(|&found| rank(then) == Some(found)),
            Op::Index(base, ref indices) => match self.op(base) {
                Op::Torch(Operator::Chunk | Operator::Split | Operator::Topk, arguments) => {
                    rank(arguments[0]?)
                }
                Op::Torch(Operator::Unbind, arguments) => rank(arguments[0]?)?.checked_sub(1),
                _ => indices
                    .iter()
                    .try_fold(rank(base)?, |rank, &index| match self.op(index) {
                        Op::None => Some(rank + 1),
                        Op::Slice(_) | Op::Ellipsis => Some(rank),
                        _ => rank
                            .checked_sub(1)
                            .filter(|_| *self.kinds.of(index) == Kind::Int),
                    }),
            },
            Op::Attribute(base, ref name) => match (self.layer_class(base), name.as_str()) {
                (_, "T" | "mT" | "data" | "indices") => rank(base),
                (Some("Linear" | "Embedding"), "weight") => Some(2),
                (Some("Linear"), "bias") => Some(1),
                _ => self.ask_definition(id, |init, value| {
                    init.rank_within(value, depth.checked_sub(1)?)
                }),
            },
            Op::Torch(operator, ref arguments) => match operator.rank()? {
                RankRule::Same => rank(arguments[0]?),
                RankRule::OfSizes => n_sizes(arguments[1]?),
                RankRule::Fixed(rank) => Some(rank),
                RankRule::OneMore => Some(rank(arguments[0]?)? + 1),
                RankRule::OfFirstItem => rank(*self.items(arguments[0]?)?.first()?),
                RankRule::Flattened => arguments[1].is_none().then_some(1),
                RankRule::Reduced if arguments[1].is_none() => Some(0),
                RankRule::Reduced | RankRule::SameWithKeepdim => {
                    rank(arguments[0]?).filter(|_| self.flag(id, Arg::Keepdim, false) == Some(true))
                }
                RankRule::OneFewer | RankRule::Loss => None,
            },
            Op::Call { callee, .. } => match self.flow.callee_path(id) {
                Some("torch.arange" | "torch.linspace" | "torch.randperm") => Some(1),
                Some("torch.outer" | "torch.eye") => Some(2),
                Some("torch.nn.Parameter") => rank(self.flow.passed(id, "data", Some(0))?),
                Some("torch.nn.functional.cross_entropy" | "torch.nn.functional.mse_loss") => self
                    .flow
                    .passed(id, "reduction", None)
                    .is_none()
                    .then_some(0),
                _ if self.layer_class(callee) == Some("Linear") => {
                    rank(self.flow.passed(id, "input", Some(0))?)
                }
                _ => {
                    let operator = self.called_operator(id).filter(|found| {
                        found.rank() == Some(RankRule::Same) && !found.returns_tuple()
                    })?;
                    rank(self.subject_of(id, operator)?)
                }
            },
            _ => None,
        };
        // `batch, length, width = x.shape`.
        let by_unpacking = || {
            let is_shape = |user: &&ValueId| matches!(self.op(**user), Op::Attribute(_, name) if name == "shape");
            let shapes = self
                .users(id)
                .iter()
                .filter(is_shape)
                .filter(|&&shape| self.is_on_every_path(shape, id));
            shapes
                .filter_map(|shape| self.flow.lengths.get(shape).copied())
                .next()
        };
        let declared = match self.kinds.of(id) {
            Kind::Tensor { rank } if !self.is_reassigned_elsewhere(id) => *rank,
            _ => None,
        };
        self.suggested(|| self.seen_rank(id))
            .or(declared)
            .or_else(by_unpacking)
            .or_else(by_making)
    }
}

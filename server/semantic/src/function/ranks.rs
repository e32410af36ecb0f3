//! How many dimensions a tensor has, and which axis a number names.

use hotfuse_ops::{Arg, Operator, RankRule};
use hotfuse_syntax::ast::BinaryOperator;
use itertools::Itertools;

use super::FunctionFacts;
use crate::flow::{Kind, Op, ValueId};

impl FunctionFacts<'_> {
    /// How many dimensions `id` has, or `None` if the rank is unknown. A Python number has zero
    /// dimensions.
    pub fn rank(&self, id: ValueId) -> Option<usize> {
        self.recall(&self.memos.rank, id, |this, id| {
            this.observation(id)
                .rank
                .or_else(|| this.declared_rank(id))
                .or_else(|| this.rank_by_unpacking(id))
                .or_else(|| this.rank_by_making(id))
        })
    }

    /// The number that `axis` stands for, written alone or as the only item of a tuple.
    /// `x.dim() - 1` counts as -1.
    pub fn axis_number(&self, axis: ValueId) -> Option<i64> {
        match *self.op(axis) {
            Op::Sequence(ref axes) => self.axis_number(*axes.iter().exactly_one().ok()?),
            Op::Binary(BinaryOperator::Sub, rank, count) if self.is_rank_query(rank) => {
                Some(-self.flow.number(count)? as i64)
            }
            _ => self.constant(axis).map(|number| number as i64),
        }
    }

    /// The axis of `tensor` that `axis` names, counted from the end, where the last is -1.
    pub fn axis_of(&self, tensor: ValueId, axis: ValueId) -> Option<i64> {
        let number = self.axis_number(axis)?;
        if number < 0 {
            Some(number)
        } else {
            Some(number - self.rank(tensor)? as i64)
        }
    }

    pub fn is_last_axis(&self, tensor: ValueId, axis: ValueId) -> bool {
        self.axis_of(tensor, axis) == Some(-1)
    }

    pub fn is_same_axis(&self, a: ValueId, b: ValueId) -> bool {
        self.flow.same(a, b)
            || self
                .axis_number(a)
                .is_some_and(|number| self.axis_number(b) == Some(number))
    }

    fn is_rank_query(&self, id: ValueId) -> bool {
        matches!(self.op(id), Op::Attribute(_, name) if name == "ndim")
            || self.subject_of(id, Operator::Dim).is_some()
    }

    fn declared_rank(&self, id: ValueId) -> Option<usize> {
        match self.kinds.of(id) {
            Kind::Tensor { rank } if !self.is_reassigned_elsewhere(id) => *rank,
            _ => None,
        }
    }

    /// Infers the rank of `id` from an unpacking of its shape. For example,
    /// `batch, length, width = x.shape` raises unless `x` has three dimensions.
    fn rank_by_unpacking(&self, id: ValueId) -> Option<usize> {
        self.users(id)
            .iter()
            .filter(|&&user| {
                self.owner_of(user, "shape").is_some() && self.is_on_every_path(user, id)
            })
            .find_map(|shape| self.flow.lengths.get(shape).copied())
    }

    fn rank_by_making(&self, id: ValueId) -> Option<usize> {
        if self.kinds.of(id).is_number() {
            return Some(0);
        }
        match *self.op(id) {
            Op::Cast(input, _) | Op::Negate(input) | Op::Invert(input) => self.rank(input),
            Op::Binary(BinaryOperator::MatMul, left, right) => {
                let left = self.rank(left)?;
                let right = self.rank(right)?;
                // A product with a vector drops an axis.
                (left != 1 && right != 1).then_some(left.max(right))
            }
            Op::Binary(_, left, right) | Op::Compare(_, left, right) => {
                Some(self.rank(left)?.max(self.rank(right)?))
            }
            Op::Select {
                then, otherwise, ..
            } => self
                .rank(otherwise)
                .filter(|&rank| self.rank(then) == Some(rank)),
            Op::Index(base, ref indices) => self.rank_of_index(base, indices),
            Op::Attribute(owner, ref name) => match (self.layer_class(owner), name.as_str()) {
                (_, "T" | "mT" | "data" | "indices") => self.rank(owner),
                (Some("Linear" | "Embedding"), "weight") => Some(2),
                (Some("Linear"), "bias") => Some(1),
                _ => {
                    let (init, value) = self.assignment(id)?;
                    init.rank(value)
                }
            },
            Op::Torch(operator, ref arguments) => self.rank_of_operator(id, operator, arguments),
            Op::Call { callee, .. } => self.rank_of_call(id, callee),
            _ => None,
        }
    }

    fn rank_of_index(&self, base: ValueId, indices: &[ValueId]) -> Option<usize> {
        let mut rank = self.rank(base)?;
        // The rank of a tuple of tensors stands for the rank of each item.
        if matches!(self.op(base), Op::Torch(operator, _) if operator.returns_tuple()) {
            return Some(rank);
        }
        for &index in indices {
            rank = match self.op(index) {
                Op::None => rank + 1,
                Op::Slice(_) | Op::Ellipsis => rank,
                _ if *self.kinds.of(index) == Kind::Int => rank.checked_sub(1)?,
                _ => return None,
            };
        }
        Some(rank)
    }

    fn rank_of_operator(
        &self,
        id: ValueId,
        operator: Operator,
        arguments: &[Option<ValueId>],
    ) -> Option<usize> {
        let input = arguments[0]?;
        match operator.rank()? {
            RankRule::Same => self.rank(input),
            RankRule::OneMore => Some(self.rank(input)? + 1),
            RankRule::OneFewer => self.rank(input)?.checked_sub(1),
            RankRule::Fixed(rank) => Some(rank),
            RankRule::OfSizes => {
                let sizes = self.items(arguments[1]?)?;
                let is_starred = |&size: &ValueId| matches!(self.op(size), Op::Starred(_));
                (!sizes.iter().any(is_starred)).then_some(sizes.len())
            }
            RankRule::OfFirstItem => self.rank(*self.items(input)?.first()?),
            RankRule::Flattened => arguments[1].is_none().then_some(1),
            RankRule::Reduced if arguments[1].is_none() => Some(0),
            RankRule::Reduced | RankRule::SameWithKeepdim
                if self.flag(id, Arg::Keepdim, false).is_yes() =>
            {
                self.rank(input)
            }
            RankRule::Reduced | RankRule::SameWithKeepdim | RankRule::Loss => None,
        }
    }

    fn rank_of_call(&self, call: ValueId, callee: ValueId) -> Option<usize> {
        let path = self.flow.callee_path(call);
        if path == Some("torch.nn.Parameter") {
            return self.rank(self.flow.passed(call, "data", Some(0))?);
        }
        if self.layer_class(callee) == Some("Linear") {
            return self.rank(self.flow.passed(call, "input", Some(0))?);
        }
        let operator = self.called_operator(call)?;
        let package = path
            .and_then(|path| path.rsplit_once('.'))
            .map(|(package, _)| package);
        match (operator.rank()?, package) {
            (RankRule::Same, _) if !operator.returns_tuple() => {
                self.rank(self.subject_of(call, operator)?)
            }
            (RankRule::Fixed(rank), Some("torch")) => Some(rank),
            (RankRule::Loss, Some("torch.nn.functional")) => self
                .flow
                .passed(call, "reduction", None)
                .is_none()
                .then_some(0),
            _ => None,
        }
    }
}

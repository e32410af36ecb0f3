//! Which values share a tensor's memory or its strides, and what this function does with those
//! values.

use hotfuse_ops::Operator;
use hotfuse_syntax::ast::BinaryOperator;

use super::FunctionFacts;
use super::exits::Exit;
use crate::flow::{Op, ValueId};

/// These methods return the tensor itself, or its memory, if there is nothing to convert.
const CONVERSIONS: [Operator; 6] = [
    Operator::Cpu,
    Operator::Cuda,
    Operator::Detach,
    Operator::Npu,
    Operator::Numpy,
    Operator::To,
];

impl FunctionFacts<'_> {
    /// Whether `id` is a call such as `x.view(..)`, whose result may share its input's memory.
    pub fn is_view(&self, id: ValueId) -> bool {
        self.viewed(id).is_some()
    }

    /// The tensor whose memory `id` may share, if `id` is a call such as `x.view(..)`.
    fn viewed(&self, id: ValueId) -> Option<ValueId> {
        match self.op(id) {
            Op::Torch(operator, arguments) if operator.is_view() => arguments[0],
            _ => None,
        }
    }

    /// Whether this function changes `id`, or a view of it, in place after `since` is computed.
    pub fn is_written_to(&self, id: ValueId, since: ValueId) -> bool {
        let source = |&id: &ValueId| match *self.op(id) {
            Op::Index(base, _) | Op::Cast(base, _) => Some(base),
            _ => self.viewed(id),
        };
        let owner = std::iter::successors(Some(id), source).last().unwrap_or(id);
        self.last_write(owner) > Some(since)
    }

    /// Whether `.view` is called on `id`, or on a value with its strides.
    pub fn is_viewed(&self, id: ValueId) -> bool {
        // A `.contiguous()` between `id` and the view gives the view strides of its own.
        self.stalest_view(id)
            .is_some_and(|last_contiguous| last_contiguous <= Some(id))
    }

    /// Whether `.view` is called on a transposition of `id`, which works only if `id` is transposed
    /// itself.
    pub fn is_viewed_transposed(&self, id: ValueId) -> bool {
        const TRANSPOSITIONS: [Operator; 3] = [Operator::Permute, Operator::T, Operator::Transpose];
        self.recall(&self.memos.is_viewed_transposed, id, |this, id| {
            this.stride_sharers(id).any(|user| {
                this.input_of(user, TRANSPOSITIONS).is_some() && this.is_viewed(user)
                    || this.is_viewed_transposed(user)
            })
        })
    }

    /// Whether `id`, or a view of it, is returned, stored or handed to code that the flow cannot
    /// see.
    pub fn escapes(&self, id: ValueId) -> bool {
        self.recall(&self.memos.escapes, id, |this, id| {
            this.exits(id)
                .iter()
                .any(|exit| matches!(exit, Exit::Returned | Exit::Stored))
                || this
                    .users(id)
                    .iter()
                    .any(|&user| this.flow.is_unseen_call(user))
                || this.aliases(id).any(|alias| this.escapes(alias))
        })
    }

    /// The first value evaluated after the last in-place change of `id`, or of any view of it.
    fn last_write(&self, id: ValueId) -> Option<ValueId> {
        self.recall(&self.memos.last_write, id, |this, id| {
            let through_views = this.aliases(id).filter_map(|alias| this.last_write(alias));
            through_views.chain(this.flow.last_mutation(id)).max()
        })
    }

    /// Finds the calls of `.view` on values with the strides of `id`, and returns the earliest
    /// [`Self::last_contiguous`] among them. Returns `None` if there is no such call.
    fn stalest_view(&self, id: ValueId) -> Option<Option<ValueId>> {
        self.recall(&self.memos.stalest_view, id, |this, id| {
            let through = |user| match this.input_of(user, [Operator::View, Operator::ViewAs]) {
                Some(_) => Some(this.last_contiguous(user)),
                None => this.stalest_view(user),
            };
            this.stride_sharers(id).filter_map(through).min()
        })
    }

    /// The last call of `.contiguous()` that `id` is computed from.
    fn last_contiguous(&self, id: ValueId) -> Option<ValueId> {
        self.recall(&self.memos.last_contiguous, id, |this, id| {
            if this.input_of(id, Operator::Contiguous).is_some() {
                return Some(id);
            }
            this.op(id)
                .operands()
                .into_iter()
                .filter_map(|operand| this.last_contiguous(operand))
                .max()
        })
    }

    /// The direct users of `id` that may share its memory.
    fn aliases(&self, id: ValueId) -> impl Iterator<Item = ValueId> {
        self.consumers(id)
            .into_iter()
            .filter(move |&user| self.may_alias(user, id))
    }

    /// The values that share the strides of `id`. They are its [aliases](Self::aliases), and the
    /// results of elementwise arithmetic on `id`, which keeps the order in memory.
    fn stride_sharers(&self, id: ValueId) -> impl Iterator<Item = ValueId> {
        self.consumers(id)
            .into_iter()
            .filter(move |&user| match self.op(user) {
                Op::Binary(operator, ..) => *operator != BinaryOperator::MatMul,
                Op::Invert(_) => true,
                _ => self.may_alias(user, id),
            })
    }

    /// Whether `user` may share the memory of `id`. `user` is one of the
    /// [consumers](Self::consumers) of `id`.
    fn may_alias(&self, user: ValueId, id: ValueId) -> bool {
        match *self.op(user) {
            Op::Index(base, _) | Op::Cast(base, _) => base == id,
            // The only attributes among the consumers are `T`, `mT` and `data`.
            Op::Attribute(..) => true,
            Op::Merge(_)
            | Op::Select { .. }
            | Op::Sequence(_)
            | Op::Container(_)
            | Op::Unknown(_) => true,
            _ => self.viewed(user).or(self.subject_of(user, CONVERSIONS)) == Some(id),
        }
    }
}

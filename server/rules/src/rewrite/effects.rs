//! The new code reads its inputs later than the chain did, so nothing that matters may happen in between.

use hotfuse_ops::Operator;
use hotfuse_semantic::flow::{Effect, EffectKind, Form, Op, ValueId};
use hotfuse_syntax::TextRange;
use itertools::Itertools;

use super::change::Refusal;
use super::spelling::Moved;
use crate::function::FunctionModel;

pub(super) struct Effects<'a> {
    pub(super) model: &'a FunctionModel<'a>,
    pub(super) root: ValueId,
    pub(super) chain: &'a [ValueId],
    /// The inputs whose text goes into the new code, in the order in which it evaluates them.
    pub(super) moved: &'a [Moved],
}

impl Effects<'_> {
    /// Whether all that the statement does is done by the new code too.
    pub(super) fn is_removable(&self, statement: TextRange) -> bool {
        let mut effects = self
            .model
            .flow
            .effects
            .iter()
            .filter(|effect| statement.contains(effect.range));
        effects.all(|effect| self.is_part_of_chain(effect.kind) || self.is_moved(effect))
    }

    /// `removed` are the statements that go, and `replaced` is what the new code takes the place of.
    pub(super) fn check(
        &self,
        recomputed: &[ValueId],
        removed: &[TextRange],
        replaced: TextRange,
    ) -> Result<(), Refusal> {
        let flow = self.model.flow;
        let moved = self.moved.iter().map(|moved| &moved.id);
        let first = self
            .chain
            .iter()
            .chain(recomputed)
            .chain(moved)
            .copied()
            .min()
            .unwrap_or(self.root);
        let is_between = |effect: &&Effect| {
            effect.before > first && effect.before <= self.root
                || matches!(effect.kind, EffectKind::Mutation { result, .. } if result == Some(self.root))
        };
        let is_harmless = |effect: &&Effect| match effect.kind {
            kind if self.is_part_of_chain(kind) => true,
            EffectKind::Random(_) => true,
            EffectKind::Call(call) => self.is_moved(effect) && !self.is_handed_an_input(call),
            _ => false,
        };
        if let Some(effect) = flow
            .effects
            .iter()
            .filter(is_between)
            .find(|effect| !is_harmless(effect))
        {
            let line = self.model.module.line(effect.range.start);
            return Err(match effect.kind {
                EffectKind::Mutation { .. } => format!("line {line} changes a value in place"),
                _ => format!(
                    "line {line} runs in the middle of the chain, and may change its inputs"
                ),
            });
        }
        self.check_moved_effects(removed, replaced)
    }

    /// An input with an effect of its own must still run once, and in its turn.
    fn check_moved_effects(
        &self,
        removed: &[TextRange],
        replaced: TextRange,
    ) -> Result<(), Refusal> {
        let flow = self.model.flow;
        let root = self.model.flow.value(self.root);
        let effects_in = |range: TextRange| {
            flow.effects
                .iter()
                .filter(move |effect| range.contains(effect.range))
        };
        let active = self
            .moved
            .iter()
            .filter(|moved| effects_in(moved.range).next().is_some())
            .collect_vec();
        let is_gone = |range| removed.iter().any(|statement| statement.contains(range));
        let keeps_its_turn = |&&Moved { id, range }: &&Moved| {
            let mut overtaken = flow
                .ids()
                .filter(|&later| id < later && later < self.root)
                .map(|later| flow.value(later).statement);
            let mut draws = flow
                .effects
                .iter()
                .filter(|effect| effect.before > id && effect.before <= self.root);
            effects_in(range).all(|effect| self.is_moved(effect))
                && (replaced.contains(range) || is_gone(range) && !root.is_conditional)
                && overtaken.all(|statement| statement == root.statement || is_gone(statement))
                && draws.all(|effect| self.is_moved(effect) || self.is_part_of_chain(effect.kind))
        };
        let is_in_order = active
            .iter()
            .tuple_windows()
            .all(|(earlier, later)| earlier.id < later.id);
        if is_in_order && active.iter().all(keeps_its_turn) {
            return Ok(());
        }
        Err(
            "an input is a call that would run twice or out of turn; assign it to a variable first"
                .to_owned(),
        )
    }

    fn is_moved(&self, effect: &Effect) -> bool {
        matches!(effect.kind, EffectKind::Call(_) | EffectKind::Random(_))
            && self
                .moved
                .iter()
                .any(|moved| moved.range.contains(effect.range))
    }

    /// Whether a call could change, in place, something that the chain has read before it.
    fn is_handed_an_input(&self, call: ValueId) -> bool {
        let read = self
            .chain
            .iter()
            .filter(|&&id| id < call)
            .flat_map(|&id| self.model.op(id).operands())
            .collect_vec();
        self.model
            .op(call)
            .operands()
            .iter()
            .any(|operand| read.contains(operand))
    }

    fn is_part_of_chain(&self, effect: EffectKind) -> bool {
        match effect {
            EffectKind::Call(id) | EffectKind::Random(id) => self.chain.contains(&id),
            EffectKind::Mutation {
                target,
                result: Some(result),
            } => {
                self.chain.contains(&result)
                    && (self.is_scratch(target, result) || self.is_private(target, result))
            }
            _ => false,
        }
    }

    /// Whether `x *= ..` ends the chain, and nothing but the variable that it assigns can see the change.
    fn is_private(&self, target: ValueId, result: ValueId) -> bool {
        let model = self.model;
        let flow = self.model.flow;
        let is_fresh = match *model.op(target) {
            Op::Call { callee, .. } => model
                .layer_class(callee)
                .is_some_and(|class| class == "Linear" || class.starts_with("Conv")),
            Op::Binary(..) | Op::Invert(_) => true,
            _ => model
                .input_of(
                    target,
                    [Operator::GroupNorm, Operator::LayerNorm, Operator::RmsNorm],
                )
                .is_some(),
        };
        let names = flow
            .bindings
            .iter()
            .filter(|binding| binding.value == target)
            .map(|binding| &binding.name);
        let is_assigned = matches!(&flow.value(result).form, Form::Statement(name) if names.eq([name]) && !flow.escaping.contains(name));
        let is_in_chain = |range| {
            self.chain
                .iter()
                .any(|&id| model.is_own(id) && model.range(id).contains(range))
        };
        result == self.root
            && is_fresh
            && is_assigned
            && flow.value(target).block == flow.value(result).block
            && flow
                .reads
                .iter()
                .filter(|read| flow.bindings[read.binding].value == target)
                .all(|read| is_in_chain(read.range))
    }

    /// Whether the chain made `target` itself, and reads it no more once `result` has overwritten it.
    fn is_scratch(&self, target: ValueId, result: ValueId) -> bool {
        let model = self.model;
        // A cast or a view may be its input's own memory.
        let is_new = |id: ValueId| match *model.op(id) {
            Op::Binary(..) | Op::Negate(_) | Op::Invert(_) => true,
            Op::Torch(operator, _) => !operator.is_random() && !model.is_view(id),
            _ => false,
        };
        let source = |&id: &ValueId| match *model.op(id) {
            Op::Cast(input, _)
            | Op::Select {
                otherwise: input, ..
            } => Some(input),
            _ => model.input_of(id, Operator::Dropout),
        };
        let made = std::iter::successors(Some(target), source)
            .last()
            .unwrap_or(target);
        let reads_it_later = |&id: &ValueId| {
            id > result
                && !matches!(model.op(id), Op::Select { .. })
                && model.op(id).operands().contains(&target)
        };
        self.chain.contains(&made) && is_new(made) && !self.chain.iter().any(reads_it_later)
    }
}

//! Checks side effects. The new code reads its inputs later than the chain did, so nothing that
//! could change them may happen in between.

use hotfuse_ops::Operator;
use hotfuse_semantic::flow::{Effect, EffectKind, Form, Op, ValueId};
use hotfuse_semantic::function::FunctionFacts;
use hotfuse_syntax::TextRange;
use itertools::Itertools;

use crate::change::Refusal;
use crate::spelling::Moved;

const RUNS_TWICE: &str =
    "an input is a call that would run twice or out of turn; assign it to a variable first";

pub(crate) struct Effects<'a> {
    pub(crate) facts: &'a FunctionFacts<'a>,
    pub(crate) root: ValueId,
    pub(crate) chain: &'a [ValueId],
    /// The inputs whose source is copied into the new code, in the order in which the new code
    /// evaluates them.
    pub(crate) moved: &'a [Moved],
}

impl Effects<'_> {
    /// Whether the new code has every effect that `statement` has.
    pub(crate) fn is_removable(&self, statement: TextRange) -> bool {
        self.facts
            .flow
            .effects_within(statement)
            .all(|effect| self.is_kept(effect))
    }

    /// Refuses if an effect could make the new code compute something else.
    ///
    /// `recomputed` are the values that the new code works out anew, `removed` are the statements
    /// that go, and `replaced` is the source that the new code overwrites.
    pub(crate) fn check(
        &self,
        recomputed: &[ValueId],
        removed: &[TextRange],
        replaced: TextRange,
    ) -> Result<(), Refusal> {
        let moved = self.moved.iter().map(|moved| &moved.id);
        let first = *self
            .chain
            .iter()
            .chain(recomputed)
            .chain(moved)
            .min()
            .unwrap_or(&self.root);
        let between = self.facts.flow.effects_between(first, self.root);
        let mut effects = between.iter().chain(self.mutation_by_root());
        if let Some(effect) = effects.find(|effect| !self.is_harmless(effect)) {
            let line = self.facts.module.shown_line(effect.range.start);
            return Err(match effect.kind {
                EffectKind::Mutation { .. } => format!("{line:#} changes a value in place"),
                _ => format!("{line:#} runs in the middle of the chain, and may change its inputs"),
            });
        }
        self.check_moved_effects(removed, replaced)?;
        self.check_repeated_calls(removed, replaced)
    }

    /// Refuses if the new code would call a submodule or a helper more often than the old code did.
    /// Even a layer without effects of its own can have hooks, and it costs time.
    fn check_repeated_calls(
        &self,
        removed: &[TextRange],
        replaced: TextRange,
    ) -> Result<(), Refusal> {
        for (position, input) in self.moved.iter().enumerate() {
            let mut others = self
                .moved
                .iter()
                .enumerate()
                .filter(|&(other, _)| other != position);
            let is_spelled_twice = others.any(|(_, other)| other.range.contains(input.range));
            let mut gone = removed.iter().chain([&replaced]);
            let old_place_stays = !gone.any(|range| range.contains(input.range));
            if (is_spelled_twice || old_place_stays) && self.calls_own_code(input) {
                return Err(RUNS_TWICE.to_owned());
            }
        }
        Ok(())
    }

    /// Whether the source of `input` calls a submodule, a method of `self` or an inlined helper.
    fn calls_own_code(&self, input: &Moved) -> bool {
        let flow = self.facts.flow;
        let is_own_call = |id: ValueId| {
            let receiver = flow.method_call(id).map(|(receiver, _)| receiver);
            flow.value(id).layer.is_some()
                || receiver.is_some_and(|receiver| self.facts.is_self(receiver))
        };
        // The values of one statement are numbered in a row.
        let statement = flow.value(input.id).statement;
        let mut parts = flow
            .ids_up_to(input.id)
            .rev()
            .take_while(|&id| flow.value(id).statement == statement)
            .filter(|&id| input.range.contains(flow.value(id).range));
        let mut inlined = flow.inlined_calls.iter();
        parts.any(is_own_call) || inlined.any(|call| input.range.contains(call.range))
    }

    /// The change in place, if the chain ends in an update such as `x *= y`.
    fn mutation_by_root(&self) -> Option<&Effect> {
        let effects = &self.facts.flow.effects;
        let next = effects.get(effects.partition_point(|effect| effect.before <= self.root))?;
        match next.kind {
            EffectKind::Mutation { result, .. } if result == Some(self.root) => Some(next),
            _ => None,
        }
    }

    fn is_harmless(&self, effect: &Effect) -> bool {
        match effect.kind {
            kind if self.is_part_of_chain(kind) => true,
            EffectKind::Random(_) => true,
            EffectKind::Call(call) => self.is_moved(effect) && !self.is_handed_an_input(call),
            _ => false,
        }
    }

    /// Refuses unless each moved input that has an effect still runs exactly once, and in the same
    /// order as before.
    fn check_moved_effects(
        &self,
        removed: &[TextRange],
        replaced: TextRange,
    ) -> Result<(), Refusal> {
        let has_effects =
            |moved: &&Moved| self.facts.flow.effects_within(moved.range).next().is_some();
        let active = self.moved.iter().filter(has_effects).collect_vec();
        let is_in_order = active
            .iter()
            .tuple_windows()
            .all(|(earlier, later)| earlier.id < later.id);
        if is_in_order
            && active
                .iter()
                .all(|input| self.keeps_its_turn(input, removed, replaced))
        {
            return Ok(());
        }
        Err(RUNS_TWICE.to_owned())
    }

    /// Whether the old source of `input` is removed, and no remaining code runs between that source
    /// and the root.
    fn keeps_its_turn(&self, input: &Moved, removed: &[TextRange], replaced: TextRange) -> bool {
        let flow = self.facts.flow;
        let root = flow.value(self.root);
        let is_removed = |range| removed.iter().any(|statement| statement.contains(range));
        let runs_once =
            replaced.contains(input.range) || is_removed(input.range) && !root.is_conditional;
        let mut overtaken = flow
            .ids_between(input.id, self.root)
            .skip(1)
            .map(|later| flow.value(later).statement);
        runs_once
            && flow
                .effects_within(input.range)
                .all(|effect| self.is_moved(effect))
            && overtaken.all(|statement| statement == root.statement || is_removed(statement))
            && flow
                .effects_between(input.id, self.root)
                .iter()
                .all(|effect| self.is_kept(effect))
    }

    /// Whether the new code has this effect too.
    fn is_kept(&self, effect: &Effect) -> bool {
        self.is_part_of_chain(effect.kind) || self.is_moved(effect)
    }

    /// Whether the effect is a call inside an input whose source goes into the new code.
    fn is_moved(&self, effect: &Effect) -> bool {
        matches!(effect.kind, EffectKind::Call(_) | EffectKind::Random(_))
            && self
                .moved
                .iter()
                .any(|moved| moved.range.contains(effect.range))
    }

    /// Whether `call` is given a value that the chain has read before. The call could change that
    /// value in place.
    fn is_handed_an_input(&self, call: ValueId) -> bool {
        let handed = self.facts.op(call).operands();
        let earlier_steps = self.chain.iter().filter(|&&step| step < call);
        earlier_steps
            .flat_map(|&step| self.facts.op(step).operands())
            .any(|input| handed.contains(&input))
    }

    fn is_part_of_chain(&self, effect: EffectKind) -> bool {
        match effect {
            EffectKind::Call(id) | EffectKind::Random(id) => self.chain.contains(&id),
            EffectKind::Mutation {
                target,
                result: Some(result),
            } => {
                self.chain.contains(&result)
                    && (self.is_scratch(target, result)
                        || self.is_private(target, result)
                        || self.is_spent(target, result))
            }
            _ => false,
        }
    }

    /// Whether an update such as `x *= y` ends the chain, and only the variable that it assigns
    /// can see the change of `target`.
    fn is_private(&self, target: ValueId, result: ValueId) -> bool {
        let facts = self.facts;
        let flow = facts.flow;
        let Form::Statement(assigned) = &flow.value(result).form else {
            return false;
        };
        let Ok((index, binding)) = flow.bindings_of(target).exactly_one() else {
            return false;
        };
        let is_in_chain = |range| {
            self.chain
                .iter()
                .any(|&step| facts.is_own(step) && facts.range(step).contains(range))
        };
        result == self.root
            && has_own_memory(facts, target)
            && binding.name == *assigned
            && !flow.escaping.contains(assigned)
            && flow.value(target).block == flow.value(result).block
            && flow
                .reads_of(index)
                .iter()
                .all(|read| is_in_chain(read.range))
    }

    /// Whether this function made `target`, and nothing but `result` reads its elements.
    fn is_spent(&self, target: ValueId, result: ValueId) -> bool {
        let facts = self.facts;
        let flow = facts.flow;
        let mut holders = flow.bindings_of(target);
        has_own_memory(facts, target)
            && facts.consumers(target) == [facts.computed(result)]
            && flow.value(target).block == flow.value(result).block
            && !facts.escapes(target)
            && holders.all(|(index, binding)| {
                !flow.escaping.contains(&binding.name) && flow.merges_of(index).next().is_none()
            })
    }

    /// Whether the chain made `target` itself, and does not read `target` after `result` has
    /// overwritten it.
    fn is_scratch(&self, target: ValueId, result: ValueId) -> bool {
        let facts = self.facts;
        let made = memory_origin(facts, target);
        let is_new = match *facts.op(made) {
            Op::Binary(..) | Op::Negate(_) | Op::Invert(_) => true,
            Op::Torch(operator, _) => !operator.is_random() && !facts.is_view(made),
            _ => false,
        };
        let reads_it_later = |&step: &ValueId| {
            let op = facts.op(step);
            step > result && !matches!(op, Op::Select { .. }) && op.operands().contains(&target)
        };
        is_new && self.chain.contains(&made) && !self.chain.iter().any(reads_it_later)
    }
}

/// Whether `id` is certain to be a new tensor, which shares its memory with no other.
fn has_own_memory(facts: &FunctionFacts<'_>, id: ValueId) -> bool {
    match *facts.op(id) {
        Op::Call { callee, .. } => facts
            .layer_class(callee)
            .is_some_and(|class| class == "Linear" || class.starts_with("Conv")),
        Op::Binary(..) | Op::Invert(_) => true,
        Op::Torch(operator, _) => matches!(
            operator,
            Operator::GroupNorm | Operator::LayerNorm | Operator::RmsNorm
        ),
        _ => false,
    }
}

/// Follows `id` back through the steps that may return their input itself: a cast, a dropout, and
/// a step under a condition.
fn memory_origin(facts: &FunctionFacts<'_>, id: ValueId) -> ValueId {
    let input = |&id: &ValueId| match *facts.op(id) {
        Op::Cast(input, _)
        | Op::Select {
            otherwise: input, ..
        } => Some(input),
        _ => facts.input_of(id, Operator::Dropout),
    };
    std::iter::successors(Some(id), input).last().unwrap_or(id)
}

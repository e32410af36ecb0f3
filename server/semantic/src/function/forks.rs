//! Finds the forks that may split a chain, and the choices that a path has at each.

use std::collections::BTreeSet;

use hotfuse_ops::Operator;
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::BinaryOperator;
use itertools::Itertools;

use super::FunctionFacts;
use crate::flow::{Choice, Fork, ForkId, Form, Op, ValueId};

/// How many operators a chain is followed, before and after the operator that it is known by.
const MAX_REACH: usize = 6;

/// A fork near a chain.
pub struct Crossing {
    pub id: ForkId,
    /// What a path may choose here, the plainest first. Each arm comes with its source, if that
    /// is in the function.
    pub choices: Vec<(Choice, Option<TextRange>)>,
    /// The call whose callee is to be chosen.
    pub call: Option<ValueId>,
    /// Whether a search should start with a choice here. The patterns read many forks themselves,
    /// such as a cast under a test of a dtype.
    pub is_likely_needed: bool,
}

impl FunctionFacts<'_> {
    /// The forks that compute, or read, a step of a chain through `anchor`. An outer fork comes
    /// before those inside it.
    pub fn crossings(&self, anchor: ValueId) -> Vec<Crossing> {
        let mut steps = self.reached(anchor, |id| self.earlier_steps(id));
        let later = self.reached(anchor, |id| self.later_steps(id));
        // The readers of a chain's last product do not matter to the chain.
        let (products, later): (Vec<_>, Vec<_>) =
            later.into_iter().partition(|&id| self.ends_chains(id));
        steps.extend(later);
        steps.retain(|&id| id != anchor || !self.ends_chains(id));

        let reads_a_step = |range: TextRange| {
            let mut reads = self.flow.reads_within(range);
            reads.any(|read| steps.contains(&self.flow.bindings[read.binding].value))
        };
        // An early return decides whether the code after it reads a step.
        let may_skip_a_reader = |fork: &Fork, range: TextRange| {
            fork.values.start > anchor
                && fork.arms.iter().any(|arm| arm.leaves)
                && reads_a_step(TextRange::new(
                    range.end,
                    self.function().range.end.max(range.end),
                ))
        };
        let is_near = |fork: &&Fork| {
            steps.range(fork.values.clone()).next().is_some()
                || products.iter().any(|id| fork.values.contains(id))
                || fork
                    .range
                    .is_some_and(|range| reads_a_step(range) || may_skip_a_reader(fork, range))
        };
        let forks = self.flow.forks.iter().rev().filter(is_near).collect_vec();
        let calls = steps.iter().filter_map(|&id| self.crossing_at_call(id));
        let branches = forks
            .iter()
            .sorted_by_key(|fork| fork.values.start)
            .unique_by(|fork| fork.id)
            .map(|fork| self.crossing(fork, &forks, anchor, &steps));
        branches.chain(calls).collect()
    }

    fn crossing(
        &self,
        fork: &Fork,
        all: &[&Fork],
        anchor: ValueId,
        steps: &BTreeSet<ValueId>,
    ) -> Crossing {
        let position = self.flow.value(anchor);
        let position = match position.form {
            Form::Expression => position.range,
            _ => position.statement,
        };
        let mut arms = fork.arms.clone();
        // A call whose callee can be chosen is likely a step, and so is the arm that makes it.
        let calls = steps.range(fork.values.clone());
        let calls = calls.filter(|&&id| !self.possible_callees(id).is_empty());
        let calls = calls.map(|&id| self.range(id)).collect_vec();
        let has_call = |arm: TextRange| calls.iter().any(|&call| arm.contains(call));
        arms.sort_by_key(|arm| (!arm.range.is_some_and(has_call), arm.size));
        let is_around = |fork: &Fork| fork.range.is_some() && fork.values.contains(&anchor);
        if is_around(fork) {
            arms.retain(|arm| arm.range.is_some_and(|range| range.contains(position)));
        }
        let is_nested = all.iter().any(|outer| {
            let are_ranges = outer.range.zip(fork.range);
            !is_around(outer) && are_ranges.is_some_and(|(a, b)| a != b && a.contains(b))
        });
        let mut tested = fork
            .test
            .into_iter()
            .flat_map(|test| self.flow.reads_within(test));
        let tests_the_chain = tested.any(|read| {
            let value = self.flow.bindings[read.binding].value;
            self.is_near_copy(value, steps, MAX_REACH)
        });
        Crossing {
            id: fork.id,
            choices: arms
                .iter()
                .map(|arm| (Choice::Arm(arm.position), arm.range))
                .collect(),
            call: None,
            is_likely_needed: !is_around(fork)
                && !is_nested
                && !fork.tests_a_dtype
                && !tests_the_chain,
        }
    }

    /// Whether `id` is one of `steps`, or is a cast, a part or a size of one on some path.
    fn is_near_copy(&self, id: ValueId, steps: &BTreeSet<ValueId>, reach: usize) -> bool {
        let sources = match self.op(id) {
            Op::Attribute(owner, _) => vec![*owner],
            Op::Cast(..) | Op::Index(..) | Op::Merge(_) | Op::Select { .. } => {
                self.earlier_steps(id)
            }
            _ => Vec::new(),
        };
        let is_from_step = |source| self.is_near_copy(source, steps, reach - 1);
        steps.contains(&id) || reach > 0 && sources.into_iter().any(is_from_step)
    }

    fn crossing_at_call(&self, call: ValueId) -> Option<Crossing> {
        let callees = self.possible_callees(call);
        let value = self.flow.value(call);
        (!callees.is_empty()).then(|| Crossing {
            id: ForkId::new(value.statement, value.range.end),
            choices: callees
                .into_iter()
                .map(|callee| (Choice::Callee(callee), None))
                .collect(),
            call: Some(call),
            is_likely_needed: true,
        })
    }

    /// `anchor`, and the values that `next` leads to within [`MAX_REACH`] operators.
    fn reached(
        &self,
        anchor: ValueId,
        next: impl Fn(ValueId) -> Vec<ValueId>,
    ) -> BTreeSet<ValueId> {
        let mut found = BTreeSet::from([anchor]);
        let mut pending = std::collections::VecDeque::from([(anchor, 0)]);
        while let Some((id, distance)) = pending.pop_front() {
            if distance == MAX_REACH
                || id != anchor && (self.ends_chains(id) || self.is_foreign(id))
            {
                continue;
            }
            for step in next(id) {
                let is_free = matches!(
                    self.op(step),
                    Op::Cast(..) | Op::Merge(_) | Op::Select { .. }
                );
                if self.is_step(step) && found.insert(step) {
                    pending.push_back((step, distance + usize::from(!is_free)));
                }
            }
        }
        found
    }

    fn earlier_steps(&self, id: ValueId) -> Vec<ValueId> {
        match self.op(id) {
            Op::Select {
                then, otherwise, ..
            } => vec![*then, *otherwise],
            Op::Torch(Operator::Where | Operator::Cat, arguments) => {
                arguments.iter().flatten().copied().collect()
            }
            Op::Torch(_, arguments) => Vec::from_iter(arguments[0]),
            Op::Cast(input, _) | Op::Index(input, _) => vec![*input],
            // Only the weights of a product are part of its chain.
            Op::Binary(BinaryOperator::MatMul, weights, _) => vec![*weights],
            Op::Call { .. } => Vec::from_iter(self.flow.passed(id, "input", Some(0))),
            op => op.operands().to_vec(),
        }
    }

    fn later_steps(&self, id: ValueId) -> Vec<ValueId> {
        if self.ends_chains(id) {
            return Vec::new();
        }
        let mut users = self.consumers(id);
        // The other operand may have passed through a fork too.
        if let Op::Call { .. } | Op::Binary(BinaryOperator::Mul, ..) = self.op(id) {
            users.extend(self.earlier_steps(id));
        }
        users
    }

    fn is_step(&self, id: ValueId) -> bool {
        let is_operation = matches!(
            self.op(id),
            Op::Binary(..)
                | Op::Call { .. }
                | Op::Cast(..)
                | Op::Index(..)
                | Op::Merge(_)
                | Op::Negate(_)
                | Op::Select { .. }
                | Op::Torch(..)
        );
        is_operation && !self.kinds.of(id).is_number()
    }

    /// Whether `id` is a call that no chain passes through, on any path.
    fn is_foreign(&self, id: ValueId) -> bool {
        const STEPS: [&str; 3] = ["drop", "mask", "softmax"];

        let Op::Call { callee, .. } = *self.op(id) else {
            return false;
        };
        let is_named_as_step = |name: &str| STEPS.iter().any(|word| name.contains(word));
        !matches!(self.op(callee), Op::Merge(_) | Op::Select { .. })
            && !self.called_name(id).is_some_and(is_named_as_step)
            && self.passed_functions(callee).is_empty()
    }

    /// Whether `id` is a matrix product or a layer, beyond which no chain goes.
    fn ends_chains(&self, id: ValueId) -> bool {
        self.matrix_product(id).is_some()
            || self.accumulated_product(id).is_some()
            || self.input_of(id, Operator::Einsum).is_some()
            || matches!(*self.op(id), Op::Call { callee, .. } if self.layer_class(callee).is_some())
    }
}

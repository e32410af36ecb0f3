//! Notes the forks of a function, and follows a path through them.

use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{Expr, ExprKind, Stmt, StmtKind};

use super::build::{Builder, leaves_its_block};
use super::calls::Arguments;
use super::flags::{is_flag, raises};
use super::paths::{Arm, Assumption, Callee, Choice, Decided, Fact, Fork, ForkId};
use super::{Op, ValueId};

/// The `if` and the `elif`s of a statement, each with its test.
pub(super) type Branches = [(Expr, Vec<Stmt>)];

impl<'a> Builder<'a> {
    pub(super) fn next_value(&self) -> ValueId {
        ValueId(self.flow.values.len())
    }

    /// Evaluates a test. If it reads only flags, its calls have no effect.
    pub(super) fn evaluate_test(&mut self, test: &'a Expr) -> ValueId {
        let first = self.next_value();
        let n_effects = self.flow.effects.len();
        let value = self.evaluate(test);
        if is_flag(test) {
            self.flow.effects.truncate(n_effects);
            for part in &mut self.flow.values[first.0..] {
                part.n_effects_before = n_effects;
            }
        }
        value
    }

    /// The arm of an `if` that the path chooses, after evaluating the tests that lead to it.
    pub(super) fn chosen_block(
        &mut self,
        branches: &'a Branches,
        otherwise: &'a [Stmt],
    ) -> Option<&'a [Stmt]> {
        let arm = self.chosen_arm(&branches.first()?.0)?;
        let tests = || branches.iter().map(|(test, _)| test).take(arm + 1);
        for (position, test) in tests().enumerate() {
            self.assume_test(test, position == arm);
        }
        if self.helpers.is_empty() {
            self.flow.route.decided.push(Decided {
                statement: self.statement,
                block: self.block,
                arm,
                tests: tests().map(|test| test.range).collect(),
            });
        }
        Some(branches.get(arm).map_or(otherwise, |(_, body)| body))
    }

    /// Evaluates `then if test else otherwise`.
    pub(super) fn conditional(
        &mut self,
        [test, then, otherwise]: [&'a Expr; 3],
        range: TextRange,
    ) -> ValueId {
        if let Some(arm) = self.chosen_arm(test) {
            self.assume_test(test, arm == 0);
            return self.evaluate(if arm == 0 { then } else { otherwise });
        }
        let first = self.next_value();
        let op = Op::Select {
            test: self.evaluate(test),
            then: self.evaluate_arm(then),
            otherwise: self.evaluate_arm(otherwise),
        };
        let value = self.push(op, range);
        if self.notes_forks() && is_flag(test) {
            let arms = [then, otherwise].into_iter().enumerate();
            let arms = arms.map(|(position, arm)| Arm {
                position,
                range: self.if_own(arm.range),
                size: arm.range.length(),
                leaves: false,
            });
            self.note_fork(self.statement, test.range, range, first, arms.collect());
        }
        value
    }

    /// Notes an `if` statement at `range`, whose values start at `first`. `statement` is the
    /// function's own statement, which differs from `range` inside a helper.
    pub(super) fn note_if(
        &mut self,
        statement: TextRange,
        range: TextRange,
        (branches, otherwise): (&Branches, &[Stmt]),
        first: ValueId,
    ) {
        let Some((test, _)) = branches.first().filter(|_| self.notes_forks()) else {
            return;
        };
        let flagged = branches.iter().take_while(|(test, _)| is_flag(test));
        let mut blocks: Vec<_> = flagged.map(|(_, body)| &body[..]).collect();
        if blocks.len() == branches.len() {
            blocks.push(otherwise);
        }
        let arms: Vec<_> = blocks
            .into_iter()
            .enumerate()
            .filter(|(_, block)| !raises(block))
            .map(|(position, block)| self.arm(position, block))
            .collect();
        if !arms.is_empty() {
            self.note_fork(statement, test.range, range, first, arms);
        }
    }

    /// Notes a statement that any path leaves out, whose values start at `first`.
    pub(super) fn note_bookkeeping(&mut self, statement: TextRange, first: ValueId) {
        if self.notes_forks() {
            self.note_fork(statement, statement, statement, first, Vec::new());
        }
    }

    /// Evaluates a call whose callee the path chooses. `written` is the callee's source.
    pub(super) fn chosen_call(
        &mut self,
        (callee, written): (ValueId, TextRange),
        arguments: &Arguments,
        range: TextRange,
    ) -> Option<ValueId> {
        let Choice::Callee(chosen) = self.choice(range.end).filter(|_| self.helpers.is_empty())?
        else {
            return None;
        };
        let n_assumptions = self.flow.route.assumptions.len();
        self.assume(callee, Fact::Is(chosen.clone()), written);
        let functional = |name| Op::Imported(format!("torch.nn.functional.{name}"));
        let result = match chosen {
            Callee::Function(name) => {
                let function = self.dotted_name(name, written);
                self.inline(function, arguments, range)
                    .or_else(|| self.torch_call(self.flow.op(function).clone(), arguments, range))
            }
            Callee::MethodOf(class) => self.inline_method_of(class, callee, arguments, range),
            Callee::Silu | Callee::SiluOfTransformers => {
                self.torch_call(functional("silu"), arguments, range)
            }
            Callee::Gelu => self.torch_call(functional("gelu"), arguments, range),
        };
        if result.is_none() {
            self.flow.route.assumptions.truncate(n_assumptions);
        }
        result
    }

    fn dotted_name(&mut self, name: &str, range: TextRange) -> ValueId {
        let mut parts = name.split('.');
        let first = self.outer_name(parts.next().unwrap_or(name), range);
        parts.fold(first, |base, part| {
            self.push(self.attribute(base, part), range)
        })
    }

    fn chosen_arm(&self, first_test: &Expr) -> Option<usize> {
        match self.choice(first_test.range.start)? {
            Choice::Arm(position) => Some(*position),
            Choice::Callee(_) => None,
        }
    }

    fn choice(&self, offset: usize) -> Option<&'a Choice> {
        let id = ForkId::new(self.statement, offset);
        let (_, choice) = self.path?.iter().find(|(fork, _)| *fork == id)?;
        Some(choice)
    }

    fn assume_test(&mut self, test: &'a Expr, is_true: bool) {
        let value = self.evaluate_test(test);
        let fact = if is_true { Fact::IsTrue } else { Fact::IsFalse };
        self.assume(value, fact, test.range);
    }

    fn assume(&mut self, value: ValueId, fact: Fact, range: TextRange) {
        let assumption = Assumption {
            value,
            fact,
            range: self.if_own(range),
            statement: self.statement,
            block: (!self.is_conditional).then_some(self.block),
            before: self.next_value(),
        };
        self.flow.route.assumptions.push(assumption);
    }

    /// Whether this is the flow in which the rules look for paths to try.
    fn notes_forks(&self) -> bool {
        self.outside.is_some() && self.path.is_none()
    }

    fn note_fork(
        &mut self,
        statement: TextRange,
        test: TextRange,
        range: TextRange,
        first: ValueId,
        arms: Vec<Arm>,
    ) {
        let fork = Fork {
            id: ForkId::new(statement, test.start),
            range: self.if_own(range),
            values: first..self.next_value(),
            arms,
            test: self.if_own(test),
            tests_a_dtype: self.scope().0.text()[test].contains("dtype"),
        };
        self.flow.forks.push(fork);
    }

    fn arm(&self, position: usize, block: &[Stmt]) -> Arm {
        let ranges = block.iter().map(|statement| statement.range);
        let range = ranges.reduce(TextRange::cover);
        // An arm such as `weights = None` does less than nothing: it drops a result.
        let size = if !block.is_empty() && block.iter().all(assigns_none) {
            0
        } else {
            1 + range.map_or(0, TextRange::length)
        };
        Arm {
            position,
            range: range.and_then(|range| self.if_own(range)),
            size,
            leaves: block.last().is_some_and(leaves_its_block),
        }
    }

    fn if_own(&self, range: TextRange) -> Option<TextRange> {
        self.helpers.is_empty().then_some(range)
    }
}

fn assigns_none(statement: &Stmt) -> bool {
    matches!(&statement.kind, StmtKind::Assign { value, .. } if matches!(value.kind, ExprKind::None))
}

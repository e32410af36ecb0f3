//! Evaluates the statements of a helper that is being inlined.

use foldhash::HashMap;
use hotfuse_syntax::ast::Comparison::{Is, IsNot};
use hotfuse_syntax::ast::{Expr, ExprKind, Stmt, StmtKind};
use itertools::Itertools;

use super::build::{Builder, changed_in_place};
use super::flags::is_bookkeeping;
use super::forking::Branches;
use super::{Op, ValueId};
use crate::Truth;

/// How many `if` statements a helper may have. Each may evaluate the statements after it twice.
const MAX_FORKS: usize = 6;

/// How a block of a helper ends.
#[derive(Clone, Copy)]
pub(super) enum Ending {
    Returns(ValueId),
    FallsThrough,
}

type Variables<'a> = HashMap<&'a str, ValueId>;

pub(super) fn has_few_forks(body: &[Stmt]) -> bool {
    let is_fork = |statement: &&Stmt| {
        matches!(statement.kind, StmtKind::If { .. }) && !is_bookkeeping(statement)
    };
    Stmt::walk(body).into_iter().filter(is_fork).count() <= MAX_FORKS
}

impl<'a> Builder<'a> {
    /// Evaluates statements of a helper. Returns `None` if a statement does anything but compute.
    pub(super) fn run(&mut self, statements: &'a [Stmt]) -> Option<Ending> {
        for (position, statement) in statements.iter().enumerate() {
            match &statement.kind {
                StmtKind::Return(Some(result)) => {
                    return Some(Ending::Returns(self.evaluate(result)));
                }
                StmtKind::Expr(docstring) if matches!(docstring.kind, ExprKind::Str(_)) => {}
                StmtKind::Assert { .. } => {}
                _ if is_bookkeeping(statement) => {}
                StmtKind::Assign { targets, value } if targets.len() == 1 => {
                    let value = self.evaluate(value);
                    self.define_in_helper(&targets[0], value)?;
                }
                StmtKind::Expr(call) if self.path.is_some() => {
                    let name = changed_in_place(call)?;
                    let value = self.evaluate(call);
                    self.helpers.last_mut()?.variables.insert(name, value);
                }
                StmtKind::If {
                    branches,
                    otherwise,
                } => {
                    let first = self.next_value();
                    let ending = match self.chosen_block(branches, otherwise) {
                        Some(block) => self.run(block)?,
                        None => self.run_if(branches, otherwise, &statements[position + 1..])?,
                    };
                    let arms = (&branches[..], &otherwise[..]);
                    self.note_if(self.statement, statement.range, arms, first);
                    if let Ending::Returns(_) = ending {
                        return Some(ending);
                    }
                }
                _ => return None,
            }
        }
        Some(Ending::FallsThrough)
    }

    /// Evaluates every arm of an `if`, and selects among their results. If one arm returns, the
    /// statements `after` the `if` are the end of the other arm.
    fn run_if(
        &mut self,
        branches: &'a Branches,
        otherwise: &'a [Stmt],
        after: &'a [Stmt],
    ) -> Option<Ending> {
        let Some(((written, body), later)) = branches.split_first() else {
            return self.run(otherwise);
        };
        let test = self.evaluate_test(written);
        match self.truth(test) {
            Truth::Yes => return self.run(body),
            Truth::No => return self.run_if(later, otherwise, after),
            Truth::Unknown => {}
        }
        let before = self.helpers.last()?.variables.clone();
        let then = self.run_arm(before.clone(), |this| this.run(body))?;
        let other = self.run_arm(before, |this| this.run_if(later, otherwise, after))?;
        let select = |this: &mut Self, then, otherwise| {
            let op = Op::Select {
                test,
                then,
                otherwise,
            };
            this.push(op, written.range)
        };
        if let ((Ending::FallsThrough, then), (Ending::FallsThrough, other)) = (&then, &other) {
            let mut joined = Variables::default();
            // The variables are ordered so that equal source gives an equal graph.
            for (&name, &value) in then.iter().sorted() {
                // A variable that one arm leaves unbound is read only after the other arm.
                match other.get(name).filter(|&&second| second != value) {
                    Some(&second) => joined.insert(name, select(self, value, second)),
                    None => joined.insert(name, value),
                };
            }
            let variables = &mut self.helpers.last_mut()?.variables;
            *variables = other.clone();
            variables.extend(joined);
            return Some(Ending::FallsThrough);
        }
        let then = self.result_of_arm(then, after)?;
        let other = self.result_of_arm(other, after)?;
        Some(Ending::Returns(select(self, then, other)))
    }

    /// Runs code that a condition may skip, starting from these `variables`.
    fn run_arm(
        &mut self,
        variables: Variables<'a>,
        run: impl FnOnce(&mut Self) -> Option<Ending>,
    ) -> Option<(Ending, Variables<'a>)> {
        self.helpers.last_mut()?.variables = variables;
        let outer = std::mem::replace(&mut self.is_conditional, true);
        let ending = run(self);
        self.is_conditional = outer;
        let variables = std::mem::take(&mut self.helpers.last_mut()?.variables);
        Some((ending?, variables))
    }

    /// What the helper returns after an arm. `None` unless the arm, or the statements `after` it,
    /// return.
    fn result_of_arm(
        &mut self,
        (mut ending, variables): (Ending, Variables<'a>),
        after: &'a [Stmt],
    ) -> Option<ValueId> {
        if let Ending::FallsThrough = ending {
            (ending, _) = self.run_arm(variables, |this| this.run(after))?;
        }
        match ending {
            Ending::Returns(result) => Some(result),
            Ending::FallsThrough => None,
        }
    }

    fn truth(&self, test: ValueId) -> Truth {
        let is_none = |id| *self.flow.op(id) == Op::None;
        match *self.flow.op(test) {
            Op::Bool(literal) => literal.into(),
            Op::Not(operand) => !self.truth(operand),
            Op::Compare(comparison @ (Is | IsNot), left, right)
                if is_none(left) && is_none(right) =>
            {
                (comparison == Is).into()
            }
            _ => Truth::Unknown,
        }
    }

    fn define_in_helper(&mut self, target: &'a Expr, value: ValueId) -> Option<()> {
        match &target.kind {
            ExprKind::Name(name) => {
                self.helpers.last_mut()?.variables.insert(name, value);
            }
            ExprKind::Sequence(items) => {
                for (item, part) in items.iter().zip(self.unpack(value, items)) {
                    self.define_in_helper(item, part)?;
                }
            }
            _ => return None,
        }
        Some(())
    }
}

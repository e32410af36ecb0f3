//! Walks each block of a function once, and gathers neighbouring assignments into regions.

use foldhash::HashSet;
use hotfuse_syntax::ast::{Expr, ExprKind, Stmt, StmtKind};
use hotfuse_syntax::{FunctionKind, TextRange};
use itertools::Itertools;

use super::liveness::Liveness;
use super::nodes::{Role, role};
use super::piece::{Piece, Splitter, operands};
use super::{End, Input, Node, Operation, Region, Spelling};
use crate::flow::{EffectKind, ValueId};
use crate::function::FunctionFacts;

pub(super) fn regions(facts: &FunctionFacts<'_>) -> Vec<Region> {
    let function = facts.function();
    if function.kind != FunctionKind::Def {
        return Vec::new();
    }
    let mut search = Search {
        facts,
        splitter: Splitter::new(facts),
        liveness: Liveness::new(facts.flow),
        run: Vec::new(),
        assigned: HashSet::default(),
        regions: Vec::new(),
    };
    search.block(&function.body);
    search.regions
}

struct Search<'a, 'f> {
    facts: &'f FunctionFacts<'a>,
    splitter: Splitter<'a, 'f>,
    liveness: Liveness<'a>,
    /// The assignments just before the current statement that can move together.
    run: Vec<Step<'a>>,
    /// The bindings that `run` makes.
    assigned: HashSet<usize>,
    regions: Vec<Region>,
}

/// An expression that can move, in its statement.
struct Step<'a> {
    statement: &'a Stmt,
    expr: &'a Expr,
    piece: Piece<'a>,
}

impl<'a> Search<'a, '_> {
    fn block(&mut self, statements: &'a [Stmt]) {
        for statement in statements {
            self.statement(statement);
        }
        self.end_run(None);
    }

    fn statement(&mut self, statement: &'a Stmt) {
        let expr = match &statement.kind {
            StmtKind::Assign { value, .. } | StmtKind::Update { value, .. } => Some(value),
            StmtKind::Expr(value) | StmtKind::Return(Some(value)) => Some(value),
            _ => None,
        };
        let Some(expr) = expr.filter(|_| !self.facts.text(statement.range).contains(":=")) else {
            self.end_run(None);
            for block in statement.blocks() {
                self.block(block);
            }
            return;
        };
        if let Some(step) = self.assignment(statement, expr) {
            return self.extend_run(step);
        }
        let mut steps = Vec::new();
        match self.returned(statement, expr) {
            Some(step) => steps.push(step),
            None => self.gather(statement, expr, &mut steps),
        }
        let tail = steps.iter().position(|step| self.continues_run(step));
        if let Some(tail) = tail.map(|position| steps.remove(position)) {
            if self.add_nested(&tail) {
                self.end_run(None);
            }
            self.end_run(Some(tail));
        }
        self.end_run(None);
        for step in steps {
            self.add_alone(step);
        }
    }

    /// The step for a statement that only assigns variables, and can move as a whole.
    fn assignment(&self, statement: &'a Stmt, expr: &'a Expr) -> Option<Step<'a>> {
        let flow = self.facts.flow;
        let bindings = self.liveness.bindings_of(statement.range);
        let is_private = |&index: &usize| !flow.escaping.contains(&flow.bindings[index].name);
        if bindings.is_empty() || !bindings.iter().all(is_private) {
            return None;
        }
        let StmtKind::Update { target, .. } = &statement.kind else {
            return self.step(statement, expr);
        };
        // `h += y` may move only right after the kernel that made `h`, so that it changes no input.
        let previous = self.run.last()?.piece.nodes.last()?;
        let result = flow.bindings[bindings[0]].value;
        let Role::Node(operation) = role(self.facts, self.facts.computed(result))? else {
            return None;
        };
        let is_fresh = previous.operation.is_kernel()
            && previous.operation != Operation::Activation
            && self.facts.value_of(target) == Some(previous.value);
        let mut step = self.step(statement, expr).filter(|_| is_fresh)?;
        step.piece.nodes.push(Node {
            value: result,
            operation,
        });
        (step.piece.computed.is_empty() && !self.needs_run_first(&step)).then_some(step)
    }

    /// The step for all that a `return` gives, if that is a tuple or a view of the run's results.
    fn returned(&self, statement: &'a Stmt, expr: &'a Expr) -> Option<Step<'a>> {
        if !matches!(statement.kind, StmtKind::Return(_)) {
            return None;
        }
        let step = self.step(statement, expr)?;
        let items = match &expr.kind {
            ExprKind::Sequence(items) => items,
            _ => std::slice::from_ref(expr),
        };
        let is_result = |item: &'a Expr| {
            let piece = self.splitter.split(item);
            piece.is_some_and(|piece| {
                piece.has_kernel() || piece.computed.is_empty() && self.reads_run(item.range)
            })
        };
        (items.iter().all(is_result) && self.continues_run(&step)).then_some(step)
    }

    fn step(&self, statement: &'a Stmt, expr: &'a Expr) -> Option<Step<'a>> {
        // Calls and random draws keep their order, because they all lie in inputs.
        let keeps_order = |kind| matches!(kind, EffectKind::Call(_) | EffectKind::Random(_));
        let mut effects = self.facts.flow.effects_within(expr.range);
        if !effects.all(|effect| keeps_order(effect.kind)) {
            return None;
        }
        let piece = self.splitter.split(expr)?;
        Some(Step {
            statement,
            expr,
            piece,
        })
    }

    /// Adds a step for each outermost computation in `expr`.
    fn gather(&self, statement: &'a Stmt, expr: &'a Expr, steps: &mut Vec<Step<'a>>) {
        if self.splitter.ends_in_computation(expr)
            && let Some(step) = self.step(statement, expr)
        {
            return steps.push(step);
        }
        for operand in operands(expr) {
            self.gather(statement, operand, steps);
        }
    }

    fn extend_run(&mut self, step: Step<'a>) {
        if self.needs_run_first(&step) {
            self.end_run(None);
        }
        // The edits of a nested region need its input to stay in place, as it does in a region of
        // one expression.
        let has_nested = self.add_nested(&step);
        if has_nested {
            self.end_run(None);
        }
        let bindings = self.liveness.bindings_of(step.statement.range);
        self.assigned.extend(bindings);
        self.run.push(step);
        if has_nested {
            self.end_run(None);
        }
    }

    /// Adds the regions that lie in the inputs of `step`. Returns whether there are any.
    fn add_nested(&mut self, step: &Step<'a>) -> bool {
        let n_regions = self.regions.len();
        let mut steps = Vec::new();
        for input in &step.piece.computed {
            self.gather(step.statement, input, &mut steps);
        }
        for inner in steps {
            self.add_alone(inner);
        }
        self.regions.len() > n_regions
    }

    fn add_alone(&mut self, step: Step<'a>) {
        self.add_nested(&step);
        self.add(Vec::new(), Some(step));
    }

    fn reads_run(&self, range: TextRange) -> bool {
        let mut reads = self.facts.flow.reads_within(range);
        reads.any(|read| self.assigned.contains(&read.binding))
    }

    /// Whether an input of `step` can only be evaluated after the run.
    fn needs_run_first(&self, step: &Step<'a>) -> bool {
        let mut inputs = step.piece.inputs.iter();
        inputs.any(|input| input.spelling != Spelling::Variable && self.reads_run(input.range))
    }

    /// Whether the run can be computed in the place of `step`, which is only part of its statement.
    fn continues_run(&self, step: &Step<'a>) -> bool {
        let flow = self.facts.flow;
        let before = TextRange::new(step.statement.range.start, step.expr.range.start);
        let always_runs = |id: ValueId| !flow.value(id).is_conditional;
        self.reads_run(step.expr.range)
            && !self.needs_run_first(step)
            && flow.effects_within(before).next().is_none()
            && self.facts.value_of(step.expr).is_some_and(always_runs)
    }

    /// Ends the run, which `tail` continues. The run falls into several regions at the statements
    /// that are better left in place.
    fn end_run(&mut self, mut tail: Option<Step<'a>>) {
        self.assigned.clear();
        let mut run = std::mem::take(&mut self.run);
        let mut kept: Vec<Step<'a>> = Vec::new();
        while let Some(step) = run.pop() {
            let last = kept.first().unwrap_or(&step).statement.range;
            let mut ranges = vec![step.statement.range.cover(last)];
            ranges.extend(tail.as_ref().map(|tail| tail.expr.range));
            if self.is_worth_moving(&step, &ranges) {
                kept.push(step);
            } else {
                self.add_run(std::mem::take(&mut kept), tail.take());
            }
        }
        self.add_run(kept, tail);
    }

    /// Whether `step` computes something, or only serves the code in `ranges`.
    fn is_worth_moving(&self, step: &Step<'a>, ranges: &[TextRange]) -> bool {
        let bindings = self.liveness.bindings_of(step.statement.range);
        let is_read = |&binding: &usize| !self.facts.flow.reads_of(binding).is_empty();
        let is_private = |&binding: &usize| !self.liveness.is_read_outside(binding, ranges);
        step.piece.has_kernel()
            || self.splitter.ends_in_computation(step.expr)
            || bindings.iter().any(is_read) && bindings.iter().all(is_private)
    }

    /// Adds the region for `steps`, which are given from last to first.
    fn add_run(&mut self, mut steps: Vec<Step<'a>>, tail: Option<Step<'a>>) {
        steps.reverse();
        if let Some(tail) = tail {
            if self.outputs(&steps, Some(&tail)).is_empty() {
                return self.add(steps, Some(tail));
            }
            self.add(Vec::new(), Some(tail));
        }
        // If only the last statement's result is needed, that statement keeps its target.
        let last = steps.pop_if(|last| matches!(last.statement.kind, StmtKind::Assign { .. }));
        if last.is_some() && self.outputs(&steps, last.as_ref()).is_empty() {
            return self.add(steps, last);
        }
        steps.extend(last);
        self.add(steps, None);
    }

    /// The bindings of `steps` that code outside them and `tail` may read.
    fn outputs(&self, steps: &[Step<'a>], tail: Option<&Step<'a>>) -> Vec<usize> {
        let statements = steps.iter().map(|step| step.statement.range);
        let mut ranges = Vec::from_iter(statements.clone().reduce(TextRange::cover));
        ranges.extend(tail.map(|tail| tail.expr.range));
        let bindings = statements.flat_map(|range| self.liveness.bindings_of(range));
        let is_output = |&binding: &usize| self.liveness.is_read_outside(binding, &ranges);
        bindings.copied().filter(is_output).collect()
    }

    fn add(&mut self, steps: Vec<Step<'a>>, tail: Option<Step<'a>>) {
        let region = self.region(steps, tail);
        self.regions
            .extend(region.filter(|region| region.is_worth_fusing(self.facts)));
    }

    fn region(&self, steps: Vec<Step<'a>>, tail: Option<Step<'a>>) -> Option<Region> {
        let facts = self.facts;
        let (end, outputs) = match &tail {
            Some(tail) => {
                let value = facts.value_of(tail.expr)?;
                let end = End::Expression {
                    range: tail.expr.range,
                    statement: tail.statement.range,
                };
                (end, facts.items(value).unwrap_or(&[value]).to_vec())
            }
            None => self.variables(&steps)?,
        };
        let statements = steps.iter().map(|step| step.statement.range).collect_vec();
        let bindings = statements.iter();
        let own: HashSet<_> = bindings
            .flat_map(|&range| self.liveness.bindings_of(range))
            .collect();
        let is_own = |input: &Input| {
            let mut reads = facts.flow.reads_within(input.range);
            reads.any(|read| own.contains(&read.binding))
        };
        let mut nodes = Vec::new();
        let mut inputs = Vec::new();
        for step in steps.into_iter().chain(tail) {
            nodes.extend(step.piece.nodes);
            inputs.extend(step.piece.inputs.into_iter().filter(|input| !is_own(input)));
        }
        nodes.sort_by_key(|node| node.value);
        Some(Region {
            nodes,
            inputs,
            outputs,
            statements,
            end,
        })
    }

    /// The end of a region that consists of whole statements, and its outputs.
    fn variables(&self, steps: &[Step<'a>]) -> Option<(End, Vec<ValueId>)> {
        let bindings = &self.facts.flow.bindings;
        let read_later = self.outputs(steps, None).into_iter();
        let of_last = self.liveness.bindings_of(steps.last()?.statement.range);
        let outputs = read_later.chain(of_last.iter().copied()).sorted().dedup();
        let outputs = outputs.map(|index| &bindings[index]).collect_vec();
        let names = outputs.iter().map(|binding| binding.name.clone()).unique();
        // A variable that is assigned twice leaves the region with its last value.
        let values = outputs.iter().rev().unique_by(|binding| &binding.name);
        let values = values.map(|binding| binding.value).sorted();
        Some((End::Variables(names.collect()), values.collect()))
    }
}

//! A function's body as a graph of states, in which each path is one order of evaluation.

use hotfuse_syntax::ast::{Clause, Expr, ExprKind, Stmt, StmtKind, UnaryOperator};
use hotfuse_syntax::{Cell, FunctionId, Module, TextRange};

use super::Tracing;
use super::describe::Describer;
use super::emitter::{Emitter, Index, Penalty, Tensorness};
use super::names::{binary_names, comparison_names};

/// A state of the graph. States are numbered in source order, so only a loop leads to a state with
/// a lower number.
pub(super) type State = usize;

const ENTRY: State = 0;
/// The penalty for raising an exception, which functions that ran operators seldom do.
const RAISING: Penalty = 10;

#[derive(Debug, Default)]
pub(super) struct Graph {
    pub(super) n_states: usize,
    /// The jumps, sorted by the state that they leave.
    pub(super) jumps: Vec<Jump>,
    pub(super) has_loop: bool,
    pub(super) points: Vec<Point>,
    /// The states in which a frame may begin: the entry, and each `yield`.
    pub(super) starts: Vec<State>,
    /// The states in which a frame may end: the exit, and each `yield`.
    pub(super) ends: Vec<State>,
}

/// A transition that produces no event.
#[derive(Clone, Copy, Debug)]
pub(super) struct Jump {
    pub(super) from: State,
    pub(super) to: State,
    pub(super) penalty: Penalty,
}

/// A transition that may produce events: the evaluation of one expression, without its operands.
#[derive(Debug)]
pub(super) struct Point {
    pub(super) from: State,
    pub(super) to: State,
    pub(super) emitter: Emitter,
    pub(super) range: TextRange,
    pub(super) first_line: u32,
    pub(super) last_line: u32,
    /// The line that Python 3.11 reports for the expression. For a method call, Python reports the
    /// line of the method's name.
    pub(super) own_line: u32,
}

impl Graph {
    pub(super) fn new(module: &Module, function: FunctionId, tracing: Tracing) -> Self {
        Self::build(module, function, tracing, |builder| {
            builder.block(&module.function(function).body);
        })
    }

    /// The top level of a notebook's cell. A frame may begin and end between any two statements.
    pub(super) fn of_cell(module: &Module, cell: Cell, tracing: Tracing) -> Self {
        let statements = module.function(FunctionId::MODULE).body.chunks(1);
        let is_in_cell = |statement: &&[Stmt]| {
            let end = statement[0].range.end;
            cell.source.start < end && end <= cell.lines().end
        };
        Self::build(module, FunctionId::MODULE, tracing, |builder| {
            for statement in statements.filter(is_in_cell) {
                builder.block(statement);
                let between = builder.join([]);
                builder.graph.starts.push(between);
                builder.graph.ends.push(between);
            }
        })
    }

    fn build(
        module: &Module,
        function: FunctionId,
        tracing: Tracing,
        body: impl FnOnce(&mut Builder<'_>),
    ) -> Self {
        let mut builder = Builder {
            module,
            describer: Describer::new(module, function),
            tracing,
            graph: Self {
                n_states: 1,
                starts: vec![ENTRY],
                ..Self::default()
            },
            state: ENTRY,
            statement_start: 0,
            loops: Vec::new(),
            exits: Vec::new(),
        };
        body(&mut builder);
        let exits = std::mem::take(&mut builder.exits);
        let exit = builder.join(exits);
        if tracing.merges_calls {
            builder.jump(exit, ENTRY, 1);
        }
        let mut graph = builder.graph;
        graph.ends.push(exit);
        graph.jumps.sort_by_key(|jump| jump.from);
        graph
    }
}

struct Builder<'a> {
    module: &'a Module,
    describer: Describer<'a>,
    tracing: Tracing,
    graph: Graph,
    state: State,
    statement_start: usize,
    /// The loops around the current statement, the innermost last.
    loops: Vec<OpenLoop>,
    /// The states that return or raise.
    exits: Vec<State>,
}

struct OpenLoop {
    /// The state that `continue` leads to.
    top: State,
    /// The states that `break` out of the loop.
    breaks: Vec<State>,
}

impl Builder<'_> {
    /// Moves to a new state, to which nothing leads yet, and returns the previous state.
    fn leave(&mut self) -> State {
        self.graph.n_states += 1;
        std::mem::replace(&mut self.state, self.graph.n_states - 1)
    }

    fn jump(&mut self, from: State, to: State, penalty: Penalty) {
        self.graph.has_loop |= to <= from;
        self.graph.jumps.push(Jump { from, to, penalty });
    }

    /// Moves to a new state, to which the current state and `others` lead.
    fn join(&mut self, others: impl IntoIterator<Item = State>) -> State {
        let current = self.leave();
        for from in others.into_iter().chain([current]) {
            self.jump(from, self.state, 0);
        }
        self.state
    }

    /// Starts a branch at `fork`, and gives the state where the previous branch ended.
    fn branch(&mut self, fork: State) -> State {
        let ended = self.leave();
        self.jump(fork, self.state, 0);
        ended
    }

    fn optionally(&mut self, body: impl FnOnce(&mut Self)) {
        let fork = self.state;
        body(self);
        self.join([fork]);
    }

    fn point(&mut self, emitter: Emitter, range: TextRange) {
        self.point_on_line_of(emitter, range, range.start);
    }

    fn point_on_line_of(&mut self, emitter: Emitter, range: TextRange, offset: usize) {
        let from = self.leave();
        self.jump(from, self.state, emitter.silence(self.tracing.traces_calls));
        // Python may report a test or a loop's step on the line of its keyword.
        let is_control = matches!(
            emitter,
            Emitter::Truth { .. } | Emitter::Next | Emitter::Protocol
        );
        let start = if is_control {
            self.statement_start
        } else {
            range.start
        };
        let [first_line, last_line, own_line] =
            [start, range.end, offset].map(|at| self.module.line(at));
        self.graph.points.push(Point {
            from,
            to: self.state,
            emitter,
            range,
            first_line,
            last_line,
            own_line,
        });
    }

    fn block(&mut self, statements: &[Stmt]) {
        let outer = self.statement_start;
        for statement in statements {
            self.statement_start = statement.range.start;
            self.statement(statement);
        }
        self.statement_start = outer;
    }

    fn statement(&mut self, statement: &Stmt) {
        match &statement.kind {
            StmtKind::Expr(expr) => self.expression(expr),
            StmtKind::Assign { targets, value } => {
                self.expression(value);
                for target in targets {
                    self.store(target);
                }
            }
            StmtKind::Update {
                target,
                operator,
                value,
            } => {
                self.expressions([target, value]);
                let emitter = self.describer.operator(
                    binary_names(*operator),
                    &[target, value],
                    statement.range,
                    true,
                );
                self.point(emitter, statement.range);
                if let ExprKind::Subscript { base, indices } = &target.kind {
                    self.indexing(base, indices, target.range, true);
                }
            }
            StmtKind::Return(value) => {
                self.expressions(value);
                let returned = self.leave();
                self.exits.push(returned);
            }
            StmtKind::Raise(parts) => self.raise(parts),
            // `python -O` drops the whole statement.
            StmtKind::Assert { test, .. } => self.optionally(|this| this.test(test)),
            StmtKind::If {
                branches,
                otherwise,
            } => {
                let mut ends = Vec::new();
                for (test, body) in branches {
                    self.test(test);
                    let fork = self.state;
                    self.block(body);
                    ends.push(self.branch(fork));
                }
                self.block(otherwise);
                self.join(ends);
            }
            StmtKind::Loop {
                target,
                head,
                body,
                otherwise,
            } => self.looping(target.as_ref(), head, body, otherwise),
            StmtKind::With { items, body } => {
                for (manager, _) in items {
                    self.expression(manager);
                    self.point(Emitter::Protocol, manager.range);
                }
                self.guarded(
                    |this| this.block(body),
                    |this| {
                        for (manager, _) in items.iter().rev() {
                            this.point(Emitter::Protocol, manager.range);
                        }
                    },
                );
            }
            StmtKind::Try {
                body,
                handlers,
                otherwise,
                finally,
            } => {
                self.guarded(
                    |this| this.attempt(body, handlers, otherwise),
                    |this| this.block(finally),
                );
            }
            StmtKind::Match { subject, cases } => {
                self.expression(subject);
                self.clauses(self.state, cases);
            }
            StmtKind::Break => {
                let left = self.leave();
                if let Some(innermost) = self.loops.last_mut() {
                    innermost.breaks.push(left);
                }
            }
            StmtKind::Continue => {
                let left = self.leave();
                if let Some(innermost) = self.loops.last() {
                    self.jump(left, innermost.top, 0);
                }
            }
            StmtKind::Delete(_) | StmtKind::Define(_) | StmtKind::Inert => {}
        }
    }

    fn raise(&mut self, parts: &[Expr]) {
        self.expressions(parts);
        let from = self.leave();
        self.jump(from, self.state, RAISING);
        let raised = self.leave();
        self.exits.push(raised);
    }

    /// Adds a `for` loop, or a `while` loop if there is no `target`.
    fn looping(&mut self, target: Option<&Expr>, head: &Expr, body: &[Stmt], otherwise: &[Stmt]) {
        if target.is_some() {
            self.expression(head);
        }
        let top = self.join([]);
        match target {
            Some(_) => self.point(Emitter::Next, head.range),
            None => self.test(head),
        }
        let fork = self.state;
        self.loops.push(OpenLoop {
            top,
            breaks: Vec::new(),
        });
        if let Some(target) = target {
            self.store(target);
        }
        self.block(body);
        let bottom = self.branch(fork);
        self.jump(bottom, top, 0);
        let breaks = self
            .loops
            .pop()
            .map(|closed| closed.breaks)
            .unwrap_or_default();
        self.block(otherwise);
        self.join(breaks);
    }

    /// Adds a `try` statement, without its `finally`.
    fn attempt(&mut self, body: &[Stmt], handlers: &[Clause], otherwise: &[Stmt]) {
        let first = self.join([]);
        self.block(body);
        let last = self.state;
        self.block(otherwise);
        let finished = self.leave();
        let thrown = self.state;
        // An exception may be raised anywhere in the body.
        for from in first..=last {
            self.jump(from, thrown, RAISING);
        }
        self.branch(finished);
        self.clauses(thrown, handlers);
    }

    /// Adds a choice between paths. Either one of `clauses` runs, starting from `fork`, or
    /// execution continues from the current state.
    fn clauses(&mut self, fork: State, clauses: &[Clause]) {
        let mut ends = Vec::new();
        for clause in clauses {
            ends.push(self.branch(fork));
            self.expressions(&clause.tests);
            self.block(&clause.body);
        }
        self.join(ends);
    }

    /// Adds `body` and then `cleanup`, which also runs when `body` returns or raises.
    fn guarded(&mut self, body: impl FnOnce(&mut Self), cleanup: impl FnOnce(&mut Self)) {
        let n_exits = self.exits.len();
        body(self);
        let exits = self.exits.split_off(n_exits);
        let may_exit = !exits.is_empty();
        self.join(exits);
        cleanup(self);
        if may_exit {
            self.exits.push(self.state);
        }
    }

    fn store(&mut self, target: &Expr) {
        match &target.kind {
            ExprKind::Subscript { base, indices } => {
                self.expression(base);
                self.expressions(indices);
                self.indexing(base, indices, target.range, true);
            }
            ExprKind::Sequence(items) => {
                self.point(Emitter::Protocol, target.range);
                for item in items {
                    self.store(item);
                }
            }
            ExprKind::Attribute { base, name } => {
                self.expression(base);
                self.point(
                    Emitter::Attribute {
                        name: name.clone(),
                        is_registered: false,
                    },
                    target.range,
                );
            }
            _ => {}
        }
    }

    /// Adds an expression whose truth Python then tests.
    fn test(&mut self, test: &Expr) {
        self.expression(test);
        let is_tested_inside = matches!(
            test.kind,
            ExprKind::Unary {
                operator: UnaryOperator::Not,
                ..
            }
        );
        let on = self.describer.tensorness(test);
        if on != Tensorness::NotTensor && !is_tested_inside {
            self.point(Emitter::Truth { on }, test.range);
        }
    }

    fn expressions<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) {
        for expr in exprs {
            self.expression(expr);
        }
    }

    fn expression(&mut self, expr: &Expr) {
        match &expr.kind {
            ExprKind::Attribute { base, name } => {
                self.expression(base);
                if let Some(emitter) = self.describer.attribute(expr, base, name) {
                    self.point_on_line_of(emitter, expr.range, expr.range.end);
                }
            }
            ExprKind::Call { callee, arguments } => {
                self.expression(callee);
                self.expressions(arguments.iter().map(|argument| &argument.value));
                let is_method = matches!(callee.kind, ExprKind::Attribute { .. });
                let offset = if is_method {
                    callee.range.end
                } else {
                    expr.range.start
                };
                self.point_on_line_of(self.describer.call(callee, arguments), expr.range, offset);
            }
            ExprKind::Subscript { base, indices } => {
                self.expression(base);
                self.expressions(indices);
                self.indexing(base, indices, expr.range, false);
            }
            ExprKind::Binary {
                operator,
                left,
                right,
            } => {
                self.expressions([&**left, right]);
                self.point(
                    self.describer.operator(
                        binary_names(*operator),
                        &[left, right],
                        expr.range,
                        false,
                    ),
                    expr.range,
                );
            }
            ExprKind::Unary { operator, operand } => self.unary(*operator, operand, expr.range),
            ExprKind::Compare { first, rest } => {
                self.expression(first);
                let mut left = &**first;
                let mut forks = Vec::new();
                for (position, (comparison, right)) in rest.iter().enumerate() {
                    // A chain like `a < b < c` stops at the first comparison that fails.
                    if position > 0 {
                        forks.push(self.state);
                    }
                    self.expression(right);
                    let names = comparison_names(
                        *comparison,
                        self.describer.tensorness(left) != Tensorness::Tensor,
                    );
                    if !names.is_empty() {
                        self.point(
                            self.describer
                                .operator(names, &[left, right], expr.range, false),
                            expr.range,
                        );
                    }
                    left = right;
                }
                self.join(forks);
            }
            ExprKind::Logical { left, right } => {
                self.test(left);
                self.optionally(|this| this.expression(right));
            }
            ExprKind::Conditional {
                test,
                then,
                otherwise,
            } => {
                self.test(test);
                let fork = self.state;
                self.expression(then);
                let ended = self.branch(fork);
                self.expression(otherwise);
                self.join([ended]);
            }
            ExprKind::Comprehension { function, iterable } => {
                self.comprehension(*function, iterable, expr.range)
            }
            ExprKind::Yield(parts) => {
                self.expressions(parts);
                self.point(Emitter::Protocol, expr.range);
                // The profiler records each resumption of a generator as a frame of its own.
                self.graph.ends.push(self.state);
                self.graph.starts.push(self.state);
            }
            ExprKind::Str(parts) if !parts.is_empty() => {
                self.expressions(parts);
                self.point(Emitter::Protocol, expr.range);
            }
            ExprKind::Starred(inner) => {
                self.expression(inner);
                self.point(Emitter::Protocol, inner.range);
            }
            ExprKind::Walrus { value, .. } => self.expression(value),
            ExprKind::Slice(parts) | ExprKind::Sequence(parts) | ExprKind::Other(parts) => {
                self.expressions(parts)
            }
            _ => {}
        }
    }

    fn unary(&mut self, operator: UnaryOperator, operand: &Expr, range: TextRange) {
        let names: &[_] = match operator {
            UnaryOperator::Not => return self.test(operand),
            _ if matches!(operand.kind, ExprKind::Int(_) | ExprKind::Float(_)) => return,
            UnaryOperator::Plus => &["positive", "pos"],
            UnaryOperator::Minus => &["neg"],
            UnaryOperator::Invert => &["bitwise_not", "invert"],
        };
        self.expression(operand);
        self.point(
            self.describer.operator(names, &[operand], range, false),
            range,
        );
    }

    fn indexing(&mut self, base: &Expr, indices: &[Expr], range: TextRange, is_store: bool) {
        let on = self.describer.tensorness(base);
        let indices: Vec<_> = indices
            .iter()
            .filter_map(|index| self.describer.index(index))
            .collect();
        let fork = self.state;
        for &index in &indices {
            self.point(Emitter::Index { index, on }, range);
        }
        self.point(
            Emitter::IndexEnd {
                is_store,
                has_unknown_index: indices.contains(&Index::Unknown),
                on,
            },
            range,
        );
        if is_store {
            // Storing in a tensor always ends in an operator, whereas storing in a list leaves no
            // event at all.
            self.jump(
                fork,
                self.state,
                if on == Tensorness::Tensor { 8 } else { 0 },
            );
        } else if !indices
            .iter()
            .any(|index| matches!(index, Index::NewAxis | Index::Integer))
        {
            let indexed = self.branch(fork);
            self.point(Emitter::Alias { on }, range);
            self.join([indexed]);
        }
    }

    fn comprehension(&mut self, function: FunctionId, iterable: &Expr, range: TextRange) {
        self.expression(iterable);
        self.point(Emitter::Protocol, iterable.range);
        let comprehension = self.module.function(function);
        if comprehension.is_generator {
            return;
        }
        // Before Python 3.12 a comprehension has a frame of its own. Since then it runs in the
        // frame around it. The graph allows both.
        let fork = self.state;
        self.point(Emitter::Comprehension, range);
        let in_own_frame = self.branch(fork);
        let outer = std::mem::replace(&mut self.describer, Describer::new(self.module, function));
        self.block(&comprehension.body);
        self.describer = outer;
        self.join([in_own_frame]);
    }
}

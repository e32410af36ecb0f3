//! Walks a function's statements, keeping track of which binding each variable has.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use itertools::Itertools;

use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{BinaryOperator, Clause, Expr, ExprKind, Stmt, StmtKind};
use hotfuse_syntax::{FunctionId, FunctionKind, Module};

use super::flags::{is_bookkeeping, raises};
use super::forking::Branches;
use super::index::Indexes;
use super::inline::{Frame, Sources};
use super::paths::{Path, Route, Visit};
use super::{Binding, BlockId, Changes, Effect, EffectKind, Flow, Form, Op, Read, Value, ValueId};

/// Gives access to the rest of the project: the other files, and what they change in this file.
#[derive(Clone, Copy)]
pub(super) struct Outside<'a> {
    pub(super) sources: &'a dyn Sources,
    pub(super) changes: &'a dyn Changes,
}

pub(super) fn flow<'a>(
    module: &'a Module,
    id: FunctionId,
    outside: Option<Outside<'a>>,
    path: Option<&'a Path>,
) -> Flow {
    let function = module.function(id);
    let flow = Flow {
        function: id,
        values: Vec::new(),
        bindings: Vec::new(),
        reads: Vec::new(),
        effects: Vec::new(),
        escaping: function.scope.shared.clone(),
        blocks: vec![BlockId::default()],
        by_range: HashMap::default(),
        stores: Vec::new(),
        lengths: HashMap::default(),
        inlined_calls: Vec::new(),
        forks: Vec::new(),
        route: Route::default(),
        indexes: Indexes::default(),
    };
    let mut builder = Builder {
        module,
        outside,
        path,
        flow,
        variables: HashMap::default(),
        shadowed: Vec::new(),
        block: BlockId::default(),
        statement: function.header,
        helpers: Vec::new(),
        exposes_all: false,
        is_conditional: false,
        has_left: false,
    };
    for (position, parameter) in function.parameters.iter().enumerate() {
        let value = builder.implied(Op::Parameter(position));
        builder.bind(&parameter.name, value, None);
    }
    builder.statements(&function.body);
    let mut flow = builder.flow;
    if builder.exposes_all || function.kind == FunctionKind::Module {
        flow.escaping
            .extend(flow.bindings.iter().map(|binding| binding.name.clone()));
    }
    flow
}

/// The variables that a block assigned, with their last bindings. The variables are ordered so that
/// equal source gives an equal graph.
type Assigned = BTreeMap<String, usize>;

pub(super) struct Builder<'a> {
    pub(super) module: &'a Module,
    /// The rest of the project. If this is `None`, submodules and imported functions stay
    /// unresolved.
    pub(super) outside: Option<Outside<'a>>,
    /// The path that the flow follows, if it follows one.
    pub(super) path: Option<&'a Path>,
    pub(super) flow: Flow,
    /// The binding in force for each variable.
    variables: HashMap<String, usize>,
    /// For each binding, the earlier binding that it replaced. Leaving a block restores the
    /// replaced bindings.
    shadowed: Vec<Option<usize>>,
    pub(super) block: BlockId,
    pub(super) statement: TextRange,
    /// The helpers being inlined, innermost last.
    pub(super) helpers: Vec<Frame<'a>>,
    /// Whether the function calls `locals()` or `eval`, which can read any variable.
    pub(super) exposes_all: bool,
    pub(super) is_conditional: bool,
    /// Whether the path has left the current block, so that the rest of the block never runs.
    has_left: bool,
}

impl<'a> Builder<'a> {
    pub(super) fn push(&mut self, op: Op, range: TextRange) -> ValueId {
        let (form, range) = match self.helpers.last() {
            None => (Form::Expression, range),
            Some(frame) if std::ptr::eq(frame.module, self.module) => {
                (Form::Inlined(frame.function), range)
            }
            Some(_) => (Form::Foreign, TextRange::empty(self.statement.start)),
        };
        let n_effects_before = self.flow.effects.len();
        self.flow.values.push(Value {
            op,
            range,
            form,
            block: self.block,
            statement: self.statement,
            is_torch: false,
            layer: None,
            globals: Vec::new(),
            n_effects_before,
            is_in_place: false,
            is_conditional: self.is_conditional,
        });
        ValueId(self.flow.values.len() - 1)
    }

    /// Pushes `op`. If `op` is a number, it was folded from `operands`, and inherits their globals.
    pub(super) fn push_folded(
        &mut self,
        op: Op,
        operands: &[ValueId],
        range: TextRange,
    ) -> ValueId {
        let id = self.push(op, range);
        if self.flow.number(id).is_some() {
            let globals = operands
                .iter()
                .flat_map(|&operand| &self.flow.value(operand).globals);
            self.flow.values[id.0].globals = globals.cloned().collect();
        }
        id
    }

    /// Pushes a step that has no source of its own.
    pub(super) fn implied(&mut self, op: Op) -> ValueId {
        let id = self.push(op, TextRange::empty(self.statement.start));
        self.flow.values[id.0].form = Form::Implied;
        id
    }

    /// Evaluates an expression that a condition may skip, and marks its values as conditional.
    pub(super) fn evaluate_arm(&mut self, expr: &'a Expr) -> ValueId {
        let outer = std::mem::replace(&mut self.is_conditional, true);
        let value = self.evaluate(expr);
        self.is_conditional = outer;
        value
    }

    pub(super) fn effect(&mut self, kind: EffectKind, range: TextRange) {
        self.flow.effects.push(Effect {
            kind,
            range,
            before: ValueId(self.flow.values.len()),
        });
    }

    pub(super) fn bind(
        &mut self,
        name: &str,
        value: ValueId,
        statement: Option<TextRange>,
    ) -> usize {
        let before = ValueId(self.flow.values.len());
        self.flow.bindings.push(Binding {
            name: name.to_owned(),
            value,
            block: self.block,
            statement,
            merges: Vec::new(),
            before,
        });
        let binding = self.flow.bindings.len() - 1;
        let shadowed = self.variables.insert(name.to_owned(), binding);
        self.shadowed.push(shadowed);
        binding
    }

    pub(super) fn read(&mut self, name: &str, range: TextRange) -> Option<ValueId> {
        let binding = *self.variables.get(name)?;
        self.flow.reads.push(Read { binding, range });
        Some(self.flow.bindings[binding].value)
    }

    /// Notes that the code in `range` may run at any later time, and read every variable that it
    /// names.
    pub(super) fn capture(&mut self, range: TextRange) {
        if self.flow.function != FunctionId::MODULE && self.helpers.is_empty() {
            self.flow
                .escaping
                .extend(self.module.names(range).map(str::to_owned));
        }
    }

    fn statements(&mut self, statements: &'a [Stmt]) {
        for statement in statements {
            if self.has_left {
                break;
            }
            // Cells run in any order, so one cell knows nothing of what another has assigned.
            if self.scope().0.starts_cell(statement.range.start) {
                self.variables.clear();
            }
            self.statement = statement.range;
            let first = self.next_value();
            self.flow.route.visits.push(Visit {
                statement: statement.range,
                first_value: first,
                n_bindings: self.flow.bindings.len(),
            });
            if !is_bookkeeping(statement) {
                self.statement_kind(statement);
            } else if self.path.is_some() {
                self.flow.route.skipped.push(statement.range);
            } else {
                self.statement_kind(statement);
                self.note_bookkeeping(statement.range, first);
            }
        }
    }

    fn statement_kind(&mut self, statement: &'a Stmt) {
        match &statement.kind {
            StmtKind::Expr(expr) => self.expression_statement(expr),
            StmtKind::Assign { targets, value } => {
                let value = self.evaluate(value);
                for target in targets {
                    self.assign(
                        target,
                        value,
                        (targets.len() == 1).then_some(statement.range),
                    );
                }
            }
            StmtKind::Update {
                target,
                operator,
                value,
            } => self.update(target, *operator, value),
            StmtKind::Return(value) => {
                self.evaluate_all(value);
            }
            StmtKind::Raise(parts) => {
                self.evaluate_all(parts);
            }
            StmtKind::Assert { test, message } => {
                self.evaluate_all(std::iter::once(test).chain(message));
            }
            StmtKind::Delete(targets) => {
                self.evaluate_all(targets);
                let unbound = self.implied(Op::Unknown(Vec::new()));
                for target in targets {
                    self.assign(target, unbound, None);
                }
            }
            StmtKind::If {
                branches,
                otherwise,
            } => self.if_statement(branches, otherwise),
            StmtKind::Loop {
                target,
                head,
                body,
                otherwise,
            } => {
                self.loop_statement(target.as_ref(), head, body, statement.range);
                self.optional(|this| this.statements(otherwise));
            }
            StmtKind::With { items, body } => {
                for (manager, target) in items {
                    let manager_value = self.evaluate(manager);
                    let entered = self.implied(Op::Unknown(vec![manager_value]));
                    self.effect(EffectKind::Opaque, manager.range);
                    if let Some(target) = target {
                        self.assign(target, entered, None);
                    }
                }
                let assigned = self.branch(|this| this.statements(body));
                self.join(&[assigned]);
                self.effect(EffectKind::Opaque, statement.range);
            }
            StmtKind::Try {
                body,
                handlers,
                otherwise,
                finally,
            } => {
                self.optional(|this| this.statements(body));
                for handler in handlers {
                    self.clause(handler);
                }
                self.optional(|this| this.statements(otherwise));
                self.statements(finally);
            }
            StmtKind::Match { subject, cases } => {
                self.evaluate(subject);
                for case in cases {
                    self.clause(case);
                }
            }
            StmtKind::Define(name) => {
                self.capture(statement.range);
                self.rebind_if_variable(name);
            }
            StmtKind::Inert => {
                let scope = &self.module.function(self.flow.function).scope;
                // An import binds names.
                for name in scope.bound_within(statement.range) {
                    self.rebind_if_variable(name);
                }
            }
            StmtKind::Break | StmtKind::Continue => {}
        }
    }

    fn expression_statement(&mut self, expr: &'a Expr) {
        let n_effects = self.flow.effects.len();
        let value = self.evaluate(expr);
        if let Some(name) = changed_in_place(expr)
            && self.variables.contains_key(name)
            && matches!(self.flow.op(value), Op::Cast(..))
        {
            self.flow.values[value.0].form = Form::Statement(name.to_owned());
            self.bind(name, value, Some(self.statement));
        }
        // A call whose result is dropped is made for its effect, which may be anything.
        let is_call = |effect: &Effect| matches!(effect.kind, EffectKind::Call(_));
        if self.flow.effects[n_effects..].iter().any(is_call) {
            self.effect(EffectKind::Opaque, expr.range);
        }
    }

    /// Binds `name` to an unknown value if `name` is already a variable. Other definitions and
    /// imports need no binding, because they resolve through the scope.
    fn rebind_if_variable(&mut self, name: &str) {
        if self.variables.contains_key(name) {
            self.bind_unknown(name);
        }
    }

    pub(super) fn bind_unknown(&mut self, name: &str) {
        let value = self.implied(Op::Unknown(Vec::new()));
        self.bind(name, value, None);
    }

    fn assign(&mut self, target: &'a Expr, value: ValueId, statement: Option<TextRange>) {
        match &target.kind {
            ExprKind::Name(name) => {
                self.bind(name, value, statement);
            }
            ExprKind::Sequence(items) => {
                let statement = statement.filter(|_| is_variables(target));
                for (item, part) in items.iter().zip(self.unpack(value, items)) {
                    self.assign(item, part, statement);
                }
            }
            ExprKind::Starred(inner) => {
                let rest = self.implied(Op::Container(vec![value]));
                self.assign(inner, rest, None);
            }
            _ => {
                let place = self.evaluate(target);
                if let Op::Attribute(owner, name) = self.flow.op(place)
                    && *self.flow.op(*owner) == Op::Parameter(0)
                {
                    self.flow.stores.push((name.clone(), value));
                }
                let changed = self
                    .flow
                    .op(place)
                    .operands()
                    .first()
                    .copied()
                    .unwrap_or(place);
                self.effect(
                    EffectKind::Mutation {
                        target: changed,
                        result: None,
                    },
                    self.statement,
                );
            }
        }
    }

    pub(super) fn unpack(&mut self, value: ValueId, targets: &[Expr]) -> Vec<ValueId> {
        let is_starred = targets
            .iter()
            .any(|target| matches!(target.kind, ExprKind::Starred(_)));
        let mut part = |position: usize| match self.flow.op(value) {
            _ if is_starred => self.implied(Op::Item(value)),
            Op::Sequence(parts) if parts.len() == targets.len() => parts[position],
            _ => {
                let position = self.implied(Op::Int(position as f64));
                self.implied(Op::Index(value, vec![position]))
            }
        };
        let parts = (0..targets.len()).map(&mut part).collect();
        if !is_starred {
            self.flow.lengths.insert(value, targets.len());
        }
        parts
    }

    fn update(&mut self, target: &'a Expr, operator: BinaryOperator, operand: &'a Expr) {
        let old = self.evaluate(target);
        let operand = self.evaluate(operand);
        let result = self.in_place(Op::Binary(operator, old, operand), old, self.statement);
        if let ExprKind::Name(name) = &target.kind {
            self.flow.values[result.0].form = Form::Statement(name.clone());
            self.bind(name, result, Some(self.statement));
        } else {
            self.flow.values[result.0].form = Form::Implied;
            self.assign(target, result, None);
        }
    }

    fn if_statement(&mut self, branches: &'a Branches, otherwise: &'a [Stmt]) {
        if let Some(block) = self.chosen_block(branches, otherwise) {
            self.statements(block);
            self.has_left |= block.last().is_some_and(leaves_its_block);
            return;
        }
        let statement = self.statement;
        let first = self.next_value();
        self.every_arm(branches, otherwise);
        // An `if` that only raises is noted as bookkeeping afterwards, without arms.
        if !matches!((branches, otherwise), ([(_, body)], []) if body.len() == 1 && raises(body)) {
            self.note_if(statement, statement, (branches, otherwise), first);
        }
    }

    fn every_arm(&mut self, branches: &'a Branches, otherwise: &'a [Stmt]) {
        let is_on_path = self.path.is_some();
        let is_plain = |inner| only_assigns(inner) || is_on_path && is_bookkeeping(inner);
        if let [(test, body)] = branches
            && (otherwise.is_empty() || is_on_path)
            && let Some(last) = otherwise.last().or(body.last())
            && body.iter().chain(otherwise).all(is_plain)
        {
            let statement = TextRange::new(self.statement.start, last.range.end);
            if !self.module.text()[statement].contains(":=") {
                return self.conditional_assignment(test, [body, otherwise], statement);
            }
        }
        let statement = self.statement;
        let mut assigned = Vec::new();
        for (test, body) in branches {
            self.statement = statement;
            self.evaluate(test);
            assigned.push(self.branch(|this| this.statements(body)));
        }
        assigned.push(self.branch(|this| this.statements(otherwise)));
        self.join(&assigned);
    }

    /// Reads `if test: x = value` as `x = value if test else x`, for each variable that one of the
    /// two `arms` assigns.
    fn conditional_assignment(
        &mut self,
        test: &'a Expr,
        arms: [&'a [Stmt]; 2],
        statement: TextRange,
    ) {
        let test = self.evaluate(test);
        let assigned = arms.map(|arm| self.branch(|this| this.statements(arm)));
        self.statement = statement;
        let names: BTreeSet<_> = assigned.iter().flat_map(Assigned::keys).collect();
        for &name in &names {
            let before = self.variables.get(name);
            let sources = assigned
                .iter()
                .rev()
                .filter_map(|arm| arm.get(name).or(before));
            let sources = sources.copied().collect_vec();
            let mut value = self.flow.bindings[sources[0]].value;
            if let [_, new] = sources[..] {
                let op = Op::Select {
                    test,
                    then: self.flow.bindings[new].value,
                    otherwise: value,
                };
                value = self.push(op, statement);
                self.flow.values[value.0].form = if names.len() == 1 {
                    Form::Statement(name.clone())
                } else {
                    Form::Implied
                };
            }
            let binding = self.bind(name, value, Some(statement));
            self.flow.bindings[binding].merges = sources;
        }
    }

    fn loop_statement(
        &mut self,
        target: Option<&'a Expr>,
        head: &'a Expr,
        body: &'a [Stmt],
        range: TextRange,
    ) {
        let iterable = target.map(|_| self.evaluate(head));
        let carried = self
            .module
            .function(self.flow.function)
            .scope
            .bound_within(range);
        let tops: Vec<_> = carried
            .into_iter()
            .map(|name| self.merge_at_loop_top(name))
            .collect();
        let first_inside = self.flow.bindings.len();
        self.optional(|this| {
            match target.zip(iterable) {
                Some((target, iterable)) => {
                    let item = this.implied(Op::Item(iterable));
                    this.assign(target, item, None);
                }
                None => {
                    this.evaluate(head);
                }
            }
            this.statements(body);
        });
        let mut inside = self.bindings_since(first_inside);
        for top in tops {
            let top = &mut self.flow.bindings[top];
            top.merges
                .extend(inside.remove(&top.name).unwrap_or_default());
        }
    }

    fn clause(&mut self, clause: &'a Clause) {
        self.optional(|this| {
            for name in &clause.names {
                this.read(name, this.statement);
                this.bind_unknown(name);
            }
            this.evaluate_all(&clause.tests);
            this.statements(&clause.body);
        });
    }

    /// Runs `body` in a block of its own, and then restores the variables that it assigned.
    fn branch(&mut self, body: impl FnOnce(&mut Self)) -> Assigned {
        let outer = self.block;
        let first_inside = self.flow.bindings.len();
        self.block = BlockId(self.flow.blocks.len());
        self.flow.blocks.push(outer);
        body(self);
        self.block = outer;
        self.has_left = false;

        let mut assigned = Assigned::new();
        for index in (first_inside..self.flow.bindings.len()).rev() {
            let name = &self.flow.bindings[index].name;
            // The bindings of inner blocks are undone already, so this loop skips them.
            if self.variables.get(name) != Some(&index) {
                continue;
            }
            assigned.entry(name.clone()).or_insert(index);
            match self.shadowed[index] {
                Some(earlier) => self.variables.insert(name.clone(), earlier),
                None => self.variables.remove(name),
            };
        }
        assigned
    }

    /// Runs code that may be skipped, or left at any point: a loop's body, or a block that can
    /// raise.
    fn optional(&mut self, body: impl FnOnce(&mut Self)) {
        let first_inside = self.flow.bindings.len();
        let assigned = self.branch(body);
        let mut inside = self.bindings_since(first_inside);
        for name in assigned.keys() {
            let mut sources = inside.remove(name).unwrap_or_default();
            sources.extend(self.variables.get(name));
            self.merge(name, sources);
        }
    }

    /// Each variable's bindings from index `first` on. A `break` or an exception may leave any of
    /// these bindings in force.
    fn bindings_since(&self, first: usize) -> HashMap<String, Vec<usize>> {
        let mut by_name: HashMap<_, Vec<_>> = HashMap::default();
        for (index, binding) in self.flow.bindings.iter().enumerate().skip(first) {
            by_name.entry(binding.name.clone()).or_default().push(index);
        }
        by_name
    }

    /// Merges the variables after `branches`, of which exactly one runs.
    fn join(&mut self, branches: &[Assigned]) {
        let names: BTreeSet<_> = branches.iter().flat_map(Assigned::keys).collect();
        for name in names {
            let before = self.variables.get(name);
            let sources = branches
                .iter()
                .filter_map(|assigned| assigned.get(name).or(before));
            let sources = sources.copied().dedup().collect();
            self.merge(name, sources);
        }
    }

    /// Binds `name` to whichever of the bindings `sources` is in force.
    fn merge(&mut self, name: &str, sources: Vec<usize>) {
        let values: Vec<_> = sources
            .iter()
            .map(|&source| self.flow.bindings[source].value)
            .collect();
        let value = match values[..] {
            [only] => only,
            _ => self.implied(Op::Merge(values)),
        };
        let binding = self.bind(name, value, None);
        self.flow.bindings[binding].merges = sources;
    }

    /// Binds a variable that a loop assigns to its value at the top of each round. The caller adds
    /// the bindings in the loop's body to the merges.
    fn merge_at_loop_top(&mut self, name: &str) -> usize {
        let before = self.variables.get(name).copied();
        let first_round = before.map(|binding| self.flow.bindings[binding].value);
        let value = self.implied(Op::Merge(Vec::from_iter(first_round)));
        let binding = self.bind(name, value, None);
        self.flow.bindings[binding].merges.extend(before);
        binding
    }
}

pub(super) fn leaves_its_block(statement: &Stmt) -> bool {
    matches!(
        statement.kind,
        StmtKind::Break | StmtKind::Continue | StmtKind::Raise(_) | StmtKind::Return(_)
    )
}

fn only_assigns(statement: &Stmt) -> bool {
    match &statement.kind {
        StmtKind::Assign { targets, .. } => targets.iter().all(is_variables),
        StmtKind::Update { target, .. } => is_variables(target),
        StmtKind::Expr(expr) => changed_in_place(expr).is_some(),
        _ => false,
    }
}

pub(super) fn is_variables(target: &Expr) -> bool {
    match &target.kind {
        ExprKind::Sequence(items) => items.iter().all(is_variables),
        kind => matches!(kind, ExprKind::Name(_)),
    }
}

/// The variable that a chain of in-place methods changes: `x` for `x.mul_(a).add_(b)`.
pub(super) fn changed_in_place(call: &Expr) -> Option<&str> {
    let ExprKind::Call { callee, .. } = &call.kind else {
        return None;
    };
    match &callee.kind {
        ExprKind::Attribute { base, name } if name.ends_with('_') => match &base.kind {
            ExprKind::Name(variable) => Some(variable),
            _ => changed_in_place(base),
        },
        _ => None,
    }
}

//! Follows variables through statements, and records stores and writes.

use foldhash::HashMap;
use hotfuse_syntax::ast::{Expr, ExprKind, Stmt, StmtKind};
use hotfuse_syntax::{FunctionKind, TextRange};
use itertools::Itertools;

use super::builder::Builder;
use super::{Node, NodeId, Store};
use crate::link::Use;
use crate::mode::Mode;

type Variables<'a> = HashMap<&'a str, NodeId>;

impl<'a> Builder<'a> {
    pub(super) fn statements(&mut self, statements: &'a [Stmt]) {
        for statement in statements {
            // Cells run in any order, so a name may hold what any cell assigns to it.
            if self.module.starts_cell(statement.range.start) {
                self.variables.clear();
            }
            self.line = self.module.line(statement.range.start);
            self.statement(statement);
        }
    }

    fn statement(&mut self, statement: &'a Stmt) {
        match &statement.kind {
            StmtKind::Expr(expr) => {
                let value = self.evaluate(expr);
                if self.module.function(self.function).kind == FunctionKind::Comprehension {
                    self.returned.push(value);
                }
            }
            StmtKind::Assign { targets, value } => {
                for target in targets {
                    self.assignment(target, value);
                }
            }
            StmtKind::Update { target, value, .. } => self.update(target, value),
            StmtKind::Return(value) => {
                let values = self.evaluate_all(value);
                self.returned.extend(values);
            }
            StmtKind::Raise(parts) => {
                self.evaluate_all(parts);
            }
            // A comparison in an assertion changes no result, so its rounding is ignored.
            StmtKind::Assert { test, .. } => {
                let n_uses = self.summary.uses.len();
                self.evaluate(test);
                let inside = self.summary.uses.split_off(n_uses);
                self.summary.uses.extend(
                    inside
                        .into_iter()
                        .filter(|found| found.kind != Use::Rounding),
                );
            }
            StmtKind::Delete(targets) => {
                for target in targets
                    .iter()
                    .filter(|target| matches!(target.kind, ExprKind::Attribute { .. }))
                {
                    self.assign(target, NodeId::UNKNOWN);
                }
            }
            StmtKind::If {
                branches,
                otherwise,
            } => {
                let mut outcomes = Vec::new();
                for (test, body) in branches {
                    self.evaluate(test);
                    outcomes.push(self.branch(Some(test), body));
                }
                outcomes.push(self.branch(None, otherwise));
                self.join(outcomes);
            }
            StmtKind::Loop {
                target,
                head,
                body,
                otherwise,
            } => {
                let n_outer = self.walked_keys.len();
                self.walked_keys.extend(
                    target
                        .as_ref()
                        .and_then(|target| self.walked_key(target, head)),
                );
                self.loop_statement(target.as_ref(), head, body, statement.range);
                self.walked_keys.truncate(n_outer);
                self.optional(otherwise);
            }
            StmtKind::With { items, body } => {
                for (manager, target) in items {
                    let entered = self.evaluate(manager);
                    if let Some(target) = target {
                        self.assign(target, entered);
                    }
                }
                self.statements(body);
            }
            StmtKind::Try {
                body,
                handlers,
                otherwise,
                finally,
            } => {
                self.optional(body);
                for handler in handlers {
                    self.optional(&handler.body);
                }
                self.optional(otherwise);
                self.statements(finally);
            }
            StmtKind::Match { subject, cases } => {
                let subject = self.evaluate(subject);
                for case in cases {
                    for name in &case.names {
                        self.bind(name, subject);
                    }
                    self.optional(&case.body);
                }
            }
            // Without a current binding, the name stands for all its bindings, including this
            // definition.
            StmtKind::Define(name) => {
                self.variables.remove(name.as_str());
            }
            StmtKind::Break | StmtKind::Continue | StmtKind::Inert => {}
        }
    }

    fn assignment(&mut self, target: &'a Expr, value: &'a Expr) {
        match (&target.kind, &value.kind) {
            (ExprKind::Sequence(targets), ExprKind::Sequence(values))
                if targets.len() == values.len() =>
            {
                let values = self.evaluate_all(values);
                for (target, value) in targets.iter().zip(values) {
                    self.assign(target, value);
                }
            }
            _ => {
                if target.last_name() == Some("grad") && matches!(value.kind, ExprKind::None) {
                    self.note_mode(Mode::DroppedGradients);
                }
                let value = self.evaluate(value);
                self.assign(target, value);
            }
        }
    }

    pub(super) fn assign(&mut self, target: &'a Expr, value: NodeId) {
        match &target.kind {
            ExprKind::Name(name) => self.bind(name, value),
            ExprKind::Sequence(items) => {
                let part = self.item_of(value);
                for item in items {
                    self.assign(item, part);
                }
            }
            ExprKind::Starred(inner) => self.assign(inner, value),
            ExprKind::Attribute { base, name } => {
                let owner = self.evaluate(base);
                // Replacing `__class__` or `__dict__` may replace any attribute.
                let name =
                    Some(name.as_str()).filter(|name| !matches!(*name, "__class__" | "__dict__"));
                self.store(owner, name, value);
            }
            ExprKind::Subscript { base, indices } => self.assign_item(base, indices, value),
            _ => {}
        }
    }

    fn item_of(&mut self, whole: NodeId) -> NodeId {
        if whole == NodeId::PLAIN {
            whole
        } else {
            self.push(Node::View(whole))
        }
    }

    /// Whether `id` is visibly a list or a dict, so that changing it writes to no tensor.
    fn is_container(&self, id: NodeId) -> bool {
        let mut first_binding = id;
        while let Node::Either(options) = self.summary.node(first_binding)
            && let Some(&earlier) = options.first().filter(|&&earlier| earlier < first_binding)
        {
            first_binding = earlier;
        }
        matches!(self.summary.node(first_binding), Node::Container(_))
    }

    /// The mapping and the key of `for key in mapping`, or of `for key, value in mapping.items()`.
    fn walked_key(&self, target: &'a Expr, head: &'a Expr) -> Option<(&'a str, &'a str)> {
        let mapping = match &head.kind {
            ExprKind::Call { callee, .. } => match &callee.kind {
                ExprKind::Attribute { base, name } if name == "items" || name == "keys" => base,
                _ => return None,
            },
            _ => head,
        };
        Some((self.text_of(mapping), target.bound_names().first()?))
    }

    fn text_of(&self, expr: &Expr) -> &'a str {
        &self.module.text()[expr.range]
    }

    fn assign_item(&mut self, base: &'a Expr, indices: &'a [Expr], value: NodeId) {
        let key = indices.first().and_then(|key| self.literal_text(key));
        if self.store_in_namespace(base, key, value) {
            return;
        }
        if let Some(mode) = key.and_then(|key| Mode::of_keyword(key, None)) {
            self.note_mode(mode);
        }
        let container = self.evaluate(base);
        self.evaluate_all(indices);
        let is_own_key = |index: &Expr| {
            self.walked_keys
                .contains(&(self.text_of(base), self.text_of(index)))
        };
        if !self.is_container(container)
            && !indices.iter().any(is_own_key)
            && !indices
                .iter()
                .any(|index| matches!(index.kind, ExprKind::Str(_)))
        {
            self.note_use(Use::Write, container);
        }
        self.add_to(base, container, value);
    }

    /// Handles a store into `namespace`, if `namespace` is `vars(owner)`, `owner.__dict__`,
    /// `owner._modules` or `globals()`.
    pub(super) fn store_in_namespace(
        &mut self,
        namespace: &'a Expr,
        name: Option<&str>,
        value: NodeId,
    ) -> bool {
        let owner = match &namespace.kind {
            ExprKind::Attribute { base, name }
                if matches!(
                    name.as_str(),
                    "__dict__" | "_modules" | "_parameters" | "_buffers"
                ) =>
            {
                base
            }
            ExprKind::Call { callee, arguments } => match (callee.last_name(), &arguments[..]) {
                (Some("vars"), [owner]) => &owner.value,
                (Some("globals"), []) => {
                    self.summary.rebinds_globals = Some(self.line);
                    return true;
                }
                _ => return false,
            },
            _ => return false,
        };
        let owner = self.evaluate(owner);
        self.store(owner, name, value);
        true
    }

    /// Records that `container`, the value of `place`, now holds `item` too.
    pub(super) fn add_to(&mut self, place: &'a Expr, container: NodeId, item: NodeId) {
        if item == NodeId::PLAIN {
            return;
        }
        match (&place.kind, self.summary.node(container)) {
            (ExprKind::Name(name), _) => {
                let added = self.push(Node::Container(vec![item]));
                let grown = self.either(vec![container, added]);
                self.bind(name, grown);
            }
            (_, Node::Attribute(owner, name)) => {
                let store = Store {
                    owner: *owner,
                    name: Some(name.clone()),
                    value: item,
                    is_addition: true,
                    line: self.line,
                };
                self.summary.stores.push(store);
            }
            _ => {}
        }
    }

    fn update(&mut self, target: &'a Expr, operand: &'a Expr) {
        let old = match &target.kind {
            ExprKind::Subscript { base, indices }
                if self.store_in_namespace(
                    base,
                    indices.first().and_then(|key| self.literal_text(key)),
                    NodeId::UNKNOWN,
                ) =>
            {
                return;
            }
            _ => self.evaluate(target),
        };
        let value = self.evaluate(operand);
        let new = if self.is_container(old)
            || matches!(
                operand.kind,
                ExprKind::Sequence(_) | ExprKind::Str(_) | ExprKind::Comprehension { .. }
            ) {
            self.either(vec![old, value])
        } else {
            self.note_use(Use::Write, old);
            let computed = self.elementwise(vec![old, value]);
            self.either(vec![old, computed])
        };
        if !matches!(target.kind, ExprKind::Subscript { .. }) {
            self.assign(target, new);
        }
    }

    fn loop_statement(
        &mut self,
        target: Option<&'a Expr>,
        head: &'a Expr,
        body: &'a [Stmt],
        range: TextRange,
    ) {
        let iterable = match &head.kind {
            // A comprehension's outermost iterable is evaluated in the enclosing function.
            ExprKind::Other(parts) if parts.is_empty() => self.comprehension_iterable(),
            _ => self.evaluate(head),
        };
        let mut carried = Vec::new();
        for name in self.module.names_bound_within(self.function, range) {
            if let Some(&before) = self.variables.get(name) {
                let top = self.push(Node::Either(vec![before]));
                self.variables.insert(name, top);
                carried.push((name, top));
            }
        }
        let first_inside = self.next_id();
        let n_uses = self.summary.uses.len();
        if let Some(target) = target {
            let item = self.item_of(iterable);
            self.assign(target, item);
        }
        self.statements(body);
        for (name, top) in carried {
            if let Some(last) = self.variables.insert(name, top) {
                self.extend(top, last);
            }
        }
        // A write to a tensor from outside the loop also comes after the calls further down in the
        // loop, because those calls ran in the round before.
        let end = self.next_id();
        for found in self.summary.uses[n_uses..]
            .iter_mut()
            .filter(|found| found.tensor < first_inside)
        {
            found.horizon = end;
        }
    }

    /// Walks `body` as if `test` held, and gives the variables as it left them.
    fn branch(&mut self, test: Option<&'a Expr>, body: &'a [Stmt]) -> Variables<'a> {
        let before = self.variables.clone();
        let narrowed = test.and_then(|test| self.narrow(test));
        self.statements(body);
        if let Some((name, node)) = narrowed
            && self.variables.get(name) == Some(&node)
        {
            self.variables.extend(before.get_key_value(name));
        }
        std::mem::replace(&mut self.variables, before)
    }

    /// Under `isinstance(name, classes)`, binds `name` to just those classes.
    fn narrow(&mut self, test: &'a Expr) -> Option<(&'a str, NodeId)> {
        let ExprKind::Call { callee, arguments } = &test.kind else {
            return None;
        };
        let (Some("isinstance"), [tested, classes]) = (callee.last_name(), &arguments[..]) else {
            return None;
        };
        let ExprKind::Name(name) = &tested.value.kind else {
            return None;
        };
        let value = *self.variables.get(name.as_str())?;
        let classes = self.evaluate(&classes.value);
        let narrowed = self.push(Node::Narrowed { value, classes });
        self.variables.insert(name, narrowed);
        Some((name, narrowed))
    }

    /// Walks a block that may be skipped.
    fn optional(&mut self, body: &'a [Stmt]) {
        if !body.is_empty() {
            let outcome = self.branch(None, body);
            self.join(vec![self.variables.clone(), outcome]);
        }
    }

    fn join(&mut self, outcomes: Vec<Variables<'a>>) {
        let changed = outcomes
            .iter()
            .flatten()
            .filter(|(name, node)| self.variables.get(*name) != Some(node));
        // The names are sorted, so that equal source gives an equal summary.
        for name in changed
            .map(|(name, _)| *name)
            .sorted()
            .dedup()
            .collect_vec()
        {
            let options = outcomes
                .iter()
                .filter_map(|outcome| outcome.get(name).copied())
                .collect();
            let merged = self.either(options);
            self.variables.insert(name, merged);
        }
    }
}

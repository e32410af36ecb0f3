//! Turns expressions into values, folding constants on the way.

use hotfuse_syntax::Meaning;
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{BinaryOperator, Expr, ExprKind, Stmt, StmtKind, UnaryOperator};
use hotfuse_syntax::{FunctionId, Module};

use super::build::Builder;
use super::{EffectKind, Op, ValueId};

impl<'a> Builder<'a> {
    pub(super) fn evaluate(&mut self, expr: &'a Expr) -> ValueId {
        let value = self.value_of(expr);
        if self.helpers.is_empty() {
            self.flow.by_range.insert(expr.range, value);
        }
        value
    }

    pub(super) fn evaluate_all(
        &mut self,
        exprs: impl IntoIterator<Item = &'a Expr>,
    ) -> Vec<ValueId> {
        exprs.into_iter().map(|expr| self.evaluate(expr)).collect()
    }

    /// The file and the function whose source is being read.
    pub(super) fn scope(&self) -> (&'a Module, FunctionId) {
        self.helpers
            .last()
            .map_or((self.module, self.flow.function), |frame| {
                (frame.module, frame.function)
            })
    }

    /// Pushes arithmetic that overwrites `target`. The result keeps the dtype of `target`, so the
    /// result is pushed as a cast.
    pub(super) fn in_place(
        &mut self,
        arithmetic: Op,
        target: ValueId,
        range: TextRange,
    ) -> ValueId {
        let computed = self.implied(arithmetic);
        let dtype = self.implied(Op::Attribute(target, "dtype".into()));
        let result = self.push(Op::Cast(computed, dtype), range);
        self.flow.values[result.0].is_in_place = true;
        self.effect(
            EffectKind::Mutation {
                target,
                result: Some(result),
            },
            range,
        );
        result
    }

    pub(super) fn attribute(&self, base: ValueId, name: &str) -> Op {
        match self.flow.op(base) {
            Op::Imported(path) => imported(format!("{path}.{name}")),
            _ => Op::Attribute(base, name.to_owned()),
        }
    }

    fn value_of(&mut self, expr: &'a Expr) -> ValueId {
        let op = match &expr.kind {
            ExprKind::Name(name) => {
                return self
                    .variable(name, expr.range)
                    .unwrap_or_else(|| self.outer_name(name, expr.range));
            }
            ExprKind::Int(number) => Op::Int(*number),
            ExprKind::Float(number) => Op::Float(*number),
            ExprKind::Bool(truth) => Op::Bool(*truth),
            ExprKind::None => Op::None,
            ExprKind::Ellipsis => Op::Ellipsis,
            ExprKind::Str(parts) => {
                self.evaluate_all(parts);
                let text = &self.scope().0.text()[expr.range];
                let is_plain =
                    parts.is_empty() && text.starts_with(['"', '\'']) && !text.contains('\\');
                Op::Str(is_plain.then(|| text.trim_matches(['"', '\'']).to_owned()))
            }
            ExprKind::Attribute { base, name } => {
                let base = self.evaluate(base);
                if self.is_self(base) && self.is_changing_property(name) {
                    self.effect(EffectKind::Opaque, expr.range);
                }
                self.attribute(base, name)
            }
            ExprKind::Call { callee, arguments } => {
                return self.call(callee, arguments, expr.range);
            }
            ExprKind::Subscript { base, indices } => {
                Op::Index(self.evaluate(base), self.evaluate_all(indices))
            }
            ExprKind::Slice(bounds) => Op::Slice(self.evaluate_all(bounds)),
            ExprKind::Binary {
                operator,
                left,
                right,
            } => {
                let left = self.evaluate(left);
                let right = self.evaluate(right);
                let op = self
                    .fold(*operator, left, right)
                    .unwrap_or(Op::Binary(*operator, left, right));
                return self.push_folded(op, &[left, right], expr.range);
            }
            ExprKind::Unary { operator, operand } => {
                let operand = self.evaluate(operand);
                let op = self.unary(*operator, operand);
                return self.push_folded(op, &[operand], expr.range);
            }
            ExprKind::Compare { first, rest } => {
                let operands = self.evaluate_all(
                    std::iter::once(&**first).chain(rest.iter().map(|(_, operand)| operand)),
                );
                match rest[..] {
                    [(comparison, _)] => Op::Compare(comparison, operands[0], operands[1]),
                    _ => Op::Unknown(operands),
                }
            }
            ExprKind::Logical { left, right } => {
                Op::Merge(vec![self.evaluate(left), self.evaluate_arm(right)])
            }
            ExprKind::Conditional {
                test,
                then,
                otherwise,
            } => return self.conditional([test, then, otherwise], expr.range),
            ExprKind::Sequence(items)
                if !items
                    .iter()
                    .any(|item| matches!(item.kind, ExprKind::Starred(_))) =>
            {
                Op::Sequence(self.evaluate_all(items))
            }
            ExprKind::Sequence(items) => Op::Container(self.evaluate_all(items)),
            ExprKind::Starred(inner) => Op::Starred(self.evaluate(inner)),
            ExprKind::Other(parts) => Op::Unknown(self.evaluate_all(parts)),
            // An `and` or an `if` may skip this assignment, so the variable's old value may
            // survive.
            ExprKind::Walrus { name, value } => {
                let mut candidates = vec![self.evaluate(value)];
                candidates.extend(self.read(name, expr.range));
                let merged = self.implied(Op::Merge(candidates));
                self.bind(name, merged, None);
                return merged;
            }
            ExprKind::Lambda(_) => {
                self.capture(expr.range);
                Op::Unknown(Vec::new())
            }
            ExprKind::Comprehension { function, iterable } => {
                self.comprehension(*function, iterable, expr.range)
            }
            ExprKind::Yield(parts) => {
                let parts = self.evaluate_all(parts);
                self.effect(EffectKind::Opaque, expr.range);
                Op::Unknown(parts)
            }
        };
        self.push(op, expr.range)
    }

    /// Whether two readings of `self.name` may differ, because `name` is a property that draws
    /// random numbers or updates state.
    fn is_changing_property(&self, name: &str) -> bool {
        let class = self.module.function(self.flow.function).class;
        let method = class
            .and_then(|class| self.module.method(class, name))
            .map(|id| self.module.function(id));
        method.is_some_and(|method| {
            let updates = |statement: &&Stmt| matches!(statement.kind, StmtKind::Update { .. });
            method
                .decorators
                .iter()
                .any(|decorator| decorator.last_name() == Some("property"))
                && (Stmt::walk(&method.body).iter().any(updates)
                    || self
                        .module
                        .names(method.range)
                        .any(|name| name.starts_with("rand") || name == "next"))
        })
    }

    fn variable(&mut self, name: &str, range: TextRange) -> Option<ValueId> {
        match self.helpers.last() {
            Some(frame) => frame.variables.get(name).copied(),
            None => self.read(name, range),
        }
    }

    pub(super) fn outer_name(&mut self, name: &str, range: TextRange) -> ValueId {
        let (module, function) = self.scope();
        let constant = match module.meaning(function, name) {
            Meaning::Imported(path) => return self.push(imported(path), range),
            Meaning::Builtin => return self.push(Op::Imported(format!("builtins.{name}")), range),
            // A whole number may be an `int`, which does not make a product floating.
            Meaning::Number(number) if number.fract() == 0.0 => Some((Op::Int(number), Vec::new())),
            Meaning::Number(number) => Some((Op::Float(number), Vec::new())),
            Meaning::Variable => self.global_constant(name),
            Meaning::Function(_) | Meaning::Class => None,
        };
        let Some((number, mut globals)) = constant.filter(|_| !self.is_replaced_global(name))
        else {
            return self.push(Op::Outer(name.to_owned()), range);
        };
        if module.is_global(function, name) {
            globals.push(name.to_owned());
        }
        let id = self.push(number, range);
        self.flow.values[id.0].globals = globals;
        id
    }

    pub(super) fn is_replaced_global(&self, name: &str) -> bool {
        self.outside
            .is_some_and(|outside| outside.changes.replaces_global(name))
    }

    fn unary(&self, operator: UnaryOperator, operand: ValueId) -> Op {
        match (operator, self.flow.op(operand)) {
            (UnaryOperator::Minus, Op::Int(number)) => Op::Int(-number),
            (UnaryOperator::Minus, Op::Float(number)) => Op::Float(-number),
            (UnaryOperator::Minus, _) => Op::Negate(operand),
            (UnaryOperator::Invert, _) => Op::Invert(operand),
            (UnaryOperator::Not, _) => Op::Not(operand),
            (UnaryOperator::Plus, _) => Op::Unknown(vec![operand]),
        }
    }

    fn fold(&self, operator: BinaryOperator, left: ValueId, right: ValueId) -> Option<Op> {
        let a = self.flow.number(left)?;
        let b = self.flow.number(right)?;
        let number = operator.apply(a, b)?;
        let is_int = matches!(
            (self.flow.op(left), self.flow.op(right)),
            (Op::Int(_), Op::Int(_))
        ) && number.fract() == 0.0
            && operator != BinaryOperator::Div;
        Some(if is_int {
            Op::Int(number)
        } else {
            Op::Float(number)
        })
    }

    /// The number that a call such as `math.sqrt(2)` or `float("-inf")` gives.
    pub(super) fn fold_call(
        &self,
        callee: ValueId,
        arguments: &[(Option<String>, ValueId)],
    ) -> Option<Op> {
        let (Op::Imported(path), [(None, only)]) = (self.flow.op(callee), arguments) else {
            return None;
        };
        Some(Op::Float(match (path.as_str(), self.flow.op(*only)) {
            ("builtins.float", Op::Str(Some(text))) => text.parse().ok()?,
            ("builtins.float", _) => self.flow.number(*only)?,
            ("math.sqrt" | "numpy.sqrt", _) => self.flow.number(*only)?.sqrt(),
            _ => return None,
        }))
    }

    /// A comprehension's body is a function of its own. In this flow, the comprehension only reads
    /// the variables that it names, and with `:=` may bind them.
    fn comprehension(&mut self, function: FunctionId, iterable: &'a Expr, range: TextRange) -> Op {
        let mut operands = vec![self.evaluate(iterable)];
        if !self.helpers.is_empty() {
            self.effect(EffectKind::Opaque, range);
            return Op::Unknown(operands);
        }
        let has_walrus = self.module.text()[range].contains(":=");
        for name in self.module.names(range) {
            let read = self.read(name, range);
            if has_walrus && read.is_some() {
                self.bind_unknown(name);
            }
            operands.extend(read);
        }
        if self.module.function(function).is_generator {
            self.capture(range);
        }
        self.effect(EffectKind::Opaque, range);
        Op::Container(operands)
    }
}

fn imported(path: String) -> Op {
    match path.split_once('.') {
        Some(("math" | "numpy" | "torch", "pi")) => Op::Float(std::f64::consts::PI),
        Some(("math" | "numpy" | "torch", "inf")) => Op::Float(f64::INFINITY),
        _ => Op::Imported(path),
    }
}

//! The source of a function's values, and the statements around them.

use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{Expr, ExprKind, Stmt, StmtKind};

use super::FunctionFacts;
use crate::flow::ValueId;

impl<'a> FunctionFacts<'a> {
    pub fn text(&self, range: TextRange) -> &'a str {
        &self.module.text()[range]
    }

    pub fn range(&self, id: ValueId) -> TextRange {
        self.flow.value(id).range
    }

    pub fn value_of(&self, expr: &Expr) -> Option<ValueId> {
        self.flow.value_at(expr.range)
    }

    /// Every statement of the function, however deep.
    pub fn statements(&self) -> Vec<&'a Stmt> {
        Stmt::walk(&self.function().body)
    }

    /// The statements around `range`, the outermost first.
    pub fn statements_around(&self, range: TextRange) -> Vec<&'a Stmt> {
        let around = |block| statement_at(block, range);
        std::iter::successors(around(&self.function().body), |outer| {
            outer.blocks().into_iter().find_map(around)
        })
        .collect()
    }

    /// The innermost loop whose body holds `range`.
    pub fn loop_around(&self, range: TextRange) -> Option<&'a Stmt> {
        let repeats = |outer: &&Stmt| match &outer.kind {
            StmtKind::Loop { body, .. } => statement_at(body, range).is_some(),
            _ => false,
        };
        self.statements_around(range).into_iter().rfind(repeats)
    }

    /// The text of each `if` and `elif` test that decides whether `range` runs.
    pub fn tests_around(&self, range: TextRange) -> Vec<&'a str> {
        let branches =
            self.statements_around(range)
                .into_iter()
                .flat_map(|outer| match &outer.kind {
                    StmtKind::If { branches, .. } => &branches[..],
                    _ => &[],
                });
        branches
            .filter(|(test, _)| test.range.end <= range.start)
            .map(|(test, _)| self.text(test.range))
            .collect()
    }

    /// Whether `range` is under a visible `no_grad` or `inference_mode`.
    pub fn is_under_no_grad(&self, range: TextRange) -> bool {
        let mut managers: Vec<_> = self.function().decorators.iter().collect();
        for statement in self.statements_around(range) {
            if let StmtKind::With { items, .. } = &statement.kind {
                managers.extend(items.iter().map(|(manager, _)| manager));
            }
        }
        let innermost = managers
            .into_iter()
            .rev()
            .find_map(|manager| self.gradient_mode(manager));
        innermost == Some(GradientMode::Off)
    }

    /// The mode that a context manager or a decorator sets, if it sets one.
    fn gradient_mode(&self, manager: &Expr) -> Option<GradientMode> {
        let (callee, arguments) = match &manager.kind {
            ExprKind::Call { callee, arguments } => (&**callee, &arguments[..]),
            _ => (manager, &[][..]),
        };
        let path = self.module.imported_path(self.flow.function, callee)?;
        let is_off = match path.as_str() {
            "torch.no_grad" | "torch.inference_mode" => arguments.is_empty(),
            "torch.set_grad_enabled" => {
                matches!(arguments, [only] if matches!(only.value.kind, ExprKind::Bool(false)))
            }
            "torch.enable_grad" => false,
            _ => return None,
        };
        Some(if is_off {
            GradientMode::Off
        } else {
            GradientMode::PerhapsOn
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum GradientMode {
    Off,
    PerhapsOn,
}

/// The statement of `block` that holds `range`.
fn statement_at(block: &[Stmt], range: TextRange) -> Option<&Stmt> {
    let position = block.partition_point(|statement| statement.range.end < range.end);
    block
        .get(position)
        .filter(|statement| statement.range.contains(range))
}

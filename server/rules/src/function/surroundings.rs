//! The statements around a piece of code, and what happens to a value afterwards.

use std::collections::BTreeSet;

use hotfuse_ops::Operator;
use hotfuse_semantic::flow::{EffectKind, Op, ValueId};
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::BinaryOperator::MatMul;
use hotfuse_syntax::ast::{Expr, ExprKind, Stmt, StmtKind};

use super::FunctionModel;

impl<'a> FunctionModel<'a> {
    pub(crate) fn text(&self, range: TextRange) -> &'a str {
        &self.module.text()[range]
    }

    pub(crate) fn range(&self, id: ValueId) -> TextRange {
        self.flow.value(id).range
    }

    pub(crate) fn value_of(&self, expr: &Expr) -> Option<ValueId> {
        self.flow.value_at(expr.range)
    }

    /// Every statement of the function, however deep.
    pub(crate) fn statements(&self) -> Vec<&'a Stmt> {
        Stmt::walk(&self.function().body)
    }

    /// The statements around `range`, the outermost first.
    pub(crate) fn statements_around(&self, range: TextRange) -> Vec<&'a Stmt> {
        let around = |block: &'a [Stmt]| {
            block
                .iter()
                .find(|statement| statement.range.contains(range))
        };
        std::iter::successors(around(&self.function().body), |outer| {
            outer.blocks().into_iter().find_map(around)
        })
        .collect()
    }

    /// The innermost loop whose body holds `range`.
    pub(crate) fn loop_around(&self, range: TextRange) -> Option<&'a Stmt> {
        let repeats = |outer: &&Stmt| matches!(&outer.kind, StmtKind::Loop { body, .. } if body.iter().any(|inner| inner.range.contains(range)));
        self.statements_around(range).into_iter().rfind(repeats)
    }

    /// The text of each `if` and `elif` test that decides whether `range` runs.
    pub(crate) fn tests_around(&self, range: TextRange) -> Vec<&'a str> {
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

    /// Whether `range` is under a visible `no_grad` or `inference_mode`, or the settings say that all code is.
    pub(crate) fn is_without_gradients(&self, range: TextRange) -> bool {
        let managers =
            self.statements_around(range)
                .into_iter()
                .flat_map(|outer| match &outer.kind {
                    StmtKind::With { items, .. } => &items[..],
                    _ => &[],
                });
        let mode = |manager: &Expr| {
            let (callee, arguments) = match &manager.kind {
                ExprKind::Call { callee, arguments } => (&**callee, &arguments[..]),
                _ => (manager, &[][..]),
            };
            match self
                .module
                .imported_path(self.flow.function, callee)?
                .as_str()
            {
                "torch.no_grad" | "torch.inference_mode" => Some(arguments.is_empty()),
                "torch.set_grad_enabled" => Some(
                    matches!(arguments, [only] if matches!(only.value.kind, ExprKind::Bool(false))),
                ),
                "torch.enable_grad" => Some(false),
                _ => None,
            }
        };
        self.platform.is_inference
            || self
                .function()
                .decorators
                .iter()
                .chain(managers.map(|(manager, _)| manager))
                .filter_map(mode)
                .next_back()
                == Some(true)
    }

    pub(crate) fn is_view(&self, id: ValueId) -> bool {
        self.viewed(id).is_some()
    }

    /// The tensor whose memory `id` may share, if `id` is a call such as `x.view(..)`.
    fn viewed(&self, id: ValueId) -> Option<ValueId> {
        match self.op(id) {
            Op::Torch(operator, arguments) if operator.is_view() => arguments[0],
            _ => None,
        }
    }

    /// `id`, and the values that may be views of it.
    fn aliases(&self, id: ValueId) -> Vec<ValueId> {
        self.heirs(id, false)
    }

    /// Those, and the results of elementwise arithmetic on them, which keeps its input's order in memory.
    fn stride_heirs(&self, id: ValueId) -> Vec<ValueId> {
        self.heirs(id, true)
    }

    fn heirs(&self, id: ValueId, through_arithmetic: bool) -> Vec<ValueId> {
        let mut aliases = vec![id];
        for later in self.flow.ids().filter(|&later| later > id) {
            let sources = match self.op(later) {
                &Op::Binary(operator, left, right) if through_arithmetic && operator != MatMul => {
                    vec![left, right]
                }
                Op::Invert(base) if through_arithmetic => vec![*base],
                Op::Index(base, _) | Op::Cast(base, _) => vec![*base],
                Op::Attribute(base, name) if matches!(name.as_str(), "T" | "mT" | "data") => {
                    vec![*base]
                }
                Op::Merge(_)
                | Op::Select { .. }
                | Op::Sequence(_)
                | Op::Container(_)
                | Op::Unknown(_) => self.op(later).operands().to_vec(),
                _ => self
                    .viewed(later)
                    .or(self.subject_of(
                        later,
                        [
                            Operator::Cpu,
                            Operator::Cuda,
                            Operator::Detach,
                            Operator::Npu,
                            Operator::Numpy,
                            Operator::To,
                        ],
                    ))
                    .into_iter()
                    .collect(),
            };
            aliases.extend(
                sources
                    .iter()
                    .any(|source| aliases.contains(source))
                    .then_some(later),
            );
        }
        aliases
    }

    /// Whether this function changes `id`, or a view of it, in place after `since` is computed.
    pub(crate) fn is_written_to(&self, id: ValueId, since: ValueId) -> bool {
        let source = |id: &ValueId| match self.op(*id) {
            Op::Index(base, _) | Op::Cast(base, _) => Some(*base),
            _ => self.viewed(*id),
        };
        let aliases = self.aliases(std::iter::successors(Some(id), source).last().unwrap_or(id));
        let mut later = self
            .flow
            .effects
            .iter()
            .filter(|effect| effect.before > since);
        later.any(
            |effect| matches!(effect.kind, EffectKind::Mutation { target, .. } if aliases.contains(&target)),
        )
    }

    /// Whether `.view` is called on `id`, or on something with its strides.
    pub(crate) fn is_viewed(&self, id: ValueId) -> bool {
        let is_fresh = |alias: ValueId| {
            self.ancestry(alias)
                .iter()
                .any(|&step| step > id && self.input_of(step, Operator::Contiguous).is_some())
        };
        self.stride_heirs(id).into_iter().any(|alias| {
            alias != id
                && self
                    .input_of(alias, [Operator::View, Operator::ViewAs])
                    .is_some()
                && !is_fresh(alias)
        })
    }

    /// Whether `.view` is called on a transposition of `id`, which works only if `id` is transposed itself.
    pub(crate) fn is_viewed_transposed(&self, id: ValueId) -> bool {
        self.stride_heirs(id).into_iter().any(|alias| {
            alias != id
                && self
                    .input_of(alias, [Operator::Permute, Operator::T, Operator::Transpose])
                    .is_some()
                && self.is_viewed(alias)
        })
    }

    /// Whether `id`, or a view of it, is returned, stored or handed to code that we cannot see.
    pub(crate) fn escapes(&self, id: ValueId) -> bool {
        let aliases = self.aliases(id);
        let is_alias = |expr: &Expr| {
            self.value_of(expr)
                .is_some_and(|value| aliases.contains(&value))
        };
        let leaves = |statement: &&Stmt| match &statement.kind {
            StmtKind::Return(Some(result)) => is_alias(result),
            StmtKind::Assign { targets, value } => {
                is_alias(value) && targets.iter().any(|target| target.bound_names().is_empty())
            }
            _ => false,
        };
        let is_handed = |call| {
            self.op(call)
                .operands()
                .iter()
                .any(|operand| aliases.contains(operand))
        };
        self.statements().iter().any(leaves)
            || self
                .flow
                .effects
                .iter()
                .any(|effect| matches!(effect.kind, EffectKind::Call(call) if is_handed(call)))
    }

    /// Whether `id` is computed from `source`.
    pub(crate) fn depends_on(&self, id: ValueId, source: ValueId) -> bool {
        self.ancestry(id).contains(&source)
    }

    /// `id`, and all that it is computed from.
    pub(crate) fn ancestry(&self, id: ValueId) -> BTreeSet<ValueId> {
        let mut found = BTreeSet::new();
        let mut pending = vec![id];
        while let Some(next) = pending.pop() {
            if found.insert(next) {
                pending.extend(self.op(next).operands());
            }
        }
        found
    }
}

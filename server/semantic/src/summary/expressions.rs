//! Turns expressions into nodes.

use hotfuse_syntax::ast::{BinaryOperator, Comparison, Expr, ExprKind, UnaryOperator};
use hotfuse_syntax::{FunctionId, Meaning};

use super::builder::Builder;
use super::{Node, NodeId};
use crate::link::Use;
use crate::mode::Mode;

/// The label that torch's losses skip by default.
const IGNORED_LABEL: f64 = 100.0;

impl<'a> Builder<'a> {
    pub(super) fn evaluate_all(
        &mut self,
        exprs: impl IntoIterator<Item = &'a Expr>,
    ) -> Vec<NodeId> {
        exprs.into_iter().map(|expr| self.evaluate(expr)).collect()
    }

    pub(super) fn evaluate(&mut self, expr: &'a Expr) -> NodeId {
        if let Some(path) = self.imported_path(expr) {
            return self.imported(&path);
        }
        match &expr.kind {
            ExprKind::Name(name) => self.variable(name),
            ExprKind::Int(_)
            | ExprKind::Float(_)
            | ExprKind::Bool(_)
            | ExprKind::None
            | ExprKind::Ellipsis => NodeId::PLAIN,
            ExprKind::Str(parts) | ExprKind::Slice(parts) => {
                self.evaluate_all(parts);
                NodeId::PLAIN
            }
            ExprKind::Attribute { base, name } => {
                let owner = self.evaluate(base);
                self.member(owner, name)
            }
            ExprKind::Call { callee, arguments } => self.call(callee, arguments),
            ExprKind::Subscript { base, indices } => self.subscript(base, indices),
            ExprKind::Binary {
                operator,
                left,
                right,
            } => {
                let operands = self.evaluate_all([&**left, right]);
                self.binary(*operator, operands)
            }
            ExprKind::Unary { operator, operand } => {
                if *operator == UnaryOperator::Minus
                    && matches!(operand.kind, ExprKind::Int(IGNORED_LABEL))
                {
                    self.note_mode(Mode::IgnoredLabels);
                }
                let operand = self.evaluate(operand);
                if *operator == UnaryOperator::Not {
                    NodeId::PLAIN
                } else {
                    self.elementwise(vec![operand])
                }
            }
            ExprKind::Compare { first, rest } => {
                let operands = self.evaluate_all(
                    std::iter::once(&**first).chain(rest.iter().map(|(_, operand)| operand)),
                );
                let is_on_values = |(comparison, operand): &(Comparison, Expr)| {
                    !matches!(
                        comparison,
                        Comparison::Is | Comparison::IsNot | Comparison::In | Comparison::NotIn
                    ) && !matches!(operand.kind, ExprKind::Str(_) | ExprKind::None)
                };
                if rest.iter().any(is_on_values) {
                    self.rounded(&operands)
                } else {
                    NodeId::PLAIN
                }
            }
            ExprKind::Logical { left, right } => {
                let options = self.evaluate_all([&**left, right]);
                self.either(options)
            }
            ExprKind::Conditional {
                test,
                then,
                otherwise,
            } => {
                self.evaluate(test);
                let options = self.evaluate_all([&**then, otherwise]);
                self.either(options)
            }
            ExprKind::Sequence(items) => self.container(items),
            ExprKind::Other(parts) => {
                // An entry of a dict may become a keyword argument.
                if let [key, value] = &parts[..]
                    && let Some(key) = self.literal_text(key)
                {
                    self.note_keyword(key, value);
                }
                self.container(parts)
            }
            ExprKind::Starred(inner) => self.evaluate(inner),
            ExprKind::Walrus { name, value } => {
                let value = self.evaluate(value);
                self.bind(name, value);
                value
            }
            ExprKind::Lambda(function) => self.push(Node::Function(function.index() as u32)),
            ExprKind::Comprehension { function, iterable } => {
                self.comprehension(*function, iterable)
            }
            ExprKind::Yield(parts) => {
                let values = self.evaluate_all(parts);
                self.returned.extend(values);
                NodeId::UNKNOWN
            }
        }
    }

    /// The full path of an imported thing, also where a failed import leaves `None` in its place.
    pub(super) fn imported_path(&self, expr: &Expr) -> Option<String> {
        let parts = expr.dotted_path()?;
        let (first, rest) = parts.split_first()?;
        let base = match self.module.meaning(self.function, first) {
            Meaning::Imported(path) => path,
            Meaning::Variable if self.module.is_global(self.function, first) => {
                let import = self
                    .module
                    .imports()
                    .iter()
                    .find(|import| import.name == *first)?;
                Some(import.target.clone()).filter(|target| target.starts_with("torch"))?
            }
            // With a star import, these unbound names most likely mean what they usually do.
            Meaning::Builtin if !self.module.star_imports().is_empty() => match *first {
                "torch" => "torch".to_owned(),
                "nn" => "torch.nn".to_owned(),
                "F" => "torch.nn.functional".to_owned(),
                _ => return None,
            },
            _ => return None,
        };
        Some(
            rest.iter()
                .fold(base, |path, name| format!("{path}.{name}")),
        )
    }

    pub(super) fn note_path(&mut self, path: &str) {
        for mode in Mode::of_path(path) {
            self.note_mode(mode);
        }
    }

    pub(super) fn imported(&mut self, path: &str) -> NodeId {
        self.note_path(path);
        if path.starts_with("math.") {
            return NodeId::PLAIN;
        }
        let path = self.name(path);
        self.push(Node::Imported(path))
    }

    fn variable(&mut self, name: &'a str) -> NodeId {
        if let Some(node) = self
            .variables
            .get(name)
            .copied()
            .or_else(|| self.outer_variable(name))
        {
            return node;
        }
        if self.module.star_imports().is_empty() {
            return self.imported(&format!("builtins.{name}"));
        }
        let name = self.name(name);
        self.push(Node::StarImported(name))
    }

    fn member(&mut self, owner: NodeId, name: &str) -> NodeId {
        let is_own = matches!(self.summary.node(owner), Node::Receiver { .. });
        if matches!(
            name,
            "_backward_hooks" | "_forward_hooks" | "_forward_pre_hooks"
        ) && !is_own
        {
            self.note_hook(owner);
        }
        match name {
            // A store on an object's class affects the object too, and every other instance of that
            // class.
            "__class__" => self.either(vec![owner, NodeId::UNKNOWN]),
            _ if is_own => self.attribute(owner, name),
            "shape" | "ndim" | "dtype" | "device" | "training" | "requires_grad" => NodeId::PLAIN,
            "T" | "mT" => self.push(Node::Reordered(owner)),
            "data" | "values" => self.push(Node::View(owner)),
            _ => self.attribute(owner, name),
        }
    }

    fn subscript(&mut self, base: &'a Expr, indices: &'a [Expr]) -> NodeId {
        if let ExprKind::Attribute { base: owner, name } = &base.kind
            && matches!(name.as_str(), "__dict__" | "_modules")
        {
            let owner = self.evaluate(owner);
            let key = indices.first().and_then(|key| self.literal_text(key));
            return key.map_or(NodeId::UNKNOWN, |key| self.attribute(owner, key));
        }
        let base = self.evaluate(base);
        self.evaluate_all(indices);
        match indices {
            _ if base == NodeId::PLAIN => base,
            [_] => self.push(Node::View(base)),
            _ => self.push(Node::Reordered(base)),
        }
    }

    fn binary(&mut self, operator: BinaryOperator, operands: Vec<NodeId>) -> NodeId {
        match operator {
            BinaryOperator::MatMul => self.push(Node::Fresh),
            BinaryOperator::FloorDiv | BinaryOperator::Mod => {
                self.rounded(&operands);
                self.elementwise(operands)
            }
            // Lists are joined and repeated by the same operators.
            _ if operands
                .iter()
                .any(|&operand| matches!(self.summary.node(operand), Node::Container(_))) =>
            {
                self.push(Node::Container(operands))
            }
            _ => self.elementwise(operands),
        }
    }

    pub(super) fn elementwise(&mut self, mut operands: Vec<NodeId>) -> NodeId {
        operands.retain(|&operand| operand != NodeId::PLAIN);
        if operands.is_empty() {
            NodeId::PLAIN
        } else {
            self.push(Node::Elementwise(operands))
        }
    }

    /// The result of an operator that a last-bit difference in its operands can change by a whole
    /// step.
    pub(super) fn rounded(&mut self, operands: &[NodeId]) -> NodeId {
        for &operand in operands {
            self.note_use(Use::Rounding, operand);
        }
        if operands.iter().all(|&operand| operand == NodeId::PLAIN) {
            NodeId::PLAIN
        } else {
            self.push(Node::Fresh)
        }
    }

    fn container(&mut self, items: &'a [Expr]) -> NodeId {
        let mut items = self.evaluate_all(items);
        items.retain(|&item| item != NodeId::PLAIN);
        self.push(Node::Container(items))
    }

    /// Treats a comprehension as a call of its own function. The outermost iterable is evaluated in
    /// the enclosing function, and saved for the comprehension's first loop.
    fn comprehension(&mut self, function: FunctionId, iterable: &'a Expr) -> NodeId {
        let iterable = self.evaluate(iterable);
        self.iterables.insert(function, iterable);
        let callee = self.push(Node::Function(function.index() as u32));
        let items = self.plain_call(callee, &[]);
        self.push(Node::Container(vec![items]))
    }

    pub(super) fn comprehension_iterable(&self) -> NodeId {
        self.iterables
            .get(&self.function)
            .copied()
            .unwrap_or(NodeId::UNKNOWN)
    }

    /// The text of a plain string literal.
    pub(super) fn literal_text(&self, expr: &Expr) -> Option<&'a str> {
        let text = &self.module.text()[expr.range];
        let is_plain = matches!(&expr.kind, ExprKind::Str(parts) if parts.is_empty())
            && text.starts_with(['"', '\'']);
        is_plain.then(|| text.trim_matches(['"', '\'']))
    }

    pub(super) fn note_keyword(&mut self, keyword: &str, value: &Expr) {
        if !matches!(value.kind, ExprKind::Bool(false) | ExprKind::None)
            && let Some(mode) = Mode::of_keyword(keyword, self.literal_text(value))
            // Lightning passes `gradient_clip_val` on even when it is unset. In a library, only a
// call of the clipping itself counts.
            && !(self.reads_what_ran && mode == Mode::TrainerClipping)
        {
            self.note_mode(mode);
        }
    }
}

//! Expressions that build a tensor from nothing but numbers, a dtype and a device.

use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{Argument, BinaryOperator, Expr, ExprKind, Stmt, StmtKind};

use crate::function::FunctionModel;

const FACTORIES: [&str; 6] = ["arange", "eye", "full", "linspace", "ones", "zeros"];

/// The functions and methods that draw no random numbers, and change no tensor. Matrix products are
/// left out, because their results depend on autocast.
#[rustfmt::skip]
const PURE_OPERATORS: [&str; 36] = [
    "abs", "bool", "cat", "clamp", "contiguous", "cos", "div", "double", "exp", "expand", "flatten",
    "flip", "float", "half", "log", "logical_not", "long", "masked_fill", "mul", "outer", "permute",
    "pow", "reciprocal", "repeat", "repeat_interleave", "reshape", "rsqrt", "sin", "sqrt", "stack",
    "to", "transpose", "tril", "triu", "unsqueeze", "view",
];

/// An expression whose tensor is the same whenever its inputs are.
#[derive(Clone)]
pub(crate) struct Table<'a> {
    pub(crate) root: &'a Expr,
    /// The assignments of the tensors that `root` is computed from, in source order, each with the
    /// index of its binding.
    pub(crate) steps: Vec<(&'a Stmt, usize)>,
    pub(crate) inputs: Vec<Input<'a>>,
}

/// One place where a table reads a value from the rest of its function.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    pub(crate) expression: &'a Expr,
    /// The value, unless it is known to be a size, a dtype or a device.
    pub(crate) number: Option<ValueId>,
}

/// What a constant expression gives.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sort {
    Scalar,
    Tensor,
}

/// Where an expression stands.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    /// Any tensor could stand here.
    Operand,
    /// The expression is part of a factory's arguments, and so is hardly ever a tensor.
    Size,
}

impl<'a> Table<'a> {
    /// The largest such expressions in the function, in source order.
    pub(crate) fn all(model: &FunctionModel<'a>) -> Vec<Self> {
        let mut tables = Vec::new();
        let mut pending: Vec<_> = model.statements().into_iter().filter_map(value).collect();
        while let Some(root) = pending.pop() {
            let mut table = Self {
                root,
                steps: Vec::new(),
                inputs: Vec::new(),
            };
            if table.read(model, root, Position::Operand) != Some(Sort::Tensor) {
                pending.extend(parts(root));
            } else if !matches!(root.kind, ExprKind::Name(_)) {
                table.steps.sort_by_key(|(step, _)| step.range);
                tables.push(table);
            }
        }
        tables.sort_by_key(|table| table.root.range);
        tables
    }

    /// The source of the steps and of the root.
    pub(crate) fn ranges(&self) -> impl Iterator<Item = TextRange> {
        let steps = self.steps.iter().map(|(step, _)| step.range);
        steps.chain([self.root.range])
    }

    /// Adds the steps and the inputs of `expression`. Returns `None` if it is not constant.
    fn read(
        &mut self,
        model: &FunctionModel<'a>,
        expression: &'a Expr,
        position: Position,
    ) -> Option<Sort> {
        if let Some(path) = library_path(model, expression) {
            return (path.starts_with("torch.") || path.starts_with("math."))
                .then_some(Sort::Scalar);
        }
        match &expression.kind {
            ExprKind::Int(_) | ExprKind::Float(_) | ExprKind::Bool(_) => Some(Sort::Scalar),
            ExprKind::None | ExprKind::Ellipsis => Some(Sort::Scalar),
            ExprKind::Str(fields) => fields.is_empty().then_some(Sort::Scalar),
            ExprKind::Name(_) => self
                .read_variable(model, expression)
                .or_else(|| self.add_input(model, expression, position)),
            _ if is_query(expression) || expression.dotted_path().is_some() => {
                // A question about one of the table's own tensors cannot be asked outside.
                let owner = std::iter::successors(Some(expression), |outer| base(outer)).last()?;
                if self.clone().read_variable(model, owner).is_some() {
                    return None;
                }
                self.add_input(model, expression, position)
            }
            ExprKind::Call { callee, arguments } => self.read_call(model, callee, arguments),
            ExprKind::Binary { operator, .. } if *operator == BinaryOperator::MatMul => None,
            ExprKind::Binary { .. }
            | ExprKind::Unary { .. }
            | ExprKind::Compare { .. }
            | ExprKind::Slice(_)
            | ExprKind::Subscript { .. } => self.read_all(model, parts(expression), position),
            _ => None,
        }
    }

    /// Reads several expressions, which may be lists. The result is a tensor if any of them is.
    fn read_all(
        &mut self,
        model: &FunctionModel<'a>,
        expressions: impl IntoIterator<Item = &'a Expr>,
        position: Position,
    ) -> Option<Sort> {
        let mut sort = Sort::Scalar;
        for expression in expressions {
            sort = sort.max(match &expression.kind {
                ExprKind::Sequence(items) => self.read_all(model, items, position)?,
                _ => self.read(model, expression, position)?,
            });
        }
        Some(sort)
    }

    fn read_call(
        &mut self,
        model: &FunctionModel<'a>,
        callee: &'a Expr,
        arguments: &'a [Argument],
    ) -> Option<Sort> {
        let mut keywords = arguments.iter().filter_map(|one| one.keyword.as_deref());
        if keywords.any(|keyword| matches!(keyword, "out" | "requires_grad")) {
            return None;
        }
        let values = arguments.iter().map(|argument| &argument.value);
        let path = library_path(model, callee);
        match path.as_deref().and_then(|path| path.split_once('.')) {
            Some(("torch", name)) if FACTORIES.contains(&name) => self
                .read_all(model, values, Position::Size)
                .map(|_| Sort::Tensor),
            Some(("torch", name)) if PURE_OPERATORS.contains(&name) => {
                self.read_all(model, values, Position::Operand)
            }
            Some(("math", _)) => self.read_all(model, values, Position::Size),
            Some(_) => None,
            None if model.text(callee.range) == "float" => self
                .read_all(model, values, Position::Size)
                .filter(|&sort| sort == Sort::Scalar),
            None => {
                callee
                    .last_name()
                    .filter(|name| PURE_OPERATORS.contains(name))?;
                let sort = self.read(model, base(callee)?, Position::Operand)?;
                self.read_all(model, values, Position::Operand)?;
                (sort == Sort::Tensor).then_some(sort)
            }
        }
    }

    /// Adds the assignment of a variable that holds a constant tensor, which nothing changes.
    fn read_variable(&mut self, model: &FunctionModel<'a>, name: &Expr) -> Option<Sort> {
        /// Bounds the recursion, and the work on a long function.
        const MAX_STEPS: usize = 12;

        let index = model.flow.reads_within(name.range).next()?.binding;
        if self.steps.iter().any(|&(_, known)| known == index) {
            return Some(Sort::Tensor);
        }
        let binding = &model.flow.bindings[index];
        let statement = model.statements_around(binding.statement?).pop()?;
        let StmtKind::Assign { targets, value } = &statement.kind else {
            return None;
        };
        let is_plain = matches!(&targets[..], [target] if matches!(target.kind, ExprKind::Name(_)));
        if !is_plain
            || !binding.merges.is_empty()
            || self.steps.len() >= MAX_STEPS
            || !model.kinds.of(binding.value).is_tensor()
            || model.is_written_to(binding.value, binding.value)
        {
            return None;
        }
        let mut extended = self.clone();
        extended.steps.push((statement, index));
        let sort = extended.read(model, value, Position::Operand);
        sort.filter(|&sort| sort == Sort::Tensor)?;
        *self = extended;
        sort
    }

    fn add_input(
        &mut self,
        model: &FunctionModel<'a>,
        expression: &'a Expr,
        position: Position,
    ) -> Option<Sort> {
        let id = model.value_of(expression)?;
        let name = expression.last_name().unwrap_or_default();
        let is_setting = is_query(expression)
            || name.ends_with("device")
            || name.ends_with("dtype")
            || model.owner_of(id, "shape").is_some();
        let is_own_setting =
            matches!(*model.op(id), Op::Attribute(owner, _) if model.is_self(owner));
        let is_number = model
            .is_python_number(id)
            .or_guess(|| position == Position::Size || is_own_setting);
        if !is_setting && !is_number {
            return None;
        }
        self.inputs.push(Input {
            expression,
            number: (!is_setting).then_some(id),
        });
        Some(Sort::Scalar)
    }
}

/// The path of an imported thing that a top-level function can name too.
fn library_path(model: &FunctionModel<'_>, expression: &Expr) -> Option<String> {
    let (module, function) = (model.module, model.flow.function);
    let first = *expression.dotted_path()?.first()?;
    module
        .imported_path(function, expression)
        .filter(|_| module.is_global(function, first))
}

/// Whether `expression` is such as `x.shape`, `x.shape[1]` or `x.size(-1)`.
fn is_query(expression: &Expr) -> bool {
    let is_axis = |axis: &Expr| match &axis.kind {
        ExprKind::Unary { operand, .. } => matches!(operand.kind, ExprKind::Int(_)),
        kind => matches!(kind, ExprKind::Int(_)),
    };
    let asks = |path: &Expr, name| path.dotted_path().is_some() && path.last_name() == Some(name);
    match &expression.kind {
        ExprKind::Subscript { base, indices } => asks(base, "shape") && indices.iter().all(is_axis),
        ExprKind::Call { callee, arguments } => {
            asks(callee, "size") && arguments.iter().all(|axis| is_axis(&axis.value))
        }
        _ => asks(expression, "shape"),
    }
}

/// The `x` of `x.name`, `x[..]` or `x(..)`.
fn base(expression: &Expr) -> Option<&Expr> {
    match &expression.kind {
        ExprKind::Attribute { base, .. } | ExprKind::Subscript { base, .. } => Some(base),
        ExprKind::Call { callee, .. } => Some(callee),
        _ => None,
    }
}

/// The expression that a simple statement evaluates.
fn value(statement: &Stmt) -> Option<&Expr> {
    match &statement.kind {
        StmtKind::Assign { value, .. } | StmtKind::Update { value, .. } => Some(value),
        StmtKind::Expr(value) | StmtKind::Return(Some(value)) => Some(value),
        _ => None,
    }
}

/// The parts of an expression that are evaluated whenever the expression is.
fn parts(expression: &Expr) -> Vec<&Expr> {
    match &expression.kind {
        ExprKind::Attribute { base, .. } => vec![base],
        ExprKind::Call { callee, arguments } => {
            let values = arguments.iter().map(|argument| &argument.value);
            values.chain([&**callee]).collect()
        }
        ExprKind::Subscript { base, indices } => indices.iter().chain([&**base]).collect(),
        ExprKind::Binary { left, right, .. } => vec![left, right],
        ExprKind::Unary { operand, .. } => vec![operand],
        ExprKind::Compare { first, rest } => {
            let others = rest.iter().map(|(_, other)| other);
            others.chain([&**first]).collect()
        }
        ExprKind::Sequence(items) | ExprKind::Slice(items) => items.iter().collect(),
        _ => Vec::new(),
    }
}

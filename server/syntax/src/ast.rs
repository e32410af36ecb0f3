//! A small, owned syntax tree with a bounded depth. It keeps the parts of tree-sitter's tree that
//! the analyses need.

use crate::definitions::FunctionId;
use crate::text::TextRange;

#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: ExprKind,
    /// The range excludes the expression's own parentheses, as the ranges in Python's syntax tree
    /// do.
    pub range: TextRange,
}

#[derive(Clone, Debug)]
pub enum ExprKind {
    Name(String),
    Int(f64),
    Float(f64),
    Bool(bool),
    None,
    Ellipsis,
    /// A string, with the expressions that it interpolates if it is an f-string.
    Str(Vec<Expr>),
    Attribute {
        base: Box<Expr>,
        name: String,
    },
    Call {
        callee: Box<Expr>,
        arguments: Vec<Argument>,
    },
    Subscript {
        base: Box<Expr>,
        indices: Vec<Expr>,
    },
    /// The three bounds of a slice, with `None` for one that is left out. A bare `:` has no bounds.
    Slice(Vec<Expr>),
    Binary {
        operator: BinaryOperator,
        left: Box<Expr>,
        right: Box<Expr>,
    },
    Unary {
        operator: UnaryOperator,
        operand: Box<Expr>,
    },
    Compare {
        first: Box<Expr>,
        rest: Vec<(Comparison, Expr)>,
    },
    /// `and` or `or`.
    Logical {
        left: Box<Expr>,
        right: Box<Expr>,
    },
    Conditional {
        test: Box<Expr>,
        then: Box<Expr>,
        otherwise: Box<Expr>,
    },
    /// A tuple or a list.
    Sequence(Vec<Expr>),
    Starred(Box<Expr>),
    Walrus {
        name: String,
        value: Box<Expr>,
    },
    Lambda(FunctionId),
    /// A comprehension. `function` holds the comprehension's loops, but the outermost iterable is
    /// evaluated outside that function.
    Comprehension {
        function: FunctionId,
        iterable: Box<Expr>,
    },
    Yield(Vec<Expr>),
    /// Anything else, with its parts in evaluation order.
    Other(Vec<Expr>),
}

#[derive(Clone, Debug)]
pub struct Argument {
    pub keyword: Option<String>,
    pub value: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOperator {
    Add,
    Sub,
    Mul,
    Div,
    FloorDiv,
    Mod,
    Pow,
    MatMul,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
}

impl BinaryOperator {
    /// Applies the operator to two numbers. Returns `None` for an operator that is not plain
    /// arithmetic.
    pub fn apply(self, a: f64, b: f64) -> Option<f64> {
        match self {
            Self::Add => Some(a + b),
            Self::Sub => Some(a - b),
            Self::Mul => Some(a * b),
            Self::Div => Some(a / b),
            Self::Pow => Some(a.powf(b)),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOperator {
    Plus,
    Minus,
    Invert,
    Not,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    In,
    NotIn,
    Is,
    IsNot,
}

#[derive(Clone, Debug)]
pub struct Stmt {
    pub kind: StmtKind,
    pub range: TextRange,
}

#[derive(Clone, Debug)]
pub enum StmtKind {
    Expr(Expr),
    Assign {
        targets: Vec<Expr>,
        value: Expr,
    },
    /// `target += value`.
    Update {
        target: Expr,
        operator: BinaryOperator,
        value: Expr,
    },
    Return(Option<Expr>),
    Raise(Vec<Expr>),
    Assert {
        test: Expr,
        message: Option<Expr>,
    },
    Delete(Vec<Expr>),
    If {
        branches: Vec<(Expr, Vec<Stmt>)>,
        otherwise: Vec<Stmt>,
    },
    /// A `for` loop has a target, and its iterable as `head`. A `while` loop has its test as
    /// `head`.
    Loop {
        target: Option<Expr>,
        head: Expr,
        body: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
    With {
        items: Vec<(Expr, Option<Expr>)>,
        body: Vec<Stmt>,
    },
    Try {
        body: Vec<Stmt>,
        handlers: Vec<Clause>,
        otherwise: Vec<Stmt>,
        finally: Vec<Stmt>,
    },
    Match {
        subject: Expr,
        cases: Vec<Clause>,
    },
    Break,
    Continue,
    /// A `def` or a `class`.
    Define(String),
    /// A statement that computes nothing: `pass`, an import or a declaration.
    Inert,
}

/// An `except` or a `case`.
#[derive(Clone, Debug)]
pub struct Clause {
    /// The exception class of an `except`, or the guard of a `case`.
    pub tests: Vec<Expr>,
    /// The names that the clause may bind.
    pub names: Vec<String>,
    pub body: Vec<Stmt>,
}

impl Stmt {
    /// The blocks directly inside this statement.
    pub fn blocks(&self) -> Vec<&[Self]> {
        match &self.kind {
            StmtKind::If {
                branches,
                otherwise,
            } => branches
                .iter()
                .map(|(_, body)| body)
                .chain([otherwise])
                .map(Vec::as_slice)
                .collect(),
            StmtKind::Loop {
                body, otherwise, ..
            } => vec![body, otherwise],
            StmtKind::With { body, .. } => vec![body],
            StmtKind::Try {
                body,
                handlers,
                otherwise,
                finally,
            } => {
                let handlers = handlers.iter().map(|handler| &handler.body);
                [body]
                    .into_iter()
                    .chain(handlers)
                    .chain([otherwise, finally])
                    .map(Vec::as_slice)
                    .collect()
            }
            StmtKind::Match { cases, .. } => cases.iter().map(|case| &case.body[..]).collect(),
            _ => Vec::new(),
        }
    }

    /// These statements and all inside them, in source order.
    pub fn walk(statements: &[Self]) -> Vec<&Self> {
        let mut all = Vec::new();
        let mut pending = Vec::from_iter(statements.iter().rev());
        while let Some(statement) = pending.pop() {
            all.push(statement);
            pending.extend(statement.blocks().into_iter().flatten().rev());
        }
        all
    }
}

impl Expr {
    /// The names in a dotted path: `["torch", "nn", "Linear"]` for `torch.nn.Linear`.
    pub fn dotted_path(&self) -> Option<Vec<&str>> {
        match &self.kind {
            ExprKind::Name(name) => Some(vec![name]),
            ExprKind::Attribute { base, name } => {
                let mut path = base.dotted_path()?;
                path.push(name);
                Some(path)
            }
            _ => None,
        }
    }

    /// Gives `x` for the name `x`, and for the attribute `a.b.x`.
    pub fn last_name(&self) -> Option<&str> {
        match &self.kind {
            ExprKind::Name(name) | ExprKind::Attribute { name, .. } => Some(name),
            _ => None,
        }
    }

    /// The variables that assigning to this expression binds.
    pub fn bound_names(&self) -> Vec<&str> {
        match &self.kind {
            ExprKind::Name(name) => vec![name],
            ExprKind::Sequence(items) => items.iter().flat_map(Self::bound_names).collect(),
            ExprKind::Starred(inner) => inner.bound_names(),
            _ => Vec::new(),
        }
    }
}

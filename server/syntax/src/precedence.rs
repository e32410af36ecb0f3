//! How tightly an expression binds, which decides where it needs parentheses.

use crate::ast::BinaryOperator;
use crate::lower::range_of;
use crate::node::NodeExt;
use crate::{Module, TextRange};

/// Python's levels of precedence, from the loosest to the tightest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precedence {
    /// A tuple without parentheses, a `yield`, or an assignment with `:=`.
    Loosest,
    /// `a if test else b`, or a `lambda`.
    Conditional,
    Or,
    And,
    Not,
    Comparison,
    BitOr,
    BitXor,
    BitAnd,
    Shift,
    Sum,
    Product,
    Unary,
    Power,
    Await,
    /// A name, a literal, a call, an attribute, a subscript, or anything in brackets.
    Atom,
}

impl BinaryOperator {
    const ALL: [Self; 13] = [
        Self::Add,
        Self::Sub,
        Self::Mul,
        Self::Div,
        Self::FloorDiv,
        Self::Mod,
        Self::Pow,
        Self::MatMul,
        Self::And,
        Self::Or,
        Self::Xor,
        Self::ShiftLeft,
        Self::ShiftRight,
    ];

    pub fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Sub => "-",
            Self::Mul => "*",
            Self::Div => "/",
            Self::FloorDiv => "//",
            Self::Mod => "%",
            Self::Pow => "**",
            Self::MatMul => "@",
            Self::And => "&",
            Self::Or => "|",
            Self::Xor => "^",
            Self::ShiftLeft => "<<",
            Self::ShiftRight => ">>",
        }
    }

    pub fn precedence(self) -> Precedence {
        match self {
            Self::Or => Precedence::BitOr,
            Self::Xor => Precedence::BitXor,
            Self::And => Precedence::BitAnd,
            Self::ShiftLeft | Self::ShiftRight => Precedence::Shift,
            Self::Add | Self::Sub => Precedence::Sum,
            Self::Mul | Self::Div | Self::FloorDiv | Self::Mod | Self::MatMul => {
                Precedence::Product
            }
            Self::Pow => Precedence::Power,
        }
    }
}

impl Module {
    /// How tightly the expression at `range` binds. A range that is not exactly one node counts as
    /// the loosest, so that it gets parentheses everywhere.
    pub fn precedence(&self, range: TextRange) -> Precedence {
        let node = self
            .root()
            .named_descendant_for_byte_range(range.start, range.end);
        let Some(node) = node.filter(|&node| range_of(node) == range) else {
            return Precedence::Loosest;
        };
        let symbol = node
            .field("operator")
            .map(|operator| &self.text()[range_of(operator)]);
        match node.kind_name() {
            "expression_list"
            | "expression_statement"
            | "tuple_expression"
            | "named_expression"
            | "yield" => Precedence::Loosest,
            "conditional_expression" | "lambda" => Precedence::Conditional,
            "boolean_operator" if symbol == Some("or") => Precedence::Or,
            "boolean_operator" => Precedence::And,
            "not_operator" => Precedence::Not,
            "comparison_operator" => Precedence::Comparison,
            "binary_operator" => BinaryOperator::ALL
                .into_iter()
                .find(|operator| symbol == Some(operator.symbol()))
                .map_or(Precedence::Loosest, BinaryOperator::precedence),
            "unary_operator" => Precedence::Unary,
            // Adjacent strings may be on several lines, so an operand keeps them in parentheses.
            "await" | "concatenated_string" => Precedence::Await,
            _ => Precedence::Atom,
        }
    }
}

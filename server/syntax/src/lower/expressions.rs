//! Lowers expressions.

use tree_sitter::Node;

use super::{Lowering, parts, range_of};
use crate::ast::{
    Argument, BinaryOperator, Comparison, Expr, ExprKind, Stmt, StmtKind, UnaryOperator,
};
use crate::definitions::FunctionKind;
use crate::node::NodeExt;
use crate::scope::{Binder, Meaning};
use crate::text::TextRange;

impl Lowering<'_> {
    pub(super) fn expression(&mut self, node: Node<'_>) -> Option<Expr> {
        let grouped = (node.kind_name() == "parenthesized_expression").then(|| parts(node));
        self.nested(|this| match grouped.as_deref() {
            Some(&[inner]) => this.expression(inner),
            _ => Some(Expr {
                kind: this.expression_kind(node)?,
                range: range_of(node),
            }),
        })
    }

    pub(super) fn field(&mut self, node: Node<'_>, name: &str) -> Option<Expr> {
        self.expression(node.field(name)?)
    }

    pub(super) fn children(&mut self, node: Node<'_>) -> Vec<Expr> {
        parts(node)
            .into_iter()
            .filter_map(|part| self.expression(part))
            .collect()
    }

    pub(super) fn binary_operator(&self, node: Node<'_>) -> Option<BinaryOperator> {
        Some(
            match node.field("operator")?.kind_name().trim_end_matches('=') {
                "+" => BinaryOperator::Add,
                "-" => BinaryOperator::Sub,
                "*" => BinaryOperator::Mul,
                "/" => BinaryOperator::Div,
                "//" => BinaryOperator::FloorDiv,
                "%" => BinaryOperator::Mod,
                "**" => BinaryOperator::Pow,
                "@" => BinaryOperator::MatMul,
                "&" => BinaryOperator::And,
                "|" => BinaryOperator::Or,
                "^" => BinaryOperator::Xor,
                "<<" => BinaryOperator::ShiftLeft,
                ">>" => BinaryOperator::ShiftRight,
                _ => return None,
            },
        )
    }

    fn boxed(&mut self, node: Node<'_>, field: &str) -> Option<Box<Expr>> {
        self.field(node, field).map(Box::new)
    }

    fn expression_kind(&mut self, node: Node<'_>) -> Option<ExprKind> {
        Some(match node.kind_name() {
            "identifier" => ExprKind::Name(self.source(node).to_owned()),
            "integer" | "float" => {
                match (node.kind_name(), self.source(node).replace('_', "").parse()) {
                    ("integer", Ok(number)) => ExprKind::Int(number),
                    (_, Ok(number)) => ExprKind::Float(number),
                    (_, Err(_)) => ExprKind::Other(Vec::new()),
                }
            }
            "true" | "false" => ExprKind::Bool(node.kind_name() == "true"),
            "none" => ExprKind::None,
            "ellipsis" => ExprKind::Ellipsis,
            "string" | "concatenated_string" => ExprKind::Str(self.children_computed(node)),
            "attribute" => ExprKind::Attribute {
                base: self.boxed(node, "object")?,
                name: self.source(node.field("attribute")?).to_owned(),
            },
            "call" => ExprKind::Call {
                callee: self.boxed(node, "function")?,
                arguments: self.arguments(node)?,
            },
            "subscript" => {
                let mut children = self.children(node).into_iter();
                ExprKind::Subscript {
                    base: Box::new(children.next()?),
                    indices: children.collect(),
                }
            }
            "slice" => ExprKind::Slice(self.slice_bounds(node)),
            "binary_operator" => ExprKind::Binary {
                operator: self.binary_operator(node)?,
                left: self.boxed(node, "left")?,
                right: self.boxed(node, "right")?,
            },
            "unary_operator" | "not_operator" => {
                let operator = match node.child(0)?.kind_name() {
                    "+" => UnaryOperator::Plus,
                    "-" => UnaryOperator::Minus,
                    "~" => UnaryOperator::Invert,
                    _ => UnaryOperator::Not,
                };
                ExprKind::Unary {
                    operator,
                    operand: self.boxed(node, "argument")?,
                }
            }
            "comparison_operator" => {
                let mut operands = self.children(node).into_iter();
                let operators: Vec<_> = node
                    .children_by_field_name("operators", &mut node.walk())
                    .map(comparison)
                    .collect();
                ExprKind::Compare {
                    first: Box::new(operands.next()?),
                    rest: operators.into_iter().zip(operands).collect(),
                }
            }
            "boolean_operator" => ExprKind::Logical {
                left: self.boxed(node, "left")?,
                right: self.boxed(node, "right")?,
            },
            "conditional_expression" => {
                let [then, test, otherwise] = <[Expr; 3]>::try_from(self.children(node))
                    .ok()?
                    .map(Box::new);
                ExprKind::Conditional {
                    test,
                    then,
                    otherwise,
                }
            }
            "tuple" | "list" | "expression_list" | "pattern_list" | "tuple_pattern"
            | "list_pattern" => ExprKind::Sequence(self.children(node)),
            "list_splat" | "dictionary_splat" | "list_splat_pattern" => {
                ExprKind::Starred(Box::new(self.children(node).pop()?))
            }
            "named_expression" => {
                let name = self.source(node.field("name")?);
                self.bind(name, Binder::Is(Meaning::Variable));
                ExprKind::Walrus {
                    name: name.to_owned(),
                    value: self.boxed(node, "value")?,
                }
            }
            "lambda" => ExprKind::Lambda(self.define(
                "<lambda>",
                FunctionKind::Lambda,
                node,
                unnamed(node),
                |this| {
                    vec![Stmt {
                        kind: StmtKind::Return(this.field(node, "body")),
                        range: range_of(node),
                    }]
                },
            )),
            "list_comprehension" => self.comprehension(node, "<listcomp>")?,
            "set_comprehension" => self.comprehension(node, "<setcomp>")?,
            "dictionary_comprehension" => self.comprehension(node, "<dictcomp>")?,
            "generator_expression" => self.comprehension(node, "<genexpr>")?,
            "yield" => {
                self.current().is_generator = true;
                ExprKind::Yield(self.children(node))
            }
            _ => ExprKind::Other(self.children(node)),
        })
    }

    fn slice_bounds(&mut self, slice: Node<'_>) -> Vec<Expr> {
        if parts(slice).is_empty() {
            return Vec::new();
        }
        let mut bounds = vec![
            Expr {
                kind: ExprKind::None,
                range: TextRange::empty(slice.start_byte())
            };
            3
        ];
        let mut n_colons = 0;
        for child in slice
            .children(&mut slice.walk())
            .filter(|child| !child.is_extra())
        {
            if child.kind_name() == ":" {
                n_colons += 1;
            } else if let Some((bound, written)) =
                bounds.get_mut(n_colons).zip(self.expression(child))
            {
                *bound = written;
            }
        }
        bounds
    }

    /// A string's parts, without its literal text.
    fn children_computed(&mut self, node: Node<'_>) -> Vec<Expr> {
        if node.kind_name() == "string" && !self.source(node).contains('{') {
            return Vec::new();
        }
        let computed = parts(node)
            .into_iter()
            .filter(|part| matches!(part.kind_name(), "string" | "interpolation"));
        computed.filter_map(|part| self.expression(part)).collect()
    }

    fn arguments(&mut self, call: Node<'_>) -> Option<Vec<Argument>> {
        let list = call.field("arguments")?;
        let nodes = if list.kind_name() == "argument_list" {
            parts(list)
        } else {
            vec![list]
        };
        let argument = |node: Node<'_>| match node.kind_name() {
            "keyword_argument" => Some(Argument {
                keyword: Some(self.source(node.field("name")?).to_owned()),
                value: self.field(node, "value")?,
            }),
            _ => Some(Argument {
                keyword: None,
                value: self.expression(node)?,
            }),
        };
        Some(nodes.into_iter().filter_map(argument).collect())
    }

    /// Lowers a comprehension to a function with the nested loops that the comprehension stands
    /// for.
    fn comprehension(&mut self, node: Node<'_>, name: &str) -> Option<ExprKind> {
        let children = parts(node);
        let (&element, clauses) = children.split_first()?;
        let iterable = self.boxed(*clauses.first()?, "right")?;
        // The outermost iterable is evaluated outside the comprehension's function, so the
        // function's first loop gets a placeholder as its iterable.
        let head = Expr {
            kind: ExprKind::Other(Vec::new()),
            range: iterable.range,
        };
        let function = self.define(
            name,
            FunctionKind::Comprehension,
            node,
            unnamed(node),
            |this| {
                this.comprehension_loops(clauses, Some(head), element)
                    .into_iter()
                    .collect()
            },
        );
        Some(ExprKind::Comprehension { function, iterable })
    }

    fn comprehension_loops(
        &mut self,
        clauses: &[Node<'_>],
        head: Option<Expr>,
        element: Node<'_>,
    ) -> Option<Stmt> {
        let range = range_of(element);
        let Some((&clause, rest)) = clauses.split_first() else {
            let element = self.expression(element)?;
            let kind = if self.current().is_generator {
                ExprKind::Yield(vec![element])
            } else {
                ExprKind::Other(vec![element])
            };
            return Some(Stmt {
                kind: StmtKind::Expr(Expr { kind, range }),
                range,
            });
        };
        let inner = |this: &mut Self| {
            Some(vec![this.nested(|this| {
                this.comprehension_loops(rest, None, element)
            })?])
        };
        let kind = if clause.kind_name() == "if_clause" {
            StmtKind::If {
                branches: vec![(self.children(clause).pop()?, inner(self)?)],
                otherwise: Vec::new(),
            }
        } else {
            StmtKind::Loop {
                target: self
                    .field(clause, "left")
                    .inspect(|target| self.bind_variables(target)),
                head: head.or_else(|| self.field(clause, "right"))?,
                body: inner(self)?,
                otherwise: Vec::new(),
            }
        };
        Some(Stmt { kind, range })
    }
}

/// The range and the header of a lambda or a comprehension.
fn unnamed(node: Node<'_>) -> (TextRange, TextRange) {
    (
        range_of(node),
        TextRange::new(node.start_byte(), node.start_byte() + 1),
    )
}

fn comparison(operator: Node<'_>) -> Comparison {
    match operator.kind_name() {
        "==" => Comparison::Equal,
        "<" => Comparison::Less,
        "<=" => Comparison::LessEqual,
        ">" => Comparison::Greater,
        ">=" => Comparison::GreaterEqual,
        "in" => Comparison::In,
        "not in" => Comparison::NotIn,
        "is" => Comparison::Is,
        "is not" => Comparison::IsNot,
        _ => Comparison::NotEqual,
    }
}

//! Lowers statements, and records the names that they bind.

use tree_sitter::Node;

use super::{Lowering, parts, range_of};
use crate::ast::{Clause, Expr, ExprKind, Stmt, StmtKind};
use crate::definitions::StarImport;
use crate::node::NodeExt;
use crate::queries;
use crate::scope::{Binder, Meaning};

impl Lowering<'_> {
    pub(super) fn block(&mut self, node: Option<Node<'_>>) -> Vec<Stmt> {
        let mut statements = Vec::new();
        let enclosing_start = self.statement_start;
        for child in node.map(parts).unwrap_or_default() {
            self.statement_start = child.start_byte();
            if child.is_error() {
                // An error node can contain whole definitions. They are lowered too, so that their
                // costs can still be shown.
                statements.extend(
                    self.nested(|this| Some(this.block(Some(child))))
                        .unwrap_or_default(),
                );
            } else if let Some(kind) = self.nested(|this| this.statement(child)) {
                statements.push(Stmt {
                    kind,
                    range: range_of(child),
                });
            }
        }
        self.statement_start = enclosing_start;
        statements
    }

    fn statement(&mut self, node: Node<'_>) -> Option<StmtKind> {
        Some(match node.kind_name() {
            "expression_statement" if node.child_count() == 1 => {
                return self.simple_statement(node.child(0)?);
            }
            "expression_statement" => match parts(node)[..] {
                [only] => return self.simple_statement(only),
                _ => StmtKind::Expr(Expr {
                    kind: ExprKind::Sequence(self.children(node)),
                    range: range_of(node),
                }),
            },
            "return_statement" => StmtKind::Return(self.children(node).pop()),
            "raise_statement" => StmtKind::Raise(self.children(node)),
            "assert_statement" => {
                let mut children = self.children(node).into_iter();
                StmtKind::Assert {
                    test: children.next()?,
                    message: children.next(),
                }
            }
            "delete_statement" => {
                let targets = self.children(node);
                for target in &targets {
                    self.bind_variables(target);
                }
                StmtKind::Delete(targets)
            }
            "if_statement" => self.if_statement(node)?,
            "for_statement" | "while_statement" => StmtKind::Loop {
                target: self
                    .field(node, "left")
                    .inspect(|target| self.bind_variables(target)),
                head: self
                    .field(node, "right")
                    .or_else(|| self.field(node, "condition"))?,
                body: self.body(node),
                otherwise: self.clause_body(node, "else_clause"),
            },
            "with_statement" => {
                let items = parts(node)
                    .into_iter()
                    .filter(|part| part.kind_name() == "with_clause")
                    .flat_map(parts);
                let items = items
                    .filter_map(|item| self.aliased(item.field("value")?))
                    .collect();
                StmtKind::With {
                    items,
                    body: self.body(node),
                }
            }
            "try_statement" => StmtKind::Try {
                body: self.body(node),
                handlers: self.clauses(node, "except_clause"),
                otherwise: self.clause_body(node, "else_clause"),
                finally: self.clause_body(node, "finally_clause"),
            },
            "match_statement" => StmtKind::Match {
                subject: self.field(node, "subject")?,
                cases: self.clauses(node.field("body")?, "case_clause"),
            },
            "break_statement" => StmtKind::Break,
            "continue_statement" => StmtKind::Continue,
            "function_definition" | "class_definition" => {
                StmtKind::Define(self.definition(node, range_of(node), Vec::new())?)
            }
            "decorated_definition" => {
                let decorators = parts(node)
                    .into_iter()
                    .filter(|part| part.kind_name() == "decorator");
                let decorators = decorators
                    .flat_map(|decorator| self.children(decorator))
                    .collect();
                StmtKind::Define(self.definition(
                    node.field("definition")?,
                    range_of(node),
                    decorators,
                )?)
            }
            "import_from_statement"
                if parts(node)
                    .iter()
                    .any(|part| part.kind_name() == "wildcard_import") =>
            {
                let module = self
                    .source(node.field("module_name")?)
                    .split_whitespace()
                    .collect();
                self.definitions.star_imports.push(StarImport {
                    module,
                    statement: range_of(node),
                });
                StmtKind::Inert
            }
            "import_statement" | "import_from_statement" => {
                for import in queries::imports(node, self.text, self.depth == 1) {
                    self.bind(
                        &import.name,
                        Binder::Is(Meaning::Imported(import.target.clone())),
                    );
                    self.definitions.imports.push(import);
                }
                StmtKind::Inert
            }
            "global_statement" | "nonlocal_statement" => {
                let names: Vec<_> = parts(node)
                    .into_iter()
                    .map(|name| self.source(name).to_owned())
                    .collect();
                self.current().scope.shared.extend(names);
                StmtKind::Inert
            }
            // The grammar also parses `type(layer).forward = ..` as a type alias. Lowering an alias
            // as an assignment turns such a statement into a store on `layer`.
            "type_alias_statement" => {
                let mut side = |name| self.children(node.field(name)?).pop();
                let target = side("left")?;
                let value = side("right")?;
                self.bind_variables(&target);
                StmtKind::Assign {
                    targets: vec![target],
                    value,
                }
            }
            "pass_statement" | "future_import_statement" => StmtKind::Inert,
            _ => return self.simple_statement(node),
        })
    }

    fn simple_statement(&mut self, node: Node<'_>) -> Option<StmtKind> {
        match node.kind_name() {
            "assignment" => {
                let mut targets = Vec::new();
                let mut rest = node;
                while rest.kind_name() == "assignment" {
                    targets.push(self.field(rest, "left")?);
                    rest = rest.field("right")?;
                }
                let value = self.expression(rest)?;
                for target in &targets {
                    self.bind_assignment(target, &value);
                }
                Some(StmtKind::Assign { targets, value })
            }
            "augmented_assignment" => Some(StmtKind::Update {
                target: self
                    .field(node, "left")
                    .inspect(|target| self.bind_variables(target))?,
                operator: self.binary_operator(node)?,
                value: self.field(node, "right")?,
            }),
            _ => self.expression(node).map(StmtKind::Expr),
        }
    }

    fn if_statement(&mut self, node: Node<'_>) -> Option<StmtKind> {
        let elifs = parts(node)
            .into_iter()
            .filter(|part| part.kind_name() == "elif_clause");
        let mut branch = |clause: Node<'_>| {
            Some((
                self.field(clause, "condition")?,
                self.block(clause.field("consequence")),
            ))
        };
        let branches = std::iter::once(node)
            .chain(elifs)
            .map(&mut branch)
            .collect::<Option<_>>()?;
        Some(StmtKind::If {
            branches,
            otherwise: self.clause_body(node, "else_clause"),
        })
    }

    fn body(&mut self, node: Node<'_>) -> Vec<Stmt> {
        self.block(
            parts(node)
                .into_iter()
                .find(|part| part.kind_name() == "block"),
        )
    }

    fn clause_body(&mut self, statement: Node<'_>, kind: &str) -> Vec<Stmt> {
        parts(statement)
            .into_iter()
            .find(|part| part.kind_name() == kind)
            .map(|clause| self.body(clause))
            .unwrap_or_default()
    }

    fn clauses(&mut self, parent: Node<'_>, kind: &str) -> Vec<Clause> {
        parts(parent)
            .into_iter()
            .filter(|part| part.kind_name() == kind)
            .map(|clause| self.clause(clause))
            .collect()
    }

    fn clause(&mut self, node: Node<'_>) -> Clause {
        let mut tests = Vec::new();
        let mut names = Vec::new();
        for part in parts(node)
            .into_iter()
            .filter(|part| part.kind_name() != "block")
        {
            if part.kind_name() == "case_pattern" {
                names.extend(
                    queries::names(part, self.text, range_of(part))
                        .into_iter()
                        .map(|name| self.text[name].to_owned()),
                );
            } else if let Some((test, alias)) = self.aliased(part) {
                tests.push(test);
                names.extend(alias.iter().flat_map(Expr::bound_names).map(str::to_owned));
            }
        }
        for name in &names {
            self.bind(name, Binder::Is(Meaning::Variable));
        }
        Clause {
            tests,
            names,
            body: self.body(node),
        }
    }

    /// Lowers `value` or `value as target`.
    fn aliased(&mut self, node: Node<'_>) -> Option<(Expr, Option<Expr>)> {
        if node.kind_name() != "as_pattern" {
            return Some((self.expression(node)?, None));
        }
        let value = self.expression(*parts(node).first()?)?;
        let target = self.expression(node.field("alias")?.named_child(0)?)?;
        self.bind_variables(&target);
        Some((value, Some(target)))
    }
}

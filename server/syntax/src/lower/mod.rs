//! Turns tree-sitter's tree into [`crate::ast`]. Any child may be missing, and is then left out.

mod expressions;
mod statements;

use std::sync::OnceLock;

use tree_sitter::Node;

use crate::ast::{Expr, ExprKind, Stmt};
use crate::definitions::{
    Class, ClassId, Function, FunctionId, FunctionKind, Import, Parameter, StarImport,
};
use crate::node::NodeExt;
use crate::scope::{Binder, Meaning, Scope};
use crate::text::TextRange;

/// The limit on nesting, which real code never reaches. It bounds the recursion of every later
/// walk.
pub const MAX_DEPTH: usize = 100;
/// The limit on the number of statements and expressions in one function.
pub const MAX_FUNCTION_SIZE: usize = 20_000;

#[derive(Default)]
pub(crate) struct Definitions {
    pub(crate) functions: Vec<Function>,
    pub(crate) classes: Vec<Class>,
    pub(crate) imports: Vec<Import>,
    pub(crate) star_imports: Vec<StarImport>,
}

pub(crate) fn module(root: Node<'_>, text: &str) -> Definitions {
    let mut lowering = Lowering {
        text,
        definitions: Definitions::default(),
        function: None,
        class: None,
        statement_start: 0,
        depth: 0,
        function_size: 0,
    };
    let extent = (TextRange::new(0, text.len()), TextRange::empty(0));
    lowering.define("<module>", FunctionKind::Module, root, extent, |this| {
        this.block(Some(root))
    });
    lowering.definitions
}

pub(crate) fn range_of(node: Node<'_>) -> TextRange {
    TextRange::new(node.start_byte(), node.end_byte())
}

/// The named children, without comments.
fn parts(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk())
        .filter(|child| !child.is_extra() || child.is_error())
        .collect()
}

struct Lowering<'a> {
    text: &'a str,
    definitions: Definitions,
    function: Option<FunctionId>,
    /// The class whose body is being lowered. `None` inside its methods.
    class: Option<ClassId>,
    statement_start: usize,
    depth: usize,
    function_size: usize,
}

impl<'a> Lowering<'a> {
    fn source(&self, node: Node<'_>) -> &'a str {
        self.text.get(node.byte_range()).unwrap_or_default()
    }

    fn current(&mut self) -> &mut Function {
        &mut self.definitions.functions[self.function.unwrap_or(FunctionId::MODULE).0]
    }

    /// Runs `lower` one level deeper, unless the limit on depth is reached.
    fn nested<T>(&mut self, lower: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.function_size += 1;
        if self.depth >= MAX_DEPTH || self.function_size > MAX_FUNCTION_SIZE {
            let function = self.current();
            function.is_broken = true;
            function.is_oversized = true;
        }
        if self.depth >= MAX_DEPTH {
            return None;
        }
        self.depth += 1;
        let lowered = lower(self);
        self.depth -= 1;
        lowered
    }

    fn bind(&mut self, name: &str, binder: Binder) {
        if self.class.is_some() {
            return;
        }
        let place = self.statement_start;
        self.current().scope.note_place(name, place);
        if !self.current().scope.shared.contains(name) {
            return self.current().scope.bind(name, binder);
        }
        let mut outer = self.current().parent;
        while let Some(function) = outer.map(|id| &mut self.definitions.functions[id.0]) {
            function.scope.bind(name, Binder::Is(Meaning::Variable));
            outer = function.parent;
        }
    }

    fn bind_variables(&mut self, target: &Expr) {
        for name in target.bound_names() {
            self.bind(name, Binder::Is(Meaning::Variable));
        }
    }

    fn define(
        &mut self,
        name: &str,
        kind: FunctionKind,
        node: Node<'_>,
        (range, header): (TextRange, TextRange),
        lower_body: impl FnOnce(&mut Self) -> Vec<Stmt>,
    ) -> FunctionId {
        let parameters = node.field("parameters").map(parts).unwrap_or_default();
        let parameters: Vec<_> = parameters
            .into_iter()
            .filter_map(|parameter| self.parameter(parameter))
            .collect();
        let mut scope = Scope::default();
        for parameter in &parameters {
            scope.bind(&parameter.name, Binder::Is(Meaning::Variable));
        }
        let id = FunctionId(self.definitions.functions.len());
        let parent = self.function.replace(id);
        let class = self.class.take();
        self.definitions.functions.push(Function {
            name: name.to_owned(),
            kind,
            class: class.filter(|_| kind == FunctionKind::Def),
            parent,
            range,
            header,
            parameters,
            decorators: Vec::new(),
            body: Vec::new(),
            is_generator: name == "<genexpr>",
            is_broken: node.has_error(),
            is_oversized: false,
            scope,
        });
        let outer_size = std::mem::take(&mut self.function_size);
        self.current().body = lower_body(self);
        self.function = parent;
        self.class = class;
        self.function_size = outer_size;
        id
    }

    fn parameter(&mut self, node: Node<'_>) -> Option<Parameter> {
        let mut name = node;
        let mut is_variadic = false;
        while name.kind_name() != "identifier" {
            is_variadic |= name.kind_name().ends_with("splat_pattern");
            name = name.named_child(0)?;
        }
        Some(Parameter {
            name: self.source(name).to_owned(),
            annotation: node.field("type").map(range_of),
            default: self.field(node, "value"),
            is_variadic,
        })
    }

    /// Lowers a `def` or a `class`, and gives its name. `range` includes the decorators.
    fn definition(
        &mut self,
        node: Node<'_>,
        range: TextRange,
        decorators: Vec<Expr>,
    ) -> Option<String> {
        let name_node = node.field("name")?;
        let name = self.source(name_node);
        let body = node.field("body");
        let meaning = if node.kind_name() == "class_definition" {
            let bases = node
                .field("superclasses")
                .map(|list| self.children(list))
                .unwrap_or_default();
            let id = ClassId(self.definitions.classes.len());
            let outer = self.class.replace(id);
            self.definitions.classes.push(Class {
                name: name.to_owned(),
                range,
                bases,
                decorators,
                body: Vec::new(),
                parent: self.function.unwrap_or(FunctionId::MODULE),
                analysis: OnceLock::new(),
            });
            self.definitions.classes[id.0].body = self.block(body);
            self.class = outer;
            Meaning::Class
        } else {
            let header = TextRange::new(node.start_byte(), name_node.end_byte());
            let id = self.define(name, FunctionKind::Def, node, (range, header), |this| {
                this.block(body)
            });
            self.definitions.functions[id.0].decorators = decorators;
            Meaning::Function(id)
        };
        self.bind(name, Binder::Is(meaning));
        Some(name.to_owned())
    }

    fn bind_assignment(&mut self, target: &Expr, value: &Expr) {
        let ExprKind::Name(name) = &target.kind else {
            return self.bind_variables(target);
        };
        let binder = match (&value.kind, value.dotted_path()) {
            (ExprKind::Int(number) | ExprKind::Float(number), _) => {
                Binder::Is(Meaning::Number(*number))
            }
            (_, Some(path)) => Binder::Alias(path.into_iter().map(str::to_owned).collect()),
            _ => Binder::Is(Meaning::Variable),
        };
        self.bind(name, binder);
    }
}

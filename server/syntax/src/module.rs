//! One parsed file, with its functions, classes and imports.

use std::any::Any;
use std::ops::Deref;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use tree_sitter::{Node, Parser, Tree};

use crate::ast::{Expr, Stmt};
use crate::node::NodeExt;
use crate::scope::Scope;
use crate::text::{Text, TextRange};
use crate::{comments, edit, lower, queries, validate};

/// The largest file of torch has 1.2 MB. A syntax tree can take a hundred times the size of its text.
pub const MAX_SOURCE_MB: usize = 5;

#[derive(Debug)]
pub struct Module {
    text: Text,
    tree: Tree,
    functions: Vec<Function>,
    classes: Vec<Class>,
    imports: Vec<Import>,
    star_imports: Vec<StarImport>,
    syntax_error: OnceLock<Option<usize>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FunctionId(pub(crate) usize);

impl FunctionId {
    /// The code at the top level of the file.
    pub const MODULE: Self = Self(0);

    /// Its position in [`Module::functions`].
    pub fn index(self) -> usize {
        self.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClassId(pub(crate) usize);

impl ClassId {
    /// Its position in [`Module::classes`].
    pub fn index(self) -> usize {
        self.0
    }
}

/// Anything that runs in a frame of its own.
#[derive(Debug)]
pub struct Function {
    /// As a traceback gives it: `forward`, `<lambda>`, `<listcomp>`, `<module>`.
    pub name: String,
    pub kind: FunctionKind,
    /// The class whose method it is.
    pub class: Option<ClassId>,
    pub parent: Option<FunctionId>,
    /// From the first decorator.
    pub range: TextRange,
    /// `def forward`, or the first character of what has no name.
    pub header: TextRange,
    pub parameters: Vec<Parameter>,
    pub decorators: Vec<Expr>,
    pub body: Vec<Stmt>,
    pub is_generator: bool,
    /// It has a syntax error, or is oversized: `body` may lack parts.
    pub is_broken: bool,
    /// It is past [`MAX_DEPTH`](crate::MAX_DEPTH) or [`MAX_FUNCTION_SIZE`](crate::MAX_FUNCTION_SIZE).
    pub is_oversized: bool,
    pub scope: Scope,
}

impl Function {
    /// Whether its first parameter is an instance of its class.
    pub fn has_self(&self) -> bool {
        let is_unbound = |decorator: &Expr| {
            matches!(decorator.last_name(), Some("staticmethod" | "classmethod"))
        };
        self.class.is_some()
            && !self.parameters.is_empty()
            && !self.decorators.iter().any(is_unbound)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FunctionKind {
    Module,
    Def,
    Lambda,
    Comprehension,
}

#[derive(Debug)]
pub struct Parameter {
    pub name: String,
    pub annotation: Option<TextRange>,
    pub default: Option<Expr>,
    /// `*args` or `**kwargs`.
    pub is_variadic: bool,
}

#[derive(Debug)]
pub struct Class {
    pub name: String,
    pub range: TextRange,
    pub bases: Vec<Expr>,
    pub decorators: Vec<Expr>,
    pub body: Vec<Stmt>,
    /// The function whose body defines it.
    pub parent: FunctionId,
    pub(crate) analysis: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl Class {
    /// Keeps one analysis of this class for as long as its module lives. `analyse` runs at most once.
    ///
    /// Returns `None` if the class already holds an analysis of another type.
    pub fn memoised<T: Any + Send + Sync>(&self, analyse: impl FnOnce() -> T) -> Option<&T> {
        self.analysis
            .get_or_init(|| Box::new(analyse()))
            .downcast_ref()
    }
}

/// One name that an import statement binds.
#[derive(Clone, Debug)]
pub struct Import {
    pub name: String,
    /// What the name stands for: `torch.nn.functional`.
    pub target: String,
    /// What the statement loads. For `import torch.nn` that is more than the target, `torch`.
    pub loaded: String,
    pub statement: TextRange,
    /// Not inside a function, an `if` or a `try`.
    pub is_top_level: bool,
}

/// `from module import *`.
#[derive(Clone, Debug)]
pub struct StarImport {
    /// A relative name starts with its dots.
    pub module: String,
    pub statement: TextRange,
}

impl Deref for Module {
    type Target = Text;

    fn deref(&self) -> &Text {
        &self.text
    }
}

impl Module {
    pub fn parse(text: String) -> Self {
        Self::with_old_tree(Text::new(text), None)
    }

    /// Parses an edited version of this module, and only the part that changed.
    pub fn parse_edited(&self, text: String) -> Self {
        let text = Text::new(text);
        let mut tree = self.tree.clone();
        tree.edit(&edit::between(
            &comments::joined(self.text()),
            &comments::joined(text.text()),
        ));
        let is_reusable = !self.is_too_large() && !tree.root_node().has_error();
        Self::with_old_tree(text, is_reusable.then_some(&tree))
    }

    fn with_old_tree(text: Text, old: Option<&Tree>) -> Self {
        let (source, old) = if text.text().len() > MAX_SOURCE_MB << 20 {
            ("", None)
        } else {
            (text.text(), old)
        };
        let mut parser = Parser::new();
        parser
            .set_language(&queries::language())
            .expect("the grammar suits this tree-sitter");
        let tree = parser
            .parse(comments::joined(source), old)
            .expect("a parser with a language and no deadline gives a tree");
        let lower::Definitions {
            functions,
            classes,
            imports,
            star_imports,
        } = lower::module(tree.root_node(), source);
        Self {
            text,
            tree,
            functions,
            classes,
            imports,
            star_imports,
            syntax_error: OnceLock::new(),
        }
    }

    /// Whether it is past [`MAX_SOURCE_MB`], and so counts as empty.
    pub fn is_too_large(&self) -> bool {
        self.text().len() > MAX_SOURCE_MB << 20
    }

    pub(crate) fn root(&self) -> Node<'_> {
        self.tree.root_node()
    }

    /// Whether tree-sitter itself saw an error. [`Self::syntax_error`] sees more, and takes longer.
    pub fn is_broken(&self) -> bool {
        self.root().has_error()
    }

    /// Where the first syntax error is.
    pub fn syntax_error(&self) -> Option<usize> {
        *self
            .syntax_error
            .get_or_init(|| validate::first_error(&self.tree, self.text()))
    }

    pub fn function(&self, id: FunctionId) -> &Function {
        &self.functions[id.0]
    }

    /// Outer functions come before those inside them.
    pub fn functions(&self) -> impl DoubleEndedIterator<Item = (FunctionId, &Function)> {
        self.functions
            .iter()
            .enumerate()
            .map(|(index, function)| (FunctionId(index), function))
    }

    /// The innermost function around `range`.
    pub fn function_at(&self, range: TextRange) -> FunctionId {
        self.functions()
            .rfind(|(_, function)| function.range.contains(range))
            .map_or(FunctionId::MODULE, |(id, _)| id)
    }

    /// `Class.method`, or a plain function's name.
    pub fn qualified_name(&self, id: FunctionId) -> String {
        let function = self.function(id);
        function.class.map_or_else(
            || function.name.clone(),
            |class| format!("{}.{}", self.class(class).name, function.name),
        )
    }

    pub fn class(&self, id: ClassId) -> &Class {
        &self.classes[id.0]
    }

    pub fn classes(&self) -> impl Iterator<Item = (ClassId, &Class)> {
        self.classes
            .iter()
            .enumerate()
            .map(|(index, class)| (ClassId(index), class))
    }

    /// `class` and then those of its ancestors that this file defines.
    pub fn lineage(&self, class: ClassId) -> Vec<ClassId> {
        let mut lineage = vec![class];
        let mut next = 0;
        while let Some(&heir) = lineage.get(next) {
            let names = self.class(heir).bases.iter().filter_map(Expr::dotted_path);
            for path in names {
                let is_base = |(id, base): &(ClassId, &Class)| {
                    path == [base.name.as_str()] && !lineage.contains(id)
                };
                lineage.extend(self.classes().find(is_base).map(|(id, _)| id));
            }
            next += 1;
        }
        lineage
    }

    /// The method that an instance of `class` has under `name`, if this file defines it.
    pub fn method(&self, class: ClassId, name: &str) -> Option<FunctionId> {
        let defined_in = |owner| {
            self.functions()
                .rfind(|(_, method)| method.class == Some(owner) && method.name == name)
        };
        self.lineage(class)
            .into_iter()
            .find_map(defined_in)
            .map(|(id, _)| id)
    }

    pub fn imports(&self) -> &[Import] {
        &self.imports
    }

    pub fn star_imports(&self) -> &[StarImport] {
        &self.star_imports
    }

    /// Whether anything is imported from `package`, anywhere in the file.
    pub fn imports_package(&self, package: &str) -> bool {
        self.imports
            .iter()
            .any(|import| import.target.split('.').next() == Some(package))
    }

    pub fn comments(&self, within: TextRange) -> Vec<TextRange> {
        queries::comments(self.tree.root_node(), self.text(), within)
    }

    /// Every identifier in a range, attribute names included.
    pub fn names(&self, within: TextRange) -> impl Iterator<Item = &str> {
        queries::names(self.tree.root_node(), self.text(), within)
            .into_iter()
            .map(|range| &self.text()[range])
    }

    /// Whether `range` is exactly an expression or a statement.
    pub fn is_node(&self, range: TextRange) -> bool {
        let node = self
            .tree
            .root_node()
            .named_descendant_for_byte_range(range.start, range.end);
        node.is_some_and(|node| lower::range_of(node) == range && !node.is_error())
    }

    /// Whether `offset` is inside a string literal, and not at its start.
    pub fn is_in_string(&self, offset: usize) -> bool {
        let mut around = std::iter::successors(
            self.root().descendant_for_byte_range(offset, offset + 1),
            Node::parent,
        );
        around.any(|node| node.kind_name() == "string" && node.start_byte() < offset)
    }

    /// The expression at `range` with the parentheses that group it, if it has any.
    pub fn parentheses_around(&self, range: TextRange) -> Option<TextRange> {
        let node = self
            .tree
            .root_node()
            .named_descendant_for_byte_range(range.start, range.end)?;
        node.parent()
            .filter(|outer| outer.kind_name() == "parenthesized_expression")
            .map(lower::range_of)
    }

    /// Whether the expression at `range` is an operand, or the base of an attribute, a call or a subscript.
    pub fn is_operand(&self, range: TextRange) -> bool {
        let parent = self
            .root()
            .named_descendant_for_byte_range(range.start, range.end)
            .and_then(|node| node.parent());
        parent.is_some_and(|parent| {
            parent.kind_name().ends_with("_operator")
                || matches!(
                    parent.kind_name(),
                    "attribute" | "await" | "call" | "conditional_expression" | "subscript"
                )
        })
    }

    /// The arguments of the call at `range`, each with its keyword and its own parentheses.
    pub fn arguments(&self, call: TextRange) -> Vec<TextRange> {
        let node = self
            .root()
            .named_descendant_for_byte_range(call.start, call.end);
        let Some(list) = node.and_then(|call| call.field("arguments")) else {
            return Vec::new();
        };
        if list.kind_name() != "argument_list" {
            return vec![lower::range_of(list)];
        }
        list.named_children(&mut list.walk())
            .filter(|child| !child.is_extra())
            .map(lower::range_of)
            .collect()
    }

    /// Where `name` occurs as an identifier, anywhere in the file.
    pub fn mentions(&self, name: &str) -> impl Iterator<Item = TextRange> {
        let ranges = self
            .text()
            .match_indices(name)
            .map(|(start, found)| TextRange::new(start, start + found.len()));
        ranges.filter(|&range| {
            let node = self
                .tree
                .root_node()
                .named_descendant_for_byte_range(range.start, range.end);
            node.is_some_and(|node| {
                node.kind_name() == "identifier" && lower::range_of(node) == range
            })
        })
    }
}

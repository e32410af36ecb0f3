//! One parsed file, with its functions, classes and imports.

use std::ops::Deref;
use std::sync::{Arc, Mutex, OnceLock};

use foldhash::HashMap;
use tree_sitter::{Node, Parser, Tree};

use crate::definitions::{Class, ClassId, Function, FunctionId, Import, StarImport};
use crate::members::Members;
use crate::notebook::{self, Masked};
use crate::text::{Text, TextRange};
use crate::{comments, edit, lower, queries, validate};

/// The limit on a Python file's size, because a syntax tree can take a hundred times the size of
/// its text. The largest file of torch has 1.2 MB.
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
    members: OnceLock<Members>,
    longest_line: OnceLock<usize>,
    /// The answers of [`Self::mentions`] so far. Each fix of a file asks about the same few names.
    pub(crate) mentions: Mutex<HashMap<String, Arc<[TextRange]>>>,
    /// What [`Self::overlaps_magic`] looks for, in order.
    pub(crate) magics: Vec<TextRange>,
    pub(crate) cell_errors: Vec<usize>,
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

    /// Parses an edited version of this module. tree-sitter reads only the part that changed.
    pub fn parse_edited(&self, text: String) -> Self {
        let text = Text::new(text);
        // One keystroke can change how a whole cell is masked.
        if self.is_notebook() || text.is_notebook() {
            return Self::with_old_tree(text, None);
        }
        let mut tree = self.tree.clone();
        tree.edit(&edit::between(
            &comments::joined(self.text()),
            &comments::joined(text.text()),
        ));
        let is_reusable = !self.is_too_large() && !tree.root_node().has_error();
        Self::with_old_tree(text, is_reusable.then_some(&tree))
    }

    fn with_old_tree(text: Text, old: Option<&Tree>) -> Self {
        if text.text().len() > MAX_SOURCE_MB << 20 {
            return Self::new(Parsed::of("", None), text);
        }
        if text.is_notebook() {
            return Self::of_notebook(text);
        }
        Self::new(Parsed::of(text.text(), old), text)
    }

    fn of_notebook(text: Text) -> Self {
        let first_error = |python: &str| validate::first_error(&parse_tree(python, None), python);
        let Masked {
            text: python,
            magics,
            errors,
        } = notebook::mask(text.text(), text.cells(), first_error);
        let parsed = Parsed::of(&python, None);
        let mut module = Self {
            syntax_error: validate::first_error(&parsed.tree, &python).into(),
            magics,
            cell_errors: errors,
            ..Self::new(parsed, text)
        };
        // A magic may run an import in a scope of its own, as `%timeit` does.
        let mut imports = std::mem::take(&mut module.imports);
        for import in &mut imports {
            import.is_top_level &= !module.overlaps_magic(import.statement);
        }
        Self { imports, ..module }
    }

    fn new(Parsed { tree, definitions }: Parsed, text: Text) -> Self {
        Self {
            text,
            tree,
            functions: definitions.functions,
            classes: definitions.classes,
            imports: definitions.imports,
            star_imports: definitions.star_imports,
            syntax_error: OnceLock::new(),
            members: OnceLock::new(),
            longest_line: OnceLock::new(),
            mentions: Mutex::default(),
            magics: Vec::new(),
            cell_errors: Vec::new(),
        }
    }

    /// Whether the text is past [`MAX_SOURCE_MB`], and so counts as empty.
    pub fn is_too_large(&self) -> bool {
        self.text().len() > MAX_SOURCE_MB << 20
    }

    /// The length of the longest line, in bytes.
    pub fn longest_line(&self) -> usize {
        *self
            .longest_line
            .get_or_init(|| self.text().lines().map(str::len).max().unwrap_or(0))
    }

    pub(crate) fn root(&self) -> Node<'_> {
        self.tree.root_node()
    }

    /// Whether tree-sitter itself saw an error. [`Self::syntax_error`] finds more errors, but takes
    /// longer.
    pub fn is_broken(&self) -> bool {
        self.root().has_error()
    }

    /// The offset of the first syntax error.
    pub fn syntax_error(&self) -> Option<usize> {
        *self
            .syntax_error
            .get_or_init(|| validate::first_error(&self.tree, self.text()))
    }

    pub fn function(&self, id: FunctionId) -> &Function {
        &self.functions[id.0]
    }

    /// All functions. An outer function comes before those inside it.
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

    pub(crate) fn members(&self) -> &Members {
        self.members.get_or_init(|| Members::new(self))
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
}

struct Parsed {
    tree: Tree,
    definitions: lower::Definitions,
}

impl Parsed {
    fn of(python: &str, old: Option<&Tree>) -> Self {
        let tree = parse_tree(python, old);
        Self {
            definitions: lower::module(tree.root_node(), python),
            tree,
        }
    }
}

fn parse_tree(python: &str, old: Option<&Tree>) -> Tree {
    let mut parser = Parser::new();
    parser
        .set_language(&queries::language())
        .expect("the grammar suits this tree-sitter");
    parser
        .parse(comments::joined(python), old)
        .expect("a parser with a language and no deadline gives a tree")
}

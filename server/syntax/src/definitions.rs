//! The functions, classes and imports of a file.

use std::any::Any;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::ast::{Expr, Stmt};
use crate::scope::Scope;
use crate::text::TextRange;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FunctionId(pub(crate) usize);

impl FunctionId {
    /// The code at the top level of the file.
    pub const MODULE: Self = Self(0);

    /// The function's position in [`Module::functions`](crate::Module::functions).
    pub fn index(self) -> usize {
        self.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClassId(pub(crate) usize);

impl ClassId {
    /// The class's position in [`Module::classes`](crate::Module::classes).
    pub fn index(self) -> usize {
        self.0
    }
}

/// Anything that runs in a frame of its own.
#[derive(Debug)]
pub struct Function {
    /// The name as a traceback gives it: `forward`, `<lambda>`, `<listcomp>`, `<module>`.
    pub name: String,
    pub kind: FunctionKind,
    /// The class that defines this function, if the function is a method.
    pub class: Option<ClassId>,
    pub parent: Option<FunctionId>,
    /// The whole definition, from its first decorator.
    pub range: TextRange,
    /// The range of the text `def forward`. The header of a lambda or a comprehension is its first
    /// character.
    pub header: TextRange,
    pub parameters: Vec<Parameter>,
    pub decorators: Vec<Expr>,
    pub body: Vec<Stmt>,
    pub is_generator: bool,
    /// Whether the function has a syntax error or is oversized, so that `body` may lack parts.
    pub is_broken: bool,
    /// Whether the function is past [`MAX_DEPTH`](crate::MAX_DEPTH) or
    /// [`MAX_FUNCTION_SIZE`](crate::MAX_FUNCTION_SIZE).
    pub is_oversized: bool,
    pub scope: Scope,
}

impl Function {
    /// Whether the first parameter is `self`: an instance of the function's class.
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
    /// Whether this is `*args` or `**kwargs`.
    pub is_variadic: bool,
}

#[derive(Debug)]
pub struct Class {
    pub name: String,
    pub range: TextRange,
    pub bases: Vec<Expr>,
    pub decorators: Vec<Expr>,
    pub body: Vec<Stmt>,
    /// The function whose body defines the class.
    pub parent: FunctionId,
    pub(crate) analysis: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl Class {
    /// Keeps one analysis of this class for as long as its module lives. `analyse` runs at most
    /// once.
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
    /// What the statement loads. `import torch.nn` loads `torch.nn`, but its target is `torch`.
    pub loaded: String,
    pub statement: TextRange,
    /// Whether the statement lies outside every function, `if` and `try`.
    pub is_top_level: bool,
}

/// `from module import *`.
#[derive(Clone, Debug)]
pub struct StarImport {
    /// The module's dotted name. A relative name starts with its dots.
    pub module: String,
    pub statement: TextRange,
}

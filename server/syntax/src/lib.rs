//! Python source as syntax and resolved names. This crate knows nothing about profiles.
//!
//! [`Module::parse`] accepts any text, because source is broken most of the time while someone
//! types.

pub mod ast;
mod comments;
mod definitions;
mod edit;
mod lower;
mod members;
mod module;
mod node;
mod notebook;
mod precedence;
mod queries;
mod scope;
mod text;
mod tokens;
mod validate;

pub use definitions::{
    Class, ClassId, Function, FunctionId, FunctionKind, Import, Parameter, StarImport,
};
pub use lower::{MAX_DEPTH, MAX_FUNCTION_SIZE};
pub use module::{MAX_SOURCE_MB, Module};
pub use notebook::{Cell, CellLines, ShownLine, in_notebook_text, notebook_text};
pub use precedence::Precedence;
pub use queries::Pattern;
pub use scope::{Meaning, Scope};
pub use text::{Edit, LineIndex, Position, Text, TextRange, apply_edits};

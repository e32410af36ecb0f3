//! Edits that add whole statements, or move some into a block.

use hotfuse_syntax::{Edit, FunctionId, Module, TextRange};

pub use super::layout::whole_lines;
use crate::change::{Change, Refusal};
use crate::code::Code;
use crate::importer::Importer;
use crate::layout::{indent_step, indentation};
use crate::printer::{Slot, print};

/// A new line of code. Its expressions may name modules, but no values of the dataflow.
pub enum Statement {
    Expression(Code),
    Assign {
        target: Code,
        value: Code,
    },
    /// The head of an `if`.
    If(Code),
}

/// Collects lines of code at the indentation of an existing statement.
pub struct Lines<'a> {
    module: &'a Module,
    indentation: &'a str,
    importer: Importer<'a>,
    text: String,
}

impl<'a> Lines<'a> {
    /// Starts collecting lines that run before `statement`.
    pub fn before(
        module: &'a Module,
        function: FunctionId,
        statement: TextRange,
    ) -> Result<Self, Refusal> {
        Self::new(module, function, statement, statement.start)
    }

    /// Starts collecting lines that run after `statement`, and so may use what that statement
    /// imports.
    pub fn after(
        module: &'a Module,
        function: FunctionId,
        statement: TextRange,
    ) -> Result<Self, Refusal> {
        Self::new(module, function, statement, statement.end)
    }

    fn new(
        module: &'a Module,
        function: FunctionId,
        statement: TextRange,
        offset: usize,
    ) -> Result<Self, Refusal> {
        whole_lines(module, statement)?;
        Ok(Self {
            module,
            indentation: indentation(module, statement.start),
            importer: Importer::outside_project(module, function, offset),
            text: String::new(),
        })
    }

    /// Prints an expression that names no values of the dataflow, and notes the imports it needs.
    pub fn print(&mut self, code: &Code) -> String {
        debug_assert!(code.values().is_empty());
        print(code, Slot::Free, &mut self.importer).unwrap_or_default()
    }

    /// Adds a statement, `depth` levels deeper than the existing statement.
    pub fn statement(mut self, depth: usize, statement: &Statement) -> Self {
        let line = match statement {
            Statement::Expression(code) => self.print(code),
            Statement::Assign { target, value } => {
                format!("{} = {}", self.print(target), self.print(value))
            }
            Statement::If(test) => format!("if {}:", self.print(test)),
        };
        self.source(depth, &line)
    }

    /// Adds a line of text as it is, `depth` levels deeper than the existing statement.
    pub fn source(mut self, depth: usize, line: &str) -> Self {
        let steps = indent_step(self.indentation).repeat(depth);
        self.text
            .extend([self.indentation, &steps, line, self.module.newline()]);
        self
    }

    /// Adds the file's own `lines`, one level deeper. Strings that span lines stay as they are.
    pub fn indented(mut self, lines: TextRange) -> Self {
        let mut offset = lines.start;
        for line in self.module.text()[lines].split_inclusive('\n') {
            if !line.trim().is_empty() && !self.module.is_in_string(offset) {
                self.text += indent_step(self.indentation);
            }
            self.text += line;
            offset += line.len();
        }
        if !self.text.ends_with('\n') {
            self.text += self.module.newline();
        }
        self
    }

    /// Puts the new lines in the place of whole `lines`. An empty range between two lines inserts
    /// the new lines at that position.
    pub fn replacing(mut self, lines: TextRange) -> Change {
        // The file's last line may lack its line end.
        if lines.start > 0 && !self.module.text()[..lines.start].ends_with('\n') {
            self.text.insert_str(0, self.module.newline());
        }
        let edit = Edit {
            range: lines,
            text: self.text,
        };
        Change::new(vec![edit], self.importer.edits)
    }
}

//! Edits that add whole statements, or move some into a block.

use hotfuse_syntax::{Edit, FunctionId, Module, TextRange};

use super::importer::Importer;
use super::layout::{Layout, deeper};
use super::{Change, Refusal};

/// Writes lines of code at the indentation of one statement.
pub(crate) struct Lines<'a> {
    module: &'a Module,
    indentation: &'a str,
    importer: Importer<'a>,
    text: String,
}

impl<'a> Lines<'a> {
    /// Names in the new lines mean what they do at the end of `statement`.
    pub(crate) fn beside(
        module: &'a Module,
        function: FunctionId,
        statement: TextRange,
    ) -> Result<Self, Refusal> {
        whole_lines(module, statement)?;
        Ok(Self {
            module,
            indentation: Layout::new(module, false).indentation(statement.start),
            importer: Importer::outside_project(module, function, statement.end),
            text: String::new(),
        })
    }

    /// For lines that go before `statement`.
    pub(crate) fn before(
        module: &'a Module,
        function: FunctionId,
        statement: TextRange,
    ) -> Result<Self, Refusal> {
        Ok(Self {
            importer: Importer::outside_project(module, function, statement.start),
            ..Self::beside(module, function, statement)?
        })
    }

    /// `code` may name modules as a template does.
    pub(crate) fn code(mut self, depth: usize, code: &str) -> Self {
        let code = self.importer.qualify(code);
        self.source(depth, &code)
    }

    /// `code`, with its modules named as this file can.
    pub(crate) fn qualified(&mut self, code: &str) -> String {
        self.importer.qualify(code)
    }

    pub(crate) fn source(mut self, depth: usize, line: &str) -> Self {
        self.text += &[
            self.indentation,
            &deeper(self.indentation).repeat(depth),
            line,
            self.module.newline(),
        ]
        .concat();
        self
    }

    /// The file's own `lines`, one level deeper. Strings that span lines stay as they are.
    pub(crate) fn indented(mut self, lines: TextRange) -> Self {
        let mut offset = lines.start;
        for line in self.module.text()[lines].split_inclusive('\n') {
            let stays = line.trim().is_empty() || self.module.is_in_string(offset);
            self.text += &[if stays { "" } else { deeper(self.indentation) }, line].concat();
            offset += line.len();
        }
        if !self.text.ends_with('\n') {
            self.text += self.module.newline();
        }
        self
    }

    /// Puts them in the place of whole `lines`, or at a line's start.
    pub(crate) fn replacing(self, lines: TextRange) -> Change {
        let is_unended = lines.start > 0 && !self.module.text()[..lines.start].ends_with('\n');
        let text = if is_unended {
            [self.module.newline(), &self.text].concat()
        } else {
            self.text
        };
        Change::new(vec![Edit { range: lines, text }], self.importer.edits)
    }
}

/// The lines of some statements, unless they share one with other code.
pub(crate) fn whole_lines(module: &Module, statements: TextRange) -> Result<TextRange, Refusal> {
    let text = module.text();
    let lines = module.full_lines(statements);
    let after = text[statements.end..lines.end].trim();
    match text[lines.start..statements.start].trim().is_empty()
        && (after.is_empty() || after.starts_with('#'))
    {
        true => Ok(lines),
        false => Err(format!(
            "line {} holds more than one statement",
            module.line(statements.start)
        )),
    }
}

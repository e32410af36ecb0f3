//! Turns removals and a replacement into edits that keep comments, indentation and line ends.

use hotfuse_python::{Edit, Module, TextRange};

use super::{Call, Refusal};

/// Calls are wrapped at the file's own longest line, within these bounds.
const MIN_WIDTH: usize = 88;
const MAX_WIDTH: usize = 120;

pub(super) struct Layout<'a> {
    module: &'a Module,
    text: &'a str,
}

impl<'a> Layout<'a> {
    pub(super) fn new(module: &'a Module) -> Self {
        Self { module, text: module.text() }
    }

    pub(super) fn remove_statements(&self, statements: &[TextRange]) -> Result<Vec<Edit>, Refusal> {
        let mut edits = Vec::new();
        for &statement in statements {
            let lines = self.module.full_lines(statement);
            let after = self.text[statement.end..lines.end].trim();
            if lines.start + self.indentation(statement.start).len() != statement.start
                || !after.is_empty() && !after.starts_with('#')
            {
                return Err(format!(
                    "line {} holds more than one statement",
                    self.module.line(statement.start)
                ));
            }
            edits.push(Edit { range: lines, text: self.comment_lines(lines, statement.start) });
        }
        let mut edits = merged(edits);
        // A paragraph that goes whole takes its blank line with it.
        for edit in edits.iter_mut().filter(|edit| edit.text.is_empty()) {
            let line_at = |offset| self.module.full_lines(TextRange::empty(offset));
            let (above, below) = (line_at(edit.range.start.saturating_sub(1)), line_at(edit.range.end));
            let above = self.text[above].trim();
            if (above.is_empty() || above.ends_with(':')) && self.text[below].trim().is_empty() {
                edit.range.end = below.end;
            }
        }
        Ok(edits)
    }

    /// Puts the call where `old` is. Comments inside `old` move above its statement.
    pub(super) fn replace(
        &self,
        old: TextRange,
        statement: TextRange,
        assigned: Option<&str>,
        callee: &str,
        call: &Call,
    ) -> Vec<Edit> {
        let old = self.with_parentheses(old);
        let head = format!("{}{callee}(", assigned.map(|name| format!("{name} = ")).unwrap_or_default());
        let (arguments, tail) = (call.arguments.join(", "), format!("){}", call.suffix));
        let lines = self.module.full_lines(old);
        let around = [
            &self.text[lines.start..old.start],
            self.text[old.end..lines.end].split('#').next().unwrap_or_default().trim_end(),
        ];
        let width: usize =
            around.into_iter().chain([&*head, &*arguments, &*tail]).map(|part| part.chars().count()).sum();
        let text = if width <= self.width() {
            format!("{head}{arguments}{tail}")
        } else {
            let (newline, indentation) = (self.module.newline(), self.indentation(old.start));
            let deeper = if indentation.contains('\t') { "\t" } else { "    " };
            format!("{head}{newline}{indentation}{deeper}{arguments}{newline}{indentation}{tail}")
        };
        let comments = self.comment_lines(old, statement.start);
        let above = TextRange::empty(self.module.lines().line_start(statement.start));
        [Edit { range: above, text: comments }, Edit { range: old, text }]
            .into_iter()
            .filter(|edit| !edit.text.is_empty())
            .collect()
    }

    /// A call needs none of the parentheses that arithmetic did.
    fn with_parentheses(&self, range: TextRange) -> TextRange {
        let follows_word =
            |outer: &TextRange| self.text[..outer.start].ends_with(|c: char| c.is_alphanumeric() || c == '_');
        self.module.parentheses_around(range).filter(|outer| !follows_word(outer)).unwrap_or(range)
    }

    /// The comments in `range`, each on a line of its own, indented as the line at `offset` is.
    fn comment_lines(&self, range: TextRange, offset: usize) -> String {
        let comments = self.module.comments(range).into_iter().filter(|comment| range.contains(*comment));
        comments
            .flat_map(|comment| {
                [self.indentation(offset), self.text[comment].trim_end(), self.module.newline()]
            })
            .collect()
    }

    fn indentation(&self, offset: usize) -> &'a str {
        let line = &self.text[self.module.lines().line_start(offset)..];
        &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
    }

    fn width(&self) -> usize {
        self.text.lines().map(|line| line.chars().count()).max().unwrap_or(0).clamp(MIN_WIDTH, MAX_WIDTH)
    }
}

/// Sorts edits and joins those that meet, since clients differ on the order of such edits.
pub(super) fn merged(mut edits: Vec<Edit>) -> Vec<Edit> {
    edits.sort();
    let mut merged: Vec<Edit> = Vec::new();
    for edit in edits {
        match merged.last_mut() {
            Some(last) if last.range.end == edit.range.start => {
                last.range.end = edit.range.end;
                last.text += &edit.text;
            }
            _ => merged.push(edit),
        }
    }
    merged
}

//! Turns removals and new text into edits that keep the file's comments, indentation and line ends.

use hotfuse_syntax::{Edit, Module, TextRange};
use itertools::Itertools;

use crate::change::{Refusal, joined};

/// New code is wrapped at the length of the file's longest line, but within these bounds.
const MIN_WIDTH: usize = 88;
const MAX_WIDTH: usize = 120;
pub(crate) const INDENT: &str = "    ";

/// How long a line of new code may be in one file.
pub(crate) struct LineWidth<'a> {
    module: &'a Module,
    columns: usize,
}

impl<'a> LineWidth<'a> {
    pub(crate) fn of(module: &'a Module) -> Self {
        Self {
            module,
            columns: module.longest_line().clamp(MIN_WIDTH, MAX_WIDTH),
        }
    }

    /// The width for code that will be indented by one more level afterwards.
    pub(crate) fn indented(&self) -> Self {
        Self {
            module: self.module,
            columns: self.columns - INDENT.len(),
        }
    }

    /// Puts `code` in the place of `old`, wrapped if its line would be too long.
    pub(crate) fn fitted(&self, old: TextRange, code: &str) -> Edit {
        let mut text = code.to_owned();
        if !self.fits(old, code)
            && let Some(wrapped) = self.wrapped(code, indentation(self.module, old.start))
        {
            text = wrapped;
        }
        Edit { range: old, text }
    }

    /// Whether the line stays short enough with `code` in the place of `old`. A comment at its end
    /// does not count.
    pub(crate) fn fits(&self, old: TextRange, code: &str) -> bool {
        let text = self.module.text();
        let lines = self.module.full_lines(old);
        let before = &text[lines.start..old.start];
        let after = text[old.end..lines.end]
            .split('#')
            .next()
            .unwrap_or_default();
        n_columns(before) + n_columns(code) + n_columns(after.trim_end()) <= self.columns
    }

    pub(crate) fn holds(&self, line: &str) -> bool {
        n_columns(line) <= self.columns
    }

    /// The head of an `if` that tests all of `clauses`: on one line, or with a line for each.
    pub(crate) fn if_header(&self, clauses: &[String], indentation: &str) -> String {
        let newline = self.module.newline();
        let line = format!("{indentation}if {}:", clauses.join(" and "));
        if n_columns(&line) <= self.columns {
            return line + newline;
        }
        let line_start = format!("{newline}{indentation}{}", indent_step(indentation));
        let tests = clauses.join(&format!("{line_start}and "));
        format!("{indentation}if ({line_start}{tests}{newline}{indentation}):{newline}")
    }

    /// Puts the longest argument list of `code` on a line of its own, or else each of its
    /// arguments.
    ///
    /// This works on text, as a formatter does, because the list may be in the user's own source.
    fn wrapped(&self, code: &str, indentation: &str) -> Option<String> {
        let list = longest_argument_list(code)?;
        let arguments = &code[list];
        let newline = self.module.newline();
        let line_start = format!("{newline}{indentation}{}", indent_step(indentation));

        let mut wrapped = code[..list.start].to_owned();
        if indentation.len() + INDENT.len() + n_columns(arguments) <= self.columns {
            wrapped.extend([&line_start, arguments]);
        } else {
            let mut start = 0;
            let commas = outside_brackets(arguments).filter(|&(_, character)| character == ',');
            for end in commas.map(|(offset, _)| offset).chain([arguments.len()]) {
                wrapped.extend([&line_start, arguments[start..end].trim(), ","]);
                start = end + 1;
            }
        }
        wrapped.extend([newline, indentation, &code[list.end..]]);
        Some(wrapped)
    }
}

/// Puts `code` in the place of `old`. Comments inside `old` move above its `statement`.
pub(crate) fn replace(
    width: &LineWidth<'_>,
    old: TextRange,
    statement: TextRange,
    code: &str,
) -> Vec<Edit> {
    let module = width.module;
    let old = with_parentheses(module, old);
    let comments = Edit {
        range: TextRange::empty(module.lines().line_start(statement.start)),
        text: comment_lines(module, old, indentation(module, statement.start)),
    };
    let mut edits = vec![comments, width.fitted(old, code)];
    edits.retain(|edit| !edit.text.is_empty());
    edits
}

/// Removes the lines of these statements, and keeps the comments on them.
pub(crate) fn remove_statements(
    module: &Module,
    statements: &[TextRange],
) -> Result<Vec<Edit>, Refusal> {
    let mut edits = Vec::new();
    for &statement in statements {
        let lines = whole_lines(module, statement)?;
        let text = comment_lines(module, lines, indentation(module, statement.start));
        edits.push(Edit { range: lines, text });
    }
    let mut edits = joined(edits);
    // If a whole paragraph of code is removed, the blank line below it is removed too.
    let line_at = |offset| module.full_lines(TextRange::empty(offset));
    for edit in edits.iter_mut().filter(|edit| edit.text.is_empty()) {
        let above = module.text()[line_at(edit.range.start.saturating_sub(1))].trim();
        let below = line_at(edit.range.end);
        let starts_paragraph = above.is_empty() || above.ends_with(':');
        if starts_paragraph && module.text()[below].trim().is_empty() {
            edit.range.end = below.end;
        }
    }
    Ok(edits)
}

/// The lines of some statements. Refuses if other code shares the first or the last of them.
pub fn whole_lines(module: &Module, statements: TextRange) -> Result<TextRange, Refusal> {
    let text = module.text();
    let lines = module.full_lines(statements);
    let before = text[lines.start..statements.start].trim();
    let after = text[statements.end..lines.end].trim();
    if before.is_empty() && (after.is_empty() || after.starts_with('#')) {
        return Ok(lines);
    }
    let line = module.shown_line(statements.start);
    Err(format!("{line:#} holds more than one statement"))
}

/// Extends `range` over the parentheses that group it, because a call does not need the parentheses
/// that arithmetic needed. Parentheses are kept if they separate the expression from a keyword, as
/// in `return(a * b)`.
pub(crate) fn with_parentheses(module: &Module, range: TextRange) -> TextRange {
    let is_in_word = |character: char| character.is_alphanumeric() || character == '_';
    match module.parentheses_around(range) {
        Some(outer) if !module.text()[..outer.start].ends_with(is_in_word) => outer,
        _ => range,
    }
}

/// The comments that lie wholly in `range`.
pub(crate) fn comments_in(module: &Module, range: TextRange) -> Vec<TextRange> {
    if !module.text()[range].contains('#') {
        return Vec::new();
    }
    let mut comments = module.comments(range);
    comments.retain(|&comment| range.contains(comment));
    comments
}

/// The comments in `range`, each on a line of its own.
fn comment_lines(module: &Module, range: TextRange, indentation: &str) -> String {
    let mut lines = String::new();
    for comment in comments_in(module, range) {
        lines.extend([
            indentation,
            module.text()[comment].trim_end(),
            module.newline(),
        ]);
    }
    lines
}

/// The spaces and tabs at the start of the line that holds `offset`.
pub(crate) fn indentation(module: &Module, offset: usize) -> &str {
    let line = &module.text()[module.lines().line_start(offset)..];
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}

/// One more level of indentation, in the style of `indentation`.
pub(crate) fn indent_step(indentation: &str) -> &'static str {
    if indentation.contains('\t') {
        "\t"
    } else {
        INDENT
    }
}

/// Whether `text` spans lines in a way that only brackets around it allow.
pub(crate) fn has_bare_line_break(text: &str) -> bool {
    outside_brackets(text).any(|(_, character)| character == '\n')
}

fn n_columns(text: &str) -> usize {
    text.chars().count()
}

/// The range inside the longest outermost pair of parentheses, unless that range is empty.
fn longest_argument_list(code: &str) -> Option<TextRange> {
    outside_brackets(code)
        .tuple_windows()
        .filter(|&((_, open), (_, close))| open == '(' && close == ')')
        .map(|((open, _), (close, _))| TextRange::new(open + 1, close))
        .max_by_key(|list| list.length())
        .filter(|list| list.length() > 0)
}

/// The characters that no bracket and no quote encloses, each with its offset. The outermost
/// brackets and quotes are among them.
fn outside_brackets(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut depth = 0_i32;
    let mut quote = None;
    text.char_indices().filter(move |&(_, character)| {
        let was_outside = depth == 0 && quote.is_none();
        match character {
            _ if quote == Some(character) => quote = None,
            _ if quote.is_some() => {}
            '"' | '\'' => quote = Some(character),
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth -= 1,
            _ => {}
        }
        was_outside || depth == 0 && quote.is_none()
    })
}

//! Turns removals and a replacement into edits that keep comments, indentation and line ends.

use hotfuse_syntax::{Edit, Module, TextRange};
use itertools::Itertools;

use super::Refusal;
use super::change::joined;
use super::template::outside_brackets;

/// Calls are wrapped at the file's own longest line, within these bounds.
const MIN_WIDTH: usize = 88;
const MAX_WIDTH: usize = 120;
const INDENT: &str = "    ";

pub(super) struct Layout<'a> {
    module: &'a Module,
    text: &'a str,
    width: usize,
}

impl<'a> Layout<'a> {
    /// `is_indented` leaves room for the code to move one level in.
    pub(super) fn new(module: &'a Module, is_indented: bool) -> Self {
        let longest = module.text().lines().map(str::len).max().unwrap_or(0);
        Self {
            module,
            text: module.text(),
            width: longest.clamp(MIN_WIDTH, MAX_WIDTH) - usize::from(is_indented) * INDENT.len(),
        }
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
            edits.push(Edit {
                range: lines,
                text: self.comment_lines(lines, statement.start),
            });
        }
        let mut edits = joined(edits);
        // A paragraph that goes whole takes its blank line with it.
        for edit in edits.iter_mut().filter(|edit| edit.text.is_empty()) {
            let line_at = |offset| self.module.full_lines(TextRange::empty(offset));
            let above = line_at(edit.range.start.saturating_sub(1));
            let below = line_at(edit.range.end);
            let above = self.text[above].trim();
            if (above.is_empty() || above.ends_with(':')) && self.text[below].trim().is_empty() {
                edit.range.end = below.end;
            }
        }
        Ok(edits)
    }

    /// Puts `code` where `old` is. Comments inside `old` move above its statement.
    pub(super) fn replace(&self, old: TextRange, statement: TextRange, code: &str) -> Vec<Edit> {
        let old = self.with_parentheses(old);
        let above = TextRange::empty(self.module.lines().line_start(statement.start));
        let comments = Edit {
            range: above,
            text: self.comment_lines(old, statement.start),
        };
        [comments, self.fitted(old, code)]
            .into_iter()
            .filter(|edit| !edit.text.is_empty())
            .collect()
    }

    /// Puts `code` where `old` is, wrapped if its line would be too long.
    pub(super) fn fitted(&self, old: TextRange, code: &str) -> Edit {
        let wrapped = if self.fits(old, code) {
            None
        } else {
            self.wrapped(code, self.indentation(old.start))
        };
        Edit {
            range: old,
            text: wrapped.unwrap_or_else(|| code.to_owned()),
        }
    }

    /// Whether the line stays short enough with `code` in the place of `old`.
    pub(super) fn fits(&self, old: TextRange, code: &str) -> bool {
        let lines = self.module.full_lines(old);
        let around = [
            &self.text[lines.start..old.start],
            self.text[old.end..lines.end]
                .split('#')
                .next()
                .unwrap_or_default()
                .trim_end(),
        ];
        around
            .into_iter()
            .chain([code])
            .map(|part| part.chars().count())
            .sum::<usize>()
            <= self.width
    }

    /// The `if` line of these clauses, or a line for each clause if one is too long.
    pub(super) fn condition(&self, clauses: &[String], indentation: &str) -> String {
        let newline = self.module.newline();
        let line = format!("{indentation}if {}:", clauses.join(" and "));
        if line.chars().count() <= self.width + INDENT.len() {
            return line + newline;
        }
        let start = format!("{newline}{indentation}{}", deeper(indentation));
        format!(
            "{indentation}if ({start}{}{newline}{indentation}):{newline}",
            clauses.join(&format!("{start}and "))
        )
    }

    /// The longest argument list on a line of its own, or else each of its arguments.
    fn wrapped(&self, code: &str, indentation: &str) -> Option<String> {
        let lists = outside_brackets(code)
            .tuple_windows()
            .filter(|((_, open), (_, close))| (*open, *close) == ('(', ')'));
        let (open, close) = lists
            .map(|((open, _), (close, _))| (open + 1, close))
            .max_by_key(|(open, close)| close - open)
            .filter(|(open, close)| open < close)?;
        let arguments = &code[open..close];
        let start = format!(
            "{}{indentation}{}",
            self.module.newline(),
            deeper(indentation)
        );
        let inside = if indentation.len() + INDENT.len() + arguments.chars().count() <= self.width {
            format!("{start}{arguments}")
        } else {
            let commas = outside_brackets(arguments)
                .filter(|(_, character)| *character == ',')
                .map(|(at, _)| at + 1);
            let bounds = [0]
                .into_iter()
                .chain(commas)
                .chain([arguments.len()])
                .tuple_windows();
            bounds
                .map(|(from, to)| format!("{start}{}", arguments[from..to].trim()))
                .collect::<String>()
                + ","
        };
        Some(format!(
            "{}{inside}{}{indentation}{}",
            &code[..open],
            self.module.newline(),
            &code[close..]
        ))
    }

    /// A call needs none of the parentheses that arithmetic did.
    pub(super) fn with_parentheses(&self, range: TextRange) -> TextRange {
        let follows_word = |outer: &TextRange| {
            self.text[..outer.start].ends_with(|c: char| c.is_alphanumeric() || c == '_')
        };
        self.module
            .parentheses_around(range)
            .filter(|outer| !follows_word(outer))
            .unwrap_or(range)
    }

    /// The comments in `range`, each on a line of its own, indented as the line at `offset` is.
    fn comment_lines(&self, range: TextRange, offset: usize) -> String {
        let comments = self
            .module
            .comments(range)
            .into_iter()
            .filter(|comment| range.contains(*comment));
        comments
            .flat_map(|comment| {
                [
                    self.indentation(offset),
                    self.text[comment].trim_end(),
                    self.module.newline(),
                ]
            })
            .collect()
    }

    pub(super) fn indentation(&self, offset: usize) -> &'a str {
        let line = &self.text[self.module.lines().line_start(offset)..];
        &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
    }
}

/// One more level, in the style of `indentation`.
pub(super) fn deeper(indentation: &str) -> &'static str {
    if indentation.contains('\t') {
        "\t"
    } else {
        INDENT
    }
}

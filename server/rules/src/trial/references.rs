//! Reads and reshapes pieces of Python that no longer stand in a file.

use hotfuse_syntax::{Module, TextRange};
use itertools::Itertools;

/// A name, with the attributes that follow it: `self.norm.weight`.
pub(super) struct Reference<'a> {
    pub(super) path: Vec<&'a str>,
    pub(super) range: TextRange,
    pub(super) is_called: bool,
}

/// Keywords count as names; the names of keyword arguments do not.
pub(super) fn references(code: &str) -> Vec<Reference<'_>> {
    let mut found = Vec::new();
    let mut at = 0;
    let mut depth = 0_i32;
    while let Some(first) = code[at..].chars().next() {
        let rest = &code[at..];
        let length = match first {
            '#' => rest.find('\n').unwrap_or(rest.len()),
            '"' | '\'' => string_length(rest),
            _ if is_word(first) => rest.find(|c| !is_word(c) && c != '.').unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        depth += i32::from(first == '(') - i32::from(first == ')');
        let after = rest[length..].trim_start_matches(' ');
        let is_keyword_argument = depth > 0 && after.starts_with('=') && !after.starts_with("==");
        if is_word(first)
            && !first.is_ascii_digit()
            && !is_keyword_argument
            && !code[..at].ends_with('.')
        {
            found.push(Reference {
                path: rest[..length]
                    .split('.')
                    .filter(|part| !part.is_empty())
                    .collect(),
                range: TextRange::new(at, at + length),
                is_called: after.starts_with('('),
            });
        }
        at += length;
    }
    found
}

fn string_length(text: &str) -> usize {
    let quote = if text.starts_with("\"\"\"") || text.starts_with("'''") {
        &text[..3]
    } else {
        &text[..1]
    };
    let mut characters = text.char_indices().skip(quote.len());
    while let Some((at, character)) = characters.next() {
        if character == '\\' {
            characters.next();
        } else if text[at..].starts_with(quote) {
            return at + quote.len();
        }
    }
    text.len()
}

pub(super) fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// `code` with `name` for each occurrence of `expression` that is no part of a longer name.
pub(super) fn substituted(code: &str, expression: &str, name: &str) -> String {
    let mut result = String::new();
    let mut done = 0;
    for (at, _) in code.match_indices(expression) {
        let end = at + expression.len();
        if !code[..at].ends_with(|c| is_word(c) || c == '.') && !code[end..].starts_with(is_word) {
            result += &code[done..at];
            result += name;
            done = end;
        }
    }
    result + &code[done..]
}

/// Without blank lines at its ends, and without the indentation of its first line.
pub(super) fn dedented(lines: &str) -> String {
    let lines = lines
        .lines()
        .skip_while(|line| line.trim().is_empty())
        .collect_vec();
    let indentation = lines
        .first()
        .map_or("", |line| &line[..line.len() - line.trim_start().len()]);
    lines
        .iter()
        .map(|line| line.strip_prefix(indentation).unwrap_or(line))
        .join("\n")
        .trim_end()
        .to_owned()
}

/// A statement as it would stand at the top level.
pub(super) fn statement_text(module: &Module, range: TextRange) -> String {
    let line = &module.text()[module.lines().line_start(range.start)..];
    dedented(&format!(
        "{}{}",
        &line[..line.len() - line.trim_start().len()],
        &module.text()[range]
    ))
}

pub(super) fn indented(code: &str) -> String {
    code.lines().map(|line| format!("    {line}")).join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_are_read_count() {
        let code = "h = F.norm(x.float().abs(), dim=n == 1e-6, s='a.b\\'')  # y";
        let found = references(code)
            .iter()
            .map(|reference| reference.path.join("."))
            .join(" ");
        assert_eq!(found, "h F.norm x.float n");
    }

    #[test]
    fn a_longer_name_is_left_alone() {
        assert_eq!(
            substituted("up(x) + self.up(x) + setup(x)", "up(x)", "u"),
            "u + self.up(x) + setup(x)"
        );
    }
}

//! Moves lines of Python to another depth.

use hotfuse_syntax::{Module, TextRange};
use itertools::Itertools;

/// Removes the blank lines at both ends, and the indentation of the first line from every line.
pub(crate) fn dedented(lines: &str) -> String {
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
pub(crate) fn statement_text(module: &Module, range: TextRange) -> String {
    let line = &module.text()[module.lines().line_start(range.start)..];
    dedented(&format!(
        "{}{}",
        &line[..line.len() - line.trim_start().len()],
        &module.text()[range]
    ))
}

pub(crate) fn indented(code: &str) -> String {
    code.lines().map(|line| format!("    {line}")).join("\n")
}

//! Byte ranges, lines and edits.

use std::ops::Index;

use serde::{Deserialize, Serialize};

use crate::notebook::{Cell, CellLines, cells_of};

/// A range of byte offsets. The end is exclusive.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct TextRange {
    pub start: usize,
    pub end: usize,
}

impl TextRange {
    pub fn new(start: usize, end: usize) -> Self {
        Self { start, end }
    }

    pub fn empty(at: usize) -> Self {
        Self::new(at, at)
    }

    pub fn length(self) -> usize {
        self.end - self.start
    }

    pub fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    /// Whether the two ranges overlap or meet.
    pub fn touches(self, other: Self) -> bool {
        self.start <= other.end && other.start <= self.end
    }

    pub fn cover(self, other: Self) -> Self {
        Self::new(self.start.min(other.start), self.end.max(other.end))
    }
}

impl Index<TextRange> for str {
    type Output = str;
    fn index(&self, range: TextRange) -> &str {
        &self[range.start..range.end]
    }
}

/// A position as people count it: lines and columns start at 1, and columns count characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

/// Where each line starts. Lines count from 1, and end at `\n`, `\r\n` or a lone `\r`.
#[derive(Clone, Debug)]
pub struct LineIndex {
    starts: Vec<usize>,
}

impl LineIndex {
    pub fn new(text: &str) -> Self {
        let bytes = text.as_bytes();
        let ends = memchr::memchr2_iter(b'\n', b'\r', bytes)
            .filter(|&at| !bytes[at..].starts_with(b"\r\n"));
        Self {
            starts: std::iter::once(0).chain(ends.map(|at| at + 1)).collect(),
        }
    }

    pub fn n_lines(&self) -> u32 {
        self.starts.len() as u32
    }

    pub fn line(&self, offset: usize) -> u32 {
        self.starts.partition_point(|&start| start <= offset) as u32
    }

    /// The start of the line that holds `offset`.
    pub fn line_start(&self, offset: usize) -> usize {
        self.starts[self.line(offset) as usize - 1]
    }

    /// The range of a line, with its line end. A line past the last is empty, at the end of the
    /// text.
    pub fn full_range(&self, line: u32, text: &str) -> TextRange {
        let start_of = |line: usize| self.starts.get(line).copied().unwrap_or(text.len());
        TextRange::new(
            start_of((line as usize).saturating_sub(1)),
            start_of(line as usize),
        )
    }

    /// The range of a line, without its line end.
    pub fn range(&self, line: u32, text: &str) -> TextRange {
        let full = self.full_range(line, text);
        TextRange::new(
            full.start,
            full.start + text[full].trim_end_matches(['\r', '\n']).len(),
        )
    }
}

/// A file's text and its lines, which are all that a report needs. They take a thirtieth of the
/// memory of the file's syntax.
#[derive(Clone, Debug)]
pub struct Text {
    text: String,
    lines: LineIndex,
    cells: Vec<Cell>,
    cell_lines: CellLines,
}

impl Text {
    pub fn new(text: String) -> Self {
        let lines = LineIndex::new(&text);
        let cells = cells_of(&text);
        Self {
            cell_lines: CellLines::new(&cells, |offset| lines.line(offset)),
            cells,
            lines,
            text,
        }
    }

    /// A notebook's Python cells. A Python file has none.
    pub fn cells(&self) -> &[Cell] {
        &self.cells
    }

    pub fn cell_lines(&self) -> &CellLines {
        &self.cell_lines
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn lines(&self) -> &LineIndex {
        &self.lines
    }

    pub fn line(&self, offset: usize) -> u32 {
        self.lines.line(offset)
    }

    pub fn position(&self, offset: usize) -> Position {
        let before = &self.text[self.lines.line_start(offset)..offset];
        Position {
            line: self.line(offset),
            column: before.chars().count() as u32 + 1,
        }
    }

    /// The whole lines that `range` touches, including the line end of the last line.
    pub fn full_lines(&self, range: TextRange) -> TextRange {
        let end = self.lines.full_range(self.line(range.end), &self.text).end;
        TextRange::new(self.lines.line_start(range.start), end)
    }

    /// The line end that the file uses.
    pub fn newline(&self) -> &'static str {
        if self.text()[self.lines.full_range(1, &self.text)].ends_with("\r\n") {
            "\r\n"
        } else {
            "\n"
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Edit {
    pub range: TextRange,
    pub text: String,
}

/// Returns `text` with `edits` applied. `edits` must be sorted, and must not overlap.
pub fn apply_edits(text: &str, edits: &[Edit]) -> String {
    let mut edited = String::with_capacity(text.len());
    let mut copied = 0;
    for edit in edits {
        edited.push_str(&text[copied..edit.range.start]);
        edited.push_str(&edit.text);
        copied = edit.range.end;
    }
    edited + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_count_characters_after_any_line_end() {
        let text = "a\r\n模型 = 1\rb\n";
        let lines = LineIndex::new(text);
        assert_eq!(
            Text::new(text.into()).position(text.find('=').unwrap()),
            Position { line: 2, column: 4 }
        );
        assert_eq!(
            [1, 2, 3, 4, 9].map(|line| &text[lines.range(line, text)]),
            ["a", "模型 = 1", "b", "", ""]
        );
    }
}

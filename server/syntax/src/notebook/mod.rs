//! A notebook as one text, so that its cells share their names and all else reads it as a file.
//!
//! The text holds each Python cell's source as it is, after a line that marks the cell and gives
//! its number. The text alone therefore tells where the cells are, also after it has been edited.
//! The parser gets a [masked](magics) copy, in which IPython's own syntax is Python.

mod magics;

use std::fmt;

use serde::{Deserialize, Serialize};

pub(crate) use self::magics::{Masked, mask};
use crate::module::Module;
use crate::text::{Position, Text, TextRange};

/// What a cell's number follows. The invisible separator keeps a Python file with `# %%` comments
/// from being taken for a notebook.
const MARKER: &str = "# %%\u{2063} cell ";
/// What a cell's own source gets in the place of [`MARKER`]. Both have the same length.
const DISARMED_MARKER: &str = "# %%\u{2064} cell ";

/// One Python cell of a notebook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell {
    /// The position among all the notebook's cells, of any kind. The first is 1.
    pub number: u32,
    /// Where the marker's line starts.
    pub start: usize,
    /// The cell's source. A line end follows, which is no part of the source.
    pub source: TextRange,
}

impl Cell {
    /// The source with the line end after it.
    pub fn lines(self) -> TextRange {
        TextRange::new(self.source.start, self.source.end + 1)
    }

    /// The marker and the lines.
    pub fn extent(self) -> TextRange {
        TextRange::new(self.start, self.source.end + 1)
    }
}

/// The text of a notebook, given each Python cell's number and source.
pub fn notebook_text<S: AsRef<str>>(cells: impl IntoIterator<Item = (u32, S)>) -> String {
    let mut text = String::new();
    for (number, source) in cells {
        text += &format!("{MARKER}{number}\n{}\n", in_notebook_text(source.as_ref()));
    }
    text
}

/// A cell's source, or a part of it, as a notebook's text has it. No position changes.
pub fn in_notebook_text(source: &str) -> String {
    source
        .replace("\r\n", "\n")
        .replace('\r', "\n")
        .replace(MARKER, DISARMED_MARKER)
}

/// The cells of `text`, or none if it is no notebook's.
pub(crate) fn cells_of(text: &str) -> Vec<Cell> {
    if !text.starts_with(MARKER) || !text.ends_with('\n') {
        return Vec::new();
    }
    let mut cells: Vec<Cell> = Vec::new();
    let mut start = 0;
    for line in text.split_inclusive('\n') {
        let end = start + line.len();
        let number = line.strip_prefix(MARKER);
        if let Some(number) = number.and_then(|number| number.trim_end().parse().ok()) {
            // Until a line follows, the marker's own line end counts as the one after the source.
            let source = TextRange::empty(end - 1);
            cells.push(Cell {
                number,
                start,
                source,
            });
        } else if let Some(cell) = cells.last_mut() {
            let is_first_line = !text[..cell.source.start].ends_with('\n');
            cell.source = TextRange::new(cell.source.start + usize::from(is_first_line), end - 1);
        }
        start = end;
    }
    cells
}

/// A line as people count it. In a notebook, each cell has its own lines.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ShownLine {
    pub cell: Option<u32>,
    pub line: u32,
}

/// What follows a file's name and a colon: `12`, or `cell 3:12`. The alternate form is for a
/// sentence: `line 12`, or `line 12 of cell 3`.
impl fmt::Display for ShownLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line;
        match (self.cell, f.alternate()) {
            (Some(cell), false) => write!(f, "cell {cell}:{line}"),
            (None, false) => write!(f, "{line}"),
            (Some(cell), true) => write!(f, "line {line} of cell {cell}"),
            (None, true) => write!(f, "line {line}"),
        }
    }
}

/// The line of each cell's marker, with the cell's number. Empty for a Python file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CellLines(Vec<(u32, u32)>);

impl CellLines {
    pub(crate) fn new(cells: &[Cell], line_of: impl Fn(usize) -> u32) -> Self {
        let marked = cells.iter().map(|cell| (line_of(cell.start), cell.number));
        Self(marked.collect())
    }

    /// How people count this line of the whole text. A marker counts as its cell's first line.
    pub fn shown(&self, line: u32) -> ShownLine {
        let n_started = self.0.partition_point(|&(marker, _)| marker <= line);
        match self.0[..n_started].last() {
            Some(&(marker, number)) => ShownLine {
                cell: Some(number),
                line: (line - marker).max(1),
            },
            None => ShownLine { cell: None, line },
        }
    }
}

impl Text {
    pub fn is_notebook(&self) -> bool {
        !self.cells().is_empty()
    }

    pub fn cell_sources(&self) -> Vec<&str> {
        let cells = self.cells().iter();
        cells.map(|cell| &self.text()[cell.source]).collect()
    }

    /// The cell whose marker or lines hold `offset`.
    pub fn cell_at(&self, offset: usize) -> Option<Cell> {
        let n_started = self.cells().partition_point(|cell| cell.start <= offset);
        self.cells()[..n_started].last().copied()
    }

    /// Whether a cell's marker starts at `offset`.
    pub fn starts_cell(&self, offset: usize) -> bool {
        self.cell_at(offset)
            .is_some_and(|cell| cell.start == offset)
    }

    /// The cell whose lines hold all of `range`. What is inserted just before a marker belongs to
    /// the cell above.
    pub fn cell_around(&self, range: TextRange) -> Option<Cell> {
        self.cell_at(range.start.saturating_sub(1))
            .filter(|cell| cell.lines().contains(range))
    }

    pub fn shown_line(&self, offset: usize) -> ShownLine {
        self.cell_lines().shown(self.line(offset))
    }

    /// The number of the cell in which `range` starts, and both ends of the range as people count
    /// them.
    pub fn shown_range(&self, range: TextRange) -> (Option<u32>, [Position; 2]) {
        let cell = self.cell_around(range).or(self.cell_at(range.start));
        let n_lines_above = cell.map_or(0, |cell| self.line(cell.start));
        let shown = |offset| {
            let Position { line, column } = self.position(offset);
            let line = (line - n_lines_above).max(1);
            Position { line, column }
        };
        let ends = [range.start, range.end].map(shown);
        (cell.map(|cell| cell.number), ends)
    }
}

impl Module {
    /// Whether `range` overlaps code that IPython does not run as plain Python in the notebook's
    /// namespace, such as a magic's line or the body of `%%timeit`.
    pub fn overlaps_magic(&self, range: TextRange) -> bool {
        let n_before = self
            .magics
            .partition_point(|magic| magic.end <= range.start);
        self.magics
            .get(n_before)
            .is_some_and(|magic| magic.start < range.end)
    }

    /// The first syntax error of each cell that has one. Such a cell cannot run, and counts as
    /// empty.
    pub fn cell_errors(&self) -> &[usize] {
        &self.cell_errors
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_gives_its_cells_back() {
        let forged = format!("a = '''\n{MARKER}9\n'''");
        let sources = [(2, "a\r\nb"), (3, ""), (5, "\n\nc\n"), (6, &forged)];
        let text = Text::new(notebook_text(sources));
        let found = text.cells().iter();
        let found: Vec<_> = found
            .map(|cell| (cell.number, text.text()[cell.source].to_owned()))
            .collect();
        assert_eq!(
            found,
            sources.map(|(number, source)| (number, in_notebook_text(source)))
        );
        assert!(!Text::new("# %% cell 1\na\n".to_owned()).is_notebook());
    }

    #[test]
    fn lines_count_from_the_start_of_their_cell() {
        let text = Text::new(notebook_text([(1, "a"), (4, "b\n模 = x")]));
        let offset = text.text().find('x').unwrap();
        assert_eq!(text.shown_line(offset).to_string(), "cell 4:2");
        let (cell, [start, _]) = text.shown_range(TextRange::empty(offset));
        assert_eq!((cell, start.line, start.column), (Some(4), 2, 5));

        let (cell, [start, _]) = text.shown_range(TextRange::empty(text.cells()[1].start));
        assert_eq!((cell, start.line, start.column), (Some(1), 2, 1));
    }
}

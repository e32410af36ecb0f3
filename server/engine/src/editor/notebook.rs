//! Converts between places in a notebook's one text, and places that an editor can show.

use std::collections::HashMap;
use std::path::Path;

use hotfuse_syntax::{Cell, Edit, LineIndex, Text, TextRange, apply_edits, notebook_text};
use hotfuse_workspace::Source;
use url::Url;

use super::{Encoding, FileEdit, Location, Position, Range, TextChange, TextEdit};

/// What precedes a cell's number in the fragment of a closed notebook's address.
const CELL_FRAGMENT: &str = "cell";

/// One cell of an open notebook, of any kind.
pub struct OpenCell {
    pub uri: Url,
    pub version: i32,
    pub is_python: bool,
    pub text: String,
}

impl OpenCell {
    pub fn edit(&mut self, change: TextChange, encoding: Encoding) {
        let whole = TextRange::new(0, self.text.len());
        let range = change.range.map_or(whole, |range| {
            encoding.text_range(&self.text, &LineIndex::new(&self.text), range)
        });
        self.text
            .replace_range(range.start..range.end, &change.text);
    }
}

/// One version of a notebook.
pub struct NotebookMap {
    text: Text,
    /// The version of the document that has the notebook's text. `None` if it is not open.
    pub version: Option<i32>,
    encoding: Encoding,
    shown: Shown,
}

/// How the editor sees a notebook.
enum Shown {
    /// Each cell is a document. The key is the cell's number.
    Cells(HashMap<u32, CellAddress>),
    /// The editor knows no notebooks, and sees the file's JSON.
    Json {
        uri: Url,
        json: Text,
        source: Box<Source>,
    },
}

#[derive(Clone, PartialEq, Eq)]
pub struct CellAddress {
    pub uri: Url,
    pub version: Option<i32>,
}

impl NotebookMap {
    pub fn open<'a>(
        cells: impl Iterator<Item = &'a OpenCell> + Clone,
        version: i32,
        encoding: Encoding,
    ) -> Self {
        let cells = (1..).zip(cells).filter(|(_, cell)| cell.is_python);
        let sources = cells.clone().map(|(number, cell)| (number, &cell.text));
        let address = |cell: &OpenCell| CellAddress {
            uri: cell.uri.clone(),
            version: Some(cell.version),
        };
        let addresses = cells.map(|(number, cell)| (number, address(cell)));
        Self {
            text: Text::new(notebook_text(sources)),
            version: Some(version),
            encoding,
            shown: Shown::Cells(addresses.collect()),
        }
    }

    /// A notebook on disk, whose cells get addresses such as `file:///train.ipynb#cell3`.
    pub fn closed(uri: &Url, encoding: Encoding) -> Option<Self> {
        let text = Text::new(Source::read(&uri.to_file_path().ok()?).ok()?.text);
        let address = |cell: &Cell| {
            let mut uri = uri.clone();
            uri.set_fragment(Some(&format!("{CELL_FRAGMENT}{}", cell.number)));
            (cell.number, CellAddress { uri, version: None })
        };
        Some(Self {
            shown: Shown::Cells(text.cells().iter().map(address).collect()),
            text,
            version: None,
            encoding,
        })
    }

    /// A notebook on disk, for an editor that shows its JSON.
    pub fn as_json(uri: &Url, encoding: Encoding) -> Option<Self> {
        let source = Source::read(&uri.to_file_path().ok()?).ok()?;
        Some(Self {
            text: Text::new(source.text.clone()),
            version: None,
            encoding,
            shown: Shown::Json {
                uri: uri.clone(),
                json: Text::new(source.notebook.as_ref()?.json().to_owned()),
                source: Box::new(source),
            },
        })
    }

    /// Whether `uri` may be the address of a notebook, or of a [closed](Self::closed) one's cell.
    pub fn is_for(uri: &Url) -> bool {
        hotfuse_workspace::is_notebook(Path::new(uri.path()))
    }

    pub fn text(&self) -> &str {
        self.text.text()
    }

    /// Whether both versions have the same text in the same cells.
    pub fn is_same(&self, other: &Self) -> bool {
        let (Shown::Cells(ours), Shown::Cells(theirs)) = (&self.shown, &other.shown) else {
            return false;
        };
        ours == theirs && self.text() == other.text()
    }

    pub fn address(&self, cell_uri: &Url) -> Option<&CellAddress> {
        Some(self.find(cell_uri)?.1)
    }

    /// The position in the notebook's text for one in a cell.
    pub fn in_text(&self, cell_uri: &Url, position: Position) -> Option<Position> {
        let (cell, _) = self.find(cell_uri)?;
        let line = position.line.saturating_add(self.text.line(cell.start));
        let end = self.encoding.position(&self.text, cell.source.end);
        Some(Position { line, ..position }.min(end))
    }

    /// Where the editor shows a range of the notebook's text. It is cut to its first cell.
    pub fn location(&self, range: Range) -> Option<Location> {
        let range = self.text_range(range);
        let cell = self.text.cell_at(range.start)?;
        match &self.shown {
            Shown::Cells(addresses) => Some(Location {
                uri: addresses.get(&cell.number)?.uri.clone(),
                range: self.in_cell(cell, range),
            }),
            Shown::Json { uri, json, source } => {
                let line = self.text.shown_line(range.start).line;
                let offset = source
                    .notebook
                    .as_ref()?
                    .offset_in_json(cell.number, line)?;
                Some(Location {
                    uri: uri.clone(),
                    range: self.encoding.range(json, TextRange::empty(offset)),
                })
            }
        }
    }

    /// The editor's form of `edits` of the notebook's text, with one edit for each document.
    pub fn file_edits(&self, edits: Vec<TextEdit>) -> Option<Vec<FileEdit>> {
        let in_bytes = |edit: TextEdit| Edit {
            range: self.text_range(edit.range),
            text: edit.text,
        };
        let mut edits: Vec<_> = edits.into_iter().map(in_bytes).collect();
        edits.sort_by_key(|edit| edit.range);
        let new = Text::new(apply_edits(self.text(), &edits));
        let addresses = match &self.shown {
            Shown::Cells(addresses) => addresses,
            Shown::Json { uri, json, source } => {
                let new_json = source.notebook.as_ref()?.with_text(new.text());
                return Some(vec![FileEdit {
                    uri: uri.clone(),
                    version: None,
                    is_new: false,
                    edits: self.difference(json, &new_json),
                }]);
            }
        };
        if new.cells().len() != self.text.cells().len() {
            return None;
        }
        let mut files = Vec::new();
        for (before, after) in self.text.cells().iter().zip(new.cells()) {
            let (old, new) = (&self.text()[before.source], &new.text()[after.source]);
            if old != new {
                let CellAddress { uri, version } = addresses.get(&before.number)?.clone();
                files.push(FileEdit {
                    uri,
                    version,
                    is_new: false,
                    edits: self.difference(&Text::new(old.to_owned()), new),
                });
            }
        }
        Some(files)
    }

    fn find(&self, cell_uri: &Url) -> Option<(Cell, &CellAddress)> {
        let Shown::Cells(addresses) = &self.shown else {
            return None;
        };
        let cells = self.text.cells().iter();
        cells
            .filter_map(|&cell| Some((cell, addresses.get(&cell.number)?)))
            .find(|(_, address)| address.uri == *cell_uri)
    }

    fn text_range(&self, range: Range) -> TextRange {
        self.encoding
            .text_range(self.text(), self.text.lines(), range)
    }

    fn in_cell(&self, cell: Cell, range: TextRange) -> Range {
        let position = |offset: usize| {
            let offset = offset.clamp(cell.source.start, cell.source.end);
            let position = self.encoding.position(&self.text, offset);
            let line = position.line.saturating_sub(self.text.line(cell.start));
            Position { line, ..position }
        };
        Range {
            start: position(range.start),
            end: position(range.end),
        }
    }

    /// One edit, from the first line in which `old` and `new` differ to the last.
    fn difference(&self, old: &Text, new: &str) -> Vec<TextEdit> {
        let lines = |text| str::split_inclusive(text, '\n');
        let equal_length = |(a, b): (&str, &str)| (a == b).then_some(a.len());
        let from_start = lines(old.text()).zip(lines(new));
        let start: usize = from_start.map_while(equal_length).sum();
        let from_end = lines(&old.text()[start..]).rev();
        let from_end = from_end.zip(lines(&new[start..]).rev());
        let n_after: usize = from_end.map_while(equal_length).sum();
        let range = TextRange::new(start, old.text().len() - n_after);
        vec![TextEdit {
            range: self.encoding.range(old, range),
            text: new[start..new.len() - n_after].to_owned(),
        }]
    }
}

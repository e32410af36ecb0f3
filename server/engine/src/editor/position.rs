//! Places and edits as editors count them, by line and column. The rest of hotfuse counts bytes.

use hotfuse_syntax::{Edit, LineIndex, Text, TextRange};
use serde::{Deserialize, Serialize};
use ts_rs::TS;
use url::Url;

/// A place in a text. Both numbers start at 0.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, TS,
)]
pub struct Position {
    pub line: u32,
    /// The column, in the encoding that the editor and the server agreed on.
    pub character: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, TS)]
pub struct Range {
    pub start: Position,
    pub end: Position,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, TS)]
pub struct Location {
    #[ts(type = "string")]
    pub uri: Url,
    pub range: Range,
}

/// Changes to one file.
pub struct FileEdit {
    pub uri: Url,
    /// The version of the document that the changes fit, or `None` if the file is not open.
    pub version: Option<i32>,
    /// Whether the file has to be created first.
    pub is_new: bool,
    pub edits: Vec<TextEdit>,
}

pub struct TextEdit {
    pub range: Range,
    pub text: String,
}

/// The unit in which an editor counts columns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    Utf8,
    #[default]
    Utf16,
}

impl Range {
    pub(super) fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }
}

impl Encoding {
    /// How many columns the character takes.
    pub fn width(self, character: char) -> usize {
        match self {
            Self::Utf8 => character.len_utf8(),
            Self::Utf16 => character.len_utf16(),
        }
    }

    pub(crate) fn position(self, source: &Text, offset: usize) -> Position {
        let before = &source.text()[source.lines().line_start(offset)..offset];
        let column: usize = before.chars().map(|character| self.width(character)).sum();
        Position {
            line: source.line(offset) - 1,
            character: column as u32,
        }
    }

    pub(crate) fn range(self, source: &Text, range: TextRange) -> Range {
        Range {
            start: self.position(source, range.start),
            end: self.position(source, range.end),
        }
    }

    pub(super) fn text_edits(self, source: &Text, edits: &[Edit]) -> Vec<TextEdit> {
        let convert = |edit: &Edit| TextEdit {
            range: self.range(source, edit.range),
            text: edit.text.clone(),
        };
        edits.iter().map(convert).collect()
    }

    /// The byte offset of a position. A position past the end of its line, or of the text, stands
    /// for that end.
    pub(super) fn offset(self, text: &str, lines: &LineIndex, position: Position) -> usize {
        let line = lines.range(position.line.saturating_add(1), text);
        let mut column = 0;
        for (offset, character) in text[line].char_indices() {
            column += self.width(character);
            if column > position.character as usize {
                return line.start + offset;
            }
        }
        line.end
    }

    pub(super) fn text_range(self, text: &str, lines: &LineIndex, range: Range) -> TextRange {
        let start = self.offset(text, lines, range.start);
        let end = self.offset(text, lines, range.end);
        TextRange::new(start.min(end), start.max(end))
    }
}

#[cfg(test)]
mod tests {
    use hotfuse_syntax::Module;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn positions_convert_there_and_back(text in "([a模😀]|\n|\r\n){0,20}", is_utf8: bool) {
            let encoding = if is_utf8 { Encoding::Utf8 } else { Encoding::Utf16 };
            let module = Module::parse(text.clone());
            for (at, _) in text.char_indices().filter(|(at, _)| !text[..*at].ends_with('\r')) {
                let position = encoding.position(&module, at);
                prop_assert_eq!(encoding.offset(&text, module.lines(), position), at);
            }
        }
    }
}

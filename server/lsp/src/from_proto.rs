//! Converts the protocol's types to the engine's.

use hotfuse_engine::editor::{Position, Range, TextChange};
use tower_lsp::lsp_types::{self as lsp, Url};

/// Identifies a document whatever the spelling of its URI. Clients differ in what they escape, and
/// in the case of a drive letter.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DocumentKey(String);

pub(crate) fn document_key(uri: &Url) -> DocumentKey {
    let mut key = match uri.to_file_path() {
        Ok(path) => path.to_string_lossy().into_owned(),
        Err(()) => uri.to_string(),
    };
    let drive_end = key.bytes().take(3).position(|byte| byte == b':');
    key[..drive_end.unwrap_or(0)].make_ascii_lowercase();
    DocumentKey(key)
}

pub(crate) fn position(position: lsp::Position) -> Position {
    Position {
        line: position.line,
        character: position.character,
    }
}

pub(crate) fn range(range: lsp::Range) -> Range {
    Range {
        start: position(range.start),
        end: position(range.end),
    }
}

pub(crate) fn text_change(change: lsp::TextDocumentContentChangeEvent) -> TextChange {
    TextChange {
        range: change.range.map(range),
        text: change.text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_path_are_one_document() {
        let key = |uri: &str| document_key(&Url::parse(uri).unwrap());
        assert_eq!(
            key("file:///C:/r[1] 模/a.py"),
            key("file:///c%3A/r%5b1%5D%20%E6%A8%A1/a.py")
        );
        assert_ne!(key("file:///r/A.py"), key("file:///r/a.py"));
    }
}

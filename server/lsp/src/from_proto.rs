//! From the protocol's types to ours.

use hotfuse_workspace::syntax::{LineIndex, TextRange};
use tower_lsp::lsp_types::{Position, Range, Url};

use crate::features::Encoding;

/// One file has many URIs: clients differ in what they escape, and in the case of a drive letter.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DocumentKey(String);

pub(crate) fn document_key(uri: &Url) -> DocumentKey {
    let mut key = uri.to_file_path().map_or_else(
        |()| uri.to_string(),
        |path| path.to_string_lossy().into_owned(),
    );
    let drive_end = key
        .bytes()
        .take(3)
        .position(|byte| byte == b':')
        .unwrap_or(0);
    key[..drive_end].make_ascii_lowercase();
    DocumentKey(key)
}

/// A position past the end of its line or of the text means that end.
pub(crate) fn offset(
    text: &str,
    lines: &LineIndex,
    position: Position,
    encoding: Encoding,
) -> usize {
    let line = lines.range(position.line.saturating_add(1), text);
    let mut column = 0;
    let is_past = |&(_, character): &(usize, char)| {
        column += encoding.width(character);
        column > position.character as usize
    };
    text[line]
        .char_indices()
        .find(is_past)
        .map_or(line.end, |(at, _)| line.start + at)
}

pub(crate) fn range(text: &str, lines: &LineIndex, range: Range, encoding: Encoding) -> TextRange {
    let [start, end] =
        [range.start, range.end].map(|position| offset(text, lines, position, encoding));
    TextRange::new(start.min(end), start.max(end))
}

#[cfg(test)]
mod tests {
    use hotfuse_workspace::syntax::Module;
    use proptest::prelude::*;

    use super::*;
    use crate::to_proto;

    #[test]
    fn spellings_of_one_path_are_one_document() {
        let key = |uri: &str| document_key(&Url::parse(uri).unwrap());
        assert_eq!(
            key("file:///C:/r[1] 模/a.py"),
            key("file:///c%3A/r%5b1%5D%20%E6%A8%A1/a.py")
        );
        assert_ne!(key("file:///r/A.py"), key("file:///r/a.py"));
    }

    proptest! {
        #[test]
        fn positions_convert_there_and_back(text in "([a模😀]|\n|\r\n){0,20}", is_utf8: bool) {
            let encoding = if is_utf8 { Encoding::Utf8 } else { Encoding::Utf16 };
            let module = Module::parse(text.clone());
            for (at, _) in text.char_indices().filter(|(at, _)| !text[..*at].ends_with('\r')) {
                let position = to_proto::position(&module, at, encoding);
                prop_assert_eq!(offset(&text, module.lines(), position, encoding), at);
            }
        }
    }
}

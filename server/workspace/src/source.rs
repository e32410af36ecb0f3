//! Reads a Python file in its declared encoding, or a notebook, and replaces it atomically.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use encoding_rs::{Encoding, UTF_8};
use hotfuse_syntax::MAX_SOURCE_MB;
use regex::bytes::Regex;

use crate::atomic::{self, Replaced};
use crate::error::Error;
use crate::notebook::{MAX_NOTEBOOK_MB, Notebook, is_notebook};

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// A file's text, with what is needed to write it back in the same form.
#[derive(Debug)]
pub struct Source {
    pub path: PathBuf,
    pub text: String,
    /// What `text` was made from, if the file is a notebook.
    pub notebook: Option<Notebook>,
    encoding: &'static Encoding,
    has_byte_order_mark: bool,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self, Error> {
        if is_notebook(path) {
            return Self::read_notebook(path);
        }
        let bytes = read_within_limit(path, MAX_SOURCE_MB, "a Python file")?;
        let content = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes);
        let encoding = declared_encoding(content).unwrap_or(UTF_8);
        // Decoding is strict, because writing replacement characters back would damage the file.
        let text = encoding
            .decode_without_bom_handling_and_without_replacement(content)
            .filter(|text| !text.contains('\0'));
        let Some(text) = text else {
            let remedy =
                "if it is Python, save it as UTF-8, or declare its encoding with `# coding: NAME`";
            return Err(Error::new(
                path,
                format!("not {} text", encoding.name()),
                remedy,
            ));
        };
        Ok(Self {
            path: path.to_owned(),
            text: text.into_owned(),
            notebook: None,
            encoding,
            has_byte_order_mark: content.len() < bytes.len(),
        })
    }

    fn read_notebook(path: &Path) -> Result<Self, Error> {
        let mut bytes = read_within_limit(path, MAX_NOTEBOOK_MB, "a notebook")?;
        let has_byte_order_mark = bytes.starts_with(BYTE_ORDER_MARK);
        if has_byte_order_mark {
            bytes.drain(..BYTE_ORDER_MARK.len());
        }
        let json = String::from_utf8(bytes)
            .map_err(|_| Error::new(path, "not UTF-8 text", "save the notebook as UTF-8"))?;
        let notebook = Notebook::parse(path, json)?;
        let text = notebook.text();
        if text.len() > MAX_SOURCE_MB << 20 {
            return Err(too_large(path, MAX_SOURCE_MB, "a notebook's code"));
        }
        Ok(Self {
            path: path.to_owned(),
            text,
            notebook: Some(notebook),
            encoding: UTF_8,
            has_byte_order_mark,
        })
    }

    /// The file's content when it was read.
    pub fn bytes(&self) -> Vec<u8> {
        self.encode(&self.text)
    }

    /// Writes `text` in the file's encoding. On an error, the file is unchanged.
    pub fn replace(&self, text: &str) -> Result<Replaced, Error> {
        if fs::read(&self.path).is_ok_and(|bytes| bytes != self.bytes()) {
            return Err(Error::new(
                &self.path,
                "changed while it was being checked, so it was not fixed",
                "run the command again",
            ));
        }
        atomic::replace(&self.path, &self.encode(text)).map_err(|error| {
            Error::new(
                &self.path,
                format!("cannot be written: {error}"),
                "it must be yours and writable, in a writable folder with room; the file is unchanged",
            )
        })
    }

    pub(crate) fn encode(&self, text: &str) -> Vec<u8> {
        let json = self.notebook.as_ref().map(|it| it.with_text(text));
        let (content, ..) = self.encoding.encode(json.as_deref().unwrap_or(text));
        if self.has_byte_order_mark {
            [BYTE_ORDER_MARK, &content].concat()
        } else {
            content.into_owned()
        }
    }
}

fn read_within_limit(path: &Path, max_mb: usize, subject: &str) -> Result<Vec<u8>, Error> {
    let max_bytes = (max_mb as u64) << 20;
    let mut bytes = Vec::with_capacity(1 << 16);
    // One byte more than the limit shows that the file is too large, without reading all of it.
    fs::File::open(path)
        .and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::reading(path, &error))?;
    if bytes.len() as u64 > max_bytes {
        return Err(too_large(path, max_mb, subject));
    }
    Ok(bytes)
}

fn too_large(path: &Path, max_mb: usize, subject: &str) -> Error {
    Error::new(
        path,
        format!("larger than {max_mb} MB, the limit for {subject}"),
        "if it is generated, list it under `exclude` in the settings",
    )
}

/// The encoding in a `# coding: NAME` comment on one of the first two lines, as PEP 263 defines it.
fn declared_encoding(content: &[u8]) -> Option<&'static Encoding> {
    static DECLARATION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)\A(?:.*\n)??[ \t\f]*#.*?coding[:=][ \t]*([-\w]+)")
            .expect("the pattern is a literal, and the tests compile it")
    });
    let captures = DECLARATION.captures(content)?;
    let name = String::from_utf8_lossy(&captures[1]).to_lowercase();
    // encoding_rs knows encodings by their WHATWG labels. Python has the same names, but is looser
    // about separators: `euc_kr` is `euc-kr`, and `latin-1` is `latin1`.
    let labels = [
        name.replace("cp936", "gbk"),
        name.replace('_', "-"),
        name.replace(['_', '-'], ""),
    ];
    labels
        .iter()
        .find_map(|label| Encoding::for_label(label.as_bytes()))
        .filter(|encoding| encoding.is_ascii_compatible())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_encoding_is_declared_on_the_first_or_second_line_in_pythons_spelling() {
        let cases = [
            ("# -*- coding: gbk -*-\r\n", Some("GBK")),
            (
                "#!/usr/bin/env python\n# vim: fileencoding=cp936\n",
                Some("GBK"),
            ),
            ("# coding=euc_kr", Some("EUC-KR")),
            ("# coding: Shift_JIS", Some("Shift_JIS")),
            ("# coding: latin-1\n# coding: gbk\n", Some("windows-1252")),
            ("\n\n# coding: gbk\n", None),
            ("coding = gbk\n", None),
        ];
        for (text, expected) in cases {
            let found = declared_encoding(text.as_bytes()).map(Encoding::name);
            assert_eq!(found, expected, "{text}");
        }
    }

    #[test]
    fn a_file_that_changed_since_it_was_read_is_not_replaced() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "old").unwrap();
        let source = Source::read(file.path()).unwrap();
        fs::write(&file, "new").unwrap();
        assert!(
            source
                .replace("fixed")
                .unwrap_err()
                .cause
                .contains("changed while")
        );
        assert_eq!(fs::read(&file).unwrap(), b"new");
    }
}

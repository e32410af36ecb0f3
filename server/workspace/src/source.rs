//! Reads a Python file in its declared encoding, and replaces it atomically.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8};
use hotfuse_syntax::MAX_SOURCE_MB;

use crate::atomic::{self, Replaced};
use crate::error::Error;

const MAX_BYTES: u64 = (MAX_SOURCE_MB as u64) << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

#[derive(Debug)]
pub struct Source {
    pub path: PathBuf,
    pub text: String,
    encoding: &'static Encoding,
    has_mark: bool,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut bytes = Vec::with_capacity(1 << 16);
        let read =
            fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| Error::reading(path, &error))? as u64 > MAX_BYTES {
            let remedy = "if it is generated, list it under `exclude` in the settings";
            return Err(Error::new(
                path,
                format!("larger than {MAX_SOURCE_MB} MB, the limit for a Python file"),
                remedy,
            ));
        }
        let content = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes);
        let encoding = declared_encoding(content).unwrap_or(UTF_8);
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
            encoding,
            has_mark: content.len() < bytes.len(),
        })
    }

    /// The file's content when it was read.
    pub fn bytes(&self) -> Vec<u8> {
        self.encode(&self.text)
    }

    /// Either the whole of `text` is on disk afterwards, or the file is as it was.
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

    fn encode(&self, text: &str) -> Vec<u8> {
        [
            if self.has_mark { BYTE_ORDER_MARK } else { b"" },
            &self.encoding.encode(text).0,
        ]
        .concat()
    }
}

/// From a `# coding: NAME` comment on one of the first two lines.
fn declared_encoding(content: &[u8]) -> Option<&'static Encoding> {
    let declared = |line: &[u8]| {
        let line = String::from_utf8_lossy(line);
        let value = line
            .trim_start()
            .strip_prefix('#')?
            .split_once("coding")?
            .1
            .strip_prefix([':', '='])?;
        let name = value
            .trim_start()
            .split(|c: char| !c.is_alphanumeric() && c != '-' && c != '_')
            .next()?;
        let spellings = [
            name.to_owned(),
            name.replace('_', "-"),
            name.replace(['_', '-'], ""),
            name.replace("cp936", "gbk"),
        ];
        spellings
            .iter()
            .find_map(|label| Encoding::for_label(label.as_bytes()))
    };
    content
        .split(|&byte| byte == b'\n')
        .take(2)
        .find_map(declared)
        .filter(|encoding| encoding.is_ascii_compatible())
}

#[cfg(test)]
mod tests {
    use super::*;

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

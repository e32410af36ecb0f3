//! Finds the cells' sources in a notebook's JSON, and writes a source in the form that it had.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::LazyLock;

use hotfuse_syntax::{TextRange, in_notebook_text};
use itertools::Itertools;
use regex::Regex;
use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};

/// `json` with a zero for each `NaN` and `Infinity`, which Python writes into outputs although JSON
/// has neither. No offset changes.
pub(super) fn without_nan(json: &str) -> Cow<'_, str> {
    static STRING_OR_NAN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:[^"\\]|\\.)*"|NaN|Infinity"#).expect("the tests compile the pattern")
    });
    let mut strict = Cow::Borrowed(json);
    if serde_json::from_str::<IgnoredAny>(json).is_ok() {
        return strict;
    }
    for found in STRING_OR_NAN.find_iter(json) {
        if !found.as_str().starts_with('"') {
            let zero = format!("{:<1$}", 0, found.len());
            strict.to_mut().replace_range(found.range(), &zero);
        }
    }
    strict
}

/// Where the value of each cell's `source` is, if the cell has one. `json` must be valid.
pub(super) fn sources(json: &str) -> Option<Vec<Option<TextRange>>> {
    let start = json.len() - json.trim_start().len();
    let cells = member(json, start, "cells")?;
    let source = |cell: TextRange| member(json, cell.start, "source");
    Some(items(json, cells.start).map(source).collect())
}

/// The value of `name` in the object that opens at `start`.
fn member(json: &str, start: usize, name: &str) -> Option<TextRange> {
    let is_named = |key| serde_json::from_str::<String>(&json[key]).is_ok_and(|key| key == name);
    let mut members = items(json, start).tuples();
    members.find_map(|(key, value)| is_named(key).then_some(value))
}

/// The items of the array that opens at `start`. For an object, its keys and values in turn.
fn items(json: &str, start: usize) -> impl Iterator<Item = TextRange> {
    let mut end = start + 1;
    std::iter::from_fn(move || {
        let rest = json[end..].trim_start_matches([' ', '\t', '\r', '\n', ',', ':']);
        let mut values = Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        let start = json.len() - rest.len();
        end = start + values.byte_offset();
        Some(TextRange::new(start, end))
    })
}

/// A cell's `source`, which is one string or an array of strings.
pub(super) struct StoredSource<'a> {
    json: &'a str,
    value: TextRange,
    /// The strings, with their quotes.
    strings: Vec<TextRange>,
}

impl<'a> StoredSource<'a> {
    pub(super) fn new(json: &'a str, value: TextRange) -> Self {
        let strings = if json[value].starts_with('[') {
            items(json, value.start).collect()
        } else {
            vec![value]
        };
        Self {
            json,
            value,
            strings,
        }
    }

    /// The JSON for the source `text`. A line that the source had is spelled as it was. A new line
    /// gets the cell's line end, and with `is_ascii` escapes for all other characters.
    pub(super) fn with_text(&self, text: &str, is_ascii: bool) -> String {
        let mut spellings = HashMap::new();
        let mut newline = "\n";
        for line in self.lines() {
            let spelling = &self.json[line];
            if let Ok(line) = serde_json::from_str::<String>(&format!("\"{spelling}\"")) {
                if line.ends_with("\r\n") {
                    newline = "\r\n";
                }
                spellings.insert(in_notebook_text(&line), spelling);
            }
        }
        let spell = |line: &str| match spellings.get(line) {
            Some(&spelling) => spelling.to_owned(),
            None => escaped(&line.replace('\n', newline), is_ascii),
        };
        let mut lines = text.split_inclusive('\n').map(spell);
        if self.strings == [self.value] {
            return format!("\"{}\"", lines.join(""));
        }
        if text.is_empty() {
            return "[]".to_owned();
        }
        let [opening, separator, closing] = self.layout();
        let items = lines.map(|line| format!("\"{line}\"")).join(&separator);
        opening + &items + &closing
    }

    /// Where a line of the source starts. Lines count from 1.
    pub(super) fn start_of_line(&self, line: u32) -> Option<usize> {
        Some(self.lines().get(line.checked_sub(1)? as usize)?.start)
    }

    /// What an array has before, between and after its items.
    fn layout(&self) -> [String; 3] {
        let between = |start, end| self.json[start..end].to_owned();
        let (Some(first), Some(last)) = (self.strings.first(), self.strings.last()) else {
            return ["[", ",", "]"].map(str::to_owned);
        };
        let opening = between(self.value.start, first.start);
        let separator = match self.strings.get(1) {
            Some(second) => between(first.end, second.start),
            None => opening.replace('[', ","),
        };
        [opening, separator, between(last.end, self.value.end)]
    }

    /// The insides of the strings, cut after each `\n`.
    fn lines(&self) -> Vec<TextRange> {
        let bytes = self.json.as_bytes();
        let mut lines = Vec::new();
        for string in &self.strings {
            let mut start = string.start + 1;
            let mut offset = start;
            while offset < string.end - 1 {
                let is_line_end = bytes[offset..].starts_with(b"\\n");
                offset += if bytes[offset] == b'\\' { 2 } else { 1 };
                if is_line_end || offset == string.end - 1 {
                    lines.push(TextRange::new(start, offset));
                    start = offset;
                }
            }
        }
        lines
    }
}

/// `text` as the inside of a JSON string.
fn escaped(text: &str, is_ascii: bool) -> String {
    let quoted = Value::from(text).to_string();
    let inside = &quoted[1..quoted.len() - 1];
    if !is_ascii {
        return inside.to_owned();
    }
    let as_ascii = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    inside.encode_utf16().map(as_ascii).collect()
}

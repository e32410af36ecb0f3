//! Reads an `.ipynb` file as [one text](hotfuse_syntax::notebook_text), and writes edits of that
//! text back. Only the changed lines of a cell's `source` are written anew, so every other byte of
//! the file stays.

mod diff;
mod json;
mod recorded;

use std::collections::HashMap;
use std::path::Path;

use hotfuse_syntax::{Edit, Text, TextRange, apply_edits, in_notebook_text, notebook_text};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

pub use self::diff::unified_diff;
use self::json::StoredSource;
use crate::error::Error;

/// The limit on a notebook's file. Most of a large one is outputs, which are only skipped.
pub(crate) const MAX_NOTEBOOK_MB: usize = 512;
const REPAIR: &str = "repair it until Jupyter opens it, or list it under `exclude` in the settings";

pub fn is_notebook(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("ipynb"))
}

#[derive(Debug)]
pub struct Notebook {
    json: String,
    cells: Vec<PythonCell>,
    /// The notebook's language, unless that is Python. Such a notebook has no Python cells.
    pub(crate) other_language: Option<String>,
}

#[derive(Debug)]
struct PythonCell {
    number: u32,
    source: String,
    /// Where the value of `source` is in the JSON.
    stored_at: TextRange,
}

#[derive(Deserialize)]
#[serde(expecting = "a notebook")]
struct NotebookJson {
    cells: Option<Vec<CellJson>>,
    /// What format 3 has in the place of `cells`.
    worksheets: Option<IgnoredAny>,
    metadata: Option<MetadataJson>,
}

#[derive(Deserialize)]
#[serde(expecting = "a cell")]
struct CellJson {
    cell_type: CellType,
    source: Option<SourceJson>,
    metadata: Option<MetadataJson>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum CellType {
    Code,
    Markdown,
    Raw,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "a cell's source is neither a string nor strings"
)]
enum SourceJson {
    Whole(String),
    Lines(Vec<String>),
}

/// The keys in which a notebook or a cell may name its language.
#[derive(Deserialize)]
#[serde(expecting = "an object of metadata")]
struct MetadataJson {
    #[serde(default)]
    language_info: Value,
    #[serde(default)]
    kernelspec: Value,
    #[serde(default)]
    vscode: Value,
}

impl MetadataJson {
    fn other_language(&self) -> Option<&str> {
        let names = [
            &self.language_info["name"],
            &self.kernelspec["language"],
            &self.vscode["languageId"],
        ];
        let mut names = names.into_iter().filter_map(Value::as_str);
        let name = names.find(|name| !name.is_empty())?;
        (!name.to_lowercase().contains("python")).then_some(name)
    }
}

impl Notebook {
    /// `json` is the content of the file at `path`.
    pub(crate) fn parse(path: &Path, json: String) -> Result<Self, Error> {
        let mut notebook = Self {
            json,
            cells: Vec::new(),
            other_language: None,
        };
        // An editor makes a new notebook as an empty file.
        if notebook.json.trim().is_empty() {
            return Ok(notebook);
        }
        let damaged =
            |cause: &str| Error::new(path, format!("not a valid notebook: {cause}"), REPAIR);
        let strict = json::without_nan(&notebook.json);
        let parsed: NotebookJson =
            serde_json::from_str(&strict).map_err(|error| damaged(&error.to_string()))?;
        if parsed.worksheets.is_some() {
            let remedy = "convert it with `jupyter nbconvert --to notebook --inplace`";
            return Err(Error::new(path, "a notebook of format 3", remedy));
        }
        let cells = parsed.cells.ok_or_else(|| damaged("it has no `cells`"))?;
        if let Some(language) = parsed
            .metadata
            .as_ref()
            .and_then(MetadataJson::other_language)
        {
            notebook.other_language = Some(language.to_owned());
            return Ok(notebook);
        }
        let places = json::sources(&strict).ok_or_else(|| damaged("it is no object"))?;
        for (number, (cell, place)) in (1..).zip(cells.into_iter().zip(places)) {
            let language = cell
                .metadata
                .as_ref()
                .and_then(MetadataJson::other_language);
            let is_python = cell.cell_type == CellType::Code && language.is_none();
            let Some((source, stored_at)) = cell.source.zip(place).filter(|_| is_python) else {
                continue;
            };
            let source = match source {
                SourceJson::Whole(source) => source,
                SourceJson::Lines(lines) => lines.concat(),
            };
            notebook.cells.push(PythonCell {
                number,
                source,
                stored_at,
            });
        }
        Ok(notebook)
    }

    pub(crate) fn text(&self) -> String {
        notebook_text(self.cells.iter().map(|cell| (cell.number, &cell.source)))
    }

    pub fn json(&self) -> &str {
        &self.json
    }

    /// The file's content with the cells of `text`, which is an edited [`Self::text`].
    pub fn with_text(&self, text: &str) -> String {
        let text = Text::new(text.to_owned());
        let cells = text.cells().iter();
        let sources: HashMap<_, _> = cells
            .map(|cell| (cell.number, &text.text()[cell.source]))
            .collect();
        let is_ascii = self.json.is_ascii();
        let edit = |cell: &PythonCell| {
            let source = *sources.get(&cell.number)?;
            (source != in_notebook_text(&cell.source)).then(|| Edit {
                range: cell.stored_at,
                text: StoredSource::new(&self.json, cell.stored_at).with_text(source, is_ascii),
            })
        };
        let edits: Vec<_> = self.cells.iter().filter_map(edit).collect();
        apply_edits(&self.json, &edits)
    }

    /// Where the JSON holds a `line` of the cell with this `number`. Lines count from 1.
    pub fn offset_in_json(&self, number: u32, line: u32) -> Option<usize> {
        let cell = self.cells.iter().find(|cell| cell.number == number)?;
        let start = StoredSource::new(&self.json, cell.stored_at).start_of_line(line);
        Some(start.unwrap_or(cell.stored_at.start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(json: &str) -> Result<Notebook, Error> {
        Notebook::parse(Path::new("a.ipynb"), json.to_owned())
    }

    /// The JSON of a cell's source, after `old` in the cell is replaced by `new`.
    fn edited(source: &str, old: &str, new: &str) -> String {
        let before = r#" {"x":[1.50,NaN,-Infinity,"\"NaN"],"cells" :[{"source":"b","cell_type":"raw"},
            {"outputs":[{"source":"\ud800 ]"}],"cell_type":"code","s\u006furce" : "#;
        let after = "\r\n,\"id\":\"\\/\"}]}";
        let notebook = parse(&format!("{before}{source}{after}")).unwrap();
        assert_eq!(notebook.with_text(&notebook.text()), notebook.json);
        let text = notebook.text().replace(old, new);
        let json = notebook.with_text(&text);
        assert_eq!(parse(&json).unwrap().text(), text);
        let source = json.strip_prefix(before).unwrap().strip_suffix(after);
        source.unwrap().to_owned()
    }

    #[test]
    fn new_lines_are_laid_out_as_the_old_ones() {
        let cases = [
            (r#""a\nb""#, r#""a\nx\ny""#),
            (r#"["a\n","b"]"#, r#"["a\n","x\n","y"]"#),
            (r#"["a\n", "b\n"]"#, r#"["a\n", "x\n", "y\n"]"#),
            ("[\r\n\t\"b\"\r\n]", "[\r\n\t\"x\\n\",\r\n\t\"y\"\r\n]"),
            (r#"["a\r\n","b"]"#, r#"["a\r\n","x\r\n","y"]"#),
            (r#"["a","\nb",""]"#, r#"["a\n","x\n","y"]"#),
        ];
        for (source, expected) in cases {
            assert_eq!(edited(source, "b", "x\ny"), expected);
        }
    }

    #[test]
    fn escapes_stay_and_an_ascii_file_stays_ascii() {
        assert_eq!(
            edited(r#""\u003c\/\\n\u6A21\nb""#, "b", "\"模😀"),
            r#""\u003c\/\\n\u6A21\n\"\u6a21\ud83d\ude00""#
        );
        assert_eq!(edited(r#""模\nb""#, "b", "型"), r#""模\n型""#);
    }

    #[test]
    fn a_cell_may_lose_all_its_lines() {
        assert_eq!(edited(r#"[ "b" ]"#, "b", ""), "[]");
    }

    #[test]
    fn only_python_cells_are_read_but_all_are_counted() {
        let json = r#"{"cells": [
            {"cell_type": "markdown", "source": "a"},
            {"cell_type": "code", "source": "b", "metadata": {"vscode": {"languageId": "sql"}}},
            {"cell_type": "code"},
            {"cell_type": "code", "source": ["c"], "metadata": null}]}"#;
        assert_eq!(parse(json).unwrap().text(), notebook_text([(4, "c")]));
    }
}

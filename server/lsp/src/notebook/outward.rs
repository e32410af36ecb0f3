//! Moves the places and edits in what the server sends from notebooks' documents to their cells.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use hotfuse_engine::editor::{FileEdit, Location, NotebookMap, Position, Range, TextEdit};
use regex::{Captures, Regex};
use serde_json::{Value, json};
use tower_lsp::lsp_types::{self as lsp, Url};

use super::inward::AskedCell;
use super::member;
use super::sync::Known;
use crate::features::Features;
use crate::from_proto::{self, DocumentKey, document_key};
use crate::to_proto;

/// Converts one message. A method that gives `None` has met an edit that no longer fits.
pub(super) struct Outward {
    known: Known,
    /// The cell that the message answers for. A range without an address belongs to its notebook.
    asked: Option<AskedCell>,
    closed: HashMap<DocumentKey, Option<Arc<NotebookMap>>>,
}

impl Outward {
    pub(super) fn new(known: Known, asked: Option<AskedCell>) -> Self {
        Self {
            known,
            asked,
            closed: HashMap::new(),
        }
    }

    pub(super) fn applies_to(&self, value: &Value) -> bool {
        self.asked.is_some() || names_a_notebook(value)
    }

    pub(super) fn convert(&mut self, value: &mut Value) -> Option<()> {
        if let Some(asked) = &self.asked
            && value["version"].is_i64()
        {
            value["version"] = json!(asked.notebook.address(&asked.uri)?.version);
        }
        self.convert_part(value, true)
    }

    /// `is_local` is false inside an object that names its own document.
    fn convert_part(&mut self, value: &mut Value, is_local: bool) -> Option<()> {
        if value["documentChanges"].is_array() || value["changes"].is_object() {
            return self.convert_edit(value);
        }
        let uri: Option<Url> = member(value, "uri");
        let is_local = is_local && uri.is_none();
        if let Some(uri) = uri {
            self.convert_location(&uri, value);
        } else if is_local && let Some((key, Location { range, .. })) = self.local_place(value) {
            value[key] = if key == "position" {
                json!(range.start)
            } else {
                json!(range)
            };
        }
        match value {
            Value::String(text) if names_one(text) => *text = self.with_cell_links(text),
            Value::Array(items) => {
                items.retain(|item| !is_local || !self.is_for_another_cell(item));
                for item in items {
                    self.convert_part(item, is_local)?;
                }
            }
            Value::Object(members) => {
                for member in members.values_mut() {
                    self.convert_part(member, is_local)?;
                }
            }
            _ => {}
        }
        Some(())
    }

    fn convert_location(&mut self, uri: &Url, object: &mut Value) {
        for key in ["range", "selection"] {
            if let Some(range) = member(object, key)
                && let Some(location) = self.notebook(uri).and_then(|it| it.location(range))
            {
                object["uri"] = json!(location.uri);
                object[key] = json!(location.range);
            }
        }
    }

    /// Where an object without an address is in the asked notebook, and the key that says so.
    fn local_place(&self, object: &Value) -> Option<(&'static str, Location)> {
        let (key, range) = match member(object, "position") {
            Some(start) => ("position", Range { start, end: start }),
            None => ("range", member(object, "range")?),
        };
        Some((key, self.asked.as_ref()?.notebook.location(range)?))
    }

    fn is_for_another_cell(&self, item: &Value) -> bool {
        let Some(asked) = self.asked.as_ref().filter(|_| item["uri"].is_null()) else {
            return false;
        };
        // An action for the whole notebook must be made once, so only its first cell gets it.
        if asked.is_one_of_all
            && item["kind"]
                .as_str()
                .is_some_and(|it| it.starts_with("source."))
            && let Some(edits) = item.pointer("/edit/documentChanges/0/edits")
            && let Some(files) = edits_in(&asked.notebook, edits)
        {
            return files.first().is_none_or(|first| first.uri != asked.uri);
        }
        self.local_place(item)
            .is_some_and(|(_, location)| location.uri != asked.uri)
    }

    /// Converts a `WorkspaceEdit`.
    fn convert_edit(&mut self, edit: &mut Value) -> Option<()> {
        if let Some(changes) = edit["changes"].as_object() {
            let mut converted = changes.clone();
            for (uri, edits) in changes {
                let Some(notebook) = self.edited_notebook(&uri.parse().ok()?)? else {
                    continue;
                };
                converted.remove(uri);
                let files = as_json(edits_in(&notebook, edits)?, false);
                converted.extend(files["changes"].as_object()?.clone());
            }
            edit["changes"] = converted.into();
            return Some(());
        }
        let mut converted = Vec::new();
        for change in edit["documentChanges"].as_array()? {
            let document = &change["textDocument"];
            let notebook = match member(document, "uri") {
                Some(uri) => self.edited_notebook(&uri)?,
                None => None,
            };
            let Some(notebook) = notebook else {
                converted.push(change.clone());
                continue;
            };
            if member(document, "version") != notebook.version {
                return None;
            }
            let files = as_json(edits_in(&notebook, &change["edits"])?, true);
            converted.extend(files["documentChanges"].as_array()?.clone());
        }
        edit["documentChanges"] = converted.into();
        Some(())
    }

    /// Like [`Self::notebook`], but fails for a notebook that cannot be read. An edit that stayed
    /// as it is would damage that notebook's JSON.
    fn edited_notebook(&mut self, uri: &Url) -> Option<Option<Arc<NotebookMap>>> {
        let notebook = self.notebook(uri);
        (notebook.is_some() || !self.is_notebook(uri)).then_some(notebook)
    }

    fn is_notebook(&self, uri: &Url) -> bool {
        NotebookMap::is_for(uri) && !self.known.as_scripts.contains(&document_key(uri))
    }

    fn notebook(&mut self, uri: &Url) -> Option<Arc<NotebookMap>> {
        let key = document_key(uri);
        if let Some((_, notebook)) = self.known.open.get(&key) {
            return Some(notebook.clone());
        }
        if !self.is_notebook(uri) {
            return None;
        }
        let read = if self.known.has_notebooks {
            NotebookMap::closed
        } else {
            NotebookMap::as_json
        };
        let entry = self.closed.entry(key);
        let notebook = entry.or_insert_with(|| read(uri, self.known.encoding).map(Arc::new));
        notebook.clone()
    }

    /// Markdown whose links to a notebook's line lead to that line's cell.
    fn with_cell_links(&mut self, markdown: &str) -> String {
        static LINK: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\]\(<([^<>]+\.ipynb)#L(\d+)>\)").expect("the tests compile the pattern")
        });
        let mut target = |link: &Captures<'_>| {
            let line = link[2].parse::<u32>().ok()?.checked_sub(1)?;
            let start = Position { line, character: 0 };
            let notebook = self.notebook(&link[1].parse().ok()?)?;
            let Location { uri, range } = notebook.location(Range { start, end: start })?;
            Some(match uri.fragment() {
                Some(_) => format!("](<{uri}>)"),
                None => format!("](<{uri}#L{}>)", range.start.line + 1),
            })
        };
        let replace = |link: &Captures<'_>| target(link).unwrap_or_else(|| link[0].to_owned());
        LINK.replace_all(markdown, replace).into_owned()
    }
}

/// `edits` is an array of the protocol's `TextEdit`.
fn edits_in(notebook: &NotebookMap, edits: &Value) -> Option<Vec<FileEdit>> {
    let edits: Vec<lsp::TextEdit> = serde_json::from_value(edits.clone()).ok()?;
    let edits = edits.into_iter().map(|edit| TextEdit {
        range: from_proto::range(edit.range),
        text: edit.new_text,
    });
    notebook.file_edits(edits.collect())
}

fn as_json(files: Vec<FileEdit>, has_document_changes: bool) -> Value {
    let features = Features {
        has_document_changes,
        ..Features::default()
    };
    json!(to_proto::workspace_edit(files, features))
}

fn names_a_notebook(value: &Value) -> bool {
    match value {
        Value::String(text) => names_one(text),
        Value::Array(items) => items.iter().any(names_a_notebook),
        Value::Object(members) => members
            .iter()
            .any(|(key, member)| names_one(key) || names_a_notebook(member)),
        _ => false,
    }
}

fn names_one(text: &str) -> bool {
    let mut windows = text.as_bytes().windows(".ipynb".len());
    windows.any(|window| window.eq_ignore_ascii_case(b".ipynb"))
}

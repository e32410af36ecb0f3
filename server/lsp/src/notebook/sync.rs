//! Follows the client's notebooks. The structs are parts of those in the protocol's specification.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use hotfuse_engine::editor::{Encoding, NotebookMap, OpenCell};
use serde::Deserialize;
use serde_json::{Value, json};
use tower_lsp::jsonrpc::Request;
use tower_lsp::lsp_types::{
    ClientCapabilities, TextDocumentContentChangeEvent, TextDocumentIdentifier, TextDocumentItem,
    Url, VersionedTextDocumentIdentifier,
};

use super::{member, message};
use crate::features::Features;
use crate::from_proto::{DocumentKey, document_key, text_change};

/// Asks for cells of every language, because a cell's number counts them all.
pub(super) fn capability() -> Value {
    let selector = |scheme| {
        json!({
            "notebook": { "notebookType": "jupyter-notebook", "scheme": scheme },
            "cells": [{ "language": "*" }],
        })
    };
    json!({ "notebookSelector": [selector("file"), selector("untitled")], "save": true })
}

#[derive(Default)]
pub(super) struct Notebooks {
    pub(super) known: Known,
    /// The cells of each notebook that the client has diagnostics for.
    pub(super) diagnosed: HashMap<DocumentKey, HashSet<Url>>,
    cells: HashMap<DocumentKey, Cells>,
    /// Versions count across notebooks, so that one that is opened again repeats none.
    last_version: i32,
}

/// What the client has at one moment.
#[derive(Clone, Default)]
pub(super) struct Known {
    /// Whether the client can show a notebook as cells.
    pub(super) has_notebooks: bool,
    pub(super) encoding: Encoding,
    pub(super) open: HashMap<DocumentKey, (Url, Arc<NotebookMap>)>,
    /// The notebooks that the client has converted to Python itself, as jupytext does.
    pub(super) as_scripts: HashSet<DocumentKey>,
}

#[derive(Default)]
struct Cells {
    order: Vec<Url>,
    documents: HashMap<Url, OpenCell>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Params {
    notebook_document: NotebookDocument,
    change: Option<Change>,
}

#[derive(Deserialize)]
struct NotebookDocument {
    uri: Url,
    #[serde(default)]
    cells: Vec<NotebookCell>,
}

#[derive(Deserialize)]
struct NotebookCell {
    document: Url,
}

#[derive(Deserialize)]
struct Change {
    cells: Option<CellChanges>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CellChanges {
    structure: Option<StructureChange>,
    #[serde(default)]
    text_content: Vec<TextContentChange>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StructureChange {
    array: ArrayChange,
    #[serde(default)]
    did_open: Vec<TextDocumentItem>,
    #[serde(default)]
    did_close: Vec<TextDocumentIdentifier>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ArrayChange {
    start: usize,
    delete_count: usize,
    #[serde(default)]
    cells: Vec<NotebookCell>,
}

#[derive(Deserialize)]
struct TextContentChange {
    document: VersionedTextDocumentIdentifier,
    changes: Vec<TextDocumentContentChangeEvent>,
}

impl Notebooks {
    /// Takes what matters for notebooks from any other message of the client.
    pub(super) fn notice(&mut self, method: &str, params: &Value) {
        if method == "initialize" {
            let capabilities: Option<ClientCapabilities> = member(params, "capabilities");
            self.known.encoding = Features::of(&capabilities.unwrap_or_default()).encoding;
            self.known.has_notebooks = params["capabilities"]["notebookDocument"].is_object();
        }
        let document = &params["textDocument"];
        let Some(uri) = member(document, "uri").filter(NotebookMap::is_for) else {
            return;
        };
        let language = document["languageId"].as_str().unwrap_or_default();
        if method == "textDocument/didOpen" && language.starts_with("python") {
            self.known.as_scripts.insert(document_key(&uri));
        } else if method == "textDocument/didClose" {
            self.known.as_scripts.remove(&document_key(&uri));
        }
    }

    /// Follows a `notebookDocument/` notification, and gives the one for the notebook's document.
    pub(super) fn follow(&mut self, method: &str, params: Value) -> Option<Request> {
        let Params {
            notebook_document: NotebookDocument { uri, cells },
            change,
        } = Params::deserialize(&params).ok()?;
        let key = document_key(&uri);
        let (method, params) = match method {
            "notebookDocument/didOpen" => {
                let mut opened = Cells::default();
                opened.order.extend(cells.into_iter().map(|it| it.document));
                opened.open(member(&params, "cellTextDocuments")?);
                self.cells.insert(key.clone(), opened);
                self.known.open.remove(&key);
                let map = self.next_version(&uri)?;
                let document = json!({
                    "uri": uri, "languageId": "python", "version": map.version, "text": map.text(),
                });
                ("didOpen", json!({ "textDocument": document }))
            }
            "notebookDocument/didChange" => {
                let cells = self.cells.get_mut(&key)?;
                cells.change(change?.cells?, self.known.encoding);
                let map = self.next_version(&uri)?;
                let params = json!({
                    "textDocument": { "uri": uri, "version": map.version },
                    "contentChanges": [{ "text": map.text() }],
                });
                ("didChange", params)
            }
            "notebookDocument/didSave" => ("didSave", json!({ "textDocument": { "uri": uri } })),
            "notebookDocument/didClose" => {
                self.cells.remove(&key);
                self.known.open.remove(&key);
                ("didClose", json!({ "textDocument": { "uri": uri } }))
            }
            _ => return None,
        };
        let method = format!("textDocument/{method}");
        Some(message(&method, None, Some(params)))
    }

    /// Makes the notebook's next version. `None` if no Python cell has changed or moved.
    fn next_version(&mut self, uri: &Url) -> Option<Arc<NotebookMap>> {
        let key = document_key(uri);
        let Cells { order, documents } = self.cells.get(&key)?;
        let cells = order.iter().filter_map(|uri| documents.get(uri));
        self.last_version = self.last_version.wrapping_add(1);
        let map = NotebookMap::open(cells, self.last_version, self.known.encoding);
        let known = self.known.open.get(&key);
        if known.is_some_and(|(_, known)| known.is_same(&map)) {
            return None;
        }
        let map = Arc::new(map);
        self.known.open.insert(key, (uri.clone(), map.clone()));
        Some(map)
    }
}

impl Cells {
    fn open(&mut self, documents: Vec<TextDocumentItem>) {
        for document in documents {
            let cell = OpenCell {
                uri: document.uri.clone(),
                version: document.version,
                is_python: document.language_id == "python",
                text: document.text,
            };
            self.documents.insert(document.uri, cell);
        }
    }

    fn change(&mut self, changes: CellChanges, encoding: Encoding) {
        if let Some(structure) = changes.structure {
            let array = structure.array;
            let end = array.start.saturating_add(array.delete_count);
            let removed = array.start.min(self.order.len())..end.min(self.order.len());
            let added = array.cells.into_iter().map(|cell| cell.document);
            self.order.splice(removed, added);
            for closed in structure.did_close {
                self.documents.remove(&closed.uri);
            }
            self.open(structure.did_open);
        }
        for TextContentChange { document, changes } in changes.text_content {
            if let Some(cell) = self.documents.get_mut(&document.uri) {
                cell.version = document.version;
                for change in changes {
                    cell.edit(text_change(change), encoding);
                }
            }
        }
    }
}

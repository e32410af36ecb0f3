//! Makes a request about a cell one about the notebook's document.

use std::sync::Arc;

use hotfuse_engine::editor::{NotebookMap, Position, Range};
use serde_json::{Value, json};
use tower_lsp::lsp_types::Url;

use super::member;
use super::sync::Known;

/// The protocol's `CodeActionTriggerKind.Automatic`.
const AUTOMATIC: u8 = 2;

/// The cell that a request was about.
#[derive(Clone)]
pub(super) struct AskedCell {
    pub(super) uri: Url,
    pub(super) notebook: Arc<NotebookMap>,
    /// Whether the client asks every cell for the same action, as it does when it saves.
    pub(super) is_one_of_all: bool,
}

/// Converts `params` if they are about a cell, and gives that cell.
pub(super) fn convert(known: &Known, params: &mut Value) -> Option<AskedCell> {
    let context = &params["context"];
    let is_one_of_all = context["triggerKind"] == AUTOMATIC && context["only"].is_array();
    let (subject, uri_pointer) = if params["arguments"].is_array() {
        (params["arguments"].as_array_mut()?.last_mut()?, "/uri")
    } else {
        (params, "/textDocument/uri")
    };
    let uri: Url = subject.pointer(uri_pointer)?.as_str()?.parse().ok()?;
    let (notebook_uri, notebook) = notebook_of(known, &uri)?;
    *subject.pointer_mut(uri_pointer)? = json!(notebook_uri);

    let in_text = |position| notebook.in_text(&uri, position);
    if let Some(position) = member(subject, "position") {
        subject["position"] = json!(in_text(position)?);
    }
    if let Some(Range { start, end }) = member(subject, "range") {
        subject["range"] = json!({ "start": in_text(start)?, "end": in_text(end)? });
    }
    // A command's `line` counts from 1.
    if let Some(line) = member::<u32>(subject, "line") {
        let line = line.saturating_sub(1);
        subject["line"] = json!(in_text(Position { line, character: 0 })?.line + 1);
    }
    Some(AskedCell {
        uri,
        notebook,
        is_one_of_all,
    })
}

fn notebook_of(known: &Known, cell_uri: &Url) -> Option<(Url, Arc<NotebookMap>)> {
    let mut open = known.open.values();
    if let Some(found) = open.find(|(_, notebook)| notebook.address(cell_uri).is_some()) {
        return Some(found.clone());
    }
    if cell_uri.fragment().is_none() || !NotebookMap::is_for(cell_uri) {
        return None;
    }
    let mut uri = cell_uri.clone();
    uri.set_fragment(None);
    let notebook = NotebookMap::closed(&uri, known.encoding)?;
    Some((uri, Arc::new(notebook)))
}

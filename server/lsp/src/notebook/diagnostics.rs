//! Deals the diagnostics of a notebook's document out to its cells.

use std::collections::HashMap;

use serde_json::{Value, json};
use tower_lsp::jsonrpc::Request;
use tower_lsp::lsp_types::Url;

use super::sync::Notebooks;
use super::{member, message};
use crate::from_proto::document_key;

pub(super) const METHOD: &str = "textDocument/publishDiagnostics";

/// One notification for each cell that has diagnostics, or had some. `None` if `notification` is
/// for no notebook.
pub(super) fn by_cell(notebooks: &mut Notebooks, notification: &Request) -> Option<Vec<Request>> {
    let params = notification.params()?;
    let key = document_key(&member(params, "uri")?);
    let notebook = notebooks.known.open.get(&key).map(|(_, notebook)| notebook);
    let mut in_cells: HashMap<Url, Vec<Value>> = HashMap::new();
    if let Some(notebook) = notebook {
        // The diagnostics of the newer version are on their way.
        if member(params, "version") != notebook.version {
            return Some(Vec::new());
        }
        for mut diagnostic in member::<Vec<Value>>(params, "diagnostics")? {
            let range = member(&diagnostic, "range");
            if let Some(location) = range.and_then(|range| notebook.location(range)) {
                diagnostic["range"] = json!(location.range);
                in_cells.entry(location.uri).or_default().push(diagnostic);
            }
        }
    }
    let earlier = match notebook {
        Some(_) => {
            let diagnosed = in_cells.keys().cloned().collect();
            let earlier = notebooks.diagnosed.insert(key, diagnosed);
            earlier.unwrap_or_default()
        }
        None => notebooks.diagnosed.remove(&key)?,
    };
    for uri in earlier {
        in_cells.entry(uri).or_default();
    }
    let publish = |(uri, diagnostics): (Url, Vec<Value>)| {
        let version = notebook.and_then(|notebook| notebook.address(&uri)?.version);
        let mut params = json!({ "uri": uri, "diagnostics": diagnostics });
        if let Some(version) = version {
            params["version"] = version.into();
        }
        message(METHOD, None, Some(params))
    };
    Some(in_cells.into_iter().map(publish).collect())
}

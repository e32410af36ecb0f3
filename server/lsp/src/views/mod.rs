//! What the editors' plugins display, as JSON. docs/protocol.md describes it: add keys, but remove none.

pub(crate) mod heat;
pub(crate) mod hotspots;
pub(crate) mod status;
pub(crate) mod survey;
pub(crate) mod tune;

use std::path::Path;
use std::sync::Arc;

use hotfuse_workspace::attribution::{Cost, Totals};
use hotfuse_workspace::syntax::{Module, TextRange};
use hotfuse_workspace::{OpenModules, path_in_packages};
use serde_json::{Value, json};
use tower_lsp::jsonrpc::{Error, ErrorCode, Result};
use tower_lsp::lsp_types::{Location, Url};

use crate::document::Document;
use crate::features::Features;
use crate::folder::Snapshot;
use crate::state::State;
use crate::{modelling, to_proto};

/// One folder at one moment, with the texts that are open.
pub(crate) struct View {
    pub(crate) snapshot: Arc<Snapshot>,
    pub(crate) features: Features,
    documents: Vec<Arc<Document>>,
}

impl View {
    /// For the folder of the argument's `uri`.
    pub(crate) async fn new(state: &State, argument: &Value) -> Result<Self> {
        let snapshot = state
            .snapshot_for(uri_in(argument).as_ref())
            .await
            .ok_or_else(|| failure("no folder is open"))?;
        Ok(Self {
            snapshot,
            features: state.features(),
            documents: state.documents(),
        })
    }

    fn document(&self, path: &Path) -> Option<&Document> {
        self.documents
            .iter()
            .map(Arc::as_ref)
            .find(|document| document.path.as_deref() == Some(path))
    }

    /// Parses, so call it from a blocking thread.
    pub(crate) fn open_modules(&self) -> OpenModules {
        modelling::open_modules(&self.documents)
    }

    /// In the client's own spelling, if it has the file open.
    fn uri(&self, path: &Path) -> Option<Url> {
        self.document(path)
            .map(|document| document.uri.clone())
            .or_else(|| Url::from_file_path(path).ok())
    }

    fn location(&self, path: &Path, module: &Module, range: TextRange) -> Option<Location> {
        Some(Location::new(
            self.uri(path)?,
            to_proto::range(module, range, self.features.encoding),
        ))
    }

    /// From the folder's root, or else from the folder of packages that it lies in.
    fn short_path(&self, path: &Path) -> String {
        let short = path_in_packages(path).or(path.strip_prefix(&self.snapshot.project.root).ok());
        short.unwrap_or(path).display().to_string()
    }
}

pub(crate) fn uri_in(argument: &Value) -> Option<Url> {
    Url::parse(argument["uri"].as_str()?).ok()
}

/// A request that was understood, and could not be done.
pub(crate) fn failure(message: impl Into<String>) -> Error {
    const REQUEST_FAILED: i64 = -32803;
    Error {
        code: ErrorCode::ServerError(REQUEST_FAILED),
        message: message.into().into(),
        data: None,
    }
}

fn figures(scale: Totals, cost: &Cost) -> Value {
    json!({ "time": scale.per_step(cost.compute()).to_string(), "percent": scale.percent(cost), "heat": scale.heat(cost) })
}

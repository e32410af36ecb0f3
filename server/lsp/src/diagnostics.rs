//! Publishes diagnostics. A single task publishes them all, so the diagnostics of an older version
//! never arrive after those of a newer version.

use std::sync::Arc;

use itertools::Itertools;
use tokio::sync::mpsc::UnboundedReceiver;
use tower_lsp::jsonrpc::ErrorCode;
use tower_lsp::lsp_types::{MessageType, Url};

use hotfuse_engine::editor::Purpose;

use crate::state::State;
use crate::to_proto;

/// Publishes the diagnostics of each document that comes through `outdated`.
pub(crate) async fn publish(state: Arc<State>, mut outdated: UnboundedReceiver<Url>) {
    let mut batch = Vec::new();
    // All the keystrokes that arrived during one analysis are handled together by the next
    // analysis.
    while outdated.recv_many(&mut batch, usize::MAX).await > 0 {
        let uris = batch.drain(..).unique().collect_vec();
        for uri in uris {
            publish_one(&state, uri).await;
        }
    }
}

async fn publish_one(state: &Arc<State>, uri: Url) {
    let notes = state.model_notes.clone();
    let computed = state.with_analysis(&uri, Purpose::Display, move |analysis, _| {
        let mut diagnostics = analysis
            .diagnostics()
            .map(to_proto::diagnostic)
            .collect_vec();
        diagnostics.extend(notes.diagnostics(analysis, analysis.encoding));
        Some((analysis.version, diagnostics))
    });
    let client = &state.client;
    let (version, diagnostics) = match computed.await {
        Ok(Some((version, diagnostics))) => (Some(version), diagnostics),
        // The document has been closed, so its diagnostics are cleared.
        Ok(None) => (None, Vec::new()),
        // The document changed during the analysis, and its newer version is already in the queue.
        Err(error) if error.code == ErrorCode::ContentModified => return,
        Err(error) => {
            client
                .log_message(MessageType::ERROR, format!("{uri}: {}", error.message))
                .await;
            client.publish_diagnostics(uri, Vec::new(), None).await;
            return;
        }
    };
    if state.document(&uri).map(|document| document.version) == version {
        client.publish_diagnostics(uri, diagnostics, version).await;
    }
}

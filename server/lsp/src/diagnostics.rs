//! Publishes diagnostics. One task does it all, so an older version can never overtake a newer one.

use std::sync::Arc;

use itertools::Itertools;
use tokio::sync::mpsc::UnboundedReceiver;
use tower_lsp::lsp_types::{MessageType, Url};

use crate::state::State;
use crate::to_proto;

pub(crate) async fn publish(state: Arc<State>, mut outdated: UnboundedReceiver<Url>) {
    let mut batch = Vec::new();
    // Keystrokes that arrived during one analysis share the next.
    while outdated.recv_many(&mut batch, usize::MAX).await > 0 {
        for uri in std::mem::take(&mut batch)
            .into_iter()
            .unique()
            .collect_vec()
        {
            publish_one(&state, uri).await;
        }
    }
}

async fn publish_one(state: &Arc<State>, uri: Url) {
    let notes = state.model_notes.clone();
    let computed = state.with_analysis(&uri, move |analysis, features| {
        let convert = |finding| to_proto::diagnostic(analysis, finding, features.encoding);
        let of_models = notes.diagnostics(analysis, features.encoding);
        Some((
            analysis.version,
            analysis
                .findings
                .iter()
                .map(convert)
                .chain(of_models)
                .collect(),
        ))
    });
    let (version, diagnostics) = match computed.await {
        Ok(Some((version, diagnostics))) => (Some(version), diagnostics),
        Ok(None) => (None, Vec::new()),
        Err(error) => {
            state
                .client
                .log_message(MessageType::ERROR, format!("{uri}: {}", error.message))
                .await;
            return state
                .client
                .publish_diagnostics(uri, Vec::new(), None)
                .await;
        }
    };
    if state.document(&uri).map(|document| document.version) == version {
        state
            .client
            .publish_diagnostics(uri, diagnostics, version)
            .await;
    }
}

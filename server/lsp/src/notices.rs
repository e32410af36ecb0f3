//! What the server tells the client unasked. Each notice is sent from a task of its own, so that no
//! handler waits for the client.

use tower_lsp::lsp_types::{MessageType, Range, ShowDocumentParams, Url};

use crate::protocol::DidChange;
use crate::state::State;
use crate::to_proto;

impl State {
    pub(crate) fn show(&self, kind: MessageType, message: String) {
        let client = self.client.clone();
        tokio::spawn(async move {
            client
                .show_message(kind, format!("hotfuse: {message}"))
                .await
        });
    }

    pub(crate) fn show_error(&self, error: &hotfuse_engine::Error) {
        self.show(MessageType::ERROR, to_proto::error_message(error));
    }

    /// Has the editor show a place. If the editor cannot, a message says where `subject` is.
    pub(crate) fn reveal(&self, uri: Url, selection: Option<Range>, subject: &str) {
        if !self.features().has_show_document {
            let mut place = match uri.to_file_path() {
                Ok(path) => path.display().to_string(),
                Err(()) => uri.to_string(),
            };
            if let Some(range) = selection {
                place += &format!(":{}", range.start.line.saturating_add(1));
            }
            self.show(MessageType::INFO, format!("{subject} is in {place}"));
            return;
        }
        let client = self.client.clone();
        let params = ShowDocumentParams {
            uri,
            external: None,
            take_focus: Some(true),
            selection,
        };
        tokio::spawn(async move { client.show_document(params).await });
    }

    /// Tells the client to request every view that shows costs again.
    pub(crate) fn refresh_views(&self) {
        let features = self.features();
        if features.extensions.did_change {
            let client = self.client.clone();
            tokio::spawn(async move { client.send_notification::<DidChange>(DidChange {}).await });
        }
        if features.has_hint_refresh {
            let client = self.client.clone();
            tokio::spawn(async move { client.inlay_hint_refresh().await });
        }
        if features.has_lens_refresh {
            let client = self.client.clone();
            tokio::spawn(async move { client.code_lens_refresh().await });
        }
    }
}

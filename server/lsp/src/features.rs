//! What the client said it can do.

use hotfuse_engine::editor::Encoding;
use hotfuse_report::editor::Format;
use serde::Deserialize;
use tower_lsp::lsp_types::{
    ClientCapabilities, MarkupKind, PositionEncodingKind, ResourceOperationKind,
};

use crate::protocol::Extensions;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Features {
    pub(crate) encoding: Encoding,
    pub(crate) hover_format: Format,
    pub(crate) extensions: Extensions,
    pub(crate) has_document_changes: bool,
    pub(crate) can_create_files: bool,
    pub(crate) has_configuration: bool,
    pub(crate) has_hint_refresh: bool,
    pub(crate) has_lens_refresh: bool,
    pub(crate) has_progress: bool,
    pub(crate) has_show_document: bool,
}

impl Features {
    pub(crate) fn of(client: &ClientCapabilities) -> Self {
        let workspace = client.workspace.clone().unwrap_or_default();
        let window = client.window.clone().unwrap_or_default();
        let edits = workspace.workspace_edit.unwrap_or_default();
        let operations = edits.resource_operations.unwrap_or_default();
        let hint_refresh = workspace.inlay_hint.and_then(|it| it.refresh_support);
        let lens_refresh = workspace.code_lens.and_then(|it| it.refresh_support);
        Self {
            encoding: encoding(client),
            hover_format: hover_format(client),
            extensions: extensions(client).unwrap_or_default(),
            has_document_changes: edits.document_changes == Some(true),
            can_create_files: operations.contains(&ResourceOperationKind::Create),
            has_configuration: workspace.configuration == Some(true),
            has_hint_refresh: hint_refresh == Some(true),
            has_lens_refresh: lens_refresh == Some(true),
            has_progress: window.work_done_progress == Some(true),
            has_show_document: window.show_document.is_some_and(|it| it.support),
        }
    }
}

fn encoding(client: &ClientCapabilities) -> Encoding {
    let general = client.general.as_ref();
    match general.and_then(|general| general.position_encodings.as_ref()) {
        Some(offered) if offered.contains(&PositionEncodingKind::UTF8) => Encoding::Utf8,
        _ => Encoding::Utf16,
    }
}

fn hover_format(client: &ClientCapabilities) -> Format {
    let document = client.text_document.as_ref();
    match document.and_then(|document| document.hover.as_ref()?.content_format.as_ref()) {
        Some(offered) if !offered.contains(&MarkupKind::Markdown) => Format::Plain,
        _ => Format::Markdown,
    }
}

fn extensions(client: &ClientCapabilities) -> Option<Extensions> {
    Extensions::deserialize(client.experimental.as_ref()?.get(crate::NAME)?).ok()
}

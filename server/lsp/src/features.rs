//! What the client said it can do.

use tower_lsp::lsp_types::{ClientCapabilities, MarkupKind, PositionEncodingKind};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Features {
    pub(crate) encoding: Encoding,
    pub(crate) has_document_changes: bool,
    pub(crate) has_configuration: bool,
    pub(crate) has_hint_refresh: bool,
    pub(crate) has_progress: bool,
    pub(crate) has_markdown: bool,
    pub(crate) has_show_document: bool,
    pub(crate) has_lens_refresh: bool,
    /// Many clients declare code lenses, and show none.
    pub(crate) shows_lenses: bool,
    pub(crate) wants_changes: bool,
}

/// What a position's column counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Encoding {
    Utf8,
    #[default]
    Utf16,
}

impl Encoding {
    pub(crate) fn width(self, character: char) -> usize {
        if self == Self::Utf8 {
            character.len_utf8()
        } else {
            character.len_utf16()
        }
    }

    pub(crate) fn kind(self) -> PositionEncodingKind {
        if self == Self::Utf8 {
            PositionEncodingKind::UTF8
        } else {
            PositionEncodingKind::UTF16
        }
    }
}

impl Features {
    pub(crate) fn of(client: &ClientCapabilities) -> Self {
        let workspace = client.workspace.as_ref();
        let encodings = client
            .general
            .as_ref()
            .and_then(|general| general.position_encodings.as_ref());
        let formats = client
            .text_document
            .as_ref()
            .and_then(|document| document.hover.as_ref()?.content_format.as_ref());
        let has_utf8 =
            encodings.is_some_and(|encodings| encodings.contains(&PositionEncodingKind::UTF8));
        let asks_for = |name| {
            client
                .experimental
                .as_ref()
                .is_some_and(|all| all["hotfuse"][name] == true)
        };
        Self {
            has_lens_refresh: workspace.and_then(|it| it.code_lens.as_ref()?.refresh_support)
                == Some(true),
            shows_lenses: asks_for("codeLenses"),
            wants_changes: asks_for("didChange"),
            encoding: if has_utf8 {
                Encoding::Utf8
            } else {
                Encoding::Utf16
            },
            has_document_changes: workspace
                .and_then(|it| it.workspace_edit.as_ref()?.document_changes)
                == Some(true),
            has_configuration: workspace.and_then(|it| it.configuration) == Some(true),
            has_hint_refresh: workspace.and_then(|it| it.inlay_hint.as_ref()?.refresh_support)
                == Some(true),
            has_progress: client
                .window
                .as_ref()
                .and_then(|window| window.work_done_progress)
                == Some(true),
            has_show_document: client
                .window
                .as_ref()
                .and_then(|window| window.show_document.as_ref())
                .is_some_and(|it| it.support),
            has_markdown: formats.is_none_or(|formats| formats.contains(&MarkupKind::Markdown)),
        }
    }
}

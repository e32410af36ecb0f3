//! Converts the engine's types to the protocol's.

use hotfuse_engine::editor::{Diagnostic, Encoding, FileEdit, Position, Range, TextEdit};
use hotfuse_rules::Severity;
use tower_lsp::jsonrpc::{Error, ErrorCode};
use tower_lsp::lsp_types::{self as lsp, DiagnosticSeverity, PositionEncodingKind};

use crate::features::Features;

/// The protocol's code for a request that was understood, and could not be done.
const REQUEST_FAILED: i64 = -32803;

pub(crate) fn encoding(encoding: Encoding) -> PositionEncodingKind {
    match encoding {
        Encoding::Utf8 => PositionEncodingKind::UTF8,
        Encoding::Utf16 => PositionEncodingKind::UTF16,
    }
}

pub(crate) fn position(position: Position) -> lsp::Position {
    lsp::Position::new(position.line, position.character)
}

pub(crate) fn range(range: Range) -> lsp::Range {
    lsp::Range::new(position(range.start), position(range.end))
}

pub(crate) fn diagnostic(diagnostic: Diagnostic) -> lsp::Diagnostic {
    lsp::Diagnostic {
        range: range(diagnostic.range),
        code_description: diagnostic.page.map(|href| lsp::CodeDescription { href }),
        severity: Some(match diagnostic.severity {
            Severity::Warning => DiagnosticSeverity::WARNING,
            Severity::Information => DiagnosticSeverity::INFORMATION,
            Severity::Hint => DiagnosticSeverity::HINT,
        }),
        code: Some(lsp::NumberOrString::String(diagnostic.rule)),
        source: Some(crate::NAME.to_owned()),
        message: diagnostic.message,
        ..lsp::Diagnostic::default()
    }
}

/// Converts edits to a workspace edit. If the client accepts versions, the edit has each open
/// document's version, so that the client can refuse an outdated edit.
pub(crate) fn workspace_edit(
    files: impl IntoIterator<Item = FileEdit>,
    features: Features,
) -> lsp::WorkspaceEdit {
    let files = files.into_iter();
    if !features.has_document_changes {
        let changes = files.map(|file| (file.uri, text_edits(file.edits).collect()));
        return lsp::WorkspaceEdit::new(changes.collect());
    }
    let mut operations = Vec::new();
    for file in files {
        // A client that cannot create a file gets the edit alone, and opens a new buffer for it.
        if file.is_new && features.can_create_files {
            operations.push(creation(file.uri.clone()));
        }
        operations.push(lsp::DocumentChangeOperation::Edit(lsp::TextDocumentEdit {
            text_document: lsp::OptionalVersionedTextDocumentIdentifier {
                uri: file.uri,
                version: file.version,
            },
            edits: text_edits(file.edits).map(lsp::OneOf::Left).collect(),
        }));
    }
    lsp::WorkspaceEdit {
        document_changes: Some(lsp::DocumentChanges::Operations(operations)),
        ..lsp::WorkspaceEdit::default()
    }
}

/// Without options, the creation fails if the file has come to exist, and so nothing is overwritten.
fn creation(uri: lsp::Url) -> lsp::DocumentChangeOperation {
    lsp::DocumentChangeOperation::Op(lsp::ResourceOp::Create(lsp::CreateFile {
        uri,
        options: None,
        annotation_id: None,
    }))
}

fn text_edits(edits: Vec<TextEdit>) -> impl Iterator<Item = lsp::TextEdit> {
    edits
        .into_iter()
        .map(|edit| lsp::TextEdit::new(range(edit.range), edit.text))
}

/// The error for a request that was understood, and could not be done.
pub(crate) fn failure(message: impl Into<String>) -> Error {
    Error {
        code: ErrorCode::ServerError(REQUEST_FAILED),
        message: message.into().into(),
        data: None,
    }
}

/// An error of the engine in one line, with what to do about it.
pub(crate) fn error_message(error: &hotfuse_engine::Error) -> String {
    match error.remedy_in_editor() {
        Some(remedy) => format!("{error}; {remedy}"),
        None => error.to_string(),
    }
}

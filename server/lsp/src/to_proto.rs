//! From our types to the protocol's.

use hotfuse_workspace::rules::{Finding, Severity};
use hotfuse_workspace::syntax::{Edit, Module, TextRange};
use tower_lsp::lsp_types::{
    CodeDescription, Diagnostic, DiagnosticSeverity, DocumentChanges, NumberOrString, OneOf,
    OptionalVersionedTextDocumentIdentifier, Position, Range, TextDocumentEdit, TextEdit, Url,
    WorkspaceEdit,
};

use crate::analysis::Analysis;
use crate::features::{Encoding, Features};

pub(crate) fn position(module: &Module, offset: usize, encoding: Encoding) -> Position {
    let before = &module.text()[module.lines().line_start(offset)..offset];
    let column: usize = before
        .chars()
        .map(|character| encoding.width(character))
        .sum();
    Position::new(module.line(offset) - 1, column as u32)
}

pub(crate) fn range(module: &Module, range: TextRange, encoding: Encoding) -> Range {
    Range::new(
        position(module, range.start, encoding),
        position(module, range.end, encoding),
    )
}

pub(crate) fn diagnostic(analysis: &Analysis, finding: &Finding, encoding: Encoding) -> Diagnostic {
    let page = analysis
        .snapshot
        .checker
        .page_file(&finding.rule)
        .and_then(|path| Url::from_file_path(path).ok());
    Diagnostic {
        range: range(&analysis.module, finding.range, encoding),
        code_description: page.map(|href| CodeDescription { href }),
        severity: Some(match finding.severity {
            Severity::Warning => DiagnosticSeverity::WARNING,
            Severity::Information => DiagnosticSeverity::INFORMATION,
            Severity::Hint => DiagnosticSeverity::HINT,
        }),
        code: Some(NumberOrString::String(finding.rule.clone())),
        source: Some("hotfuse".to_owned()),
        message: finding.full_message(&analysis.findings).to_string(),
        ..Diagnostic::default()
    }
}

pub(crate) fn workspace_edit(
    analysis: &Analysis,
    edits: &[Edit],
    features: Features,
) -> WorkspaceEdit {
    edit_of_files(
        vec![(
            analysis.uri.clone(),
            Some(analysis.version),
            &analysis.module,
            edits.to_vec(),
        )],
        features,
    )
}

/// With each open document's version where the client takes one, so that it can refuse an outdated edit.
pub(crate) fn edit_of_files(
    files: Vec<(Url, Option<i32>, &Module, Vec<Edit>)>,
    features: Features,
) -> WorkspaceEdit {
    let converted = files.into_iter().map(|(uri, version, module, edits)| {
        let convert =
            |edit: Edit| TextEdit::new(range(module, edit.range, features.encoding), edit.text);
        (
            uri,
            version,
            edits.into_iter().map(convert).collect::<Vec<_>>(),
        )
    });
    if !features.has_document_changes {
        return WorkspaceEdit::new(converted.map(|(uri, _, edits)| (uri, edits)).collect());
    }
    let edits = converted.map(|(uri, version, edits)| TextDocumentEdit {
        text_document: OptionalVersionedTextDocumentIdentifier { uri, version },
        edits: edits.into_iter().map(OneOf::Left).collect(),
    });
    WorkspaceEdit {
        document_changes: Some(DocumentChanges::Edits(edits.collect())),
        ..WorkspaceEdit::default()
    }
}

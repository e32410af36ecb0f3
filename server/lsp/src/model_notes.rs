//! Shows what can be tuned in the ONNX models that were last checked, as diagnostics on the lines
//! of Python that made the nodes.

use std::path::PathBuf;

use dashmap::DashMap;
use hotfuse_engine::editor::{Analysis, Encoding};
use hotfuse_engine::onnx::{LineNote, notes_in_file};
use hotfuse_report::onnx::note_message;
use tower_lsp::lsp_types::{Diagnostic, DiagnosticSeverity, NumberOrString, Position, Range};

/// The notes of each model, by the model's path.
#[derive(Default)]
pub(crate) struct ModelNotes(DashMap<PathBuf, Vec<LineNote>>);

impl ModelNotes {
    /// Replaces the model's earlier notes.
    pub(crate) fn set(&self, model: PathBuf, notes: Vec<LineNote>) {
        self.0.insert(model, notes);
    }

    pub(crate) fn diagnostics(&self, analysis: &Analysis, encoding: Encoding) -> Vec<Diagnostic> {
        let Ok(path) = analysis.uri.to_file_path() else {
            return Vec::new();
        };
        let text = analysis.module.text();
        let mut diagnostics = Vec::new();
        for model in &self.0 {
            for (line, note) in notes_in_file(model.value(), &path, text) {
                diagnostics.push(Diagnostic {
                    range: range_of_line(text, line, encoding),
                    severity: Some(DiagnosticSeverity::INFORMATION),
                    code: Some(NumberOrString::String(note.pass.to_owned())),
                    source: Some("hotfuse".to_owned()),
                    message: note_message(model.key(), note),
                    ..Diagnostic::default()
                });
            }
        }
        diagnostics
    }
}

/// The range of a line, counted from 1, without the whitespace around it.
fn range_of_line(text: &str, number: usize, encoding: Encoding) -> Range {
    let index = number - 1;
    let line = text.lines().nth(index).unwrap_or_default().trim_end();
    let indentation = &line[..line.len() - line.trim_start().len()];
    let after = |prefix: &str| {
        let width = prefix.chars().map(|c| encoding.width(c) as u32).sum();
        Position::new(index as u32, width)
    };
    Range::new(after(indentation), after(line))
}

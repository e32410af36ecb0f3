//! What can be tuned in the ONNX models that were last checked, as diagnostics on the Python lines that made them.

use std::path::{Path, PathBuf};

use dashmap::DashMap;
use hotfuse_engine::editor::{Analysis, Encoding};
use hotfuse_workspace::absolute;
use hotfuse_workspace::onnx::{SourceLine, Tuning};
use itertools::Itertools;
use tower_lsp::lsp_types::{Diagnostic, DiagnosticSeverity, NumberOrString, Position, Range};

#[derive(Default)]
pub(crate) struct ModelNotes(DashMap<PathBuf, Vec<Note>>);

struct Note {
    source: SourceLine,
    pass: &'static str,
    message: String,
}

impl ModelNotes {
    /// Replaces the model's earlier notes. Tidying that no line is to blame for gets none, nor does a lossy pass.
    pub(crate) fn set(&self, tuning: &Tuning) {
        let model = tuning.path.file_name().unwrap_or_default().display();
        let items = tuning
            .items
            .iter()
            .filter(|item| item.pass.level != Some(0) && !item.pass.is_lossy);
        let notes = items
            .flat_map(|item| item.sources.iter().map(move |source| (item, source)))
            .map(|(item, source)| Note {
                source: source.clone(),
                pass: item.pass.name,
                message: format!("{model} can be tuned here: {}", item.pass.summary),
            });
        self.0.insert(tuning.path.clone(), notes.collect());
    }

    pub(crate) fn diagnostics(&self, analysis: &Analysis, encoding: Encoding) -> Vec<Diagnostic> {
        let path = (!self.0.is_empty())
            .then(|| analysis.uri.to_file_path().ok())
            .flatten();
        let Some(path) = path.map(|path| absolute(&path)) else {
            return Vec::new();
        };
        let of_model = |notes: &[Note]| {
            notes
                .iter()
                .filter_map(|note| note.diagnostic(&path, analysis.module.text(), encoding))
                .collect_vec()
        };
        self.0.iter().flat_map(|notes| of_model(&notes)).collect()
    }
}

impl Note {
    /// `None` in another file, or once its line has been rewritten.
    fn diagnostic(&self, path: &Path, text: &str, encoding: Encoding) -> Option<Diagnostic> {
        let index = Some(&self.source)
            .filter(|source| source.path == path)?
            .line_in(text)?
            - 1;
        let line = text.lines().nth(index)?.trim_end();
        let position = |before: &str| {
            Position::new(
                index as u32,
                before.chars().map(|c| encoding.width(c) as u32).sum(),
            )
        };
        Some(Diagnostic {
            range: Range::new(
                position(&line[..line.len() - line.trim_start().len()]),
                position(line),
            ),
            severity: Some(DiagnosticSeverity::INFORMATION),
            code: Some(NumberOrString::String(self.pass.to_owned())),
            source: Some("hotfuse".to_owned()),
            message: self.message.clone(),
            ..Diagnostic::default()
        })
    }
}

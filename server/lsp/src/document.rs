//! One version of an open file.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use hotfuse_workspace::absolute;
use hotfuse_workspace::python::{LineIndex, Module};
use tower_lsp::lsp_types::{TextDocumentContentChangeEvent, Url};

use crate::analysis::Analysis;
use crate::features::Encoding;
use crate::folder::Snapshot;
use crate::from_proto;
use crate::state::lock;

pub(crate) struct Document {
    /// As the client spells it.
    pub(crate) uri: Url,
    /// With links resolved; `None` for a buffer that is no file.
    pub(crate) path: Option<PathBuf>,
    pub(crate) version: i32,
    text: String,
    module: OnceLock<Arc<Module>>,
    analysis: Mutex<Option<Arc<Analysis>>>,
}

impl Document {
    pub(crate) fn open(uri: Url, version: i32, text: String) -> Self {
        let path = uri.to_file_path().ok().map(|path| absolute(&path));
        Self { uri, path, version, text, module: OnceLock::new(), analysis: Mutex::default() }
    }

    pub(crate) fn edited(
        &self,
        version: i32,
        changes: Vec<TextDocumentContentChangeEvent>,
        encoding: Encoding,
    ) -> Self {
        let mut text = self.text.clone();
        for change in changes {
            match change.range.map(|range| from_proto::range(&text, &LineIndex::new(&text), range, encoding))
            {
                Some(range) => text.replace_range(range.start..range.end, &change.text),
                None => text = change.text,
            }
        }
        Self {
            uri: self.uri.clone(),
            path: self.path.clone(),
            version,
            text,
            module: OnceLock::new(),
            analysis: Mutex::default(),
        }
    }

    /// Parses on first use, so call it from a blocking thread.
    pub(crate) fn module(&self) -> Arc<Module> {
        self.module.get_or_init(|| Arc::new(Module::parse(self.text.clone()))).clone()
    }

    pub(crate) fn forget_analysis(&self) {
        // A running analysis holds the lock, and nothing may wait for that.
        if let Ok(mut cached) = self.analysis.try_lock() {
            *cached = None;
        }
    }

    /// Likewise analyses on first use with each snapshot, and when a file with its helpers has changed.
    pub(crate) fn analysis(&self, snapshot: &Arc<Snapshot>) -> Arc<Analysis> {
        let mut cached = lock(&self.analysis);
        cached.take_if(|analysis| {
            !Arc::ptr_eq(&analysis.snapshot, snapshot) || !analysis.dependencies.are_current()
        });
        cached.get_or_insert_with(|| Arc::new(Analysis::new(self, snapshot.clone()))).clone()
    }
}

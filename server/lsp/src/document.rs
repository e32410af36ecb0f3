//! One version of an open file.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use hotfuse_workspace::absolute;
use hotfuse_workspace::syntax::{LineIndex, Module};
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
    /// The latest earlier version that parsed, whose tree the next parse starts from.
    earlier: Option<Arc<Module>>,
    analysis: Mutex<Option<Arc<Analysis>>>,
}

impl Document {
    pub(crate) fn open(uri: Url, version: i32, text: String) -> Self {
        let path = uri.to_file_path().ok().map(|path| absolute(&path));
        Self {
            uri,
            path,
            version,
            text,
            module: OnceLock::new(),
            earlier: None,
            analysis: Mutex::default(),
        }
    }

    pub(crate) fn edited(
        &self,
        version: i32,
        changes: Vec<TextDocumentContentChangeEvent>,
        encoding: Encoding,
    ) -> Self {
        let mut text = self.text.clone();
        for change in changes {
            match change
                .range
                .map(|range| from_proto::range(&text, &LineIndex::new(&text), range, encoding))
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
            earlier: self
                .module
                .get()
                .filter(|module| !module.is_broken())
                .or(self.earlier.as_ref())
                .cloned(),
            analysis: Mutex::default(),
        }
    }

    /// Parses on first use, so call it from a blocking thread.
    pub(crate) fn module(&self) -> Arc<Module> {
        let parse = || match &self.earlier {
            Some(earlier) => earlier.parse_edited(self.text.clone()),
            None => Module::parse(self.text.clone()),
        };
        self.module.get_or_init(|| Arc::new(parse())).clone()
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
        cached
            .get_or_insert_with(|| Arc::new(Analysis::new(self, snapshot.clone())))
            .clone()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use tower_lsp::lsp_types::Range;

    use super::*;
    use crate::to_proto;

    const MODEL: &str = include_str!("../../../examples/llama/model.py");

    proptest! {
        #[test]
        fn edits_give_what_opening_the_result_would(
            edits in prop::collection::vec((any::<Index>(), 0..4_usize, "([x模😀#(] ?|\n|\r\n|    |\nif x:\n y\n){0,2}"), 1..5),
            is_utf8: bool,
        ) {
            let encoding = if is_utf8 { Encoding::Utf8 } else { Encoding::Utf16 };
            let mut text = MODEL.to_owned();
            let mut document = Document::open(Url::parse("untitled:a").unwrap(), 0, text.clone());
            for (index, length, piece) in edits {
                let offsets: Vec<_> = text.char_indices().map(|(at, _)| at).filter(|&at| !text[..at].ends_with('\r')).collect();
                let first = index.index(offsets.len() - length);
                let start = offsets[first];
                let end = offsets[first + length];
                let position = |offset| to_proto::position(&document.module(), offset, encoding);
                let range = Some(Range::new(position(start), position(end)));
                text.replace_range(start..end, &piece);
                let change = TextDocumentContentChangeEvent { range, range_length: None, text: piece };
                document = document.edited(0, vec![change], encoding);

                let edited = document.module();
                let opened = Module::parse(text.clone());
                prop_assert_eq!(edited.text(), &text);
                prop_assert_eq!(edited.syntax_error().is_some(), opened.syntax_error().is_some());
                let bodies = |module: &Module| format!("{:?}", module.functions().map(|(_, function)| &function.body).collect::<Vec<_>>());
                prop_assert!(opened.syntax_error().is_some() || bodies(&edited) == bodies(&opened));
            }
        }
    }
}

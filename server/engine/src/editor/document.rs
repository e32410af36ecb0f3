//! One version of an open file.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use hotfuse_profile::Monitor;
use hotfuse_syntax::{LineIndex, MAX_SOURCE_MB, Module};
use hotfuse_workspace::OpenModules;
use url::Url;

use super::{Analysis, Encoding, Range, Snapshot, resolve_uri};

/// One version of an open file. It is parsed and analysed on first use, and only once.
pub struct Document {
    /// The address as the editor spells it.
    pub uri: Url,
    /// The path with links resolved, or `None` for a buffer that is not a file.
    pub path: Option<PathBuf>,
    pub version: i32,
    pub(super) encoding: Encoding,
    text: String,
    module: OnceLock<Arc<Module>>,
    /// The latest earlier version that parsed. The next parse starts from its tree.
    earlier: Option<Arc<Module>>,
    /// The cached analysis. The mutex is locked while the analysis runs, so that a second request
    /// waits and shares the result.
    analysis: Mutex<Option<Arc<Analysis>>>,
    /// This monitor is cancelled once the version has been replaced or closed, which stops the
    /// version's analysis.
    pub(super) monitor: Monitor,
}

/// One change that the user made.
pub struct TextChange {
    /// The range to replace, or `None` for the whole text.
    pub range: Option<Range>,
    pub text: String,
}

impl Document {
    pub fn open(uri: Url, version: i32, text: String, encoding: Encoding) -> Self {
        Self {
            path: resolve_uri(&uri),
            uri,
            version,
            encoding,
            text,
            module: OnceLock::new(),
            earlier: None,
            analysis: Mutex::default(),
            monitor: Monitor::default(),
        }
    }

    /// The next version. This is quick, as nothing is parsed yet.
    pub fn edited(&self, version: i32, changes: impl IntoIterator<Item = TextChange>) -> Self {
        let mut text = self.text.clone();
        for change in changes {
            let Some(range) = change.range else {
                text = change.text;
                continue;
            };
            let range = self
                .encoding
                .text_range(&text, &LineIndex::new(&text), range);
            text.replace_range(range.start..range.end, &change.text);
        }
        let parsed = self.module.get().filter(|module| !module.is_broken());
        Self {
            uri: self.uri.clone(),
            path: self.path.clone(),
            version,
            encoding: self.encoding,
            text,
            module: OnceLock::new(),
            earlier: parsed.or(self.earlier.as_ref()).cloned(),
            analysis: Mutex::default(),
            monitor: Monitor::default(),
        }
    }

    /// Says that nobody needs this version any more. Its analysis stops, or never starts.
    pub fn supersede(&self) {
        self.monitor.cancel();
    }

    pub fn is_superseded(&self) -> bool {
        self.monitor.is_cancelled()
    }

    /// What to tell the user, if the text is too large to be checked.
    pub fn size_warning(&self) -> Option<String> {
        if self.text.len() <= MAX_SOURCE_MB << 20 {
            return None;
        }
        let path = self.uri.path();
        Some(format!(
            "{path} is larger than {MAX_SOURCE_MB} MB, so it is not checked"
        ))
    }

    /// Makes the next request analyse this version again. This method never waits, so an analysis
    /// that is running now is left alone.
    pub fn forget_analysis(&self) {
        if let Ok(mut cached) = self.analysis.try_lock() {
            *cached = None;
        }
    }

    pub(super) fn module(&self) -> Arc<Module> {
        let parse = || match &self.earlier {
            Some(earlier) => earlier.parse_edited(self.text.clone()),
            None => Module::parse(self.text.clone()),
        };
        self.module.get_or_init(|| Arc::new(parse())).clone()
    }

    /// The analysis under `snapshot`, or `None` if this version was superseded before it had been
    /// analysed. The analysis is made again only for a new snapshot, or when a file that the
    /// analysis read has changed.
    pub fn analysis(&self, snapshot: &Arc<Snapshot>) -> Option<Arc<Analysis>> {
        let mut cached = self.analysis.lock().unwrap_or_else(PoisonError::into_inner);
        cached.take_if(|analysis| !analysis.is_current(snapshot));
        if cached.is_none() {
            *cached = Analysis::new(self, snapshot).map(Arc::new);
        }
        cached.clone()
    }
}

/// The parsed texts of those documents that are files.
pub(super) fn open_modules(documents: &[Arc<Document>]) -> OpenModules {
    documents
        .iter()
        .filter_map(|document| Some((document.path.clone()?, document.module())))
        .collect()
}

#[cfg(test)]
mod tests {
    use hotfuse_syntax::TextRange;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;
    use crate::editor::{EditorSettings, Purpose};

    const MODEL: &str = include_str!("../../../../examples/llama/model.py");

    fn model(encoding: Encoding) -> Document {
        let uri = Url::parse("untitled:a").unwrap();
        Document::open(uri, 0, MODEL.to_owned(), encoding)
    }

    fn empty_folder() -> (tempfile::TempDir, Arc<Snapshot>) {
        let folder = tempfile::tempdir().unwrap();
        let snapshot = Snapshot::first(folder.path(), &EditorSettings::default());
        (folder, Arc::new(snapshot))
    }

    #[test]
    fn a_code_action_shares_the_analysis_of_the_diagnostics() {
        let (_folder, snapshot) = empty_folder();
        let document = model(Encoding::Utf8);
        let [for_diagnostics, for_action] = [Purpose::Display, Purpose::Editing].map(|purpose| {
            snapshot.catch_up(&document, &[], purpose);
            document.analysis(&snapshot).unwrap()
        });
        assert!(!for_diagnostics.findings.is_empty());
        assert!(Arc::ptr_eq(&for_diagnostics, &for_action));
    }

    #[test]
    fn a_superseded_version_is_neither_parsed_nor_analysed() {
        let (_folder, snapshot) = empty_folder();
        let document = model(Encoding::Utf8);
        document.supersede();
        snapshot.catch_up(&document, &[], Purpose::Editing);
        assert!(document.analysis(&snapshot).is_none());
        assert!(document.module.get().is_none());
    }

    #[test]
    fn a_cancelled_request_stops_fixing() {
        let (_folder, snapshot) = empty_folder();
        let analysis = model(Encoding::Utf8).analysis(&snapshot).unwrap();
        let request = Monitor::default();
        assert!(analysis.fix_all(&request).is_some());
        request.cancel();
        assert!(analysis.fix_all(&request).is_none());
    }

    fn function_bodies(module: &Module) -> String {
        let bodies = module.functions().map(|(_, function)| &function.body);
        format!("{:?}", bodies.collect::<Vec<_>>())
    }

    const PIECES: &str = "([x模😀#(] ?|\n|\r\n|    |\nif x:\n y\n){0,2}";

    proptest! {
        #[test]
        fn edits_give_what_opening_the_result_would(
            edits in prop::collection::vec((any::<Index>(), 0..4_usize, PIECES), 1..5),
            is_utf8: bool,
        ) {
            let encoding = if is_utf8 { Encoding::Utf8 } else { Encoding::Utf16 };
            let mut text = MODEL.to_owned();
            let mut document = model(encoding);
            for (index, length, piece) in edits {
                let offsets: Vec<_> = text
                    .char_indices()
                    .map(|(at, _)| at)
                    .filter(|&at| !text[..at].ends_with('\r'))
                    .collect();
                let first = index.index(offsets.len() - length);
                let replaced = TextRange::new(offsets[first], offsets[first + length]);
                let range = Some(encoding.range(&document.module(), replaced));
                text.replace_range(replaced.start..replaced.end, &piece);
                document = document.edited(0, [TextChange { range, text: piece }]);

                let edited = document.module();
                let opened = Module::parse(text.clone());
                prop_assert_eq!(edited.text(), &text);
                prop_assert_eq!(edited.syntax_error().is_some(), opened.syntax_error().is_some());
                if opened.syntax_error().is_none() {
                    prop_assert_eq!(function_bodies(&edited), function_bodies(&opened));
                }
            }
        }
    }
}

//! Parsed files, shared by the model of the project, the checks and the search for helpers.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hotfuse_syntax::Module;

/// A parsed file takes about thirty times the memory of its text, so only this much text is kept.
const MAX_KEPT_BYTES: usize = 16 << 20;

/// Keeps parsed files for reuse, because parsing is the slowest step of a check.
#[derive(Debug, Default)]
pub(crate) struct ParsedFiles(Mutex<Kept>);

#[derive(Debug, Default)]
struct Kept {
    modules: HashMap<PathBuf, Arc<Module>>,
    n_bytes: usize,
}

impl ParsedFiles {
    /// The module of `text`, which was read from `path`.
    pub(crate) fn parse(&self, path: &Path, text: &str) -> Arc<Module> {
        let kept = self.lock().modules.get(path).cloned();
        match kept {
            Some(module) if module.text() == text => module,
            _ => Arc::new(Module::parse(text.to_owned())),
        }
    }

    /// Keeps `module` for later calls of [`Self::parse`], however much is kept already.
    pub(crate) fn keep(&self, path: &Path, module: &Arc<Module>) {
        let mut kept = self.lock();
        kept.n_bytes += module.text().len();
        if let Some(replaced) = kept.modules.insert(path.to_owned(), module.clone()) {
            kept.n_bytes -= replaced.text().len();
        }
    }

    pub(crate) fn keep_if_room(&self, path: &Path, module: &Arc<Module>) {
        let has_room = self.lock().n_bytes + module.text().len() <= MAX_KEPT_BYTES;
        if has_room {
            self.keep(path, module);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Kept> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

//! Reads a project's files into summaries, or takes their summaries from the cache.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hotfuse_kernels::is_kernel_module;
use hotfuse_semantic::{Origin, Summary};
use hotfuse_syntax::{MAX_SOURCE_MB, Module};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::scope::Listed;
use crate::cache::{Entry, Packed, digest};
use crate::notebook::is_notebook;
use crate::parsed::ParsedFiles;
use crate::source::Source;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Reading {
    Summarised(Arc<Summary>),
    /// The file cannot run, has nothing to do with torch, or only holds generated kernels.
    Irrelevant,
    /// The file may run, but hotfuse cannot read it.
    Unreadable,
}

/// What a file holds now.
#[derive(Hash)]
pub(super) enum Content {
    Code(String),
    /// The file is gone, or is in no valid encoding, so Python cannot run it either.
    NoCode,
    /// The file is too large, may not be opened, or is a damaged notebook.
    Unreadable,
}

impl Content {
    pub(super) fn of(path: &Path) -> Self {
        if let Ok(source) = Source::read(path) {
            return Self::Code(source.text);
        }
        match std::fs::File::open(path).and_then(|file| file.metadata()) {
            // A notebook with a merge conflict cannot be opened, but a kernel may be running it.
            Ok(_) if is_notebook(path) => Self::Unreadable,
            Ok(metadata) if metadata.len() > (MAX_SOURCE_MB as u64) << 20 => Self::Unreadable,
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Self::Unreadable,
            _ => Self::NoCode,
        }
    }

    /// A digest of all that the reading of `file` depends on.
    pub(super) fn key(&self, file: &Listed) -> u64 {
        digest((self, file.origin, &file.functions))
    }
}

/// Reads files, for one refresh of the model.
pub(super) struct Reader<'a> {
    /// Where summaries are cached on disk, if they are.
    entry: Option<Entry>,
    /// The cached readings, by [`Content::key`].
    stored: HashMap<u64, Packed>,
    /// Where to keep parsed files, if they will be checked next.
    parsed: Option<&'a ParsedFiles>,
    /// The files and folders that will be checked.
    checked_paths: &'a [PathBuf],
}

impl<'a> Reader<'a> {
    pub(super) fn new(
        entry: Option<Entry>,
        parsed: Option<&'a ParsedFiles>,
        checked_paths: &'a [PathBuf],
    ) -> Self {
        let stored = entry.as_ref().and_then(Entry::read).unwrap_or_default();
        Self {
            entry,
            stored,
            parsed,
            checked_paths,
        }
    }

    /// Gives the reading of a file on disk, with its [`Content::key`].
    pub(super) fn read(&self, file: &Listed) -> (u64, Reading) {
        let content = Content::of(&file.path);
        let key = content.key(file);
        let stored = self.stored.get(&key).and_then(Packed::unpack);
        let reading = stored.unwrap_or_else(|| match content {
            Content::Code(code) => self.summarise(file, code),
            Content::NoCode => Reading::Irrelevant,
            Content::Unreadable => Reading::Unreadable,
        });
        (key, reading)
    }

    fn summarise(&self, file: &Listed, code: String) -> Reading {
        if is_kernel_module(&code) {
            return Reading::Irrelevant;
        }
        let module = Arc::new(Module::parse(code));
        let summary = match &file.functions {
            None => Summary::new(&module),
            Some(_) if file.origin != Origin::Project && !module.imports_package("torch") => {
                return Reading::Irrelevant;
            }
            Some(functions) => Summary::of_functions(&module, &|name| functions.contains(name)),
        };
        // A library's file is listed because it ran, and then it is checked too.
        let may_be_checked = file.origin != Origin::Project
            || self
                .checked_paths
                .iter()
                .any(|path| file.path.starts_with(path));
        if let Some(parsed) = self.parsed
            && may_be_checked
            && hotfuse_rules::is_relevant(module.text())
        {
            parsed.keep_if_room(&file.path, &module);
        }
        Reading::Summarised(Arc::new(summary))
    }

    /// Caches these readings in place of the earlier ones, unless none of them is new.
    pub(super) fn store(self, readings: Vec<(u64, &Reading)>) {
        let Some(entry) = self.entry else { return };
        if readings
            .iter()
            .all(|(key, _)| self.stored.contains_key(key))
        {
            return;
        }
        let pack = |(key, reading): (u64, &Reading)| {
            let stored = self.stored.get(&key).cloned();
            Some((key, stored.or_else(|| Packed::new(reading))?))
        };
        let packed: HashMap<_, _> = readings.into_par_iter().filter_map(pack).collect();
        entry.write(&packed);
    }
}

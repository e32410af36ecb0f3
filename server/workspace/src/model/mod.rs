//! Keeps the model of a project current: its files, an editor's buffers, and the libraries that
//! ran.

mod reading;
mod scope;

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, Weak};

use hotfuse_kernels::is_kernel_module;
use hotfuse_semantic::{Extent, ProjectFile, ProjectModel, Summary};
use hotfuse_syntax::Module;
use rayon::prelude::*;

use self::reading::{Content, Reader, Reading};
use self::scope::Listed;
pub(crate) use self::scope::folder_of_project;
use crate::OpenModules;
use crate::cache::{Entry, digest, stamp};
use crate::parsed::ParsedFiles;
use crate::project::Project;
use crate::run::RunSummary;

/// A project with more files than this is not read. A fix that depends on the rest of such a
/// project is never safe.
const MAX_FILES: usize = 20_000;
/// A project of up to this many files is modelled again in about the time of a keystroke, and is
/// not worth caching on disk.
pub(crate) const SMALL_PROJECT: usize = 50;

/// A handle to the model of the project, which is cheap to clone. Readers never wait for a refresh,
/// because they get the previous model until the refresh ends.
#[derive(Clone, Debug, Default)]
pub struct SharedModel {
    current: Arc<RwLock<Arc<Modelled>>>,
    /// The files of the last refresh. The mutex stays locked for the whole of a refresh.
    known: Arc<Mutex<Known>>,
    pub(crate) parsed: Arc<ParsedFiles>,
    /// Whether every file will be checked once the model is read. If so, parsed files are kept for
    /// the check.
    precedes_check: bool,
}

/// A model, with what it was made from.
#[derive(Debug, Default)]
pub(crate) struct Modelled {
    pub(crate) model: Arc<ProjectModel>,
    pub(crate) open: OpenModules,
    /// The [`fingerprint`] of the files. `None` if the model used a buffer, or read no files.
    pub(crate) fingerprint: Option<u64>,
}

/// The files of the last refresh.
#[derive(Debug, Default)]
struct Known {
    listed: Vec<Listed>,
    files: HashMap<PathBuf, KnownFile>,
}

#[derive(Clone, Debug)]
struct KnownFile {
    version: Version,
    /// The [`Content::key`] of a file that was read from disk.
    key: Option<u64>,
    reading: Reading,
}

#[derive(Clone, Debug)]
enum Version {
    Saved {
        stamp: Option<u64>,
        /// The functions that were read, if not all were.
        functions: Option<BTreeSet<String>>,
    },
    Open(Weak<Module>),
}

impl SharedModel {
    /// An empty model for a command that goes on to check all the files.
    pub fn before_check() -> Self {
        Self {
            precedes_check: true,
            ..Self::default()
        }
    }

    pub(crate) fn current(&self) -> Arc<Modelled> {
        let current = self.current.read().unwrap_or_else(PoisonError::into_inner);
        current.clone()
    }

    /// Whether the project has been read once.
    pub fn is_ready(&self) -> bool {
        *self.current().model.extent() != Extent::Pending
    }

    /// Lists the project's files, and reads those that have changed. Returns whether the model
    /// changed.
    pub fn refresh(&self, project: &Project, run: Option<&RunSummary>, open: &OpenModules) -> bool {
        match scope::files(project, run, open.keys(), MAX_FILES) {
            Some(listed) => self.update(project, listed, open),
            None => self.publish(project, Vec::new(), Extent::TooLarge(MAX_FILES), open, None),
        }
    }

    /// Like [`Self::refresh`], but does nothing unless the project is small.
    pub fn refresh_if_small(
        &self,
        project: &Project,
        run: Option<&RunSummary>,
        open: &OpenModules,
    ) -> bool {
        scope::files(project, run, open.keys(), SMALL_PROJECT)
            .is_some_and(|listed| self.update(project, listed, open))
    }

    /// Like [`Self::refresh`], but does not look for new files. That search can take long in a
    /// project with many data files.
    pub fn refresh_buffers(
        &self,
        project: &Project,
        run: Option<&RunSummary>,
        open: &OpenModules,
    ) -> bool {
        let modelled = self.current();
        let has_same_buffers = open.len() == modelled.open.len()
            && open.keys().all(|path| modelled.open.contains_key(path));
        let listed = self.lock_known().listed.clone();
        if has_same_buffers && !listed.is_empty() {
            self.update(project, listed, open)
        } else {
            self.refresh(project, run, open)
        }
    }

    /// Whether the buffers have changed, in a project that is small enough to follow each
    /// keystroke.
    pub fn lags_behind(&self, open: &OpenModules) -> bool {
        let current = self.current();
        let is_known = |(path, module)| {
            let known = current.open.get(path);
            known.is_some_and(|known| Arc::ptr_eq(known, module))
        };
        let has_same_buffers = open.len() == current.open.len() && open.iter().all(is_known);
        self.is_ready() && current.model.files().len() <= SMALL_PROJECT && !has_same_buffers
    }

    fn lock_known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, project: &Project, listed: Vec<Listed>, open: &OpenModules) -> bool {
        let _span = tracing::info_span!("model", files = listed.len()).entered();
        let mut known = self.lock_known();
        let fresh = self.read_all(project, &listed, open, &known.files);

        let mut files = Vec::new();
        let mut extent = Extent::Whole;
        for (file, read) in listed.iter().zip(&fresh) {
            match &read.reading {
                Reading::Summarised(summary) => files.push(ProjectFile {
                    path: file.path.clone(),
                    summary: summary.clone(),
                    origin: file.origin,
                }),
                Reading::Unreadable if !project.excludes(&file.path) => {
                    let shown = file.path.strip_prefix(&project.root).unwrap_or(&file.path);
                    extent = Extent::Without(shown.to_owned());
                }
                Reading::Unreadable | Reading::Irrelevant => {}
            }
        }
        let keys: Option<Vec<u64>> = fresh.iter().map(|read| read.key).collect();
        let fingerprint = keys.map(|keys| fingerprint(&listed, &keys));

        let paths = listed.iter().map(|file| file.path.clone());
        known.files = paths.zip(fresh).collect();
        known.listed = listed;
        self.publish(project, files, extent, open, fingerprint)
    }

    fn read_all(
        &self,
        project: &Project,
        listed: &[Listed],
        open: &OpenModules,
        known: &HashMap<PathBuf, KnownFile>,
    ) -> Vec<KnownFile> {
        // Only the first refresh reads every file. Later ones have the summaries in memory.
        let is_worth_caching = known.is_empty() && listed.len() > SMALL_PROJECT;
        let entry = if is_worth_caching {
            Entry::new(("summaries", &project.model_folders), ())
        } else {
            None
        };
        let parsed = self.precedes_check.then_some(&*self.parsed);
        let reader = Reader::new(entry, parsed, &project.checked_paths);
        let read = |file: &Listed| {
            KnownFile::of(file, open.get(&file.path), known.get(&file.path), &reader)
        };
        let fresh: Vec<_> = if listed.len() <= SMALL_PROJECT && !known.is_empty() {
            // After a keystroke one file has changed, and waking other threads would only take
            // time.
            listed.iter().map(read).collect()
        } else {
            // Files differ a thousandfold in size, so each is a job of its own.
            listed.par_iter().with_max_len(1).map(read).collect()
        };
        let saved = fresh
            .iter()
            .filter_map(|read| Some((read.key?, &read.reading)));
        reader.store(saved.collect());
        fresh
    }

    fn publish(
        &self,
        project: &Project,
        files: Vec<ProjectFile>,
        extent: Extent,
        open: &OpenModules,
        fingerprint: Option<u64>,
    ) -> bool {
        let old = self.current().model.clone();
        let is_same = |(a, b): (&ProjectFile, &ProjectFile)| {
            a.path == b.path && a.origin == b.origin && Arc::ptr_eq(&a.summary, &b.summary)
        };
        let has_changed = *old.extent() != extent
            || old.files().len() != files.len()
            || !old.files().iter().zip(&files).all(is_same);
        let model = if has_changed {
            let _span = tracing::info_span!("link").entered();
            Arc::new(ProjectModel::new(&project.root, files, extent))
        } else {
            old
        };
        let modelled = Modelled {
            model,
            open: open.clone(),
            fingerprint,
        };
        *self.current.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(modelled);
        has_changed
    }
}

/// The fingerprint that a model of the files on disk would have, without parsing any of them.
pub(crate) fn fingerprint_on_disk(project: &Project) -> Option<u64> {
    let listed = scope::files(project, None, std::iter::empty(), MAX_FILES)?;
    let key_of = |file: &Listed| Content::of(&file.path).key(file);
    let keys: Vec<u64> = listed.par_iter().map(key_of).collect();
    Some(fingerprint(&listed, &keys))
}

/// A digest of the paths and contents of all files. Equal fingerprints give equal models.
fn fingerprint(listed: &[Listed], keys: &[u64]) -> u64 {
    let paths: Vec<_> = listed.iter().map(|file| &file.path).collect();
    digest((paths, keys))
}

impl KnownFile {
    /// Reads `file`, or reuses `known` if the file has not changed. `known` is what the last
    /// refresh found for this file.
    fn of(
        file: &Listed,
        buffer: Option<&Arc<Module>>,
        known: Option<&Self>,
        reader: &Reader<'_>,
    ) -> Self {
        let version = match buffer {
            Some(module) => Version::Open(Arc::downgrade(module)),
            None => Version::Saved {
                stamp: stamp(&file.path),
                functions: file.functions.clone(),
            },
        };
        if let Some(known) = known
            && known.version == version
        {
            return known.clone();
        }
        let (key, mut reading) = match buffer {
            Some(module) if is_kernel_module(module.text()) => (None, Reading::Irrelevant),
            Some(module) => (None, Reading::Summarised(Arc::new(Summary::new(module)))),
            None => {
                let (key, reading) = reader.read(file);
                (Some(key), reading)
            }
        };
        // Many edits leave the summary as it was. Keeping the old one avoids linking again.
        if let Some(Reading::Summarised(before)) = known.map(|known| &known.reading)
            && let Reading::Summarised(after) = &mut reading
            && before == after
        {
            *after = before.clone();
        }
        Self {
            version,
            key,
            reading,
        }
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::Saved { stamp, functions },
                Self::Saved {
                    stamp: other_stamp,
                    functions: other_functions,
                },
            ) => stamp == other_stamp && functions == other_functions,
            (Self::Open(module), Self::Open(other)) => module.ptr_eq(other),
            _ => false,
        }
    }
}

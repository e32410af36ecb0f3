//! Keeps the model of a project current: its files, an editor's buffers, and the libraries that ran.

mod notebook;
mod scope;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};

use hotfuse_semantic::{Extent, Origin, ProjectFile, ProjectModel, Summary};
use hotfuse_syntax::{MAX_SOURCE_MB, Module};
use rayon::prelude::*;

use self::scope::Listed;
pub(crate) use self::scope::folder_of_project;
use crate::imports::{Stamp, stamp};
use crate::project::Project;
use crate::run::RunSummary;
use crate::source::Source;
use crate::survey::OpenModules;

/// Past this, nothing is read, and no fix that depends on the rest of the project is safe.
const MAX_FILES: usize = 20_000;
/// A project of this many files is read in about the time of a keystroke.
const SMALL: usize = 50;

/// Cheap to clone. Readers never wait for a refresh; they get the model before it.
#[derive(Clone, Debug, Default)]
pub struct SharedModel {
    current: Arc<RwLock<Arc<Modelled>>>,
    /// Held for the whole of a refresh.
    entries: Arc<Mutex<HashMap<PathBuf, Entry>>>,
}

/// A model, with the buffers that it was made from.
#[derive(Debug, Default)]
pub(crate) struct Modelled {
    pub(crate) model: Arc<ProjectModel>,
    pub(crate) open: OpenModules,
}

#[derive(Clone, Debug)]
struct Entry {
    version: Version,
    reading: Reading,
}

#[derive(Clone, Debug)]
enum Version {
    /// With the functions that were read, if not all.
    Saved(Option<Stamp>, Option<BTreeSet<String>>),
    Open(Weak<Module>),
}

#[derive(Clone, Debug)]
enum Reading {
    Summarised(Arc<Summary>),
    /// It cannot run, or has nothing to do with torch.
    Irrelevant,
    Unreadable,
}

impl SharedModel {
    pub(crate) fn current(&self) -> Arc<Modelled> {
        self.current
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// Whether it has been read once.
    pub fn is_ready(&self) -> bool {
        *self.current().model.extent() != Extent::Pending
    }

    /// Reads what has changed. Says whether that changed the model.
    pub fn refresh(&self, project: &Project, run: Option<&RunSummary>, open: &OpenModules) -> bool {
        match scope::files(project, run, open.keys(), MAX_FILES) {
            Some(listed) => self.update(project, listed, open),
            None => self.publish(project, Vec::new(), Extent::TooLarge(MAX_FILES), open),
        }
    }

    /// Likewise, if that takes no time to speak of.
    pub fn refresh_if_small(
        &self,
        project: &Project,
        run: Option<&RunSummary>,
        open: &OpenModules,
    ) -> bool {
        scope::files(project, run, open.keys(), SMALL)
            .is_some_and(|listed| self.update(project, listed, open))
    }

    /// Whether these are small enough to be followed on every keystroke, and have changed.
    pub fn lags_behind(&self, open: &OpenModules) -> bool {
        let current = self.current();
        let is_known = |(path, module)| {
            current
                .open
                .get(path)
                .is_some_and(|known| Arc::ptr_eq(known, module))
        };
        self.is_ready()
            && current.model.files().len() <= SMALL
            && !(open.len() == current.open.len() && open.iter().all(is_known))
    }

    fn update(&self, project: &Project, listed: Vec<Listed>, open: &OpenModules) -> bool {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        let known = &*entries;
        let read = |file: &Listed| Entry::of(file, open.get(&file.path), known.get(&file.path));
        let fresh: Vec<_> = listed.par_iter().with_max_len(1).map(read).collect();
        let mut files = Vec::new();
        let mut extent = Extent::Whole;
        for (file, entry) in listed.iter().zip(&fresh) {
            match &entry.reading {
                Reading::Summarised(summary) => files.push(ProjectFile {
                    path: file.path.clone(),
                    summary: summary.clone(),
                    origin: file.origin,
                }),
                Reading::Unreadable if !project.excludes(&file.path) => {
                    extent = Extent::Without(
                        file.path
                            .strip_prefix(&project.root)
                            .unwrap_or(&file.path)
                            .to_owned(),
                    );
                }
                Reading::Unreadable | Reading::Irrelevant => {}
            }
        }
        *entries = listed
            .into_iter()
            .map(|file| file.path)
            .zip(fresh)
            .collect();
        self.publish(project, files, extent, open)
    }

    fn publish(
        &self,
        project: &Project,
        files: Vec<ProjectFile>,
        extent: Extent,
        open: &OpenModules,
    ) -> bool {
        let old = self.current().model.clone();
        let is_same = |(a, b): (&ProjectFile, &ProjectFile)| {
            a.path == b.path && a.origin == b.origin && Arc::ptr_eq(&a.summary, &b.summary)
        };
        let has_changed = *old.extent() != extent
            || old.files().len() != files.len()
            || !old.files().iter().zip(&files).all(is_same);
        let model = if has_changed {
            Arc::new(ProjectModel::new(&project.root, files, extent))
        } else {
            old
        };
        *self.current.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(Modelled {
            model,
            open: open.clone(),
        });
        has_changed
    }
}

impl Entry {
    /// `known` is the last entry for this file.
    fn of(file: &Listed, buffer: Option<&Arc<Module>>, known: Option<&Self>) -> Self {
        let version = match buffer {
            Some(module) => Version::Open(Arc::downgrade(module)),
            None => Version::Saved(stamp(&file.path), file.functions.clone()),
        };
        if let Some(known) = known.filter(|known| known.version.is(&version)) {
            return known.clone();
        }
        let reading = match buffer {
            Some(module) => Reading::Summarised(Arc::new(Summary::new(module))),
            None => read(file),
        };
        // Most edits leave the summary as it was, and then nothing needs linking again.
        match (known.map(|known| &known.reading), &reading) {
            (Some(old @ Reading::Summarised(before)), Reading::Summarised(after))
                if before == after =>
            {
                Self {
                    version,
                    reading: old.clone(),
                }
            }
            _ => Self { version, reading },
        }
    }
}

impl Version {
    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Saved(stamp, functions), Self::Saved(other_stamp, other_functions)) => {
                stamp == other_stamp && functions == other_functions
            }
            (Self::Open(module), Self::Open(other)) => module.ptr_eq(other),
            _ => false,
        }
    }
}

fn read(file: &Listed) -> Reading {
    let text = if notebook::is_notebook(&file.path) {
        notebook::code(&file.path)
    } else {
        Source::read(&file.path).ok().map(|source| source.text)
    };
    let Some(text) = text else {
        return if is_beyond_reach(&file.path) {
            Reading::Unreadable
        } else {
            Reading::Irrelevant
        };
    };
    let module = Module::parse(text);
    match &file.functions {
        None => Reading::Summarised(Arc::new(Summary::new(&module))),
        Some(_) if file.origin != Origin::Project && !module.imports_package("torch") => {
            Reading::Irrelevant
        }
        Some(functions) => Reading::Summarised(Arc::new(Summary::of_functions(&module, &|name| {
            functions.contains(name)
        }))),
    }
}

/// Whether a file that could not be read may still be one that Python runs. One in no valid encoding is not.
fn is_beyond_reach(path: &Path) -> bool {
    match std::fs::File::open(path).and_then(|file| file.metadata()) {
        Ok(metadata) => metadata.len() > (MAX_SOURCE_MB as u64) << 20,
        Err(error) => error.kind() != std::io::ErrorKind::NotFound,
    }
}

//! The files that a checked file imports helpers from.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::SystemTime;

use elsa::{FrozenMap, FrozenVec};
use hotfuse_semantic::ProjectModel;
use hotfuse_semantic::flow::Sources;
use hotfuse_syntax::Module;

use crate::model::{Modelled, SharedModel};
use crate::source::Source;

/// Parsed files, shared by all checks.
#[derive(Debug, Default)]
pub(crate) struct ModuleCache(Mutex<HashMap<PathBuf, (Stamp, Arc<Module>)>>);

pub(crate) type Stamp = (SystemTime, u64);

/// What one check has read of other files, as it was then.
#[derive(Clone, Debug)]
pub struct Dependencies {
    saved: Vec<(PathBuf, Stamp)>,
    buffers: Vec<(PathBuf, Arc<Module>)>,
    model: Weak<ProjectModel>,
    shared: SharedModel,
}

/// What one file's imports lead to.
pub(crate) struct Imports<'a> {
    cache: &'a ModuleCache,
    pub(crate) modelled: Arc<Modelled>,
    root: &'a Path,
    /// `None` for a buffer that is no file.
    path: Option<&'a Path>,
    loaded: FrozenVec<Box<(PathBuf, Arc<Module>)>>,
    /// Indices into `loaded`, by the importer's path and the imported name.
    resolved: FrozenMap<(PathBuf, String), Box<Option<usize>>>,
    pub(crate) dependencies: RefCell<Dependencies>,
}

impl Dependencies {
    pub fn are_current(&self) -> bool {
        let now = self.shared.current();
        let is_unedited = |(path, read): &(PathBuf, Arc<Module>)| {
            now.open
                .get(path)
                .is_some_and(|module| Arc::ptr_eq(module, read))
        };
        let is_as_saved = |(path, read): &(PathBuf, Stamp)| {
            stamp(path) == Some(*read) && !now.open.contains_key(path)
        };
        self.model.ptr_eq(&Arc::downgrade(&now.model))
            && self.buffers.iter().all(is_unedited)
            && self.saved.iter().all(is_as_saved)
    }
}

impl<'a> Imports<'a> {
    pub(crate) fn new(
        cache: &'a ModuleCache,
        shared: &SharedModel,
        root: &'a Path,
        path: Option<&'a Path>,
    ) -> Self {
        let modelled = shared.current();
        let model = Arc::downgrade(&modelled.model);
        Self {
            cache,
            modelled,
            root,
            path,
            loaded: FrozenVec::new(),
            resolved: FrozenMap::new(),
            dependencies: RefCell::new(Dependencies {
                saved: Vec::new(),
                buffers: Vec::new(),
                model,
                shared: shared.clone(),
            }),
        }
    }

    fn load(&self, importer: &Path, name: &str) -> Option<usize> {
        let path = self.find(importer, name)?;
        let module = match self.modelled.open.get(&path) {
            Some(buffer) => {
                self.dependencies
                    .borrow_mut()
                    .buffers
                    .push((path.clone(), buffer.clone()));
                buffer.clone()
            }
            None => self.read(&path)?,
        };
        self.loaded.push(Box::new((path, module)));
        Some(self.loaded.len() - 1)
    }

    fn read(&self, path: &Path) -> Option<Arc<Module>> {
        let now = stamp(path)?;
        let modules = || self.cache.0.lock().unwrap_or_else(PoisonError::into_inner);
        let cached = modules()
            .get(path)
            .filter(|(read, _)| *read == now)
            .map(|(_, module)| module.clone());
        let module =
            cached.or_else(|| Some(Arc::new(Module::parse(Source::read(path).ok()?.text))))?;
        modules().insert(path.to_owned(), (now, module.clone()));
        self.dependencies
            .borrow_mut()
            .saved
            .push((path.to_owned(), now));
        Some(module)
    }

    /// Python's search path is not known. A name that could mean two files means none.
    fn find(&self, importer: &Path, name: &str) -> Option<PathBuf> {
        let dotted = name.trim_start_matches('.');
        let folders: Vec<_> = match name.len() - dotted.len() {
            0 => {
                let is_package = |folder: &&Path| folder.join("__init__.py").is_file();
                let above_package = importer
                    .ancestors()
                    .skip(1)
                    .find(|folder| !is_package(folder));
                let in_project = importer.ancestors().skip(1).filter(|folder| {
                    folder.starts_with(self.root) && (!is_package(folder) || *folder == self.root)
                });
                above_package
                    .into_iter()
                    .chain(in_project)
                    .map(Path::to_owned)
                    .chain([self.root.join("src")])
                    .collect()
            }
            n_dots => vec![importer.ancestors().nth(n_dots)?.to_owned()],
        };
        let file_in = |folder: PathBuf| {
            let base = folder.join(dotted.replace('.', "/"));
            [base.join("__init__.py"), base.with_extension("py")]
                .into_iter()
                .find(|path| path.is_file())
        };
        let mut found = folders.into_iter().filter_map(file_in);
        found
            .next()
            .filter(|first| found.all(|other| other == *first))
    }
}

impl Sources for Imports<'_> {
    fn module(&self, importer: &Module, name: &str) -> Option<&Module> {
        let foreign = self
            .loaded
            .iter()
            .find(|(_, module)| std::ptr::eq(&**module, importer));
        let importer = foreign.map(|(path, _)| path.as_path()).or(self.path)?;
        let key = (importer.to_owned(), name.to_owned());
        let index = self.resolved.get(&key).copied().unwrap_or_else(|| {
            *self
                .resolved
                .insert(key, Box::new(self.load(importer, name)))
        });
        self.loaded.get(index?).map(|(_, module)| &**module)
    }
}

pub(crate) fn stamp(path: &Path) -> Option<Stamp> {
    let metadata = path.metadata().ok()?;
    Some((metadata.modified().ok()?, metadata.len()))
}

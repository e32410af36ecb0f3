//! The files that a checked file imports helpers from.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use elsa::{FrozenMap, FrozenVec};
use hotfuse_semantic::ProjectModel;
use hotfuse_semantic::flow::Sources;
use hotfuse_syntax::Module;

use crate::cache::stamp;
use crate::model::{Modelled, SharedModel};
use crate::source::Source;

/// The other files and the project model that one check has read. An editor runs the check again
/// when any of them has changed.
#[derive(Clone, Debug)]
pub struct Dependencies {
    /// Files on disk, with their stamps.
    saved: Vec<(PathBuf, u64)>,
    buffers: Vec<(PathBuf, Arc<Module>)>,
    model: Weak<ProjectModel>,
    shared: SharedModel,
}

impl Dependencies {
    pub fn are_current(&self) -> bool {
        let now = self.shared.current();
        let is_unedited = |(path, read): &(PathBuf, Arc<Module>)| {
            now.open
                .get(path)
                .is_some_and(|module| Arc::ptr_eq(module, read))
        };
        let is_as_saved = |(path, read): &(PathBuf, u64)| {
            stamp(path) == Some(*read) && !now.open.contains_key(path)
        };
        self.model.ptr_eq(&Arc::downgrade(&now.model))
            && self.buffers.iter().all(is_unedited)
            && self.saved.iter().all(is_as_saved)
    }
}

/// An import that a check followed, and where it led.
pub(crate) struct FollowedImport {
    pub(crate) importer: PathBuf,
    pub(crate) name: String,
    pub(crate) path: Option<PathBuf>,
    /// The imported file, parsed. `None` if there is no such file, or if the file cannot be read.
    pub(crate) module: Option<Arc<Module>>,
}

/// Follows the imports of one checked file, and of the helpers that it uses.
pub(crate) struct Imports<'a> {
    shared: &'a SharedModel,
    pub(crate) modelled: Arc<Modelled>,
    root: &'a Path,
    /// The path of the checked file. `None` for a buffer that has no file.
    path: Option<&'a Path>,
    pub(crate) followed: FrozenVec<Box<FollowedImport>>,
    /// Positions in `followed`, by the importer's path and the imported name.
    positions: FrozenMap<(PathBuf, String), Box<usize>>,
    pub(crate) dependencies: RefCell<Dependencies>,
}

impl<'a> Imports<'a> {
    pub(crate) fn new(shared: &'a SharedModel, root: &'a Path, path: Option<&'a Path>) -> Self {
        let modelled = shared.current();
        let dependencies = Dependencies {
            saved: Vec::new(),
            buffers: Vec::new(),
            model: Arc::downgrade(&modelled.model),
            shared: shared.clone(),
        };
        Self {
            shared,
            modelled,
            root,
            path,
            followed: FrozenVec::new(),
            positions: FrozenMap::new(),
            dependencies: RefCell::new(dependencies),
        }
    }

    pub(crate) fn follow(&self, importer: &Path, name: &str) -> Option<&FollowedImport> {
        let key = (importer.to_owned(), name.to_owned());
        if let Some(&position) = self.positions.get(&key) {
            return self.followed.get(position);
        }
        let path = find_import(self.root, importer, name);
        let import = FollowedImport {
            importer: importer.to_owned(),
            name: name.to_owned(),
            module: path.as_deref().and_then(|path| self.load(path)),
            path,
        };
        self.positions.insert(key, Box::new(self.followed.len()));
        Some(self.followed.push_get(Box::new(import)))
    }

    /// Loads the file at `path`. If an editor has the file open, its buffer is used instead of the
    /// text on disk.
    fn load(&self, path: &Path) -> Option<Arc<Module>> {
        let mut dependencies = self.dependencies.borrow_mut();
        if let Some(buffer) = self.modelled.open.get(path) {
            dependencies.buffers.push((path.to_owned(), buffer.clone()));
            return Some(buffer.clone());
        }
        let stamp = stamp(path)?;
        let source = Source::read(path).ok()?;
        let module = self.shared.parsed.parse(path, &source.text);
        self.shared.parsed.keep(path, &module);
        dependencies.saved.push((path.to_owned(), stamp));
        Some(module)
    }

    /// The file of a module that this check has been given or has loaded.
    fn path_of(&self, module: &Module) -> Option<&Path> {
        let gave_module = |import: &&FollowedImport| {
            let loaded = import.module.as_deref();
            loaded.is_some_and(|loaded| std::ptr::eq(loaded, module))
        };
        match self.followed.iter().find(gave_module) {
            Some(import) => import.path.as_deref(),
            None => self.path,
        }
    }
}

impl Sources for Imports<'_> {
    fn module(&self, importer: &Module, name: &str) -> Option<&Module> {
        self.follow(self.path_of(importer)?, name)?
            .module
            .as_deref()
    }
}

/// The file that `importer` gets by importing `name`.
///
/// Python's search path is not known, so a name that could mean two files gives `None`.
pub(crate) fn find_import(root: &Path, importer: &Path, name: &str) -> Option<PathBuf> {
    let dotted = name.trim_start_matches('.');
    let folders: Vec<_> = match name.len() - dotted.len() {
        0 => {
            let is_package = |folder: &&Path| folder.join("__init__.py").is_file();
            let above_package = importer
                .ancestors()
                .skip(1)
                .find(|folder| !is_package(folder));
            let in_project = importer.ancestors().skip(1).filter(|folder| {
                folder.starts_with(root) && (!is_package(folder) || *folder == root)
            });
            above_package
                .into_iter()
                .chain(in_project)
                .map(Path::to_owned)
                .chain([root.join("src")])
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

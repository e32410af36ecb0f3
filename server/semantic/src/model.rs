//! The summaries of all of a project's files, joined.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use hotfuse_syntax::Module;

use crate::link::{FileId, Files, Linked};
use crate::summary::Summary;
use crate::view::ProjectView;

#[derive(Clone, Debug)]
pub struct ProjectFile {
    /// An absolute path.
    pub path: PathBuf,
    pub summary: Arc<Summary>,
    pub origin: Origin,
}

/// Where a file comes from. A library's file may run with any file of the project.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Project,
    /// The model holds the file's whole library, or the parts of the library that ran.
    Library,
    /// The model holds little more of the library than this file.
    LargeLibrary,
}

/// How much of the project a model holds. Only a whole model can show that something does not
/// happen.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Extent {
    Whole,
    /// The project is still being read.
    #[default]
    Pending,
    /// The project has more files than this limit.
    TooLarge(usize),
    /// This file could not be read.
    Without(PathBuf),
    /// The file at hand belongs to a large library, and no profile shows which of its other files
    /// matter.
    WithoutLibrary,
}

/// The joined summaries of a project's files. The default value is the model of a project that is
/// still being read.
#[derive(Debug, Default)]
pub struct ProjectModel {
    pub(crate) files: Vec<ProjectFile>,
    /// Each file's path as messages give it.
    pub(crate) shown_paths: Vec<PathBuf>,
    pub(crate) extent: Extent,
    pub(crate) linked: Linked,
    ids: HashMap<PathBuf, FileId>,
}

impl ProjectModel {
    pub fn new(root: &Path, files: Vec<ProjectFile>, extent: Extent) -> Self {
        let ids = files
            .iter()
            .map(|file| file.path.clone())
            .zip(0..)
            .collect();
        Self {
            linked: Linked::new(Files(&files)),
            shown_paths: files
                .iter()
                .map(|file| shown_path(&file.path, root))
                .collect(),
            files,
            extent,
            ids,
        }
    }

    /// The model of a project that consists of `module` alone, at `path`.
    pub fn of_one_file(path: &Path, module: &Module) -> Self {
        let file = ProjectFile {
            path: path.to_owned(),
            summary: Arc::new(Summary::new(module)),
            origin: Origin::Project,
        };
        Self::new(Path::new(""), vec![file], Extent::Whole)
    }

    /// A view of the project for the file at the absolute `path`.
    pub fn seen_from(&self, path: Option<&Path>) -> ProjectView<'_> {
        ProjectView::new(self, path.and_then(|path| self.ids.get(path)).copied())
    }

    pub fn files(&self) -> &[ProjectFile] {
        &self.files
    }

    pub fn extent(&self) -> &Extent {
        &self.extent
    }
}

/// Makes `path` relative to its `site-packages`, or else to `root` if `path` lies under `root`.
fn shown_path(path: &Path, root: &Path) -> PathBuf {
    let packages = path
        .ancestors()
        .find(|folder| folder.ends_with("site-packages"));
    let base = packages.unwrap_or(root);
    path.strip_prefix(base).unwrap_or(path).to_owned()
}

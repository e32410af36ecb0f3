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
    /// Absolute.
    pub path: PathBuf,
    pub summary: Arc<Summary>,
    pub origin: Origin,
}

/// A library's file may run with any file of the project.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Project,
    /// The model has its library whole, or the parts of it that ran.
    Library,
    /// The model has little more of its library than this file.
    LargeLibrary,
}

/// How much of the project a model holds. Only a whole one can show that something does not happen.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Extent {
    Whole,
    /// It is still being read.
    #[default]
    Pending,
    /// It has more files than this, the limit.
    TooLarge(usize),
    /// This file could not be read.
    Without(PathBuf),
    /// The file at hand belongs to a large library, and no profile shows which of its other files matter.
    WithoutLibrary,
}

/// The default is the model of a project that is still being read.
#[derive(Debug, Default)]
pub struct ProjectModel {
    /// Messages give paths from here.
    pub(crate) root: PathBuf,
    pub(crate) files: Vec<ProjectFile>,
    pub(crate) extent: Extent,
    pub(crate) linked: Linked,
    ids: HashMap<PathBuf, FileId>,
}

impl ProjectModel {
    pub fn new(root: PathBuf, files: Vec<ProjectFile>, extent: Extent) -> Self {
        let ids = files
            .iter()
            .map(|file| file.path.clone())
            .zip(0..)
            .collect();
        Self {
            linked: Linked::new(Files(&files)),
            root,
            files,
            extent,
            ids,
        }
    }

    /// The model of a text that is a project by itself, at `path`.
    pub fn of_one_file(path: &Path, module: &Module) -> Self {
        let file = ProjectFile {
            path: path.to_owned(),
            summary: Arc::new(Summary::new(module)),
            origin: Origin::Project,
        };
        Self::new(PathBuf::new(), vec![file], Extent::Whole)
    }

    /// The project as the file at the absolute `path` meets it.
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

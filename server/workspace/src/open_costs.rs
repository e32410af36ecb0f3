//! A run's cost on whatever files an editor has open.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hotfuse_attribution::{Freshness, SourceFile};
use hotfuse_syntax::Module;

use crate::checker::FileProfile;
use crate::error::Error;
use crate::notebook::is_notebook;
use crate::placed::Placed;
use crate::project::Project;
use crate::run::Run;

/// The texts that an editor has open, by their absolute paths. They are used instead of the files
/// on disk.
pub type OpenModules = HashMap<PathBuf, Arc<Module>>;

/// A run, placed on the project and on any other file that the user has opened. Cheap to clone.
#[derive(Clone)]
pub struct OpenCosts {
    run: Arc<Run>,
    project: Arc<Placed>,
    /// The files that were placed after the profile was loaded. Each was placed together with the
    /// project's files but without the other late files, so that opening a file does not take the
    /// cost off its callers.
    separate: HashMap<PathBuf, Separate>,
}

#[derive(Clone)]
struct Separate {
    profile: FileProfile,
    /// The last text that the run was placed on, even if an earlier one matched better.
    module: Arc<Module>,
}

impl OpenCosts {
    pub fn new(project: &Project, run: Run) -> Result<Self, Error> {
        let placed = run.place(project.recorded_sources(&run)?);
        Ok(Self {
            run: Arc::new(run),
            project: Arc::new(placed),
            separate: HashMap::new(),
        })
    }

    /// The costs on the project's files and on the libraries that ran, as those files were on disk
    /// when the profile was loaded.
    pub fn placed(&self) -> &Placed {
        &self.project
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    /// The costs of one file. For a file outside the project that the run mentions, this is `None`
    /// until the file has been [included](Self::include).
    pub fn measured(&self, path: &Path) -> Option<FileProfile> {
        match self.separate.get(path) {
            Some(separate) => Some(separate.profile.clone()),
            None => Some(self.project.measured(&self.run, path))
                .filter(|profile| profile.module.is_some() || !self.run.mentions(path)),
        }
    }

    /// The costs of one file, even of a library's file that has not been included.
    pub fn measured_anywhere(&self, path: &Path, module: &Arc<Module>) -> Option<FileProfile> {
        self.measured(path).or_else(|| {
            let mut with_file = self.clone();
            with_file.include(path, &|| module.clone());
            with_file.measured(path)
        })
    }

    /// Places the run on an open file that has no costs yet. If some functions of the file are
    /// stale, tries the file's new text instead. Says whether anything changed.
    pub fn include(&mut self, path: &Path, module: &dyn Fn() -> Arc<Module>) -> bool {
        let old = self.measured(path);
        let is_current = old.as_ref().is_some_and(|old| n_stale(old) == 0);
        if !self.run.mentions(path) || is_current && !is_notebook(path) {
            return false;
        }
        let module = module();
        let tried = self
            .separate
            .get(path)
            .map(|separate| &separate.module)
            .or(old.as_ref().and_then(|old| old.module.as_ref()));
        // People run cells without saving, so the editor may have some that the file lacks.
        let has_more_cells = |tried: &Arc<Module>| {
            self.run.n_cells_that_ran(&module) > self.run.n_cells_that_ran(tried)
        };
        if tried.is_some_and(|tried| tried.text() == module.text())
            || is_current && !tried.is_some_and(has_more_cells)
        {
            return false;
        }
        let mut sources: Vec<_> = self
            .project
            .sources
            .iter()
            .filter(|source| source.path != path)
            .cloned()
            .collect();
        sources.push(SourceFile {
            path: path.to_owned(),
            module: module.clone(),
        });
        let new = self.run.place(sources).measured(&self.run, path);
        let profile = match old {
            Some(old) if n_current(&old) >= n_current(&new) => old,
            _ => new,
        };
        self.separate
            .insert(path.to_owned(), Separate { profile, module });
        true
    }
}

fn n_stale(profile: &FileProfile) -> usize {
    profile.costs.functions.len() - n_current(profile)
}

fn n_current(profile: &FileProfile) -> usize {
    profile
        .costs
        .functions
        .iter()
        .filter(|function| function.freshness == Freshness::Current)
        .count()
}

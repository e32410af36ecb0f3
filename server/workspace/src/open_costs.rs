//! A run's cost on whatever files an editor has open.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hotfuse_attribution::{Freshness, SourceFile};
use hotfuse_syntax::Module;

use crate::checker::FileProfile;
use crate::error::Error;
use crate::placed::Placed;
use crate::project::Project;
use crate::run::Run;

/// Cheap to clone.
#[derive(Clone)]
pub struct OpenCosts {
    run: Arc<Run>,
    project: Arc<Placed>,
    /// Each of these was placed together with the project's files but apart from the others, so that
    /// opening one more file does not take the cost off the lines that call it.
    separate: HashMap<PathBuf, Separate>,
}

#[derive(Clone)]
struct Separate {
    measured: Option<FileProfile>,
    /// The last text that was tried.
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

    /// On the project's files and the libraries that ran, as they were on disk when the profile was loaded.
    pub fn placed(&self) -> &Placed {
        &self.project
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    /// `None` until a file outside the project has been [included](Self::include).
    pub fn measured(&self, path: &Path) -> Option<FileProfile> {
        match self.separate.get(path) {
            Some(separate) => separate.measured.clone(),
            None => Some(self.project.measured(&self.run, path))
                .filter(|measured| measured.module.is_some() || !self.run.mentions(path)),
        }
    }

    /// Places an open file if it has no figures yet, or tries its new text if the old one was stale.
    /// Says whether anything changed.
    pub fn include(&mut self, path: &Path, module: &dyn Fn() -> Arc<Module>) -> bool {
        let old = self.measured(path);
        if !self.run.mentions(path) || old.as_ref().is_some_and(|old| n_stale(old) == 0) {
            return false;
        }
        let module = module();
        let tried = self
            .separate
            .get(path)
            .map(|separate| &separate.module)
            .or(old.as_ref().and_then(|old| old.module.as_ref()));
        if tried.is_some_and(|tried| tried.text() == module.text()) {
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
        let new = Some(self.run.place(sources).measured(&self.run, path));
        let is_better = old
            .as_ref()
            .zip(new.as_ref())
            .is_none_or(|(old, new)| n_current(new) > n_current(old));
        self.separate.insert(
            path.to_owned(),
            Separate {
                measured: if is_better { new } else { old },
                module,
            },
        );
        true
    }
}

fn n_stale(measured: &FileProfile) -> usize {
    measured.costs.functions.len() - n_current(measured)
}

fn n_current(measured: &FileProfile) -> usize {
    measured
        .costs
        .functions
        .iter()
        .filter(|function| function.freshness == Freshness::Current)
        .count()
}

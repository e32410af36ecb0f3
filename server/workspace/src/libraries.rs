//! Follows a run into the installed libraries that it ran.

use std::path::{Path, PathBuf};

use hotfuse_attribution::{Cost, path_components};
use itertools::Itertools;

use crate::environment::{Environment, installed_package};
use crate::placed::Placed;
use crate::project::Project;
use crate::run::RunSummary;
use crate::walk::absolute;

/// An unchecked file is mentioned if it takes at least this share of a step.
const MIN_LIBRARY_HEAT: f64 = 0.01;

/// A hot file outside the checked paths.
pub struct HotLibrary<'a> {
    /// The path as the profile has it.
    pub recorded: &'a str,
    /// The file's path in the project's environment, if it is installed there.
    pub installed: Option<PathBuf>,
    pub cost: Cost,
}

/// Finds the installed files that a run's paths stand for.
pub(crate) struct InstalledFiles<'a> {
    project: &'a Project,
    /// The environment of the Python that made the recording, unless the settings name another.
    recorded_in: Option<Environment>,
}

impl Project {
    /// The installed files whose own code called operators in `run`, the most expensive first.
    ///
    /// `own` are the checked files. A recorded path that could be one of those is not looked up.
    pub fn libraries_that_ran(&self, run: &RunSummary, own: &[PathBuf]) -> Vec<PathBuf> {
        let installed = InstalledFiles::new(self, run);
        let is_own = |recorded: &str| {
            let relative: PathBuf = path_components(recorded).into_iter().collect();
            own.iter().any(|path| path.ends_with(&relative))
        };
        let recorded = run
            .emitting_files
            .iter()
            .map(|(path, _)| path)
            .filter(|path| !is_own(path));
        recorded
            .filter_map(|path| installed.find(path))
            .unique()
            .collect()
    }

    /// The unchecked files that have a noticeable cost, the most expensive first.
    pub fn hot_libraries<'a>(&self, run: &RunSummary, placed: &'a Placed) -> Vec<HotLibrary<'a>> {
        let installed = InstalledFiles::new(self, run);
        let hot = placed
            .attribution
            .unchecked
            .iter()
            .filter(|file| run.scale.heat(&file.cost) >= MIN_LIBRARY_HEAT);
        hot.map(|file| HotLibrary {
            recorded: &file.path,
            installed: installed.find(&file.path),
            cost: file.cost,
        })
        .collect()
    }
}

impl<'a> InstalledFiles<'a> {
    pub(crate) fn new(project: &'a Project, run: &RunSummary) -> Self {
        let is_local = run
            .manifest
            .as_ref()
            .is_some_and(|manifest| manifest.remote.is_none());
        let process = run.process().filter(|process| {
            is_local && project.settings.environment.is_none() && process.python.is_file()
        });
        Self {
            project,
            recorded_in: process.map(|process| Environment::of_process(process, &project.root)),
        }
    }

    /// The absolute path of the installed file that a `recorded` path stands for.
    pub(crate) fn find(&self, recorded: &str) -> Option<PathBuf> {
        let path = Path::new(recorded);
        if path.is_absolute() && path.is_file() && installed_package(path).is_some() {
            return Some(absolute(path));
        }
        let mut environments = self.recorded_in.iter().chain([&self.project.environment]);
        let found = environments.find_map(|environment| environment.installed_file(recorded))?;
        Some(absolute(&found))
    }
}

/// The path of an installed file from its package onwards, such as `transformers/activations.py`.
pub fn path_in_packages(path: &Path) -> Option<&Path> {
    path.strip_prefix(installed_package(path)?.parent()?).ok()
}

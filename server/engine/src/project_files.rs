//! What a command begins with: a project, the files to look at, and a profile placed on them.

use std::path::{Path, PathBuf};

use hotfuse_attribution::Freshness;
use hotfuse_profile::Finder;
use hotfuse_workspace::{
    Placed, Project, Run, RunSummary, Selection, Settings, absolute, python_files,
};
use itertools::Itertools;
use tracing::info_span;

use crate::error::Error;
use crate::notice::{Notice, Observer, notice_problems};

/// A project, and those of its files that a command is about.
pub struct ProjectFiles {
    pub project: Project,
    /// The Python files under the named paths, as the user spelled them.
    pub files: Vec<PathBuf>,
    /// The paths that the user named. An empty list stands for the current folder.
    pub(crate) named: Vec<PathBuf>,
}

/// A run with its cost placed on the files. `R` is [`Run`] where single kernels are needed.
pub struct PlacedProfile<R = RunSummary> {
    pub run: R,
    pub placed: Placed,
    /// The user's spelling of the path of each of [`Placed::sources`].
    pub names: Vec<String>,
    /// The installed files that nobody named but that ran, the most expensive first.
    pub followed: Vec<PathBuf>,
}

impl ProjectFiles {
    /// Opens the project and finds its files. `overrides` are the command line's flags, which take
    /// precedence over the settings files.
    pub fn open(
        named: &[PathBuf],
        overrides: Settings,
        observer: &impl Observer,
    ) -> Result<Self, Error> {
        let rule_flags = [&overrides.select, &overrides.ignore];
        let rules_in_flags = rule_flags
            .into_iter()
            .flatten()
            .flatten()
            .cloned()
            .collect_vec();
        let current_folder = [PathBuf::from(".")];
        let paths = if named.is_empty() {
            &current_folder
        } else {
            named
        };
        let project = Project::around(paths, overrides)?;

        // An unknown rule in a settings file may be meant for a later version, so it only gets a
        // warning. An unknown rule in a flag is taken for a typing mistake.
        let rules = project.settings.rules();
        if let Some(name) = rules
            .unknown_names()
            .find(|name| rules_in_flags.contains(name))
        {
            return Err(Error::UnknownRule(name.clone()));
        }
        notice_problems(observer, &project.settings.complaints());
        Ok(Self {
            files: python_files(&project, paths)?,
            project,
            named: named.to_vec(),
        })
    }

    /// Whether the installed code that ran in a profile is checked too. That is the case unless the
    /// user named paths.
    pub(crate) fn follows_libraries(&self) -> bool {
        self.named.is_empty()
    }

    /// The profile that the settings name, or else the newest in the project.
    pub fn load_profile(&self, observer: &impl Observer) -> Result<PlacedProfile, Error> {
        Ok(self.place(&choose_profile(&self.project)?, observer)?)
    }

    /// The profile that the settings name, or else the newest recording unless paths are named.
    pub(crate) fn load_profile_if_any(
        &self,
        observer: &impl Observer,
    ) -> Result<Option<PlacedProfile>, Error> {
        if self.project.settings.profile.is_some() {
            return self.load_profile(observer).map(Some);
        }
        if !self.follows_libraries() {
            return Ok(None);
        }
        let newest =
            info_span!("choose profile").in_scope(|| Selection::newest_recording(&self.project));
        let Some(selection) = newest.transpose()? else {
            return Ok(None);
        };
        match self.place(&selection, observer) {
            Ok(profile) => Ok(Some(profile)),
            Err(error) => {
                observer.notice(Notice::UnusableRecording(error));
                Ok(None)
            }
        }
    }

    /// Like [`Self::load_profile`], but slower, because it keeps every operator and kernel.
    pub fn load_whole_profile(
        &self,
        observer: &impl Observer,
    ) -> Result<PlacedProfile<Run>, Error> {
        let run = load_run(&self.project, observer)?;
        let placed = run.place(run.sources_among(&self.files_for(&run)));
        let names = self.names_of(&placed);
        notice_problems(observer, &run.warnings);
        notice_stale_functions(&names, &placed, observer);
        Ok(PlacedProfile {
            followed: self.followed(&run),
            names,
            run,
            placed,
        })
    }

    /// The project's files, and then the installed ones that `run` brings in.
    pub(crate) fn files_for(&self, run: &RunSummary) -> Vec<PathBuf> {
        [self.files.clone(), self.followed(run)].concat()
    }

    fn followed(&self, run: &RunSummary) -> Vec<PathBuf> {
        if self.follows_libraries() {
            self.project.libraries_that_ran(run, &self.files)
        } else {
            Vec::new()
        }
    }

    fn place(
        &self,
        selection: &Selection,
        observer: &impl Observer,
    ) -> Result<PlacedProfile, hotfuse_workspace::Error> {
        let (run, placed) = observer.while_reading(|monitor| {
            info_span!("load").in_scope(|| selection.place(&|run| self.files_for(run), monitor))
        })?;
        let names = self.names_of(&placed);
        notice_choice(&self.project, &run, observer);
        notice_problems(observer, &run.warnings);
        notice_stale_functions(&names, &placed, observer);
        Ok(PlacedProfile {
            followed: self.followed(&run),
            names,
            run,
            placed,
        })
    }

    fn names_of(&self, placed: &Placed) -> Vec<String> {
        let sources = placed.sources.iter();
        sources
            .map(|source| self.spelling(&source.path).display().to_string())
            .collect()
    }

    /// How the user spelled the file at this absolute path.
    fn spelling<'a>(&'a self, path: &'a Path) -> &'a Path {
        // Comparing the names first saves asking the file system about every file.
        let mut namesakes = self
            .files
            .iter()
            .filter(|file| file.file_name() == path.file_name());
        namesakes
            .find(|file| absolute(file) == path)
            .map_or(path, PathBuf::as_path)
    }
}

fn choose_profile(project: &Project) -> Result<Selection, hotfuse_workspace::Error> {
    info_span!("choose profile").in_scope(|| Selection::find(&mut Finder::default(), project))
}

/// Reads the whole of the project's profile, without placing it on source.
pub(crate) fn load_run(
    project: &Project,
    observer: &impl Observer,
) -> Result<Run, hotfuse_workspace::Error> {
    let selection = choose_profile(project)?;
    let run = observer
        .while_reading(|monitor| info_span!("load").in_scope(|| selection.load(monitor)))?;
    notice_choice(project, &run, observer);
    Ok(run)
}

fn notice_choice(project: &Project, run: &RunSummary, observer: &impl Observer) {
    let had_a_choice = run.n_ranks > 1 || run.n_older > 0 || project.settings.profile.is_none();
    if had_a_choice {
        observer.notice(Notice::ChoseProfile {
            path: run.path.clone(),
            description: run.description(),
        });
    }
}

fn notice_stale_functions(files: &[String], placed: &Placed, observer: &impl Observer) {
    for (file, costs) in files.iter().zip(&placed.attribution.files) {
        let names = costs
            .functions
            .iter()
            .filter(|function| function.freshness == Freshness::Stale)
            .map(|function| function.name.clone())
            .collect_vec();
        if !names.is_empty() {
            observer.notice(Notice::StaleFunctions {
                file: file.clone(),
                names,
            });
        }
    }
}

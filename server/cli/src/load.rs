//! What `check` and `hotspots` both begin with: a project, its files, and a profile placed on them.

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use hotfuse_workspace::attribution::Freshness;
use hotfuse_workspace::profile::{Finder, Monitor};
use hotfuse_workspace::{
    Error, Placed, Project, Run, RunSummary, Selection, Settings, absolute, python_files,
};
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;

use crate::output::{Failure, tell};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(300);

pub(crate) struct Workspace {
    pub(crate) project: Project,
    /// As the user spelled them.
    pub(crate) files: Vec<PathBuf>,
    /// No path was named, so a profile brings in the installed code that ran.
    pub(crate) follows_libraries: bool,
}

pub(crate) struct Profiled<R = RunSummary> {
    pub(crate) run: R,
    pub(crate) placed: Placed,
    /// The user's spelling of each of the placed sources.
    pub(crate) paths: Vec<String>,
    /// The installed files that were brought in because they ran, the most expensive first.
    pub(crate) followed: Vec<PathBuf>,
}

impl Workspace {
    pub(crate) fn open(paths: &[PathBuf], overrides: Settings) -> Result<Self, Failure> {
        let named = [overrides.select.clone(), overrides.ignore.clone()]
            .into_iter()
            .flatten()
            .concat();
        let follows_libraries = paths.is_empty();
        let here = [PathBuf::from(".")];
        let paths = if follows_libraries { &here } else { paths };
        let project = Project::around(paths, overrides)?;
        // A settings file may be for a later version; a flag is just mistyped.
        if let Some(name) = project
            .settings
            .rules()
            .unknown_names()
            .find(|name| named.contains(name))
        {
            return Err(Failure::UnknownRule(name.clone()));
        }
        project
            .settings
            .complaints()
            .iter()
            .for_each(|complaint| tell("warning", complaint));
        Ok(Self {
            files: python_files(&project, paths)?,
            project,
            follows_libraries,
        })
    }

    pub(crate) fn load_profile(&self) -> Result<Profiled, Error> {
        self.place(&Selection::find(&mut Finder::default(), &self.project)?)
    }

    /// The profile that is named, or else the newest recording if no path is named either.
    pub(crate) fn load_profile_if_any(&self) -> Result<Option<Profiled>, Error> {
        if self.project.settings.profile.is_some() {
            return self.load_profile().map(Some);
        }
        let newest = self
            .follows_libraries
            .then(|| Selection::newest_recording(&self.project))
            .flatten();
        let placed = newest.transpose()?.map(|selection| self.place(&selection));
        Ok(placed.and_then(|placed| {
            placed
                .inspect_err(|error| tell("warning", format!("{error}; checking without it")))
                .ok()
        }))
    }

    /// Slower, and gives each operator and kernel too.
    pub(crate) fn load_whole_profile(&self) -> Result<Profiled<Run>, Error> {
        let run = load_run(&self.project)?;
        let placed = run.place(run.sources_among(&self.files_for(&run)));
        Ok(Profiled {
            paths: self.spell_and_warn(&run, &placed),
            followed: self.followed(&run),
            run,
            placed,
        })
    }

    /// The checked files, and then the installed ones that `run` brings in.
    pub(crate) fn files_for(&self, run: &RunSummary) -> Vec<PathBuf> {
        [self.files.clone(), self.followed(run)].concat()
    }

    fn followed(&self, run: &RunSummary) -> Vec<PathBuf> {
        if self.follows_libraries {
            self.project.libraries_that_ran(run, &self.files)
        } else {
            Vec::new()
        }
    }

    fn place(&self, selection: &Selection) -> Result<Profiled, Error> {
        let (run, placed) =
            reading(|monitor| selection.place(&|run| self.files_for(run), monitor))?;
        announce(&self.project, &run);
        Ok(Profiled {
            paths: self.spell_and_warn(&run, &placed),
            followed: self.followed(&run),
            run,
            placed,
        })
    }

    fn spell_and_warn(&self, run: &RunSummary, placed: &Placed) -> Vec<String> {
        run.warnings
            .iter()
            .for_each(|warning| tell("warning", warning));
        let spelling = |source: &Path| {
            let is_source = |path: &&PathBuf| {
                path.file_name() == source.file_name() && absolute(path) == source
            };
            self.files
                .iter()
                .find(is_source)
                .map_or(source, PathBuf::as_path)
                .display()
                .to_string()
        };
        let paths: Vec<_> = placed
            .sources
            .iter()
            .map(|source| spelling(&source.path))
            .collect();
        for (path, costs) in paths.iter().zip(&placed.attribution.files) {
            let stale = costs
                .functions
                .iter()
                .filter(|function| function.freshness == Freshness::Stale);
            let names: Vec<_> = stale
                .map(|function| format!("`{}`", function.name))
                .collect();
            if !names.is_empty() {
                let names = names.join(", ");
                tell(
                    "warning",
                    format!(
                        "{path}: the profile is stale for {names}: the code has changed, so only the whole function has a figure"
                    ),
                );
            }
        }
        paths
    }
}

pub(crate) fn load_run(project: &Project) -> Result<Run, Error> {
    let selection = Selection::find(&mut Finder::default(), project)?;
    reading(|monitor| selection.load(monitor)).inspect(|run| announce(project, run))
}

pub(crate) fn reading<T>(read: impl FnOnce(&Monitor) -> T) -> T {
    let monitor = Monitor::default();
    with_progress("reading the profile", &monitor, || read(&monitor))
}

/// Says which profile was taken, if there was a choice.
fn announce(project: &Project, run: &RunSummary) {
    if run.n_ranks > 1 || run.n_older > 0 || project.settings.profile.is_none() {
        tell(
            "note",
            format!("reading {} ({})", run.path.display(), run.description()),
        );
    }
}

/// The bar shows only on a terminal, and only once the work has taken a moment.
pub(crate) fn with_progress<T>(label: &str, monitor: &Monitor, work: impl FnOnce() -> T) -> T {
    let (done, is_done) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let style = ProgressStyle::with_template(&format!("{label} {{wide_bar}} {{pos}}%"));
            let bar = ProgressBar::new(100)
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
            while is_done.recv_timeout(PROGRESS_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                bar.set_position(monitor.percent().into());
            }
            bar.finish_and_clear();
        });
        let _hang_up = done;
        work()
    })
}

/// Ctrl-C then cancels the work instead of ending the process, so that what it has staged is removed.
pub(crate) fn interruptible() -> Arc<Monitor> {
    let monitor = Arc::new(Monitor::default());
    let cancelled = monitor.clone();
    // Without a handler, a job's processes still end with ours, and only a hidden folder is left.
    let _ = ctrlc::set_handler(move || cancelled.cancel());
    monitor
}

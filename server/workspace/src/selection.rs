//! Chooses among the recordings at a path, and loads the chosen one.

use std::path::{Path, PathBuf};

use hotfuse_attribution::Ledger;
use hotfuse_diagnosis::RankSummary;
use hotfuse_profile::{Cause, Finder, Monitor, Profile, Recording, Step};
use itertools::Itertools;

use crate::cache::Entry;
use crate::error::Error;
use crate::manifest::Manifest;
use crate::placed::Placed;
use crate::project::Project;
use crate::ranks;
use crate::run::{Run, RunSummary};

/// One run, with one recording for each of its ranks. Two selections are equal only while their
/// files are unchanged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection {
    recordings: Vec<Recording>,
    step: Option<u64>,
    /// How many older recordings were passed over.
    n_older: usize,
    /// The root of the project.
    root: PathBuf,
}

impl Selection {
    /// The profile that the settings name, or else the newest in the project.
    pub fn find(finder: &mut Finder, project: &Project) -> Result<Self, Error> {
        Self::among(&finder.find(project.profile_path())?, project)
    }

    /// Like [`Self::find`], but gives `None` for a project that names no profile and has none.
    pub fn discover(finder: &mut Finder, project: &Project) -> Option<Result<Self, Error>> {
        match finder.find(project.profile_path()) {
            Ok(found) => Some(Self::among(&found, project)),
            Err(error)
                if project.settings.profile.is_none()
                    && matches!(error.cause, Cause::NoneFound | Cause::Missing) =>
            {
                None
            }
            Err(error) => Some(Err(error.into())),
        }
    }

    /// The newest run at `path`.
    pub fn newest_at(path: &Path, project: &Project) -> Result<Self, Error> {
        Self::among(&Finder::default().find(path)?, project)
    }

    /// Every run at `path`, the newest first.
    pub fn all_at(path: &Path, project: &Project) -> Result<Vec<Self>, Error> {
        let mut found = Finder::default().find(path)?;
        let mut all = Vec::new();
        while !found.is_empty() {
            let newest = found[0].clone();
            all.push(Self {
                n_older: 0,
                ..Self::among(&found, project)?
            });
            let taken = &all[all.len() - 1].recordings;
            found.retain(|other| *other != newest && other.is_readable() && !taken.contains(other));
        }
        Ok(all)
    }

    fn among(found: &[Recording], project: &Project) -> Result<Self, Error> {
        let path = project.profile_path();
        let settings = &project.settings;
        let mut recordings = ranks::of_newest_run(found);
        let n_older = found
            .iter()
            .filter(|recording| recording.is_readable() && !recordings.contains(recording))
            .count();
        if let Some(rank) = settings.rank {
            let ranks = recordings
                .iter()
                .map(|recording| recording.rank.unwrap_or(0))
                .join(", ");
            recordings.retain(|recording| recording.rank.unwrap_or(0) == rank);
            if recordings.is_empty() {
                return Err(Error::new(
                    path,
                    format!("the profile has no rank {rank}"),
                    format!("choose one of: {ranks}"),
                ));
            }
        }
        Ok(Self {
            recordings,
            step: settings.step,
            n_older,
            root: project.root.clone(),
        })
    }

    /// The newest run that `hotfuse record` made in its usual folder.
    pub fn newest_recording(project: &Project) -> Option<Result<Self, Error>> {
        let found = Finder::default().find(&project.recordings_folder()).ok()?;
        Some(Self::among(&found, project))
    }

    /// The ranks that the run has, in ascending order.
    pub fn ranks(&self) -> Vec<u32> {
        self.recordings
            .iter()
            .map(|recording| recording.rank.unwrap_or(0))
            .collect()
    }

    /// Drops all other ranks. A run that lacks this rank stays as it is.
    pub fn only_rank(mut self, rank: u32) -> Self {
        if self.ranks().contains(&rank) {
            self.recordings
                .retain(|recording| recording.rank.unwrap_or(0) == rank);
        }
        self
    }

    /// The path of the first rank's recording.
    pub fn path(&self) -> &Path {
        &self.recordings[0].path
    }

    /// Reads every rank, and keeps the one with the most compute time. The other ranks spend the
    /// difference waiting for that one.
    pub fn load(&self, monitor: &Monitor) -> Result<Run, Error> {
        for recording in &self.recordings {
            monitor.expect(recording.n_bytes);
        }
        let (manifest, entry) = self.manifest_and_entry();
        let mut slowest = None::<(&Recording, Profile, Ledger)>;
        let mut ranks = Vec::new();
        let mut errors = Vec::new();
        for recording in &self.recordings {
            match self.load_rank(recording, monitor) {
                Ok((profile, ledger)) => {
                    ranks.push(RankSummary::new(&profile, &ledger));
                    if slowest.as_ref().is_none_or(|(.., slowest)| {
                        ledger.totals.whole.compute() > slowest.totals.whole.compute()
                    }) {
                        slowest = Some((recording, profile, ledger));
                    }
                }
                Err(error) if monitor.is_cancelled() => return Err(error),
                Err(error) => errors.push(error),
            }
        }
        let Some((recording, mut profile, ledger)) = slowest else {
            return Err(errors.swap_remove(0));
        };
        profile.warnings.extend(
            errors
                .iter()
                .map(|error| format!("{error}; this rank was left out")),
        );
        profile.has_unread_files |= !errors.is_empty();
        let manifest = manifest.transpose().unwrap_or_else(|error| {
            profile
                .warnings
                .push(format!("{error}; the sources saved with it are not used"));
            None
        });
        if let Some(manifest) = &manifest {
            manifest.complete(&mut profile);
        }
        let summary = RunSummary {
            step: self.step,
            n_older: self.n_older,
            ..RunSummary::new(recording.path.clone(), &profile, &ledger, &ranks)
        };
        let entry = entry.filter(|_| !profile.has_unread_files);
        Ok(Run {
            outline: summary.with(manifest, entry, &self.root),
            profile,
            ledger,
        })
    }

    /// Places the run on the files that `files_for` gives. If the cache has that result already,
    /// the profile itself is not read.
    pub fn place(
        &self,
        files_for: &dyn Fn(&RunSummary) -> Vec<PathBuf>,
        monitor: &Monitor,
    ) -> Result<(RunSummary, Placed), Error> {
        let (manifest, entry) = self.manifest_and_entry();
        let known = entry.as_ref().and_then(Entry::read::<RunSummary>);
        let known =
            known.map(|summary| summary.with(manifest.and_then(Result::ok), entry, &self.root));
        let sources = known
            .as_ref()
            .map(|summary| summary.sources_among(&files_for(summary)));
        if let Some((summary, sources)) = known.zip(sources.as_ref())
            && let Some(placed) = summary.recall(sources.clone())
        {
            return Ok((summary, placed));
        }
        let run = self.load(monitor)?;
        let store = || {
            if let Some(entry) = &run.entry {
                entry.write(&run.outline);
            }
        };
        let sources = sources.unwrap_or_else(|| run.sources_among(&files_for(&run)));
        let (placed, ()) = rayon::join(|| run.place_and_store(sources), store);
        Ok((run.outline, placed))
    }

    /// The run's manifest, if it has one, and the cache entry for the run's summary.
    fn manifest_and_entry(&self) -> (Option<Result<Manifest, Error>>, Option<Entry>) {
        let manifest = Manifest::around(self.path());
        let state = (self.n_older, format!("{manifest:?}"));
        (
            manifest,
            Entry::of(&self.recordings).map(|entry| entry.derived(("outline", self.step), state)),
        )
    }

    fn load_rank(
        &self,
        recording: &Recording,
        monitor: &Monitor,
    ) -> Result<(Profile, Ledger), Error> {
        let entry = Entry::of(std::slice::from_ref(recording));
        let (profile, entry) = match entry.as_ref().and_then(Entry::read::<Profile>) {
            Some(profile) => {
                monitor.advance(recording.n_bytes as usize);
                (profile, None)
            }
            None => (recording.load(monitor)?, entry),
        };
        let step = self
            .step
            .map(|number| find_step(&profile, number, &recording.path))
            .transpose()?;
        let store = || {
            if let Some(entry) = entry
                && !profile.has_unread_files
            {
                entry.write(&profile);
            }
        };
        let (ledger, ()) = rayon::join(|| Ledger::new(&profile, step), store);
        Ok((profile, ledger))
    }
}

/// The step with this number, or an error that lists the steps of the profile at `path`.
fn find_step(profile: &Profile, number: u64, path: &Path) -> Result<Step, Error> {
    if let Some(step) = profile.steps.iter().find(|step| step.number == number) {
        return Ok(*step);
    }
    let remedy = if profile.steps.is_empty() {
        "it marks no steps, so leave the step unset".to_owned()
    } else {
        let numbers = profile.steps.iter().map(|step| step.number).join(", ");
        format!("choose one of: {numbers}")
    };
    Err(Error::new(
        path,
        format!("the profile has no step {number}"),
        remedy,
    ))
}

//! Notices changes on disk: a new profile, edited sources, and new verdicts.
//!
//! All of this polls. Not every editor watches files for a server, and profiles often arrive on
//! network mounts, where the kernel sends no events. A poll is cheap because it reads only the
//! modification times of folders, sources and profiles. Now and then a *sweep* looks at everything,
//! for the changes that those times do not show.

use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use hotfuse_profile::{Finder, Monitor};
use hotfuse_workspace::{OpenCosts, Selection, SourceStamps, verdicts_changed_at};

use super::document::open_modules;
use super::{Document, Snapshot};
use crate::Error;

/// The shortest time between two polls.
pub const MIN_PAUSE: Duration = Duration::from_millis(700);
/// The pause after a poll is this many times as long as the poll, so polling takes 0.4% of a core.
const POLL_FACTOR: u32 = 250;
/// The time between sweeps is this many times as long as a sweep.
const SWEEP_FACTOR: u32 = 2000;
/// While sources keep changing, the pause is this many times as long as reading them again.
const REFRESH_FACTOR: u32 = 20;

/// Looks for the profile that a folder's settings ask for.
#[derive(Default)]
pub struct ProfileSearch {
    finder: Finder,
    pace: Pace,
    /// What the last poll found. `None` before the first poll with the current settings.
    seen: Option<SearchResult>,
    /// What was last handed out to be loaded.
    reported: Option<SearchResult>,
}

/// The outcome of one search. Two results are equal only while the profile's files are unchanged.
type SearchResult = Result<Option<Selection>, hotfuse_workspace::Error>;

/// What a search found.
pub enum Discovery {
    /// The settings name no profile, and the folder has none.
    Nothing,
    Profile(ChosenProfile),
    /// The settings name a profile, a rank or a file that cannot be used.
    Unusable(Error),
}

/// A profile on disk that is ready to be loaded.
pub struct ChosenProfile(Selection);

impl ProfileSearch {
    /// Returns what the search found, if the result is new and has stopped changing. A profiler
    /// takes a while to write its files, so two polls in a row must agree.
    pub fn poll(&mut self, snapshot: &Snapshot) -> Option<Discovery> {
        let is_sweep = self.pace.is_sweep_due();
        if is_sweep {
            self.finder.forget_folders();
        }
        let started = Instant::now();
        let found = Selection::discover(&mut self.finder, &snapshot.project).transpose();
        if is_sweep {
            self.pace.note_sweep(started.elapsed());
        }
        self.pace.note_poll(started.elapsed());

        let before = self.seen.replace(found.clone());
        let is_settled = before.is_none_or(|before| before == found);
        if !is_settled || self.reported.as_ref() == Some(&found) {
            return None;
        }
        self.reported = Some(found.clone());
        Some(match found {
            Ok(None) => Discovery::Nothing,
            Ok(Some(selection)) => Discovery::Profile(ChosenProfile(selection)),
            Err(error) => Discovery::Unusable(with_short_path(error, snapshot.root())),
        })
    }

    /// Makes the next poll trust its result, without waiting for a second poll to agree.
    pub fn note_new_settings(&mut self) {
        self.seen = None;
    }

    /// Makes the next poll look everywhere, and report what it finds even if that is not new.
    pub fn start_over(&mut self) {
        self.finder.forget_folders();
        self.seen = None;
        self.reported = None;
    }

    /// How long to wait before the next poll.
    pub fn pause(&self) -> Duration {
        if self.seen == self.reported {
            self.pace.pause()
        } else {
            MIN_PAUSE
        }
    }
}

impl ChosenProfile {
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// The name of the profile's file or folder.
    pub fn name(&self) -> String {
        self.0
            .path()
            .file_name()
            .unwrap_or_default()
            .display()
            .to_string()
    }

    /// Reads the profile, and returns a copy of `snapshot` that has this profile.
    pub fn load(&self, snapshot: &Snapshot, monitor: &Monitor) -> Result<Snapshot, Error> {
        let run = self.0.load(monitor);
        match run.and_then(|run| OpenCosts::new(&snapshot.project, run)) {
            Ok(costs) => Ok(snapshot.with_costs(Some(costs))),
            Err(error) => Err(with_short_path(error, snapshot.root())),
        }
    }
}

/// Makes the error's path relative to `root`, if the path lies under `root`.
fn with_short_path(mut error: hotfuse_workspace::Error, root: &Path) -> Error {
    if error.path != root
        && let Ok(short) = error.path.strip_prefix(root)
    {
        error.path = short.to_owned();
    }
    error.into()
}

/// Keeps the model of a folder's project current.
#[derive(Default)]
pub struct ModelWatch {
    pace: Pace,
    /// The inputs that the model was last read from. `None` if the next poll must read the sources
    /// again.
    inputs: Option<ModelInputs>,
    /// How long the last poll spent on reading the sources again.
    refresh_time: Duration,
}

struct ModelInputs {
    snapshot: Weak<Snapshot>,
    documents: Vec<Weak<Document>>,
    stamps: SourceStamps,
}

impl ModelWatch {
    /// Reads the sources again if any may have changed, and says whether the model changed.
    pub fn poll(&mut self, snapshot: &Arc<Snapshot>, documents: &[Arc<Document>]) -> bool {
        let is_first = self.pace.next_sweep.is_none();
        let is_sweep = self.pace.is_sweep_due();
        let started = Instant::now();
        let unchanged = self
            .inputs
            .take()
            .filter(|inputs| !is_sweep && inputs.stamps.are_current());
        self.pace.note_poll(started.elapsed());
        self.refresh_time = Duration::ZERO;
        if unchanged
            .as_ref()
            .is_some_and(|inputs| inputs.are_of(snapshot, documents))
        {
            self.inputs = unchanged;
            return false;
        }

        // The sources' stamps are taken before the refresh, so that the next poll notices a file
        // that changes during the refresh.
        let started = Instant::now();
        let stamps = match unchanged {
            Some(inputs) => inputs.stamps,
            None => SourceStamps::take(snapshot.root(), &snapshot.checker.model),
        };
        let has_changed = snapshot.refresh_model(&open_modules(documents));
        if is_sweep {
            self.pace.note_sweep(started.elapsed());
        }
        // The first refresh parses every file, so its duration does not predict the duration of
        // later refreshes.
        if !is_first {
            self.refresh_time = started.elapsed();
        }
        // A changed model may have library files that the stamps do not cover yet, so the inputs
        // are remembered only if the model is unchanged.
        if !has_changed {
            self.inputs = Some(ModelInputs {
                snapshot: Arc::downgrade(snapshot),
                documents: documents.iter().map(Arc::downgrade).collect(),
                stamps,
            });
        }
        has_changed
    }

    /// How long to wait before the next poll.
    pub fn pause(&self) -> Duration {
        self.pace.pause().max(self.refresh_time * REFRESH_FACTOR)
    }
}

impl ModelInputs {
    fn are_of(&self, snapshot: &Arc<Snapshot>, documents: &[Arc<Document>]) -> bool {
        let known = self.documents.iter().map(Weak::as_ptr);
        self.snapshot.as_ptr() == Arc::as_ptr(snapshot)
            && known.eq(documents.iter().map(Arc::as_ptr))
    }
}

/// Notices when `verify` stores verdicts, which it may do from a terminal.
#[derive(Default)]
pub struct VerdictWatch(Option<SystemTime>);

impl VerdictWatch {
    /// Whether the verdicts have changed since the last poll.
    pub fn poll(&mut self, root: &Path) -> bool {
        let changed_at = verdicts_changed_at(root);
        std::mem::replace(&mut self.0, changed_at) != changed_at
    }
}

/// Spaces polls and sweeps so that they take a fixed share of the time, however large the folder.
#[derive(Default)]
struct Pace {
    /// How long the last few polls took.
    recent_polls: [Duration; 4],
    next_sweep: Option<Instant>,
}

impl Pace {
    fn note_poll(&mut self, time: Duration) {
        self.recent_polls.rotate_right(1);
        self.recent_polls[0] = time;
    }

    fn note_sweep(&mut self, time: Duration) {
        self.next_sweep = Some(Instant::now() + time * SWEEP_FACTOR);
    }

    fn is_sweep_due(&self) -> bool {
        self.next_sweep.is_none_or(|due| due <= Instant::now())
    }

    /// How long to wait before the next poll. The pause is based on the quickest recent poll, so
    /// that a single slow poll, which had folders to list, does not delay the next poll.
    fn pause(&self) -> Duration {
        let quickest = self.recent_polls.into_iter().min().unwrap_or_default();
        MIN_PAUSE.max(quickest * POLL_FACTOR)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lasting_slowness_lengthens_the_pause() {
        let slow = Duration::from_secs(3);
        let mut pace = Pace::default();
        for time in [slow, Duration::from_millis(1), slow, slow, slow] {
            pace.note_poll(time);
            assert_eq!(pace.pause(), MIN_PAUSE);
        }
        pace.note_poll(slow);
        assert_eq!(pace.pause(), slow * POLL_FACTOR);
    }
}

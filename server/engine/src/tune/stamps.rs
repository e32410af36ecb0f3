//! Notices an edit of the script during a tuning. Runs from before and after one cannot be compared.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use hotfuse_workspace::OWN_FOLDER;

use crate::error::Error;

/// When each of the project's files that the script imports was last changed.
pub(super) struct Stamps<'a> {
    root: &'a Path,
    times: Vec<(&'a Path, SystemTime)>,
}

impl<'a> Stamps<'a> {
    pub(super) fn take(root: &'a Path, imported_files: &'a [PathBuf]) -> Self {
        let own_folder = root.join(OWN_FOLDER);
        let times = imported_files
            .iter()
            .filter(|path| path.starts_with(root) && !path.starts_with(&own_folder))
            .filter_map(|path| Some((path.as_path(), modified(path)?)));
        Self {
            root,
            times: times.collect(),
        }
    }

    pub(super) fn require_unchanged(&self) -> Result<(), Error> {
        for &(path, time) in &self.times {
            if modified(path) != Some(time) {
                let name = path.strip_prefix(self.root).unwrap_or(path);
                return Err(Error::ChangedWhileTuning(name.display().to_string()));
            }
        }
        Ok(())
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}

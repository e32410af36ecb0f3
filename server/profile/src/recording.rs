//! The files of one rank's profile.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::ascend::{self, Export};
use crate::compiler;
use crate::details::Counters;
use crate::error::{Cause, Error};
use crate::kineto;
use crate::model::Profile;
use crate::monitor::Monitor;
use crate::trace::Trace;
use crate::tree;

/// A profile on disk. Two `Recording`s of one profile are equal only while the profile's files are
/// unchanged.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Recording {
    /// The path to show for the profile: the trace, or torch_npu's folder.
    pub path: PathBuf,
    pub rank: Option<u32>,
    /// How many ranks the run had, if the file records that number.
    pub world_size: Option<u32>,
    pub modified: SystemTime,
    pub n_bytes: u64,
    pub(crate) contents: Contents,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Contents {
    Trace,
    Ascend(Box<Export>),
    Unanalysed,
}

impl Recording {
    pub(crate) fn new(path: &Path, rank: Option<u32>, contents: Contents) -> Self {
        let files = match &contents {
            Contents::Ascend(export) => export.files().collect(),
            _ => vec![path],
        };
        let metadata: Vec<_> = files
            .iter()
            .filter_map(|file| fs::metadata(file).ok())
            .collect();
        Self {
            path: path.to_owned(),
            rank,
            world_size: None,
            modified: metadata
                .iter()
                .filter_map(|file| file.modified().ok())
                .max()
                .unwrap_or(SystemTime::UNIX_EPOCH),
            n_bytes: metadata.iter().map(fs::Metadata::len).sum(),
            contents,
        }
    }

    /// Whether the recording can be loaded. An Ascend profile that holds only raw data cannot, and
    /// must be analysed first.
    pub fn is_readable(&self) -> bool {
        self.contents != Contents::Unanalysed
    }

    /// Every file that [`Self::load`] may read, including files that do not exist yet.
    pub fn inputs(&self) -> Vec<PathBuf> {
        let own = match &self.contents {
            Contents::Ascend(export) => export
                .files()
                .map(Path::to_owned)
                .chain(export.side_files())
                .collect(),
            _ => vec![self.path.clone()],
        };
        [own, compiler::logs_beside(&self.path)].concat()
    }

    pub fn load(&self, monitor: &Monitor) -> Result<Profile, Error> {
        let mut profile = match &self.contents {
            Contents::Trace => {
                let trace = Trace::read(&self.path, monitor)?;
                if trace.is_ascend {
                    ascend::with_trace(trace, &[], monitor)?
                } else {
                    kineto::assemble(trace)
                }
            }
            Contents::Ascend(export) => export.load(monitor)?,
            Contents::Unanalysed => return Err(Cause::Unanalysed.at(&self.path)),
        };
        if profile.tasks.is_empty() && profile.spans.is_empty() {
            return Err(Cause::NothingRecorded.at(&self.path));
        }
        if tree::is_too_deep(&profile.spans) {
            return Err(Cause::TooDeep.at(&self.path));
        }
        profile.rank = profile.rank.or(self.rank);
        compiler::look_inside(&mut profile, &self.path);
        for (details, task) in profile.details.iter_mut().zip(&profile.tasks) {
            if !details.counters.are_possible(task.duration) {
                details.counters = Counters::UNKNOWN;
            }
        }
        Ok(profile)
    }
}

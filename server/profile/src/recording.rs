//! The files of one rank's profile.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::ascend::{self, Info};
use crate::error::{Cause, Error};
use crate::kineto;
use crate::model::Profile;
use crate::monitor::Monitor;
use crate::trace::Trace;

/// A profile on disk. Two are equal only while its files are unchanged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recording {
    /// What to call it: the trace, or torch_npu's folder.
    pub path: PathBuf,
    pub rank: Option<u32>,
    pub modified: SystemTime,
    pub n_bytes: u64,
    contents: Contents,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Contents {
    Trace,
    AscendText { table: Option<PathBuf>, trace: Option<PathBuf>, info: Info },
    Unanalysed,
    UnreadExport,
}

impl Recording {
    pub(crate) fn new(path: &Path, rank: Option<u32>, contents: Contents) -> Self {
        let files = match &contents {
            Contents::AscendText { table, trace, .. } => {
                table.iter().chain(trace).map(PathBuf::as_path).collect()
            }
            _ => vec![path],
        };
        let metadata: Vec<_> = files.iter().filter_map(|file| fs::metadata(file).ok()).collect();
        Self {
            path: path.to_owned(),
            rank,
            modified: metadata
                .iter()
                .filter_map(|file| file.modified().ok())
                .max()
                .unwrap_or(SystemTime::UNIX_EPOCH),
            n_bytes: metadata.iter().map(fs::Metadata::len).sum(),
            contents,
        }
    }

    /// False for what is recognisably a profile but can only give an error.
    pub fn is_readable(&self) -> bool {
        matches!(self.contents, Contents::Trace | Contents::AscendText { .. })
    }

    pub fn load(&self, monitor: &Monitor) -> Result<Profile, Error> {
        let mut profile = match &self.contents {
            Contents::Trace => match Trace::read(&self.path, monitor)? {
                trace if trace.is_ascend => ascend::assemble(trace, None, monitor)?,
                trace => kineto::assemble(trace),
            },
            Contents::AscendText { table, trace, info } => {
                let mut profile = load_ascend_text(table.as_deref(), trace.as_deref(), monitor)?;
                profile.versions.torch_npu.clone_from(&info.torch_npu_version);
                profile
            }
            Contents::Unanalysed => return Err(Cause::Unanalysed.at(&self.path)),
            Contents::UnreadExport => return Err(Cause::UnreadExport.at(&self.path)),
        };
        if profile.tasks.is_empty() && profile.spans.is_empty() {
            return Err(Cause::NothingRecorded.at(&self.path));
        }
        profile.rank = profile.rank.or(self.rank);
        Ok(profile)
    }
}

fn load_ascend_text(table: Option<&Path>, trace: Option<&Path>, monitor: &Monitor) -> Result<Profile, Error> {
    match trace.map(|path| Trace::read(path, monitor)).transpose() {
        Ok(trace) => ascend::assemble(trace.unwrap_or_default(), table, monitor),
        // The table alone still gives the kernels.
        Err(error) if table.is_some() && !matches!(error.cause, Cause::Cancelled) => {
            let mut profile = ascend::assemble(Trace::default(), table, monitor)?;
            profile.warnings.push(format!("{error}; only the kernels were read"));
            Ok(profile)
        }
        Err(error) => Err(error),
    }
}

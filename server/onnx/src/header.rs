//! The few facts about a model file that decide whether the file may be replaced.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::error::Error;
use crate::model::{Model, parse_message, read_file};
use crate::proto::{self, Entry};

/// The metadata key under which a model lists the lossy passes that changed it or any model that it
/// was made from.
const LOSSY: &str = "hotfuse.lossy";

/// What a model file says about lossy passes and external data. Unlike a [`Model`], a header can be
/// read even if the graph is invalid or its data is missing.
pub(crate) struct Header {
    pub(crate) is_lossy: bool,
    /// The paths of the external data files that the model names. The files need not exist.
    pub(crate) data_files: Vec<PathBuf>,
}

impl Header {
    pub(crate) fn read(path: &Path) -> Result<Self, Error> {
        let mut message = parse_message(&read_file(path)?)?;
        let folder = path.parent().unwrap_or(path);
        let mut data_files = Vec::new();
        message.visit_tensors(&mut |tensor| {
            if let Some(location) = Entry::find(&tensor.external, "location") {
                data_files.push(folder.join(location));
            }
            Ok(())
        })?;
        Ok(Self {
            is_lossy: is_lossy(&message),
            data_files: data_files.into_iter().unique().collect(),
        })
    }
}

impl Model {
    /// Whether a lossy pass has changed the model, now or before it was saved and loaded.
    pub fn is_lossy(&self) -> bool {
        is_lossy(&self.shell)
    }

    pub(crate) fn mark_lossy(&mut self, pass: &str) {
        let earlier = Entry::find(&self.shell.metadata, LOSSY).unwrap_or_default();
        let passes = earlier
            .split_terminator(',')
            .chain([pass])
            .unique()
            .join(",");
        self.shell.metadata.retain(|entry| entry.key() != LOSSY);
        self.shell.metadata.push(Entry::of(LOSSY, passes));
    }
}

fn is_lossy(message: &proto::Model) -> bool {
    Entry::find(&message.metadata, LOSSY).is_some()
}

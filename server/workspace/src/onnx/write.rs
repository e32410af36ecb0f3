//! Writes a tuned model whole or not at all.

use std::fs;
use std::path::Path;

use hotfuse_graph::Model;
use hotfuse_profile::Monitor;
use itertools::Itertools;
use tempfile::TempDir;

use crate::error::Error;
use crate::onnx::verify::{Verification, verify};
use crate::onnx::{Tuning, Watching, failure_of};
use crate::project::Project;
use crate::walk::absolute;

impl Tuning {
    pub fn write(&self, out: &Path, monitor: &Monitor) -> Result<(), Error> {
        self.publish(&self.stage(Some(out), monitor)?, out, monitor)
    }

    /// Compares the two models, and writes the tuned one to `out` unless they differ.
    pub fn verify(
        &self,
        project: &Project,
        out: Option<&Path>,
        monitor: &Monitor,
    ) -> Result<Verification, Error> {
        let folder = self.stage(out, monitor)?;
        monitor.describe("comparing the outputs");
        let verification = verify(project, &absolute(&self.path), &staged(&folder, out), monitor);
        self.require_wanted(monitor)?;
        if let Some(out) = out.filter(|_| !verification.differs()) {
            self.publish(&folder, out, monitor)?;
        }
        Ok(verification)
    }

    /// The lossy passes that changed something.
    pub fn lossy_passes(&self) -> Vec<&'static str> {
        let applied = self.items.iter().filter(|item| item.ran && !item.changes.is_empty());
        applied.filter(|item| item.pass.is_lossy).map(|item| item.pass.name).collect()
    }

    /// Saves into a hidden folder beside `out`, so that a rename can finish the job.
    fn stage(&self, out: Option<&Path>, monitor: &Monitor) -> Result<TempDir, Error> {
        self.after.require_data().map_err(failure_of(&self.path))?;
        out.map_or(Ok(()), |out| self.require_separate(out))?;
        let parent = out
            .and_then(|out| Some(std::path::absolute(out).ok()?.parent()?.to_owned()))
            .unwrap_or_else(std::env::temp_dir);
        let shown = out.unwrap_or(&parent);
        let folder = tempfile::Builder::new()
            .prefix(".hotfuse-")
            .tempdir_in(&parent)
            .map_err(|error| unwritable(shown, &error))?;
        monitor.describe("writing the model");
        self.after.save(&staged(&folder, out), &Watching(monitor)).map_err(failure_of(shown))?;
        monitor.advance(1);
        Ok(folder)
    }

    fn require_separate(&self, out: &Path) -> Result<(), Error> {
        let inputs = self.before.data_files().cloned().chain([absolute(&self.path)]).collect_vec();
        let cause = match [absolute(out), absolute(&Model::data_path(out))] {
            outputs if outputs.iter().any(|path| inputs.contains(path)) => "it would overwrite the input",
            outputs if outputs.iter().any(|path| path.exists() && !path.is_file()) => {
                "it, or its data, is not a file"
            }
            _ => return Ok(()),
        };
        Err(Error::new(out, cause, "name another file for the output"))
    }

    fn require_wanted(&self, monitor: &Monitor) -> Result<(), Error> {
        if monitor.is_cancelled() {
            return Err(failure_of(&self.path)(hotfuse_graph::Error::cancelled()));
        }
        Ok(())
    }

    fn publish(&self, folder: &TempDir, out: &Path, monitor: &Monitor) -> Result<(), Error> {
        self.require_wanted(monitor)?;
        let model = staged(folder, Some(out));
        if Model::data_path(&model).exists() {
            // An older model must not be left to read the new data.
            let _ = fs::remove_file(out);
            fs::rename(Model::data_path(&model), Model::data_path(out))
                .map_err(|error| unwritable(out, &error))?;
        }
        fs::rename(model, out).map_err(|error| unwritable(out, &error))
    }
}

/// It has the final name already, since the model records its data file's.
fn staged(folder: &TempDir, out: Option<&Path>) -> std::path::PathBuf {
    folder.path().join(out.and_then(Path::file_name).unwrap_or("tuned.onnx".as_ref()))
}

fn unwritable(path: &Path, error: &std::io::Error) -> Error {
    Error::new(
        path,
        format!("cannot be written: {}", error.kind()),
        "check that its folder exists and is writable",
    )
}

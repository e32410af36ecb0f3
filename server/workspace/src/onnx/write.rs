//! Writes a tuned model whole or not at all.

use std::fs;
use std::path::Path;

use hotfuse_onnx::Model;
use hotfuse_profile::Monitor;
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
        let verification = verify(
            project,
            &absolute(&self.path),
            &staged(&folder, out),
            monitor,
        );
        self.require_wanted(monitor)?;
        if let Some(out) = out.filter(|_| !verification.differs()) {
            self.publish(&folder, out, monitor)?;
        }
        Ok(verification)
    }

    /// The lossy passes that changed something.
    pub fn lossy_passes(&self) -> Vec<&'static str> {
        let applied = self
            .items
            .iter()
            .filter(|item| item.ran && !item.changes.is_empty());
        applied
            .filter(|item| item.pass.is_lossy)
            .map(|item| item.pass.name)
            .collect()
    }

    /// Saves into a hidden folder beside `out`, so that a rename can finish the job.
    fn stage(&self, out: Option<&Path>, monitor: &Monitor) -> Result<TempDir, Error> {
        self.after.require_data().map_err(failure_of(&self.path))?;
        out.map_or(Ok(()), |out| self.check_model_destination(out))?;
        let parent = out
            .and_then(|out| Some(std::path::absolute(out).ok()?.parent()?.to_owned()))
            .unwrap_or_else(std::env::temp_dir);
        let shown = out.unwrap_or(&parent);
        let folder = tempfile::Builder::new()
            .prefix(".hotfuse-")
            .tempdir_in(&parent)
            .map_err(|error| unwritable(shown, &error))?;
        monitor.describe("writing the model");
        self.after
            .save(&staged(&folder, out), &Watching(monitor))
            .map_err(failure_of(shown))?;
        monitor.advance(1);
        Ok(folder)
    }

    fn require_wanted(&self, monitor: &Monitor) -> Result<(), Error> {
        if monitor.is_cancelled() {
            return Err(failure_of(&self.path)(hotfuse_onnx::Error::cancelled()));
        }
        Ok(())
    }

    fn publish(&self, folder: &TempDir, out: &Path, monitor: &Monitor) -> Result<(), Error> {
        self.require_wanted(monitor)?;
        // Verifying takes long enough for another file to have appeared.
        self.check_model_destination(out)?;
        let model = staged(folder, Some(out));
        let data = Model::data_path(&model);
        let failed = |error| unwritable(out, &error);
        copy_permissions(out, &model).map_err(failed)?;
        if data.exists() {
            self.check_data_destination(out)?;
            copy_permissions(&Model::data_path(out), &data).map_err(failed)?;
            // An older model must not be left to read the new data.
            if out.exists() {
                fs::remove_file(out).map_err(failed)?;
            }
            fs::rename(data, Model::data_path(out)).map_err(failed)?;
        }
        fs::rename(model, out).map_err(failed)
    }
}

/// A private model stays private when it is replaced.
fn copy_permissions(older: &Path, newer: &Path) -> std::io::Result<()> {
    match older.metadata() {
        Ok(file) => fs::set_permissions(newer, file.permissions()),
        Err(_) => Ok(()),
    }
}

/// It has the final name already, since the model records its data file's.
fn staged(folder: &TempDir, out: Option<&Path>) -> std::path::PathBuf {
    folder.path().join(
        out.and_then(Path::file_name)
            .unwrap_or("tuned.onnx".as_ref()),
    )
}

fn unwritable(path: &Path, error: &std::io::Error) -> Error {
    Error::new(
        path,
        format!("cannot be written: {}", error.kind()),
        "check that its folder exists and is writable",
    )
}

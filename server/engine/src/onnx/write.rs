//! Verifies a tuned model, decides whether it may be written, and writes it whole or not at all.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use hotfuse_experiment::onnx::{OutputComparison, compare_outputs};
use hotfuse_onnx::{Model, Tuning};
use hotfuse_profile::Monitor;
use hotfuse_workspace::{Error, absolute, atomic};
use tempfile::TempDir;

use crate::onnx::{ModelFile, TuneOptions, Watching, in_file};

/// Where the tuned model goes.
pub enum Destination {
    /// The model is not written, because this is a dry run.
    Nowhere,
    At(PathBuf),
    /// `NAME.tuned.onnx` beside the model, or `NAME.lossy.onnx` if the result is lossy.
    BesideModel,
}

/// What is known about the outputs of the tuned model.
pub enum Verification {
    NotRequested,
    /// The two models were compared, and no lossy pass can be the cause of a difference.
    Compared(OutputComparison),
    /// The outputs differ after lossy passes, so the model was tuned and compared again without the
    /// lossy passes. The second comparison tells whether the lossy passes are the only cause.
    DiffersAfterLossyPasses {
        reason: String,
        passes: Vec<&'static str>,
        without: OutputComparison,
    },
}

impl Verification {
    /// How the outputs of the tuned model differ, if they do.
    pub fn difference(&self) -> Option<&str> {
        match self {
            Self::Compared(OutputComparison::Different { reason })
            | Self::DiffersAfterLossyPasses { reason, .. } => Some(reason),
            Self::NotRequested | Self::Compared(_) => None,
        }
    }

    /// Whether the outputs differ, and are equal without the lossy passes.
    pub fn differs_only_by_lossy_passes(&self) -> bool {
        matches!(
            self,
            Self::DiffersAfterLossyPasses {
                without: OutputComparison::Equal { .. },
                ..
            }
        )
    }

    /// A model that is known to differ is written only if its lossy passes are the only cause, and
    /// only under a name that says that it is lossy.
    fn allows_writing_to(&self, destination: &Destination) -> bool {
        let is_named_lossy = matches!(destination, Destination::BesideModel);
        self.difference().is_none() || (self.differs_only_by_lossy_passes() && is_named_lossy)
    }
}

/// What became of a tuned model.
pub(super) struct Delivery {
    pub(super) verification: Verification,
    pub(super) written: Option<PathBuf>,
}

/// A model that has been saved into a hidden folder. Dropping it removes that folder.
struct Staged {
    path: PathBuf,
    _folder: TempDir,
}

impl ModelFile {
    pub(super) fn verify_and_write(
        &self,
        tuning: &Tuning,
        options: &TuneOptions,
        monitor: &Monitor,
    ) -> Result<Delivery, Error> {
        let out = match &options.destination {
            Destination::Nowhere => None,
            Destination::At(path) => Some(path.clone()),
            Destination::BesideModel if tuning.after.is_lossy() => {
                Some(self.path.with_extension("lossy.onnx"))
            }
            Destination::BesideModel => Some(self.path.with_extension("tuned.onnx")),
        };
        let mut verification = Verification::NotRequested;
        if out.is_none() && !options.verifies {
            return Ok(Delivery {
                verification,
                written: None,
            });
        }

        let staged = self.stage(tuning, out.as_deref(), monitor)?;
        monitor.advance(1);
        if options.verifies {
            verification = self.verify(tuning, &staged, monitor)?;
        }
        let written = out.filter(|_| verification.allows_writing_to(&options.destination));
        if let Some(out) = &written {
            self.publish(tuning, &staged, out, monitor)?;
        }
        Ok(Delivery {
            verification,
            written,
        })
    }

    fn verify(
        &self,
        tuning: &Tuning,
        staged: &Staged,
        monitor: &Monitor,
    ) -> Result<Verification, Error> {
        let passes = tuning.lossy_passes();
        match self.compare_with(staged, monitor)? {
            OutputComparison::Different { reason } if !passes.is_empty() => {
                let exact = tuning
                    .without_lossy_passes(&Watching(monitor))
                    .map_err(in_file(&self.path))?;
                let without = self.compare_with(&self.stage(&exact, None, monitor)?, monitor)?;
                Ok(Verification::DiffersAfterLossyPasses {
                    reason,
                    passes,
                    without,
                })
            }
            comparison => Ok(Verification::Compared(comparison)),
        }
    }

    fn compare_with(&self, staged: &Staged, monitor: &Monitor) -> Result<OutputComparison, Error> {
        monitor.describe("comparing the outputs");
        let comparison =
            compare_outputs(&self.project, &absolute(&self.path), &staged.path, monitor);
        self.fail_if_cancelled(monitor)?;
        Ok(comparison)
    }

    /// Saves the tuned model into a hidden folder beside `out`, from where a rename can publish it.
    fn stage(
        &self,
        tuning: &Tuning,
        out: Option<&Path>,
        monitor: &Monitor,
    ) -> Result<Staged, Error> {
        tuning.after.require_data().map_err(in_file(&self.path))?;
        let out = match out {
            Some(out) => {
                tuning
                    .check_model_destination(&self.path, out)
                    .map_err(in_file(out))?;
                out.to_owned()
            }
            None => env::temp_dir().join("tuned.onnx"),
        };
        let absolute_out = std::path::absolute(&out).map_err(unwritable(&out))?;
        let folder = tempfile::Builder::new()
            .prefix(".hotfuse-")
            .tempdir_in(absolute_out.parent().unwrap_or(&absolute_out))
            .map_err(unwritable(&out))?;
        // The staged file already has its final name, because a model records its data file's name.
        let path = folder.path().join(out.file_name().unwrap_or_default());
        monitor.describe("writing the model");
        tuning
            .after
            .save(&path, &Watching(monitor))
            .map_err(in_file(&out))?;
        Ok(Staged {
            path,
            _folder: folder,
        })
    }

    fn publish(
        &self,
        tuning: &Tuning,
        staged: &Staged,
        out: &Path,
        monitor: &Monitor,
    ) -> Result<(), Error> {
        self.fail_if_cancelled(monitor)?;
        // Verifying takes long enough for another file to have appeared at `out`.
        tuning
            .check_model_destination(&self.path, out)
            .map_err(in_file(out))?;
        let staged_data = Model::data_path(&staged.path);
        if staged_data.exists() {
            let data = Model::data_path(out);
            tuning
                .check_data_destination(&self.path, out)
                .map_err(in_file(&data))?;
            // Two files cannot be replaced at once. Removing the older model first ensures that it
            // never reads the new data, even if hotfuse is killed between the two renames.
            if let Ok(older) = out.metadata() {
                fs::set_permissions(&staged.path, older.permissions()).map_err(unwritable(out))?;
                fs::remove_file(out).map_err(unwritable(out))?;
            }
            atomic::move_into_place(&staged_data, &data).map_err(unwritable(out))?;
        }
        atomic::move_into_place(&staged.path, out).map_err(unwritable(out))
    }

    fn fail_if_cancelled(&self, monitor: &Monitor) -> Result<(), Error> {
        if monitor.is_cancelled() {
            return Err(in_file(&self.path)(hotfuse_onnx::Error::cancelled()));
        }
        Ok(())
    }
}

fn unwritable(path: &Path) -> impl Fn(io::Error) -> Error {
    |error| {
        Error::new(
            path,
            format!("cannot be written: {}", error.kind()),
            "check that its folder exists and is writable",
        )
    }
}

//! Builds a recording in a hidden folder, so that no reader ever sees an unfinished recording.

use std::path::{Path, PathBuf};
use std::{fs, io};

use hotfuse_workspace::{Manifest, OWN_FOLDER, Project, atomic, own_folder};
use tempfile::TempDir;

use super::privacy;
use super::sources::Sources;

const IGNORE_EVERYTHING: &str = "*\n";
/// The standard mark of a cache folder. The search for profiles skips such folders.
const CACHE_TAG: &str = "Signature: 8a477f597d28d172789f06886806bc55\n";

/// The hidden folder in which a recording is built. Dropping this value removes the folder, with
/// any unfinished recording.
pub(super) struct Staging<'a> {
    hidden: TempDir,
    /// The folder of finished recordings.
    out: &'a Path,
}

impl<'a> Staging<'a> {
    /// Creates the hidden folder inside `out`, so that one rename can finish the recording.
    pub(super) fn new(project: &Project, out: &'a Path) -> io::Result<Self> {
        if out.starts_with(project.root.join(OWN_FOLDER)) {
            own_folder(&project.root)?;
        }
        if !out.exists() {
            fs::create_dir_all(out)?;
            fs::write(out.join(".gitignore"), IGNORE_EVERYTHING)?;
        }
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let hidden = builder.prefix(".unfinished-").tempdir_in(out)?;
        fs::write(hidden.path().join("CACHEDIR.TAG"), CACHE_TAG)?;
        let staging = Self { hidden, out };
        fs::create_dir(staging.recording_folder())?;
        Ok(staging)
    }

    /// Where the recording is until it is published.
    pub(super) fn recording_folder(&self) -> PathBuf {
        self.hidden.path().join("out")
    }

    /// Moves the recording to a new folder that is named after its time, and returns that folder.
    pub(super) fn publish(self, recorded_at: &str) -> io::Result<PathBuf> {
        // Windows allows no colon in a name.
        let name = recorded_at.replace(':', "-");
        let mut folder = self.out.join(&name);
        let mut number = 1;
        while folder.exists() {
            number += 1;
            folder = self.out.join(format!("{name}-{number}"));
        }
        atomic::move_into_place(&self.recording_folder(), &folder)?;
        Ok(folder)
    }
}

/// Adds the sources and the manifest to the profiles, and masks the secrets in all of them.
pub(super) fn complete(
    manifest: &Manifest,
    sources: &Sources,
    secrets: &[String],
) -> io::Result<()> {
    for (path, source) in sources {
        let copy = manifest.saved_source(path);
        if let Some(folder) = copy.parent() {
            fs::create_dir_all(folder)?;
        }
        fs::write(copy, source.bytes())?;
    }
    manifest.write()?;
    privacy::mask_secrets(&manifest.folder, secrets)?;
    fs::write(manifest.folder.join(".gitignore"), IGNORE_EVERYTHING)
}

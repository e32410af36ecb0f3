//! Keeps two hotfuse processes from updating a project's patch module or verdicts at once.
//!
//! An atomic write alone is not enough, because the second writer would overwrite the first
//! writer's change.

use std::fs::File;
use std::io;
use std::path::Path;

use crate::error::Error;
use crate::verdicts::{OWN_FOLDER, own_folder};

const FILE: &str = "lock";

/// The lock is released when this value is dropped, or when the process ends in any way.
pub(crate) struct ProjectLock {
    _file: File,
}

impl ProjectLock {
    /// Waits until the lock of the project at `root` is free, and takes it.
    pub(crate) fn acquire(root: &Path) -> Result<Self, Error> {
        match locked_file(root) {
            Ok(file) => Ok(Self { _file: file }),
            Err(error) => Err(Error::new(
                &root.join(OWN_FOLDER),
                format!("cannot be written: {error}"),
                "make the folder writable, and check that its disk has room",
            )),
        }
    }
}

fn locked_file(root: &Path) -> io::Result<File> {
    let path = own_folder(root)?.join(FILE);
    let file = match File::options().append(true).create(true).open(&path) {
        // Another user of a shared project owns the file. Except on NFS, a file that is open for
        // reading can be locked too.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && path.exists() => {
            File::open(&path)?
        }
        opened => opened?,
    };
    match file.lock() {
        // Some clusters mount their file systems without locks. hotfuse then works without the
        // lock, since each single write is still atomic.
        Err(error) if error.kind() == io::ErrorKind::Unsupported => Ok(file),
        locked => locked.map(|()| file),
    }
}

//! Lets one hotfuse at a time read, change and write back a project's patch module or its verdicts.

use std::fs::File;
use std::io;
use std::path::Path;

use crate::error::Error;
use crate::verdicts::{OWN_FOLDER, own_folder};

const FILE: &str = "lock";

/// Held until it is dropped, or until the process ends in any way.
pub(crate) struct ProjectLock {
    _file: File,
}

impl ProjectLock {
    /// Waits for whoever holds the lock of the project at `root`.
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
        // Another user of a shared project made the file. Only NFS needs it writable for a lock.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && path.exists() => {
            File::open(&path)?
        }
        opened => opened?,
    };
    match file.lock() {
        // Some clusters mount their file systems without locks. Each write is still atomic there.
        Err(error) if error.kind() == io::ErrorKind::Unsupported => Ok(file),
        locked => locked.map(|()| file),
    }
}

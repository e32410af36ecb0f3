//! The Python code that runs in the user's environment. The code lives in `python/`, and is
//! embedded in the binary so that nothing has to be installed in that environment.

use std::{env, fs, io};

use tempfile::TempDir;

use crate::error::Error;

#[derive(Clone, Copy)]
pub(crate) struct PythonFile<'a> {
    /// A relative path, with `/` between its parts.
    pub(crate) name: &'a str,
    pub(crate) text: &'a str,
}

/// An array with a [`PythonFile`] for each of these paths in `python/`.
macro_rules! embedded {
    [$($name:literal),* $(,)?] => {
        [$($crate::python::PythonFile {
            name: $name,
            text: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/python/", $name)),
        }),*]
    };
}
pub(crate) use embedded;

/// Writes `files` to a new temporary folder, which is removed when the result is dropped.
pub(crate) fn unpack(files: &[PythonFile<'_>]) -> Result<TempDir, Error> {
    try_unpack(files).map_err(Error::writing(&env::temp_dir()))
}

fn try_unpack(files: &[PythonFile<'_>]) -> io::Result<TempDir> {
    let folder = tempfile::Builder::new().prefix("hotfuse-").tempdir()?;
    for file in files {
        let path = folder.path().join(file.name);
        if let Some(parent) = path.parent() {
            fs::create_dir_all(parent)?;
        }
        fs::write(path, file.text)?;
    }
    Ok(folder)
}

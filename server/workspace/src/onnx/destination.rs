//! Which files a tuned model may take the place of: only an older model, and the data that it alone reads.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use hotfuse_onnx::{Header, Model};

use crate::error::Error;
use crate::onnx::Tuning;
use crate::walk::absolute;

const REMEDY: &str = "name another file for the output, or move this one away";
/// The tag of `ir_version`, which writers put first.
const FIRST_BYTE_OF_A_MODEL: u8 = 0x08;

impl Tuning {
    /// Where an editor writes the result. A lossy one has a name of its own, so that it never meets an exact one.
    pub fn default_output(&self) -> PathBuf {
        self.path.with_extension(if self.after.is_lossy() {
            "lossy.onnx"
        } else {
            "tuned.onnx"
        })
    }

    /// Refuses an `out` that holds something which must not be lost.
    pub(super) fn check_model_destination(&self, out: &Path) -> Result<(), Error> {
        self.check_file(out)?;
        if !out.exists() {
            return Ok(());
        }
        let older = Header::read(out).map_err(|error| {
            Error::new(
                out,
                format!("only an ONNX model is replaced: {error}"),
                REMEDY,
            )
        })?;
        if self.after.is_lossy() && !older.is_lossy {
            return Err(Error::new(
                out,
                "it would replace an exact model by a lossy one",
                REMEDY,
            ));
        }
        Ok(())
    }

    /// Refuses to write the external data of `out` over a file that is not the older `out`'s alone.
    pub(super) fn check_data_destination(&self, out: &Path) -> Result<(), Error> {
        let data = Model::data_path(out);
        self.check_file(&data)?;
        if !data.exists() {
            return Ok(());
        }
        let real_data = absolute(&data);
        let cause = match other_reader(&real_data, &absolute(out)) {
            Some(model) => format!("it would replace the data file of {}", model.display()),
            None if reads(out, &real_data) => return Ok(()),
            None => "the output's data would replace this file, which is not an older output's"
                .to_owned(),
        };
        Err(Error::new(&data, cause, REMEDY))
    }

    /// Refuses the input's own files, and anything else at `path` but a plain, writable file.
    fn check_file(&self, path: &Path) -> Result<(), Error> {
        let file = match path.symlink_metadata() {
            Ok(file) => file,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            Err(error) => {
                return Err(Error::new(
                    path,
                    format!("cannot be written: {error}"),
                    REMEDY,
                ));
            }
        };
        let real = absolute(path);
        let is_input = real == absolute(&self.path)
            || self.before.data_files().any(|data| absolute(data) == real);
        if is_input {
            return Err(Error::new(
                path,
                "it would overwrite the input",
                "name another file for the output",
            ));
        }
        let cause = if file.is_symlink() {
            "it is a link"
        } else if !file.is_file() {
            "it is not a file"
        } else if file.permissions().readonly() || is_writing_denied(path) {
            "it is read-only"
        } else {
            return Ok(());
        };
        Err(Error::new(path, cause, REMEDY))
    }
}

/// A rename would replace the file whatever its owner allows.
fn is_writing_denied(path: &Path) -> bool {
    File::options()
        .write(true)
        .open(path)
        .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
}

/// A model but `out` that reads `data`, as a copy of `out` does. ONNX keeps data in or below its model's folder.
fn other_reader(data: &Path, out: &Path) -> Option<PathBuf> {
    let entries = data
        .ancestors()
        .skip(1)
        .flat_map(fs::read_dir)
        .flatten()
        .flatten();
    entries
        .map(|entry| entry.path())
        .filter(|path| may_be_model(path) && absolute(path) != out)
        .find(|path| reads(path, data))
}

/// Spares reading every large file. A copy may have any name, such as `out.onnx.bak`.
fn may_be_model(path: &Path) -> bool {
    if !path.is_file() {
        return false;
    }
    if path
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
    {
        return true;
    }
    let mut first = [0];
    File::open(path)
        .and_then(|mut file| file.read_exact(&mut first))
        .is_ok()
        && first == [FIRST_BYTE_OF_A_MODEL]
}

fn reads(model: &Path, data: &Path) -> bool {
    Header::read(model).is_ok_and(|header| {
        header
            .data_files
            .iter()
            .any(|named| absolute(named) == data)
    })
}

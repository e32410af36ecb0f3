//! Decides which files a tuned model may replace: only an older model, and the data file that only
//! that model reads.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::error::Error;
use crate::header::Header;
use crate::model::Model;
use crate::tuning::Tuning;

const REMEDY: &str = "name another file for the output, or move this one away";
/// The protobuf tag of `ir_version`, the field that every writer puts first.
const FIRST_BYTE_OF_A_MODEL: u8 = 0x08;

impl Tuning {
    /// Fails if writing the tuned model to `out` would lose something. `input` is the model's file.
    pub fn check_model_destination(&self, input: &Path, out: &Path) -> Result<(), Error> {
        self.check_file(input, out)?;
        if !out.exists() {
            return Ok(());
        }
        let older = Header::read(out)
            .map_err(|error| refusal(format!("only an ONNX model is replaced: {error}")))?;
        if self.after.is_lossy() && !older.is_lossy {
            return Err(refusal("it would replace an exact model by a lossy one"));
        }
        Ok(())
    }

    /// Fails if writing the external data of `out` would replace an existing file, unless the older
    /// model at `out` is the only model that reads that file.
    pub fn check_data_destination(&self, input: &Path, out: &Path) -> Result<(), Error> {
        let data = Model::data_path(out);
        self.check_file(input, &data)?;
        if !data.exists() {
            return Ok(());
        }
        if let Some(model) = other_reader(&data, out) {
            let model = model.display();
            return Err(refusal(format!(
                "it would replace the data file of {model}"
            )));
        }
        if !reads(out, &data) {
            return Err(refusal(
                "the output's data would replace this file, which is not an older output's",
            ));
        }
        Ok(())
    }

    /// Fails if `path` is one of the input's files, or exists and is not a plain, writable file.
    fn check_file(&self, input: &Path, path: &Path) -> Result<(), Error> {
        let file = match path.symlink_metadata() {
            Ok(file) => file,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            Err(error) => return Err(refusal(format!("cannot be written: {error}"))),
        };
        let is_input_data = self
            .before
            .data_files()
            .any(|data| is_same_file(data, path));
        if is_same_file(input, path) || is_input_data {
            return Err(Error::new(
                "it would overwrite the input",
                "name another file for the output",
            ));
        }
        if file.is_symlink() {
            return Err(refusal("it is a link"));
        }
        if !file.is_file() {
            return Err(refusal("it is not a file"));
        }
        if file.permissions().readonly() || is_writing_denied(path) {
            return Err(refusal("it is read-only"));
        }
        Ok(())
    }
}

fn refusal(cause: impl Into<String>) -> Error {
    Error::new(cause, REMEDY)
}

/// Whether both paths exist and lead to the same file.
fn is_same_file(a: &Path, b: &Path) -> bool {
    matches!((a.canonicalize(), b.canonicalize()), (Ok(a), Ok(b)) if a == b)
}

/// Whether the user may not write to `path`. The test opens the file, because a rename ignores the
/// permissions of the file that it replaces.
fn is_writing_denied(path: &Path) -> bool {
    File::options()
        .write(true)
        .open(path)
        .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
}

/// Finds a model other than `out` that reads `data`, such as a copy of `out`. ONNX keeps data in or
/// below its model's folder, so the search covers the folders above `data`.
fn other_reader(data: &Path, out: &Path) -> Option<PathBuf> {
    let data = dunce::canonicalize(data).ok()?;
    let entries = data
        .ancestors()
        .skip(1)
        .flat_map(fs::read_dir)
        .flatten()
        .flatten();
    entries
        .map(|entry| entry.path())
        .filter(|path| may_be_model(path) && !is_same_file(path, out))
        .find(|path| reads(path, &data))
}

/// Whether `path` may be an ONNX model. This quick test avoids reading every large file. The
/// extension alone is not enough, because a copy may have any name, such as `out.onnx.bak`.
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
            .any(|named| is_same_file(named, data))
    })
}

//! Why a profile could not be read, and what to do about it.

use std::io;
use std::path::{Path, PathBuf};

use crate::limits::{MAX_CALL_DEPTH, MAX_COMPRESSION_RATIO, MAX_VALUE_MB};

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct Error {
    pub path: PathBuf,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("no such file or folder")]
    Missing,
    #[error("cannot be read: {0}")]
    Io(io::Error),
    #[error("the file is empty")]
    Empty,
    /// The file is not a profile. The text gives the reason for that conclusion.
    #[error("not a profile: {0}")]
    Foreign(&'static str),
    #[error("the profile holds no operators and no kernels")]
    NothingRecorded,
    #[error("no profile in this folder")]
    NoneFound,
    #[error("this Ascend profile holds raw data only; it has not been analysed")]
    Unanalysed,
    #[error("the database cannot be read: {0}")]
    Database(String),
    #[error(
        "one event or row is larger than {MAX_VALUE_MB} MB, so the file is damaged or not a profile"
    )]
    OversizedValue,
    #[error(
        "it decompresses to more than {MAX_COMPRESSION_RATIO} times its size, which no profile does"
    )]
    Bomb,
    #[error("its calls nest more than {MAX_CALL_DEPTH} deep")]
    TooDeep,
    #[error("there is not enough memory to hold it")]
    OutOfMemory,
    #[error("loading was cancelled")]
    Cancelled,
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::Missing,
            io::ErrorKind::FileTooLarge => Self::Bomb,
            _ => Self::Io(error),
        }
    }
}

impl Cause {
    pub(crate) fn at(self, path: &Path) -> Error {
        Error {
            path: path.to_owned(),
            cause: self,
        }
    }
}

impl Error {
    /// What the user can do about the error.
    pub fn remedy(&self) -> String {
        const EXPECTED: &str = "a torch.profiler trace (.json, .json.gz or .zst), torch_npu's *_ascend_pt \
                                folder, msprof's PROF_* folder, or a table, trace or database from one";
        match self.cause {
            Cause::Missing => format!("check the path; it should name {EXPECTED}"),
            Cause::Io(_) => "check the file's permissions, and that it was copied whole".into(),
            Cause::Empty | Cause::OversizedValue | Cause::Database(_) => {
                "wait until the profiler has finished writing it, or record or copy it again".into()
            }
            Cause::Foreign(_) | Cause::NoneFound => format!("give {EXPECTED}"),
            Cause::NothingRecorded => {
                "record again with the model running inside the profiler's active steps".into()
            }
            // The path is quoted as JSON, which is also a valid Python literal for any path.
            Cause::Unanalysed => format!(
                "on a machine with torch_npu and CANN, run: import torch_npu; \
                 torch_npu.profiler.profiler.analyse({})",
                serde_json::Value::from(self.path.to_string_lossy())
            ),
            Cause::Bomb => "if you trust the file, decompress it and name the result".into(),
            Cause::TooDeep => "record again without with_stack=True, or with less recursion".into(),
            Cause::OutOfMemory => "allow more memory, or record fewer steps".into(),
            Cause::Cancelled => "load the profile again".into(),
        }
    }
}

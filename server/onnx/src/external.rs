//! Tensors that are stored in files beside the model.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use itertools::Itertools;

use crate::error::Error;
use crate::proto::{self, Entry};

/// The first bytes of a Git LFS pointer file.
pub(crate) const LFS_POINTER: &[u8] = b"version https://git-lfs";

/// The model's folder, and the data files in it that the model names.
#[derive(Default)]
pub(crate) struct Folder {
    /// The folder as the user named it.
    named: PathBuf,
    /// The folders that data may be in, with links resolved. A model that is itself a link, as in
    /// Hugging Face's cache, may have its data beside the link's target.
    real: Vec<PathBuf>,
    /// The data file for each location that the model names. `None` if the file is missing.
    pub(crate) files: BTreeMap<String, Option<DataFile>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct DataFile {
    /// The path, with links resolved.
    pub(crate) path: PathBuf,
    size: u64,
}

/// The bytes of one tensor within a data file.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Extent {
    path: PathBuf,
    offset: u64,
    pub(crate) len: u64,
}

impl Folder {
    pub(crate) fn of(model: &Path) -> Self {
        let named = model
            .parent()
            .filter(|parent| *parent != Path::new(""))
            .unwrap_or(Path::new("."));
        let of_target = model
            .canonicalize()
            .ok()
            .and_then(|target| Some(target.parent()?.to_owned()));
        let real = named.canonicalize().into_iter().chain(of_target).collect();
        Self {
            named: named.to_owned(),
            real,
            files: BTreeMap::new(),
        }
    }

    /// Notes the data file of an external tensor, and checks that the tensor lies within it.
    ///
    /// This function accepts a missing file, because the graph can still be analysed without the
    /// data.
    pub(crate) fn admit(&mut self, tensor: &proto::Tensor) -> Result<(), Error> {
        let name = tensor.name();
        let location = Entry::find(&tensor.external, "location").unwrap_or_default();
        if !self.files.contains_key(location) {
            let file = self.find(name, location)?;
            self.files.insert(location.to_owned(), file);
        }
        match self.files.get(location) {
            Some(Some(DataFile { size, .. })) if self.extent(tensor).is_none() => Err(Error::new(
                format!(
                    "the external data of `{name}` does not lie within the {size} bytes of `{location}`"
                ),
                "the data file is cut or belongs to another model; copy it again",
            )),
            _ => Ok(()),
        }
    }

    /// Looks for the data file at `location`, which the tensor `name` refers to.
    fn find(&self, name: &str, location: &str) -> Result<Option<DataFile>, Error> {
        // A model that was read from bytes has no folder, and may open no file.
        let path = if self.real.is_empty() {
            None
        } else {
            self.named.join(location).canonicalize().ok()
        };
        let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        let is_inside = |path: &PathBuf| self.real.iter().any(|folder| path.starts_with(folder));
        if !Path::new(location).components().all(is_plain) || !path.iter().all(is_inside) {
            return Err(Error::new(
                format!(
                    "the external data of `{name}`, `{location}`, points outside the model's folder"
                ),
                "save the model with its data in the same folder",
            ));
        }
        let Some(path) = path else { return Ok(None) };
        if is_lfs_pointer(&path) {
            let cause = format!("its external data file `{location}` is a Git LFS pointer");
            return Err(Error::new(cause, "run `git lfs pull`"));
        }
        Ok(match path.metadata() {
            Ok(file) if file.is_file() => Some(DataFile {
                path,
                size: file.len(),
            }),
            _ => None,
        })
    }

    /// The total size of the data files.
    pub(crate) fn n_bytes(&self) -> u64 {
        self.files
            .values()
            .flatten()
            .unique()
            .fold(0, |sum, file| sum.saturating_add(file.size))
    }

    /// Where a tensor's data is. `None` if its file is missing or does not hold all of the data.
    pub(crate) fn extent(&self, tensor: &proto::Tensor) -> Option<Extent> {
        let field = |key| Entry::find(&tensor.external, key);
        let DataFile { path, size } = self.files.get(field("location")?)?.clone()?;
        let offset = field("offset").map_or(Some(0), |text| text.parse().ok())?;
        let rest = size.checked_sub(offset)?;
        let len =
            field("length").map_or(tensor.n_bytes().or(Some(rest)), |text| text.parse().ok())?;
        if len > rest || tensor.n_bytes().is_some_and(|needed| needed > len) {
            return None;
        }
        Some(Extent { path, offset, len })
    }
}

fn is_lfs_pointer(path: &Path) -> bool {
    let mut head = [0; LFS_POINTER.len()];
    path.is_file()
        && File::open(path)
            .and_then(|mut file| file.read_exact(&mut head))
            .is_ok()
        && head == LFS_POINTER
}

impl Extent {
    pub(crate) fn open(&self) -> io::Result<io::Take<File>> {
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(self.offset))?;
        Ok(file.take(self.len))
    }

    pub(crate) fn read(&self, n_bytes: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; n_bytes];
        self.open()?.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

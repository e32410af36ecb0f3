//! Results that are slow to work out, kept in the user's cache folder: what was read from a
//! profile, the summaries of a project's files, and each file's findings.
//!
//! The cache never makes a command fail. An entry that is missing, stale, damaged or unwritable
//! only costs the time of working its result out again.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use hotfuse_profile::Recording;
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::atomic;
use crate::walk::absolute;

const CAP_VARIABLE: &str = "HOTFUSE_INDEX_MB";
const DEFAULT_CAP_MB: u64 = 2048;
/// A profile below this size is not cached, because reading the profile is as quick as reading its
/// cache entry.
const MIN_PROFILE_BYTES: u64 = 1 << 16;

/// A place for one result. Its file holds the state, the result, and a checksum of both.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    folder: PathBuf,
    /// The most bytes that all entries may take together.
    cap: u64,
    /// A digest of what the result is about. A newer result replaces an older result with the same
    /// name.
    name: u64,
    /// A digest of all that the result depends on.
    state: u64,
}

impl Entry {
    /// The entry for a result about `name` that depends on `state`. `None` if the cache is off.
    pub(crate) fn new(name: impl Hash, state: impl Hash) -> Option<Self> {
        let cap_mb = std::env::var(CAP_VARIABLE)
            .ok()
            .and_then(|text| text.trim().parse().ok());
        let cap = cap_mb.unwrap_or(DEFAULT_CAP_MB).saturating_mul(1 << 20);
        if cap == 0 {
            return None;
        }
        // Entries hold our own types, so one build of hotfuse must never read another's.
        let program = std::env::current_exe().ok()?;
        let version = (env!("CARGO_PKG_VERSION"), stamp(&program)?);
        Some(Self {
            folder: dirs::cache_dir()?.join("hotfuse").join("index"),
            cap,
            name: digest((program, name)),
            state: digest((version, state)),
        })
    }

    /// The entry for these recordings as they are now. Call this before reading the recordings,
    /// because they may still be growing.
    pub(crate) fn of(recordings: &[Recording]) -> Option<Self> {
        let n_bytes: u64 = recordings.iter().map(|recording| recording.n_bytes).sum();
        if n_bytes < MIN_PROFILE_BYTES {
            return None;
        }
        let paths = recordings
            .iter()
            .map(|recording| (&recording.path, absolute(&recording.path)));
        let inputs = recordings
            .iter()
            .flat_map(Recording::inputs)
            .map(|path| stamp(&path));
        Self::new(paths.collect_vec(), (recordings, inputs.collect_vec()))
    }

    /// The entry for a further result, which depends on `state` and on everything that this entry's
    /// result depends on.
    pub(crate) fn derived(&self, name: impl Hash, state: impl Hash) -> Self {
        Self {
            name: digest((self.name, name)),
            state: digest((self.state, state)),
            ..self.clone()
        }
    }

    pub(crate) fn read<T: DeserializeOwned>(&self) -> Option<T> {
        let bytes = fs::read(self.path()).ok()?;
        let (content, checksum) = bytes.split_last_chunk()?;
        let result = content.strip_prefix(&self.state.to_le_bytes())?;
        if crc32fast::hash(content) != u32::from_le_bytes(*checksum) {
            return None;
        }
        // Eviction goes by the time of modification, so mark the entry as recently used.
        let _ = File::options()
            .write(true)
            .open(self.path())
            .and_then(|file| file.set_modified(SystemTime::now()));
        postcard::from_bytes(result).ok()
    }

    pub(crate) fn write(&self, result: &impl Serialize) {
        let _ = self.try_write(result);
        let _ = self.evict();
    }

    fn try_write(&self, result: &impl Serialize) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        atomic::write_private(&self.path(), |file| {
            let summed = Summed {
                file,
                checksum: crc32fast::Hasher::new(),
                room: self.cap,
            };
            let mut out = BufWriter::with_capacity(1 << 18, summed);
            out.write_all(&self.state.to_le_bytes())?;
            postcard::to_io(result, &mut out).map_err(io::Error::other)?;
            let Summed { file, checksum, .. } =
                out.into_inner().map_err(io::IntoInnerError::into_error)?;
            file.write_all(&checksum.finalize().to_le_bytes())
        })
    }

    fn evict(&self) -> io::Result<()> {
        let described = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        };
        let mut total = 0;
        for (_, n_bytes, path) in fs::read_dir(&self.folder)?
            .flatten()
            .filter_map(described)
            .sorted()
            .rev()
        {
            total += n_bytes;
            if total > self.cap {
                // Another process may be evicting too.
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }

    fn path(&self) -> PathBuf {
        self.folder.join(format!("{:016x}", self.name))
    }
}

/// One serialised value inside an entry. A reader decodes only the values that it needs, on as
/// many threads as it likes, and writes the others back as they are.
#[derive(Clone, Debug)]
pub(crate) struct Packed(Box<[u8]>);

impl Packed {
    pub(crate) fn new(value: &impl Serialize) -> Option<Self> {
        let bytes = postcard::to_stdvec(value).ok()?;
        Some(Self(bytes.into()))
    }

    pub(crate) fn unpack<T: DeserializeOwned>(&self) -> Option<T> {
        postcard::from_bytes(&self.0).ok()
    }
}

// The derived implementations would handle each byte on its own.
impl Serialize for Packed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Packed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = <&[u8]>::deserialize(deserializer)?;
        Ok(Self(bytes.into()))
    }
}

/// A writer that keeps a checksum, and fails once an entry alone is larger than the cap.
struct Summed<'a> {
    file: &'a mut File,
    checksum: crc32fast::Hasher,
    room: u64,
}

impl Write for Summed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.room = self
            .room
            .checked_sub(bytes.len() as u64)
            .ok_or(io::ErrorKind::FileTooLarge)?;
        self.file.write_all(bytes)?;
        self.checksum.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// A digest of the metadata of a file, which changes whenever the file does.
pub(crate) fn stamp(path: &Path) -> Option<u64> {
    let metadata = fs::metadata(path).ok()?;
    // `cp -p` and rsync restore the time of modification, but cannot restore the inode's time.
    #[cfg(unix)]
    let inode = {
        use std::os::unix::fs::MetadataExt;
        (metadata.ino(), metadata.ctime(), metadata.ctime_nsec())
    };
    #[cfg(not(unix))]
    let inode = metadata.created().ok();
    Some(digest((metadata.len(), metadata.modified().ok()?, inode)))
}

pub(crate) fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

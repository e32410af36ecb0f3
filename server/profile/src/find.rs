//! Finds recordings: in a file, or at any level of a folder.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use memchr::memmem;

use crate::ascend::{self, Export, is_export_file};
use crate::bytes;
use crate::error::{Cause, Error};
use crate::recording::{Contents, Recording};

const MAX_DEPTH: usize = 10;
/// A symbolic link counts as this many levels of depth. Output folders are often links to a larger
/// disk, so links are followed, and the limit on depth ends any cycle.
const LINK_DEPTH: usize = MAX_DEPTH / 2;
/// The most entries to look at in one folder. In a folder with more entries, such as a data set's
/// folder, the search prefers entries that are named like profiles, and then the newest entries.
const MAX_ENTRIES: usize = 5000;
/// How many files that did not look like traces are checked again in each search. The newest such
/// files are chosen, because a profiler may have created a trace and not yet written enough to make
/// it recognisable.
const MAX_YOUNG_FILES: usize = 64;
/// The coarsest resolution with which file systems store modification times.
const CLOCK_TICK: Duration = Duration::from_secs(2);
const SUFFIXES: [&str; 6] = [".csv", ".db", ".gz", ".json", ".trace", ".zst"];

/// Searches for recordings, and remembers what it saw, so that searching again is cheap.
///
/// A repeated search reads each folder's modification time, and lists only the folders in which
/// that time has changed. The cost of a repeated search grows with the number of folders, and not
/// with the number of files.
#[derive(Default)]
pub struct Finder {
    listings: HashMap<PathBuf, Listing>,
    sniffed: HashMap<PathBuf, Sniffed>,
    /// The newest files that were not traces, by their modification times.
    young_files: BTreeSet<(SystemTime, PathBuf)>,
}

/// What a folder held when it was last listed.
#[derive(Default)]
struct Listing {
    /// The folder's modification time, or `None` if that time is unknown or too recent to show
    /// whether the folder has changed since this listing.
    modified: Option<SystemTime>,
    subfolders: Vec<Subfolder>,
    traces: Vec<PathBuf>,
    has_export: bool,
    has_raw_data: bool,
}

struct Subfolder {
    path: PathBuf,
    /// How many levels the subfolder adds to the depth of the search.
    depth: usize,
}

/// What the first bytes of a file showed.
struct Sniffed {
    n_bytes: u64,
    modified: SystemTime,
    /// The file's recording, or `None` if the file is not a trace.
    recording: Option<Recording>,
}

impl Finder {
    /// Finds the recordings at `path`, and fails if there are none. Readable recordings come before
    /// unreadable recordings, and each group is sorted newest first.
    pub fn find(&mut self, path: &Path) -> Result<Vec<Recording>, Error> {
        let metadata = fs::metadata(path).map_err(|error| Cause::from(error).at(path))?;
        if !metadata.is_dir() {
            return Ok(vec![named_file(path).map_err(|cause| cause.at(path))?]);
        }
        self.revisit_young_files();
        let mut found = Vec::new();
        let run = path.parent().filter(|_| is_raw_data(path));
        self.search(run.unwrap_or(path), 0, &mut found);
        found.sort_by(|a, b| {
            (b.is_readable(), b.modified, &b.path).cmp(&(a.is_readable(), a.modified, &a.path))
        });
        if found.is_empty() {
            Err(Cause::NoneFound.at(path))
        } else {
            Ok(found)
        }
    }

    /// Makes the next search list every folder.
    ///
    /// A caller that polls should call this method now and then. Overwriting an old file does not
    /// change its folder's modification time, and some mounts of object storage never change that
    /// time at all.
    pub fn forget_folders(&mut self) {
        self.listings.clear();
    }

    /// Checks whether each of `young_files` has become a trace. If a file has, its folder's listing
    /// is dropped, so that the search lists the folder again.
    fn revisit_young_files(&mut self) {
        for (_, path) in std::mem::take(&mut self.young_files) {
            if self.sniff(&path).is_some()
                && let Some(folder) = path.parent()
            {
                self.listings.remove(folder);
            }
        }
    }

    fn search(&mut self, folder: &Path, depth: usize, found: &mut Vec<Recording>) {
        let modified = fs::metadata(folder).and_then(|it| it.modified()).ok();
        let (key, listing) = match self.listings.remove_entry(folder) {
            Some((key, known)) if modified.is_some() && known.modified == modified => (key, known),
            _ => (folder.to_owned(), self.list(folder, modified)),
        };
        let n_before = found.len();
        for subfolder in &listing.subfolders {
            if depth + subfolder.depth <= MAX_DEPTH {
                self.search(&subfolder.path, depth + subfolder.depth, found);
            }
        }
        // A profile's files grow while the profiler writes, so they are looked at in every search.
        for trace in &listing.traces {
            found.extend(self.sniff(trace));
        }
        // msprof puts its database above the folder of its tables.
        let has_tables_below = found[n_before..].iter().any(|inner| inner.path == folder);
        if listing.has_export && !has_tables_below {
            found.extend(Export::in_folder(folder).map(recording_of));
        }
        if listing.has_raw_data && found.len() == n_before {
            found.push(Recording::new(folder, None, Contents::Unanalysed));
        }
        self.listings.insert(key, listing);
    }

    fn list(&mut self, folder: &Path, modified: Option<SystemTime>) -> Listing {
        let mut listing = Listing {
            modified: modified.filter(|&time| !is_just_now(time)),
            ..Listing::default()
        };
        let mut may_have_export = false;
        for entry in candidates_in(folder) {
            let Ok(kind) = entry.file_type() else {
                continue;
            };
            let path = entry.path();
            if kind.is_dir() || kind.is_symlink() && path.is_dir() {
                listing.has_raw_data |= is_raw_data(&path);
                if !is_barren(&path) {
                    let depth = if kind.is_symlink() { LINK_DEPTH } else { 1 };
                    listing.subfolders.push(Subfolder { path, depth });
                }
                continue;
            }
            may_have_export = true;
            if may_be_trace(&path) && self.sniff(&path).is_some() {
                listing.traces.push(path);
            }
        }
        listing.has_export = may_have_export && Export::in_folder(folder).is_some();
        listing
    }

    /// Returns the recording for the file at `path`, if the file is a trace. Reads the file only if
    /// it has changed.
    fn sniff(&mut self, path: &Path) -> Option<Recording> {
        let metadata = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        let modified = metadata.modified().ok()?;
        let n_bytes = metadata.len();
        let recording = match self.sniffed.get(path) {
            Some(known) if known.n_bytes == n_bytes && known.modified == modified => {
                known.recording.clone()
            }
            _ => {
                let recording = trace_in(path);
                let sniffed = Sniffed {
                    n_bytes,
                    modified,
                    recording: recording.clone(),
                };
                self.sniffed.insert(path.to_owned(), sniffed);
                recording
            }
        };
        if recording.is_none() {
            self.young_files.insert((modified, path.to_owned()));
            if self.young_files.len() > MAX_YOUNG_FILES {
                self.young_files.pop_first();
            }
        }
        recording
    }
}

/// Whether a modification time is so recent that a further change could leave it the same.
pub fn is_just_now(modified: SystemTime) -> bool {
    // The clock of a file server may be ahead of ours.
    let distance = modified.elapsed().unwrap_or_else(|ahead| ahead.duration());
    distance < CLOCK_TICK
}

fn trace_in(path: &Path) -> Option<Recording> {
    let head = bytes::head(path).unwrap_or_default();
    let is_trace = file_name(path).contains(".pt.trace.json") || looks_like_trace(&head);
    is_trace.then(|| trace_at(path, &head))
}

/// Whether `folder` is a virtualenv, a conda environment or the package folder of such an
/// environment.
pub fn is_environment(folder: &Path) -> bool {
    matches!(file_name(folder), "site-packages" | "dist-packages")
        || ["pyvenv.cfg", "conda-meta"]
            .iter()
            .any(|marker| folder.join(marker).exists())
}

/// The recording that a file stands for. Any file of an Ascend export stands for the whole export.
fn named_file(path: &Path) -> Result<Recording, Cause> {
    let folder = path
        .parent()
        .filter(|parent| *parent != Path::new(""))
        .unwrap_or(Path::new("."));
    let head = bytes::head(path)?;
    let alone = match head.trim_ascii_start() {
        [] => return Err(Cause::Empty),
        _ if head.starts_with(ascend::DATABASE_MAGIC) => {
            // `analysis.db` is only a summary of the profile beside it.
            let whole = match file_name(path) {
                "analysis.db" => Export::in_folder(folder),
                _ => None,
            };
            recording_of(whole.unwrap_or_else(|| Export::of_file(path, folder, true)))
        }
        _ if ascend::is_kernel_table(&head) => recording_of(Export::of_file(path, folder, false)),
        _ if ascend::is_operator_table(&head) => recording_of(Export::of_operators(path)),
        [b'{' | b'[', ..] => trace_at(path, &head),
        _ => {
            return Err(Cause::Foreign(
                "the file is neither a JSON trace, a table of kernels nor a database",
            ));
        }
    };
    if is_export_file(file_name(path))
        && let Some(export) = Export::in_folder(folder)
    {
        return Ok(recording_of(export));
    }
    Ok(alone)
}

fn recording_of(export: Export) -> Recording {
    let path = export.path().to_owned();
    Recording::new(
        &path,
        export.info.rank.or_else(|| rank_in_name(&path)),
        Contents::Ascend(export.into()),
    )
}

fn looks_like_trace(head: &[u8]) -> bool {
    const CATEGORIES: [&str; 7] = [
        "cpu_op",
        "python_function",
        "user_annotation",
        "Operator",
        "cuda_runtime",
        "kernel",
        "Kernel",
    ];
    let has = |word: &str| memmem::find(head, format!("\"{word}\"").as_bytes()).is_some();
    has("ph") && (has("cat") && CATEGORIES.into_iter().any(has) || has("CPU functions"))
        || has("schemaVersion") && (has("deviceProperties") || has("distributedInfo"))
}

fn trace_at(path: &Path, head: &[u8]) -> Recording {
    let rank = declared(head, "\"rank\"").or_else(|| rank_in_name(path));
    Recording {
        world_size: declared(head, "\"world_size\""),
        ..Recording::new(path, rank, Contents::Trace)
    }
}

/// The number under `key` in the trace's `distributedInfo`.
fn declared(head: &[u8], key: &str) -> Option<u32> {
    number_after(
        String::from_utf8_lossy(head)
            .split_once("\"distributedInfo\"")?
            .1,
        key,
    )
}

/// The rank in the name of the file or of its folder, such as `rank_3`.
fn rank_in_name(path: &Path) -> Option<u32> {
    path.iter()
        .rev()
        .take(2)
        .find_map(|name| number_after(&name.to_string_lossy(), "rank"))
}

fn number_after(text: &str, word: &str) -> Option<u32> {
    let rest = text
        .split_once(word)?
        .1
        .trim_start_matches([':', ' ', '_', '-']);
    rest.split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

/// The entries of `folder` that may be a profile, or lead to one.
fn candidates_in(folder: &Path) -> Vec<fs::DirEntry> {
    let is_candidate = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        let has_suffix = |suffix: &&str| name.as_encoded_bytes().ends_with(suffix.as_bytes());
        SUFFIXES.iter().any(has_suffix) || entry.file_type().is_ok_and(|kind| !kind.is_file())
    };
    let mut entries: Vec<_> = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter(is_candidate)
        .collect();
    if entries.len() > MAX_ENTRIES {
        entries.sort_by_cached_key(|entry| {
            let name = entry.file_name().to_string_lossy().to_lowercase();
            let is_suggestive = ["ascend", "prof", "rank", "trace"]
                .iter()
                .any(|word| name.contains(word));
            Reverse((
                is_suggestive,
                entry
                    .metadata()
                    .and_then(|metadata| metadata.modified())
                    .ok(),
            ))
        });
        entries.truncate(MAX_ENTRIES);
    }
    entries
}

fn may_be_trace(path: &Path) -> bool {
    let name = file_name(path);
    [".json", ".gz", ".zst", ".trace"]
        .iter()
        .any(|suffix| name.ends_with(suffix))
        && !is_export_file(name)
}

/// Whether `path` is torch_npu's `FRAMEWORK` folder, or a `PROF_*` folder beside its
/// `profiler_info.json`.
fn is_raw_data(path: &Path) -> bool {
    let in_run = || {
        path.parent().is_some_and(|run| {
            file_name(run).ends_with("_ascend_pt") || run.join("FRAMEWORK").is_dir()
        })
    };
    (file_name(path) == "FRAMEWORK" || file_name(path).starts_with("PROF_"))
        && in_run()
        && path.is_dir()
}

/// Whether `folder` is of a kind that is large and never holds a user's profile.
fn is_barren(folder: &Path) -> bool {
    matches!(
        file_name(folder),
        ".git" | ".hg" | "node_modules" | "__pycache__"
    ) || is_raw_data(folder)
        || is_environment(folder)
        || folder.join("CACHEDIR.TAG").exists()
}

fn file_name(path: &Path) -> &str {
    path.file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default()
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use super::*;

    const TRACE: &str = r#"[{"ph": "X", "cat": "cpu_op"}]"#;

    /// Sets a folder's modification time to one fixed moment long ago.
    fn age(folder: &Path) {
        let folder = fs::File::open(folder).unwrap();
        folder.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }

    fn n_found(finder: &mut Finder, folder: &Path) -> usize {
        finder.find(folder).map_or(0, |found| found.len())
    }

    #[test]
    fn a_folder_is_listed_again_only_when_its_time_changes_or_on_request() {
        let root = tempfile::tempdir().unwrap();
        let data = root.path().join("data");
        fs::create_dir(&data).unwrap();
        age(&data);
        let mut finder = Finder::default();
        assert_eq!(n_found(&mut finder, root.path()), 0);

        fs::write(data.join("a.json"), TRACE).unwrap();
        age(&data);
        assert_eq!(n_found(&mut finder, root.path()), 0);
        finder.forget_folders();
        assert_eq!(n_found(&mut finder, root.path()), 1);

        fs::write(data.join("b.json"), TRACE).unwrap();
        assert_eq!(n_found(&mut finder, root.path()), 2);
    }

    #[test]
    fn a_file_that_grows_in_an_unchanged_folder_is_followed() {
        let root = tempfile::tempdir().unwrap();
        let trace = root.path().join("a.json");
        fs::write(&trace, "").unwrap();
        age(root.path());
        let mut finder = Finder::default();
        assert_eq!(n_found(&mut finder, root.path()), 0);

        fs::write(&trace, TRACE).unwrap();
        let first = finder.find(root.path()).unwrap();
        fs::write(&trace, TRACE.repeat(2)).unwrap();
        assert_ne!(finder.find(root.path()).unwrap(), first);
    }
}

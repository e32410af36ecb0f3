//! Finds recordings: in a file, or at any level of a folder.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use foldhash::HashMap;
use memchr::memmem;

use crate::ascend::{self, Export, is_export_file};
use crate::bytes;
use crate::error::{Cause, Error};
use crate::recording::{Contents, Recording};

const MAX_DEPTH: usize = 10;
/// Of a data set's folder, so many entries are looked into: those named like profiles, and then the newest.
const MAX_ENTRIES: usize = 5000;
const SUFFIXES: [&str; 6] = [".csv", ".db", ".gz", ".json", ".trace", ".zst"];

/// Remembers which files it has looked into, so that searching again is cheap.
#[derive(Default)]
pub struct Finder {
    sniffed: HashMap<PathBuf, ((u64, SystemTime), Option<Recording>)>,
}

impl Finder {
    /// The recordings at `path`: never none; readable ones first, and the newest first among those.
    pub fn find(&mut self, path: &Path) -> Result<Vec<Recording>, Error> {
        let metadata = fs::metadata(path).map_err(|error| Cause::from(error).at(path))?;
        if !metadata.is_dir() {
            return Ok(vec![named_file(path).map_err(|cause| cause.at(path))?]);
        }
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

    fn search(&mut self, folder: &Path, depth: usize, found: &mut Vec<Recording>) {
        let entries = candidates_in(folder);
        let n_before = found.len();
        // Listing the folder again for each kind of export is not worth it in most.
        let may_be_export = entries
            .iter()
            .any(|entry| entry.file_type().is_ok_and(|kind| !kind.is_dir()));
        let export = may_be_export.then(|| Export::in_folder(folder)).flatten();
        for entry in &entries {
            let path = entry.path();
            // Output folders are often links to a larger disk; the depth bounds any cycle.
            if entry
                .file_type()
                .is_ok_and(|kind| kind.is_dir() || kind.is_symlink() && path.is_dir())
            {
                let cost = if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                    MAX_DEPTH / 2
                } else {
                    1
                };
                if depth + cost <= MAX_DEPTH && !is_barren(&path) {
                    self.search(&path, depth + cost, found);
                }
            } else if may_be_trace(&path) {
                found.extend(self.sniff(&path));
            }
        }
        // msprof puts its database above the folder of its tables.
        let has_tables_below = found[n_before..].iter().any(|inner| inner.path == folder);
        found.extend(export.filter(|_| !has_tables_below).map(recording_of));
        if found.len() == n_before && entries.iter().any(|entry| is_raw_data(&entry.path())) {
            found.push(Recording::new(folder, None, Contents::Unanalysed));
        }
    }

    fn sniff(&mut self, path: &Path) -> Option<Recording> {
        let metadata = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        let stamp = (metadata.len(), metadata.modified().ok()?);
        if let Some((_, known)) = self.sniffed.get(path).filter(|(seen, _)| *seen == stamp) {
            return known.clone();
        }
        let head = bytes::head(path).unwrap_or_default();
        let is_trace = file_name(path).contains(".pt.trace.json") || looks_like_trace(&head);
        let recording = is_trace.then(|| trace_at(path, &head));
        self.sniffed
            .insert(path.to_owned(), (stamp, recording.clone()));
        recording
    }
}

/// Whether `folder` is a virtualenv, a conda environment or the packages of one.
pub fn is_environment(folder: &Path) -> bool {
    matches!(file_name(folder), "site-packages" | "dist-packages")
        || ["pyvenv.cfg", "conda-meta"]
            .iter()
            .any(|marker| folder.join(marker).exists())
}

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
            let whole = (file_name(path) == "analysis.db")
                .then(|| Export::in_folder(folder))
                .flatten();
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
    Ok(is_export_file(file_name(path))
        .then(|| Export::in_folder(folder))
        .flatten()
        .map_or(alone, recording_of))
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

/// A number of the trace's `distributedInfo`.
fn declared(head: &[u8], key: &str) -> Option<u32> {
    number_after(
        String::from_utf8_lossy(head)
            .split_once("\"distributedInfo\"")?
            .1,
        key,
    )
}

/// From a name such as `rank_3`.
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

/// torch_npu's `FRAMEWORK` folder, or a `PROF_*` folder beside its `profiler_info.json`.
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

/// Folders that are large and never hold a user's profile.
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

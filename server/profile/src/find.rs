//! Finds recordings: in a file, or at any level of a folder.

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
/// A folder with more entries is a data set; reading it all would take minutes.
const MAX_ENTRIES: usize = 5000;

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
        if found.is_empty() { Err(Cause::NoneFound.at(path)) } else { Ok(found) }
    }

    fn search(&mut self, folder: &Path, depth: usize, found: &mut Vec<Recording>) {
        let Ok(entries) = fs::read_dir(folder) else { return };
        let entries: Vec<_> = entries.flatten().take(MAX_ENTRIES).collect();
        let n_before = found.len();
        // Listing the folder again for each kind of export is not worth it in most.
        let may_be_export = entries.iter().any(|entry| {
            [".csv", ".db", ".json", ".gz", ".zst"]
                .iter()
                .any(|suffix| entry.file_name().to_string_lossy().ends_with(suffix))
        });
        let export = may_be_export.then(|| Export::in_folder(folder)).flatten();
        for entry in &entries {
            let path = entry.path();
            // Output folders are often links to a larger disk; the depth bounds any cycle.
            if entry.file_type().is_ok_and(|kind| kind.is_dir() || kind.is_symlink() && path.is_dir()) {
                let cost =
                    if entry.file_type().is_ok_and(|kind| kind.is_symlink()) { MAX_DEPTH / 2 } else { 1 };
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
        let recording = is_trace.then(|| Recording::new(path, rank_of(path, &head), Contents::Trace));
        self.sniffed.insert(path.to_owned(), (stamp, recording.clone()));
        recording
    }
}

/// Whether `folder` is a virtualenv, a conda environment or the packages of one.
pub fn is_environment(folder: &Path) -> bool {
    matches!(file_name(folder), "site-packages" | "dist-packages")
        || ["pyvenv.cfg", "conda-meta"].iter().any(|marker| folder.join(marker).exists())
}

fn named_file(path: &Path) -> Result<Recording, Cause> {
    let folder = path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
    let head = bytes::head(path)?;
    let alone = match head.trim_ascii_start() {
        [] => return Err(Cause::Empty),
        _ if head.starts_with(ascend::DATABASE_MAGIC) => {
            // `analysis.db` is only a summary of the profile beside it.
            let whole = (file_name(path) == "analysis.db").then(|| Export::in_folder(folder)).flatten();
            recording_of(whole.unwrap_or_else(|| Export::of_file(path, folder, true)))
        }
        _ if ascend::is_kernel_table(&head) => recording_of(Export::of_file(path, folder, false)),
        _ if ascend::is_operator_table(&head) => recording_of(Export::of_operators(path)),
        [b'{' | b'[', ..] => Recording::new(path, rank_of(path, &head), Contents::Trace),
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
    Recording::new(&path, export.info.rank.or_else(|| rank_of(&path, b"")), Contents::Ascend(export.into()))
}

fn looks_like_trace(head: &[u8]) -> bool {
    const CATEGORIES: [&str; 7] =
        ["cpu_op", "python_function", "user_annotation", "Operator", "cuda_runtime", "kernel", "Kernel"];
    let has = |word: &str| memmem::find(head, format!("\"{word}\"").as_bytes()).is_some();
    has("ph") && has("cat") && CATEGORIES.into_iter().any(has)
        || has("schemaVersion") && (has("deviceProperties") || has("distributedInfo"))
}

/// From the trace's metadata, or else from a name such as `rank_3`.
fn rank_of(path: &Path, head: &[u8]) -> Option<u32> {
    let number_after = |text: &str, word: &str| {
        let rest = text.split_once(word)?.1.trim_start_matches([':', ' ', '_', '-']);
        rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    };
    let head = String::from_utf8_lossy(head);
    let declared =
        head.split_once("\"distributedInfo\"").and_then(|(_, info)| number_after(info, "\"rank\""));
    declared
        .or_else(|| path.iter().rev().take(2).find_map(|name| number_after(&name.to_string_lossy(), "rank")))
}

fn may_be_trace(path: &Path) -> bool {
    let name = file_name(path);
    [".json", ".gz", ".zst", ".trace"].iter().any(|suffix| name.ends_with(suffix)) && !is_export_file(name)
}

/// torch_npu's `FRAMEWORK` folder, or a `PROF_*` folder beside its `profiler_info.json`.
fn is_raw_data(path: &Path) -> bool {
    let in_run = || {
        path.parent()
            .is_some_and(|run| file_name(run).ends_with("_ascend_pt") || run.join("FRAMEWORK").is_dir())
    };
    (file_name(path) == "FRAMEWORK" || file_name(path).starts_with("PROF_")) && in_run() && path.is_dir()
}

/// Folders that are large and never hold a user's profile.
fn is_barren(folder: &Path) -> bool {
    matches!(file_name(folder), ".git" | ".hg" | "node_modules" | "__pycache__")
        || is_raw_data(folder)
        || is_environment(folder)
        || folder.join("CACHEDIR.TAG").exists()
}

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

//! Chooses the source files that a recording keeps a copy of, which are the files that were
//! imported and have a cost. The copies let hotfuse place costs exactly after the user has edited
//! the originals.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use hotfuse_attribution::{Cost, Ledger, SourceFile, attribute};
use hotfuse_profile::{Finder, Monitor};
use hotfuse_syntax::Module;
use hotfuse_workspace::{Project, Source, absolute, project_files};

use crate::error::Error;

/// These limits keep memory in bounds when a project's root is something like a home folder.
const MAX_SOURCES: usize = 20_000;
const MAX_SOURCE_BYTES: u64 = 2 << 20;

/// Source files, by their paths from the project's root.
pub(super) type Sources = BTreeMap<PathBuf, Source>;

/// Reads all the project's sources. Call this before the run, because the user may edit the sources
/// while the command runs.
pub(super) fn read_all(project: &Project) -> Result<Sources, Error> {
    let mut sources = Sources::new();
    for path in project_files(project)?
        .filter(|path| is_source(path))
        .take(MAX_SOURCES)
    {
        // An unreadable file is skipped, since no cost could be placed on it anyway.
        if let Ok(relative) = path.strip_prefix(&project.root)
            && let Ok(source) = Source::read(&path)
        {
            sources.insert(relative.to_owned(), source);
        }
    }
    Ok(sources)
}

/// A short text that changes with any of the sources.
pub(super) fn digest(sources: &Sources) -> String {
    let mut hasher = DefaultHasher::new();
    for (path, source) in sources {
        (absolute(&source.path), path, &source.text).hash(&mut hasher);
    }
    format!("hotfuse-{:x}", hasher.finish())
}

/// Keeps the `sources` that were imported. `imported` are paths from the project's root, and may
/// lead out of the project.
///
/// After `pip install .`, Python imports a copy of the project's file from `site-packages`. A
/// source is therefore also kept if a file of its name was imported from outside the project,
/// unless a file of that name was imported from inside too.
pub(super) fn keep_imported(sources: &mut Sources, imported: impl Iterator<Item = PathBuf>) {
    let imported: BTreeSet<PathBuf> = imported.map(|path| without_dots(&path)).collect();
    let mut names_inside: BTreeSet<&OsStr> = BTreeSet::new();
    let mut names_outside: BTreeSet<&OsStr> = BTreeSet::new();
    for path in &imported {
        if sources.contains_key(path) {
            names_inside.extend(path.file_name());
        } else {
            names_outside.extend(path.file_name());
        }
    }
    sources.retain(|path, _| {
        let name = path.file_name().unwrap_or_default();
        let may_be_installed = names_outside.contains(name) && !names_inside.contains(name);
        imported.contains(path) || may_be_installed
    });
}

/// Resolves `.` and `..` without looking at the disk, since the path may be another machine's.
fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir && plain.file_name().is_some() {
            plain.pop();
        } else if part != Component::CurDir {
            plain.push(part);
        }
    }
    plain
}

/// Keeps the `sources` on which the profile of at least one rank in `folder` places a cost.
pub(super) fn with_cost(
    sources: Sources,
    folder: &Path,
    monitor: &Monitor,
) -> Result<Sources, Error> {
    let files: Vec<_> = sources.values().map(parsed).collect();
    let mut has_cost = vec![false; files.len()];
    let recordings = Finder::default()
        .find(folder)
        .map_err(hotfuse_workspace::Error::from)?;
    for recording in recordings {
        let loaded = recording.load(monitor);
        if monitor.is_cancelled() {
            return Err(Error::cancelled());
        }
        // One damaged rank does not fail the recording. The other ranks are worth keeping, and each
        // command that reads the damaged one reports it.
        let Ok(profile) = loaded else { continue };
        let attribution = attribute(
            &profile,
            &Ledger::new(&profile, None),
            &files,
            &Path::is_file,
        );
        for (file_idx, costs) in attribution.files.iter().enumerate() {
            if costs
                .functions
                .iter()
                .any(|function| function.inclusive != Cost::default())
                || !costs.compiled.functions.is_empty()
            {
                has_cost[file_idx] = true;
            }
        }
    }
    Ok(sources
        .into_iter()
        .zip(has_cost)
        .filter(|(_, has_cost)| *has_cost)
        .map(|(entry, _)| entry)
        .collect())
}

fn is_source(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "py")
        && path.to_str().is_some()
        && path
            .metadata()
            .is_ok_and(|metadata| metadata.len() <= MAX_SOURCE_BYTES)
}

fn parsed(source: &Source) -> SourceFile {
    SourceFile {
        path: absolute(&source.path),
        module: Arc::new(Module::parse(source.text.clone())),
    }
}

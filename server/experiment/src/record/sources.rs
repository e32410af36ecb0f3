//! Chooses the source files that a recording keeps a copy of.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use hotfuse_workspace::attribution::{Cost, Ledger, SourceFile, attribute};
use hotfuse_workspace::profile::{Finder, Monitor};
use hotfuse_workspace::syntax::Module;
use hotfuse_workspace::{Project, Source, absolute, project_files};

use crate::error::Error;

/// A project's root may be a home folder.
const MAX_SOURCES: usize = 20_000;
const MAX_SOURCE_BYTES: u64 = 2 << 20;

/// By their paths from the project's root.
pub(super) type Sources = BTreeMap<PathBuf, Source>;

/// To be called before the run, since the user may edit while it lasts.
pub(super) fn read_all(project: &Project) -> Result<Sources, Error> {
    let mut sources = Sources::new();
    for path in project_files(project)?
        .filter(|path| is_source(path))
        .take(MAX_SOURCES)
    {
        // No cost can be placed on a file that cannot be read.
        if let Ok(relative) = path.strip_prefix(&project.root)
            && let Ok(source) = Source::read(&path)
        {
            sources.insert(relative.to_owned(), source);
        }
    }
    Ok(sources)
}

/// Leaves those that were imported. `imported` are paths from the project's root, which may hold `..`.
///
/// A project's package may have been installed by a copy, so a name counts unless a file of the project explains it.
pub(super) fn keep_imported(sources: &mut Sources, imported: impl Iterator<Item = PathBuf>) {
    let imported: BTreeSet<_> = imported.map(|path| without_dots(&path)).collect();
    let (own, others): (Vec<_>, Vec<_>) = imported
        .iter()
        .partition(|path| sources.contains_key(*path));
    let names = |paths: Vec<&PathBuf>| {
        paths
            .into_iter()
            .filter_map(|path| Some(path.file_name()?.to_owned()))
            .collect::<BTreeSet<_>>()
    };
    let unexplained = &names(others) - &names(own);
    sources.retain(|path, _| {
        imported.contains(path)
            || path
                .file_name()
                .is_some_and(|name| unexplained.contains(name))
    });
}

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

/// Those of the `sources` on which any rank's profile in `folder` places a cost.
pub(super) fn with_cost(
    sources: Sources,
    folder: &Path,
    monitor: &Monitor,
) -> Result<Sources, Error> {
    let files: Vec<_> = sources.values().map(parsed).collect();
    let mut has_cost = vec![false; files.len()];
    for recording in Finder::default()
        .find(folder)
        .map_err(hotfuse_workspace::Error::from)?
    {
        let loaded = recording.load(monitor);
        if monitor.is_cancelled() {
            return Err(Error::cancelled());
        }
        // The other ranks are worth keeping, and each command that reads the recording reports this one.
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

//! Lists the files that make up a project. The list holds more than the checked files, because any
//! file may use the code that a fix changes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use hotfuse_patch::PATCH_MODULE;
use hotfuse_profile::is_environment;
use hotfuse_semantic::Origin;
use ignore::WalkBuilder;
use ignore::overrides::OverrideBuilder;

use crate::environment::installed_package;
use crate::libraries::InstalledFiles;
use crate::project::Project;
use crate::run::RunSummary;
use crate::walk::absolute;

/// When a file of an installed package is checked, the whole package is listed if it has at most
/// this many files.
const MAX_LIBRARY_FILES: usize = 200;
/// A folder that holds one of these names is the top of a project.
const MARKERS: [&str; 4] = [".git", "pyproject.toml", "setup.cfg", "setup.py"];

#[derive(Clone, Debug)]
pub(super) struct Listed {
    /// An absolute path.
    pub(super) path: PathBuf,
    pub(super) origin: Origin,
    /// The functions that ran, for a library's file that is not checked itself. `None` stands for
    /// all of the file's functions.
    pub(super) functions: Option<BTreeSet<String>>,
}

/// The folder whose files may use the code at the absolute `path`. A settings file overrules this.
pub(crate) fn folder_of_project(path: &Path, current: &Path) -> PathBuf {
    let home = std::env::home_dir().map(|home| absolute(&home));
    let is_too_wide = |folder: &Path| folder.parent().is_none() || home.as_deref() == Some(folder);
    let own = if path.is_dir() {
        path
    } else {
        path.parent().unwrap_or(path)
    };
    let start = if own.starts_with(current) && !is_too_wide(current) {
        current
    } else {
        own
    };
    let mut around = start.ancestors().take_while(|folder| !is_too_wide(folder));
    let marked = around.find(|folder| MARKERS.iter().any(|marker| folder.join(marker).exists()));
    let above_packages = || {
        start
            .ancestors()
            .find(|folder| !folder.join("__init__.py").is_file())
    };
    marked.or_else(above_packages).unwrap_or(start).to_owned()
}

/// The project's files, in the order of their paths. `None` if the project has more than `limit`
/// files.
pub(super) fn files<'a>(
    project: &'a Project,
    run: Option<&RunSummary>,
    open: impl Iterator<Item = &'a PathBuf>,
    limit: usize,
) -> Option<Vec<Listed>> {
    let mut all = BTreeMap::new();
    if let Some(run) = run {
        let installed = InstalledFiles::new(project, run);
        for (recorded, functions) in &run.functions_by_file {
            all.extend(
                installed
                    .find(recorded)
                    .map(|path| (path, (Origin::Library, Some(functions.clone())))),
            );
        }
    }
    let has_stacks = run.is_some_and(|run| !run.functions_by_file.is_empty());
    for path in project
        .model_folders
        .iter()
        .chain(&project.checked_paths)
        .chain(open)
    {
        let package = installed_package(path);
        let whole_package = package
            .as_ref()
            .and_then(|package| walk(package, MAX_LIBRARY_FILES));
        let origin = match &package {
            None => Origin::Project,
            Some(package) if whole_package.is_some() || has_stacks || package == path => {
                Origin::Library
            }
            Some(_) => Origin::LargeLibrary,
        };
        let is_covered = path.is_dir()
            && project
                .model_folders
                .iter()
                .any(|folder| path != folder && path.starts_with(folder));
        let found = match whole_package {
            Some(files) => files,
            None if is_covered
                && package.is_none()
                && all
                    .range(path.clone()..)
                    .next()
                    .is_some_and(|(file, _)| file.starts_with(path)) =>
            {
                continue;
            }
            None if path.is_dir() => walk(path, limit)?,
            None => vec![path.clone()],
        };
        all.extend(found.into_iter().map(|file| (file, (origin, None))));
    }
    // The patch module holds copies of functions, and changes nothing else.
    all.retain(|path, _| path.file_stem().is_none_or(|stem| stem != PATCH_MODULE));
    let listed = all.into_iter().map(|(path, (origin, functions))| Listed {
        path,
        origin,
        functions,
    });
    Some(listed.collect::<Vec<_>>()).filter(|listed| listed.len() <= limit)
}

/// The Python files and notebooks under `folder`, if there are no more than `limit`.
///
/// A file that git ignores or the settings exclude may still run, so it is listed. A folder that
/// git ignores holds data or build products, and is skipped.
fn walk(folder: &Path, limit: usize) -> Option<Vec<PathBuf>> {
    let mut wanted = OverrideBuilder::new(folder);
    let wanted = wanted
        .add("*.py")
        .and_then(|wanted| wanted.add("*.ipynb"))
        .and_then(|wanted| wanted.build());
    let is_installed = installed_package(folder).is_some();
    let is_barren = |entry: &ignore::DirEntry| {
        entry.file_type().is_some_and(|kind| kind.is_dir())
            && (is_environment(entry.path()) || entry.file_name() == "node_modules")
    };
    let mut builder = WalkBuilder::new(folder);
    builder
        .overrides(wanted.expect("both patterns are valid"))
        .filter_entry(move |entry| !is_barren(entry));
    builder
        .require_git(false)
        .parents(!is_installed)
        .git_ignore(!is_installed);
    let entries = builder
        .build()
        .flatten()
        .filter(|entry| entry.path().is_file());
    let resolved = |entry: ignore::DirEntry| {
        if entry.path_is_symlink() {
            absolute(entry.path())
        } else {
            entry.into_path()
        }
    };
    Some(entries.take(limit + 1).map(resolved).collect::<Vec<_>>())
        .filter(|files| files.len() <= limit)
}

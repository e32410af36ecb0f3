//! Lists Python files, among which notebooks count.

use std::path::{Path, PathBuf};

use hotfuse_profile::is_environment;
use ignore::WalkBuilder;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use indexmap::IndexMap;
use itertools::Itertools;

use crate::error::Error;
use crate::named::require_python;
use crate::notebook::is_notebook;
use crate::project::Project;

/// The Python files at `paths`.
///
/// A file that is named is always listed, and must be Python. The walk of a folder skips what git
/// ignores, hidden folders and environments. Each file is listed once, and under the name of a link
/// only if there is no other way to reach the file.
pub fn python_files(project: &Project, paths: &[PathBuf]) -> Result<Vec<PathBuf>, Error> {
    let mut files = Vec::new();
    for path in paths {
        let metadata = path
            .metadata()
            .map_err(|error| Error::reading(path, &error))?;
        if metadata.is_dir() {
            files.extend(walk(path, excluded(project)?).sorted());
        } else {
            require_python(path)?;
            files.push(path.clone());
        }
    }
    let mut by_target = IndexMap::<PathBuf, PathBuf>::new();
    for file in &files {
        let spelling = file.strip_prefix(".").unwrap_or(file);
        let listed = by_target
            .entry(absolute(file))
            .or_insert_with(|| spelling.to_owned());
        if listed != spelling && listed.is_symlink() && !spelling.is_symlink() {
            *listed = spelling.to_owned();
        }
    }
    Ok(by_target.into_values().collect())
}

/// The absolute form of `path`. Links are resolved if the path exists.
pub fn absolute(path: &Path) -> PathBuf {
    dunce::canonicalize(path)
        .or_else(|_| std::path::absolute(path))
        .unwrap_or_else(|_| path.to_owned())
}

/// Every file and link that a walk of the project finds, of any kind.
pub fn project_files(project: &Project) -> Result<impl Iterator<Item = PathBuf> + use<>, Error> {
    Ok(entries(&project.root, excluded(project)?)
        .filter(|path| path.is_symlink() || path.is_file()))
}

/// At most `limit` of the Python files under `folder`, without those that the project excludes.
pub fn python_files_in(
    project: &Project,
    folder: &Path,
    limit: usize,
) -> Result<Vec<PathBuf>, Error> {
    Ok(walk(folder, excluded(project)?).take(limit).collect())
}

/// The Python files under `folder`.
pub(crate) fn walk(folder: &Path, excluded: Gitignore) -> impl Iterator<Item = PathBuf> + use<> {
    entries(folder, excluded).filter(|path| {
        let is_python = path.extension().is_some_and(|extension| extension == "py");
        (is_python || is_notebook(path)) && path.is_file()
    })
}

fn entries(folder: &Path, excluded: Gitignore) -> impl Iterator<Item = PathBuf> + use<> {
    let root = folder.to_owned();
    let absolute_root = absolute(folder);
    // A virtualenv has a .gitignore that covers all its files. That must not hide a package which
    // the user asked for by name.
    let is_installed = absolute_root.ancestors().any(is_environment);
    let is_wanted = move |entry: &ignore::DirEntry| {
        let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
        let path = absolute_root.join(entry.path().strip_prefix(&root).unwrap_or(entry.path()));
        !is_barren(entry) && !excluded.matched(path, is_folder).is_ignore()
    };
    let mut builder = WalkBuilder::new(folder);
    builder
        .require_git(false)
        .parents(!is_installed)
        .git_ignore(!is_installed)
        .filter_entry(is_wanted);
    builder.build().flatten().map(ignore::DirEntry::into_path)
}

/// Whether the entry is a folder of installed packages, which no walk enters.
pub(crate) fn is_barren(entry: &ignore::DirEntry) -> bool {
    entry.file_type().is_some_and(|kind| kind.is_dir())
        && (is_environment(entry.path()) || entry.file_name() == "node_modules")
}

/// The patterns of the `exclude` setting.
pub(crate) fn excluded(project: &Project) -> Result<Gitignore, Error> {
    let invalid = |error: ignore::Error| {
        Error::new(
            &project.root,
            format!("`exclude`: {error}"),
            "write each pattern as in a .gitignore file",
        )
    };
    let mut builder = GitignoreBuilder::new(&project.root);
    for pattern in project.settings.exclude.iter().flatten() {
        builder.add_line(None, pattern).map_err(invalid)?;
    }
    builder.build().map_err(invalid)
}

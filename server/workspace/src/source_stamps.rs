//! Tells cheaply whether a project's Python files may have changed on disk.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use hotfuse_profile::is_just_now;
use ignore::WalkBuilder;
use ignore::overrides::OverrideBuilder;

use crate::model::SharedModel;
use crate::walk::is_barren;

/// The files that make up the model of a project, and those that decide which files count.
const WATCHED_FILES: [&str; 4] = ["*.py", "*.ipynb", ".gitignore", ".ignore"];
/// A workspace may be a whole home folder. Past this many paths, the rest are not watched.
const MAX_PATHS: usize = 100_000;

/// The modification times of a project's source files and folders, at one moment.
///
/// Creating, deleting or renaming a file changes its folder's time. So these times show every
/// change of the sources, and checking them never touches a data file.
pub struct SourceStamps(Vec<(PathBuf, Option<SystemTime>)>);

impl SourceStamps {
    /// Walks `root`. Also covers the files of `model` that lie elsewhere, such as libraries.
    pub fn take(root: &Path, model: &SharedModel) -> Self {
        let mut patterns = OverrideBuilder::new(root);
        for pattern in WATCHED_FILES {
            patterns.add(pattern).expect("the pattern is valid");
        }
        let walk = WalkBuilder::new(root)
            .overrides(patterns.build().expect("the patterns are valid"))
            .require_git(false)
            .filter_entry(|entry| !is_barren(entry))
            .build();
        let walked = walk.flatten().take(MAX_PATHS);
        let mut paths: Vec<_> = walked.map(ignore::DirEntry::into_path).collect();
        let modelled = model.current();
        paths.extend(modelled.model.files().iter().map(|file| file.path.clone()));
        paths.sort();
        paths.dedup();

        let stamps = paths.into_iter().map(|path| {
            // A time that is too recent to trust is left out, so that the path counts as changed.
            let time = modified(&path).filter(|&time| !is_just_now(time));
            (path, time)
        });
        Self(stamps.collect())
    }

    /// Whether nothing has changed since the stamps were taken.
    pub fn are_current(&self) -> bool {
        self.0.iter().all(|(path, time)| modified(path) == *time)
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn sources_and_folders_are_watched_and_data_files_are_not() {
        let root = tempfile::tempdir().unwrap();
        let package = root.path().join("package");
        let source = package.join("model.py");
        let data = package.join("data.json");
        fs::create_dir(&package).unwrap();
        fs::write(&source, "").unwrap();
        fs::write(&data, "").unwrap();
        let settled_stamps = || {
            for path in [root.path(), &package, &source] {
                let file = fs::File::open(path).unwrap();
                file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
            }
            SourceStamps::take(root.path(), &SharedModel::default())
        };

        let stamps = settled_stamps();
        fs::write(&data, "{}").unwrap();
        assert!(stamps.are_current());
        fs::write(&source, "x = 1").unwrap();
        assert!(!stamps.are_current());

        let stamps = settled_stamps();
        fs::write(package.join("new.py"), "").unwrap();
        assert!(!stamps.are_current());
    }
}

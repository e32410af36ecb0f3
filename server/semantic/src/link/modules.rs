//! Which files an import may mean, and which files can run in one program.

use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use super::{FileId, Files};

#[derive(Debug, Default)]
pub(crate) struct Modules {
    /// Each file's path without `.py`, or its folder if it is a package's `__init__`.
    stems: Vec<PathBuf>,
    folders: Vec<PathBuf>,
    /// The files, by the last part of their stems.
    by_name: HashMap<String, Vec<FileId>>,
    packages: HashSet<PathBuf>,
    imported: Vec<Vec<FileId>>,
    importers: Vec<Vec<FileId>>,
    /// For each file, the files that its star imports may read.
    star_sources: Vec<Vec<FileId>>,
    star_imported: HashSet<FileId>,
    /// Whether any file imports modules by computed names, so that the imports are incomplete.
    has_hidden_imports: bool,
}

impl Modules {
    pub(super) fn new(files: Files<'_>) -> Self {
        let mut modules = Self {
            importers: vec![Vec::new(); files.0.len()],
            ..Self::default()
        };
        for (id, file) in (0..).zip(files.0) {
            let folder = file.path.parent().unwrap_or(Path::new("")).to_owned();
            let is_package = file.path.ends_with("__init__.py");
            let stem = if is_package {
                folder.clone()
            } else {
                file.path.with_extension("")
            };
            if is_package {
                modules.packages.insert(folder.clone());
            }
            let name = stem
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned();
            modules.by_name.entry(name).or_default().push(id);
            modules.stems.push(stem);
            modules.folders.push(folder);
        }
        for (id, summary) in files.iter() {
            // Importing `a.b.c` runs `a` and `a.b` too, and `c` may be a module or a name inside
            // one.
            let paths = summary
                .imports
                .iter()
                .chain(&summary.star_imports)
                .flat_map(|path| prefixes(path))
                .unique();
            let imported = paths
                .flat_map(|path| modules.find(id, path))
                .unique()
                .collect_vec();
            for &other in &imported {
                modules.importers[other as usize].push(id);
            }
            modules.imported.push(imported);
            let starred = summary
                .star_imports
                .iter()
                .flat_map(|path| modules.find(id, path))
                .collect_vec();
            modules.star_imported.extend(&starred);
            modules.star_sources.push(starred);
            modules.has_hidden_imports |= summary.imports_by_name;
        }
        modules
    }

    /// The files that `import dotted` may load. Python's search path is not known, so there may be
    /// several.
    pub(super) fn find(&self, importer: FileId, dotted: &str) -> Vec<FileId> {
        let names = dotted.trim_start_matches('.');
        let last_name = names.rsplit('.').next().unwrap_or_default();
        // Most imports name a library. This test rules them out without building a file's path.
        if !last_name.is_empty() && !self.by_name.contains_key(last_name) {
            return Vec::new();
        }
        let tail: PathBuf = names.split('.').collect();
        let own_folder = &self.folders[importer as usize];
        let exact = match dotted.len() - names.len() {
            0 => None,
            n_dots => own_folder
                .ancestors()
                .nth(n_dots - 1)
                .map(|package| package.join(&tail)),
        };
        let name = exact
            .as_ref()
            .unwrap_or(&tail)
            .file_name()
            .and_then(|name| name.to_str());
        let candidates = name
            .and_then(|name| self.by_name.get(name))
            .into_iter()
            .flatten()
            .copied();
        let is_meant = |&file: &FileId| {
            let stem = &self.stems[file as usize];
            if let Some(exact) = &exact {
                return stem == exact;
            }
            // `import logging` does not mean `package/logging.py`, unless the importer lies in that
            // package and so may be run from the package's folder.
            let is_on_path = |folder: &Path| {
                !self.packages.contains(folder)
                    || own_folder.starts_with(folder) && !names.starts_with("torch")
            };
            stem.ends_with(&tail)
                && stem
                    .ancestors()
                    .nth(tail.iter().count())
                    .is_some_and(is_on_path)
        };
        candidates.filter(is_meant).collect()
    }

    pub(super) fn star_sources(&self, importer: FileId) -> &[FileId] {
        &self.star_sources[importer as usize]
    }

    pub(crate) fn imports_directly(&self, importer: FileId, file: FileId) -> bool {
        self.imported[importer as usize].contains(&file)
    }

    pub(crate) fn is_star_imported(&self, file: FileId) -> bool {
        self.star_imported.contains(&file)
    }

    /// The files that can run in one program with `file`. `None` stands for all files of the
    /// project.
    pub(crate) fn companions(&self, files: Files<'_>, file: FileId) -> Option<HashSet<FileId>> {
        if self.has_hidden_imports {
            return None;
        }
        let entry_points = closure(&self.importers, [file]);
        // Code that no script reaches is loaded by some way that the imports do not show.
        if !entry_points
            .iter()
            .any(|&entry| files.summary(entry).is_script)
        {
            return None;
        }
        Some(closure(&self.imported, entry_points))
    }
}

/// Gives `a.b.c`, `a.b` and `a` for `a.b.c`. The last prefix of a relative path is its dots.
pub(super) fn prefixes(path: &str) -> impl Iterator<Item = &str> {
    let n_dots = path.len() - path.trim_start_matches('.').len();
    let inner = path
        .rmatch_indices('.')
        .map(|(at, _)| at)
        .filter(move |&at| at > n_dots);
    let package = Some(n_dots).filter(|&n_dots| n_dots > 0 && n_dots < path.len());
    std::iter::once(path.len())
        .chain(inner)
        .chain(package)
        .map(|end| &path[..end])
}

/// The files in `start`, and every file that is reachable from them along `edges`.
fn closure(edges: &[Vec<FileId>], start: impl IntoIterator<Item = FileId>) -> HashSet<FileId> {
    let mut pending = Vec::from_iter(start);
    let mut reached = HashSet::default();
    while let Some(file) = pending.pop() {
        if reached.insert(file) {
            pending.extend(&edges[file as usize]);
        }
    }
    reached
}

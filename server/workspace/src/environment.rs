//! The project's Python environment, found without running any of it.

use std::path::{Path, PathBuf};
use std::{env, fs};

use hotfuse_attribution::path_components;
use hotfuse_profile::is_environment;
use hotfuse_rules::Version;

#[derive(Debug, Default)]
pub(crate) struct Environment {
    site_packages: Vec<PathBuf>,
}

impl Environment {
    /// The one named, else the active one, else one in `root`, else that of the first Python on the path.
    pub(crate) fn find(named: Option<&Path>, root: &Path) -> Self {
        // A shell that merely has conda's base active says nothing about the project.
        let conda = env::var_os("CONDA_PREFIX").map(PathBuf::from);
        let (base, conda) = if env::var_os("CONDA_DEFAULT_ENV").is_some_and(|name| name == "base") {
            (conda, None)
        } else {
            (None, conda)
        };
        let search_path = env::var_os("PATH").unwrap_or_default();
        let on_path = env::split_paths(&search_path)
            .find(|folder| folder.join("python3").is_file() || folder.join("python.exe").is_file());
        let prefixes = (named.into_iter().flat_map(|named| named.ancestors().take(3)).map(Path::to_owned))
            .chain(env::var_os("VIRTUAL_ENV").map(PathBuf::from))
            .chain(conda)
            .chain(entries(root).into_iter().filter(|folder| is_environment(folder)))
            .chain(base)
            .chain(on_path.iter().flat_map(|folder| folder.ancestors().take(2)).map(Path::to_owned));
        Self {
            site_packages: prefixes
                .map(|prefix| site_packages(&prefix))
                .find(|found| !found.is_empty())
                .unwrap_or_default(),
        }
    }

    pub(crate) fn torch_version(&self) -> Option<Version> {
        let version = |path: PathBuf| Version::parse(path.file_name()?.to_str()?.strip_prefix("torch-")?);
        self.site_packages.iter().flat_map(|folder| entries(folder)).find_map(version)
    }

    /// The installed file that a recorded path ends in.
    pub(crate) fn installed_file(&self, recorded: &str) -> Option<PathBuf> {
        let components = path_components(recorded);
        let package = components.iter().rposition(|part| part.ends_with("-packages")).map_or(0, |at| at + 1);
        let relative: PathBuf = components[package..].iter().collect();
        self.site_packages.iter().map(|folder| folder.join(&relative)).find(|path| path.is_file())
    }
}

fn site_packages(prefix: &Path) -> Vec<PathBuf> {
    let parents = entries(&prefix.join("lib")).into_iter().chain([prefix.join("Lib")]);
    let inside = parents.flat_map(|parent| ["site-packages", "dist-packages"].map(|name| parent.join(name)));
    inside
        .chain(prefix.ends_with("site-packages").then(|| prefix.to_owned()))
        .filter(|folder| folder.is_dir())
        .collect()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

//! The project's Python environment, found without running any of it.

use std::path::{Path, PathBuf};
use std::{env, fs};

use hotfuse_attribution::path_components;
use hotfuse_profile::is_environment;
use hotfuse_rules::Library;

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
        let prefixes = (named
            .into_iter()
            .flat_map(|named| named.ancestors().take(3))
            .map(Path::to_owned))
        .chain(env::var_os("VIRTUAL_ENV").map(PathBuf::from))
        .chain(conda)
        .chain(
            entries(root)
                .into_iter()
                .filter(|folder| is_environment(folder)),
        )
        .chain(base)
        .chain(
            on_path
                .iter()
                .flat_map(|folder| folder.ancestors().take(2))
                .map(Path::to_owned),
        );
        Self {
            site_packages: prefixes
                .map(|prefix| site_packages(&prefix))
                .find(|found| !found.is_empty())
                .unwrap_or_default(),
        }
    }

    pub(crate) fn version_of(&self, package: &str) -> Option<String> {
        let mut installed = self
            .site_packages
            .iter()
            .flat_map(|folder| distributions(folder));
        installed
            .find(|(_, name, _)| name == package)
            .map(|(.., version)| version)
    }

    /// Its interpreter, if it is a virtualenv or a conda environment.
    pub(crate) fn python(&self) -> Option<PathBuf> {
        let prefix = self
            .site_packages
            .first()?
            .ancestors()
            .skip(1)
            .take(3)
            .find(|prefix| is_environment(prefix))?;
        ["bin/python", "Scripts/python.exe", "python.exe"]
            .map(|name| prefix.join(name))
            .into_iter()
            .find(|path| path.is_file())
    }

    /// The installed file that a recorded path ends in.
    pub(crate) fn installed_file(&self, recorded: &str) -> Option<PathBuf> {
        let components = path_components(recorded);
        let package = components
            .iter()
            .rposition(|part| part.ends_with("-packages"))
            .map_or(0, |at| at + 1);
        let relative: PathBuf = components[package..].iter().collect();
        self.site_packages
            .iter()
            .map(|folder| folder.join(&relative))
            .find(|path| path.is_file())
    }
}

/// The top-level folder or file in `site-packages` that the absolute `path` lies in.
pub(crate) fn installed_package(path: &Path) -> Option<PathBuf> {
    let is_top_level = |part: &&Path| {
        part.parent().is_some_and(|folder| {
            folder.ends_with("site-packages") || folder.ends_with("dist-packages")
        })
    };
    path.ancestors().find(is_top_level).map(Path::to_owned)
}

/// The package that the file at the absolute `path` was installed with.
pub(crate) fn library_of(path: &Path) -> Option<Library> {
    let folder = path
        .ancestors()
        .find(|folder| folder.ends_with("site-packages") || folder.ends_with("dist-packages"))?;
    let parts: Vec<_> = path
        .strip_prefix(folder)
        .ok()?
        .iter()
        .map(|part| part.to_str())
        .collect::<Option<_>>()?;
    let module = parts
        .join(".")
        .strip_suffix(".py")?
        .trim_end_matches(".__init__")
        .to_owned();
    let mut candidates = distributions(folder);
    let record = format!("{},", parts.join("/"));
    let top = module.split('.').next()?.to_lowercase();
    let lists_it = |info: &Path| {
        fs::read_to_string(info.join("RECORD"))
            .is_ok_and(|text| text.lines().any(|line| line.starts_with(&record)))
    };
    let position = candidates
        .iter()
        .position(|(_, name, _)| name.to_lowercase() == top)
        .or_else(|| candidates.iter().position(|(info, ..)| lists_it(info)))?;
    let (_, distribution, version) = candidates.swap_remove(position);
    Some(Library {
        distribution,
        version,
        module,
    })
}

/// Each metadata folder, with the name and the version that it is named after.
fn distributions(site_packages: &Path) -> Vec<(PathBuf, String, String)> {
    let named = |path: PathBuf| {
        let name = path.file_name()?.to_str()?;
        let mut parts = name
            .strip_suffix(".dist-info")
            .or(name.strip_suffix(".egg-info"))?
            .split('-')
            .map(str::to_owned);
        Some((path.clone(), parts.next()?, parts.next()?))
    };
    entries(site_packages)
        .into_iter()
        .filter_map(named)
        .collect()
}

fn site_packages(prefix: &Path) -> Vec<PathBuf> {
    let parents = entries(&prefix.join("lib"))
        .into_iter()
        .chain([prefix.join("Lib")]);
    let inside =
        parents.flat_map(|parent| ["site-packages", "dist-packages"].map(|name| parent.join(name)));
    inside
        .chain(prefix.ends_with("site-packages").then(|| prefix.to_owned()))
        .filter(|folder| folder.is_dir())
        .collect()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}

//! Finds the project's Python environment and its packages by listing files, without running
//! Python.

use std::path::{Path, PathBuf};
use std::{env, fs};

use hotfuse_attribution::path_components;
use hotfuse_patch::Library;
use hotfuse_profile::is_environment;
use itertools::Itertools;

use crate::manifest::Process;

const PACKAGE_FOLDERS: [&str; 2] = ["site-packages", "dist-packages"];
/// Where an environment keeps its interpreter: on Unix, and in a Windows virtualenv or conda.
const INTERPRETERS: [&str; 3] = ["bin/python", "Scripts/python.exe", "python.exe"];

#[derive(Debug, Default)]
pub(crate) struct Environment {
    site_packages: Vec<PathBuf>,
}

/// An installed package, as its metadata folder describes it.
struct Distribution {
    metadata_folder: PathBuf,
    name: String,
    version: String,
}

impl Environment {
    /// Takes the first of the [`candidate_prefixes`] that has a folder of packages.
    pub(crate) fn find(named: Option<&Path>, root: &Path) -> Self {
        let site_packages = candidate_prefixes(named, root)
            .iter()
            .map(|prefix| site_packages(prefix))
            .find(|folders| !folders.is_empty())
            .unwrap_or_default();
        Self { site_packages }
    }

    /// The environment of a process that was recorded on this machine.
    pub(crate) fn of_process(process: &Process, root: &Path) -> Self {
        let mut found = Self::find(Some(&process.python), root);
        // A process can see more packages than its interpreter's own, such as the system's.
        let folders = process.package_folders.iter().cloned();
        found.site_packages = folders.chain(found.site_packages).unique().collect();
        found
    }

    pub(crate) fn version_of(&self, package: &str) -> Option<String> {
        self.site_packages
            .iter()
            .flat_map(|folder| distributions(folder))
            .find(|distribution| distribution.name == package)
            .map(|distribution| distribution.version)
    }

    /// The interpreter of a virtualenv or a conda environment. The system's Python gives `None`.
    pub(crate) fn python(&self) -> Option<PathBuf> {
        // The packages are in `PREFIX/lib/python3.X/site-packages`, or less deep on Windows.
        let ancestors = self.site_packages.first()?.ancestors();
        let prefix = ancestors
            .skip(1)
            .take(3)
            .find(|prefix| is_environment(prefix))?;
        INTERPRETERS
            .iter()
            .map(|name| prefix.join(name))
            .find(|path| path.is_file())
    }

    /// The file in this environment that corresponds to a path in a profile from any machine.
    pub(crate) fn installed_file(&self, recorded: &str) -> Option<PathBuf> {
        let components = path_components(recorded);
        let package_idx = components
            .iter()
            .rposition(|part| part.ends_with("-packages"))
            .map_or(0, |folder_idx| folder_idx + 1);
        let relative: PathBuf = components[package_idx..].iter().collect();
        self.site_packages
            .iter()
            .map(|folder| folder.join(&relative))
            .find(|path| path.is_file())
    }
}

/// The folders that may be the project's environment, the likeliest first.
fn candidate_prefixes(named: Option<&Path>, root: &Path) -> Vec<PathBuf> {
    let conda = env::var_os("CONDA_PREFIX").map(PathBuf::from);
    let is_conda_base = env::var_os("CONDA_DEFAULT_ENV").is_some_and(|name| name == "base");

    let mut prefixes = Vec::new();
    if let Some(named) = named {
        // The setting names either the prefix itself, or `PREFIX/bin/python`.
        prefixes.extend(named.ancestors().take(3).map(Path::to_owned));
    }
    prefixes.extend(env::var_os("VIRTUAL_ENV").map(PathBuf::from));
    if !is_conda_base {
        prefixes.extend(conda.clone());
    }
    prefixes.extend(
        entries(root)
            .into_iter()
            .filter(|folder| is_environment(folder)),
    );
    // Many shells activate conda's base on start-up, so the project's own environment comes first.
    if is_conda_base {
        prefixes.extend(conda);
    }
    if let Some(programs) = folder_of_python_on_path() {
        prefixes.extend(programs.ancestors().take(2).map(Path::to_owned));
    }
    prefixes
}

fn folder_of_python_on_path() -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .find(|folder| folder.join("python3").is_file() || folder.join("python.exe").is_file())
}

/// For an absolute `path` inside `site-packages`, the top-level folder or file that contains it.
pub(crate) fn installed_package(path: &Path) -> Option<PathBuf> {
    path.ancestors()
        .find(|ancestor| ancestor.parent().is_some_and(is_package_folder))
        .map(Path::to_owned)
}

/// The library that installed the Python file at the absolute `path`.
pub(crate) fn library_of(path: &Path) -> Option<Library> {
    let folder = path.ancestors().find(|folder| is_package_folder(folder))?;
    let relative = path.strip_prefix(folder).ok()?;
    let parts: Vec<&str> = relative
        .iter()
        .map(|part| part.to_str())
        .collect::<Option<_>>()?;
    let dotted = parts.join(".");
    let module = dotted.strip_suffix(".py")?.trim_end_matches(".__init__");
    let top_package = module.split('.').next()?.to_lowercase();

    // Most distributions are named after their package. For the others, such as scikit-learn, the
    // lists of installed files have to be read.
    let installed = distributions(folder);
    let distribution = installed
        .iter()
        .find(|distribution| distribution.name.to_lowercase() == top_package)
        .or_else(|| {
            let file = parts.join("/");
            installed
                .iter()
                .find(|distribution| distribution.has_installed(&file))
        })?;
    Some(Library {
        distribution: distribution.name.clone(),
        version: distribution.version.clone(),
        module: module.to_owned(),
    })
}

impl Distribution {
    /// Reads a folder's name, such as `torch-2.6.0.dist-info`.
    fn from_folder(metadata_folder: PathBuf) -> Option<Self> {
        let folder_name = metadata_folder.file_name()?.to_str()?;
        let stem = folder_name
            .strip_suffix(".dist-info")
            .or(folder_name.strip_suffix(".egg-info"))?;
        let (name, version) = stem.split('-').map(str::to_owned).next_tuple()?;
        Some(Self {
            metadata_folder,
            name,
            version,
        })
    }

    /// Whether this distribution installed `file`, which is a path from `site-packages` with `/`
    /// between its parts.
    fn has_installed(&self, file: &str) -> bool {
        let row_start = format!("{file},");
        fs::read_to_string(self.metadata_folder.join("RECORD"))
            .is_ok_and(|record| record.lines().any(|row| row.starts_with(&row_start)))
    }
}

fn distributions(site_packages: &Path) -> Vec<Distribution> {
    entries(site_packages)
        .into_iter()
        .filter_map(Distribution::from_folder)
        .collect()
}

fn is_package_folder(folder: &Path) -> bool {
    PACKAGE_FOLDERS.iter().any(|name| folder.ends_with(name))
}

/// The folders of packages under `prefix`, in the layout of Unix or of Windows.
fn site_packages(prefix: &Path) -> Vec<PathBuf> {
    let mut parents = entries(&prefix.join("lib"));
    parents.push(prefix.join("Lib"));
    let mut folders = Vec::new();
    for parent in parents {
        folders.extend(PACKAGE_FOLDERS.map(|name| parent.join(name)));
    }
    if prefix.ends_with("site-packages") {
        folders.push(prefix.to_owned());
    }
    folders.retain(|folder| folder.is_dir());
    folders
}

/// The sorted contents of `folder`. A folder that cannot be read counts as empty.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else {
        return Vec::new();
    };
    entries
        .flatten()
        .map(|entry| entry.path())
        .sorted()
        .collect()
}

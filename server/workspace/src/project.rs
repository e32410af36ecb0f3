//! A folder of Python code, with its settings and its environment.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use hotfuse_attribution::SourceFile;
use hotfuse_profile::Device;
use hotfuse_rules::{Chip, Declared, NpuRelease, Platform, Target, Version};
use hotfuse_syntax::Module;
use itertools::Itertools;
use rayon::prelude::*;

use crate::OpenModules;
use crate::checker::CheckSettings;
use crate::environment::{Environment, installed_package};
use crate::error::Error;
use crate::model::{SharedModel, folder_of_project};
use crate::run::RunSummary;
use crate::settings::Settings;
use crate::source::Source;
use crate::verdicts::OWN_FOLDER;
use crate::walk::{absolute, excluded, walk};

/// The search for an import of torch_npu stops after this many files, because a project's root may
/// be a home folder.
const MAX_SEARCHED_FILES: usize = 5000;

#[derive(Debug)]
pub struct Project {
    /// The absolute folder of the settings file, or else the current folder.
    pub root: PathBuf,
    pub settings: Settings,
    /// The paths that are searched for an import of torch_npu.
    import_search_paths: Vec<PathBuf>,
    /// The absolute folders whose files may use the checked code.
    pub(crate) model_folders: Vec<PathBuf>,
    /// The absolute paths that the command checks.
    pub(crate) checked_paths: Vec<PathBuf>,
    pub(crate) environment: Environment,
    imports_torch_npu: OnceLock<bool>,
}

impl Project {
    /// The project of a command's `paths`. Its settings file is the nearest one above the first
    /// path, or else above the current folder. `overrides` win over that file.
    pub fn around(paths: &[PathBuf], overrides: Settings) -> Result<Self, Error> {
        let current = absolute(Path::new("."));
        let mut checked_paths: Vec<_> = paths.iter().map(|path| absolute(path)).collect();
        if checked_paths.is_empty() {
            checked_paths.push(current.clone());
        }
        let first = &checked_paths[0];

        let found = match Settings::find(first)? {
            Some(found) => Some(found),
            None => Settings::find(&current)?,
        };
        let (settings_file, from_file) = found.unzip();
        let settings_folder = settings_file.as_deref().and_then(Path::parent);
        let root = settings_folder.unwrap_or(&current).to_owned();
        let settings = overrides.or(from_file.unwrap_or_default());

        let mut import_search_paths = paths.to_vec();
        if first.starts_with(&root) {
            import_search_paths.push(root.clone());
        }
        let model_folders = checked_paths
            .iter()
            .map(|path| folder_of_users(path, settings_folder, &current))
            .unique()
            .collect();
        Ok(Self {
            import_search_paths,
            model_folders,
            checked_paths,
            ..Self::with_settings(root, settings)
        })
    }

    /// A project at the absolute path `root`, with exactly these settings. No settings file is
    /// read.
    pub fn with_settings(root: PathBuf, settings: Settings) -> Self {
        Self {
            environment: Environment::find(settings.environment.as_deref(), &root),
            import_search_paths: vec![root.clone()],
            model_folders: vec![root.clone()],
            checked_paths: Vec::new(),
            root,
            settings,
            imports_torch_npu: OnceLock::new(),
        }
    }

    /// The profile that the settings name, or else the folder to search for the newest profile.
    pub fn profile_path(&self) -> &Path {
        self.settings.profile.as_deref().unwrap_or(&self.root)
    }

    /// Where recordings go unless another folder is named.
    pub fn recordings_folder(&self) -> PathBuf {
        self.root.join(OWN_FOLDER).join("profiles")
    }

    /// The settings for checking files. This reads the whole project, to build its model.
    pub fn checker(&self, run: Option<&RunSummary>) -> CheckSettings {
        let model = SharedModel::before_check();
        model.refresh(self, run, &OpenModules::new());
        self.checker_with(run, model)
    }

    /// The target that the settings or the profile name, or else the one that the imports suggest.
    pub fn target(&self, run: Option<&RunSummary>) -> Target {
        match self.stated_target(run) {
            Some(target) => target,
            None if self.imports_torch_npu() => Target::Ascend,
            None => Target::Cuda,
        }
    }

    fn stated_target(&self, run: Option<&RunSummary>) -> Option<Target> {
        let recorded = run.map(|run| match run.device {
            Device::Ascend => Target::Ascend,
            Device::Cuda | Device::Rocm | Device::Xpu => Target::Cuda,
            Device::Cpu => Target::Cpu,
        });
        self.settings.target.or(recorded)
    }

    /// Like [`Self::checker`], for a caller that keeps the project's `model` up to date itself.
    pub fn checker_with(&self, run: Option<&RunSummary>, model: SharedModel) -> CheckSettings {
        CheckSettings {
            platform: self.platform(run),
            rules: self.settings.rules(),
            root: self.root.clone(),
            model,
            allows_unsafe_fixes: self.settings.unsafe_fixes.unwrap_or(false),
        }
    }

    /// The platform that fixes are written for. Each fact comes from its setting, else from the
    /// profile, and else from the environment.
    fn platform(&self, run: Option<&RunSummary>) -> Platform {
        let settings = &self.settings;
        let recorded_chip = run
            .and_then(|run| run.chip.as_deref())
            .and_then(Chip::recorded);
        Platform {
            target: self.target(run),
            is_target_stated: self.stated_target(run).is_some(),
            torch: settings.torch_version.or_else(|| self.detected_torch(run)),
            torch_npu: settings
                .torch_npu_version
                .or_else(|| self.detected_torch_npu(run)),
            chip: settings.chip.or(recorded_chip).unwrap_or_default(),
            is_inference: settings.inference.unwrap_or(false),
            declared: Declared {
                dtypes: settings.dtypes,
                autocast: settings.autocast,
            },
            has_scaler: run.is_some_and(|run| run.mentions(Path::new("grad_scaler.py"))),
        }
    }

    fn detected_torch(&self, run: Option<&RunSummary>) -> Option<Version> {
        // torch_npu's version begins with the version of torch that it was built for.
        if let Some(run) = run
            && let Some(recorded) = run
                .versions
                .torch
                .as_ref()
                .or(run.versions.torch_npu.as_ref())
            && let Some(version) = Version::parse(recorded)
        {
            return Some(version);
        }
        Version::parse(&self.environment.version_of("torch")?)
    }

    fn detected_torch_npu(&self, run: Option<&RunSummary>) -> Option<NpuRelease> {
        let version = run
            .and_then(|run| run.versions.torch_npu.clone())
            .or_else(|| self.environment.version_of("torch_npu"))?;
        NpuRelease::parse(&version)
    }

    /// Whether the `exclude` setting covers the absolute `path`.
    pub(crate) fn excludes(&self, path: &Path) -> bool {
        path.starts_with(&self.root)
            && excluded(self).is_ok_and(|patterns| {
                patterns
                    .matched_path_or_any_parents(path, false)
                    .is_ignore()
            })
    }

    /// The file in the project's environment that corresponds to a path in a profile.
    pub fn installed_file(&self, recorded: &str) -> Option<PathBuf> {
        self.environment.installed_file(recorded)
    }

    /// The interpreter that the `environment` setting names, or else that of the virtualenv or
    /// conda environment that was found.
    pub fn python(&self) -> Option<PathBuf> {
        self.settings
            .environment
            .clone()
            .filter(|named| named.is_file())
            .or_else(|| self.environment.python())
    }

    /// Reads from disk the project's files that `run` may mention, and the library files that ran.
    pub(crate) fn recorded_sources(&self, run: &RunSummary) -> Result<Vec<SourceFile>, Error> {
        let own = walk(&self.root, excluded(self)?).collect_vec();
        let libraries = self.libraries_that_ran(run, &own);
        Ok(run.sources_among(&[own, libraries].concat()))
    }

    fn imports_torch_npu(&self) -> bool {
        *self.imports_torch_npu.get_or_init(|| {
            let files = self
                .import_search_paths
                .iter()
                .filter_map(|path| Some(walk(path, excluded(self).ok()?)))
                .flatten()
                .take(MAX_SEARCHED_FILES)
                .collect_vec();
            files.par_iter().any(|path| file_imports_torch_npu(path))
        })
    }
}

fn file_imports_torch_npu(path: &Path) -> bool {
    let Ok(source) = Source::read(path) else {
        return false;
    };
    // Searching the text first saves parsing nearly every file.
    source.text.contains("torch_npu") && Module::parse(source.text).imports_package("torch_npu")
}

/// The folder that holds all the files that may use the code at `path`.
fn folder_of_users(path: &Path, settings_folder: Option<&Path>, current: &Path) -> PathBuf {
    // For a file of an installed library, the code that uses the file is in the project where the
    // command runs.
    let user = if installed_package(path).is_some() {
        current
    } else {
        path
    };
    match settings_folder {
        Some(folder) if user.starts_with(folder) => folder.to_owned(),
        _ => folder_of_project(user, current),
    }
}

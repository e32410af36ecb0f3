//! A folder of Python code, with its settings and its environment.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use hotfuse_attribution::SourceFile;
use hotfuse_profile::Device;
use hotfuse_rules::{Chip, Declared, NpuRelease, Platform, Target, Version};
use hotfuse_syntax::Module;
use itertools::Itertools;
use rayon::prelude::*;

use crate::checker::CheckSettings;
use crate::environment::{Environment, installed_package};
use crate::error::Error;
use crate::model::{SharedModel, folder_of_project};
use crate::run::RunSummary;
use crate::settings::Settings;
use crate::source::Source;
use crate::survey::OpenModules;
use crate::verdicts::OWN_FOLDER;
use crate::walk::{absolute, excluded, walk};

/// A project's root may be a home folder; a search for one import is not worth reading all of that.
const MAX_SEARCHED_FILES: usize = 5000;

#[derive(Debug)]
pub struct Project {
    /// Absolute.
    pub root: PathBuf,
    pub settings: Settings,
    /// Where to look for an import of torch_npu.
    scope: Vec<PathBuf>,
    /// The absolute folders whose files may use the checked code.
    pub(crate) model_folders: Vec<PathBuf>,
    /// Absolute.
    pub(crate) checked_paths: Vec<PathBuf>,
    pub(crate) environment: Environment,
    imports_torch_npu: OnceLock<bool>,
}

impl Project {
    /// The project of a command's paths: where their settings file is, or else the current folder's.
    pub fn around(paths: &[PathBuf], overrides: Settings) -> Result<Self, Error> {
        let current = absolute(Path::new("."));
        let first = paths.first().map_or(current.clone(), |path| absolute(path));
        let found = match Settings::find(&first)? {
            Some(found) => Some(found),
            None => Settings::find(&current)?,
        };
        let has_settings = found.is_some();
        let (root, from_file) = match found {
            Some((mut file, settings)) => {
                file.pop();
                (file, settings)
            }
            None => (current.clone(), Settings::default()),
        };
        let scope = paths
            .iter()
            .cloned()
            .chain(first.starts_with(&root).then(|| root.clone()))
            .collect();
        let checked_paths = if paths.is_empty() {
            vec![current.clone()]
        } else {
            paths.iter().map(|path| absolute(path)).collect()
        };
        let folder_of = |path: &PathBuf| {
            // An installed library is used by the project that the command runs in.
            let user = if installed_package(path).is_some() {
                &current
            } else {
                path
            };
            if has_settings && user.starts_with(&root) {
                root.clone()
            } else {
                folder_of_project(user, &current)
            }
        };
        let model_folders = checked_paths.iter().map(folder_of).unique().collect();
        Ok(Self {
            scope,
            model_folders,
            checked_paths,
            ..Self::with_settings(root, overrides.or(from_file))
        })
    }

    /// `root` must be absolute. No settings file is read.
    pub fn with_settings(root: PathBuf, settings: Settings) -> Self {
        Self {
            environment: Environment::find(settings.environment.as_deref(), &root),
            scope: vec![root.clone()],
            model_folders: vec![root.clone()],
            checked_paths: Vec::new(),
            root,
            settings,
            imports_torch_npu: OnceLock::new(),
        }
    }

    /// The profile that the settings name, or else the folder to search for the newest.
    pub fn profile_path(&self) -> &Path {
        self.settings.profile.as_deref().unwrap_or(&self.root)
    }

    /// Where recordings go unless another folder is named.
    pub fn recordings_folder(&self) -> PathBuf {
        self.root.join(OWN_FOLDER).join("profiles")
    }

    /// Reads the whole project first.
    pub fn checker(&self, run: Option<&RunSummary>) -> CheckSettings {
        let model = SharedModel::default();
        model.refresh(self, run, &OpenModules::new());
        self.checker_with(run, model)
    }

    /// The target that the settings or the profile name, or else the one that the imports suggest.
    pub fn target(&self, run: Option<&RunSummary>) -> Target {
        let by_imports = || {
            if self.imports_torch_npu() {
                Target::Ascend
            } else {
                Target::Cuda
            }
        };
        self.stated_target(run).unwrap_or_else(by_imports)
    }

    fn stated_target(&self, run: Option<&RunSummary>) -> Option<Target> {
        self.settings.target.or(run.map(|run| match run.device {
            Device::Ascend => Target::Ascend,
            Device::Cuda | Device::Rocm | Device::Xpu => Target::Cuda,
            Device::Cpu => Target::Cpu,
        }))
    }

    /// For a caller that keeps `model` current itself.
    pub fn checker_with(&self, run: Option<&RunSummary>, model: SharedModel) -> CheckSettings {
        // torch_npu's version begins with torch's.
        let recorded = run.and_then(|run| {
            run.versions
                .torch
                .as_ref()
                .or(run.versions.torch_npu.as_ref())
        });
        let torch = self
            .settings
            .torch_version
            .or_else(|| Version::parse(recorded?))
            .or_else(|| Version::parse(&self.environment.version_of("torch")?));
        let recorded = run.and_then(|run| run.versions.torch_npu.clone());
        let torch_npu = self.settings.torch_npu_version.or_else(|| {
            NpuRelease::parse(&recorded.or_else(|| self.environment.version_of("torch_npu"))?)
        });
        CheckSettings {
            platform: Platform {
                target: self.target(run),
                is_target_stated: self.stated_target(run).is_some(),
                torch,
                torch_npu,
                chip: self
                    .settings
                    .chip
                    .or_else(|| Chip::recorded(run?.chip.as_ref()?))
                    .unwrap_or_default(),
                is_inference: self.settings.inference.unwrap_or(false),
                declared: Declared {
                    dtypes: self.settings.dtypes,
                    autocast: self.settings.autocast,
                },
                has_scaler: run.is_some_and(|run| run.mentions(Path::new("grad_scaler.py"))),
            },
            rules: self.settings.rules(),
            root: self.root.clone(),
            modules: Arc::default(),
            model,
            allows_unsafe_fixes: self.settings.unsafe_fixes.unwrap_or(false),
        }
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

    /// The file in the project's environment that a profile's path stands for.
    pub fn installed_file(&self, recorded: &str) -> Option<PathBuf> {
        self.environment.installed_file(recorded)
    }

    /// The interpreter of the project's environment, where it has one of its own.
    pub fn python(&self) -> Option<PathBuf> {
        self.settings
            .environment
            .clone()
            .filter(|named| named.is_file())
            .or_else(|| self.environment.python())
    }

    /// The project's files that `run` may mention and its libraries' that ran, as they are on disk.
    pub(crate) fn recorded_sources(&self, run: &RunSummary) -> Result<Vec<SourceFile>, Error> {
        let own = walk(&self.root, excluded(self)?).collect_vec();
        let libraries = self.libraries_that_ran(run, &own);
        Ok(run.sources_among(&[own, libraries].concat()))
    }

    fn imports_torch_npu(&self) -> bool {
        *self.imports_torch_npu.get_or_init(|| {
            let files = self
                .scope
                .iter()
                .filter_map(|path| Some(walk(path, excluded(self).ok()?)))
                .flatten();
            files
                .take(MAX_SEARCHED_FILES)
                .collect_vec()
                .par_iter()
                .any(|path| {
                    Source::read(path).is_ok_and(|source| {
                        source.text.contains("torch_npu")
                            && Module::parse(source.text).imports_package("torch_npu")
                    })
                })
        })
    }
}

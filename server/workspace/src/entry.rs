//! Makes the recorded script import the patch module, so that the patches take effect.

use std::fmt;
use std::path::{Path, PathBuf};

use hotfuse_patch::{PATCH_MODULE, load_patches, loads_patches};
use hotfuse_syntax::{Edit, Module, apply_edits};

use crate::environment::installed_package;
use crate::error::Error;
use crate::lock::ProjectLock;
use crate::placed::Placed;
use crate::project::Project;
use crate::run::RunSummary;
use crate::source::Source;
use crate::walk::absolute;

/// Whether the script imports the patch module. Each path is the script's, from the project's root.
pub enum EntryImport {
    Added(PathBuf),
    AlreadyThere(PathBuf),
    /// The script is unknown, or has no place where the import is certain to be harmless.
    LeftToUser,
}

impl fmt::Display for EntryImport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Added(script) => write!(f, "{} now loads {PATCH_MODULE}", script.display()),
            Self::AlreadyThere(script) => {
                write!(f, "{} loads {PATCH_MODULE} already", script.display())
            }
            Self::LeftToUser => {
                write!(
                    f,
                    "add `import {PATCH_MODULE}` to your script, after the library's import"
                )
            }
        }
    }
}

impl Project {
    /// The absolute path of the project's file that was run as the script.
    ///
    /// If the profile shows a file's top-level code, that file is the script. Otherwise the script
    /// is taken from the command.
    pub fn entry_script(&self, run: &RunSummary, placed: &Placed) -> Option<PathBuf> {
        let mut candidates = Vec::new();
        for (source, costs) in placed.sources.iter().zip(&placed.attribution.files) {
            if costs
                .functions
                .iter()
                .any(|function| function.name == "<module>")
            {
                candidates.push(source.path.clone());
            }
        }
        candidates.extend(self.scripts_in_command(run));
        candidates.into_iter().find(|path| {
            path.starts_with(&self.root) && path.is_file() && installed_package(path).is_none()
        })
    }

    /// The `.py` files in the recorded command, or in the `command` setting if there is none.
    fn scripts_in_command(&self, run: &RunSummary) -> Vec<PathBuf> {
        let (command, folder) = match (&run.manifest, &self.settings.command) {
            (Some(manifest), _) => (&manifest.command, self.root.join(&manifest.working_folder)),
            (None, Some(command)) => (command, self.root.clone()),
            (None, None) => return Vec::new(),
        };
        command
            .iter()
            .filter(|word| word.ends_with(".py"))
            .map(|word| absolute(&folder.join(word)))
            .collect()
    }

    /// Adds the import of the patch module to the file at the absolute path `script`. The new
    /// import goes after the import of `package`, the top package of the patched library.
    pub fn import_patches(&self, script: &Path, package: &str) -> Result<EntryImport, Error> {
        let _lock = ProjectLock::acquire(&self.root)?;
        let source = Source::read(script)?;
        let module = Module::parse(source.text.clone());
        let (import, edits) = self.plan_import(script, &module, package);
        if !edits.is_empty() {
            source.replace(&apply_edits(&source.text, &edits))?;
        }
        Ok(import)
    }

    /// The result and the edits of [`Self::import_patches`], without writing. `module` is the
    /// script's text.
    pub fn plan_import(
        &self,
        script: &Path,
        module: &Module,
        package: &str,
    ) -> (EntryImport, Vec<Edit>) {
        let Ok(relative) = script.strip_prefix(&self.root) else {
            return (EntryImport::LeftToUser, Vec::new());
        };
        if loads_patches(module) {
            return (EntryImport::AlreadyThere(relative.to_owned()), Vec::new());
        }
        let n_folders_below_root = relative.iter().count().saturating_sub(1);
        let edits = load_patches(module, package, n_folders_below_root);
        // From another folder the module is found through `__file__`, which a notebook lacks.
        match edits.filter(|_| n_folders_below_root == 0 || !module.is_notebook()) {
            Some(edits) => (EntryImport::Added(relative.to_owned()), edits),
            None => (EntryImport::LeftToUser, Vec::new()),
        }
    }
}

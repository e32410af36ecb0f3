//! Makes the script that was recorded load the patch module.

use std::fmt;
use std::path::{Path, PathBuf};

use hotfuse_rules::{PATCH_MODULE, load_patches, loads_patches};
use hotfuse_syntax::{Edit, Module, apply_edits};

use crate::environment::installed_package;
use crate::error::Error;
use crate::lock::ProjectLock;
use crate::placed::Placed;
use crate::project::Project;
use crate::run::RunSummary;
use crate::source::Source;
use crate::walk::absolute;

/// What became of the patch module's import. It displays as a message for the user.
pub enum EntryImport {
    Added(PathBuf),
    AlreadyThere(PathBuf),
    /// No script is known, or it has no place where the import is sure to do no harm.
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
    /// The project's file that was run as a script, by its absolute path.
    pub fn entry_script(&self, run: &RunSummary, placed: &Placed) -> Option<PathBuf> {
        let sources = placed.sources.iter().zip(&placed.attribution.files);
        let ran_whole = sources.filter(|(_, costs)| {
            costs
                .functions
                .iter()
                .any(|function| function.name == "<module>")
        });
        let folder = self.root.join(
            run.manifest
                .as_ref()
                .map_or(Path::new(""), |manifest| &manifest.working_folder),
        );
        let command = run
            .manifest
            .as_ref()
            .map(|manifest| &manifest.command)
            .or(self.settings.command.as_ref());
        let named = command
            .into_iter()
            .flatten()
            .filter(|word| word.ends_with(".py"))
            .map(|word| absolute(&folder.join(word)));
        let mut candidates = ran_whole
            .map(|(source, _)| source.path.clone())
            .chain(named);
        candidates.find(|path| {
            path.starts_with(&self.root) && path.is_file() && installed_package(path).is_none()
        })
    }

    /// Edits the absolute `script` on disk. `package` is the top package of the library that was patched.
    pub fn import_patches(&self, script: &Path, package: &str) -> Result<EntryImport, Error> {
        let _lock = ProjectLock::acquire(&self.root)?;
        let source = Source::read(script)?;
        let (import, edits) =
            self.plan_import(script, &Module::parse(source.text.clone()), package);
        if !edits.is_empty() {
            source.replace(&apply_edits(&source.text, &edits))?;
        }
        Ok(import)
    }

    /// The edits that [`Self::import_patches`] would make to `module`, the text of `script`.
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
        let depth = relative.iter().count().saturating_sub(1);
        match load_patches(module, package, depth) {
            Some(edits) => (EntryImport::Added(relative.to_owned()), edits),
            None => (EntryImport::LeftToUser, Vec::new()),
        }
    }
}

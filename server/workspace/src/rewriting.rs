//! Works out what a set of fixes does to several files, and writes all of them or none.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hotfuse_kernels::NewKernel;
use hotfuse_patch::{is_patched, loads_patches, with_patch};
use hotfuse_rules::Finding;
use hotfuse_syntax::{Module, apply_edits};
use itertools::Itertools;

use crate::atomic;
use crate::environment::library_of;
use crate::error::Error;
use crate::fixing::{Fixed, with_fixes};
use crate::kernels::{kernel_addition, read_module};
use crate::lock::ProjectLock;
use crate::patches::read_own_patch_module;
use crate::project::Project;
use crate::source::Source;

/// A file that has fixes, as it was when it was checked.
pub struct FixableFile {
    /// The source, read from its absolute path.
    pub source: Arc<Source>,
    pub module: Module,
    /// Whether the file's fixes go to the patch module instead of the file.
    pub is_patched_instead: bool,
}

/// New texts for some files. Nothing is written until [`Rewrite::apply`].
#[derive(Default)]
pub struct Rewrite {
    pub changes: Vec<FileChange>,
}

pub struct FileChange {
    /// The absolute path.
    pub path: PathBuf,
    /// `None` for a file that does not exist yet.
    pub old: Option<Arc<Source>>,
    pub new_text: String,
}

/// Why fixes cannot be put into effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unwritable {
    /// The fixes overlap, or their result does not parse.
    Conflict,
    /// The library's function cannot be taken out of its file.
    NotPatchable,
    AlreadyPatched,
    /// No script of the project can be made to import the patch module.
    NoEntryScript,
    /// A file cannot be used. The text names the file and the cause.
    File(String),
}

impl Project {
    /// Applies the first fix of each finding to its file. `entry_script` is the absolute path of the
    /// script that has to import the patch module, if a library is fixed.
    pub fn rewrite(
        &self,
        fixes: &[(&FixableFile, Vec<&Finding>)],
        entry_script: Option<&Path>,
    ) -> Result<Rewrite, Unwritable> {
        self.rewrite_with(fixes, |rewrite, package| {
            let script = entry_script.ok_or(Unwritable::NoEntryScript)?;
            self.add_import(rewrite, script, package)
        })
    }

    /// Like [`Self::rewrite`], but leaves it to the user to import the patch module.
    pub fn rewrite_without_import(
        &self,
        fixes: &[(&FixableFile, Vec<&Finding>)],
    ) -> Result<Rewrite, Unwritable> {
        self.rewrite_with(fixes, |_, _| Ok(()))
    }

    /// `import_patches` is called with the package of each library that is patched.
    fn rewrite_with(
        &self,
        fixes: &[(&FixableFile, Vec<&Finding>)],
        import_patches: impl Fn(&mut Rewrite, &str) -> Result<(), Unwritable>,
    ) -> Result<Rewrite, Unwritable> {
        let mut rewrite = Rewrite::default();
        for (file, findings) in fixes {
            if !file.is_patched_instead {
                let fixed = with_all_fixes(&file.module, findings)?;
                rewrite.add_kernels(&fixed.kernels)?;
                rewrite.changes.push(FileChange {
                    path: file.source.path.clone(),
                    old: Some(file.source.clone()),
                    new_text: fixed.module.text().to_owned(),
                });
            }
        }
        for (file, findings) in fixes {
            if file.is_patched_instead {
                let package = self.add_patches(&mut rewrite, file, findings)?;
                import_patches(&mut rewrite, &package)?;
            }
        }
        rewrite
            .changes
            .retain(|change| change.old_text() != change.new_text);
        Ok(rewrite)
    }

    /// Adds a section for each fixed function to the patch module. Returns the library's package.
    fn add_patches(
        &self,
        rewrite: &mut Rewrite,
        file: &FixableFile,
        findings: &[&Finding],
    ) -> Result<String, Unwritable> {
        let library = library_of(&file.source.path).ok_or(Unwritable::NotPatchable)?;
        let path = self.patch_module();
        let patches = rewrite.change_of(&path, || read_own_patch_module(&path, &self.root))?;
        let mut kernels = Vec::new();
        for function in findings.iter().map(|finding| finding.function).unique() {
            let old_text = Some(patches.new_text.as_str()).filter(|text| !text.is_empty());
            if old_text.is_some_and(|text| is_patched(text, &library, &file.module, function)) {
                return Err(Unwritable::AlreadyPatched);
            }
            let mut in_function = findings.to_vec();
            in_function.retain(|finding| finding.function == function);
            let fixed = with_all_fixes(&file.module, &in_function)?;
            patches.new_text =
                with_patch(old_text, &library, &file.module, function, &fixed.module)
                    .ok_or(Unwritable::NotPatchable)?;
            kernels.extend(fixed.kernels);
        }
        rewrite.add_kernels(&kernels)?;
        Ok(library.package().to_owned())
    }

    fn add_import(
        &self,
        rewrite: &mut Rewrite,
        script: &Path,
        package: &str,
    ) -> Result<(), Unwritable> {
        let change = rewrite.change_of(script, || Source::read(script).map(Some))?;
        let module = Module::parse(change.new_text.clone());
        let (_, edits) = self.plan_import(script, &module, package);
        if edits.is_empty() && !loads_patches(&module) {
            return Err(Unwritable::NoEntryScript);
        }
        change.new_text = apply_edits(module.text(), &edits);
        Ok(())
    }
}

fn with_all_fixes(module: &Module, findings: &[&Finding]) -> Result<Fixed, Unwritable> {
    match with_fixes(module, findings.iter().copied()) {
        Some(fixed) if fixed.n_fixes == findings.len() => Ok(fixed),
        _ => Err(Unwritable::Conflict),
    }
}

impl Rewrite {
    /// Adds `kernels`, which all go into one module.
    fn add_kernels(&mut self, kernels: &[NewKernel]) -> Result<(), Unwritable> {
        let Some(path) = kernels.first().map(|first| &first.path) else {
            return Ok(());
        };
        let change = self.change_of(path, || read_module(path))?;
        let addition = kernel_addition(path, &change.new_text, kernels);
        change.new_text += &addition.map_err(|error| Unwritable::File(error.to_string()))?;
        Ok(())
    }

    /// The change of the file at `path`. If there is none yet, one begins with what `read` gives.
    fn change_of(
        &mut self,
        path: &Path,
        read: impl FnOnce() -> Result<Option<Source>, Error>,
    ) -> Result<&mut FileChange, Unwritable> {
        let position = self.changes.iter().position(|change| change.path == path);
        if position.is_none() {
            let old = read().map_err(|error| Unwritable::File(error.to_string()))?;
            self.changes.push(FileChange {
                path: path.to_owned(),
                new_text: old.as_ref().map(|old| old.text.clone()).unwrap_or_default(),
                old: old.map(Arc::new),
            });
        }
        let position = position.unwrap_or(self.changes.len() - 1);
        Ok(&mut self.changes[position])
    }

    /// Writes every file. If one cannot be written, the earlier ones are put back. Returns the
    /// warnings about replaced files.
    pub fn apply(&self, project: &Project) -> Result<Vec<String>, Error> {
        let _lock = ProjectLock::acquire(&project.root)?;
        let mut warnings = Vec::new();
        for (position, change) in self.changes.iter().enumerate() {
            match change.write() {
                Ok(warning) => warnings.extend(warning),
                Err(error) => {
                    for written in &self.changes[..position] {
                        written.undo()?;
                    }
                    return Err(error);
                }
            }
        }
        Ok(warnings)
    }

    /// Takes back [`Self::apply`] in every file or in none. A file that has its old text again is
    /// left alone, and one that has any other text stops the undoing.
    pub fn undo(&self, project: &Project) -> Result<(), Error> {
        let _lock = ProjectLock::acquire(&project.root)?;
        let changes = self.changes.iter();
        let written = changes
            .filter(|change| !change.is_unwritten())
            .collect_vec();
        if let Some(edited) = written.iter().find(|change| !change.is_written()) {
            let cause = "has changed since the fixes were applied, so nothing was undone";
            let remedy = "take that change back first, or undo the diff by hand";
            return Err(Error::new(&edited.path, cause, remedy));
        }
        for (position, change) in written.iter().enumerate() {
            if let Err(error) = change.undo() {
                for undone in &written[..position] {
                    undone.write()?;
                }
                return Err(error);
            }
        }
        Ok(())
    }
}

impl FileChange {
    pub fn old_text(&self) -> &str {
        self.old.as_ref().map_or("", |old| &old.text)
    }

    /// The new text, in the file's own encoding.
    pub fn new_bytes(&self) -> Vec<u8> {
        match &self.old {
            Some(old) => old.encode(&self.new_text),
            None => self.new_text.clone().into_bytes(),
        }
    }

    /// Whether the file is as it was before the change.
    pub fn is_unwritten(&self) -> bool {
        fs::read(&self.path).ok() == self.old.as_ref().map(|old| old.bytes())
    }

    fn is_written(&self) -> bool {
        fs::read(&self.path).is_ok_and(|bytes| bytes == self.new_bytes())
    }

    pub(crate) fn write(&self) -> Result<Option<String>, Error> {
        if let Some(old) = &self.old {
            return Ok(old.replace(&self.new_text)?.warning(&self.path));
        }
        atomic::create(&self.path, &self.new_bytes()).map_err(|error| {
            let remedy = "make its folder writable, and check that its disk has room";
            Error::new(&self.path, format!("cannot be written: {error}"), remedy)
        })?;
        Ok(None)
    }

    fn undo(&self) -> Result<(), Error> {
        let undone = match &self.old {
            Some(old) => atomic::replace(&self.path, &old.bytes()).map(drop),
            None => fs::remove_file(&self.path),
        };
        undone.map_err(|error| {
            let cause = format!("was changed, and cannot be put back: {error}");
            Error::new(&self.path, cause, "undo its part of the diff by hand")
        })
    }
}

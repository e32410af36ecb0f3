//! Writes the project's patch module, which holds fixed copies of installed libraries' functions.
//!
//! An edit in `site-packages` is lost at the next upgrade, whereas the patch module stays in the
//! user's project.

use std::path::{Path, PathBuf};

use hotfuse_patch::{Library, PATCH_MODULE, is_patched, with_patch};
use hotfuse_rules::{Finding, PatchState};
use hotfuse_syntax::{FunctionId, Module};

use crate::atomic::{self, Replaced};
use crate::checker::{CheckSettings, FileChecker};
use crate::environment::library_of;
use crate::error::Error;
use crate::fixing::{Fixed, with_fixes};
use crate::lock::ProjectLock;
use crate::project::Project;
use crate::source::Source;
use crate::walk::absolute;

/// Every patch module that hotfuse writes defines this helper.
const PATCH_MODULE_MARK: &str = "def _replaces(";

/// A fixed function, ready to go into the patch module.
pub struct Patch {
    pub library: Library,
    function: FunctionId,
    /// The library's whole file, with the function fixed.
    fixed: Fixed,
}

impl Patch {
    pub fn n_fixes(&self) -> usize {
        self.fixed.n_fixes
    }
}

impl CheckSettings {
    pub fn patch_module(&self) -> PathBuf {
        patch_module_in(&self.root)
    }
}

impl Project {
    pub fn patch_module(&self) -> PathBuf {
        patch_module_in(&self.root)
    }
}

impl FileChecker<'_> {
    /// Whether the file belongs to an installed package.
    pub fn is_installed(&self) -> bool {
        self.path.and_then(library_of).is_some()
    }

    /// Fixes the function of `finding`, and applies the other `findings` that belong with it.
    ///
    /// Returns `None` if the file is not installed, or if the function cannot be patched or is
    /// already patched.
    pub fn patch(&self, module: &Module, findings: &[Finding], finding: &Finding) -> Option<Patch> {
        let library = library_of(self.path?)?;
        // If the project itself lies in `site-packages`, its patch module would be lost there too.
        if library_of(&self.checker.patch_module()).is_some() {
            return None;
        }
        let function = finding.function;
        if self.is_patched(&library, module, function) {
            return None;
        }
        let included = findings
            .iter()
            .filter(|other| self.belongs_in_patch(other, finding));
        let fixed = with_fixes(module, included)?;
        // A trial run shows whether the function can be taken out of its file.
        with_patch(None, &library, module, function, &fixed.module)?;
        Some(Patch {
            library,
            function,
            fixed,
        })
    }

    /// Whether the fix of `other` goes into the patch for `chosen`. A function is patched only
    /// once. Its patch therefore includes the fixes with the same rule and applicability as
    /// `chosen`, and the fixes that `--fix` would apply beside `chosen`.
    fn belongs_in_patch(&self, other: &Finding, chosen: &Finding) -> bool {
        if other.function != chosen.function {
            return false;
        }
        let class = |finding: &Finding| finding.fix().map(|fix| fix.applicability);
        let is_alike = other.rule == chosen.rule && class(other) == class(chosen);
        is_alike || (self.checker.would_fix(other) && !other.range.touches(chosen.range))
    }

    /// Adds `patch`, which was made from `module`, to the patch module. Returns `None` if that file
    /// was created, or did not have to change.
    pub fn write_patch(&self, module: &Module, patch: &Patch) -> Result<Option<Replaced>, Error> {
        let path = self.checker.patch_module();
        self.write_kernels(&patch.fixed.kernels)?;
        let _lock = ProjectLock::acquire(&self.checker.root)?;
        let existing = read_own_patch_module(&path, &self.checker.root)?;
        // An empty file counts as a missing one, since overwriting it loses nothing.
        let old_text = existing
            .as_ref()
            .map(|source| source.text.as_str())
            .filter(|text| !text.is_empty());
        // Another run may have patched the function since `patch` was made.
        if old_text.is_some_and(|text| is_patched(text, &patch.library, module, patch.function)) {
            return Ok(None);
        }
        let Some(text) = with_patch(
            old_text,
            &patch.library,
            module,
            patch.function,
            &patch.fixed.module,
        ) else {
            return Ok(None);
        };
        if let Some(source) = existing {
            return source.replace(&text).map(Some);
        }
        atomic::create(&path, text.as_bytes()).map_err(|error| {
            let remedy = "make its folder writable, and check that its disk has room";
            Error::new(&path, format!("cannot be written: {error}"), remedy)
        })?;
        Ok(None)
    }

    /// The top package of this file's library, if the function of any of the `findings` is patched.
    pub fn patched_package(&self, module: &Module, findings: &[Finding]) -> Option<String> {
        let library = library_of(self.path?)?;
        let is_patched = findings
            .iter()
            .any(|finding| self.is_patched(&library, module, finding.function));
        is_patched.then(|| library.package().to_owned())
    }

    /// Whether the function of a `finding` in an installed file has a patch.
    pub(crate) fn patch_state(
        &self,
        library: &Library,
        module: &Module,
        finding: &Finding,
    ) -> PatchState {
        if !self.is_patched(library, module, finding.function) {
            let distribution = library.distribution.clone();
            PatchState::Unpatched { distribution }
        } else if finding.cost.is_some() {
            PatchState::ProfiledWithoutPatch
        } else {
            PatchState::Patched
        }
    }

    fn is_patched(&self, library: &Library, module: &Module, function: FunctionId) -> bool {
        Source::read(&self.checker.patch_module())
            .is_ok_and(|patches| is_patched(&patches.text, library, module, function))
    }
}

fn patch_module_in(root: &Path) -> PathBuf {
    root.join(format!("{PATCH_MODULE}.py"))
}

/// Returns `None` if the project has no patch module yet. Fails for a file that hotfuse may not
/// write to.
pub(crate) fn read_own_patch_module(path: &Path, root: &Path) -> Result<Option<Source>, Error> {
    // A cloned repository could use a link to make hotfuse write to a file outside the project.
    let leads_into_project = path.exists() && absolute(path).starts_with(absolute(root));
    if path.is_symlink() && !leads_into_project {
        return Err(Error::new(
            path,
            "it is a link that leads to no file in the project",
            "remove the link, or put a copy of its file in its place",
        ));
    }
    if !path.exists() {
        return Ok(None);
    }
    let source = Source::read(path)?;
    if !source.text.is_empty() && !source.text.contains(PATCH_MODULE_MARK) {
        return Err(Error::new(
            path,
            "it is not a patch module that hotfuse wrote",
            "rename it, and try again",
        ));
    }
    Ok(Some(source))
}

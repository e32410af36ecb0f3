//! The project's patch module, which holds the fixed functions of installed libraries.

use std::path::{Path, PathBuf};

use hotfuse_rules::{Finding, Library, PATCH_MODULE, PatchState, is_patched, with_patch};
use hotfuse_syntax::{FunctionId, Module};

use crate::atomic::{self, Replaced};
use crate::checker::{CheckSettings, FileChecker, with_fixes};
use crate::environment::library_of;
use crate::error::Error;
use crate::lock::ProjectLock;
use crate::source::Source;
use crate::walk::absolute;

/// A fixed function, ready to go into the patch module.
pub struct Patch {
    pub library: Library,
    function: FunctionId,
    fixed: Module,
    pub n_fixes: usize,
}

impl CheckSettings {
    pub fn patch_module(&self) -> PathBuf {
        self.root.join(format!("{PATCH_MODULE}.py"))
    }
}

impl FileChecker<'_> {
    /// Whether the file is one of an installed package.
    pub fn is_installed(&self) -> bool {
        self.path.and_then(library_of).is_some()
    }

    /// The function of `finding` with its fix, and with those of the other `findings` that go with it.
    ///
    /// `None` unless the file is installed, outside the project, and that function has no patch yet.
    pub fn patch(&self, module: &Module, findings: &[Finding], finding: &Finding) -> Option<Patch> {
        let library = library_of(self.path?)
            .filter(|_| library_of(&self.checker.patch_module()).is_none())?;
        let goes_with_it = |other: &&Finding| {
            let is_alike = other.rule == finding.rule
                && other.fix().map(|fix| fix.applicability)
                    == finding.fix().map(|fix| fix.applicability);
            other.function == finding.function
                && (is_alike
                    || self.checker.would_fix(other) && !other.range.touches(finding.range))
        };
        let (fixed, n_fixes) = with_fixes(module, findings.iter().filter(goes_with_it))?;
        with_patch(None, &library, module, finding.function, &fixed)?;
        (!self.is_patched(&library, module, finding.function)).then_some(Patch {
            library,
            function: finding.function,
            fixed,
            n_fixes,
        })
    }

    /// Adds `patch`, which was made from `module`, to the patch module. `None` unless a file was replaced.
    pub fn write_patch(&self, module: &Module, patch: &Patch) -> Result<Option<Replaced>, Error> {
        let path = self.checker.patch_module();
        let _lock = ProjectLock::acquire(&self.checker.root)?;
        let existing = read_patch_module(&path, &self.checker.root)?;
        // An empty file has nothing to lose.
        let old_text = existing
            .as_ref()
            .map(|source| source.text.as_str())
            .filter(|text| !text.is_empty());
        if let Some(old_text) = old_text {
            if !old_text.contains("def _replaces(") {
                return Err(Error::new(
                    &path,
                    "it is not a patch module that hotfuse wrote",
                    "rename it, and try again",
                ));
            }
            // Another run may have patched the function since `patch` was made.
            if is_patched(old_text, &patch.library, module, patch.function) {
                return Ok(None);
            }
        }
        let Some(text) = with_patch(
            old_text,
            &patch.library,
            module,
            patch.function,
            &patch.fixed,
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

    /// The top package of this file's library, if the patch module has the function of one of its `findings`.
    pub fn patched_package(&self, module: &Module, findings: &[Finding]) -> Option<String> {
        let library = library_of(self.path?)?;
        let is_patched = findings
            .iter()
            .any(|finding| self.is_patched(&library, module, finding.function));
        is_patched.then(|| library.package().to_owned())
    }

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

/// `None` if there is none yet.
fn read_patch_module(path: &Path, root: &Path) -> Result<Option<Source>, Error> {
    if path.is_symlink() && !(path.exists() && absolute(path).starts_with(absolute(root))) {
        return Err(Error::new(
            path,
            "it is a link that leads to no file in the project",
            "remove the link, or put a copy of its file in its place",
        ));
    }
    path.exists().then(|| Source::read(path)).transpose()
}

//! The project's patch module, which holds the fixed functions of installed libraries.

use std::fs;
use std::path::PathBuf;

use hotfuse_python::{FunctionId, Module};
use hotfuse_rules::{Finding, Library, PATCH_MODULE, is_patched, with_patch};

use crate::checker::{Checker, FileChecker, with_fixes};
use crate::environment::library_of;
use crate::error::Error;
use crate::source::Source;

/// A fixed function, ready to go into the patch module.
pub struct Patch {
    library: Library,
    function: FunctionId,
    fixed: Module,
    pub n_fixes: usize,
}

impl Checker {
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
        let library =
            library_of(self.path?).filter(|_| library_of(&self.checker.patch_module()).is_none())?;
        let goes_with_it = |other: &&Finding| {
            let is_alike = other.rule == finding.rule
                && other.fix().map(|fix| fix.applicability) == finding.fix().map(|fix| fix.applicability);
            other.function == finding.function
                && (is_alike || self.checker.would_fix(other) && !other.range.touches(finding.range))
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

    /// Adds `patch`, which was made from `module`, to the patch module.
    pub fn write_patch(&self, module: &Module, patch: &Patch) -> Result<(), Error> {
        let path = self.checker.patch_module();
        let existing = path.exists().then(|| Source::read(&path)).transpose()?;
        if existing.as_ref().is_some_and(|source| !source.text.contains("def _replaces(")) {
            return Err(Error::new(
                &path,
                "it is not a patch module that hotfuse wrote",
                "rename it, and try again",
            ));
        }
        let text = with_patch(
            existing.as_ref().map(|source| source.text.as_str()),
            &patch.library,
            module,
            patch.function,
            &patch.fixed,
        );
        match (existing, text) {
            (_, None) => Ok(()),
            (Some(source), Some(text)) => source.replace(&text),
            (None, Some(text)) => fs::write(&path, text).map_err(|error| {
                Error::new(&path, format!("cannot be written: {error}"), "make its folder writable")
            }),
        }
    }

    pub(crate) fn is_patched(&self, library: &Library, module: &Module, function: FunctionId) -> bool {
        Source::read(&self.checker.patch_module())
            .is_ok_and(|patches| is_patched(&patches.text, library, module, function))
    }
}

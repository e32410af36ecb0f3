//! Applies a file's fixes: in place, as a diff, or as patches for an installed package.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use hotfuse_syntax::{Module, Text};
use hotfuse_workspace::{
    EntryImport, Error, FileChecker, Project, Source, kernel_change, name_beside, unified_diff,
};

use super::{CheckedFile, Mode};
use crate::notice::Notice;
use crate::project_files::PlacedProfile;

/// One file that has findings, and what is needed to fix them.
pub(super) struct FileFixer<'a> {
    pub(super) source: &'a Source,
    pub(super) checker: FileChecker<'a>,
    /// The link's target, if the file is a link to a file that the user did not ask to check.
    pub(super) link_target: Option<PathBuf>,
    pub(super) notices: &'a mut Vec<Notice>,
}

impl FileFixer<'_> {
    pub(super) fn fix(mut self, file: &mut CheckedFile, mode: Mode) -> Result<(), Error> {
        let module = self.checker.parse(&self.source.text);
        if mode == Mode::Patch && self.checker.is_installed() {
            return self.write_patches(&module, file);
        }
        // An installed file is changed only if the user named it.
        if file.is_followed {
            return Ok(());
        }
        let Some(fixed) = self.checker.fix_all(&module, &file.findings) else {
            return Ok(());
        };
        if let Some(target) = self.link_target {
            self.notices.push(Notice::LinkNotFixed {
                file: file.name.clone(),
                target,
            });
            return Ok(());
        }

        file.n_fixes = fixed.n_fixes;
        if mode == Mode::Diff {
            file.diff = unified_diff([&file.name; 2], module.text(), fixed.module.text());
            if let Some(change) = kernel_change(&fixed.kernels)? {
                let name = name_beside(&file.name, &change.path);
                let old_name = if change.old.is_some() {
                    &name
                } else {
                    "/dev/null"
                };
                file.diff += &unified_diff([old_name, &name], change.old_text(), &change.new_text);
            }
            return Ok(());
        }
        // The kernels come first, so that the file never calls one that is missing.
        let warning = self.checker.write_kernels(&fixed.kernels)?;
        self.notices.extend(warning.map(Notice::ReplacementProblem));
        let replaced = self.source.replace(fixed.module.text())?;
        if let Some(warning) = replaced.warning(&self.source.path) {
            self.notices.push(Notice::ReplacementProblem(warning));
        }
        file.text = Text::clone(&fixed.module);
        file.findings = fixed.findings;
        if self.checker.is_installed() {
            self.notices.push(Notice::FixedInstalledFile {
                file: file.name.clone(),
            });
        }
        Ok(())
    }

    fn write_patches(&mut self, module: &Module, file: &mut CheckedFile) -> Result<(), Error> {
        // Files are checked in parallel, and all their patches go into one module.
        static WRITING: Mutex<()> = Mutex::new(());
        let _guard = WRITING.lock().unwrap_or_else(PoisonError::into_inner);

        let settings = self.checker.checker;
        let mut patched_functions = Vec::new();
        for finding in file
            .findings
            .iter()
            .filter(|finding| settings.would_fix(finding))
        {
            let Some(patch) = self.checker.patch(module, &file.findings, finding) else {
                continue;
            };
            if let Some(replaced) = self.checker.write_patch(module, &patch)?
                && let Some(warning) = replaced.warning(&settings.patch_module())
            {
                self.notices.push(Notice::ReplacementProblem(warning));
            }
            file.n_fixes += patch.n_fixes();
            patched_functions.push(finding.function);
        }
        if !patched_functions.is_empty() {
            self.notices.push(Notice::WrotePatches {
                file: file.name.clone(),
            });
        }
        file.patched_package = self.checker.patched_package(module, &file.findings);
        file.findings.retain(|finding| {
            !(patched_functions.contains(&finding.function) && settings.would_fix(finding))
        });
        Ok(())
    }
}

/// Makes the recorded script import the patch module, which has patches for `package`.
pub(super) fn import_patches(
    project: &Project,
    profile: Option<&PlacedProfile>,
    package: &str,
) -> Result<EntryImport, Error> {
    match profile.and_then(|profile| project.entry_script(&profile.run, &profile.placed)) {
        Some(script) => project.import_patches(&script, package),
        None => Ok(EntryImport::LeftToUser),
    }
}

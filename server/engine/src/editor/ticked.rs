//! Applies the ticked items of the checklist on disk, and takes them back.
//!
//! Like the result of a [tuning](super::tuning), they are written and not sent as an edit. A
//! library's fix creates the patch module, and the next run of the script reads the disk.

use std::path::Path;
use std::sync::Arc;

use hotfuse_syntax::Module;
use hotfuse_workspace::{
    EntryImport, Error, FileChange, FixableFile, Project, Rewrite, Source, Unwritable,
};
use itertools::Itertools;
use serde::Serialize;
use ts_rs::TS;

use super::files::FileDiagnostics;
use super::{Survey, TickedEditError, View};

/// Ticked items whose fixes have been written.
pub struct AppliedFixes {
    project: Arc<Project>,
    rewrite: Rewrite,
    made: Vec<String>,
    overlapping: Vec<String>,
    warnings: Vec<String>,
    is_undone: bool,
}

/// What became of the items that were applied last.
#[derive(Serialize, TS)]
pub struct AppliedView {
    /// The ids of the fixes that were written.
    pub made: Vec<String>,
    /// The ids of the fixes that were left out, because each overlaps an earlier one.
    pub overlapping: Vec<String>,
    pub files: Vec<AppliedFile>,
    /// What the user still has to do or to know.
    pub warnings: Vec<String>,
}

#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct AppliedFile {
    /// The path from the folder's root.
    pub name: String,
    pub uri: Option<String>,
    /// False once the file has its old text again.
    pub has_fixes: bool,
}

impl Survey<'_> {
    /// Writes the fixes with these ids, in all files or in none. The fixes of an installed package
    /// go to the patch module, which the recorded script is made to import.
    pub fn apply_ticked(&self, ids: &[String]) -> Result<AppliedFixes, TickedEditError> {
        let ticked = self.ticked(ids, |_| true)?;
        let project = &self.view.snapshot.project;
        let fixable: Vec<_> = ticked
            .by_file
            .iter()
            .map(|(file, _)| fixable_file(file))
            .try_collect()?;
        let findings = ticked.by_file.into_iter().map(|(_, findings)| findings);
        let fixes = fixable.iter().zip(findings).collect_vec();

        let mut warnings = Vec::new();
        let rewrite = match project.rewrite(&fixes, self.view.entry_script().as_deref()) {
            Err(Unwritable::NoEntryScript) => {
                warnings.push(EntryImport::LeftToUser.to_string());
                project.rewrite_without_import(&fixes)
            }
            planned => planned,
        };
        let rewrite = rewrite.map_err(TickedEditError::Unwritable)?;
        if let Some(change) = self.view.first_unsaved(&rewrite) {
            return Err(unsaved(&change.path).into());
        }
        warnings.extend(rewrite.apply(project)?);
        Ok(AppliedFixes {
            project: project.clone(),
            rewrite,
            made: ticked.made,
            overlapping: ticked.overlapping,
            warnings,
            is_undone: false,
        })
    }
}

fn fixable_file(file: &FileDiagnostics) -> Result<FixableFile, Error> {
    let source = Source::read(&file.path)?;
    if !has_same_lines(&source.text, file.module.text()) {
        return Err(unsaved(&file.path));
    }
    Ok(FixableFile {
        source: Arc::new(source),
        module: Module::parse(file.module.text().to_owned()),
        is_patched_instead: file.is_installed,
    })
}

fn unsaved(path: &Path) -> Error {
    let cause = "has unsaved changes, so nothing was applied";
    Error::new(path, cause, "save it, and apply again")
}

impl AppliedFixes {
    /// The root of the folder whose items these are.
    pub fn root(&self) -> &Path {
        &self.project.root
    }

    /// Takes the fixes back, in all files or in none.
    pub fn undo(&mut self, view: &View) -> Result<(), crate::Error> {
        view.undo(&self.rewrite, &self.project)?;
        self.is_undone = true;
        Ok(())
    }

    /// The files as they were last written. An editor takes a moment to read them again.
    pub fn as_written(&self, view: &View) -> AppliedView {
        self.describe(view, |_| !self.is_undone)
    }

    /// The files as the editor shows them. The editor's own Undo may have taken fixes back.
    pub fn as_shown(&self, view: &View) -> AppliedView {
        self.describe(view, |change| match view.document(&change.path) {
            Some(document) if change.old.is_some() => {
                !has_same_lines(document.module().text(), change.old_text())
            }
            _ => !change.is_unwritten(),
        })
    }

    fn describe(&self, view: &View, has_fixes: impl Fn(&FileChange) -> bool) -> AppliedView {
        let files = self.rewrite.changes.iter().map(|change| AppliedFile {
            name: view.short_path(&change.path),
            uri: view.uri(&change.path).map(String::from),
            has_fixes: has_fixes(change),
        });
        AppliedView {
            made: self.made.clone(),
            overlapping: self.overlapping.clone(),
            files: files.collect(),
            warnings: self.warnings.clone(),
        }
    }
}

impl View {
    /// Takes back a `rewrite` that was applied, unless one of its files has other changes.
    pub(super) fn undo(&self, rewrite: &Rewrite, project: &Project) -> Result<(), Error> {
        if let Some(change) = self.first_unsaved(rewrite) {
            let cause = "has unsaved changes, so nothing was undone";
            return Err(Error::new(&change.path, cause, "revert them"));
        }
        rewrite.undo(project)
    }

    /// Whether the editor holds a text that is neither the old nor the new one. Both count as saved,
    /// because an editor takes a moment to read a file again.
    pub(super) fn has_unsaved_changes(&self, change: &FileChange) -> bool {
        self.document(&change.path).is_some_and(|document| {
            let module = document.module();
            let is_shown = |text: &str| has_same_lines(text, module.text());
            !is_shown(change.old_text()) && !is_shown(&change.new_text)
        })
    }

    fn first_unsaved<'a>(&self, rewrite: &'a Rewrite) -> Option<&'a FileChange> {
        let mut changes = rewrite.changes.iter();
        changes.find(|change| self.has_unsaved_changes(change))
    }
}

/// Editors may change a file's line endings when they read it.
fn has_same_lines(one: &str, other: &str) -> bool {
    one.lines().eq(other.lines())
}

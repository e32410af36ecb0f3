//! The files that the server writes for the user: the patch module, and the report of shapes.
//!
//! The patch module is not sent as an edit. An edit would leave it in an unsaved buffer, where no
//! import finds it.

use std::path::PathBuf;

use hotfuse_rules::{DiagnosisId, Finding};
use hotfuse_workspace::EntryImport;
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use super::{Analysis, FileEdit, Snapshot, View};
use crate::Error;
use crate::shapes::Shapes;

/// The folder under the project's root that the report of shapes goes to.
const SHAPES_FOLDER: &str = "hotfuse-shapes";

/// Names one finding in one version of a document.
#[derive(PartialEq, Eq, Serialize, Deserialize, TS)]
pub struct WritePatchArgs {
    pub version: i32,
    pub rule: String,
    /// The byte offset at which the finding ends.
    pub offset: usize,
}

pub struct WrittenPatch {
    /// The path of the patch module.
    pub path: PathBuf,
    /// What the user should know about the file that was replaced.
    pub warning: Option<String>,
    /// The installed package whose function was patched.
    package: String,
}

/// How the recorded script comes to import the patch module.
pub struct ImportPlan {
    /// A phrase for the user that describes the outcome once `edit` has been applied.
    pub outcome: String,
    /// The edit for the editor to apply, if the script is open and lacks the import.
    pub edit: Option<FileEdit>,
}

#[derive(Serialize, Deserialize, TS)]
pub struct WriteShapesArgs {
    /// The diagnosis whose kernels to report. By default, the report covers all the kernels.
    #[ts(as = "Option<u32>", optional)]
    pub diagnosis: Option<DiagnosisId>,
}

#[derive(Serialize, TS)]
pub struct WrittenShapes {
    /// The folder that holds the report.
    pub path: PathBuf,
    /// How many operators the report has.
    pub operators: usize,
}

impl Analysis {
    pub(super) fn patch_arguments(&self, finding: &Finding) -> WritePatchArgs {
        WritePatchArgs {
            version: self.version,
            rule: finding.rule.clone(),
            offset: finding.range.end,
        }
    }

    /// Writes the fixed function to the patch module. Returns `None` if the finding no longer
    /// exists.
    pub fn write_patch(&self, wanted: &WritePatchArgs) -> Option<Result<WrittenPatch, Error>> {
        let mut findings = self.findings.iter();
        let finding = findings.find(|finding| self.patch_arguments(finding) == *wanted)?;
        let checker = self.checker();
        let patch = checker.patch(&self.module, &self.findings, finding)?;
        let path = self.snapshot.checker.patch_module();
        Some(match checker.write_patch(&self.module, &patch) {
            Ok(replaced) => Ok(WrittenPatch {
                warning: replaced.and_then(|replaced| replaced.warning(&path)),
                path,
                package: patch.library.package().to_owned(),
            }),
            Err(error) => Err(error.into()),
        })
    }
}

impl View {
    /// The absolute path of the script that the profile was recorded from.
    pub(super) fn entry_script(&self) -> Option<PathBuf> {
        let costs = self.snapshot.costs.as_ref()?;
        let project = &self.snapshot.project;
        project.entry_script(costs.run(), costs.placed())
    }

    /// Makes the recorded script import the patch module. A script that is not open is changed on
    /// disk at once. An open one gets an edit, so that its unsaved changes survive.
    pub fn import_patch(&self, patch: &WrittenPatch) -> Result<ImportPlan, Error> {
        let project = &self.snapshot.project;
        let Some(script) = self.entry_script() else {
            return Ok(ImportPlan::left_to_user());
        };
        let Some(document) = self.document(&script) else {
            return Ok(ImportPlan {
                outcome: project.import_patches(&script, &patch.package)?.to_string(),
                edit: None,
            });
        };
        let module = document.module();
        let (import, edits) = project.plan_import(&script, &module, &patch.package);
        Ok(ImportPlan {
            outcome: import.to_string(),
            edit: match import {
                EntryImport::Added(_) => self.file_edit(&script, &module, &edits),
                EntryImport::AlreadyThere(_) | EntryImport::LeftToUser => None,
            },
        })
    }
}

impl ImportPlan {
    /// The plan that asks the user to add the import.
    pub fn left_to_user() -> Self {
        Self {
            outcome: EntryImport::LeftToUser.to_string(),
            edit: None,
        }
    }
}

impl Snapshot {
    /// The arguments that request the report on a `diagnosis`, if that is about certain kernels.
    pub(super) fn shapes_arguments(
        &self,
        diagnosis: Option<DiagnosisId>,
    ) -> Option<WriteShapesArgs> {
        let run = self.costs.as_ref()?.run();
        let has_kernels = !run.diagnoses.get(diagnosis?)?.kernels.is_empty();
        has_kernels.then_some(WriteShapesArgs { diagnosis })
    }

    /// Writes the report for the operators' owner. `None` without a profile.
    pub fn write_shapes(&self, wanted: &WriteShapesArgs) -> Option<Result<WrittenShapes, Error>> {
        let run = self.costs.as_ref()?.run();
        let diagnosis = wanted.diagnosis.and_then(|id| run.diagnoses.get(id));
        let kernels = diagnosis.map(|diagnosis| &diagnosis.kernels[..]);
        let path = self.root().join(SHAPES_FOLDER);
        Some(
            match Shapes::of_run(run, kernels).and_then(|shapes| shapes.write(&path)) {
                Ok(operators) => Ok(WrittenShapes { path, operators }),
                Err(error) => Err(error.into()),
            },
        )
    }
}

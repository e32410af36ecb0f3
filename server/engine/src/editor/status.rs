//! Which profile is loaded, and which others there are.

use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use hotfuse_diagnosis::TotalsWording;
use hotfuse_profile::{Finder, Recording};
use hotfuse_workspace::{Run, join_command};
use serde::Serialize;
use ts_rs::TS;

use super::View;

/// How far the loading of a folder's profile has come.
#[derive(Clone, Default, PartialEq, Eq)]
pub enum Loading {
    /// A profile is being read, or the first search for a profile has not ended.
    #[default]
    UnderWay,
    Done,
    /// The profile could not be loaded. The string is the message for the user.
    Failed(String),
}

#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub root: PathBuf,
    /// The hardware that fixes are for.
    pub target: &'static str,
    pub is_loading: bool,
    /// Why the profile could not be read.
    pub error: Option<String>,
    pub profile: Option<ProfileStatus>,
    /// The command that `record` runs unless it is given another.
    pub command: Option<String>,
    /// The command of the loaded recording, if secrets were taken out of it.
    pub redacted_command: Option<String>,
}

/// The loaded profile.
#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct ProfileStatus {
    pub path: PathBuf,
    pub name: String,
    /// Such as `CUDA, 5 steps`.
    pub description: String,
    pub rank: Option<u32>,
    /// The one step that is shown, if the user chose one.
    pub step: Option<u64>,
    pub steps: Vec<u64>,
    /// What the times are for, such as `per step`.
    pub period: String,
    pub compute_time: String,
    pub warnings: Vec<String>,
}

/// A profile that the user can choose. Each rank of a run is a profile of its own.
#[derive(Serialize, TS)]
pub struct FoundProfile {
    pub path: PathBuf,
    pub name: String,
    pub rank: Option<u32>,
    pub bytes: u64,
    /// In seconds since 1970.
    pub modified: u64,
}

impl View {
    pub fn status(&self, loading: Loading) -> Status {
        let snapshot = &self.snapshot;
        let run = snapshot.costs.as_ref().map(|costs| costs.run());
        let (recorded, redacted) = match run.and_then(|run| run.manifest.as_ref()) {
            Some(manifest) if manifest.is_command_redacted => (None, Some(&manifest.command)),
            Some(manifest) => (Some(&manifest.command), None),
            None => (None, None),
        };
        let command = snapshot.project.settings.command.as_ref().or(recorded);
        Status {
            root: snapshot.root().to_owned(),
            target: snapshot.checker.platform.target.as_str(),
            is_loading: loading == Loading::UnderWay,
            error: match loading {
                Loading::Failed(message) => Some(message),
                Loading::UnderWay | Loading::Done => None,
            },
            profile: run.map(|run| self.profile_status(run)),
            command: command.map(|words| join_command(words)),
            redacted_command: redacted.map(|words| join_command(words)),
        }
    }

    fn profile_status(&self, run: &Run) -> ProfileStatus {
        // The traces of all recordings have the same name, so a recording is named after its
        // folder.
        let named = run
            .manifest
            .as_ref()
            .map_or(&run.path, |manifest| &manifest.folder);
        ProfileStatus {
            path: run.path.clone(),
            name: self.short_path(named),
            description: run.description(),
            rank: run.rank,
            step: run.step,
            steps: run.steps.iter().map(|step| step.number).collect(),
            period: run.scale.period().to_owned(),
            compute_time: run.scale.per_step(run.scale.whole.compute()).to_string(),
            warnings: run.warnings.clone(),
        }
    }

    /// The profiles in the folder, the newest first, followed by the profiles at the path that the
    /// settings name.
    pub fn profiles(&self) -> Vec<FoundProfile> {
        let project = &self.snapshot.project;
        let outside = Some(project.profile_path()).filter(|path| !path.starts_with(&project.root));
        [project.root.as_path()]
            .into_iter()
            .chain(outside)
            .flat_map(|path| Finder::default().find(path).unwrap_or_default())
            .filter(Recording::is_readable)
            .map(|recording| self.found_profile(recording))
            .collect()
    }

    fn found_profile(&self, recording: Recording) -> FoundProfile {
        let since_1970 = recording.modified.duration_since(UNIX_EPOCH);
        FoundProfile {
            name: self.short_path(&recording.path),
            path: recording.path,
            rank: recording.rank,
            bytes: recording.n_bytes,
            modified: since_1970.unwrap_or_default().as_secs(),
        }
    }
}

//! Which profile is loaded, and which others there are.

use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use hotfuse_diagnosis::TotalsWording;
use hotfuse_profile::{Finder, Recording};
use hotfuse_workspace::{Manifest, Run};
use serde::Serialize;
use ts_rs::TS;

use super::command_line::{line_of_recording, line_of_setting};
use super::{ProfileChoice, View};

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
    /// What `selectProfile` has chosen for this folder.
    pub choice: ProfileChoice,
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
    /// Whether this very profile is chosen or set, so that a newer one would not replace it.
    pub is_pinned: bool,
    /// When hotfuse recorded the profile, in RFC 3339 form.
    pub recorded_at: Option<String>,
    /// The name of the script that hotfuse recorded.
    pub script: Option<String>,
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
    pub fn status(&self, loading: Loading, choice: ProfileChoice) -> Status {
        let snapshot = &self.snapshot;
        let run = snapshot.costs.as_ref().map(|costs| costs.run());
        let line = |last: &Manifest| line_of_recording(&last.command, &last.working_folder);
        let (recorded, redacted_command) = match run.and_then(|run| run.manifest.as_ref()) {
            Some(manifest) if manifest.is_command_redacted => (None, Some(line(manifest))),
            Some(manifest) if !manifest.command.is_empty() => (Some(line(manifest)), None),
            _ => (None, None),
        };
        let set = snapshot.project.settings.command.as_deref();
        Status {
            root: snapshot.root().to_owned(),
            target: snapshot.checker.platform.target.as_str(),
            is_loading: loading == Loading::UnderWay,
            error: match loading {
                Loading::Failed(message) => Some(message),
                Loading::UnderWay | Loading::Done => None,
            },
            profile: run.map(|run| self.profile_status(run)),
            choice,
            command: set.map(line_of_setting).or(recorded),
            redacted_command,
        }
    }

    fn profile_status(&self, run: &Run) -> ProfileStatus {
        // The traces of all recordings have the same name, so a recording is named after its
        // folder.
        let manifest = run.manifest.as_ref();
        let named = manifest.map_or(&run.path, |manifest| &manifest.folder);
        let searched = self.snapshot.project.profile_path();
        ProfileStatus {
            path: run.path.clone(),
            name: self.short_path(named),
            is_pinned: searched != self.snapshot.root() && searched.starts_with(named),
            recorded_at: manifest
                .map(|manifest| manifest.recorded_at.clone())
                .filter(|time| !time.is_empty()),
            script: manifest.and_then(|manifest| script_name(&manifest.command)),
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

/// The name of the first Python file in a command. One of its words may be a line for a shell.
fn script_name(command: &[String]) -> Option<String> {
    let mut words = command.iter().flat_map(|word| word.split(' '));
    let script = words.find(|word| word.ends_with(".py"))?;
    Some(Path::new(script).file_name()?.display().to_string())
}

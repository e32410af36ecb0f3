//! Records a run of the user's command. An editor may leave the command out, to run the last
//! command again.

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use hotfuse_experiment::{RecordOptions, RecordWarning, Recorded};
use hotfuse_experiment::{Redacted, Script};
pub use hotfuse_workspace::StepBy;
use hotfuse_workspace::{Manifest, Project, Selection, Settings, absolute};
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::editor::command_line::{CommandLine, line_of_recording, line_of_setting};
use crate::editor::{MalformedCommand, Snapshot};
use crate::error::Error;
use crate::job::{Console, unless_blank};
use crate::notice::{Observer, notice_problems};

/// The arguments of an editor's `hotfuse.record`.
#[derive(Debug, Default, Deserialize, TS)]
#[ts(optional_fields)]
pub struct RecordArgs {
    /// A command line. The default is the `command` setting, and then the last recording's command.
    pub command: Option<String>,
    /// An ssh host. The default is the `remote` setting, and then the last recording's host.
    pub remote: Option<String>,
    /// The interpreter that the user chose in the editor. The `environment` setting overrides it.
    pub python: Option<PathBuf>,
}

/// The result of an editor's `hotfuse.record`.
#[derive(Debug, Serialize, TS)]
pub struct RecordAnswer {
    /// The new recording's folder.
    pub path: PathBuf,
    /// The profile that was loaded before, to compare with.
    pub previous: Option<PathBuf>,
}

impl RecordAnswer {
    /// The answer for a finished recording. `before` is the folder's snapshot from before the
    /// recording.
    pub fn new(recorded: &Recorded, before: &Snapshot) -> Self {
        Self {
            path: recorded.manifest.folder.clone(),
            previous: before.costs.as_ref().map(|costs| costs.run().path.clone()),
        }
    }
}

/// The data of the error with which `hotfuse.record` asks for a command.
#[derive(Debug, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct CommandRequest {
    #[ts(type = "true")]
    needs_command: bool,
    /// The last recording's command, if that cannot be run because secrets were taken out of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub redacted_command: Option<String>,
}

/// Why an editor has no command to record.
#[derive(Debug)]
pub enum NoCommand {
    Malformed(MalformedCommand),
    /// The editor has to ask the user.
    Unknown(CommandRequest),
}

/// What to record, and in which project.
pub struct RecordPlan {
    pub(crate) project: Arc<Project>,
    pub options: RecordOptions,
}

impl RecordPlan {
    /// Records `command` in the current folder.
    pub fn in_current_folder(
        command: Vec<String>,
        observer: &impl Observer,
    ) -> Result<Self, Error> {
        let project = Project::around(&[], Settings::default())?;
        notice_problems(observer, &project.settings.complaints());
        Ok(Self {
            project: Arc::new(project),
            options: RecordOptions::new(Script::in_current_folder(command)),
        })
    }

    /// Fills in what `args` leave out from the settings, and then from the last recording.
    pub fn for_editor(project: Arc<Project>, args: RecordArgs) -> Result<Self, NoCommand> {
        let set = project.settings.command.as_deref();
        let command = unless_blank(args.command)
            .or_else(|| set.map(line_of_setting))
            .map(|line| CommandLine::parse(&line, &project.root))
            .transpose()
            .map_err(NoCommand::Malformed)?
            .filter(|command| !command.words.is_empty());
        let mut script = choose_command(&project, command).map_err(NoCommand::Unknown)?;
        script.remote = unless_blank(args.remote)
            .or_else(|| project.settings.remote.clone())
            .or(script.remote);
        script.activates_environment = true;
        Ok(Self {
            project: with_python(project, args.python),
            options: RecordOptions::new(script),
        })
    }

    /// The command without its secrets, for display.
    pub fn redacted_command(&self) -> String {
        let script = &self.options.script;
        let folder = script.working_folder.strip_prefix(&self.project.root);
        let words = Redacted::new(&script.command).words;
        line_of_recording(&words, folder.unwrap_or(Path::new("")))
    }

    pub fn run(&self, console: Console<'_>) -> Result<Recorded, Error> {
        Ok(hotfuse_experiment::record(
            &self.project,
            &self.options,
            console,
        )?)
    }
}

/// The folder that an editor has to load its profiles from, in order to show the recording in
/// `folder`. Returns `None` if the editor already searches a folder that holds the recording.
pub fn folder_to_select(project: &Project, folder: &Path) -> Option<PathBuf> {
    if folder.starts_with(absolute(project.profile_path())) {
        return None;
    }
    Some(project.recordings_folder())
}

/// The project in the environment of `python`, unless its settings name one.
fn with_python(project: Arc<Project>, python: Option<PathBuf>) -> Arc<Project> {
    let python = python.filter(|python| python.is_file());
    if python.is_none() || project.settings.environment.is_some() {
        return project;
    }
    let settings = Settings {
        environment: python,
        ..project.settings.clone()
    };
    Arc::new(Project::with_settings(project.root.clone(), settings))
}

fn choose_command(project: &Project, given: Option<CommandLine>) -> Result<Script, CommandRequest> {
    let ask = |redacted_command| CommandRequest {
        needs_command: true,
        redacted_command,
    };
    match (given, newest_manifest(project)) {
        (Some(command), Some(last)) if is_same_command(project, &command, &last) => {
            Ok(in_same_place(project, command.words, &last))
        }
        (Some(CommandLine { words, folder }), _) => {
            Ok(Script::new(words, folder.unwrap_or(project.root.clone())))
        }
        (None, Some(last)) if last.is_command_redacted => Err(ask(Some(line_of_recording(
            &last.command,
            &last.working_folder,
        )))),
        (None, Some(last)) => Ok(in_same_place(project, last.command.clone(), &last)),
        (None, None) => Err(ask(None)),
    }
}

/// Whether the user has given the last command again, with any secrets that it held.
fn is_same_command(project: &Project, command: &CommandLine, last: &Manifest) -> bool {
    let is_same_folder = match &command.folder {
        Some(folder) => *folder == project.root.join(&last.working_folder),
        None => last.working_folder.as_os_str().is_empty(),
    };
    is_same_folder && Redacted::new(&command.words).words == last.command
}

fn newest_manifest(project: &Project) -> Option<Manifest> {
    let selections = Selection::all_at(&project.root, project).ok()?;
    selections
        .iter()
        .filter_map(|selection| Manifest::around(selection.path())?.ok())
        // The recording of a notebook's cell has no command.
        .find(|manifest| !manifest.command.is_empty())
}

/// Runs `command` in the folder and on the host of the `last` recording.
fn in_same_place(project: &Project, command: Vec<String>, last: &Manifest) -> Script {
    // The project may have moved since the recording, so its present root is tried too.
    let folder = [&last.root, &project.root]
        .into_iter()
        .map(|root| root.join(&last.working_folder))
        .find(|folder| folder.starts_with(&project.root) && folder.is_dir())
        .unwrap_or_else(|| project.root.clone());
    Script {
        remote: last.remote.clone(),
        ..Script::new(command, folder)
    }
}

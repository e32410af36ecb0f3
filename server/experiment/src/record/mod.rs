//! `record`: runs a command with our Python module in it, and keeps what that wrote.

mod privacy;
mod reports;
mod sources;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;
use std::{env, fs, io};

use hotfuse_workspace::rules::PATCH_MODULE;
use hotfuse_workspace::{Manifest, OWN_FOLDER, Project, absolute, own_folder};
use serde_json::json;
use tempfile::TempDir;

use self::reports::{failure, take_reports, warnings};
use self::sources::Sources;
use crate::error::Error;
use crate::process::{self, Console, Finished, KillMode};
use crate::remote::{Job, Remote};
use crate::secrets::{PLACEHOLDER, Redacted, secret_of_variable};

const MODULES: [(&str, &str); 10] = embedded![
    "sitecustomize.py",
    "hotfuse_record/__init__.py",
    "hotfuse_record/devices.py",
    "hotfuse_record/hooks.py",
    "hotfuse_record/recorder.py",
    "hotfuse_record/steps.py",
    "hotfuse_record/surroundings.py",
    "hotfuse_record/take.py",
    "hotfuse_record/trimming.py",
    "hotfuse_record/updates.py",
];
const OUTPUT_VARIABLE: &str = "HOTFUSE_RECORD_INTO";

#[derive(Clone, Debug)]
pub struct RecordOptions {
    pub command: Vec<String>,
    /// Absolute.
    pub working_folder: PathBuf,
    /// Each recording gets a new folder inside it.
    pub out: Option<PathBuf>,
    pub n_steps: u32,
    pub n_warm_up_steps: u32,
    /// `optimizer` or `forward`; `None` to find out.
    pub step_by: Option<String>,
    pub keeps_running: bool,
    pub dumps_arguments: bool,
    pub remote: Option<String>,
    /// Whether to put the project's environment first on the `PATH`, since no shell has activated one.
    pub activates_environment: bool,
}

pub struct Recorded {
    pub manifest: Manifest,
    pub warnings: Vec<String>,
}

impl RecordOptions {
    pub const N_STEPS: u32 = 3;
    pub const N_WARM_UP_STEPS: u32 = 2;

    pub fn new(command: Vec<String>, working_folder: PathBuf) -> Self {
        Self {
            command,
            working_folder,
            out: None,
            n_steps: Self::N_STEPS,
            n_warm_up_steps: Self::N_WARM_UP_STEPS,
            step_by: None,
            keeps_running: false,
            dumps_arguments: false,
            remote: None,
            activates_environment: false,
        }
    }
}

/// Nothing appears among the profiles until the recording is whole.
pub fn record(
    project: &Project,
    options: &RecordOptions,
    console: Console<'_>,
) -> Result<Recorded, Error> {
    if options.command.is_empty() {
        return Err(Error::new(
            "there is no command to record",
            "give one, such as `python train.py`",
        ));
    }
    if options
        .command
        .iter()
        .any(|word| word.contains(PLACEHOLDER))
    {
        return Err(Error::new(
            format!("the command has `{PLACEHOLDER}` in the place of a secret"),
            "put the secret back; a recording does not keep it",
        ));
    }
    let remote = options
        .remote
        .as_deref()
        .map(|host| Remote::new(host, project))
        .transpose()?;
    let mut sources = sources::read_all(project)?;
    let out = options
        .out
        .as_deref()
        .map_or_else(|| project.recordings_folder(), absolute);
    let staging = staging_folder(project, &out).map_err(Error::writing(&out))?;
    let folder = staging.path().join("out");
    let tools = tools(options).map_err(Error::writing(&env::temp_dir()))?;
    let working_folder = options
        .working_folder
        .strip_prefix(&project.root)
        .unwrap_or(Path::new(""));

    let finished = match &remote {
        Some(remote) => run_there(
            &remote.start_job(tools.path(), console)?,
            options,
            working_folder,
            &folder,
            console,
        )?,
        None => run_here(project, options, tools.path(), &folder, console)?,
    };
    let mut reports = take_reports(&folder);
    if let Some(error) = failure(options, &finished, &reports, &folder) {
        return Err(error.with_output(&finished.tail));
    }
    reports.retain(|report| report.outcome == "recorded");
    reports.sort_by_key(|report| report.process.rank);

    console.monitor.describe("saving the recording");
    let imported = reports
        .iter()
        .flat_map(|report| &report.files)
        .map(|file| working_folder.join(file));
    sources::keep_imported(&mut sources, imported);
    let sources = sources::with_cost(sources, &folder, console.monitor)?;
    let redacted = Redacted::new(&options.command);
    let mut secrets = [redacted.secrets, secrets_in_environment(project)].concat();
    // In `launch --no-auth train.py` the script is taken for the flag's value, and the trace needs its name.
    secrets.retain(|secret| !options.working_folder.join(secret).exists());
    let mut manifest = Manifest {
        hotfuse_version: env!("CARGO_PKG_VERSION").to_owned(),
        recorded_at: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        is_command_redacted: redacted.words != options.command,
        command: redacted.words,
        working_folder: working_folder.to_owned(),
        remote: options.remote.clone(),
        root: project.root.clone(),
        sources: sources.keys().cloned().collect(),
        processes: reports
            .iter()
            .map(|report| report.process.clone())
            .collect(),
        folder,
    };
    complete(&manifest, &sources, &secrets).map_err(Error::writing(&out))?;
    let mut warnings = warnings(options, &finished, &manifest);
    let is_unpatched = manifest
        .processes
        .iter()
        .all(|process| process.patched_functions.is_empty());
    if is_unpatched && project.root.join(format!("{PATCH_MODULE}.py")).is_file() {
        warnings.push(format!(
            "no patch was in effect: the script must import {PATCH_MODULE}, under the library's same version"
        ));
    }
    // Some file systems have no modes, and the run is too expensive to throw away for that.
    if let Err(error) = privacy::restrict_to_owner(&manifest.folder) {
        warnings.push(format!(
            "others may be able to read the recording: its mode cannot be set: {error}"
        ));
    }
    manifest.folder = publish(&manifest, &out).map_err(Error::writing(&out))?;
    Ok(Recorded { warnings, manifest })
}

/// `HF_TOKEN=… hotfuse record` gives the script a secret that is not among the command's words.
fn secrets_in_environment(project: &Project) -> Vec<String> {
    let local = env::vars_os()
        .filter_map(|(name, value)| secret_of_variable(name.to_str()?, value.to_str()?));
    let remote_variables = project.settings.remote_variables.iter().flatten();
    local
        .chain(remote_variables.filter_map(|(name, value)| secret_of_variable(name, value)))
        .collect()
}

/// On the disk of `out`, so that one rename finishes the recording.
fn staging_folder(project: &Project, out: &Path) -> io::Result<TempDir> {
    if out.starts_with(project.root.join(OWN_FOLDER)) {
        own_folder(&project.root)?;
    }
    if !out.exists() {
        fs::create_dir_all(out)?;
        fs::write(out.join(".gitignore"), "*\n")?;
    }
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let staging = builder.prefix(".unfinished-").tempdir_in(out)?;
    // The search for profiles passes over a cache.
    fs::write(
        staging.path().join("CACHEDIR.TAG"),
        "Signature: 8a477f597d28d172789f06886806bc55\n",
    )?;
    fs::create_dir(staging.path().join("out"))?;
    Ok(staging)
}

fn tools(options: &RecordOptions) -> io::Result<TempDir> {
    let folder = tempfile::Builder::new().prefix("hotfuse-").tempdir()?;
    let settings = json!({
        "steps": options.n_steps,
        "warm_up": options.n_warm_up_steps,
        "step_by": options.step_by,
        "keep_running": options.keeps_running,
        "dump_args": options.dumps_arguments,
    });
    fs::create_dir(folder.path().join("hotfuse_record"))?;
    fs::write(
        folder.path().join("hotfuse_record/options.json"),
        settings.to_string(),
    )?;
    MODULES
        .iter()
        .try_for_each(|(name, source)| fs::write(folder.path().join(name), source))?;
    Ok(folder)
}

fn run_here(
    project: &Project,
    options: &RecordOptions,
    tools: &Path,
    folder: &Path,
    console: Console<'_>,
) -> Result<Finished, Error> {
    let first_in = |variable: &str, first: &Path| {
        let rest = env::var_os(variable).filter(|rest| !rest.is_empty());
        let all = [first.to_owned()]
            .into_iter()
            .chain(rest.iter().flat_map(env::split_paths));
        env::join_paths(all).map_err(|error| {
            Error::new(
                format!("{}: {error}", first.display()),
                "use a folder with a plainer name",
            )
        })
    };
    let mut command = Command::new(&options.command[0]);
    command
        .args(&options.command[1..])
        .current_dir(&options.working_folder);
    command
        .env("PYTHONPATH", first_in("PYTHONPATH", tools)?)
        .env(OUTPUT_VARIABLE, folder)
        .env("PYTHONUNBUFFERED", "1");
    let activates = options.activates_environment || project.settings.environment.is_some();
    if let Some(programs) = project
        .python()
        .filter(|_| activates)
        .as_deref()
        .and_then(Path::parent)
    {
        command.env("PATH", first_in("PATH", programs)?);
    }
    console.monitor.describe("warming up");
    process::run(command, KillMode::Group, console)
}

fn run_there(
    job: &Job<'_>,
    options: &RecordOptions,
    working_folder: &Path,
    folder: &Path,
    console: Console<'_>,
) -> Result<Finished, Error> {
    let exports = [
        format!("PYTHONPATH={}\"${{PYTHONPATH:+:$PYTHONPATH}}\"", Job::PATH),
        format!("{OUTPUT_VARIABLE}={}/out", Job::PATH),
        "PYTHONUNBUFFERED=1".to_owned(),
    ];
    console.monitor.describe("warming up");
    let finished = job.run(working_folder, &exports, &options.command, console)?;
    job.fetch(folder, console).map_err(|error| {
        let output = format!("{}{}", finished.tail, error.output);
        error.with_output(&output)
    })?;
    Ok(finished)
}

/// Adds the sources and the manifest to the profiles.
fn complete(manifest: &Manifest, sources: &Sources, secrets: &[String]) -> io::Result<()> {
    for (path, source) in sources {
        let copy = manifest.saved_source(path);
        copy.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(copy, source.bytes())?;
    }
    manifest.write()?;
    privacy::mask_secrets(&manifest.folder, secrets)?;
    fs::write(manifest.folder.join(".gitignore"), "*\n")
}

/// Moves the recording among the others, and gives its folder.
fn publish(manifest: &Manifest, out: &Path) -> io::Result<PathBuf> {
    let stamp = manifest.recorded_at.replace(':', "-");
    let names = (1..).map(|count| {
        out.join(if count == 1 {
            stamp.clone()
        } else {
            format!("{stamp}-{count}")
        })
    });
    let folder = names
        .into_iter()
        .find(|folder| !folder.exists())
        .unwrap_or_default();
    fs::rename(&manifest.folder, &folder)?;
    Ok(folder)
}

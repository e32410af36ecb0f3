//! Runs the user's command with our recorder inside it, on this machine or on another.
//!
//! The recorder's folder goes first on `PYTHONPATH`. Python imports the `sitecustomize.py` in that
//! folder at start-up, so every Python process of the command loads the recorder.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use hotfuse_workspace::{Project, StepBy};
use serde::Serialize;
use tempfile::TempDir;

use super::RecordOptions;
use crate::console::Console;
use crate::error::Error;
use crate::process::{self, Finished, KillMode};
use crate::python::{self, PythonFile, embedded};
use crate::remote::{Remote, RemoteJob};

const RECORDER: &[PythonFile<'_>] = &embedded![
    "sitecustomize.py",
    "hotfuse_record/__init__.py",
    "hotfuse_record/capture.py",
    "hotfuse_record/devices.py",
    "hotfuse_record/hooks.py",
    "hotfuse_record/options.py",
    "hotfuse_record/recorder.py",
    "hotfuse_record/steps.py",
    "hotfuse_record/surroundings.py",
    "hotfuse_record/trimming.py",
    "hotfuse_record/updates.py",
];
/// Tells the recorder which folder to write to.
const OUTPUT_VARIABLE: &str = "HOTFUSE_RECORD_INTO";

/// The fields of `Options` in `hotfuse_record/options.py`.
#[derive(Serialize)]
struct RecorderOptions {
    steps: u32,
    warm_up: u32,
    step_by: Option<StepBy>,
    keep_running: bool,
    dump_args: bool,
}

/// Runs the command. Afterwards, the local folder `out` holds whatever the recorder wrote.
pub(super) fn run(
    project: &Project,
    remote: Option<&Remote<'_>>,
    options: &RecordOptions,
    out: &Path,
    console: Console<'_>,
) -> Result<Finished, Error> {
    let recorder = unpack_recorder(options)?;
    match remote {
        Some(remote) => {
            let job = remote.start_job(recorder.path(), console)?;
            run_remotely(project, options, &job, out, console)
        }
        None => run_locally(project, options, recorder.path(), out, console),
    }
}

fn unpack_recorder(options: &RecordOptions) -> Result<TempDir, Error> {
    let recorder_options = serde_json::to_string(&RecorderOptions {
        steps: options.n_steps,
        warm_up: options.n_warm_up_steps,
        step_by: options.step_by,
        keep_running: options.keeps_running,
        dump_args: options.dumps_arguments,
    })
    .expect("numbers, flags and a plain enum always serialise");
    let options_file = PythonFile {
        name: "hotfuse_record/options.json",
        text: &recorder_options,
    };
    python::unpack(&[RECORDER, &[options_file]].concat())
}

fn run_locally(
    project: &Project,
    options: &RecordOptions,
    recorder: &Path,
    out: &Path,
    console: Console<'_>,
) -> Result<Finished, Error> {
    let mut command = Command::new(&options.command[0]);
    command
        .args(&options.command[1..])
        .current_dir(&options.working_folder)
        .env("PYTHONPATH", prepended("PYTHONPATH", recorder)?)
        .env(OUTPUT_VARIABLE, out)
        .env("PYTHONUNBUFFERED", "1");
    if (options.activates_environment || project.settings.environment.is_some())
        && let Some(python) = project.python()
        && let Some(programs) = python.parent()
    {
        command.env("PATH", prepended("PATH", programs)?);
    }
    console.monitor.describe("warming up");
    process::run(command, KillMode::Group, console)
}

/// The value of the search path `variable`, with `folder` in front.
fn prepended(variable: &str, folder: &Path) -> Result<OsString, Error> {
    let mut folders = vec![folder.to_owned()];
    // An empty value would add an empty entry, which stands for the current folder.
    if let Some(value) = env::var_os(variable)
        && !value.is_empty()
    {
        folders.extend(env::split_paths(&value));
    }
    env::join_paths(folders).map_err(|error| {
        Error::new(
            format!("{}: {error}", folder.display()),
            "use a folder with a plainer name",
        )
    })
}

fn run_remotely(
    project: &Project,
    options: &RecordOptions,
    job: &RemoteJob<'_>,
    out: &Path,
    console: Console<'_>,
) -> Result<Finished, Error> {
    let job_folder = RemoteJob::FOLDER_IN_SHELL;
    let exports = [
        format!("PYTHONPATH={job_folder}\"${{PYTHONPATH:+:$PYTHONPATH}}\""),
        format!("{OUTPUT_VARIABLE}={job_folder}/out"),
        "PYTHONUNBUFFERED=1".to_owned(),
    ];
    console.monitor.describe("warming up");
    let working_folder = options.working_folder_in(project);
    let finished = job.run(working_folder, &exports, &options.command, console)?;
    job.fetch(out, console).map_err(|error| {
        let output = format!("{}{}", finished.tail, error.output);
        error.with_output(&output)
    })?;
    Ok(finished)
}

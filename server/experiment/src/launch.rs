//! Runs the user's command with our Python inside it, on this machine or on another.
//!
//! The job's folder goes first on `PYTHONPATH`. Python imports the `sitecustomize.py` in that folder
//! at start-up, so every Python process of the command loads the job's packages.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use hotfuse_workspace::Project;

use crate::console::Console;
use crate::error::Error;
use crate::packages::Packages;
use crate::process::{self, Finished, KillMode};
use crate::remote::{Remote, RemoteJob};
use crate::script::Script;

/// Tells our Python which folder to write to.
const OUTPUT_VARIABLE: &str = "HOTFUSE_OUT";
/// Tells our Python where the project is.
const ROOT_VARIABLE: &str = "HOTFUSE_ROOT";

pub(crate) struct Launch<'a> {
    pub(crate) project: &'a Project,
    pub(crate) script: &'a Script,
    pub(crate) packages: Packages<'a>,
}

impl Launch<'_> {
    /// Runs the command. Afterwards, the local folder `out` holds whatever our Python wrote.
    pub(crate) fn run(&self, out: &Path, console: Console<'_>) -> Result<Finished, Error> {
        let job_folder = self.packages.unpack()?;
        match Remote::if_named(self.script.remote.as_deref(), self.project)? {
            Some(remote) => {
                let job = remote.start_job(job_folder.path(), console.without_deadline())?;
                self.run_remotely(&job, out, console)
            }
            None => self.run_locally(job_folder.path(), out, console),
        }
    }

    /// The environment variables whose values are the same on every machine.
    fn plain_variables(&self) -> Vec<(&'static str, &'static str)> {
        let mut variables = vec![("PYTHONUNBUFFERED", "1")];
        // The order of a set of strings must not differ between the runs that are compared.
        if self.packages.trial.is_some() {
            variables.push(("PYTHONHASHSEED", "0"));
        }
        variables
    }

    fn run_locally(
        &self,
        job_folder: &Path,
        out: &Path,
        console: Console<'_>,
    ) -> Result<Finished, Error> {
        let Self {
            project, script, ..
        } = self;
        let mut command = Command::new(&script.command[0]);
        command
            .args(&script.command[1..])
            .current_dir(&script.working_folder)
            .env("PYTHONPATH", prepended("PYTHONPATH", job_folder)?)
            .env(OUTPUT_VARIABLE, out)
            .env(ROOT_VARIABLE, &project.root)
            .envs(self.plain_variables());
        if (script.activates_environment || project.settings.environment.is_some())
            && let Some(python) = project.python()
            && let Some(programs) = python.parent()
        {
            command.env("PATH", prepended("PATH", programs)?);
        }
        self.announce(console);
        process::run(command, KillMode::Group, console)
    }

    fn run_remotely(
        &self,
        job: &RemoteJob<'_>,
        out: &Path,
        console: Console<'_>,
    ) -> Result<Finished, Error> {
        let job_folder = RemoteJob::FOLDER_IN_SHELL;
        let mut exports = vec![
            format!("PYTHONPATH={job_folder}\"${{PYTHONPATH:+:$PYTHONPATH}}\""),
            format!("{OUTPUT_VARIABLE}={job_folder}/out"),
            format!("{ROOT_VARIABLE}={}", RemoteJob::ROOT_IN_SHELL),
        ];
        for (name, value) in self.plain_variables() {
            exports.push(format!("{name}={value}"));
        }
        self.announce(console);
        let working_folder = self.script.working_folder_in(self.project);
        let finished = job.run(working_folder, &exports, &self.script.command, console)?;
        job.fetch(out, console.without_deadline())
            .map_err(|error| {
                let output = format!("{}{}", finished.tail, error.output);
                error.with_output(&output)
            })?;
        Ok(finished)
    }

    /// A trial's caller has described the trial already.
    fn announce(&self, console: Console<'_>) {
        if self.packages.recorder.is_some() {
            console.monitor.describe("warming up");
        }
    }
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

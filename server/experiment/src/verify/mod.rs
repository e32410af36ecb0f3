//! Runs the old and the new code of each fix in the user's Python, to compare results and times.
//!
//! Each fix that can be run becomes a numbered case of one generated [`script`]. The script prints
//! a message when it starts a case, and another with the case's [measurements](FixMeasurements).

mod parameters;
mod result;
mod script;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use hotfuse_rules::{Applicability, FixId, Target};
use hotfuse_syntax::ShownLine;
use hotfuse_trial::Trial;
use hotfuse_workspace::{Project, Run};
use serde::Deserialize;

pub use self::result::{FixMeasurements, FixResult, FixStatus, ModeCoverage, Speed, TimedWork};
use crate::console::Console;
use crate::error::Error;
use crate::process::{self, Finished, KillMode};
use crate::python::{self, PythonFile};
use crate::remote::{Remote, RemoteJob};

const SCRIPT_NAME: &str = "hotfuse_verify.py";
const DEFAULT_PYTHON: &str = if cfg!(windows) { "python" } else { "python3" };

#[derive(Clone, Debug)]
pub struct FixToVerify {
    pub id: FixId,
    pub rule: String,
    /// The file's path, as the user spelled it.
    pub path: PathBuf,
    pub line: ShownLine,
    pub title: String,
    pub applicability: Applicability,
    /// The code to run, or the reason why the fix cannot be run.
    pub trial: Result<Trial, String>,
}

#[derive(Debug, Default)]
pub struct VerifyOptions {
    /// The interpreter to run, instead of the one that made the recording.
    pub python: Option<PathBuf>,
    /// The ssh host to run on.
    pub remote: Option<String>,
    /// Where to keep a copy of the generated script.
    pub save_script: Option<PathBuf>,
}

/// Returns one result for each of the `fixes`, in their order.
pub fn verify(
    project: &Project,
    run: &Run,
    target: Target,
    mut fixes: Vec<FixToVerify>,
    options: &VerifyOptions,
    console: Console<'_>,
) -> Result<Vec<FixResult>, Error> {
    let remote = Remote::if_named(options.remote.as_deref(), project)?;
    for fix in &mut fixes {
        parameters::add_if_needed(&mut fix.trial, &run.profile);
    }
    let script = script::text(project, target, &fixes, options);
    if let Some(path) = &options.save_script {
        fs::write(path, &script).map_err(Error::writing(path))?;
    }

    let n_cases = fixes.iter().filter(|fix| fix.trial.is_ok()).count();
    let mut measurements = Vec::new();
    if n_cases > 0 {
        let tools = python::unpack(&[PythonFile {
            name: SCRIPT_NAME,
            text: &script,
        }])?;
        let job = match &remote {
            Some(remote) => Some(remote.start_job(tools.path(), console)?),
            None => None,
        };
        let runner = CaseRunner {
            python: choose_python(project, run, options),
            tools: tools.path(),
            job,
            console,
        };
        measurements = runner.run_all(n_cases)?;
    }

    let mut measurements = measurements.into_iter();
    let mut results = Vec::new();
    for fix in fixes {
        let measured = match &fix.trial {
            Ok(_) => measurements.next().unwrap_or_default(),
            Err(reason) => FixMeasurements::unchecked(reason.clone()),
        };
        results.push(FixResult::new(fix, measured));
    }
    Ok(results)
}

/// Chooses the interpreter that runs the script. A flag comes first, then a setting, then the
/// interpreter that made the recording if it was made on the machine that will run the script, and
/// then the project's environment.
fn choose_python(project: &Project, run: &Run, options: &VerifyOptions) -> PathBuf {
    if let Some(python) = &options.python {
        return python.clone();
    }
    let recorded = run
        .manifest
        .as_ref()
        .filter(|manifest| manifest.remote == options.remote)
        .and_then(|manifest| manifest.process(None))
        .map(|process| process.python.clone());
    let settings = &project.settings;
    let python = if options.remote.is_some() {
        settings
            .remote_python
            .as_ref()
            .map(PathBuf::from)
            .or(recorded)
    } else if settings.environment.is_some() {
        project.python()
    } else {
        recorded
            .filter(|python| python.is_file())
            .or_else(|| project.python())
    };
    python.unwrap_or_else(|| DEFAULT_PYTHON.into())
}

/// The script's message before it runs the case of this number.
#[derive(Deserialize)]
struct CaseStarted {
    starting: usize,
}

/// The script's message after it has run the case of this number.
#[derive(Deserialize)]
struct CaseFinished {
    case: usize,
    #[serde(flatten)]
    measurements: FixMeasurements,
}

struct CaseRunner<'a> {
    python: PathBuf,
    /// The local folder that holds the script.
    tools: &'a Path,
    /// The job that holds the script on another machine. `None` if the cases run locally.
    job: Option<RemoteJob<'a>>,
    console: Console<'a>,
}

impl CaseRunner<'_> {
    /// Runs the cases, which are numbered from 1. If a case crashes Python, the script is started
    /// again for the cases after that one.
    fn run_all(&self, n_cases: usize) -> Result<Vec<FixMeasurements>, Error> {
        self.console.monitor.expect(n_cases as u64);
        self.console.monitor.describe("starting Python");
        let mut all = Vec::new();
        while all.len() < n_cases {
            let first = all.len() + 1;
            let finished = self.run_script(first, n_cases)?;
            let last_started = finished
                .messages()
                .map(|message: CaseStarted| message.starting)
                .filter(|number| (first..=n_cases).contains(number))
                .max();
            let Some(last_started) = last_started else {
                return Err(self.did_not_start(&finished).with_output(&finished.tail));
            };
            let mut by_number: HashMap<_, _> = finished
                .messages()
                .map(|message: CaseFinished| (message.case, message.measurements))
                .collect();
            for number in first..=last_started {
                all.push(by_number.remove(&number).unwrap_or_else(|| {
                    let status = finished.status;
                    FixMeasurements::unchecked(format!(
                        "Python crashed while running it ({status})"
                    ))
                }));
            }
        }
        Ok(all)
    }

    fn run_script(&self, first_case: usize, last_case: usize) -> Result<Finished, Error> {
        let numbers = (first_case..=last_case).map(|number| number.to_string());
        if let Some(job) = &self.job {
            let mut command = vec![self.python.display().to_string(), job.file(SCRIPT_NAME)];
            command.extend(numbers);
            return job.run(Path::new(""), &[], &command, self.console);
        }
        let mut command = Command::new(&self.python);
        command.arg(self.tools.join(SCRIPT_NAME)).args(numbers);
        process::run(command, KillMode::Group, self.console)
    }

    fn did_not_start(&self, finished: &Finished) -> Error {
        let python = self.python.display();
        if finished.tail.contains("No module named 'torch'") {
            return Error::new(
                format!("{python} has no torch"),
                "name the Python that has it, with --python or the `environment` setting",
            )
            .in_editor("name the Python that has it in the `environment` setting");
        }
        Error::new(
            format!("{python} did not start the checks ({})", finished.status),
            "check that it is Python 3.8 or later, and that it can import torch",
        )
    }
}

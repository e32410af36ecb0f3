//! `verify`: runs each fix's old and new code in the user's Python, and keeps the verdicts.

mod outcome;
mod parameters;
mod script;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use hotfuse_workspace::rules::{Applicability, Finding, FixId, Target, Trial};
use hotfuse_workspace::syntax::Module;
use hotfuse_workspace::{FileChecker, Project, Run, Verdict, absolute, store_verdicts};
use serde_json::Value;

pub use self::outcome::{Outcome, Status};
use crate::error::Error;
use crate::process::{self, Console, Finished, KillMode};
use crate::remote::Remote;

const SCRIPT: &str = "hotfuse_verify.py";

/// One fix, ready to be run.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub rule: String,
    /// As the user spelled it.
    pub path: PathBuf,
    pub line: u32,
    pub title: String,
    pub applicability: Applicability,
    fix_id: FixId,
    /// Or why it cannot be run.
    trial: Result<Trial, String>,
}

#[derive(Debug)]
pub struct VerifyOptions {
    pub target: Target,
    pub python: Option<PathBuf>,
    pub remote: Option<String>,
    /// Where to keep a copy of the script.
    pub script: Option<PathBuf>,
}

impl Candidate {
    /// The fixes of the findings in one file that are wanted.
    pub fn all_in(
        path: &Path,
        checker: &FileChecker<'_>,
        module: &Module,
        is_wanted: impl Fn(&Finding) -> bool,
    ) -> Vec<Self> {
        let trials = checker.trials(module, is_wanted).into_iter();
        let candidates = trials.map(|(finding, fix, trial)| Self {
            path: path.to_owned(),
            line: module.line(finding.range.start),
            fix_id: fix.id.clone(),
            rule: finding.rule,
            title: fix.title,
            applicability: fix.applicability,
            trial,
        });
        candidates.collect()
    }

    fn add_parameters(&mut self, run: &Run) {
        let Some(trial) = self
            .trial
            .as_mut()
            .ok()
            .filter(|trial| trial.needs_parameters)
        else {
            return;
        };
        match parameters::listed(&run.profile, trial.updated_shapes.as_deref()) {
            Some(list) => trial.context.push(format!("PARAMETERS = {list}")),
            None => self.trial = Err("the profile does not show the parameters' shapes".to_owned()),
        }
    }
}

/// One outcome for each candidate, and a warning if the verdicts could not be stored.
pub fn verify(
    project: &Project,
    run: &Run,
    mut candidates: Vec<Candidate>,
    options: &VerifyOptions,
    console: Console<'_>,
) -> Result<(Vec<Outcome>, Option<Error>), Error> {
    let remote = options
        .remote
        .as_deref()
        .map(|host| Remote::new(host, project))
        .transpose()?;
    candidates
        .iter_mut()
        .for_each(|candidate| candidate.add_parameters(run));
    let n_cases = candidates
        .iter()
        .filter(|candidate| candidate.trial.is_ok())
        .count();
    let text = script::text(project, options.target, &candidates, remote.is_some());
    if let Some(path) = &options.script {
        fs::write(path, &text).map_err(Error::writing(path))?;
    }
    let temporary = env::temp_dir();
    let tools = tempfile::Builder::new()
        .prefix("hotfuse-")
        .tempdir()
        .map_err(Error::writing(&temporary))?;
    fs::write(tools.path().join(SCRIPT), &text).map_err(Error::writing(&temporary))?;

    let python = python(project, run, options);
    let job = remote
        .as_ref()
        .filter(|_| n_cases > 0)
        .map(|remote| remote.start_job(tools.path(), console))
        .transpose()?;
    console.monitor.expect(n_cases as u64);
    console.monitor.describe("starting Python");
    let mut results = run_cases(n_cases, &python, |numbers| match &job {
        Some(job) => {
            let command = [
                vec![python.display().to_string(), job.file(SCRIPT)],
                numbers,
            ]
            .concat();
            job.run(Path::new(""), &[], &command, console)
        }
        None => {
            let mut command = Command::new(&python);
            command.arg(tools.path().join(SCRIPT)).args(numbers);
            process::run(command, KillMode::Group, console)
        }
    })?
    .into_iter();

    let outcome = |candidate: Candidate| {
        let result = candidate.trial.is_ok().then(|| results.next()).flatten();
        Outcome::new(candidate, result.unwrap_or_default())
    };
    let outcomes: Vec<_> = candidates.into_iter().map(outcome).collect();
    let verdicts = outcomes.iter().map(|outcome| Verdict {
        path: absolute(&outcome.candidate.path),
        fix: outcome.candidate.fix_id.clone(),
        has_failed: outcome.status == Status::Failed,
        was_checked: outcome.status != Status::Unchecked,
        is_slower: outcome.is_slower(),
        label: outcome.label(),
        sentence: outcome.verdict(),
    });
    let stored = if outcomes.is_empty() {
        Ok(())
    } else {
        store_verdicts(&project.root, verdicts.collect())
    };
    Ok((outcomes, stored.err().map(Error::from)))
}

/// The one named, else the one that made the recording, else the environment's.
fn python(project: &Project, run: &Run, options: &VerifyOptions) -> PathBuf {
    let manifest = run
        .manifest
        .as_ref()
        .filter(|manifest| manifest.remote == options.remote);
    let recorded = manifest.and_then(|manifest| Some(manifest.process(None)?.python.clone()));
    let found = match options.remote {
        Some(_) => project
            .settings
            .remote_python
            .clone()
            .map(PathBuf::from)
            .or(recorded),
        None if project.settings.environment.is_some() => project.python(),
        None => recorded
            .filter(|python| python.is_file())
            .or_else(|| project.python()),
    };
    options
        .python
        .clone()
        .or(found)
        .unwrap_or_else(|| if cfg!(windows) { "python" } else { "python3" }.into())
}

/// The result of each case. One that takes Python down with it costs no other its turn.
fn run_cases(
    n_cases: usize,
    python: &Path,
    start: impl Fn(Vec<String>) -> Result<Finished, Error>,
) -> Result<Vec<Value>, Error> {
    let mut results = Vec::new();
    while results.len() < n_cases {
        let finished = start(
            (results.len() + 1..=n_cases)
                .map(|number| number.to_string())
                .collect(),
        )?;
        let n_started = finished
            .messages
            .iter()
            .filter(|message| message.get("starting").is_some())
            .count();
        if n_started == 0 {
            let error = match finished.tail.contains("No module named 'torch'") {
                true => Error::new(
                    format!("{} has no torch", python.display()),
                    "name the Python that has it, with --python or the `environment` setting",
                ),
                false => Error::new(
                    format!(
                        "{} did not start the checks ({})",
                        python.display(),
                        finished.status
                    ),
                    "check that it is Python 3.8 or later, and that it can import torch",
                ),
            };
            return Err(error.with_output(&finished.tail));
        }
        let n_expected = results.len() + n_started;
        results.extend(
            finished
                .messages
                .into_iter()
                .filter(|message| message.get("case").is_some()),
        );
        if results.len() < n_expected {
            results.push(serde_json::json!({ "reason": format!("Python crashed while running it ({})", finished.status) }));
        }
    }
    Ok(results)
}

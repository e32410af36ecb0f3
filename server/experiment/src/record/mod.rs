//! Records a few steps of the user's command with torch's profiler.
//!
//! A [`Launch`] runs the command with our recorder inside each Python process. Each process leaves a
//! profile and a [report](reports). The recording is then completed with copies of the
//! [`sources`], cleaned of secrets, and moved out of its [`staging`] folder.

mod kernel;
mod privacy;
mod reports;
mod sources;
mod staging;

use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::SystemTime;
use std::{env, io};

use hotfuse_workspace::{Manifest, Project, StepBy, absolute};

pub use self::kernel::KernelReport;
use self::sources::Sources;
use self::staging::Staging;
use crate::bypass;
use crate::console::{Console, Stream};
use crate::error::Error;
use crate::launch::Launch;
use crate::packages::{Packages, RecorderOptions};
use crate::remote::Remote;
use crate::script::Script;
use crate::secrets::{Redacted, secret_of_variable};

#[derive(Clone, Debug)]
pub struct RecordOptions {
    pub script: Script,
    /// The folder in which the recording gets a new folder, instead of the project's default.
    pub out: Option<PathBuf>,
    pub n_steps: u32,
    pub n_warm_up_steps: u32,
    /// What ends a step. With `None`, the recorder finds out by watching the script.
    pub step_by: Option<StepBy>,
    /// Whether the script runs on after the recorded steps.
    pub keeps_running: bool,
    /// Whether torch_npu also writes a file for each operator and shape.
    pub dumps_arguments: bool,
    /// Whether the recording is the first run of `tune`, whose writes are held back.
    pub is_for_tuning: bool,
}

impl RecordOptions {
    pub const N_STEPS: u32 = 3;
    pub const N_WARM_UP_STEPS: u32 = 2;

    pub fn new(script: Script) -> Self {
        Self {
            script,
            out: None,
            n_steps: Self::N_STEPS,
            n_warm_up_steps: Self::N_WARM_UP_STEPS,
            step_by: None,
            keeps_running: false,
            dumps_arguments: false,
            is_for_tuning: false,
        }
    }

    fn packages(&self, sources: &Sources, start: Start) -> Packages<'static> {
        let (steps, warm_up) = match start {
            Start::AfterWarmUp => (self.n_steps, self.n_warm_up_steps),
            Start::AtFirstCall => (self.n_steps.saturating_add(self.n_warm_up_steps), 0),
        };
        Packages {
            layer: self.is_for_tuning.then_some(&[]),
            recorder: Some(RecorderOptions {
                steps,
                warm_up,
                step_by: self.step_by,
                keep_running: self.keeps_running,
                dump_args: self.dumps_arguments,
                source_digest: sources::digest(sources),
                from_start: start == Start::AtFirstCall,
            }),
            trial: None,
        }
    }
}

/// When the profiler starts.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Start {
    AfterWarmUp,
    /// At the first call of a module, for a script that does not get through its warm-up.
    AtFirstCall,
}

pub struct Recorded {
    pub manifest: Manifest,
    pub warnings: Vec<RecordWarning>,
    /// The script, and all the files that it imported, as absolute paths on this machine.
    pub imported_files: Vec<PathBuf>,
}

/// A flaw in a recording that is not serious enough to throw the recording away.
#[derive(Debug)]
pub enum RecordWarning {
    /// The script ended before all the steps were recorded.
    EndedEarly { n_recorded: u64, n_wanted: u32 },
    /// The command failed after these ranks had written their profiles.
    CommandFailed { status: ExitStatus, ranks: Vec<u32> },
    /// The script ran out of memory at this file and line. Its last step is unfinished.
    OutOfMemory { place: String },
    /// An argument dump was asked for, but only an NPU makes one.
    NoArgumentDump,
    /// The project has this patch module, but none of its patches was in effect.
    NoPatchInEffect { module: PathBuf },
    /// The recording could not be restricted to its owner.
    NotPrivate(io::Error),
}

/// Runs the command and saves its recording, which only appears once it is complete.
pub fn record(
    project: &Project,
    options: &RecordOptions,
    console: Console<'_>,
) -> Result<Recorded, Error> {
    let script = &options.script;
    script.require_runnable()?;
    if options.is_for_tuning {
        bypass::require_none(script)?;
    }
    // A wrong name of a host is refused before anything is written.
    Remote::if_named(script.remote.as_deref(), project)?;
    let mut sources = sources::read_all(project)?;
    let out = match &options.out {
        Some(out) => absolute(out),
        None => project.recordings_folder(),
    };
    let staging = Staging::new(project, &out).map_err(Error::writing(&out))?;
    let folder = staging.recording_folder();

    let run = |start| {
        let launch = Launch {
            project,
            script,
            packages: options.packages(&sources, start),
        };
        let finished = launch.run(&folder, console)?;
        Ok::<_, Error>((finished, reports::take_reports(&folder)))
    };
    let (mut finished, mut reports) = run(Start::AfterWarmUp)?;
    if reports::ran_out_of_memory_early(&reports) && !options.is_for_tuning {
        (console.echo)(
            Stream::Errors,
            "hotfuse: the script ran out of memory in its warm-up, so it starts again, to be recorded from its first call\n",
        );
        (finished, reports) = run(Start::AtFirstCall)?;
    }
    let reports = reports::of_recorded_ranks(reports, &folder, options, finished.status)
        .map_err(|error| error.with_output(&finished.tail))?;

    console.monitor.describe("saving the recording");
    let working_folder = script.working_folder_in(project);
    let imported = reports
        .iter()
        .flat_map(|report| &report.imported_files)
        .map(|file| working_folder.join(file));
    sources::keep_imported(&mut sources, imported.clone());
    let imported_files = imported
        .map(|file| absolute(&project.root.join(file)))
        .collect();
    let sources = sources::with_cost(sources, &folder, console.monitor)?;

    let redacted = Redacted::new(&script.command);
    let secrets = secrets_to_mask(project, options, &redacted);
    let mut manifest = Manifest {
        hotfuse_version: env!("CARGO_PKG_VERSION").to_owned(),
        recorded_at: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        is_command_redacted: redacted.words != script.command,
        command: redacted.words,
        working_folder: working_folder.to_owned(),
        remote: script.remote.clone(),
        root: project.root.clone(),
        sources: sources.keys().cloned().collect(),
        processes: reports.into_iter().map(|report| report.process).collect(),
        folder,
        ..Manifest::default()
    };
    staging::complete(&manifest, &sources, &secrets).map_err(Error::writing(&out))?;

    let mut warnings = warnings(project, options, finished.status, &manifest);
    // Some file systems have no permission modes. The run is too expensive to throw away for that
    // reason, so a failure is only a warning.
    if let Err(error) = privacy::restrict_to_owner(&manifest.folder) {
        warnings.push(RecordWarning::NotPrivate(error));
    }
    manifest.folder = staging
        .publish(&manifest.recorded_at)
        .map_err(Error::writing(&out))?;
    Ok(Recorded {
        manifest,
        warnings,
        imported_files,
    })
}

/// Every secret that the script was given, and that it may therefore have put into a trace.
fn secrets_to_mask(project: &Project, options: &RecordOptions, command: &Redacted) -> Vec<String> {
    let mut secrets = command.secrets.clone();
    // `HF_TOKEN=… hotfuse record` gives the script a secret that is not in the command.
    for (name, value) in env::vars_os() {
        if let (Some(name), Some(value)) = (name.to_str(), value.to_str()) {
            secrets.extend(secret_of_variable(name, value));
        }
    }
    for (name, value) in project.settings.remote_variables.iter().flatten() {
        secrets.extend(secret_of_variable(name, value));
    }
    // In `launch --no-auth train.py`, the script looks like the value of a secret flag. The name of
    // an existing file is no secret, and masking it would make the trace's stacks useless.
    secrets.retain(|secret| !options.script.working_folder.join(secret).exists());
    secrets
}

fn warnings(
    project: &Project,
    options: &RecordOptions,
    status: ExitStatus,
    manifest: &Manifest,
) -> Vec<RecordWarning> {
    let processes = &manifest.processes;
    let mut warnings = Vec::new();

    let n_recorded = processes.iter().map(|process| process.steps).min();
    let n_recorded = n_recorded.unwrap_or(0);
    let out_of_memory = processes
        .iter()
        .find_map(|process| process.out_of_memory.clone());
    let has_run_out = out_of_memory.is_some();
    warnings.extend(out_of_memory.map(|place| RecordWarning::OutOfMemory { place }));
    if n_recorded < options.n_steps.into() && !has_run_out {
        warnings.push(RecordWarning::EndedEarly {
            n_recorded,
            n_wanted: options.n_steps,
        });
    }
    if !status.success() && !has_run_out {
        let ranks = processes.iter().map(|process| process.rank).collect();
        warnings.push(RecordWarning::CommandFailed { status, ranks });
    }
    let is_on_npu = processes
        .iter()
        .any(|process| process.torch_npu_version.is_some() && process.device != "cpu");
    if options.dumps_arguments && !is_on_npu {
        warnings.push(RecordWarning::NoArgumentDump);
    }
    let is_unpatched = processes
        .iter()
        .all(|process| process.patched_functions.is_empty());
    let module = project.patch_module();
    if is_unpatched && module.is_file() {
        warnings.push(RecordWarning::NoPatchInEffect { module });
    }
    warnings
}

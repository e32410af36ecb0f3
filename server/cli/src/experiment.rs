//! `hotfuse record` and `hotfuse verify`.

use std::cell::Cell;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use hotfuse_engine::hotspots::Hotspots;
use hotfuse_engine::job::{Console, Stream};
use hotfuse_engine::record::{RecordOptions, RecordPlan, StepBy};
use hotfuse_engine::verify::{FixStatus, VerifyOptions, VerifyPlan};
use hotfuse_engine::{Error, Kernels, ProjectFiles, Settings};
use hotfuse_report as report;

use crate::args::{Format, Inputs};
use crate::output::{Failure, eprint_labelled, print_exact};
use crate::terminal::{Terminal, interruptible, with_progress};
use crate::{Exit, consent};

#[derive(clap::Args)]
pub(crate) struct RecordArgs {
    /// The folder that gets a new folder for the recording [default: .hotfuse/profiles]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// How many steps to record
    #[arg(long, value_name = "N", default_value_t = RecordOptions::N_STEPS)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    steps: u32,
    /// How many steps to skip first
    #[arg(long, value_name = "N", default_value_t = RecordOptions::N_WARM_UP_STEPS)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    warm_up: u32,
    /// What ends a step [default: an optimizer's step if the script makes one, else a call of the model]
    #[arg(long)]
    step_by: Option<StepByArg>,
    /// Let the script run on after the recording
    #[arg(long)]
    keep_running: bool,
    /// On an NPU, also collect a file for each operator and shape
    #[arg(long)]
    dump_args: bool,
    #[command(flatten)]
    remote: RemoteArgs,
    /// The command, such as `python train.py` or `torchrun --nproc-per-node 8 train.py`
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<String>,
}

#[derive(clap::Args)]
pub(crate) struct VerifyArgs {
    #[command(flatten)]
    inputs: Inputs,
    /// Verify only the fixes of these rules
    #[arg(long, value_name = "RULE,..", value_delimiter = ',')]
    select: Option<Vec<String>>,
    /// What fuses a chain: compile or triton [default: triton for Ascend, else compile]
    #[arg(long, value_name = "KIND")]
    kernels: Option<Kernels>,
    /// The Python to run [default: the one that made the recording, else the environment's]
    #[arg(long, value_name = "EXE")]
    python: Option<PathBuf>,
    #[command(flatten)]
    remote: RemoteArgs,
    /// Keep a copy of the script that is run
    #[arg(long, value_name = "FILE")]
    save_script: Option<PathBuf>,
    #[arg(long, default_value = "text")]
    format: Format,
}

#[derive(clap::Args)]
pub(crate) struct RemoteArgs {
    /// Copy the project to this ssh host, and run there
    #[arg(long = "remote", value_name = "HOST")]
    pub(crate) host: Option<String>,
    /// With --remote, copy more than 1 GB without asking
    #[arg(short, long)]
    yes: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum StepByArg {
    Optimizer,
    Forward,
}

impl From<StepByArg> for StepBy {
    fn from(argument: StepByArg) -> Self {
        match argument {
            StepByArg::Optimizer => Self::Optimizer,
            StepByArg::Forward => Self::Forward,
        }
    }
}

pub(crate) fn record(args: RecordArgs) -> Result<Exit, Failure> {
    let mut plan = RecordPlan::in_current_folder(args.command, &Terminal)?;
    plan.options = RecordOptions {
        out: args.out,
        n_steps: args.steps,
        n_warm_up_steps: args.warm_up,
        step_by: args.step_by.map(Into::into),
        keeps_running: args.keep_running,
        dumps_arguments: args.dump_args,
        ..plan.options
    };
    plan.options.script.remote = args.remote.host.clone();

    // The script's output goes to standard error, so that standard output is only the path.
    let has_echoed = Cell::new(false);
    let echo = |_, line: &str| has_echoed.set(io::stderr().write_all(line.as_bytes()).is_ok());
    let mut result = with_console(&echo, |console| plan.run(args.remote.answering(console)));
    if has_echoed.get()
        && let Err(Error::Experiment(error)) = &mut result
    {
        // The script's output was just echoed to the user, so the error need not repeat that
        // output.
        error.output.clear();
    }
    let recorded = result?;

    for warning in &recorded.warnings {
        eprint_labelled("warning", report::record::warning(warning));
    }
    if let Some(summary) = report::record::summary(&recorded) {
        eprint_labelled("note", summary);
    }
    let mut processes = recorded.manifest.processes.iter();
    if let Some(process) = processes.find(|process| process.out_of_memory.is_some()) {
        show_holders(&recorded.manifest.folder, process.rank);
    }
    let folder = &recorded.manifest.folder;
    let folder = folder
        .strip_prefix(&plan.options.script.working_folder)
        .unwrap_or(folder);
    print_exact(&format!("{}\n", folder.display()))?;
    Ok(Exit::Done)
}

/// Shows which lines held the memory. The recording is safe, so a failure here is only reported.
fn show_holders(recording: &Path, rank: u32) {
    let settings = Settings {
        profile: Some(recording.to_owned()),
        rank: Some(rank),
        ..Settings::default()
    };
    let holders = ProjectFiles::open(&[], settings, &Terminal).and_then(|files| {
        let profile = files.load_profile(&Terminal)?;
        Ok(report::hotspots::holders(&Hotspots::new(
            &files.project,
            &profile,
        )))
    });
    match holders {
        Ok(text) => eprintln!("{}", text.unwrap_or_default()),
        Err(error) => eprint_labelled("warning", error),
    }
}

pub(crate) fn verify(args: VerifyArgs) -> Result<Exit, Failure> {
    let settings = Settings {
        select: args.select,
        kernels: args.kernels,
        ..args.inputs.settings()
    };
    let files = ProjectFiles::open(&args.inputs.paths, settings, &Terminal)?;
    let profile = files.load_whole_profile(&Terminal)?;
    let options = VerifyOptions {
        python: args.python,
        remote: args.remote.host.clone(),
        save_script: args.save_script,
    };
    let plan = VerifyPlan::for_files(&files, &profile, options)?;
    if plan.n_fixes() > 0 {
        eprint_labelled("note", report::verify::announcement(&plan));
    }

    let verification = with_console(&|_, _| {}, |console| {
        let run = || plan.run(report::verify::verdict, args.remote.answering(console));
        // A progress bar would draw over ssh's question for a password.
        if args.remote.host.is_some() {
            run()
        } else {
            with_progress("verifying", console.monitor, run)
        }
    })?;
    if let Some(warning) = report::verify::storing_warning(&verification) {
        eprint_labelled("warning", warning);
    }
    print_exact(&match args.format {
        Format::Json => report::json_document(&verification),
        Format::Text => report::verify::text(&verification),
    })?;
    if verification.has(FixStatus::Failed) {
        return Ok(Exit::FindingsRemain);
    }
    Ok(Exit::Done)
}

/// Runs `job` with a console on the terminal. Ctrl-C cancels the job instead of ending hotfuse, so
/// that the job can clean up on this machine and on any remote host.
pub(crate) fn with_console<T>(
    echo: &dyn Fn(Stream, &str),
    job: impl FnOnce(Console<'_>) -> T,
) -> T {
    job(Console {
        monitor: &interruptible(),
        echo,
        note_credentials: &|skipped| {
            eprint_labelled("note", report::job::skipped_credentials(skipped));
        },
        ask_to_copy: &consent::ask,
        is_interactive: io::stdin().is_terminal(),
        deadline: None,
    })
}

impl RemoteArgs {
    /// With `--yes`, makes `console` agree to a large copy without asking.
    pub(crate) fn answering<'a>(&self, mut console: Console<'a>) -> Console<'a> {
        if self.yes {
            console.ask_to_copy = &consent::agree;
        }
        console
    }
}

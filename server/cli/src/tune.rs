//! `hotfuse tune`.

use std::io;
use std::path::PathBuf;

use hotfuse_engine::tune::{self, Budget, Goal, Progress, Script, TuneOptions, Tuning};
use hotfuse_engine::{Error, ProjectFiles, Settings, Target};
use hotfuse_report as report;
use hotfuse_report::tune::TuningJson;

use crate::Exit;
use crate::args::{PageFormat, RuleChoice};
use crate::experiment::{RemoteArgs, StepByArg, with_console};
use crate::output::{Failure, eprint_labelled, print_exact};
use crate::terminal::Terminal;

#[derive(clap::Args)]
pub(crate) struct TuneArgs {
    /// Python files, or folders to search for them [default: this folder, and the installed code
    /// that ran]
    paths: Vec<PathBuf>,
    /// What to gain
    #[arg(long, default_value = "time")]
    goal: GoalArg,
    /// The most time to take [default: 10]
    #[arg(long, value_name = "MINUTES", value_parser = budget, allow_negative_numbers = true)]
    budget: Option<Budget>,
    #[command(flatten)]
    rules: RuleChoice,
    /// What fixes are for: ascend, cuda or cpu [default: the device that the script runs on]
    #[arg(long)]
    target: Option<Target>,
    /// What ends a step [default: an optimizer's step if the script makes one, else a call of the model]
    #[arg(long)]
    step_by: Option<StepByArg>,
    /// Write the kept fixes, all or none
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    remote: RemoteArgs,
    #[arg(long, default_value = "text")]
    format: PageFormat,
    /// The command, such as `python train.py` or `torchrun --nproc-per-node 8 train.py`
    #[arg(required = true, last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum GoalArg {
    /// A shorter step, or less memory at equal time
    Time,
    /// Less memory, even if a step takes up to a quarter longer
    Memory,
}

fn budget(minutes: &str) -> Result<Budget, &'static str> {
    Budget::try_from(minutes.parse().unwrap_or(f64::NAN))
}

pub(crate) fn run(args: TuneArgs) -> Result<Exit, Failure> {
    let settings = args.rules.added_to(Settings {
        target: args.target,
        ..Settings::default()
    });
    let mut files = ProjectFiles::open(&args.paths, settings, &Terminal)?;
    let options = TuneOptions {
        script: Script {
            remote: args.remote.host.clone(),
            ..Script::in_current_folder(args.command)
        },
        goal: match args.goal {
            GoalArg::Time => Goal::Time,
            GoalArg::Memory => Goal::Memory,
        },
        budget: args.budget.unwrap_or_default(),
        step_by: args.step_by.map(Into::into),
    };

    eprint_labelled("note", report::tune::announcement(&options));
    let show = |progress: Progress<'_>| eprint_labelled("tune", report::tune::progress(progress));
    let tuning = with_console(&|_, _| {}, |console| {
        let console = args.remote.answering(console);
        tune::tune(&mut files, &options, &Terminal, &show, console)
    })?;
    if let Err(error) = tuning.store_verdicts(&files.project, report::tune::verdict) {
        eprint_labelled("warning", format!("the verdicts were not saved: {error}"));
    }

    // The result took minutes to get, so it is printed even if it cannot be written.
    let has_diff = !tuning.diff.is_empty();
    let written = (args.apply && has_diff).then(|| tuning.rewrite.apply(&files.project));
    print_result(&tuning, args.format, matches!(written, Some(Ok(_))))?;
    match written {
        Some(result) => {
            for warning in result.map_err(Error::from)? {
                eprint_labelled("warning", warning);
            }
            let files = report::counted(tuning.rewrite.changes.len(), "file", "files");
            eprint_labelled("note", format!("the diff was written to {files}"));
        }
        None if has_diff => eprint_labelled("note", "nothing was changed; --apply writes the diff"),
        None => {}
    }
    Ok(Exit::Done)
}

fn print_result(tuning: &Tuning, format: PageFormat, is_applied: bool) -> io::Result<()> {
    print_exact(&match format {
        PageFormat::Text if tuning.diff.is_empty() => report::tune::text(tuning),
        PageFormat::Text => format!("{}\n{}", report::tune::text(tuning), tuning.diff),
        PageFormat::Json => report::json_document(&TuningJson::new(tuning, is_applied)),
        PageFormat::Html => report::tune::html(tuning),
    })
}

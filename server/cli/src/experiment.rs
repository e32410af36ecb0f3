//! `hotfuse record` and `hotfuse verify`.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use hotfuse_experiment::{Candidate, Console, RecordOptions, Status, Stream, VerifyOptions};
use hotfuse_workspace::syntax::Module;
use hotfuse_workspace::{Project, Settings, Source, absolute};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::args::{Format, Inputs};
use crate::output::{Failure, eprint_labelled, print_exact};
use crate::terminal::{Terminal, interruptible, with_progress};
use crate::{Exit, consent};
use hotfuse_engine::ProjectFiles;
use hotfuse_report::{counted, json_document, printable};

#[derive(clap::Args)]
pub(crate) struct RecordArgs {
    /// The folder that gets a new folder for the recording [default: .hotfuse/profiles]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// How many steps to record
    #[arg(long, value_name = "N", default_value_t = RecordOptions::N_STEPS, value_parser = clap::value_parser!(u32).range(1..))]
    steps: u32,
    /// How many steps to skip first
    #[arg(long, value_name = "N", default_value_t = RecordOptions::N_WARM_UP_STEPS, value_parser = clap::value_parser!(u32).range(1..))]
    warm_up: u32,
    /// What ends a step [default: an optimizer's step if the script makes one, else a call of the model]
    #[arg(long, value_parser = ["optimizer", "forward"])]
    step_by: Option<String>,
    /// Let the script run on after the recording
    #[arg(long)]
    keep_running: bool,
    /// On an NPU, also collect a file for each operator and shape
    #[arg(long)]
    dump_args: bool,
    /// Copy the project to this ssh host, and run there
    #[arg(long, value_name = "HOST")]
    remote: Option<String>,
    /// With --remote, copy more than 1 GB without asking
    #[arg(short, long)]
    yes: bool,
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
    /// The Python to run [default: the one that made the recording, else the environment's]
    #[arg(long, value_name = "EXE")]
    python: Option<PathBuf>,
    /// Copy the project to this ssh host, and run there
    #[arg(long, value_name = "HOST")]
    remote: Option<String>,
    /// With --remote, copy more than 1 GB without asking
    #[arg(short, long)]
    yes: bool,
    /// Keep a copy of the script that is run
    #[arg(long, value_name = "FILE")]
    save_script: Option<PathBuf>,
    #[arg(long, default_value = "text")]
    format: Format,
}

/// Runs `job` so that Ctrl-C cancels it, and it can clean up here and on the other machine.
pub(crate) fn with_console<T>(
    echo: &dyn Fn(Stream, &str),
    job: impl FnOnce(Console<'_>) -> T,
) -> T {
    job(Console {
        monitor: &interruptible(),
        echo,
        note: &|note| eprint_labelled("note", note),
        ask_to_copy: &consent::ask,
        is_interactive: io::stdin().is_terminal(),
    })
}

fn with_answer(console: Console<'_>, is_yes: bool) -> Console<'_> {
    if is_yes {
        Console {
            ask_to_copy: &consent::agree,
            ..console
        }
    } else {
        console
    }
}

pub(crate) fn record(args: RecordArgs) -> Result<Exit, Failure> {
    let project = Project::around(&[], Settings::default())?;
    project
        .settings
        .complaints()
        .iter()
        .for_each(|complaint| eprint_labelled("warning", complaint));
    let options = RecordOptions {
        out: args.out,
        n_steps: args.steps,
        n_warm_up_steps: args.warm_up,
        step_by: args.step_by,
        keeps_running: args.keep_running,
        dumps_arguments: args.dump_args,
        remote: args.remote,
        ..RecordOptions::new(args.command, absolute(Path::new(".")))
    };
    // Standard output is for the recording's path.
    let has_echoed = std::cell::Cell::new(false);
    let echo = |_, line: &str| has_echoed.set(io::stderr().write_all(line.as_bytes()).is_ok());
    let recorded = with_console(&echo, |console| {
        hotfuse_experiment::record(&project, &options, with_answer(console, args.yes))
    })
    .map_err(|mut error| {
        if has_echoed.get() {
            error.output.clear();
        }
        error
    })?;
    recorded
        .warnings
        .iter()
        .for_each(|warning| eprint_labelled("warning", warning));
    let manifest = &recorded.manifest;
    let processes = &recorded.manifest.processes;
    if let Some(first) = processes.first() {
        let kind = if first.step_by == Some(hotfuse_workspace::StepBy::Optimizer) {
            "optimizer step"
        } else {
            "forward call"
        };
        let steps = counted(first.steps as usize, kind, &format!("{kind}s"));
        eprint_labelled(
            "note",
            format!(
                "recorded {steps} on {}, in {}",
                first.device,
                counted(processes.len(), "process", "processes")
            ),
        );
    }
    let folder = manifest
        .folder
        .strip_prefix(&options.working_folder)
        .unwrap_or(&manifest.folder);
    print_exact(&format!("{}\n", folder.display()))?;
    Ok(Exit::Done)
}

pub(crate) fn verify(args: VerifyArgs) -> Result<Exit, Failure> {
    let workspace = ProjectFiles::open(
        &args.inputs.paths,
        Settings {
            select: args.select,
            ..args.inputs.settings()
        },
        &Terminal,
    )?;
    let profiled = workspace.load_whole_profile(&Terminal)?;
    let checker = workspace.project.checker(Some(&profiled.run));
    let mut candidates = Vec::new();
    for path in workspace.files.iter().chain(&profiled.followed) {
        let module = Module::parse(Source::read(path)?.text);
        let location = absolute(path);
        let measured = profiled.placed.measured(&profiled.run, &location);
        candidates.extend(Candidate::all_in(
            path,
            &checker.file(Some(&location), Some(&measured)),
            &module,
            |finding| finding.cost.is_some() || !profiled.followed.contains(path),
        ));
    }
    let options = VerifyOptions {
        target: checker.platform.target,
        python: args.python,
        remote: args.remote,
        script: args.save_script,
    };
    if !candidates.is_empty() {
        eprint_labelled(
            "note",
            format!("checking {}", counted(candidates.len(), "fix", "fixes")),
        );
    }
    let (outcomes, warning) = with_console(&|_, _| {}, |console| {
        let console = with_answer(console, args.yes);
        let verify = || {
            hotfuse_experiment::verify(
                &workspace.project,
                &profiled.run,
                candidates,
                &options,
                console,
            )
        };
        // A bar would draw over ssh's question for a password.
        if options.remote.is_some() {
            verify()
        } else {
            with_progress("verifying", console.monitor, verify)
        }
    })?;
    warning.iter().for_each(|error| {
        eprint_labelled(
            "warning",
            format!("{error}; `check` will not know these results"),
        )
    });
    print_exact(&match args.format {
        Format::Json => json_document(
            &json!({ "results": outcomes.iter().map(|outcome| outcome.json()).collect::<Value>() }),
        ),
        Format::Text => verify_text(&outcomes, options.target.as_str()),
    })?;
    let has_failed = outcomes
        .iter()
        .any(|outcome| outcome.status == Status::Failed);
    Ok(if has_failed {
        Exit::FindingsRemain
    } else {
        Exit::Done
    })
}

fn verify_text(outcomes: &[hotfuse_experiment::Outcome], target: &str) -> String {
    let paragraphs = outcomes.iter().map(|outcome| {
        let Candidate {
            path,
            line,
            rule,
            title,
            ..
        } = &outcome.candidate;
        let lines = [outcome.verdict()].into_iter().chain(outcome.details());
        let head = printable(&format!("{}:{line}: {rule}: {title}", path.display()));
        format!(
            "{head}\n{}\n",
            lines
                .map(|line| format!("  {}\n", printable(&line)))
                .format("")
        )
    });
    let tally = hotfuse_experiment::Outcome::tally(outcomes);
    let separator = if tally.is_empty() { "" } else { ": " };
    format!(
        "{}{} (target: {target}){separator}{tally}.\n",
        paragraphs.format(""),
        counted(outcomes.len(), "fix", "fixes")
    )
}

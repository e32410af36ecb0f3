//! The command line.

use std::path::PathBuf;

use clap::{Parser, Subcommand, ValueEnum};
use hotfuse_engine::check::Mode;
use hotfuse_engine::{Gauge, Kernels, Settings, Target};

/// Shows what each PyTorch expression cost, and rewrites slow chains into fused operators.
#[derive(Parser)]
#[command(name = "hotfuse", version)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Try the fixes on your own script, and keep those that make it faster or smaller
    Tune(crate::tune::TuneArgs),
    /// Run the language server on standard input and output
    Server,
    /// Report code that has a faster form, and fix it
    Check(CheckArgs),
    /// Rank the source's expressions by what they cost in a profile
    Hotspots(HotspotsArgs),
    /// Profile a few steps of an unmodified script
    Record(crate::experiment::RecordArgs),
    /// Keep the profile of a notebook's cell; `hotfuse.record()` calls this
    #[command(hide = true)]
    KeepCell,
    /// Run each fix's old and new code on your device: compare results, time and memory
    Verify(crate::experiment::VerifyArgs),
    /// Show what changed between two profiles
    Compare(CompareArgs),
    /// List the runs of kernels that are worth fusing, as CSV
    Sequences(Inputs),
    /// Write one file for each operator type and shape, for the operator's owner
    Shapes(ShapesArgs),
    /// Tune an ONNX model, and report what each pass did
    Onnx(crate::onnx::OnnxArgs),
    /// List the rules, or show one rule's page
    Rules(RulesArgs),
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(clap::Args)]
pub(crate) struct CheckArgs {
    #[command(flatten)]
    pub(crate) inputs: Inputs,
    #[command(flatten)]
    rules: RuleChoice,
    /// Apply the safe fixes
    #[arg(long)]
    pub(crate) fix: bool,
    /// Like --fix, but write the fixed functions of installed packages to hotfuse_patches.py
    #[arg(long, conflicts_with = "diff")]
    pub(crate) patch: bool,
    /// With --fix, --patch or --diff, include fixes that rest on a stated, unproved condition
    #[arg(long)]
    pub(crate) unsafe_fixes: bool,
    /// Show what --fix would change, and write nothing
    #[arg(long)]
    pub(crate) diff: bool,
    #[arg(long, default_value = "text")]
    pub(crate) format: CheckFormat,
}

#[derive(clap::Args)]
pub(crate) struct RuleChoice {
    /// Run only these rules
    #[arg(long, value_name = "RULE,..", value_delimiter = ',')]
    select: Option<Vec<String>>,
    /// Do not run these rules
    #[arg(long, value_name = "RULE,..", value_delimiter = ',')]
    ignore: Option<Vec<String>>,
    /// What fuses a chain: compile or triton [default: triton for Ascend, else compile]
    #[arg(long, value_name = "KIND")]
    kernels: Option<Kernels>,
}

#[derive(clap::Args)]
pub(crate) struct HotspotsArgs {
    #[command(flatten)]
    pub(crate) inputs: Inputs,
    /// What to rank by [default: time]
    #[arg(long)]
    by: Option<GaugeArg>,
    /// How many rows each table of the text report has
    #[arg(long, value_name = "N", default_value_t = 15)]
    pub(crate) top: usize,
    #[arg(long, default_value = "text")]
    pub(crate) format: PageFormat,
}

#[derive(clap::Args)]
pub(crate) struct CompareArgs {
    /// The earlier profile [default: the second newest]
    pub(crate) before: Option<PathBuf>,
    /// The later profile [default: the newest]
    pub(crate) after: Option<PathBuf>,
    /// Python files, or folders to search for them [default: this folder, and the installed code
    /// that ran]
    pub(crate) paths: Vec<PathBuf>,
    /// The rank to compare [default: the first that both have]
    #[arg(long, value_name = "N")]
    pub(crate) rank: Option<u32>,
    /// Exit with 1 if step time or compute time rose by more than this, and by more than its noise
    #[arg(long, value_name = "PERCENT", value_parser = percentage, allow_negative_numbers = true)]
    pub(crate) fail_above: Option<f64>,
    /// How many rows each table of the text report has
    #[arg(long, value_name = "N", default_value_t = 15)]
    pub(crate) top: usize,
    #[arg(long, default_value = "text")]
    pub(crate) format: PageFormat,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    match text.trim_end_matches('%').parse::<f64>() {
        Ok(percent) if percent.is_finite() => Ok(percent),
        _ => Err("not a number"),
    }
}

#[derive(clap::Args)]
pub(crate) struct ShapesArgs {
    #[command(flatten)]
    pub(crate) choice: ProfileChoice,
    /// The folder to write to
    #[arg(long, value_name = "DIR")]
    pub(crate) out: PathBuf,
}

#[derive(clap::Args)]
pub(crate) struct RulesArgs {
    /// The rule whose page to show
    pub(crate) rule: Option<String>,
    #[arg(long, default_value = "text")]
    pub(crate) format: Format,
}

#[derive(clap::Args)]
pub(crate) struct Inputs {
    /// Python files, or folders to search for them [default: this folder, and the installed code
    /// that ran]
    pub(crate) paths: Vec<PathBuf>,
    #[command(flatten)]
    choice: ProfileChoice,
    /// What fixes are for: ascend, cuda or cpu [default: the profile's device]
    #[arg(long)]
    target: Option<Target>,
}

#[derive(clap::Args)]
pub(crate) struct ProfileChoice {
    /// A trace, a kernel table, or any folder level of a profile
    #[arg(long, value_name = "PATH")]
    profile: Option<PathBuf>,
    /// The rank to read [default: the slowest]
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// The step to read [default: all]
    #[arg(long, value_name = "N")]
    step: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum CheckFormat {
    Text,
    Json,
    /// SARIF 2.1, for code scanning
    Sarif,
    /// Annotations for GitHub Actions
    Github,
}

#[derive(Clone, Copy, ValueEnum)]
enum GaugeArg {
    Time,
    Memory,
}

/// The formats of a report that can also be a web page.
#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum PageFormat {
    Text,
    Json,
    Html,
}

impl ProfileChoice {
    pub(crate) fn settings(&self) -> Settings {
        Settings {
            profile: self.profile.clone(),
            rank: self.rank,
            step: self.step,
            ..Settings::default()
        }
    }
}

impl Inputs {
    pub(crate) fn settings(&self) -> Settings {
        Settings {
            target: self.target,
            ..self.choice.settings()
        }
    }
}

impl HotspotsArgs {
    pub(crate) fn settings(&self) -> Settings {
        let hotspots_by = self.by.map(|by| match by {
            GaugeArg::Time => Gauge::Time,
            GaugeArg::Memory => Gauge::Memory,
        });
        Settings {
            hotspots_by,
            ..self.inputs.settings()
        }
    }
}

impl CheckArgs {
    pub(crate) fn mode(&self) -> Mode {
        if self.patch {
            Mode::Patch
        } else if self.diff {
            Mode::Diff
        } else if self.fix {
            Mode::Fix
        } else {
            Mode::Report
        }
    }

    pub(crate) fn settings(&self) -> Settings {
        let flags = Settings {
            unsafe_fixes: self.unsafe_fixes.then_some(true),
            ..self.inputs.settings()
        };
        self.rules.added_to(flags)
    }
}

impl RuleChoice {
    pub(crate) fn added_to(&self, flags: Settings) -> Settings {
        let ids = |names: &Vec<String>| names.iter().map(|name| name.trim().to_owned()).collect();
        Settings {
            select: self.select.as_ref().map(ids),
            ignore: self.ignore.as_ref().map(ids),
            kernels: self.kernels,
            ..flags
        }
    }
}

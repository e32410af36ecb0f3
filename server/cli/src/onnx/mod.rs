//! `hotfuse onnx`.

mod remote;

use std::path::PathBuf;

use clap::ValueEnum;
use hotfuse_engine::onnx::{DEFAULT_LEVEL, Destination, ModelFile, TuneOptions, TuningReport};
use hotfuse_engine::{Settings, Target};
use hotfuse_report::onnx::{
    advisor_json, difference_remedy, html, json, text, verification_sentence,
};

use crate::Exit;
use crate::output::{Failure, eprint_labelled, print_exact};
use crate::terminal::interruptible;

#[derive(clap::Args)]
pub(crate) struct OnnxArgs {
    /// The model, which is never overwritten
    model: PathBuf,
    /// What to tune for: ascend, cuda or cpu [default: the profile's device]
    #[arg(long)]
    target: Option<Target>,
    /// Run the passes up to this level
    #[arg(long, value_name = "0-4", default_value_t = DEFAULT_LEVEL, value_parser = clap::value_parser!(u8).range(0..=4))]
    opt_level: u8,
    /// Run these passes too
    #[arg(long, value_name = "PASS,..", value_delimiter = ',')]
    select: Vec<String>,
    /// Do not run these passes
    #[arg(long, value_name = "PASS,..", value_delimiter = ',')]
    ignore: Vec<String>,
    /// Also run the knowledges that MindStudio's ecosystem.json lists, except lossy ones
    #[arg(long, value_name = "FILE")]
    knowledge_base: Option<PathBuf>,
    /// Raise the opset, so that more can fuse
    #[arg(long, value_name = "N")]
    opset: Option<i64>,
    /// An onnxruntime or msprof profile of the model, to rank the passes by
    #[arg(long, value_name = "PATH")]
    profile: Option<PathBuf>,
    /// Compare the outputs under onnxruntime, and write nothing if they differ
    #[arg(long)]
    verify: bool,
    /// The Python whose onnxruntime verifies [default: the project's]
    #[arg(long, value_name = "EXE", requires = "verify")]
    python: Option<PathBuf>,
    /// Run the hotfuse on this ssh host; every path is then one there
    #[arg(long, value_name = "HOST")]
    remote: Option<String>,
    /// Where to write the tuned model [default: a dry run]
    #[arg(short, long, value_name = "OUT.onnx")]
    output: Option<PathBuf>,
    #[arg(long, default_value = "text")]
    format: OnnxFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum OnnxFormat {
    Text,
    Json,
    /// One page that draws each pass's changes
    Html,
    /// The tuned graph, for Graphviz
    Dot,
    /// The results that MindStudio's advisor would write
    Advisor,
}

pub(crate) fn run(args: OnnxArgs) -> Result<Exit, Failure> {
    if let Some(host) = &args.remote {
        return remote::run(host, &args);
    }
    let overrides = Settings {
        target: args.target,
        environment: args.python,
        ..Settings::default()
    };
    let options = TuneOptions {
        level: args.opt_level,
        select: args.select,
        ignore: args.ignore,
        knowledge_base: args.knowledge_base,
        opset: args.opset,
        profile: args.profile,
        verifies: args.verify,
        destination: args.output.map_or(Destination::Nowhere, Destination::At),
    };
    let report = ModelFile::open(args.model, overrides)?.tune(&options, &interruptible())?;
    for warning in &report.warnings {
        eprint_labelled("warning", warning);
    }
    print_exact(&formatted(&report, args.format))?;

    let verification = &report.verification;
    let sentence = verification_sentence(verification);
    if verification.difference().is_some() {
        eprint_labelled("error", format!("{sentence} Nothing was written."));
        eprint_labelled("  help", difference_remedy(verification, options.level));
        return Ok(Exit::FindingsRemain);
    }
    if options.verifies && !report.verified {
        eprint_labelled("warning", sentence);
    }
    Ok(Exit::Done)
}

fn formatted(report: &TuningReport, format: OnnxFormat) -> String {
    match format {
        OnnxFormat::Text => text(report, &std::env::current_dir().unwrap_or_default()),
        OnnxFormat::Json => json(report),
        OnnxFormat::Html => html(report),
        OnnxFormat::Dot => report.dot(),
        OnnxFormat::Advisor => advisor_json(report),
    }
}

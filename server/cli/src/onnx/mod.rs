//! `hotfuse onnx`.

mod html;
mod remote;
mod text;

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use hotfuse_workspace::onnx::graph::{Choice, Origin};
use hotfuse_workspace::onnx::{Item, NodeCosts, Request, Tuning, Verification};
use hotfuse_workspace::rules::Target;
use hotfuse_workspace::{Project, Settings};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::Exit;
use crate::output::{Failure, eprint_labelled, print_exact};
use crate::terminal::interruptible;

const N_DEAREST: usize = 5;

#[derive(clap::Args)]
pub(crate) struct OnnxArgs {
    /// The model, which is never overwritten
    model: PathBuf,
    /// What to tune for: ascend, cuda or cpu [default: the profile's device]
    #[arg(long)]
    target: Option<Target>,
    /// Run the passes up to this level
    #[arg(long, value_name = "0-4", default_value_t = Choice::DEFAULT_LEVEL, value_parser = clap::value_parser!(u8).range(0..=4))]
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

struct Report<'a> {
    tuning: &'a Tuning,
    verification: Verification,
    written: Option<&'a Path>,
}

pub(crate) fn run(args: OnnxArgs) -> Result<Exit, Failure> {
    if let Some(host) = &args.remote {
        return remote::run(host, &args);
    }
    let OnnxArgs {
        model,
        select,
        ignore,
        knowledge_base,
        opset,
        profile,
        ..
    } = args;
    let project = Project::around(
        std::slice::from_ref(&model),
        Settings {
            target: args.target,
            environment: args.python,
            ..Settings::default()
        },
    )?;
    let request = Request {
        model,
        level: args.opt_level,
        select,
        ignore,
        knowledge_base,
        opset,
        profile,
    };
    let monitor = &interruptible();
    let out = args.output.as_deref();
    let tuning = &Tuning::run(&project, &request, monitor)?;
    let verification = if args.verify {
        tuning.verify(&project, out, monitor)?
    } else {
        out.map_or(Ok(()), |out| tuning.write(out, monitor))?;
        Verification::NotVerified {
            reason: "--verify was not given".to_owned(),
        }
    };
    tuning
        .warnings
        .iter()
        .for_each(|warning| eprint_labelled("warning", warning));

    let report = Report {
        tuning,
        written: out.filter(|_| !verification.differs()),
        verification,
    };
    print_exact(&match args.format {
        OnnxFormat::Text => text::report(&report),
        OnnxFormat::Json => format!("{:#}\n", report.json()),
        OnnxFormat::Html => html::page(&report),
        OnnxFormat::Dot => tuning.after.sketch(&tuning.changed_origins()).dot(),
        OnnxFormat::Advisor => format!("{:#}\n", tuning.advisor_results(report.written)),
    })?;
    match &report.verification {
        Verification::Different { .. } => {
            eprint_labelled(
                "error",
                format!("{} Nothing was written.", report.verification.sentence()),
            );
            let lossy = tuning.lossy_passes().join(", ");
            let remedy = if !lossy.is_empty() {
                format!("that is expected of {lossy}; leave out --verify to accept it")
            } else if args.opt_level > Choice::DEFAULT_LEVEL {
                "this level rounds differently, which a model may amplify; try --opt-level 2, or --ignore"
                    .to_owned()
            } else {
                "find the pass with --ignore, and report it".to_owned()
            };
            eprint_labelled("  help", remedy);
            return Ok(Exit::FindingsRemain);
        }
        Verification::NotVerified { .. } if args.verify => {
            eprint_labelled("warning", report.verification.sentence())
        }
        _ => {}
    }
    Ok(Exit::Done)
}

impl Report<'_> {
    /// The passes that found something, dearest first if there is a profile.
    fn findings(&self) -> Vec<&Item> {
        self.tuning
            .ranked()
            .filter(|item| !item.changes.is_empty())
            .collect()
    }

    /// The time, the share, the operators and the names of the dearest kernels' nodes.
    fn dearest(&self) -> Vec<[String; 4]> {
        let Some(costs) = &self.tuning.costs else {
            return Vec::new();
        };
        let row = |(origins, time): &(Vec<usize>, f64)| {
            let nodes = origins
                .iter()
                .map(|&origin| &self.tuning.before.origins()[origin]);
            let share = format!(
                "{:.1}%",
                100.0 * time / costs.total_us.max(f64::MIN_POSITIVE)
            );
            [
                micros(*time),
                share,
                nodes.clone().map(|node| &node.op).join(", "),
                nodes.map(Origin::label).join(", "),
            ]
        };
        costs.kernels.iter().take(N_DEAREST).map(row).collect()
    }

    fn others(&self) -> impl Iterator<Item = &Item> {
        self.tuning
            .items
            .iter()
            .filter(|item| item.changes.is_empty())
            .sorted_by_key(|item| item.pass.level.unwrap_or(u8::MAX))
    }

    fn overview(&self) -> Vec<String> {
        let Tuning {
            before,
            after,
            target,
            costs,
            ..
        } = self.tuning;
        let raised = if after.opset() == before.opset() {
            String::new()
        } else {
            format!(" raised to {}", after.opset())
        };
        let nodes = format!(
            "{} nodes before, {} after (Constants not counted). Target {}, opset {}{raised}.",
            before.n_nodes(),
            after.n_nodes(),
            target_name(*target),
            before.opset()
        );
        let cost = costs.as_ref().map(|costs| {
            let total = costs.total_us;
            let unplaced = costs.unplaced_us;
            format!("The profile has {total:.0} µs {}, of which {unplaced:.0} µs is on no node. A pass's cost is that of the nodes it touches, not its gain.", costs.period)
        });
        [nodes]
            .into_iter()
            .chain(cost)
            .chain([self.verification.sentence()])
            .collect()
    }

    fn json(&self) -> Value {
        let Tuning {
            before,
            after,
            costs,
            ..
        } = self.tuning;
        let labels = |origins: &[usize]| {
            origins
                .iter()
                .map(|&origin| before.origins()[origin].label())
                .collect_vec()
        };
        let profile = |costs: &NodeCosts| {
            let kernel = |(origins, time): &(Vec<usize>, f64)| json!({ "nodes": labels(origins), "time_us": time });
            let kernels = costs.kernels.iter().map(kernel).collect_vec();
            json!({ "total_us": costs.total_us, "unplaced_us": costs.unplaced_us, "kernels": kernels })
        };
        let pass = |item: &Item| {
            json!({
                "name": item.pass.name,
                "level": item.pass.level,
                "ran": item.ran,
                "reason": item.reason,
                "matches": item.changes.len(),
                "summary": item.pass.summary,
                "lossy": item.pass.is_lossy,
                "knowledge": item.pass.knowledge.map(|(_, name)| name),
                "cost_us": item.cost_us,
                "nodes": labels(&item.origins()),
                "nodes_removed": item.turnover().0,
                "nodes_added": item.turnover().1,
                "sources": item.sources.iter().map(|source| json!({ "path": source.path.to_string_lossy(), "line": source.line })).collect_vec(),
            })
        };
        json!({
            "nodes_before": before.n_nodes(),
            "nodes_after": after.n_nodes(),
            "opset_before": before.opset(),
            "opset_after": after.opset(),
            "target": target_name(self.tuning.target),
            "output": self.written.map(Path::to_string_lossy),
            "verified": matches!(self.verification, Verification::Equal { .. }),
            "verification": self.verification.sentence(),
            "sizes": self.verification.trials(),
            "profile": costs.as_ref().map(profile),
            "passes": self.tuning.items.iter().map(pass).collect_vec(),
        })
    }
}

fn level(item: &Item) -> String {
    item.pass
        .level
        .map_or("-".to_owned(), |level| level.to_string())
}

/// What a pass did to the number of nodes.
fn balance(item: &Item) -> String {
    match item.turnover() {
        (n_removed, n_added) if n_removed == n_added => "0".to_owned(),
        (n_removed, n_added) => format!("{:+}", n_added as i64 - n_removed as i64),
    }
}

fn micros(time: f64) -> String {
    format!("{time:.0} µs")
}

fn status(item: &Item) -> String {
    format!(
        "{}: {}",
        if item.ran { "ran" } else { "skipped" },
        item.reason
    )
}

fn target_name(target: Target) -> String {
    format!("{target:?}").to_lowercase()
}

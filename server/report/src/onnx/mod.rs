//! The reports on the tuning of an ONNX model.

mod advisor;
mod html;
mod text;
mod verification;

use std::path::Path;

use hotfuse_engine::onnx::{
    KernelCost, LineNote, NodeCosts, OnnxPassResult, OnnxResult, PassReport, TimeBasis,
    TuningReport,
};
use serde::Serialize;

pub use self::advisor::advisor_json;
pub use self::html::html;
pub use self::text::text;
pub use self::verification::{difference_remedy, verification_sentence};
use crate::{json_document, printable};

/// The report as JSON, with an added field that describes the verification in words.
pub fn json(report: &TuningReport) -> String {
    #[derive(Serialize)]
    struct Json<'a> {
        #[serde(flatten)]
        report: &'a TuningReport,
        verification: String,
    }
    let verification = verification_sentence(&report.verification);
    json_document(&Json {
        report,
        verification,
    })
}

/// What an editor shows after a model has been written.
pub fn editor_result(report: &TuningReport) -> OnnxResult {
    let passes = report
        .passes
        .iter()
        .filter(|pass| pass.ran)
        .map(|pass| OnnxPassResult {
            name: pass.name.to_owned(),
            matches: pass.matches,
        })
        .collect();
    OnnxResult {
        path: report.output.clone().unwrap_or_default(),
        nodes_before: report.nodes_before,
        nodes_after: report.nodes_after,
        verification: verification_sentence(&report.verification),
        passes,
    }
}

/// The diagnostic on a line of Python that made nodes of `model`.
pub fn note_message(model: &Path, note: &LineNote) -> String {
    format!("{} can be tuned here: {}", file_name(model), note.summary)
}

/// Pages get shared, so files are named without the folders of the user's machine.
fn file_name(path: &Path) -> String {
    printable(&path.file_name().unwrap_or_default().to_string_lossy())
}

/// The sentences that sum up the text report and the page.
fn overview(report: &TuningReport) -> Vec<String> {
    let mut opset = report.opset_before.to_string();
    if report.opset_after != report.opset_before {
        opset += &format!(" raised to {}", report.opset_after);
    }
    let mut sentences = vec![format!(
        "{} nodes before, {} after (Constants not counted). Target {}, opset {opset}.",
        report.nodes_before, report.nodes_after, report.target
    )];
    if let Some(costs) = &report.profile {
        let basis = match costs.basis {
            TimeBasis::PerRun => "per run",
            TimeBasis::WholeProfile => "in the whole profile",
        };
        sentences.push(format!(
            "The profile has {} {basis}, of which {} is on no node. \
             A pass's cost is that of the nodes it touches, not its gain.",
            micros(costs.total_us),
            micros(costs.unplaced_us)
        ));
    }
    sentences.push(verification_sentence(&report.verification));
    sentences
}

/// The cells of each expensive kernel: its time, its share, its operators and its nodes.
fn kernel_rows(report: &TuningReport) -> Vec<[String; 4]> {
    let Some(costs) = &report.profile else {
        return Vec::new();
    };
    costs
        .most_expensive()
        .map(|kernel| kernel_row(kernel, costs))
        .collect()
}

fn kernel_row(kernel: &KernelCost, costs: &NodeCosts) -> [String; 4] {
    let percent = 100.0 * kernel.time_us / costs.total_us.max(f64::MIN_POSITIVE);
    [
        micros(kernel.time_us),
        format!("{percent:.1}%"),
        kernel.operators.join(", "),
        kernel.nodes.join(", "),
    ]
}

fn level(pass: &PassReport) -> String {
    pass.level.map_or("-".to_owned(), |level| level.to_string())
}

/// By how much a pass changed the number of nodes.
fn node_balance(pass: &PassReport) -> String {
    match pass.nodes_added as i64 - pass.nodes_removed as i64 {
        0 => "0".to_owned(),
        balance => format!("{balance:+}"),
    }
}

fn cost(pass: &PassReport) -> String {
    pass.cost_us.map(micros).unwrap_or_default()
}

fn status(pass: &PassReport) -> String {
    let verb = if pass.ran { "ran" } else { "skipped" };
    format!("{verb}: {}", pass.reason)
}

fn micros(time: f64) -> String {
    format!("{time:.0} µs")
}

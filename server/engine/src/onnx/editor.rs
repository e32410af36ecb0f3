//! The two commands of editors: list what can be tuned in a model, and tune it.

use std::path::{Path, PathBuf};

use hotfuse_onnx::PassResult;
use hotfuse_profile::Monitor;
use hotfuse_workspace::{Error, absolute};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::onnx::report::{pass_reports, path_text};
use crate::onnx::sources::SourceLine;
use crate::onnx::{
    Destination, ModelFile, NodeCosts, OnnxSource, OutputComparison, PassReport, TuneOptions,
    TuningReport, Verification, Watching, in_file,
};

#[derive(Deserialize, TS)]
pub struct OnnxItemsArgs {
    /// The profile to rank by, absolute or relative to the project's root.
    #[ts(optional)]
    pub profile: Option<PathBuf>,
}

/// These mean what they do on the command line, at the default level.
#[derive(Deserialize, TS)]
pub struct TuneOnnxArgs {
    #[ts(optional, as = "Option<Vec<String>>")]
    select: Option<PassNames>,
    #[ts(optional, as = "Option<Vec<String>>")]
    ignore: Option<PassNames>,
    #[ts(optional)]
    opset: Option<i64>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "`select` and `ignore` must be lists of pass ids"
)]
enum PassNames {
    List(Vec<String>),
    /// Lua does not distinguish an empty list from an empty object.
    EmptyTable {},
}

/// What can be tuned in a model.
#[derive(Serialize, TS)]
pub struct OnnxModel {
    pub nodes: usize,
    pub opset: i64,
    pub target: String,
    pub profile: Option<OnnxProfile>,
    pub warnings: Vec<String>,
    /// Every pass for the target, the most expensive first.
    pub items: Vec<OnnxItem>,
    #[serde(skip)]
    pub notes: Vec<LineNote>,
}

#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct OnnxProfile {
    pub path: String,
    pub total_us: f64,
    pub unplaced_us: f64,
}

/// What one pass would change.
#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct OnnxItem {
    pub id: String,
    pub summary: String,
    pub level: Option<u8>,
    pub matches: usize,
    /// Each kind of change with its count, such as `In 16 places: 2 Slice → Slice`.
    pub changes: Vec<String>,
    pub is_lossy: bool,
    /// Whether the pass runs at the default level.
    pub is_default: bool,
    /// The opset that the pass needs, if the model's is too old.
    pub needs_opset: Option<i64>,
    /// Why the pass could not be tried.
    pub why_unchecked: Option<String>,
    pub cost_us: Option<f64>,
    /// One change before and after, as SVG.
    pub drawing: Option<String>,
    pub sources: Vec<OnnxSource>,
}

/// A model that has been tuned and written.
#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct OnnxResult {
    pub path: String,
    pub nodes_before: usize,
    pub nodes_after: usize,
    /// The outcome of comparing the outputs, in sentences.
    pub verification: String,
    /// The passes that ran.
    pub passes: Vec<OnnxPassResult>,
}

#[derive(Serialize, TS)]
pub struct OnnxPassResult {
    pub name: String,
    pub matches: usize,
}

/// A line of Python whose nodes a pass can tune.
pub struct LineNote {
    pub pass: &'static str,
    pub summary: &'static str,
    source: SourceLine,
}

impl ModelFile {
    /// Tries every pass for the target, and writes nothing.
    pub fn list_items(
        &self,
        args: OnnxItemsArgs,
        monitor: &Monitor,
    ) -> Result<OnnxModel, crate::Error> {
        let options = TuneOptions {
            profile: args.profile.map(|profile| self.project.root.join(profile)),
            ..TuneOptions::default()
        };
        let mut tuned = self.tune_in_memory(&options, monitor)?;
        tuned
            .tuning
            .survey(&Watching(monitor))
            .map_err(in_file(&self.path))?;
        let model = &tuned.tuning.before;
        if tuned.costs.is_none() {
            tuned.costs = NodeCosts::find(&self.path, model, &self.project, monitor);
        }

        let passes = pass_reports(self, &tuned);
        let items = passes
            .iter()
            .zip(&tuned.tuning.results)
            .sorted_by(|(a, _), (b, _)| a.rank(b))
            .map(|(pass, result)| OnnxItem::new(pass, result, model.opset()))
            .collect();
        Ok(OnnxModel {
            nodes: model.n_nodes(),
            opset: model.opset(),
            target: tuned.target.as_str().to_owned(),
            profile: tuned.costs.map(|costs| OnnxProfile {
                path: path_text(&costs.path),
                total_us: costs.total_us,
                unplaced_us: costs.unplaced_us,
            }),
            warnings: tuned.warnings,
            items,
            notes: line_notes(&passes),
        })
    }

    /// Tunes and verifies the model, and writes the result beside it. Fails if nothing is written.
    pub fn tune_beside(
        &self,
        args: TuneOnnxArgs,
        monitor: &Monitor,
    ) -> Result<TuningReport, crate::Error> {
        let options = TuneOptions {
            select: names(args.select),
            ignore: names(args.ignore),
            opset: args.opset,
            verifies: true,
            destination: Destination::BesideModel,
            ..TuneOptions::default()
        };
        let report = self.tune(&options, monitor)?;
        if report.output.is_some() {
            return Ok(report);
        }
        let reason = match &report.verification {
            Verification::DiffersAfterLossyPasses {
                without: OutputComparison::Different { reason },
                ..
            } => reason.as_str(),
            verification => verification.difference().unwrap_or_default(),
        };
        Err(Error::new(
            &self.path,
            format!("the tuned model differs, so nothing was written: {reason}"),
            "untick passes to find the one at fault, and report it",
        )
        .into())
    }
}

impl OnnxItem {
    fn new(pass: &PassReport, result: &PassResult, opset: i64) -> Self {
        Self {
            id: pass.name.to_owned(),
            summary: pass.summary.to_owned(),
            level: pass.level,
            matches: pass.matches,
            changes: pass.kinds.iter().map(|kind| kind.caption.clone()).collect(),
            is_lossy: pass.lossy,
            is_default: pass.ran,
            needs_opset: Some(result.pass.min_opset).filter(|&needed| needed > opset),
            why_unchecked: result.why_unchecked.clone(),
            cost_us: pass.cost_us,
            drawing: pass.kinds.iter().find_map(|kind| kind.drawing.clone()),
            sources: pass.sources.clone(),
        }
    }
}

/// The notes about the file at `path`, each with its line in the current `text`, counted from 1.
/// A note whose line has been rewritten is left out.
pub fn notes_in_file<'a>(
    notes: &'a [LineNote],
    path: &Path,
    text: &str,
) -> Vec<(usize, &'a LineNote)> {
    let path = absolute(path);
    notes
        .iter()
        .filter(|note| note.source.path == path)
        .filter_map(|note| Some((note.source.line_in(text)?, note)))
        .collect()
}

/// A note for each line of Python that a pass can tune. Passes of level 0 get no notes, because
/// they only tidy up after the exporter. Lossy passes get none either, because hotfuse does not
/// recommend them.
fn line_notes(passes: &[PassReport]) -> Vec<LineNote> {
    let mut notes = Vec::new();
    for pass in passes
        .iter()
        .filter(|pass| pass.level != Some(0) && !pass.lossy)
    {
        notes.extend(pass.lines.iter().map(|source| LineNote {
            pass: pass.name,
            summary: pass.summary,
            source: source.clone(),
        }));
    }
    notes
}

fn names(list: Option<PassNames>) -> Vec<String> {
    match list {
        Some(PassNames::List(names)) => names,
        Some(PassNames::EmptyTable {}) | None => Vec::new(),
    }
}

//! The result of tuning a model, as data.

use std::path::{Path, PathBuf};

use hotfuse_experiment::onnx::{OutputComparison, SizeTrial};
use hotfuse_onnx::{Change, Model, Pass, PassResult, Tuning};
use itertools::Itertools;
use serde::Serialize;
use ts_rs::TS;

use crate::onnx::sources::{SourceFinder, SourceLine};
use crate::onnx::write::Delivery;
use crate::onnx::{ModelFile, NodeCosts, Tuned, Verification};

/// The most nodes that a drawing may have. A browser is too slow to show a larger drawing.
const MAX_DRAWN_NODES: usize = 10_000;

/// The result of tuning a model. The serialised fields make up the output of
/// `hotfuse onnx --format json`.
#[derive(Serialize)]
pub struct TuningReport {
    pub nodes_before: usize,
    pub nodes_after: usize,
    pub opset_before: i64,
    pub opset_after: i64,
    pub target: String,
    /// The file that was written, if any.
    pub output: Option<String>,
    /// Whether the outputs were compared and found equal.
    pub verified: bool,
    /// The input sizes that a successful comparison tried.
    pub sizes: Vec<SizeTrial>,
    pub profile: Option<NodeCosts>,
    /// Every pass, in the order in which passes run.
    pub passes: Vec<PassReport>,
    #[serde(skip)]
    pub model: PathBuf,
    #[serde(skip)]
    pub verification: Verification,
    #[serde(skip)]
    pub warnings: Vec<String>,
    #[serde(skip)]
    tuning: Tuning,
    /// The passes that [`Self::advice`] is about.
    #[serde(skip)]
    knowledges: Vec<&'static Pass>,
}

#[derive(Serialize)]
pub struct PassReport {
    pub name: &'static str,
    pub level: Option<u8>,
    pub ran: bool,
    /// Why the pass ran, or why it did not.
    pub reason: String,
    pub matches: usize,
    pub summary: &'static str,
    pub lossy: bool,
    /// The pass's name in Ascend's auto-optimizer.
    pub knowledge: Option<&'static str>,
    /// The time of the nodes that the pass touches. This is not an estimate of its gain.
    pub cost_us: Option<f64>,
    /// The nodes of the input file that the pass touches.
    pub nodes: Vec<String>,
    pub nodes_removed: usize,
    pub nodes_added: usize,
    pub sources: Vec<OnnxSource>,
    /// The pass's changes by kind, the most common kind first.
    #[serde(skip)]
    pub kinds: Vec<ChangeKind>,
    #[serde(skip)]
    pub(super) lines: Vec<SourceLine>,
}

/// A line of Python that made a node.
#[derive(Clone, Serialize, TS)]
pub struct OnnxSource {
    pub path: String,
    /// Counted from 1.
    pub line: usize,
}

pub struct ChangeKind {
    /// A caption for this kind of change, such as `In 3 places: 2 Slice → Slice`.
    pub caption: String,
    /// An SVG drawing of one change of this kind, before and after.
    pub drawing: Option<String>,
}

pub enum WholeGraph {
    Svg(String),
    TooLarge { n_nodes: usize },
}

/// What MindStudio's advisor would report about one knowledge.
pub struct KnowledgeAdvice {
    pub name: &'static str,
    pub advice: Advice,
}

pub enum Advice {
    DidNotRun {
        reason: String,
    },
    FoundNothing,
    /// The knowledge changed the model that was written to `path`.
    Applied {
        path: String,
    },
    /// The knowledge can change these subgraphs, each given by the labels of its nodes.
    Applicable {
        subgraphs: Vec<Vec<String>>,
    },
}

impl TuningReport {
    pub(super) fn new(file: &ModelFile, tuned: Tuned, delivery: Delivery) -> Self {
        let passes = pass_reports(file, &tuned);
        let tuning = tuned.tuning;
        let knowledges = match &tuned.knowledge_base {
            Some(base) => base.passes(),
            None => tuning
                .results
                .iter()
                .filter(|result| result.ran() && result.pass.knowledge.is_some())
                .map(|result| result.pass)
                .collect(),
        };
        let equal_at = match &delivery.verification {
            Verification::Compared(OutputComparison::Equal { trials, .. }) => Some(trials.clone()),
            _ => None,
        };
        Self {
            nodes_before: tuning.before.n_nodes(),
            nodes_after: tuning.after.n_nodes(),
            opset_before: tuning.before.opset(),
            opset_after: tuning.after.opset(),
            target: tuned.target.as_str().to_owned(),
            output: delivery.written.as_deref().map(path_text),
            verified: equal_at.is_some(),
            sizes: equal_at.unwrap_or_default(),
            profile: tuned.costs,
            passes,
            model: file.path.clone(),
            verification: delivery.verification,
            warnings: tuned.warnings,
            tuning,
            knowledges,
        }
    }

    /// The passes that found something, the most expensive first.
    pub fn matched(&self) -> impl Iterator<Item = &PassReport> {
        self.passes
            .iter()
            .filter(|pass| pass.matches > 0)
            .sorted_by(|a, b| a.rank(b))
    }

    /// The passes that found nothing or did not run, by level.
    pub fn unmatched(&self) -> impl Iterator<Item = &PassReport> {
        self.passes
            .iter()
            .filter(|pass| pass.matches == 0)
            .sorted_by_key(|pass| pass.level.unwrap_or(u8::MAX))
    }

    /// The tuned graph for Graphviz, with the changed nodes marked.
    pub fn dot(&self) -> String {
        self.tuning
            .after
            .sketch(&self.tuning.changed_origins())
            .dot()
    }

    /// Draws the graph before and after tuning, with the changed nodes marked.
    pub fn whole_graphs(&self) -> [WholeGraph; 2] {
        let changed = self.tuning.changed_origins();
        let draw = |model: &Model, heading| match model.n_nodes() {
            ..=MAX_DRAWN_NODES => WholeGraph::Svg(model.sketch(&changed).svg(heading)),
            n_nodes => WholeGraph::TooLarge { n_nodes },
        };
        [
            draw(&self.tuning.before, "Before"),
            draw(&self.tuning.after, "After"),
        ]
    }

    /// Advice for each entry of the knowledge base or, without one, for each knowledge that ran.
    pub fn advice(&self) -> Vec<KnowledgeAdvice> {
        self.knowledges
            .iter()
            .filter_map(|&pass| {
                self.tuning
                    .results
                    .iter()
                    .find(|result| result.pass == pass)
            })
            .map(|result| KnowledgeAdvice {
                name: result.pass.knowledge_name().unwrap_or(result.pass.name),
                advice: self.advice_for(result),
            })
            .collect()
    }

    fn advice_for(&self, result: &PassResult) -> Advice {
        if result.changes.is_empty() {
            if result.ran() || self.tuning.choice.evaluates(result.pass) {
                return Advice::FoundNothing;
            }
            return Advice::DidNotRun {
                reason: result.decision.to_string(),
            };
        }
        if result.ran()
            && let Some(path) = &self.output
        {
            return Advice::Applied { path: path.clone() };
        }
        let subgraphs = result
            .changes
            .iter()
            .map(|change| self.tuning.labels(&change.origins))
            .collect();
        Advice::Applicable { subgraphs }
    }
}

impl PassReport {
    /// Orders passes by cost: the most expensive first, and those without a cost last.
    pub(super) fn rank(&self, other: &Self) -> std::cmp::Ordering {
        let cost = |pass: &Self| pass.cost_us.unwrap_or(f64::NEG_INFINITY);
        cost(other).total_cmp(&cost(self))
    }
}

/// One report for each of the tuning's results, in the same order.
pub(super) fn pass_reports(file: &ModelFile, tuned: &Tuned) -> Vec<PassReport> {
    let mut finder = SourceFinder::new(&file.project, &file.path);
    tuned
        .tuning
        .results
        .iter()
        .map(|result| pass_report(result, tuned, &mut finder))
        .collect()
}

fn pass_report(result: &PassResult, tuned: &Tuned, finder: &mut SourceFinder<'_>) -> PassReport {
    let origins = result.origins();
    let lines = origins
        .iter()
        .filter_map(|&origin| finder.line_of(&tuned.tuning.before.origins()[origin]))
        .sorted()
        .dedup()
        .collect_vec();
    let source = |line: &SourceLine| OnnxSource {
        path: path_text(&line.path),
        line: line.line,
    };
    let kind = |changes: &Vec<&Change>| ChangeKind {
        caption: Change::caption(changes),
        drawing: changes.iter().find_map(|change| change.svg()),
    };
    PassReport {
        name: result.pass.name,
        level: result.pass.level,
        ran: result.ran(),
        reason: result.decision.to_string(),
        matches: result.changes.len(),
        summary: result.pass.summary,
        lossy: result.pass.is_lossy,
        knowledge: result.pass.knowledge_name(),
        cost_us: tuned.costs.as_ref().and_then(|costs| costs.of(&origins)),
        nodes: tuned.tuning.labels(&origins),
        nodes_removed: result.changes.iter().map(|change| change.n_removed).sum(),
        nodes_added: result.changes.iter().map(|change| change.n_added).sum(),
        sources: lines.iter().map(source).collect(),
        kinds: result.kinds().iter().map(kind).collect(),
        lines,
    }
}

/// JSON cannot hold a path that is not Unicode, so paths are reported as text.
pub(super) fn path_text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

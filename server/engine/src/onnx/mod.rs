//! Tunes an ONNX model, for the command line and for editors.
//!
//! Open a [`ModelFile`], and [`ModelFile::tune`] it. The passes are in `hotfuse-onnx`. This module
//! adds what needs the project: the target, the cost and the source line of each change, the
//! comparison of outputs, and the files.

mod costs;
mod editor;
mod report;
mod scopes;
mod sources;
mod times;
mod write;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use hotfuse_experiment::onnx::{OutputComparison, SizeOutcome, SizeTrial};
use hotfuse_onnx::{Choice, KnowledgeBase, Model, Pass, Tuning, Watcher};
use hotfuse_profile::Monitor;
use hotfuse_rules::Target;
use hotfuse_workspace::{Error, Project, Settings};

pub use self::costs::{KernelCost, NodeCosts};
pub use self::editor::{
    LineNote, OnnxItem, OnnxItemsArgs, OnnxModel, OnnxPassResult, OnnxProfile, OnnxResult,
    TuneOnnxArgs, notes_in_file,
};
pub use self::report::{
    Advice, ChangeKind, KnowledgeAdvice, OnnxSource, PassReport, TuningReport, WholeGraph,
};
pub use self::times::TimeBasis;
pub use self::write::{Destination, Verification};

pub const DEFAULT_LEVEL: u8 = Choice::DEFAULT_LEVEL;

/// An `.onnx` file, and the project that gives its settings and its source code.
pub struct ModelFile {
    path: PathBuf,
    project: Arc<Project>,
}

/// The options of `hotfuse onnx`.
pub struct TuneOptions {
    pub level: u8,
    pub select: Vec<String>,
    pub ignore: Vec<String>,
    pub knowledge_base: Option<PathBuf>,
    pub opset: Option<i64>,
    pub profile: Option<PathBuf>,
    /// Whether to compare the outputs of the two models before writing.
    pub verifies: bool,
    pub destination: Destination,
}

impl Default for TuneOptions {
    fn default() -> Self {
        Self {
            level: DEFAULT_LEVEL,
            select: Vec::new(),
            ignore: Vec::new(),
            knowledge_base: None,
            opset: None,
            profile: None,
            verifies: false,
            destination: Destination::Nowhere,
        }
    }
}

/// A model that has been tuned in memory, with the target, the costs and the knowledge base that
/// were used to tune it.
struct Tuned {
    tuning: Tuning,
    target: Target,
    costs: Option<NodeCosts>,
    knowledge_base: Option<KnowledgeBase>,
    warnings: Vec<String>,
}

impl ModelFile {
    /// Finds the project around the model at `path`. `overrides` take precedence over that
    /// project's settings.
    pub fn open(path: PathBuf, overrides: Settings) -> Result<Self, crate::Error> {
        let project = Project::around(std::slice::from_ref(&path), overrides)?;
        Ok(Self::in_project(path, Arc::new(project)))
    }

    pub fn in_project(path: PathBuf, project: Arc<Project>) -> Self {
        Self { path, project }
    }

    /// Tunes the model, and then verifies and writes the result as `options` ask.
    ///
    /// A result that fails verification is not an error: the report says so, and has no `output`.
    pub fn tune(
        &self,
        options: &TuneOptions,
        monitor: &Monitor,
    ) -> Result<TuningReport, crate::Error> {
        let tuned = self.tune_in_memory(options, monitor)?;
        let delivery = self.verify_and_write(&tuned.tuning, options, monitor)?;
        Ok(TuningReport::new(self, tuned, delivery))
    }

    fn tune_in_memory(&self, options: &TuneOptions, monitor: &Monitor) -> Result<Tuned, Error> {
        let select = self.passes_named(&options.select)?;
        let ignore = self.passes_named(&options.ignore)?;
        let mut warnings = Vec::new();
        let knowledge_base = match &options.knowledge_base {
            Some(path) => Some(read_knowledge_base(path, &mut warnings)?),
            None => None,
        };

        // The three parts of the progress are reading, tuning and writing.
        monitor.expect(3);
        monitor.describe("reading the model");
        let model = Model::load(&self.path).map_err(in_file(&self.path))?;
        let costs = match &options.profile {
            Some(profile) => Some(NodeCosts::read(profile, &model, &self.project, monitor)?),
            None => None,
        };
        let target = self.target(costs.as_ref());
        monitor.advance(1);

        let mut choice = Choice {
            is_for_ascend: target == Target::Ascend,
            level: options.level,
            select,
            ignore,
            ..Choice::default()
        };
        if let Some(base) = &knowledge_base {
            choice.listed = base.applied();
            choice.evaluated = base.evaluated();
        }
        let tuning = Tuning::run(model, choice, options.opset, &Watching(monitor))
            .map_err(in_file(&self.path))?;
        monitor.advance(1);

        for result in tuning.refused() {
            warnings.push(format!(
                "{} did not run ({})",
                result.pass.name, result.decision
            ));
        }
        if let Err(error) = tuning.before.require_data() {
            let path = self.path.display();
            warnings.push(format!(
                "{path}: {error}, so passes that read weights find less"
            ));
        }
        Ok(Tuned {
            tuning,
            target,
            costs,
            knowledge_base,
            warnings,
        })
    }

    /// The target in the settings, or else the profile's device, or else the project's default.
    fn target(&self, costs: Option<&NodeCosts>) -> Target {
        let profiled = costs.map(|costs| costs.target);
        let known = self.project.settings.target.or(profiled);
        known.unwrap_or_else(|| self.project.target(None))
    }

    fn passes_named(&self, names: &[String]) -> Result<Vec<&'static Pass>, Error> {
        let unknown = |name| {
            let remedy = "`hotfuse onnx MODEL` lists the passes";
            Error::new(&self.path, format!("there is no pass `{name}`"), remedy)
        };
        names
            .iter()
            .map(|name| Pass::named(name).ok_or_else(|| unknown(name)))
            .collect()
    }
}

fn read_knowledge_base(path: &Path, warnings: &mut Vec<String>) -> Result<KnowledgeBase, Error> {
    let bytes = fs::read(path).map_err(|error| Error::reading(path, &error))?;
    let base = KnowledgeBase::parse(&bytes).map_err(in_file(path))?;
    for warning in &base.warnings {
        warnings.push(format!("{}: {warning}", path.display()));
    }
    Ok(base)
}

/// Adds the file that an error of `hotfuse-onnx` is about.
fn in_file(path: &Path) -> impl Fn(hotfuse_onnx::Error) -> Error {
    |error| Error::new(path, error.cause, error.remedy)
}

/// Adapts a [`Monitor`] so that the passes can report to it. `hotfuse-onnx` does not know that
/// type.
struct Watching<'a>(&'a Monitor);

impl Watcher for Watching<'_> {
    fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }

    fn describe(&self, activity: &str) {
        self.0.describe(activity);
    }
}

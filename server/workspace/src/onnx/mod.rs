//! Tunes an ONNX model: chooses the passes, prices and places what they find, verifies the result and writes it.

mod costs;
mod destination;
mod knowledge_base;
mod scopes;
mod sources;
mod survey;
mod times;
mod verify;
mod write;

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

pub use hotfuse_onnx as graph;
use hotfuse_onnx::{Change, Choice, Model, PASSES, Pass, Watcher};
use hotfuse_profile::Monitor;
use hotfuse_rules::Target;
use itertools::Itertools;

pub use self::costs::NodeCosts;
use self::knowledge_base::KnowledgeBase;
pub use self::sources::SourceLine;
pub use self::verify::{Trial, Verification};
use crate::error::Error;
use crate::project::Project;

#[derive(Clone, Default)]
pub struct Request {
    pub model: PathBuf,
    pub level: u8,
    pub select: Vec<String>,
    pub ignore: Vec<String>,
    pub knowledge_base: Option<PathBuf>,
    pub opset: Option<i64>,
    pub profile: Option<PathBuf>,
}

pub struct Tuning {
    pub path: PathBuf,
    pub target: Target,
    pub before: Model,
    pub after: Model,
    /// One for every pass, run or not.
    pub items: Vec<Item>,
    pub costs: Option<NodeCosts>,
    pub warnings: Vec<String>,
    choice: Choice,
    knowledge_base: Option<KnowledgeBase>,
}

pub struct Item {
    pub pass: &'static Pass,
    pub ran: bool,
    pub reason: String,
    /// Of a pass that did not run, what it would change, if that was looked for.
    pub changes: Vec<Change>,
    /// What the nodes that it touches cost. That is no estimate of the gain.
    pub cost_us: Option<f64>,
    pub sources: Vec<SourceLine>,
    /// Why a survey could not look for it.
    pub why_unchecked: Option<String>,
}

struct Watching<'a>(&'a Monitor);

impl Tuning {
    /// Writes nothing.
    pub fn run(project: &Project, request: &Request, monitor: &Monitor) -> Result<Self, Error> {
        let path = &request.model;
        let failed = failure_of(&request.model);
        let passes = |names: &[String]| {
            names
                .iter()
                .map(|name| pass_named(name, path))
                .collect::<Result<_, _>>()
        };
        let select = passes(&request.select)?;
        let ignore = passes(&request.ignore)?;
        let knowledge_base = request
            .knowledge_base
            .as_deref()
            .map(KnowledgeBase::read)
            .transpose()?;

        monitor.expect(3);
        monitor.describe("reading the model");
        let before = Model::load(path).map_err(&failed)?;
        let costs = request
            .profile
            .as_deref()
            .map(|profile| NodeCosts::read(profile, before.origins(), project, monitor));
        let costs = costs.transpose()?;
        let target = (project.settings.target)
            .or(costs.as_ref().map(|costs| costs.target))
            .unwrap_or_else(|| project.target(None));
        let (listed, evaluated) = knowledge_base
            .as_ref()
            .map(KnowledgeBase::passes)
            .unwrap_or_default();
        let choice = Choice {
            is_for_ascend: target == Target::Ascend,
            level: request.level,
            select,
            ignore,
            listed,
            evaluated,
        };
        monitor.advance(1);

        let mut after = before.clone();
        request
            .opset
            .map_or(Ok(()), |opset| after.raise_opset(opset))
            .map_err(&failed)?;
        let item = |pass| {
            let decision = choice.decide(pass, after.opset());
            Item {
                pass,
                ran: decision.runs(),
                reason: decision.to_string(),
                changes: vec![],
                cost_us: None,
                sources: vec![],
                why_unchecked: None,
            }
        };
        let mut items = PASSES.iter().map(item).collect_vec();
        let place_in_list =
            |item: &&mut Item| choice.listed.iter().position(|&listed| listed == item.pass);
        let running = items
            .iter_mut()
            .filter(|item| item.ran)
            .sorted_by_key(place_in_list)
            .collect_vec();
        let changes = after
            .tune(
                &running.iter().map(|item| item.pass).collect_vec(),
                &Watching(monitor),
            )
            .map_err(&failed)?;
        running
            .into_iter()
            .zip(changes)
            .for_each(|(item, changes)| item.changes = changes);
        monitor.advance(1);

        let mut warnings = knowledge_base
            .iter()
            .flat_map(|base| base.warnings.clone())
            .collect_vec();
        let refused = items
            .iter()
            .filter(|item| !item.ran && !choice.ignore.contains(&item.pass));
        let refused = refused.filter(|item| {
            choice.select.contains(&item.pass) || choice.listed.contains(&item.pass)
        });
        warnings.extend(
            refused.map(|item| format!("{} did not run ({})", item.pass.name, item.reason)),
        );
        warnings.extend(
            before
                .require_data()
                .err()
                .map(|error| format!("{}, so passes that read weights find less", failed(error))),
        );
        let mut tuning = Self {
            path: path.clone(),
            target,
            before,
            after,
            items,
            costs,
            warnings,
            choice,
            knowledge_base,
        };
        tuning.evaluate(monitor)?;
        tuning.annotate(project);
        Ok(tuning)
    }

    /// The dearest first, and otherwise in the order in which they run.
    pub fn ranked(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().sorted_by(|a, b| {
            b.cost_us
                .unwrap_or(-1.0)
                .total_cmp(&a.cost_us.unwrap_or(-1.0))
        })
    }

    /// The nodes of the input that a pass which ran has replaced or removed.
    pub fn changed_origins(&self) -> Vec<usize> {
        self.items
            .iter()
            .filter(|item| item.ran)
            .flat_map(Item::origins)
            .collect()
    }

    fn annotate(&mut self, project: &Project) {
        let mut finder = sources::Finder::new(project, &self.path);
        for item in &mut self.items {
            let origins = item.origins();
            item.cost_us = self.costs.as_ref().and_then(|costs| costs.of(&origins));
            let lines = origins
                .iter()
                .filter_map(|&origin| finder.line_of(&self.before.origins()[origin]));
            item.sources = lines.sorted().dedup().collect();
        }
    }
}

impl Item {
    /// How many nodes it removed, and how many it added.
    pub fn turnover(&self) -> (usize, usize) {
        self.changes.iter().fold((0, 0), |sum, change| {
            (sum.0 + change.n_removed, sum.1 + change.n_added)
        })
    }

    /// Its changes by kind, the commonest first.
    pub fn kinds(&self) -> Vec<Vec<&Change>> {
        let groups = self.changes.iter().into_group_map_by(|change| &change.kind);
        groups
            .into_iter()
            .sorted_by_key(|(kind, all)| (Reverse(all.len()), *kind))
            .map(|(_, all)| all)
            .collect()
    }

    /// Sorted.
    pub fn origins(&self) -> Vec<usize> {
        self.changes
            .iter()
            .flat_map(|change| change.origins.iter().copied())
            .sorted()
            .dedup()
            .collect()
    }
}

impl Watcher for Watching<'_> {
    fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }

    fn describe(&self, activity: &str) {
        self.0.describe(activity);
    }
}

fn pass_named(name: &str, model: &Path) -> Result<&'static Pass, Error> {
    let remedy = "`hotfuse onnx MODEL` lists the passes";
    Pass::named(name).ok_or_else(|| Error::new(model, format!("there is no pass `{name}`"), remedy))
}

fn failure_of(path: &Path) -> impl Fn(hotfuse_onnx::Error) -> Error {
    |error| Error::new(path, error.cause, error.remedy)
}

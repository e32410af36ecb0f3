//! One tuning of one model: the model before and after, and what each pass did.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;

use crate::change::Change;
use crate::choice::{Choice, Decision};
use crate::error::Error;
use crate::model::Model;
use crate::passes::{PASSES, Pass};
use crate::pipeline::Watcher;

pub struct Tuning {
    pub before: Model,
    pub after: Model,
    pub choice: Choice,
    /// One result for every pass, whether it ran or not, in the order of [`PASSES`].
    pub results: Vec<PassResult>,
}

pub struct PassResult {
    pub pass: &'static Pass,
    pub decision: Decision,
    /// What the pass changed. For a pass that did not run, the list holds what the pass would
    /// change, if a dry run was made.
    pub changes: Vec<Change>,
    /// Why [`Tuning::survey`] could not try the pass.
    pub why_unchecked: Option<String>,
}

impl Tuning {
    /// Tunes a copy of `before`, after raising it to `opset` if one is given.
    pub fn run(
        before: Model,
        choice: Choice,
        opset: Option<i64>,
        watcher: &dyn Watcher,
    ) -> Result<Self, Error> {
        let mut after = before.clone();
        if let Some(opset) = opset {
            after.raise_opset(opset)?;
        }
        let mut results = PASSES
            .iter()
            .map(|pass| PassResult {
                pass,
                decision: choice.decide(pass, after.opset()),
                changes: Vec::new(),
                why_unchecked: None,
            })
            .collect_vec();

        // The passes that a knowledge base lists run after the others, in the order of its list.
        let running = results
            .iter_mut()
            .filter(|result| result.ran())
            .sorted_by_key(|result| choice.listed.iter().position(|&pass| pass == result.pass))
            .collect_vec();
        let passes = running.iter().map(|result| result.pass).collect_vec();
        for (result, changes) in running.into_iter().zip(after.tune(&passes, watcher)?) {
            result.changes = changes;
        }

        for result in &mut results {
            if !result.ran() && choice.evaluates(result.pass) {
                result.changes = dry_run(&after, result.pass, watcher)?;
            }
        }
        Ok(Self {
            before,
            after,
            choice,
            results,
        })
    }

    /// Tunes the same model again, without any lossy pass.
    pub fn without_lossy_passes(&self, watcher: &dyn Watcher) -> Result<Self, Error> {
        let mut choice = self.choice.clone();
        choice
            .ignore
            .extend(PASSES.iter().filter(|pass| pass.is_lossy));
        Self::run(
            self.before.clone(),
            choice,
            Some(self.after.opset()),
            watcher,
        )
    }

    /// Finds what each pass that did not run would change, and drops the passes for other targets.
    ///
    /// Each pass is tried on its own copy of the tuned model, in the opset that the pass needs.
    pub fn survey(&mut self, watcher: &dyn Watcher) -> Result<(), Error> {
        self.results
            .retain(|result| self.choice.suits_target(result.pass));
        let mut by_opset = BTreeMap::new();
        for result in self.results.iter_mut().filter(|result| !result.ran()) {
            let opset = result.pass.min_opset.max(self.after.opset());
            let raised = by_opset.entry(opset).or_insert_with(|| {
                let mut model = self.after.clone();
                model.raise_opset(opset).map(|()| model)
            });
            match raised {
                Ok(model) => result.changes = dry_run(model, result.pass, watcher)?,
                Err(error) => result.why_unchecked = Some(error.cause.clone()),
            }
        }
        Ok(())
    }

    /// The nodes of the input file that were replaced or removed.
    pub fn changed_origins(&self) -> Vec<usize> {
        self.applied().flat_map(PassResult::origins).collect()
    }

    /// The names of the lossy passes that changed the model.
    pub fn lossy_passes(&self) -> Vec<&'static str> {
        self.applied()
            .filter(|result| result.pass.is_lossy)
            .map(|result| result.pass.name)
            .collect()
    }

    /// The passes that the user asked for by name, and that did not run.
    pub fn refused(&self) -> impl Iterator<Item = &PassResult> {
        self.results
            .iter()
            .filter(|result| !result.ran() && self.choice.asks_for(result.pass.name))
    }

    /// The labels of these nodes of the input file.
    pub fn labels(&self, origins: &[usize]) -> Vec<String> {
        let nodes = self.before.origins();
        origins
            .iter()
            .map(|&origin| nodes[origin].label().to_owned())
            .collect()
    }

    fn applied(&self) -> impl Iterator<Item = &PassResult> {
        self.results
            .iter()
            .filter(|result| result.ran() && !result.changes.is_empty())
    }
}

impl PassResult {
    pub fn ran(&self) -> bool {
        self.decision.runs()
    }

    /// The pass's changes grouped by kind, the most common kind first.
    pub fn kinds(&self) -> Vec<Vec<&Change>> {
        self.changes
            .iter()
            .into_group_map_by(|change| &change.kind)
            .into_iter()
            .sorted_by_key(|(kind, changes)| (Reverse(changes.len()), *kind))
            .map(|(_, changes)| changes)
            .collect()
    }

    /// The nodes of the input file that the pass's changes concern, in ascending order.
    pub fn origins(&self) -> Vec<usize> {
        self.changes
            .iter()
            .flat_map(|change| change.origins.iter().copied())
            .sorted()
            .dedup()
            .collect()
    }
}

/// What `pass` would change in `model`.
fn dry_run(model: &Model, pass: &Pass, watcher: &dyn Watcher) -> Result<Vec<Change>, Error> {
    Ok(model.clone().tune(&[pass], watcher)?.concat())
}

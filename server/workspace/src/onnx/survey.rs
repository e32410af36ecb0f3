//! Looks for what the passes that did not run would change, each on its own copy of the result.

use std::collections::BTreeMap;
use std::path::Path;

use hotfuse_onnx::{Change, Model, Pass};
use hotfuse_profile::Monitor;

use crate::error::Error;
use crate::onnx::times::onnxruntime_profiles;
use crate::onnx::{NodeCosts, Tuning, Watching, failure_of};
use crate::project::Project;
use crate::walk::absolute;

/// A profile that nobody named may be of another model, whose nodes happen to have some of the same names.
const MIN_PLACED_SHARE: f64 = 0.5;
const MAX_TRIED_PROFILES: usize = 8;

impl Tuning {
    /// Tries every pass for the target, with the opset raised where it needs that, and drops the other items.
    pub fn survey(&mut self, project: &Project, monitor: &Monitor) -> Result<(), Error> {
        let choice = &self.choice;
        self.items.retain(|item| choice.suits_target(item.pass));
        let mut raised = BTreeMap::new();
        for item in self.items.iter_mut().filter(|item| !item.ran) {
            let opset = item.pass.min_opset.max(self.after.opset());
            let model = raised.entry(opset).or_insert_with(|| {
                let mut model = self.after.clone();
                model.raise_opset(opset).map(|()| model)
            });
            match model {
                _ if !item.pass.can_run(opset) => item.why_unchecked = Some(item.reason.clone()),
                Ok(model) => item.changes = dry_run(model, item.pass, &self.path, monitor)?,
                Err(error) => item.why_unchecked = Some(error.cause.clone()),
            }
        }
        if self.costs.is_none() {
            self.costs = self.nearby_costs(project, monitor);
        }
        self.annotate(project);
        Ok(())
    }

    /// Tries what the knowledge base only evaluates.
    pub(super) fn evaluate(&mut self, monitor: &Monitor) -> Result<(), Error> {
        for item in self.items.iter_mut().filter(|item| !item.ran) {
            if self.choice.evaluated.contains(&item.pass)
                && !self.choice.ignore.contains(&item.pass)
            {
                item.changes = dry_run(&self.after, item.pass, &self.path, monitor)?;
            }
        }
        Ok(())
    }

    /// By the newest onnxruntime profile beside the model or in the project's root that fits, or else by the
    /// profile that the settings name.
    fn nearby_costs(&self, project: &Project, monitor: &Monitor) -> Option<NodeCosts> {
        let model = absolute(&self.path);
        let found = model
            .parent()
            .into_iter()
            .chain([&*project.root])
            .flat_map(onnxruntime_profiles);
        (found
            .take(MAX_TRIED_PROFILES)
            .chain(project.settings.profile.clone()))
        .filter_map(|path| NodeCosts::read(&path, self.before.origins(), project, monitor).ok())
        .find(|costs| costs.unplaced_us <= (1.0 - MIN_PLACED_SHARE) * costs.total_us)
    }
}

fn dry_run(
    model: &Model,
    pass: &Pass,
    path: &Path,
    monitor: &Monitor,
) -> Result<Vec<Change>, Error> {
    Ok(model
        .clone()
        .tune(&[pass], &Watching(monitor))
        .map_err(failure_of(path))?
        .concat())
}

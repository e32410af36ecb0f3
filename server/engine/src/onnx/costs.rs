//! What each node cost: a profile's kernels, matched to nodes by their names.

use std::path::{Path, PathBuf};

use hotfuse_onnx::{KernelNames, Model};
use hotfuse_profile::Monitor;
use hotfuse_rules::Target;
use hotfuse_workspace::{Error, Project, absolute};
use itertools::Itertools;
use serde::Serialize;

use crate::onnx::times::{KernelTimes, TimeBasis, onnxruntime_profiles};

/// A profile that the user did not name is used only if this share of its time is on the model's
/// nodes. The profile of another model can have a few of the same node names by chance.
const MIN_PLACED_SHARE: f64 = 0.5;
const MAX_TRIED_PROFILES: usize = 8;
const N_MOST_EXPENSIVE: usize = 5;

#[derive(Serialize)]
pub struct NodeCosts {
    pub total_us: f64,
    /// The time of the kernels that are named after no node.
    pub unplaced_us: f64,
    /// The kernels that are named after a node, the most expensive first.
    pub kernels: Vec<KernelCost>,
    #[serde(skip)]
    pub basis: TimeBasis,
    #[serde(skip)]
    pub(super) path: PathBuf,
    #[serde(skip)]
    pub(super) target: Target,
}

/// The cost of one kernel. A fused kernel has several nodes, and its time is not divided among
/// them.
#[derive(Serialize)]
pub struct KernelCost {
    pub nodes: Vec<String>,
    pub time_us: f64,
    /// The operator of each node.
    #[serde(skip)]
    pub operators: Vec<String>,
    #[serde(skip)]
    origins: Vec<usize>,
}

impl NodeCosts {
    pub(super) fn read(
        path: &Path,
        model: &Model,
        project: &Project,
        monitor: &Monitor,
    ) -> Result<Self, Error> {
        let times = KernelTimes::read(path, project, monitor)?;
        let names = KernelNames::of(model.origins());
        let mut kernels = Vec::new();
        let mut unplaced_us = 0.0;
        for (name, &time_us) in times.by_name.iter().sorted_by(|a, b| b.1.total_cmp(a.1)) {
            let origins = origins_of(name, &names, &times);
            if origins.is_empty() {
                unplaced_us += time_us;
                continue;
            }
            let nodes = origins.iter().map(|&origin| &model.origins()[origin]);
            kernels.push(KernelCost {
                nodes: nodes.clone().map(|node| node.label().to_owned()).collect(),
                operators: nodes.map(|node| node.op.clone()).collect(),
                time_us,
                origins,
            });
        }
        if kernels.is_empty() {
            return Err(Error::new(
                path,
                "no kernel in it is named after a node of this model",
                "profile this very model, with onnxruntime or msprof",
            ));
        }
        Ok(Self {
            total_us: times.by_name.values().sum(),
            unplaced_us,
            kernels,
            basis: times.basis,
            path: path.to_owned(),
            target: times.target,
        })
    }

    /// Looks for a profile of the model: the newest onnxruntime profile that fits, beside the model
    /// or in the project's root, or else the profile that the settings name.
    pub(super) fn find(
        model_path: &Path,
        model: &Model,
        project: &Project,
        monitor: &Monitor,
    ) -> Option<Self> {
        let model_path = absolute(model_path);
        let folders = [model_path.parent()?, &project.root];
        folders
            .into_iter()
            .flat_map(onnxruntime_profiles)
            .take(MAX_TRIED_PROFILES)
            .chain(project.settings.profile.clone())
            .filter_map(|path| Self::read(&path, model, project, monitor).ok())
            .find(|costs| costs.unplaced_us <= (1.0 - MIN_PLACED_SHARE) * costs.total_us)
    }

    /// The few kernels that a report lists.
    pub fn most_expensive(&self) -> impl Iterator<Item = &KernelCost> {
        self.kernels.iter().take(N_MOST_EXPENSIVE)
    }

    /// The time of the kernels that ran any of the sorted `origins`. `None` if no kernel did.
    pub(super) fn of(&self, origins: &[usize]) -> Option<f64> {
        self.kernels
            .iter()
            .filter(|kernel| {
                kernel
                    .origins
                    .iter()
                    .any(|node| origins.binary_search(node).is_ok())
            })
            .map(|kernel| kernel.time_us)
            .sum1()
    }
}

/// The nodes that a kernel ran. The compiler's list of fusions is used unless a node has the
/// kernel's exact name.
fn origins_of(kernel: &str, names: &KernelNames<'_>, times: &KernelTimes) -> Vec<usize> {
    let origins = match times.fusions.get(kernel) {
        Some(parts) if names.exact(kernel).is_none() => {
            parts.iter().flat_map(|part| names.nodes_in(part)).collect()
        }
        _ => names.nodes_in(kernel),
    };
    origins.into_iter().sorted().dedup().collect()
}

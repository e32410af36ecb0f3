//! What each node cost: a profile's kernels, matched to nodes by their names.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use hotfuse_onnx::Origin;
use hotfuse_profile::Monitor;
use hotfuse_rules::Target;
use itertools::Itertools;

use crate::error::Error;
use crate::onnx::times::Times;
use crate::project::Project;

pub struct NodeCosts {
    pub path: PathBuf,
    pub total_us: f64,
    /// Of kernels that are named after no node.
    pub unplaced_us: f64,
    /// What the times are for, as a phrase.
    pub period: &'static str,
    /// The dearest first, each with its origins. A fused kernel has several, and its time is not divided among them.
    pub kernels: Vec<(Vec<usize>, f64)>,
    pub(super) target: Target,
}

impl NodeCosts {
    pub(super) fn read(
        path: &Path,
        origins: &[Origin],
        project: &Project,
        monitor: &Monitor,
    ) -> Result<Self, Error> {
        let times = Times::read(path, project, monitor)?;
        let names = Names::of(origins);
        let nodes_in = |kernel: &String| {
            let listed = times
                .fusions
                .get(kernel)
                .filter(|_| names.exact(kernel).is_none());
            let parts = listed.map_or(std::slice::from_ref(kernel), Vec::as_slice);
            parts
                .iter()
                .flat_map(|part| names.nodes_in(part))
                .sorted()
                .dedup()
                .collect_vec()
        };
        let (kernels, unplaced): (Vec<_>, Vec<_>) = (times.kernels.iter())
            .map(|(name, &time)| (nodes_in(name), time))
            .sorted_by(|a, b| b.1.total_cmp(&a.1))
            .partition(|(nodes, _)| !nodes.is_empty());
        if kernels.is_empty() {
            return Err(Error::new(
                path,
                "no kernel in it is named after a node of this model",
                "profile this very model, with onnxruntime or msprof",
            ));
        }
        Ok(Self {
            path: path.to_owned(),
            total_us: times.kernels.values().sum(),
            unplaced_us: unplaced.iter().fold(0.0, |sum, (_, time)| sum + time),
            period: times.period,
            kernels,
            target: times.target,
        })
    }

    /// Of the kernels that ran any of the sorted `origins`. `None` if there were none.
    pub fn of(&self, origins: &[usize]) -> Option<f64> {
        let concerned = self
            .kernels
            .iter()
            .filter(|(nodes, _)| nodes.iter().any(|node| origins.binary_search(node).is_ok()));
        concerned.map(|(_, time)| *time).sum1()
    }
}

struct Names<'a> {
    nodes: HashMap<&'a str, usize>,
    outputs: HashMap<&'a str, usize>,
    /// onnxruntime calls a node without a name by its type and its position, Constants not counted.
    unnamed: HashMap<String, usize>,
    longest_first: Vec<(&'a str, usize)>,
}

impl<'a> Names<'a> {
    /// A shorter name could be part of any other.
    const MIN_EMBEDDED_LEN: usize = 4;

    fn of(origins: &'a [Origin]) -> Self {
        let nodes = origins.iter().map(|origin| origin.name.as_str()).zip(0..);
        let embeddable = nodes
            .clone()
            .filter(|(name, _)| name.len() >= Self::MIN_EMBEDDED_LEN);
        let numbered = origins
            .iter()
            .enumerate()
            .filter(|(_, origin)| origin.op != "Constant")
            .zip(0..);
        let unnamed = numbered.filter(|((_, origin), _)| origin.name.is_empty());
        Self {
            unnamed: unnamed
                .map(|((node, origin), number)| (format!("{}_{number}", origin.op), node))
                .collect(),
            longest_first: embeddable
                .sorted_by_key(|(name, _)| Reverse(name.len()))
                .collect(),
            nodes: nodes.filter(|(name, _)| !name.is_empty()).collect(),
            outputs: origins
                .iter()
                .map(|origin| origin.output.as_str())
                .zip(0..)
                .collect(),
        }
    }

    fn exact(&self, kernel: &str) -> Option<usize> {
        let by_output = || self.outputs.get(kernel.strip_suffix("_nchwc")?);
        self.nodes
            .get(kernel)
            .or_else(|| self.unnamed.get(kernel))
            .or_else(by_output)
            .copied()
    }

    /// Compilers decorate a node's name, and run those of fused nodes together.
    fn nodes_in(&self, kernel: &str) -> Vec<usize> {
        if let Some(node) = self.exact(kernel) {
            return vec![node];
        }
        let mut rest = kernel.to_owned();
        let mut nodes = Vec::new();
        for &(name, node) in &self.longest_first {
            // `Conv_1` is not in `Conv_10`, and the compiler's own `trans_Cast_3` is not `Cast_3`.
            let is_whole = |&at: &usize| {
                !rest[at + name.len()..].starts_with(|c: char| c.is_ascii_digit())
                    && !rest[..at].ends_with("trans_")
            };
            if let Some(at) = rest.match_indices(name).map(|(at, _)| at).find(is_whole) {
                rest.replace_range(at..at + name.len(), " ");
                nodes.push(node);
            }
        }
        nodes
    }
}

//! Stores equal initializers once.

use foldhash::HashMap;
use itertools::Itertools;

use crate::dim::hash;
use crate::graph::Graph;
use crate::node::ValueId;
use crate::passes::{Pass, Rewrite};
use crate::tensor::Tensor;

pub(super) const PASS: Pass = Pass::at(
    2,
    "merge-initializers",
    Rewrite::Graph(rewrite),
    "Store equal initializers once",
);

/// How many leading bytes of weights are compared first. This many bytes tell nearly all weights
/// apart, so the rest of their data need not be read.
const N_HEAD_BYTES: usize = 256;

fn rewrite(graph: &mut Graph) {
    let candidates = graph
        .value_ids()
        .filter(|&id| graph[id].producer.is_none() && graph.is_used(id))
        .collect();
    let similar = alike(graph, candidates, |tensor| {
        Some((tensor.dtype, tensor.dims.clone()))
    });
    let similar = similar
        .into_iter()
        .flat_map(|group| alike(graph, group, |tensor| tensor.head(N_HEAD_BYTES)));
    // Comparing hashes keeps at most two weights in memory at once.
    let equal = similar
        .flat_map(|group| alike(graph, group, |tensor| tensor.bytes().map(hash)))
        .sorted()
        .collect_vec();
    for group in equal {
        for &copy in &group[1..] {
            let bytes = |value| graph.constant(value)?.bytes();
            if !graph.is_pinned(copy) && bytes(copy).is_some_and(|own| Some(own) == bytes(group[0]))
            {
                graph.redirect(copy, group[0]);
                graph[copy].tensor = None;
                graph.commit();
            }
        }
    }
}

/// Groups constants by `key`, and returns the groups of two or more.
fn alike<K: Eq + std::hash::Hash>(
    graph: &Graph,
    values: Vec<ValueId>,
    key: fn(&Tensor) -> Option<K>,
) -> Vec<Vec<ValueId>> {
    let mut groups = HashMap::<K, Vec<_>>::default();
    for (key, value) in values
        .into_iter()
        .filter_map(|value| Some((key(graph.constant(value)?)?, value)))
    {
        groups.entry(key).or_default().push(value);
    }
    groups
        .into_values()
        .filter(|group| group.len() > 1)
        .collect()
}

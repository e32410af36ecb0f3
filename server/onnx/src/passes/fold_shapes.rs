//! Computes each dynamic size once. Exporters read the same size again and again from different
//! tensors, and the first result can serve every later use.

use foldhash::HashMap;

use crate::graph::Graph;
use crate::passes::{Pass, Rewrite};

pub(super) const PASS: Pass = Pass::at(
    2,
    "fold-shapes",
    Rewrite::Graph(rewrite),
    "Compute each dynamic size once",
);

fn rewrite(graph: &mut Graph) {
    let mut firsts = HashMap::default();
    graph.sweep(|graph, node| {
        if node.outputs.len() != 1 {
            return None;
        }
        let output = node.output();
        graph
            .contents(output)
            .filter(|sizes| sizes.iter().any(|size| size.known().is_none()))?;
        let first = firsts.entry(graph[output].fact.clone()).or_insert(output);
        if *first == output || graph[*first].producer.is_none() {
            *first = output;
            return None;
        }
        graph.bypass(output, *first)
    });
}

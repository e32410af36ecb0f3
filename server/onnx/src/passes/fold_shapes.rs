//! Exporters ask for the same size again and again, of different tensors. The first answer does for all.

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
        let output = Some(node.output()).filter(|_| node.outputs.len() == 1)?;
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

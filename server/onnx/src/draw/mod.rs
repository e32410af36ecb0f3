//! Pictures of a graph or of a part of it, as SVG and as DOT.

mod layout;
mod svg;

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use crate::graph::Graph;
use crate::model::Model;
use crate::node::{Node, ValueId};
use crate::op::Op;

/// The boxes and arrows of a picture, before they are arranged.
#[derive(Clone, Default)]
pub struct Sketch {
    /// The items of the picture, in an order in which every edge leads to a later item.
    items: Vec<Figure>,
    edges: Vec<(usize, usize)>,
}

#[derive(Clone)]
struct Figure {
    title: String,
    detail: String,
    /// Whether the item is a node. Any other item is a tensor that enters or leaves the picture.
    is_node: bool,
    origins: Vec<usize>,
    is_marked: bool,
}

impl Model {
    /// Sketches the whole graph. A node stands out if it is, or replaces, one of the `marked`
    /// origins.
    pub fn sketch(&self, marked: &[usize]) -> Sketch {
        let graph = &self.graph;
        let marked = HashSet::from_iter(marked);
        let nodes = graph
            .order()
            .unwrap_or_default()
            .into_iter()
            .filter_map(|id| graph.node(id));
        let outputs = graph
            .value_ids()
            .filter(|&id| graph[id].is_output)
            .collect_vec();
        let mut sketch = Sketch::of(
            graph,
            &nodes.filter(|node| !node.is(Op::Constant)).collect_vec(),
            &outputs,
        );
        for item in &mut sketch.items {
            item.is_marked = item.origins.iter().any(|origin| marked.contains(origin));
        }
        sketch
    }
}

impl Sketch {
    /// Sketches `nodes`, the tensors that enter them, and `results`. Constants are left out, unless
    /// they are results.
    pub(crate) fn of(graph: &Graph, nodes: &[Arc<Node>], results: &[ValueId]) -> Self {
        let mut sketch = Self::default();
        // The item that each value comes from.
        let mut sources = HashMap::default();
        let made: HashSet<_> = nodes.iter().flat_map(|node| &node.outputs).collect();
        let mut pending = nodes.iter().collect_vec();
        // Take the nodes in an order in which every input is already drawn.
        while let Some(ready) = pending.iter().position(|node| {
            node.reads()
                .all(|id| !made.contains(&id) || sources.contains_key(&id))
        }) {
            let node = pending.remove(ready);
            let is_drawn = |id: &ValueId| {
                made.contains(id)
                    || graph[*id].tensor.is_none()
                        && (graph[*id].producer.is_some() || graph[*id].is_input)
            };
            let from = node
                .reads()
                .filter(is_drawn)
                .unique()
                .map(|id| {
                    *sources
                        .entry(id)
                        .or_insert_with(|| sketch.add_value(graph, id))
                })
                .collect_vec();
            let index = sketch.items.len();
            sketch.items.push(Figure {
                title: node.stored.op().to_owned(),
                detail: node.stored.name().to_owned(),
                is_node: true,
                origins: node.origins.clone(),
                is_marked: false,
            });
            sketch
                .edges
                .extend(from.into_iter().unique().map(|source| (source, index)));
            sources.extend(node.outputs.iter().map(|&output| (output, index)));
        }
        for &result in results {
            let index = sketch.add_value(graph, result);
            sketch
                .edges
                .extend(sources.get(&result).map(|&source| (source, index)));
        }
        sketch
    }

    fn add_value(&mut self, graph: &Graph, id: ValueId) -> usize {
        let kind = if graph.constant(id).is_some() {
            "constant "
        } else {
            ""
        };
        let dims = graph
            .shape(id)
            .map(|dims| format!("[{}]", dims.iter().join(", ")))
            .unwrap_or_default();
        let title = format!(
            "{kind}{}{dims}",
            graph.dtype(id).map_or("tensor", |dtype| dtype.name())
        );
        self.items.push(Figure {
            title,
            detail: graph[id].name.clone(),
            is_node: false,
            origins: vec![],
            is_marked: false,
        });
        self.items.len() - 1
    }

    pub fn dot(&self) -> String {
        let quoted = |text: &str| {
            text.replace('\\', "\\\\")
                .replace('"', "\\\"")
                .replace('&', "&amp;")
                .replace(char::is_control, " ")
        };
        let items = self.items.iter().enumerate().map(|(index, item)| {
            let shape = if item.is_node { "box" } else { "ellipse" };
            let style = if item.is_marked { "filled" } else { "solid" };
            format!(
                "  n{index} [label=\"{}\\n{}\", shape={shape}, style={style}];\n",
                quoted(&item.title),
                quoted(&item.detail)
            )
        });
        let edges = self
            .edges
            .iter()
            .map(|(from, to)| format!("  n{from} -> n{to};\n"));
        format!(
            "digraph model {{\n{}}}\n",
            items.chain(edges).collect::<String>()
        )
    }
}

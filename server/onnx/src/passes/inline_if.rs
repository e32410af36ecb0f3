//! Replaces an If whose condition is constant by the branch that it takes.

use foldhash::HashMap;
use itertools::Itertools;

use crate::error::Error;
use crate::graph::Graph;
use crate::node::{ABSENT, Node};
use crate::op::Op;
use crate::passes::{Pass, Rewrite};
use crate::proto::Attribute;
use crate::tensor::Tensor;

pub(super) const PASS: Pass = Pass::at(
    2,
    "inline-if",
    Rewrite::Node(rewrite),
    "Replace an If on a constant by its branch",
);

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    node.require(Op::If)?;
    let taken = if graph.ints(node.input(0)?)?.pop()? != 0 {
        "then_branch"
    } else {
        "else_branch"
    };
    let branch = node.attribute(taken)?.graph.as_ref()?;
    if branch.outputs.len() != node.outputs.len() || !branch.sparse_initializers.is_empty() {
        return None;
    }
    // Converting the branch to a graph and back reveals an invalid branch now, before the outer
    // graph has changed.
    let mut branch = graph
        .body(node, branch.clone())
        .and_then(|body| body.write())
        .ok()?;

    // Another body may use the same names, so every value of the branch gets a new name. The maps
    // below lead from old names to values, from old names to new names, and from new names to
    // values.
    let mut ids: HashMap<_, _> = node
        .captures
        .iter()
        .map(|&id| (graph[id].name.clone(), id))
        .collect();
    let own = branch
        .defined()
        .filter(|name| !name.is_empty())
        .map(str::to_owned)
        .collect_vec();
    ids.extend(
        own.into_iter()
            .map(|name| (name.clone(), graph.new_value(&name))),
    );
    let renamed: HashMap<_, _> = ids
        .iter()
        .map(|(name, &id)| (name.clone(), graph[id].name.clone()))
        .collect();
    let ids: HashMap<_, _> = ids
        .into_values()
        .chain([ABSENT])
        .map(|id| (graph[id].name.clone(), id))
        .collect();
    rename(&mut branch, &renamed);

    let find = |name: &str| ids.get(name).copied().ok_or_else(|| Error::invalid(name));
    for initializer in &branch.initializers {
        let id = find(renamed.get(initializer.name())?).ok()?;
        let tensor = Tensor::read(initializer.clone(), &graph.folder);
        graph[id].tensor = Some(tensor);
    }
    for mut inner in branch.nodes {
        inner.name = inner
            .name
            .filter(|name| !name.is_empty())
            .map(|name| graph.fresh_name(&name));
        graph.adopt(inner, node.origins.clone(), &find).ok()?;
    }
    let results: Vec<_> = branch
        .outputs
        .iter()
        .map(|output| find(output.name()).ok())
        .collect::<Option<_>>()?;
    for (&output, result) in node.outputs.iter().zip(results) {
        let copy = graph.emit(Op::Identity, &[result], []);
        graph.replace(output, copy);
    }
    Some(())
}

/// Renames the values in `body`, and the values that its own bodies read from it.
fn rename(body: &mut crate::proto::Graph, names: &HashMap<String, String>) {
    let of_nodes = body
        .nodes
        .iter_mut()
        .flat_map(|node| node.inputs.iter_mut().chain(&mut node.outputs));
    for name in of_nodes.chain(body.outputs.iter_mut().flat_map(|output| &mut output.name)) {
        if let Some(new) = names.get(name) {
            name.clone_from(new);
        }
    }
    for inner in body
        .nodes
        .iter_mut()
        .flat_map(|node| &mut node.attributes)
        .flat_map(Attribute::bodies_mut)
    {
        let captured = inner
            .captured()
            .into_iter()
            .filter_map(|name| Some((name.to_owned(), names.get(name)?.clone())))
            .collect();
        rename(inner, &captured);
    }
}

//! Prints a program as two Triton kernels, and the object that launches them.

mod body;
mod variables;

use std::collections::BTreeSet;

use foldhash::HashMap;
use itertools::Itertools;

use self::body::{Body, Store};
use self::variables::{Variables, kind_of};
use crate::Original;
use crate::derivative::gradients;
use crate::graph::{Graph, Node, NodeId, Part};
use crate::lift::{Program, Setting};
use crate::python::{INDENT, wrapped};

/// Tiles that no node stands for: masks, offsets, and the steps inside a function such as `_tanh`.
const N_SPARE_TILES: usize = 9;

/// The source of the kernels `_{name}_forward` and `_{name}_backward`, and of their launcher.
pub(crate) fn kernels(original: &Original<'_>, mut program: Program, name: &str) -> String {
    let variables = Variables::new(original, &mut program);
    let reduces = program.reduces();
    let printer = Printer {
        variables: &variables,
        reduces,
    };
    let results = program.results.iter();
    let stores = results
        .map(|&(part, node)| Store::Result(part, node))
        .collect_vec();
    let forward = printer.kernel(&program, &format!("_{name}_forward"), &stores, None);
    let n_forward_tiles = n_tiles(&program.graph, &stores);

    let found = gradients(&mut program.graph, &program.results);
    let stores = gradient_stores(&mut program, &found);
    let trained = stores.iter().filter_map(Store::operand).collect();
    let backward_name = format!("_{name}_backward");
    let backward = printer.kernel(&program, &backward_name, &stores, Some(&trained));

    let n_tiles = [n_forward_tiles, n_tiles(&program.graph, &stores)];
    let launcher = launcher(&program, &variables, name, &trained, n_tiles);
    [forward, backward, launcher].join("\n\n\n")
}

/// A store for each part of each operand that has a gradient.
fn gradient_stores(program: &mut Program, gradients: &HashMap<NodeId, NodeId>) -> Vec<Store> {
    let mut stores = Vec::new();
    for (position, operand) in program.operands.iter().enumerate() {
        let parts: &[Part] = if operand.is_halved {
            &Part::HALVES
        } else {
            &[Part::Whole]
        };
        let zero = program.graph.number(0.0);
        let gradient = |&part: &Part| {
            let load = program.graph.find(&Node::Load(position, part))?;
            gradients.get(&load).copied()
        };
        if parts.iter().any(|part| gradient(part).is_some()) {
            let store =
                |part: &Part| Store::Gradient(position, *part, gradient(part).unwrap_or(zero));
            stores.extend(parts.iter().map(store));
        }
    }
    stores
}

/// The most tiles that a kernel holds at once, if it computes each node once and in order.
fn n_tiles(graph: &Graph, stores: &[Store]) -> usize {
    let stored = stores.iter().map(Store::node).collect_vec();
    let nodes = graph.ancestry(&stored, |_| true);
    let mut last_uses = HashMap::default();
    for &id in &nodes {
        last_uses.extend(
            graph
                .node(id)
                .operands()
                .iter()
                .map(|&operand| (operand, id)),
        );
    }
    let mut alive = Vec::new();
    let mut most = 0;
    for &id in &nodes {
        alive.extend(Some(id).filter(|&id| graph.is_wide(id)));
        most = most.max(alive.len());
        // A loaded or a stored tile keeps its buffer for the whole loop.
        alive.retain(|tile| {
            let is_loaded = graph.node(*tile).operands().is_empty();
            is_loaded || stored.contains(tile) || last_uses.get(tile) != Some(&id)
        });
    }
    most + N_SPARE_TILES
}

struct Printer<'a> {
    variables: &'a Variables,
    reduces: bool,
}

impl Printer<'_> {
    /// `trained` is given for the backward kernel, and holds the operands that have gradients.
    fn kernel(
        &self,
        program: &Program,
        name: &str,
        stores: &[Store],
        trained: Option<&BTreeSet<usize>>,
    ) -> String {
        let variables = self.variables;
        let first = if trained.is_some() { "grad" } else { "out" };
        let tensors = std::iter::once(first).chain(variables.operands.iter().map(String::as_str));
        let mut lines = tensors.map(tensor_parameters).collect_vec();
        let settings = program.settings.iter().zip(&variables.settings);
        let mut settings = settings.map(|(setting, name)| match setting {
            Setting::Dtype(_) | Setting::Activation(_) => format!("{name}: tl.constexpr"),
            _ => name.clone(),
        });
        lines.push(settings.join(", "));
        let pointer = |&position: &usize| format!("grad_{}_ptr", variables.operands[position]);
        lines.push(trained.into_iter().flatten().map(pointer).join(", "));
        lines.push("n_jobs, n_middle, n_inner, n_spans, span, width".to_owned());
        let n_blocks = if self.reduces {
            ", N_BLOCKS: tl.constexpr"
        } else {
            ""
        };
        lines.push(format!("ROWS: tl.constexpr, BLOCK: tl.constexpr{n_blocks}"));
        lines.retain(|line| !line.is_empty());

        let parameters = lines.iter().map(|line| format!("{INDENT}{line},\n"));
        let body = Body::write(program, variables, stores, self.reduces);
        format!(
            "@triton.jit(do_not_specialize=_COUNTS)\ndef {name}(\n{}):  # fmt: skip\n{body}",
            parameters.format("")
        )
    }
}

fn tensor_parameters(name: &str) -> String {
    let kind = kind_of(name);
    format!("{name}_ptr, {name}_outer, {name}_middle, {name}_inner, {kind}: tl.constexpr")
}

fn launcher(
    program: &Program,
    variables: &Variables,
    name: &str,
    trained: &BTreeSet<usize>,
    [n_forward_tiles, n_backward_tiles]: [usize; 2],
) -> String {
    let quoted = |&position: &usize| format!("{:?}", variables.operands[position]);
    let mut operands = Vec::new();
    for (position, operand) in program.operands.iter().enumerate() {
        let options = [
            (operand.is_halved, "parts=2"),
            (!trained.contains(&position), "has_gradient=False"),
            (operand.may_be_whole, "may_be_whole=True"),
        ];
        let set = options
            .iter()
            .filter_map(|&(is_set, text)| is_set.then_some(text));
        let set: String = set.map(|option| format!(", {option}")).collect();
        operands.push(format!("_Operand({}{set})", quoted(&position)));
    }
    let mut arguments = vec![
        format!("_{name}_forward"),
        format!("_{name}_backward"),
        list("operands=", &operands),
        format!("n_tiles=({n_forward_tiles}, {n_backward_tiles})"),
    ];
    match program.results[..] {
        [(_, only)] if program.graph.is_wide(only) => {}
        [_] => arguments.push("result_parts=0".to_owned()),
        _ => arguments.push("result_parts=2".to_owned()),
    }
    let has_halves = program.operands.iter().any(|operand| operand.is_halved);
    if program.reduces() || has_halves {
        let is_implied = |group: &&BTreeSet<usize>| {
            let mut others = program.spanning.iter();
            others.any(|other| other != *group && other.is_subset(group))
        };
        let groups = program.spanning.iter().filter(|group| !is_implied(group));
        let groups = groups.map(|group| format!("[{}]", group.iter().map(quoted).join(", ")));
        arguments.push(list("spanning=", &groups.collect_vec()));
    }
    if program.reduces() {
        arguments.push("reduces=True".to_owned());
    }
    wrapped(0, &format!("_{name} = _Kernel"), &arguments, "")
}

/// A list that is a keyword argument on a line of its own.
fn list(keyword: &str, items: &[String]) -> String {
    let as_call = wrapped(1, keyword, items, ",");
    let inside = as_call.trim_start()[keyword.len() + 1..].trim_end_matches(',');
    format!("{keyword}[{}]", &inside[..inside.len() - 1])
}

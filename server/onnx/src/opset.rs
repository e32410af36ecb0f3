//! Raises a model's opset, by converting every node whose form or meaning differs in the new opset.

use crate::dtype::DType;
use crate::error::Error;
use crate::graph::Graph;
use crate::model::Model;
use crate::node::{ABSENT, Node, ValueId};
use crate::op::Op;
use crate::proto::{self, Attribute};
use crate::tensor::Tensor;

const OLDEST: i64 = 7;
const NEWEST: i64 = 26;
/// Pairs of an opset and the IR version that was introduced with it, the newest first.
const FIRST_IR: [(i64, i64); 9] = [
    (25, 13),
    (24, 12),
    (23, 11),
    (21, 10),
    (19, 9),
    (15, 8),
    (12, 7),
    (11, 6),
    (10, 5),
];
const REMEDY: &str = "leave out --opset, or export the model with the opset that you want";

impl Model {
    /// Converts the model to `opset`. After an error, the model is half converted and must not be
    /// used.
    pub fn raise_opset(&mut self, opset: i64) -> Result<(), Error> {
        let own = self.graph.opset;
        if opset == own {
            return Ok(());
        }
        let refusal = |obstacle: &str| {
            Error::new(
                format!("cannot go from opset {own} to {opset}: {obstacle}"),
                REMEDY,
            )
        };
        if opset < own {
            return Err(refusal("an opset can only be raised"));
        }
        if own < OLDEST || opset > NEWEST {
            return Err(refusal(&format!(
                "only opsets {OLDEST} to {NEWEST} are known"
            )));
        }
        if !self.shell.functions.is_empty() {
            return Err(refusal("the model defines functions of its own"));
        }
        raise(&mut self.graph, opset).map_err(|error| refusal(&error.cause))?;
        for entry in &mut self.shell.opsets {
            if proto::is_standard(entry.domain()) {
                entry.version = Some(opset);
            }
        }
        self.shell.ir_version = Some(self.graph.ir_version);
        Ok(())
    }
}

fn raise(graph: &mut Graph, opset: i64) -> Result<(), Error> {
    graph.edit_bodies(&mut |_, body| raise(body, opset).map(|()| true))?;
    let needed = FIRST_IR
        .into_iter()
        .find(|(since, _)| opset >= *since)
        .map_or(4, |(_, version)| version);
    graph.ir_version = graph.ir_version.max(needed);
    let own = std::mem::replace(&mut graph.opset, opset);
    let mut refused = None;
    graph.sweep(
        |graph, node| match convert(graph, node, &|since| own < since && since <= opset) {
            Some(Conversion::Rewritten) => Some(()),
            Some(Conversion::Unneeded) => None,
            None => {
                let op = node.stored.op();
                let name = node.stored.name();
                refused.get_or_insert(format!("there is no rule for the {op} node `{name}`"));
                None
            }
        },
    );
    graph.journal.changes = Vec::new();
    graph.journal.drawn = Vec::new();
    match refused {
        Some(cause) => Err(Error::new(cause, REMEDY)),
        None => graph.infer_all(),
    }
}

enum Conversion {
    Rewritten,
    /// The node means the same in the new opset.
    Unneeded,
}

/// Converts one node. `crosses(n)` tells whether the changes of opset `n` lie between the old
/// opset and the new one. Returns `None` if the node has to change and there is no rule for that.
fn convert(graph: &mut Graph, node: &Node, crosses: &dyn Fn(i64) -> bool) -> Option<Conversion> {
    let mut inputs = node.inputs.clone();
    let mut moved = Vec::new();
    let mut added = Vec::new();
    // Turns attributes into constant inputs, as most changes between opsets require.
    let mut to_inputs = |graph: &mut Graph, names: &[&'static str]| -> Option<Vec<ValueId>> {
        moved.extend(names);
        let input = |name: &&str| match (node.attribute(name), *name) {
            (None, _) => Some(ABSENT),
            (Some(attribute), "min" | "max" | "value") => {
                graph.add_scalar(graph.dtype(node.input(0)?)?, attribute.float().into())
            }
            (Some(attribute), "ratio") => graph.add_scalar(DType::FLOAT, attribute.float().into()),
            (Some(attribute), "k") => Some(graph.add_constant(Tensor::list(&[attribute.int()]))),
            (Some(attribute), _) => Some(graph.add_list(&attribute.ints)),
        };
        names.iter().map(input).collect()
    };
    let has_more_outputs = node
        .outputs
        .iter()
        .skip(1)
        .any(|&output| graph.is_used(output));
    match node.op() {
        Op::Foreign => {}
        Op::Slice if crosses(10) => inputs.extend(to_inputs(graph, &["starts", "ends", "axes"])?),
        Op::TopK if crosses(10) => inputs.extend(to_inputs(graph, &["k"])?),
        Op::Clip if crosses(11) => inputs.extend(to_inputs(graph, &["min", "max"])?),
        Op::Pad if crosses(11) => inputs.extend(to_inputs(graph, &["pads", "value"])?),
        Op::Dropout if crosses(12) && !has_more_outputs => {
            inputs.extend(to_inputs(graph, &["ratio"])?)
        }
        Op::Squeeze | Op::Unsqueeze | Op::ReduceSum if crosses(13) => {
            inputs.extend(to_inputs(graph, &["axes"])?)
        }
        Op::Split => {
            if crosses(13) {
                inputs.extend(to_inputs(graph, &["split"])?);
            }
            if crosses(18) && inputs.get(1).is_none_or(|&sizes| sizes == ABSENT) {
                added.push(Attribute::of_int("num_outputs", node.outputs.len() as i64));
            }
        }
        op if crosses(18) && node.stored.op().starts_with("Reduce") && op != Op::ReduceSum => {
            inputs.extend(to_inputs(graph, &["axes"])?)
        }
        Op::Softmax | Op::LogSoftmax | Op::Hardmax if crosses(13) => {
            return unflatten(graph, node).map(|()| Conversion::Rewritten);
        }
        Op::Scatter if crosses(11) => {
            return graph
                .rebuild(node, Op::ScatterElements, &inputs, node.attributes_with([]))
                .map(|()| Conversion::Rewritten);
        }
        Op::Resize
            if crosses(13)
                && !crosses(11)
                && node.text("coordinate_transformation_mode") != Some("tf_half_pixel_for_nn") =>
        {
            let is_empty = |input: &&mut ValueId| {
                graph
                    .constant(**input)
                    .is_some_and(|tensor| tensor.len() == 0)
            };
            for input in inputs.iter_mut().skip(1).filter(is_empty) {
                *input = ABSENT;
            }
        }
        Op::RoiAlign if crosses(16) => added.push(Attribute::of_text(
            "coordinate_transformation_mode",
            "output_half_pixel",
        )),
        Op::GridSample if crosses(20) => match node.text("mode") {
            Some("bilinear") => added.push(Attribute::of_text("mode", "linear")),
            Some("bicubic") => added.push(Attribute::of_text("mode", "cubic")),
            _ => {}
        },
        Op::Upsample if crosses(9) || crosses(10) => {
            return resize(graph, node).map(|()| Conversion::Rewritten);
        }
        Op::Resize if crosses(11) => return resize(graph, node).map(|()| Conversion::Rewritten),
        Op::BatchNormalization
            if crosses(9) && node.int("spatial") == Some(1) && node.outputs.len() == 1 =>
        {
            return graph
                .rebuild(
                    node,
                    node.op(),
                    &inputs,
                    node.attributes_without(&["spatial"]),
                )
                .map(|()| Conversion::Rewritten);
        }
        Op::BatchNormalization if crosses(9) && node.attribute("spatial").is_some() => return None,
        Op::Scan if crosses(9) => return None,
        Op::Resize if crosses(13) => return None,
        Op::Dropout if crosses(12) => return None,
        Op::BatchNormalization if crosses(14) && node.outputs.len() > 1 => return None,
        Op::DFT if crosses(20) => return None,
        Op::GroupNormalization if crosses(21) => return None,
        Op::Unknown => return None,
        _ => {}
    }
    let given = |inputs: &[ValueId]| inputs.iter().filter(|&&input| input != ABSENT).count();
    if added.is_empty() && given(&inputs) == given(&node.inputs) {
        return Some(Conversion::Unneeded);
    }
    let mut attributes = node.attributes_with(added);
    attributes.retain(|attribute| !moved.contains(&attribute.name()));
    graph
        .rebuild(node, node.op(), &inputs, attributes)
        .map(|()| Conversion::Rewritten)
}

/// Converts an Upsample or an old Resize. Before opset 11, coordinates were asymmetric, and
/// enlarging took the preceding element as the nearest one.
fn resize(graph: &mut Graph, node: &Node) -> Option<()> {
    let scales = match node.attribute("scales") {
        Some(listed) => {
            let scales: Vec<f64> = listed.floats.iter().map(|&scale| scale.into()).collect();
            graph.add_constant(Tensor::of_floats(
                DType::FLOAT,
                vec![scales.len()],
                &scales,
            )?)
        }
        None => node.input(1)?,
    };
    let x = node.input(0)?;
    let mut attributes = node.attributes_without(&["scales"]);
    if graph.opset < 11 {
        return graph.rebuild(
            node,
            if graph.opset < 10 {
                Op::Upsample
            } else {
                Op::Resize
            },
            &[x, scales],
            attributes,
        );
    }
    // Old opsets rounded differently when a Resize in nearest mode shrank its input. No conversion
    // rule covers that case.
    if !node.is(Op::Upsample) && node.text("mode") != Some("linear") {
        let only_enlarges = graph
            .constant(scales)?
            .floats()?
            .iter()
            .all(|&scale| scale >= 1.0);
        if !only_enlarges {
            return None;
        }
    }
    attributes.push(Attribute::of_text(
        "coordinate_transformation_mode",
        "asymmetric",
    ));
    attributes.push(Attribute::of_text("nearest_mode", "floor"));
    let no_region = Tensor::of_floats(DType::FLOAT, vec![0], &[])?;
    let region = if graph.opset < 13 {
        graph.add_constant(no_region)
    } else {
        ABSENT
    };
    graph.rebuild(node, Op::Resize, &[x, region, scales], attributes)
}

/// Converts a Softmax, LogSoftmax or Hardmax. Before opset 13, these operators worked on all the
/// axes from `axis` on, as if those were flattened.
fn unflatten(graph: &mut Graph, node: &Node) -> Option<()> {
    let x = node.input(0)?;
    let axis = node.int("axis").unwrap_or(1);
    let last = [Attribute::of_int("axis", -1)];
    if axis == -1 || graph.rank(x).is_some_and(|rank| axis == rank as i64 - 1) {
        return graph.rebuild(node, node.op(), &[x], last);
    }
    // The Reshape that restores the shape would take an empty axis for "copy this size", unless it
    // has `allowzero`, which came with opset 14.
    let is_positive = |size| graph.forced.is_positive(size);
    let attributes = match graph.shape(x) {
        Some([_, rest @ ..]) if axis == 1 && rest.iter().all(is_positive) => vec![],
        _ if graph.is_never_empty(x) => vec![],
        _ if graph.opset >= 14 => vec![Attribute::of_int("allowzero", 1)],
        _ => return None,
    };
    let flat = graph.emit(Op::Flatten, &[x], [Attribute::of_int("axis", axis)]);
    let shape = graph.emit(Op::Shape, &[x], []);
    let result = graph.emit(node.op(), &[flat], last);
    graph.rebuild(node, Op::Reshape, &[result, shape], attributes)
}

//! Raises a model's opset, by converting every node whose form or meaning has changed since.

use crate::dtype::DType;
use crate::error::Error;
use crate::graph::Graph;
use crate::model::Model;
use crate::node::{ABSENT, Node, ValueId};
use crate::proto::{self, Attribute};
use crate::tensor::Tensor;

const OLDEST: i64 = 7;
const NEWEST: i64 = 26;
/// Opsets, and the IR version that each came with.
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
    /// After an error, the model is half converted and of no further use.
    pub fn raise_opset(&mut self, opset: i64) -> Result<(), Error> {
        let own = self.graph.opset;
        let obstacle = match opset {
            _ if opset == own => return Ok(()),
            _ if opset < own => "an opset can only be raised".to_owned(),
            _ if own < OLDEST || opset > NEWEST => {
                format!("only opsets {OLDEST} to {NEWEST} are known")
            }
            _ if !self.shell.functions.is_empty() => {
                "the model defines functions of its own".to_owned()
            }
            _ => match raise(&mut self.graph, opset) {
                Err(error) => error.cause,
                Ok(()) => {
                    let standard = self
                        .shell
                        .opsets
                        .iter_mut()
                        .filter(|entry| proto::is_standard(entry.domain()));
                    standard.for_each(|entry| entry.version = Some(opset));
                    self.shell.ir_version = Some(self.graph.ir_version);
                    return Ok(());
                }
            },
        };
        Err(Error::new(
            format!("cannot go from opset {own} to {opset}: {obstacle}"),
            REMEDY,
        ))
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
    graph.sweep(|graph, node| {
        let changed = convert(graph, node, &|since| own < since && since <= opset);
        if changed.is_none() {
            refused.get_or_insert_with(|| {
                format!(
                    "there is no rule for the {} node `{}`",
                    node.op(),
                    node.stored.name()
                )
            });
        }
        changed?.then_some(())
    });
    (graph.journal.changes, graph.journal.drawn) = (Vec::new(), Vec::new());
    refused.map_or_else(|| graph.infer_all(), |cause| Err(Error::new(cause, REMEDY)))
}

/// Whether the node had to change. `None` if it would have to, and cannot.
fn convert(graph: &mut Graph, node: &Node, crosses: &dyn Fn(i64) -> bool) -> Option<bool> {
    let mut inputs = node.inputs.clone();
    let mut moved = Vec::new();
    let mut added = Vec::new();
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
        "" => {}
        "Slice" if crosses(10) => inputs.extend(to_inputs(graph, &["starts", "ends", "axes"])?),
        "TopK" if crosses(10) => inputs.extend(to_inputs(graph, &["k"])?),
        "Clip" if crosses(11) => inputs.extend(to_inputs(graph, &["min", "max"])?),
        "Pad" if crosses(11) => inputs.extend(to_inputs(graph, &["pads", "value"])?),
        "Dropout" if crosses(12) && !has_more_outputs => {
            inputs.extend(to_inputs(graph, &["ratio"])?)
        }
        "Squeeze" | "Unsqueeze" | "ReduceSum" if crosses(13) => {
            inputs.extend(to_inputs(graph, &["axes"])?)
        }
        "Split" => {
            if crosses(13) {
                inputs.extend(to_inputs(graph, &["split"])?);
            }
            if crosses(18) && inputs.get(1).is_none_or(|&sizes| sizes == ABSENT) {
                added.push(Attribute::of_int("num_outputs", node.outputs.len() as i64));
            }
        }
        op if crosses(18) && op.starts_with("Reduce") && op != "ReduceSum" => {
            inputs.extend(to_inputs(graph, &["axes"])?)
        }
        "Softmax" | "LogSoftmax" | "Hardmax" if crosses(13) => {
            return unflatten(graph, node).map(|()| true);
        }
        "Scatter" if crosses(11) => {
            return graph
                .rebuild(node, "ScatterElements", &inputs, node.attributes_with([]))
                .map(|()| true);
        }
        "Resize"
            if crosses(13)
                && !crosses(11)
                && node.text("coordinate_transformation_mode") != Some("tf_half_pixel_for_nn") =>
        {
            let is_empty = |input: &&mut ValueId| {
                graph
                    .constant(**input)
                    .is_some_and(|tensor| tensor.len() == 0)
            };
            inputs
                .iter_mut()
                .skip(1)
                .filter(is_empty)
                .for_each(|input| *input = ABSENT);
        }
        "RoiAlign" if crosses(16) => added.push(Attribute::of_text(
            "coordinate_transformation_mode",
            "output_half_pixel",
        )),
        "GridSample" if crosses(20) => match node.text("mode") {
            Some("bilinear") => added.push(Attribute::of_text("mode", "linear")),
            Some("bicubic") => added.push(Attribute::of_text("mode", "cubic")),
            _ => {}
        },
        "Upsample" if crosses(9) || crosses(10) => return resize(graph, node).map(|()| true),
        "Resize" if crosses(11) => return resize(graph, node).map(|()| true),
        "BatchNormalization"
            if crosses(9) && node.int("spatial") == Some(1) && node.outputs.len() == 1 =>
        {
            return graph
                .rebuild(
                    node,
                    node.op(),
                    &inputs,
                    node.attributes_without(&["spatial"]),
                )
                .map(|()| true);
        }
        "BatchNormalization" if crosses(9) && node.attribute("spatial").is_some() => return None,
        "Scan" if crosses(9) => return None,
        "Resize" if crosses(13) => return None,
        "Dropout" if crosses(12) => return None,
        "BatchNormalization" if crosses(14) && node.outputs.len() > 1 => return None,
        "DFT" if crosses(20) => return None,
        "GroupNormalization" if crosses(21) => return None,
        _ => node.is_known().then_some(())?,
    }
    let given = |inputs: &[ValueId]| inputs.iter().filter(|&&input| input != ABSENT).count();
    if added.is_empty() && given(&inputs) == given(&node.inputs) {
        return Some(false);
    }
    let mut attributes = node.attributes_with(added);
    attributes.retain(|attribute| !moved.contains(&attribute.name()));
    graph
        .rebuild(node, node.op(), &inputs, attributes)
        .map(|()| true)
}

/// Until opset 11, the coordinates were asymmetric, and the nearest element was the one before, when enlarging.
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
                "Upsample"
            } else {
                "Resize"
            },
            &[x, scales],
            attributes,
        );
    }
    let enlarges = || {
        Some(
            graph
                .constant(scales)?
                .floats()?
                .iter()
                .all(|&scale| scale >= 1.0),
        )
    };
    (node.is("Upsample") || node.text("mode") == Some("linear") || enlarges()?).then_some(())?;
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
    graph.rebuild(node, "Resize", &[x, region, scales], attributes)
}

/// Before opset 13, these worked on all the axes from `axis` on.
fn unflatten(graph: &mut Graph, node: &Node) -> Option<()> {
    let (x, axis, last) = (
        node.input(0)?,
        node.int("axis").unwrap_or(1),
        [Attribute::of_int("axis", -1)],
    );
    if axis == -1 || graph.rank(x).is_some_and(|rank| axis == rank as i64 - 1) {
        return graph.rebuild(node, node.op(), &[x], last);
    }
    // A 0 in Reshape's target copies a size of the flat tensor, and `allowzero` came with opset 14.
    let is_positive = |size| graph.forced.is_positive(size);
    let attributes = match graph.shape(x) {
        Some([_, rest @ ..]) if axis == 1 && rest.iter().all(is_positive) => vec![],
        _ if graph.is_never_empty(x) => vec![],
        _ if graph.opset >= 14 => vec![Attribute::of_int("allowzero", 1)],
        _ => return None,
    };
    let flat = graph.emit("Flatten", &[x], [Attribute::of_int("axis", axis)]);
    let shape = graph.emit("Shape", &[x], []);
    let result = graph.emit(node.op(), &[flat], last);
    graph.rebuild(node, "Reshape", &[result, shape], attributes)
}

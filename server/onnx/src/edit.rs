//! How passes change a graph.
//!
//! A rewrite emits new nodes, and then replaces an old value by a new one. `change` does the rest.

use std::mem::take;
use std::sync::Arc;

use itertools::Itertools;

use crate::dim::Dim;
use crate::dtype::DType;
use crate::graph::{Graph, Value};
use crate::infer::Fact;
use crate::node::{ABSENT, Node, NodeId, ValueId};
use crate::proto::{self, Attribute};
use crate::query::{Cut, signed};
use crate::tensor::Tensor;

impl Graph {
    pub(crate) fn fresh_name(&mut self, stem: &str) -> String {
        let numbered = (self.names.len()..).map(|number| format!("{stem}_{number}"));
        let name = [stem.to_owned()]
            .into_iter()
            .chain(numbered)
            .find(|name| !self.names.contains(name));
        self.names.extend(name.clone());
        name.unwrap_or_default()
    }

    pub(crate) fn new_value(&mut self, stem: &str) -> ValueId {
        let name = self.fresh_name(stem);
        let id = self.push_value(Value {
            name,
            ..Value::default()
        });
        self.journal.created.push(id);
        id
    }

    pub(crate) fn add_constant(&mut self, tensor: Tensor) -> ValueId {
        let id = self.new_value("constant");
        self.n_spare_bytes = self.n_spare_bytes.saturating_sub(tensor.n_bytes());
        (self[id].fact, self[id].tensor) = (Fact::of_constant(&tensor), Some(tensor));
        id
    }

    pub(crate) fn add_list(&mut self, values: &[i64]) -> ValueId {
        self.add_constant(Tensor::list(values))
    }

    pub(crate) fn add_scalar(&mut self, dtype: DType, value: f64) -> Option<ValueId> {
        Some(self.add_constant(Tensor::of_floats(dtype, vec![], &[value])?))
    }

    pub(crate) fn emit(
        &mut self,
        op: &str,
        inputs: &[ValueId],
        attributes: impl Into<Vec<Attribute>>,
    ) -> ValueId {
        self.emit_many(op, inputs, attributes.into(), 1)[0]
    }

    pub(crate) fn emit_many(
        &mut self,
        op: &str,
        inputs: &[ValueId],
        attributes: Vec<Attribute>,
        n_outputs: usize,
    ) -> Vec<ValueId> {
        let outputs = (0..n_outputs)
            .map(|_| self.new_value(&format!("{op}_output")))
            .collect_vec();
        let stored = proto::Node {
            op: Some(op.to_owned()),
            attributes,
            ..Default::default()
        }
        .into();
        let n_inputs = inputs
            .iter()
            .rposition(|&input| input != ABSENT)
            .map_or(0, |last| last + 1);
        let id = NodeId(self.slots.len());
        let inputs = inputs[..n_inputs].to_vec();
        let node = Node {
            id,
            inputs,
            outputs: outputs.clone(),
            captures: vec![],
            stored,
            origins: vec![],
        };
        self.infer(&node);
        self.link(node);
        self.journal.added.push(id);
        outputs
    }

    /// For Squeeze, Unsqueeze and the reductions, whose axes became an input at some opset.
    pub(crate) fn emit_on_axes(
        &mut self,
        op: &str,
        input: ValueId,
        axes: &[usize],
        mut attributes: Vec<Attribute>,
    ) -> ValueId {
        if self.opset
            >= if matches!(op, "Squeeze" | "Unsqueeze" | "ReduceSum") {
                13
            } else {
                18
            }
        {
            let axes = self.add_list(&signed(axes));
            return self.emit(op, &[input, axes], attributes);
        }
        attributes.push(Attribute::of_ints("axes", signed(axes)));
        self.emit(op, &[input], attributes)
    }

    pub(crate) fn emit_transpose(&mut self, input: ValueId, perm: &[usize]) -> ValueId {
        self.emit(
            "Transpose",
            &[input],
            [Attribute::of_ints("perm", signed(perm))],
        )
    }

    pub(crate) fn emit_reshape(&mut self, input: ValueId, target: &[i64]) -> ValueId {
        let target = self.add_list(target);
        self.emit("Reshape", &[input, target], [])
    }

    pub(crate) fn emit_cast(&mut self, input: ValueId, dtype: DType) -> ValueId {
        self.emit("Cast", &[input], [Attribute::of_int("to", dtype.0.into())])
    }

    pub(crate) fn emit_concat(&mut self, inputs: &[ValueId], axis: i64) -> ValueId {
        self.emit("Concat", inputs, [Attribute::of_int("axis", axis)])
    }

    pub(crate) fn emit_split(
        &mut self,
        input: ValueId,
        axis: usize,
        sizes: &[usize],
    ) -> Vec<ValueId> {
        let mut inputs = vec![input];
        let mut attributes = vec![Attribute::of_int("axis", axis as i64)];
        if self.opset >= 13 {
            inputs.push(self.add_list(&signed(sizes)));
        } else {
            attributes.push(Attribute::of_ints("split", signed(sizes)));
        }
        self.emit_many("Split", &inputs, attributes, sizes.len())
    }

    /// `None` if a bound is not constant, or the opset has no steps.
    pub(crate) fn emit_slice(&mut self, input: ValueId, cuts: &[Cut]) -> Option<ValueId> {
        let bounds = |bound: fn(&Cut) -> &Dim| {
            cuts.iter()
                .map(|cut| bound(cut).known())
                .collect::<Option<Vec<_>>>()
        };
        let starts = bounds(|cut| &cut.start)?;
        let ends = bounds(|cut| &cut.end)?;
        let (axes, steps): (Vec<_>, Vec<_>) = cuts.iter().map(|cut| (cut.axis, cut.step)).unzip();
        if self.opset >= 10 {
            let [starts, ends, axes, steps] =
                [starts, ends, axes, steps].map(|list| self.add_list(&list));
            return Some(self.emit("Slice", &[input, starts, ends, axes, steps], []));
        }
        let attributes = [("starts", starts), ("ends", ends), ("axes", axes)]
            .map(|(name, list)| Attribute::of_ints(name, list));
        steps
            .iter()
            .all(|&step| step == 1)
            .then(|| self.emit("Slice", &[input], attributes))
    }

    /// Emits a node that computes what `node` did.
    pub(crate) fn rebuild(
        &mut self,
        node: &Node,
        op: &str,
        inputs: &[ValueId],
        attributes: impl Into<Vec<Attribute>>,
    ) -> Option<()> {
        let outputs = self.emit_many(op, inputs, attributes.into(), node.outputs.len());
        node.outputs
            .iter()
            .zip(outputs)
            .for_each(|(&old, new)| self.replace(old, new));
        Some(())
    }

    /// `new` must hold what `old` does, and must not depend on it.
    pub(crate) fn replace(&mut self, old: ValueId, new: ValueId) {
        if old == ABSENT || old == new {
            return;
        }
        self.detach(old);
        let is_fresh = self.journal.created.contains(&new);
        let result = match self[new].producer {
            // The old name lives on, for whatever refers to tensors by name.
            Some(producer) if is_fresh || self.is_pinned(old) && self.can_give_up_name(new) => {
                self.edit_node(producer, |node| {
                    node.outputs
                        .iter_mut()
                        .filter(|id| **id == new)
                        .for_each(|id| *id = old)
                });
                (self[old].producer, self[new].producer) = (Some(producer), None);
                self.redirect(new, old);
                old
            }
            None if is_fresh && !self[old].is_output && self[new].users.is_empty() => {
                (self[old].tensor, self[old].fact) =
                    (self[new].tensor.take(), self[new].fact.clone());
                old
            }
            _ if self.is_pinned(old) => {
                let copy = match self.constant(new).filter(|_| is_fresh && self.opset >= 9) {
                    Some(tensor) => self.emit(
                        "Constant",
                        &[],
                        [Attribute::of_tensor("value", tensor.to_proto(""))],
                    ),
                    None => self.emit("Identity", &[new], []),
                };
                return self.replace(old, copy);
            }
            _ => {
                self.redirect(old, new);
                new
            }
        };
        self.journal.results.push((old, result));
    }

    /// Like `replace`, unless that would only trade the producer for an Identity.
    pub(crate) fn bypass(&mut self, old: ValueId, existing: ValueId) -> Option<()> {
        let is_worthwhile = !self.is_pinned(old) || self.can_give_up_name(existing);
        (is_worthwhile && old != ABSENT && existing != ABSENT).then(|| self.replace(old, existing))
    }

    fn can_give_up_name(&self, value: ValueId) -> bool {
        self[value].producer.is_some() && self[value].tensor.is_none() && !self.is_pinned(value)
    }

    /// Frees a value from its producer. One with further outputs stays until `commit` finds them unused.
    pub(crate) fn detach(&mut self, value: ValueId) {
        let Some(node) = self[value].producer.and_then(|id| self.node(id)) else {
            return;
        };
        self[value].tensor = None;
        if node.outputs.len() == 1 {
            return self.remove(&node);
        }
        let spare = self.new_value("unused");
        (self[spare].producer, self[value].producer) = (Some(node.id), None);
        self.edit_node(node.id, |node| {
            node.outputs
                .iter_mut()
                .filter(|id| **id == value)
                .for_each(|id| *id = spare)
        });
    }

    pub(crate) fn redirect(&mut self, old: ValueId, new: ValueId) {
        for user in take(&mut self[old].users) {
            self.edit_node(user, |node| {
                node.inputs
                    .iter_mut()
                    .filter(|id| **id == old)
                    .for_each(|id| *id = new)
            });
            self[new].users.push(user);
        }
    }

    pub(crate) fn edit_node(&mut self, id: NodeId, edit: impl FnOnce(&mut Node)) {
        if let Some(node) = &mut self.slots[id.0] {
            edit(Arc::make_mut(node));
        }
    }

    pub(crate) fn remove(&mut self, node: &Node) {
        let Some(node) = self.slots[node.id.0].take() else {
            return;
        };
        node.reads()
            .for_each(|value| self[value].users.retain(|&user| user != node.id));
        node.outputs
            .iter()
            .for_each(|&value| self[value].producer = None);
        self.journal.removed.push(node);
    }
}

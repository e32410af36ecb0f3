//! How passes change a graph.
//!
//! A rewrite emits new nodes, and then replaces an old value by a new one. Afterwards
//! [`Graph::commit`] removes the nodes that are no longer needed.

use std::mem::take;
use std::sync::Arc;

use itertools::Itertools;

use crate::dim::Dim;
use crate::dtype::DType;
use crate::graph::{Graph, Value};
use crate::infer::Fact;
use crate::node::{ABSENT, Node, NodeId, ValueId};
use crate::op::Op;
use crate::proto::{self, Attribute};
use crate::query::{Cut, signed};
use crate::tensor::Tensor;

impl Graph {
    /// Reserves a name that is not in use: `stem` itself, or `stem` with a number.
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
        self[id].fact = Fact::of_constant(&tensor);
        self[id].tensor = Some(tensor);
        id
    }

    pub(crate) fn add_list(&mut self, values: &[i64]) -> ValueId {
        self.add_constant(Tensor::list(values))
    }

    pub(crate) fn add_scalar(&mut self, dtype: DType, value: f64) -> Option<ValueId> {
        Some(self.add_constant(Tensor::of_floats(dtype, vec![], &[value])?))
    }

    /// Adds a node with one output, and returns that output.
    pub(crate) fn emit(
        &mut self,
        op: Op,
        inputs: &[ValueId],
        attributes: impl Into<Vec<Attribute>>,
    ) -> ValueId {
        self.emit_many(op, inputs, attributes.into(), 1)[0]
    }

    pub(crate) fn emit_many(
        &mut self,
        op: Op,
        inputs: &[ValueId],
        attributes: Vec<Attribute>,
        n_outputs: usize,
    ) -> Vec<ValueId> {
        let outputs = (0..n_outputs)
            .map(|_| self.new_value(&format!("{op}_output")))
            .collect_vec();
        let stored = proto::Node {
            op: Some(op.to_string()),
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
            op,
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

    /// Emits a Squeeze, an Unsqueeze or a reduction. Their axes are an attribute in old opsets and
    /// an input in new opsets.
    pub(crate) fn emit_on_axes(
        &mut self,
        op: Op,
        input: ValueId,
        axes: &[usize],
        mut attributes: Vec<Attribute>,
    ) -> ValueId {
        let is_input_since = if matches!(op, Op::Squeeze | Op::Unsqueeze | Op::ReduceSum) {
            13
        } else {
            18
        };
        if self.opset >= is_input_since {
            let axes = self.add_list(&signed(axes));
            return self.emit(op, &[input, axes], attributes);
        }
        attributes.push(Attribute::of_ints("axes", signed(axes)));
        self.emit(op, &[input], attributes)
    }

    pub(crate) fn emit_transpose(&mut self, input: ValueId, perm: &[usize]) -> ValueId {
        self.emit(
            Op::Transpose,
            &[input],
            [Attribute::of_ints("perm", signed(perm))],
        )
    }

    pub(crate) fn emit_reshape(&mut self, input: ValueId, target: &[i64]) -> ValueId {
        let target = self.add_list(target);
        self.emit(Op::Reshape, &[input, target], [])
    }

    pub(crate) fn emit_cast(&mut self, input: ValueId, dtype: DType) -> ValueId {
        self.emit(
            Op::Cast,
            &[input],
            [Attribute::of_int("to", dtype.0.into())],
        )
    }

    pub(crate) fn emit_concat(&mut self, inputs: &[ValueId], axis: i64) -> ValueId {
        self.emit(Op::Concat, inputs, [Attribute::of_int("axis", axis)])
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
        self.emit_many(Op::Split, &inputs, attributes, sizes.len())
    }

    /// Emits a Slice. Returns `None` if a bound is not constant, or if a cut has a step and the
    /// opset is too old for steps.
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
            return Some(self.emit(Op::Slice, &[input, starts, ends, axes, steps], []));
        }
        let attributes = [("starts", starts), ("ends", ends), ("axes", axes)]
            .map(|(name, list)| Attribute::of_ints(name, list));
        if steps.iter().any(|&step| step != 1) {
            return None;
        }
        Some(self.emit(Op::Slice, &[input], attributes))
    }

    /// Replaces `node` by a new node that computes the same outputs. Always returns `Some`, so that
    /// a rewrite can end with this call.
    pub(crate) fn rebuild(
        &mut self,
        node: &Node,
        op: Op,
        inputs: &[ValueId],
        attributes: impl Into<Vec<Attribute>>,
    ) -> Option<()> {
        let outputs = self.emit_many(op, inputs, attributes.into(), node.outputs.len());
        for (&old, new) in node.outputs.iter().zip(outputs) {
            self.replace(old, new);
        }
        Some(())
    }

    /// Makes everything that read `old` read `new`. The two must be equal, and `new` must not
    /// depend on `old`.
    pub(crate) fn replace(&mut self, old: ValueId, new: ValueId) {
        if old == ABSENT || old == new {
            return;
        }
        self.detach(old);
        let is_fresh = self.journal.created.contains(&new);
        let result = match self[new].producer {
            // The new producer takes over the old value, so that the name survives for whatever
            // refers to tensors by name.
            Some(producer) if is_fresh || self.is_pinned(old) && self.can_give_up_name(new) => {
                self.edit_node(producer, |node| substitute(&mut node.outputs, new, old));
                self[old].producer = Some(producer);
                self[new].producer = None;
                self.redirect(new, old);
                old
            }
            // A new constant moves into the old value, which also keeps the name.
            None if is_fresh && !self[old].is_output && self[new].users.is_empty() => {
                self[old].tensor = self[new].tensor.take();
                self[old].fact = self[new].fact.clone();
                old
            }
            // The old name has to stay, and the producer of `new` cannot take the name over. So an
            // extra Constant or Identity node produces the value under the old name.
            _ if self.is_pinned(old) => {
                let copy = match self.constant(new).filter(|_| is_fresh && self.opset >= 9) {
                    Some(tensor) => self.emit(
                        Op::Constant,
                        &[],
                        [Attribute::of_tensor("value", tensor.to_proto(""))],
                    ),
                    None => self.emit(Op::Identity, &[new], []),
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

    /// Like [`Self::replace`], but returns `None` and does nothing if the replacement would only
    /// swap the producer of `old` for an Identity node.
    pub(crate) fn bypass(&mut self, old: ValueId, existing: ValueId) -> Option<()> {
        let is_worthwhile = !self.is_pinned(old) || self.can_give_up_name(existing);
        if !is_worthwhile || old == ABSENT || existing == ABSENT {
            return None;
        }
        self.replace(old, existing);
        Some(())
    }

    fn can_give_up_name(&self, value: ValueId) -> bool {
        self[value].producer.is_some() && self[value].tensor.is_none() && !self.is_pinned(value)
    }

    /// Cuts a value off from its producer. A producer with further outputs stays until
    /// [`Self::commit`] finds that those outputs are unused.
    pub(crate) fn detach(&mut self, value: ValueId) {
        let Some(node) = self[value].producer.and_then(|id| self.node(id)) else {
            return;
        };
        self[value].tensor = None;
        if node.outputs.len() == 1 {
            return self.remove(&node);
        }
        let spare = self.new_value("unused");
        self[spare].producer = Some(node.id);
        self[value].producer = None;
        self.edit_node(node.id, |node| substitute(&mut node.outputs, value, spare));
    }

    /// Makes the users of `old` read `new` instead.
    pub(crate) fn redirect(&mut self, old: ValueId, new: ValueId) {
        for user in take(&mut self[old].users) {
            self.edit_node(user, |node| substitute(&mut node.inputs, old, new));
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
        for value in node.reads() {
            self[value].users.retain(|&user| user != node.id);
        }
        for &value in &node.outputs {
            self[value].producer = None;
        }
        self.journal.removed.push(node);
    }
}

fn substitute(values: &mut [ValueId], old: ValueId, new: ValueId) {
    for value in values {
        if *value == old {
            *value = new;
        }
    }
}

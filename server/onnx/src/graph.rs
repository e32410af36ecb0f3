//! A graph in which each value knows its producer and its users, and the conversion of that graph
//! from and to protobuf messages.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use crate::change::Journal;
use crate::dim::Forced;
use crate::dtype::DType;
use crate::error::Error;
use crate::external::Folder;
use crate::infer::Fact;
use crate::node::{ABSENT, Node, NodeId, ValueId};
use crate::op::Op;
use crate::proto::{self, Attribute, Declaration};
use crate::tensor::Tensor;

#[derive(Clone, Default)]
pub(crate) struct Graph {
    pub(crate) opset: i64,
    pub(crate) ir_version: i64,
    pub(crate) folder: Arc<Folder>,
    /// The nodes, indexed by [`NodeId`]. A removed node leaves its slot empty.
    pub(crate) slots: Vec<Option<Arc<Node>>>,
    pub(crate) values: Vec<Value>,
    /// Every name that is in use in this graph or in one of its bodies.
    pub(crate) names: HashSet<String>,
    pub(crate) journal: Journal,
    /// How many more bytes of constants the passes may compute.
    pub(crate) n_spare_bytes: usize,
    /// How many bodies this graph is nested in. The depth keeps a body's unknown sizes apart from
    /// the unknown sizes of the graphs around the body.
    pub(crate) depth: usize,
    /// What the nodes of this graph, and of the graphs around it, prove about sizes.
    pub(crate) forced: Forced,
    /// The stored graph without its nodes and initializers.
    pub(crate) shell: proto::Graph,
}

#[derive(Clone, Default)]
pub(crate) struct Value {
    pub(crate) name: String,
    pub(crate) producer: Option<NodeId>,
    /// The nodes that read the value, each as often as it does so.
    pub(crate) users: Vec<NodeId>,
    /// The value's initializer, or the tensor in the Constant node that produces it.
    pub(crate) tensor: Option<Tensor>,
    pub(crate) fact: Fact,
    /// The type that the file declares, which is used only where inference finds none.
    pub(crate) declared: Option<DType>,
    /// Whether the caller gives the value, or may override its initializer.
    pub(crate) is_input: bool,
    pub(crate) is_output: bool,
}

impl Graph {
    /// Adds the values and nodes of `stored`, and infers their shapes. `ids` holds the values that
    /// `stored` may read from an outer graph.
    pub(crate) fn fill(
        &mut self,
        mut stored: proto::Graph,
        mut ids: HashMap<String, ValueId>,
    ) -> Result<(), Error> {
        stored.collect_names(&mut self.names);
        self.values
            .resize(self.values.len().max(1), Value::default());
        ids.insert(String::new(), ABSENT);
        for name in stored.defined() {
            if !ids.contains_key(name) {
                ids.insert(
                    name.to_owned(),
                    self.push_value(Value {
                        name: name.to_owned(),
                        ..Value::default()
                    }),
                );
            }
        }
        let find = |name: &str| {
            ids.get(name)
                .copied()
                .ok_or_else(|| Error::invalid(format!("`{name}` is read, but nothing defines it")))
        };
        for input in &stored.inputs {
            let id = find(input.name())?;
            self[id].is_input = true;
            self[id].fact = Fact::of_input(input);
            // Runtimes do not enforce the shapes that a body declares for its inputs.
            if self.depth > 0 {
                self[id].fact.shape = None;
            }
        }
        for sparse in &stored.sparse_initializers {
            self[find(sparse.values.name())?].is_input = true;
        }
        for initializer in std::mem::take(&mut stored.initializers) {
            let id = find(initializer.name())?;
            // Before IR 4, every initializer has to be listed as an input.
            self[id].is_input &= self.ir_version >= 4;
            self[id].tensor = Some(Tensor::read(initializer, &self.folder));
        }
        for output in &stored.outputs {
            self[find(output.name())?].is_output = true;
        }
        for declaration in stored.declarations.iter().chain(&stored.outputs) {
            if let (Some(&id), dtype @ 1..) =
                (ids.get(declaration.name()), declaration.kind.tensor.dtype())
            {
                self[id].declared = Some(DType(dtype));
            }
        }
        for (position, node) in std::mem::take(&mut stored.nodes).into_iter().enumerate() {
            self.adopt(node, vec![position], &find)?;
        }
        self.shell = stored;
        self[ABSENT] = Value::default();
        self.infer_all()
    }

    /// Adds a stored node. `find` gives the value that a name stands for.
    pub(crate) fn adopt(
        &mut self,
        mut stored: proto::Node,
        origins: Vec<usize>,
        find: &dyn Fn(&str) -> Result<ValueId, Error>,
    ) -> Result<NodeId, Error> {
        let ids = |names: Vec<String>| {
            names
                .iter()
                .map(|name| find(name))
                .collect::<Result<Vec<_>, _>>()
        };
        let inputs = ids(std::mem::take(&mut stored.inputs))?;
        let outputs = ids(std::mem::take(&mut stored.outputs))?;
        let captured = stored
            .attributes
            .iter()
            .flat_map(Attribute::bodies)
            .flat_map(proto::Graph::captured);
        let captures = captured.unique().map(find).collect::<Result<_, _>>()?;
        let is_defined =
            |value: &&Value| value.producer.is_some() || value.is_input || value.tensor.is_some();
        if let Some(value) = outputs
            .iter()
            .filter(|&&id| id != ABSENT)
            .map(|&id| &self[id])
            .find(is_defined)
        {
            return Err(Error::invalid(format!("`{}` is defined twice", value.name)));
        }
        let id = NodeId(self.slots.len());
        let node = Node {
            id,
            op: Op::of(&stored),
            inputs,
            outputs,
            captures,
            stored: stored.into(),
            origins,
        };
        if node.is(Op::Constant) && node.output() != ABSENT {
            self[node.output()].tensor = self.held_by(&node);
        }
        self.link(node);
        Ok(id)
    }

    /// The tensor that a Constant node holds.
    fn held_by(&self, constant: &Node) -> Option<Tensor> {
        let attribute = constant.stored.attributes.first()?;
        let floats = attribute
            .floats
            .iter()
            .map(|&value| value.into())
            .collect_vec();
        match attribute.name() {
            "value" => Some(Tensor::read(
                attribute.tensor.as_ref()?.clone(),
                &self.folder,
            )),
            "value_int" => Tensor::of_ints(DType::INT64, vec![], &[attribute.int()]),
            "value_ints" => Some(Tensor::list(&attribute.ints)),
            "value_float" => Tensor::of_floats(DType::FLOAT, vec![], &[attribute.float().into()]),
            "value_floats" => Tensor::of_floats(DType::FLOAT, vec![floats.len()], &floats),
            _ => None,
        }
    }

    /// Adds a node, and registers it as the user of its inputs and the producer of its outputs.
    pub(crate) fn link(&mut self, node: Node) {
        for value in node.reads() {
            self[value].users.push(node.id);
        }
        for &id in node.outputs.iter().filter(|&&id| id != ABSENT) {
            self[id].producer = Some(node.id);
        }
        self.slots.push(Some(node.into()));
    }

    pub(crate) fn push_value(&mut self, value: Value) -> ValueId {
        self.values.push(value);
        ValueId(self.values.len() - 1)
    }

    pub(crate) fn value_ids(&self) -> impl Iterator<Item = ValueId> + use<> {
        (1..self.values.len()).map(ValueId)
    }

    pub(crate) fn node(&self, id: NodeId) -> Option<Arc<Node>> {
        self.slots.get(id.0)?.clone()
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.slots.iter().flatten()
    }

    /// Sorts the nodes so that producers come before their users, and otherwise as in the file.
    /// Fails on a cycle.
    pub(crate) fn order(&self) -> Result<Vec<NodeId>, Error> {
        // A depth-first search with a stack of its own, because a long chain would overflow the
        // call stack. A node is open from when it is first visited until it is done.
        let mut order = Vec::new();
        let mut is_done = vec![false; self.slots.len()];
        let mut is_open = vec![false; self.slots.len()];
        for root in self.nodes().sorted_by_key(|node| node.origins.first()) {
            let mut stack = vec![(root, root.reads())];
            while let Some((node, reads)) = stack.last_mut().filter(|_| !is_done[root.id.0]) {
                is_open[node.id.0] = true;
                let pending = reads.find_map(|value| {
                    Some((value, self[value].producer.filter(|id| !is_done[id.0])?))
                });
                match pending {
                    Some((value, id)) if is_open[id.0] => {
                        return Err(Error::invalid(format!(
                            "the graph has a cycle through `{}`",
                            self[value].name
                        )));
                    }
                    Some((_, id)) => {
                        stack.extend(self.slots[id.0].iter().map(|node| (node, node.reads())))
                    }
                    None => {
                        is_done[node.id.0] = true;
                        order.push(node.id);
                        stack.pop();
                    }
                }
            }
        }
        Ok(order)
    }

    /// Converts the graph back to a message.
    pub(crate) fn write(&self) -> Result<proto::Graph, Error> {
        let mut stored = self.shell.clone();
        let names = |ids: &[ValueId]| ids.iter().map(|&id| self[id].name.clone()).collect();
        for value in self.values.iter().filter(|value| value.producer.is_none()) {
            stored.initializers.extend(
                value
                    .tensor
                    .as_ref()
                    .map(|tensor| tensor.to_proto(&value.name)),
            );
        }
        for node in self.order()?.into_iter().filter_map(|id| self.node(id)) {
            let inputs = names(&node.inputs);
            let outputs = names(&node.outputs);
            stored.nodes.push(proto::Node {
                inputs,
                outputs,
                ..proto::Node::clone(&node.stored)
            });
        }
        let kept = |is_kept: fn(&Value) -> bool| -> HashSet<_> {
            self.values
                .iter()
                .filter(|value| is_kept(value))
                .map(|value| value.name.as_str())
                .collect()
        };
        let inputs = kept(|value| value.is_input);
        let live = kept(|value| value.producer.is_some() || value.tensor.is_some());
        stored.inputs.retain(|input| inputs.contains(input.name()));
        stored
            .declarations
            .retain(|declared| live.contains(declared.name()) || inputs.contains(declared.name()));
        if self.ir_version < 4 {
            stored
                .inputs
                .extend(stored.initializers.iter().map(declaration));
        }
        Ok(stored)
    }
}

/// Declares an initializer as an input, as models before IR 4 must.
fn declaration(initializer: &proto::Tensor) -> Declaration {
    let mut declaration = Declaration {
        name: initializer.name.clone(),
        ..Declaration::default()
    };
    let tensor = declaration
        .kind
        .mut_or_insert_default()
        .tensor
        .mut_or_insert_default();
    let dims = initializer.dims.iter().map(|&size| proto::Dimension {
        size: Some(size),
        ..Default::default()
    });
    tensor.dtype = initializer.dtype;
    tensor.shape.mut_or_insert_default().dims = dims.collect();
    declaration
}

impl Index<ValueId> for Graph {
    type Output = Value;

    fn index(&self, id: ValueId) -> &Value {
        &self.values[id.0]
    }
}

impl IndexMut<ValueId> for Graph {
    fn index_mut(&mut self, id: ValueId) -> &mut Value {
        &mut self.values[id.0]
    }
}

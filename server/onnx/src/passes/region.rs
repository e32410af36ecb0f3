//! Moves connected nodes into another form, such as another layout or type, converting only at the borders.

use foldhash::{HashMap, HashSet};

use crate::dtype::DType;
use crate::graph::Graph;
use crate::infer::UNARY;
use crate::node::{ABSENT, Node, ValueId};
use crate::proto::Attribute;
use crate::tensor::Tensor;

pub(super) trait Form {
    fn enter(&self, graph: &mut Graph, value: ValueId) -> Option<ValueId>;
    fn leave(&self, graph: &mut Graph, value: ValueId) -> ValueId;
    fn constant(&self, tensor: &Tensor) -> Option<Tensor>;
}

pub(super) struct Region<F> {
    form: F,
    /// For a value, its twin in the other form.
    twins: HashMap<ValueId, ValueId>,
    /// The values that are computed from their twins.
    exits: HashSet<ValueId>,
}

impl<F: Form> Region<F> {
    pub(super) fn new(form: F) -> Self {
        Self {
            form,
            twins: HashMap::default(),
            exits: HashSet::default(),
        }
    }

    pub(super) fn twin(&mut self, graph: &mut Graph, value: ValueId) -> Option<ValueId> {
        if graph.is_constant(value) {
            let converted = self.form.constant(graph.constant(value)?)?;
            return Some(graph.add_constant(converted));
        }
        let twin = self
            .live_twin(graph, value)
            .or_else(|| self.form.enter(graph, value))?;
        self.twins.insert(value, twin);
        Some(twin)
    }

    pub(super) fn is_exit(&self, value: ValueId) -> bool {
        self.exits.contains(&value)
    }

    /// Has `node`'s output computed from `twin`.
    pub(super) fn exit(&mut self, graph: &mut Graph, node: &Node, twin: ValueId) -> Option<()> {
        let result = self.form.leave(graph, twin);
        graph.replace(node.output(), result);
        self.twins.insert(node.output(), twin);
        self.exits.insert(node.output());
        Some(())
    }

    /// Takes in a Conv. `convert` gives each attribute that has a value for each axis its new form.
    pub(super) fn take_conv(
        &mut self,
        graph: &mut Graph,
        node: &Node,
        convert: impl Fn(&str) -> Option<Attribute>,
    ) -> Option<()> {
        let changed: Vec<_> = ["kernel_shape", "strides", "dilations", "pads"]
            .into_iter()
            .filter_map(convert)
            .collect();
        let [data, weight] = [
            self.twin(graph, node.input(0)?)?,
            self.twin(graph, node.input(1)?)?,
        ];
        let twin = graph.emit(
            "Conv",
            &[data, weight, node.input(2).unwrap_or(ABSENT)],
            node.attributes_with(changed),
        );
        self.exit(graph, node, twin)
    }

    /// Takes in an element-wise node, if that needs no new conversion.
    pub(super) fn extend(&mut self, graph: &mut Graph, node: &Node) -> Option<()> {
        let n_operands = match node.op() {
            "Add" | "Sub" | "Mul" | "Div" | "Pow" | "Max" | "Min" | "Sum" | "PRelu" => {
                node.inputs.len()
            }
            "BatchNormalization" if node.outputs.len() == 1 && node.int("spatial") != Some(0) => 1,
            _ => node.require(UNARY).map(|()| 1)?,
        };
        let (operands, others) = node.inputs.split_at_checked(n_operands)?;
        let is_free = |&value: &ValueId| {
            graph.constant(value).is_some() || self.live_twin(graph, value).is_some()
        };
        (operands.iter().any(|&value| self.is_exit(value)) && operands.iter().all(is_free))
            .then_some(())?;
        let twins: Vec<_> = operands
            .iter()
            .map(|&value| self.twin(graph, value))
            .collect::<Option<_>>()?;
        let twin = graph.emit(
            node.op(),
            &[&twins, others].concat(),
            node.attributes_with([]),
        );
        self.exit(graph, node, twin)
    }

    fn live_twin(&self, graph: &Graph, value: ValueId) -> Option<ValueId> {
        self.twins
            .get(&value)
            .copied()
            .filter(|&twin| graph[twin].producer.is_some())
    }
}

/// A narrower element type.
pub(super) struct Narrowed {
    pub(super) wide: DType,
    pub(super) narrow: DType,
}

impl Form for Narrowed {
    fn enter(&self, graph: &mut Graph, value: ValueId) -> Option<ValueId> {
        Some(graph.emit_cast(value, self.narrow))
    }

    fn leave(&self, graph: &mut Graph, value: ValueId) -> ValueId {
        graph.emit_cast(value, self.wide)
    }

    /// `None` if a value is out of the narrow type's range.
    fn constant(&self, tensor: &Tensor) -> Option<Tensor> {
        let narrowed = tensor.cast(self.narrow)?;
        let survives = |(before, after): (f64, f64)| before.is_finite() == after.is_finite();
        tensor
            .floats()?
            .into_iter()
            .zip(narrowed.floats()?)
            .all(survives)
            .then_some(narrowed)
    }
}

impl Region<Narrowed> {
    /// Narrows those of the inputs at `ports` that are wide, and so the output if it is.
    pub(super) fn narrow(
        &mut self,
        graph: &mut Graph,
        node: &Node,
        ports: std::ops::Range<usize>,
    ) -> Option<()> {
        let mut inputs = node.inputs.clone();
        for input in inputs.get_mut(ports)? {
            if graph.dtype(*input) == Some(self.form.wide) {
                *input = self.twin(graph, *input)?;
            } else if *input != ABSENT {
                graph.dtype(*input)?;
            }
        }
        (inputs != node.inputs && node.outputs.len() == 1).then_some(())?;
        let result = graph.emit(node.op(), &inputs, node.attributes_with([]));
        if graph.dtype(result)? == graph.dtype(node.output())? {
            graph.replace(node.output(), result);
            return Some(());
        }
        self.exit(graph, node, result)
    }
}

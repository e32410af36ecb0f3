//! Moves connected nodes into another form, such as another layout or element type, and converts
//! values only at the borders of that region.

use foldhash::{HashMap, HashSet};

use crate::dtype::DType;
use crate::graph::Graph;
use crate::infer::UNARY;
use crate::node::{ABSENT, Node, ValueId};
use crate::op::Op;
use crate::proto::Attribute;
use crate::tensor::Tensor;

/// How values are converted to and from the other form.
pub(super) trait Form {
    /// Emits the conversion of `value` to the other form.
    fn enter(&self, graph: &mut Graph, value: ValueId) -> Option<ValueId>;
    /// Emits the conversion of `value` back to the original form.
    fn leave(&self, graph: &mut Graph, value: ValueId) -> ValueId;
    /// Converts a constant to the other form.
    fn constant(&self, tensor: &Tensor) -> Option<Tensor>;
}

pub(super) struct Region<F> {
    form: F,
    /// Maps a value to its twin: the same value in the other form.
    twins: HashMap<ValueId, ValueId>,
    /// The values that are now converted back from their twins, at the border of the region.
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

    /// Finds or makes the twin of `value`.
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

    /// Replaces the output of `node` by the conversion of `twin` back to the original form.
    pub(super) fn exit(&mut self, graph: &mut Graph, node: &Node, twin: ValueId) -> Option<()> {
        let result = self.form.leave(graph, twin);
        graph.replace(node.output(), result);
        self.twins.insert(node.output(), twin);
        self.exits.insert(node.output());
        Some(())
    }

    /// Moves a Conv into the region. `convert` gives the new form of each attribute that has a
    /// value for each axis.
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
        let data = self.twin(graph, node.input(0)?)?;
        let weight = self.twin(graph, node.input(1)?)?;
        let twin = graph.emit(
            Op::Conv,
            &[data, weight, node.input(2).unwrap_or(ABSENT)],
            node.attributes_with(changed),
        );
        self.exit(graph, node, twin)
    }

    /// Moves an element-wise node into the region, if the node touches the region and needs no new
    /// conversion.
    pub(super) fn extend(&mut self, graph: &mut Graph, node: &Node) -> Option<()> {
        let n_operands = match node.op() {
            Op::Add
            | Op::Sub
            | Op::Mul
            | Op::Div
            | Op::Pow
            | Op::Max
            | Op::Min
            | Op::Sum
            | Op::PRelu => node.inputs.len(),
            Op::BatchNormalization if node.outputs.len() == 1 && node.int("spatial") != Some(0) => {
                1
            }
            _ if node.is(UNARY) => 1,
            _ => return None,
        };
        let (operands, others) = node.inputs.split_at_checked(n_operands)?;
        let is_free = |&value: &ValueId| {
            graph.constant(value).is_some() || self.live_twin(graph, value).is_some()
        };
        let touches_region = operands.iter().any(|&value| self.is_exit(value));
        if !touches_region || !operands.iter().all(is_free) {
            return None;
        }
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

/// The form in which the element type is narrower.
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

    /// Returns `None` if an element is out of the narrow type's range.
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
    /// Moves a node into the region, by narrowing those of its inputs at `ports` that are wide. An
    /// output whose type changes is converted back.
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
            } else if *input != ABSENT && graph.dtype(*input).is_none() {
                // An input of unknown type may be wide, and would then not match the others.
                return None;
            }
        }
        if inputs == node.inputs || node.outputs.len() != 1 {
            return None;
        }
        let result = graph.emit(node.op(), &inputs, node.attributes_with([]));
        if graph.dtype(result)? == graph.dtype(node.output())? {
            graph.replace(node.output(), result);
            return Some(());
        }
        self.exit(graph, node, result)
    }
}

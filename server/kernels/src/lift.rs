//! Turns the values that one kernel computes into its graph.

use std::collections::BTreeSet;

use foldhash::HashMap;
use hotfuse_ops::formula::{Formula, arithmetic};
use hotfuse_ops::{DType, Operator};
use hotfuse_semantic::flow::{Op, ValueId};
use indexmap::IndexSet;

use crate::Original;
use crate::graph::{Application, Graph, Node, NodeId, Part, Precision, Reducer, Step};
use crate::partition::{Extent, Partition, Sort, Width, is_python_arithmetic};
use crate::reading::{Argument, Axis, Normalisation, Operation};
use crate::reductions::Reduction;

/// Up to here, float32 holds every whole number.
const MAX_EXACT_INTEGER: f64 = 16_777_215.0;

/// One kernel, and what its launch needs.
#[derive(Default)]
pub(crate) struct Program {
    pub(crate) graph: Graph,
    pub(crate) operands: Vec<Operand>,
    pub(crate) settings: IndexSet<Setting>,
    pub(crate) results: Vec<(Part, NodeId)>,
    /// In each of these sets of operands, one must span the last axis.
    pub(crate) spanning: BTreeSet<BTreeSet<usize>>,
    pub(crate) axes: Vec<Axis>,
    /// In each of these sets of values, one must be a tensor.
    pub(crate) tensors: BTreeSet<Vec<ValueId>>,
}

pub(crate) struct Operand {
    pub(crate) value: ValueId,
    /// The number that stands in if the value is `None`.
    pub(crate) default: Option<f64>,
    pub(crate) is_halved: bool,
    /// Whether every use would treat booleans and integers as torch does.
    pub(crate) may_be_whole: bool,
}

/// An argument of a kernel that is no tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Setting {
    Number(ValueId),
    /// A number, rounded to the dtype of the tensor that it is compared with.
    Threshold {
        number: ValueId,
        tensor: ValueId,
    },
    /// The share of its gradient that a clamp passes on at this bound, or at a plain number.
    ShareAtBound(Option<ValueId>),
    Dtype(ValueId),
    /// The name of what this layer computes.
    Activation(ValueId),
}

impl Program {
    pub(crate) fn of(original: &Original<'_>, partition: &Partition<'_>, root: ValueId) -> Self {
        let mut lifter = Lifter {
            original,
            partition,
            root,
            program: Self::default(),
            lifted: HashMap::default(),
        };
        let parts = lifter.parts_of(root, Part::Whole);
        let results = parts.iter().map(|&part| (part, lifter.value(root, part)));
        let results: Vec<_> = results.collect();
        for &(_, result) in &results {
            lifter.require_spanning(result);
        }
        Self {
            results,
            ..lifter.program
        }
    }

    pub(crate) fn reduces(&self) -> bool {
        let results: Vec<_> = self.results.iter().map(|&(_, result)| result).collect();
        let mut nodes = self.graph.ancestry(&results, |_| true).into_iter();
        nodes.any(|id| {
            matches!(
                self.graph.node(id),
                Node::Reduce(Reducer::Sum | Reducer::Max, _)
            )
        })
    }

    /// Whether one kernel can serve both programs.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let roles = |program: &Self| -> Vec<_> {
            let operands = program.operands.iter();
            operands.map(|operand| operand.may_be_whole).collect()
        };
        self.graph.computes_the_same(&other.graph)
            && self.results == other.results
            && self.spanning == other.spanning
            && self.settings.len() == other.settings.len()
            && roles(self) == roles(other)
    }
}

struct Lifter<'a> {
    original: &'a Original<'a>,
    partition: &'a Partition<'a>,
    root: ValueId,
    program: Program,
    lifted: HashMap<(ValueId, Part), NodeId>,
}

impl Lifter<'_> {
    /// The node for a value that takes part in floating arithmetic.
    fn value(&mut self, id: ValueId, part: Part) -> NodeId {
        let node = self.mask(id, part);
        if let Node::Load(position, _) = *self.program.graph.node(node)
            && self.partition.inside(id, self.root).is_none()
        {
            self.program.operands[position].may_be_whole = false;
        }
        node
    }

    /// Like [`Self::value`], in a place where booleans and integers work as floats would.
    fn mask(&mut self, id: ValueId, part: Part) -> NodeId {
        if let Some(&node) = self.lifted.get(&(id, part)) {
            return node;
        }
        let partition = self.partition;
        let node = match partition.inside(id, self.root) {
            Some(fused) => self.operation(&fused.operation, fused.extent, part),
            None if partition.sort(id) == Sort::Number => return self.number(id),
            None => self.load(id, None, part),
        };
        if let Some(name) = self.original.variable_of(id) {
            let graph = &mut self.program.graph;
            let suffix = if graph.is_wide(node) {
                part.suffix()
            } else {
                ""
            };
            graph.names.insert(node, format!("{name}{suffix}"));
        }
        self.lifted.insert((id, part), node);
        node
    }

    fn number(&mut self, id: ValueId) -> NodeId {
        match self.original.literal(id) {
            Some(number) => self.program.graph.number(number),
            None => self.setting(Setting::Number(id)),
        }
    }

    fn setting(&mut self, setting: Setting) -> NodeId {
        let position = self.position_of(setting);
        self.program.graph.add(Node::Setting(position))
    }

    fn position_of(&mut self, setting: Setting) -> usize {
        let is_same = |known: &Setting| match (*known, setting) {
            (Setting::Number(a), Setting::Number(b)) | (Setting::Dtype(a), Setting::Dtype(b)) => {
                self.original.is_same_input(a, b)
            }
            _ => false,
        };
        let known = self.program.settings.iter().position(is_same);
        known.unwrap_or_else(|| self.program.settings.insert_full(setting).0)
    }

    fn load(&mut self, value: ValueId, default: Option<f64>, part: Part) -> NodeId {
        let is_halved = part != Part::Whole;
        let operands = &mut self.program.operands;
        let known = operands.iter().position(|operand| {
            self.original.is_same_input(operand.value, value)
                && (operand.is_halved, operand.default) == (is_halved, default)
        });
        let position = known.unwrap_or_else(|| {
            operands.push(Operand {
                value,
                default,
                is_halved,
                may_be_whole: default.is_none(),
            });
            operands.len() - 1
        });
        self.program.graph.add(Node::Load(position, part))
    }

    fn operation(&mut self, operation: &Operation, extent: Extent, part: Part) -> NodeId {
        if is_python_arithmetic(operation) {
            let inputs = operation.inputs();
            if inputs
                .iter()
                .all(|&id| self.partition.sort(id) != Sort::Tensor)
            {
                self.program.tensors.insert(inputs);
            }
        }
        match *operation {
            Operation::Pointwise(operator, ref formula, ref arguments) => {
                self.pointwise(operator, formula, arguments, extent, part)
            }
            Operation::Clamp { input, min, max } => {
                let mut node = self.input(input, extent, part);
                let sides = [
                    (min, arithmetic::clamp_min()),
                    (max, arithmetic::clamp_max()),
                ];
                for (bound, formula) in sides {
                    if let Some(bound) = bound {
                        let limit = self.compared(bound, input, extent, part);
                        node = self.bounded(formula, node, limit, Some(bound));
                    }
                }
                node
            }
            Operation::Compare(primitive, left, right) => {
                let operands = [
                    self.compared(left, right, extent, part),
                    self.compared(right, left, extent, part),
                ];
                self.program.graph.primitive(primitive, &operands)
            }
            Operation::Cast(input, dtype) => self.cast(input, dtype, part),
            Operation::Copy(input) | Operation::Unsqueeze(input) => self.value(input, part),
            Operation::Detach(input) => {
                let node = self.value(input, part);
                self.program.graph.add(Node::Detached(node))
            }
            Operation::Activation(input, layer) => {
                let node = self.value(input, part);
                let setting = self.position_of(Setting::Activation(layer));
                let graph = &mut self.program.graph;
                let result = graph.add(Node::Activation(node, setting));
                graph.note_step(result, Step::Activation(node, setting));
                result
            }
            Operation::Half(input, half) => {
                let node = self.value(input, half);
                self.require_spanning(node)
            }
            Operation::Join(low, high, axis) => {
                self.program.axes.push(axis);
                let half = if part == Part::High { high } else { low };
                let node = self.value(half, Part::Whole);
                self.require_spanning(node)
            }
            Operation::Reduce {
                reduction,
                input,
                axis,
                ..
            } => {
                let rows = self.rows(input, axis, part);
                self.program.graph.reduce(reduction, &rows)
            }
            Operation::Normalise(kind, input, axis) => self.normalise(kind, input, axis, part),
        }
    }

    /// An input of an operation with this `extent`. Beside a row's statistic, what comes from
    /// outside the kernel must be a number.
    fn input(&mut self, id: ValueId, extent: Extent, part: Part) -> NodeId {
        if extent != Extent::Wide && self.partition.fused(id).is_none() {
            return self.number(id);
        }
        self.value(id, part)
    }

    fn pointwise(
        &mut self,
        operator: Operator,
        formula: &Formula,
        arguments: &[Argument],
        extent: Extent,
        part: Part,
    ) -> NodeId {
        let mut nodes = Vec::new();
        for (position, &argument) in arguments.iter().enumerate() {
            nodes.push(match argument {
                Argument::Value(id) if position < formula.gradients.len() => {
                    if extent == Extent::Wide && self.takes_mask(operator, arguments, position) {
                        self.mask(id, part)
                    } else {
                        self.input(id, extent, part)
                    }
                }
                _ => self.number_argument(argument),
            });
        }
        self.program.graph.apply(formula.clone(), &nodes)
    }

    fn number_argument(&mut self, argument: Argument) -> NodeId {
        match argument {
            Argument::Value(id) => self.number(id),
            Argument::Default(number) => self.program.graph.number(number),
        }
    }

    /// Whether the argument at `position` is a condition, or is converted to a float before the
    /// operator works on it.
    fn takes_mask(&self, operator: Operator, arguments: &[Argument], position: usize) -> bool {
        let (Argument::Value(own), Some(&Argument::Value(other))) = (
            arguments[position],
            arguments.get(usize::from(position == 0)),
        ) else {
            return false;
        };
        let is_float = matches!(self.original.fixed(other), Some(Op::Float(_)));
        let is_called_mask = |id| {
            let name = self.original.stem_of(id);
            name.to_lowercase().contains("mask")
        };
        // Of two tensors from outside, only one factor may be whole.
        let is_other_float = self.partition.inside(other, self.root).is_some()
            || (is_called_mask(own), position) > (is_called_mask(other), 1 - position.min(1));
        match operator {
            Operator::Where => position == 0,
            Operator::MaskedFill => position == 1,
            Operator::Add | Operator::Sub | Operator::Div => is_float,
            Operator::Mul => is_float || is_other_float,
            _ => false,
        }
    }

    /// The node for `id` where it is compared with `other`. Torch rounds a number to the dtype of
    /// the tensor first, which decides the elements that equal it.
    fn compared(&mut self, id: ValueId, other: ValueId, extent: Extent, part: Part) -> NodeId {
        let is_loaded = |id| self.partition.inside(id, self.root).is_none();
        let is_tensor = |id| self.partition.sort(id) == Sort::Tensor;
        let is_exact = self.original.literal(id).is_some_and(is_exact_in_half);
        if self.partition.sort(id) == Sort::Number && !is_exact {
            if is_loaded(other) && is_tensor(other) {
                return self.setting(Setting::Threshold {
                    number: id,
                    tensor: other,
                });
            }
            return self.number(id);
        }
        let threshold = self.original.literal(other);
        if extent == Extent::Wide && threshold.is_some_and(|n| n.abs() < MAX_EXACT_INTEGER) {
            return self.mask(id, part);
        }
        self.input(id, extent, part)
    }

    fn bounded(
        &mut self,
        formula: Formula,
        input: NodeId,
        limit: NodeId,
        bound: Option<ValueId>,
    ) -> NodeId {
        let is_number = matches!(
            self.program.graph.node(limit),
            Node::Number(_) | Node::Setting(_)
        );
        let share = self.setting(Setting::ShareAtBound(bound.filter(|_| !is_number)));
        self.program.graph.add_application(Application {
            formula,
            arguments: vec![input, limit],
            share_at_bound: Some(share),
        })
    }

    fn cast(&mut self, input: ValueId, dtype: ValueId, part: Part) -> NodeId {
        let facts = self.original.facts;
        let node = self.mask(input, part);
        let is_fixed = self.original.fixed(dtype).is_some();
        let owner = facts.owner_of(dtype, "dtype").filter(|_| is_fixed);
        let precision = match facts.named_dtype(dtype).filter(|_| is_fixed) {
            Some(DType::Float32) => return node,
            Some(DType::Float16) => Precision::Float16,
            Some(DType::BFloat16) => Precision::BFloat16,
            // The dtype is that of a value which the kernel computes, and so keeps in float32.
            _ if owner.is_some_and(|owner| self.partition.fused(owner).is_some()) => return node,
            _ => Precision::Setting(self.position_of(Setting::Dtype(dtype))),
        };
        let rounded = self.program.graph.add(Node::Rounded(node, precision));
        self.program.graph.note_step(rounded, Step::Passing(node));
        rounded
    }

    fn normalise(&mut self, kind: Normalisation, input: ValueId, axis: Axis, part: Part) -> NodeId {
        let mut rows = self.rows(input, axis, part);
        let own = usize::from(part == Part::High).min(rows.len() - 1);
        match kind {
            Normalisation::Softmax => self.program.graph.softmax(&rows, rows[own]),
            Normalisation::LogSoftmax => self.program.graph.log_softmax(&rows, rows[own]),
            Normalisation::ToUnitLength(eps) => {
                let length = self.program.graph.reduce(Reduction::Norm2, &rows);
                let eps = self.number_argument(eps);
                let divisor = self.bounded(arithmetic::clamp_min(), length, eps, None);
                let graph = &mut self.program.graph;
                graph.apply(arithmetic::div(), &[rows[own], divisor])
            }
            Normalisation::Layer {
                centres,
                weight,
                bias,
                eps,
            } => {
                let eps = self.number_argument(eps);
                let graph = &mut self.program.graph;
                if centres {
                    rows = graph.centred(&rows);
                }
                let factor = graph.inverse_rms(&rows, eps);
                let mut node = graph.apply(arithmetic::mul(), &[rows[own], factor]);
                let affine = [
                    (weight, 1.0, arithmetic::mul()),
                    (bias, 0.0, arithmetic::add()),
                ];
                for (parameter, neutral, formula) in affine {
                    let Some(parameter) = parameter else { continue };
                    let operand = match self.partition.inside(parameter, self.root) {
                        Some(_) => self.value(parameter, part),
                        None => self.load(parameter, Some(neutral), part),
                    };
                    node = self.program.graph.apply(formula, &[node, operand]);
                }
                node
            }
        }
    }

    /// The parts of `input`, which is reduced for a value in this `part`.
    fn rows(&mut self, input: ValueId, axis: Axis, part: Part) -> Vec<NodeId> {
        self.program.axes.push(axis);
        let mut rows = Vec::new();
        for &part in self.parts_of(input, part) {
            let node = self.value(input, part);
            rows.push(self.require_spanning(node));
        }
        rows
    }

    /// The parts to compute of `id`, which a value in the part `served` reads. If the width of `id`
    /// is unknown, it is taken to be that value's.
    fn parts_of(&self, id: ValueId, served: Part) -> &'static [Part] {
        match self.partition.fused(id).map(|fused| fused.width) {
            Some(Width::Half) => &[Part::Whole],
            Some(Width::Double) => &Part::HALVES,
            _ if served == Part::Whole => &[Part::Whole],
            _ => &Part::HALVES,
        }
    }

    /// Notes that `node` must not be a mere broadcast of narrower operands.
    fn require_spanning(&mut self, node: NodeId) -> NodeId {
        let graph = &self.program.graph;
        if graph.is_wide(node) {
            let nodes = graph.ancestry(&[node], |id| graph.is_wide(id));
            let operands = nodes.into_iter().filter_map(|id| match *graph.node(id) {
                Node::Load(position, _) => Some(position),
                _ => None,
            });
            self.program.spanning.insert(operands.collect());
        }
        node
    }
}

/// Whether both half precisions hold `number` exactly.
fn is_exact_in_half(number: f64) -> bool {
    let sixteenths = number * 16.0;
    number.is_infinite() || sixteenths.fract() == 0.0 && sixteenths.abs() <= 256.0
}

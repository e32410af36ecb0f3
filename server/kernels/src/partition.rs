//! Decides which of a region's values kernels compute, and which of those are written to memory.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use hotfuse_ops::Operator;
use hotfuse_semantic::flow::{Op, ValueId};

use crate::Original;
use crate::reading::Operation;

pub(crate) struct Partition<'a> {
    original: &'a Original<'a>,
    fused: HashMap<ValueId, FusedValue>,
    /// The fused values that the region returns, or that torch reads.
    stored: HashSet<ValueId>,
}

pub(crate) struct FusedValue {
    pub(crate) operation: Operation,
    pub(crate) extent: Extent,
    pub(crate) width: Width,
    is_boolean: bool,
}

/// What a value has along the last axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Extent {
    Wide,
    /// One element, as after a reduction with `keepdim=True`.
    OnePerRow,
    /// One value for each row, in a tensor that has lost the axis.
    Squeezed,
}

/// How a wide value relates to the halves of the last axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Width {
    Unknown,
    Half,
    Double,
}

/// What a value that no kernel computes seems to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sort {
    Tensor,
    Number,
    Unknown,
}

impl<'a> Partition<'a> {
    pub(crate) fn new(original: &'a Original<'a>, outputs: &[ValueId]) -> Self {
        let mut partition = Self {
            original,
            fused: HashMap::default(),
            stored: outputs.iter().copied().collect(),
        };
        let computed = ancestry(outputs, |id| match original.fixed(id) {
            Some(op) => op.operands().to_vec(),
            None => Vec::new(),
        });
        for &id in computed.iter().filter(|id| original.fixed(**id).is_some()) {
            if let Some(fused) = original.read(id).and_then(|read| partition.fuse(read)) {
                partition.fused.insert(id, fused);
            }
        }
        for id in ancestry(outputs, |id| partition.reads(id)) {
            if !partition.fused.contains_key(&id) {
                partition.stored.extend(partition.reads(id));
            }
        }
        partition
    }

    pub(crate) fn fused(&self, id: ValueId) -> Option<&FusedValue> {
        self.fused.get(&id)
    }

    /// The value, if the kernel for `root` computes it instead of loading it. Values for whole rows
    /// are cheap, so each kernel computes them again.
    pub(crate) fn inside(&self, id: ValueId, root: ValueId) -> Option<&FusedValue> {
        let fused = self.fused(id)?;
        let is_loaded = id != root && fused.extent == Extent::Wide && self.stored.contains(&id);
        (!is_loaded).then_some(fused)
    }

    /// Whether a kernel for `root` would save a pass over memory.
    pub(crate) fn is_worth_a_kernel(&self, root: ValueId) -> bool {
        let operation = |id| self.inside(id, root).map(|fused| &fused.operation);
        let inputs = |id| operation(id).map(Operation::inputs).unwrap_or_default();
        let operations = ancestry(&[root], inputs).into_iter().filter_map(operation);
        self.fused(root).is_some_and(|fused| !fused.is_boolean)
            && operations.filter(|found| found.is_a_pass()).count() > 1
    }

    pub(crate) fn sort(&self, id: ValueId) -> Sort {
        let facts = self.original.facts;
        let kind = facts.kinds.of(id);
        let has_axes = || (self.original.seen)(id).is_some_and(|seen| seen.rank > 0);
        if self.fused.contains_key(&id) || kind.is_tensor() || facts.is_torch_tensor(id) {
            Sort::Tensor
        } else if kind.is_number() || facts.is_never_a_tensor(id) {
            Sort::Number
        } else if has_axes() {
            Sort::Tensor
        } else {
            Sort::Unknown
        }
    }

    /// The values that computing `id` needs, in a kernel or else in torch.
    fn reads(&self, id: ValueId) -> Vec<ValueId> {
        match (self.fused(id), self.original.fixed(id)) {
            (Some(fused), _) => fused.operation.inputs(),
            (None, Some(op)) => op.operands().to_vec(),
            (None, None) => Vec::new(),
        }
    }

    /// `None` if the operation's inputs keep it out of a kernel.
    fn fuse(&self, operation: Operation) -> Option<FusedValue> {
        let inputs = operation.inputs();
        let first = self.fused(*inputs.first()?);
        let is_wide = first.is_none_or(|first| first.extent == Extent::Wide);
        let first_width = first.map_or(Width::Unknown, |first| first.width);
        let (extent, width) = match operation {
            Operation::Half(..) if is_wide && first_width != Width::Half => {
                (Extent::Wide, Width::Half)
            }
            Operation::Join(..) if inputs.iter().all(|&id| self.is_half(id)) => {
                (Extent::Wide, Width::Double)
            }
            Operation::Unsqueeze(_) if first?.extent == Extent::Squeezed => {
                (Extent::OnePerRow, Width::Unknown)
            }
            Operation::Reduce { keeps_axis, .. } if is_wide => match keeps_axis {
                true => (Extent::OnePerRow, Width::Unknown),
                false => (Extent::Squeezed, Width::Unknown),
            },
            Operation::Normalise(..) if is_wide => self.broadcast(&operation)?,
            // Torch's copy of an input may be what gives the input the strides that a kernel needs.
            Operation::Copy(_) => (first?.extent, first_width),
            Operation::Pointwise(..)
            | Operation::Clamp { .. }
            | Operation::Compare(..)
            | Operation::Cast(..)
            | Operation::Detach(_)
            | Operation::Activation(..) => self.broadcast(&operation)?,
            _ => return None,
        };
        let is_boolean = self.is_boolean(&operation)?;
        Some(FusedValue {
            operation,
            extent,
            width,
            is_boolean,
        })
    }

    fn is_half(&self, id: ValueId) -> bool {
        self.fused(id).is_some_and(|half| half.width == Width::Half)
    }

    /// Whether the result holds truth values. `None` for an operation on them that is no plain
    /// arithmetic, such as the sum of two, which is their "or".
    fn is_boolean(&self, operation: &Operation) -> Option<bool> {
        let is_boolean = |id: &ValueId| self.fused(*id).is_some_and(|input| input.is_boolean);
        let inputs = operation.inputs();
        match operation {
            Operation::Compare(..) => Some(true),
            Operation::Cast(..) => Some(false),
            Operation::Pointwise(Operator::Mul, ..) => Some(inputs.iter().all(is_boolean)),
            Operation::Pointwise(Operator::Where, ..) => Some(inputs[1..].iter().all(is_boolean)),
            _ => (!inputs.iter().all(is_boolean)).then_some(false),
        }
    }

    /// The shape of an operation that broadcasts its inputs.
    fn broadcast(&self, operation: &Operation) -> Option<(Extent, Width)> {
        let inputs = operation.inputs();
        if !self.is_on_tensors(operation) || self.is_out_of_reach(operation) {
            return None;
        }
        let fused: Vec<_> = inputs.iter().filter_map(|&id| self.fused(id)).collect();
        let has = |extent| fused.iter().any(|input| input.extent == extent);
        let is_operand = |&id: &ValueId| match self.sort(id) {
            Sort::Tensor => self.fused(id).is_none(),
            Sort::Unknown => !self.is_epsilon(id),
            Sort::Number => false,
        };
        let is_wide = fused.is_empty() || has(Extent::Wide) || inputs.iter().any(is_operand);
        let extent = match (has(Extent::Squeezed), has(Extent::OnePerRow), is_wide) {
            (false, _, true) => Extent::Wide,
            (false, _, false) => Extent::OnePerRow,
            (true, false, false) => Extent::Squeezed,
            (true, ..) => return None,
        };
        let has = |width| fused.iter().any(|input| input.width == width);
        match (has(Width::Half), has(Width::Double)) {
            (true, true) => None,
            (true, false) => Some((extent, Width::Half)),
            (false, true) => Some((extent, Width::Double)),
            (false, false) => Some((extent, Width::Unknown)),
        }
    }

    /// Whether `id` is named as an epsilon, which is nearly always a Python number.
    fn is_epsilon(&self, id: ValueId) -> bool {
        let name = self.original.stem_of(id).to_lowercase();
        name.split('_')
            .any(|word| matches!(word, "eps" | "epsilon"))
    }

    /// Whether the profile saw the operation work on single values or on integers, where a kernel
    /// would always stand aside.
    fn is_out_of_reach(&self, operation: &Operation) -> bool {
        let inputs = operation.inputs();
        let seen = |id: ValueId| (self.original.seen)(id).filter(|_| self.fused(id).is_none());
        let is_single = |&id: &ValueId| match seen(id) {
            Some(seen) => seen.rank == 0,
            None => self.sort(id) == Sort::Number,
        };
        let is_whole = |&id: &ValueId| match self.original.facts.op(id) {
            Op::Int(_) => true,
            _ => seen(id).is_some_and(|seen| seen.is_whole),
        };
        let is_arithmetic = matches!(operation, Operation::Pointwise(..));
        inputs.iter().all(is_single) || is_arithmetic && inputs.iter().all(is_whole)
    }

    /// Whether the operation is unlikely to be Python's own arithmetic, such as `1 - beta`. That
    /// must stay in Python, which is more precise than a kernel.
    fn is_on_tensors(&self, operation: &Operation) -> bool {
        let inputs = operation.inputs();
        let is_variable = |&id: &ValueId| {
            self.sort(id) == Sort::Unknown
                && !matches!(self.original.facts.op(id), Op::Attribute(..))
                && self.original.inputs.contains_key(&id)
        };
        !is_python_arithmetic(operation)
            || inputs.iter().any(|&id| self.sort(id) == Sort::Tensor)
            || inputs.len() == 2 && inputs.iter().all(is_variable)
    }
}

/// Whether Python computes this operation by itself if all its inputs are numbers.
pub(crate) fn is_python_arithmetic(operation: &Operation) -> bool {
    use Operator::{Add, Div, Mul, Neg, Pow, Sub};
    matches!(
        operation,
        Operation::Pointwise(Add | Sub | Mul | Div | Pow | Neg, ..) | Operation::Compare(..)
    )
}

/// `roots`, and all that `reads` leads to from them.
pub(crate) fn ancestry(
    roots: &[ValueId],
    reads: impl Fn(ValueId) -> Vec<ValueId>,
) -> BTreeSet<ValueId> {
    let mut found = BTreeSet::new();
    let mut pending = roots.to_vec();
    while let Some(id) = pending.pop() {
        if found.insert(id) {
            pending.extend(reads(id));
        }
    }
    found
}

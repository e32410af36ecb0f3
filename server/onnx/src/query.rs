//! The questions that passes ask about a graph. Each answer has one form, whatever the opset.

use std::sync::Arc;

use itertools::Itertools;

use crate::dim::Dim;
use crate::dtype::DType;
use crate::graph::Graph;
use crate::limits::{MAX_RANK, MAX_SIZE, SMALL_BYTES, extent};
use crate::node::{Node, ValueId};
use crate::op::Op;
use crate::tensor::Tensor;

/// What a Slice does to one axis.
#[derive(Clone)]
pub(crate) struct Cut {
    /// The axis, counted from the front. The axis can be negative only if the rank is unknown.
    pub(crate) axis: i64,
    pub(crate) start: Dim,
    pub(crate) end: Dim,
    pub(crate) step: i64,
}

/// The window of a convolution or a pool, with the defaults filled in.
pub(crate) struct Window {
    pub(crate) kernel: Vec<i64>,
    pub(crate) strides: Vec<i64>,
    pub(crate) dilations: Vec<i64>,
    /// The pads at the start of every axis, then the pads at the end. `None` if `auto_pad` chooses
    /// the pads.
    pub(crate) pads: Option<Vec<i64>>,
}

/// Converts a possibly negative axis to one counted from the front. `None` if it is out of range.
pub(crate) fn axis_in(axis: i64, rank: usize) -> Option<usize> {
    usize::try_from(if axis < 0 { axis + rank as i64 } else { axis })
        .ok()
        .filter(|&axis| axis < rank)
}

/// Like [`axis_in`] for several axes, which come back sorted. `None` if an axis is repeated.
pub(crate) fn axes_in(axes: &[i64], rank: usize) -> Option<Vec<usize>> {
    let axes: Vec<_> = axes
        .iter()
        .map(|&axis| axis_in(axis, rank))
        .sorted()
        .collect::<Option<_>>()?;
    axes.iter().all_unique().then_some(axes)
}

pub(crate) fn signed(values: &[usize]) -> Vec<i64> {
    values.iter().map(|&value| value as i64).collect()
}

impl Cut {
    pub(crate) fn new(axis: usize, start: i64, end: i64, step: i64) -> Self {
        Self {
            axis: axis as i64,
            start: Dim::Known(start),
            end: Dim::Known(end),
            step,
        }
    }

    /// The first index and the number of elements that the cut takes from an axis of `size`.
    pub(crate) fn span(&self, size: usize) -> Option<(usize, usize)> {
        let size = size as i128;
        let step = i128::from(self.step);
        let wrapped = |dim: &Dim| {
            dim.known()
                .map(|at| i128::from(at) + if at < 0 { size } else { 0 })
        };
        let start = wrapped(&self.start)?;
        let end = wrapped(&self.end)?;
        let (start, distance) = match step {
            _ if size == 0 => (0, 0),
            1.. => (
                start.clamp(0, size),
                end.clamp(0, size) - start.clamp(0, size),
            ),
            // Runtimes disagree on what these bounds mean with a negative step.
            _ if end >= i32::MAX.into() || start < 0 => return None,
            _ => (
                start.min(size - 1),
                start.min(size - 1) - end.clamp(-1, size - 1),
            ),
        };
        Some((
            start as usize,
            ((distance.max(0) + step.abs() - 1) / step.abs()) as usize,
        ))
    }

    /// Whether the cut keeps the whole of an axis of `size`, in its order.
    pub(crate) fn takes_all(&self, size: Option<&Dim>) -> bool {
        // Runtimes also read the largest int32 as "to the end", however long the axis is.
        let is_open = self
            .end
            .known()
            .is_some_and(|end| end == i64::from(i32::MAX) || end >= MAX_SIZE);
        let reaches_end = is_open || size.is_some_and(|size| size.is_at_most(&self.end));
        let spans_it = |size| self.span(size) == Some((0, size));
        self.step == 1
            && (self.start == Dim::Known(0) && reaches_end
                || size.and_then(Dim::size).is_some_and(spans_it))
    }
}

impl Graph {
    pub(crate) fn is_constant(&self, value: ValueId) -> bool {
        self[value].tensor.is_some() && !self[value].is_input
    }

    /// The tensor of a constant. A tensor that is larger than the remaining allowance for new
    /// constants is withheld, so that no pass can copy it.
    pub(crate) fn constant(&self, value: ValueId) -> Option<&Tensor> {
        let is_usable =
            |tensor: &&Tensor| !self[value].is_input && self.affords(tensor.dtype, &tensor.dims);
        self[value].tensor.as_ref().filter(is_usable)
    }

    /// Whether a new constant of this type and shape fits the remaining allowance.
    pub(crate) fn affords(&self, dtype: DType, dims: &[usize]) -> bool {
        extent(dims).saturating_mul(dtype.size().unwrap_or(1))
            <= self.n_spare_bytes.max(SMALL_BYTES)
    }

    pub(crate) fn dtype(&self, value: ValueId) -> Option<DType> {
        self[value].fact.dtype
    }

    pub(crate) fn shape(&self, value: ValueId) -> Option<&[Dim]> {
        self[value].fact.shape.as_deref()
    }

    /// The shape of `value`, if all of its sizes are fixed.
    pub(crate) fn sizes(&self, value: ValueId) -> Option<Vec<usize>> {
        self.shape(value)?.iter().map(Dim::size).collect()
    }

    /// Whether `value` has elements on every input that the model accepts.
    pub(crate) fn is_never_empty(&self, value: ValueId) -> bool {
        self.shape(value)
            .is_some_and(|shape| shape.iter().all(|size| self.forced.is_positive(size)))
    }

    pub(crate) fn rank(&self, value: ValueId) -> Option<usize> {
        self.shape(value).map(<[Dim]>::len)
    }

    pub(crate) fn contents(&self, value: ValueId) -> Option<&[Dim]> {
        self[value].fact.contents.as_deref()
    }

    /// The elements of a small integer tensor, if all of them are fixed.
    pub(crate) fn ints(&self, value: ValueId) -> Option<Vec<i64>> {
        let known = || {
            self.contents(value)?
                .iter()
                .map(Dim::known)
                .collect::<Option<_>>()
        };
        known().or_else(|| {
            self.constant(value)
                .filter(|it| it.n_bytes() <= SMALL_BYTES)?
                .ints()
        })
    }

    /// The number in a constant with one element, if broadcasting with that constant cannot add an
    /// axis to `beside`.
    pub(crate) fn scalar(&self, value: ValueId, beside: ValueId) -> Option<f64> {
        let tensor = self.constant(value).filter(|tensor| tensor.len() == 1)?;
        if tensor.dims.len() > self.rank(beside).unwrap_or(0) {
            return None;
        }
        tensor.floats()?.pop()
    }

    /// Whether broadcasting with `operand` leaves the shape of `value` as it is.
    pub(crate) fn fits_in(&self, operand: ValueId, value: ValueId) -> bool {
        self.shape(operand)
            .is_some_and(|small| self.sizes_fit_in(small, self.shape(value).unwrap_or_default()))
    }

    /// Whether broadcasting `small` with `large` gives `large`.
    pub(crate) fn sizes_fit_in(&self, small: &[Dim], large: &[Dim]) -> bool {
        let fits = |(small, large): (&Dim, &Dim)| {
            self.forced.simplified(&small.broadcast(large)) == *large
        };
        small.len() <= large.len() && small.iter().rev().zip(large.iter().rev()).all(fits)
    }

    /// Whether the name of `value` has to stay, because it is an output or a body reads it.
    pub(crate) fn is_pinned(&self, value: ValueId) -> bool {
        let captures = |node: &Arc<Node>| node.captures.contains(&value);
        self[value].is_output
            || self[value]
                .users
                .iter()
                .flat_map(|id| &self.slots[id.0])
                .any(captures)
    }

    pub(crate) fn is_used(&self, value: ValueId) -> bool {
        self[value].is_output || !self[value].users.is_empty()
    }

    pub(crate) fn users(&self, value: ValueId) -> Vec<Arc<Node>> {
        self[value]
            .users
            .iter()
            .sorted()
            .dedup()
            .filter_map(|&id| self.node(id))
            .collect()
    }

    /// The node whose first output is `value`, if its operator is one of `ops`.
    pub(crate) fn producer(&self, value: ValueId, ops: impl AsRef<[Op]>) -> Option<Arc<Node>> {
        self.node(self[value].producer?)
            .filter(|node| node.is(ops) && node.output() == value)
    }

    /// Like [`Self::producer`], but only if `value` has a single user, so that replacing that user
    /// frees the producer. Graph outputs and bodies count as users.
    pub(crate) fn sole_producer(&self, value: ValueId, ops: impl AsRef<[Op]>) -> Option<Arc<Node>> {
        self.producer(value, ops)
            .filter(|_| self[value].users.len() == 1 && !self[value].is_output)
    }

    /// The only user of `value`, if its operator is one of `ops` and `value` is not a graph output.
    pub(crate) fn sole_user(&self, value: ValueId, ops: impl AsRef<[Op]>) -> Option<Arc<Node>> {
        let [user] = self[value].users[..] else {
            return None;
        };
        self.node(user)
            .filter(|node| node.is(ops) && !self[value].is_output)
    }

    /// Reads a list that is an attribute in old opsets and an input in new ones. A list that is
    /// left out is empty.
    pub(crate) fn list(&self, node: &Node, attribute: &str, input: usize) -> Option<Vec<i64>> {
        let of_input = || {
            node.input(input)
                .map_or(Some(Vec::new()), |value| self.ints(value))
        };
        node.ints(attribute)
            .or_else(of_input)
            .filter(|list| list.len() <= 2 * MAX_RANK)
    }

    pub(crate) fn axis(&self, node: &Node, default: i64) -> Option<usize> {
        axis_in(
            node.int("axis").unwrap_or(default),
            self.rank(node.input(0)?)?,
        )
    }

    pub(crate) fn reduced_axes(&self, reduce: &Node) -> Option<Vec<usize>> {
        let axes = self.list(reduce, "axes", 1)?;
        let rank = self.rank(reduce.input(0)?)?;
        let takes_all = axes.is_empty() && !reduce.flag("noop_with_empty_axes");
        if takes_all {
            Some((0..rank).collect())
        } else {
            axes_in(&axes, rank)
        }
    }

    pub(crate) fn perm(&self, transpose: &Node) -> Option<Vec<usize>> {
        let Some(perm) = transpose.ints("perm") else {
            return Some((0..self.rank(transpose.input(0)?)?).rev().collect());
        };
        axes_in(&perm, perm.len().min(MAX_RANK))?;
        perm.iter()
            .map(|&axis| usize::try_from(axis).ok())
            .collect()
    }

    /// What a Slice does to each axis that it names.
    pub(crate) fn cuts(&self, slice: &Node) -> Option<Vec<Cut>> {
        let bounds = |name, index| match slice.ints(name) {
            Some(bounds) => Some(bounds.into_iter().map(Dim::Known).collect_vec()),
            None => self.contents(slice.input(index)?).map(<[Dim]>::to_vec),
        };
        let starts = bounds("starts", 1)?;
        let ends = bounds("ends", 2)?;
        let axes = self.list(slice, "axes", 3)?;
        let steps = self.list(slice, "steps", 4)?;
        let rank = self.rank(slice.input(0)?);
        let cut = |(index, (start, end)): (usize, (Dim, Dim))| {
            let axis = if axes.is_empty() {
                index as i64
            } else {
                *axes.get(index)?
            };
            let axis = rank.map_or(Some(axis), |rank| Some(axis_in(axis, rank)? as i64))?;
            let step = if steps.is_empty() {
                1
            } else {
                *steps.get(index)?
            };
            if step == 0 {
                return None;
            }
            Some(Cut {
                axis,
                start,
                end,
                step,
            })
        };
        let cuts: Vec<_> = starts
            .into_iter()
            .zip(ends)
            .enumerate()
            .map(cut)
            .collect::<Option<_>>()?;
        cuts.iter().map(|cut| cut.axis).all_unique().then_some(cuts)
    }

    /// What a Pad adds at the start of every axis, then what it adds at the end.
    pub(crate) fn pads(&self, pad: &Node) -> Option<Vec<i64>> {
        let pads = self
            .list(pad, "pads", 1)
            .filter(|pads| !pads.is_empty() && pads.len() % 2 == 0)?;
        let Some(axes) = pad.input(3) else {
            return Some(pads);
        };
        let axes = self.ints(axes)?;
        let rank = self.rank(pad.input(0)?)?;
        let mut all = vec![0; 2 * rank];
        for (index, &axis) in axes.iter().enumerate() {
            let axis = axis_in(axis, rank)?;
            all[axis] = *pads.get(index)?;
            all[rank + axis] = *pads.get(axes.len() + index)?;
        }
        Some(all)
    }

    pub(crate) fn window(&self, node: &Node) -> Option<Window> {
        let of_weight = || {
            self.shape(node.input(1)?)?
                .get(2..)?
                .iter()
                .map(Dim::known)
                .collect()
        };
        let kernel: Vec<i64> = node.ints("kernel_shape").or_else(of_weight)?;
        let is_pool = !node.is([Op::Conv, Op::ConvInteger, Op::ConvTranspose]);
        if !is_pool && of_weight().is_some_and(|own| own != kernel) {
            return None;
        }
        let is_sane =
            |values: &Vec<i64>, least| values.iter().all(|value| (least..1 << 24).contains(value));
        let filled = |name, least, count| {
            Some(node.ints(name).unwrap_or(vec![least; count]))
                .filter(|all| all.len() == count && is_sane(all, least))
        };
        let pads = match node.text("auto_pad") {
            Some("SAME_UPPER" | "SAME_LOWER") => None,
            Some("VALID") => Some(vec![0; 2 * kernel.len()]),
            _ => Some(filled("pads", 0, 2 * kernel.len())?),
        };
        let strides = filled("strides", 1, kernel.len())?;
        let dilations = filled("dilations", 1, kernel.len())?;
        if !is_sane(&kernel, 1) {
            return None;
        }
        Some(Window {
            kernel,
            strides,
            dilations,
            pads,
        })
    }
}

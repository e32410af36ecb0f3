//! Infers what is certain about each value: its type, its symbolic shape, and the contents of small
//! integer tensors.
//!
//! Only the declarations of the inputs are trusted, because the shapes that a file records for
//! other values are often stale. The name of an axis proves nothing either: exports often give the
//! same name to the length of a cache and to the number of new tokens.

mod contents;
mod demands;
mod shapes;

use crate::dim::Dim;
use crate::dtype::DType;
use crate::error::Error;
use crate::graph::Graph;
use crate::limits::MAX_RANK;
use crate::node::{ABSENT, Node};
use crate::op::Op;
use crate::proto::Declaration;
use crate::tensor::Tensor;

pub(crate) use shapes::{ELEMENTWISE, REDUCTIONS, RESHAPES, UNARY};

/// The contents of a tensor with more elements than this are not tracked.
const MAX_CONTENTS: usize = 64;
/// The most rounds of inference. Inference repeats because a fact from a late node also holds at
/// the earlier nodes, where the fact may prove more.
const MAX_ROUNDS: usize = 6;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Fact {
    pub(crate) dtype: Option<DType>,
    pub(crate) shape: Option<Vec<Dim>>,
    /// The elements of a small integer tensor, in row-major order.
    pub(crate) contents: Option<Vec<Dim>>,
}

impl Fact {
    pub(crate) fn of_constant(tensor: &Tensor) -> Self {
        let contents = if tensor.len() <= MAX_CONTENTS {
            tensor.ints()
        } else {
            None
        };
        Self {
            dtype: Some(tensor.dtype),
            shape: Some(
                tensor
                    .dims
                    .iter()
                    .map(|&size| Dim::Known(size as i64))
                    .collect(),
            ),
            contents: contents.map(|values| values.into_iter().map(Dim::Known).collect()),
        }
    }

    pub(crate) fn of_input(input: &Declaration) -> Self {
        let tensor = &input.kind.tensor;
        let has_shape = tensor.shape.is_some() && tensor.shape.dims.len() <= MAX_RANK;
        let dims = tensor
            .shape
            .dims
            .iter()
            .enumerate()
            .map(|(axis, dim)| match dim.size {
                Some(size @ 1..) => Dim::Known(size),
                _ => Dim::input(dim.name(), (input.name(), axis)),
            });
        let shape = has_shape.then(|| dims.collect());
        Self {
            dtype: tensor.dtype.filter(|&dtype| dtype > 0).map(DType),
            shape,
            contents: None,
        }
    }
}

impl Graph {
    pub(crate) fn infer_all(&mut self) -> Result<(), Error> {
        for value in self
            .values
            .iter_mut()
            .filter(|value| !value.is_input && value.fact.dtype.is_none())
        {
            value.fact = value
                .tensor
                .as_ref()
                .map(Fact::of_constant)
                .unwrap_or_default();
        }
        let order = self.order()?;
        let needed = self.needed_nodes(&order);
        for _ in 0..MAX_ROUNDS {
            let n_facts = self.forced.n_facts();
            self.simplify_inputs();
            for &id in &order {
                let Some(node) = self.node(id) else { continue };
                self.infer(&node);
                if needed.contains(&id) {
                    self.learn_from(&node);
                }
            }
            if self.forced.n_facts() == n_facts {
                break;
            }
        }
        Ok(())
    }

    pub(crate) fn infer(&mut self, node: &Node) {
        for (index, &output) in node.outputs.iter().enumerate() {
            if output == ABSENT || self[output].tensor.is_some() {
                continue;
            }
            let shape = self.shape_of(node, index);
            let dtype = dtype_of(self, node, index).or(self[output].declared);
            let contents = match (&shape, dtype) {
                (Some(shape), Some(dtype)) => self.contents_of(node, index, shape, dtype),
                _ => None,
            };
            self[output].fact = Fact {
                dtype,
                shape,
                contents,
            };
        }
    }

    fn simplify_inputs(&mut self) {
        for input in self.values.iter_mut().filter(|value| value.is_input) {
            let Some(shape) = &mut input.fact.shape else {
                continue;
            };
            for size in shape.iter_mut() {
                *size = self.forced.simplified(size);
            }
            self.forced.require_tensor(shape);
        }
    }

    fn shape_of(&self, node: &Node, index: usize) -> Option<Vec<Dim>> {
        let sizes = shapes::of(self, node, index).filter(|sizes| sizes.len() <= MAX_RANK)?;
        let mut shape = Vec::new();
        for (axis, size) in sizes.into_iter().enumerate() {
            let size = size.map(|size| self.forced.simplified(&size));
            shape.push(match size {
                Some(Dim::Known(..0)) | None => {
                    self.forced
                        .simplified(&Dim::unrelated((self.depth, node.outputs[index], axis)))
                }
                Some(size) => size,
            });
        }
        Some(shape)
    }

    fn contents_of(
        &self,
        node: &Node,
        index: usize,
        shape: &[Dim],
        dtype: DType,
    ) -> Option<Vec<Dim>> {
        let (min, max) = dtype.int_range()?;
        let count = Dim::product(shape)?
            .size()
            .filter(|&count| count <= MAX_CONTENTS)?;
        let exact = contents::of(self, node, index, count).filter(|all| all.len() == count)?;
        let may_overflow = node.is([
            Op::Add,
            Op::Sub,
            Op::Mul,
            Op::Div,
            Op::Neg,
            Op::ReduceProd,
            Op::Cast,
        ]);
        let stored = exact.into_iter().map(|number| {
            let number = self.forced.simplified(&number);
            if may_overflow && !self.forced.is_within(&number, min, max) {
                self.forced.simplified(&number.wrapped(min, max))
            } else {
                number
            }
        });
        Some(stored.collect())
    }
}

fn dtype_of(graph: &Graph, node: &Node, index: usize) -> Option<DType> {
    let of_input = |index| graph.dtype(node.input(index)?);
    match (node.op(), index) {
        (Op::Cast, _) => Some(DType(i32::try_from(node.int("to")?).ok()?)),
        (Op::CastLike | Op::Where | Op::RMSNormalization, _) => of_input(1),
        (Op::OneHot | Op::QuantizeLinear, _) => of_input(2),
        (Op::DequantizeLinear, _) if !node.flag("output_dtype") => of_input(1),
        (Op::ConstantOfShape, _) => Some(
            node.attribute("value")
                .map_or(DType::FLOAT, |value| DType(value.tensor.dtype())),
        ),
        // `topk-fix` leaves a TopK with an int32 count, whose indices are then int32 too. Such a
        // node is not valid ONNX, but Ascend's operator works this way.
        (Op::TopK, 1) if of_input(1) == Some(DType::INT32) => of_input(1),
        (
            Op::Shape | Op::Size | Op::ArgMax | Op::ArgMin | Op::NonZero | Op::NonMaxSuppression,
            _,
        )
        | (Op::TopK | Op::MaxPool, 1) => Some(DType::INT64),
        (Op::MatMulInteger | Op::ConvInteger, _) => Some(DType::INT32),
        (Op::DynamicQuantizeLinear, _) => Some(if index == 1 {
            DType::FLOAT
        } else {
            DType::UINT8
        }),
        _ if node.is([
            Op::Equal,
            Op::Less,
            Op::Greater,
            Op::LessOrEqual,
            Op::GreaterOrEqual,
            Op::IsNaN,
            Op::IsInf,
        ]) =>
        {
            Some(DType::BOOL)
        }
        (Op::Split | Op::LSTM | Op::GRU | Op::RNN, _) => of_input(0),
        (_, 0)
            if [
                UNARY,
                ELEMENTWISE,
                REDUCTIONS,
                RESHAPES,
                shapes::SAME_SHAPE,
                KEEP_TYPE,
            ]
            .iter()
            .any(|ops| node.is(ops)) =>
        {
            of_input(0)
        }
        _ => None,
    }
}

/// Further operators whose first output has the type of their first input.
const KEEP_TYPE: &[Op] = &[
    Op::Transpose,
    Op::Slice,
    Op::Concat,
    Op::Gather,
    Op::GatherElements,
    Op::GatherND,
    Op::Expand,
    Op::Tile,
    Op::Pad,
    Op::Range,
    Op::MatMul,
    Op::Gemm,
    Op::Einsum,
    Op::Conv,
    Op::ConvTranspose,
    Op::MaxPool,
    Op::AveragePool,
    Op::LpPool,
    Op::GlobalAveragePool,
    Op::GlobalMaxPool,
    Op::Resize,
    Op::Upsample,
    Op::TopK,
    Op::DepthToSpace,
    Op::SpaceToDepth,
    Op::GridSample,
    Op::RoiAlign,
    Op::Attention,
];

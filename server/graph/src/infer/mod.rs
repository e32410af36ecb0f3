//! What is certain about each value: its type, its symbolic shape, and the contents of small integer tensors.
//!
//! Only the inputs' declarations are believed. Shapes that the file records for other values are often stale.

mod contents;
mod shapes;

use itertools::Itertools;

use crate::dim::Dim;
use crate::dtype::DType;
use crate::error::Error;
use crate::graph::Graph;
use crate::limits::MAX_RANK;
use crate::node::{ABSENT, Node};
use crate::proto::Declaration;
use crate::tensor::Tensor;

pub(crate) use shapes::{ELEMENTWISE, REDUCTIONS, RESHAPES, UNARY};

const MAX_CONTENTS: usize = 64;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Fact {
    pub(crate) dtype: Option<DType>,
    pub(crate) shape: Option<Vec<Dim>>,
    /// In row-major order.
    pub(crate) contents: Option<Vec<Dim>>,
}

impl Fact {
    pub(crate) fn of_constant(tensor: &Tensor) -> Self {
        let contents = (tensor.len() <= MAX_CONTENTS).then(|| tensor.ints()).flatten();
        Self {
            dtype: Some(tensor.dtype),
            shape: Some(tensor.dims.iter().map(|&size| Dim::Known(size as i64)).collect()),
            contents: contents.map(|values| values.into_iter().map(Dim::Known).collect()),
        }
    }

    pub(crate) fn of_input(input: &Declaration) -> Self {
        let tensor = &input.kind.tensor;
        let has_shape = tensor.shape.is_some() && tensor.shape.dims.len() <= MAX_RANK;
        let dims = tensor.shape.dims.iter().enumerate().map(|(axis, dim)| {
            // ONNX says that one name is one size, but people also write `dynamic` on every axis.
            let is_placeholder = ["", "?", "*", "-1", "none", "unk", "unknown", "dynamic", "dyn"]
                .contains(&&*dim.name().to_lowercase())
                || tensor.shape.dims.iter().filter(|other| other.name() == dim.name()).count() > 1;
            match dim.size {
                Some(size @ 1..) => Dim::Known(size),
                _ if is_placeholder => Dim::input(dim.name(), (input.name(), axis)),
                _ => Dim::input(dim.name(), dim.name()),
            }
        });
        let shape = has_shape.then(|| dims.collect());
        Self { dtype: tensor.dtype.filter(|&dtype| dtype > 0).map(DType), shape, contents: None }
    }
}

impl Graph {
    pub(crate) fn infer_all(&mut self) -> Result<(), Error> {
        for value in self.values.iter_mut().filter(|value| !value.is_input && value.fact.dtype.is_none()) {
            value.fact = value.tensor.as_ref().map(Fact::of_constant).unwrap_or_default();
        }
        for id in self.order()? {
            self.node(id).iter().for_each(|node| self.infer(node));
        }
        Ok(())
    }

    pub(crate) fn infer(&mut self, node: &Node) {
        for (index, &output) in node.outputs.iter().enumerate() {
            if output == ABSENT || self[output].tensor.is_some() {
                continue;
            }
            let named = |(axis, dim): (usize, Option<Dim>)| {
                dim.filter(|dim| dim.known().is_none_or(|size| size >= 0))
                    .unwrap_or_else(|| Dim::unrelated((self.depth, output, axis)))
            };
            let shape = shapes::of(self, node, index)
                .filter(|dims| dims.len() <= MAX_RANK)
                .map(|dims| dims.into_iter().enumerate().map(named).collect_vec());
            let dtype = dtype_of(self, node, index).or(self[output].declared);
            let count = shape.as_deref().filter(|_| dtype.is_some_and(|dtype| !dtype.is_float()));
            let count =
                count.and_then(|shape| Dim::product(shape)?.size()).filter(|&count| count <= MAX_CONTENTS);
            let contents = count.and_then(|count| {
                let (min, max) = dtype?.int_range()?;
                let fits = |dim: &Dim| {
                    dim.known().map_or(max >= i32::MAX.into(), |value| (min..=max).contains(&value))
                };
                contents::of(self, node, index, count)
                    .filter(|all| all.len() == count && all.iter().all(fits))
            });
            self[output].fact = Fact { dtype, shape, contents };
        }
    }
}

fn dtype_of(graph: &Graph, node: &Node, index: usize) -> Option<DType> {
    let of_input = |index| graph.dtype(node.input(index)?);
    match (node.op(), index) {
        ("Cast", _) => Some(DType(i32::try_from(node.int("to")?).ok()?)),
        ("CastLike" | "Where", _) => of_input(1),
        ("OneHot" | "QuantizeLinear", _) => of_input(2),
        ("DequantizeLinear", _) if !node.flag("output_dtype") => of_input(1),
        ("ConstantOfShape", _) => {
            Some(node.attribute("value").map_or(DType::FLOAT, |value| DType(value.tensor.dtype())))
        }
        // What `topk-fix` leaves: not ONNX, but how Ascend's operator works.
        ("TopK", 1) if of_input(1) == Some(DType::INT32) => of_input(1),
        ("Shape" | "Size" | "ArgMax" | "ArgMin" | "NonZero" | "NonMaxSuppression", _)
        | ("TopK" | "MaxPool", 1) => Some(DType::INT64),
        ("MatMulInteger" | "ConvInteger", _) => Some(DType::INT32),
        ("DynamicQuantizeLinear", _) => Some(if index == 1 { DType::FLOAT } else { DType::UINT8 }),
        _ if node.is("Equal Less Greater LessOrEqual GreaterOrEqual IsNaN IsInf") => Some(DType::BOOL),
        ("Split" | "LSTM" | "GRU" | "RNN", _) => of_input(0),
        (_, 0)
            if [UNARY, ELEMENTWISE, REDUCTIONS, RESHAPES, shapes::SAME_SHAPE, KEEP_TYPE]
                .iter()
                .any(|ops| node.is(ops)) =>
        {
            of_input(0)
        }
        _ => None,
    }
}

const KEEP_TYPE: &str = "Transpose Slice Concat Gather GatherElements GatherND Expand Tile Pad Range MatMul Gemm Einsum Conv \
    ConvTranspose MaxPool AveragePool LpPool GlobalAveragePool GlobalMaxPool Resize Upsample TopK DepthToSpace SpaceToDepth \
    GridSample RoiAlign Attention";

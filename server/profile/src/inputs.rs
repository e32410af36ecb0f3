//! The arguments of operators. Few arguments are ever looked at, so they are kept as the trace's
//! text until needed.

use std::fmt;

use hotfuse_ops::DType;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::symbols::{FastSet, Symbol, Symbols};

/// One distinct argument list of a profile. The default stands for "not recorded".
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct InputsId(u32);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Argument {
    Tensor(Tensor),
    /// A number or a list of numbers, with its value where that was recorded.
    Scalar(Option<String>),
    /// The shapes of a list of tensors.
    Tensors(Vec<Vec<i64>>),
    /// `None`, a string, or a list of which nothing was recorded.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tensor {
    pub shape: Vec<i64>,
    pub dtype: DType,
}

impl Argument {
    /// Whether this argument may be a Python number. torch wraps a float in a float64 tensor
    /// without dimensions.
    pub fn may_be_number(&self) -> bool {
        match self {
            Self::Tensor(tensor) => tensor.shape.is_empty() && tensor.dtype == DType::Float64,
            Self::Scalar(_) => true,
            Self::Tensors(_) | Self::Other => false,
        }
    }
}

/// Shows a value that was not recorded as `_`.
impl fmt::Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(tensor) => tensor.fmt(f),
            Self::Scalar(Some(value)) => f.write_str(value),
            Self::Scalar(None) | Self::Tensors(_) | Self::Other => f.write_str("_"),
        }
    }
}

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

/// Four lists with one item for each argument. Kineto writes them as JSON arrays, and torch_npu as
/// JSON strings with `;` between the items.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct RawInputs {
    pub(crate) dims: Symbol,
    pub(crate) types: Symbol,
    pub(crate) values: Symbol,
    pub(crate) strides: Symbol,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct InputsTable(FastSet<RawInputs>);

impl Default for InputsTable {
    fn default() -> Self {
        Self(FastSet::from_iter([RawInputs::default()]))
    }
}

impl InputsTable {
    pub(crate) fn intern(&mut self, inputs: RawInputs) -> InputsId {
        InputsId(self.0.insert_full(inputs).0 as u32)
    }

    pub(crate) fn has_strided_tensor(&self, id: InputsId, symbols: &Symbols) -> bool {
        let Some(raw) = self.0.get_index(id.0 as usize) else {
            return false;
        };
        let [shapes, strides] = [raw.dims, raw.strides].map(|lists| {
            serde_json::from_str::<Vec<Vec<i64>>>(symbols.text(lists)).unwrap_or_default()
        });
        shapes
            .iter()
            .zip(&strides)
            .any(|(shape, strides)| !is_contiguous(shape, strides))
    }

    pub(crate) fn arguments(&self, id: InputsId, symbols: &Symbols) -> Vec<Argument> {
        let Some(raw) = self.0.get_index(id.0 as usize) else {
            return Vec::new();
        };
        parse(
            symbols.text(raw.dims),
            symbols.text(raw.types),
            symbols.text(raw.values),
        )
    }
}

fn is_contiguous(shape: &[i64], strides: &[i64]) -> bool {
    let mut expected_stride: i64 = 1;
    for (&size, &stride) in shape.iter().zip(strides).rev() {
        // The stride of an axis of size one is never used, so it may be anything.
        if size != 1 && stride != expected_stride {
            return false;
        }
        expected_stride = expected_stride.saturating_mul(size);
    }
    true
}

fn parse(dims: &str, types: &str, values: &str) -> Vec<Argument> {
    let dims = items(dims);
    let values = items(values);
    items(types)
        .iter()
        .enumerate()
        .map(|(index, type_name)| argument(type_name, dims.get(index), values.get(index)))
        .collect()
}

fn argument(type_name: &str, dims: Option<&String>, value: Option<&String>) -> Argument {
    match type_name {
        "Scalar" | "ScalarList" | "Int" | "Double" | "Bool" => {
            Argument::Scalar(value.filter(|value| !value.is_empty()).cloned())
        }
        "TensorList" => dims
            .and_then(|dims| serde_json::from_str(dims).ok())
            .map_or(Argument::Other, Argument::Tensors),
        "" | "None" | "GenericList" | "String" | "Device" => Argument::Other,
        // Any other type name is the element type of a tensor.
        _ => match dims.and_then(|dims| parse_shape(dims)) {
            Some(shape) => Argument::Tensor(Tensor {
                shape,
                dtype: DType::from_cpp_name(type_name),
            }),
            None => Argument::Other,
        },
    }
}

/// Splits one of the lists of [`RawInputs`].
fn items(list: &str) -> Vec<String> {
    let text = |item: Value| {
        item.as_str()
            .map_or_else(|| item.to_string(), str::to_owned)
    };
    match serde_json::from_str(list) {
        Ok(Value::Array(items)) => items.into_iter().map(text).collect(),
        Ok(Value::String(joined)) => joined
            .split(';')
            .map(|item| item.trim().to_owned())
            .collect(),
        _ => Vec::new(),
    }
}

fn parse_shape(dims: &str) -> Option<Vec<i64>> {
    let sizes = dims
        .trim_matches(['[', ']'])
        .split(',')
        .filter(|size| !size.is_empty());
    sizes.map(|size| size.trim().parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tensor(dtype: DType, shape: &[i64]) -> Argument {
        Argument::Tensor(Tensor {
            shape: shape.to_vec(),
            dtype,
        })
    }

    #[test]
    fn reads_kineto_lists() {
        let arguments = parse(
            "[[16, 8], [], []]",
            r#"["c10::BFloat16", "ScalarList", ""]"#,
            r#"["", "[-1]", ""]"#,
        );
        let expected = [
            tensor(DType::BFloat16, &[16, 8]),
            Argument::Scalar(Some("[-1]".into())),
            Argument::Other,
        ];
        assert_eq!(arguments, expected);
    }

    #[test]
    fn reads_torch_npu_strings() {
        let arguments = parse(
            r#""32,3;\r\n;\r\n""#,
            r#""c10::Half;\r\ndouble;\r\nScalar""#,
            "",
        );
        let expected = [
            tensor(DType::Float16, &[32, 3]),
            tensor(DType::Float64, &[]),
            Argument::Scalar(None),
        ];
        assert_eq!(arguments, expected);
    }
}

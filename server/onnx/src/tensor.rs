//! Constant tensors. Data stays in the file's bytes, or on disk, until something needs it.

use std::sync::Arc;

use bytes::Bytes;
use half::{bf16, f16};

use crate::dtype::DType;
use crate::external::{Extent, Folder};
use crate::proto;

#[derive(Clone)]
pub(crate) struct Tensor {
    pub(crate) dtype: DType,
    pub(crate) dims: Vec<usize>,
    data: Data,
    /// The tensor as it was read, including the fields that hotfuse does not know.
    stored: Option<Arc<proto::Tensor>>,
}

#[derive(Clone)]
enum Data {
    Memory(Bytes),
    Disk(Extent),
    Unreadable,
}

pub(crate) fn n_elements(dims: &[usize]) -> Option<usize> {
    dims.iter()
        .try_fold(1usize, |count, &dim| count.checked_mul(dim))
}

pub(crate) fn strides(dims: &[usize]) -> Vec<isize> {
    (0..dims.len())
        .map(|axis| n_elements(&dims[axis + 1..]).unwrap_or(0) as isize)
        .collect()
}

impl Tensor {
    pub(crate) fn read(stored: proto::Tensor, folder: &Folder) -> Self {
        let dtype = DType(stored.dtype());
        let data = match (&stored.raw, dtype.size()) {
            (_, None) => Data::Unreadable,
            _ if stored.is_external() => {
                folder.extent(&stored).map_or(Data::Unreadable, Data::Disk)
            }
            (Some(raw), _) if !raw.is_empty() => Data::Memory(raw.clone()),
            (_, Some(size)) => Data::Memory(typed_bytes(&stored, size).into()),
        };
        let dims = stored.dims.iter().map(|&dim| dim.max(0) as usize).collect();
        Self {
            dtype,
            dims,
            data,
            stored: Some(Arc::new(stored)),
        }
    }

    pub(crate) fn to_proto(&self, name: &str) -> proto::Tensor {
        let mut tensor = match (&self.stored, &self.data) {
            (Some(stored), _) => proto::Tensor::clone(stored),
            (None, data) => proto::Tensor {
                dims: self.dims.iter().map(|&dim| dim as i64).collect(),
                dtype: Some(self.dtype.0),
                raw: if let Data::Memory(bytes) = data {
                    Some(bytes.clone())
                } else {
                    None
                },
                ..Default::default()
            },
        };
        tensor.name = Some(name.to_owned());
        tensor
    }

    pub(crate) fn new(dtype: DType, dims: Vec<usize>, bytes: impl Into<Bytes>) -> Self {
        Self {
            dtype,
            dims,
            data: Data::Memory(bytes.into()),
            stored: None,
        }
    }

    pub(crate) fn list(values: &[i64]) -> Self {
        let bytes: Vec<_> = values
            .iter()
            .flat_map(|value| value.to_le_bytes())
            .collect();
        Self::new(DType::INT64, vec![values.len()], bytes)
    }

    /// Builds an integer tensor. Returns `None` if a value does not fit the type.
    pub(crate) fn of_ints(dtype: DType, dims: Vec<usize>, values: &[i64]) -> Option<Self> {
        let (min, max) = dtype.int_range()?;
        let size = dtype.size()?;
        let fits = values.iter().all(|value| (min..=max).contains(value))
            && n_elements(&dims)? == values.len();
        if !fits {
            return None;
        }
        let bytes: Vec<_> = values
            .iter()
            .flat_map(|value| value.to_le_bytes().into_iter().take(size))
            .collect();
        Some(Self::new(dtype, dims, bytes))
    }

    pub(crate) fn of_floats(dtype: DType, dims: Vec<usize>, values: &[f64]) -> Option<Self> {
        if n_elements(&dims)? != values.len() {
            return None;
        }
        let values = values.iter().copied();
        let bytes: Vec<_> = match dtype {
            DType::FLOAT => values
                .flat_map(|value| (value as f32).to_le_bytes())
                .collect(),
            DType::DOUBLE => values.flat_map(f64::to_le_bytes).collect(),
            DType::FLOAT16 => values
                .flat_map(|value| f16::from_f64(value).to_le_bytes())
                .collect(),
            DType::BFLOAT16 => values
                .flat_map(|value| bf16::from_f64(value).to_le_bytes())
                .collect(),
            _ => return None,
        };
        Some(Self::new(dtype, dims, bytes))
    }

    pub(crate) fn len(&self) -> usize {
        n_elements(&self.dims).unwrap_or(usize::MAX)
    }

    pub(crate) fn n_bytes(&self) -> usize {
        self.len().saturating_mul(self.dtype.size().unwrap_or(1))
    }

    pub(crate) fn bytes(&self) -> Option<Bytes> {
        self.head(self.n_bytes())
    }

    /// The first bytes of the data, up to `limit`.
    pub(crate) fn head(&self, limit: usize) -> Option<Bytes> {
        let n_bytes = limit.min(self.n_bytes());
        match &self.data {
            Data::Memory(bytes) if bytes.len() != self.n_bytes() => None,
            Data::Memory(bytes) => Some(bytes.slice(..n_bytes)),
            Data::Disk(extent) => extent.read(n_bytes).ok().map(Bytes::from),
            Data::Unreadable => None,
        }
    }

    pub(crate) fn ints(&self) -> Option<Vec<i64>> {
        let is_signed = self.dtype.int_range()?.0 < 0;
        let size = self.dtype.size()?;
        let value = |chunk: &[u8]| {
            let is_negative = is_signed && chunk[size - 1] >= 0x80;
            let mut wide = if is_negative { [0xFF; 8] } else { [0; 8] };
            wide[..size].copy_from_slice(chunk);
            i64::from_le_bytes(wide)
        };
        Some(self.bytes()?.chunks_exact(size).map(value).collect())
    }

    /// The elements as doubles. Integers are converted too, and are rounded beyond 2^53.
    pub(crate) fn floats(&self) -> Option<Vec<f64>> {
        fn decode<const N: usize>(bytes: &[u8], value: impl Fn([u8; N]) -> f64) -> Vec<f64> {
            bytes.as_chunks().0.iter().copied().map(value).collect()
        }
        Some(match self.dtype {
            DType::FLOAT => decode(&self.bytes()?, |chunk| f32::from_le_bytes(chunk).into()),
            DType::DOUBLE => decode(&self.bytes()?, f64::from_le_bytes),
            DType::FLOAT16 => decode(&self.bytes()?, |chunk| f16::from_le_bytes(chunk).into()),
            DType::BFLOAT16 => decode(&self.bytes()?, |chunk| bf16::from_le_bytes(chunk).into()),
            _ => self.ints()?.into_iter().map(|value| value as f64).collect(),
        })
    }

    /// Converts the elements to `dtype`. Returns `None` if `dtype` is an integer type that cannot
    /// hold some element, because runtimes disagree on the result in that case.
    pub(crate) fn cast(&self, dtype: DType) -> Option<Self> {
        let dims = self.dims.clone();
        if dtype.is_float() {
            return Self::of_floats(dtype, dims, &self.floats()?);
        }
        let values = if dtype == DType::BOOL {
            self.floats()?
                .into_iter()
                .map(|value| i64::from(value != 0.0))
                .collect()
        } else if self.dtype.is_float() {
            let truncated = |value: f64| (value.abs() < 9e18).then_some(value as i64);
            self.floats()?
                .into_iter()
                .map(truncated)
                .collect::<Option<_>>()?
        } else {
            self.ints()?
        };
        Self::of_ints(dtype, dims, &values)
    }

    pub(crate) fn reshaped(&self, dims: Vec<usize>) -> Option<Self> {
        if n_elements(&dims)? != self.len() {
            return None;
        }
        Some(Self::new(self.dtype, dims, self.bytes()?))
    }

    /// The tensor with leading axes of size 1 added up to `rank`, as broadcasting adds them.
    pub(crate) fn with_rank(&self, rank: usize) -> Option<Self> {
        self.reshaped(
            [
                vec![1; rank.checked_sub(self.dims.len())?],
                self.dims.clone(),
            ]
            .concat(),
        )
    }

    pub(crate) fn transposed(&self, perm: &[usize]) -> Option<Self> {
        let steps = strides(&self.dims);
        let dims = perm
            .iter()
            .map(|&axis| self.dims.get(axis).copied())
            .collect::<Option<Vec<_>>>()?;
        if dims.len() != steps.len() {
            return None;
        }
        self.strided(
            dims,
            &perm.iter().map(|&axis| steps[axis]).collect::<Vec<_>>(),
            0,
        )
    }

    pub(crate) fn sliced(&self, axis: usize, start: usize, len: usize, step: i64) -> Option<Self> {
        let mut dims = self.dims.clone();
        let mut steps = strides(&self.dims);
        *dims.get_mut(axis)? = len;
        let offset = steps[axis].checked_mul(start as isize)?;
        steps[axis] = steps[axis].checked_mul(if len > 1 { step as isize } else { 1 })?;
        self.strided(dims, &steps, offset)
    }

    pub(crate) fn expanded(&self, dims: &[usize]) -> Option<Self> {
        let own = self.with_rank(dims.len())?;
        if own.dims == dims {
            return Some(own);
        }
        let step = |((&from, &to), step)| {
            if from == to {
                Some(step)
            } else {
                (from == 1).then_some(0)
            }
        };
        let steps = own
            .dims
            .iter()
            .zip(dims)
            .zip(strides(&own.dims))
            .map(step)
            .collect::<Option<Vec<_>>>()?;
        own.strided(dims.to_vec(), &steps, 0)
    }

    /// Gathers the entries at `indices` along `axis`.
    pub(crate) fn taken(&self, axis: usize, indices: &[usize]) -> Option<Self> {
        let bytes = self.bytes()?;
        let mut dims = self.dims.clone();
        let n_entries = std::mem::replace(dims.get_mut(axis)?, indices.len());
        let width = n_elements(&dims[axis + 1..])? * self.dtype.size()?;
        let mut out = Vec::new();
        for block in bytes.chunks_exact((n_entries * width).max(1)) {
            for &index in indices {
                out.extend_from_slice(block.get(index * width..(index + 1) * width)?);
            }
        }
        Some(Self::new(self.dtype, dims, out))
    }

    /// Concatenates `parts` along `axis`.
    pub(crate) fn joined(parts: &[Self], axis: usize) -> Option<Self> {
        let first = parts.first()?;
        let others = |part: &Self| {
            Some([
                part.dims.get(..axis)?.to_vec(),
                part.dims.get(axis + 1..)?.to_vec(),
            ])
        };
        let expected = Some(others(first)?);
        let fits = |part: &Self| part.dtype == first.dtype && others(part) == expected;
        if !parts.iter().all(fits) {
            return None;
        }
        let mut dims = first.dims.clone();
        let n_blocks = n_elements(&first.dims[..axis])?;
        dims[axis] = parts.iter().map(|part| part.dims[axis]).sum();
        let sources = parts.iter().map(Self::bytes).collect::<Option<Vec<_>>>()?;
        let mut out = Vec::with_capacity(sources.iter().map(Bytes::len).sum());
        for block in 0..n_blocks.min(out.capacity()) {
            for source in &sources {
                let width = source.len() / n_blocks;
                out.extend_from_slice(&source[block * width..][..width]);
            }
        }
        Some(Self::new(first.dtype, dims, out))
    }

    /// Splits the elements into runs of `run_len`, and multiplies each run by `factor(index)`,
    /// where `index` is the run's position. Only float32 tensors are supported.
    pub(crate) fn scaled(&self, run_len: usize, factor: impl Fn(usize) -> f64) -> Option<Self> {
        if self.dtype != DType::FLOAT || run_len == 0 {
            return None;
        }
        let mut bytes = Vec::from(self.bytes()?);
        for (index, run) in bytes.as_chunks_mut().0.chunks_mut(run_len).enumerate() {
            let factor = factor(index);
            for chunk in run {
                *chunk = ((f64::from(f32::from_le_bytes(*chunk)) * factor) as f32).to_le_bytes();
            }
        }
        Some(Self::new(self.dtype, self.dims.clone(), bytes))
    }

    /// Copies out a view of shape `dims` that starts at element `offset`, and moves by `steps`
    /// along each axis.
    fn strided(&self, dims: Vec<usize>, steps: &[isize], mut offset: isize) -> Option<Self> {
        let bytes = self.bytes()?;
        let size = self.dtype.size()?;
        let count = n_elements(&dims)?;
        let mut out = Vec::with_capacity(count.checked_mul(size)?);
        let mut position = vec![0; dims.len()];
        for _ in 0..count {
            let element = bytes.get(usize::try_from(offset).ok()? * size..)?;
            // Most weights have four bytes, and a copy of constant length compiles to one move.
            out.extend_from_slice(if size == 4 {
                element.get(..4)?
            } else {
                element.get(..size)?
            });
            for axis in (0..dims.len()).rev() {
                position[axis] += 1;
                offset += steps[axis];
                if position[axis] < dims[axis] {
                    break;
                }
                offset -= steps[axis] * dims[axis] as isize;
                position[axis] = 0;
            }
        }
        Some(Self::new(self.dtype, dims, out))
    }
}

/// Converts a stored tensor's typed fields to raw data. ONNX stores each half float and each small
/// integer in a whole `int32`.
fn typed_bytes(stored: &proto::Tensor, size: usize) -> Vec<u8> {
    (stored.floats.iter().flat_map(|value| value.to_le_bytes()))
        .chain(stored.doubles.iter().flat_map(|value| value.to_le_bytes()))
        .chain(stored.ints.iter().flat_map(|value| value.to_le_bytes()))
        .chain(
            stored
                .narrow_ints
                .iter()
                .flat_map(|value| value.to_le_bytes().into_iter().take(size)),
        )
        .chain(
            stored
                .unsigned_ints
                .iter()
                .flat_map(|value| value.to_le_bytes().into_iter().take(size)),
        )
        .collect()
}

//! The messages of `onnx.proto`, and walks over them.

use foldhash::HashSet;

pub(crate) use self::generated::onnx::*;
use crate::dtype::DType;
use crate::error::Error;
use crate::limits::{MAX_ELEMENTS, MAX_RANK, extent};

#[allow(unreachable_pub, clippy::unwrap_used, reason = "generated code")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/schema/mod.rs"));
}

/// The `data_location` of a tensor whose data is in another file.
const EXTERNAL: i32 = 1;

type Visit<'a> = &'a mut dyn FnMut(&mut Tensor) -> Result<(), Error>;

pub(crate) fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

impl Model {
    pub(crate) fn visit_tensors(&mut self, visit: Visit<'_>) -> Result<(), Error> {
        for function in &mut self.functions {
            let of_nodes = function
                .nodes
                .iter_mut()
                .flat_map(|node| &mut node.attributes);
            of_nodes
                .chain(&mut function.defaults)
                .try_for_each(|attribute| attribute.visit_tensors(visit))?;
        }
        self.graph
            .as_mut()
            .map_or(Ok(()), |graph| graph.visit_tensors(visit))
    }
}

impl Graph {
    fn visit_tensors(&mut self, visit: Visit<'_>) -> Result<(), Error> {
        let sparse = self
            .sparse_initializers
            .iter_mut()
            .flat_map(SparseTensor::parts);
        self.initializers
            .iter_mut()
            .chain(sparse)
            .try_for_each(&mut *visit)?;
        let mut attributes = self.nodes.iter_mut().flat_map(|node| &mut node.attributes);
        attributes.try_for_each(|attribute| attribute.visit_tensors(visit))
    }

    /// The names of the values that this graph defines, not counting those in its bodies.
    pub(crate) fn defined(&self) -> impl Iterator<Item = &str> {
        (self.inputs.iter().map(Declaration::name))
            .chain(self.initializers.iter().map(Tensor::name))
            .chain(
                self.sparse_initializers
                    .iter()
                    .map(|sparse| sparse.values.name()),
            )
            .chain(
                self.nodes
                    .iter()
                    .flat_map(|node| &node.outputs)
                    .map(String::as_str),
            )
    }

    /// The names that this graph and its bodies read from the graphs around it.
    pub(crate) fn captured(&self) -> Vec<&str> {
        let defined: HashSet<_> = self.defined().chain([""]).collect();
        let bodies = self
            .nodes
            .iter()
            .flat_map(|node| &node.attributes)
            .flat_map(Attribute::bodies);
        (self
            .nodes
            .iter()
            .flat_map(|node| &node.inputs)
            .map(String::as_str))
        .chain(self.outputs.iter().map(Declaration::name))
        .chain(bodies.flat_map(Self::captured))
        .filter(|name| !defined.contains(name))
        .collect()
    }

    /// Adds the name of every value and every node, in this graph and in its bodies.
    pub(crate) fn collect_names(&self, names: &mut HashSet<String>) {
        names.extend(
            self.defined()
                .chain(self.nodes.iter().map(Node::name))
                .map(str::to_owned),
        );
        let bodies = self
            .nodes
            .iter()
            .flat_map(|node| &node.attributes)
            .flat_map(Attribute::bodies);
        for body in bodies {
            body.collect_names(names);
        }
    }
}

impl SparseTensor {
    fn parts(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.values
            .as_mut()
            .into_iter()
            .chain(self.indices.as_mut())
    }
}

impl Tensor {
    pub(crate) fn is_external(&self) -> bool {
        self.location() == EXTERNAL
    }

    /// Makes the tensor external, with its data at this range of the file `location`.
    pub(crate) fn point_at(&mut self, location: &str, offset: u64, len: u64) {
        // A checksum covers a whole data file, so the old checksum would be wrong for the new file.
        self.external
            .retain(|entry| !matches!(entry.key(), "location" | "offset" | "length" | "checksum"));
        self.external.extend([
            Entry::of("location", location),
            Entry::of("offset", offset.to_string()),
            Entry::of("length", len.to_string()),
        ]);
        self.location = Some(EXTERNAL);
    }

    pub(crate) fn check_size(&self) -> Result<(), Error> {
        let dims: Option<Vec<_>> = self
            .dims
            .iter()
            .map(|&dim| usize::try_from(dim).ok())
            .collect();
        let is_possible =
            dims.is_some_and(|dims| dims.len() <= MAX_RANK && extent(&dims) <= MAX_ELEMENTS);
        let fault = match (self.raw().len() as u64, self.n_bytes()) {
            _ if !is_possible => "has an impossible shape".to_owned(),
            (found @ 1.., Some(needed)) if found != needed && !self.is_external() => {
                format!("has {found} bytes, but its shape needs {needed}")
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(format!("tensor `{}` {fault}", self.name())))
    }

    /// The size of the tensor's data. `None` if the size of its element type is unknown.
    pub(crate) fn n_bytes(&self) -> Option<u64> {
        let size = DType(self.dtype()).size()? as u64;
        Some(
            self.dims
                .iter()
                .fold(size, |n_bytes, &dim| n_bytes.saturating_mul(dim as u64)),
        )
    }
}

impl Entry {
    pub(crate) fn of(key: &str, value: impl Into<String>) -> Self {
        Self {
            key: Some(key.to_owned()),
            value: Some(value.into().into()),
            ..Self::default()
        }
    }

    pub(crate) fn find<'a>(entries: &'a [Self], key: &str) -> Option<&'a str> {
        str::from_utf8(entries.iter().find(|entry| entry.key() == key)?.value()).ok()
    }
}

impl Attribute {
    fn named(name: &str, kind: i32) -> Self {
        Self {
            name: Some(name.to_owned()),
            kind: Some(kind),
            ..Self::default()
        }
    }

    pub(crate) fn of_float(name: &str, value: f64) -> Self {
        Self {
            float: Some(value as f32),
            ..Self::named(name, 1)
        }
    }

    pub(crate) fn of_int(name: &str, value: i64) -> Self {
        Self {
            int: Some(value),
            ..Self::named(name, 2)
        }
    }

    pub(crate) fn of_text(name: &str, value: &'static str) -> Self {
        Self {
            text: Some(value.into()),
            ..Self::named(name, 3)
        }
    }

    pub(crate) fn of_tensor(name: &str, value: Tensor) -> Self {
        Self {
            tensor: Some(value).into(),
            ..Self::named(name, 4)
        }
    }

    pub(crate) fn of_ints(name: &str, values: impl Into<Vec<i64>>) -> Self {
        Self {
            ints: values.into(),
            ..Self::named(name, 7)
        }
    }

    pub(crate) fn bodies(&self) -> impl Iterator<Item = &Graph> {
        self.graph.as_ref().into_iter().chain(&self.graphs)
    }

    pub(crate) fn bodies_mut(&mut self) -> impl Iterator<Item = &mut Graph> {
        self.graph.as_mut().into_iter().chain(&mut self.graphs)
    }

    fn visit_tensors(&mut self, visit: Visit<'_>) -> Result<(), Error> {
        let sparse = self
            .sparse
            .as_mut()
            .into_iter()
            .flat_map(SparseTensor::parts);
        self.tensor
            .as_mut()
            .into_iter()
            .chain(&mut self.tensors)
            .chain(sparse)
            .try_for_each(&mut *visit)?;
        self.bodies_mut()
            .try_for_each(|body| body.visit_tensors(visit))
    }
}

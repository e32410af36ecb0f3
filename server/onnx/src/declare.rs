//! Declares the shapes of a tuned graph's inner values, where the names of the inputs' axes would
//! mislead a runtime.
//!
//! onnxruntime passes an axis's name on from value to value. It shares one buffer among values
//! whose axes have the same names, and fails if their sizes then differ. The original model may
//! avoid that failure by chance, while the tuned model may run into it. Declared names override
//! inferred names, so we give two sizes the same name only if they are proved equal.

use foldhash::HashMap;

use crate::dim::Dim;
use crate::graph::Graph;
use crate::proto::{self, Declaration, Dimension};

impl Graph {
    /// Adds the declarations to `stored`, which is this graph as written. The declarations of its
    /// inputs and outputs stay as they are.
    pub(crate) fn declare_shapes(&self, stored: &mut proto::Graph) {
        let Some(mut names) = self.names_if_misleading() else {
            return;
        };
        let positions: HashMap<_, _> = (stored.declarations.iter().enumerate())
            .map(|(position, declaration)| (declaration.name().to_owned(), position))
            .collect();
        for value in self
            .values
            .iter()
            .filter(|value| value.producer.is_some() && !value.is_output)
        {
            let (Some(dtype), Some(shape)) = (value.fact.dtype, &value.fact.shape) else {
                continue;
            };
            if value.tensor.is_some() || shape.iter().all(|size| size.known().is_some()) {
                continue;
            }
            let position = positions
                .get(&value.name)
                .copied()
                .unwrap_or(stored.declarations.len());
            if position == stored.declarations.len() {
                stored.declarations.push(Declaration {
                    name: Some(value.name.clone()),
                    ..Declaration::default()
                });
            }
            let kind = stored.declarations[position].kind.mut_or_insert_default();
            let tensor = kind.tensor.mut_or_insert_default();
            tensor.dtype.get_or_insert(dtype.0);
            let axes = &mut tensor.shape.mut_or_insert_default().dims;
            axes.resize_with(shape.len(), Dimension::default);
            for (axis, size) in axes.iter_mut().zip(shape) {
                if axis.size.is_none() || axis.size != size.known() {
                    axis.size = None;
                    axis.name = Some(name_of(size, &mut names));
                }
            }
        }
    }

    /// Returns a map from sizes to axis names. For each axis name of the inputs, the key is the
    /// size of the first axis with that name. Returns `None` if the axes that share a name are
    /// always proved equal, because no name can then mislead a runtime.
    fn names_if_misleading(&self) -> Option<HashMap<Dim, String>> {
        let inputs: HashMap<_, _> = (self.values.iter().filter(|value| value.is_input))
            .map(|value| {
                (
                    value.name.as_str(),
                    value.fact.shape.as_deref().unwrap_or_default(),
                )
            })
            .collect();
        let mut firsts = HashMap::default();
        let mut names = HashMap::default();
        let mut is_misleading = false;
        for input in &self.shell.inputs {
            let shape = inputs.get(input.name()).copied().unwrap_or_default();
            let axes = input.kind.tensor.shape.dims.iter().zip(shape);
            for (axis, size) in axes.filter(|(axis, _)| !axis.name().is_empty()) {
                if *firsts.entry(axis.name()).or_insert(size) == size {
                    names
                        .entry(size.clone())
                        .or_insert_with(|| axis.name().to_owned());
                } else {
                    is_misleading = true;
                }
            }
        }
        is_misleading.then_some(names)
    }
}

/// The name to declare for a size.
///
/// A fixed size gets a name too. Declaring it as a number could make a runtime refuse to load a
/// Concat whose empty part has other sizes. Nothing is lost, because a number that the runtime
/// infers overrides the name.
fn name_of(size: &Dim, names: &mut HashMap<Dim, String>) -> String {
    if let Some(size) = size.known() {
        return format!("hotfuse_fixed_{size}");
    }
    let number = names.len();
    names
        .entry(size.clone())
        .or_insert_with(|| format!("hotfuse_size_{number}"))
        .clone()
}

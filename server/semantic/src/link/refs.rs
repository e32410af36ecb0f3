//! References to the nodes, functions, classes and lines of any file of the project.

use std::ops::{Index, IndexMut};

use crate::model::ProjectFile;
use crate::summary::{Function, Node, NodeId, Summary};

/// A file's position in the model.
pub(crate) type FileId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct NodeRef {
    pub(crate) file: FileId,
    pub(crate) node: NodeId,
}

impl NodeRef {
    pub(crate) fn new(file: FileId, node: NodeId) -> Self {
        Self { file, node }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct FunctionRef {
    pub(crate) file: FileId,
    pub(crate) index: u32,
}

impl FunctionRef {
    pub(crate) fn new(file: FileId, index: u32) -> Self {
        Self { file, index }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ClassRef {
    pub(crate) file: FileId,
    pub(crate) index: u32,
}

impl ClassRef {
    pub(crate) fn new(file: FileId, index: u32) -> Self {
        Self { file, index }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FileLine {
    pub(crate) file: FileId,
    pub(crate) line: u32,
}

impl FileLine {
    pub(crate) fn new(file: FileId, line: u32) -> Self {
        Self { file, line }
    }
}

/// The summaries, by [`FileId`].
#[derive(Clone, Copy)]
pub(crate) struct Files<'a>(pub(crate) &'a [ProjectFile]);

impl<'a> Files<'a> {
    pub(crate) fn iter(self) -> impl Iterator<Item = (FileId, &'a Summary)> {
        (0..).zip(self.0.iter().map(|file| &*file.summary))
    }

    pub(crate) fn summary(self, file: FileId) -> &'a Summary {
        &self.0[file as usize].summary
    }

    pub(crate) fn node(self, at: NodeRef) -> &'a Node {
        self.summary(at.file).node(at.node)
    }

    pub(crate) fn function(self, function: FunctionRef) -> &'a Function {
        &self.summary(function.file).functions[function.index as usize]
    }

    /// The node that stands for every value that `function` may return.
    pub(crate) fn returned(self, function: FunctionRef) -> NodeRef {
        NodeRef::new(function.file, self.function(function).returned)
    }

    pub(crate) fn functions(self) -> impl Iterator<Item = (FunctionRef, &'a Function)> {
        self.iter().flat_map(|(file, summary)| {
            (0..)
                .zip(&summary.functions)
                .map(move |(index, function)| (FunctionRef::new(file, index), function))
        })
    }
}

/// One value for each node of the project. Linking makes millions of look-ups, which is too many
/// for a hash map.
pub(super) struct NodeTable<T>(Vec<Vec<T>>);

impl<T: Clone + Default> NodeTable<T> {
    pub(super) fn new(files: Files<'_>) -> Self {
        let values_of = |(_, summary): (FileId, &Summary)| vec![T::default(); summary.nodes.len()];
        Self(files.iter().map(values_of).collect())
    }

    pub(super) fn reset(&mut self) {
        for values in &mut self.0 {
            values.fill(T::default());
        }
    }
}

impl<T> Index<NodeRef> for NodeTable<T> {
    type Output = T;

    fn index(&self, at: NodeRef) -> &T {
        &self.0[at.file as usize][at.node.0 as usize]
    }
}

impl<T> IndexMut<NodeRef> for NodeTable<T> {
    fn index_mut(&mut self, at: NodeRef) -> &mut T {
        &mut self.0[at.file as usize][at.node.0 as usize]
    }
}

/// One value for each function of the project.
pub(super) struct FunctionTable<T>(Vec<Vec<T>>);

impl<T: Clone + Default> FunctionTable<T> {
    pub(super) fn new(files: Files<'_>) -> Self {
        let values_of =
            |(_, summary): (FileId, &Summary)| vec![T::default(); summary.functions.len()];
        Self(files.iter().map(values_of).collect())
    }
}

impl<T> Index<FunctionRef> for FunctionTable<T> {
    type Output = T;

    fn index(&self, function: FunctionRef) -> &T {
        &self.0[function.file as usize][function.index as usize]
    }
}

impl<T> IndexMut<FunctionRef> for FunctionTable<T> {
    fn index_mut(&mut self, function: FunctionRef) -> &mut T {
        &mut self.0[function.file as usize][function.index as usize]
    }
}

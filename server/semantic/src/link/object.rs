//! The kinds of object that a node of a summary may evaluate to.

use indexmap::IndexSet;
use smallvec::{SmallVec, smallvec};

use super::{ClassRef, FileId, FunctionRef};
use crate::summary::Name;

/// A node with more possible objects than this counts as unknown, which keeps linking linear.
pub(super) const MAX_OBJECTS: usize = 24;

/// The objects that one node may be. Most nodes have one or two.
pub(crate) type Objects = SmallVec<[Object; 4]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Object {
    /// A Python number, string, truth value or `None`.
    Plain,
    /// A tensor, a container or a namespace of options.
    Data,
    Module(FileId),
    Function(FunctionRef),
    Class(ClassRef),
    /// An instance of this class, or of a class that derives from it.
    Instance(ClassRef),
    Super(ClassRef),
    /// An instance of a class of `torch.nn`.
    Layer {
        class: Symbol,
        is_in_place: bool,
    },
    /// A member of a package that is not in the model, by its dotted path.
    Library(Symbol),
    /// An object that comes from code outside the project. The project may have made the object,
    /// but calling it counts as a call into a library.
    Foreign,
    Unknown,
}

impl Object {
    pub(super) fn is_callable(self) -> bool {
        matches!(
            self,
            Self::Function(_) | Self::Class(_) | Self::Instance(_) | Self::Layer { .. }
        )
    }

    pub(crate) fn is_module(self) -> bool {
        matches!(self, Self::Module(_) | Self::Library(_))
    }

    /// Whether the model knows too little of the object to rule out any class.
    pub(crate) fn may_be_anything(self) -> bool {
        matches!(self, Self::Foreign | Self::Unknown)
    }
}

/// A name in [`Symbols`]. An [`Object`] holds symbols in place of strings, so that it is cheap to
/// copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Symbol(u32);

#[derive(Debug, Default)]
pub(crate) struct Symbols(IndexSet<Name, foldhash::fast::RandomState>);

impl Symbols {
    pub(super) fn intern(&mut self, name: &str) -> Symbol {
        let index = match self.0.get_index_of(name) {
            Some(index) => index,
            None => self.0.insert_full(name.into()).0,
        };
        Symbol(index as u32)
    }

    pub(crate) fn name(&self, symbol: Symbol) -> &Name {
        &self.0[symbol.0 as usize]
    }
}

/// Gives `Softmax` for `torch.nn.Softmax`, and `None` for a path that is no class of `torch.nn`.
pub(crate) fn layer_class(path: &str) -> Option<&str> {
    let class = path.strip_prefix("torch.nn.")?.rsplit('.').next()?;
    class
        .trim_start_matches('_')
        .starts_with(char::is_uppercase)
        .then_some(class)
}

/// Sorts the objects and drops repeats. A list of more than [`MAX_OBJECTS`] objects becomes one
/// unknown object.
pub(super) fn normalised(mut objects: Objects) -> Objects {
    objects.sort_unstable();
    objects.dedup();
    if objects.len() > MAX_OBJECTS {
        smallvec![Object::Unknown]
    } else {
        objects
    }
}

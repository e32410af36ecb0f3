//! All that other files need to know of one file.
//!
//! A summary is a graph of [`Node`]s, one for each expression that can hold an object of the
//! project or a tensor. A summary is far coarser than a function's dataflow. It keeps who is called
//! with what, what is stored where, and which results may share memory with which inputs.

mod builder;
mod calls;
mod expressions;
mod statements;
pub(crate) mod tensor_api;

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use hotfuse_syntax::{CellLines, Module};
use serde::{Deserialize, Serialize};

use crate::link::Use;
use crate::mode::Mode;

pub(crate) type Name = Arc<str>;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub(crate) nodes: Vec<Node>,
    /// The file's functions, in the order of [`Module::functions`]. The first is the file's top
    /// level.
    pub(crate) functions: Vec<Function>,
    pub(crate) classes: Vec<Class>,
    /// Everything that each top-level name is bound to.
    pub(crate) globals: HashMap<Name, NodeId>,
    /// The dotted paths that the file imports. A relative path starts with its dots.
    pub(crate) imports: Vec<Name>,
    pub(crate) star_imports: Vec<Name>,
    pub(crate) stores: Vec<Store>,
    pub(crate) hooks: Vec<Hook>,
    pub(crate) uses: Vec<TensorUse>,
    /// The modes that the file asks for, each with the first line that asks for it.
    pub(crate) modes: Vec<(Mode, u32)>,
    /// A line that may rebind any of the file's globals: `exec(..)` or `globals().update(..)`.
    pub(crate) rebinds_globals: Option<u32>,
    /// Whether the file imports modules, or makes objects, by names that it computes.
    pub(crate) imports_by_name: bool,
    /// Whether running the file does more than define things.
    pub(crate) is_script: bool,
    pub(crate) cell_lines: CellLines,
}

/// Identifies a node of one summary. Within a function, nodes are numbered in evaluation order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct NodeId(pub(crate) u32);

impl NodeId {
    /// Any Python number, string, truth value or `None`.
    pub(crate) const PLAIN: Self = Self(0);
    /// A value that the summary does not follow.
    pub(crate) const UNKNOWN: Self = Self(1);
    /// An id that sorts after the id of every node.
    pub(crate) const END: Self = Self(u32::MAX);
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Node {
    Plain,
    Unknown,
    Parameter {
        function: u32,
        position: u32,
    },
    /// `self`, in a method of this class.
    Receiver {
        class: u32,
    },
    /// `super()`, in a method of this class.
    Super {
        class: u32,
    },
    Function(u32),
    Class(u32),
    Imported(Name),
    /// A name that only a star import can have bound.
    StarImported(Name),
    Attribute(NodeId, Name),
    Call(Box<Call>),
    /// Any one of these nodes, as for a variable with several bindings.
    Either(Vec<NodeId>),
    /// A tuple, list or dict that holds these nodes.
    Container(Vec<NodeId>),
    /// Something that passed an `isinstance` test for these classes.
    Narrowed {
        value: NodeId,
        classes: NodeId,
    },
    /// A value that shares its input's memory: `x.view(..)`, `x.to(..)`, `items[0]`.
    View(NodeId),
    /// A view whose elements lie in another order, or with gaps: `x.transpose(..)`, `x[:, :4]`.
    Reordered(NodeId),
    /// A contiguous tensor, which shares its input's memory if the input is contiguous too.
    Contiguous(NodeId),
    /// Elementwise arithmetic, which keeps the order of its inputs in memory.
    Elementwise(Vec<NodeId>),
    /// A new tensor, such as the result of a convolution, that keeps its input's order in memory
    /// but little of its input's values.
    LaidOutLike(NodeId),
    /// A new tensor that holds its inputs' values, or some of them: `cat`, `amax`.
    Gathered(Vec<NodeId>),
    /// A new tensor in which the last bits of its inputs are lost: a matrix product, or a factory's
    /// result.
    Fresh,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Call {
    pub(crate) callee: NodeId,
    /// The last part of the callee as the source spells it: `silu` for `F.silu(x)`.
    pub(crate) name: Option<Name>,
    pub(crate) arguments: Vec<(Slot, NodeId)>,
    /// Whether the call passes `inplace=True`.
    pub(crate) asks_in_place: bool,
    pub(crate) line: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Slot {
    Position(u32),
    Keyword(Name),
    /// `*args` or `**kwargs`, which may fill any parameter.
    Spread,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Function {
    pub(crate) name: Name,
    pub(crate) class: Option<u32>,
    /// Whether the first parameter is `self` or `cls`, which callers do not pass.
    pub(crate) is_bound: bool,
    pub(crate) is_property: bool,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) returned: NodeId,
    pub(crate) nodes: Range<u32>,
    pub(crate) line: u32,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Parameter {
    pub(crate) name: Name,
    pub(crate) node: NodeId,
    pub(crate) default: Option<NodeId>,
    pub(crate) is_variadic: bool,
    /// Whether the parameter's type hint says `int` or `float`.
    pub(crate) is_hinted_number: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Class {
    pub(crate) name: Name,
    pub(crate) bases: Vec<NodeId>,
}

/// `owner.name = value`, in any spelling.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Store {
    pub(crate) owner: NodeId,
    /// The attribute's name, or `None` if the name is computed as in `setattr(owner, key, value)`.
    pub(crate) name: Option<Name>,
    pub(crate) value: NodeId,
    /// Whether the store adds to the container that the attribute holds:
    /// `owner.name.append(value)`.
    pub(crate) is_addition: bool,
    pub(crate) line: u32,
}

/// `owner.register_forward_hook(callback)` or any other way to register a hook.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hook {
    pub(crate) owner: NodeId,
    pub(crate) callback: NodeId,
    pub(crate) line: u32,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TensorUse {
    pub(crate) kind: Use,
    pub(crate) tensor: NodeId,
    /// The use may happen after any call before this node. In a loop, those calls include the calls
    /// further down in the loop's body.
    pub(crate) horizon: NodeId,
    pub(crate) line: u32,
}

impl Summary {
    pub fn new(module: &Module) -> Self {
        builder::summarise(module, None)
    }

    /// Summarises a library's file, of which only the top level, the constructors and the functions
    /// that ran matter.
    pub fn of_functions(module: &Module, has_run: &dyn Fn(&str) -> bool) -> Self {
        builder::summarise(module, Some(has_run))
    }

    pub fn imports_package(&self, package: &str) -> bool {
        self.imports
            .iter()
            .chain(&self.star_imports)
            .any(|path| path.split('.').next() == Some(package))
    }

    pub(crate) fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize]
    }

    /// Whether a name with this value holds `package`. The name may also hold `None` for the case
    /// that the import failed.
    pub(crate) fn is_import_of(&self, value: NodeId, package: &str) -> bool {
        let is_it = |&option: &NodeId| match self.node(option) {
            Node::Imported(path) => **path == *package,
            other => matches!(other, Node::Plain),
        };
        match self.node(value) {
            Node::Either(options) => options.iter().all(is_it),
            _ => is_it(&value),
        }
    }

    /// The calls in a function's own body.
    pub(crate) fn calls_in<'a>(
        &'a self,
        function: &Function,
    ) -> impl Iterator<Item = (NodeId, &'a Call)> + use<'a> {
        function
            .nodes
            .clone()
            .map(NodeId)
            .filter_map(|id| match self.node(id) {
                Node::Call(call) => Some((id, &**call)),
                _ => None,
            })
    }
}

impl Call {
    pub(crate) fn names_a_class(&self) -> bool {
        self.name
            .as_ref()
            .is_some_and(|name| name.starts_with(char::is_uppercase))
    }
}

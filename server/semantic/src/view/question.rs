//! The questions that a file's rules ask about the project, as data.
//!
//! A file's findings depend on the rest of the project only through these questions. Cached
//! findings therefore stay valid for as long as the same questions get the same replies.

use hotfuse_syntax::{FunctionId, Module};
use serde::{Deserialize, Serialize};

use crate::link::Use;
use crate::mode::Mode;

/// A question whose reply is an [`Answer`](super::Answer). The method of the same name on
/// [`ProjectView`](super::ProjectView) explains each variant.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Question {
    RunsIn(Mode),
    ItselfRunsIn(Mode),
    Reassigns(Member),
    Overrides(Member),
    Replaces(String),
    PatchesTorch(String),
    AltersLayers(Layers),
    UsesResult(FunctionName, Use),
    UsesArgument(Argument, Use),
    UsesAttribute(String, Use),
    OverwritesInput(FunctionName, usize),
}

/// A question whose reply is whether the project proves something.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Predicate {
    IsInstalled,
    ReusesNameOf(String),
    IsNumberAttribute(Member),
    IsNumberParameter(FunctionName, usize),
}

/// An attribute or a method of a class of the asking file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Member {
    pub(super) class: String,
    pub(super) name: String,
}

impl Member {
    pub(super) fn new(class: &str, name: &str) -> Self {
        Self {
            class: class.to_owned(),
            name: name.to_owned(),
        }
    }
}

/// A function of the asking file. Unlike an id, a name stays valid while the file is being fixed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct FunctionName {
    pub(super) class: Option<String>,
    pub(super) name: String,
}

impl FunctionName {
    pub(super) fn new(module: &Module, id: FunctionId) -> Self {
        let function = module.function(id);
        Self {
            class: function.class.map(|class| module.class(class).name.clone()),
            name: function.name.clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Layers {
    pub(super) class: String,
    pub(super) attribute: Option<String>,
    pub(super) settings: Vec<String>,
}

/// The argument at `position` in every call of `callee` that `caller` makes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Argument {
    pub(super) caller: FunctionName,
    pub(super) callee: String,
    pub(super) position: usize,
}

/// All that one view was asked, with a digest of the replies.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Transcript {
    pub(super) questions: Vec<Question>,
    pub(super) predicates: Vec<Predicate>,
    pub(super) replies: u64,
}

//! A function as a graph of values, in which equal maths looks equal.
//!
//! Names are resolved, variables are followed across reassignment, small helpers are inlined, and
//! the spellings of one operator become one [`Op`]. The graph also keeps what a rewrite must know:
//! which statement binds which value, who reads it, and what has side effects in between.

mod attributes;
mod build;
mod calls;
mod changes;
mod copies;
mod einops;
mod expressions;
mod flags;
mod forking;
mod helper_body;
mod index;
mod inline;
mod kinds;
mod layers;
mod op;
mod paths;

#[cfg(test)]
mod tests;
mod torch;

use std::fmt;

use foldhash::{HashMap, HashSet};
use hotfuse_ops::Arg;

pub(crate) use self::attributes::AssigningMethod;
pub use self::attributes::Definition;
pub use self::changes::Changes;
pub use self::inline::{InlinedCall, Inlinee, NoSources, Sources};
pub use self::kinds::{Kind, Kinds};
pub use self::op::Op;
pub use self::paths::{Assumption, Callee, Choice, Fact, Fork, ForkId, Path, Route, Visit};

use hotfuse_syntax::TextRange;

use hotfuse_syntax::{FunctionId, Module};

/// The dataflow of one function.
#[derive(Debug)]
pub struct Flow {
    pub function: FunctionId,
    values: Vec<Value>,
    pub bindings: Vec<Binding>,
    pub reads: Vec<Read>,
    pub effects: Vec<Effect>,
    /// Variables that code outside the function's own statements may read.
    pub escaping: HashSet<String>,
    /// How many items each unpacked value has.
    pub lengths: HashMap<ValueId, usize>,
    /// The calls that are replaced by the values of their helpers.
    pub inlined_calls: Vec<InlinedCall>,
    /// The places where a path can make a choice, each after those inside it. Only
    /// [`Self::resolved`] notes them.
    pub forks: Vec<Fork>,
    /// The statements that the flow met, and what it takes for granted if it follows a path.
    pub route: Route,
    /// The parent of each block; block 0 is the function's body.
    blocks: Vec<BlockId>,
    by_range: HashMap<TextRange, ValueId>,
    /// The name and the value of each `self.name = value`.
    stores: Vec<(String, ValueId)>,
    indexes: index::Indexes,
}

/// Identifies a value of one [`Flow`]. Values are numbered in evaluation order, so a value's
/// operands have lower numbers than the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(usize);

/// Prints a placeholder such as `$7`. The placeholder stands for the value in text that is
/// completed later, when the value's spelling is known.
impl fmt::Display for ValueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "${}", self.0)
    }
}

/// A run of statements at one indentation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BlockId(usize);

#[derive(Debug)]
pub struct Value {
    pub op: Op,
    /// The source that computed this value. For an inlined value, the range lies in the helper.
    pub range: TextRange,
    pub form: Form,
    pub block: BlockId,
    /// The statement of this function that was running when the value was computed.
    pub statement: TextRange,
    /// Whether the operation is spelled as only torch spells it, which proves that the operands are
    /// tensors.
    pub is_torch: bool,
    /// The submodule whose call computed this value: `self.norm`.
    pub layer: Option<ValueId>,
    /// For a number, the global variables that the number was worked out from.
    pub globals: Vec<String>,
    n_effects_before: usize,
    is_in_place: bool,
    /// Whether the value is in an arm of a conditional expression, which `block` does not show.
    pub is_conditional: bool,
}

/// What a value's `range` covers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Form {
    Expression,
    /// A whole statement that gives the value to this variable: `h *= w`, or `if c: h = h.half()`.
    Statement(String),
    /// An expression of this helper.
    Inlined(FunctionId),
    /// An expression of a helper in another file, which `range` cannot point into.
    Foreign,
    /// A step that has no source of its own.
    Implied,
}

/// One assignment to a variable.
#[derive(Debug)]
pub struct Binding {
    pub name: String,
    pub value: ValueId,
    pub block: BlockId,
    /// The assigning statement, if the statement does nothing but assign variables.
    pub statement: Option<TextRange>,
    /// If this binding joins several paths, the earlier bindings that may still be in force.
    pub merges: Vec<usize>,
    /// The first value that is evaluated after this assignment.
    pub before: ValueId,
}

/// One use of a variable.
#[derive(Clone, Copy, Debug)]
pub struct Read {
    /// An index into [`Flow::bindings`].
    pub binding: usize,
    pub range: TextRange,
}

/// Something that code cannot be moved across.
#[derive(Clone, Copy, Debug)]
pub struct Effect {
    pub kind: EffectKind,
    pub range: TextRange,
    /// The first value that is evaluated after this effect.
    pub before: ValueId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EffectKind {
    /// `target` is changed in place. If arithmetic such as `x += y` made the change, `result` is
    /// the value of that arithmetic.
    Mutation {
        target: ValueId,
        result: Option<ValueId>,
    },
    /// This call runs code that the flow cannot see, and hands its operands to that code.
    Call(ValueId),
    /// This value draws random numbers.
    Random(ValueId),
    /// Anything may happen: a `yield`, or a call made only for its effect.
    Opaque,
}

impl Flow {
    /// Builds the flow from the function's own file, and leaves calls of submodules as calls.
    pub fn new(module: &Module, function: FunctionId) -> Self {
        build::flow(module, function, None, None)
    }

    /// Like [`Self::new`], but also sees through the submodules that `__init__` defines, and
    /// through the helpers in `sources`. Anything that other code replaces, according to `changes`,
    /// stays opaque.
    pub fn resolved(
        module: &Module,
        function: FunctionId,
        sources: &dyn Sources,
        changes: &dyn Changes,
    ) -> Self {
        let outside = build::Outside { sources, changes };
        build::flow(module, function, Some(outside), None)
    }

    /// Like [`Self::resolved`], but follows one `path` through the function's forks.
    pub fn along(
        module: &Module,
        function: FunctionId,
        sources: &dyn Sources,
        changes: &dyn Changes,
        path: &Path,
    ) -> Self {
        let outside = build::Outside { sources, changes };
        build::flow(module, function, Some(outside), Some(path))
    }

    /// The value whose placeholder is `$number`.
    pub fn id(&self, number: usize) -> Option<ValueId> {
        (number < self.values.len()).then_some(ValueId(number))
    }

    /// Whether `id` is the result of arithmetic that overwrote its first operand.
    pub fn is_in_place(&self, id: ValueId) -> bool {
        self.value(id).is_in_place
    }

    /// A named argument of a [`Op::Torch`].
    pub fn argument(&self, id: ValueId, parameter: Arg) -> Option<ValueId> {
        let Op::Torch(operator, arguments) = self.op(id) else {
            return None;
        };
        arguments[operator.position(parameter)?]
    }

    /// The full path of the imported function that `id` is a call of.
    pub fn callee_path(&self, id: ValueId) -> Option<&str> {
        let Op::Call { callee, .. } = self.op(id) else {
            return None;
        };
        if let Op::Imported(path) = self.op(*callee) {
            Some(path)
        } else {
            None
        }
    }

    /// The receiver and the name of the method that `id` is a call of.
    pub fn method_call(&self, id: ValueId) -> Option<(ValueId, &str)> {
        let Op::Call { callee, .. } = self.op(id) else {
            return None;
        };
        if let Op::Attribute(receiver, name) = self.op(*callee) {
            Some((*receiver, name))
        } else {
            None
        }
    }

    /// An argument of an [`Op::Call`], by its keyword or else by its position.
    pub fn passed(&self, id: ValueId, keyword: &str, position: Option<usize>) -> Option<ValueId> {
        let Op::Call { arguments, .. } = self.op(id) else {
            return None;
        };
        let named = arguments
            .iter()
            .find(|(name, _)| name.as_deref() == Some(keyword));
        named
            .or_else(|| arguments.get(position?).filter(|(name, _)| name.is_none()))
            .map(|(_, value)| *value)
    }

    pub fn value(&self, id: ValueId) -> &Value {
        &self.values[id.0]
    }

    pub fn op(&self, id: ValueId) -> &Op {
        &self.value(id).op
    }

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = ValueId> + use<> {
        (0..self.values.len()).map(ValueId)
    }

    /// The values from `first` to `last`, both included.
    pub fn ids_between(
        &self,
        first: ValueId,
        last: ValueId,
    ) -> impl DoubleEndedIterator<Item = ValueId> + use<> {
        (first.0..=last.0).map(ValueId)
    }

    /// The value of the expression at `range`.
    pub fn value_at(&self, range: TextRange) -> Option<ValueId> {
        self.by_range.get(&range).copied()
    }

    pub fn number(&self, id: ValueId) -> Option<f64> {
        match self.op(id) {
            Op::Int(number) | Op::Float(number) => Some(*number),
            _ => None,
        }
    }

    /// The block of `id` and the blocks around it, the innermost first.
    pub fn blocks_around(&self, id: ValueId) -> Vec<BlockId> {
        let enclosing = |block: &BlockId| (block.0 > 0).then(|| self.blocks[block.0]);
        std::iter::successors(Some(self.value(id).block), enclosing).collect()
    }
}

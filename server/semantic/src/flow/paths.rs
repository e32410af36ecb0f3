//! The paths through a function, and what a flow that follows one of them takes for granted.
//!
//! A flow that follows a [`Path`] has no branch where the path makes a choice: the chosen arm's
//! statements stand in the place of the `if`. A chain that a flag splits is whole in such a flow.
//! All that the flow shows holds only under its [`Assumption`]s.

use hotfuse_syntax::TextRange;

use super::{BlockId, ValueId};

/// Identifies a fork in every flow of one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ForkId {
    /// Where the function's own statement starts.
    statement: usize,
    /// Where the first test starts, or the call ends. This offset may lie in a helper's file.
    offset: usize,
}

impl ForkId {
    pub(crate) fn new(statement: TextRange, offset: usize) -> Self {
        Self {
            statement: statement.start,
            offset,
        }
    }
}

/// An `if` or a conditional expression that tests flags, or a statement that a path leaves out.
#[derive(Clone, Debug)]
pub struct Fork {
    pub id: ForkId,
    /// The fork's source. `None` if it lies in a helper.
    pub range: Option<TextRange>,
    /// The values that the fork computes, with those that join its arms.
    pub values: std::ops::Range<ValueId>,
    /// The arms that a path may choose.
    pub arms: Vec<Arm>,
    /// The source of the first test. `None` if it lies in a helper.
    pub test: Option<TextRange>,
    pub tests_a_dtype: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Arm {
    /// The arm's position in its fork. The `else` comes last, even if it is not written.
    pub position: usize,
    /// The arm's source. `None` if the arm is empty or lies in a helper.
    pub range: Option<TextRange>,
    /// How much the arm does, for a guess at which arm is the plain one.
    pub size: usize,
    /// Whether the code after the fork is skipped if this arm runs.
    pub leaves: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Choice {
    /// The arm at this position runs.
    Arm(usize),
    /// A call whose callee is a variable or an attribute calls this.
    Callee(Callee),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Callee {
    /// The function with this dotted name, which is valid in the calling function.
    Function(String),
    /// The method of this class of the file.
    MethodOf(String),
    /// `F.silu`, or an `nn.SiLU`.
    Silu,
    /// The SiLU layer that transformers' `ACT2FN` gives, whose class depends on the version.
    SiluOfTransformers,
    /// `F.gelu`.
    Gelu,
}

/// A choice at some of a function's forks.
pub type Path = [(ForkId, Choice)];

/// What a flow met on its path.
#[derive(Debug, Default)]
pub struct Route {
    /// What must be true for the function to take the path, in evaluation order.
    pub assumptions: Vec<Assumption>,
    /// The function's own `if` statements that the path decides.
    pub decided: Vec<Decided>,
    /// The `del` statements and the checks of sizes, which the flow leaves out. They compute
    /// nothing, so they need not keep a chain's steps alive.
    pub skipped: Vec<TextRange>,
    /// Each statement on the path, in source order.
    pub visits: Vec<Visit>,
}

#[derive(Clone, Debug)]
pub struct Assumption {
    /// The test, or the callee.
    pub value: ValueId,
    pub fact: Fact,
    /// The source of `value`. `None` if it lies in a helper.
    pub range: Option<TextRange>,
    /// The function's own statement that reads `value`.
    pub statement: TextRange,
    /// The block that always reads `value`. `None` in an arm of a conditional expression.
    pub block: Option<BlockId>,
    /// The first value that is evaluated after `value` is read.
    pub before: ValueId,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fact {
    IsTrue,
    IsFalse,
    Is(Callee),
}

#[derive(Clone, Debug)]
pub struct Decided {
    pub statement: TextRange,
    pub block: BlockId,
    /// The position of the arm that runs.
    pub arm: usize,
    /// The tests that run before that arm.
    pub tests: Vec<TextRange>,
}

/// The state of a flow just before a statement.
#[derive(Clone, Copy, Debug)]
pub struct Visit {
    pub statement: TextRange,
    pub first_value: ValueId,
    pub n_bindings: usize,
}

impl Route {
    pub fn visit(&self, statement: TextRange) -> Option<Visit> {
        let position = self
            .visits
            .binary_search_by_key(&statement.start, |visit| visit.statement.start);
        Some(self.visits[position.ok()?])
    }

    /// The position of the arm that runs, if the path decides this `if` statement.
    pub fn arm_of(&self, statement: TextRange) -> Option<usize> {
        let mut decided = self.decided.iter();
        Some(decided.find(|known| known.statement == statement)?.arm)
    }
}

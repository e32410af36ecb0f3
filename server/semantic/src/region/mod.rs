//! Regions: stretches of a function that a compiler can fuse, lifted out as typed graphs.
//!
//! A region is a run of neighbouring assignments, an expression, or both. Whatever in it cannot be
//! fused, such as a call of a submodule or an attribute of `self`, is one of its inputs. No input
//! depends on the region, so all inputs can be evaluated first, in the order in which they are
//! written.

mod liveness;
mod nodes;
mod piece;
mod search;

use foldhash::HashSet;
use hotfuse_ops::{Fusion, Operator};
use hotfuse_syntax::TextRange;

use crate::flow::{Op, ValueId};
use crate::function::FunctionFacts;

#[derive(Debug)]
pub struct Region {
    /// The operators, in evaluation order. Those of inlined helpers are among them.
    pub nodes: Vec<Node>,
    /// One entry for each place that reads something from outside, in evaluation order.
    pub inputs: Vec<Input>,
    /// The tensors that the rest of the function reads.
    pub outputs: Vec<ValueId>,
    /// The assignments that lie wholly in the region.
    pub statements: Vec<TextRange>,
    pub end: End,
}

/// How a region hands over its outputs.
#[derive(Debug)]
pub enum End {
    /// The region ends with an expression, which is part of the statement after its `statements`.
    Expression {
        range: TextRange,
        statement: TextRange,
    },
    /// The region leaves its outputs in these variables.
    Variables(Vec<String>),
}

#[derive(Clone, Copy, Debug)]
pub struct Node {
    /// The node's value. Its operands are those that the flow gives.
    pub value: ValueId,
    pub operation: Operation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// A root or a square is a power, as it is in the flow.
    Operator(Operator, Fusion),
    Cast,
    /// A subscript with numbers, slices and `None` only.
    Slice,
    /// A call of an input of the kind [`InputKind::Activation`].
    Activation,
}

#[derive(Clone, Debug)]
pub struct Input {
    pub value: ValueId,
    pub kind: InputKind,
    pub range: TextRange,
    pub spelling: Spelling,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputKind {
    Tensor,
    /// A Python number.
    Scalar,
    /// A layer such as `self.act`, which is called inside the region.
    Activation,
    /// A small method of `self`, which is called inside the region. Its operators are nodes.
    Method,
    /// A dtype, a shape, a flag, or a value of which the source shows too little.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// A plain name.
    Variable,
    /// A dotted path such as `self.alpha`.
    Path,
    /// Any other expression, which may have effects.
    Computed,
}

impl Operation {
    /// Whether eager torch is certain to run a kernel for the operation.
    pub fn is_kernel(self) -> bool {
        !matches!(
            self,
            Self::Cast | Self::Slice | Self::Operator(_, Fusion::View)
        )
    }
}

impl Region {
    /// The regions of a function, none of which share an operator. In each, some kernel reads the
    /// result of another, so that fusing them saves a pass over memory.
    pub fn all(facts: &FunctionFacts<'_>) -> Vec<Self> {
        search::regions(facts)
    }

    pub fn kernels(&self) -> impl Iterator<Item = ValueId> {
        let kernels = self.nodes.iter().filter(|node| node.operation.is_kernel());
        kernels.map(|node| node.value)
    }

    /// The source from the region's first statement to its end.
    pub fn range(&self) -> TextRange {
        let last = match self.end {
            End::Expression { range, .. } => Some(range),
            End::Variables(_) => None,
        };
        let ranges = self.statements.iter().copied().chain(last);
        ranges.reduce(TextRange::cover).unwrap_or_default()
    }

    /// Whether fusing the region gains more than fusing one of its helpers would.
    fn is_worth_fusing(&self, facts: &FunctionFacts<'_>) -> bool {
        self.kernels().any(|id| !facts.is_from_helper(id)) && self.has_fusible_edge(facts)
    }

    fn has_fusible_edge(&self, facts: &FunctionFacts<'_>) -> bool {
        let (Some(first), Some(last)) = (self.nodes.first(), self.nodes.last()) else {
            return false;
        };
        let kernels: HashSet<_> = self.kernels().collect();
        // The results of the kernels so far, with their views and the tuples that hold them.
        let mut results = HashSet::default();
        for id in facts.flow.ids_between(first.value, last.value) {
            let op = facts.op(id);
            let reads_result = op.operands().iter().any(|read| results.contains(read));
            if reads_result && kernels.contains(&id) {
                return true;
            }
            let is_query = matches!(op, Op::Attribute(_, name) if piece::is_query(name));
            if kernels.contains(&id) || reads_result && !is_query {
                results.insert(id);
            }
        }
        false
    }
}

//! What one kernel computes, as primitives on float32 tiles. Equal nodes are stored once.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use hotfuse_ops::formula::{Formula, Primitive, Term};
use indexmap::IndexSet;

/// A node's operands have lower numbers than the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct NodeId(usize);

/// The part of the last axis that a tile lies in. A kernel that splits the axis runs over one
/// half's width, and has a node for each half.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Part {
    Whole,
    Low,
    High,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Node {
    /// The bits of an `f64`.
    Number(u64),
    /// A Python number that the launch passes, by its position among the settings.
    Setting(usize),
    /// The number of columns that the kernel runs over.
    Width,
    /// A tile of the operand at this position.
    Load(usize, Part),
    /// A tile of the gradient of a result that spans the last axis.
    Gradient(Part),
    /// The gradient of a result that has one value for each row.
    RowGradient,
    Apply(Primitive, Vec<NodeId>),
    /// The value as it is after a cast to this dtype.
    Rounded(NodeId, Precision),
    /// The same value, but without the step of the original, and so without its gradient.
    Detached(NodeId),
    /// The same value, as the result of another operator with a step of its own.
    Twin(NodeId),
    Reduce(Reducer, NodeId),
    /// The activation that this setting names.
    Activation(NodeId, usize),
    /// The slope of that activation.
    Slope(NodeId, usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Precision {
    Float16,
    BFloat16,
    Setting(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reducer {
    Sum,
    Max,
}

/// How a gradient flows back from a node. A node without a step passes none on.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    Formula(Application),
    /// The gradient goes to this node unchanged.
    Passing(NodeId),
    Activation(NodeId, usize),
    /// The gradient is shared among the greatest values of these parts.
    Greatest(Vec<NodeId>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Application {
    pub(crate) formula: Formula,
    pub(crate) arguments: Vec<NodeId>,
    /// What [`Term::ShareAtBound`] stands for.
    pub(crate) share_at_bound: Option<NodeId>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Graph {
    nodes: IndexSet<Node>,
    /// Whether each node may vary along the last axis.
    is_wide: Vec<bool>,
    pub(crate) steps: BTreeMap<NodeId, Step>,
    /// What to call a node, mostly after the user's variables.
    pub(crate) names: HashMap<NodeId, String>,
}

impl Part {
    pub(crate) const HALVES: [Self; 2] = [Self::Low, Self::High];

    pub(crate) fn suffix(self) -> &'static str {
        match self {
            Self::Whole => "",
            Self::Low => "_low",
            Self::High => "_high",
        }
    }
}

impl Node {
    pub(crate) fn operands(&self) -> &[NodeId] {
        match self {
            Self::Number(_) | Self::Setting(_) | Self::Width => &[],
            Self::Load(..) | Self::Gradient(_) | Self::RowGradient => &[],
            Self::Apply(_, operands) => operands,
            Self::Rounded(only, _)
            | Self::Detached(only)
            | Self::Twin(only)
            | Self::Reduce(_, only)
            | Self::Activation(only, _)
            | Self::Slope(only, _) => std::slice::from_ref(only),
        }
    }
}

impl Graph {
    pub(crate) fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }

    pub(crate) fn find(&self, node: &Node) -> Option<NodeId> {
        self.nodes.get_index_of(node).map(NodeId)
    }

    pub(crate) fn is_wide(&self, id: NodeId) -> bool {
        self.is_wide[id.0]
    }

    pub(crate) fn computes_the_same(&self, other: &Self) -> bool {
        self.nodes.iter().eq(&other.nodes)
    }

    pub(crate) fn add(&mut self, node: Node) -> NodeId {
        let is_wide = match node {
            Node::Load(..) | Node::Gradient(_) => true,
            Node::Reduce(..) => false,
            _ => node.operands().iter().any(|&operand| self.is_wide(operand)),
        };
        let (position, is_new) = self.nodes.insert_full(node);
        if is_new {
            self.is_wide.push(is_wide);
        }
        NodeId(position)
    }

    pub(crate) fn number(&mut self, number: f64) -> NodeId {
        self.add(Node::Number(number.to_bits()))
    }

    pub(crate) fn as_number(&self, id: NodeId) -> Option<f64> {
        match *self.node(id) {
            Node::Number(bits) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    /// Adds a primitive through which no gradient flows, and works out what is constant.
    pub(crate) fn primitive(&mut self, primitive: Primitive, operands: &[NodeId]) -> NodeId {
        let numbers: Vec<_> = operands.iter().map(|&id| self.as_number(id)).collect();
        if let Some(all) = numbers.iter().copied().collect::<Option<Vec<_>>>() {
            return self.number(primitive.evaluate(&all));
        }
        match (primitive, &numbers[..]) {
            (Primitive::Mul | Primitive::Div, [_, Some(1.0)]) => operands[0],
            (Primitive::Mul, [Some(1.0), _]) => operands[1],
            (Primitive::Where, [Some(0.0), ..]) => operands[2],
            (Primitive::Where, [Some(_), ..]) => operands[1],
            _ => self.add(Node::Apply(primitive, operands.to_vec())),
        }
    }

    /// Adds an operator through which gradients flow.
    pub(crate) fn apply(&mut self, formula: Formula, arguments: &[NodeId]) -> NodeId {
        self.add_application(Application {
            formula,
            arguments: arguments.to_vec(),
            share_at_bound: None,
        })
    }

    pub(crate) fn add_application(&mut self, application: Application) -> NodeId {
        let mut result = self.instantiate(&application.formula.value, &application, None);
        if application.arguments.contains(&result) {
            return result;
        }
        // Operators with one value may differ in their gradients, as ReLU and a clamp do at zero.
        let step = Step::Formula(application);
        while self.steps.get(&result).is_some_and(|known| *known != step) {
            result = self.add(Node::Twin(result));
        }
        self.note_step(result, step);
        result
    }

    pub(crate) fn note_step(&mut self, result: NodeId, step: Step) {
        self.steps.entry(result).or_insert(step);
    }

    pub(crate) fn suggest_name(&mut self, id: NodeId, name: impl Into<String>) {
        self.names.entry(id).or_insert_with(|| name.into());
    }

    /// Adds the nodes of `term`. For a gradient, `backward` is the operator's result and the
    /// gradient of that result.
    pub(crate) fn instantiate(
        &mut self,
        term: &Term,
        application: &Application,
        backward: Option<(NodeId, NodeId)>,
    ) -> NodeId {
        let given = match term {
            Term::Argument(position) => Some(application.arguments[*position]),
            Term::Number(number) => Some(self.number(*number)),
            Term::Result => backward.map(|(result, _)| result),
            Term::Gradient => backward.map(|(_, gradient)| gradient),
            Term::ShareAtBound => application.share_at_bound,
            Term::Apply(primitive, terms) => {
                let operands: Vec<_> = terms
                    .iter()
                    .map(|term| self.instantiate(term, application, backward))
                    .collect();
                Some(self.primitive(*primitive, &operands))
            }
        };
        given.expect("a formula names only what its application has")
    }

    /// `roots`, and the nodes that they are computed from. The search goes on below a node only if
    /// `enters` accepts it.
    pub(crate) fn ancestry(
        &self,
        roots: &[NodeId],
        enters: impl Fn(NodeId) -> bool,
    ) -> BTreeSet<NodeId> {
        let mut found = BTreeSet::new();
        let mut pending = roots.to_vec();
        while let Some(id) = pending.pop() {
            if found.insert(id) && enters(id) {
                pending.extend(self.node(id).operands());
            }
        }
        found
    }
}

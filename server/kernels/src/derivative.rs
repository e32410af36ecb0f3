//! Adds a kernel's gradients to its graph, by going through its steps from last to first.

use foldhash::{HashMap, HashSet};
use hotfuse_ops::formula::Primitive;

use crate::graph::{Graph, Node, NodeId, Part, Reducer, Step};

/// The gradient of each node that has one. `results` are the parts of the kernel's result.
pub(crate) fn gradients(graph: &mut Graph, results: &[(Part, NodeId)]) -> HashMap<NodeId, NodeId> {
    let mut backward = Backward {
        trained: trained_nodes(graph),
        graph,
        gradients: HashMap::default(),
    };
    for &(part, result) in results {
        let seed = if backward.graph.is_wide(result) {
            Node::Gradient(part)
        } else {
            Node::RowGradient
        };
        let seed = backward.graph.add(seed);
        let name = format!("grad{}", part.suffix());
        backward.graph.suggest_name(seed, name);
        backward.accumulate(result, seed);
    }
    for (result, step) in backward.graph.steps.clone().into_iter().rev() {
        if let Some(&gradient) = backward.gradients.get(&result) {
            backward.name_gradient(result, gradient);
            backward.step(result, &step, gradient);
        }
    }
    let mut loads = Vec::from_iter(backward.gradients.clone());
    loads.retain(|&(id, _)| matches!(backward.graph.node(id), Node::Load(..)));
    loads.sort();
    for (load, gradient) in loads {
        backward.name_gradient(load, gradient);
    }
    backward.gradients
}

/// The results of steps from which a gradient can reach an operand.
fn trained_nodes(graph: &Graph) -> HashSet<NodeId> {
    let mut trained = HashSet::default();
    for (&result, step) in &graph.steps {
        let sources = match step {
            Step::Formula(application) => &application.arguments[..],
            Step::Passing(only) | Step::Activation(only, _) => std::slice::from_ref(only),
            Step::Greatest(parts) => parts,
        };
        let is_load = |id: &NodeId| matches!(graph.node(*id), Node::Load(..));
        if sources.iter().any(|id| is_load(id) || trained.contains(id)) {
            trained.insert(result);
        }
    }
    trained
}

struct Backward<'a> {
    graph: &'a mut Graph,
    trained: HashSet<NodeId>,
    gradients: HashMap<NodeId, NodeId>,
}

impl Backward<'_> {
    fn step(&mut self, result: NodeId, step: &Step, gradient: NodeId) {
        match step {
            Step::Formula(application) => {
                let terms = application.formula.gradients.iter();
                for (term, &argument) in terms.zip(&application.arguments) {
                    let backward = Some((result, gradient));
                    let share = self.graph.instantiate(term, application, backward);
                    self.send(result, argument, share);
                }
            }
            Step::Passing(input) => self.send(result, *input, gradient),
            &Step::Activation(input, setting) => {
                let slope = self.graph.add(Node::Slope(input, setting));
                let share = self.graph.primitive(Primitive::Mul, &[gradient, slope]);
                self.send(result, input, share);
            }
            Step::Greatest(parts) => self.share_among_greatest(result, parts, gradient),
        }
    }

    fn share_among_greatest(&mut self, greatest: NodeId, parts: &[NodeId], gradient: NodeId) {
        let graph = &mut *self.graph;
        let is_greatest = |&part: &NodeId| graph.primitive(Primitive::Equal, &[part, greatest]);
        let marks: Vec<_> = parts.iter().map(is_greatest).collect();
        let in_all_parts = match marks[..] {
            [only] => only,
            _ => graph.primitive(Primitive::Add, &marks),
        };
        let n_greatest = graph.add(Node::Reduce(Reducer::Sum, in_all_parts));
        graph.suggest_name(n_greatest, "n_ties");
        let each = graph.primitive(Primitive::Div, &[gradient, n_greatest]);
        for (&part, mark) in parts.iter().zip(marks) {
            let share = self.graph.primitive(Primitive::Mul, &[each, mark]);
            self.accumulate(part, share);
        }
    }

    /// Gives `argument` its `share` of the gradient of `result`. An argument that was broadcast
    /// along the last axis gets the sum over that axis.
    fn send(&mut self, result: NodeId, argument: NodeId, mut share: NodeId) {
        if self.graph.as_number(share) == Some(0.0) {
            return;
        }
        if self.graph.is_wide(result) && !self.graph.is_wide(argument) {
            share = self.graph.add(Node::Reduce(Reducer::Sum, share));
        }
        self.accumulate(argument, share);
    }

    fn accumulate(&mut self, id: NodeId, share: NodeId) {
        if !self.trained.contains(&id) && !matches!(self.graph.node(id), Node::Load(..)) {
            return;
        }
        let total = match self.gradients.get(&id) {
            Some(&so_far) => match *self.graph.node(share) {
                Node::Apply(Primitive::Neg, ref negated) => {
                    self.graph.primitive(Primitive::Sub, &[so_far, negated[0]])
                }
                _ => self.graph.primitive(Primitive::Add, &[so_far, share]),
            },
            None => share,
        };
        self.gradients.insert(id, total);
    }

    fn name_gradient(&mut self, id: NodeId, gradient: NodeId) {
        if let Some(name) = self.graph.names.get(&id) {
            self.graph.suggest_name(gradient, format!("grad_{name}"));
        }
    }
}

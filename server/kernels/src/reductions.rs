//! Reductions over the last axis, and the operators that are built from them.
//!
//! Each function takes a tensor as its parts: one node, or one node for each half.

use hotfuse_ops::formula::{Formula, Primitive, arithmetic, functions};

use crate::graph::{Graph, Node, NodeId, Reducer, Step};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reduction {
    Sum,
    Mean,
    Max,
    Min,
    /// The variance, with this much taken from its divisor.
    Variance(f64),
    Deviation(f64),
    Norm1,
    Norm2,
    LogSumExp,
}

impl Graph {
    pub(crate) fn reduce(&mut self, reduction: Reduction, parts: &[NodeId]) -> NodeId {
        match reduction {
            Reduction::Sum => self.sum(parts),
            Reduction::Mean => self.mean(parts, 0.0),
            Reduction::Max => {
                let greatest = self.greatest(parts);
                self.note_step(greatest, Step::Greatest(parts.to_vec()));
                greatest
            }
            Reduction::Min => {
                let negated = self.each(&arithmetic::neg(), parts, &[]);
                let greatest = self.reduce(Reduction::Max, &negated);
                self.apply(arithmetic::neg(), &[greatest])
            }
            Reduction::Variance(correction) => {
                let centred = self.centred(parts);
                let variance = self.mean_square(&centred, correction);
                self.suggest_name(variance, "variance");
                variance
            }
            Reduction::Deviation(correction) => {
                let variance = self.reduce(Reduction::Variance(correction), parts);
                self.apply(functions::root_of_sum(), &[variance])
            }
            Reduction::Norm1 => {
                let sizes = self.each(&functions::abs(), parts, &[]);
                self.sum(&sizes)
            }
            Reduction::Norm2 => {
                let squares = self.each(&arithmetic::square(), parts, &[]);
                let total = self.sum(&squares);
                self.apply(functions::root_of_sum(), &[total])
            }
            Reduction::LogSumExp => self.log_sum_exp(parts),
        }
    }

    /// The softmax of `part`, which is one of `parts`.
    pub(crate) fn softmax(&mut self, parts: &[NodeId], part: NodeId) -> NodeId {
        let greatest = self.greatest(parts);
        let total = self.sum_of_exponentials(parts, greatest);
        let shifted = self.apply(arithmetic::sub(), &[part, greatest]);
        let weight = self.apply(functions::exp(), &[shifted]);
        self.apply(arithmetic::div(), &[weight, total])
    }

    pub(crate) fn log_softmax(&mut self, parts: &[NodeId], part: NodeId) -> NodeId {
        let greatest = self.greatest(parts);
        let total = self.sum_of_exponentials(parts, greatest);
        let log_total = self.apply(functions::log(), &[total]);
        let shifted = self.apply(arithmetic::sub(), &[part, greatest]);
        self.apply(arithmetic::sub(), &[shifted, log_total])
    }

    pub(crate) fn centred(&mut self, parts: &[NodeId]) -> Vec<NodeId> {
        let mean = self.mean(parts, 0.0);
        self.suggest_name(mean, "mean");
        self.each(&arithmetic::sub(), parts, &[mean])
    }

    /// The factor that gives `parts` a root mean square of one.
    pub(crate) fn inverse_rms(&mut self, parts: &[NodeId], eps: NodeId) -> NodeId {
        let mean_square = self.mean_square(parts, 0.0);
        let padded = self.apply(arithmetic::add(), &[mean_square, eps]);
        let factor = self.apply(arithmetic::rsqrt(), &[padded]);
        self.suggest_name(factor, "rstd");
        factor
    }

    fn each(&mut self, formula: &Formula, parts: &[NodeId], rest: &[NodeId]) -> Vec<NodeId> {
        let applied = |&part: &NodeId| self.apply(formula.clone(), &[&[part], rest].concat());
        parts.iter().map(applied).collect()
    }

    fn sum(&mut self, parts: &[NodeId]) -> NodeId {
        let joined = match *parts {
            [only] => only,
            _ => self.apply(arithmetic::add(), parts),
        };
        let total = self.add(Node::Reduce(Reducer::Sum, joined));
        self.note_step(total, Step::Passing(joined));
        total
    }

    fn mean(&mut self, parts: &[NodeId], correction: f64) -> NodeId {
        let total = self.sum(parts);
        let width = self.add(Node::Width);
        let n_parts = self.number(parts.len() as f64);
        let mut count = self.primitive(Primitive::Mul, &[n_parts, width]);
        if correction != 0.0 {
            let correction = self.number(correction);
            count = self.primitive(Primitive::Sub, &[count, correction]);
        }
        self.apply(arithmetic::div(), &[total, count])
    }

    fn mean_square(&mut self, parts: &[NodeId], correction: f64) -> NodeId {
        let squares = self.each(&arithmetic::square(), parts, &[]);
        self.mean(&squares, correction)
    }

    /// The greatest value of each row, without a gradient.
    fn greatest(&mut self, parts: &[NodeId]) -> NodeId {
        let joined = match *parts {
            [only] => only,
            _ => self.primitive(Primitive::Maximum, parts),
        };
        self.add(Node::Reduce(Reducer::Max, joined))
    }

    fn sum_of_exponentials(&mut self, parts: &[NodeId], shift: NodeId) -> NodeId {
        let shifted = self.each(&arithmetic::sub(), parts, &[shift]);
        let weights = self.each(&functions::exp(), &shifted, &[]);
        self.sum(&weights)
    }

    fn log_sum_exp(&mut self, parts: &[NodeId]) -> NodeId {
        // An infinite shift would turn the whole row into NaN.
        let greatest = self.greatest(parts);
        let size = self.primitive(Primitive::Abs, &[greatest]);
        let infinity = self.number(f64::INFINITY);
        let is_infinite = self.primitive(Primitive::Equal, &[size, infinity]);
        let zero = self.number(0.0);
        let shift = self.primitive(Primitive::Where, &[is_infinite, zero, greatest]);
        self.suggest_name(shift, "shift");
        let total = self.sum_of_exponentials(parts, shift);
        let log_total = self.apply(functions::log(), &[total]);
        self.apply(arithmetic::add(), &[log_total, shift])
    }
}

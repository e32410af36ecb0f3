//! Reads the operators that work along the last axis.

use hotfuse_ops::{Arg, Operator};
use hotfuse_semantic::flow::{Op, ValueId};

use super::{Argument, Axis, Normalisation, Operation};
use crate::Original;
use crate::reductions::Reduction;

const LAYER_NORM_EPS: f64 = 1e-5;
const NORMALIZE_EPS: f64 = 1e-12;

impl Original<'_> {
    /// Reads `call` as `operator`. The two differ for an item of `var_mean`.
    pub(super) fn read_along_rows(&self, call: ValueId, operator: Operator) -> Option<Operation> {
        let reduction = match operator {
            Operator::Softmax => return self.read_softmax(call, Normalisation::Softmax),
            Operator::LogSoftmax => return self.read_softmax(call, Normalisation::LogSoftmax),
            Operator::LayerNorm | Operator::RmsNorm => return self.read_norm(call, operator),
            Operator::Normalize => return self.read_normalize(call),
            Operator::Amin => {
                let [input, axis, keepdim] = self.arguments(call, ["input", "dim", "keepdim"])?;
                return self.reduction(Reduction::Min, input?, axis?, keepdim);
            }
            Operator::Amax => Reduction::Max,
            Operator::Logsumexp => Reduction::LogSumExp,
            Operator::Mean => Reduction::Mean,
            Operator::Sum => Reduction::Sum,
            Operator::Std => Reduction::Deviation(self.correction(call)?),
            Operator::Var => Reduction::Variance(self.correction(call)?),
            Operator::Norm => match self.given(call, Arg::P).map(|p| self.literal(p)) {
                None | Some(Some(2.0)) => Reduction::Norm2,
                Some(Some(1.0)) => Reduction::Norm1,
                Some(_) => return None,
            },
            _ => return None,
        };
        let input = self.given(call, Arg::Input)?;
        let axis = self.given(call, Arg::Dim)?;
        self.reduction(reduction, input, axis, self.given(call, Arg::Keepdim))
    }

    /// `None` if `axis` seems to be another axis of `tensor` than the last.
    pub(super) fn last_axis(&self, tensor: ValueId, axis: ValueId) -> Option<Axis> {
        let only = match self.facts.items(axis) {
            Some(&[only]) => only,
            Some(_) => return None,
            None => axis,
        };
        if self.literal(only) == Some(-1.0) && self.fixed(axis).is_some() {
            return Some(Axis::Certain);
        }
        let seen_rank = || Some((self.seen)(tensor)?.rank);
        let rank = || self.facts.rank(tensor).or_else(seen_rank);
        let is_likely = match self.facts.axis_number(axis) {
            Some(-1) => true,
            Some(number) => rank().is_some_and(|rank| rank as i64 == number + 1),
            None => self.inputs.contains_key(&axis),
        };
        is_likely.then_some(Axis::Named(axis))
    }

    fn reduction(
        &self,
        reduction: Reduction,
        input: ValueId,
        axis: ValueId,
        keepdim: Option<ValueId>,
    ) -> Option<Operation> {
        Some(Operation::Reduce {
            reduction,
            input,
            axis: self.last_axis(input, axis)?,
            keeps_axis: keepdim.map_or(Some(false), |flag| self.truth(flag))?,
        })
    }

    fn truth(&self, flag: ValueId) -> Option<bool> {
        match *self.fixed(flag)? {
            Op::Bool(truth) => Some(truth),
            _ => None,
        }
    }

    fn correction(&self, call: ValueId) -> Option<f64> {
        if let Some(correction) = self.given(call, Arg::Correction) {
            return self.literal(correction).filter(|&number| number <= 1.0);
        }
        let unbiased = self.given(call, Arg::Unbiased);
        let is_unbiased = unbiased.map_or(Some(true), |flag| self.truth(flag))?;
        Some(f64::from(is_unbiased))
    }

    fn read_softmax(&self, call: ValueId, kind: Normalisation) -> Option<Operation> {
        let input = self.given(call, Arg::Input)?;
        let axis = self.last_axis(input, self.given(call, Arg::Dim)?)?;
        Some(Operation::Normalise(kind, input, axis))
    }

    fn read_normalize(&self, call: ValueId) -> Option<Operation> {
        let [input, p, axis, eps] = self.arguments(call, ["input", "p", "dim", "eps"])?;
        if p.is_some_and(|p| self.literal(p) != Some(2.0)) {
            return None;
        }
        let eps = eps.map_or(Argument::Default(NORMALIZE_EPS), Argument::Value);
        let axis = self.last_axis(input?, axis?)?;
        let kind = Normalisation::ToUnitLength(eps);
        Some(Operation::Normalise(kind, input?, axis))
    }

    fn read_norm(&self, call: ValueId, operator: Operator) -> Option<Operation> {
        let centres = operator == Operator::LayerNorm;
        let eps = match self.given(call, Arg::Eps) {
            Some(eps) => Argument::Value(eps),
            None if centres => Argument::Default(LAYER_NORM_EPS),
            // RMSNorm's default depends on the dtype and on the release of torch.
            None => return None,
        };
        let shape = self.given(call, Arg::NormalizedShape)?;
        let axis = match self.fixed(shape) {
            Some(Op::Sequence(sizes)) if sizes.len() == 1 => Axis::Certain,
            Some(Op::Sequence(_)) => return None,
            _ => Axis::Shaped(shape),
        };
        let kind = Normalisation::Layer {
            centres,
            weight: self.given(call, Arg::Weight),
            bias: self.given(call, Arg::Bias),
            eps,
        };
        let input = self.given(call, Arg::Input)?;
        Some(Operation::Normalise(kind, input, axis))
    }
}

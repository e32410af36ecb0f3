//! Runs a chain on dtypes instead of tensors, to see what it returns and where it rounds.

use hotfuse_profile::DType;
use hotfuse_python::flow::{Op, ValueId};
use hotfuse_python::syntax::{BinaryOperator, Comparison};

use crate::body::Body;

/// The dtypes that models are trained in.
pub(crate) const USUAL: [DType; 3] = [DType::Float32, DType::BFloat16, DType::Float16];

/// One assumption about a chain's inputs.
#[derive(Clone, Debug)]
pub(crate) struct Scenario {
    pub(crate) inputs: Vec<(ValueId, DType)>,
    /// Autocast on CUDA and Ascend runs powers, roots and sums in float32.
    pub(crate) has_autocast: bool,
}

/// Far more than any chain needs. It ends the search for a dtype that comes from elsewhere.
const MAX_VISITS: u32 = 400;

impl Scenario {
    /// `None` for a Python number, and for what depends on more than the inputs.
    pub(crate) fn dtype(&self, body: &Body<'_>, id: ValueId) -> Option<DType> {
        let mut evaluation = Evaluation { scenario: self, body, n_visits: 0 };
        evaluation.dtype(id).filter(|_| evaluation.n_visits <= MAX_VISITS)
    }

    /// Whether the profile saw nothing that contradicts it.
    pub(crate) fn fits_profile(&self, body: &Body<'_>, values: &[ValueId]) -> bool {
        values.iter().all(|&value| {
            let seen = body.seen_tensors(value);
            self.dtype(body, value)
                .is_none_or(|dtype| seen.is_empty() || seen.iter().any(|tensor| tensor.dtype == dtype))
        })
    }
}

struct Evaluation<'a> {
    scenario: &'a Scenario,
    body: &'a Body<'a>,
    n_visits: u32,
}

impl Evaluation<'_> {
    fn dtype(&mut self, id: ValueId) -> Option<DType> {
        let (body, scenario) = (self.body, self.scenario);
        self.n_visits += 1;
        if let Some((_, dtype)) = scenario.inputs.iter().find(|(input, _)| body.flow.same(*input, id)) {
            return Some(dtype.clone());
        }
        let widened =
            |dtype| if scenario.has_autocast { promote(dtype, DType::Float32) } else { Some(dtype) };
        match body.op(id) {
            _ if self.n_visits > MAX_VISITS => None,
            Op::Cast(_, dtype) => self.named_dtype(*dtype),
            Op::Binary(BinaryOperator::Pow, base, _) => widened(self.dtype(*base)?),
            // `1 / tensor` is a reciprocal.
            Op::Binary(BinaryOperator::Div, number, divisor) if body.kinds.of(*number).is_number() => {
                widened(self.dtype(*divisor)?)
            }
            Op::Binary(_, left, right) => match (self.dtype(*left), self.dtype(*right)) {
                (Some(left), Some(right)) => promote(left, right),
                (Some(only), None) if !body.kinds.of(*right).is_tensor() => Some(only),
                (None, Some(only)) if !body.kinds.of(*left).is_tensor() => Some(only),
                _ => None,
            },
            Op::Torch("sum", arguments) => widened(self.dtype(arguments[0]?)?),
            Op::Torch(_, arguments) => self.dtype(arguments[0]?),
            Op::Index(base, _) if body.kinds.of(id).is_tensor() => self.dtype(*base),
            Op::Select { test, then, otherwise } => {
                let taken = if self.truth(*test)? { *then } else { *otherwise };
                self.dtype(taken)
            }
            _ => None,
        }
    }

    fn named_dtype(&mut self, id: ValueId) -> Option<DType> {
        match self.body.op(id) {
            Op::Imported(path) => Some(DType::from_torch_name(path.strip_prefix("torch.")?)),
            Op::Attribute(tensor, name) if name == "dtype" => self.dtype(*tensor),
            _ => None,
        }
    }

    fn truth(&mut self, test: ValueId) -> Option<bool> {
        let Op::Compare(comparison, left, right) = self.body.op(test) else { return None };
        let options =
            if let Op::Sequence(options) = self.body.op(*right) { options.clone() } else { vec![*right] };
        let options: Vec<_> =
            options.into_iter().map(|option| self.named_dtype(option)).collect::<Option<_>>()?;
        let is_among = options.contains(&self.named_dtype(*left)?);
        match comparison {
            Comparison::Equal | Comparison::In | Comparison::Is => Some(is_among),
            Comparison::NotEqual | Comparison::NotIn | Comparison::IsNot => Some(!is_among),
            _ => None,
        }
    }
}

pub(crate) fn is_half(dtype: &DType) -> bool {
    matches!(dtype, DType::Float16 | DType::BFloat16)
}

/// Whether `wide` holds every value of `narrow`.
pub(crate) fn holds(wide: &DType, narrow: &DType) -> bool {
    promote(wide.clone(), narrow.clone()).as_ref() == Some(wide)
}

fn promote(a: DType, b: DType) -> Option<DType> {
    match (a, b) {
        (DType::Other(_), _) | (_, DType::Other(_)) => None,
        (a, b) if a == b => Some(a),
        (DType::Float64, _) | (_, DType::Float64) => Some(DType::Float64),
        _ => Some(DType::Float32),
    }
}

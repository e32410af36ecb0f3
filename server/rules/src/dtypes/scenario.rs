//! Runs a chain on dtypes instead of tensors, to see what it returns and where it rounds.

use hotfuse_profile::DType;
use hotfuse_python::flow::{Op, ValueId};
use hotfuse_python::syntax::{BinaryOperator, Comparison};
use itertools::Itertools;

use crate::body::{Body, lists};

/// One assumption about a chain's inputs.
#[derive(Clone, Debug)]
pub(crate) struct Scenario<'a> {
    pub(crate) chain: &'a [ValueId],
    pub(crate) inputs: Vec<(ValueId, DType)>,
    /// Autocast on CUDA and Ascend runs powers, roots and sums in float32.
    pub(crate) has_autocast: bool,
}

/// What autocast runs in float32, beside powers.
const WIDENED: &str = "exp group_norm layer_norm log log1p log_softmax logsumexp norm softmax softplus sum";

/// Far more than any chain needs. It ends the search for a dtype that comes from elsewhere.
const MAX_VISITS: u32 = 2000;

impl Scenario<'_> {
    /// `None` for a Python number, and for what depends on more than the inputs.
    pub(crate) fn dtype(&self, body: &Body<'_>, id: ValueId) -> Option<DType> {
        let mut evaluation = Evaluation { scenario: self, body, n_visits: 0 };
        evaluation.dtype(id).filter(|_| evaluation.n_visits <= MAX_VISITS)
    }

    /// Whether the chain returns `dtype`, and no step of it rounds more coarsely on purpose.
    pub(crate) fn works_in(&self, body: &Body<'_>, root: ValueId, dtype: &DType) -> Option<bool> {
        let is_exact = |id| {
            matches!(body.op(id), Op::Index(..) | Op::Negate(_) | Op::Torch("cat" | "stack", _))
                || body.is_view(id)
        };
        let mut steps = self.chain.iter().filter(|&&id| !is_exact(id)).filter_map(|&id| self.dtype(body, id));
        let is_fine_enough =
            |step: DType| holds(&step, dtype) || *dtype == DType::Float64 && step == DType::Float32;
        Some(self.dtype(body, root)? == *dtype && steps.all(is_fine_enough))
    }

    /// Whether the profile saw nothing that contradicts it.
    pub(crate) fn fits_profile(&self, body: &Body<'_>) -> bool {
        self.chain.iter().all(|&value| {
            let seen = body.seen_tensors(value);
            self.dtype(body, value)
                .is_none_or(|dtype| seen.is_empty() || seen.iter().any(|tensor| tensor.dtype == dtype))
        })
    }
}

struct Evaluation<'a> {
    scenario: &'a Scenario<'a>,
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
            Op::Binary(BinaryOperator::MatMul, left, right) => self.product(&[*left, *right]),
            Op::Binary(_, left, right) => self.promoted(&[*left, *right]),
            Op::Torch("mm" | "bmm", arguments) => self.product(&[arguments[0]?, arguments[1]?]),
            Op::Torch("einsum", arguments) => self.product(body.items(arguments[1]?)?),
            Op::Torch("cat" | "stack", arguments) => self.promoted(body.items(arguments[0]?)?),
            Op::Torch("where", arguments) => self.promoted(&[arguments[1]?, arguments[2]?]),
            Op::Torch(name, arguments) if lists(WIDENED, name) => widened(self.dtype(arguments[0]?)?),
            Op::Torch(_, arguments) => self.dtype(arguments[0]?),
            Op::Negate(base) | Op::Index(base, _) => self.dtype(*base),
            Op::Attribute(base, name) if lists("T mT values", name) => self.dtype(*base),
            // The only calls in a chain are activations and rearrangements.
            Op::Call { .. } if scenario.chain.contains(&id) || body.called_name(id) == Some("ones_like") => {
                self.dtype(body.flow.passed(id, "input", Some(0))?)
            }
            Op::Select { test, then, otherwise } => match self.truth(*test) {
                Some(truth) => self.dtype(if truth { *then } else { *otherwise }),
                None => self.dtype(*then).filter(|dtype| self.dtype(*otherwise).as_ref() == Some(dtype)),
            },
            _ => None,
        }
    }

    /// Numbers, and tensors without dimensions, do not widen a result.
    fn promoted(&mut self, operands: &[ValueId]) -> Option<DType> {
        let mut result = None;
        for &operand in operands {
            match self.dtype(operand) {
                Some(dtype) => result = Some(promote(result.unwrap_or(dtype.clone()), dtype)?),
                None if self.body.kinds.of(operand).is_tensor()
                    && self.body.rank(operand) != Some(0)
                    && self.body.constant(operand).is_none() =>
                {
                    return None;
                }
                None => {}
            }
        }
        result
    }

    /// Autocast multiplies matrices in half precision; without it they must agree.
    fn product(&mut self, operands: &[ValueId]) -> Option<DType> {
        let dtypes: Vec<_> = operands.iter().map(|&operand| self.dtype(operand)).collect::<Option<_>>()?;
        match self.scenario.has_autocast {
            true => Some(dtypes.into_iter().find(is_half).unwrap_or(DType::BFloat16)),
            false => dtypes.into_iter().all_equal_value().ok(),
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

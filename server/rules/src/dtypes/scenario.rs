//! Runs a chain on dtypes instead of tensors, to see which dtype the chain returns and where it
//! rounds.

use hotfuse_ops::{DType, Operator, Promotion};
use hotfuse_semantic::Truth;
use hotfuse_semantic::flow::{Form, Op, ValueId};
use hotfuse_semantic::function::Memo;
use hotfuse_syntax::ast::{BinaryOperator, Comparison};
use itertools::Itertools;

use crate::function::FunctionModel;
use crate::guards::Test;
use crate::operator::{AutocastPolicy, FusedOperator};
use crate::platform::Target;

/// One assumption about the dtypes of a chain's inputs, and about autocast.
#[derive(Clone, Debug)]
pub(crate) struct Scenario<'a> {
    pub(crate) chain: &'a [ValueId],
    pub(crate) inputs: Vec<(ValueId, DType)>,
    pub(crate) autocast: Autocast,
    known_dtypes: Memo<ValueId, Option<DType>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Autocast {
    Off,
    /// A CPU's autocast runs matrix products in half precision.
    Cpu,
    /// On CUDA and Ascend, autocast also runs powers and sums in float32.
    Accelerator,
}

impl<'a> Scenario<'a> {
    pub(super) fn new(
        chain: &'a [ValueId],
        inputs: Vec<(ValueId, DType)>,
        autocast: Autocast,
    ) -> Self {
        Self {
            chain,
            inputs,
            autocast,
            known_dtypes: Memo::default(),
        }
    }

    /// The dtype of `id`. `None` for a Python number, and for a tensor whose dtype depends on more
    /// than the inputs.
    pub(crate) fn dtype(&self, model: &FunctionModel<'_>, id: ValueId) -> Option<DType> {
        let evaluation = Evaluation {
            scenario: self,
            model,
        };
        self.known_dtypes.get(id, |id| evaluation.infer(id))
    }

    pub(crate) fn dtypes(&self) -> impl Iterator<Item = DType> {
        self.inputs.iter().map(|&(_, dtype)| dtype)
    }

    /// The dtype that an argument of `operator` has after autocast, if it was passed as `dtype`.
    pub(crate) fn as_taken_by(&self, operator: &FusedOperator, dtype: DType) -> DType {
        match (self.autocast, operator.autocast, dtype) {
            (Autocast::Off, ..) | (_, _, DType::Float64) => dtype,
            _ if !dtype.is_floating() => dtype,
            (_, AutocastPolicy::Half, _) => self.half(),
            (_, AutocastPolicy::Float32, _)
            | (Autocast::Accelerator, AutocastPolicy::Float32OnAccelerators, _) => DType::Float32,
            _ => dtype,
        }
    }

    /// The dtype that autocast works in.
    fn half(&self) -> DType {
        self.dtypes()
            .find(|dtype| dtype.is_half())
            .unwrap_or(DType::BFloat16)
    }

    /// The dtype that a factor of a matrix product has after autocast, if it was passed as `dtype`.
    fn as_factor(&self, dtype: DType) -> DType {
        let is_cast =
            self.autocast != Autocast::Off && (dtype.is_half() || dtype == DType::Float32);
        if is_cast { self.half() } else { dtype }
    }

    /// Whether the chain raises an error, because it multiplies matrices of different dtypes.
    pub(crate) fn raises(&self, model: &FunctionModel<'_>) -> bool {
        let is_mixed = |factors: Vec<ValueId>| {
            let dtypes = factors
                .into_iter()
                .filter_map(|factor| self.dtype(model, factor));
            !dtypes.map(|dtype| self.as_factor(dtype)).all_equal()
        };
        self.chain
            .iter()
            .filter_map(|&id| factors(model, id))
            .any(is_mixed)
    }

    /// Whether a guard's test of dtypes passes.
    pub(super) fn passes(&self, test: &Test, target: Target) -> bool {
        let of = |id: ValueId| {
            self.inputs
                .iter()
                .find(|(input, _)| *input == id)
                .map(|&(_, dtype)| dtype)
        };
        match *test {
            Test::Floating(id) => of(id).is_some_and(DType::is_floating),
            Test::DtypeIn(id, ref dtypes) => of(id).is_some_and(|dtype| {
                dtypes
                    .iter()
                    .any(|&listed| listed == dtype || listed.is_half() && dtype.is_half())
            }),
            Test::SameDtype(first, second) => of(first) == of(second),
            Test::SameDtypeOrFloat32(first, second) => {
                of(first) == of(second) || of(second) == Some(DType::Float32)
            }
            // Only a guard for Ascend passes the tensor's device to `is_autocast_enabled`, so only
            // such a guard notices a CPU's autocast.
            Test::NoAutocast(_) => {
                self.autocast == Autocast::Off
                    || self.autocast == Autocast::Cpu && target != Target::Ascend
            }
            _ => true,
        }
    }

    /// Whether the chain is known to return `dtype`, with no step that is less precise than
    /// `precision`.
    pub(crate) fn returns(
        &self,
        model: &FunctionModel<'_>,
        root: ValueId,
        dtype: DType,
        precision: DType,
    ) -> bool {
        let is_exact = |id| {
            matches!(
                model.op(id),
                Op::Index(..) | Op::Negate(_) | Op::Torch(Operator::Cat | Operator::Stack, _)
            ) || model.is_view(id)
        };
        let is_cast_to_unknown =
            |&id: &ValueId| matches!(model.op(id), Op::Cast(..)) && self.dtype(model, id).is_none();
        if self.chain.iter().any(is_cast_to_unknown) {
            return false;
        }
        let mut steps = self
            .chain
            .iter()
            .filter(|&&id| !is_exact(id))
            .filter_map(|&id| self.dtype(model, id));
        let is_fine_enough = |step: DType| {
            step.holds(precision) || precision == DType::Float64 && step == DType::Float32
        };
        self.dtype(model, root) == Some(dtype) && steps.all(is_fine_enough)
    }

    /// Whether the profile saw no dtype that contradicts this scenario.
    pub(crate) fn fits_profile(&self, model: &FunctionModel<'_>) -> bool {
        self.chain.iter().all(|&value| {
            let seen = model.seen_tensors(value);
            self.dtype(model, value).is_none_or(|dtype| {
                seen.is_empty() || seen.iter().any(|tensor| tensor.dtype == dtype)
            })
        })
    }
}

struct Evaluation<'a> {
    scenario: &'a Scenario<'a>,
    model: &'a FunctionModel<'a>,
}

impl Evaluation<'_> {
    fn dtype(&self, id: ValueId) -> Option<DType> {
        self.scenario.dtype(self.model, id)
    }

    fn infer(&self, id: ValueId) -> Option<DType> {
        let model = self.model;
        let scenario = self.scenario;

        if let Some((_, dtype)) = scenario
            .inputs
            .iter()
            .find(|(input, _)| model.flow.same(*input, id))
        {
            return Some(*dtype);
        }
        let widened = |dtype| match scenario.autocast {
            Autocast::Accelerator => DType::promote(dtype, DType::Float32),
            Autocast::Off | Autocast::Cpu => Some(dtype),
        };

        if let Some(factors) = factors(model, id) {
            return self.product(&factors);
        }
        match model.op(id) {
            // `torch.sqrt` is the one power that autocast leaves alone.
            Op::Binary(BinaryOperator::Pow, base, exponent)
                if model.flow.value(*exponent).form == Form::Implied
                    && model.is_number(*exponent, 0.5) =>
            {
                self.dtype(*base)
            }
            Op::Cast(_, dtype) => self.named_dtype(*dtype),
            Op::Binary(BinaryOperator::Pow, base, _) => widened(self.dtype(*base)?),
            // `1 / tensor` is a reciprocal.
            Op::Binary(BinaryOperator::Div, number, divisor)
                if model.kinds.of(*number).is_number() =>
            {
                widened(self.dtype(*divisor)?)
            }
            Op::Binary(_, left, right) => self.promoted(&[*left, *right]),
            Op::Torch(operator, arguments) => match operator.promotion() {
                Promotion::Items => self.promoted(model.items(arguments[0]?)?),
                Promotion::Branches => self.promoted(&[arguments[1]?, arguments[2]?]),
                Promotion::Input if operator.is_widened_by_autocast() => {
                    widened(self.dtype(arguments[0]?)?)
                }
                Promotion::Input => self.dtype(arguments[0]?),
            },
            Op::Invert(operand) => self.promoted(&[*operand]),
            Op::Negate(base) | Op::Index(base, _) => self.dtype(*base),
            Op::Attribute(base, name) if matches!(name.as_str(), "T" | "mT" | "values") => {
                self.dtype(*base)
            }
            // The other calls in a chain are activations, masks and rearrangements.
            Op::Call { .. }
                if scenario.chain.contains(&id)
                    || model.called_operator(id) == Some(Operator::OnesLike) =>
            {
                self.dtype(model.flow.passed(id, "input", Some(0))?)
            }
            Op::Select {
                test,
                then,
                otherwise,
            } => match self.truth(*test).choose(*then, *otherwise) {
                Some(taken) => self.dtype(taken),
                None => self
                    .dtype(*then)
                    .filter(|dtype| self.dtype(*otherwise).as_ref() == Some(dtype)),
            },
            _ => None,
        }
    }

    /// The dtype of arithmetic on `operands`. Numbers, and tensors without dimensions, do not widen
    /// the result.
    fn promoted(&self, operands: &[ValueId]) -> Option<DType> {
        let mut result = None;
        for &operand in operands {
            match self.dtype(operand) {
                Some(dtype) => result = Some(dtype.promote(result.unwrap_or(dtype))?),
                None if self.model.kinds.of(operand).is_tensor()
                    && self.model.rank(operand) != Some(0)
                    && self.model.constant(operand).is_none() =>
                {
                    return None;
                }
                None => {}
            }
        }
        result
    }

    /// The dtype of a matrix product. Autocast casts the factors to half precision. Without
    /// autocast, their dtypes must agree.
    fn product(&self, operands: &[ValueId]) -> Option<DType> {
        let dtypes: Vec<_> = operands
            .iter()
            .map(|&operand| self.dtype(operand))
            .collect::<Option<_>>()?;
        dtypes
            .into_iter()
            .map(|dtype| self.scenario.as_factor(dtype))
            .all_equal_value()
            .ok()
    }

    fn named_dtype(&self, id: ValueId) -> Option<DType> {
        match self.model.owner_of(id, "dtype") {
            Some(tensor) => self.dtype(tensor),
            None => self.model.named_dtype(id),
        }
    }

    /// The result of a test such as `x.dtype == torch.float16`.
    fn truth(&self, test: ValueId) -> Truth {
        let Op::Compare(comparison, left, right) = self.model.op(test) else {
            return Truth::Unknown;
        };
        let options = self
            .model
            .items(*right)
            .unwrap_or(std::slice::from_ref(right));
        let options: Option<Vec<_>> = options
            .iter()
            .map(|&option| self.named_dtype(option))
            .collect();
        let Some(options) = options else {
            return Truth::Unknown;
        };
        let is_among = Truth::of(self.named_dtype(*left), |dtype| options.contains(&dtype));
        match comparison {
            Comparison::Equal | Comparison::In | Comparison::Is => is_among,
            Comparison::NotEqual | Comparison::NotIn | Comparison::IsNot => !is_among,
            _ => Truth::Unknown,
        }
    }
}

/// The operands of a matrix product.
fn factors(model: &FunctionModel<'_>, id: ValueId) -> Option<Vec<ValueId>> {
    match model.op(id) {
        Op::Torch(Operator::Einsum, arguments) => model.items(arguments[1]?).map(<[_]>::to_vec),
        Op::Call { .. } => {
            let [_, left, right] = model.accumulated_product(id)?;
            Some(vec![left, right])
        }
        _ => model
            .matrix_product(id)
            .map(|(left, right)| vec![left, right]),
    }
}

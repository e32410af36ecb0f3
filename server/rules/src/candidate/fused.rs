//! Calls of fused operators, and the conditions that follow from what each operator is like.

use hotfuse_ops::Operator;
use hotfuse_rewrite::Replacement;
use hotfuse_rewrite::code::{Argument, Build, Code};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_semantic::{Mode, Use};
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::BinaryOperator::{Div, Mul, Pow};

use super::CandidateFix;
use crate::conditions::{Claim, Condition, Dropped};
use crate::function::FunctionModel;
use crate::operator::{Derivatives, FusedOperator, Origin, ResultLayout, Saved};
use crate::platform::Chip;

/// A call of a fused operator.
pub(crate) struct FusedCall {
    operator: &'static FusedOperator,
    inputs: Vec<ValueId>,
    /// The expression that gives the result.
    code: Code,
    /// The tests without which the call never runs.
    required: Vec<Code>,
}

impl FusedCall {
    /// `inputs` are the tensors among the `arguments`, the main one first. A weight may be left out
    /// of `inputs` if the chain's backward pass needs that weight too.
    pub(crate) fn new(
        operator: &'static FusedOperator,
        inputs: &[ValueId],
        arguments: Vec<Argument>,
    ) -> Self {
        let call = operator.callee.call(arguments);
        Self {
            operator,
            inputs: inputs.to_vec(),
            required: Vec::new(),
            code: if operator.returns_tuple {
                call.at(0)
            } else {
                call
            },
        }
    }

    /// Calls a method on the result, such as `.contiguous()`.
    pub(crate) fn method(self, name: &str, arguments: Vec<Argument>) -> Self {
        self.map(|result| result.method(name, arguments))
    }

    /// Keeps the old code wherever one of `tests` fails, even in a fix without a guard.
    pub(crate) fn only_where(mut self, tests: Vec<Code>) -> Self {
        self.required = tests;
        self
    }

    /// Builds more code around the result.
    pub(crate) fn map(mut self, build: impl FnOnce(Code) -> Code) -> Self {
        self.code = build(self.code);
        self
    }
}

impl CandidateFix {
    /// Puts `call` in the place of `root`, which is the last operator of `chain`.
    pub(crate) fn fused(
        model: &FunctionModel<'_>,
        root: ValueId,
        chain: &[ValueId],
        call: FusedCall,
    ) -> Self {
        let replacement = Replacement::of(model, root, chain, call.code).only_where(call.required);
        Self::replacing(model, &call.operator.title(), replacement).calling(
            model,
            root,
            chain,
            call.operator,
            &call.inputs,
        )
    }

    /// Puts `call` in the place of `range`, which ends with `root` and may be a helper's call.
    pub(crate) fn fused_at(
        model: &FunctionModel<'_>,
        root: ValueId,
        range: TextRange,
        chain: &[ValueId],
        call: FusedCall,
    ) -> Self {
        let replacement = Replacement::at(root, range, chain, call.code).only_where(call.required);
        Self::replacing(model, &call.operator.title(), replacement).calling(
            model,
            root,
            chain,
            call.operator,
            &call.inputs,
        )
    }

    /// Adds every condition that follows from calling `operator` on `inputs` in the place of
    /// `chain`.
    pub(crate) fn calling(
        mut self,
        model: &FunctionModel<'_>,
        root: ValueId,
        chain: &[ValueId],
        operator: &'static FusedOperator,
        inputs: &[ValueId],
    ) -> Self {
        let input = inputs.first().copied();
        self.operator = Some(operator);
        self.input = input;
        self = self
            .on_its_platform(model, operator)
            .needs(
                model,
                Condition::Unchanged(Dropped::TorchFunction(operator.name())),
            )
            .in_its_modes(model, operator);

        // Autograd raises if a tensor that the backward pass needs has been changed in place.
        if !self.is_refused() && !model.is_without_gradients(model.flow.value(root).statement) {
            if matches!(operator.saves, Saved::Result | Saved::InputsAndResult) {
                self = self.needs_unused(model, root, Use::Write);
            }
            if matches!(operator.saves, Saved::Inputs | Saved::InputsAndResult) {
                for &input in inputs {
                    if !chain.iter().any(|&step| saves(model, step, input)) {
                        self = self.needs(model, Condition::InputUnwritten { input, root });
                    }
                }
            }
        }
        self = match operator.layout {
            ResultLayout::Same => self,
            ResultLayout::Contiguous => self.needs(model, Condition::OrderUnused { root, input }),
            ResultLayout::Other => self.needs_unused(model, root, Use::View),
        };
        // A fused kernel rounds differently, so the result may differ in its last bit.
        self.needs_unused(model, root, Use::Rounding)
    }

    /// Adds the device, the chip and the versions that `operator` needs.
    fn on_its_platform(self, model: &FunctionModel<'_>, operator: &'static FusedOperator) -> Self {
        match operator.origin {
            Origin::Torch { since } if operator.differs_on_npu => {
                self.since_torch(model, since).off_the_npu(model)
            }
            Origin::Torch { since } => self.since_torch(model, since),
            Origin::Npu { since, .. } => {
                let on_npu = Condition::OnNpu(self.input.map(|input| model.with_same_shape(input)));
                let is_recent = Condition::NpuSince {
                    release: since,
                    operator: Some(operator.witness()),
                };
                let is_float64 = self.input.is_some_and(|input| model.is_float64(input));
                self.needs(model, on_npu)
                    .needs(model, is_recent)
                    .refuse_if(
                        model.platform.chip == Chip::Edge,
                        "the 310B has none of torch_npu's fused operators",
                    )
                    .refuse_if(is_float64, "its input is float64")
            }
        }
    }

    /// Adds the conditions that the code never runs in a mode that `operator` does not support.
    fn in_its_modes(mut self, model: &FunctionModel<'_>, operator: &FusedOperator) -> Self {
        for mode in unsupported_modes(model, operator) {
            self = self.needs(model, Condition::Avoids(mode));
        }
        // TorchScript has autocast rules of its own, by which a chain and a call may differ in
        // dtype.
        let is_used = |mode| model.project.runs_in(mode).location().is_some();
        self.assume_if(
            is_used(Mode::Script) && is_used(Mode::Autocast),
            Claim::NotScriptedUnderAutocast,
        )
    }
}

fn unsupported_modes(model: &FunctionModel<'_>, operator: &FusedOperator) -> Vec<Mode> {
    let mut modes = match operator.derivatives {
        Derivatives::FirstBackward => vec![Mode::SecondDerivative, Mode::Transform],
        Derivatives::Unmixed => vec![Mode::ForwardDerivative],
        Derivatives::All => Vec::new(),
    };
    if !operator.exports_to_onnx {
        modes.extend([Mode::OnnxExport, Mode::Trace]);
    }
    if let Origin::Npu { compiles_since, .. } = operator.origin {
        modes.extend([Mode::Script, Mode::Export]);
        if !compiles_since.is_some_and(|release| model.platform.has_npu_since(release)) {
            modes.push(Mode::Compilation);
        }
    }
    modes
}

/// Whether the backward pass of `step` needs `input` itself. If so, changing `input` in place
/// raises in the old code already.
fn saves(model: &FunctionModel<'_>, step: ValueId, input: ValueId) -> bool {
    let is_input = |id| is_part_of(model, id, input);
    let needs_gradient = |id| {
        model
            .flow
            .copies(input)
            .iter()
            .any(|&copy| model.depends_on(id, copy))
    };
    match *model.op(step) {
        Op::Binary(Mul, left, right) => {
            is_input(left) && needs_gradient(right) || is_input(right) && needs_gradient(left)
        }
        Op::Binary(Div, dividend, divisor) => is_input(dividend) && needs_gradient(divisor),
        Op::Binary(Pow, base, exponent) => {
            is_input(base) && model.flow.number(exponent).is_some_and(|power| power > 1.0)
        }
        Op::Torch(operator, ref arguments) => {
            operator.saves_input() && arguments[0].is_some_and(is_input)
        }
        _ => false,
    }
}

/// Whether `id` is `tensor` or a slice of it. Autograd treats an in-place change of either as a
/// change of both.
fn is_part_of(model: &FunctionModel<'_>, id: ValueId, tensor: ValueId) -> bool {
    let whole = |&id: &ValueId| match *model.op(id) {
        Op::Index(base, _) => Some(base),
        _ => model.input_of(id, [Operator::Chunk, Operator::Narrow, Operator::Split]),
    };
    std::iter::successors(Some(id), whole).any(|id| model.flow.same(id, tensor))
}

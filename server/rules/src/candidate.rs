//! One replacement that a rule offers, with what is known about its conditions.

use hotfuse_ops::{Arg, Operator};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_semantic::{Answer, Mode, Use};
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::BinaryOperator;

use crate::conditions::{Claim, Condition, Doubt, Dropped, Status, Test, dropped_by};
use crate::dtypes::{Coverage, Verdict};
use crate::function::FunctionModel;
use crate::operator::{Derivatives, FusedOperator, Origin, ResultLayout, Saved};
use crate::platform::{Chip, Version};
use crate::rewrite::code::{Argument, Build, Code};
use crate::rewrite::{Change, Refusal, Replacement};

pub(crate) struct CandidateFix {
    pub(crate) title: String,
    /// The fused operator that it calls.
    pub(crate) operator: Option<&'static FusedOperator>,
    pub(crate) change: Result<Change, Refusal>,
    /// The conditions that nothing proves.
    pub(crate) open: Vec<(Condition, Doubt)>,
    /// What a guard is built from. `None` for an edit that replaces no chain.
    pub(crate) replacement: Option<Replacement>,
    /// The call's first tensor.
    pub(crate) input: Option<ValueId>,
    pub(crate) coverage: Coverage,
    /// It no longer reads an attribute or a global that the user may want to vary.
    pub(crate) drops_a_constant: bool,
}

/// A call of a fused operator.
pub(crate) struct FusedCall {
    operator: &'static FusedOperator,
    /// Its tensors, the main one first. Weights that the chain's backward needs too may be left out.
    inputs: Vec<ValueId>,
    /// The expression that gives the result.
    code: Code,
}

impl FusedCall {
    pub(crate) fn new(
        operator: &'static FusedOperator,
        inputs: &[ValueId],
        arguments: Vec<Argument>,
    ) -> Self {
        let call = operator.callee.call(arguments);
        Self {
            operator,
            inputs: inputs.to_vec(),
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

    /// Builds more code around the result.
    pub(crate) fn map(self, build: impl FnOnce(Code) -> Code) -> Self {
        Self {
            code: build(self.code),
            ..self
        }
    }
}

impl CandidateFix {
    pub(crate) fn of(title: impl Into<String>, change: Result<Change, Refusal>) -> Self {
        Self {
            title: title.into(),
            operator: None,
            change,
            open: Vec::new(),
            replacement: None,
            input: None,
            coverage: Coverage::Everything,
            drops_a_constant: false,
        }
    }

    /// Puts `code` in the place of `root`, which is the last operator of `chain`. Both must round alike.
    pub(crate) fn exact(
        model: &FunctionModel<'_>,
        title: &str,
        root: ValueId,
        chain: &[ValueId],
        code: Code,
    ) -> Self {
        Self::replacing(model, title, Replacement::of(model, root, chain, code))
    }

    pub(crate) fn replacing(
        model: &FunctionModel<'_>,
        title: &str,
        replacement: Replacement,
    ) -> Self {
        let change = replacement.change(model);
        Self::with_replacement(model, title, replacement, change)
    }

    /// `change` is what `replacement` has already given.
    pub(crate) fn with_replacement(
        model: &FunctionModel<'_>,
        title: &str,
        replacement: Replacement,
        change: Result<Change, Refusal>,
    ) -> Self {
        let candidate = Self::of(title, change).dropping(model, &replacement);
        Self {
            replacement: Some(replacement),
            ..candidate
        }
    }

    /// Adds a condition for each constant, helper and submodule that `replacement` leaves out.
    pub(crate) fn dropping(mut self, model: &FunctionModel<'_>, replacement: &Replacement) -> Self {
        if self.change.is_err() {
            return self;
        }
        for dropped in dropped_by(model, replacement.chain(), &replacement.inputs()) {
            let condition = Condition::Unchanged(dropped);
            self.drops_a_constant |= condition.is_about_a_constant();
            self = self.needs(model, condition);
        }
        match replacement
            .chain()
            .iter()
            .find_map(|&id| other_layer(model, id))
        {
            Some(layer) => self.refuse_if(
                true,
                format!(
                    "the profile shows another operator for `{layer}` than `__init__` suggests"
                ),
            ),
            None => self,
        }
    }

    /// Puts `call` in the place of `root`, which is the last operator of `chain`.
    pub(crate) fn fused(
        model: &FunctionModel<'_>,
        root: ValueId,
        chain: &[ValueId],
        call: FusedCall,
    ) -> Self {
        let replacement = Replacement::of(model, root, chain, call.code);
        Self::replacing(model, &call.operator.title(), replacement).calling(
            model,
            root,
            chain,
            call.operator,
            &call.inputs,
        )
    }

    /// Likewise in the place of `range`, which ends with `root` and may be a helper's call.
    pub(crate) fn fused_at(
        model: &FunctionModel<'_>,
        root: ValueId,
        range: TextRange,
        chain: &[ValueId],
        call: FusedCall,
    ) -> Self {
        let replacement = Replacement::at(root, range, chain, call.code);
        Self::replacing(model, &call.operator.title(), replacement).calling(
            model,
            root,
            chain,
            call.operator,
            &call.inputs,
        )
    }

    /// Adds all that follows from calling `operator` on `inputs` in the place of `chain`.
    pub(crate) fn calling(
        self,
        model: &FunctionModel<'_>,
        root: ValueId,
        chain: &[ValueId],
        operator: &'static FusedOperator,
        inputs: &[ValueId],
    ) -> Self {
        let input = inputs.first().copied();
        let mut candidate = Self {
            operator: Some(operator),
            input,
            ..self
        }
        .on_its_platform(model, operator);
        candidate = candidate.needs(
            model,
            Condition::Unchanged(Dropped::TorchFunction(operator.name())),
        );
        candidate = candidate.in_every_mode(model, operator);
        if !model.is_without_gradients(model.flow.value(root).statement) {
            if matches!(operator.saves, Saved::Result | Saved::InputsAndResult) {
                candidate = candidate.needs(
                    model,
                    Condition::ResultUnused {
                        root,
                        kind: Use::Write,
                        input: None,
                    },
                );
            }
            if matches!(operator.saves, Saved::Inputs | Saved::InputsAndResult) {
                for &input in inputs
                    .iter()
                    .filter(|&&input| !is_saved_by(model, chain, input))
                {
                    candidate = candidate.needs(model, Condition::InputUnwritten { input, root });
                }
            }
        }
        candidate = match operator.layout {
            ResultLayout::Same => candidate,
            ResultLayout::Contiguous => candidate.needs(
                model,
                Condition::ResultUnused {
                    root,
                    kind: Use::ReorderedView,
                    input,
                },
            ),
            ResultLayout::Other => candidate.needs(
                model,
                Condition::ResultUnused {
                    root,
                    kind: Use::View,
                    input: None,
                },
            ),
        };
        candidate.rounding_otherwise(model, root)
    }

    fn on_its_platform(self, model: &FunctionModel<'_>, operator: &'static FusedOperator) -> Self {
        match operator.origin {
            Origin::Torch { since } if operator.differs_on_npu => {
                self.since_torch(model, since).off_the_npu(model)
            }
            Origin::Torch { since } => self.since_torch(model, since),
            Origin::Npu { since, .. } => {
                let input = self.input;
                self.needs(
                    model,
                    Condition::OnNpu(input.map(|input| model.with_same_shape(input))),
                )
                .needs(
                    model,
                    Condition::NpuSince {
                        release: since,
                        operator: Some(operator.witness()),
                    },
                )
                .refuse_if(
                    model.platform.chip == Chip::Edge,
                    "the 310B has none of torch_npu's fused operators",
                )
                .refuse_if(
                    input.is_some_and(|input| model.is_float64(input)),
                    "its input is float64",
                )
            }
        }
    }

    /// For a fix that is written for another target, in a project that may run on an NPU too.
    fn off_the_npu(self, model: &FunctionModel<'_>) -> Self {
        let input = self.input.map(|input| model.with_same_shape(input));
        match input {
            Some(input) if !model.is_for_ascend() => self.needs(model, Condition::OffNpu(input)),
            _ => self,
        }
    }

    fn in_every_mode(self, model: &FunctionModel<'_>, operator: &FusedOperator) -> Self {
        let mut modes = Vec::new();
        match operator.derivatives {
            Derivatives::FirstBackward => modes.extend([Mode::SecondDerivative, Mode::Transform]),
            Derivatives::Unmixed => modes.push(Mode::ForwardDerivative),
            Derivatives::All => {}
        }
        if !operator.exports_to_onnx {
            modes.extend([Mode::OnnxExport, Mode::Trace]);
        }
        if let Origin::Npu { compiles_since, .. } = operator.origin {
            modes.extend([Mode::Script, Mode::Export]);
            if !compiles_since.is_some_and(|release| model.platform.has_npu_since(release)) {
                modes.push(Mode::Compilation);
            }
        }
        let candidate = modes.into_iter().fold(self, |candidate, mode| {
            candidate.needs(model, Condition::Avoids(mode))
        });
        // TorchScript has autocast rules of its own, by which a chain may have another dtype than its call.
        let is_used = |mode| model.project.runs_in(mode).location().is_some();
        if is_used(Mode::Script) && is_used(Mode::Autocast) {
            candidate.assume(Claim::NotScriptedUnderAutocast)
        } else {
            candidate
        }
    }

    /// For code whose result may differ from the chain's in its last bit.
    pub(crate) fn rounding_otherwise(self, model: &FunctionModel<'_>, root: ValueId) -> Self {
        self.needs(
            model,
            Condition::ResultUnused {
                root,
                kind: Use::Rounding,
                input: None,
            },
        )
    }

    pub(crate) fn needs(self, model: &FunctionModel<'_>, condition: Condition) -> Self {
        // A refused offer has no use for further answers, and some take a search.
        if self.change.is_err() {
            return self;
        }
        let status = condition.status(model);
        self.with(condition, status)
    }

    /// For a condition that the rule has judged. `holds` is `None` where nothing tells.
    pub(crate) fn require(self, holds: Option<bool>, claim: Claim) -> Self {
        self.with(Condition::Claim(claim), holds.into())
    }

    /// Likewise, where a guard can make sure of it by these tests.
    pub(crate) fn require_or_test(
        self,
        holds: Option<bool>,
        claim: Claim,
        tests: Vec<Test>,
    ) -> Self {
        self.with(Condition::Shapes { claim, tests }, holds.into())
    }

    /// A condition that nothing can prove.
    pub(crate) fn assume(self, claim: Claim) -> Self {
        self.require(None, claim)
    }

    fn with(mut self, condition: Condition, status: Status) -> Self {
        match status {
            Status::Proved => self,
            Status::Open(doubt) => {
                if self.open.iter().all(|(known, _)| *known != condition) {
                    self.open.push((condition, doubt));
                }
                self
            }
            Status::Refuted(location) => {
                let evidence =
                    location.map_or("here".to_owned(), |location| format!("at {location}"));
                self.refuse_if(
                    true,
                    format!("it would be right only if {condition}, which is not so {evidence}"),
                )
            }
        }
    }

    pub(crate) fn refuse_if(mut self, applies: bool, reason: impl Into<Refusal>) -> Self {
        if applies && self.change.is_ok() {
            self.change = Err(reason.into());
        }
        self
    }

    /// For a mode that concerns the whole run, wherever the project asks for it. `consequence` completes "and ...".
    pub(crate) fn refuse_in(
        self,
        model: &FunctionModel<'_>,
        mode: Mode,
        consequence: &str,
    ) -> Self {
        match model.project.runs_in(mode) {
            Answer::Yes(location) | Answer::Perhaps(location) => self.refuse_if(
                true,
                format!(
                    "the project {} ({location}), and {consequence}",
                    mode.description()
                ),
            ),
            answer => self.with(Condition::Avoids(mode), answer.into()),
        }
    }

    pub(crate) fn dtypes(self, model: &FunctionModel<'_>, verdict: Verdict) -> Self {
        // Code that casts was written for half precision, where such a fix would never run.
        let is_doubtful = verdict.coverage == Coverage::Float32
            && verdict.is_right().is_none()
            && verdict.fits_profile.is_none();
        // The test for autocast asks about CUDA's alone.
        let candidate = if verdict.depends_on_autocast() {
            self.off_the_npu(model)
        } else {
            self
        };
        Self {
            coverage: verdict.coverage,
            ..candidate
        }
        .refuse_if(
            is_doubtful,
            format!("it would be right only if {verdict}, which no profile shows"),
        )
        .needs(model, Condition::Dtypes(verdict))
    }

    /// Each of these must be a Python number.
    pub(crate) fn numbers(
        self,
        model: &FunctionModel<'_>,
        values: impl IntoIterator<Item = ValueId>,
    ) -> Self {
        values.into_iter().fold(self, |candidate, value| {
            candidate.needs(model, Condition::Number(value))
        })
    }

    pub(crate) fn since_torch(self, model: &FunctionModel<'_>, since: Version) -> Self {
        match model.platform.torch {
            Some(torch) => self.refuse_if(
                torch < since,
                format!("it needs torch {since}, and this is {torch}"),
            ),
            None => self.needs(model, Condition::TorchSince(since)),
        }
    }

    /// Forgets which torch it needs, for a rule that asks for a later one.
    pub(crate) fn without_version(mut self) -> Self {
        self.open
            .retain(|(condition, _)| !matches!(condition, Condition::TorchSince(_)));
        self
    }

    pub(crate) fn since_a2(self, model: &FunctionModel<'_>) -> Self {
        self.refuse_if(
            model.platform.chip.is_first_generation(),
            "it needs an A2 chip or later",
        )
    }

    /// Whether it is safe as it is, or can be made so by a guard.
    pub(crate) fn may_be_safe(&self, model: &FunctionModel<'_>) -> bool {
        self.open.is_empty()
            || self.is_worth_a_guard()
                && self
                    .open
                    .iter()
                    .all(|(condition, _)| !condition.tests(model).is_empty())
    }

    pub(crate) fn is_worth_a_guard(&self) -> bool {
        self.operator
            .is_some_and(|operator| operator.is_worth_a_guard)
            && self.replacement.is_some()
    }
}

/// Whether the backward pass of `chain` needs `input` itself, so that changing it in place already raises.
fn is_saved_by(model: &FunctionModel<'_>, chain: &[ValueId], input: ValueId) -> bool {
    // A part of a tensor shares its count of changes.
    let is_input = |id: ValueId| {
        let whole = |id: &ValueId| match *model.op(*id) {
            Op::Index(base, _) => Some(base),
            _ => model.input_of(*id, [Operator::Chunk, Operator::Narrow, Operator::Split]),
        };
        std::iter::successors(Some(id), whole).any(|id| model.flow.same(id, input))
    };
    let needs_gradient = |id: ValueId| {
        model
            .ancestry(id)
            .into_iter()
            .any(|source| model.flow.same(source, input))
    };
    let saves_it = |&step: &ValueId| match *model.op(step) {
        Op::Binary(BinaryOperator::Mul, ..) => model
            .commuted(step, BinaryOperator::Mul)
            .into_iter()
            .any(|(factor, other)| is_input(factor) && needs_gradient(other)),
        Op::Binary(BinaryOperator::Div, dividend, divisor) => {
            is_input(dividend) && needs_gradient(divisor)
        }
        Op::Binary(BinaryOperator::Pow, base, exponent) => {
            is_input(base) && model.flow.number(exponent).is_some_and(|power| power > 1.0)
        }
        Op::Torch(operator, ref arguments) => {
            operator.saves_input() && arguments[0].is_some_and(is_input)
        }
        _ => false,
    };
    chain.iter().any(saves_it)
}

/// The submodule of the call `id`, if the profile shows that it was swapped for another, or lost a parameter.
fn other_layer(model: &FunctionModel<'_>, id: ValueId) -> Option<ValueId> {
    let (layer, Op::Torch(name, _)) = (model.flow.value(id).layer?, model.op(model.computed(id)))
    else {
        return None;
    };
    let operators = model.seen_operators(id);
    let is_other = !operators.is_empty()
        && !operators
            .iter()
            .any(|seen| seen.contains(name.name()) || *name == Operator::Relu6);
    let has_run = model
        .seen_calls(id)
        .iter()
        .any(|arguments| !arguments.is_empty());
    let is_gone = |parameter| {
        model
            .argument(id, parameter)
            .is_some_and(|value| has_run && model.seen_tensors(value).is_empty())
    };
    (is_other || is_gone(Arg::Weight) || is_gone(Arg::Bias)).then_some(layer)
}

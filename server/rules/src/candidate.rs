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
pub(crate) struct FusedCall<'a> {
    pub(crate) operator: &'static FusedOperator,
    /// Its tensors, the main one first. Weights that the chain's backward needs too may be left out.
    pub(crate) inputs: &'a [ValueId],
    /// The template that follows the operator's name: `($3, dim=-1)[0]`.
    pub(crate) rest: String,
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
        body: &FunctionModel<'_>,
        title: &str,
        root: ValueId,
        chain: &[ValueId],
        code: &str,
    ) -> Self {
        Self::replacing(body, title, Replacement::of(body, root, chain, code))
    }

    pub(crate) fn replacing(
        body: &FunctionModel<'_>,
        title: &str,
        replacement: Replacement,
    ) -> Self {
        let offer = Self::of(title, replacement.change(body)).dropping(body, &replacement);
        Self {
            replacement: Some(replacement),
            ..offer
        }
    }

    /// Adds a condition for each constant, helper and submodule that `replacement` leaves out.
    pub(crate) fn dropping(mut self, body: &FunctionModel<'_>, replacement: &Replacement) -> Self {
        if self.change.is_err() {
            return self;
        }
        for dropped in dropped_by(body, &replacement.chain, &replacement.named_values(body)) {
            let condition = Condition::Unchanged(dropped);
            self.drops_a_constant |= condition.is_about_a_constant();
            self = self.needs(body, condition);
        }
        match replacement
            .chain
            .iter()
            .find_map(|&id| other_layer(body, id))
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
        body: &FunctionModel<'_>,
        root: ValueId,
        chain: &[ValueId],
        call: FusedCall<'_>,
    ) -> Self {
        Self::fusing(
            body,
            Replacement::of(body, root, chain, &call.code()),
            &call,
        )
    }

    /// Likewise in the place of `range`, which ends with `root` and may be a helper's call.
    pub(crate) fn fused_at(
        body: &FunctionModel<'_>,
        root: ValueId,
        range: TextRange,
        chain: &[ValueId],
        call: FusedCall<'_>,
    ) -> Self {
        Self::fusing(
            body,
            Replacement::at(root, range, chain, &call.code()),
            &call,
        )
    }

    fn fusing(body: &FunctionModel<'_>, replacement: Replacement, call: &FusedCall<'_>) -> Self {
        let root = replacement.root;
        let chain = replacement.chain.clone();
        let offer = Self::replacing(
            body,
            &format!("Replace with {}", call.operator.path),
            replacement,
        );
        offer.calling(body, root, &chain, call.operator, call.inputs)
    }

    /// Adds all that follows from calling `operator` on `inputs` in the place of `chain`.
    pub(crate) fn calling(
        self,
        body: &FunctionModel<'_>,
        root: ValueId,
        chain: &[ValueId],
        operator: &'static FusedOperator,
        inputs: &[ValueId],
    ) -> Self {
        let input = inputs.first().copied();
        let mut offer = Self {
            operator: Some(operator),
            input,
            ..self
        }
        .on_its_platform(body, operator);
        offer = offer.needs(
            body,
            Condition::Unchanged(Dropped::TorchFunction(operator.name())),
        );
        offer = offer.in_every_mode(body, operator);
        if !body.is_without_gradients(body.flow.value(root).statement) {
            if matches!(operator.saves, Saved::Result | Saved::InputsAndResult) {
                offer = offer.needs(
                    body,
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
                    .filter(|&&input| !is_saved_by(body, chain, input))
                {
                    offer = offer.needs(body, Condition::InputUnwritten { input, root });
                }
            }
        }
        offer = match operator.layout {
            ResultLayout::Same => offer,
            ResultLayout::Contiguous => offer.needs(
                body,
                Condition::ResultUnused {
                    root,
                    kind: Use::ReorderedView,
                    input,
                },
            ),
            ResultLayout::Other => offer.needs(
                body,
                Condition::ResultUnused {
                    root,
                    kind: Use::View,
                    input: None,
                },
            ),
        };
        offer.rounding_otherwise(body, root)
    }

    fn on_its_platform(self, body: &FunctionModel<'_>, operator: &'static FusedOperator) -> Self {
        match operator.origin {
            Origin::Torch { since } if operator.differs_on_npu => {
                self.since_torch(body, since).off_the_npu(body)
            }
            Origin::Torch { since } => self.since_torch(body, since),
            Origin::Npu { since, .. } => {
                let input = self.input;
                self.needs(
                    body,
                    Condition::OnNpu(input.map(|input| body.with_same_shape(input))),
                )
                .needs(
                    body,
                    Condition::NpuSince {
                        release: since,
                        operator: Some(operator.witness()),
                    },
                )
                .refuse_if(
                    body.platform.chip == Chip::Edge,
                    "the 310B has none of torch_npu's fused operators",
                )
                .refuse_if(
                    input.is_some_and(|input| body.is_float64(input)),
                    "its input is float64",
                )
            }
        }
    }

    /// For a fix that is written for another target, in a project that may run on an NPU too.
    fn off_the_npu(self, body: &FunctionModel<'_>) -> Self {
        let input = self.input.map(|input| body.with_same_shape(input));
        match input {
            Some(input) if !body.is_for_ascend() => self.needs(body, Condition::OffNpu(input)),
            _ => self,
        }
    }

    fn in_every_mode(self, body: &FunctionModel<'_>, operator: &FusedOperator) -> Self {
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
            if !compiles_since.is_some_and(|release| body.platform.has_npu_since(release)) {
                modes.push(Mode::Compilation);
            }
        }
        let offer = modes.into_iter().fold(self, |offer, mode| {
            offer.needs(body, Condition::Avoids(mode))
        });
        // TorchScript has autocast rules of its own, by which a chain may have another dtype than its call.
        let is_used = |mode| body.project.runs_in(mode).location().is_some();
        if is_used(Mode::Script) && is_used(Mode::Autocast) {
            offer.assume(Claim::NotScriptedUnderAutocast)
        } else {
            offer
        }
    }

    /// For code whose result may differ from the chain's in its last bit.
    pub(crate) fn rounding_otherwise(self, body: &FunctionModel<'_>, root: ValueId) -> Self {
        self.needs(
            body,
            Condition::ResultUnused {
                root,
                kind: Use::Rounding,
                input: None,
            },
        )
    }

    pub(crate) fn needs(self, body: &FunctionModel<'_>, condition: Condition) -> Self {
        // A refused offer has no use for further answers, and some take a search.
        if self.change.is_err() {
            return self;
        }
        let status = condition.status(body);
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
    pub(crate) fn refuse_in(self, body: &FunctionModel<'_>, mode: Mode, consequence: &str) -> Self {
        match body.project.runs_in(mode) {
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

    pub(crate) fn dtypes(self, body: &FunctionModel<'_>, verdict: Verdict) -> Self {
        // Code that casts was written for half precision, where such a fix would never run.
        let is_doubtful = verdict.coverage == Coverage::Float32
            && verdict.is_right().is_none()
            && verdict.fits_profile.is_none();
        // The test for autocast asks about CUDA's alone.
        let offer = if verdict.depends_on_autocast() {
            self.off_the_npu(body)
        } else {
            self
        };
        Self {
            coverage: verdict.coverage,
            ..offer
        }
        .refuse_if(
            is_doubtful,
            format!("it would be right only if {verdict}, which no profile shows"),
        )
        .needs(body, Condition::Dtypes(verdict))
    }

    /// Each of these must be a Python number.
    pub(crate) fn numbers(
        self,
        body: &FunctionModel<'_>,
        values: impl IntoIterator<Item = ValueId>,
    ) -> Self {
        values.into_iter().fold(self, |offer, value| {
            offer.needs(body, Condition::Number(value))
        })
    }

    pub(crate) fn since_torch(self, body: &FunctionModel<'_>, since: Version) -> Self {
        match body.platform.torch {
            Some(torch) => self.refuse_if(
                torch < since,
                format!("it needs torch {since}, and this is {torch}"),
            ),
            None => self.needs(body, Condition::TorchSince(since)),
        }
    }

    /// Forgets which torch it needs, for a rule that asks for a later one.
    pub(crate) fn without_version(mut self) -> Self {
        self.open
            .retain(|(condition, _)| !matches!(condition, Condition::TorchSince(_)));
        self
    }

    pub(crate) fn since_a2(self, body: &FunctionModel<'_>) -> Self {
        self.refuse_if(
            body.platform.chip.is_first_generation(),
            "it needs an A2 chip or later",
        )
    }

    /// Whether it is safe as it is, or can be made so by a guard.
    pub(crate) fn may_be_safe(&self, body: &FunctionModel<'_>) -> bool {
        self.open.is_empty()
            || self.is_worth_a_guard()
                && self
                    .open
                    .iter()
                    .all(|(condition, _)| !condition.tests(body).is_empty())
    }

    pub(crate) fn is_worth_a_guard(&self) -> bool {
        self.operator
            .is_some_and(|operator| operator.is_worth_a_guard)
            && self.replacement.is_some()
    }
}

impl FusedCall<'_> {
    fn code(&self) -> String {
        format!("{}{}", self.operator.path, self.rest)
    }
}

/// Whether the backward pass of `chain` needs `input` itself, so that changing it in place already raises.
fn is_saved_by(body: &FunctionModel<'_>, chain: &[ValueId], input: ValueId) -> bool {
    // A part of a tensor shares its count of changes.
    let is_input = |id: ValueId| {
        let whole = |id: &ValueId| match *body.op(*id) {
            Op::Index(base, _) => Some(base),
            _ => body.input_of(*id, [Operator::Chunk, Operator::Narrow, Operator::Split]),
        };
        std::iter::successors(Some(id), whole).any(|id| body.flow.same(id, input))
    };
    let needs_gradient = |id: ValueId| {
        body.ancestry(id)
            .into_iter()
            .any(|source| body.flow.same(source, input))
    };
    let saves_it = |&step: &ValueId| match *body.op(step) {
        Op::Binary(BinaryOperator::Mul, ..) => body
            .commuted(step, BinaryOperator::Mul)
            .into_iter()
            .any(|(factor, other)| is_input(factor) && needs_gradient(other)),
        Op::Binary(BinaryOperator::Div, dividend, divisor) => {
            is_input(dividend) && needs_gradient(divisor)
        }
        Op::Binary(BinaryOperator::Pow, base, exponent) => {
            is_input(base) && body.flow.number(exponent).is_some_and(|power| power > 1.0)
        }
        Op::Torch(operator, ref arguments) => {
            operator.saves_input() && arguments[0].is_some_and(is_input)
        }
        _ => false,
    };
    chain.iter().any(saves_it)
}

/// The submodule of the call `id`, if the profile shows that it was swapped for another, or lost a parameter.
fn other_layer(body: &FunctionModel<'_>, id: ValueId) -> Option<ValueId> {
    let (layer, Op::Torch(name, _)) = (body.flow.value(id).layer?, body.op(body.computed(id)))
    else {
        return None;
    };
    let operators = body.seen_operators(id);
    let is_other = !operators.is_empty()
        && !operators
            .iter()
            .any(|seen| seen.contains(name.name()) || *name == Operator::Relu6);
    let has_run = body
        .seen_calls(id)
        .iter()
        .any(|arguments| !arguments.is_empty());
    let is_gone = |parameter| {
        body.argument(id, parameter)
            .is_some_and(|value| has_run && body.seen_tensors(value).is_empty())
    };
    (is_other || is_gone(Arg::Weight) || is_gone(Arg::Bias)).then_some(layer)
}

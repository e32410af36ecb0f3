//! A fix that a rule proposes, with what is known about its conditions.

mod fused;

use hotfuse_ops::{Arg, Operator};
use hotfuse_rewrite::code::Code;
use hotfuse_rewrite::{Change, Refusal, Replacement};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_semantic::{Answer, Mode, Truth, Use};

pub(crate) use self::fused::FusedCall;
use crate::conditions::{Claim, Condition, Doubt, Status, dropped_by};
use crate::dtypes::{Coverage, DtypeFit};
use crate::function::FunctionModel;
use crate::guards::Test;
use crate::operator::FusedOperator;
use crate::platform::Version;

/// A rule makes a candidate, and then states each of its conditions. A proved condition is
/// forgotten, an open condition is kept, and a refuted condition turns the change into a refusal.
pub(crate) struct CandidateFix {
    pub(crate) title: String,
    /// The fused operator that the new code calls.
    pub(crate) operator: Option<&'static FusedOperator>,
    pub(crate) change: Result<Change, Refusal>,
    /// The conditions that nothing proves.
    pub(crate) open: Vec<(Condition, Doubt)>,
    /// What a guarded form of the fix is built from. `None` for an edit that replaces no chain.
    pub(crate) replacement: Option<Replacement>,
    /// The first tensor that the fused operator takes.
    pub(crate) input: Option<ValueId>,
    /// The dtypes for which the fix is right.
    pub(crate) coverage: Coverage,
    /// Whether the new code no longer reads an attribute or a global that the user may want to
    /// vary.
    pub(crate) drops_a_constant: bool,
    /// Whether this fix alters training, although its rule has others that do not.
    pub(crate) changes_results: bool,
}

impl CandidateFix {
    /// A fix that has no conditions yet.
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
            changes_results: false,
        }
    }

    /// Puts `code` in the place of `root`, which is the last operator of `chain`. The code must
    /// give the same result to the last bit.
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

    /// Like [`Self::replacing`], but takes a `change` that has already been built from
    /// `replacement`.
    pub(crate) fn with_replacement(
        model: &FunctionModel<'_>,
        title: &str,
        replacement: Replacement,
        change: Result<Change, Refusal>,
    ) -> Self {
        let mut candidate = Self::of(title, change).dropping(model, &replacement);
        candidate.replacement = Some(replacement);
        candidate
    }

    /// Adds a condition for each constant, helper and submodule that `replacement` leaves out.
    pub(crate) fn dropping(mut self, model: &FunctionModel<'_>, replacement: &Replacement) -> Self {
        if self.is_refused() {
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
            .find_map(|&step| swapped_layer(model, step))
        {
            Some(layer) => self.refuse(format!(
                "the profile shows another operator for `{layer}` than `__init__` suggests"
            )),
            None => self,
        }
    }

    pub(crate) fn is_refused(&self) -> bool {
        self.change.is_err()
    }

    /// Adds a condition that the function's model can judge.
    pub(crate) fn needs(self, model: &FunctionModel<'_>, condition: Condition) -> Self {
        // The conditions of a refused fix no longer matter, and judging some conditions takes a
        // search.
        if self.is_refused() {
            return self;
        }
        let status = condition.status(model);
        self.with(condition, status)
    }

    /// Adds the condition that each of `values` is a Python number.
    pub(crate) fn needs_numbers(
        mut self,
        model: &FunctionModel<'_>,
        values: impl IntoIterator<Item = ValueId>,
    ) -> Self {
        for value in values {
            self = self.needs(model, Condition::Number(value));
        }
        self
    }

    /// Adds the condition that no code uses the result `root` in the way that `kind` names.
    pub(crate) fn needs_unused(self, model: &FunctionModel<'_>, root: ValueId, kind: Use) -> Self {
        self.needs(model, Condition::ResultUnused { root, kind })
    }

    /// Adds the condition that the fused call returns the same dtype as the chain. `verdict` says
    /// for which dtypes the condition holds.
    pub(crate) fn needs_dtypes(mut self, model: &FunctionModel<'_>, verdict: DtypeFit) -> Self {
        // Unless the target is Ascend, the guard's autocast test sees only CUDA's autocast, and
        // would miss autocast on an NPU.
        if verdict.depends_on_autocast() {
            self = self.off_the_npu(model);
        }
        self.coverage = verdict.coverage;
        // Code with casts was written for half precision, where a fix for float32 would never run.
        let is_doubtful = verdict.coverage == Coverage::Float32
            && verdict.is_right() == Truth::Unknown
            && verdict.fits_profile == Truth::Unknown;
        if is_doubtful {
            return self.refuse(format!(
                "it would be right only if {verdict}, which no profile shows"
            ));
        }
        self.needs(model, Condition::Dtypes(verdict))
    }

    /// Adds the dtype condition of a fused call that is right when all of `tensors` have the same
    /// dtype.
    pub(crate) fn needs_one_dtype(self, model: &FunctionModel<'_>, tensors: &[ValueId]) -> Self {
        let (Ok(_), Some(operator), Some(old)) = (&self.change, self.operator, &self.replacement)
        else {
            return self;
        };
        let verdict = DtypeFit::uniform(model, operator, old.root(), old.chain(), tensors, &[]);
        self.needs_dtypes(model, verdict)
    }

    /// Adds a condition that the rule has judged itself.
    pub(crate) fn require(self, status: impl Into<Status>, claim: Claim) -> Self {
        self.with(Condition::Claim(claim), status.into())
    }

    /// Adds a condition that the rule has judged itself, and that a guard can make sure of.
    pub(crate) fn require_or_test(
        self,
        status: impl Into<Status>,
        claim: Claim,
        tests: Vec<Test>,
    ) -> Self {
        self.with(Condition::Testable { claim, tests }, status.into())
    }

    /// Adds a condition that nothing can prove, which makes the fix unsafe.
    pub(crate) fn assume(self, claim: Claim) -> Self {
        self.require(Status::OPEN, claim)
    }

    pub(crate) fn assume_if(self, applies: bool, claim: Claim) -> Self {
        if applies { self.assume(claim) } else { self }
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
                let place = location.map_or("here".to_owned(), |location| format!("at {location}"));
                self.refuse(format!(
                    "it would be right only if {condition}, which is not so {place}"
                ))
            }
        }
    }

    /// Withdraws the fix. The user sees only the first reason.
    pub(crate) fn refuse(mut self, reason: impl Into<Refusal>) -> Self {
        if !self.is_refused() {
            self.change = Err(reason.into());
        }
        self
    }

    pub(crate) fn refuse_if(self, applies: bool, reason: impl Into<Refusal>) -> Self {
        if applies { self.refuse(reason) } else { self }
    }

    /// Withdraws the fix if any part of the project may use `mode`, which concerns the whole run.
    /// `consequence` completes "the project does this, and ...".
    pub(crate) fn refuse_in(
        self,
        model: &FunctionModel<'_>,
        mode: Mode,
        consequence: &str,
    ) -> Self {
        self.avoiding(mode, model.project.runs_in(mode), consequence)
    }

    /// Like [`Self::refuse_in`], but a library that names the mode does not count.
    pub(crate) fn refuse_in_own_code(
        self,
        model: &FunctionModel<'_>,
        mode: Mode,
        consequence: &str,
    ) -> Self {
        self.avoiding(mode, model.project.itself_runs_in(mode), consequence)
    }

    fn avoiding(self, mode: Mode, is_used: Answer, consequence: &str) -> Self {
        match is_used {
            Answer::Yes(location) | Answer::Perhaps(location) => {
                let action = mode.description();
                self.refuse(format!(
                    "the project {action} ({location}), and {consequence}"
                ))
            }
            answer => self.with(Condition::Avoids(mode), answer.into()),
        }
    }

    pub(crate) fn since_torch(self, model: &FunctionModel<'_>, since: Version) -> Self {
        match model.platform.torch {
            Some(torch) if torch < since => {
                self.refuse(format!("it needs torch {since}, and this is {torch}"))
            }
            Some(_) => self,
            None => self.needs(model, Condition::TorchSince(since)),
        }
    }

    /// Forgets which version of torch the fix needs, so that a rule can ask for a later one.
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

    /// Adds the condition that the input is not on an NPU, unless the target is Ascend. A project
    /// with another target may still run on an NPU too.
    fn off_the_npu(self, model: &FunctionModel<'_>) -> Self {
        match self.input {
            Some(input) if !model.is_for_ascend() => {
                self.needs(model, Condition::OffNpu(model.with_same_shape(input)))
            }
            _ => self,
        }
    }

    /// Whether the fix is safe as it is, or a guard can test all of its open conditions.
    pub(crate) fn may_be_safe(&self, model: &FunctionModel<'_>) -> bool {
        let can_be_tested =
            |(condition, _): &(Condition, Doubt)| !condition.tests(model).is_empty();
        self.open.is_empty() || self.is_worth_a_guard() && self.open.iter().all(can_be_tested)
    }

    pub(crate) fn is_worth_a_guard(&self) -> bool {
        self.replacement.is_some()
            && self
                .operator
                .is_some_and(|operator| operator.is_worth_a_guard)
    }
}

/// The submodule that `call` calls, if the profile shows that it was swapped for another, or has
/// lost a parameter.
fn swapped_layer(model: &FunctionModel<'_>, call: ValueId) -> Option<ValueId> {
    let layer = model.flow.value(call).layer?;
    let Op::Torch(expected, _) = *model.op(model.computed(call)) else {
        return None;
    };
    // A profile records ReLU6 under other names, such as `hardtanh`.
    let seen = model.seen_operators(call);
    let is_other = !seen.is_empty()
        && expected != Operator::Relu6
        && !seen.iter().any(|name| name.contains(expected.name()));
    let has_shapes = model
        .seen_calls(call)
        .iter()
        .any(|arguments| !arguments.is_empty());
    let is_lost = |parameter| {
        let value = model.argument(call, parameter);
        has_shapes && value.is_some_and(|value| model.seen_tensors(value).is_empty())
    };
    (is_other || is_lost(Arg::Weight) || is_lost(Arg::Bias)).then_some(layer)
}

//! Turns an offer into fixes: the plain replacement, and the same under a guard.

use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_semantic::{Answer, Mode};
use hotfuse_syntax::ast::Comparison;
use itertools::Itertools;

use crate::candidate::CandidateFix;
use crate::conditions::{Condition, Doubt, Test, guard_code};
use crate::function::FunctionModel;
use crate::rewrite::code::Code;
use crate::rewrite::{self, Change};

/// One way to make an offer's change.
pub(crate) struct Variant {
    pub(crate) change: Change,
    /// The conditions that neither a proof nor this variant's guard covers.
    pub(crate) open: Vec<(Condition, Doubt)>,
    pub(crate) guard: Option<Guard>,
}

pub(crate) struct Guard {
    pub(crate) tests_the_device: bool,
    /// Its tests of the call's arguments, as source, if it has any.
    pub(crate) argument_tests: Option<String>,
}

/// The better first. `plain` is the offer's own change.
pub(crate) fn variants(
    model: &FunctionModel<'_>,
    candidate: &CandidateFix,
    plain: &Change,
) -> Vec<Variant> {
    let mut variants = vec![Variant {
        change: plain.clone(),
        open: candidate.open.clone(),
        guard: None,
    }];
    if !candidate.is_worth_a_guard() {
        return variants;
    }
    let may_run_elsewhere = candidate
        .open
        .iter()
        .any(|(condition, _)| matches!(condition, Condition::OnNpu(_)));
    let covering = if candidate.open.is_empty() {
        None
    } else {
        guarded(model, candidate, None)
    };
    // A guard that leaves a fix unsafe is only worth its lines where it keeps torch_npu optional.
    if let Some(variant) = covering.filter(|variant| variant.open.is_empty() || may_run_elsewhere) {
        variants.insert(0, variant);
    }
    if candidate
        .operator
        .is_some_and(|operator| operator.is_for_npu())
        && !may_run_elsewhere
    {
        let device = candidate
            .input
            .map(|input| Test::OnNpu(model.with_same_shape(input)));
        variants.extend(device.and_then(|device| guarded(model, candidate, Some(device))));
    }
    variants
}

/// The offer under a guard with every test that covers an open condition, and with `extra`.
fn guarded(
    model: &FunctionModel<'_>,
    candidate: &CandidateFix,
    extra: Option<Test>,
) -> Option<Variant> {
    let replacement = candidate.replacement.as_ref()?;
    let mut tests = Vec::from_iter(extra);
    let mut open = Vec::new();
    for (condition, doubt) in &candidate.open {
        match condition.tests(model) {
            covering if covering.is_empty() => open.push((condition.clone(), doubt.clone())),
            covering => tests.extend(covering),
        }
    }
    if tests.is_empty() {
        return None;
    }
    // A weight or a table may be a Python number, which has no shape to test.
    let main = candidate.input.map(|input| model.uncast(input));
    let is_doubtful =
        |&id: &ValueId| Some(model.uncast(id)) != main && !model.is_always_a_tensor(id);
    let doubtful = tests
        .iter()
        .flat_map(Test::tensors)
        .unique()
        .filter(is_doubtful)
        .collect_vec();
    tests.extend(doubtful.into_iter().map(Test::Tensor));
    // `torch.fx` cannot branch on a proxy, and a proxy is no tensor.
    if model.project.runs_in(Mode::SymbolicTrace) != Answer::No {
        tests.insert(0, Test::Tensor(model.with_same_shape(candidate.input?)));
    }
    let scripting = model.project.runs_in(Mode::Script);
    if scripting != Answer::No && !tests.iter().all(Test::is_scriptable) {
        let doubt = scripting
            .location()
            .cloned()
            .map_or(Doubt::Unread, Doubt::At);
        let condition = Condition::Avoids(Mode::Script);
        if open.iter().all(|(known, _)| *known != condition) {
            open.push((condition, doubt));
        }
    }
    let optional = optional_values(model, replacement.chain());
    let tests_the_device = tests.iter().any(|test| matches!(test, Test::OnNpu(_)));
    let guard = rewrite::Guard {
        clauses: &guard_code(model, &tests, &optional),
        optional: &optional,
        is_portable: tests_the_device,
    };
    let change = replacement.guarded(model, &guard)?;
    tests.retain(|test| !test.is_about_the_platform());
    let argument_tests =
        replacement.print_beside(model, &Code::And(guard_code(model, &tests, &optional)));
    let guard = Guard {
        tests_the_device,
        argument_tests: argument_tests.filter(|code| !code.is_empty()),
    };
    Some(Variant {
        change,
        open,
        guard: Some(guard),
    })
}

/// The values that the chain uses only if they are not `None`.
fn optional_values(model: &FunctionModel<'_>, chain: &[ValueId]) -> Vec<ValueId> {
    let tested = |&id: &ValueId| {
        let Op::Select { test, .. } = *model.op(id) else {
            return None;
        };
        let Op::Compare(Comparison::Is | Comparison::IsNot, value, none) = *model.op(test) else {
            return None;
        };
        Some(value).filter(|_| *model.op(none) == Op::None)
    };
    chain.iter().filter_map(tested).collect()
}

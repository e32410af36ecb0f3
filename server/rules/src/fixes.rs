//! Turns an offer into fixes: the plain replacement, and the same under a guard.

use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_semantic::{Answer, Mode};
use hotfuse_syntax::ast::Comparison;
use itertools::Itertools;

use crate::candidate::CandidateFix;
use crate::conditions::{Condition, Doubt, Test, guard_code};
use crate::function::FunctionModel;
use crate::rewrite::Change;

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
    body: &FunctionModel<'_>,
    offer: &CandidateFix,
    plain: &Change,
) -> Vec<Variant> {
    let mut variants = vec![Variant {
        change: plain.clone(),
        open: offer.open.clone(),
        guard: None,
    }];
    if !offer.is_worth_a_guard() {
        return variants;
    }
    let may_run_elsewhere = offer
        .open
        .iter()
        .any(|(condition, _)| matches!(condition, Condition::OnNpu(_)));
    let covering = if offer.open.is_empty() {
        None
    } else {
        guarded(body, offer, None)
    };
    // A guard that leaves a fix unsafe is only worth its lines where it keeps torch_npu optional.
    if let Some(variant) = covering.filter(|variant| variant.open.is_empty() || may_run_elsewhere) {
        variants.insert(0, variant);
    }
    if offer.operator.is_some_and(|operator| operator.is_for_npu()) && !may_run_elsewhere {
        let device = offer
            .input
            .map(|input| Test::OnNpu(body.with_same_shape(input)));
        variants.extend(device.and_then(|device| guarded(body, offer, Some(device))));
    }
    variants
}

/// The offer under a guard with every test that covers an open condition, and with `extra`.
fn guarded(body: &FunctionModel<'_>, offer: &CandidateFix, extra: Option<Test>) -> Option<Variant> {
    let replacement = offer.replacement.as_ref()?;
    let mut tests = Vec::from_iter(extra);
    let mut open = Vec::new();
    for (condition, doubt) in &offer.open {
        match condition.tests(body) {
            covering if covering.is_empty() => open.push((condition.clone(), doubt.clone())),
            covering => tests.extend(covering),
        }
    }
    if tests.is_empty() {
        return None;
    }
    // A weight or a table may be a Python number, which has no shape to test.
    let main = offer.input.map(|input| body.uncast(input));
    let is_doubtful = |&id: &ValueId| Some(body.uncast(id)) != main && !body.is_always_a_tensor(id);
    let doubtful = tests
        .iter()
        .flat_map(Test::tensors)
        .unique()
        .filter(is_doubtful)
        .collect_vec();
    tests.extend(doubtful.into_iter().map(Test::Tensor));
    // `torch.fx` cannot branch on a proxy, and a proxy is no tensor.
    if body.project.runs_in(Mode::SymbolicTrace) != Answer::No {
        tests.insert(0, Test::Tensor(body.with_same_shape(offer.input?)));
    }
    let scripting = body.project.runs_in(Mode::Script);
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
    let optional = optional_values(body, &replacement.chain);
    let tests_the_device = tests.iter().any(|test| matches!(test, Test::OnNpu(_)));
    let change = replacement.guarded(
        body,
        &guard_code(body, &tests, &optional),
        &optional,
        tests_the_device,
    )?;
    tests.retain(|test| !test.is_about_the_platform());
    let argument_tests =
        replacement.spelled(body, &guard_code(body, &tests, &optional).join(" and "));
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
fn optional_values(body: &FunctionModel<'_>, chain: &[ValueId]) -> Vec<ValueId> {
    let tested = |&id: &ValueId| {
        let Op::Select { test, .. } = *body.op(id) else {
            return None;
        };
        let Op::Compare(Comparison::Is | Comparison::IsNot, value, none) = *body.op(test) else {
            return None;
        };
        Some(value).filter(|_| *body.op(none) == Op::None)
    };
    chain.iter().filter_map(tested).collect()
}

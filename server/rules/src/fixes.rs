//! Gives a candidate fix its variants: the plain replacement, and the same replacement under a
//! guard.

use hotfuse_rewrite::code::Code;
use hotfuse_rewrite::{Change, Guard};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_semantic::{Answer, Mode};
use hotfuse_syntax::ast::Comparison;
use itertools::Itertools;

use crate::candidate::CandidateFix;
use crate::conditions::{Condition, Doubt};
use crate::function::FunctionModel;
use crate::guards::{Test, guard_code};

/// One way to make a candidate's change.
pub(crate) struct Variant {
    pub(crate) change: Change,
    /// The conditions that neither a proof nor this variant's guard covers.
    pub(crate) open: Vec<(Condition, Doubt)>,
    pub(crate) guard: Option<GuardSummary>,
    /// The Python source of the tests for the path and of the call's arguments, if there are any.
    pub(crate) argument_tests: Option<String>,
}

/// What the guard of a variant tests.
pub(crate) struct GuardSummary {
    pub(crate) tests_the_device: bool,
}

/// The variants of `candidate`, the best first. `plain` is the candidate's own change.
pub(crate) fn variants(
    model: &FunctionModel<'_>,
    candidate: &CandidateFix,
    plain: &Change,
) -> Vec<Variant> {
    let mut variants = vec![Variant {
        change: plain.clone(),
        open: candidate.open.clone(),
        guard: None,
        argument_tests: argument_tests(model, candidate, None),
    }];
    if !candidate.is_worth_a_guard() {
        return variants;
    }
    let may_run_elsewhere = candidate
        .open
        .iter()
        .any(|(condition, _)| matches!(condition, Condition::OnNpu(_)));
    // A guard that leaves the fix unsafe is offered only if the code may run without an NPU, where
    // the guard keeps torch_npu optional.
    if let Some(variant) = guarded(model, candidate, Vec::new())
        && (variant.open.is_empty() || may_run_elsewhere)
    {
        variants.insert(0, variant);
    }
    // Code that runs only on an NPU today may still want to keep its old path for other devices.
    let is_for_npu = candidate
        .operator
        .is_some_and(|operator| operator.is_for_npu());
    if is_for_npu
        && !may_run_elsewhere
        && let Some(input) = candidate.input
    {
        let on_npu = Test::OnNpu(model.with_same_shape(input));
        variants.extend(guarded(model, candidate, vec![on_npu]));
    }
    variants
}

/// The candidate under a guard that makes `tests`, and every test that covers an open condition.
/// Returns `None` if there is nothing to test.
fn guarded(
    model: &FunctionModel<'_>,
    candidate: &CandidateFix,
    mut tests: Vec<Test>,
) -> Option<Variant> {
    let replacement = candidate.replacement.as_ref()?;
    let mut open = Vec::new();
    for (condition, doubt) in &candidate.open {
        let covering = condition.tests(model);
        if covering.is_empty() {
            open.push((condition.clone(), doubt.clone()));
        }
        tests.extend(covering);
    }
    if tests.is_empty() {
        return None;
    }
    tests.extend(tensor_tests(model, candidate, &tests));
    // `torch.fx` cannot branch on a proxy. A proxy is no tensor, so this test sends it to the old
    // code.
    if model.project.runs_in(Mode::SymbolicTrace) != Answer::No {
        tests.insert(0, Test::Tensor(model.with_same_shape(candidate.input?)));
    }
    let unscripted = Condition::Avoids(Mode::Script);
    if let Some(doubt) = doubt_about_scripting(model, &tests)
        && open.iter().all(|(known, _)| *known != unscripted)
    {
        open.push((unscripted, doubt));
    }

    let optional = optional_values(model, replacement.chain());
    let tests_the_device = tests.iter().any(|test| matches!(test, Test::OnNpu(_)));
    let guard = Guard {
        clauses: &guard_code(model, &tests, &optional),
        optional: &optional,
        is_portable: tests_the_device,
    };
    let change = replacement.guarded(model, &guard)?;

    tests.retain(|test| !test.is_about_the_platform());
    let of_arguments = Code::And(guard_code(model, &tests, &optional));
    Some(Variant {
        change,
        open,
        guard: Some(GuardSummary { tests_the_device }),
        argument_tests: argument_tests(model, candidate, Some(&of_arguments)),
    })
}

/// The tests for the candidate's path and then those of its `guard`, as Python source.
fn argument_tests(
    model: &FunctionModel<'_>,
    candidate: &CandidateFix,
    guard: Option<&Code>,
) -> Option<String> {
    let replacement = candidate.replacement.as_ref()?;
    let mut clauses = replacement.path_tests(model)?.clauses;
    clauses.extend(guard.and_then(|guard| replacement.print_beside(model, guard)));
    clauses.retain(|source| !source.is_empty());
    (!clauses.is_empty()).then(|| clauses.join(" and "))
}

/// Returns an is-a-tensor test for each value that `tests` treat as a tensor, but that may be a
/// Python number, which has no shape. A weight or a table can be such a value.
fn tensor_tests(model: &FunctionModel<'_>, candidate: &CandidateFix, tests: &[Test]) -> Vec<Test> {
    let main_input = candidate.input.map(|input| model.uncast(input));
    let may_be_number =
        |&id: &ValueId| Some(model.uncast(id)) != main_input && !model.is_always_a_tensor(id);
    tests
        .iter()
        .flat_map(Test::tensors)
        .unique()
        .filter(may_be_number)
        .map(Test::Tensor)
        .collect()
}

/// The doubt that a guard itself raises, if TorchScript may compile the function and cannot compile
/// one of `tests`.
fn doubt_about_scripting(model: &FunctionModel<'_>, tests: &[Test]) -> Option<Doubt> {
    let scripting = model.project.runs_in(Mode::Script);
    if scripting == Answer::No || tests.iter().all(Test::is_scriptable) {
        return None;
    }
    Some(
        scripting
            .location()
            .cloned()
            .map_or(Doubt::Unread, Doubt::At),
    )
}

/// The values that `chain` uses only if they are not `None`.
fn optional_values(model: &FunctionModel<'_>, chain: &[ValueId]) -> Vec<ValueId> {
    let mut optional = Vec::new();
    for &step in chain {
        if let Op::Select { test, .. } = *model.op(step)
            && let Op::Compare(Comparison::Is | Comparison::IsNot, value, none) = *model.op(test)
            && *model.op(none) == Op::None
        {
            optional.push(value);
        }
    }
    optional
}

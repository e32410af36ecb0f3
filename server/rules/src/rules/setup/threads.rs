use hotfuse_diagnosis::{checks, variables};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::{ExprKind, Stmt, StmtKind};
use hotfuse_syntax::{FunctionId, TextRange};

use super::{insert_after, is_entry, last_import};
use crate::conditions::Claim;
use crate::function::{FunctionModel, lists};
use crate::matches::{CandidateFix, Match};
use crate::registry::{Raised, TrialKind, rule};
use crate::rewrite::blocks::Statement;
use crate::rewrite::code::{Build, Code, Package, args, torch};
use crate::rewrite::edits;

rule! {
    /// A script with more threads than its small operators can use.
    ///
    /// The fix puts `torch.set_num_threads` after the entry script's imports, or corrects a call that is
    /// there. It offers one thread, and one for each core that the process may use; one thread comes first
    /// where the small operators take half of the time. With several processes, divide the cores among them.
    ///
    /// The fix is unsafe: large operators may get slower, and sums may round differently.
    SET_NUM_THREADS {
        id: "set-num-threads",
        raised: Raised::WhereDiagnosed,
        remedy_for: &[&checks::THREAD_OVERHEAD],
        trial: TrialKind::Setup,
        check: thread_count,
    }
}

rule! {
    /// A host-bound run that could bind its threads to cores, or settings for that which conflict.
    ///
    /// Where the device is free for over 30% of the run, it advises `TASK_QUEUE_ENABLE=2` and
    /// `CPU_AFFINITY_CONF=2` on Ascend, and `numactl` or `OMP_PROC_BIND` elsewhere. That is information, since
    /// recording slows the host too.
    ///
    /// In the profile's environment and in a script's `os.environ`, it finds variables that override each
    /// other. In a script it also finds OpenMP's variables set after `import torch`, where they do nothing.
    CORE_BINDING {
        id: "core-binding",
        is_mistake: true,
        check: conflicting_variables,
        profile_check: &checks::CORE_BINDING,
    }
}

const READ_AT_IMPORT: &str = "GOMP_CPU_AFFINITY OMP_NUM_THREADS OMP_PLACES OMP_PROC_BIND";

fn thread_count(model: &FunctionModel<'_>) -> Vec<Match> {
    let share = model
        .diagnosed()
        .and_then(|diagnosed| diagnosed.diagnoses.share_of(&checks::THREAD_OVERHEAD));
    let usable_cores = Package::Os.member("sched_getaffinity").call(args![0]);
    let mut counts = [
        (Code::Int(1), "Use one thread"),
        (
            Code::Builtin("len").call(args![usable_cores]),
            "Use one thread for each usable core (Linux)",
        ),
    ];
    counts.rotate_left(usize::from(share.is_some_and(|share| share < 0.5)));
    let to_match = |subject: &str, range, change: &dyn Fn(&Code) -> _| {
        counts.iter().fold(
            Match::new(subject, &[]).at(range),
            |matched, (count, title)| {
                matched.with_fix(
                    CandidateFix::of(format!("{title}: torch.set_num_threads"), change(count))
                        .assume(Claim::FasterStep),
                )
            },
        )
    };
    let too_many = |id: ValueId| {
        model
            .flow
            .callee_path(id)
            .filter(|path| *path == "torch.set_num_threads")?;
        let written = *model.module.arguments(model.range(id)).first()?;
        let is_mended =
            model.text(written) == "1" || model.text(written).contains("sched_getaffinity");
        (!is_mended).then(|| {
            to_match("Too many threads", model.range(id), &|count| {
                edits::overwrite(model, id, written, count)
            })
        })
    };
    let is_unset = is_entry(model) && model.module.mentions("set_num_threads").next().is_none();
    let missing = last_import(model, "torch")
        .filter(|_| is_unset)
        .map(|import| {
            to_match("The number of threads is not set", import, &|count| {
                let call = torch("set_num_threads").call(args![count]);
                insert_after(model, import, &[Statement::Expression(call)])
            })
        });
    model
        .own_values()
        .filter_map(too_many)
        .chain(missing)
        .collect()
}

/// The name, the value and the statement of `os.environ["NAME"] = "value"`.
fn assignment<'a>(
    model: &FunctionModel<'a>,
    statement: &Stmt,
) -> Option<(&'a str, &'a str, TextRange)> {
    let StmtKind::Assign { targets, value } = &statement.kind else {
        return None;
    };
    let ExprKind::Subscript { base, indices } = &targets.first()?.kind else {
        return None;
    };
    model
        .module
        .imported_path(model.flow.function, base)
        .filter(|path| path == "os.environ")?;
    let text = |expr| {
        if let Op::Str(text) = model.op(model.value_of(expr)?) {
            text.as_deref()
        } else {
            None
        }
    };
    Some((text(indices.first()?)?, text(value)?, statement.range))
}

fn conflicting_variables(model: &FunctionModel<'_>) -> Vec<Match> {
    // Those under a test may exclude each other.
    let assignments: Vec<_> = model
        .function()
        .body
        .iter()
        .filter_map(|statement| assignment(model, statement))
        .collect();
    let last = |wanted: &str| assignments.iter().rfind(|(name, ..)| *name == wanted);
    let conflicts = variables::conflicts(&|name| last(name).map(|(_, value, _)| *value));
    let overridden = conflicts.into_iter().filter_map(|conflict| {
        Some(
            Match::new(conflict.subject, &[])
                .at(last(conflict.variable)?.2)
                .note(conflict.advice),
        )
    });
    let torch = model
        .module
        .imports()
        .iter()
        .find(|import| import.is_top_level && import.target.split('.').next() == Some("torch"));
    let is_late = |(name, _, range): &&(&str, &str, TextRange)| {
        model.flow.function == FunctionId::MODULE
            && lists(READ_AT_IMPORT, name)
            && torch.is_some_and(|import| import.statement < *range)
    };
    let late = assignments.iter().filter(is_late).map(|(name, _, range)| {
        Match::new(format!("`{name}` is set after torch has read it"), &[])
            .at(*range)
            .note("Only child processes see it; set it before `import torch`.")
    });
    overridden.chain(late).collect()
}

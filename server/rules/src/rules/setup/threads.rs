use hotfuse_diagnosis::{checks, variables};
use hotfuse_rewrite::blocks::Statement;
use hotfuse_rewrite::code::{Build, Code, Package, args, torch};
use hotfuse_rewrite::{Change, Refusal, edits};
use hotfuse_semantic::flow::ValueId;
use hotfuse_syntax::FunctionId;

use super::{insert_after, is_of_package, place_for_setting};
use crate::conditions::Claim;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::registry::{Raised, TrialKind, rule};
use crate::rules::search::{StringEntry, each_value, string_entry};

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

/// OpenMP reads these variables once, when torch is imported.
const READ_AT_IMPORT: [&str; 4] = [
    "GOMP_CPU_AFFINITY",
    "OMP_NUM_THREADS",
    "OMP_PLACES",
    "OMP_PROC_BIND",
];

fn thread_count(model: &FunctionModel<'_>) -> Vec<Match> {
    let mut matches = each_value(model, too_many_threads);
    if let Some(import) = place_for_setting(model, "set_num_threads", "torch") {
        let matched = Match::new("The number of threads is not set", &[]).at(import);
        matches.push(with_thread_counts(model, matched, |count| {
            let call = torch("set_num_threads").call(args![count]);
            insert_after(model, import, &[Statement::Expression(call)])
        }));
    }
    matches
}

fn too_many_threads(model: &FunctionModel<'_>, call: ValueId) -> Option<Match> {
    if model.flow.callee_path(call)? != "torch.set_num_threads" {
        return None;
    }
    let written = *model.module.arguments(model.range(call)).first()?;
    let is_fixed_already =
        model.text(written) == "1" || model.text(written).contains("sched_getaffinity");
    if is_fixed_already {
        return None;
    }
    let matched = Match::new("Too many threads", &[]).at(model.range(call));
    Some(with_thread_counts(model, matched, |count| {
        edits::overwrite(model, call, written, count)
    }))
}

/// Adds a fix for each number of threads that is worth trying. `set` makes the edit for one number.
fn with_thread_counts(
    model: &FunctionModel<'_>,
    mut matched: Match,
    set: impl Fn(Code) -> Result<Change, Refusal>,
) -> Match {
    let usable_cores = Package::Os.member("sched_getaffinity").call(args![0]);
    let mut counts = [
        ("Use one thread", Code::Int(1)),
        (
            "Use one thread for each usable core (Linux)",
            Code::Builtin("len").call(args![usable_cores]),
        ),
    ];
    // One thread is the better guess only where the small operators take half of the time.
    let share = model
        .diagnosed()
        .and_then(|diagnosed| diagnosed.diagnoses.share_of(&checks::THREAD_OVERHEAD));
    if share.is_some_and(|share| share < 0.5) {
        counts.reverse();
    }
    for (title, count) in counts {
        let candidate = CandidateFix::of(format!("{title}: torch.set_num_threads"), set(count));
        matched = matched.with_fix(candidate.assume(Claim::FasterStep));
    }
    matched
}

fn conflicting_variables(model: &FunctionModel<'_>) -> Vec<Match> {
    // Only statements outside any block count, because statements in the branches of an `if` may
    // exclude each other.
    let is_variable = |entry: &StringEntry<'_>| {
        model
            .module
            .imported_path(model.flow.function, entry.container)
            .as_deref()
            == Some("os.environ")
    };
    let statements = model.function().body.iter();
    let entries: Vec<_> = statements
        .filter_map(|statement| string_entry(model, statement))
        .filter(is_variable)
        .collect();
    if entries.is_empty() {
        return Vec::new();
    }
    let last = |name: &str| entries.iter().rfind(|entry| entry.key == name);

    let mut matches = Vec::new();
    for conflict in variables::conflicts(&|name| last(name).map(|entry| entry.value)) {
        if let Some(entry) = last(conflict.variable) {
            matches.push(
                Match::new(conflict.subject, &[])
                    .at(entry.statement)
                    .note(conflict.advice),
            );
        }
    }
    for entry in entries.iter().filter(|entry| is_too_late(model, entry)) {
        let subject = format!("`{}` is set after torch has read it", entry.key);
        matches.push(
            Match::new(subject, &[])
                .at(entry.statement)
                .note("Only child processes see it; set it before `import torch`."),
        );
    }
    matches
}

/// Whether a script sets one of OpenMP's variables after it has imported torch.
fn is_too_late(model: &FunctionModel<'_>, entry: &StringEntry<'_>) -> bool {
    let mut imports = model.module.imports().iter();
    model.flow.function == FunctionId::MODULE
        && READ_AT_IMPORT.contains(&entry.key)
        && imports.any(|import| {
            import.is_top_level
                && is_of_package(import, "torch")
                && import.statement < entry.statement
        })
}

use hotfuse_diagnosis::checks;
use hotfuse_rewrite::code::args;
use hotfuse_rewrite::edits;
use hotfuse_semantic::Mode;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::{Stmt, StmtKind};
use hotfuse_syntax::{Function, FunctionId, TextRange};

use crate::conditions::Claim;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::platform::{Target, Version};
use crate::registry::{Raised, TrialKind, rule};
use crate::rules::search::each_value;

rule! {
    /// A `DataLoader` that loads its batches in the training process.
    ///
    /// The fix gives it four workers, and pinned memory unless the target is `cpu`. The batches come in the
    /// same order. The second fix only pins memory.
    ///
    /// ## Preconditions
    ///
    /// Each worker has its own random stream and its own copy of the data set, so the fix is always unsafe. If
    /// the file shows random augmentation, the fix changes results; it then also keeps the workers between
    /// epochs. Where workers are spawned, as on Windows, on macOS and from Python 3.14, each imports the
    /// script, which must therefore test `__name__`. An `IterableDataset` that does not shard itself would be
    /// read four times, so there is no fix in a project that has one.
    DATALOADER_CONFIG {
        id: "dataloader-config",
        raised: Raised::WhereDiagnosed,
        remedy_for: &[&checks::SLOW_DATALOADER],
        trial: TrialKind::Setup,
        check: loaders,
    }
}

rule! {
    /// Twenty or more calls of `SyncBatchNorm`, each of which waits for all ranks.
    ///
    /// Without `convert_sync_batchnorm`, statistics are per device. That changes training, so there is no fix.
    SYNC_BATCHNORM {
        id: "sync-batchnorm",
        raised: Raised::WhereDiagnosed,
        check: conversions,
        profile_check: &checks::SYNC_BATCHNORM,
    }
}

/// The positions at which `DataLoader` takes these arguments, if they are passed without a keyword.
const WORKERS_POSITION: usize = 5;
const PIN_POSITION: usize = 7;
const N_WORKERS: usize = 4;
const PERSISTENT_WORKERS_SINCE: Version = Version(1, 7);

fn loaders(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, loader_without_workers)
}

fn loader_without_workers(model: &FunctionModel<'_>, call: ValueId) -> Option<Match> {
    let flow = model.flow;
    let path = flow.callee_path(call)?;
    if !path.starts_with("torch.utils.data.") || !path.ends_with(".DataLoader") {
        return None;
    }
    let range = model.range(call);
    let mut changes = Vec::new();
    let mut added = Vec::new();
    match flow.passed(call, "num_workers", Some(WORKERS_POSITION)) {
        None => added.extend(args![num_workers = N_WORKERS]),
        Some(count) if *model.op(count) == Op::Int(0.0) && range.contains(model.range(count)) => {
            changes.push(edits::overwrite(model, call, model.range(count), N_WORKERS));
        }
        Some(_) => return None,
    }
    let can_pin = model.platform.target != Target::Cpu
        && flow
            .passed(call, "pin_memory", Some(PIN_POSITION))
            .is_none();
    if can_pin {
        added.extend(args![pin_memory = true]);
    }
    // Persistent workers draw one seed less in each epoch, which changes the order of the batches.
    let changes_results = augments_at_random(model);
    if changes_results
        && flow.passed(call, "persistent_workers", None).is_none()
        && !model.platform.has_torch_before(PERSISTENT_WORKERS_SINCE)
    {
        added.extend(args![persistent_workers = true]);
    }
    if !added.is_empty() {
        changes.push(edits::add_arguments(model, call, call, added));
    }

    let mut with_workers =
        CandidateFix::of("Load batches in four workers", edits::together(changes))
            .refuse_in(
                model,
                Mode::IterableDataset,
                "each worker would read all of one that does not shard itself",
            )
            .assume(Claim::MapStyleDataset)
            .assume_if(!changes_results, Claim::PlainDataset)
            .assume_if(may_run_on_import(model, range), Claim::SafeToFork);
    with_workers.changes_results = changes_results;
    let mut matched = Match::new("A loader without workers", &[])
        .at(range)
        .with_fix(with_workers);
    if can_pin {
        let change = edits::add_arguments(model, call, call, args![pin_memory = true]);
        matched = matched.with_fix(
            CandidateFix::of("Pin the batches' memory", change).assume(Claim::FasterStep),
        );
    }
    Some(matched)
}

/// Whether importing the file may run the code at `range`. A worker that is spawned does that.
fn may_run_on_import(model: &FunctionModel<'_>, range: TextRange) -> bool {
    if model.flow.function == FunctionId::MODULE {
        let tests = model.tests_around(range);
        return !tests.iter().any(|test| test.contains("__name__"));
    }
    let tests_name = |statement: &Stmt| match &statement.kind {
        StmtKind::If { branches, .. } => branches
            .iter()
            .any(|(test, _)| model.module.is_mentioned("__name__", test.range)),
        _ => false,
    };
    let top_level = &model.module.function(FunctionId::MODULE).body;
    !top_level.iter().any(tests_name)
}

/// Whether the file names a random transform, or draws random numbers while it loads an item.
fn augments_at_random(model: &FunctionModel<'_>) -> bool {
    let module = model.module;
    let is_transform = |name: &str| {
        let is_sampler = name.ends_with("Sampler") || name == "RandomState";
        name.starts_with("Rand") && !is_sampler
            || name.ends_with("Augment")
            || name == "ColorJitter"
    };
    let draws = |(_, function): (FunctionId, &Function)| {
        let loads = function.name == "__getitem__" || function.name.contains("collate");
        loads
            && module
                .names(function.range)
                .any(|name| name.starts_with("rand"))
    };
    let whole_file = TextRange::new(0, module.text().len());
    module.names(whole_file).any(is_transform) || module.functions().any(draws)
}

fn conversions(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, |model, call| {
        let path = model.flow.callee_path(call)?;
        if !path.starts_with("torch.nn.") || !path.contains("SyncBatchNorm") {
            return None;
        }
        Some(Match::new("Batch norm across ranks", &[]).at(model.range(call)).note(
            "Plain batch norm does not wait, and has statistics per device, which changes training.",
        ))
    })
}

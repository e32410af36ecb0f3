use hotfuse_diagnosis::checks;
use hotfuse_semantic::Mode;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::FunctionId;

use crate::conditions::Claim;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::platform::{Target, Version};
use crate::registry::{Raised, TrialKind, rule};
use crate::rewrite::code::args;
use crate::rewrite::edits;

rule! {
    /// A `DataLoader` that loads its batches in the training process.
    ///
    /// The fix gives it four workers that persist, and pinned memory unless the target is `cpu`. Each worker
    /// has its own random stream. An `IterableDataset` that does not shard itself would be read four times,
    /// so there is no fix in a project that has one. The second fix only pins memory.
    DATALOADER_CONFIG {
        id: "dataloader-config",
        raised: Raised::WhereDiagnosed,
        changes_results: true,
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

const WORKERS_POSITION: usize = 5;
const PIN_POSITION: usize = 7;

fn loaders(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |id: ValueId| {
        model.flow.callee_path(id).filter(|path| {
            path.starts_with("torch.utils.data.") && path.ends_with(".DataLoader")
        })?;
        let workers = model.flow.passed(id, "num_workers", Some(WORKERS_POSITION));
        let lacks = |keyword, position| model.flow.passed(id, keyword, position).is_none();
        let can_pin =
            model.platform.target != Target::Cpu && lacks("pin_memory", Some(PIN_POSITION));
        let mut added = Vec::new();
        if workers.is_none() {
            added.extend(args![num_workers = 4]);
        }
        if can_pin {
            added.extend(args![pin_memory = true]);
        }
        if lacks("persistent_workers", None) && !model.platform.has_torch_before(Version(1, 7)) {
            added.extend(args![persistent_workers = true]);
        }
        let addition = (!added.is_empty()).then(|| edits::add_arguments(model, id, id, added));
        let correction = match workers {
            Some(count)
                if *model.op(count) == Op::Int(0.0)
                    && model.range(id).contains(model.range(count)) =>
            {
                Some(edits::overwrite(model, id, model.range(count), 4))
            }
            Some(_) => return None,
            None => None,
        };
        let is_guarded = model.flow.function != FunctionId::MODULE
            || model
                .tests_around(model.range(id))
                .iter()
                .any(|test| test.contains("__name__"));
        let with_workers = CandidateFix::of(
            "Load batches in four workers",
            edits::together(correction.into_iter().chain(addition)),
        )
        .refuse_in(
            model,
            Mode::IterableDataset,
            "each worker would read all of one that does not shard itself",
        )
        .assume(Claim::MapStyleDataset)
        .require(is_guarded.then_some(true), Claim::SafeToFork);
        let pinned = can_pin.then(|| {
            CandidateFix::of(
                "Pin the batches' memory",
                edits::add_arguments(model, id, id, args![pin_memory = true]),
            )
        });
        Some(
            Match::new("A loader without workers", &[])
                .at(model.range(id))
                .with_fix(with_workers)
                .with_fix(pinned),
        )
    };
    model.own_values().filter_map(to_match).collect()
}

fn conversions(model: &FunctionModel<'_>) -> Vec<Match> {
    let is_conversion = |&id: &ValueId| {
        model
            .flow
            .callee_path(id)
            .is_some_and(|path| path.starts_with("torch.nn.") && path.contains("SyncBatchNorm"))
    };
    let to_match = |id| {
        Match::new("Batch norm across ranks", &[])
            .at(model.range(id))
            .note("Plain batch norm does not wait, and has statistics per device, which changes training.")
    };
    model
        .own_values()
        .filter(is_conversion)
        .map(to_match)
        .collect()
}

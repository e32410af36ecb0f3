use hotfuse_semantic::Mode;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::FunctionId;

use crate::conditions::Claim;
use crate::diagnosis::checks::host::synced_norms;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::platform::{Target, Version};
use crate::registry::{Raised, rule};
use crate::rewrite::small;

rule! {
    /// A `DataLoader` that loads its batches in the training process.
    ///
    /// The fix gives it four workers that persist, and pinned memory unless the target is `cpu`. Each worker
    /// has its own random stream. An `IterableDataset` that does not shard itself would be read four times,
    /// so there is no fix in a project that has one. The second fix only pins memory.
    DATALOADER_CONFIG {
        id: "dataloader-config",
        raised: Raised::WhereDiagnosed(&["slow-dataloader"]),
        changes_results: true,
        check: loaders,
    }
}

rule! {
    /// Twenty or more calls of `SyncBatchNorm`, each of which waits for all ranks.
    ///
    /// Without `convert_sync_batchnorm`, statistics are per device. That changes training, so there is no fix.
    SYNC_BATCHNORM {
        id: "sync-batchnorm",
        raised: Raised::WhereDiagnosed(&["sync-batchnorm"]),
        check: conversions,
        diagnose: synced_norms,
    }
}

const WORKERS_POSITION: usize = 5;
const PIN_POSITION: usize = 7;

fn loaders(body: &FunctionModel<'_>) -> Vec<Match> {
    let report = |id: ValueId| {
        body.flow.callee_path(id).filter(|path| {
            path.starts_with("torch.utils.data.") && path.ends_with(".DataLoader")
        })?;
        let workers = body.flow.passed(id, "num_workers", Some(WORKERS_POSITION));
        let lacks = |keyword, position| body.flow.passed(id, keyword, position).is_none();
        let pin = (body.platform.target != Target::Cpu && lacks("pin_memory", Some(PIN_POSITION)))
            .then_some("pin_memory=True");
        let persist = (lacks("persistent_workers", None)
            && !body.platform.has_torch_before(Version(1, 7)))
        .then_some("persistent_workers=True");
        let added: Vec<_> = [workers.is_none().then_some("num_workers=4"), pin, persist]
            .into_iter()
            .flatten()
            .collect();
        let addition =
            (!added.is_empty()).then(|| small::add_argument(body, id, id, &added.join(", ")));
        let correction = match workers {
            Some(count)
                if *body.op(count) == Op::Int(0.0)
                    && body.range(id).contains(body.range(count)) =>
            {
                Some(small::overwrite(body, id, body.range(count), "4"))
            }
            Some(_) => return None,
            None => None,
        };
        let is_guarded = body.flow.function != FunctionId::MODULE
            || body
                .tests_around(body.range(id))
                .iter()
                .any(|test| test.contains("__name__"));
        let with_workers = CandidateFix::of(
            "Load batches in four workers",
            small::together(correction.into_iter().chain(addition)),
        )
        .refuse_in(
            body,
            Mode::IterableDataset,
            "each worker would read all of one that does not shard itself",
        )
        .assume(Claim::MapStyleDataset)
        .require(is_guarded.then_some(true), Claim::SafeToFork);
        let pinned = pin.map(|pin| {
            CandidateFix::of(
                "Pin the batches' memory",
                small::add_argument(body, id, id, pin),
            )
        });
        Some(
            Match::new("A loader without workers", &[])
                .at(body.range(id))
                .offer(with_workers)
                .offer(pinned),
        )
    };
    body.own_values().filter_map(report).collect()
}

fn conversions(body: &FunctionModel<'_>) -> Vec<Match> {
    let is_conversion = |&id: &ValueId| {
        body.flow
            .callee_path(id)
            .is_some_and(|path| path.starts_with("torch.nn.") && path.contains("SyncBatchNorm"))
    };
    let report = |id| {
        Match::new("Batch norm across ranks", &[])
            .at(body.range(id))
            .note("Plain batch norm does not wait, and has statistics per device, which changes training.")
    };
    body.own_values()
        .filter(is_conversion)
        .map(report)
        .collect()
}

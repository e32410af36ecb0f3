//! Code that is written for CUDA alone.

mod neutral;
mod search;
mod uses;

use hotfuse_semantic::Mode;
use hotfuse_syntax::{FunctionKind, Import};

use self::neutral::Neutral;
use self::search::{Site, is_about_devices, is_behind_a_test, sites};
use self::uses::{Effect, Use};
use crate::conditions::{Claim, Condition};
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::platform::Version;
use crate::registry::{TrialKind, rule};

rule! {
    /// Code that cannot run on an NPU, or that silently runs worse there.
    ///
    /// | Code | On an NPU | Becomes |
    /// |---|---|---|
    /// | `x.cuda()` | raises | `x.to(_DEVICE_TYPE)` |
    /// | `"cuda"` or `f"cuda:{rank}"` as a device | raises | `_DEVICE_TYPE` |
    /// | `torch.cuda.synchronize()` and most of `torch.cuda` | raises, or does nothing | `_accelerator.synchronize()` |
    /// | `"nccl"` as a backend | raises | `"hccl" if _DEVICE_TYPE == "npu" else "nccl"` |
    /// | CUDA's autocast and `GradScaler` | is switched off | `torch.autocast(_DEVICE_TYPE)`, `torch.amp.GradScaler(_DEVICE_TYPE)` |
    /// | `torch.cuda.is_available()`, `"cuda" in device`, `x.is_cuda` | takes the CPU's path | the same test of `_DEVICE_TYPE` |
    /// | an import of flash-attn, apex, xFormers or Transformer Engine | raises | no fix; the message names a substitute |
    ///
    /// The fix defines `_DEVICE_TYPE` below the file's imports. It is `"npu"` where an NPU is available, and
    /// `"cuda"` on every other machine, so the code runs there as it did. `torch.accelerator` would also move a
    /// Mac's run from its CPU to its GPU. Before torch 2.5, import torch_npu before the fixed file.
    ///
    /// Code behind a test of the device gets no finding, and neither does a function that is named after a
    /// device, or an import under `try`. But a test is reported if it decides where the work runs, as in
    /// `"cuda" if torch.cuda.is_available() else "cpu"`, unless that function tests for an NPU too. Its fix also
    /// changes the code behind it.
    ///
    /// If any file of the project imports `torch_npu.contrib.transfer_to_npu`, the rule reports only what that
    /// does not cover: comparisons of a tensor's `device.type`, the parts of `torch.cuda` that `torch.npu` lacks,
    /// and the imports. hotfuse cannot see the variable `TORCH_TRANSFER_TO_NPU`, so ignore the rule if you set it.
    /// Installed libraries are reported only if `select` names the rule, and get no fix.
    ///
    /// ## Fix safety
    ///
    /// A fix is safe where the old code raises or does nothing on an NPU. Where it runs, but on the CPU or without
    /// autocast, the fix changes what an Ascend machine computes, and is unsafe.
    CUDA_ONLY {
        id: "cuda-only",
        is_for_ascend: true,
        is_mistake: true,
        trial: TrialKind::Setup,
        check: check,
    }
}

/// The packages that are built for CUDA, each with advice.
const PACKAGES: [(&str, &str); 4] = [
    (
        "apex",
        "Use torch's autocast, norms and optimizers, or install Ascend's own build of apex.",
    ),
    (
        "flash_attn",
        "Use `F.scaled_dot_product_attention`, or `torch_npu.npu_fusion_attention`.",
    ),
    (
        "transformer_engine",
        "Use torch's own layers, or MindSpeed's.",
    ),
    ("xformers", "Use `F.scaled_dot_product_attention`."),
];

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    let mut imports = model
        .module
        .imports()
        .iter()
        .filter_map(|import| cuda_import(model, import))
        .collect::<Vec<_>>();
    imports.dedup_by_key(|found| found.range);
    let mut sites = sites(model);
    if imports.is_empty() && sites.is_empty()
        || model.project.is_installed() && !model.is_asked_for(CUDA_ONLY.id)
        || is_device_specific(model)
    {
        return Vec::new();
    }
    if model
        .project
        .runs_in(Mode::TransferToNpu)
        .location()
        .is_some()
    {
        sites.retain(|site| site.main.survives_transfer());
    }
    let found = sites.iter().map(|site| report(model, site));
    found.chain(imports).collect()
}

/// Whether the function, or code around it, says by its name or by a test that it is for one device.
fn is_device_specific(model: &FunctionModel<'_>) -> bool {
    let module = model.module;
    let mut nesting = std::iter::successors(Some(model.function()), |function| {
        Some(module.function(function.parent?))
    });
    nesting.any(|function| {
        let class = function.class.map(|class| module.class(class));
        let decorators = function
            .decorators
            .iter()
            .chain(class.iter().flat_map(|class| &class.decorators));
        let markers = decorators.filter(|decorator| {
            let name = model.text(decorator.range);
            name.contains("require") || name.contains("skip")
        });
        let mut names = markers
            .map(|marker| model.text(marker.range))
            .chain([function.name.as_str()])
            .chain(class.map(|class| class.name.as_str()));
        names.any(is_about_devices)
            || function
                .parent
                .is_some_and(|parent| is_behind_a_test(module, parent, function.range))
    })
}

fn cuda_import(model: &FunctionModel<'_>, import: &Import) -> Option<Match> {
    let package = import.loaded.split('.').next()?;
    let (_, advice) = PACKAGES.iter().find(|(known, _)| *known == package)?;
    let function = model.module.function_at(import.statement);
    // An import in a block is made on a condition of the author's, whatever that is called.
    let is_unconditional = function == model.flow.function
        && model.statements_around(import.statement).len() <= 1
        && !is_behind_a_test(model.module, function, import.statement);
    is_unconditional.then(|| {
        Match::new(format!("`{package}` is built for CUDA"), &[])
            .at(import.statement)
            .note(*advice)
    })
}

fn report(model: &FunctionModel<'_>, site: &Site<'_>) -> Match {
    let main = &site.main;
    let subject = match site.effect {
        Effect::Raises => "This needs CUDA, and raises on an NPU",
        Effect::Idles => "This acts on CUDA, and does nothing on an NPU",
        Effect::LosesPrecisionMode => {
            "This is CUDA's mixed precision, which is switched off on an NPU"
        }
        Effect::Misleads => "This asks for CUDA, so an NPU is taken for a CPU",
    };
    let uses = || std::iter::once(main).chain(&site.behind);
    let change = Neutral::of(model).and_then(|neutral| neutral.change(uses()));
    let mut candidate =
        CandidateFix::of("Use the NPU where there is one, and CUDA elsewhere", change)
            .refuse_if(
                model.project.is_installed(),
                "it is in an installed library; `transfer_to_npu` can redirect it",
            )
            .assume_if(site.effect > Effect::Idles, Claim::WantedOnNpu);
    // TorchScript cannot read a global.
    if model.function().kind != FunctionKind::Module {
        candidate = candidate.needs(model, Condition::Avoids(Mode::Script));
    }
    if uses().any(|found| matches!(found.kind, Use::Move { .. })) {
        let is_overridden = model.project.itself_runs_in(Mode::OwnCudaMethod);
        candidate = candidate.require(is_overridden, Claim::TorchsCudaMethod);
    }
    if uses().any(|found| matches!(found.kind, Use::Scaler)) {
        candidate = candidate.since_torch(model, Version(2, 3));
    }
    Match::new(subject, &[])
        .at(main.expr.range)
        .with_fix(candidate)
}

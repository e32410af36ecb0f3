use hotfuse_diagnosis::checks;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{Stmt, StmtKind};

use super::{insert_after, is_entry, is_optional, last_import};
use crate::conditions::{Claim, Condition};
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::registry::{Raised, TrialKind, rule};
use crate::rewrite::blocks::Statement;
use crate::rewrite::code::{Build, Package, args};
use crate::rewrite::edits;

rule! {
    /// A script that lets CANN compile operators while the model runs.
    ///
    /// The fix puts `torch_npu.npu.set_compile_mode(jit_compile=False)` after the entry script's imports, or
    /// corrects a call with `True` in any file. For `op-compile` it also does what
    /// [internal-format-off](internal-format-off.md) does. The entry script is the one that the profile ran;
    /// failing that, any file whose top level runs a model or tests `__name__`.
    ///
    /// From the A2 chip on, this is the default. On earlier chips the fix is unsafe, because some operators
    /// may have no prebuilt kernel.
    JIT_COMPILE_OFF {
        id: "jit-compile-off",
        is_for_ascend: true,
        raised: Raised::WhereDiagnosed,
        remedy_for: &[&checks::OP_COMPILE, &checks::DYNAMIC_SHAPE],
        trial: TrialKind::Setup,
        check: compile_mode,
    }
}

rule! {
    /// A script that lets torch_npu keep tensors in its private formats.
    ///
    /// The fix puts `torch_npu.npu.config.allow_internal_format = False` after the entry script's imports, or
    /// corrects an assignment of `True`. Only tensors that are made afterwards are affected.
    INTERNAL_FORMAT_OFF {
        id: "internal-format-off",
        is_for_ascend: true,
        raised: Raised::WhereDiagnosed,
        remedy_for: &[&checks::OP_COMPILE, &checks::TRANSDATA_SHARE],
        trial: TrialKind::Setup,
        check: internal_formats,
    }
}

const FORMAT_FLAG: &str = "allow_internal_format";

/// A setting of torch_npu that a fix turns off.
#[derive(Clone, Copy)]
enum Setting {
    JitCompile,
    InternalFormats,
}

impl Setting {
    fn turned_off(self, package: Package) -> Statement {
        match self {
            Self::JitCompile => Statement::Expression(
                package
                    .member("npu.set_compile_mode")
                    .call(args![jit_compile = false]),
            ),
            Self::InternalFormats => Statement::Assign {
                target: package.member("npu.config.allow_internal_format").into(),
                value: false.into(),
            },
        }
    }
}

fn compile_mode(model: &FunctionModel<'_>) -> Vec<Match> {
    let checked = |candidate: CandidateFix| {
        candidate.require(
            (!model.platform.chip.is_first_generation()).then_some(true),
            Claim::PrebuiltKernels,
        )
    };
    let contrary = |id: ValueId| {
        model
            .flow
            .callee_path(id)
            .filter(|path| path.starts_with("torch") && path.ends_with(".set_compile_mode"))?;
        let flag = model
            .flow
            .passed(id, "jit_compile", Some(0))
            .filter(|&flag| *model.op(flag) == Op::Bool(true))?;
        let written = *model.module.arguments(model.range(id)).first()?;
        let range = if written.contains(model.range(flag)) {
            model.range(flag)
        } else {
            written
        };
        let candidate = CandidateFix::of(
            "Set jit_compile=False",
            edits::overwrite(model, id, range, false),
        );
        Some(
            Match::new("Compilation on the fly is turned on", &[])
                .at(model.range(id))
                .with_fix(checked(candidate)),
        )
    };
    let missing = unset(model, "set_compile_mode").map(|import| {
        let is_compiling = model.is_diagnosed(&checks::OP_COMPILE);
        let has_both = is_compiling
            && model.runs(INTERNAL_FORMAT_OFF.id)
            && unset(model, FORMAT_FLAG).is_some();
        let (title, settings) = match has_both {
            true => (
                "Turn off compilation on the fly, and private formats",
                &[Setting::JitCompile, Setting::InternalFormats][..],
            ),
            false => (
                "Turn off compilation on the fly",
                &[Setting::JitCompile][..],
            ),
        };
        let is_default = !is_compiling && !model.platform.chip.is_first_generation();
        Match::new("The compile mode is not set", &[])
            .at(import)
            .low_gain(is_default.then_some("`jit_compile=False` is the default on this chip"))
            .with_fix(checked(insertion(model, import, title, settings)))
    });
    model
        .own_values()
        .filter_map(contrary)
        .chain(missing)
        .collect()
}

fn internal_formats(model: &FunctionModel<'_>) -> Vec<Match> {
    let contrary = |statement: &Stmt| {
        let StmtKind::Assign { targets, value } = &statement.kind else {
            return None;
        };
        let flag = model
            .value_of(value)
            .filter(|&flag| *model.op(flag) == Op::Bool(true))?;
        let path = model
            .module
            .imported_path(model.flow.function, targets.first()?)?;
        (targets.len() == 1 && path.starts_with("torch") && path.ends_with(FORMAT_FLAG)).then(
            || {
                let candidate = CandidateFix::of(
                    "Set allow_internal_format = False",
                    edits::overwrite(model, flag, value.range, false),
                );
                Match::new("Private formats are turned on", &[])
                    .at(statement.range)
                    .with_fix(candidate)
            },
        )
    };
    let missing = unset(model, FORMAT_FLAG).map(|import| {
        Match::new("Private formats are not turned off", &[])
            .at(import)
            .with_fix(insertion(
                model,
                import,
                "Turn off private formats",
                &[Setting::InternalFormats],
            ))
    });
    model
        .statements()
        .into_iter()
        .filter_map(contrary)
        .chain(missing)
        .collect()
}

/// Where to add the setting of this name, if this is an entry script that lacks it.
fn unset(model: &FunctionModel<'_>, name: &str) -> Option<TextRange> {
    (is_entry(model) && model.module.mentions(name).next().is_none())
        .then(|| last_import(model, "torch_npu"))?
}

fn insertion(
    model: &FunctionModel<'_>,
    import: TextRange,
    title: &str,
    settings: &[Setting],
) -> CandidateFix {
    // An optional import has added `torch.npu`. Naming torch_npu would import it again, unguarded.
    let package = if is_optional(model, import) {
        Package::Torch
    } else {
        Package::TorchNpu
    };
    let statements: Vec<_> = settings
        .iter()
        .map(|setting| setting.turned_off(package))
        .collect();
    let candidate = CandidateFix::of(title, insert_after(model, import, &statements));
    // Lines that follow an optional import of torch_npu share its fate.
    let is_after_optional_import = model
        .module
        .imports()
        .iter()
        .any(|other| other.statement == import && other.name == "torch_npu");
    if is_after_optional_import {
        candidate
    } else {
        candidate.needs(model, Condition::OnNpu(None))
    }
}

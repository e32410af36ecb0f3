use hotfuse_diagnosis::checks;
use hotfuse_rewrite::blocks::Statement;
use hotfuse_rewrite::code::{Build, Package, args};
use hotfuse_rewrite::edits;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{Stmt, StmtKind};

use super::{insert_after, is_optional, place_for_setting};
use crate::conditions::{Claim, Condition};
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::registry::{Raised, TrialKind, rule};
use crate::rules::search::{calls_torch, each_statement, each_value};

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

const MODE_FUNCTION: &str = "set_compile_mode";
const FORMAT_FLAG: &str = "allow_internal_format";

/// A setting of torch_npu that a fix turns off.
#[derive(Clone, Copy)]
enum Setting {
    JitCompile,
    InternalFormats,
}

impl Setting {
    /// The statement that turns the setting off, through the `npu` module of `package`.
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
    let mut matches = each_value(model, compilation_turned_on);
    matches.extend(compile_mode_unset(model));
    matches
}

fn compilation_turned_on(model: &FunctionModel<'_>, call: ValueId) -> Option<Match> {
    let flag = model.flow.passed(call, "jit_compile", Some(0))?;
    if *model.op(flag) != Op::Bool(true) || !calls_torch(model, call, MODE_FUNCTION) {
        return None;
    }
    // The argument may be a variable that was set to `True` elsewhere.
    let written = *model.module.arguments(model.range(call)).first()?;
    let range = if written.contains(model.range(flag)) {
        model.range(flag)
    } else {
        written
    };
    let candidate = CandidateFix::of(
        "Set jit_compile=False",
        edits::overwrite(model, call, range, false),
    )
    .assume_if(
        model.platform.chip.is_first_generation(),
        Claim::PrebuiltKernels,
    );
    Some(
        Match::new("Compilation on the fly is turned on", &[])
            .at(model.range(call))
            .with_fix(candidate),
    )
}

fn compile_mode_unset(model: &FunctionModel<'_>) -> Option<Match> {
    let import = place_for_setting(model, MODE_FUNCTION, "torch_npu")?;
    let is_compiling = model.is_diagnosed(&checks::OP_COMPILE);
    let lacks_formats_too = model.runs(INTERNAL_FORMAT_OFF.id)
        && place_for_setting(model, FORMAT_FLAG, "torch_npu").is_some();
    let candidate = if is_compiling && lacks_formats_too {
        turning_off(
            model,
            import,
            "Turn off compilation on the fly, and private formats",
            &[Setting::JitCompile, Setting::InternalFormats],
        )
    } else {
        turning_off(
            model,
            import,
            "Turn off compilation on the fly",
            &[Setting::JitCompile],
        )
    };
    let is_old_chip = model.platform.chip.is_first_generation();
    let matched = Match::new("The compile mode is not set", &[])
        .at(import)
        .low_gain_if(
            !is_compiling && !is_old_chip,
            "`jit_compile=False` is the default on this chip",
        );
    Some(matched.with_fix(candidate.assume_if(is_old_chip, Claim::PrebuiltKernels)))
}

fn internal_formats(model: &FunctionModel<'_>) -> Vec<Match> {
    let mut matches = each_statement(model, formats_turned_on);
    if let Some(import) = place_for_setting(model, FORMAT_FLAG, "torch_npu") {
        let candidate = turning_off(
            model,
            import,
            "Turn off private formats",
            &[Setting::InternalFormats],
        );
        matches.push(
            Match::new("Private formats are not turned off", &[])
                .at(import)
                .with_fix(candidate),
        );
    }
    matches
}

fn formats_turned_on(model: &FunctionModel<'_>, statement: &Stmt) -> Option<Match> {
    let StmtKind::Assign { targets, value } = &statement.kind else {
        return None;
    };
    let [target] = &targets[..] else { return None };
    let flag = model
        .value_of(value)
        .filter(|&flag| *model.op(flag) == Op::Bool(true))?;
    let path = model.module.imported_path(model.flow.function, target)?;
    if !path.starts_with("torch") || !path.ends_with(FORMAT_FLAG) {
        return None;
    }
    let candidate = CandidateFix::of(
        "Set allow_internal_format = False",
        edits::overwrite(model, flag, value.range, false),
    );
    Some(
        Match::new("Private formats are turned on", &[])
            .at(statement.range)
            .with_fix(candidate),
    )
}

/// Adds a line for each of these `settings` after `import`.
fn turning_off(
    model: &FunctionModel<'_>,
    import: TextRange,
    title: &str,
    settings: &[Setting],
) -> CandidateFix {
    // If torch_npu is imported under a `try` or an `if`, the fix uses `torch.npu`, which that
    // import has added. Naming torch_npu would add a second, unconditional import.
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
    // Lines right after an import of torch_npu run only where that import has succeeded.
    let mut imports = model.module.imports().iter();
    if imports.any(|other| other.statement == import && other.name == "torch_npu") {
        return candidate;
    }
    candidate.needs(model, Condition::OnNpu(None))
}

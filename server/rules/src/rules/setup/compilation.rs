use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{Stmt, StmtKind};

use super::{insert_after, is_entry, last_import};
use crate::conditions::{Claim, Condition};
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::registry::{Raised, rule};
use crate::rewrite::small;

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
        raised: Raised::WhereDiagnosed(&["op-compile", "dynamic-shape"]),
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
        raised: Raised::WhereDiagnosed(&["op-compile", "transdata-share"]),
        check: internal_formats,
    }
}

const NO_JIT: &str = "torch_npu.npu.set_compile_mode(jit_compile=False)";
const NO_FORMATS: &str = "torch_npu.npu.config.allow_internal_format = False";
const FORMAT_FLAG: &str = "allow_internal_format";

fn compile_mode(body: &FunctionModel<'_>) -> Vec<Match> {
    let checked = |offer: CandidateFix| {
        offer.require(
            (!body.platform.chip.is_first_generation()).then_some(true),
            Claim::PrebuiltKernels,
        )
    };
    let contrary = |id: ValueId| {
        body.flow
            .callee_path(id)
            .filter(|path| path.starts_with("torch") && path.ends_with(".set_compile_mode"))?;
        let flag = body
            .flow
            .passed(id, "jit_compile", Some(0))
            .filter(|&flag| *body.op(flag) == Op::Bool(true))?;
        let written = *body.module.arguments(body.range(id)).first()?;
        let range = if written.contains(body.range(flag)) {
            body.range(flag)
        } else {
            written
        };
        let offer = CandidateFix::of(
            "Set jit_compile=False",
            small::overwrite(body, id, range, "False"),
        );
        Some(
            Match::new("Compilation on the fly is turned on", &[])
                .at(body.range(id))
                .offer(checked(offer)),
        )
    };
    let missing = unset(body, "set_compile_mode").map(|import| {
        let is_compiling = body.is_diagnosed("op-compile");
        let has_both =
            is_compiling && body.runs("internal-format-off") && unset(body, FORMAT_FLAG).is_some();
        let (title, statements) = match has_both {
            true => (
                "Turn off compilation on the fly, and private formats",
                &[NO_JIT, NO_FORMATS][..],
            ),
            false => ("Turn off compilation on the fly", &[NO_JIT][..]),
        };
        let is_default = !is_compiling && !body.platform.chip.is_first_generation();
        Match::new("The compile mode is not set", &[])
            .at(import)
            .low_gain(is_default.then_some("`jit_compile=False` is the default on this chip"))
            .offer(checked(insertion(body, import, title, statements)))
    });
    body.own_values()
        .filter_map(contrary)
        .chain(missing)
        .collect()
}

fn internal_formats(body: &FunctionModel<'_>) -> Vec<Match> {
    let contrary = |statement: &Stmt| {
        let StmtKind::Assign { targets, value } = &statement.kind else {
            return None;
        };
        let flag = body
            .value_of(value)
            .filter(|&flag| *body.op(flag) == Op::Bool(true))?;
        let path = body
            .module
            .imported_path(body.flow.function, targets.first()?)?;
        (targets.len() == 1 && path.starts_with("torch") && path.ends_with(FORMAT_FLAG)).then(
            || {
                let offer = CandidateFix::of(
                    "Set allow_internal_format = False",
                    small::overwrite(body, flag, value.range, "False"),
                );
                Match::new("Private formats are turned on", &[])
                    .at(statement.range)
                    .offer(offer)
            },
        )
    };
    let missing = unset(body, FORMAT_FLAG).map(|import| {
        Match::new("Private formats are not turned off", &[])
            .at(import)
            .offer(insertion(
                body,
                import,
                "Turn off private formats",
                &[NO_FORMATS],
            ))
    });
    body.statements()
        .into_iter()
        .filter_map(contrary)
        .chain(missing)
        .collect()
}

/// Where to add the setting of this name, if this is an entry script that lacks it.
fn unset(body: &FunctionModel<'_>, name: &str) -> Option<TextRange> {
    (is_entry(body) && body.module.mentions(name).next().is_none())
        .then(|| last_import(body, "torch_npu"))?
}

fn insertion(
    body: &FunctionModel<'_>,
    import: TextRange,
    title: &str,
    statements: &[&str],
) -> CandidateFix {
    let offer = CandidateFix::of(title, insert_after(body, import, statements));
    // Lines that follow an optional import of torch_npu share its fate.
    let is_after_optional_import = body
        .module
        .imports()
        .iter()
        .any(|other| other.statement == import && other.name == "torch_npu");
    if is_after_optional_import {
        offer
    } else {
        offer.needs(body, Condition::OnNpu(None))
    }
}

//! The modes in which a fix is tried, in addition to the mode that the profile saw.

use hotfuse_profile::DType;
use hotfuse_rules::FunctionModel;
use hotfuse_semantic::Mode;
use serde::Serialize;

/// A mode in which to try a fix. The script that runs a trial reads the modes as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", content = "dtype", rename_all = "kebab-case")]
pub enum TrialMode {
    Dtype(String),
    Autocast(String),
    SecondDerivative,
    ForwardMode,
    Compilation,
    Export,
    OnnxExport,
    Trace,
    Script,
    SymbolicTrace,
    Scaler,
}

/// The modes that the settings declare, and those that any file of the project uses.
///
/// Large libraries name every transform somewhere, and an opt-in fix lists those as its conditions.
/// Such a fix is therefore tried only under the transforms of the project's own code.
pub(crate) fn of_computation(model: &FunctionModel<'_>, is_opt_in: bool) -> Vec<TrialMode> {
    let declared = model.platform.declared;
    let dtypes: Vec<_> = match declared.dtypes {
        Some(dtypes) => dtypes.iter().collect(),
        None if is_used(model, Mode::BFloat16) && !is_used(model, Mode::Autocast) => {
            vec![DType::BFloat16]
        }
        None => Vec::new(),
    };
    let autocasts: Vec<_> = match declared.autocast {
        Some(dtypes) if !dtypes.is_empty() => dtypes.iter().collect(),
        _ if is_used(model, Mode::Autocast) => vec![DType::BFloat16, DType::Float16],
        _ => Vec::new(),
    };
    let others = [
        (Mode::SecondDerivative, TrialMode::SecondDerivative),
        (Mode::Transform, TrialMode::ForwardMode),
        (Mode::Compilation, TrialMode::Compilation),
        (Mode::Export, TrialMode::Export),
        (Mode::OnnxExport, TrialMode::OnnxExport),
        (Mode::Trace, TrialMode::Trace),
        (Mode::Script, TrialMode::Script),
        (Mode::SymbolicTrace, TrialMode::SymbolicTrace),
    ];
    let mut modes = Vec::new();
    modes.extend(
        dtypes
            .iter()
            .map(|dtype| TrialMode::Dtype(dtype.to_string())),
    );
    modes.extend(
        autocasts
            .iter()
            .map(|dtype| TrialMode::Autocast(dtype.to_string())),
    );
    modes.extend(
        others
            .into_iter()
            .filter(|(mode, _)| is_used(model, *mode))
            .filter(|(mode, _)| {
                !is_opt_in || model.project.itself_runs_in(*mode).location().is_some()
            })
            .map(|(_, tried)| tried),
    );
    modes
}

pub(crate) fn of_optimizer(model: &FunctionModel<'_>) -> Vec<TrialMode> {
    if model.platform.has_scaler || is_used(model, Mode::Scaler) {
        vec![TrialMode::Scaler]
    } else {
        Vec::new()
    }
}

fn is_used(model: &FunctionModel<'_>, mode: Mode) -> bool {
    model.project.runs_in(mode).location().is_some()
}

//! The modes of the project in which a fix is tried too, beside the one that the profile saw.

use hotfuse_profile::DType;
use hotfuse_semantic::Mode;
use serde::Serialize;

use crate::function::FunctionModel;

/// The script that runs a trial reads these as JSON.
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

/// Those that the settings declare, and those that any file of the project asks for.
pub(super) fn of_computation(body: &FunctionModel<'_>) -> Vec<TrialMode> {
    let declared = body.platform.declared;
    let dtypes: Vec<_> = match declared.dtypes {
        Some(dtypes) => dtypes.iter().collect(),
        None if is_used(body, Mode::BFloat16) && !is_used(body, Mode::Autocast) => {
            vec![DType::BFloat16]
        }
        None => Vec::new(),
    };
    let autocasts: Vec<_> = match declared.autocast {
        Some(dtypes) if !dtypes.is_empty() => dtypes.iter().collect(),
        _ if is_used(body, Mode::Autocast) => vec![DType::BFloat16, DType::Float16],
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
            .filter(|(mode, _)| is_used(body, *mode))
            .map(|(_, tried)| tried),
    );
    modes
}

pub(super) fn of_optimizer(body: &FunctionModel<'_>) -> Vec<TrialMode> {
    if body.platform.has_scaler || is_used(body, Mode::Scaler) {
        vec![TrialMode::Scaler]
    } else {
        Vec::new()
    }
}

fn is_used(body: &FunctionModel<'_>, mode: Mode) -> bool {
    body.project.runs_in(mode).location().is_some()
}

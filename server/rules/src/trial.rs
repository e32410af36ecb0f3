//! A fix that has been cut out of its function, so that `verify` can run it.

use serde::Serialize;

#[derive(Clone, Debug, Default)]
pub struct Trial {
    /// The file's imports, constants and helpers that `code` needs, in their order.
    pub context: Vec<String>,
    /// Defines the functions `old`, `new` and perhaps `guard`, and `inputs(make)`, which returns
    /// their keyword arguments.
    pub code: String,
    /// Whether `code` reads `PARAMETERS`, the dtypes and shapes of all that the model trains.
    pub needs_parameters: bool,
    /// The shapes that an optimizer's steps worked on, if the profile shows them.
    pub updated_shapes: Option<Vec<UpdatedShape>>,
    pub checks_gradients: bool,
    pub modes: Vec<TrialMode>,
    /// Whether the profile has a backward pass of this code.
    pub times_backward: bool,
    /// Whether the new result may have another shape, as long as it broadcasts to the old one.
    pub may_broadcast: bool,
    /// Made-up inputs that only the old or only the new code reads. The fix may rely on their true
    /// values, so a difference between the results then proves nothing.
    pub doubtful_inputs: Vec<String>,
}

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

#[derive(Clone, Debug)]
pub struct UpdatedShape {
    pub shape: Vec<i64>,
    /// The number of updates in the whole profile. `None` if no operator runs exactly once for
    /// each.
    pub n_updates: Option<u64>,
}

//! What all fixes that write `torch.compile` know of it.

use hotfuse_semantic::Mode;

use crate::platform::Version;

/// From this version, the compiler has an option to round half precision as eager code does.
pub(super) const EMULATES_CASTS_SINCE: Version = Version(2, 5);
/// From this version, torch_npu has a backend for Inductor.
pub(super) const ASCEND_SINCE: Version = Version(2, 6);

/// The ways of running a model in which a compiled function raises, or is not followed.
pub(super) const UNSUPPORTED_MODES: [Mode; 7] = [
    Mode::SecondDerivative,
    Mode::Transform,
    Mode::Script,
    Mode::Trace,
    Mode::SymbolicTrace,
    Mode::Export,
    Mode::OnnxExport,
];

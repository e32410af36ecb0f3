//! What must hold for a fix to compute the same as the code that it replaces.
//!
//! The function's source, the model of the project or a setting can prove a condition. A profile
//! can only refute a condition, because the profile saw just one way of running the code. A
//! condition that stays open can often be [tested](Test) by the fixed code, with the old code on
//! the other branch.

mod claim;
mod dropped;
mod status;
mod wording;

use std::ops::RangeInclusive;

use foldhash::HashSet;
use hotfuse_ops::Operator;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_semantic::{Answer, Mode, Use};

pub(crate) use self::claim::Claim;
pub(crate) use self::dropped::{Dropped, dropped_by};
pub(crate) use self::status::{Doubt, Status};
use crate::dtypes::DtypeFit;
use crate::function::FunctionModel;
use crate::guards::Test;
use crate::lineage::descendants;
use crate::patterns::norm::{weight_fits, weight_source};
use crate::platform::Version;
use crate::release::NpuRelease;

/// The oldest version of torch that is assumed when the installed version is unknown.
const OLDEST_TORCH_IN_USE: Version = Version(2, 0);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Condition {
    /// The code runs on an NPU. If a tensor is named, that tensor is on the NPU too.
    OnNpu(Option<ValueId>),
    /// This tensor is not on an NPU.
    OffNpu(ValueId),
    TorchSince(Version),
    NpuSince {
        release: NpuRelease,
        /// An operator whose presence shows that torch_npu is recent enough, if there is one.
        operator: Option<&'static str>,
    },
    /// The call returns the chain's dtype for the dtypes that the inputs have.
    Dtypes(DtypeFit),
    /// This value is a Python number, and never a tensor.
    Number(ValueId),
    /// This value names one axis, and not several.
    SingleAxis(ValueId),
    Rank(ValueId, RangeInclusive<usize>),
    /// The weight has one value for each element of the last axis of `x`.
    ChannelWeight {
        weight: ValueId,
        x: ValueId,
    },
    NotEmpty(ValueId),
    /// A claim that the rule judges itself, and that a guard can make sure of by these tests.
    Testable {
        claim: Claim,
        tests: Vec<Test>,
    },
    /// The code never runs in this mode.
    Avoids(Mode),
    /// Something that the fix no longer reads or calls is always what the source shows.
    Unchanged(Dropped),
    /// Nothing changes `input` in place after `root` is computed.
    InputUnwritten {
        input: ValueId,
        root: ValueId,
    },
    /// Nothing makes this kind of use of the result.
    ResultUnused {
        root: ValueId,
        kind: Use,
    },
    /// Nothing relies on the result having its axes in the memory order of the input. That cannot
    /// matter if `input` is contiguous, which a guard can test.
    OrderUnused {
        root: ValueId,
        input: Option<ValueId>,
    },
    /// A claim that the rule judges itself, or leaves to the user.
    Claim(Claim),
}

impl Condition {
    pub(crate) fn status(&self, model: &FunctionModel<'_>) -> Status {
        match *self {
            Self::OnNpu(tensor) => Status::proved_if(is_on_npu(model, tensor)),
            Self::OffNpu(_) => match model.project.runs_in(Mode::Npu) {
                Answer::Yes(location) => Status::Open(Doubt::At(location)),
                answer => answer.into(),
            },
            Self::TorchSince(since) => match model.platform.torch {
                Some(torch) => Status::decided(torch >= since),
                None => Status::proved_if(since <= OLDEST_TORCH_IN_USE),
            },
            Self::NpuSince { release, .. } => match model.platform.torch_npu {
                Some(installed) => Status::decided(installed >= release),
                None => Status::proved_if(release <= NpuRelease::OLDEST_IN_USE),
            },
            Self::Dtypes(ref verdict) => verdict.is_right().into(),
            Self::Number(id) | Self::SingleAxis(id) if model.is_python_number(id).is_no() => {
                Status::REFUTED
            }
            Self::Number(id) => Status::proved_if(model.is_never_a_tensor(id)),
            Self::SingleAxis(axis) => Status::proved_if(model.axis_number(axis).is_some()),
            Self::Rank(id, ref ranks) => model.has_rank(id, ranks.clone()).into(),
            // A weight of one element broadcasts, so its rank alone proves nothing.
            Self::ChannelWeight { weight, x } => {
                Status::refuted_if(weight_fits(model, weight, Some(x)).is_no())
            }
            Self::NotEmpty(id) => {
                let is_filled = model.seen_to(id, |tensor| !tensor.shape.contains(&0));
                Status::refuted_if(is_filled.is_no())
            }
            Self::Avoids(mode) => match model.project.runs_in(mode) {
                // A guard can keep such a run from reaching the call.
                Answer::Yes(location) if !self.tests(model).is_empty() => {
                    Status::Open(Doubt::At(location))
                }
                answer => answer.into(),
            },
            Self::Unchanged(ref dropped) => dropped.changes(model).into(),
            Self::InputUnwritten { input, root } if model.is_written_to(input, root) => {
                Status::REFUTED
            }
            Self::InputUnwritten { input, .. } => model.later_write(input).into(),
            Self::ResultUnused { root, kind }
                if kind == Use::Write && model.is_written_to(root, root) =>
            {
                Status::REFUTED
            }
            Self::ResultUnused { root, kind } => model.later_use(root, kind).into(),
            Self::OrderUnused { root, .. } if model.is_viewed_transposed(root) => Status::REFUTED,
            Self::OrderUnused { root, .. } => model.later_use(root, Use::ReorderedView).into(),
            Self::Testable { .. } | Self::Claim(_) => Status::OPEN,
        }
    }

    /// What fixed code can test to make sure of the condition. Empty if there is no such test.
    pub(crate) fn tests(&self, model: &FunctionModel<'_>) -> Vec<Test> {
        let test = match *self {
            Self::Dtypes(ref verdict) => return verdict.tests.clone(),
            Self::Testable { ref tests, .. } => return tests.clone(),
            Self::OnNpu(Some(tensor)) => Test::OnNpu(tensor),
            Self::OffNpu(tensor) => Test::OffNpu(tensor),
            Self::TorchSince(since) => Test::TorchSince(since),
            Self::NpuSince {
                operator: Some(name),
                ..
            } => Test::HasNpuOperator(name),
            Self::Number(id) => Test::Number(id),
            Self::SingleAxis(axis) => Test::Integer(axis),
            Self::Rank(id, ref ranks) => Test::Rank(model.with_same_shape(id), ranks.clone()),
            Self::ChannelWeight { weight, x } => Test::ChannelWeight {
                weight: weight_source(model, weight),
                x: model.with_same_shape(x),
            },
            Self::NotEmpty(id) => Test::NotEmpty(model.with_same_shape(id)),
            Self::Avoids(Mode::OnnxExport) => Test::NotExportingOnnx,
            Self::Avoids(Mode::Trace) => Test::NotTracing,
            // A tensor that has just been transposed would hardly ever pass this test.
            Self::OrderUnused {
                input: Some(input), ..
            } if !is_transposed(model, input) => Test::Contiguous(model.with_same_shape(input)),
            _ => return Vec::new(),
        };
        vec![test]
    }

    /// Whether the condition is about an attribute or a global whose current value the fix would
    /// hard-code.
    pub(crate) fn is_about_a_constant(&self) -> bool {
        matches!(
            self,
            Self::Unchanged(Dropped::Constant(..) | Dropped::Global(_))
        )
    }
}

fn is_transposed(model: &FunctionModel<'_>, id: ValueId) -> bool {
    model
        .input_of(model.uncast(id), [Operator::Permute, Operator::Transpose])
        .is_some()
}

/// Whether the code is certain to run on an NPU, with `tensor` on that NPU. A target that is only
/// guessed proves nothing.
fn is_on_npu(model: &FunctionModel<'_>, tensor: Option<ValueId>) -> bool {
    let needs_torch_npu =
        model.module.imports().iter().any(|import| {
            import.is_top_level && import.loaded.split('.').next() == Some("torch_npu")
        });
    let is_npu_code = model.platform.is_target_stated || needs_torch_npu;
    is_npu_code && !tensor.is_some_and(|tensor| may_be_on_host(model, tensor))
}

/// Whether `tensor` is in a function that loads data, or comes from a step that names the host.
fn may_be_on_host(model: &FunctionModel<'_>, tensor: ValueId) -> bool {
    struct FromHost(HashSet<ValueId>);

    let loads_data = matches!(
        model.function().name.as_str(),
        "__getitem__" | "__iter__" | "__init__" | "collate_fn"
    );
    let is_host_step = |id| {
        matches!(model.called_name(id), Some("cpu" | "from_numpy"))
            || matches!(model.op(id), Op::Str(Some(device)) if device == "cpu")
    };
    let FromHost(from_host) = model.memoised(|| FromHost(descendants(model.flow, is_host_step)));
    loads_data || from_host.contains(&tensor)
}

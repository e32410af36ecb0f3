//! What must hold for a fix to compute the same as the code that it replaces.
//!
//! A condition is proved by the function's source, by the model of the project or by a setting. One that stays open
//! can often be [tested](Test) in the fixed code, with the old code on the other branch. A profile only refutes.

mod claim;
mod dropped;
mod test;
mod wording;

use std::ops::RangeInclusive;

use hotfuse_ops::Operator;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_semantic::{Answer, Location, Mode, Use};

pub(crate) use self::claim::Claim;
pub(crate) use self::dropped::{Dropped, dropped_by};
pub(crate) use self::test::{Test, guard_code};
use crate::dtypes::Verdict;
use crate::function::FunctionModel;
use crate::platform::Version;
use crate::release::NpuRelease;

/// No fix is held back for the sake of a torch that is older than this.
const OLDEST_TORCH_IN_USE: Version = Version(2, 0);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Condition {
    /// The code runs on an NPU, and so does this tensor, if one is named.
    OnNpu(Option<ValueId>),
    /// This tensor is on no NPU.
    OffNpu(ValueId),
    TorchSince(Version),
    /// `operator` is the name by which fixed code can look for it, if having it is all that matters.
    NpuSince {
        release: NpuRelease,
        operator: Option<&'static str>,
    },
    Dtypes(Verdict),
    /// It is no tensor.
    Number(ValueId),
    /// It names one axis, and not several.
    SingleAxis(ValueId),
    Rank(ValueId, RangeInclusive<usize>),
    /// The weight has one value for each element of the last axis of `x`.
    ChannelWeight {
        weight: ValueId,
        x: ValueId,
    },
    NotEmpty(ValueId),
    /// The tensors have the shapes that `test` checks, which a rule has judged itself.
    Shapes {
        claim: Claim,
        tests: Vec<Test>,
    },
    /// The code never runs in this mode.
    Avoids(Mode),
    /// The fix no longer reads or calls something, so that must be what the source shows.
    Unchanged(Dropped),
    /// Nothing changes this input in place after `root` is computed.
    InputUnwritten {
        input: ValueId,
        root: ValueId,
    },
    /// Nothing makes this use of the result. For a contiguous `input`, chain and call have the same strides.
    ResultUnused {
        root: ValueId,
        kind: Use,
        input: Option<ValueId>,
    },
    Claim(Claim),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Status {
    Proved,
    Open(Doubt),
    Refuted(Option<Location>),
}

/// Why a condition is open.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Doubt {
    NothingTells,
    /// The model lacks part of the project.
    Unread,
    /// The code there may break it.
    At(Location),
}

impl From<Option<bool>> for Status {
    fn from(holds: Option<bool>) -> Self {
        match holds {
            Some(true) => Self::Proved,
            Some(false) => Self::Refuted(None),
            None => Self::Open(Doubt::NothingTells),
        }
    }
}

/// From the answer to whether the project breaks the condition.
impl From<Answer> for Status {
    fn from(breaks_it: Answer) -> Self {
        match breaks_it {
            Answer::No => Self::Proved,
            Answer::Unread => Self::Open(Doubt::Unread),
            Answer::Perhaps(location) => Self::Open(Doubt::At(location)),
            Answer::Yes(location) => Self::Refuted(Some(location)),
        }
    }
}

impl Condition {
    pub(crate) fn status(&self, model: &FunctionModel<'_>) -> Status {
        match *self {
            Self::OnNpu(tensor) => model.is_on_npu(tensor).into(),
            Self::OffNpu(_) => match model.project.runs_in(Mode::Npu) {
                Answer::Yes(location) => Status::Open(Doubt::At(location)),
                answer => answer.into(),
            },
            Self::TorchSince(since) => match model.platform.torch {
                Some(torch) => Some(torch >= since).into(),
                None => proved_if(since <= OLDEST_TORCH_IN_USE),
            },
            Self::NpuSince { release, .. } => match model.platform.torch_npu {
                Some(installed) => Some(installed >= release).into(),
                None => proved_if(release <= NpuRelease::OLDEST_IN_USE),
            },
            Self::Dtypes(ref verdict) => verdict.is_right().into(),
            Self::Number(id) | Self::SingleAxis(id)
                if model.is_python_number(id) == Some(false) =>
            {
                Status::Refuted(None)
            }
            Self::Number(id) => proved_if(model.is_never_a_tensor(id)),
            Self::SingleAxis(axis) => proved_if(model.axis_number(axis).is_some()),
            Self::Rank(id, ref ranks) => model.has_rank(id, ranks.clone()).into(),
            // A weight of one element broadcasts, so its rank alone proves nothing.
            Self::ChannelWeight { weight, x } => {
                crate::patterns::norm::weight_fits(model, weight, Some(x))
                    .filter(|fits| !fits)
                    .into()
            }
            Self::NotEmpty(id) => model
                .seen_to(id, |tensor| !tensor.shape.contains(&0))
                .filter(|is_filled| !is_filled)
                .into(),
            Self::Avoids(mode) => match model.project.runs_in(mode) {
                // A guard can keep these from reaching the call.
                Answer::Yes(location) if !self.tests(model).is_empty() => {
                    Status::Open(Doubt::At(location))
                }
                answer => answer.into(),
            },
            Self::Unchanged(ref dropped) => dropped.changes(model).into(),
            Self::InputUnwritten { input, root } if model.is_written_to(input, root) => {
                Status::Refuted(None)
            }
            Self::InputUnwritten { input, .. } => model.later_write(input).into(),
            Self::ResultUnused {
                root,
                kind: Use::Write,
                ..
            } if model.is_written_to(root, root) => Status::Refuted(None),
            Self::ResultUnused {
                root,
                kind: Use::ReorderedView,
                ..
            } if model.is_viewed_transposed(root) => Status::Refuted(None),
            Self::ResultUnused { root, kind, .. } => model.later_use(root, kind).into(),
            Self::Shapes { .. } | Self::Claim(_) => Status::Open(Doubt::NothingTells),
        }
    }

    /// What fixed code can test to be sure of it. Empty if there is no such test.
    pub(crate) fn tests(&self, model: &FunctionModel<'_>) -> Vec<Test> {
        match *self {
            Self::OnNpu(tensor) => Vec::from_iter(tensor.map(Test::OnNpu)),
            Self::OffNpu(tensor) => vec![Test::OffNpu(tensor)],
            Self::TorchSince(since) => vec![Test::TorchSince(since)],
            Self::NpuSince { operator, .. } => Vec::from_iter(operator.map(Test::HasNpuOperator)),
            Self::Dtypes(ref verdict) => verdict.tests.clone(),
            Self::Number(id) => vec![Test::Number(id)],
            Self::SingleAxis(axis) => vec![Test::Integer(axis)],
            Self::Rank(id, ref ranks) => vec![Test::Rank(model.with_same_shape(id), ranks.clone())],
            Self::ChannelWeight { weight, x } => {
                let weight = crate::patterns::norm::weight_source(model, weight);
                vec![Test::ChannelWeight {
                    weight,
                    x: model.with_same_shape(x),
                }]
            }
            Self::NotEmpty(id) => vec![Test::NotEmpty(model.with_same_shape(id))],
            Self::Shapes { ref tests, .. } => tests.clone(),
            Self::Avoids(Mode::OnnxExport) => vec![Test::NotExportingOnnx],
            Self::Avoids(Mode::Trace) => vec![Test::NotTracing],
            // The test would hardly ever pass.
            Self::ResultUnused {
                input: Some(input), ..
            } if model
                .input_of(
                    model.uncast(input),
                    [Operator::Permute, Operator::Transpose],
                )
                .is_some() =>
            {
                Vec::new()
            }
            Self::ResultUnused {
                input: Some(input), ..
            } => {
                vec![Test::Contiguous(model.with_same_shape(input))]
            }
            _ => Vec::new(),
        }
    }

    /// Whether it is about a setting of the user's that the fix would bake in.
    pub(crate) fn is_about_a_constant(&self) -> bool {
        matches!(
            self,
            Self::Unchanged(Dropped::Constant(..) | Dropped::Global(_))
        )
    }
}

fn proved_if(is_proved: bool) -> Status {
    if is_proved {
        Status::Proved
    } else {
        Status::Open(Doubt::NothingTells)
    }
}

impl FunctionModel<'_> {
    /// `None` where the target is only a guess, or the tensor may be one that stays on the host.
    fn is_on_npu(&self, tensor: Option<ValueId>) -> Option<bool> {
        let needs_torch_npu = self.module.imports().iter().any(|import| {
            import.is_top_level && import.loaded.split('.').next() == Some("torch_npu")
        });
        let is_host_step = |id: &ValueId| {
            matches!(self.called_name(*id), Some("cpu" | "from_numpy"))
                || *self.op(*id) == Op::Str(Some("cpu".to_owned()))
        };
        let loads_data = matches!(
            self.function().name.as_str(),
            "__getitem__" | "__iter__" | "__init__" | "collate_fn"
        );
        let may_be_on_host = tensor
            .is_some_and(|tensor| loads_data || self.ancestry(tensor).iter().any(is_host_step));
        if (self.platform.is_target_stated || needs_torch_npu) && !may_be_on_host {
            Some(true)
        } else {
            None
        }
    }
}

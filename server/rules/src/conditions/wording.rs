//! Words each condition as a clause that completes "check that ...". In a clause, a placeholder
//! such as `$7` stands for a value.

use std::fmt;

use hotfuse_semantic::Use;

use super::{Condition, Dropped};

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OnNpu(_) => write!(f, "this code runs only on an NPU"),
            Self::OffNpu(id) => write!(f, "`{id}` is on no NPU"),
            Self::TorchSince(since) => write!(f, "torch is {since} or later"),
            Self::NpuSince { release, .. } => {
                write!(f, "torch_npu is that of {} or later", release.as_str())
            }
            Self::Dtypes(verdict) => verdict.fmt(f),
            Self::Number(id) => write!(f, "`{id}` is a Python number"),
            Self::SingleAxis(axis) => write!(f, "`{axis}` is a single axis"),
            Self::Rank(id, ranks) => match (*ranks.start(), *ranks.end()) {
                (1, 1) => write!(f, "`{id}` has one dimension"),
                (least, usize::MAX) => write!(f, "`{id}` has {least} or more dimensions"),
                (least, most) if least == most => write!(f, "`{id}` has {least} dimensions"),
                (least, most) => write!(f, "`{id}` has {least} to {most} dimensions"),
            },
            Self::ChannelWeight { weight, .. } => {
                write!(f, "`{weight}` is a tensor with one value for each channel")
            }
            Self::NotEmpty(id) => write!(f, "`{id}` is never empty"),
            Self::Avoids(mode) => write!(
                f,
                "this code is not part of a run that {}",
                mode.description()
            ),
            Self::Unchanged(dropped) => dropped.fmt(f),
            Self::InputUnwritten { input, .. } => {
                write!(f, "nothing changes `{input}` in place afterwards")
            }
            Self::ResultUnused {
                kind: Use::Write, ..
            } => write!(f, "nothing changes the result in place"),
            Self::ResultUnused {
                kind: Use::View | Use::ReorderedView,
                ..
            }
            | Self::OrderUnused { .. } => {
                write!(f, "no `.view` or dropout relies on the result's strides")
            }
            Self::ResultUnused {
                kind: Use::Rounding,
                ..
            } => {
                write!(
                    f,
                    "nothing rounds, compares or sorts the result, whose last bits and overflows may differ"
                )
            }
            Self::Testable { claim, .. } | Self::Claim(claim) => claim.fmt(f),
        }
    }
}

impl fmt::Display for Dropped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Constant(name) => write!(f, "nothing changes `self.{name}`"),
            Self::Global(name) => write!(f, "nothing changes `{name}`"),
            Self::Function(name) => write!(f, "nothing replaces `{name}`"),
            Self::TorchFunction(name) => write!(f, "nothing replaces torch's `{name}`"),
            Self::Method(name) => write!(f, "nothing overrides `{name}`"),
            Self::Submodule {
                attribute: Some(name),
                ..
            } => {
                write!(f, "nothing hooks, replaces or reconfigures `self.{name}`")
            }
            Self::Submodule { class, .. } => {
                write!(f, "nothing hooks or reconfigures the `{class}`")
            }
        }
    }
}

//! What a guard in fixed code can test. No test reads a tensor's elements, so none makes the host wait.

use std::ops::RangeInclusive;

use hotfuse_profile::DType;
use hotfuse_semantic::flow::ValueId;
use itertools::Itertools;

use crate::function::FunctionModel;
use crate::platform::{Target, Version};

/// In the order in which a guard makes them: each may rely on those before it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Test {
    /// False for a Python number, and for a proxy of `torch.fx`.
    Tensor(ValueId),
    OnNpu(ValueId),
    OffNpu(ValueId),
    TorchSince(Version),
    HasNpuOperator(&'static str),
    NotExportingOnnx,
    NotTracing,
    Floating(ValueId),
    DtypeIn(ValueId, Vec<DType>),
    SameDtype(ValueId, ValueId),
    /// The second has the dtype of the first, or float32.
    SameDtypeOrFloat32(ValueId, ValueId),
    NoAutocast(ValueId),
    Number(ValueId),
    Integer(ValueId),
    Rank(ValueId, RangeInclusive<usize>),
    NotEmpty(ValueId),
    Contiguous(ValueId),
    WithoutGradient(ValueId),
    ChannelWeight {
        weight: ValueId,
        x: ValueId,
    },
    /// A comparison of sizes, as a template, and the tensors that it measures.
    Sizes(String, Vec<ValueId>),
}

impl Test {
    /// The values that it takes for tensors.
    pub(crate) fn tensors(&self) -> Vec<ValueId> {
        match *self {
            Self::OnNpu(id)
            | Self::OffNpu(id)
            | Self::Floating(id)
            | Self::DtypeIn(id, _)
            | Self::NoAutocast(id)
            | Self::Rank(id, _)
            | Self::NotEmpty(id)
            | Self::Contiguous(id)
            | Self::WithoutGradient(id) => vec![id],
            Self::SameDtype(a, b)
            | Self::SameDtypeOrFloat32(a, b)
            | Self::ChannelWeight { weight: a, x: b } => vec![a, b],
            Self::Sizes(_, ref tensors) => tensors.clone(),
            Self::Tensor(_) | Self::Number(_) | Self::Integer(_) => Vec::new(),
            Self::TorchSince(_)
            | Self::HasNpuOperator(_)
            | Self::NotExportingOnnx
            | Self::NotTracing => Vec::new(),
        }
    }

    /// Whether TorchScript compiles it.
    pub(crate) fn is_scriptable(&self) -> bool {
        matches!(
            self,
            Self::Floating(_)
                | Self::SameDtype(..)
                | Self::Rank(..)
                | Self::NotEmpty(_)
                | Self::Contiguous(_)
                | Self::ChannelWeight { .. }
                | Self::Tensor(_)
        )
    }

    /// Whether it is about the machine, and not about the call's arguments.
    pub(crate) fn is_about_the_platform(&self) -> bool {
        matches!(
            self,
            Self::OnNpu(_) | Self::TorchSince(_) | Self::HasNpuOperator(_)
        )
    }

    fn stage(&self) -> u8 {
        match self {
            Self::Tensor(_) => 0,
            Self::OnNpu(_) | Self::OffNpu(_) => 1,
            Self::TorchSince(_)
            | Self::HasNpuOperator(_)
            | Self::NotExportingOnnx
            | Self::NotTracing => 2,
            Self::Floating(_)
            | Self::DtypeIn(..)
            | Self::SameDtype(..)
            | Self::SameDtypeOrFloat32(..)
            | Self::NoAutocast(_) => 3,
            Self::Number(_) | Self::Integer(_) => 4,
            Self::Rank(..) | Self::NotEmpty(_) | Self::Contiguous(_) | Self::WithoutGradient(_) => {
                5
            }
            Self::ChannelWeight { .. } | Self::Sizes(..) => 6,
        }
    }

    fn code(&self, body: &FunctionModel<'_>) -> String {
        match self {
            Self::Tensor(id) => format!("isinstance({id}, torch.Tensor)"),
            Self::OnNpu(id) => format!("{id}.device.type == \"npu\""),
            Self::OffNpu(id) => format!("{id}.device.type != \"npu\""),
            Self::TorchSince(version) => format!("torch.__version__ >= \"{version}\""),
            Self::HasNpuOperator(name) => format!("hasattr(torch.ops.npu, \"{name}\")"),
            Self::NotExportingOnnx => "not torch.onnx.is_in_onnx_export()".to_owned(),
            Self::NotTracing => "not torch.jit.is_tracing()".to_owned(),
            Self::Floating(id) => format!("{id}.is_floating_point()"),
            Self::DtypeIn(id, dtypes) => match &dtypes[..] {
                [only] => format!("{id}.dtype == torch.{only}"),
                _ => format!(
                    "{id}.dtype in ({})",
                    dtypes
                        .iter()
                        .map(|dtype| format!("torch.{dtype}"))
                        .join(", ")
                ),
            },
            Self::SameDtype(first, second) => format!("{second}.dtype == {first}.dtype"),
            Self::SameDtypeOrFloat32(first, second) => {
                format!("{second}.dtype in ({first}.dtype, torch.float32)")
            }
            Self::NoAutocast(id) if body.platform.target == Target::Ascend => {
                format!("not torch.is_autocast_enabled({id}.device.type)")
            }
            Self::NoAutocast(_) => "not torch.is_autocast_enabled()".to_owned(),
            Self::Number(id) => format!("isinstance({id}, (int, float))"),
            Self::Integer(id) => format!("isinstance({id}, int)"),
            Self::Rank(id, ranks) => match (*ranks.start(), *ranks.end()) {
                (least, usize::MAX) => format!("{id}.dim() >= {least}"),
                (least, most) if least == most => format!("{id}.dim() == {least}"),
                (least, most) => format!("{least} <= {id}.dim() <= {most}"),
            },
            Self::NotEmpty(id) => format!("{id}.numel() > 0"),
            Self::Contiguous(id) => format!("{id}.is_contiguous()"),
            Self::WithoutGradient(id) => format!("not {id}.requires_grad"),
            Self::ChannelWeight { weight, x } => format!("{weight}.shape == {x}.shape[-1:]"),
            Self::Sizes(code, _) => code.clone(),
        }
    }
}

/// The clauses of a guard, as templates, in order. A test of an `optional` value passes where that is `None`.
pub(crate) fn guard_code(
    body: &FunctionModel<'_>,
    tests: &[Test],
    optional: &[ValueId],
) -> Vec<String> {
    let clause = |test: &Test| {
        let mut subjects = test.tensors();
        if let Test::Tensor(id) = test {
            subjects.push(*id);
        }
        let is_optional = |id: &&ValueId| optional.iter().any(|&other| body.flow.same(**id, other));
        let excuses: String = subjects
            .iter()
            .filter(is_optional)
            .map(|id| format!("{id} is None or "))
            .collect();
        if excuses.is_empty() {
            test.code(body)
        } else {
            format!("({excuses}{})", test.code(body))
        }
    };
    // Attention over one tensor compares its shape with itself.
    let is_idle = |test: &&Test| matches!(test, Test::Sizes(code, _) if code.split(" == ").collect_tuple().is_some_and(|(left, right)| left == right));
    tests
        .iter()
        .filter(|test| !is_idle(test))
        .sorted_by_key(|test| test.stage())
        .map(clause)
        .unique()
        .collect()
}

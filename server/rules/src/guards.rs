//! What a guard in fixed code can test. No test reads a tensor's elements, because that would make
//! the host wait for the device.

use std::ops::RangeInclusive;

use hotfuse_profile::DType;
use hotfuse_rewrite::code::{Build, Code, args, not, torch, tuple};
use hotfuse_semantic::flow::ValueId;
use hotfuse_syntax::ast::Comparison::{Equal, Greater, GreaterEqual, In, Is, NotEqual};
use itertools::Itertools;

use crate::function::FunctionModel;
use crate::platform::{Target, Version};

/// One test of a guard. A guard sorts its tests by [`Stage`].
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Test {
    /// The value is a tensor. This is false for a Python number, and for a proxy of `torch.fx`.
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
    /// The second tensor has either the dtype of the first tensor or float32.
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
    /// A comparison of sizes, and the tensors that it measures.
    Sizes(Code, Vec<ValueId>),
}

/// The order in which a guard makes its tests. Each stage may rely on the earlier stages. A size,
/// for example, can only be read once the rank is known.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    IsTensor,
    Device,
    Software,
    Dtype,
    IsNumber,
    Tensor,
    Sizes,
}

impl Test {
    /// The values that the test takes to be tensors.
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

    /// Whether TorchScript can compile the test.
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

    /// Whether the test is about the machine, and not about the call's arguments.
    pub(crate) fn is_about_the_platform(&self) -> bool {
        matches!(
            self,
            Self::OnNpu(_) | Self::TorchSince(_) | Self::HasNpuOperator(_)
        )
    }

    fn stage(&self) -> Stage {
        match self {
            Self::Tensor(_) => Stage::IsTensor,
            Self::OnNpu(_) | Self::OffNpu(_) => Stage::Device,
            Self::TorchSince(_)
            | Self::HasNpuOperator(_)
            | Self::NotExportingOnnx
            | Self::NotTracing => Stage::Software,
            Self::Floating(_)
            | Self::DtypeIn(..)
            | Self::SameDtype(..)
            | Self::SameDtypeOrFloat32(..)
            | Self::NoAutocast(_) => Stage::Dtype,
            Self::Number(_) | Self::Integer(_) => Stage::IsNumber,
            Self::Rank(..) | Self::NotEmpty(_) | Self::Contiguous(_) | Self::WithoutGradient(_) => {
                Stage::Tensor
            }
            Self::ChannelWeight { .. } | Self::Sizes(..) => Stage::Sizes,
        }
    }

    fn code(&self, model: &FunctionModel<'_>) -> Code {
        let is_instance =
            |id: ValueId, class: Code| Code::Builtin("isinstance").call(args![id, class]);
        let device = |id: ValueId| id.attribute("device").attribute("type");
        let dtype = |&dtype: &DType| Code::from(torch(dtype.into()));
        match *self {
            Self::Tensor(id) => is_instance(id, torch("Tensor").into()),
            Self::OnNpu(id) => device(id).equals("npu"),
            Self::OffNpu(id) => device(id).compare(NotEqual, "npu"),
            Self::TorchSince(version) => {
                torch("__version__").compare(GreaterEqual, Code::Str(version.to_string()))
            }
            Self::HasNpuOperator(name) => {
                Code::Builtin("hasattr").call(args![torch("ops.npu"), name])
            }
            Self::NotExportingOnnx => not(torch("onnx.is_in_onnx_export").call(args![])),
            Self::NotTracing => not(torch("jit.is_tracing").call(args![])),
            Self::Floating(id) => id.method("is_floating_point", args![]),
            Self::DtypeIn(id, ref dtypes) => match &dtypes[..] {
                [only] => id.dtype().equals(dtype(only)),
                _ => id
                    .dtype()
                    .compare(In, Code::Tuple(dtypes.iter().map(dtype).collect())),
            },
            Self::SameDtype(first, second) => second.dtype().equals(first.dtype()),
            Self::SameDtypeOrFloat32(first, second) => second
                .dtype()
                .compare(In, tuple![first.dtype(), torch("float32")]),
            Self::NoAutocast(id) if model.platform.target == Target::Ascend => {
                not(torch("is_autocast_enabled").call(args![device(id)]))
            }
            Self::NoAutocast(_) => not(torch("is_autocast_enabled").call(args![])),
            Self::Number(id) => {
                is_instance(id, tuple![Code::Builtin("int"), Code::Builtin("float")])
            }
            Self::Integer(id) => is_instance(id, Code::Builtin("int")),
            Self::Rank(id, ref ranks) => match (*ranks.start(), *ranks.end()) {
                (least, usize::MAX) => id.dim().compare(GreaterEqual, least),
                (least, most) if least == most => id.dim().equals(least),
                (least, most) => id.dim().between(least, most),
            },
            Self::NotEmpty(id) => id.method("numel", args![]).compare(Greater, 0),
            Self::Contiguous(id) => id.method("is_contiguous", args![]),
            Self::WithoutGradient(id) => not(id.attribute("requires_grad")),
            Self::ChannelWeight { weight, x } => weight.shape().equals(x.shape().at(-1..)),
            Self::Sizes(ref code, _) => code.clone(),
        }
    }

    /// The test as a clause of a guard. If the test reads a value in `optional`, the clause also
    /// passes when that value is `None`.
    fn clause(&self, model: &FunctionModel<'_>, optional: &[ValueId]) -> Code {
        let mut subjects = self.tensors();
        if let Self::Tensor(id) = self {
            subjects.push(*id);
        }
        subjects.retain(|&id| optional.iter().any(|&other| model.flow.same(id, other)));
        if subjects.is_empty() {
            return self.code(model);
        }
        let are_absent = subjects.into_iter().map(|id| id.compare(Is, Code::None));
        Code::Or(are_absent.chain([self.code(model)]).collect())
    }

    /// Whether the test compares something with itself, as attention over a single tensor would.
    fn is_trivial(&self) -> bool {
        let Self::Sizes(Code::Compare(left, rest), _) = self else {
            return false;
        };
        matches!(&rest[..], [(Equal, right)] if **left == *right)
    }
}

/// The clauses of a guard that makes these tests, in order and without repeats.
pub(crate) fn guard_code(
    model: &FunctionModel<'_>,
    tests: &[Test],
    optional: &[ValueId],
) -> Vec<Code> {
    let mut clauses = Vec::new();
    for test in tests.iter().sorted_by_key(|test| test.stage()) {
        let clause = test.clause(model, optional);
        if !test.is_trivial() && !clauses.contains(&clause) {
            clauses.push(clause);
        }
    }
    clauses
}

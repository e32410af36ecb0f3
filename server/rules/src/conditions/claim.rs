//! Conditions that only one rule has. The rule judges each claim, or leaves it to the user.

use std::fmt;

use hotfuse_semantic::flow::ValueId;

use crate::platform::Target;

/// The `Display` implementation below says in words what each claim is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Claim {
    /// Only the profile's shapes and dtypes made the rule match.
    AsProfiled,
    // Shapes
    CutInTheMiddle(ValueId),
    SameShape(ValueId, ValueId),
    SameShapeAndDtype(ValueId, ValueId),
    OneTargetPerRow {
        target: ValueId,
        logits: ValueId,
    },
    BroadcastsToProduct(ValueId),
    FullShapeBesideMask,
    SmallGroups {
        max_channels: i64,
    },
    AlignedScores(ValueId),
    RotaryShapes(ValueId),
    HeadsOfOneShape,
    SummedAxesMatch,
    ViewsSplitHeads,
    OneMaskForAllHeads(ValueId),
    FusedAttentionLayout,
    MaskFitsScores,
    MaskHasEveryRow,
    ScalarFactor(ValueId),
    // Dtypes
    Floating(ValueId),
    Boolean(ValueId),
    Complex64(ValueId),
    NpuDtype(ValueId),
    PromotesTo {
        narrow: ValueId,
        wide: ValueId,
    },
    Indices(ValueId),
    HasTheirDtype(ValueId),
    HasDtype(ValueId, ValueId),
    Float32(ValueId),
    DefaultEpsOfFloat32,
    EpsIsGiven,
    WholeBounds,
    NoFloat16Overflow,
    NotScriptedUnderAutocast,
    // Values
    NoHiddenRow,
    ScoresAboveFill,
    AlignedLengthsAndNoHiddenRow,
    NoTinyRow(ValueId),
    NoNegativeIndex {
        index: ValueId,
        tensor: ValueId,
    },
    ValidClasses,
    NoIgnoredLabel(ValueId),
    FiniteWhereHidden(ValueId),
    // Gradients and memory
    NoGradientsOrAutocast,
    WithoutGradient(ValueId),
    GradientsAreNotViewed,
    NotReliedOnAsView(ValueId),
    LogitsAreNotWatched,
    LogitsEnterNoFullGraph,
    FrozenHeadIsUnwritten,
    ResultStaysHere,
    HostTensorIsNoLeaf,
    PinnedAndUnwritten(ValueId),
    PiecesOnHost,
    // What a name stands for
    AlwaysSilu(ValueId),
    IsDropout(ValueId),
    IsMaskedFill(ValueId),
    IsMegatronSoftmax(ValueId),
    OwnMethod(ValueId),
    SteadyTest(ValueId),
    UnhookedNorm,
    ExactGeluIsWanted,
    // Mixtures of experts
    NamesExperts(ValueId),
    ExpertsForEachToken(ValueId),
    MapFitsTokens(ValueId),
    EvenRouting,
    AsWideAs(ValueId, ValueId),
    PlainExperts(ValueId),
    TreatsRowsAlone(ValueId),
    // Ports from CUDA
    WantedOnNpu,
    TorchsCudaMethod,
    // Optimizers
    FloatingParametersOnDevice,
    Momentum,
    OnlyOptimizerClears,
    GradientsAtFirstStep,
    FusedOptimizer(ValueId),
    HoldsTheseParameters,
    GradientsUnreadBetweenPasses,
    NoRivalFlag,
    WideParameters,
    // Compiled chains
    CanCompile(Target),
    WiderIntermediates,
    PlainActivation(ValueId),
    CallsKeepInputs,
    ComparisonsMayFlip,
    OneBackwardPass,
    GraphRetainedFromTheStart,
    // Graph breaks
    BranchesAreAlike,
    ScalarMayBeTensor,
    OutputMayBeLost,

    // Lifetimes of tensors
    GlobalIsUnread,
    TotalIsNotDifferentiated,
    ResultsAreNotDifferentiated,
    MayRunTwice,

    // Moving averages
    DistinctTensors,
    WideAverages,
    AveragesAreUnshared,
    // Whole modules, and what they keep
    OutputUnwritten,
    AnyImageLayout,
    SteadyDefaults,
    // The run
    OtherRandomNumbers,
    CopyPays,
    FasterStep,
    NoFragmentation,
    PrebuiltKernels,
    MapStyleDataset,
    PlainDataset,
    SafeToFork,
    DumpEndsThere,
    ScriptShouldStop,
}

/// A clause that completes "check that ...".
impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AsProfiled => {
                write!(
                    f,
                    "its tensors always have the ranks and dtypes that the profile saw"
                )
            }
            Self::CanCompile(target) => {
                let tool = match target {
                    Target::Ascend => "triton-ascend",
                    Target::Cuda => "Triton",
                    Target::Cpu => "a C++ compiler",
                };
                write!(f, "every machine that runs this code has {tool}")
            }
            Self::WiderIntermediates => {
                write!(f, "half-precision steps may be computed in float32")
            }
            Self::PlainActivation(layer) => write!(
                f,
                "`{layer}` has no hook, draws no random numbers and does not work in place"
            ),
            Self::CallsKeepInputs => write!(
                f,
                "the calls in the chain, which now run first, change none of its inputs in place"
            ),
            Self::ComparisonsMayFlip => write!(
                f,
                "a comparison in the chain may go either way where its sides are nearly equal"
            ),
            Self::OneBackwardPass => write!(f, "all of its results take part in one backward pass"),
            Self::GraphRetainedFromTheStart => write!(
                f,
                "its first backward pass retains the graph if a later one does"
            ),
            Self::BranchesAreAlike => write!(
                f,
                "both branches always give finite tensors of one shape and dtype"
            ),
            Self::ScalarMayBeTensor => write!(
                f,
                "the tensor has no dimensions, and is on the device of what it is combined with"
            ),
            Self::OutputMayBeLost => write!(f, "compiled runs can do without this output"),
            Self::GlobalIsUnread => write!(f, "no other file or cell reads this global variable"),
            Self::TotalIsNotDifferentiated => write!(f, "nothing differentiates the total"),
            Self::ResultsAreNotDifferentiated => {
                write!(f, "nothing differentiates what the loop computes")
            }
            Self::MayRunTwice => write!(
                f,
                "running it twice does no harm, also in its hooks, and nothing overwrites its inputs"
            ),
            Self::CutInTheMiddle(whole) => write!(f, "`{whole}` is cut in the middle"),
            Self::SameShape(a, b) => write!(f, "`{a}` and `{b}` have the same shape"),
            Self::SameShapeAndDtype(a, b) => {
                write!(f, "`{a}` and `{b}` have the same shape and dtype")
            }
            Self::OneTargetPerRow { target, logits } => {
                write!(
                    f,
                    "`{target}` has one int64 class for each row of `{logits}`"
                )
            }
            Self::BroadcastsToProduct(addend) => write!(f, "`{addend}` broadcasts to the product"),
            Self::FullShapeBesideMask => write!(f, "another argument has the full shape"),
            Self::SmallGroups { max_channels } => {
                write!(f, "a group has at most {max_channels} channels")
            }
            Self::AlignedScores(x) => {
                write!(
                    f,
                    "`{x}` has 4 dimensions, the last two being multiples of 32 up to 4096"
                )
            }
            Self::RotaryShapes(x) => write!(
                f,
                "`{x}` and the tables have shapes that the operator takes"
            ),
            Self::HeadsOfOneShape => {
                write!(
                    f,
                    "the key and the value have one shape, with the query's batch and heads"
                )
            }
            Self::SummedAxesMatch => write!(f, "no einsum broadcasts the axis that it sums over"),
            Self::ViewsSplitHeads => write!(
                f,
                "the views of the scores only part the batch from the heads"
            ),
            Self::OneMaskForAllHeads(mask) => write!(
                f,
                "`{mask}` has 4 dimensions, and is the same for all heads"
            ),
            Self::FusedAttentionLayout => {
                write!(f, "the inputs are batch, heads, positions and width")
            }
            Self::MaskFitsScores => {
                write!(
                    f,
                    "the mask has at least two dimensions, and is no larger than the scores"
                )
            }
            Self::MaskHasEveryRow => write!(
                f,
                "the mask has 2 or 4 dimensions, and a row for each query"
            ),
            Self::ScalarFactor(factor) => write!(f, "`{factor}` is a tensor without dimensions"),
            Self::Floating(id) => write!(f, "`{id}` is a floating tensor"),
            Self::Boolean(id) => write!(f, "`{id}` is a boolean tensor"),
            Self::Indices(id) => write!(f, "`{id}` is a tensor of integers"),
            Self::HasTheirDtype(weight) => write!(f, "`{weight}` has their dtype"),
            Self::HasDtype(tensor, dtype) => write!(f, "the dtype of `{tensor}` is `{dtype}`"),
            Self::Float32(tensor) => write!(f, "`{tensor}` is float32"),
            Self::DefaultEpsOfFloat32 => write!(f, "your torch's default eps is that of float32"),
            Self::EpsIsGiven => write!(f, "its eps is not `None`"),
            Self::WholeBounds => write!(f, "its bounds are integers"),
            Self::NoFloat16Overflow => write!(f, "the sum cannot overflow float16"),
            Self::NotScriptedUnderAutocast => {
                write!(f, "TorchScript does not run it under autocast")
            }
            Self::ScoresAboveFill => {
                write!(f, "every score is far above the number that hides one")
            }
            Self::NoHiddenRow => write!(f, "no row is hidden whole"),
            Self::AlignedLengthsAndNoHiddenRow => {
                write!(
                    f,
                    "every length that it runs with is such a multiple, and no row is hidden whole"
                )
            }
            Self::NoTinyRow(x) => write!(f, "no row of `{x}` has a norm near zero"),
            Self::NoNegativeIndex { index, tensor } => {
                write!(
                    f,
                    "`{index}` holds no negative number, and is on the device of `{tensor}`"
                )
            }
            Self::ValidClasses => write!(f, "every index is a valid class"),
            Self::NoIgnoredLabel(target) => {
                write!(f, "`{target}` never holds -100, and autocast is off")
            }
            Self::FiniteWhereHidden(x) => write!(
                f,
                "what is selected from has the shape of `{x}`, and gives finite values where it is hidden"
            ),
            Self::NoGradientsOrAutocast => {
                write!(f, "nothing needs its gradients, and autocast is off")
            }
            Self::WithoutGradient(id) => write!(f, "`{id}` needs no gradient"),
            Self::GradientsAreNotViewed => {
                write!(f, "no custom backward pass calls `.view` on its gradients")
            }
            Self::NotReliedOnAsView(x) => write!(f, "nothing relies on its being a view of `{x}`"),
            Self::LogitsAreNotWatched => {
                write!(f, "nothing asks for the gradient of the logits themselves")
            }
            Self::LogitsEnterNoFullGraph => {
                write!(
                    f,
                    "eager code passes the logits to nothing compiled with `fullgraph`"
                )
            }
            Self::FrozenHeadIsUnwritten => {
                write!(
                    f,
                    "nothing overwrites a frozen head before its logits are read"
                )
            }
            Self::ResultStaysHere => write!(f, "nothing relies on the result being a copy"),
            Self::HostTensorIsNoLeaf => {
                write!(f, "nothing relies on the host's tensor being the leaf")
            }
            Self::PinnedAndUnwritten(tensor) => {
                write!(
                    f,
                    "`{tensor}` is a tensor in pinned memory, and is not written to afterwards"
                )
            }
            Self::PiecesOnHost => write!(f, "all the pieces start on the host"),
            Self::AlwaysSilu(callee) => {
                write!(
                    f,
                    "`{callee}` is SiLU in every configuration, as it was in the profile"
                )
            }
            Self::IsDropout(layer) => write!(f, "`{layer}` is an `nn.Dropout`"),
            Self::IsMaskedFill(function) => write!(
                f,
                "`{function}` only hides the scores where its boolean mask is true, and nothing reads scores that it overwrites"
            ),
            Self::IsMegatronSoftmax(layer) => write!(
                f,
                "`{layer}` only scales the scores and hides those where its boolean mask is true, and has no window or causal mask of its own"
            ),
            Self::OwnMethod(method) => write!(f, "nothing replaces `{method}` on an instance"),
            Self::SteadyTest(test) => {
                write!(f, "`{test}` does not change while the function runs")
            }
            Self::UnhookedNorm => write!(f, "no hook is on the norm, as FSDP may put one"),
            Self::ExactGeluIsWanted => {
                write!(
                    f,
                    "you want the exact GELU, where an NPU's `F.gelu` computes the tanh form"
                )
            }
            Self::FloatingParametersOnDevice => {
                write!(
                    f,
                    "the parameters are floating, and on their device before this line"
                )
            }
            Self::Complex64(id) => write!(f, "`{id}` is complex64"),
            Self::NpuDtype(id) => write!(f, "`{id}` is float32 or of half precision"),
            Self::PromotesTo { narrow, wide } => write!(
                f,
                "the tables have one dtype, `{narrow}` is float32 or of half precision, and \
                 `{wide}` has its dtype or float32"
            ),
            Self::NamesExperts(indices) => write!(f, "every number in `{indices}` names an expert"),
            Self::ExpertsForEachToken(experts) => write!(
                f,
                "`{experts}` is a vector that lists up to 512 experts for each token"
            ),
            Self::MapFitsTokens(tokens) => write!(
                f,
                "the map has a row for each of `{tokens}`, at most 512 experts, and some choice"
            ),
            Self::EvenRouting => write!(
                f,
                "every token goes to the same number of experts, so that none is dropped"
            ),
            Self::AsWideAs(rows, total) => write!(f, "`{rows}` fills the width of `{total}`"),
            Self::PlainExperts(modules) => write!(
                f,
                "no layer of `{modules}` has a hook or an adapter or is sharded, that their \
                 activations hold no state, and that an idle expert may get a gradient of zeros"
            ),
            Self::TreatsRowsAlone(callee) => {
                write!(
                    f,
                    "`{callee}` treats each row alone, and draws no random numbers"
                )
            }
            Self::WantedOnNpu => write!(
                f,
                "what this turns on for CUDA should run on an NPU too; other machines are not affected"
            ),
            Self::TorchsCudaMethod => write!(f, "this `cuda` is torch's own method"),
            Self::Momentum => write!(f, "every parameter group has momentum"),
            Self::OnlyOptimizerClears => {
                write!(
                    f,
                    "only `optimizer.zero_grad()` clears gradients, in any file"
                )
            }
            Self::GradientsAtFirstStep => {
                write!(
                    f,
                    "every parameter has a gradient at the first step, and is not moved afterwards"
                )
            }
            Self::FusedOptimizer(optimizer) => {
                write!(
                    f,
                    "`{optimizer}` is one of `torch_npu.optim`'s fused classes"
                )
            }
            Self::HoldsTheseParameters => write!(f, "the optimizer holds exactly these parameters"),
            Self::GradientsUnreadBetweenPasses => {
                write!(f, "nothing reads the gradients before the last pass")
            }
            Self::NoRivalFlag => {
                write!(
                    f,
                    "the `**` argument sets neither `foreach` nor `differentiable`"
                )
            }
            Self::WideParameters => write!(f, "the parameters are in float32 or float64"),
            Self::DistinctTensors => {
                write!(
                    f,
                    "no average occurs twice, as tied weights do in a state dict"
                )
            }
            Self::WideAverages => write!(f, "the averages are in float32 or float64"),
            Self::AveragesAreUnshared => {
                write!(
                    f,
                    "no other tensor shares an average's memory, or needs its old values"
                )
            }
            Self::OutputUnwritten => write!(
                f,
                "nothing changes its result in place before the backward pass"
            ),
            Self::AnyImageLayout => {
                write!(
                    f,
                    "no `.view` or dropout relies on the strides of its images and weights"
                )
            }
            Self::SteadyDefaults => write!(
                f,
                "neither autocast nor torch's default dtype or device changes the table between calls"
            ),
            Self::PlainDataset => {
                write!(
                    f,
                    "loading a batch draws no random numbers, and changes no state"
                )
            }
            Self::OtherRandomNumbers => write!(f, "you can accept other random numbers"),
            Self::CopyPays => write!(
                f,
                "the copy that `cat` makes does not cost more than the fusion saves"
            ),
            Self::FasterStep => write!(f, "a step is faster for it"),
            Self::NoFragmentation => write!(f, "it is not hiding fragmentation"),
            Self::PrebuiltKernels => {
                write!(f, "every operator has a prebuilt kernel for this chip")
            }
            Self::MapStyleDataset => {
                write!(
                    f,
                    "the data set is not an iterable one, and makes no tensors on the device"
                )
            }
            Self::SafeToFork => {
                write!(
                    f,
                    "workers are forked, or this runs under `if __name__ == \"__main__\"`"
                )
            }
            Self::DumpEndsThere => write!(f, "the dump should end where the fix ends it"),
            Self::ScriptShouldStop => write!(f, "the script should stop then"),
        }
    }
}

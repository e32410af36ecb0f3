//! The ways of running a model that some fused operators cannot follow, and how source code asks
//! for each.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Mode {
    Autocast,
    /// `create_graph=True`, a Hessian, or meta-learning.
    SecondDerivative,
    /// `retain_graph=True`, for another backward pass through the same graph.
    RetainedGraph,
    /// Forward-mode derivatives, and the transforms of `torch.func`.
    Transform,
    /// Forward-mode derivatives alone.
    ForwardDerivative,
    /// A custom backward pass calls `.view`, and so relies on the strides of gradients.
    ViewedGradients,
    Compilation,
    OnnxExport,
    /// `torch.export`.
    Export,
    /// `torch.jit.trace`.
    Trace,
    /// `torch.jit.script`.
    Script,
    /// `torch.fx`, which runs the code on proxies.
    SymbolicTrace,
    /// Any use of complex tensors.
    Complex,
    ComplexParameters,
    SparseGradients,
    /// A `GradScaler`, made by the project or by a library for it.
    Scaler,
    /// Lightning's own gradient clipping.
    TrainerClipping,
    /// A library runs the training loop, and clears gradients or moves parameters as it likes.
    Framework,
    /// A library gathers each module's parameters in hooks.
    Sharding,
    /// `nn.DataParallel`, which runs copies of a model in threads.
    Replication,
    /// A library hooks or replaces submodules of its own choice.
    Instrumentation,
    /// Layers are made to work in place by `partial`, or after they are built.
    HiddenWrites,
    /// A class has a `__torch_function__`, and so sees which of torch's functions are called.
    Interception,
    /// Gradients are set to `None`, or cleared through the model.
    DroppedGradients,
    BFloat16,
    /// The project imports torch_npu, even if only on machines where torch_npu is installed.
    Npu,
    /// The project uses a class of `torch_npu.optim`.
    NpuOptimizer,
    IterableDataset,
    CrossEntropy,
    /// The source contains `-100`, the label that a cross entropy skips by default.
    IgnoredLabels,
    /// The project imports `transfer_to_npu`, which redirects most uses of CUDA to the NPU.
    TransferToNpu,
    /// A class defines a method `cuda`, which may do more than `to` does.
    OwnCudaMethod,
}

/// The modes that using an import stands for. A path also covers everything beneath it.
const PATHS: &[(&str, &[Mode])] = &[
    ("accelerate", &[Mode::Autocast, Mode::Framework]),
    ("accelerate.dispatch_model", &[Mode::Sharding]),
    ("apex.amp", &[Mode::Autocast, Mode::Scaler]),
    ("backpack", &[Mode::Instrumentation, Mode::SecondDerivative]),
    ("captum", &[Mode::Instrumentation]),
    (
        "colossalai",
        &[Mode::Autocast, Mode::Framework, Mode::Sharding],
    ),
    ("coremltools", &[Mode::Trace]),
    (
        "deepspeed",
        &[Mode::Autocast, Mode::Framework, Mode::Sharding],
    ),
    ("deepxde", &[Mode::SecondDerivative]),
    ("fairscale", &[Mode::Framework, Mode::Sharding]),
    ("functorch", &[Mode::Transform]),
    ("fvcore.nn", &[Mode::Trace]),
    ("higher", &[Mode::SecondDerivative]),
    ("learn2learn", &[Mode::SecondDerivative]),
    ("lightning", &[Mode::Autocast, Mode::Framework]),
    ("nnsight", &[Mode::Instrumentation]),
    ("opacus", &[Mode::Instrumentation, Mode::Transform]),
    ("optimum.exporters", &[Mode::OnnxExport]),
    ("pyhessian", &[Mode::SecondDerivative]),
    ("pytorch_grad_cam", &[Mode::Instrumentation]),
    ("pytorch_lightning", &[Mode::Autocast, Mode::Framework]),
    ("timm.utils.NativeScaler", &[Mode::Scaler]),
    (
        "torch.ao.quantization",
        &[Mode::Instrumentation, Mode::SymbolicTrace],
    ),
    (
        "torch.autograd.forward_ad",
        &[Mode::Transform, Mode::ForwardDerivative],
    ),
    (
        "torch.autograd.functional",
        &[Mode::SecondDerivative, Mode::Transform],
    ),
    ("torch.autograd.gradgradcheck", &[Mode::SecondDerivative]),
    ("torch.bfloat16", &[Mode::BFloat16]),
    ("torch.cdouble", &[Mode::Complex]),
    ("torch.cfloat", &[Mode::Complex]),
    ("torch.chalf", &[Mode::Complex]),
    ("torch.compile", &[Mode::Compilation]),
    ("torch.complex", &[Mode::Complex]),
    ("torch.complex128", &[Mode::Complex]),
    ("torch.complex32", &[Mode::Complex]),
    ("torch.complex64", &[Mode::Complex]),
    ("torch.distributed._composable", &[Mode::Sharding]),
    ("torch.distributed.fsdp", &[Mode::Sharding]),
    ("torch.export", &[Mode::Export]),
    ("torch.fft", &[Mode::Complex]),
    ("torch.func", &[Mode::Transform]),
    ("torch.func.hessian", &[Mode::ForwardDerivative]),
    ("torch.func.jacfwd", &[Mode::ForwardDerivative]),
    ("torch.func.jvp", &[Mode::ForwardDerivative]),
    ("torch.func.linearize", &[Mode::ForwardDerivative]),
    ("torch.fx", &[Mode::SymbolicTrace]),
    ("torch.jit.script", &[Mode::Script]),
    ("torch.jit.trace", &[Mode::Trace]),
    ("torch.jit.trace_module", &[Mode::Trace]),
    ("torch.nn.CrossEntropyLoss", &[Mode::CrossEntropy]),
    ("torch.nn.DataParallel", &[Mode::Replication]),
    ("torch.nn.functional.cross_entropy", &[Mode::CrossEntropy]),
    (
        "torch.nn.modules.module.register_module_backward_hook",
        &[Mode::Instrumentation],
    ),
    (
        "torch.nn.modules.module.register_module_forward_hook",
        &[Mode::Instrumentation],
    ),
    (
        "torch.nn.modules.module.register_module_forward_pre_hook",
        &[Mode::Instrumentation],
    ),
    (
        "torch.nn.modules.module.register_module_full_backward_hook",
        &[Mode::Instrumentation],
    ),
    (
        "torch.nn.modules.module.register_module_full_backward_pre_hook",
        &[Mode::Instrumentation],
    ),
    ("torch.nn.parallel.DataParallel", &[Mode::Replication]),
    ("torch.onnx.dynamo_export", &[Mode::OnnxExport]),
    ("torch.onnx.export", &[Mode::OnnxExport]),
    ("torch.onnx.utils", &[Mode::OnnxExport]),
    ("torch.polar", &[Mode::Complex]),
    (
        "torch.quantization",
        &[Mode::Instrumentation, Mode::SymbolicTrace],
    ),
    ("torch.utils.data.IterableDataset", &[Mode::IterableDataset]),
    ("torch.view_as_complex", &[Mode::Complex]),
    ("torch.vmap", &[Mode::Transform]),
    ("torch_npu.optim", &[Mode::NpuOptimizer]),
    ("torchopt", &[Mode::SecondDerivative]),
    (
        "torchvision.models.feature_extraction",
        &[Mode::Instrumentation, Mode::SymbolicTrace],
    ),
];

impl Mode {
    /// The modes that a file asks for by naming an imported path, such as `torch.func.jvp`.
    pub(crate) fn of_path(path: &str) -> impl Iterator<Item = Self> {
        let is_beneath = move |prefix: &str| {
            path.strip_prefix(prefix)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let listed = PATHS
            .iter()
            .filter(move |(prefix, _)| is_beneath(prefix))
            .flat_map(|(_, modes)| *modes);
        // The following names exist under many paths: `torch.amp`, `torch.cuda.amp`,
        // `torch_npu.npu.amp`.
        let by_name: &[Self] = match path.rsplit('.').next() {
            Some("autocast") => &[Self::Autocast],
            Some("GradScaler" | "ShardedGradScaler") => &[Self::Scaler],
            Some("Trainer" | "Seq2SeqTrainer" | "SFTTrainer") => &[Self::Autocast, Self::Framework],
            _ => &[],
        };
        listed.chain(by_name).copied()
    }

    /// The modes that a star import from `module` may bring in, under names that the file does not
    /// show.
    pub(crate) fn beneath(module: &str) -> impl Iterator<Item = Self> {
        let is_member = move |path: &str| {
            module != "torch"
                && path
                    .rsplit_once('.')
                    .is_some_and(|(parent, _)| parent == module)
        };
        let members = PATHS
            .iter()
            .filter(move |(path, _)| is_member(path))
            .flat_map(|(_, modes)| *modes);
        Self::of_path(module).chain(members.copied())
    }

    pub(crate) fn of_method(name: &str) -> &'static [Self] {
        match name {
            "to_onnx" => &[Self::OnnxExport],
            "to_torchscript" => &[Self::Script, Self::Trace],
            "bfloat16" => &[Self::BFloat16],
            "cfloat" | "cdouble" => &[Self::Complex],
            _ => &[],
        }
    }

    /// The mode that a keyword argument asks for. `text` is the argument's value, if the value is a
    /// string literal.
    pub(crate) fn of_keyword(keyword: &str, text: Option<&str>) -> Option<Self> {
        Some(match (keyword, text) {
            ("create_graph", _) => Self::SecondDerivative,
            ("retain_graph", _) => Self::RetainedGraph,
            ("check_forward_ad", _) => Self::Transform,
            ("gradient_clip_val", _) => Self::TrainerClipping,
            ("sparse" | "sparse_grad", _) => Self::SparseGradients,
            ("set_to_none" | "gradient_as_bucket_view", _) => Self::DroppedGradients,
            ("ignore_index", _) => Self::IgnoredLabels,
            ("bf16", _)
            | ("mixed_precision" | "precision", Some("bf16" | "bf16-mixed" | "bf16-true")) => {
                Self::BFloat16
            }
            ("mixed_precision", Some("no")) => return None,
            ("fp16" | "mixed_precision", _) | ("precision", Some("16" | "16-mixed")) => {
                Self::Scaler
            }
            _ => return None,
        })
    }

    /// Describes the mode in words that complete the sentence "the project ...".
    pub fn description(self) -> &'static str {
        match self {
            Self::Autocast => "runs under autocast",
            Self::SecondDerivative => "takes a second derivative",
            Self::RetainedGraph => "keeps a graph for another backward pass",
            Self::Transform => "uses `torch.func` or forward-mode derivatives",
            Self::ForwardDerivative => "takes forward-mode derivatives",
            Self::ViewedGradients => "calls `.view` in a backward pass",
            Self::Compilation => "uses `torch.compile`",
            Self::OnnxExport => "exports to ONNX",
            Self::Export => "uses `torch.export`",
            Self::Trace => "uses `torch.jit.trace`",
            Self::Script => "uses `torch.jit.script`",
            Self::SymbolicTrace => "traces with `torch.fx`",
            Self::Complex => "uses complex tensors",
            Self::ComplexParameters => "has complex parameters",
            Self::SparseGradients => "has sparse gradients",
            Self::Scaler => "scales its gradients with a `GradScaler`",
            Self::TrainerClipping => "lets its trainer clip gradients",
            Self::Framework => "leaves its training loop to a library",
            Self::Sharding => "shards or offloads its parameters",
            Self::Replication => "uses `nn.DataParallel`",
            Self::Instrumentation => "hooks or replaces submodules wholesale",
            Self::DroppedGradients => {
                "clears gradients by other means than its optimizer's `zero_grad()`"
            }
            Self::HiddenWrites => "makes layers work in place",
            Self::Interception => "intercepts torch's functions",
            Self::BFloat16 => "uses bfloat16",
            Self::Npu => "may run on an NPU",
            Self::NpuOptimizer => "uses one of torch_npu's fused optimizers",
            Self::IterableDataset => "has an `IterableDataset`",
            Self::CrossEntropy => "computes a cross entropy",
            Self::IgnoredLabels => "has labels that its loss ignores",
            Self::TransferToNpu => "imports `transfer_to_npu`",
            Self::OwnCudaMethod => "defines a method `cuda`",
        }
    }
}

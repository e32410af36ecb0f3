//! What we know of torch's API.

use std::sync::LazyLock;

use foldhash::HashSet;

pub(super) use hotfuse_syntax::lists;

pub(super) fn is_dtype(path: &str) -> bool {
    const DTYPES: &str = "float16 half bfloat16 float32 float float64 double int8 uint8 int16 short int32 int int64 long bool";
    path.strip_prefix("torch.")
        .is_some_and(|name| lists(DTYPES, name))
}

/// Whether a method of this name most likely belongs to a tensor, and returns one.
pub fn is_tensor_method(name: &str) -> bool {
    const METHODS: &str = "abs add addcdiv addcmul addmm all amax amin any argmax argmin argsort as_strided baddbmm \
        bfloat16 bmm bool ceil clamp clamp_max clamp_min clip clone contiguous cos cpu cuda cumprod cumsum detach div \
        double eq erf exp expand expand_as fill flatten flip float floor gather ge gt half index_add index_copy \
        index_fill index_put index_select int le lerp log log1p log_softmax logical_and logical_not logical_or \
        logsumexp long lt masked_fill masked_scatter masked_select matmul max mean min mm movedim mul narrow ne neg \
        new_empty new_full new_ones new_tensor new_zeros nonzero norm npu permute pow prod reciprocal relu repeat \
        repeat_interleave reshape reshape_as roll round rsqrt scatter scatter_add sigmoid sign sin softmax sqrt square \
        squeeze std sub sum swapaxes t tanh tile to transpose tril triu type type_as unflatten unfold unsqueeze var \
        view view_as where zero";
    static SET: LazyLock<HashSet<&str>> = LazyLock::new(|| METHODS.split(' ').collect());
    SET.contains(name.strip_suffix('_').unwrap_or(name))
}

/// Methods of a tensor that change nothing, and return something else.
pub(super) fn is_query_method(name: &str) -> bool {
    lists("chunk dim item numel size split topk unbind", name)
}

/// Methods that NumPy's arrays or Python's own types have too.
pub(super) fn is_common_method(name: &str) -> bool {
    lists(
        "clip flatten max mean repeat reshape size split squeeze std sum swapaxes transpose var view",
        name,
    )
}

/// Classes of `torch.nn` whose call returns one tensor.
pub(super) fn is_plain_layer(class: &str) -> bool {
    const LAYERS: &str =
        "Dropout Embedding GELU GroupNorm LayerNorm Linear ReLU SiLU Sigmoid Softmax Tanh";
    lists(LAYERS, class)
        || class.ends_with('d')
            && ["BatchNorm", "Conv"]
                .iter()
                .any(|stem| class.starts_with(stem))
}

/// Functions of `torch` that return something other than one tensor.
pub(super) fn returns_no_tensor(path: &str) -> bool {
    const FUNCTIONS: &str = "Size autocast broadcast_shapes broadcast_tensors chunk compile device enable_grad finfo iinfo \
        inference_mode manual_seed meshgrid no_grad numel sort split tensor_split topk unbind";
    const PACKAGES: &str =
        "_C _dynamo amp autograd backends compiler cuda distributed fx jit npu onnx optim utils";
    let name = path.split('.').nth(1).unwrap_or_default();
    lists(FUNCTIONS, name)
        || lists(PACKAGES, name)
        || ["is_", "get_", "set_", "_assert", "_check"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
}

/// Whether calling this leaves its arguments, and torch's modes, as they were.
pub(super) fn is_pure_function(path: &str) -> bool {
    const BUILTINS: &str =
        "abs bool float hasattr int isinstance len max min print range round str tuple";
    match path.rsplit_once('.') {
        Some(("builtins", name)) => lists(BUILTINS, name),
        Some(("math", _) | ("numpy", "sqrt") | ("einops", "rearrange" | "repeat")) => true,
        Some(("torch.nn", class)) => super::layers::is_made_purely(class),
        Some(("torch_npu", name)) => {
            name.starts_with("npu_") && !name.ends_with('_') && !name.contains("attention")
        }
        Some(("torch" | "torch.nn.functional" | "torch.linalg", name)) => {
            !name.ends_with('_')
                && (!returns_no_tensor(path) || matches!(name, "finfo" | "chunk" | "split"))
        }
        _ => false,
    }
}

/// Whether a further argument can make this function change a tensor: `inplace`, or running statistics.
pub(super) fn may_write(path: &str) -> bool {
    const FUNCTIONS: &str = "batch_norm celu elu embedding embedding_bag hardsigmoid hardswish hardtanh instance_norm \
        leaky_relu mish relu relu6 rrelu selu silu threshold";
    let name = path.rsplit('.').next().unwrap_or(path);
    lists(FUNCTIONS, name) || name.contains("dropout")
}

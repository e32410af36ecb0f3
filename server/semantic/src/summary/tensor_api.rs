//! What torch's functions and methods do with their input's memory and with its last bits.

/// How the result of a torch function relates to its first argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TensorOperation {
    /// A Python number, a size or a truth value.
    Query,
    /// It may share the input's memory, in the same order.
    View,
    /// `.view`, which fails unless the strides allow it.
    StrictView,
    /// It shares the input's memory, in another order or with gaps.
    Reordering,
    Contiguous,
    Elementwise,
    /// A new tensor whose axes lie in memory as the input's do: a convolution's, a pooling's.
    KeepsLayout,
    /// It draws random numbers in the order of the input's memory, or hands that memory out.
    FollowsMemory,
    /// A new tensor that holds the input's values, or some of them.
    Gathering,
    /// A last-bit difference in the input, or an overflow that no longer happens, can change the result by a whole step.
    Rounding,
    /// It sums many elements, so that the last bits of each are lost.
    Mixing,
}

impl TensorOperation {
    /// By the name of a function or a method, without the underscore of its in-place form.
    pub fn of(name: &str) -> Option<Self> {
        Some(match name {
            "dim" | "element_size" | "is_contiguous" | "is_floating_point" | "ndimension"
            | "numel" | "size" => Self::Query,
            "as_tensor" | "atleast_1d" | "atleast_2d" | "atleast_3d" | "bfloat16" | "cpu"
            | "cuda" | "detach" | "double" | "flatten" | "float" | "half" | "npu" | "numpy"
            | "ravel" | "reshape" | "reshape_as" | "squeeze" | "to" | "type" | "type_as"
            | "unflatten" | "unsqueeze" | "view_as_real" => Self::View,
            "bernoulli" | "data_ptr" | "frombuffer" | "rand_like" | "randint_like"
            | "randn_like" | "rrelu" | "storage" | "untyped_storage" => Self::FollowsMemory,
            _ if name.contains("dropout") => Self::FollowsMemory,
            "batch_norm" | "celu" | "group_norm" | "instance_norm" | "interpolate"
            | "logsigmoid" | "pixel_shuffle" | "pixel_unshuffle" | "prelu" | "softsign"
            | "threshold" => Self::KeepsLayout,
            _ if is_spatial(name) || name.ends_with("_like") => Self::KeepsLayout,
            "as_strided" | "stride" | "view" | "view_as" | "view_as_complex" => Self::StrictView,
            "broadcast_to" | "chunk" | "diagonal" | "hsplit" | "vsplit" | "expand"
            | "expand_as" | "moveaxis" | "movedim" | "narrow" | "permute" | "rearrange"
            | "select" | "split" | "swapaxes" | "swapdims" | "t" | "tensor_split" | "transpose"
            | "unbind" | "unfold" => Self::Reordering,
            "contiguous" => Self::Contiguous,
            "abs" | "add" | "addcdiv" | "addcmul" | "clamp" | "clamp_max" | "clamp_min"
            | "clip" | "clone" | "cos" | "div" | "elu" | "erf" | "exp" | "expm1" | "gelu"
            | "hardsigmoid" | "hardswish" | "hardtanh" | "leaky_relu" | "lerp" | "log"
            | "log10" | "log1p" | "log2" | "masked_fill" | "maximum" | "minimum" | "mish"
            | "mul" | "neg" | "pow" | "reciprocal" | "relu" | "relu6" | "rsqrt" | "selu"
            | "sigmoid" | "silu" | "sin" | "softplus" | "sqrt" | "square" | "sub" | "tanh"
            | "where" => Self::Elementwise,
            "amax" | "amin" | "cat" | "concat" | "cumsum" | "flip" | "gather" | "index_select"
            | "item" | "log_softmax" | "masked_select" | "normalize" | "pad" | "repeat"
            | "repeat_interleave" | "roll" | "softmax" | "stack" | "tile" | "tolist" | "tril"
            | "triu" => Self::Gathering,
            "argmax" | "argmin" | "argsort" | "bool" | "bucketize" | "byte" | "ceil" | "char"
            | "count_nonzero" | "digitize" | "eq" | "equal" | "fix" | "floor" | "floor_divide"
            | "fmod" | "frac" | "ge" | "greater" | "greater_equal" | "gt" | "heaviside"
            | "histc" | "int" | "isfinite" | "isinf" | "isnan" | "isneginf" | "isposinf"
            | "nan_to_num" | "nanmean" | "nansum" | "kthvalue" | "le" | "less" | "less_equal"
            | "long" | "lt" | "max" | "median" | "min" | "ne" | "nonzero" | "not_equal"
            | "remainder" | "round" | "searchsorted" | "sgn" | "short" | "sign" | "signbit"
            | "sort" | "topk" | "trunc" | "unique" => Self::Rounding,
            "bmm" | "matmul" | "mean" | "mm" | "new_empty" | "new_full" | "new_ones"
            | "new_tensor" | "new_zeros" | "std" | "sum" | "var" => Self::Mixing,
            _ => return None,
        })
    }
}

/// `conv2d`, `max_pool1d` or `Conv3d`.
pub(crate) fn is_spatial(name: &str) -> bool {
    ["1d", "2d", "3d"]
        .iter()
        .any(|suffix| name.ends_with(suffix))
}

/// The position of the `inplace` parameter, for a function of `torch.nn.functional` that has one.
pub(super) fn in_place_flag(name: &str) -> Option<usize> {
    match name {
        "hardsigmoid" | "hardswish" | "mish" | "relu" | "relu6" | "selu" | "silu" => Some(1),
        "celu" | "elu" | "leaky_relu" => Some(2),
        "hardtanh" | "threshold" => Some(3),
        "rrelu" => Some(4),
        _ if name.contains("dropout") => Some(3),
        _ => None,
    }
}

/// Whether `path` names a dtype that holds no fractions, so that a cast to it rounds.
pub fn is_whole_dtype(path: &str) -> bool {
    let name = path.rsplit('.').next().unwrap_or(path);
    matches!(
        name,
        "bool" | "long" | "short" | "BoolTensor" | "ByteTensor" | "IntTensor" | "LongTensor"
    ) || name
        .trim_start_matches('u')
        .strip_prefix("int")
        .is_some_and(|bits| bits.chars().all(|digit| digit.is_ascii_digit()))
}

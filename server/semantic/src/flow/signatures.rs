//! The torch functions and methods that become an [`Op::Torch`](super::Op::Torch), or arithmetic.

use std::sync::LazyLock;

use foldhash::HashMap;

/// `name: parameters`, in positional order. `*` marks one that takes the remaining arguments.
#[rustfmt::skip]
const SIGNATURES: &[&str] = &[
    // Arithmetic
    "add: input other", "sub: input other", "mul: input other", "div: input other", "matmul: input other",
    "pow: input exponent", "square: input", "sqrt: input", "rsqrt: input", "reciprocal: input", "neg: input",
    // Elementwise
    "abs: input", "erf: input", "erfc: input", "exp: input", "log: input", "log1p: input", "ndtr: input",
    "sigmoid: input", "tanh: input", "clamp: input min max", "clamp_min: input min", "clamp_max: input max",
    "maximum: input other", "minimum: input other", "masked_fill: input mask value",
    "where: condition input other", "logical_not: input", "tril: input diagonal", "triu: input diagonal",
    // Activations
    "gelu: input approximate", "hardsigmoid: input inplace", "hardswish: input inplace",
    "hardtanh: input min_val max_val inplace", "logsigmoid: input", "mish: input inplace", "relu: input inplace",
    "relu6: input inplace", "silu: input inplace", "softplus: input beta threshold",
    "dropout: input p training inplace",
    // Along an axis
    "amax: input dim keepdim", "max: input dim keepdim", "mean: input dim keepdim", "sum: input dim keepdim",
    "logsumexp: input dim keepdim", "norm: input p dim keepdim", "softmax: input dim", "log_softmax: input dim",
    "std: input dim unbiased keepdim correction", "std_mean: input dim unbiased keepdim correction",
    "var: input dim unbiased keepdim correction", "var_mean: input dim unbiased keepdim correction",
    "group_norm: input num_groups weight bias eps", "layer_norm: input normalized_shape weight bias eps",
    "rms_norm: input normalized_shape weight eps",
    // Products
    "bmm: input mat2", "mm: input mat2", "einsum: equation *operands",
    // Layout
    "cat: tensors dim", "stack: tensors dim", "chunk: input chunks dim", "split: input split_size dim",
    "unbind: input dim", "narrow: input dim start length", "contiguous: input", "detach: input",
    "flatten: input start_dim end_dim", "unflatten: input dim sizes", "flip: input *dims", "t: input",
    "permute: input *dims", "transpose: input dim0 dim1", "reshape: input *shape", "view: input *shape",
    "reshape_as: input other", "view_as: input other", "expand: input *sizes", "repeat: input *sizes",
    "squeeze: input dim", "unsqueeze: input dim",
    // Indexing
    "gather: input dim index", "masked_select: input mask", "one_hot: tensor num_classes",
    "repeat_interleave: input repeats dim", "topk: input k dim largest sorted",
];

#[derive(Clone, Copy)]
pub(super) struct Signature {
    pub(super) name: &'static str,
    parameters: &'static str,
}

pub(super) fn find(name: &str) -> Option<Signature> {
    let name = match name {
        "subtract" => "sub",
        "multiply" => "mul",
        "divide" | "true_divide" => "div",
        "negative" => "neg",
        "expit" => "sigmoid",
        "clip" => "clamp",
        "tensor_split" => "chunk",
        "concat" | "concatenate" => "cat",
        "swapaxes" | "swapdims" => "transpose",
        "vector_norm" => "norm",
        other => other,
    };
    static BY_NAME: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
        SIGNATURES
            .iter()
            .filter_map(|signature| signature.split_once(": "))
            .collect()
    });
    BY_NAME
        .get_key_value(name)
        .map(|(name, parameters)| Signature { name, parameters })
}

impl Signature {
    pub(super) fn n_parameters(self) -> usize {
        self.parameters.split(' ').count()
    }

    pub(super) fn is_variadic(self) -> bool {
        self.parameters.contains('*')
    }

    /// Whether `dtype=` casts the input first.
    pub(super) fn takes_dtype(self) -> bool {
        matches!(
            self.name,
            "mean" | "sum" | "norm" | "softmax" | "log_softmax"
        )
    }

    pub(super) fn position(self, keyword: &str) -> Option<usize> {
        // torch also takes NumPy's names.
        let keyword = match keyword {
            "axis" => "dim",
            "keepdims" => "keepdim",
            "ord" => "p",
            "train" => "training",
            "split_size_or_sections" => "split_size",
            other => other,
        };
        self.parameters
            .split(' ')
            .position(|parameter| parameter.trim_start_matches('*') == keyword)
    }
}

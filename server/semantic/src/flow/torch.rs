//! What hotfuse knows of the functions and classes that are not in the table of operators.

use hotfuse_ops::{Operator, is_spatial};

/// Whether a call of this class of `torch.nn` returns one tensor.
pub(super) fn is_plain_layer(class: &str) -> bool {
    matches!(
        class,
        "Dropout"
            | "Embedding"
            | "GELU"
            | "GroupNorm"
            | "LayerNorm"
            | "Linear"
            | "ReLU"
            | "SiLU"
            | "Sigmoid"
            | "Softmax"
            | "Tanh"
    ) || is_spatial(class) && (class.starts_with("BatchNorm") || class.starts_with("Conv"))
}

/// Whether calling a layer of this class of `torch.nn` changes nothing and draws no random numbers.
pub(super) fn is_stateless_layer(class: &str) -> bool {
    matches!(
        class,
        "Conv1d"
            | "Conv2d"
            | "Conv3d"
            | "GroupNorm"
            | "Identity"
            | "LayerNorm"
            | "Linear"
            | "RMSNorm"
    )
}

/// Whether making a layer of this class of `torch.nn` draws no random numbers.
fn is_made_purely(class: &str) -> bool {
    Operator::of_activation_layer(class).is_some()
        || matches!(class, "Dropout" | "GroupNorm" | "LayerNorm" | "RMSNorm")
}

/// Whether this function of `torch` returns something other than one tensor.
pub(super) fn returns_no_tensor(path: &str) -> bool {
    const PREFIXES: &[&str] = &["is_", "get_", "set_", "_assert", "_check"];
    let name = path.split('.').nth(1).unwrap_or_default();
    let is_utility = matches!(
        name,
        "Size"
            | "autocast"
            | "broadcast_shapes"
            | "compile"
            | "device"
            | "enable_grad"
            | "finfo"
            | "iinfo"
            | "inference_mode"
            | "manual_seed"
            | "no_grad"
            | "numel"
    );
    let is_package = matches!(
        name,
        "_C" | "_dynamo"
            | "amp"
            | "autograd"
            | "backends"
            | "compiler"
            | "cuda"
            | "distributed"
            | "fx"
            | "jit"
            | "npu"
            | "onnx"
            | "optim"
            | "utils"
    );
    is_utility
        || is_package
        || Operator::named(name).is_some_and(Operator::returns_tuple)
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// Whether calling this function leaves its arguments, and torch's modes, as they were.
pub(super) fn is_pure_function(path: &str) -> bool {
    match path.rsplit_once('.') {
        Some(("builtins", name)) => matches!(
            name,
            "abs"
                | "bool"
                | "float"
                | "hasattr"
                | "int"
                | "isinstance"
                | "len"
                | "max"
                | "min"
                | "print"
                | "range"
                | "round"
                | "str"
                | "tuple"
        ),
        Some(
            ("math", _)
            | ("numpy", "sqrt")
            | ("einops", "einsum" | "rearrange" | "reduce" | "repeat"),
        ) => true,
        Some(("torch.nn", class)) => is_made_purely(class),
        Some(("torch_npu", name)) => {
            name.starts_with("npu_") && !name.ends_with('_') && !name.contains("attention")
        }
        Some(("torch" | "torch.nn.functional" | "torch.linalg", name)) => {
            !name.ends_with('_')
                && (!returns_no_tensor(path)
                    || matches!(name, "finfo" | "chunk" | "split" | "var_mean" | "std_mean"))
        }
        _ => false,
    }
}

/// Whether this function can read any variable of its caller.
pub(super) fn reads_all_variables(path: &str) -> bool {
    matches!(
        path,
        "builtins.eval" | "builtins.exec" | "builtins.locals" | "builtins.vars"
    )
}

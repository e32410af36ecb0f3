//! How the names in source relate to the names in a trace.

use hotfuse_syntax::ast::{BinaryOperator, Comparison};

/// The aten operators and the special methods that an operator may run.
pub(super) fn binary_names(operator: BinaryOperator) -> &'static [&'static str] {
    match operator {
        BinaryOperator::Add => &["add"],
        BinaryOperator::Sub => &["sub", "rsub"],
        BinaryOperator::Mul => &["mul"],
        BinaryOperator::Div => &["div", "truediv"],
        BinaryOperator::FloorDiv => &["floor_divide", "floordiv"],
        BinaryOperator::Mod => &["remainder", "mod"],
        BinaryOperator::Pow => &["pow"],
        BinaryOperator::MatMul => &["matmul"],
        BinaryOperator::And => &["__and__", "__iand__", "bitwise_and", "and"],
        BinaryOperator::Or => &["__or__", "__ior__", "bitwise_or", "or"],
        BinaryOperator::Xor => &["__xor__", "__ixor__", "bitwise_xor", "xor"],
        BinaryOperator::ShiftLeft => &["__lshift__", "__ilshift__", "lshift"],
        BinaryOperator::ShiftRight => &["__rshift__", "__irshift__", "rshift"],
    }
}

/// With a number on the left, Python asks the tensor for the mirrored comparison.
pub(super) fn comparison_names(
    comparison: Comparison,
    may_mirror: bool,
) -> &'static [&'static str] {
    let names: &[_] = match comparison {
        Comparison::Equal => return &["eq"],
        Comparison::NotEqual => return &["ne"],
        Comparison::In | Comparison::NotIn => return &["contains"],
        Comparison::Is | Comparison::IsNot => return &[],
        Comparison::Less => &["lt", "gt"],
        Comparison::LessEqual => &["le", "ge"],
        Comparison::Greater => &["gt", "lt"],
        Comparison::GreaterEqual => &["ge", "le"],
    };
    if may_mirror { names } else { &names[..1] }
}

/// `F.logsigmoid` runs `log_sigmoid`, and `torch.linalg.norm` runs `linalg_norm`.
pub(super) fn names_agree(written: &str, recorded: &str) -> bool {
    let letters = |name: &str| {
        name.bytes()
            .filter(|&byte| byte != b'_')
            .collect::<Vec<_>>()
    };
    let bare = ["linalg_", "fft_", "special_"]
        .iter()
        .find_map(|package| recorded.strip_prefix(package));
    !written.is_empty()
        && (written == recorded
            || bare == Some(written)
            || written.ends_with('_') == recorded.ends_with('_')
                && written.len() != recorded.len()
                && letters(written) == letters(recorded))
}

/// Methods and functions whose operator has another name.
pub(super) fn runs_operator(written: &str, operator: &str) -> bool {
    match operator {
        "to" => matches!(
            written,
            "float"
                | "half"
                | "bfloat16"
                | "double"
                | "long"
                | "int"
                | "bool"
                | "byte"
                | "type"
                | "cpu"
                | "cuda"
                | "npu"
                | "tolist"
                | "numpy"
        ),
        "detach" | "resolve_conj" | "resolve_neg" => matches!(written, "tolist" | "numpy"),
        "clone" => written == "contiguous",
        _ => false,
    }
}

/// Built-ins that nobody keeps in a variable or an attribute, as people do activations.
pub(super) fn is_called_by_name(name: &str) -> bool {
    const NAMES: &str = "arange chunk contiguous expand flatten float masked_fill permute reshape size squeeze to \
                         transpose type_as unsqueeze view";
    hotfuse_syntax::lists(NAMES, name)
}

/// Operators that turn Python values into tensors, or tensors into arguments.
pub(super) fn is_conversion(name: &str) -> bool {
    matches!(
        name,
        "empty"
            | "to"
            | "lift_fresh"
            | "detach_"
            | "detach"
            | "item"
            | "view"
            | "expand"
            | "scalar_tensor"
    )
}

pub(super) fn is_wrapped(names: &[&str]) -> bool {
    [
        "pow", "rsub", "truediv", "floordiv", "mod", "lshift", "rshift",
    ]
    .iter()
    .any(|name| names.contains(name))
}

/// The names that decorators commonly give their inner functions.
pub(super) fn is_wrapper(name: &str) -> bool {
    matches!(name, "<lambda>" | "helper" | "__call__")
        || ["wrap", "inner", "decorat", "fn", "func"]
            .iter()
            .any(|part| name.contains(part))
}

pub(super) fn is_constructor(name: &str) -> bool {
    matches!(name, "__init__" | "__new__" | "__post_init__" | "__call__")
}

/// Tensor subclasses and modes route every operation through Python.
pub(super) fn is_hook(name: &str) -> bool {
    matches!(name, "__torch_function__" | "__torch_dispatch__")
}

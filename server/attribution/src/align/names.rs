//! How the names in source relate to the names in a trace.

use hotfuse_ops::Operator;
use hotfuse_syntax::ast::{BinaryOperator, Comparison};

/// The names that an event of `operator` may have: the names of aten operators, and the names of
/// special methods without their underscores.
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

/// The names that an event of `comparison` may have. `may_mirror` says that the left operand may be
/// a number, in which case Python asks the tensor for the mirrored comparison.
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

/// Whether `written`, a callee's name in the source, and `recorded`, an event's name in the trace,
/// can refer to the same function or operator.
pub(super) fn names_agree(written: &str, recorded: &str) -> bool {
    if written.is_empty() {
        return false;
    }
    // `torch.linalg.norm` runs `linalg_norm`.
    let bare = ["linalg_", "fft_", "special_"]
        .iter()
        .find_map(|package| recorded.strip_prefix(package));
    if written == recorded || bare == Some(written) {
        return true;
    }
    // `F.logsigmoid` runs `log_sigmoid`. Names are therefore compared without underscores, except
    // for a final underscore, which means "in place".
    written.ends_with('_') == recorded.ends_with('_')
        && written.len() != recorded.len()
        && letters(written).eq(letters(recorded))
}

fn letters(name: &str) -> impl Iterator<Item = u8> {
    name.bytes().filter(|&byte| byte != b'_')
}

/// Whether the method `written` runs an `operator` of another name, as `x.float()` runs `to`.
pub(super) fn runs_operator(written: &str, operator: &str) -> bool {
    use Operator::*;
    let method = || Operator::named(written);
    match operator {
        "to" => matches!(
            method(),
            Some(
                Float
                    | Half
                    | BFloat16
                    | Double
                    | Long
                    | Int
                    | Bool
                    | Byte
                    | Type
                    | Cpu
                    | Cuda
                    | Npu
                    | Tolist
                    | Numpy
            )
        ),
        "detach" | "resolve_conj" | "resolve_neg" => matches!(method(), Some(Tolist | Numpy)),
        "clone" => method() == Some(Contiguous),
        _ => false,
    }
}

/// Whether the torch function `name` is always called by its own name. An activation, by contrast,
/// is often kept in a variable or an attribute.
pub(super) fn is_called_by_name(name: &str) -> bool {
    use Operator::*;
    matches!(
        Operator::named(name),
        Some(
            Arange
                | Chunk
                | Contiguous
                | Expand
                | Flatten
                | Float
                | MaskedFill
                | Permute
                | Reshape
                | Size
                | Squeeze
                | To
                | Transpose
                | TypeAs
                | Unsqueeze
                | View
        )
    )
}

/// Whether torch runs the operator `name` to turn a Python value into a tensor, or a tensor into an
/// argument.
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

/// Whether `Tensor` implements one of the special methods in `names` in Python, inside a function
/// called `wrapped`.
pub(super) fn is_wrapped(names: &[&str]) -> bool {
    [
        "pow", "rsub", "truediv", "floordiv", "mod", "lshift", "rshift",
    ]
    .iter()
    .any(|name| names.contains(name))
}

/// Whether `name` is a name that decorators commonly give their inner function.
pub(super) fn is_wrapper(name: &str) -> bool {
    matches!(name, "<lambda>" | "helper" | "__call__")
        || ["wrap", "inner", "decorat", "fn", "func"]
            .iter()
            .any(|part| name.contains(part))
}

pub(super) fn is_constructor(name: &str) -> bool {
    matches!(name, "__init__" | "__new__" | "__post_init__" | "__call__")
}

/// Whether `name` is a hook through which tensor subclasses and modes see every operation.
pub(super) fn is_hook(name: &str) -> bool {
    matches!(name, "__torch_function__" | "__torch_dispatch__")
}

/// Whether `name` is one of Python's built-in classes. The tracer does not record calls of classes.
pub(super) fn is_builtin_class(name: &str) -> bool {
    matches!(
        name,
        "bool"
            | "bytes"
            | "dict"
            | "enumerate"
            | "filter"
            | "float"
            | "frozenset"
            | "int"
            | "list"
            | "map"
            | "object"
            | "range"
            | "reversed"
            | "set"
            | "slice"
            | "str"
            | "super"
            | "tuple"
            | "type"
            | "zip"
    )
}

/// Whether `name` is a built-in function that always leaves an event of its own name.
pub(super) fn is_builtin_function(name: &str) -> bool {
    matches!(
        name,
        "callable" | "getattr" | "hasattr" | "isinstance" | "issubclass" | "len"
    )
}

/// Whether `name` is a method of lists or dicts.
pub(super) fn is_container_method(name: &str) -> bool {
    matches!(
        name,
        "append" | "extend" | "get" | "insert" | "items" | "keys" | "pop" | "update" | "values"
    )
}

/// Whether `name` is one of torch's classes that are named like functions.
pub(super) fn is_lowercase_torch_class(name: &str) -> bool {
    matches!(
        name,
        "autocast"
            | "device"
            | "dtype"
            | "enable_grad"
            | "finfo"
            | "iinfo"
            | "inference_mode"
            | "no_grad"
    )
}

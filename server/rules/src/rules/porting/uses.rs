//! The expressions that name CUDA, and what each does on an Ascend machine.

use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{Argument, Comparison, Expr, ExprKind};

use crate::function::FunctionModel;

/// The members of `torch.cuda` that do nothing without CUDA, and that `torch.npu` has too.
const IDLE: [&str; 12] = [
    "empty_cache",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "memory_summary",
    "seed",
    "seed_all",
];

/// The members of `torch.cuda` that raise without CUDA, and that `torch.npu` has too.
const RAISING: [&str; 29] = [
    "BoolTensor",
    "ByteTensor",
    "Event",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "Stream",
    "current_device",
    "current_stream",
    "default_stream",
    "device",
    "get_device_name",
    "get_device_properties",
    "get_rng_state",
    "get_rng_state_all",
    "init",
    "initial_seed",
    "is_bf16_supported",
    "mem_get_info",
    "reset_max_memory_allocated",
    "reset_peak_memory_stats",
    "set_device",
    "set_per_process_memory_fraction",
    "set_rng_state",
    "set_rng_state_all",
    "set_stream",
    "stream",
    "synchronize",
];

/// The members of `torch.cuda` that `transfer_to_npu` leaves as they are. It replaces only those in
/// the `__all__` of `torch.npu`.
const NEVER_TRANSFERRED: [&str; 10] = [
    "clock_rate",
    "comm",
    "cudart",
    "jiterator",
    "memory_usage",
    "nccl",
    "nvtx",
    "power_draw",
    "profiler",
    "temperature",
];

#[derive(Clone)]
pub(super) struct Found<'a> {
    pub(super) expr: &'a Expr,
    pub(super) kind: Use<'a>,
}

#[derive(Clone)]
pub(super) enum Use<'a> {
    /// `receiver.cuda(..)`.
    Move { receiver: &'a Expr },
    /// A string that names a CUDA device.
    Device,
    /// `"nccl"`.
    Backend,
    /// `torch.cuda.NAME`. The name may have dots.
    Member(String),
    /// A call of `torch.cuda.amp.autocast`.
    Autocast,
    /// The `"cuda"` that `torch.autocast` or `torch.amp.GradScaler` gets.
    PrecisionDevice,
    /// A call of `torch.cuda.amp.GradScaler`.
    Scaler,
    /// A comparison of `subject` with the string at `literal`.
    NameTest {
        subject: &'a Expr,
        literal: TextRange,
        is_partial: bool,
    },
    /// `x.is_cuda`.
    IsCuda,
}

/// What a use does on a machine that has an NPU and no GPU.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Effect {
    Raises,
    Idles,
    LosesPrecisionMode,
    Misleads,
}

/// What the code around an expression takes it for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Device,
    PrecisionDevice,
    Backend,
    Other,
}

impl Role {
    /// The role of the value of a variable, a parameter or an option.
    pub(super) fn of_name(name: &str) -> Self {
        let name = name.to_lowercase();
        if name.contains("backend") {
            Self::Backend
        } else if name.contains("device") || matches!(&*name, "dev" | "map_location") {
            Self::Device
        } else {
            Self::Other
        }
    }

    /// The role of the argument at `position` of `call`.
    pub(super) fn of_argument(model: &FunctionModel<'_>, call: &Expr, position: usize) -> Self {
        let ExprKind::Call { callee, arguments } = &call.kind else {
            return Self::Other;
        };
        let name = callee.last_name().unwrap_or_default();
        let name = if name.ends_with("autocast") {
            "autocast"
        } else {
            name
        };
        match (name, arguments[position].keyword.as_deref(), position) {
            ("autocast" | "GradScaler", None, 0)
            | ("autocast" | "GradScaler", Some("device" | "device_type"), _) => {
                Self::PrecisionDevice
            }
            ("add_argument", Some("default"), _) => {
                Self::of_name(model.text(arguments[0].value.range))
            }
            (_, Some(keyword), _) => Self::of_name(keyword),
            (
                "device" | "Generator" | "init_device_mesh" | "set_default_device" | "set_device"
                | "to",
                None,
                0,
            )
            | ("load", None, 1) => Self::Device,
            ("init_process_group", None, 0) => Self::Backend,
            _ => Self::Other,
        }
    }
}

impl<'a> Found<'a> {
    pub(super) fn of(model: &FunctionModel<'_>, expr: &'a Expr, role: Role) -> Option<Self> {
        let is_cuda = |id: &Expr| string_text(model, id).is_some_and(|text| text == "cuda");
        let test = |subject, literal: &Expr, is_partial| Use::NameTest {
            subject,
            literal: literal.range,
            is_partial,
        };
        let kind = match &expr.kind {
            ExprKind::Str(_) => {
                let text = string_text(model, expr)?;
                let is_device = text == "cuda" || text.starts_with("cuda:");
                match role {
                    Role::Device if is_device => Use::Device,
                    Role::PrecisionDevice if is_device => Use::PrecisionDevice,
                    Role::Backend if text == "nccl" => Use::Backend,
                    _ => return None,
                }
            }
            ExprKind::Compare { first, rest } => match &rest[..] {
                [(Comparison::In | Comparison::NotIn, subject)]
                    if is_cuda(first) && names_a_device(model, subject) =>
                {
                    test(subject, first, true)
                }
                [(Comparison::Equal | Comparison::NotEqual, literal)]
                    if is_cuda(literal) && names_a_device(model, first) =>
                {
                    test(first, literal, false)
                }
                _ => return None,
            },
            ExprKind::Call { callee, arguments } => {
                match (member(model, callee).as_deref(), &callee.kind) {
                    (Some("amp.autocast" | "amp.autocast_mode.autocast"), _) => Use::Autocast,
                    (Some("amp.GradScaler" | "amp.grad_scaler.GradScaler"), _) => Use::Scaler,
                    (None, ExprKind::Attribute { base, name }) => {
                        match (name.as_str(), &arguments[..]) {
                            ("cuda", _) if is_torchs_move(model, base, arguments) => {
                                Use::Move { receiver: base }
                            }
                            ("startswith", [prefix])
                                if is_cuda(&prefix.value) && names_a_device(model, base) =>
                            {
                                test(base, &prefix.value, true)
                            }
                            _ => return None,
                        }
                    }
                    _ => return None,
                }
            }
            ExprKind::Attribute { base, name }
                if name == "is_cuda" && base.last_name() != Some("self") =>
            {
                Use::IsCuda
            }
            _ => Use::Member(member(model, expr).filter(|name| !name.ends_with("Error"))?),
        };
        Some(Self { expr, kind })
    }

    pub(super) fn effect(&self) -> Effect {
        match &self.kind {
            Use::Member(name) if IDLE.contains(&&**name) => Effect::Idles,
            Use::Member(name) if name.starts_with("amp") => Effect::LosesPrecisionMode,
            Use::Member(name) if matches!(&**name, "is_available" | "device_count") => {
                Effect::Misleads
            }
            Use::Move { .. } | Use::Device | Use::Backend | Use::Member(_) => Effect::Raises,
            Use::Autocast | Use::PrecisionDevice | Use::Scaler => Effect::LosesPrecisionMode,
            Use::NameTest { .. } | Use::IsCuda => Effect::Misleads,
        }
    }

    /// Whether this use decides where, or in which precision, the work runs.
    pub(super) fn places_work(&self) -> bool {
        match &self.kind {
            Use::Member(name) => name.ends_with("Tensor") || name == "is_bf16_supported",
            Use::NameTest { .. } | Use::IsCuda => false,
            _ => true,
        }
    }

    /// Whether this is still a fault once `transfer_to_npu` is imported. That changes the strings
    /// which torch gets, and not those which it gives.
    pub(super) fn survives_transfer(&self) -> bool {
        match &self.kind {
            Use::Member(name) => name
                .split('.')
                .next()
                .is_some_and(|first| NEVER_TRANSFERRED.contains(&first)),
            Use::NameTest { subject, .. } => reads_tensors_device(subject),
            _ => false,
        }
    }
}

/// Whether `receiver.cuda(arguments)` can be the method of a tensor or a module.
fn is_torchs_move(model: &FunctionModel<'_>, receiver: &Expr, arguments: &[Argument]) -> bool {
    let mut keywords = arguments
        .iter()
        .filter_map(|argument| argument.keyword.as_deref());
    keywords.all(|keyword| matches!(keyword, "device" | "memory_format" | "non_blocking"))
        && model
            .module
            .imported_path(model.flow.function, receiver)
            .is_none()
}

pub(super) fn has_npu_twin(member: &str) -> bool {
    IDLE.contains(&member)
        || RAISING.contains(&member)
        || matches!(member, "is_available" | "device_count")
}

/// The part of an imported path that comes after `torch.cuda.`.
fn member(model: &FunctionModel<'_>, expr: &Expr) -> Option<String> {
    let path = model.module.imported_path(model.flow.function, expr)?;
    Some(path.strip_prefix("torch.cuda.")?.to_owned())
}

/// The text between the quotes of a plain string or an f-string.
pub(super) fn string_text<'a>(model: &FunctionModel<'a>, expr: &Expr) -> Option<&'a str> {
    let ExprKind::Str(_) = expr.kind else {
        return None;
    };
    let source = model.text(expr.range);
    let quoted = source.strip_prefix('f').unwrap_or(source);
    let quote = quoted
        .chars()
        .next()
        .filter(|first| matches!(first, '"' | '\''))?;
    let text = quoted[1..].strip_suffix(quote)?;
    (!text.contains(quote)).then_some(text)
}

fn names_a_device(model: &FunctionModel<'_>, expr: &Expr) -> bool {
    let mut names = model.module.names(expr.range);
    names.any(|name| Role::of_name(name) == Role::Device)
}

/// Whether `expr` is `x.device.type` or `str(x.device)`, for an `x` that does not look like settings.
fn reads_tensors_device(expr: &Expr) -> bool {
    let device = match &expr.kind {
        ExprKind::Attribute { base, name } if name == "type" => base,
        ExprKind::Call { callee, arguments }
            if callee.last_name() == Some("str") && arguments.len() == 1 =>
        {
            &arguments[0].value
        }
        _ => return false,
    };
    let ExprKind::Attribute { base, name } = &device.kind else {
        return false;
    };
    name == "device"
        && !matches!(
            base.last_name(),
            Some("args" | "cfg" | "config" | "opt" | "self")
        )
}

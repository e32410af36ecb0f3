use std::sync::LazyLock;

use hotfuse_diagnosis::{ConvolutionalNetwork, checks};
use hotfuse_rewrite::blocks::Lines;
use hotfuse_rewrite::code::torch;
use hotfuse_rewrite::{Change, Refusal, edits};
use hotfuse_semantic::Mode;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::{Expr, ExprKind, Stmt, StmtKind};
use hotfuse_syntax::{ClassId, Pattern, TextRange};
use itertools::Itertools;

use super::classes::parts_of;
use crate::conditions::Claim;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::platform::Version;
use crate::registry::{Raised, TrialKind, rule};
use crate::rules::search::each_statement;

rule! {
    /// A convolutional network whose images have their channels first in memory.
    ///
    /// cuDNN and oneDNN convolve with the channels last, and otherwise convert each image there and back. The
    /// fix adds `model.to(memory_format=torch.channels_last)`. A convolution's result follows its weight's
    /// layout, so the inputs need no change. The line goes after the model is built and initialised, and
    /// before it is copied, wrapped or given to an optimizer. If the model's class is in the same file, a
    /// `.view` that flattens becomes `.reshape`.
    ///
    /// It knows the classes of the file, `nn.Sequential`, timm and torchvision, and any other model that the
    /// profile shows convolving. It does not apply to Ascend.
    ///
    /// ## Preconditions
    ///
    /// The fix is always unsafe. Some networks get slower, a `.view` of an image or a weight may raise, and
    /// dropout on an image draws its mask in the order of memory. There is no fix for a network with a
    /// three-dimensional convolution, in a project that shards its parameters, or in a file that uses
    /// safetensors or `parameters_to_vector`, which need contiguous weights.
    CHANNELS_FIRST_MODEL {
        id: "channels-first-model",
        aliases: &["channels-last"],
        raised: Raised::WhereDominant,
        is_opt_in: true,
        remedy_for: &[&checks::LAYOUT_CONVERSION],
        trial: TrialKind::WholeModule,
        check: check,
    }
}

/// The methods of a module that return the module itself.
const CHAINED_METHODS: [&str; 10] = [
    "apply",
    "bfloat16",
    "cpu",
    "cuda",
    "eval",
    "float",
    "half",
    "requires_grad_",
    "to",
    "train",
];

/// A statement that builds a network, and keeps it in a variable or an attribute.
struct Built<'a> {
    name: &'a str,
    statement: TextRange,
    /// The call that makes the network, without the moves and casts that follow it.
    call: ValueId,
    value: ValueId,
    /// The network's class and the classes of its parts, as far as this file defines them.
    classes: Vec<ClassId>,
}

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    if model.is_for_ascend() {
        return Vec::new();
    }
    // A variable may get its network again from a function that wraps or prepares it.
    let matches = each_statement(model, channels_first).into_iter();
    matches.unique_by(|found| found.subject.clone()).collect()
}

fn channels_first(model: &FunctionModel<'_>, statement: &Stmt) -> Option<Match> {
    let built = built_by(model, statement)?;
    let seen = seen_network(model, &built);
    if seen.is_none() && !is_convolutional(model, &built) || is_converted(model, &built) {
        return None;
    }
    let names = |name: &str| model.module.mentions(name).next().is_some();
    let has_volumes = seen.is_some_and(|network| network.has_volumes)
        || has_layer(model, &built, &["Conv3d", "ConvTranspose3d"]);
    let candidate = CandidateFix::of("Put the channels last", converted(model, &built))
        .refuse_if(
            has_volumes,
            "the weights of a three-dimensional convolution have no such format",
        )
        .refuse_if(
            names("safetensors") || names("parameters_to_vector"),
            "this file saves or flattens weights in a way that needs them contiguous",
        )
        .refuse_in_own_code(model, Mode::Sharding, "shards must be contiguous")
        .since_torch(model, Version(1, 5))
        .assume(Claim::AnyImageLayout)
        .assume(Claim::FasterStep);
    let subject = format!("`{}` convolves with the channels first", built.name);
    let matched = Match::new(subject, &[])
        .at(model.range(built.call))
        .costing(seen.map(|network| network.cost))
        .note("With the channels last in memory, a convolution need not convert its images.");
    Some(matched.with_fix(candidate))
}

fn built_by<'a>(model: &FunctionModel<'a>, statement: &Stmt) -> Option<Built<'a>> {
    let StmtKind::Assign { targets, value } = &statement.kind else {
        return None;
    };
    let [target] = &targets[..] else { return None };
    target.dotted_path()?;
    let call = model.value_of(unchained(value))?;
    let is_written_here = statement.range.contains(model.range(call));
    if !is_written_here || !matches!(model.op(call), Op::Call { .. }) {
        return None;
    }
    // The parts of a network are converted with the whole, unless a library has made them.
    let is_part = model.function().name == "__init__" || returns_a_part(model);
    if is_part && !is_from_model_zoo(model, call) {
        return None;
    }
    let namesakes = model.module.classes_named(model.called_name(call)?);
    let classes = namesakes.last().map(|&class| parts_of(model.module, class));
    Some(Built {
        name: model.text(target.range),
        statement: statement.range,
        call,
        value: model.value_of(value)?,
        classes: classes.unwrap_or_default(),
    })
}

/// Whether the function is a method of a module, such as `_make_layer`.
fn returns_a_part(model: &FunctionModel<'_>) -> bool {
    let class = model.function().class;
    class.is_some_and(|class| model.module.method(class, "forward").is_some())
}

/// `Net()` for `Net().to(device).eval()`.
fn unchained(value: &Expr) -> &Expr {
    if let ExprKind::Call { callee, .. } = &value.kind
        && let ExprKind::Attribute { base, name } = &callee.kind
        && CHAINED_METHODS.contains(&name.as_str())
    {
        return unchained(base);
    }
    value
}

fn is_from_model_zoo(model: &FunctionModel<'_>, call: ValueId) -> bool {
    model.flow.callee_path(call).is_some_and(|path| {
        let is_of_timm = path.starts_with("timm.") && path.ends_with(".create_model");
        let builds_one = !path.contains("weight") && !path.contains("list_");
        is_of_timm || path.starts_with("torchvision.models.") && builds_one
    })
}

/// Whether the source alone suggests that the network convolves images.
fn is_convolutional(model: &FunctionModel<'_>, built: &Built<'_>) -> bool {
    is_from_model_zoo(model, built.call) || has_layer(model, built, &["Conv2d", "ConvTranspose2d"])
}

fn has_layer(model: &FunctionModel<'_>, built: &Built<'_>, layers: &[&str]) -> bool {
    let module = model.module;
    let is_container = model.flow.callee_path(built.call) == Some("torch.nn.Sequential");
    let classes = built.classes.iter().map(|&class| module.class(class).range);
    classes
        .chain(is_container.then_some(built.statement))
        .any(|range| layers.iter().any(|layer| module.is_mentioned(layer, range)))
}

/// The network of the profile that this statement has built.
fn seen_network<'a>(
    model: &FunctionModel<'a>,
    built: &Built<'_>,
) -> Option<&'a ConvolutionalNetwork> {
    let networks = &model.diagnosed()?.diagnoses.convolutional_networks;
    let builder = model.called_name(built.call)?;
    if let Some(network) = networks.iter().find(|network| network.class == builder) {
        return Some(network);
    }
    // A factory does not show which class it builds, so it is only matched to a lone network.
    let [network] = &networks[..] else {
        return None;
    };
    let is_factory = builder.starts_with(char::is_lowercase);
    let is_copy = builder.ends_with("copy") || builder == "compile";
    let is_used_as_network = |&user: &ValueId| {
        let convolves = |name: &String| name == "aten::conv2d";
        let is_called = matches!(*model.op(user), Op::Call { callee, .. } if callee == built.value);
        is_called && model.seen_operators(user).iter().any(convolves)
            || model.owner_of(user, "parameters").is_some()
    };
    let is_network = is_from_model_zoo(model, built.call)
        || is_factory && !is_copy && model.users(built.value).iter().any(is_used_as_network);
    is_network.then_some(network)
}

/// Whether the function chooses the network's memory format already.
fn is_converted(model: &FunctionModel<'_>, built: &Built<'_>) -> bool {
    model.statements().iter().any(|statement| {
        statement.blocks().is_empty()
            && names(model, statement, built)
            && model.module.is_mentioned("memory_format", statement.range)
    })
}

fn names(model: &FunctionModel<'_>, statement: &Stmt, built: &Built<'_>) -> bool {
    let last_name = built.name.rsplit('.').next().unwrap_or_default();
    model.module.is_mentioned(last_name, statement.range)
}

fn converted(model: &FunctionModel<'_>, built: &Built<'_>) -> Result<Change, Refusal> {
    let anchor = end_of_set_up(model, built);
    let mut lines = Lines::after(model.module, model.flow.function, anchor)?;
    let format = lines.print(&torch("channels_last").into());
    let conversion = lines
        .source(0, &format!("{}.to(memory_format={format})", built.name))
        .replacing(TextRange::empty(model.module.full_lines(anchor).end));
    let reshapes = flattening_views(model, built)
        .into_iter()
        .map(|view| edits::overwrite_text(model, view, "reshape"));
    edits::together(reshapes.chain([Ok(conversion)]))
}

/// The last statement that works on the network before anything copies, wraps or runs it. Random
/// weights must be drawn before the conversion, since they are drawn in the order of memory.
fn end_of_set_up(model: &FunctionModel<'_>, built: &Built<'_>) -> TextRange {
    let blocks = model.statements_around(built.statement);
    let blocks = blocks.into_iter().flat_map(Stmt::blocks);
    let siblings = blocks
        .chain([&model.function().body[..]])
        .find(|block| block.iter().any(|other| other.range == built.statement))
        .unwrap_or_default();
    let sets_up = |statement: &&Stmt| {
        let text = model.text(statement.range);
        let initialises = ["apply(", "init", "reset_", "load_state_dict("];
        let is_about_a_part = text.starts_with(&format!("{}.", built.name));
        let is_move = text.starts_with(&format!("{0} = {0}.", built.name));
        let trains = ["backward", "optim"].iter().any(|word| text.contains(word));
        let defines = matches!(statement.kind, StmtKind::Define(_));
        let is_setting = is_about_a_part && matches!(statement.kind, StmtKind::Assign { .. });
        !trains
            && !defines
            && (is_setting || is_move || initialises.iter().any(|word| text.contains(word)))
    };
    let only_reports = |statement: &&Stmt| model.text(statement.range).starts_with("print(");
    let is_wrapping_switch = |statement: &&Stmt| {
        matches!(statement.kind, StmtKind::If { .. })
            && model.module.is_mentioned("DataParallel", statement.range)
    };
    siblings
        .iter()
        .filter(|later| later.range.start >= built.statement.end && names(model, later, built))
        .filter(|later| !only_reports(later) && !is_wrapping_switch(later))
        .take_while(sets_up)
        .last()
        .map_or(built.statement, |last| last.range)
}

/// The name `view` of each call such as `x.view(x.size(0), -1)` in the network's own classes. Such
/// a call raises for an image with its channels last.
fn flattening_views(model: &FunctionModel<'_>, built: &Built<'_>) -> Vec<TextRange> {
    static METHOD_CALLS: LazyLock<Pattern> = LazyLock::new(|| {
        Pattern::new("(call function: (attribute attribute: (identifier) @method)) @call")
            .expect("the query suits the grammar")
    });

    let module = model.module;
    let is_in_network = |range| {
        let mut classes = built.classes.iter();
        classes.any(|&class| module.class(class).range.contains(range))
    };
    let flattens = |call| {
        let sizes = module.arguments(call);
        sizes.len() == 2 && sizes.iter().any(|&size| model.text(size) == "-1")
    };
    METHOD_CALLS
        .matches(module)
        .into_iter()
        .filter(|found| model.text(found["method"]) == "view")
        .filter(|found| is_in_network(found["call"]) && flattens(found["call"]))
        .map(|found| found["method"])
        .collect()
}

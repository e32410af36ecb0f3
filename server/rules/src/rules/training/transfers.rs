use hotfuse_ops::{Element, Operator};
use hotfuse_rewrite::code::{Build, Code, args};
use hotfuse_rewrite::edits;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::{Expr, ExprKind, Stmt, StmtKind};
use hotfuse_syntax::{Function, TextRange};

use super::loops::is_training;
use crate::conditions::{Claim, Condition, Dropped};
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::platform::Target;
use crate::registry::rule;
use crate::rules::search::{each_statement, each_value, string_value};

rule! {
    /// A tensor that is made on the host and then copied to the device.
    ///
    /// ## Example
    ///
    /// ```python
    /// return torch.zeros(4, 4).to(x.device)
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// return torch.zeros(4, 4, device=x.device)
    /// ```
    ///
    /// ## Preconditions
    ///
    /// The fix is unsafe for random numbers, which then come from the device's generator; for an `arange`
    /// that may not be of integers; and with `requires_grad`, where it changes which tensor is the leaf.
    CREATE_ON_DEVICE { id: "create-on-device", check: made_on_host }
}

rule! {
    /// A batch that is copied to the device while the host waits.
    ///
    /// In a training loop, `batch.to(device)` becomes `batch.to(device, non_blocking=True)`.
    ///
    /// ## Preconditions
    ///
    /// The fix is always unsafe. It helps only from pinned memory (`pin_memory=True` in the loader), and
    /// that memory must not be written to until the copy is done. Copies towards the host are not reported.
    NON_BLOCKING_COPY { id: "non-blocking-copy", check: blocking_copies }
}

rule! {
    /// Pieces that are copied to the device one by one, and then joined.
    ///
    /// A copy whose result is thrown away is reported too: for a tensor, `x.to(device)` does not move `x`.
    ///
    /// ## Example
    ///
    /// ```python
    /// return torch.cat([piece.to(device) for piece in pieces])
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// return torch.cat([piece for piece in pieces]).to(device)
    /// ```
    ///
    /// ## Preconditions
    ///
    /// The fix is always unsafe: all the pieces must start on the host.
    BATCH_HOST_TRANSFER { id: "batch-host-transfer", check: piecewise_copies }
}

/// A copy of a tensor to a device, such as `tensor.to(device)` or `tensor.cuda()`.
struct Transfer<'a> {
    tensor: ValueId,
    method: &'a str,
    /// The device, as a `device=` argument would name it.
    device: Code,
}

/// Reads `call` as a copy to a device. Returns `None` if the call is no such copy, or if it copies
/// to the host.
fn transfer<'a>(model: &FunctionModel<'a>, call: ValueId) -> Option<Transfer<'a>> {
    let (tensor, method) = model.flow.method_call(call)?;
    if !model.is_move(call) {
        return None;
    }
    let device = model.destination(call);
    if device.is_some_and(|device| string_value(model, device) == Some("cpu")) {
        return None;
    }
    Some(Transfer {
        tensor,
        method,
        device: Code::value_or(device, method),
    })
}

/// The function of torch that `id` calls, if that function makes a tensor from nothing and takes a
/// `device`.
fn factory(model: &FunctionModel<'_>, id: ValueId) -> Option<Operator> {
    const FILLING: [Operator; 7] = [
        Operator::Arange,
        Operator::Empty,
        Operator::Eye,
        Operator::Full,
        Operator::Ones,
        Operator::Tensor,
        Operator::Zeros,
    ];

    let called = Operator::named(model.flow.callee_path(id)?.strip_prefix("torch.")?)?;
    (FILLING.contains(&called) || RANDOM_FACTORIES.contains(&called)).then_some(called)
}

const RANDOM_FACTORIES: [Operator; 4] = [
    Operator::Rand,
    Operator::Randint,
    Operator::Randn,
    Operator::Randperm,
];

/// Adds the fix to a match about copies. If the target is the CPU, the match is marked as a low
/// gain, because nothing is copied.
fn with_fix_off_cpu(model: &FunctionModel<'_>, matched: Match, candidate: CandidateFix) -> Match {
    matched
        .low_gain_if(
            model.platform.target == Target::Cpu,
            "on CPU nothing is copied",
        )
        .with_fix(candidate)
}

fn made_on_host(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, copy_of_new_tensor)
}

fn copy_of_new_tensor(model: &FunctionModel<'_>, call: ValueId) -> Option<Match> {
    let Transfer {
        tensor: made,
        method,
        device,
    } = transfer(model, call)?;
    let factory = factory(model, made)?;
    let has_keyword = |keyword| model.flow.passed(made, keyword, None).is_some();
    let is_one_expression = model.range(made).start == model.range(call).start;
    if !is_one_expression
        || ["device", "generator", "out", "pin_memory"]
            .into_iter()
            .any(has_keyword)
    {
        return None;
    }
    let change = edits::together([
        edits::add_arguments(model, made, call, args![device = device.grouped()]),
        edits::delete(
            model,
            TextRange::new(model.range(made).end, model.range(call).end),
        ),
    ]);
    // Some projects replace `Tensor.cuda` in order to run without a GPU.
    let dropped = ["cuda", "npu"]
        .into_iter()
        .find(|&name| name == method)
        .unwrap_or("to");
    // A range of floats is rounded differently on a device.
    let may_round = factory == Operator::Arange && !model.holds(made, Element::Integer).is_yes();
    let candidate = CandidateFix::of("Make it on the device", change)
        .needs(model, Condition::Unchanged(Dropped::TorchFunction(dropped)))
        .assume_if(
            RANDOM_FACTORIES.contains(&factory),
            Claim::OtherRandomNumbers,
        )
        .assume_if(may_round, Claim::WholeBounds)
        .assume_if(has_keyword("requires_grad"), Claim::HostTensorIsNoLeaf);
    let matched = Match::new("A tensor is made on the host and copied", &[made, call])
        .note("With `device=` it is made where it is needed.");
    Some(with_fix_off_cpu(model, matched, candidate))
}

fn blocking_copies(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, copy_of_batch)
}

/// Matches a copy of the batch that a loop iterates over, or of a part of that batch.
fn copy_of_batch(model: &FunctionModel<'_>, call: ValueId) -> Option<Match> {
    let tensor = transfer(model, call)?.tensor;
    let mut batch = tensor;
    while let Op::Index(whole, _) = *model.op(batch) {
        batch = whole;
    }
    let outer = model.loop_around(model.range(call))?;
    let (Op::Item(_), StmtKind::Loop { head, .. }) = (model.op(batch), &outer.kind) else {
        return None;
    };
    if !is_training(model, outer) && !model.text(head.range).to_lowercase().contains("loader") {
        return None;
    }
    let change = edits::add_arguments(model, call, call, args![non_blocking = true]);
    let candidate =
        CandidateFix::of("Add non_blocking=True", change).assume(Claim::PinnedAndUnwritten(tensor));
    let matched = Match::new("The host waits for this copy", &[call])
        .note("With `non_blocking=True` it goes on launching kernels.");
    Some(with_fix_off_cpu(model, matched, candidate))
}

fn piecewise_copies(model: &FunctionModel<'_>) -> Vec<Match> {
    let mut matches = each_value(model, join_of_copies);
    matches.extend(each_statement(model, unused_copy));
    matches
}

/// Matches `torch.cat([piece.to(device) for piece in pieces])`.
fn join_of_copies(model: &FunctionModel<'_>, join: ValueId) -> Option<Match> {
    let list = model.range(model.input_of(join, [Operator::Cat, Operator::Stack])?);
    // This cheap test avoids searching the file's functions when the list is not a comprehension.
    if !model.range(join).contains(list) || !model.text(list).contains("for") {
        return None;
    }
    let (_, comprehension) = model
        .module
        .functions()
        .find(|(_, function)| function.range == list && function.name == "<listcomp>")?;
    let copy = copy_of_each_piece(model, join, comprehension)?;
    let change = edits::together([
        edits::delete(model, copy),
        Ok(edits::insert(
            model.range(join).end,
            model.text(copy).trim(),
        )),
    ]);
    let candidate =
        CandidateFix::of("Join the pieces, then copy once", change).assume(Claim::PiecesOnHost);
    let matched =
        Match::new("Each piece is copied to the device by itself", &[join]).at(model.range(join));
    Some(with_fix_off_cpu(model, matched, candidate))
}

/// The source `.to(device)` that ends the element of a `comprehension`, if it moves all pieces
/// to one device. A comprehension is a function of its own, so this reads its syntax.
fn copy_of_each_piece(
    model: &FunctionModel<'_>,
    join: ValueId,
    comprehension: &Function,
) -> Option<TextRange> {
    let statements = Stmt::walk(&comprehension.body);
    let StmtKind::Expr(Expr {
        kind: ExprKind::Other(parts),
        ..
    }) = &statements.last()?.kind
    else {
        return None;
    };
    let element = parts.first()?;
    let ExprKind::Call { callee, arguments } = &element.kind else {
        return None;
    };
    let ExprKind::Attribute { base: piece, name } = &callee.kind else {
        return None;
    };
    match (name.as_str(), &arguments[..]) {
        ("cuda" | "npu", []) => {}
        ("to", [device]) if matches!(device.value.kind, ExprKind::Str(_)) => {}
        ("to", [device]) => {
            let path = device.value.dotted_path()?;
            // Results that go to another tensor's device are being gathered from several devices.
            let gathers =
                matches!(piece.kind, ExprKind::Name(_)) && is_device_of_tensor(model, join, &path);
            if gathers || !is_fixed_device(&path, &statements) {
                return None;
            }
        }
        _ => return None,
    }
    let piece = model
        .module
        .parentheses_around(piece.range)
        .unwrap_or(piece.range);
    let copy = TextRange::new(piece.end, element.range.end);
    (!model.text(copy).contains("cpu")).then_some(copy)
}

/// Whether a dotted `path` is named as a device, and depends on no variable of these `loops`.
fn is_fixed_device(path: &[&str], loops: &[&Stmt]) -> bool {
    let binds_it = |statement: &&Stmt| match &statement.kind {
        StmtKind::Loop {
            target: Some(target),
            ..
        } => target.bound_names().contains(&path[0]),
        _ => false,
    };
    let is_device = path
        .last()
        .is_some_and(|name| name.starts_with("dev") || name.ends_with("device"));
    is_device && !loops.iter().any(binds_it)
}

/// Whether a dotted `path` is `x.device`, or a variable that holds such an attribute at `at`.
fn is_device_of_tensor(model: &FunctionModel<'_>, at: ValueId, path: &[&str]) -> bool {
    match path {
        [name] => model
            .flow
            .binding_in_force(name, at)
            .is_some_and(|(_, binding)| matches!(model.op(binding.value), Op::Attribute(..))),
        _ => path[0] != "self",
    }
}

/// Matches a statement `x.to(device)` whose result is unused, so that the tensor stays on its old
/// device.
fn unused_copy(model: &FunctionModel<'_>, statement: &Stmt) -> Option<Match> {
    let StmtKind::Expr(expression) = &statement.kind else {
        return None;
    };
    let call = model.value_of(expression)?;
    let tensor = transfer(model, call)?.tensor;
    // On a module, `.to(device)` works in place. So the receiver must be known to be a tensor.
    let is_computed = matches!(
        model.op(tensor),
        Op::Binary(..) | Op::Invert(_) | Op::Torch(..)
    ) && model.is_torch_tensor(tensor);
    if !is_computed && factory(model, tensor).is_none() {
        return None;
    }
    Some(
        Match::new("The result of this copy is not used", &[call]).note(format!(
            "It leaves `{tensor}` where it is: assign the result, or remove the call."
        )),
    )
}

use hotfuse_ops::Operator;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{Expr, ExprKind, Stmt, StmtKind};

use super::loops::is_training;
use crate::conditions::{Claim, Condition, Dropped};
use crate::function::{Element, FunctionModel, lists};
use crate::matches::{CandidateFix, Match};
use crate::platform::Target;
use crate::registry::rule;
use crate::rewrite::code::{Build, Code, args};
use crate::rewrite::edits;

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

const FILLED: &str = "arange empty eye full ones tensor zeros";
const RANDOM: &str = "rand randint randn randperm";

/// The tensor that a move takes, and code for where it goes.
fn moved(model: &FunctionModel<'_>, id: ValueId) -> Option<(ValueId, Code)> {
    let (tensor, method) = model.flow.method_call(id).filter(|_| model.is_move(id))?;
    let device = model.destination(id);
    let is_to_host =
        device.is_some_and(|device| *model.op(device) == Op::Str(Some("cpu".to_owned())));
    (!is_to_host).then(|| (tensor, Code::value_or(device, method)))
}

fn on_cpu(model: &FunctionModel<'_>) -> Option<&'static str> {
    (model.platform.target == Target::Cpu).then_some("on CPU nothing is copied")
}

fn made_on_host(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |id| {
        let (made, device) = moved(model, id)
            .filter(|&(made, _)| model.range(made).start == model.range(id).start)?;
        let factory = model
            .flow
            .callee_path(made)?
            .strip_prefix("torch.")
            .filter(|name| lists(FILLED, name) || lists(RANDOM, name))?;
        if ["device", "generator", "out", "pin_memory"]
            .iter()
            .any(|keyword| model.flow.passed(made, keyword, None).is_some())
        {
            return None;
        }
        let suffix = TextRange::new(model.range(made).end, model.range(id).end);
        let change = edits::together([
            edits::add_arguments(model, made, id, args![device = device.grouped()]),
            edits::delete(model, suffix),
        ]);
        let is_exact = factory != "arange" || model.holds(made, Element::Integer) == Some(true);
        // Projects replace `Tensor.cuda` to run without a GPU.
        let method = ["cuda", "npu"]
            .into_iter()
            .find(|&name| model.called_name(id) == Some(name))
            .unwrap_or("to");
        let candidate = CandidateFix::of("Make it on the device", change)
            .needs(model, Condition::Unchanged(Dropped::TorchFunction(method)))
            .require(
                (!lists(RANDOM, factory)).then_some(true),
                Claim::OtherRandomNumbers,
            )
            .require(is_exact.then_some(true), Claim::WholeBounds)
            .require(
                model
                    .flow
                    .passed(made, "requires_grad", None)
                    .is_none()
                    .then_some(true),
                Claim::HostTensorIsNoLeaf,
            );
        Some(
            Match::new("A tensor is made on the host and copied", &[made, id])
                .note("With `device=` it is made where it is needed.")
                .low_gain(on_cpu(model))
                .with_fix(candidate),
        )
    };
    model.own_values().filter_map(to_match).collect()
}

fn blocking_copies(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |id| {
        let (tensor, _) = moved(model, id)?;
        let part_of = |&id: &ValueId| {
            if let Op::Index(whole, _) = *model.op(id) {
                Some(whole)
            } else {
                None
            }
        };
        let Op::Item(_) = model.op(std::iter::successors(Some(tensor), part_of).last()?) else {
            return None;
        };
        let outer = model.loop_around(model.range(id))?;
        let StmtKind::Loop { head, .. } = &outer.kind else {
            return None;
        };
        (is_training(model, outer) || model.text(head.range).to_lowercase().contains("loader"))
            .then(|| {
                let candidate = CandidateFix::of(
                    "Add non_blocking=True",
                    edits::add_arguments(model, id, id, args![non_blocking = true]),
                )
                .assume(Claim::PinnedAndUnwritten(tensor));
                Match::new("The host waits for this copy", &[id])
                    .note("With `non_blocking=True` it goes on launching kernels.")
                    .low_gain(on_cpu(model))
                    .with_fix(candidate)
            })
    };
    model.own_values().filter_map(to_match).collect()
}

fn piecewise_copies(model: &FunctionModel<'_>) -> Vec<Match> {
    let joined = |id| {
        let list = model.range(model.input_of(id, [Operator::Cat, Operator::Stack])?);
        let (_, comprehension) = model.module.functions().find(|(_, function)| {
            function.range == list
                && function.name == "<listcomp>"
                && model.range(id).contains(list)
        })?;
        let statements = Stmt::walk(&comprehension.body);
        let StmtKind::Expr(Expr {
            kind: ExprKind::Other(element),
            ..
        }) = &statements.last()?.kind
        else {
            return None;
        };
        let ExprKind::Call { callee, arguments } = &element.first()?.kind else {
            return None;
        };
        let ExprKind::Attribute { base, name } = &callee.kind else {
            return None;
        };
        let variables: Vec<_> = statements
            .iter()
            .flat_map(|statement| {
                if let StmtKind::Loop {
                    target: Some(target),
                    ..
                } = &statement.kind
                {
                    target.bound_names()
                } else {
                    Vec::new()
                }
            })
            .collect();
        let is_fixed_device = |path: Vec<&str>| {
            path.last()
                .is_some_and(|name| name.starts_with("dev") || name.ends_with("device"))
                && !variables.contains(&path[0])
        };
        let is_move = match &arguments[..] {
            [] => lists("cuda npu", name),
            [device] => {
                name == "to"
                    && (matches!(device.value.kind, ExprKind::Str(_))
                        || device.value.dotted_path().is_some_and(is_fixed_device))
            }
            _ => false,
        };
        // Results that go to another tensor's device are being gathered from several devices.
        let is_of_a_tensor = |path: Vec<&str>| {
            let named = model
                .flow
                .bindings_before(id)
                .find(|(_, binding)| path == [binding.name.as_str()]);
            named.map_or(path.len() > 1 && path[0] != "self", |(_, binding)| {
                matches!(model.op(binding.value), Op::Attribute(..))
            })
        };
        if matches!(base.kind, ExprKind::Name(_))
            && arguments
                .first()
                .and_then(|device| device.value.dotted_path())
                .is_some_and(is_of_a_tensor)
        {
            return None;
        }
        let piece = model
            .module
            .parentheses_around(base.range)
            .unwrap_or(base.range);
        let suffix = Some(TextRange::new(piece.end, element[0].range.end))
            .filter(|&suffix| is_move && !model.text(suffix).contains("cpu"))?;
        let change = edits::together([
            edits::delete(model, suffix),
            Ok(edits::insert(
                model.range(id).end,
                model.text(suffix).trim(),
            )),
        ]);
        let candidate =
            CandidateFix::of("Join the pieces, then copy once", change).assume(Claim::PiecesOnHost);
        Some(
            Match::new("Each piece is copied to the device by itself", &[id])
                .at(model.range(id))
                .low_gain(on_cpu(model))
                .with_fix(candidate),
        )
    };
    let unused = |statement: &Stmt| {
        let StmtKind::Expr(call) = &statement.kind else {
            return None;
        };
        let id = model.value_of(call)?;
        let (tensor, _) = moved(model, id)?;
        // A module does move itself.
        let is_made = model
            .flow
            .callee_path(tensor)
            .and_then(|path| path.strip_prefix("torch."))
            .is_some_and(|name| lists(FILLED, name) || lists(RANDOM, name));
        (is_made
            || matches!(
                model.op(tensor),
                Op::Binary(..) | Op::Invert(_) | Op::Torch(..)
            ) && model.is_torch_tensor(tensor))
        .then(|| {
            Match::new("The result of this copy is not used", &[id]).note(format!(
                "It leaves `{tensor}` where it is: assign the result, or remove the call."
            ))
        })
    };
    model
        .own_values()
        .filter_map(joined)
        .chain(model.statements().into_iter().filter_map(unused))
        .collect()
}

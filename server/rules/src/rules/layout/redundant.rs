use hotfuse_ops::{Arg, Operator};
use hotfuse_profile::DType;
use hotfuse_semantic::Use;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::{ExprKind, Stmt, StmtKind};
use itertools::Itertools;

use crate::conditions::{Claim, Condition};
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::registry::rule;
use crate::rewrite::{Replacement, describe, small};

rule! {
    /// A cast to the dtype that the tensor was just cast to.
    ///
    /// `.half().float()` rounds on purpose, and is not reported.
    ///
    /// ## Example
    ///
    /// ```python
    /// return x.float().float()
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// return x.float()
    /// ```
    REDUNDANT_CAST { id: "redundant-cast", is_minor: true, check: casts }
}

rule! {
    /// A `.contiguous()` that the next step makes needless.
    ///
    /// That is a second `.contiguous()`, or a `.reshape`, which copies only if it must. One before `.view`
    /// is needed.
    ///
    /// ## Example
    ///
    /// ```python
    /// return self.proj(x.transpose(1, 2).contiguous().reshape(2, -1))
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// return self.proj(x.transpose(1, 2).reshape(2, -1))
    /// ```
    ///
    /// ## Preconditions
    ///
    /// The result of the `reshape` may now share memory with the input, and may not be contiguous. Nothing
    /// may write to either, or `.view` the result.
    REDUNDANT_CONTIGUOUS { id: "redundant-contiguous", is_minor: true, check: copies }
}

rule! {
    /// Two transposes that cancel, or two permutations that one can do.
    ///
    /// ## Example
    ///
    /// ```python
    /// return x.permute(1, 0, 2).permute(0, 2, 1)
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// return x.permute(1, 2, 0)
    /// ```
    REDUNDANT_TRANSPOSE { id: "redundant-transpose", is_minor: true, check: transposes }
}

const NO_KERNEL: &str = "it costs host time and no kernel";

fn casts(body: &FunctionModel<'_>) -> Vec<Match> {
    let named = |dtype| {
        if let Op::Imported(path) = body.op(dtype) {
            DType::from_path(path)
        } else {
            None
        }
    };
    let cast = |id| match body.op(id) {
        Op::Cast(input, dtype) => {
            Some((*input, *dtype)).filter(|_| !body.flow.is_in_place(id) && body.is_own(id))
        }
        Op::Call { arguments, .. } if arguments.len() == 1 => body
            .subject_of(id, Operator::To)
            .zip(body.flow.passed(id, "", Some(0))),
        _ => None,
    };
    let report = |id| {
        let (inner, dtype) = cast(id)?;
        let (_, earlier) =
            cast(inner).filter(|_| body.is_torch_tensor(id) || body.is_torch_tensor(inner))?;
        // `type_as` also moves a tensor to the other's device.
        let moves = |cast: ValueId| {
            body.text(body.range(cast))
                .rsplit('.')
                .next()
                .is_some_and(|call| call.starts_with("type_as"))
        };
        // A statement in between, such as `self.half()`, may change either dtype.
        let [first, second] = [inner, id].map(|cast| body.flow.value(cast).statement);
        let is_between = |statement: &&Stmt| {
            first.end <= statement.range.start && statement.range.end <= second.start
        };
        if moves(id) && !moves(inner) || body.statements().iter().any(is_between) {
            return None;
        }
        (body.flow.same(dtype, earlier)
            || named(dtype).is_some_and(|dtype| named(earlier) == Some(dtype)))
        .then(|| {
            Match::new("A cast that changes nothing", &[id])
                .low_gain(NO_KERNEL)
                .offer(left_out(body, id, &[id], inner, "Remove the second cast"))
        })
    };
    body.own_values().filter_map(report).collect()
}

fn copies(body: &FunctionModel<'_>) -> Vec<Match> {
    let report = |id| {
        let inner = body
            .input_of(id, [Operator::Contiguous, Operator::Reshape])
            .filter(|&inner| body.is_own(inner))?;
        let x = body.input_of(inner, Operator::Contiguous)?;
        if body.input_of(id, Operator::Contiguous).is_some() {
            let offer = left_out(body, id, &[id], inner, "Remove the second contiguous");
            return Some(
                Match::new("A tensor that is contiguous already", &[id])
                    .low_gain(NO_KERNEL)
                    .offer(offer),
            );
        }
        // Its other readers may need it, and so may a `view` further on.
        if body.consumers(inner) != [id]
            || body
                .flow
                .reads
                .iter()
                .filter(|read| body.flow.bindings[read.binding].value == inner)
                .count()
                > 1
            || body.is_viewed(id)
            || body.is_written_to(id, inner)
            || body.is_written_to(x, inner)
        {
            return None;
        }
        let offer = left_out(body, inner, &[inner], x, "Remove the contiguous")
            .require((!body.escapes(id)).then_some(true), Claim::ResultStaysHere)
            .needs(
                body,
                Condition::InputUnwritten {
                    input: x,
                    root: inner,
                },
            )
            .needs(
                body,
                Condition::ResultUnused {
                    root: id,
                    kind: Use::View,
                    input: None,
                },
            );
        Some(
            Match::new("A copy before `reshape`", &[inner])
                .low_gain("`reshape` makes the same copy, unless a view will do")
                .offer(offer),
        )
    };
    body.own_values().filter_map(report).collect()
}

fn transposes(body: &FunctionModel<'_>) -> Vec<Match> {
    let report = |id| {
        let (inner, second) = reordering(body, id)?;
        let (x, first) = reordering(body, inner).filter(|_| {
            body.is_own(inner) && body.consumers(inner) == [id] && body.is_torch_chain(&[inner, id])
        })?;
        let offer = match (first, second) {
            (Reordering::Permute(first), Reordering::Permute(second))
                if first.len() == second.len() =>
            {
                let order: Vec<_> = second.iter().map(|&axis| first[axis]).collect();
                match order.iter().copied().eq(0..order.len()) {
                    true => without_both(body, [inner, id], x),
                    false => CandidateFix::exact(
                        body,
                        "Permute once",
                        id,
                        &[inner, id],
                        &format!("{x}.permute({})", order.iter().join(", ")),
                    ),
                }
            }
            (first, second) => (first == second).then(|| without_both(body, [inner, id], x))?,
        };
        offer.change.is_ok().then(|| {
            Match::new("Axes that are reordered twice", &[inner, id])
                .low_gain(NO_KERNEL)
                .offer(offer)
        })
    };
    Match::best_readings(body, body.own_values().filter_map(report).collect())
}

/// The result is then `x` itself and no view of it, which shows if it is a parameter or a leaf, or is reshaped in place.
fn without_both(body: &FunctionModel<'_>, chain: [ValueId; 2], x: ValueId) -> CandidateFix {
    let [_, root] = chain;
    let is_in_place = |&user: &ValueId| {
        body.called_name(user)
            .is_some_and(|name| name.ends_with('_'))
    };
    let stays_here = !body.escapes(root) && !body.consumers(root).iter().any(is_in_place);
    left_out(body, root, &chain, x, "Remove both")
        .require(stays_here.then_some(true), Claim::NotReliedOnAsView(x))
}

#[derive(PartialEq)]
enum Reordering {
    Swap(i64, i64),
    /// `.T` or `.t()`.
    Reverse,
    Permute(Vec<usize>),
}

fn reordering(body: &FunctionModel<'_>, id: ValueId) -> Option<(ValueId, Reordering)> {
    let number = |parameter| body.axis_number(body.argument(id, parameter)?);
    Some(match body.op(id) {
        Op::Attribute(x, name) if name == "T" => (*x, Reordering::Reverse),
        Op::Torch(Operator::T, arguments) => (arguments[0]?, Reordering::Reverse),
        Op::Torch(Operator::Transpose, arguments) => (
            arguments[0]?,
            Reordering::Swap(
                number(Arg::Dim0)?.min(number(Arg::Dim1)?),
                number(Arg::Dim0)?.max(number(Arg::Dim1)?),
            ),
        ),
        Op::Torch(Operator::Permute, arguments) => {
            let axes = body.items(arguments[1]?)?;
            let position = |&axis: &ValueId| {
                Some(body.axis_number(axis)?.rem_euclid(axes.len() as i64) as usize)
            };
            (
                arguments[0]?,
                Reordering::Permute(axes.iter().map(position).collect::<Option<_>>()?),
            )
        }
        _ => return None,
    })
}

/// Puts `input` in the place of the chain. What would become `x = x` goes altogether.
fn left_out(
    body: &FunctionModel<'_>,
    root: ValueId,
    chain: &[ValueId],
    input: ValueId,
    title: &str,
) -> CandidateFix {
    let range = body.range(root);
    let code = input.to_string();
    let statement = body.statements_around(range).pop().filter(|statement| match &statement.kind {
        StmtKind::Assign { targets, value } => {
            let is_input = |name: &String| *name == describe(body, Some(root), &code) && body.flow.value(input).statement != statement.range;
            value.range == range && chain.iter().all(|&id| range.contains(body.range(id))) && matches!(&targets[..], [only] if matches!(&only.kind, ExprKind::Name(name) if is_input(name)))
        }
        _ => false,
    });
    match statement {
        Some(statement) => CandidateFix::of(title, small::remove_statement(body, statement))
            .dropping(body, &Replacement::of(body, root, chain, &code)),
        None => CandidateFix::exact(body, title, root, chain, &code),
    }
}

use hotfuse_ops::{Arg, Operator};
use hotfuse_profile::DType;
use hotfuse_semantic::Use;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::{ExprKind, Stmt, StmtKind};

use crate::conditions::{Claim, Condition};
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::registry::rule;
use crate::rewrite::code::{Argument, Build, Code};
use crate::rewrite::{Replacement, edits, source_of};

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

fn casts(model: &FunctionModel<'_>) -> Vec<Match> {
    let named = |dtype| {
        if let Op::Imported(path) = model.op(dtype) {
            DType::from_path(path)
        } else {
            None
        }
    };
    let cast = |id| match model.op(id) {
        Op::Cast(input, dtype) => {
            Some((*input, *dtype)).filter(|_| !model.flow.is_in_place(id) && model.is_own(id))
        }
        Op::Call { arguments, .. } if arguments.len() == 1 => model
            .subject_of(id, Operator::To)
            .zip(model.flow.passed(id, "", Some(0))),
        _ => None,
    };
    let to_match = |id| {
        let (inner, dtype) = cast(id)?;
        let (_, earlier) =
            cast(inner).filter(|_| model.is_torch_tensor(id) || model.is_torch_tensor(inner))?;
        // `type_as` also moves a tensor to the other's device.
        let moves = |cast: ValueId| {
            model
                .text(model.range(cast))
                .rsplit('.')
                .next()
                .is_some_and(|call| call.starts_with("type_as"))
        };
        // A statement in between, such as `self.half()`, may change either dtype.
        let [first, second] = [inner, id].map(|cast| model.flow.value(cast).statement);
        let is_between = |statement: &&Stmt| {
            first.end <= statement.range.start && statement.range.end <= second.start
        };
        if moves(id) && !moves(inner) || model.statements().iter().any(is_between) {
            return None;
        }
        (model.flow.same(dtype, earlier)
            || named(dtype).is_some_and(|dtype| named(earlier) == Some(dtype)))
        .then(|| {
            Match::new("A cast that changes nothing", &[id])
                .low_gain(NO_KERNEL)
                .with_fix(left_out(model, id, &[id], inner, "Remove the second cast"))
        })
    };
    model.own_values().filter_map(to_match).collect()
}

fn copies(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |id| {
        let inner = model
            .input_of(id, [Operator::Contiguous, Operator::Reshape])
            .filter(|&inner| model.is_own(inner))?;
        let x = model.input_of(inner, Operator::Contiguous)?;
        if model.input_of(id, Operator::Contiguous).is_some() {
            let candidate = left_out(model, id, &[id], inner, "Remove the second contiguous");
            return Some(
                Match::new("A tensor that is contiguous already", &[id])
                    .low_gain(NO_KERNEL)
                    .with_fix(candidate),
            );
        }
        // Its other readers may need it, and so may a `view` further on.
        if model.consumers(inner) != [id]
            || model
                .flow
                .reads
                .iter()
                .filter(|read| model.flow.bindings[read.binding].value == inner)
                .count()
                > 1
            || model.is_viewed(id)
            || model.is_written_to(id, inner)
            || model.is_written_to(x, inner)
        {
            return None;
        }
        let candidate = left_out(model, inner, &[inner], x, "Remove the contiguous")
            .require((!model.escapes(id)).then_some(true), Claim::ResultStaysHere)
            .needs(
                model,
                Condition::InputUnwritten {
                    input: x,
                    root: inner,
                },
            )
            .needs(
                model,
                Condition::ResultUnused {
                    root: id,
                    kind: Use::View,
                    input: None,
                },
            );
        Some(
            Match::new("A copy before `reshape`", &[inner])
                .low_gain("`reshape` makes the same copy, unless a view will do")
                .with_fix(candidate),
        )
    };
    model.own_values().filter_map(to_match).collect()
}

fn transposes(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |id| {
        let (inner, second) = reordering(model, id)?;
        let (x, first) = reordering(model, inner).filter(|_| {
            model.is_own(inner)
                && model.consumers(inner) == [id]
                && model.is_torch_chain(&[inner, id])
        })?;
        let candidate = match (first, second) {
            (Reordering::Permute(first), Reordering::Permute(second))
                if first.len() == second.len() =>
            {
                let order: Vec<_> = second.iter().map(|&axis| first[axis]).collect();
                match order.iter().copied().eq(0..order.len()) {
                    true => without_both(model, [inner, id], x),
                    false => CandidateFix::exact(
                        model,
                        "Permute once",
                        id,
                        &[inner, id],
                        x.method(
                            "permute",
                            order.into_iter().map(Argument::positional).collect(),
                        ),
                    ),
                }
            }
            (first, second) => (first == second).then(|| without_both(model, [inner, id], x))?,
        };
        candidate.change.is_ok().then(|| {
            Match::new("Axes that are reordered twice", &[inner, id])
                .low_gain(NO_KERNEL)
                .with_fix(candidate)
        })
    };
    Match::best_readings(model, model.own_values().filter_map(to_match).collect())
}

/// The result is then `x` itself and no view of it, which shows if it is a parameter or a leaf, or is reshaped in place.
fn without_both(model: &FunctionModel<'_>, chain: [ValueId; 2], x: ValueId) -> CandidateFix {
    let [_, root] = chain;
    let is_in_place = |&user: &ValueId| {
        model
            .called_name(user)
            .is_some_and(|name| name.ends_with('_'))
    };
    let stays_here = !model.escapes(root) && !model.consumers(root).iter().any(is_in_place);
    left_out(model, root, &chain, x, "Remove both")
        .require(stays_here.then_some(true), Claim::NotReliedOnAsView(x))
}

#[derive(PartialEq)]
enum Reordering {
    Swap(i64, i64),
    /// `.T` or `.t()`.
    Reverse,
    Permute(Vec<usize>),
}

fn reordering(model: &FunctionModel<'_>, id: ValueId) -> Option<(ValueId, Reordering)> {
    let number = |parameter| model.axis_number(model.argument(id, parameter)?);
    Some(match model.op(id) {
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
            let axes = model.items(arguments[1]?)?;
            let position = |&axis: &ValueId| {
                Some(model.axis_number(axis)?.rem_euclid(axes.len() as i64) as usize)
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
    model: &FunctionModel<'_>,
    root: ValueId,
    chain: &[ValueId],
    input: ValueId,
    title: &str,
) -> CandidateFix {
    let range = model.range(root);
    let code = Code::Value(input);
    let statement = model.statements_around(range).pop().filter(|statement| match &statement.kind {
        StmtKind::Assign { targets, value } => {
            let is_input = |name: &String| source_of(model, root, input).as_ref() == Some(name) && model.flow.value(input).statement != statement.range;
            value.range == range && chain.iter().all(|&id| range.contains(model.range(id))) && matches!(&targets[..], [only] if matches!(&only.kind, ExprKind::Name(name) if is_input(name)))
        }
        _ => false,
    });
    match statement {
        Some(statement) => CandidateFix::of(title, edits::remove_statement(model, statement))
            .dropping(model, &Replacement::of(model, root, chain, code)),
        None => CandidateFix::exact(model, title, root, chain, code),
    }
}

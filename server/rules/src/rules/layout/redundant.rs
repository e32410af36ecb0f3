use hotfuse_ops::{Arg, DType, Operator};
use hotfuse_rewrite::code::{Argument, Build};
use hotfuse_rewrite::{Replacement, edits, source_of};
use hotfuse_semantic::Use;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::{Expr, ExprKind, Stmt, StmtKind};

use crate::conditions::{Claim, Condition};
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::registry::{Tier, rule};
use crate::rules::search::each_value;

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
    REDUNDANT_CAST {
        id: "redundant-cast",
        is_minor: true,
        tier: Tier::Respelling,
        check: casts,
    }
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
    REDUNDANT_CONTIGUOUS {
        id: "redundant-contiguous",
        is_minor: true,
        tier: Tier::Respelling,
        check: copies,
    }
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
    REDUNDANT_TRANSPOSE {
        id: "redundant-transpose",
        is_minor: true,
        tier: Tier::Respelling,
        check: transposes,
    }
}

const NO_KERNEL: &str = "it costs host time and no kernel";

/// A cast such as `input.to(dtype)`, in any spelling.
struct Cast {
    input: ValueId,
    dtype: ValueId,
}

/// A change in the order of a tensor's axes.
#[derive(PartialEq)]
enum Reordering {
    /// A `transpose`, with the lower axis first.
    Swap(i64, i64),
    /// `.T` or `.t()`.
    Reverse,
    Permute(Vec<usize>),
}

fn casts(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, second_cast)
}

fn second_cast(model: &FunctionModel<'_>, root: ValueId) -> Option<Match> {
    let Cast {
        input: inner,
        dtype,
    } = cast(model, root)?;
    let earlier_dtype = cast(model, inner)?.dtype;
    let named = |dtype| match model.op(dtype) {
        Op::Imported(path) => DType::from_path(path),
        _ => None,
    };
    let is_same = model.flow.same(dtype, earlier_dtype)
        || named(dtype).is_some() && named(dtype) == named(earlier_dtype);
    let is_torch = model.is_torch_tensor(root) || model.is_torch_tensor(inner);
    // `type_as` also moves a tensor to the device of its argument.
    let moves = is_type_as(model, root) && !is_type_as(model, inner);
    // A statement between the casts, such as `self.half()`, may change either dtype.
    if !is_same || !is_torch || moves || has_statement_between(model, inner, root) {
        return None;
    }
    let candidate = leaving_out(model, "Remove the second cast", root, &[root], inner);
    Some(
        Match::new("A cast that changes nothing", &[root])
            .low_gain(NO_KERNEL)
            .with_fix(candidate),
    )
}

fn cast(model: &FunctionModel<'_>, id: ValueId) -> Option<Cast> {
    match *model.op(id) {
        Op::Cast(input, dtype) if model.is_own(id) && !model.flow.is_in_place(id) => {
            Some(Cast { input, dtype })
        }
        // The flow keeps `x.to(target)` as a plain call if it cannot tell whether `target` is a
        // dtype or a device.
        Op::Call { ref arguments, .. } if arguments.len() == 1 => Some(Cast {
            input: model.subject_of(id, Operator::To)?,
            dtype: model.flow.passed(id, "", Some(0))?,
        }),
        _ => None,
    }
}

fn is_type_as(model: &FunctionModel<'_>, cast: ValueId) -> bool {
    let last_part = model.text(model.range(cast)).rsplit('.').next();
    last_part.is_some_and(|call| call.starts_with("type_as"))
}

fn has_statement_between(model: &FunctionModel<'_>, first: ValueId, second: ValueId) -> bool {
    let start = model.flow.value(first).statement.end;
    let end = model.flow.value(second).statement.start;
    let is_between =
        |statement: &&Stmt| start <= statement.range.start && statement.range.end <= end;
    start < end
        && !model.module.text()[start..end].trim().is_empty()
        && model.statements().iter().any(is_between)
}

fn copies(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, |model, root| {
        second_contiguous(model, root).or_else(|| copy_before_reshape(model, root))
    })
}

fn second_contiguous(model: &FunctionModel<'_>, root: ValueId) -> Option<Match> {
    let inner = model
        .input_of(root, Operator::Contiguous)
        .filter(|&inner| model.is_own(inner))?;
    model.input_of(inner, Operator::Contiguous)?;
    let candidate = leaving_out(model, "Remove the second contiguous", root, &[root], inner);
    Some(
        Match::new("A tensor that is contiguous already", &[root])
            .low_gain(NO_KERNEL)
            .with_fix(candidate),
    )
}

fn copy_before_reshape(model: &FunctionModel<'_>, reshape: ValueId) -> Option<Match> {
    let flow = model.flow;
    let copy = model
        .input_of(reshape, Operator::Reshape)
        .filter(|&copy| model.is_own(copy))?;
    let x = model.input_of(copy, Operator::Contiguous)?;
    // Other readers of the copy may need it to be contiguous, and so may a `view` further on.
    let n_reads: usize = flow
        .bindings_of(copy)
        .map(|(index, _)| flow.reads_of(index).len())
        .sum();
    let is_needed = model.consumers(copy) != [reshape] || n_reads > 1 || model.is_viewed(reshape);
    // Without the copy, a write to either tensor could show in the other.
    if is_needed || model.is_written_to(reshape, copy) || model.is_written_to(x, copy) {
        return None;
    }
    let candidate = leaving_out(model, "Remove the contiguous", copy, &[copy], x)
        .assume_if(model.escapes(reshape), Claim::ResultStaysHere)
        .needs(
            model,
            Condition::InputUnwritten {
                input: x,
                root: copy,
            },
        )
        .needs_unused(model, reshape, Use::View);
    Some(
        Match::new("A copy before `reshape`", &[copy])
            .low_gain("`reshape` makes the same copy, unless a view will do")
            .with_fix(candidate),
    )
}

fn transposes(model: &FunctionModel<'_>) -> Vec<Match> {
    Match::best_readings(model, each_value(model, second_reordering))
}

fn second_reordering(model: &FunctionModel<'_>, root: ValueId) -> Option<Match> {
    let (inner, second) = reordering(model, root)?;
    let (x, first) = reordering(model, inner)?;
    let chain = [inner, root];
    if !model.is_own(inner) || model.consumers(inner) != [root] || !model.is_torch_chain(&chain) {
        return None;
    }
    let candidate = match (first, second) {
        (Reordering::Permute(first), Reordering::Permute(second))
            if first.len() == second.len() =>
        {
            let order: Vec<_> = second.iter().map(|&axis| first[axis]).collect();
            if order.iter().copied().eq(0..order.len()) {
                without_both(model, chain, x)
            } else {
                let code = x.method(
                    "permute",
                    order.into_iter().map(Argument::positional).collect(),
                );
                CandidateFix::exact(model, "Permute once", root, &chain, code)
            }
        }
        (first, second) if first == second => without_both(model, chain, x),
        _ => return None,
    };
    if candidate.is_refused() {
        return None;
    }
    Some(
        Match::new("Axes that are reordered twice", &chain)
            .low_gain(NO_KERNEL)
            .with_fix(candidate),
    )
}

/// Removes two reorderings that cancel. The result is then `x` itself instead of a view of `x`. The
/// difference matters if `x` is a parameter or a leaf, or if the result is reshaped in place.
fn without_both(model: &FunctionModel<'_>, chain: [ValueId; 2], x: ValueId) -> CandidateFix {
    let [_, root] = chain;
    let is_in_place = |&user: &ValueId| {
        model
            .called_name(user)
            .is_some_and(|name| name.ends_with('_'))
    };
    let may_show = model.escapes(root) || model.consumers(root).iter().any(is_in_place);
    leaving_out(model, "Remove both", root, &chain, x)
        .assume_if(may_show, Claim::NotReliedOnAsView(x))
}

/// The tensor whose axes `id` reorders, and how.
fn reordering(model: &FunctionModel<'_>, id: ValueId) -> Option<(ValueId, Reordering)> {
    let (operator, arguments) = match model.op(id) {
        Op::Attribute(x, name) if name == "T" => return Some((*x, Reordering::Reverse)),
        Op::Torch(operator, arguments) => (operator, arguments),
        _ => return None,
    };
    let reordering = match operator {
        Operator::T => Reordering::Reverse,
        Operator::Transpose => {
            let first = model.axis_number(model.argument(id, Arg::Dim0)?)?;
            let second = model.axis_number(model.argument(id, Arg::Dim1)?)?;
            Reordering::Swap(first.min(second), first.max(second))
        }
        Operator::Permute => {
            let axes = model.items(arguments[1]?)?;
            let from_start = |&axis: &ValueId| {
                Some(model.axis_number(axis)?.rem_euclid(axes.len() as i64) as usize)
            };
            Reordering::Permute(axes.iter().map(from_start).collect::<Option<_>>()?)
        }
        _ => return None,
    };
    Some((arguments[0]?, reordering))
}

/// Puts `input` in the place of `chain`, which ends with `root`. A statement that would
/// become `x = x` is removed instead.
fn leaving_out(
    model: &FunctionModel<'_>,
    title: &str,
    root: ValueId,
    chain: &[ValueId],
    input: ValueId,
) -> CandidateFix {
    let range = model.range(root);
    let replacement = Replacement::of(model, root, chain, input.into());
    if let Some(statement) = model.statements_around(range).pop()
        && let StmtKind::Assign { targets, value } = &statement.kind
        && let [
            Expr {
                kind: ExprKind::Name(name),
                ..
            },
        ] = &targets[..]
        && value.range == range
        && chain.iter().all(|&step| range.contains(model.range(step)))
        && model.flow.value(input).statement != statement.range
        && source_of(model, root, input).as_ref() == Some(name)
    {
        return CandidateFix::of(title, edits::remove_statement(model, statement))
            .dropping(model, &replacement);
    }
    CandidateFix::replacing(model, title, replacement)
}

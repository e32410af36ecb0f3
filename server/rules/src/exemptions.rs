//! Code that gets no finding: functions that a compiler fuses anyway, and chains that are the
//! deliberate fallback of a fused call.

use hotfuse_ops::Operator;
use hotfuse_rewrite::Replacement;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::{Expr, ExprKind, Stmt, StmtKind};
use hotfuse_syntax::{Function, FunctionId, Meaning, Module, TextRange};
use itertools::Itertools;

use crate::function::FunctionModel;
use crate::matches::Match;

const COMPILERS: [&str; 3] = [
    "torch.compile",
    "torch.jit.script",
    "torch.jit.script_method",
];

/// A test that contains one of these words is taken to choose between a fused call and its
/// fallback.
const SWITCHES: [&str; 7] = [
    "available",
    "cuda",
    "flash",
    "fused",
    "hasattr",
    "npu",
    "sdpa",
];

/// The names of the functions that the file passes to a compiler, as in `torch.compile(name)`.
pub(crate) fn compiled_names(module: &Module) -> Vec<&str> {
    let text = module.text();
    let ends = COMPILERS.into_iter().flat_map(|compiler| {
        text.match_indices(compiler)
            .map(|(at, found)| at + found.len())
    });
    let name = |end: usize| {
        let name = text[end..]
            .strip_prefix('(')?
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .next()?;
        module
            .is_node(TextRange::new(end + 1, end + 1 + name.len()))
            .then_some(name)
    };
    ends.filter_map(name).collect()
}

/// Whether the function is compiled, alone or as part of its class or of a function around it.
pub(crate) fn is_compiled(module: &Module, id: FunctionId, compiled_names: &[&str]) -> bool {
    let compiles = |decorator: &Expr| {
        let callee = if let ExprKind::Call { callee, .. } = &decorator.kind {
            callee
        } else {
            decorator
        };
        module
            .imported_path(FunctionId::MODULE, callee)
            .is_some_and(|path| COMPILERS.contains(&path.as_str()))
            || is_compiling_helper(module, callee)
    };
    let is_wrapped =
        |function: &Function| function.class.is_none() && compiled_names.contains(&&*function.name);
    std::iter::successors(Some(module.function(id)), |function| {
        Some(module.function(function.parent?))
    })
    .any(|function| {
        let of_class = function
            .class
            .iter()
            .flat_map(|&class| &module.class(class).decorators);
        function.decorators.iter().chain(of_class).any(compiles) || is_wrapped(function)
    })
}

/// Whether compiled code of the same file calls this function, directly or through a few other
/// functions. The compiler then fuses the function into its caller.
pub(crate) fn is_called_by_compiled_code(module: &Module, id: FunctionId) -> bool {
    const MAX_DEPTH: usize = 3;

    let compiled_names = compiled_names(module);
    let mut callees = vec![id];
    for _ in 0..MAX_DEPTH {
        callees = callees
            .into_iter()
            .flat_map(|callee| callers(module, callee))
            .unique()
            .collect();
        if callees
            .iter()
            .any(|&caller| is_compiled(module, caller, &compiled_names))
        {
            return true;
        }
    }
    false
}

/// The functions that name a top-level function, or that a method's class passes the method to.
fn callers(module: &Module, id: FunctionId) -> Vec<FunctionId> {
    let function = module.function(id);
    let mentions = module.mentions(&function.name);
    match function.class {
        Some(class) => mentions
            .filter(|&mention| module.class(class).range.contains(mention))
            .filter_map(|mention| module.callee_taking(mention))
            .filter_map(
                |callee| match module.meaning(FunctionId::MODULE, &module.text()[callee]) {
                    Meaning::Function(receiver) => Some(receiver),
                    _ => None,
                },
            )
            .collect(),
        None if function.parent == Some(FunctionId::MODULE) => mentions
            .map(|mention| module.function_at(mention))
            .collect(),
        None => Vec::new(),
    }
}

/// Whether `decorator` names a function of this file that returns the result of a compiler.
fn is_compiling_helper(module: &Module, decorator: &Expr) -> bool {
    let ExprKind::Name(name) = &decorator.kind else {
        return false;
    };
    let Meaning::Function(helper) = module.meaning(FunctionId::MODULE, name) else {
        return false;
    };
    let last = module.function(helper).body.last();
    let Some(StmtKind::Return(Some(result))) = last.map(|statement| &statement.kind) else {
        return false;
    };
    let ExprKind::Call { callee, .. } = &result.kind else {
        return false;
    };
    let path = module.imported_path(helper, callee);
    path.is_some_and(|path| COMPILERS.contains(&path.as_str()))
}

/// Whether another path through the function already calls the operator that the match offers. The
/// author then knows that operator, and keeps the chain for machines on which the operator is not
/// available.
pub(crate) fn is_fallback(model: &FunctionModel<'_>, found: &Match) -> bool {
    let Some(&root) = found.values.last() else {
        return false;
    };
    // Such a fix may repeat the statements that make its inputs, so the inputs tell nothing.
    let mut replacements = found.candidates.iter().flat_map(|offer| &offer.replacement);
    if replacements.any(Replacement::keeps_old_code) {
        return has_fused_sibling(model, found, root);
    }
    let operands = found.values.iter().flat_map(|&id| model.op(id).operands());
    // `einsum` and `cat` take their tensors in a list.
    let unpacked = operands.flat_map(|operand| {
        model
            .items(operand)
            .map_or_else(|| vec![operand], <[_]>::to_vec)
    });
    let inputs: Vec<_> = unpacked.map(|input| model.uncast(input)).collect();
    let is_input = |operand: &ValueId| {
        // The call may take `x.contiguous()`, `q.transpose(1, 2)` or `cos[None]`.
        let source = |id: &ValueId| match *model.op(*id) {
            Op::Cast(input, _) | Op::Index(input, _) => Some(input),
            Op::Call { .. } if model.called_name(*id) == Some("unflatten") => {
                model.flow.method_call(*id).map(|(receiver, _)| receiver)
            }
            Op::Call { .. } => model.subject_of(*id, Operator::ViewAsReal),
            _ => model.input_of(
                *id,
                [
                    Operator::Contiguous,
                    Operator::Flatten,
                    Operator::Permute,
                    Operator::Reshape,
                    Operator::Transpose,
                    Operator::Unsqueeze,
                ],
            ),
        };
        let mut sources = std::iter::successors(Some(*operand), source)
            .filter(|&id| !model.kinds.of(id).is_number());
        sources.any(|source| inputs.iter().any(|&input| model.flow.same(input, source)))
    };
    let is_switched = |call: ValueId| {
        model
            .tests_around(model.range(call))
            .iter()
            .any(|test| SWITCHES.iter().any(|word| test.contains(word)))
    };
    model.own_values().any(|id| {
        calls_offered(model, id, found)
            && !found.values.contains(&id)
            && excludes(model, id, root)
            && (model.op(id).operands().iter().any(is_input) || is_switched(id))
    })
}

/// Whether an operator that `found` offers is called where `anchor` cannot run. A match on one
/// path is then the old code that a fix kept, whatever inputs the call has.
pub(crate) fn has_fused_sibling(model: &FunctionModel<'_>, found: &Match, anchor: ValueId) -> bool {
    let mut calls = model.own_values();
    calls.any(|id| calls_offered(model, id, found) && excludes(model, id, anchor))
}

/// Whether `call` calls an operator that `found` offers, or a kernel that is named after one.
fn calls_offered(model: &FunctionModel<'_>, call: ValueId, found: &Match) -> bool {
    let Some(name) = model.called_name(call) else {
        return false;
    };
    let mut offered = found.candidates.iter().filter_map(|offer| offer.operator);
    offered.any(|operator| {
        let offered = operator.name();
        name == offered
            || (name.starts_with("fused") || name.starts_with("npu_")) && name.contains(offered)
            || offered.ends_with("attention") && name.contains("flash")
    })
}

/// Whether `root` cannot run if `call` runs. That is so if the two are on different branches of a
/// choice, or if the block that holds `call` returns.
fn excludes(model: &FunctionModel<'_>, call: ValueId, root: ValueId) -> bool {
    let first = model.flow.value(call);
    let second = model.flow.value(root);
    if first.is_conditional && second.is_conditional {
        return first.statement == second.statement;
    }
    model
        .statements_around(first.range)
        .into_iter()
        .any(|outer| {
            let holds = |block: &[Stmt], range| {
                block
                    .iter()
                    .any(|statement| statement.range.contains(range))
            };
            let own = outer
                .blocks()
                .into_iter()
                .find(|block| holds(block, first.range));
            let returns = |block: &[Stmt]| {
                block
                    .last()
                    .is_some_and(|last| matches!(last.kind, StmtKind::Return(_)))
            };
            matches!(outer.kind, StmtKind::If { .. } | StmtKind::Try { .. })
                && own.is_some_and(|own| {
                    !holds(own, second.statement)
                        && (outer.range.contains(second.statement) || returns(own))
                })
        })
}

//! Decides which values of a flow may lie in a region.

use hotfuse_ops::{Arg, DType, Fusion, Operator};
use hotfuse_syntax::ast::{BinaryOperator, Comparison};

use super::Operation;
use crate::flow::{Kind, Op, ValueId};
use crate::function::FunctionFacts;

/// What a value is to a region that may hold it.
#[derive(Clone, Copy)]
pub(super) enum Role {
    Node(Operation),
    /// Python works the value out without running an operator, as it does a size or a tuple.
    Bookkeeping,
}

/// `None` if `id` must stay outside every region.
pub(super) fn role(facts: &FunctionFacts<'_>, id: ValueId) -> Option<Role> {
    if facts.flow.is_in_place(id) || facts.flow.is_unseen_call(id) {
        return None;
    }
    let arithmetic = |operator: Option<Operator>| {
        if is_tensor(facts, id) {
            Some(Role::Node(Operation::Operator(
                operator?,
                Fusion::Pointwise,
            )))
        } else {
            Some(Role::Bookkeeping)
        }
    };
    match *facts.op(id) {
        Op::Int(_) | Op::Float(_) | Op::Bool(_) | Op::None | Op::Ellipsis | Op::Str(Some(_)) => {
            Some(Role::Bookkeeping)
        }
        Op::Sequence(_) | Op::Container(_) | Op::Slice(_) | Op::Starred(_) => {
            Some(Role::Bookkeeping)
        }
        Op::Imported(_) | Op::Outer(_) | Op::Attribute(..) => Some(Role::Bookkeeping),
        Op::Binary(BinaryOperator::MatMul, ..) => None,
        Op::Binary(operator, ..) => arithmetic(of_sign(operator)),
        Op::Negate(_) => arithmetic(Some(Operator::Neg)),
        Op::Compare(comparison, ..) => arithmetic(Some(of_comparison(comparison)?)),
        // A last-bit difference before such a cast would become a whole step.
        Op::Cast(_, dtype) if facts.named_dtype(dtype).is_some_and(DType::is_whole) => None,
        Op::Cast(..) => Some(Role::Node(Operation::Cast)),
        Op::Index(base, ref indices) => of_subscript(facts, base, indices),
        Op::Torch(operator, _) => of_operator(facts, id, operator),
        Op::Call { .. } => of_call(facts, id),
        _ => None,
    }
}

/// Whether `id` is certain to be a tensor of torch's, and so no number and no array of NumPy's.
fn is_tensor(facts: &FunctionFacts<'_>, id: ValueId) -> bool {
    facts.flow.value(id).is_torch || facts.is_torch_tensor(id)
}

fn of_sign(operator: BinaryOperator) -> Option<Operator> {
    Some(match operator {
        BinaryOperator::Add => Operator::Add,
        BinaryOperator::Sub => Operator::Sub,
        BinaryOperator::Mul => Operator::Mul,
        BinaryOperator::Div => Operator::Div,
        BinaryOperator::Pow => Operator::Pow,
        _ => return None,
    })
}

fn of_comparison(comparison: Comparison) -> Option<Operator> {
    Some(match comparison {
        Comparison::Less => Operator::Lt,
        Comparison::LessEqual => Operator::Le,
        Comparison::Greater => Operator::Gt,
        Comparison::GreaterEqual => Operator::Ge,
        _ => return None,
    })
}

/// An index that may be a tensor stays outside, because the result's shape may then depend on data.
/// A slice's bounds are taken for numbers unless the source shows otherwise.
fn of_subscript(facts: &FunctionFacts<'_>, base: ValueId, indices: &[ValueId]) -> Option<Role> {
    let is_number = |id: ValueId| facts.kinds.of(id).is_number() || *facts.op(id) == Op::None;
    let is_static = |&index: &ValueId| match facts.op(index) {
        Op::Slice(bounds) => !bounds.iter().any(|&id| facts.kinds.of(id).is_tensor()),
        Op::Ellipsis => true,
        _ => is_number(index),
    };
    if !indices.iter().all(is_static) {
        return None;
    }
    let is_tuple = matches!(facts.op(base), Op::Torch(operator, _) if operator.returns_tuple());
    match facts.kinds.of(base) {
        Kind::Shape => Some(Role::Bookkeeping),
        _ if is_tuple => Some(Role::Bookkeeping),
        Kind::Tensor { .. } => Some(Role::Node(Operation::Slice)),
        _ if indices.len() > 1 => Some(Role::Node(Operation::Slice)),
        _ => None,
    }
}

fn of_operator(facts: &FunctionFacts<'_>, id: ValueId, operator: Operator) -> Option<Role> {
    let fusion = operator.fusion()?;
    // A list that is not written out may have another length at each call.
    if fusion == Fusion::Join {
        facts.items(facts.flow.argument(id, Arg::Tensors)?)?;
    }
    (fusion == Fusion::View || is_tensor(facts, id))
        .then_some(Role::Node(Operation::Operator(operator, fusion)))
}

/// The role of a call that has no signature in the table of operators.
fn of_call(facts: &FunctionFacts<'_>, id: ValueId) -> Option<Role> {
    let (name, is_torch) = match facts.flow.callee_path(id) {
        Some(path) => match path.rsplit_once('.')? {
            ("math", _) => return Some(Role::Bookkeeping),
            (package, name) => (name, matches!(package, "torch" | "torch.nn.functional")),
        },
        None => {
            let (receiver, name) = facts.flow.method_call(id)?;
            (name, facts.is_torch_tensor(receiver))
        }
    };
    let operator = Operator::named(name).filter(|_| is_torch)?;
    // `torch.where(mask)` gives as many indices as the mask has set.
    let fusion = operator.fusion().filter(|_| operator != Operator::Where)?;
    (fusion != Fusion::Join).then_some(Role::Node(Operation::Operator(operator, fusion)))
}

/// Whether an attribute of this name usually holds an activation: `act`, `act_fn`, `activation1`.
pub(super) fn is_activation_name(name: &str) -> bool {
    let mut words = name.trim_end_matches(char::is_numeric).rsplit('_');
    let last = words.find(|word| !matches!(*word, "" | "fn" | "func" | "function"));
    matches!(last, Some("act" | "activation" | "nonlinearity"))
}

//! Recognises a weight or a bias that the code applies only if it is not `None`.

use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator::{Add, Mul};
use hotfuse_syntax::ast::Comparison;

use crate::function::FunctionModel;

/// Finds `b` in `y + b if b is not None else y`, or in the same choice with `y * b`.
pub(crate) fn optional_operand(
    model: &FunctionModel<'_>,
    test: ValueId,
    then: ValueId,
    otherwise: ValueId,
) -> Option<ValueId> {
    let Op::Compare(Comparison::IsNot, tested, none) = *model.op(test) else {
        return None;
    };
    let mut operands = [Add, Mul]
        .into_iter()
        .flat_map(|operator| model.commuted(model.computed(then), operator));
    let (_, operand) = operands
        .find(|&(before, operand)| before == otherwise && model.flow.same(operand, tested))?;
    (*model.op(none) == Op::None).then_some(operand)
}

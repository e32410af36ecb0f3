//! Which values are certain to be equal: the same computation, with no side effect in between.

use std::mem::{Discriminant, discriminant};

use foldhash::HashMap;
use hotfuse_ops::Operator;
use hotfuse_syntax::ast::{BinaryOperator, Comparison};
use smallvec::SmallVec;

use super::{Flow, Op, Value, ValueId};

/// The values of one function, in groups of equal ones.
#[derive(Debug, Default)]
pub(super) struct Copies {
    /// The index of each value's group.
    group_of: Vec<usize>,
    groups: Vec<SmallVec<[ValueId; 2]>>,
}

/// All that decides a value. Two values with equal recipes are equal.
#[derive(PartialEq, Eq, Hash)]
struct Recipe<'a> {
    op: Discriminant<Op>,
    detail: Detail<'a>,
    operand_groups: SmallVec<[usize; 4]>,
    /// The globals that the value was worked out from. A global that equals a literal now may be
    /// changed later, so the global does not count as a copy of the literal.
    globals: &'a [String],
    /// How many side effects come before the value. This is `None` for a constant, which no side
    /// effect changes.
    n_effects_before: Option<usize>,
}

/// What an [`Op`] holds beside its operands.
#[derive(PartialEq, Eq, Hash)]
enum Detail<'a> {
    Nothing,
    Text(&'a str),
    NumberBits(u64),
    Truth(bool),
    Binary(BinaryOperator),
    Comparison(Comparison),
    /// The operator, and which of its arguments are given.
    Torch(Operator, SmallVec<[bool; 8]>),
}

impl Flow {
    /// Whether two values are certain to be equal.
    pub fn same(&self, a: ValueId, b: ValueId) -> bool {
        if a == b {
            return true;
        }
        // This cheap test comes first, so that many functions never need to sort all their values
        // into groups.
        if discriminant(self.op(a)) != discriminant(self.op(b)) {
            return false;
        }
        let group_of = &self.all_copies().group_of;
        group_of[a.0] == group_of[b.0]
    }

    /// The values that are the [same](Self::same) as `id`, itself included, in evaluation order.
    pub fn copies(&self, id: ValueId) -> &[ValueId] {
        let copies = self.all_copies();
        &copies.groups[copies.group_of[id.0]]
    }

    fn all_copies(&self) -> &Copies {
        self.indexes.copies.get_or_init(|| Copies::new(self))
    }
}

impl Copies {
    fn new(flow: &Flow) -> Self {
        let mut copies = Self::default();
        let mut by_recipe = HashMap::default();
        for id in flow.ids() {
            let new_group = copies.groups.len();
            let group = match copies.recipe(flow.value(id)) {
                Some(recipe) => *by_recipe.entry(recipe).or_insert(new_group),
                None => new_group,
            };
            if group == new_group {
                copies.groups.push(SmallVec::new());
            }
            copies.groups[group].push(id);
            copies.group_of.push(group);
        }
        copies
    }

    /// The recipe of `value`. Returns `None` if equal operands need not give equal results.
    fn recipe<'a>(&self, value: &'a Value) -> Option<Recipe<'a>> {
        let detail = Detail::of(&value.op)?;
        let operands = value.op.operands();
        let is_constant = operands.is_empty() && !matches!(value.op, Op::Outer(_));
        Some(Recipe {
            op: discriminant(&value.op),
            detail,
            operand_groups: operands
                .iter()
                .map(|operand| self.group_of[operand.0])
                .collect(),
            globals: &value.globals,
            n_effects_before: (!is_constant).then_some(value.n_effects_before),
        })
    }
}

impl<'a> Detail<'a> {
    fn of(op: &'a Op) -> Option<Self> {
        Some(match op {
            Op::Outer(text) | Op::Imported(text) | Op::Str(Some(text)) | Op::Attribute(_, text) => {
                Self::Text(text)
            }
            Op::Int(number) | Op::Float(number) => Self::NumberBits(number.to_bits()),
            Op::Bool(truth) => Self::Truth(*truth),
            Op::Binary(operator, ..) => Self::Binary(*operator),
            Op::Compare(comparison, ..) => Self::Comparison(*comparison),
            Op::Torch(operator, _) if operator.is_random() => return None,
            Op::Torch(operator, arguments) => {
                Self::Torch(*operator, arguments.iter().map(Option::is_some).collect())
            }
            Op::None
            | Op::Ellipsis
            | Op::Sequence(_)
            | Op::Index(..)
            | Op::Slice(_)
            | Op::Starred(_)
            | Op::Negate(_)
            | Op::Invert(_)
            | Op::Not(_)
            | Op::Cast(..)
            | Op::Select { .. } => Self::Nothing,
            Op::Parameter(_)
            | Op::Str(None)
            | Op::Container(_)
            | Op::Call { .. }
            | Op::Merge(_)
            | Op::Item(_)
            | Op::Unknown(_) => return None,
        })
    }
}

//! Reads how a loop over experts finds each expert's tokens, and how it weights their results.

use hotfuse_ops::{Arg, Operator};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator::{Add, Mul};
use hotfuse_syntax::ast::Comparison::{Equal, Greater};
use hotfuse_syntax::ast::{Comparison, Expr, Stmt, StmtKind};

use super::permute::Pick;
use super::unpermute::{AddedRows, rows_of_zeros};
use crate::function::FunctionModel;
use crate::patterns::columns::column_of;
use crate::rules::search::finds_positions;

/// A loop that runs each expert on its tokens, and adds up the weighted results.
pub(super) struct Routing<'a> {
    pub(super) rounds: Rounds,
    /// The experts of each token, as `[tokens, k]`.
    pub(super) indices: ValueId,
    /// The one-hot form of `indices`, if the loop uses one.
    pub(super) one_hot: Option<ValueId>,
    /// The tokens of one expert.
    pub(super) tokens: ValueId,
    /// The result of one expert, before it is weighted.
    pub(super) result: ValueId,
    /// The product of `result` and its weights.
    pub(super) weighted: ValueId,
    pub(super) weights: Weights,
    /// The zeros that the results are added to.
    pub(super) total: ValueId,
    /// The number that stands for no expert, which the loop skips.
    pub(super) no_expert: Option<ValueId>,
    /// The assignments of the loop's body.
    pub(super) assignments: Vec<&'a Stmt>,
}

#[derive(Clone, Copy)]
pub(super) enum Weights {
    /// `[tokens, k]`, like the indices.
    BySlot(ValueId),
    /// `[tokens, experts]`.
    ByExpert(ValueId),
}

/// What the loop takes in each round.
#[derive(Clone, Copy)]
pub(super) struct Rounds {
    pub(super) item: ValueId,
    kind: RoundsKind,
}

#[derive(Clone, Copy)]
enum RoundsKind {
    /// `range(n)`.
    Range(ValueId),
    /// `enumerate(modules)`.
    Enumerated(ValueId),
    /// The rows of `(mask.sum((1, 2)) > 0).nonzero()`, each of which holds one number.
    Hit { mask: ValueId },
}

/// Whether a number or a tensor has a needless first axis of size one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wrapping {
    Bare,
    Wrapped,
}

impl Rounds {
    fn of(model: &FunctionModel<'_>, head: ValueId) -> Option<Self> {
        let is_item = |&&user: &&ValueId| matches!(model.op(user), Op::Item(_));
        let item = *model.users(head).iter().rfind(is_item)?;
        let only_argument = model
            .flow
            .passed(head, "", Some(0))
            .filter(|_| model.op(head).operands().len() == 2);
        let kind = match model.flow.callee_path(head) {
            Some("builtins.range") => RoundsKind::Range(only_argument?),
            Some("builtins.enumerate") => RoundsKind::Enumerated(only_argument?),
            _ => RoundsKind::Hit {
                mask: hit_mask(model, head)?,
            },
        };
        Some(Self { item, kind })
    }

    /// How `id` holds the number of this round's expert, if it does.
    pub(super) fn expert(self, model: &FunctionModel<'_>, id: ValueId) -> Option<Wrapping> {
        let first_of = first_item(model, id);
        match self.kind {
            RoundsKind::Range(_) => (id == self.item).then_some(Wrapping::Bare),
            RoundsKind::Enumerated(_) => (first_of == Some(self.item)).then_some(Wrapping::Bare),
            RoundsKind::Hit { .. } if id == self.item => Some(Wrapping::Wrapped),
            RoundsKind::Hit { .. } => {
                let wrapped = first_of.or_else(|| model.subject_of(id, Operator::Item));
                (wrapped == Some(self.item)).then_some(Wrapping::Bare)
            }
        }
    }

    /// Finds `all`, if `id` is this round's item of it: `all[expert]`.
    pub(super) fn share_of(
        self,
        model: &FunctionModel<'_>,
        id: ValueId,
    ) -> Option<(ValueId, Wrapping)> {
        let Op::Index(all, ref indices) = *model.op(id) else {
            return None;
        };
        match (self.kind, &indices[..]) {
            (RoundsKind::Enumerated(modules), &[index]) if all == self.item => model
                .is_number(index, 1.0)
                .then_some((modules, Wrapping::Bare)),
            (_, &[index]) => Some((all, self.expert(model, index)?)),
            _ => None,
        }
    }
}

/// Finds `x`, if `id` is `x[0]`.
pub(super) fn first_item(model: &FunctionModel<'_>, id: ValueId) -> Option<ValueId> {
    match model.op(id) {
        Op::Index(whole, indices) if matches!(indices[..], [index] if model.is_number(index, 0.0)) => {
            Some(*whole)
        }
        _ => None,
    }
}

/// The value that a `with` block gave to a variable, or else `id` itself.
fn settled(model: &FunctionModel<'_>, id: ValueId) -> ValueId {
    match model.op(id) {
        Op::Merge(values) if values.len() == 1 => settled(model, values[0]),
        _ => id,
    }
}

/// Finds `mask`, if `id` lists the experts that have a token in it.
fn hit_mask(model: &FunctionModel<'_>, id: ValueId) -> Option<ValueId> {
    let id = settled(model, id);
    let list = match model.op(id) {
        Op::Index(list, indices) if indices.iter().all(|&index| model.is_colon(index)) => *list,
        _ => model.subject_of(id, Operator::Tolist).unwrap_or(id),
    };
    let list = settled(model, list);
    let is_hit = model.subject_of(list, Operator::Nonzero)?;
    let (counts, least) = match *model.op(is_hit) {
        Op::Compare(Greater, counts, least) => (counts, least),
        _ if matches!(
            model.flow.callee_path(is_hit),
            Some("torch.greater" | "torch.gt")
        ) =>
        {
            (
                model.flow.passed(is_hit, "input", Some(0))?,
                model.flow.passed(is_hit, "other", Some(1))?,
            )
        }
        _ => return None,
    };
    let mask = model.input_of(counts, Operator::Sum)?;
    let axes = numbers(model, model.argument(counts, Arg::Dim)?)?;
    let sums_per_expert = matches!(axes[..], [-1, -2] | [-2, -1] | [1, 2])
        && model.argument(counts, Arg::Keepdim).is_none();
    let is_plain = model.flow.passed(list, "as_tuple", None).is_none();
    (sums_per_expert && is_plain && model.is_number(least, 0.0)).then(|| settled(model, mask))
}

fn numbers(model: &FunctionModel<'_>, sequence: ValueId) -> Option<Vec<i64>> {
    let items = model.items(sequence)?.iter();
    items.map(|&item| model.axis_number(item)).collect()
}

/// The call of `torch.where` that finds one expert's tokens.
struct Search {
    call: ValueId,
    indices: ValueId,
    one_hot: Option<ValueId>,
    /// Which of the two results holds the tokens. The other holds their slots among the top k.
    token_axis: f64,
}

impl Search {
    fn of(model: &FunctionModel<'_>, rounds: Rounds, call: ValueId) -> Option<Self> {
        let chosen = model
            .input_of(call, Operator::Where)
            .filter(|_| finds_positions(model, call))?;
        if let Op::Compare(Equal, indices, expert) = *model.op(chosen) {
            let is_counted = !matches!(rounds.kind, RoundsKind::Hit { .. });
            return (is_counted && rounds.expert(model, expert).is_some()).then_some(Self {
                call,
                indices,
                one_hot: None,
                token_axis: 0.0,
            });
        }
        let is_first_axis = |axis| model.is_number(axis, 0.0);
        let (row, wrapping) = match model.input_of(chosen, Operator::Squeeze) {
            Some(row) if model.argument(chosen, Arg::Dim).is_some_and(is_first_axis) => {
                (row, Wrapping::Wrapped)
            }
            _ => (chosen, Wrapping::Bare),
        };
        let (mask, _) = rounds
            .share_of(model, row)
            .filter(|&(_, found)| found == wrapping)?;
        let mask = settled(model, mask);
        let one_hot = model.input_of(mask, Operator::Permute)?;
        let token_axis = match numbers(model, model.argument(mask, Arg::Dims)?)?[..] {
            [2, 0, 1] => 0.0,
            [2, 1, 0] => 1.0,
            _ => return None,
        };
        let indices = model.input_of(one_hot, Operator::OneHot)?;
        let visits_every_class = match rounds.kind {
            RoundsKind::Hit { mask: counted } => counted == mask,
            RoundsKind::Range(n_experts) => model
                .argument(one_hot, Arg::NumClasses)
                .is_some_and(|n_classes| is_spelled_alike(model, n_classes, n_experts)),
            RoundsKind::Enumerated(_) => true,
        };
        visits_every_class.then_some(Self {
            call,
            indices,
            one_hot: Some(one_hot),
            token_axis,
        })
    }

    /// The search whose result `id` is a part of, and which part it is.
    fn behind(model: &FunctionModel<'_>, id: ValueId) -> Option<(ValueId, f64)> {
        let id = settled(model, id);
        let Op::Index(call, ref indices) =
            *model.op(model.subject_of(id, Operator::Tolist).unwrap_or(id))
        else {
            return None;
        };
        Some((call, model.flow.number(*indices.first()?)?))
    }

    fn gives_tokens(&self, model: &FunctionModel<'_>, id: ValueId) -> bool {
        Self::behind(model, id) == Some((self.call, self.token_axis))
    }

    fn gives_slots(&self, model: &FunctionModel<'_>, id: ValueId) -> bool {
        Self::behind(model, id) == Some((self.call, 1.0 - self.token_axis))
    }

    /// Reads `id` as the column of this round's weights: `weights[tokens, slots, None]`.
    fn weights(&self, model: &FunctionModel<'_>, rounds: Rounds, id: ValueId) -> Option<Weights> {
        let picked = column_of(model, id).map(|(picked, _)| picked);
        let Op::Index(all, ref indices) = *model.op(picked.unwrap_or(id)) else {
            return None;
        };
        let (tokens, column) = match indices[..] {
            [tokens, column] if picked.is_some() => (tokens, column),
            [tokens, column, last] if picked.is_none() && *model.op(last) == Op::None => {
                (tokens, column)
            }
            _ => return None,
        };
        if !self.gives_tokens(model, tokens) || model.depends_on(all, rounds.item) {
            None
        } else if self.gives_slots(model, column) {
            Some(Weights::BySlot(all))
        } else {
            rounds.expert(model, column).map(|_| Weights::ByExpert(all))
        }
    }
}

/// Two reads of `self.n_experts` are different values if anything with an effect runs between them.
fn is_spelled_alike(model: &FunctionModel<'_>, a: ValueId, b: ValueId) -> bool {
    a == b
        || model.is_own(a)
            && model.is_own(b)
            && model.text(model.range(a)) == model.text(model.range(b))
}

impl<'a> Routing<'a> {
    pub(super) fn of(model: &FunctionModel<'_>, head: &Expr, body: &'a [Stmt]) -> Option<Self> {
        let rounds = Rounds::of(model, model.value_of(head)?)?;
        let mut parts = Body::default();
        parts.read(model, body)?;
        let (total, tokens, added) = added_rows(model, parts.last?)?;
        rows_of_zeros(model, total)?;
        let (call, _) = Search::behind(model, tokens)?;
        let search =
            Search::of(model, rounds, call).filter(|search| search.gives_tokens(model, tokens))?;
        let weighted = model.uncast(added);
        let (result, weights) = model
            .commuted(weighted, Mul)
            .into_iter()
            .find_map(|(result, factor)| Some((result, search.weights(model, rounds, factor)?)))?;

        let mut no_expert = None;
        for (test, comparison) in parts.tests {
            let Op::Compare(found, left, right) = *model.op(test) else {
                return None;
            };
            let counts_tokens =
                counted(model, left).is_some_and(|id| search.gives_tokens(model, id));
            if found != comparison {
                return None;
            } else if found == Equal && rounds.expert(model, left).is_some() && no_expert.is_none()
            {
                no_expert = Some(right).filter(|&right| is_last_class(model, &search, right));
                no_expert?;
            } else if !counts_tokens || !model.is_number(right, 0.0) {
                return None;
            }
        }
        Some(Self {
            rounds,
            indices: search.indices,
            one_hot: search.one_hot,
            tokens: settled(model, tokens),
            result,
            weighted,
            weights,
            total,
            no_expert,
            assignments: parts.assignments,
        })
    }

    /// Finds `all`, if `id` is this round's tokens of it.
    pub(super) fn tokens_of(&self, model: &FunctionModel<'_>, id: ValueId) -> Option<ValueId> {
        let are_tokens = |index| {
            Search::behind(model, index)
                .is_some_and(|found| Some(found) == Search::behind(model, self.tokens))
        };
        if let Some(pick) = Pick::of(model, id) {
            return are_tokens(pick.index).then_some(pick.tokens);
        }
        // Mixtral writes `all[None, tokens].reshape(-1, width)`.
        let wrapped = model.input_of(id, [Operator::Reshape, Operator::View])?;
        let &[n_rows, _] = model.items(model.argument(id, Arg::Shape)?)? else {
            return None;
        };
        match model.op(wrapped) {
            Op::Index(all, indices) if model.is_number(n_rows, -1.0) => {
                matches!(indices[..], [none, index] if *model.op(none) == Op::None && are_tokens(index)).then_some(*all)
            }
            _ => None,
        }
    }

    /// Whether `id` differs from round to round, or is made only for the loop.
    pub(super) fn varies(&self, model: &FunctionModel<'_>, id: ValueId) -> bool {
        let mut sources = self.one_hot.into_iter().chain([self.rounds.item]);
        sources.any(|source| id == source || model.depends_on(id, source))
    }
}

/// Whether the one-hot mask has no class above `number`.
fn is_last_class(model: &FunctionModel<'_>, search: &Search, number: ValueId) -> bool {
    let n_classes = search
        .one_hot
        .and_then(|one_hot| model.argument(one_hot, Arg::NumClasses));
    n_classes.is_some_and(|n_classes| match *model.op(n_classes) {
        Op::Binary(Add, rest, one) if model.is_number(one, 1.0) => {
            is_spelled_alike(model, rest, number)
        }
        _ => is_spelled_alike(model, n_classes, number),
    })
}

/// Finds `x`, if `id` is `len(x)`, `x.numel()` or `x.shape[0]`.
fn counted(model: &FunctionModel<'_>, id: ValueId) -> Option<ValueId> {
    match model.flow.callee_path(id) {
        Some("builtins.len") => model.flow.passed(id, "", Some(0)),
        _ => model
            .subject_of(id, Operator::Numel)
            .or_else(|| Some(model.size_query(id)?.0)),
    }
}

/// The total, the tokens and the rows of `total.index_add_(0, tokens, rows)` or
/// `total[tokens] += rows`.
fn added_rows(model: &FunctionModel<'_>, statement: &Stmt) -> Option<(ValueId, ValueId, ValueId)> {
    if let StmtKind::Update {
        target,
        operator: Add,
        value,
    } = &statement.kind
    {
        let pick = Pick::of(model, model.value_of(target)?)?;
        return Some((pick.tokens, pick.index, model.value_of(value)?));
    }
    AddedRows::of(model, statement).map(|added| (added.total, added.tokens, added.rows))
}

/// The statements of a loop, without the blocks around them.
#[derive(Default)]
struct Body<'a> {
    assignments: Vec<&'a Stmt>,
    /// Each test that skips the rest of a round, with the comparison that it has to be.
    tests: Vec<(ValueId, Comparison)>,
    /// The only statement that is no assignment.
    last: Option<&'a Stmt>,
}

impl<'a> Body<'a> {
    fn read(&mut self, model: &FunctionModel<'_>, statements: &'a [Stmt]) -> Option<()> {
        for statement in statements {
            if self.last.is_some() {
                return None;
            }
            match &statement.kind {
                StmtKind::Assign { targets, .. }
                    if targets
                        .iter()
                        .all(|target| !target.bound_names().is_empty()) =>
                {
                    self.assignments.push(statement);
                }
                StmtKind::With { items, body }
                    if items.len() == 1 && model.is_under_no_grad(body.first()?.range) =>
                {
                    self.read(model, body)?;
                }
                StmtKind::If {
                    branches,
                    otherwise,
                } => {
                    let ([(test, body)], []) = (&branches[..], &otherwise[..]) else {
                        return None;
                    };
                    let test = model.value_of(test)?;
                    if matches!(&body[..], [only] if matches!(only.kind, StmtKind::Continue)) {
                        self.tests.push((test, Equal));
                    } else {
                        self.tests.push((test, Greater));
                        self.read(model, body)?;
                        self.last?;
                    }
                }
                _ => self.last = Some(statement),
            }
        }
        Some(())
    }
}

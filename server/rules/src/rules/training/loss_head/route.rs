//! Follows logits through their function, to the loss and to all other code that takes them.
//!
//! The new code computes the logits for any reader, so a wrong guess here costs only time.

use std::collections::BTreeSet;

use hotfuse_ops::{Element, Operator, is_query_method};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{Comparison, ExprKind, Stmt, StmtKind};

use super::projection::Projection;
use crate::function::FunctionModel;

pub(super) struct Route {
    /// The logits, and each view or copy of them that has a whole vocabulary for each token.
    steps: BTreeSet<ValueId>,
    pub(super) loss: Option<Loss>,
    /// The values that need the numbers of the logits.
    readers: Vec<ValueId>,
    /// Whether the logits are returned or stored.
    pub(super) is_kept: bool,
}

impl Route {
    pub(super) fn of(model: &FunctionModel<'_>, logits: ValueId) -> Self {
        let mut route = Self {
            steps: BTreeSet::new(),
            loss: None,
            readers: Vec::new(),
            is_kept: false,
        };
        let mut pending = vec![logits];
        while let Some(step) = pending.pop() {
            if !route.steps.insert(step) {
                continue;
            }
            route.is_kept |= leaves_its_variable(model, step);
            for user in model.consumers(step) {
                let is_choice = matches!(model.op(user), Op::Select { .. } | Op::Merge(_));
                if is_choice || rearranged(model, user) == Some(step) {
                    pending.push(user);
                } else if let Some(loss) = Loss::at(model, user).filter(|loss| loss.input == step) {
                    route.loss = route.loss.or(Some(loss));
                } else if only_holds(model, user) {
                    route.is_kept = true;
                } else if !only_inspects(model, user) {
                    route.readers.push(user);
                }
            }
        }
        route
    }

    /// The values that a chunked loss saves.
    pub(super) fn values(&self, model: &FunctionModel<'_>) -> Vec<ValueId> {
        let is_saved = |&step: &ValueId| {
            !matches!(model.op(step), Op::Select { .. } | Op::Merge(_))
                && self
                    .loss
                    .is_none_or(|loss| model.depends_on(loss.input, step))
        };
        let steps = self.steps.iter().copied().filter(is_saved);
        steps.chain(self.loss.map(|loss| loss.id)).collect()
    }

    pub(super) fn may_be_read_later(&self) -> bool {
        self.is_kept || !self.readers.is_empty()
    }

    /// Whether training seems to need the numbers of the logits in every step.
    pub(super) fn is_always_read(&self, model: &FunctionModel<'_>) -> bool {
        let has_run = |id| !model.seen_operators(id).is_empty();
        let is_profiled = self.steps.first().is_some_and(|&logits| has_run(logits));
        let anchor = self
            .loss
            .map(|loss| loss.id)
            .or(self.steps.first().copied());
        self.readers.iter().any(|&reader| {
            // Soft-capping is under an `if`, but a model that has it runs it every time.
            if self
                .steps
                .iter()
                .any(|&step| model.depends_on(step, reader))
            {
                return !is_profiled || has_run(reader);
            }
            anchor.is_some_and(|anchor| runs_whenever(model, reader, anchor))
        })
    }
}

/// A cross entropy whose targets are classes.
#[derive(Clone, Copy)]
pub(super) struct Loss {
    pub(super) id: ValueId,
    input: ValueId,
    pub(super) has_class_weights: bool,
}

impl Loss {
    pub(super) fn at(model: &FunctionModel<'_>, id: ValueId) -> Option<Self> {
        let flow = model.flow;
        let Op::Call { callee, .. } = *model.op(id) else {
            return None;
        };
        let first = |keyword| flow.passed(id, keyword, Some(0));
        let input = first("input").or_else(|| first("logits"))?;
        let has_class_weights = if flow.callee_path(id) == Some("torch.nn.functional.cross_entropy")
        {
            let weights = flow.passed(id, "weight", Some(2));
            weights.is_some_and(|weights| model.kinds.of(weights).is_tensor())
        } else if is_criterion(model, id, callee) || is_loss_of_transformers(model, id) {
            false
        } else {
            return None;
        };
        let target = flow.passed(id, "target", Some(1));
        let is_soft = target.is_some_and(|target| model.holds(target, Element::Integer).is_no());
        (!is_soft).then_some(Self {
            id,
            input,
            has_class_weights,
        })
    }

    pub(super) fn has_run(self, model: &FunctionModel<'_>) -> bool {
        !model.seen_operators(self.id).is_empty()
    }

    /// The value that the loss's input is a view of, if a call of a model may have returned it.
    pub(super) fn output_of_model(self, model: &FunctionModel<'_>) -> Option<ValueId> {
        let output = std::iter::successors(Some(self.input), |&id| rearranged(model, id)).last()?;
        let call = match *model.op(output) {
            Op::Index(whole, _) | Op::Attribute(whole, _) => whole,
            _ => output,
        };
        let is_of_model = matches!(model.op(call), Op::Call { .. })
            && model.flow.callee_path(call).is_none()
            && Projection::at(model, call).is_none_or(|_| !model.is_own(call));
        is_of_model.then_some(output)
    }
}

/// Whether `callee` seems to be an `nn.CrossEntropyLoss`, or the profile saw `call` run one.
fn is_criterion(model: &FunctionModel<'_>, call: ValueId, callee: ValueId) -> bool {
    const CLASS: &str = "torch.nn.CrossEntropyLoss";

    let seen = model.seen_operators(call);
    if model.flow.callee_path(callee) == Some(CLASS)
        || seen.iter().any(|name| name == "aten::cross_entropy_loss")
    {
        return true;
    }
    let name = match model.op(callee) {
        Op::Attribute(_, name) | Op::Outer(name) => name,
        Op::Parameter(position) => &model.function().parameters[*position].name,
        _ => return false,
    };
    let Criteria(names) = model.memoised(|| {
        let mut names = Vec::new();
        for (id, function) in model.module.functions() {
            for statement in Stmt::walk(&function.body) {
                if let StmtKind::Assign { targets, value } = &statement.kind
                    && let ExprKind::Call { callee, .. } = &value.kind
                    && callee.last_name() == Some("CrossEntropyLoss")
                    && model.module.imported_path(id, callee).as_deref() == Some(CLASS)
                {
                    names.extend(targets.iter().filter_map(|target| target.last_name()));
                }
            }
        }
        Criteria(names.into_iter().map(str::to_owned).collect())
    });
    names.contains(name)
}

/// The variables and attributes to which the file assigns an `nn.CrossEntropyLoss`.
struct Criteria(Vec<String>);

/// Matches `self.loss_function(logits, labels, vocab_size, ..)`.
fn is_loss_of_transformers(model: &FunctionModel<'_>, call: ValueId) -> bool {
    let vocab_size = model.flow.passed(call, "vocab_size", None).or_else(|| {
        let third = model.flow.passed(call, "", Some(2))?;
        model.owner_of(third, "vocab_size")
    });
    model.called_name(call) == Some("loss_function") && vocab_size.is_some()
}

/// The tensor whose tokens `id` selects, reorders or widens.
fn rearranged(model: &FunctionModel<'_>, id: ValueId) -> Option<ValueId> {
    let views = [
        Operator::Contiguous,
        Operator::Flatten,
        Operator::Permute,
        Operator::Reshape,
        Operator::Transpose,
        Operator::View,
    ];
    match *model.op(id) {
        _ if model.flow.is_in_place(id) => None,
        Op::Cast(input, _) if model.is_widened(id) => Some(input),
        Op::Index(input, ref indices) if slices_tokens(model, indices) => Some(input),
        _ if model.is_move(id) => model.flow.method_call(id).map(|(input, _)| input),
        _ if model.flow.callee_path(id) == Some("einops.rearrange") => {
            model.flow.passed(id, "tensor", Some(0))
        }
        _ => model.input_of(id, views),
    }
}

/// Whether these indices are slices that leave the last axis whole, in a batch of sequences.
fn slices_tokens(model: &FunctionModel<'_>, indices: &[ValueId]) -> bool {
    let is_ellipsis = |&index: &ValueId| *model.op(index) == Op::Ellipsis;
    let is_slice = |index: &ValueId| matches!(model.op(*index), Op::Slice(_)) || is_ellipsis(index);
    let reaches_last_axis = indices.len() > 2 || indices.iter().any(is_ellipsis);
    let is_whole = |last: &ValueId| model.is_colon(*last) || is_ellipsis(last);
    indices.iter().all(is_slice) && (!reaches_last_axis || indices.last().is_some_and(is_whole))
}

/// Whether `id` is a container or a record of outputs, which does not look at its items.
fn only_holds(model: &FunctionModel<'_>, id: ValueId) -> bool {
    let makes_record = |name: &str| name == "dict" || name.starts_with(char::is_uppercase);
    match model.op(id) {
        Op::Sequence(_) | Op::Container(_) | Op::Unknown(_) => true,
        _ => model
            .called_name(id)
            .is_some_and(|name| name == "detach" || makes_record(name)),
    }
}

fn only_inspects(model: &FunctionModel<'_>, id: ValueId) -> bool {
    match model.op(id) {
        Op::Compare(Comparison::Is | Comparison::IsNot, ..) => true,
        _ => model
            .called_name(id)
            .is_some_and(|name| is_query_method(name) && !matches!(name, "item" | "tolist")),
    }
}

/// Whether `id` is returned, is assigned to anything but a variable, or is in a variable that other
/// functions can read.
fn leaves_its_variable(model: &FunctionModel<'_>, id: ValueId) -> bool {
    let hands_over = |statement: &Stmt| match &statement.kind {
        StmtKind::Return(Some(value)) => model.value_of(value) == Some(id),
        StmtKind::Assign { targets, value } => {
            model.value_of(value) == Some(id)
                && targets
                    .iter()
                    .any(|target| !matches!(target.kind, ExprKind::Name(_)))
        }
        _ => false,
    };
    let mut variables = model.flow.bindings_of(id);
    variables.any(|(_, binding)| model.flow.escaping.contains(&binding.name))
        || model.statements().into_iter().any(hands_over)
}

/// Whether no `if` lets `anchor` run without `id`.
fn runs_whenever(model: &FunctionModel<'_>, id: ValueId, anchor: ValueId) -> bool {
    let value = model.flow.value(id);
    let anchor = model.flow.value(anchor).statement;
    let is_in = |block: &[Stmt], range: TextRange| {
        block
            .iter()
            .any(|statement| statement.range.contains(range))
    };
    // The branch that holds one statement and not the other, for each `if` around the first.
    let own_branches = |own: TextRange, other: TextRange| {
        let around = model.statements_around(own).into_iter();
        around
            .filter(|outer| matches!(outer.kind, StmtKind::If { .. }))
            .flat_map(Stmt::blocks)
            .filter(move |block| is_in(block, own) && !is_in(block, other))
    };
    let returns = |block: &[Stmt]| {
        block
            .last()
            .is_some_and(|last| matches!(last.kind, StmtKind::Return(_)))
    };
    let is_skipped =
        anchor.end <= value.statement.start && own_branches(anchor, value.statement).any(returns);
    !value.is_conditional && own_branches(value.statement, anchor).next().is_none() && !is_skipped
}

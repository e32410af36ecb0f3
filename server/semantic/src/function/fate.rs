//! What becomes of a tensor after it is computed: in this function, and in the code that it is handed to.

use foldhash::{HashMap, HashSet};
use hotfuse_ops::{Operator, TensorOperation};
use hotfuse_syntax::ast::{BinaryOperator, Comparison};

use super::FunctionFacts;
use super::exits::Exit;
use crate::flow::{Op, ValueId};
use crate::{Answer, Use, is_whole_dtype};

/// A value through which a use would reach the tensor that is followed: a view of the tensor, say,
/// or a list that holds it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Carrier {
    id: ValueId,
    /// The use that is looked for.
    kind: Use,
    /// Whether any `.view` of this value counts, or only one after a further reordering.
    is_reordered: bool,
}

/// What one operator does with a carrier.
enum Handling {
    Nothing,
    Carries,
    Reorders,
    Uses,
    /// The operator is a call of other code, which takes the carrier at this position.
    Hands(usize),
    /// The operator puts the carrier into this list.
    Stores(ValueId),
}

impl FunctionFacts<'_> {
    /// Whether any code makes this use of `id`. [`Self::is_written_to`] finds the writes to `id` inside this function.
    pub fn later_use(&self, id: ValueId, kind: Use) -> Answer {
        let start = Carrier {
            id,
            kind,
            is_reordered: kind == Use::View,
        };
        let mut known = self.later_uses.borrow_mut();

        // Loops make cycles among the carriers, so this first finds all that `start` reaches.
        let mut own_answers = Vec::new();
        let mut sources: HashMap<Carrier, Vec<Carrier>> = HashMap::default();
        let mut unanswered = HashSet::default();
        let mut pending = vec![start];
        while let Some(carrier) = pending.pop() {
            if !unanswered.insert(carrier) {
                continue;
            }
            let (answer, onward) = match known.get(&carrier) {
                Some(answer) => (answer.clone(), Vec::new()),
                None => self.follow(carrier),
            };
            own_answers.push((answer, carrier));
            for next in onward {
                sources.entry(next).or_default().push(carrier);
                pending.push(next);
            }
        }

        // Each answer then spreads back to the carriers that lead to it, the strongest first.
        own_answers.sort_by(|(a, _), (b, _)| b.cmp(a));
        for (answer, origin) in own_answers {
            pending.push(origin);
            while let Some(carrier) = pending.pop() {
                if unanswered.remove(&carrier) {
                    known.insert(carrier, answer.clone());
                    pending.extend(sources.remove(&carrier).unwrap_or_default());
                }
            }
        }
        known[&start].clone()
    }

    /// Whether `carrier` itself is used in the way that is looked for, and which values carry it on.
    fn follow(&self, carrier: Carrier) -> (Answer, Vec<Carrier>) {
        let mut answer = Answer::No;
        let mut onward = Vec::new();
        let mut containers = Vec::new();
        for user in self.consumers(carrier.id) {
            match self.handling(carrier, user) {
                Handling::Nothing => {}
                Handling::Carries => onward.push(Carrier {
                    id: user,
                    ..carrier
                }),
                Handling::Reorders => onward.push(Carrier {
                    id: user,
                    is_reordered: true,
                    ..carrier
                }),
                Handling::Uses => answer = answer.max(self.perhaps_at(user)),
                Handling::Stores(list) => containers.push(list),
                Handling::Hands(position) => {
                    let callee = self.written_callee(user);
                    for kind in carrier.uses() {
                        answer = answer.max(self.project.uses_argument(
                            self.module,
                            self.flow.function,
                            callee,
                            position,
                            kind,
                        ));
                    }
                }
            }
        }
        for exit in self.exits(carrier.id) {
            if let Exit::Item(container) = *exit {
                containers.push(container);
            }
        }
        if containers
            .iter()
            .any(|&container| self.is_from_outside(container))
        {
            answer = answer.max(self.perhaps_at(carrier.id));
        }
        let holders = self.merged_values(carrier.id).chain(containers);
        onward.extend(holders.map(|id| Carrier { id, ..carrier }));

        for kind in carrier.uses() {
            answer = answer.max(self.use_outside(carrier.id, kind));
        }
        if carrier.kind == Use::Write {
            // A layer such as dropout may hand on the tensor itself.
            for next in onward.iter().filter(|next| next.id != carrier.id) {
                if self.is_written_to(next.id, next.id) {
                    answer = answer.max(self.perhaps_at(next.id));
                }
            }
        }
        (answer, onward)
    }

    /// The values that hold `id` where paths join, such as at the top of a loop in its next round.
    fn merged_values(&self, id: ValueId) -> impl Iterator<Item = ValueId> {
        self.flow
            .bindings_of(id)
            .flat_map(|(binding, _)| self.flow.merges_of(binding))
            .map(|(_, merge)| merge.value)
    }

    /// Whether code outside this function changes `input` in place, after the function has returned.
    pub fn later_write(&self, input: ValueId) -> Answer {
        let answer = self.recall(&self.memos.later_write, input, |this, id| {
            let sources = this.memory_sources(id);
            if !sources.is_empty() {
                return sources
                    .into_iter()
                    .map(|source| this.later_write(source))
                    .max();
            }
            let by_caller = match *this.op(id) {
                Op::Parameter(position) => {
                    this.project
                        .overwrites_input(this.module, this.flow.function, position)
                }
                _ => Answer::No,
            };
            Some(by_caller.max(this.later_use(id, Use::Write)))
        });
        answer.unwrap_or(Answer::No)
    }

    /// The operands that `id` may be a view of.
    fn memory_sources(&self, id: ValueId) -> Vec<ValueId> {
        let is_source = |&operand: &ValueId| {
            let carrier = Carrier {
                id: operand,
                kind: Use::Write,
                is_reordered: false,
            };
            matches!(
                self.handling(carrier, id),
                Handling::Carries | Handling::Reorders
            )
        };
        let receiver = self.flow.method_call(id).map(|(receiver, _)| receiver);
        self.op(id)
            .operands()
            .into_iter()
            .chain(receiver)
            .filter(is_source)
            .collect()
    }

    /// Whether `container` is a caller's or a global one, from which any code may take what is put in.
    fn is_from_outside(&self, container: ValueId) -> bool {
        self.recall(&self.memos.is_from_outside, container, |this, id| {
            matches!(
                this.op(id),
                Op::Parameter(_) | Op::Outer(_) | Op::Imported(_)
            ) || this
                .memory_sources(id)
                .into_iter()
                .any(|source| this.is_from_outside(source))
        })
    }

    fn perhaps_at(&self, id: ValueId) -> Answer {
        Answer::Perhaps(
            self.project
                .own_line(self.module.line(self.flow.value(id).statement.start)),
        )
    }

    /// Whether other code makes this use of `id`, after `id` leaves the function by a return,
    /// through an attribute or into a closure.
    fn use_outside(&self, id: ValueId, kind: Use) -> Answer {
        let by_callers = || {
            self.project
                .uses_result(self.module, self.flow.function, kind)
        };
        let mut answer = match self.op(id) {
            Op::Attribute(_, name) => self.project.uses_attribute(name, kind),
            // A `yield` is an unknown operation on what it yields.
            Op::Unknown(_) if self.function().is_generator => by_callers(),
            _ => Answer::No,
        };
        for exit in self.exits(id) {
            match exit {
                Exit::Returned | Exit::Collected => answer = answer.max(by_callers()),
                Exit::Attribute(name) => {
                    answer = answer.max(self.project.uses_attribute(name, kind))
                }
                Exit::Stored | Exit::Item(_) => {}
            }
        }
        let is_captured = self
            .flow
            .bindings_of(id)
            .any(|(_, binding)| self.flow.escaping.contains(&binding.name));
        if is_captured {
            answer.max(self.perhaps_at(id))
        } else {
            answer
        }
    }

    /// The last name of a call's callee, as the source spells it.
    fn written_callee(&self, call: ValueId) -> &str {
        let Op::Call { callee, .. } = *self.op(call) else {
            return "";
        };
        let range = self.range(call);
        let variable = self
            .flow
            .reads_within(range)
            .take_while(|read| read.range.start == range.start)
            .find(|read| self.flow.bindings[read.binding].value == callee);
        if let Some(variable) = variable {
            return self.text(variable.range);
        }
        let is_name = matches!(
            self.op(callee),
            Op::Attribute(..) | Op::Outer(_) | Op::Imported(_)
        );
        if !is_name || !self.is_own(callee) {
            return "";
        }
        let path = self.text(self.range(callee));
        path.rsplit('.').next().unwrap_or_default().trim()
    }

    fn handling(&self, carrier: Carrier, user: ValueId) -> Handling {
        if carrier.kind == Use::Rounding && self.multiplies_activations(user) {
            return Handling::Carries;
        }
        let operation = match self.op(user) {
            Op::Binary(BinaryOperator::MatMul, ..) => TensorOperation::Mixing,
            Op::Binary(BinaryOperator::FloorDiv | BinaryOperator::Mod, ..) => {
                TensorOperation::Rounding
            }
            // In-place arithmetic gives its target back.
            Op::Binary(_, target, _)
                if *target == carrier.id
                    && self
                        .users(user)
                        .iter()
                        .any(|&result| self.flow.is_in_place(result)) =>
            {
                TensorOperation::View
            }
            Op::Binary(..) | Op::Negate(_) | Op::Invert(_) => TensorOperation::Elementwise,
            Op::Compare(Comparison::Is | Comparison::IsNot, ..) => TensorOperation::Query,
            Op::Compare(..) => TensorOperation::Rounding,
            Op::Cast(_, dtype) if self.is_whole_dtype(*dtype) => TensorOperation::Rounding,
            Op::Cast(input, _) | Op::Index(input, _) if *input != carrier.id => {
                return Handling::Nothing;
            }
            Op::Index(_, indices) if indices.len() > 1 => TensorOperation::Reordering,
            Op::Attribute(_, name) if name == "data" => TensorOperation::View,
            Op::Attribute(_, name) if matches!(name.as_str(), "T" | "mT") => {
                TensorOperation::Reordering
            }
            Op::Select { test, .. } if *test == carrier.id => return Handling::Nothing,
            // A comprehension may do anything with the variables that it names.
            Op::Container(_) if self.is_comprehension(user) => return Handling::Uses,
            Op::Cast(..)
            | Op::Index(..)
            | Op::Item(_)
            | Op::Merge(_)
            | Op::Select { .. }
            | Op::Sequence(_)
            | Op::Container(_)
            | Op::Starred(_)
            | Op::Unknown(_) => TensorOperation::View,
            Op::Torch(operator, arguments) => match operator.operation() {
                Some(operation @ (TensorOperation::Elementwise | TensorOperation::Rounding)) => {
                    operation
                }
                Some(operation) if arguments[0] == Some(carrier.id) => operation,
                _ => return Handling::Nothing,
            },
            Op::Call { .. } => return self.handling_by_call(carrier, user),
            _ => return Handling::Nothing,
        };
        carrier.through(operation)
    }

    /// Whether `id` is a matrix product without a layer's weight, as those of attention are.
    fn multiplies_activations(&self, id: ValueId) -> bool {
        let is_product = matches!(
            self.op(id),
            Op::Binary(BinaryOperator::MatMul, ..) | Op::Torch(Operator::Bmm | Operator::Einsum, _)
        );
        let is_weight = |operand: &ValueId| {
            let source = self
                .input_of(*operand, [Operator::T, Operator::Transpose])
                .unwrap_or(*operand);
            matches!(self.op(source), Op::Attribute(..))
        };
        is_product && !self.op(id).operands().iter().any(is_weight)
    }

    /// What a call does with `carrier`. The callee is one of torch's operations, a method of a
    /// list, or other code.
    fn handling_by_call(&self, carrier: Carrier, call: ValueId) -> Handling {
        let Op::Call { arguments, .. } = self.op(call) else {
            return Handling::Nothing;
        };
        let name = self.called_name(call).unwrap_or_default();
        let position = arguments
            .iter()
            .position(|&(_, argument)| argument == carrier.id);
        let receiver = self
            .flow
            .method_call(call)
            .map(|(receiver, _)| receiver)
            .filter(|&receiver| !self.is_self(receiver));
        let is_library = self.flow.callee_path(call).is_some_and(|path| {
            matches!(
                path.rsplit_once('.'),
                Some((
                    "builtins" | "einops" | "math" | "numpy" | "torch" | "torch.nn.functional",
                    _
                ))
            )
        });
        let rounds = |(keyword, value): &(Option<String>, ValueId)| {
            keyword.as_deref() == Some("rounding_mode") || self.is_whole_dtype(*value)
        };
        match (
            TensorOperation::of(name.strip_suffix('_').unwrap_or(name)),
            receiver,
            position,
        ) {
            _ if matches!(name, "astype" | "div" | "to" | "type")
                && arguments.iter().any(rounds) =>
            {
                carrier.through(TensorOperation::Rounding)
            }
            (_, Some(list), Some(_)) if matches!(name, "append" | "extend" | "insert") => {
                Handling::Stores(list)
            }
            (_, None, Some(_))
                if is_library
                    && matches!(
                        name,
                        "dict" | "list" | "tuple" | "zip" | "enumerate" | "reversed"
                    ) =>
            {
                carrier.through(TensorOperation::View)
            }
            (Some(operation), Some(receiver), _) if receiver == carrier.id => {
                carrier.through(operation)
            }
            (Some(operation), None, Some(0)) if is_library => carrier.through(operation),
            (Some(operation @ (TensorOperation::Elementwise | TensorOperation::Rounding)), ..)
                if is_library
                    || receiver.is_some_and(|receiver| self.kinds.of(receiver).is_tensor()) =>
            {
                carrier.through(operation)
            }
            (None, Some(receiver), None) if receiver == carrier.id && name.ends_with('_') => {
                carrier.through(TensorOperation::View)
            }
            (_, _, Some(position)) => Handling::Hands(position),
            _ => Handling::Nothing,
        }
    }

    fn is_whole_dtype(&self, id: ValueId) -> bool {
        matches!(self.op(id), Op::Imported(path) if is_whole_dtype(path))
    }

    /// Whether the container `id` is a comprehension, which unlike `[*a, b]` leaves an effect.
    fn is_comprehension(&self, id: ValueId) -> bool {
        self.is_own(id)
            && self
                .flow
                .effect_before(id)
                .is_some_and(|effect| effect.range == self.range(id))
    }
}

impl Carrier {
    /// The uses of this value that count.
    fn uses(self) -> Vec<Use> {
        match self.kind {
            Use::View | Use::ReorderedView if self.is_reordered => {
                vec![Use::View, Use::ReorderedView]
            }
            kind => vec![kind],
        }
    }

    /// What one of torch's operations does with this value as its input.
    fn through(self, operation: TensorOperation) -> Handling {
        match (operation, self.kind) {
            (TensorOperation::StrictView, Use::View | Use::ReorderedView) if self.is_reordered => {
                Handling::Uses
            }
            (TensorOperation::Rounding, Use::Rounding)
            | (TensorOperation::FollowsMemory, Use::View | Use::ReorderedView) => Handling::Uses,
            (TensorOperation::Reordering, _) => Handling::Reorders,
            (
                TensorOperation::View
                | TensorOperation::StrictView
                | TensorOperation::FollowsMemory,
                _,
            )
            | (TensorOperation::KeepsLayout, Use::View | Use::ReorderedView)
            | (TensorOperation::Contiguous, Use::Write | Use::Rounding)
            | (TensorOperation::Elementwise, Use::View | Use::ReorderedView | Use::Rounding)
            | (TensorOperation::Gathering, Use::Rounding) => Handling::Carries,
            _ => Handling::Nothing,
        }
    }
}

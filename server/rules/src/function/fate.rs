//! What becomes of a tensor after it is computed: in this function, and in the code that it is handed to.

use foldhash::HashSet;
use hotfuse_ops::{Operator, TensorOperation};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_semantic::{Answer, Use, is_whole_dtype};
use hotfuse_syntax::ast::{BinaryOperator, Comparison, Expr, ExprKind, StmtKind};

use super::FunctionModel;

/// A value that a use would concern the followed tensor through.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Carrier {
    id: ValueId,
    /// Whether any `.view` of it counts, or only one after a further reordering.
    is_reordered: bool,
}

/// What one operator does with a carrier.
enum Effect {
    Nothing,
    Carries,
    Reorders,
    Uses,
    /// The operator is a call of other code, which takes the carrier at this position.
    Hands(usize),
    /// The operator puts the carrier into this list.
    Stores(ValueId),
}

impl FunctionModel<'_> {
    /// Whether any code makes this use of `id`. Writes inside this function are left to [`Self::is_written_to`].
    pub(crate) fn later_use(&self, id: ValueId, kind: Use) -> Answer {
        let mut answer = Answer::No;
        let mut pending = vec![Carrier {
            id,
            is_reordered: kind == Use::View,
        }];
        let mut seen = HashSet::default();
        while let Some(carrier) = pending.pop() {
            if !seen.insert(carrier) {
                continue;
            }
            // A layer such as dropout may have handed the tensor itself on.
            if kind == Use::Write && carrier.id != id && self.is_written_to(carrier.id, carrier.id)
            {
                answer = answer.max(self.perhaps_at(carrier.id));
            }
            let kinds = match kind {
                Use::View | Use::ReorderedView if carrier.is_reordered => {
                    vec![Use::View, Use::ReorderedView]
                }
                _ => vec![kind],
            };
            let onward = |id| Carrier { id, ..carrier };
            let mut containers: Vec<_> = self.containers_assigned(carrier.id).collect();
            for user in self.consumers(carrier.id) {
                match self.effect_on(carrier, user, kind) {
                    Effect::Nothing => {}
                    Effect::Carries => pending.push(onward(user)),
                    Effect::Reorders => pending.push(Carrier {
                        id: user,
                        is_reordered: true,
                    }),
                    Effect::Uses => answer = answer.max(self.perhaps_at(user)),
                    Effect::Stores(list) => containers.push(list),
                    Effect::Hands(position) => {
                        let callee = self.written_callee(user);
                        let by_callee = kinds.iter().map(|&kind| {
                            self.project.uses_argument(
                                self.module,
                                self.flow.function,
                                callee,
                                position,
                                kind,
                            )
                        });
                        answer = by_callee.fold(answer, Answer::max);
                    }
                }
            }
            if containers
                .iter()
                .any(|&container| self.is_from_outside(container))
            {
                answer = answer.max(self.perhaps_at(carrier.id));
            }
            pending.extend(self.next_rounds(carrier.id).chain(containers).map(onward));
            answer = kinds
                .iter()
                .map(|&kind| self.use_outside(carrier.id, kind))
                .fold(answer, Answer::max);
        }
        answer
    }

    /// Whether code outside this function changes `input` in place, after the function has returned.
    pub(crate) fn later_write(&self, input: ValueId) -> Answer {
        let of_owner = |owner: ValueId| {
            let by_caller = match *self.op(owner) {
                Op::Parameter(position) => {
                    self.project
                        .overwrites_input(self.module, self.flow.function, position)
                }
                _ => Answer::No,
            };
            by_caller.max(self.later_use(owner, Use::Write))
        };
        self.memory_owners(input)
            .into_iter()
            .map(of_owner)
            .fold(Answer::No, Answer::max)
    }

    /// The values that `id` may be a view of, and that are no views themselves.
    fn memory_owners(&self, id: ValueId) -> Vec<ValueId> {
        let mut owners = Vec::new();
        let mut pending = vec![id];
        let mut seen = HashSet::default();
        while let Some(next) = pending.pop() {
            let is_source = |&operand: &ValueId| {
                let carrier = Carrier {
                    id: operand,
                    is_reordered: false,
                };
                matches!(
                    self.effect_on(carrier, next, Use::Write),
                    Effect::Carries | Effect::Reorders
                )
            };
            let receiver = self.flow.method_call(next).map(|(receiver, _)| receiver);
            let sources: Vec<_> = self
                .op(next)
                .operands()
                .into_iter()
                .chain(receiver)
                .filter(is_source)
                .collect();
            if sources.is_empty() {
                owners.push(next);
            }
            pending.extend(sources.into_iter().filter(|&source| seen.insert(source)));
        }
        owners
    }

    /// Whether `container` is a caller's or a global one, from which any code may take what is put in.
    fn is_from_outside(&self, container: ValueId) -> bool {
        let is_outer = |&id: &ValueId| {
            matches!(
                self.op(id),
                Op::Parameter(_) | Op::Outer(_) | Op::Imported(_)
            )
        };
        self.memory_owners(container).iter().any(is_outer)
    }

    fn perhaps_at(&self, id: ValueId) -> Answer {
        Answer::Perhaps(
            self.project
                .own_line(self.module.line(self.flow.value(id).statement.start)),
        )
    }

    /// Where `id` leaves the function: by a return, through an attribute, or into a closure.
    fn use_outside(&self, id: ValueId, kind: Use) -> Answer {
        let is_carrier = |expr: &Expr| self.value_of(expr) == Some(id);
        let by_callers = || {
            self.project
                .uses_result(self.module, self.flow.function, kind)
        };
        let mut answer = match self.op(id) {
            Op::Attribute(_, name) => self.project.uses_attribute(name, kind),
            // What a generator yields.
            Op::Unknown(_) if self.function().is_generator => by_callers(),
            _ => Answer::No,
        };
        for statement in self.statements() {
            match &statement.kind {
                StmtKind::Return(Some(result)) if is_carrier(result) => {
                    answer = answer.max(by_callers())
                }
                // A comprehension's element.
                StmtKind::Expr(element)
                    if self.function().name.starts_with('<') && is_carrier(element) =>
                {
                    answer = answer.max(by_callers())
                }
                StmtKind::Assign { targets, value } if is_carrier(value) => {
                    let names = targets.iter().flat_map(stored_attributes);
                    answer = names
                        .map(|name| self.project.uses_attribute(name, kind))
                        .fold(answer, Answer::max);
                }
                _ => {}
            }
        }
        let is_captured = self
            .flow
            .bindings
            .iter()
            .any(|binding| binding.value == id && self.flow.escaping.contains(&binding.name));
        if is_captured {
            answer.max(self.perhaps_at(id))
        } else {
            answer
        }
    }

    /// The values at the top of a loop that hold `id` in the next round.
    fn next_rounds(&self, id: ValueId) -> impl Iterator<Item = ValueId> {
        let bindings = &self.flow.bindings;
        bindings
            .iter()
            .filter(move |binding| {
                binding
                    .merges
                    .iter()
                    .any(|&source| bindings[source].value == id)
            })
            .map(|binding| binding.value)
    }

    /// Each `items` of `items[key] = id`.
    fn containers_assigned(&self, id: ValueId) -> impl Iterator<Item = ValueId> {
        let targets =
            self.statements()
                .into_iter()
                .flat_map(move |statement| match &statement.kind {
                    StmtKind::Assign { targets, value } if self.value_of(value) == Some(id) => {
                        &targets[..]
                    }
                    _ => &[],
                });
        targets.filter_map(|target| match &target.kind {
            ExprKind::Subscript { base, .. } => self
                .value_of(base)
                .filter(|&base| !self.kinds.of(base).is_tensor()),
            _ => None,
        })
    }

    /// The last name of a call's callee, as the source spells it.
    fn written_callee(&self, call: ValueId) -> &str {
        let Op::Call { callee, .. } = *self.op(call) else {
            return "";
        };
        let mut reads = self
            .flow
            .reads
            .iter()
            .filter(|read| read.range.start == self.range(call).start);
        match reads.find(|read| self.flow.bindings[read.binding].value == callee) {
            Some(variable) => self.text(variable.range),
            None if matches!(
                self.op(callee),
                Op::Attribute(..) | Op::Outer(_) | Op::Imported(_)
            ) && self.is_own(callee) =>
            {
                self.text(self.range(callee))
                    .rsplit('.')
                    .next()
                    .unwrap_or_default()
                    .trim()
            }
            None => "",
        }
    }

    fn effect_on(&self, carrier: Carrier, user: ValueId, kind: Use) -> Effect {
        if kind == Use::Rounding && self.multiplies_activations(user) {
            return Effect::Carries;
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
                return Effect::Nothing;
            }
            Op::Index(_, indices) if indices.len() > 1 => TensorOperation::Reordering,
            Op::Attribute(_, name) if name == "data" => TensorOperation::View,
            Op::Attribute(_, name) if matches!(name.as_str(), "T" | "mT") => {
                TensorOperation::Reordering
            }
            Op::Select { test, .. } if *test == carrier.id => return Effect::Nothing,
            // A comprehension may do anything with the variables that it names.
            Op::Container(_) if self.is_comprehension(user) => return Effect::Uses,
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
                _ => return Effect::Nothing,
            },
            Op::Call { .. } => match self.call_effect(carrier.id, user) {
                Ok(operation) => operation,
                Err(effect) => return effect,
            },
            _ => return Effect::Nothing,
        };
        match (operation, kind) {
            (TensorOperation::StrictView, Use::View | Use::ReorderedView)
                if carrier.is_reordered =>
            {
                Effect::Uses
            }
            (TensorOperation::Rounding, Use::Rounding)
            | (TensorOperation::FollowsMemory, Use::View | Use::ReorderedView) => Effect::Uses,
            (TensorOperation::Reordering, _) => Effect::Reorders,
            (
                TensorOperation::View
                | TensorOperation::StrictView
                | TensorOperation::FollowsMemory,
                _,
            )
            | (TensorOperation::KeepsLayout, Use::View | Use::ReorderedView)
            | (TensorOperation::Contiguous, Use::Write | Use::Rounding)
            | (TensorOperation::Elementwise, Use::View | Use::ReorderedView | Use::Rounding)
            | (TensorOperation::Gathering, Use::Rounding) => Effect::Carries,
            _ => Effect::Nothing,
        }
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

    /// What a call does with `carrier`: one of torch's operations, or else something that is not torch's.
    fn call_effect(&self, carrier: ValueId, call: ValueId) -> Result<TensorOperation, Effect> {
        let Op::Call { arguments, .. } = self.op(call) else {
            return Err(Effect::Nothing);
        };
        let name = self.called_name(call).unwrap_or_default();
        let position = arguments
            .iter()
            .position(|&(_, argument)| argument == carrier);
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
                Ok(TensorOperation::Rounding)
            }
            (_, Some(list), Some(_)) if matches!(name, "append" | "extend" | "insert") => {
                Err(Effect::Stores(list))
            }
            (_, None, Some(_))
                if is_library
                    && matches!(
                        name,
                        "dict" | "list" | "tuple" | "zip" | "enumerate" | "reversed"
                    ) =>
            {
                Ok(TensorOperation::View)
            }
            (Some(operation), Some(receiver), _) if receiver == carrier => Ok(operation),
            (Some(operation), None, Some(0)) if is_library => Ok(operation),
            (Some(operation @ (TensorOperation::Elementwise | TensorOperation::Rounding)), ..)
                if is_library
                    || receiver.is_some_and(|receiver| self.kinds.of(receiver).is_tensor()) =>
            {
                Ok(operation)
            }
            (None, Some(receiver), None) if receiver == carrier && name.ends_with('_') => {
                Ok(TensorOperation::View)
            }
            (_, _, Some(position)) => Err(Effect::Hands(position)),
            _ => Err(Effect::Nothing),
        }
    }

    fn is_whole_dtype(&self, id: ValueId) -> bool {
        matches!(self.op(id), Op::Imported(path) if is_whole_dtype(path))
    }

    fn is_comprehension(&self, id: ValueId) -> bool {
        self.is_own(id)
            && self.module.functions().any(|(inner, function)| {
                inner != self.flow.function && function.range == self.range(id)
            })
    }
}

/// The attributes that assigning to `target` sets.
fn stored_attributes(target: &Expr) -> Vec<&str> {
    match &target.kind {
        ExprKind::Attribute { name, .. } => vec![name],
        ExprKind::Sequence(items) => items.iter().flat_map(stored_attributes).collect(),
        _ => Vec::new(),
    }
}

//! What becomes of a tensor after it is computed: in this function, and in the code that it is
//! handed to.

use foldhash::{HashMap, HashSet};

use super::FunctionFacts;
use super::exits::Exit;
use super::handling::{Carrier, Handling};
use crate::flow::{Op, ValueId};
use crate::{Answer, Use};

impl FunctionFacts<'_> {
    /// Whether any code uses `id` in the way that `kind` names. For the writes to `id` inside this
    /// function, see [`Self::is_written_to`].
    pub fn later_use(&self, id: ValueId, kind: Use) -> Answer {
        let start = Carrier {
            id,
            kind,
            is_reordered: kind == Use::View,
        };
        let mut known = self.later_uses.borrow_mut();

        // Loops make cycles among the carriers, so the first pass finds every carrier that `start`
        // reaches.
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

    /// Whether `carrier` itself is used in the way that is looked for, and which values are the
    /// next carriers.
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

    /// Whether code outside this function changes `input` in place, after the function has
    /// returned.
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

    /// Whether `container` belongs to a caller or is a global. Any code may take items out of such
    /// a container.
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

    /// Whether other code uses `id` in the way that `kind` names, after `id` leaves the function by
    /// a return, through an attribute or into a closure.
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
}

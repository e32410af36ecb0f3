//! Looks for a path through a function's branches on which a rule has a fix.
//!
//! A search starts with the plain arm of each fork near the chain, and varies one or two choices
//! until the rule has a fix. It then gives up every choice that the fix does not need, so that the
//! fix covers as many paths as it can.

use hotfuse_semantic::flow::{Callee, Choice, Fact, Flow, ForkId, Op, Path, ValueId};
use hotfuse_semantic::function::Crossing;
use hotfuse_semantic::{Answer, Mode};
use hotfuse_syntax::TextRange;
use itertools::Itertools;

use super::repeats::Candidate;
use super::rivals::{Strength, matches_of};
use super::{Context, function_model, profiled_model};
use crate::conditions::{Claim, Condition};
use crate::finding::Finding;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::registry::Rule;

/// How many paths are tried before a search gives up.
const MAX_TRIES: usize = 16;
/// A chain with more forks around it than this is not searched.
const MAX_CROSSINGS: usize = 12;

/// A chain that has a fix on one path.
pub(super) struct OnPath {
    pub(super) candidate: Candidate,
    /// The match, with its values as the function's whole flow numbers them. Its candidates only
    /// tell which operators it offers.
    pub(super) found: Match,
    pub(super) strength: Strength,
}

pub(super) struct Search<'a> {
    pub(super) context: &'a Context<'a>,
    /// The model of the function with all its paths.
    pub(super) whole: &'a FunctionModel<'a>,
    pub(super) rule: &'static Rule,
    pub(super) precedence: usize,
    /// The value of `whole` by which the rule knows its chain.
    pub(super) anchor: ValueId,
}

/// A fork, with the choices that the profile leaves possible.
struct Decision {
    fork: ForkId,
    choices: Vec<Choice>,
}

/// For each [`Decision`], the position of its choice. `None` leaves the fork undecided.
type State = Vec<Option<usize>>;

impl Search<'_> {
    pub(super) fn run(&self) -> Option<OnPath> {
        let crossings = self.whole.crossings(self.anchor);
        if crossings.is_empty() || crossings.len() > MAX_CROSSINGS {
            return None;
        }
        let (decisions, start): (Vec<_>, State) = crossings
            .iter()
            .map(|crossing| {
                let decision = self.decision(crossing);
                let is_made = crossing.is_likely_needed && !decision.choices.is_empty();
                (decision, is_made.then_some(0))
            })
            .unzip();
        let path = |state: &State| -> Vec<_> {
            let made = decisions.iter().zip(state);
            made.filter_map(|(at, &choice)| Some((at.fork, at.choices[choice?].clone())))
                .collect()
        };
        let n_operators =
            |state: &State| self.on(&path(state), |model, found| Some(found.n_operators(model)));

        let mut tried = variations(&decisions, &start).take(MAX_TRIES);
        let (mut state, mut best) =
            tried.find_map(|state| n_operators(&state).map(|count| (state, count)))?;
        for (position, decision) in decisions.iter().enumerate().rev() {
            let Some(current) = state[position] else {
                continue;
            };
            let others = (0..decision.choices.len()).filter(|&other| other != current);
            for choice in std::iter::once(None).chain(others.map(Some)) {
                let mut varied = state.clone();
                varied[position] = choice;
                // Giving a choice up is a gain in itself. Another arm must have more to fuse.
                let least = best + usize::from(choice.is_some());
                if let Some(count) = n_operators(&varied).filter(|&count| count >= least) {
                    (state, best) = (varied, count);
                    break;
                }
            }
        }
        self.on(&path(&state), |model, found| self.report(model, found))
    }

    /// A fix for a path that the profile's run did not take would not gain what the profile shows.
    fn decision(&self, crossing: &Crossing) -> Decision {
        let whole = self.whole;
        let has_run = |arm: &Option<TextRange>| {
            arm.is_some_and(|arm| !whole.places_of(&[], Some(arm)).is_empty())
        };
        let some_arm_has_run = crossing.choices.iter().any(|(_, arm)| has_run(arm));
        let seen = crossing
            .call
            .map_or(&[][..], |call| whole.seen_operators(call));
        let is_possible = |(choice, arm): &&(Choice, Option<TextRange>)| match choice {
            Choice::Arm(_) => has_run(arm) || !some_arm_has_run,
            Choice::Callee(Callee::Silu | Callee::SiluOfTransformers) => {
                seen.is_empty() || seen == ["aten::silu"]
            }
            Choice::Callee(Callee::Gelu) => seen == ["aten::gelu"],
            Choice::Callee(_) => true,
        };
        let choices = crossing.choices.iter().filter(is_possible);
        Decision {
            fork: crossing.id,
            choices: choices.map(|(choice, _)| choice.clone()).collect(),
        }
    }

    /// Gives `read` the rule's match on `path`, if that match has a fix.
    fn on<T>(
        &self,
        path: &Path,
        read: impl FnOnce(&FunctionModel<'_>, Match) -> Option<T>,
    ) -> Option<T> {
        let context = self.context;
        if context.is_cancelled() {
            return None;
        }
        let function = self.whole.flow.function;
        let flow = Flow::along(
            context.module,
            function,
            context.sources,
            context.project,
            path,
        );
        let model = function_model(context, &flow);
        let anchor = site(self.whole.flow, self.anchor);
        let is_anchor = |&id: &ValueId| {
            let layer = flow.value(id).layer;
            site(&flow, id) == anchor || layer.is_some_and(|layer| site(&flow, layer) == anchor)
        };
        let as_profiled = profiled_model(context, &model);
        let mut found = matches_of(self.rule, &model, as_profiled.as_ref())
            .into_iter()
            .find(|found| found.is_chain && found.values.iter().any(is_anchor))?;
        // Only a replacement puts its edits under the path's tests.
        found
            .candidates
            .retain(|offer| !offer.is_refused() && offer.replacement.is_some());
        if found.candidates.is_empty() {
            return None;
        }
        read(&model, found)
    }

    fn report(&self, model: &FunctionModel<'_>, mut found: Match) -> Option<OnPath> {
        let replacement = found.candidates.first()?.replacement.as_ref()?;
        let tests = replacement.path_tests(model)?;
        let offers = std::mem::take(&mut found.candidates).into_iter();
        found.candidates = offers
            .map(|offer| with_path_conditions(offer, model, &tests.unsteady))
            .collect();
        if !tests.clauses.is_empty() {
            let test = tests.clauses.join(" and ").replace('$', "$$");
            found = found.note(format!(
                "The fix applies where `{test}`. Every other path keeps its code."
            ));
        }
        let finding = Finding::of_match(self.context, model, self.rule, &found, self.precedence)?;
        let candidate = Candidate::new(finding, model.flow, &found.values);
        let strength = Strength::of(model, &found);

        let sites = found
            .values
            .iter()
            .map(|&id| site(model.flow, id))
            .collect_vec();
        let whole = self.whole.flow;
        let is_matched = |&id: &ValueId| id == self.anchor || sites.contains(&site(whole, id));
        found.values = whole.ids().filter(is_matched).collect();
        Some(OnPath {
            candidate,
            found,
            strength,
        })
    }
}

/// Identifies an operator in every flow of its function.
fn site(flow: &Flow, id: ValueId) -> (usize, TextRange) {
    let value = flow.value(id);
    (value.statement.start, value.range)
}

/// `start`, then the states that differ from it in one decision, and then in two.
fn variations(decisions: &[Decision], start: &State) -> impl Iterator<Item = State> {
    let mut moves = Vec::new();
    for (position, decision) in decisions.iter().enumerate() {
        let choices = (0..decision.choices.len()).map(Some).chain([None]);
        let others = choices.filter(|&choice| choice != start[position]);
        moves.extend(others.map(|choice| (position, choice)));
    }
    // Another arm is likelier to complete a chain than an undecided fork is.
    moves.sort_by_key(|&(position, choice)| (choice.is_none(), start[position].is_none()));
    let few = (0..=2).flat_map(move |count| moves.clone().into_iter().combinations(count));
    few.filter(|moves| moves.iter().map(|(position, _)| position).all_unique())
        .map(|moves| {
            let mut state = start.clone();
            for (position, choice) in moves {
                state[position] = choice;
            }
            state
        })
}

/// Adds what the tests of a path cannot make sure of.
fn with_path_conditions(
    mut offer: CandidateFix,
    model: &FunctionModel<'_>,
    unsteady: &[ValueId],
) -> CandidateFix {
    for &test in unsteady {
        offer = offer.assume(Claim::SteadyTest(test));
    }
    for assumption in &model.flow.route.assumptions {
        // TorchScript wants a variable assigned in both arms of an `if`, whoever reads it.
        offer = offer.needs(model, Condition::Avoids(Mode::Script));
        let callee = assumption.value;
        let name = match model.op(callee) {
            Op::Attribute(_, name) => Some(name.as_str()),
            _ => None,
        };
        offer = match &assumption.fact {
            Fact::Is(Callee::Silu | Callee::SiluOfTransformers) => {
                let is_altered = model.project.alters_layers("SiLU", name, &["inplace"]);
                offer.require(is_altered, Claim::PlainActivation(callee))
            }
            Fact::Is(Callee::MethodOf(class)) => {
                // A subclass fails the test of the type, so even a certain override only raises a
                // doubt.
                let is_replaced = match model.project.overrides(class, name.unwrap_or_default()) {
                    Answer::Yes(location) => Answer::Perhaps(location),
                    answer => answer,
                };
                offer.require(is_replaced, Claim::OwnMethod(callee))
            }
            _ => offer,
        };
    }
    offer
}

//! Finds the set of candidates that is worth keeping, in as few runs as it can.
//!
//! The candidates are first tried together, and a set that loses is halved. Rival fixes of the same
//! code are then tried in the place of the kept ones. Whatever adds nothing is dropped, and the
//! final set is measured once more. A gain is only ever accepted after a second pair of runs.

mod pruning;

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;

use super::effect::{Effect, Goal, HIGH_NOISE, MIN_NOISE, Runs, Sample};
use super::outcome::{Outcome, Rejection, Stop};

/// The runs that it takes to try a set, and then to confirm it against the set before it.
const N_RUNS_TO_PROVE: usize = 3;
const N_RUNS_BY_TURNS: usize = 2;
/// A gain is narrow unless it is this many times the noise.
const CLEAR_GAIN_FACTOR: f64 = 3.0;
const N_PAIRS_FOR_NARROW_GAIN: usize = 3;

/// Candidates, by their positions in the list of prospects. The empty set is the baseline.
pub(super) type Set = BTreeSet<usize>;

/// What runs the script.
pub(super) trait Bench {
    fn run(&mut self, set: &Set) -> Result<Result<Sample, Rejection>, Stop>;

    /// Fails unless the budget has room for this many more runs.
    fn reserve(&self, n_runs: usize) -> Result<(), Stop>;

    /// Whether two candidates cannot be applied together.
    fn conflict(&self, first: usize, second: usize) -> bool;
}

/// What is known of a candidate before it is tried. The best prospect comes first in a list.
pub(super) struct Prospect {
    pub(super) rule: String,
    /// The share of a step that the fix could save at most. `None` if nothing measured that.
    pub(super) stake: Option<f64>,
    pub(super) role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// The best fix of its finding.
    FirstChoice,
    /// Another fix of the same finding.
    Rival,
    /// A fix that is meant to change results. It is tried last and alone, because its trial cannot
    /// show that another new fix keeps the results.
    ChangesResults,
}

pub(super) struct Found {
    pub(super) kept: Set,
    /// One for each prospect.
    pub(super) outcomes: Vec<Outcome>,
    pub(super) baseline: Runs,
    pub(super) tuned: Runs,
    pub(super) stop: Option<Stop>,
}

pub(super) fn search(
    bench: &mut impl Bench,
    prospects: &[Prospect],
    baseline: Runs,
    goal: Goal,
) -> Found {
    let mut search = Search {
        bench,
        prospects,
        goal,
        runs: HashMap::from([(Set::new(), baseline)]),
        kept: Set::new(),
        outcomes: vec![None; prospects.len()],
    };
    let stop = search.run().err();
    search.finish(stop)
}

struct Search<'a, B> {
    bench: &'a mut B,
    prospects: &'a [Prospect],
    goal: Goal,
    runs: HashMap<Set, Runs>,
    /// The best set that has been proved. This is the result, whenever the search stops.
    kept: Set,
    outcomes: Vec<Option<Outcome>>,
}

impl<B: Bench> Search<'_, B> {
    fn run(&mut self) -> Result<(), Stop> {
        // One disturbed run of the baseline would hide every modest gain. With one more run, the
        // slowest is ignored.
        if !self.prospects.is_empty() && self.noise() > HIGH_NOISE {
            self.bench.reserve(1 + N_RUNS_TO_PROVE)?;
            let _ = self.measure(&Set::new())?;
        }
        let (together, apart) = self.first_choices();
        self.explore(&together)?;
        self.retry_small_gains(&together)?;
        for candidate in apart {
            self.try_as_rival(candidate)?;
        }
        if self.kept.is_empty() {
            return Ok(());
        }
        let pruned = self.pruned()?;
        self.measure_once_more(pruned)
    }

    /// The candidates that can be tried all at once, and the others.
    fn first_choices(&self) -> (Vec<usize>, Vec<usize>) {
        let mut together = Vec::new();
        let mut apart = Vec::new();
        for (candidate, prospect) in self.prospects.iter().enumerate() {
            let conflicts = |&other: &usize| self.bench.conflict(candidate, other);
            if prospect.role == Role::FirstChoice && !together.iter().any(conflicts) {
                together.push(candidate);
            } else {
                apart.push(candidate);
            }
        }
        apart.sort_by_key(|&candidate| self.prospects[candidate].role);
        (self.by_rule(together).concat(), apart)
    }

    /// Tries `group` on top of the kept set, and tries its halves if that is no gain.
    fn explore(&mut self, group: &[usize]) -> Result<(), Stop> {
        if group.is_empty() {
            return Ok(());
        }
        let set = self.kept.iter().chain(group).copied().collect();
        let outcome = self.try_to_keep(set)?;
        let n_rules = self.by_rule(group.to_vec()).len();
        // Without a change, one rule's gain may still hide another rule's loss.
        let is_settled = match outcome {
            Outcome::Kept => true,
            Outcome::NoGain => n_rules == 1,
            _ => group.len() == 1,
        };
        if is_settled {
            self.judge(group, &outcome);
            return Ok(());
        }
        for half in self.halves(group) {
            if outcome == Outcome::NoGain && !self.may_show(half) {
                self.judge(half, &Outcome::NoGain);
            } else {
                self.explore(half)?;
            }
        }
        Ok(())
    }

    /// Halving can part small gains that would beat the noise together.
    fn retry_small_gains(&mut self, tried: &[usize]) -> Result<(), Stop> {
        let mut group = tried.to_vec();
        group.retain(|&candidate| self.outcomes[candidate] == Some(Outcome::NoGain));
        let set: Set = self.kept.iter().chain(&group).copied().collect();
        if group.len() > 1 && self.may_show(&group) && !self.runs.contains_key(&set) {
            self.try_to_keep(set)?;
        }
        Ok(())
    }

    /// Tries `candidate` in the place of the kept candidates that it conflicts with.
    fn try_as_rival(&mut self, candidate: usize) -> Result<(), Stop> {
        let (displaced, mut set): (Set, Set) = self
            .kept
            .iter()
            .partition(|&&other| self.bench.conflict(candidate, other));
        let is_second_try = self.prospects[candidate].role == Role::Rival || !displaced.is_empty();
        // A rival may save memory, so the machine's noise in time does not rule it out.
        let stake = self.prospects[candidate].stake;
        if is_second_try && stake.is_some_and(|stake| stake <= MIN_NOISE) {
            self.judge(&[candidate], &Outcome::TooSmall);
            return Ok(());
        }
        set.insert(candidate);
        let outcome = match self.try_to_keep(set)? {
            Outcome::Kept => {
                self.judge(&Vec::from_iter(displaced), &Outcome::Displaced);
                Outcome::Kept
            }
            Outcome::NoGain | Outcome::Worse(_) if !displaced.is_empty() => Outcome::Displaced,
            outcome => outcome,
        };
        self.judge(&[candidate], &outcome);
        Ok(())
    }

    /// Makes `set` the kept set if it is better, both at first sight and after more runs by turns.
    fn try_to_keep(&mut self, set: Set) -> Result<Outcome, Stop> {
        self.bench.reserve(N_RUNS_TO_PROVE)?;
        let kept = self.kept.clone();
        if let Err(rejection) = self.measure(&set)? {
            return Ok(Outcome::Rejected(rejection));
        }
        if self.is_promising(&set, &kept)
            && let Err(rejection) = self.measure_by_turns(&kept, &set)?
        {
            if self.kept != kept {
                return Ok(Outcome::Unconfirmed);
            }
            return Ok(Outcome::Rejected(rejection));
        }
        Ok(match self.effect(&set, &kept) {
            // Two gains in memory may each be at equal time, and yet be slower together.
            Effect::Better if self.effect(&set, &Set::new()) == Effect::Better => {
                self.kept = set;
                Outcome::Kept
            }
            Effect::Better | Effect::Same => Outcome::NoGain,
            Effect::Worse => Outcome::Worse(self.runs[&set].ratios_to(&self.runs[&kept])),
        })
    }

    /// Whether `new` deserves more runs against `old`. Memory is exact, so a set that saves some
    /// gets them even if its time looks worse.
    fn is_promising(&self, new: &Set, old: &Set) -> bool {
        self.effect(new, old) == Effect::Better || self.runs[new].may_win_on_memory(&self.runs[old])
    }

    /// Keeps `pruned` if it still beats the baseline, else the kept set if that does, else nothing.
    fn measure_once_more(&mut self, pruned: Set) -> Result<(), Stop> {
        for set in [pruned, self.kept.clone()].into_iter().dedup() {
            if self.holds_up(&set)? {
                self.kept = set;
                return Ok(());
            }
            // A set whose last measurement failed is no longer proved, even if the budget ends now.
            if set == self.kept {
                self.kept.clear();
            }
        }
        Ok(())
    }

    /// Whether `set` beats the baseline in one more pair of runs, or in several if its gain is narrow.
    fn holds_up(&mut self, set: &Set) -> Result<bool, Stop> {
        let baseline = Set::new();
        for _ in 0..N_PAIRS_FOR_NARROW_GAIN {
            self.bench.reserve(N_RUNS_BY_TURNS)?;
            let has_run = self.measure_by_turns(&baseline, set)?.is_ok();
            if !has_run || self.effect(set, &baseline) != Effect::Better {
                return Ok(false);
            }
            let margin = CLEAR_GAIN_FACTOR * self.noise();
            if self.runs[set].effect_on(&self.runs[&baseline], self.goal, margin) == Effect::Better
            {
                break;
            }
        }
        Ok(true)
    }

    fn measure(&mut self, set: &Set) -> Result<Result<(), Rejection>, Stop> {
        let result = self.bench.run(set)?;
        Ok(result.map(|sample| self.runs.entry(set.clone()).or_default().0.push(sample)))
    }

    fn measure_by_turns(&mut self, old: &Set, new: &Set) -> Result<Result<(), Rejection>, Stop> {
        // The old set has run well before, so one crash may be the machine's fault. Other results
        // are not, and leave the set unproved.
        if let Err(rejection @ Rejection::ChangesResults(_)) = self.measure(old)? {
            self.kept.clear();
            return Ok(Err(rejection));
        }
        self.measure(new)
    }

    fn noise(&self) -> f64 {
        self.runs[&Set::new()].noise()
    }

    fn effect(&self, new: &Set, old: &Set) -> Effect {
        self.runs[new].effect_on(&self.runs[old], self.goal, self.noise())
    }

    /// Whether these candidates could save more than the noise. The profile has no such bound on
    /// memory.
    fn may_show(&self, group: &[usize]) -> bool {
        let stakes = group.iter().map(|&member| self.prospects[member].stake);
        let stake: Option<f64> = stakes.sum();
        self.goal == Goal::Memory || stake.is_none_or(|stake| stake > self.noise())
    }

    /// The candidates of each rule, with the rule of the best prospect first.
    fn by_rule(&self, candidates: Vec<usize>) -> Vec<Vec<usize>> {
        let rule = |&candidate: &usize| &self.prospects[candidate].rule;
        let groups = candidates.into_iter().into_group_map_by(rule);
        groups.into_values().sorted().collect()
    }

    /// Splits between two rules if it can, because the fixes of one rule tend to fare alike.
    fn halves<'g>(&self, group: &'g [usize]) -> [&'g [usize]; 2] {
        let rule = |position: usize| &self.prospects[group[position]].rule;
        let middle = group.len() / 2;
        let between_rules = (1..group.len())
            .filter(|&position| rule(position - 1) != rule(position))
            .min_by_key(|position| position.abs_diff(middle));
        group.split_at(between_rules.unwrap_or(middle)).into()
    }

    fn judge(&mut self, group: &[usize], outcome: &Outcome) {
        for &candidate in group {
            self.outcomes[candidate] = Some(outcome.clone());
        }
    }

    fn finish(self, stop: Option<Stop>) -> Found {
        let not_tried = Outcome::NotTried(stop.clone().unwrap_or(Stop::OutOfBudget));
        let settled = |(candidate, outcome)| match outcome {
            _ if self.kept.contains(&candidate) => Outcome::Kept,
            Some(Outcome::Kept) => Outcome::Unconfirmed,
            Some(outcome) => outcome,
            None => not_tried.clone(),
        };
        Found {
            outcomes: self.outcomes.into_iter().enumerate().map(settled).collect(),
            baseline: self.runs[&Set::new()].clone(),
            tuned: self.runs[&self.kept].clone(),
            kept: self.kept,
            stop,
        }
    }
}

#[cfg(test)]
mod tests;

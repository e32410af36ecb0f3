//! Drops the kept candidates that add nothing, so that the diff holds only what earns its place.

use super::{Bench, N_RUNS_BY_TURNS, Search, Set};
use crate::tune::effect::{Effect, MAX_EQUAL_TIME, MIN_NOISE, Runs};
use crate::tune::outcome::{Outcome, Stop};

impl<B: Bench> Search<'_, B> {
    /// The kept set without the candidates that add nothing to it, as far as the budget can show.
    pub(super) fn pruned(&mut self) -> Result<Set, Stop> {
        let mut pruned = self.kept.clone();
        match self.prune(&mut pruned) {
            Ok(()) | Err(Stop::OutOfBudget) => Ok(pruned),
            Err(stop) => Err(stop),
        }
    }

    fn prune(&mut self, pruned: &mut Set) -> Result<(), Stop> {
        let negligible = self.negligible();
        if !negligible.is_empty() {
            self.drop_if_needless(pruned, &negligible)?;
        }
        // A broad fix, such as compiling a block, goes first: narrower ones may do as well alone.
        let rules = self.by_rule(pruned.iter().copied().collect());
        for group in &rules {
            self.drop_if_needless(pruned, group)?;
        }
        for &candidate in rules.iter().filter(|group| group.len() > 1).flatten().rev() {
            if pruned.contains(&candidate) {
                self.drop_if_needless(pruned, &[candidate])?;
            }
        }
        Ok(())
    }

    /// The kept candidates with the least at stake, as many as could together save no time worth
    /// having. One run can then drop them all.
    fn negligible(&self) -> Vec<usize> {
        let mut group = Vec::new();
        let mut total = 0.0;
        for &candidate in self.kept.iter().rev() {
            if let Some(stake) = self.prospects[candidate].stake
                && total + stake <= MIN_NOISE
            {
                total += stake;
                group.push(candidate);
            }
        }
        group
    }

    /// The rest is compared with the whole kept set, so that small losses cannot add up.
    fn drop_if_needless(&mut self, pruned: &mut Set, group: &[usize]) -> Result<(), Stop> {
        let rest = without(pruned, group);
        if rest.is_empty() || self.runs_of(&rest)?.is_none() {
            return Ok(());
        }
        if self.is_short_of_kept(&rest)? || !self.is_promising(&rest, &Set::new()) {
            return Ok(());
        }
        let outcome = match self.effect(pruned, &rest) {
            Effect::Worse => Outcome::Worse(self.runs[pruned].ratios_to(&self.runs[&rest])),
            Effect::Better | Effect::Same => Outcome::NoGain,
        };
        self.judge(group, &outcome);
        *pruned = rest;
        Ok(())
    }

    /// Whether the kept set is better than `rest`. On a noisy machine, a difference within the noise
    /// can still be too much to give up, so such a difference gets a second run.
    fn is_short_of_kept(&mut self, rest: &Set) -> Result<bool, Stop> {
        let is_short = |search: &Self| {
            let margin = search.noise().min(MAX_EQUAL_TIME);
            let kept = &search.runs[&search.kept];
            kept.effect_on(&search.runs[rest], search.goal, margin) == Effect::Better
        };
        if is_short(self) && self.effect(&self.kept, rest) != Effect::Better {
            self.bench.reserve(1 + N_RUNS_BY_TURNS)?;
            if self.measure(rest)?.is_err() {
                return Ok(true);
            }
        }
        Ok(is_short(self))
    }

    /// The runs of `set`, which is run if it has none. Returns `None` if it is rejected.
    fn runs_of(&mut self, set: &Set) -> Result<Option<&Runs>, Stop> {
        if !self.runs.contains_key(set) {
            self.bench.reserve(1 + N_RUNS_BY_TURNS)?;
            let _ = self.measure(set)?;
        }
        Ok(self.runs.get(set))
    }
}

fn without(set: &Set, group: &[usize]) -> Set {
    let rest = set.iter().filter(|candidate| !group.contains(candidate));
    rest.copied().collect()
}

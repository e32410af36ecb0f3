//! Chooses between matches that cover the same operators.

use std::collections::{HashMap, HashSet};

use hotfuse_ops::Fusion;
use hotfuse_semantic::flow::{Op, ValueId};

use crate::conditions::Claim;
use crate::function::FunctionModel;
use crate::matches::Match;
use crate::registry::Rule;
use crate::rule_set::RuleSet;

/// How good the best fix of a match is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Strength {
    NoFix,
    Unsafe,
    Safe,
}

impl Strength {
    pub(super) fn of(function: &FunctionModel<'_>, found: &Match) -> Self {
        match found.candidates.iter().find(|offer| offer.change.is_ok()) {
            None => Self::NoFix,
            Some(offer) if offer.may_be_safe(function) => Self::Safe,
            Some(_) => Self::Unsafe,
        }
    }
}

/// Whether a match was reported, and how good its fix is. The order matters: a chain hides a later
/// match that overlaps it if the chain's standing is at least as high as that match's would be.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    Reported(Strength),
    /// The match is the old code beside a fused call, so no part of it is worth reporting.
    Fallback,
}

/// The chains that earlier rules matched in one function.
#[derive(Default)]
pub(super) struct Earlier {
    /// For each operator, the greatest standing among the chains that hold it.
    standings: HashMap<ValueId, Standing>,
    /// The operators that a fix turns into a real fused kernel, or that are its fallback.
    fused: HashSet<ValueId>,
    /// Those of `fused` whose kernel takes in a matrix product, which no compiled chain can match.
    fused_with_product: HashSet<ValueId>,
}

impl Earlier {
    pub(super) fn add(
        &mut self,
        function: &FunctionModel<'_>,
        rule: &Rule,
        found: &Match,
        standing: Standing,
    ) {
        // A compiled chain keeps its code, so the other findings in that code still hold.
        if !found.is_chain || rule.is_last_resort {
            return;
        }
        let gains_little = rule.is_minor || rule.changes_results || found.has_low_gain;
        let has_fix = standing > Standing::Reported(Strength::NoFix);
        if standing == Standing::Fallback || has_fix && !gains_little {
            self.fused.extend(&found.values);
            if found
                .values
                .iter()
                .any(|&id| function.matrix_product(id).is_some())
            {
                self.fused_with_product.extend(&found.values);
            }
        }
        for &id in &found.values {
            // Two chains may share a cast without competing.
            if function.uncast(id) == id {
                let greatest = self.standings.entry(id).or_insert(standing);
                *greatest = standing.max(*greatest);
            }
        }
    }

    /// Whether a chain that holds `id` has a fix, or is the fallback of a fused call.
    pub(super) fn has_fused(&self, id: ValueId) -> bool {
        self.fused.contains(&id)
    }

    /// Whether an earlier chain keeps `found` from being reported. A match that overlaps an earlier
    /// chain is reported only if its fix is better than the fix of that chain. A minor rule never
    /// reports such a match.
    pub(super) fn outranks(
        &self,
        function: &FunctionModel<'_>,
        rule: &Rule,
        found: &Match,
        strength: Strength,
    ) -> bool {
        if rule.is_last_resort {
            let races = |rules: &RuleSet| rules.races_fused_apis(function.platform.target);
            let is_raced = function.rule_set().is_some_and(races) && !self.is_fallback(found);
            return self.gains_more_than(function, found) && !is_raced;
        }
        let mut rivals = found.values.iter().filter_map(|id| self.standings.get(id));
        rivals.any(|&rival| rule.is_minor || rival >= Standing::Reported(strength))
    }

    /// Whether `found` holds the old code that a guard keeps beside a fused call.
    fn is_fallback(&self, found: &Match) -> bool {
        let mut standings = found.values.iter().filter_map(|id| self.standings.get(id));
        standings.any(|&standing| standing == Standing::Fallback)
    }

    /// Whether fused operators replace most kernels of `found`, or some together with a product.
    fn gains_more_than(&self, function: &FunctionModel<'_>, found: &Match) -> bool {
        let is_kernel = |&&id: &&ValueId| match function.op(function.computed(id)) {
            Op::Cast(..) | Op::Index(..) => false,
            Op::Torch(operator, _) => operator.fusion() != Some(Fusion::View),
            _ => true,
        };
        let kernels: Vec<_> = found.values.iter().filter(is_kernel).collect();
        let n_fused = kernels.iter().filter(|id| self.fused.contains(id)).count();
        2 * n_fused > kernels.len()
            || kernels
                .iter()
                .any(|id| self.fused_with_product.contains(id))
    }
}

/// The matches that the source shows, and then those that only the profile suggests.
///
/// `as_profiled` is the same function, with the profile's ranks and dtypes taken as facts. The
/// profile saw only one way of running the code, so the fixes that it suggests are all unsafe.
pub(super) fn matches_of(
    rule: &Rule,
    function: &FunctionModel<'_>,
    as_profiled: Option<&FunctionModel<'_>>,
) -> Vec<Match> {
    let Some(check) = rule.check else {
        return Vec::new();
    };
    let mut matches = check(function);
    for mut suggested in as_profiled.map(check).unwrap_or_default() {
        let is_rival = |found: &Match| {
            found.overlaps(function, &suggested)
                || found.values == suggested.values && found.range == suggested.range
        };
        let rivals = matches.iter().filter(|found| is_rival(found));
        let is_better = match rivals.map(|found| Strength::of(function, found)).max() {
            None => true,
            Some(Strength::NoFix) => Strength::of(function, &suggested) > Strength::NoFix,
            Some(Strength::Unsafe | Strength::Safe) => false,
        };
        if is_better {
            matches.retain(|found| !is_rival(found));
            suggested.candidates = suggested
                .candidates
                .into_iter()
                .map(|offer| offer.assume(Claim::AsProfiled))
                .collect();
            matches.push(suggested);
        }
    }
    matches
}

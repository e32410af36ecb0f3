//! The order of a profile's operators, which is all that ties cost to code where there are no stacks.

use std::sync::{Mutex, PoisonError};

use foldhash::HashMap;
use hotfuse_profile::Profile;
use hotfuse_syntax::lists;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::cost::Cost;
use crate::ledger::Ledger;

/// Views and casts. Code runs more or fewer of them by its shapes and dtypes, so they decide no match.
const INCIDENTAL: &str = "alias as_strided chunk contiguous detach expand flatten lift_fresh mT narrow numpy_T \
    permute reshape reshape_as select slice split split_with_sizes squeeze t to transpose type_as unbind unflatten \
    unsqueeze view view_as";

/// The outermost forward operators in order, each with the cost of its backward too.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sequence {
    /// Without `aten::`, and without the `_` of an in-place form.
    names: Vec<String>,
    calls: Vec<Call>,
    /// A library repeats the same chains in hundreds of files.
    #[serde(skip)]
    answers: Mutex<HashMap<Vec<Slot>, Option<Runs>>>,
}

/// What all the runs of a chain cost, and how many there are.
type Runs = (Cost, u64);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Call {
    name_idx: usize,
    charge_idx: usize,
    cost: Cost,
    /// That of the views and casts since the last call.
    lead_in: Cost,
}

/// One operator of a chain to look for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    /// The names that it may have, separated by spaces.
    pub names: &'static str,
    pub is_optional: bool,
    /// How many other operators may come before it.
    pub n_skippable: usize,
}

impl Sequence {
    pub fn new(profile: &Profile, ledger: &Ledger) -> Self {
        let by_owner = |&charge_idx: &usize| ledger.charges[charge_idx].owner;
        let backward = (0..ledger.charges.len()).filter(|&at| ledger.charges[at].call.is_none());
        let backward = backward.sorted_by_key(by_owner).collect_vec();
        let mut names = Vec::new();
        let mut calls = Vec::new();
        let mut lead_in = Cost::default();
        let mut indices = HashMap::default();
        for (charge_idx, charge) in ledger
            .charges
            .iter()
            .enumerate()
            .filter(|(_, charge)| charge.call.is_some())
        {
            let name_idx = *indices.entry(charge.op).or_insert_with(|| {
                let name = profile
                    .text(charge.op)
                    .trim_start_matches("aten::")
                    .trim_end_matches('_');
                (!Self::ignores(name)).then(|| {
                    names.push(name.to_owned());
                    names.len() - 1
                })
            });
            let owed =
                backward[backward.partition_point(|at| by_owner(at) < charge.owner)..].iter();
            let owed = owed
                .take_while(|at| by_owner(at) == charge.owner)
                .map(|&at| ledger.cost_of(at));
            let cost = owed.chain([charge.cost]).sum();
            match name_idx {
                Some(name_idx) => calls.push(Call {
                    name_idx,
                    charge_idx,
                    cost,
                    lead_in: std::mem::take(&mut lead_in),
                }),
                None => lead_in += cost,
            }
        }
        Self {
            names,
            calls,
            answers: Mutex::default(),
        }
    }

    /// A kernel table alone names no operators.
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub fn ignores(operator: &str) -> bool {
        lists(INCIDENTAL, operator)
    }

    pub fn find(&self, chain: &[Slot]) -> Option<Runs> {
        let mut answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        *answers.entry(chain.to_vec()).or_insert_with(|| {
            let runs = self.runs(chain);
            (!runs.is_empty())
                .then(|| (runs.iter().map(|(cost, _)| *cost).sum(), runs.len() as u64))
        })
    }

    /// The cost of each run, and the index of its first charge.
    pub fn runs(&self, chain: &[Slot]) -> Vec<(Cost, usize)> {
        let accepted = |slot: &Slot| {
            self.names
                .iter()
                .map(|name| lists(slot.names, name))
                .collect()
        };
        let accepted: Vec<Vec<bool>> = chain.iter().map(accepted).collect();
        let mut runs = Vec::new();
        let mut start = 0;
        while start < self.calls.len() {
            match self.run_at(start, chain, &accepted) {
                Some((cost, end)) => {
                    runs.push((cost, self.calls[start].charge_idx));
                    start = end;
                }
                None => start += 1,
            }
        }
        runs
    }

    /// The cost and the end of a run that begins at `start`.
    fn run_at(
        &self,
        start: usize,
        chain: &[Slot],
        accepted: &[Vec<bool>],
    ) -> Option<(Cost, usize)> {
        let mut cost = Cost::default();
        let mut next = start;
        for (slot, accepted) in chain.iter().zip(accepted) {
            let mut candidates = self.calls[next..].iter().take(slot.n_skippable + 1);
            let Some(n_skipped) = candidates.position(|call| accepted[call.name_idx]) else {
                slot.is_optional.then_some(())?;
                continue;
            };
            let call = self.calls[next + n_skipped];
            cost += call.cost;
            // What comes before the run, or after another's operator, may not be the chain's.
            if next > start && slot.n_skippable == 0 {
                cost += call.lead_in;
            }
            next += n_skipped + 1;
        }
        (next > start).then_some((cost, next))
    }
}

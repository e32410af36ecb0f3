//! Finds chains of operators in a profile by their order alone. In a profile without stacks,
//! nothing else ties a cost to code.

use std::sync::{Mutex, PoisonError};

use foldhash::HashMap;
use hotfuse_ops::Operator;
use hotfuse_profile::{Profile, SpanId};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::cost::Cost;
use crate::ledger::{Charge, ChargeId, Ledger};

/// The outermost forward operators in order, each with a cost that includes its backward pass.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sequence {
    /// The distinct operators' names, without `aten::` and without the `_` of an in-place form.
    names: Vec<String>,
    calls: Vec<OperatorCall>,
    /// The cached results of [`Self::find`]. Checking a library looks up the same chains for
    /// hundreds of files.
    #[serde(skip)]
    answers: Mutex<HashMap<Vec<Slot>, Option<Runs>>>,
}

/// What all the runs of a chain cost, and how many there are.
type Runs = (Cost, u64);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct OperatorCall {
    name_idx: usize,
    charge: ChargeId,
    cost: Cost,
    /// The cost of the views and casts between the previous call and this one.
    lead_in: Cost,
}

/// One operator of a chain to look for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    /// The aten operators that may fill this slot, without `aten::`.
    pub names: &'static [&'static str],
    pub is_optional: bool,
    /// How many unrelated operators may come between the previous slot and this one.
    pub n_skippable: usize,
}

impl Sequence {
    pub fn new(profile: &Profile, ledger: &Ledger) -> Self {
        let owed = OwedCosts::new(ledger);
        let mut names = Vec::new();
        let mut calls = Vec::new();
        let mut lead_in = Cost::default();
        let mut indices = HashMap::default();
        let is_eager_call = |charge: &Charge| charge.call.is_some() && charge.label.is_none();
        for (id, charge) in ledger.charges().filter(|(_, charge)| is_eager_call(charge)) {
            let name_idx = *indices.entry(charge.op).or_insert_with(|| {
                let name = profile
                    .text(charge.op)
                    .trim_start_matches("aten::")
                    .trim_end_matches('_');
                if Self::ignores(name) {
                    return None;
                }
                names.push(name.to_owned());
                Some(names.len() - 1)
            });
            let mut cost = charge.cost;
            cost += owed.to(charge.owner);
            match name_idx {
                Some(name_idx) => calls.push(OperatorCall {
                    name_idx,
                    charge: id,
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

    /// Whether the profile has no operators, as when it is only a table of kernels.
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    /// Whether the aten operator of this name is a view or a cast that matching ignores. How many
    /// views and casts a piece of code runs depends on its shapes and dtypes.
    pub fn ignores(name: &str) -> bool {
        use Operator::*;
        match Operator::named(name) {
            Some(operator) => matches!(
                operator,
                AsStrided
                    | Chunk
                    | Contiguous
                    | Detach
                    | Expand
                    | Flatten
                    | Narrow
                    | Permute
                    | Reshape
                    | ReshapeAs
                    | Select
                    | Split
                    | Squeeze
                    | T
                    | To
                    | Transpose
                    | TypeAs
                    | Unbind
                    | Unflatten
                    | Unsqueeze
                    | View
                    | ViewAs
            ),
            // Source never calls these operators by name, so the table of operators lacks them.
            None => matches!(
                name,
                "alias" | "lift_fresh" | "mT" | "numpy_T" | "slice" | "split_with_sizes"
            ),
        }
    }

    /// The total cost of the runs of `chain` and their number, or `None` if it never ran.
    pub fn find(&self, chain: &[Slot]) -> Option<Runs> {
        let mut answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        *answers.entry(chain.to_vec()).or_insert_with(|| {
            let runs = self.runs(chain);
            if runs.is_empty() {
                return None;
            }
            Some((runs.iter().map(|(cost, _)| *cost).sum(), runs.len() as u64))
        })
    }

    /// The cost and the first charge of each run of `chain`.
    pub fn runs(&self, chain: &[Slot]) -> Vec<(Cost, ChargeId)> {
        let accepted = |slot: &Slot| {
            self.names
                .iter()
                .map(|name| slot.names.contains(&name.as_str()))
                .collect()
        };
        let accepted: Vec<Vec<bool>> = chain.iter().map(accepted).collect();
        let mut runs = Vec::new();
        let mut start = 0;
        while start < self.calls.len() {
            match self.run_at(start, chain, &accepted) {
                Some((cost, end)) => {
                    runs.push((cost, self.calls[start].charge));
                    start = end;
                }
                None => start += 1,
            }
        }
        runs
    }

    /// If a run of `chain` begins at the call `start`, returns the run's cost and the index after
    /// its last call. `accepted[slot][name]` says whether a slot accepts the operator of that name.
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
                if slot.is_optional {
                    continue;
                }
                return None;
            };
            let call = self.calls[next + n_skipped];
            cost += call.cost;
            // Views and casts count only between two adjacent operators of the chain. Anywhere else
            // they may belong to other code.
            if next > start && slot.n_skippable == 0 {
                cost += call.lead_in;
            }
            next += n_skipped + 1;
        }
        (next > start).then_some((cost, next))
    }
}

/// The charges that are not forward calls, sorted by the forward operator that caused them.
struct OwedCosts<'a>(Vec<&'a Charge>);

impl<'a> OwedCosts<'a> {
    fn new(ledger: &'a Ledger) -> Self {
        let charges = ledger.charges.iter().filter(|charge| charge.call.is_none());
        Self(charges.sorted_by_key(|charge| charge.owner).collect())
    }

    fn to(&self, owner: Option<SpanId>) -> Cost {
        let first = self.0.partition_point(|charge| charge.owner < owner);
        self.0[first..]
            .iter()
            .take_while(|charge| charge.owner == owner)
            .map(|charge| charge.cost)
            .sum()
    }
}

//! Records, for each charge, the places in the checked files that led to the charge.

use foldhash::HashMap;
use hotfuse_syntax::TextRange;
use serde::{Deserialize, Serialize};

use crate::contexts::{ContextId, Contexts, FunctionKey};
use crate::files::SourceFile;
use crate::ledger::ChargeId;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CallPaths {
    of_charge: Vec<ContextId>,

    /// The places of each context, the innermost first.
    paths: HashMap<ContextId, Vec<Caller>>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Caller {
    function: FunctionKey,
    range: TextRange,
}

impl CallPaths {
    pub(crate) fn new(
        contexts: &Contexts<'_>,
        files: &[SourceFile],
        of_charge: Vec<ContextId>,
    ) -> Self {
        let mut paths = HashMap::default();
        for &context in &of_charge {
            paths.entry(context).or_insert_with(|| {
                let callers = contexts.places(context).map(|place| Caller {
                    function: place.function,
                    range: place.range(files),
                });
                callers.collect()
            });
        }
        Self { of_charge, paths }
    }

    /// Finds the innermost function that led to all of `charges`. Returns the index of the
    /// function's file, and a range that covers the function's calls that led to the charges.
    pub fn locate(&self, charges: &[ChargeId]) -> Option<(usize, TextRange)> {
        self.path(*charges.first()?).iter().find_map(|first| {
            let mut range = first.range;
            for &charge in charges {
                let mut callers = self.path(charge).iter();
                let caller = callers.find(|caller| caller.function == first.function)?;
                range = range.cover(caller.range);
            }
            Some((first.function.file_idx, range))
        })
    }

    fn path(&self, charge: ChargeId) -> &[Caller] {
        &self.paths[&self.of_charge[charge.index()]]
    }
}

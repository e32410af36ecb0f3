//! For each charge, the places in the checked files that led to it.

use foldhash::HashMap;
use hotfuse_syntax::TextRange;
use serde::{Deserialize, Serialize};

use crate::attribute::extent;
use crate::contexts::{ContextId, Contexts, FunctionKey};
use crate::files::SourceFile;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CallPaths {
    of_charge: Vec<ContextId>,
    /// The innermost place first.
    places: HashMap<ContextId, Vec<(FunctionKey, TextRange)>>,
}

impl CallPaths {
    pub(crate) fn new(
        contexts: &Contexts<'_>,
        files: &[SourceFile],
        of_charge: impl Iterator<Item = ContextId>,
    ) -> Self {
        let mut call_paths = Self {
            of_charge: of_charge.collect(),
            ..Self::default()
        };
        let place =
            |(key, origin): (FunctionKey, _)| (key, extent(&files[key.0].module, key.1, origin).0);
        for &context in &call_paths.of_charge {
            call_paths
                .places
                .entry(context)
                .or_insert_with(|| contexts.places(context).map(place).collect());
        }
        call_paths
    }

    /// The file and the range that ran all these charges, in the innermost function that led to each.
    pub fn locate(&self, charges: &[usize]) -> Option<(usize, TextRange)> {
        let trail = |charge: &usize| &self.places[&self.of_charge[*charge]];
        trail(charges.first()?)
            .iter()
            .find_map(|&(function, first)| {
                let cover = |range: TextRange, charge| {
                    Some(
                        range.cover(
                            trail(charge)
                                .iter()
                                .find(|(other, _)| *other == function)?
                                .1,
                        ),
                    )
                };
                Some((function.0, charges.iter().try_fold(first, cover)?))
            })
    }
}

//! Divides the cost of each diagnosis among the pieces of source that ran into it.

use std::collections::BTreeMap;

use hotfuse_attribution::{Attribution, Cost};
use hotfuse_syntax::TextRange;
use serde::{Deserialize, Serialize};

use crate::{Diagnoses, DiagnosisId};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Placement {
    /// The diagnoses placed in the source, as one list for each of [`Attribution::files`].
    pub in_files: Vec<Vec<PlacedDiagnosis>>,
    /// The diagnoses that happened outside [`Attribution::files`], each with the part of its cost
    /// that arose outside them. A diagnosis about the run as a whole has no cost.
    pub elsewhere: Vec<(DiagnosisId, Option<Cost>)>,
}

/// The part of a diagnosis's cost that falls in one range of a file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PlacedDiagnosis {
    pub diagnosis: DiagnosisId,
    pub range: TextRange,
    pub cost: Cost,
}

impl Diagnoses {
    pub fn place(&self, attribution: &Attribution) -> Placement {
        let mut placement = Placement {
            in_files: vec![Vec::new(); attribution.files.len()],
            elsewhere: Vec::new(),
        };
        for (id, diagnosis) in self.iter() {
            if diagnosis.occurrences.is_empty() {
                placement.elsewhere.push((id, None));
            }
            let mut costs: BTreeMap<_, Cost> = BTreeMap::new();
            for occurrence in &diagnosis.occurrences {
                let place = attribution.call_paths.locate(&occurrence.charges);
                *costs.entry(place).or_default() += occurrence.cost;
            }
            for (place, cost) in costs {
                match place {
                    None => placement.elsewhere.push((id, Some(cost))),
                    Some(_) if diagnosis.is_for_unchecked_code => {}
                    Some((file_idx, range)) => placement.in_files[file_idx].push(PlacedDiagnosis {
                        diagnosis: id,
                        range,
                        cost,
                    }),
                }
            }
        }
        placement
    }
}

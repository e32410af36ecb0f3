//! Runs every check on a profile, and keeps the results.

use hotfuse_attribution::{Ledger, Timeline, Totals};
use hotfuse_profile::Profile;
use indexmap::IndexMap;
use indexmap::map::Entry;
use serde::{Deserialize, Serialize};

use crate::check::CheckId;
use crate::evidence::Evidence;
use crate::{
    Breakdown, Check, ConvolutionalNetwork, Diagnosis, FusibleSequence, Missing, OptimizerWork,
    RankSummary, RepeatedBlock, blocks, checks, convolutions, optimizers,
};

#[derive(Debug, Serialize, Deserialize)]
pub struct Diagnoses {
    pub all: Vec<Diagnosis>,
    /// Every fusible sequence, the longest first. Only the first few become diagnoses.
    pub sequences: Vec<FusibleSequence>,
    pub breakdown: Option<Breakdown>,
    pub timeline: Timeline,
    pub totals: Totals,
    pub blocks: Vec<RepeatedBlock>,
    /// Whether compiled code ran of which the profile does not say what functions it holds.
    pub has_opaque_graphs: bool,
    pub convolutional_networks: Vec<ConvolutionalNetwork>,
    /// What the steps of each class of optimizer did, where the run has one optimizer of that
    /// class.
    optimizers: Vec<(String, OptimizerWork)>,
    skipped: Vec<Skipped>,
}

/// Names one of a profile's [`Diagnoses`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct DiagnosisId(usize);

/// A check that could not be made.
#[derive(Debug, Serialize, Deserialize)]
struct Skipped {
    #[serde(deserialize_with = "Check::deserialize_id")]
    check: CheckId,
    missing: Missing,
}

impl Diagnoses {
    /// Runs every check. `ranks` has every rank that was read, including the rank of `profile`.
    pub fn new(profile: &Profile, ledger: &Ledger, ranks: &[RankSummary]) -> Self {
        let evidence = Evidence::new(profile, ledger, ranks);
        let mut all = Vec::new();
        let mut skipped = Vec::new();
        for check in checks::ALL {
            match (check.diagnose)(&evidence) {
                Ok(found) => all.extend(merged(check, found)),
                Err(missing) => skipped.push(Skipped {
                    check: check.id,
                    missing,
                }),
            }
        }
        Self {
            all,
            sequences: evidence.sequences,
            breakdown: evidence.breakdown,
            timeline: evidence.timeline,
            totals: ledger.totals,
            blocks: blocks::find(profile, ledger),
            has_opaque_graphs: profile.compiler.is_opaque,
            convolutional_networks: convolutions::find(profile, ledger),
            optimizers: optimizers::costs(profile, ledger),
            skipped,
        }
    }

    pub fn get(&self, id: DiagnosisId) -> Option<&Diagnosis> {
        self.all.get(id.0)
    }

    pub fn iter(&self) -> impl Iterator<Item = (DiagnosisId, &Diagnosis)> {
        (0..).map(DiagnosisId).zip(&self.all)
    }

    /// What `check` found.
    pub fn by(&self, check: &Check) -> impl Iterator<Item = &Diagnosis> {
        self.all
            .iter()
            .filter(|diagnosis| diagnosis.rule == check.id)
    }

    /// The share of compute time that the diagnoses of `check` are about. `None` if it found
    /// nothing.
    pub fn share_of(&self, check: &Check) -> Option<f64> {
        self.by(check).next()?;
        let cost = self.by(check).filter_map(Diagnosis::cost).sum();
        Some(self.totals.share(&cost))
    }

    /// The id of each check that could not be made, with what the profile lacks for it.
    pub fn skipped_checks(&self) -> impl Iterator<Item = (&'static str, Missing)> {
        self.skipped
            .iter()
            .map(|skipped| (skipped.check, skipped.missing))
    }

    /// What the steps of the run's only optimizer of this class did.
    pub fn optimizer(&self, class: &str) -> Option<OptimizerWork> {
        let (_, work) = self.optimizers.iter().find(|(known, _)| known == class)?;
        Some(*work)
    }
}

/// Joins the diagnoses that have the same headline, since a reader could not tell them apart.
fn merged(check: &Check, found: Vec<Diagnosis>) -> impl Iterator<Item = Diagnosis> {
    let mut by_headline = IndexMap::<_, Diagnosis>::new();
    for mut diagnosis in found {
        diagnosis.rule = check.id;
        match by_headline.entry((diagnosis.subject.clone(), diagnosis.figures.clone())) {
            Entry::Occupied(mut first) => {
                first.get_mut().occurrences.extend(diagnosis.occurrences);
                first.get_mut().kernels.extend(diagnosis.kernels);
            }
            Entry::Vacant(entry) => {
                entry.insert(diagnosis);
            }
        }
    }
    by_headline.into_values()
}

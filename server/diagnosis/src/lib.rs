//! Checks that read only the profile. This crate reads no file, and does not look at source code.
//!
//! A [`Check`] is one `check!` block in [`checks`], and one line in [`checks::ALL`]. It reads the
//! profile's kernels and events, and returns a [`Diagnosis`] for each problem that it finds.
//! [`Diagnoses::place`] then tells which lines of the source ran into each problem.

mod blocks;
mod breakdown;
mod check;
pub mod checks;
mod convolutions;
mod diagnoses;
mod diagnosis;
mod evidence;
mod missing;
mod optimizers;
mod placement;
mod sequences;
mod severity;
pub mod variables;
mod wording;

pub use blocks::RepeatedBlock;
pub use breakdown::{Breakdown, RankSummary};
pub use check::Check;
pub use convolutions::ConvolutionalNetwork;
pub use diagnoses::{Diagnoses, DiagnosisId};
pub use diagnosis::{Diagnosis, Sentence};
pub use missing::Missing;
pub use optimizers::OptimizerWork;
pub use placement::{PlacedDiagnosis, Placement};
pub use sequences::{Bound, FusibleSequence};
pub use severity::Severity;
pub use wording::{TotalsWording, describe_bytes, describe_cost};
